"""Numbers that keep their power of two apart, as the last of their parts, so that products never leave the range.

Lanes and chunks regroup a product. Among 0.5, 2, 0.5, 2, ... one lane would reach zero and the next infinity, where
NumPy's order stays near 1. Scaling by a power of two is exact, so it changes no rounding.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfold._kernels.maths.floats import at_least, at_most, bits, format_of, power_of_two
from tenfold._kernels.values import Value


def normalised(parts: Sequence[Value], exponent: Value | float = 0.0) -> tuple[Value, ...]:
    """`parts * 2**exponent`, with the larger part from 2 up to 4 if it is a normal number."""
    form, dtype = format_of(parts[0]), parts[0].dtype
    largest = abs(parts[0]) if len(parts) == 1 else at_least(abs(parts[0]), abs(parts[1]))
    field = bits(at_most(at_least(largest, form.smallest_normal), float(np.finfo(dtype).max))) >> form.fraction_bits
    factor = power_of_two(2 * form.bias + 1 - field, dtype)
    # The field becomes a float's low bits, since few processors convert 64-bit integers in vectors.
    shift = (field | form.bits_of_power(form.fraction_bits)).bits_as(dtype) - (2.0**form.fraction_bits + form.bias + 1)
    return (*[part * factor for part in parts], shift + exponent)


def plain(state: Sequence[Value]) -> tuple[Value, ...]:
    """The ordinary number. Its power may be past the range, so it is applied in two halves."""
    form, dtype = format_of(state[0]), state[0].dtype
    exponent, offset = at_most(at_least(state[-1], 4.0 - 2 * form.bias), 2.0 * form.bias - 4), form.rounder + form.bias
    first = exponent * 0.5 + offset
    second = exponent - (first - offset) + offset
    return tuple([part * power_of_two(first, dtype) * power_of_two(second, dtype) for part in state[:-1]])

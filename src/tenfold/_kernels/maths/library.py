"""The functions that other expansions `call` for rare arguments, for devices that have no maths library.

They use no float64 for a float32 result. Two more primitives appear: `table`, a uint32 of those in `detail`, and
`shifted_remainder`, which is `(a << count) % b` for uint64 values, with no overflow.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tenfold._base.dtypes import FLOAT32, INT32, INT64, UINT32, UINT64
from tenfold._kernels.maths import coefficients, exponentials, extended, logarithms, powers, trigonometry
from tenfold._kernels.maths.exponentials import LN2, LOG2_E
from tenfold._kernels.maths.extended import Pair
from tenfold._kernels.maths.floats import (
    at_least,
    bits,
    flip_sign,
    format_of,
    is_finite,
    is_infinite,
    is_nan,
    power_of_two,
    signed_bits,
)
from tenfold._kernels.values import Value, constant, copysign, fma, select, sqrt, trunc

_WORD = 2**32 - 1


def _exponent_and_fraction(x: Value) -> tuple[Value, Value]:
    """`logarithms.exponent_and_fraction`, for subnormal numbers too."""
    layout = format_of(x)
    is_tiny = bits(x) < 1 << layout.fraction_bits
    exponent, f = logarithms.exponent_and_fraction(select(is_tiny, signed_bits(x).to(x.dtype), x))
    return select(is_tiny, exponent - (layout.bias - 1 + layout.fraction_bits), exponent), f


def _log(per_octave: float, factor: float, x: Value) -> Value:
    exponent, f = _exponent_and_fraction(x)
    result = select(is_finite(x), fma(exponent, per_octave, logarithms.small_log1p(f) * factor), x)
    return select(bits(abs(x)).equals(0), -math.inf, select(signed_bits(x) < 0, math.nan, result))


def _huge_asinh(x: Value) -> Value:
    return copysign(_log(LN2, 1.0, abs(x)) + LN2, x)


def _hypot(x: Value, y: Value) -> Value:
    far = 2.0 ** (format_of(x).bias * 3 // 4)
    is_large = at_least(abs(x), abs(y)) > 1.0
    a, b = (each * select(is_large, x.like(1 / far), far) for each in (x, y))
    result = sqrt(fma(a, a, b * b)) * select(is_large, x.like(far), 1 / far)
    return select(is_infinite(x) | is_infinite(y), math.inf, result)


def _power(x: Value, y: Value) -> Value:
    magnitude, bias = abs(x), format_of(x).bias
    is_zero = bits(magnitude).equals(0)
    high, low = extended.scale(powers.extended_log(*_exponent_and_fraction(magnitude)), y)
    is_far = is_zero | ~is_finite(x) | ~(abs(high) < 1.5 * bias * LN2)
    result = exponentials.scale(*powers.extended_exp(Pair(high, low), 2 * bias))
    result = select(is_far, select((magnitude > 1.0) ^ (y < 0.0), x.like(math.inf), 0.0), result)
    whole, half = trunc(y).equals(y), y * 0.5
    result = flip_sign(select(magnitude.equals(1.0), 1.0, result), select(whole & trunc(half).differs(half), x, 0.0))
    is_undefined = is_nan(x) | is_nan(y) | ((x < 0.0) & is_finite(x) & ~whole)
    return select(y.equals(0.0) | x.equals(1.0), 1.0, select(is_undefined, math.nan, result))


def _digits_and_exponent(x: Value) -> tuple[Value, Value]:
    """`|x|` is the uint64 times 2 to the power of the int32, less the bias and the fraction's bits."""
    width = format_of(x).fraction_bits
    field, fraction = (bits(abs(x)) >> width).to(INT32), (bits(x) & (1 << width) - 1).to(UINT64)
    return select(field > 0, fraction | 1 << width, fraction), at_least(field, 1)


def _fmod(x: Value, y: Value) -> Value:
    layout, (a, above), (b, below) = format_of(x), _digits_and_exponent(x), _digits_and_exponent(y)
    is_undefined = ~is_finite(x) | is_nan(y) | b.equals(0)
    count = select(is_undefined, 0, at_least(above - below, 0)).to(UINT64)
    rest = Value("shifted_remainder", UINT64, (a, count, at_least(b, 1))).to(x.dtype)
    result = rest * 2.0**-layout.fraction_bits * power_of_two(below.to(bits(x).dtype), x.dtype)
    return select(is_undefined, math.nan, select(bits(abs(x)) < bits(abs(y)), x, copysign(result, x)))


@functools.cache
def _two_over_pi() -> tuple[int, ...]:
    """The 32-bit words of 2 / pi, from the units' word down, by Machin's formula."""
    count = 42
    one = 1 << 32 * (count + 2)
    terms = [
        (-1) ** k * (16 * one // 5 ** (2 * k + 1) - 4 * one // 239 ** (2 * k + 1)) // (2 * k + 1) for k in range(320)
    ]
    number = (2 * one << 32 * (count - 1)) // sum(terms)
    return tuple([number >> 32 * place & _WORD for place in reversed(range(count))])


def _reduce_huge(x: Value) -> tuple[Value, Value]:
    """`r` and the quadrant, by Payne and Hanek's method: only some bits of 2 / pi matter to a product modulo 4."""
    layout, count = format_of(x), 3 if x.dtype is FLOAT32 else 6
    digits, exponent = _digits_and_exponent(x)
    first = at_least(exponent - (layout.bias + layout.fraction_bits - 30), 0)
    table = _two_over_pi()[: (layout.bias + 31) // 32 + count + 1]
    words = [Value("table", UINT32, ((first >> 5) + place,), table).to(UINT64) for place in range(count + 1)]
    shift = (32 - (first & 31)).to(UINT64)
    window = [(words[place] << 32 | words[place + 1]) >> shift & _WORD for place in reversed(range(count))]
    limbs = [constant(0, UINT64)] * (count - 1) + [constant(1 << 29, UINT64)]  # half a quadrant, for rounding
    for start, factor in enumerate((digits & _WORD, digits >> 32)[: layout.width // 32]):
        carry = constant(0, UINT64)
        for place in range(start, count):
            total = factor * window[place - start] + limbs[place] + carry
            limbs[place], carry = total & _WORD, total >> 32
    quadrant = (limbs[-1] >> 30).to(bits(x).dtype)
    limbs[-1] = (limbs[-1] & (1 << 30) - 1) - (1 << 29)
    turns = Pair(x.like(0.0), x.like(0.0))
    for place, limb in enumerate(reversed(limbs)):
        for piece, weight in ((limb.to(INT64) >> 16, 16), (limb.to(INT64) & 0xFFFF, 0)):
            part = piece.to(INT32).to(x.dtype) * 2.0 ** (weight - 30 - 32 * place)
            turns = extended.add(turns, Pair(part, x.like(0.0)))
    high, low = extended.multiply(turns, Pair(*map(x.like, coefficients.HALF_PI[x.dtype][:2])))
    return select(is_finite(x), high + low, math.nan), quadrant


def _sine(x: Value, quarter_turns: int) -> Value:
    r, quadrant = _reduce_huge(x)
    result = trigonometry.sine_in_quadrant(r, quadrant + quarter_turns)
    return result if quarter_turns else flip_sign(result, x)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "log": functools.partial(_log, LN2, 1.0),
    "log2": functools.partial(_log, 1.0, LOG2_E),
    "log10": functools.partial(_log, math.log10(2), logarithms.LOG10_E),
    "log1p": functools.partial(_log, LN2, 1.0),
    "asinh": _huge_asinh,
    "acosh": _huge_asinh,
    "hypot": _hypot,
    "pow": _power,
    "fmod": _fmod,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "tan": lambda x: _sine(x, 0) / _sine(x, 1),
}

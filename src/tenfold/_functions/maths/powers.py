"""Whole powers of floating numbers."""

from __future__ import annotations

from typing import Any

from tenfold._base import dtypes
from tenfold._base.dtypes import FLOAT32, FLOAT64, INT64, UINT64
from tenfold._base.errors import DTypeError, ScalarOverflowError
from tenfold._functions.maths import arithmetic
from tenfold._graph.places import holds
from tenfold._tensor.arguments import integer
from tenfold._tensor.devices import common_place
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor

_EXACT_BITS = 11  # a 64-bit integer without this many low bits is a float64


def integer_power(x: Any, n: Any, /) -> Tensor:
    """`x` to an integer power, or to a tensor of them, in `x`'s own dtype. A floating `x` may have negative ones."""
    base = as_tensor(x)
    if hasattr(n, "__len__") and as_tensor(n).dtype.kind in "iu":
        exponent: Any = as_tensor(n)
    elif not -(2**63) <= (exponent := integer(n, "the exponent")) < 2**64:
        raise ScalarOverflowError(f"the exponent {exponent} does not fit in 64 bits")
    if base.dtype.kind in "biu":
        if type(exponent) is Tensor and base.dtype.kind + exponent.dtype.kind in ("iu", "ui"):
            raise DTypeError(f"integer_power of {base.dtype} by {exponent.dtype} needs both signed or both unsigned")
        return arithmetic.pow(base, exponent).astype(base.dtype, copy=False)
    if type(exponent) is int and abs(exponent) <= 2**24 and not dtypes.is_half(base.dtype):
        return arithmetic.pow(base, exponent)
    exponent = as_tensor(exponent)
    if base.dtype.kind == "c":
        return arithmetic.pow(base, exponent.astype(FLOAT64)).astype(base.dtype, copy=False)
    has_doubles = holds(common_place((base, exponent)), FLOAT64)
    magnitude = abs(base).astype(FLOAT64 if has_doubles else FLOAT32)
    if not has_doubles:
        # Both parts are exact in float32 while any result is finite, and have one sign.
        wide = exponent.astype(UINT64 if exponent.dtype is UINT64 else INT64)
        low = arithmetic.where(abs(wide.astype(FLOAT32)) < 2.0**24, 0, arithmetic.fmod(wide, 2**_EXACT_BITS))
        result = magnitude ** (wide - low).astype(FLOAT32) * magnitude ** low.astype(FLOAT32)
    elif exponent.dtype.itemsize < INT64.itemsize:
        result = arithmetic.pow(magnitude, exponent.astype(FLOAT64))
    else:
        # A huge exponent leaves a finite result only for a base within 1e-13 of 1, where its low bits act linearly.
        low = arithmetic.where(abs(exponent.astype(FLOAT64)) < 2.0**53, 0, exponent & 2**_EXACT_BITS - 1)
        result = arithmetic.pow(magnitude, (exponent - low).astype(FLOAT64))
        result = arithmetic.where(
            (low != 0) & (abs(magnitude - 1) < 1e-9), result * (1 + low * (magnitude - 1)), result
        )
    result = result.astype(base.dtype, copy=False)
    return arithmetic.where(arithmetic.signbit(base) & (exponent & 1 != 0), -result, result)[()]

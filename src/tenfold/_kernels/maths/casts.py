"""Conversions between any two dtypes."""

from __future__ import annotations

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, DType, is_bfloat16, is_half
from tenfold._kernels.maths.floats import at_least
from tenfold._kernels.maths.halves import round_to_half
from tenfold._kernels.values import Complex, Number, Value, constant, select


def truth(x: Number) -> Value:
    """Whether a number is not zero. NaN is true."""
    if isinstance(x, Complex):
        return truth(x.real) | truth(x.imaginary)
    return x if x.dtype is BOOL else x.differs(0)


def cast(x: Number, source: DType, target: DType) -> Number:
    if source is target:
        return x
    if target is BOOL:
        return truth(x)
    if target.kind == "c":
        part = dtypes.real_dtype(target)
        if isinstance(x, Complex):
            return Complex(x.real.to(part), x.imaginary.to(part))
        return Complex(x.to(part), constant(0.0, part))
    if isinstance(x, Complex):
        x = x.real
    if is_half(target):
        return _to_half(x, target)
    if x.dtype.kind == "f" and target.kind != "f":
        # ml_dtypes sends negative numbers to zero, where NumPy wraps them.
        return _to_integer(at_least(x, 0.0) if is_bfloat16(source) and target.kind == "u" else x, target)
    return x.to(target)


def _to_half(x: Value, target: DType) -> Value:
    if x.dtype.kind == "f":
        return round_to_half(x, target)
    if x.dtype.itemsize == 1:
        return x.to(FLOAT32)
    # The first conversion must not round a number that is finite in the end, or ties would break wrongly.
    if target is FLOAT16 or x.dtype.itemsize == 2:
        return round_to_half(x.to(FLOAT32), target)
    if x.dtype.itemsize == 8:
        # Fold the bits that a float64 would drop into one that it keeps.
        low = (1 << 11) - 1
        beyond = x >= 1 << 53 if x.dtype.kind == "u" else (x >= 1 << 53) | (x < -(1 << 53))
        x = select(beyond, (x | ((x & low) + low)) & ~low, x)
    return round_to_half(x.to(FLOAT64), target)


def _to_integer(x: Value, target: DType) -> Value:
    """Negative numbers wrap into an unsigned type, as they do in NumPy on x86."""
    if target.itemsize < 4:
        return x.to(INT32).to(target)
    if target.kind == "i":
        return x.to(target)
    top = 1 << (8 * target.itemsize - 1)
    high = x >= float(top)
    signed = select(high, x - float(top), x).to(dtypes.signed_like(target))
    return select(high, signed ^ top, signed).bits_as(target)

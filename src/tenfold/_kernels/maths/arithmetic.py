"""Real operations that give NumPy's result bit for bit, and need more than one primitive."""

from __future__ import annotations

import math

import numpy as np

from tenfold._base.dtypes import DType
from tenfold._kernels.maths import has_exact_floats
from tenfold._kernels.maths.floats import bits, format_of, is_nan
from tenfold._kernels.maths.storage import from_storage, to_storage
from tenfold._kernels.values import Value, call, copysign, floor, fma, rarely, select, trunc


def sign(x: Value) -> Value:
    return select(abs(x) > 0.0, copysign(1.0, x), abs(x))


def bfloat16_sign(x: Value) -> Value:
    """`sign` for bfloat16, where ml_dtypes keeps the sign of a zero and NumPy drops it."""
    return copysign(sign(x), x)


def deg2rad(x: Value) -> Value:
    return x * float(x.dtype.type(math.pi) / 180)


def rad2deg(x: Value) -> Value:
    return x * float(180 / x.dtype.type(math.pi))


def fmod(x: Value, y: Value) -> Value:
    if not has_exact_floats.get():
        return call("fmod", x, y)
    dividend, divisor = abs(x), abs(y)
    # While whole numbers are exact, the quotient is right or one too large, and either way the residue is exact.
    quotient = trunc(dividend / divisor)
    residue = fma(-quotient, divisor, dividend)
    fast = copysign(select(residue < 0.0, residue + divisor, residue), x)
    hard = (quotient >= 2.0 ** (format_of(x).fraction_bits + 1)) | divisor.equals(math.inf)
    return rarely(hard, call("fmod", x, y), fast)


def _opposes(residue: Value, y: Value) -> Value:
    return residue * copysign(1.0, y) < 0.0


def remainder(x: Value, y: Value) -> Value:
    residue = fmod(x, y)
    return copysign(select(_opposes(residue, y), residue + y, residue), y)


def floor_divide(x: Value, y: Value) -> Value:
    """Python's definition, which agrees with `remainder`: `1.0 // 0.1` is 9, though `1.0 / 0.1` is 10."""
    residue, ratio = fmod(x, y), x / y
    near = (x - residue) / y
    near = select(_opposes(residue, y), near - 1.0, near)
    whole = floor(near)
    whole = select(near - whole > 0.5, whole + 1.0, whole)
    return select(y.equals(0.0), ratio, copysign(whole, ratio))


def nextafter(x: Value, y: Value, _: DType, dtype: DType) -> Value:
    stored = to_storage(x, dtype)
    step = select((x < y) ^ (x < 0.0), bits(stored).like(1), -1)
    neighbour = from_storage((bits(stored) + step).bits_as(stored.dtype), dtype)
    smallest = from_storage(bits(stored).like(1).bits_as(stored.dtype), dtype)
    moved = select(x.equals(0.0), copysign(smallest, y), neighbour)
    # Of two zeros NumPy returns the second, except in float16 before version 2.5.
    tied = y if np.signbit(np.nextafter(dtype.type(0.0), dtype.type(-0.0))) else x
    return select(is_nan(x) | is_nan(y), x + y, select(x.equals(y), tied, moved))

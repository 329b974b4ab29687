"""Comparisons and extremes. Complex numbers are ordered by real part, then by imaginary part, as in NumPy."""

from __future__ import annotations

from collections.abc import Callable

from tenfold._base.dtypes import UINT64
from tenfold._kernels.maths.floats import at_least, at_most, is_nan
from tenfold._kernels.values import Complex, Number, Value, select


def where(condition: Value, when_true: Number, when_false: Number) -> Number:
    if isinstance(when_true, Complex):
        assert isinstance(when_false, Complex)
        return select_complex(condition, when_true, when_false)
    assert isinstance(when_false, Value)
    return select(condition, when_true, when_false)


def select_complex(condition: Value, when_true: Complex, when_false: Complex) -> Complex:
    return Complex(
        select(condition, when_true.real, when_false.real),
        select(condition, when_true.imaginary, when_false.imaginary),
    )


def has_nan(x: Number) -> Value:
    return is_nan(x.real) | is_nan(x.imaginary) if isinstance(x, Complex) else is_nan(x)


def equal(x: Number, y: Number) -> Value:
    if isinstance(x, Complex):
        assert isinstance(y, Complex)
        return x.real.equals(y.real) & x.imaginary.equals(y.imaginary)
    assert isinstance(y, Value)
    if x.dtype is y.dtype:
        return x.equals(y)
    return ((x if x.dtype.kind == "i" else y) >= 0) & x.bits_as(UINT64).equals(y.bits_as(UINT64))


def not_equal(x: Number, y: Number) -> Value:
    if isinstance(x, Value) and isinstance(y, Value) and x.dtype is y.dtype:
        return x.differs(y)
    return ~equal(x, y)


def _precedes(x: Number, y: Number, compare: Callable[[Value, Value], Value]) -> Value:
    if isinstance(x, Complex):
        assert isinstance(y, Complex)
        by_real = (x.real < y.real) & ~(is_nan(x.imaginary) | is_nan(y.imaginary))
        return by_real | (x.real.equals(y.real) & compare(x.imaginary, y.imaginary))
    assert isinstance(y, Value)
    if x.dtype is y.dtype:
        return compare(x, y)
    # One is int64 and the other uint64, and no dtype holds both.
    as_unsigned = compare(x.bits_as(UINT64), y.bits_as(UINT64))
    return (x < 0) | as_unsigned if x.dtype.kind == "i" else (y >= 0) & as_unsigned


def less(x: Number, y: Number) -> Value:
    return _precedes(x, y, Value.__lt__)


def less_equal(x: Number, y: Number) -> Value:
    return _precedes(x, y, Value.__le__)


def greater(x: Number, y: Number) -> Value:
    return less(y, x)


def greater_equal(x: Number, y: Number) -> Value:
    return less_equal(y, x)


def _spread_nan(result: Value, operand: Value) -> Value:
    return select(is_nan(operand), operand, result) if operand.dtype.kind == "f" else result


def maximum(x: Value, y: Value) -> Value:
    # The test for NaN is on `y`, which is often a scalar, so that it leaves the loop.
    return _spread_nan(at_least(x, y), y)


def minimum(x: Value, y: Value) -> Value:
    return _spread_nan(at_most(x, y), y)


def clip(x: Value, low: Value, high: Value) -> Value:
    return minimum(maximum(x, low), high)


def fmax(x: Value, y: Value) -> Value:
    return select(is_nan(x), y, at_least(x, y))


def fmin(x: Value, y: Value) -> Value:
    return select(is_nan(x), y, at_most(x, y))


def complex_maximum(x: Complex, y: Complex) -> Complex:
    return select_complex(has_nan(x) | less_equal(y, x), x, y)


def complex_minimum(x: Complex, y: Complex) -> Complex:
    return select_complex(has_nan(x) | less_equal(x, y), x, y)


def complex_fmax(x: Complex, y: Complex) -> Complex:
    return select_complex(has_nan(y) | less_equal(y, x), x, y)


def complex_fmin(x: Complex, y: Complex) -> Complex:
    return select_complex(has_nan(y) | less_equal(x, y), x, y)


def complex_clip(x: Complex, low: Complex, high: Complex) -> Complex:
    """Unlike its `maximum`, NumPy's `clip` overlooks a bound's imaginary NaN when the real parts decide."""

    def before(a: Complex, b: Complex) -> Value:
        return (a.real < b.real) | (a.real.equals(b.real) & (a.imaginary < b.imaginary))

    raised = select_complex(has_nan(x) | before(low, x), x, low)
    return select_complex(has_nan(raised) | before(raised, high), raised, high)

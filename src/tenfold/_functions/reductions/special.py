"""Special functions that are formulas of other operations. Half types are worked in float32."""

from __future__ import annotations

import math
from typing import Any

from tenfold._base import dtypes
from tenfold._base.dtypes import FLOAT32, FLOAT64, DType
from tenfold._base.errors import DTypeError
from tenfold._functions.maths import arithmetic
from tenfold._functions.maths.arithmetic import exp, where
from tenfold._functions.maths.datatypes import result_type
from tenfold._functions.reductions import statistics
from tenfold._tensor.arguments import Integers
from tenfold._tensor.operands import PYTHON_NUMBERS, as_tensor
from tenfold._tensor.tensor import Tensor


def _working(name: str, x: Any, dtype: DType | None = None) -> tuple[Tensor, DType]:
    """The operand in the dtype to work in, and the result's dtype."""
    tensor = as_tensor(x)
    dtype = tensor.dtype if dtype is None else dtypes.supported(dtype)
    if dtype.kind == "c":
        raise DTypeError(f"{name} needs real numbers, not {dtype}")
    dtype = FLOAT64 if dtype.kind in "biu" else dtype
    return tensor.astype(FLOAT32 if dtypes.is_half(dtype) else dtype), dtype


def _result(x: Tensor, dtype: DType) -> Tensor:
    return x.astype(dtype) if x.shape else x.astype(dtype)[()]


def expit(x: Any, /) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""
    x, dtype = _working("expit", x)
    small = exp(-abs(x))
    return _result(where(x < 0, small, 1) / (1 + small), dtype)


def xlogy(x: Any, y: Any, /) -> Tensor:
    """`x * log(y)`, but 0 where `x` is 0 and `y` is not NaN."""
    common = result_type(*[each if type(each) in PYTHON_NUMBERS else as_tensor(each) for each in (x, y)])
    (x, dtype), (y, _) = _working("xlogy", x, common), _working("xlogy", y, common)
    return _result(where((x == 0) & ~arithmetic.isnan(y), 0, x * arithmetic.log(y)), dtype)


def softmax(x: Any, /, axis: Integers | None = None) -> Tensor:
    """`exp(x)` over its sum along some axes, or along all, without overflow."""
    x, dtype = _working("softmax", x)
    if not x.size:
        return _result(x, dtype)
    weights = exp(x - statistics.max(x, axis, keepdims=True))
    return _result(weights / statistics.sum(weights, axis, keepdims=True), dtype)


def _log_total(x: Tensor, axis: Integers | None) -> tuple[Tensor, Tensor]:
    """The largest element, and `log(sum(exp(x - largest)))`."""
    largest = statistics.max(x, axis, keepdims=True)
    is_largest = x == largest
    # Each largest element adds exactly 1. Leaving those out of the sum keeps the low digits of the rest.
    rest = statistics.sum(where(is_largest, 0, exp(x - largest)), axis, keepdims=True)
    return largest, arithmetic.log1p(statistics.sum(is_largest, axis, x.dtype, keepdims=True) - 1 + rest)


def log_softmax(x: Any, /, axis: Integers | None = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    x, dtype = _working("log_softmax", x)
    if not x.size:
        return _result(x, dtype)
    largest, total = _log_total(x, axis)
    return _result(x - largest - total, dtype)


def logsumexp(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The logarithm of the sum of `exp(x)` along some axes, or along all, without overflow."""
    x, dtype = _working("logsumexp", x)
    nothing = statistics.sum(x, axis, keepdims=keepdims)
    if not x.size:
        return _result(nothing - math.inf, dtype)
    return _result(arithmetic.add(*_log_total(x, axis)).reshape(nothing.shape), dtype)

"""NumPy's functions that ignore NaN. Each replaces NaN and calls the plain function, so it fuses in the same way."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import FLOAT32
from tenfold._base.errors import ArgumentError
from tenfold._functions.maths import arithmetic
from tenfold._functions.maths.arithmetic import isnan, where
from tenfold._functions.maths.datatypes import finfo
from tenfold._functions.reductions import scans, statistics
from tenfold._functions.registry import implements
from tenfold._tensor.arguments import Integers, checked_dtype
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor, wrap


def _replaced(x: Any, number: float) -> Tensor:
    tensor = as_tensor(x)
    return where(isnan(tensor), number, tensor) if dtypes.kind(tensor.dtype) in "fc" else tensor


def _total(original: Any, plain: Callable[..., Tensor], identity: int) -> None:
    @implements(original)
    def total(x: Any, /, axis: Integers | None = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        return plain(_replaced(x, identity), axis, dtype, keepdims=keepdims)


def _running(original: Any, plain: Callable[..., Tensor], identity: int) -> None:
    @implements(original)
    def running(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
        return plain(_replaced(x, identity), axis, dtype)


def _extreme(original: Any, plain: Callable[..., Tensor], worst: float) -> None:
    @implements(original)
    def extreme(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Any:
        tensor = as_tensor(x)
        if dtypes.kind(tensor.dtype) != "f":
            return NotImplemented if tensor.dtype.kind == "c" else plain(tensor, axis, keepdims=keepdims)
        has_none = statistics.all(isnan(tensor), axis, keepdims=keepdims)
        return wrap(where(has_none, math.nan, plain(_replaced(tensor, worst), axis, keepdims=keepdims))._read())


def _position(original: Any, plain: Callable[..., Tensor], worst: float) -> None:
    @implements(original)
    def position(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        tensor = as_tensor(x)
        result = plain(_replaced(tensor, worst), axis, keepdims=keepdims)
        if dtypes.kind(tensor.dtype) in "fc" and statistics.all(isnan(tensor), axis).any():
            raise ArgumentError(f"{original.__name__}: All-NaN slice encountered")
        return result


_total(np.nansum, statistics.sum, 0)
_total(np.nanprod, statistics.prod, 1)
_running(np.nancumsum, scans.cumsum, 0)
_running(np.nancumprod, scans.cumprod, 1)
_extreme(np.nanmax, statistics.max, -math.inf)
_extreme(np.nanmin, statistics.min, math.inf)
_position(np.nanargmax, statistics.argmax, -math.inf)
_position(np.nanargmin, statistics.argmin, math.inf)


def _is_plain(tensor: Tensor, dtype: Any) -> bool:
    return dtypes.kind(tensor.dtype) in "fc" and (dtype is None or checked_dtype(dtype) is tensor.dtype)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.astype(FLOAT32) if dtypes.is_half(tensor.dtype) else tensor


def _mean(values: Tensor, present: Tensor, axis: Integers | None, keepdims: bool, less: float = 0) -> Tensor:
    total = statistics.sum(where(present, values, 0), axis, keepdims=keepdims)
    count = statistics.as_divisor(statistics.sum(present, axis, keepdims=keepdims), total) - less
    return (total / where(count > 0, count, math.nan)).astype(values.dtype)


@implements(np.nanmean)
def _nanmean(x: Any, /, axis: Integers | None = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if (tensor := as_tensor(x)).dtype.kind in "biu":
        return statistics.mean(tensor, axis, dtype, keepdims=keepdims)
    if not _is_plain(tensor, dtype):
        return NotImplemented
    return _mean(_widened(tensor), ~isnan(tensor), axis, keepdims).astype(tensor.dtype)


def _spread(original: Any, plain: Callable[..., Tensor]) -> None:
    @implements(original)
    def spread(
        x: Any, /, axis: Integers | None = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
    ) -> Any:
        if (tensor := as_tensor(x)).dtype.kind in "biu":
            return plain(tensor, axis, dtype, ddof=ddof, keepdims=keepdims)
        if not _is_plain(tensor, dtype) or tensor.dtype.kind == "c":
            return NotImplemented
        values, present = _widened(tensor), ~isnan(tensor)
        result = _mean(arithmetic.square(values - _mean(values, present, axis, True)), present, axis, keepdims, ddof)
        return (arithmetic.sqrt(result) if plain is statistics.std else result).astype(tensor.dtype)


_spread(np.nanvar, statistics.var)
_spread(np.nanstd, statistics.std)


@implements(np.nan_to_num)
def _nan_to_num(x: Any, /, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    tensor = as_tensor(x)
    if dtypes.kind(tensor.dtype) != "f" or type(x) is not Tensor or x._is_scalar:
        return NotImplemented
    limits = finfo(tensor.dtype)
    result: Any = tensor.copy("K")
    np.copyto(result, nan, where=isnan(tensor))
    np.copyto(result, limits.max if posinf is None else posinf, where=tensor == math.inf)
    np.copyto(result, limits.min if neginf is None else neginf, where=tensor == -math.inf)
    if not copy:
        tensor[...] = result
    return (result if copy else tensor) if result.ndim else result[()]

"""Diagonals, and putting elements in or taking them out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenfold._base.devices import ANYWHERE
from tenfold._base.dtypes import BOOL, INT64
from tenfold._functions.indexing.indices import extremes
from tenfold._functions.maths import arithmetic
from tenfold._functions.reductions import statistics
from tenfold._functions.registry import implements
from tenfold._functions.shapes import creation, joining, views
from tenfold._graph.layout import Layout, resized
from tenfold._tensor.arguments import checked_axis, integer
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor, in_asked_order


def _writable_diagonal(matrix: Tensor, offset: int = 0) -> Tensor:
    return matrix._view(views.diagonal(matrix, offset)._layout)


@implements(np.trace)
def _trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return statistics.sum(views.diagonal(x, offset, axis1, axis2), -1, dtype)


@implements(np.diag)
def _diag(x: Any, /, k: int = 0) -> Any:
    if (tensor := as_tensor(x)).ndim != 1:
        return views.diagonal(tensor, k) if tensor.ndim == 2 else NotImplemented
    result = creation.zeros([len(tensor) + abs(integer(k, "k"))] * 2, tensor.dtype, device=tensor._place)
    _writable_diagonal(result, k)[...] = tensor
    return result


@implements(np.diagflat)
def _diagflat(x: Any, /, k: int = 0) -> Any:
    return _diag(views.ravel(x), k)


@implements(np.fill_diagonal)
def _fill_diagonal(x: Any, /, val: Any, wrap: bool = False) -> Any:
    if type(x) is not Tensor or wrap or x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        return NotImplemented
    shape, strides, offset = x._logical_layout
    if np.shape(val) not in ((), (1,), (min(shape),)):  # NumPy repeats or cuts short any others
        return NotImplemented
    x._view(Layout((min(shape),), (sum(strides),), offset))[...] = val
    return None


@implements(np.putmask)
def _putmask(x: Any, /, mask: Any, values: Any) -> Any:
    if type(x) is not Tensor or np.shape(mask) != x.shape or np.shape(values) not in ((), x.shape):
        return NotImplemented
    if hasattr(values, "dtype") and not np.can_cast(values.dtype, x.dtype):
        return NotImplemented
    x._write_where(as_tensor(mask).astype(BOOL)._read(), creation.converted(values, x.dtype))
    return None


def _split_at(x: Any, position: Any, axis: int | None, most: int) -> tuple[Tensor, int, int] | None:
    """The tensor, the axis and the position counted from the front.

    Returns None unless the position is one integer, no greater than the axis's length plus `most`.
    """
    tensor = views.ravel(x) if axis is None else as_tensor(x)
    axis = checked_axis(0 if axis is None else axis, tensor.ndim)
    if type(position) is bool or not isinstance(position, (int, np.integer)):
        return None
    length = tensor.shape[axis]
    return (tensor, axis, int(position + length * (position < 0))) if -length <= position <= length + most else None


@implements(np.delete)
def _delete(x: Any, /, obj: Any, axis: int | None = None) -> Any:
    if (found := _split_at(x, obj, axis, -1)) is not None:
        tensor, axis, position = found
        parts = [views.along(tensor, axis, part) for part in (slice(position), slice(position + 1, None))]
        return in_asked_order(joining.concat(parts, axis), tensor, "A")
    length = np.size(x, axis)
    return np.take(as_tensor(x), np.delete(np.arange(length), obj if type(obj) is not Tensor else obj._array()), axis)


@implements(np.insert)
def _insert(x: Any, /, obj: Any, values: Any, axis: int | None = None) -> Any:
    if (found := _split_at(x, obj, axis, 0)) is None:
        return NotImplemented
    tensor, axis, position = found
    new = creation.array(values, tensor.dtype, ndmin=tensor.ndim, device=ANYWHERE)
    if new.ndim > tensor.ndim:
        return NotImplemented
    new = views.moveaxis(new, 0, axis)
    new = views.broadcast_to(new, resized(tensor.shape, axis, new.shape[axis]))
    parts = [views.along(tensor, axis, slice(position)), new, views.along(tensor, axis, slice(position, None))]
    return in_asked_order(joining.concat(parts, axis), tensor, "A")


@implements(np.unravel_index)
def _unravel_index(x: Any, /, shape: Any) -> Any:
    tensor = as_tensor(x)
    if tensor.dtype.kind != "i" or not tensor.size or type(shape) is not tuple or set(map(type, shape)) != {int}:
        return NotImplemented
    lowest, highest = extremes(tensor._read())
    if lowest < 0 or highest >= math.prod(shape) or min(shape) < 0:
        return NotImplemented
    positions = arithmetic.astype(tensor, INT64)
    return tuple([positions // math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape)])

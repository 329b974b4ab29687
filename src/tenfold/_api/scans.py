"""Running sums and products, as NumPy steps."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tenfold._api import steps, views
from tenfold._api.arguments import checked_axis, checked_dtype
from tenfold._api.joining import resized
from tenfold._api.registry import implements
from tenfold._api.tensor import Tensor
from tenfold._base.errors import ArgumentError


def _scan(function: Any, x: Any, axis: int | None, dtype: Any, include_initial: bool) -> Tensor:
    tensor = views.atleast_1d(x)
    if axis is None and tensor.ndim > 1:
        raise ArgumentError(f"{function.__name__} needs an axis for a tensor of shape {tensor.shape}")
    axis = checked_axis(0 if axis is None else axis, tensor.ndim)
    dtype = None if dtype is None else checked_dtype(dtype)
    scan = functools.partial(function, axis=axis, dtype=dtype, include_initial=include_initial)
    shape = resized(tensor.shape, axis, tensor.shape[axis] + bool(include_initial))
    return steps.record(function.__name__, scan, (tensor,), shape)


@implements(np.cumulative_sum)
def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """Running sums along an axis, which only a vector may leave out."""
    return _scan(np.cumulative_sum, x, axis, dtype, include_initial)


@implements(np.cumulative_prod)
def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """Running products along an axis, which only a vector may leave out."""
    return _scan(np.cumulative_prod, x, axis, dtype, include_initial)


@implements(np.cumsum)
def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running sums along an axis, or through the flattened tensor."""
    return cumulative_sum(views.ravel(x) if axis is None else x, axis=axis, dtype=dtype)


@implements(np.cumprod)
def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running products along an axis, or through the flattened tensor."""
    return cumulative_prod(views.ravel(x) if axis is None else x, axis=axis, dtype=dtype)

"""Sorting, searching and sets, which NumPy runs: lazily, unless the result's shape depends on the data."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tenfold._backends import spreading
from tenfold._base.dtypes import BOOL
from tenfold._base.errors import ShapeError
from tenfold._functions.fallbacks import eager, steps
from tenfold._functions.registry import implements
from tenfold._functions.shapes import views
from tenfold._tensor.arguments import checked_axis
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor


def _ordered(function: Any, x: Any, axis: int | None, **keywords: Any) -> Tensor:
    tensor = views.ravel(x) if axis is None else as_tensor(x)
    axis = checked_axis(0 if axis is None else axis, tensor.ndim)
    call = functools.partial(spreading.version(function), axis=axis, **keywords)
    return steps.record(function.__name__, call, (tensor,), tensor.shape, along=[axis])


@implements(np.sort)
def _sort(x: Any, /, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tensor:
    return _ordered(np.sort, x, axis, kind=kind, stable=stable)


@implements(np.argsort)
def _argsort(x: Any, /, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tensor:
    return _ordered(np.argsort, views.atleast_1d(x), axis, kind=kind, stable=stable)


def _method(kind: str | None, stable: bool) -> str | None:
    return "stable" if kind is None and stable else kind


def sort(
    x: Any, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The elements in order along an axis. NaN counts as largest."""
    method = _method(kind, stable)
    if not descending:
        return _sort(x, axis, method)
    # Reversing before as well as after keeps equal elements in their order.
    return views.flip(_sort(views.flip(x, axis), axis, method), axis)


def argsort(
    x: Any, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that would sort along an axis. NaN counts as largest."""
    method = _method(kind, stable)
    if not descending:
        return _argsort(x, axis, method)
    positions = views.flip(_argsort(views.flip(x, axis), axis, method), axis)
    return positions.shape[axis or 0] - 1 - positions


@implements(np.searchsorted)
def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each element of `x2` would be inserted to keep the vector `x1` sorted."""
    if sorter is not None:
        return _at_once(np.searchsorted, x1, x2, side, sorter)  # type: ignore[no-any-return]
    operands = steps.arraylike(x1), steps.arraylike(x2)
    if operands[0].ndim != 1:
        raise ShapeError(f"searchsorted searches a vector, not a tensor of shape {operands[0].shape}")
    return steps.record("searchsorted", functools.partial(np.searchsorted, side=side), operands, operands[1].shape)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is among those of `x2`."""
    operands = steps.arraylike(x1), steps.arraylike(x2)
    return steps.record("isin", functools.partial(np.isin, invert=bool(invert)), operands, operands[0].shape, BOOL)


def _at_once(function: Any, x: Any, *arguments: Any, **keywords: Any) -> Any:
    return eager.run_on_numpy(function.__name__, function, (as_tensor(x), *arguments), keywords)


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """The positions of the nonzero elements, as one tensor for each axis."""
    return tuple(_at_once(np.nonzero, x))


def unique(x: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The sorted distinct elements, with NumPy's options."""
    return _at_once(np.unique, x, *arguments, **keywords)


def unique_values(x: Any, /) -> Tensor:
    """The distinct elements, sorted. The standard allows any order, but scikit-learn relies on this one."""
    return as_tensor(_at_once(np.unique, x, equal_nan=False))


def unique_counts(x: Any, /) -> Any:
    """The named tuple `(values, counts)` of the distinct elements."""
    return _at_once(np.unique_counts, x)


def unique_inverse(x: Any, /) -> Any:
    """The named tuple `(values, inverse_indices)` of the distinct elements."""
    return _at_once(np.unique_inverse, x)


def unique_all(x: Any, /) -> Any:
    """The named tuple `(values, indices, inverse_indices, counts)` of the distinct elements."""
    return _at_once(np.unique_all, x)

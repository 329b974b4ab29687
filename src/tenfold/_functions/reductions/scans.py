"""Running sums, products and extremes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold._base.dtypes import BOOL
from tenfold._base.errors import ArgumentError
from tenfold._functions.reductions.statistics import accumulated
from tenfold._functions.registry import implements
from tenfold._functions.shapes import views
from tenfold._graph import build
from tenfold._graph.elementwise import cast
from tenfold._graph.layout import resized
from tenfold._graph.node import Node
from tenfold._graph.reductions import scan
from tenfold._tensor.arguments import checked_axis
from tenfold._tensor.operands import as_node
from tenfold._tensor.tensor import Tensor, wrap


def _scan(name: str, node: Node, axis: int | None, include_initial: bool = False) -> Tensor:
    node = node if node.shape else build.reshape(node, (1,))
    if axis is None and len(node.shape) > 1:
        raise ArgumentError(f"cumulative_{name} needs an axis for a tensor of shape {node.shape}")
    axis = checked_axis(0 if axis is None else axis, len(node.shape))
    result = scan(name, node, axis)
    if include_initial:
        result = build.concat((build.full(resized(node.shape, axis, 1), name == "prod", node.dtype), result), axis)
    return wrap(result)


@implements(np.cumulative_sum)
def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """Running sums along an axis, which only a vector may leave out."""
    return _scan("sum", accumulated(x, dtype), axis, include_initial)


@implements(np.cumulative_prod)
def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
    """Running products along an axis, which only a vector may leave out."""
    return _scan("prod", accumulated(x, dtype), axis, include_initial)


def cumulative_max(x: Any, /, *, axis: int | None = None) -> Tensor:
    """The largest element so far along an axis, which only a vector may leave out. After a NaN it is NaN."""
    return _scan("max", as_node(x), axis)


def cumulative_min(x: Any, /, *, axis: int | None = None) -> Tensor:
    """The smallest element so far along an axis, which only a vector may leave out. After a NaN it is NaN."""
    return _scan("min", as_node(x), axis)


@implements(np.cumsum)
def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running sums along an axis, or through the flattened tensor."""
    return cumulative_sum(views.ravel(x) if axis is None else x, axis=axis, dtype=dtype)


@implements(np.cumprod)
def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """Running products along an axis, or through the flattened tensor."""
    return cumulative_prod(views.ravel(x) if axis is None else x, axis=axis, dtype=dtype)


def accumulate(ufunc: Any, x: Any, axis: int, dtype: Any) -> Tensor | None:
    """`ufunc.accumulate`, if it is a scan."""
    if ufunc is np.add or ufunc is np.multiply:
        return _scan("sum" if ufunc is np.add else "prod", accumulated(x, dtype), axis)
    if dtype is None and (ufunc is np.maximum or ufunc is np.minimum):
        return _scan("max" if ufunc is np.maximum else "min", as_node(x), axis)
    if dtype is None and (ufunc is np.logical_or or ufunc is np.logical_and):
        return _scan("max" if ufunc is np.logical_or else "min", cast(as_node(x), BOOL), axis)
    return None

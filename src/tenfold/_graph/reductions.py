"""Making reduction and scan nodes. All of NumPy's reductions come down to the few named here."""

from __future__ import annotations

import math

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, FLOAT32, INT64
from tenfold._base.errors import ShapeError
from tenfold._base.source import caller
from tenfold._graph import helpers
from tenfold._graph.build import beside, full, literal, reshape, update, view
from tenfold._graph.elementwise import cast
from tenfold._graph.kinds import REDUCE, SCAN
from tenfold._graph.kinds.reductions import ReduceDetail, ScanDetail, operation_of
from tenfold._graph.layout import row_major, subscript
from tenfold._graph.node import Node
from tenfold._graph.recording import record
from tenfold._kernels.kernel import Strategy
from tenfold._kernels.monoids import Fold, finds_position

_OF_NOTHING: dict[Fold, float] = {"sum": 0, "prod": 1, "mean": math.nan}
_ON_BOOL: dict[Fold, str] = {"sum": "max", "prod": "min"}


def combine(name: Fold, left: Node, right: Node) -> Node:
    return helpers.record_map(operation_of(name), left.dtype, left, right)


def reduce(
    name: Fold, node: Node, axes: tuple[int, ...], keepdims: bool = False, strategy: Strategy | None = None
) -> Node:
    """`sum`, `prod`, `mean`, `max`, `min`, `argmax` or `argmin`, over sorted, distinct, non-negative axes.

    Cast the node first: a value has its dtype (floating or complex for `mean`). On bool, `sum` is `any` and `prod` is
    `all`. A position counts row-major through the reduced axes.
    """
    if keepdims:
        shape = tuple([1 if axis in axes else extent for axis, extent in enumerate(node.shape)])
    elif len(axes) == len(node.shape):
        shape = ()
    else:
        shape = tuple([extent for axis, extent in enumerate(node.shape) if axis not in axes])
    if not node.size and any(node.shape[axis] == 0 for axis in axes):
        if name not in _OF_NOTHING:
            raise ShapeError(f"{name} of an empty sequence has no identity: the shape is {node.shape}, the axes {axes}")
        return beside(full(shape, _OF_NOTHING[name], node.dtype), (node,))
    if name in _OF_NOTHING and dtypes.is_half(node.dtype):
        return cast(reduce(name, cast(node, FLOAT32), axes, keepdims, strategy), node.dtype)
    if name == "prod" and node.dtype.kind == "c" and math.prod(shape) == node.size:
        # Kernels would skip the product with 1, which makes a NaN beside an infinite or NaN part.
        return reshape(combine(name, literal(1, node.dtype), node), shape)
    if node.dtype is BOOL:
        name = _ON_BOOL.get(name, name)
    dtype = INT64 if finds_position(name) else node.dtype
    return record(REDUCE, ReduceDetail(name, axes, strategy), (node,), shape, math.prod(shape), dtype, caller())


def scan(name: Fold, node: Node, axis: int) -> Node:
    """The inclusive running `sum`, `prod`, `max` or `min`, in the node's dtype."""
    if node.shape[axis] < 2 or not node.size:
        return node
    if name in _OF_NOTHING and dtypes.is_half(node.dtype):
        return cast(scan(name, cast(node, FLOAT32), axis), node.dtype)
    name = _ON_BOOL.get(name, name) if node.dtype is BOOL else name
    result = record(SCAN, ScanDetail(name, axis), (node,), node.shape, node.size, node.dtype, caller())
    if name == "prod" and node.dtype.kind == "c":
        # Kernels begin by multiplying by 1, which makes a NaN beside an infinite part.
        first = subscript(row_major(node.shape), (*[slice(None)] * axis, slice(1)))
        strides, result = result.strides, update(result, first, view(node, first))
        result.strides = strides
    return result

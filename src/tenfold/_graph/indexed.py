"""Making the nodes that read or write at indices. The indices must come from `checked` or `trusted`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import FLOAT32, INT64, Shape
from tenfold._base.source import caller
from tenfold._graph import build, helpers
from tenfold._graph.elementwise import apply, cast
from tenfold._graph.kinds import CHECK, GATHER, SCATTER
from tenfold._graph.kinds.indexed import Axes, ScatterDetail
from tenfold._graph.kinds.reductions import operation_of
from tenfold._graph.layout import Layout, checked_size, row_major, subscript
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS
from tenfold._graph.recording import record
from tenfold._graph.reductions import combine, reduce
from tenfold._kernels.monoids import Fold

# The ways to combine a value with its target, by the reduction that does the same.
COMBINATIONS = {"add": "sum", "multiply": "prod", "max": "max", "min": "min"}

# Threads get private copies of a target if there are this many values, and this many for each element of the copies.
_FEWEST_PRIVATE_VALUES, _VALUES_PER_PRIVATE_ELEMENT = 1 << 17, 4
_PRIVATE_COPIES = 32


def checked(index: Node, axis: int, length: int) -> Node:
    """The indices counted from the front. Computing them raises if one is out of range. `length` must not be 0."""
    return record(
        CHECK, axis, (cast(index, INT64), build.literal(length, INT64)), index.shape, index.size, INT64, caller()
    )


def trusted(index: Node, length: int) -> Node:
    """`checked`, for indices that are known to be in range. A plan that cannot raise may work in place."""
    return helpers.record_map(helpers.WRAP_INDEX, INT64, cast(index, INT64), build.literal(length, INT64))


def gather(source: Node, axes: Axes, indices: Sequence[Node], shape: Shape) -> Node:
    return record(GATHER, axes, (source, *indices), shape, checked_size(shape, source.dtype), source.dtype, caller())


def scatter(target: Node, axes: Axes, indices: Sequence[Node], values: Node, how: Fold, may_copy: bool = True) -> Node:
    """The target with values set or combined in, in row-major order. They have its dtype and the domain's shape.

    `how` is "set", or a reduction to values.
    """
    if not values.size or not target.size:
        return target
    if how in ("sum", "prod") and dtypes.is_half(target.dtype):
        return cast(scatter(cast(target, FLOAT32), axes, indices, cast(values, FLOAT32), how, may_copy), target.dtype)
    affordable = values.size // (_VALUES_PER_PRIVATE_ELEMENT * target.size)
    if may_copy and affordable >= 2 and values.size >= _FEWEST_PRIVATE_VALUES and how in COMBINATIONS.values():
        count = _PRIVATE_COPIES if affordable >= 2 * _PRIVATE_COPIES else 8 if affordable >= 16 else 2
        free = [axis for axis in range(len(values.shape)) if axis not in axes]
        longest = max(free, key=values.shape.__getitem__, default=None)
        if longest is not None and values.shape[longest] >= 32 * _PRIVATE_COPIES:
            return _scatter_privately(target, axes, indices, values, how, longest, count)
    return _scatter(target, axes, indices, values, how)


def _scatter(target: Node, axes: Axes, indices: Sequence[Node], values: Node, how: Fold) -> Node:
    operation = None if how == "set" else operation_of(how)
    inputs = (target, values, *indices)
    return record(SCATTER, ScatterDetail(operation, axes), inputs, target.shape, target.size, target.dtype, caller())


def _scatter_privately(
    target: Node, axes: Axes, indices: Sequence[Node], values: Node, how: Fold, along: int, count: int
) -> Node:
    """Cut one axis of the domain into chunks that each fill a copy of their own, and then merge the copies.

    One kernel serves any length, since the chunks overlap by the remainder. Only the last counts what it has extra.
    """
    (whole, strides, _), step = row_major(values.shape), values.shape[along] // count
    length, shape = whole[along] - (count - 1) * step, (count, *target.shape)
    chunks = Layout(
        (*whole[:along], count, length, *whole[along + 1 :]),
        (*strides[:along], step * strides[along], *strides[along:]),
        0,
    )
    values, *indices = [build.view(build.broadcast_to(node, whole), chunks) for node in (values, *indices)]
    if how in ("max", "min"):  # these may count a value, or the target, any number of times
        start = build.broadcast_to(target, shape)
    else:
        after = (1,) * (len(whole) - along - 1)
        ends = build.adopt(np.array([step] * (count - 1) + [length], INT64).reshape(count, 1, *after))
        is_own = apply(OPERATIONS["less"], (build.reshape(build.iota(length), (length, *after)), ends))
        nothing = build.literal(how == "prod", target.dtype)
        start, values = build.broadcast_to(nothing, shape), apply(OPERATIONS["where"], (is_own, values, nothing))
    moved = (along, *[axis if axis is None or axis < along else axis + 1 for axis in axes])
    return combine(how, target, reduce(how, _scatter(start, moved, indices, values, how), (0,)))


def split_axis(node: Node, axis: int, count: int) -> tuple[Node, Node]:
    """Views of `count` equal chunks of an axis, along a new axis before it, and of the rest.

    The rest is never a short axis, whose every length would need a kernel of its own.
    """
    shape, strides, _ = whole = row_major(node.shape)
    length = (shape[axis] - 17) // count
    chunks = Layout(
        (*shape[:axis], count, length, *shape[axis + 1 :]),
        (*strides[:axis], length * strides[axis], *strides[axis:]),
        0,
    )
    rest = subscript(whole, (*[slice(None)] * axis, slice(count * length, None)))
    return build.view(node, chunks), build.view(node, rest)


def along_axis(rank: int, axis: int) -> Axes:
    """The axes for indices that have the indexed node's rank, as in `take_along_axis`."""
    return tuple([None if each == axis else each for each in range(rank)])

"""The kinds of node that check, find or use indices: checks, top-k, gathers and scatters.

The domain of a gather is its result, and that of a scatter is its values. Indices broadcast to the domain.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import IndexingError
from tenfold._base.source import Source, describe
from tenfold._graph.kinds.moves import memory_to_change
from tenfold._graph.kinds.reductions import IRREGULAR_EFFORT
from tenfold._graph.node import Kind, Node
from tenfold._graph.operations import Operation
from tenfold._kernels.faults import can_fault

_SORTING_EFFORT = 50  # for each element

# For each axis of the indexed node: the axis of the domain that runs along it, or None if the next index chooses.
Axes: TypeAlias = tuple[int | None, ...]


class ScatterDetail(NamedTuple):
    operation: Operation | None  # it combines each value with its target. With None, the last value wins.
    axes: Axes


def index_error(index: int, axis: int, length: int, source: Source | None) -> IndexingError:
    return IndexingError(f"index {index} is out of bounds for axis {axis} with size {length}, at {describe(source)}")


def _check(node: Node[int]) -> Array:
    index, length = node.operands()
    lowest, highest = (index.min(), index.max()) if index.size else (0, 0)
    if lowest < -length or highest >= length:
        raise index_error(int(highest if highest >= length else lowest), node.detail, int(length), node.source)
    return np.asarray(np.where(index < 0, index + length, index), order="C")


def _top(node: Node[int]) -> Array:
    axis, (keys, *payload) = node.detail, node.operands()
    winners = np.argsort(~keys, axis, stable=True).take(np.arange(node.shape[axis]), axis)
    return np.asarray(np.take_along_axis(payload[0], winners, axis) if payload else winners, node.dtype, "C")


def subscript_of(
    extents: Sequence[int], axes: Axes, indices: Sequence[Array], shape: Shape
) -> tuple[list[int], Any, list[int]]:
    """A transposition and a key that select the domain, and the domain's axes in the order in which they come out."""
    rank = len(shape)
    indices = [index.reshape(*[1] * (rank - index.ndim), *index.shape) if rank else index for index in indices]
    # NumPy moves whole slices far faster than elements.
    sliced = [
        own
        for own, axis in enumerate(axes)
        if axis is not None and extents[own] == shape[axis] and all(index.shape[axis] == 1 for index in indices)
    ]
    last: Any = [axes[own] for own in sliced]
    first = [axis for axis in range(rank) if axis not in last]
    following, key = iter(indices), []
    for own, axis in enumerate(axes):
        if own not in sliced:
            ramp = [-1 if each == axis else 1 for each in range(rank)]
            index = next(following) if axis is None else np.arange(min(extents[own], shape[axis])).reshape(ramp)
            key.append(np.broadcast_to(index.squeeze(tuple(last)), [shape[each] for each in first]).copy())
    return [own for own in range(len(axes)) if own not in sliced] + sliced, tuple(key), first + last


def _gather(node: Node[Axes]) -> Array:
    source, *indices = node.operands()
    if len(indices) == source.ndim == 1 and indices[0].shape == node.shape:
        return np.asarray(source[indices[0]], order="C")
    own, key, order = subscript_of(source.shape, node.detail, indices, node.shape)
    return np.asarray(np.transpose(source.transpose(own)[key], np.argsort(order)), order="C")


def _combined_at(combine: Callable[..., Any], array: Array, key: Any, values: Array) -> Array:
    """What `ufunc.at` would make of the array. Each round takes one value for each element, in order."""
    positions, result = np.arange(array.size).reshape(array.shape)[key].ravel(), array.flatten()
    order = np.argsort(positions, stable=True)
    positions, values = positions[order], values.ravel()[order]
    ranks = np.arange(len(positions)) - np.searchsorted(positions, positions)
    for chosen in np.split(np.argsort(ranks, stable=True), np.cumsum(np.bincount(ranks))[:-1]):
        result[positions[chosen]] = combine(result[positions[chosen]], values[chosen])
    return result.reshape(array.shape)


def _change(
    node: Node[ScatterDetail], target: Array, values: Array, *indices: Array
) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """The one call that changes a scatter's target, as a function and its arguments."""
    operation, axes = node.detail
    own, key, order = subscript_of(target.shape, axes, indices, values.shape)
    array = target.transpose(own)
    # NumPy goes through its operands in memory order, and the last value must win.
    values = np.asarray(values.transpose(order), order="C")
    if operation is None:
        return np.ndarray.__setitem__, (array, key, values)
    if isinstance(operation.reference, np.ufunc):
        return operation.reference.at, (array, key, values)
    return np.copyto, (array, _combined_at(operation.reference, array, key, values))


def _scatter(node: Node[ScatterDetail]) -> Array:
    target = memory_to_change(node)
    change, arguments = _change(node, target, *node.operands()[1:])
    # Ctrl-C is noticed only once the change has been made. It must not be made again, so the node is settled here.
    try:
        change(*arguments)
        node.settle(target)
    except KeyboardInterrupt:
        node.settle(target)
        raise
    return target


def _scatter_can_fault(detail: ScatterDetail, source: DType, dtype: DType) -> bool:
    return detail.operation is not None and can_fault(detail.operation.name, dtype, dtype)


# The inputs are an index and a length, and the value is the index counted from the front. The detail is the indexed
# axis, for the message.
CHECK: Kind[int] = Kind("check index", lambda node: node.size, _check)
# The positions of the first input's greatest keys along an axis, or else the second input's elements there.
TOP: Kind[int] = Kind("top k", lambda node: _SORTING_EFFORT * node.inputs[0].size, _top, is_costly=True)
# The inputs are the source and the indices.
GATHER: Kind[Axes] = Kind("gather", lambda node: IRREGULAR_EFFORT * node.size, _gather, fuses=True)
# The inputs are the target, the values and the indices.
SCATTER: Kind[ScatterDetail] = Kind(
    "scatter",
    lambda node: IRREGULAR_EFFORT * node.inputs[1].size,
    _scatter,
    can_fault=_scatter_can_fault,
    writes_in_place=True,
)

"""Making the nodes that find the k largest or smallest elements."""

from __future__ import annotations

import math

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, FLOAT32, INT8, INT64, DType
from tenfold._base.source import caller
from tenfold._graph import build, helpers
from tenfold._graph.elementwise import apply, cast
from tenfold._graph.indexed import along_axis, gather, split_axis
from tenfold._graph.kinds import TOP
from tenfold._graph.layout import resized
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS
from tenfold._graph.recording import record
from tenfold._graph.reductions import reduce

# With fewer rows than there are chunks, threads share each row: its chunks' winners then compete.
_CHUNKS, _SHORTEST_SHARED_ROW, _LEAST_THINNING = 32, 1 << 18, 8


def _keys(node: Node, largest: bool) -> Node:
    """Signed integers, the greatest of which are at the wanted elements."""
    if dtypes.kind(node.dtype) == "f":
        node = cast(node, FLOAT32) if dtypes.is_half(node.dtype) else node
        node = helpers.record_map(helpers.ORDER_KEY, dtypes.signed_like(node.dtype), node)
    elif node.dtype.kind == "u":
        flipped = apply(OPERATIONS["bitwise_xor"], (node, 1 << 8 * node.dtype.itemsize - 1))
        node = cast(flipped, dtypes.signed_like(node.dtype))
    node = cast(node, INT8) if node.dtype is BOOL else node
    return node if largest else apply(OPERATIONS["bitwise_invert"], (node,))


def _top(node: Node, k: int, axis: int, largest: bool, dtype: DType, *payload: Node) -> Node:
    shape = resized(node.shape, axis, k)
    if k > 1:
        return record(TOP, axis, (_keys(node, largest), *payload), shape, math.prod(shape), dtype, caller())
    positions = reduce("argmax", _keys(node, largest), (axis,), keepdims=True)
    return take_along(payload[0], positions, axis) if payload else cast(positions, dtype)


def take_along(node: Node, positions: Node, axis: int) -> Node:
    """`take_along_axis`, for int64 positions that tenfold has found itself, which need no check."""
    return gather(node, along_axis(len(node.shape), axis), (positions,), positions.shape)


def top_values(node: Node, k: int, axis: int, largest: bool) -> Node:
    """The winners, best first, for a node that is not complex."""
    if _is_shared(node, k, axis):
        return take_along(node, top_indices(node, k, axis, largest), axis)
    return _top(node, k, axis, largest, node.dtype, node)


def _is_shared(node: Node, k: int, axis: int) -> bool:
    """Whether the rows are so few and so long that threads should share each."""
    length = node.shape[axis]
    return (
        k > 1
        and 0 < node.size < _CHUNKS * length
        and length >= max(_SHORTEST_SHARED_ROW, _LEAST_THINNING * _CHUNKS * k)
    )


def top_indices(node: Node, k: int, axis: int, largest: bool, dtype: DType = INT64) -> Node:
    """Where the winners are. Of equal elements the first wins."""
    if not _is_shared(node, k, axis):
        return _top(node, k, axis, largest, dtype)
    add, multiply = OPERATIONS["add"], OPERATIONS["multiply"]
    chunks, rest = split_axis(node, axis, _CHUNKS)
    after = (1,) * (len(node.shape) - axis - 1)
    length = chunks.shape[axis + 1]
    starts = build.reshape(apply(multiply, (build.iota(_CHUNKS), length)), (_CHUNKS, 1, *after))
    winners = apply(add, (_top(chunks, k, axis + 1, largest, INT64), starts))
    others = build.reshape(apply(add, (build.iota(rest.shape[axis]), _CHUNKS * length)), (rest.shape[axis], *after))
    # Equal elements are still in their order.
    pieces = build.reshape(winners, resized(node.shape, axis, _CHUNKS * k)), build.broadcast_to(others, rest.shape)
    candidates = build.concat(pieces, axis)
    best = _top(take_along(node, candidates, axis), k, axis, largest, INT64, candidates)
    return cast(best, dtype)

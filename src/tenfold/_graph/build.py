"""Making the nodes that hold, move or hand over data. Each function checks its arguments, and computes nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tenfold._base import buffers, dtypes, float_errors
from tenfold._base.devices import ANYWHERE, Place, gpus
from tenfold._base.dtypes import INT64, Array, DType, Shape
from tenfold._base.errors import ScalarOverflowError, ShapeError
from tenfold._base.source import Source, caller
from tenfold._graph import layout as layouts, orders, places
from tenfold._graph.kinds import CONCAT, INPUT, IOTA, LIBRARY, LITERAL, MAP, UPDATE, VIEW
from tenfold._graph.kinds.library import LibraryCall
from tenfold._graph.layout import Layout, checked_size, row_major, view_of
from tenfold._graph.node import Node
from tenfold._graph.recording import record

MOST_FUSED_PIECES = 8  # a kernel has a branch for each piece of a concat
_LARGEST_JOINED_AT_ONCE = 1 << 14  # bytes
_LARGEST_FILLED = 1 << 24  # elements of a constant that may be stored in order to read a part of it


def adopt(array: Array) -> Node:
    """A node over an array that nobody else will write, with a supported dtype in native byte order."""
    return record(INPUT, None, (), array.shape, array.size, dtypes.supported(array.dtype), None, array)


def adopt_at(array: Any, place: Place) -> Node:
    """`adopt`, for a value that is at a place already. The array may be a GPU's."""
    node = adopt(array)
    node.place = place
    return node


def capture(array: Array, dtype: DType | None = None) -> Node:
    """A node over a copy of the array, so that later writes to it change nothing."""
    dtype = dtypes.supported(array.dtype if dtype is None else dtype)
    if array.size > 1 and 0 in array.strides:
        distinct = capture(array[tuple([slice(None if stride else 1) for stride in array.strides])].copy(), dtype)
        return as_read(distinct, layouts.broadcast(row_major(distinct.shape), array.shape))
    if array.dtype == dtype:
        return keeping_order(array, lambda each: adopt(buffers.copy_of(each, dtype)))
    return keeping_order(array, lambda each: adopt(float_errors.at_callers_line(buffers.copy_of, each, dtype)))


def keeping_order(array: Array, take: Callable[[Array], Node]) -> Node:
    """A node for an array, given one for the same array with its axes in the order of its memory."""
    if array.ndim < 2 or array.flags.c_contiguous:
        return take(array)
    order = orders.memory_order(array.shape, array.strides)
    return as_read(take(array.transpose(order)), orders.in_order(array.shape, order))


def is_borrowable(array: Array) -> bool:
    """Whether kernels can read the array where it is."""
    return array.dtype.isnative and array.flags.aligned and not any(step % array.itemsize for step in array.strides)


def borrow(array: Array) -> Node:
    """A node that reads the caller's memory if it can. tenfold never writes there."""
    dtypes.supported(array.dtype)
    return adopt(array.view(np.ndarray)) if is_borrowable(array) else capture(array)


_literals: dict[tuple[Any, DType], Node] = {}


def literal(number: complex, dtype: DType) -> Node:
    """A Python number as a 0-d node. Its value reaches kernels at run time, so a new one compiles nothing."""
    # Python equates the two zeros, also as parts of a complex number.
    key = (number if number and type(number) is not complex else repr(number), dtype)
    node = _literals.get(key)
    if node is None:
        try:
            data = float_errors.logging_context().run(np.array, number, dtype)
        except OverflowError:
            raise ScalarOverflowError(f"Python integer {number} out of bounds for {dtype}") from None
        if len(_literals) >= 1024:
            _literals.clear()
        node = record(LITERAL, None, (), (), 1, dtype, None, data)
        node.place = ANYWHERE
        if float_errors.logged:  # it does not fit, which each use must report
            float_errors.note_logged(caller())
            float_errors.report()
        else:
            _literals[key] = node
    return node


def iota(length: int) -> Node:
    return record(IOTA, None, (), (length,), checked_size((length,), INT64), INT64, caller())


def view(node: Node, layout: Layout, source: Source | None = None) -> Node:
    """The layout must stay inside the node, as all that come from `row_major(node.shape)` do."""
    if (shape := layout.shape) == node.shape and layout == row_major(shape):
        return node
    size = math.prod(shape)
    if not 0 < size <= node.size or len(shape) > layouts.MAX_RANK:
        checked_size(shape, node.dtype)
    elif node.size > _LARGEST_FILLED and node.kind is VIEW and node.data is None and size < node.size:
        (number,) = node.inputs
        if not number.shape and node.place.accelerator is None:  # NumPy's steps would fill the whole to read this part
            part = record(
                VIEW, layouts.broadcast(row_major(()), shape), (number,), shape, size, node.dtype, node.source
            )
            part.place = node.place
            return part
    return record(VIEW, layout, (node,), shape, size, node.dtype, source or caller())


def copy_of(node: Node) -> Node:
    """A pending node with the same value."""
    return record(VIEW, row_major(node.shape), (node,), node.shape, node.size, node.dtype, node.source)


def as_read(node: Node, layout: Layout, source: Source | None = None) -> Node:
    """`view`, which also notes the layout's strides, since they decide the memory order of results made from it."""
    made = view(node, layout, source)
    if len(layout.shape) > 1 and made is not node and made.kind is VIEW:
        made.strides = orders.unusual(layout.shape, layout.strides)
    return made


def transposed(node: Node, order: orders.Order) -> Node:
    """The node with its axes in this order.

    Element-wise nodes that no tensor has taken are made again on transposed operands, so that views cancel.
    """
    nodes, seen = [node], {node}
    for each in nodes:
        if each.kind is MAP and each.strides and each.data is None:
            nodes += (fresh := {x: None for x in each.inputs if x not in seen})
            seen.update(fresh)
    made: dict[Node, Node] = {}
    for each in sorted(nodes, key=lambda each: each.serial):
        is_loose = bool(each.strides) and each.data is None
        is_view = is_loose and each.kind is VIEW and each.place is each.inputs[0].place
        base, layout = (each.inputs[0], each.detail) if is_view else (each, row_major(each.shape))
        layout = layouts.permute(layouts.broadcast(layout, (1,) * (len(order) - len(each.shape)) + each.shape), order)
        if is_loose and each.kind is MAP:
            inputs = tuple([made[operand] for operand in each.inputs])
            made[each] = record(MAP, each.detail, inputs, layout.shape, each.size, each.dtype, each.source)
            made[each].place = each.place
        elif not each.shape or (layout.shape == base.shape and not layout.offset and orders.is_dense(*layout[:2])):
            is_anothers = each is node and type(base.data) is np.ndarray and not base.data.flags.writeable
            made[each] = copy_of(base) if is_anothers else base
        else:
            made[each] = view(base, layout, each.source)
        made[each].strides = None
    return made[node]


def pinned(node: Node, place: Place) -> Node:
    """A copy of a loosely placed node, at a firm place. Nothing is computed or moved yet."""
    if node.data is not None and (not node.shape or node.place.firm is place) and type(node.data) is np.ndarray:
        return adopt_at(node.data, place)
    kind, detail, inputs = (
        (node.kind, node.detail, node.inputs) if node.inputs else (VIEW, row_major(node.shape), (node,))
    )
    copy = record(kind, detail, inputs, node.shape, node.size, node.dtype, node.source)
    copy.place, copy.strides = place, node.strides
    return copy


def beside(node: Node, operands: Sequence[Node]) -> Node:
    """Put a result on its operands' device although it does not read them all, as with the sum of nothing."""
    if not gpus:
        return node
    place = places.common([each.place for each in (node, *operands)])
    if place is node.place or place is not place.firm:
        return node
    places.require_dtype(place, node.dtype)
    return pinned(node, place)


def reshape(node: Node, shape: Shape) -> Node:
    """The shape must have the node's size."""
    return view(node, row_major(shape))


def broadcast_to(node: Node, shape: Shape) -> Node:
    return node if shape == node.shape else view(node, layouts.broadcast(row_major(node.shape), shape))


def full(shape: Shape, number: complex, dtype: DType) -> Node:
    return broadcast_to(literal(number, dtype), shape)


def update(node: Node, region: Layout, value: Node) -> Node:
    """`node` with a region replaced. The value has the node's dtype, and the region names no element twice."""
    extra = len(value.shape) - len(region.shape)
    if extra > 0 and value.shape[:extra] == (1,) * extra:
        value = reshape(value, value.shape[extra:])
    if value.shape and value.shape != region.shape:
        layouts.broadcast(row_major(value.shape), region.shape)
    if 0 in region.shape:
        return node
    # A value that replaces the whole must still be put on the node's device.
    is_whole = region.shape == node.shape and region == row_major(node.shape)
    if is_whole and (not gpus or value.place is node.place or node.place is not node.place.firm):
        return broadcast_to(value, node.shape)
    if is_whole:
        places.common((node.place, value.place))
        return pinned(broadcast_to(value, node.shape), node.place)
    return record(UPDATE, region, (node, value), node.shape, node.size, node.dtype, caller())


def _small_data(node: Node) -> Array | None:
    if node.nbytes > _LARGEST_JOINED_AT_ONCE or node.place.accelerator is not None:
        return None
    base = node.inputs[0].data if node.kind is VIEW and node.data is None else None
    return node.data if base is None else view_of(base, node.detail)


def _with_small_runs_joined(pieces: Sequence[Node], axis: int) -> Iterator[Node]:
    """Join neighbouring small arrays now. That costs far less than planning a launch for each result of a loop."""
    pairs = [(piece, _small_data(piece)) for piece in pieces]
    for is_known, group in itertools.groupby(pairs, lambda pair: pair[1] is not None):
        nodes, arrays = zip(*group, strict=True)
        if is_known and len(nodes) > 1:
            yield adopt_at(np.concatenate(arrays, axis).copy(), places.common([node.place for node in nodes]))
        else:
            yield from nodes


def concat(pieces: Sequence[Node], axis: int) -> Node:
    """Join one or more nodes of one dtype along a non-negative axis of the first."""
    first = pieces[0]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for index, piece in enumerate(pieces):
        if len(piece.shape) != len(first.shape) or piece.shape[:axis] != before or piece.shape[axis + 1 :] != after:
            raise ShapeError(
                f"concat: shapes must match except along axis {axis}, "
                f"but tensor 0 has shape {first.shape} and tensor {index} has shape {piece.shape}"
            )
    shape = (*before, sum([piece.shape[axis] for piece in pieces]), *after)
    size = checked_size(shape, first.dtype)
    filled = tuple([piece for piece in pieces if piece.size])
    if len(filled) > MOST_FUSED_PIECES and all([piece.strides for piece in filled]):
        strides = orders.of_result(shape, tuple([(piece.shape, piece.strides) for piece in filled]), axis)
        order = orders.memory_order(shape, strides or row_major(shape).strides)
        joined = concat([transposed(piece, order) for piece in filled], order.index(axis))
        return as_read(joined, orders.in_order(shape, order))
    if len(filled) > MOST_FUSED_PIECES:
        filled = tuple(_with_small_runs_joined(filled, axis))
    if len(filled) == 1:
        return beside(filled[0], pieces)
    if 1 < len(filled) <= MOST_FUSED_PIECES:
        return beside(record(CONCAT, axis, filled, shape, size, first.dtype, caller()), pieces)
    return beside(joined_by_updates(filled, axis) if filled else full(shape, 0, first.dtype), pieces)


def joined_by_updates(pieces: Sequence[Node], axis: int) -> Node:
    """Join pieces by an update for each. The launches of those share their code."""
    shape = layouts.resized(pieces[0].shape, axis, sum([piece.shape[axis] for piece in pieces]))
    result, start, strides = full(shape, 0, pieces[0].dtype), 0, row_major(shape).strides
    for piece in pieces:
        result = update(result, Layout(piece.shape, strides, start * strides[axis]), piece)
        start += piece.shape[axis]
    return result


def library(
    name: str,
    function: Callable[..., Any],
    inputs: Sequence[Node],
    shape: Shape,
    dtype: DType,
    independent_axes: Shape = (),
    is_native: bool = False,
) -> Node:
    """A step that NumPy runs inside the plan: `function(*arrays)` must be pure, and give this shape and dtype."""
    dtype, call = dtypes.supported(dtype), LibraryCall(name, function, independent_axes, is_native)
    return record(LIBRARY, call, tuple(inputs), shape, checked_size(shape, dtype), dtype, caller())

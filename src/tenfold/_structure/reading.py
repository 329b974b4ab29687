"""Recording reads of a tensor as stacks of tiles, and making tiled nodes of such stacks."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._base import buffers, dtypes
from tenfold._base.devices import HOST
from tenfold._base.dtypes import INT32, INT64, Array
from tenfold._base.source import caller
from tenfold._graph import build, helpers
from tenfold._graph.elementwise import apply, cast
from tenfold._graph.indexed import gather
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import permute, row_major
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS, Operation
from tenfold._graph.recording import record
from tenfold._graph.reductions import reduce
from tenfold._graph.slots import is_traced
from tenfold._runtime.evaluation import data_of
from tenfold._structure import groups
from tenfold._structure.groups import Element
from tenfold._structure.tiles import OUTSIDE, Structure, Tiling, every_key, keys_of, numbers_of, representatives

_LONGEST_SUM = 128  # in single precision; NumPy's pairwise sum has blocks of this length


def mapped(name: str, *operands: Any) -> Node:
    return apply(OPERATIONS[name], operands)


def dot(nodes: Sequence[Node], factors: Sequence[Node | int]) -> Node:
    products = [mapped("multiply", *pair) for pair in zip(nodes, factors, strict=True)]
    return functools.reduce(functools.partial(mapped, "add"), products)


def accumulator(dtype: dtypes.DType, parts: int) -> dtypes.DType:
    """The dtype in which to add this many parts one after another. The error grows with their number."""
    return np.result_type(dtype, np.float64) if parts > _LONGEST_SUM and dtype.kind in "fc" else dtype


def along(table: Array, axis: int | None, rank: int) -> Node:
    """A table as a node that broadcasts against a stack: a number for each tile, or a row along one tile axis."""
    shape = [table.shape[1] if each == axis else 1 for each in range(rank)]
    return build.adopt(np.ascontiguousarray(table).reshape(len(table), *shape))


def zero_unless(condition: Node, node: Node) -> Node:
    return mapped("where", condition, node, build.literal(0, node.dtype))


def inside(positions: Sequence[Array]) -> Node | None:
    """A mask of the stack's elements that are not padding, or None if there is no padding."""
    rank = len(positions)
    masks = [along(x != OUTSIDE, axis, rank) for axis, x in enumerate(positions) if (x == OUTSIDE).any()]
    return functools.reduce(functools.partial(mapped, "logical_and"), masks) if masks else None


def transposed(stack: Node, order: Sequence[int]) -> Node:
    return build.view(stack, permute(row_major(stack.shape), (0, *[axis + 1 for axis in order])))


def rows_of(stack: Node, stack_rows: Array) -> Node:
    """The tiles in these rows of a stack."""
    if np.array_equal(stack_rows, np.arange(stack.shape[0])):
        return stack
    rank = len(stack.shape)
    return gather(
        stack, (None, *range(1, rank)), [along(stack_rows, None, rank - 1)], (len(stack_rows), *stack.shape[1:])
    )


def _look_up(table: Node, indices: Node) -> Node:
    return gather(build.reshape(table, (table.size,)), (None,), [cast(indices, INT64)], indices.shape)


def mirrored(node: Node, element: Element) -> Node:
    node = mapped("conj", node) if element.conjugates else node
    return node if element.sign > 0 else mapped("negative", node)


def _finished(values: Node, structure: Structure, exists: Array, elements: Array, spread: Any) -> Node:
    """Turn stored values into their images, by conjugating and negating them, or zeroing those of missing tiles.

    `spread` turns a flag for each tile into one for each value.
    """
    for name, flags in (
        ("conj", [x.conjugates for x in structure.group]),
        ("negative", [x.sign < 0 for x in structure.group]),
    ):
        if (chosen := np.array(flags)[elements]).any():
            # Adding zero clears the sign that a zero would gain, which picks the branch of a complex root or logarithm.
            values = mapped("where", spread(chosen), mapped("add", mapped(name, values), 0), values)
    return values if exists.all() else zero_unless(spread(exists), values)


def _strides(structure: Structure) -> Array:
    """For each element of the group, the strides with which it reads a stored tile."""
    return np.array(row_major(structure.edges).strides)[[each.order for each in structure.group]]


def tiles_at(node: Node, keys: Array) -> Node:
    """A stack of a tiled node's own tiles, stored or not."""
    structure, stack, rank = node.detail, node.inputs[0], len(node.shape)
    exists, stack_rows, elements = structure.find(numbers_of(keys, structure.tilings))
    if not exists.any():
        return build.full((len(keys), *structure.edges), 0, node.dtype)
    if not elements.any():
        values = rows_of(stack, stack_rows)
    else:
        used, which = np.unique(elements, return_inverse=True)
        patterns = (_strides(structure)[used] @ np.indices(structure.edges).reshape(rank, -1)).astype(INT32)
        pattern = rows_of(build.adopt(patterns.reshape(-1, *structure.edges)), which)
        # With the stack's rows as an index of their own, a shard can tell which tiles it needs.
        rows = build.reshape(stack, (stack.shape[0], math.prod(structure.edges)))
        values = gather(rows, (None, None), [along(stack_rows, None, rank), cast(pattern, INT64)], pattern.shape)
    return _finished(values, structure, exists, elements, lambda flags: along(flags, None, rank))


def windows(node: Node, positions: Sequence[Array]) -> Node:
    """A stack of windows of any node. For each axis, `positions` has a row for each window."""
    rank, shape = len(positions), (len(positions[0]), *[each.shape[1] for each in positions])
    clamped = [np.where(each == OUTSIDE, each.max(axis=1, keepdims=True).clip(0), each) for each in positions]
    if node.kind is TILED:
        values = _windows_of_tiles(node, clamped)
    else:
        clamped = [each if extent > 1 else each[:, :1] * 0 for each, extent in zip(clamped, node.shape, strict=True)]
        indices = [along(each, axis, rank) for axis, each in enumerate(clamped)]
        values = gather(node, (None,) * rank, indices, np.broadcast_shapes(*[x.shape for x in indices]))
    mask = inside(positions)
    return build.broadcast_to(values if mask is None else zero_unless(mask, values), shape)


def _page_bits(structure: Structure) -> int:
    """The logarithm of the page size that makes the two levels of a paged table about equally large."""
    return (math.prod([each.count for each in structure.tilings]) // len(structure.images.numbers)).bit_length() // 2


def _paged_table(structure: Structure, tiles: Sequence[Node]) -> tuple[Array, Node]:
    """`_table` for the whole grid, in pages. Pages that have no tile all share the first, which is empty."""
    grid, bits = tuple([each.count for each in structure.tilings]), _page_bits(structure)
    pages = np.unique(structure.images.numbers >> bits)
    buffers.require((len(pages) << bits) * 8 * INT64.itemsize)
    starts = np.zeros((math.prod(grid) >> bits) + 1, INT64)
    starts[pages] = np.arange(1, len(pages) + 1) << bits
    number = dot(tiles, row_major(grid).strides)
    start = _look_up(build.adopt(starts), mapped("bitwise_right_shift", number, bits))
    numbers = (np.append(-1, pages)[:, None] << bits) + np.arange(1 << bits)
    return numbers, mapped("add", start, mapped("bitwise_and", number, (1 << bits) - 1))


def _table(structure: Structure, tiles: Sequence[Array]) -> tuple[Array, Node]:
    """The numbers of the tiles that each window meets, and each element's index into those numbers."""
    rank, count = len(tiles), len(tiles[0])
    firsts = [each.min(axis=1, keepdims=True) for each in tiles]
    spans = [int((each - first).max()) + 1 for each, first in zip(tiles, firsts, strict=True)]
    if count * math.prod(spans) > 8 * len(structure.images.numbers) << _page_bits(structure):
        return _paged_table(structure, [along(each, axis, rank) for axis, each in enumerate(tiles)])
    buffers.require(count * math.prod(spans) * 8 * INT64.itemsize)
    numbers, cell = np.zeros((count, 1), INT64), along(np.arange(count) * math.prod(spans), None, rank)
    for axis, (tiling, first, span) in enumerate(zip(structure.tilings, firsts, spans, strict=True)):
        met = np.minimum(first + np.arange(span), tiling.count - 1)
        numbers = (numbers[:, :, None] * tiling.count + met[:, None]).reshape(count, -1)
        if span > 1:
            cell = mapped("add", cell, along((tiles[axis] - first) * math.prod(spans[axis + 1 :]), axis, rank))
    return numbers, cell


def _windows_of_tiles(node: Node, positions: Sequence[Array]) -> Node:
    structure, rank = node.detail, len(positions)
    if not len(structure.keys):
        return build.literal(0, node.dtype)
    tiles = [tiling.tiles_of(each) for tiling, each in zip(structure.tilings, positions, strict=True)]
    within = [along(positions[axis] - x.bounds[tiles[axis]], axis, rank) for axis, x in enumerate(structure.tilings)]
    return _through_table(node, *_table(structure, tiles), within)


def _through_table(node: Node, numbers: Array, cell: Node, within: Sequence[Node]) -> Node:
    """Gather elements of a tiled node. `cell` indexes each one's tile in `numbers`, and `within` is its position."""
    structure = node.detail
    exists, stack_rows, elements = structure.find(numbers.ravel())

    def spread(table: Array) -> Node:
        return _look_up(build.adopt(table), cell)

    strides = [int(x[0]) if (x == x[0]).all() else spread(x[elements]) for x in _strides(structure).T]
    offset = mapped("add", spread(stack_rows * math.prod(structure.edges)), dot(within, strides))
    return _finished(_look_up(node.inputs[0], offset), structure, exists, elements, spread)


def elements_at(node: Node, coordinates: Sequence[Node]) -> Node:
    """A tiled node's elements at coordinates that are in range and broadcast together."""
    if not len(node.detail.keys):
        return build.literal(0, node.dtype)
    tiles, within = [], []
    for tiling, extent, coordinate in zip(node.detail.tilings, node.shape, coordinates, strict=True):
        tiles.append(_look_up(build.adopt(tiling.tiles_of(np.arange(extent))), coordinate))
        within.append(mapped("subtract", coordinate, _look_up(build.adopt(tiling.bounds.copy()), tiles[-1])))
    return _through_table(node, *_paged_table(node.detail, tiles), within)


def read_as(node: Node, structure: Structure) -> Node:
    """The stack that a structure would store of a node, which broadcasts to its shape."""
    shape = tuple([int(each.bounds[-1]) for each in structure.tilings])
    if node.kind is TILED and node.detail.tilings == structure.tilings:
        return tiles_at(node, structure.keys)
    if node.shape != shape:
        node = dense(node, "broadcasting")
        node = build.reshape(node, (1,) * (len(shape) - len(node.shape)) + node.shape)
    return windows(node, structure.positions())


@functools.lru_cache(256)
def _marker(reader: str) -> Operation:
    """An operation that only copies, whose name shows in `explain` why tiles were made dense."""
    return Operation(f"dense form of tiles (for {reader})", np.copy, 1, {"biufc": lambda x: x}, exact=True)


def dense(node: Node, reader: str | None) -> Node:
    """The same value as an ordinary node, which is stored only if its reader needs that. `explain` names the reader."""
    if node.kind is not TILED:
        return node
    if node.detail.edges == node.shape and len(node.detail.keys):
        return build.reshape(node.inputs[0], node.shape)
    values = windows(node, [np.arange(extent)[None] for extent in node.shape])
    values = build.reshape(values, node.shape)
    return values if reader is None else helpers.record_map(_marker(reader), node.dtype, values)


def tiled(structure: Structure, stack: Node, has_zero_padding: bool = True) -> Node:
    """A tiled node, from a structure and the stack of its stored tiles."""
    shape = tuple([int(each.bounds[-1]) for each in structure.tilings])
    if not has_zero_padding and (mask := inside(structure.positions())) is not None:
        stack = zero_unless(mask, stack)
    stack = stack if stack.place is HOST else build.pinned(stack, HOST)
    return record(TILED, structure, (stack,), shape, math.prod(shape), stack.dtype, caller())


def zeros(structure: Structure, dtype: dtypes.DType) -> Node:
    return tiled(structure, build.adopt(np.empty((0, *structure.edges), dtype)))


def compact(node: Node) -> Node:
    """The node, or its dense form if it has no symmetry and no missing tile."""
    return dense(node, None) if len(node.detail.group) == 1 and node.detail.is_full else node


def retiled(node: Node, tilings: Sequence[Tiling], group: groups.SymmetryGroup | None = None) -> Node:
    """Any node as a tiled one. By default it keeps the symmetries that suit these tilings."""
    is_tiled = node.kind is TILED
    if is_tiled and node.detail.tilings == tuple(tilings) and group in (None, node.detail.group):
        return node
    group = groups.keeping(group or (node.detail.group if is_tiled else groups.trivial(len(tilings))), tilings)
    keys = keys_of(node.detail.cover(tilings), tilings) if is_tiled else every_key(tilings)
    structure = Structure(
        tilings, group, representatives(keys, tilings, group), node.detail.sparsity if is_tiled else None
    )
    return tiled(structure, read_as(node, structure)) if len(keys) else zeros(structure, node.dtype)


def holds_everywhere(condition: Node) -> bool:
    """Whether the condition is true throughout. It is computed now, and one that is traced counts as false."""
    return not is_traced(condition) and bool(data_of(reduce("min", condition, tuple(range(len(condition.shape))))))


def is_finite(node: Node) -> bool:
    """Whether zero times each element is zero."""
    if dtypes.kind(node.dtype) not in "fc":
        return True
    if node.kind is not TILED:
        return holds_everywhere(mapped("isfinite", node))
    if node.detail.is_finite is None:
        node.detail.is_finite = not len(node.detail.keys) or is_finite(node.inputs[0])
    return bool(node.detail.is_finite)

"""Making tiled nodes, and reading them by ordinary kernels: as stacks of tiles, as windows and as single elements."""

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
from tenfold._graph.kinds import MAP, TILED, VIEW
from tenfold._graph.layout import Layout, row_major
from tenfold._graph.node import CACHED, Node
from tenfold._graph.operations import OPERATIONS, Operation
from tenfold._graph.recording import record
from tenfold._graph.slots import copied, is_traced
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.evaluation import evaluate
from tenfold._runtime.sharding import is_too_large
from tenfold._structure import groups, moving, shared_arrays
from tenfold._structure.axes import OUTSIDE, Tiling, grid_size
from tenfold._structure.groups import Element
from tenfold._structure.memo import remembered
from tenfold._structure.tiles import Packing, Structure, every_key, numbers_of, packed, representatives, stacked, suited

_LARGEST_UNPACKED = 1 << 28  # bytes; a larger dense form is a kernel's, and is stored only if its reader needs that
_LONGEST_SUM = 128  # in single precision; NumPy's pairwise sum has blocks of this length


def streams(node: Node | int) -> bool:
    """Whether a node's buffer, or this many bytes, may have to be cut into shards. Block programs cannot be."""
    return is_too_large(node if isinstance(node, int) else node.stored.nbytes)


def frozen(nodes: Sequence[Node]) -> Sequence[Node]:
    """The nodes with the values that they have now, whatever is later written to ndarrays that they share memory with.

    Every dense operand passes through here before a rule sees it, so what is learnt of a node stays true.
    """
    if not shared_arrays:
        return nodes
    roots = [x for x in dict.fromkeys(nodes) if x.kind is not TILED and not is_traced(x)]
    pending = pending_nodes(roots)
    changing = {x for own in (roots, *[each.inputs for each in pending]) for x in own if id(x.data) in shared_arrays}
    if not changing:
        return nodes
    copies = {x: build.copy_of(x) for x in changing}
    for node in pending:
        if not changing.isdisjoint(node.inputs):
            changing.add(node)
    # Cheap nodes, which may be far larger than the memory, are recorded again on copies. Others are computed.
    reached, again = changing.intersection(roots), list[Node]()
    for node in reversed(pending):
        is_cheap = node.kind in (MAP, VIEW) and node.keep != CACHED and node.size >= node.inputs[0].size
        if node in reached and is_cheap:
            again.append(node)
            reached |= changing.intersection(node.inputs)
    evaluate(sorted([copies.get(x, x) for x in reached.difference(again)], key=lambda each: each.serial))
    made = copied(reversed(again), copies)
    return [made.get(x, x) for x in nodes]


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


def is_wasteful(structure: Structure) -> bool:
    """Whether its tiles are so unequal that, padded, they would be larger than the dense form."""
    return len(structure.packing.images.numbers) * math.prod(structure.edges) > 2 * math.prod(structure.shape)


def stack_of(node: Node) -> Node:
    """A tiled node's stored tiles, padded to one shape."""
    structure, (buffer,) = node.detail, node.inputs
    shape = (len(structure.keys), *structure.edges)
    if not shape[0]:
        return build.adopt(np.empty(shape, node.dtype))
    if structure.packing.is_stack:
        return build.view(buffer, Layout(shape, (math.prod(shape[1:]), *structure.packing.strides[0].tolist()), 0))
    if streams(node):
        return windows(node, structure.positions())
    padded = stacked(structure.tilings, structure.group, structure.keys).packing
    return moving.copied(buffer, structure.packing, padded, (None,) * len(node.shape), shape)


def as_stack(node: Node) -> Node:
    """The same tiled node, with that stack as its buffer."""
    structure = stacked(node.detail.tilings, node.detail.group, node.detail.keys)
    structure.origin = node.detail.origin
    return node if structure.packing is node.detail.packing else tiled(structure, stack_of(node))


def tiles_at(node: Node, keys: Array) -> Node:
    """A stack of a tiled node's own tiles, stored or not."""
    structure, stack, rank = node.detail, stack_of(node), len(node.shape)
    exists, stack_rows, elements = structure.packing.find(numbers_of(keys, structure.tilings))
    if not exists.any():
        return build.full((len(keys), *structure.edges), 0, node.dtype)
    if not elements.any():
        values = rows_of(stack, stack_rows)
    else:
        used, which = np.unique(elements, return_inverse=True)
        strides = np.array(row_major(structure.edges).strides)[[each.order for each in structure.group]]
        patterns = (strides[used] @ np.indices(structure.edges).reshape(rank, -1)).astype(INT32)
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
    return (grid_size(structure.tilings) // len(structure.packing.images.numbers)).bit_length() // 2


def _paged_table(structure: Structure, tiles: Sequence[Node]) -> tuple[Array, Node]:
    """`_table` for the whole grid, in pages. Pages that have no tile all share the first, which is empty."""
    grid, bits = tuple([each.count for each in structure.tilings]), _page_bits(structure)
    pages = np.unique(structure.packing.images.numbers >> bits)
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
    if count * math.prod(spans) > 8 * len(structure.packing.images.numbers) << _page_bits(structure):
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
    within = [
        along(x.slots_of(positions[axis]) - x.bounds[tiles[axis]], axis, rank)
        for axis, x in enumerate(structure.tilings)
    ]
    return _through_table(node, *_table(structure, tiles), within)


def _through_table(node: Node, numbers: Array, cell: Node, within: Sequence[Node]) -> Node:
    """Gather elements of a tiled node. `cell` indexes each one's tile in `numbers`, and `within` is its position."""
    structure = node.detail
    exists, rows, elements = structure.packing.find(numbers.ravel())
    blocks = structure.packing.blocks(rows, elements)

    def spread(table: Array) -> Node:
        return _look_up(build.adopt(table), cell)

    # A missing tile reads the first element of the buffer, since no stored tile need be as large as it.
    strides = [
        int(x[0]) if structure.packing.is_stack and (x == x[0]).all() else spread(x * exists) for x in blocks.strides.T
    ]
    offset = mapped("add", spread(blocks.offsets * exists), dot(within, strides))
    return _finished(_look_up(node.inputs[0], offset), structure, exists, elements, spread)


def elements_at(node: Node, coordinates: Sequence[Node]) -> Node:
    """A tiled node's elements at coordinates that are in range and broadcast together."""
    if not len(node.detail.keys):
        return build.literal(0, node.dtype)
    tiles, within = [], []
    for tiling, extent, coordinate in zip(node.detail.tilings, node.shape, coordinates, strict=True):
        own = tiling.tiles_of(positions := np.arange(extent))
        tiles.append(_look_up(build.adopt(own), coordinate))
        within.append(_look_up(build.adopt(tiling.slots_of(positions) - tiling.bounds[own]), coordinate))
    return _through_table(node, *_paged_table(node.detail, tiles), within)


def read_as(node: Node, structure: Structure) -> Node:
    """The stack that a structure would store of a node, which broadcasts to its shape."""
    shape = structure.shape
    if node.kind is TILED and [x.bare for x in node.detail.tilings] == [x.bare for x in structure.tilings]:
        return tiles_at(node, structure.keys)
    if node.shape != shape:
        node = dense(node, "broadcasting")
        node = build.reshape(node, (1,) * (len(shape) - len(node.shape)) + node.shape)
    return windows(node, structure.positions())


@functools.lru_cache(256)
def _marker(reader: str) -> Operation:
    """An operation that only copies, whose name shows in `explain` why tiles were made dense."""
    return Operation(f"dense form of tiles (for {reader})", np.copy, 1, {"biufc": lambda x: x}, exact=True)


def is_unpacked_at_once(node: Node) -> bool:
    """Whether its dense form is copied whole from its tiles."""
    return node.nbytes <= _LARGEST_UNPACKED and not streams(node.nbytes)


def dense(node: Node, reader: str | None) -> Node:
    """The same value as an ordinary node, which is stored only if its reader needs that. `explain` names the reader."""
    if node.kind is not TILED:
        return node
    structure, name = node.detail, f"dense form of tiles (for {reader})"
    if grid_size(structure.tilings) == 1 == len(structure.keys):
        return build.view(node.inputs[0], Layout(node.shape, tuple(structure.packing.strides[0].tolist()), 0))
    if is_unpacked_at_once(node):
        target, name = moving.one_tile(row_major(node.shape), node.size), name if reader else moving.COPYING
        in_slots = moving.copied(node.inputs[0], structure.packing, target, (None,) * len(node.shape), node.shape, name)
        orders = [None if x.order is None else x.slots_of(slice(None)) for x in structure.tilings]
        return moving.reordered(in_slots, orders)
    values = windows(node, [np.arange(extent)[None] for extent in node.shape])
    values = build.reshape(values, node.shape)
    return values if reader is None else helpers.record_map(_marker(reader), node.dtype, values)


def tiled(structure: Structure, buffer: Node) -> Node:
    """A tiled node, from a structure and the buffer of its stored tiles."""
    buffer, shape = buffer if buffer.place is HOST else build.pinned(buffer, HOST), structure.shape
    return record(TILED, structure, (buffer,), shape, math.prod(shape), buffer.dtype, buffer.source or caller())


def from_stack(structure: Structure, stack: Node, stays_stack: bool = False) -> Node:
    """A tiled node from a stack whose padding may hold anything. The padding is dropped, or else cleared."""
    own = structure.packing
    if own.size == own.elements:
        return tiled(structure, stack)
    if stays_stack or streams(stack):
        return tiled(structure, zero_unless(inside(structure.positions()), stack))  # type: ignore[arg-type]
    tight = packed(own.tilings, own.group, own.keys)
    buffer = moving.copied(stack, own, tight, (None,) * len(own.tilings), (tight.size,))
    return tiled(Structure(structure.tilings, tight, structure.sparsity), buffer)


def without_padding(node: Node) -> Node:
    """The node with its padding dropped, unless it streams."""
    is_padded = node.kind is TILED and node.detail.packing.size > node.detail.packing.elements
    return from_stack(node.detail, node.inputs[0]) if is_padded and not streams(node) else node


def zeros(structure: Structure, dtype: dtypes.DType) -> Node:
    """A tiled node whose stored tiles, if it has any, are zero."""
    size = structure.packing.size
    return tiled(structure, build.full((size,), 0, dtype) if size else build.adopt(np.empty(0, dtype)))


def compact(node: Node) -> Node:
    """The node, or its dense form if its tiles say nothing."""
    return dense(node, None) if node.kind is TILED and node.detail.is_plain else node


def stored_as(node: Node, structure: Structure) -> Node:
    """Any node, as a tiled one with this structure's tiles."""
    if not len(structure.keys):
        return zeros(structure, node.dtype)
    if streams(node) or streams(structure.packing.size * node.dtype.itemsize):
        structure = stacked(structure.tilings, structure.group, structure.keys, structure.sparsity)
        return from_stack(structure, read_as(node, structure))
    return tiled(structure, moving.read(node, structure.tilings, structure.packing))


@remembered
def _covering(
    source: Packing | None, tilings: tuple[Tiling, ...], how: moving.Reindexes, group: groups.SymmetryGroup
) -> Packing:
    keys = every_key(tilings) if source is None else moving.cover(source, tilings, how)
    return packed(tilings, group, representatives(keys, tilings, group))


def retiled(node: Node, tilings: Sequence[Tiling], group: groups.SymmetryGroup | None = None) -> Node:
    """Any node as a tiled one. By default it keeps the symmetries that suit these tilings."""
    (node,) = frozen([node])
    old = node.detail if node.kind is TILED else None
    if old and old.tilings == tuple(tilings) and group in (None, old.group):
        return node
    group = suited(group or (old.group if old else groups.trivial(len(tilings))), tilings)
    how = moving.reindexes(old.tilings, tilings) if old else ()
    found = _covering(old and old.packing, tuple([each.plain for each in tilings]), how, group)
    return stored_as(node, Structure(tilings, found, old and old.sparsity))

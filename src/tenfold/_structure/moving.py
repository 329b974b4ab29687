"""Reading a tensor into other tiles, by copying blocks. A dense array is one tile, so this also packs and unpacks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tenfold._backends.blocks.programs import FIRST_OPERAND, RESULT, BlockProgram
from tenfold._backends.blocks.tables import Blocks
from tenfold._base.dtypes import INT64, Array, DType, Shape
from tenfold._graph import build, helpers
from tenfold._graph.kinds import LIBRARY, MAP, TILED, VIEW
from tenfold._graph.layout import Layout, broadcast, row_major
from tenfold._graph.node import Node
from tenfold._structure import groups
from tenfold._structure.axes import Taken, Tiling, positions_of, whole
from tenfold._structure.memo import remembered
from tenfold._structure.tiles import Packing, numbers_of, packing, spread

_DEEPEST_SUM = 8  # pending sums that a read looks through
COPYING = "copy tiles"


class Reindex(NamedTuple):
    """The slot of a source's axis that each slot of a target's reads. Neighbours are usually a step apart."""

    slots: bytes
    step: int

    @property
    def nbytes(self) -> int:
        return len(self.slots)


Reindexes: TypeAlias = tuple[Reindex | None, ...]  # None where each slot reads the same slot


class Source(NamedTuple):
    """Any array, as tiles in a buffer."""

    buffer: Node
    packing: Packing
    tilings: tuple[Tiling, ...]


class Pieces(NamedTuple):
    """An axis of a target, cut so that each piece is a range in one tile of its own and in one of its source."""

    firsts: Array  # each target tile's first piece, and then the count of all
    targets: Array  # each piece's tile
    target_starts: Array  # where it starts in that tile
    sources: Array
    source_starts: Array
    lengths: Array


@remembered
def _pieces(source: Tiling, target: Tiling, reindex: Reindex | None) -> Pieces:
    if reindex is None:
        starts = read = np.union1d(source.bounds, target.bounds)[:-1]
    else:
        slots = np.frombuffer(reindex.slots, INT64)
        breaks = np.flatnonzero((np.diff(slots) != reindex.step) | (np.diff(source.tiles_of(slots)) != 0)) + 1
        starts = np.union1d(breaks, target.bounds[:-1])
        read = slots[starts]
    targets, sources = target.tiles_of(starts), source.tiles_of(read)
    within = starts - target.bounds[targets], sources, read - source.bounds[sources]
    return Pieces(np.searchsorted(starts, target.bounds), targets, *within, np.diff(np.append(starts, target.extent)))


def reindexes(sources: Sequence[Tiling], targets: Sequence[Tiling], taken: Sequence[Taken] | None = None) -> Reindexes:
    """How each target axis reads its source. `taken` has the positions of a slice."""
    if taken is None and sources == targets:
        return (None,) * len(sources)
    found: list[Reindex | None] = []
    for axis, (source, target) in enumerate(zip(sources, targets, strict=True)):
        own = taken[axis] if taken else range(source.extent)
        if own == range(source.extent) and (source is target or source.uncut is target.uncut):
            found.append(None)
        else:
            slots = source.slots_of(positions_of(own)[target.positions_in(slice(None))]).astype(INT64)
            found.append(Reindex(slots.tobytes(), getattr(own, "step", 1) if source.order is None else 1))
    return tuple(found)


def cover(source: Packing, tilings: Sequence[Tiling], how: Reindexes | None = None) -> Array:
    """The keys of the tiles of a target that meet any of a source's, perhaps more than once each."""
    keys = source.image_keys
    for axis, (own, other) in enumerate(zip(source.tilings, tilings, strict=True)):
        if (reindex := how and how[axis]) or own is not other.plain:
            pieces = _pieces(own, other.plain, reindex or None)
            sources, targets = np.divmod(np.unique(pieces.sources * other.count + pieces.targets), other.count)
            firsts = np.searchsorted(sources, np.arange(own.count + 1))
            owners, places = spread(firsts[keys[:, axis]], np.diff(firsts)[keys[:, axis]])
            keys = keys[owners]
            keys[:, axis] = targets[places]
    return keys


def windows(
    source: Packing, tilings: Sequence[Tiling], keys: Array, how: Reindexes | None = None
) -> tuple[Blocks, Array, Array]:
    """The blocks of a source that fill the target tiles with these keys, each one's row of the keys, and its start."""
    owners, sources, cut = np.arange(len(keys)), keys, dict[int, tuple[Pieces, Array]]()
    for axis, (own, other) in enumerate(zip(source.tilings, tilings, strict=True)):
        if (reindex := how and how[axis]) or own is not other.plain:
            pieces, tiles = _pieces(own, other.plain, reindex or None), keys[owners, axis]
            parents, places = spread(pieces.firsts[tiles], np.diff(pieces.firsts)[tiles])
            cut = {x: (each, earlier[parents]) for x, (each, earlier) in cut.items()} | {axis: (pieces, places)}
            owners, sources = owners[parents], sources[parents]
            sources[:, axis] = pieces.sources[places]
    exists, rows, elements = source.find(numbers_of(sources, source.tilings))
    blocks = source.blocks(rows[exists], elements[exists])
    starts = np.zeros(blocks.extents.shape, INT64)
    for axis, (pieces, places) in cut.items():
        places = places[exists]
        blocks.extents[:, axis], starts[:, axis] = pieces.lengths[places], pieces.target_starts[places]
        blocks.offsets[:] += pieces.source_starts[places] * blocks.strides[:, axis]
        blocks.strides[:, axis] *= reindex.step if (reindex := how and how[axis]) else 1
    return blocks, owners[exists], starts


def fill(
    program: BlockProgram, buffers: tuple[int, int], blocks: Blocks, offsets: Array, strides: Array, size: int
) -> None:
    """Add the steps that copy blocks from one buffer to another, and make the rest of its first elements zero."""
    if blocks.extents.prod(1).sum() < size:
        program.clear(buffers[1], size)
    program.copy(*buffers, blocks, offsets, strides)


@remembered
def copying(source: Packing, target: Packing, how: Reindexes, dtype: DType) -> BlockProgram:
    program, (blocks, owners, starts) = BlockProgram(dtype, 1), windows(source, target.tilings, target.keys, how)
    program.size, strides = target.size, target.strides[owners]
    fill(
        program,
        (FIRST_OPERAND, RESULT),
        blocks,
        target.offsets[owners] + (starts * strides).sum(1),
        strides,
        target.size,
    )
    return program


@functools.lru_cache(1024)
def one_tile(layout: Layout, size: int) -> Packing:
    """The packing of an array that has this layout in a buffer."""
    rank, tilings = len(layout.shape), tuple(map(whole, layout.shape))
    keys, offsets, strides = np.zeros((1, rank), INT64), np.array([layout.offset]), np.array([layout.strides], INT64)
    return packing(tilings, groups.trivial(rank), keys, offsets, strides, size)


def source_of(node: Node, shape: Shape | None = None) -> Source:
    """A node as tiles, broadcast to a shape if it is dense. A pending view is read from its base."""
    if node.kind is TILED:
        return Source(node.inputs[0], node.detail.packing, node.detail.tilings)
    is_view = node.kind is VIEW and node.data is None
    base, layout = (node.inputs[0], node.detail) if is_view else (node, row_major(node.shape))
    if is_view and base.data is not None and not base.data.flags.c_contiguous:  # all of it would be copied
        base, layout = node, row_major(node.shape)
    found = one_tile(layout if shape in (None, node.shape) else broadcast(layout, shape), base.size)
    return Source(base, found, found.tilings)


def in_order(orders: Sequence[Array | None], array: Array) -> Array:
    for axis, order in enumerate(orders):
        array = array if order is None else array.take(order, axis)
    return array


def reordered(node: Node, orders: Sequence[Array | None], name: str = COPYING) -> Node:
    """A dense node, with these positions of each axis. None takes them all."""
    if all([order is None for order in orders]):
        return node
    return build.library(name, functools.partial(in_order, orders), (node,), node.shape, node.dtype)


def in_slots(node: Node, tilings: Sequence[Tiling]) -> Source:
    """As `source_of`, but a dense node is put in the order of these axes' slots. Its blocks are then whole tiles."""
    if node.kind is TILED:
        return source_of(node)
    own = tilings[len(tilings) - len(node.shape) :]
    ordered = reordered(node, [x.order if extent > 1 else None for x, extent in zip(own, node.shape, strict=True)])
    return source_of(ordered, tuple([each.extent for each in tilings]))._replace(
        tilings=tuple([x.uncut for x in tilings])
    )


class _Copy:
    """The function of a node that copies tiles. If it loses nothing, a later copy can read from its source instead."""

    def __init__(self, program: BlockProgram, shape: Shape, before: Packing | None, after: Packing) -> None:
        self.program, self.shape, self.before, self.after = program, shape, before, after

    def __call__(self, buffer: Array) -> Array:
        return self.program(buffer, shape=self.shape)

    def __getstate__(self) -> dict[str, object]:
        return {"program": self.program, "shape": self.shape}


def _is_linear(node: Node) -> bool:
    name, arrays = node.detail.name, [x for x in node.inputs if x.shape]
    is_scaled = name in ("multiply", "negative") and len(arrays) == 1
    return (is_scaled or (name in ("add", "subtract") and len(arrays) == 2)) and all(
        [x.shape == node.shape for x in arrays]
    )


def _read(buffer: Node, source: Packing, target: Packing, how: Reindexes, depth: int) -> Node:
    """Where less is read than is there, pending sums are taken after the copy, so that the rest is never computed."""
    if source is target and not any(how):
        return build.reshape(buffer, target.shape)
    if buffer.data is None and depth:
        if buffer.kind is VIEW and source is one_tile(row_major(buffer.shape), buffer.size):
            base, packed, _ = source_of(buffer)
            return _read(base, packed, target, how, depth - 1)
        if buffer.kind is LIBRARY and type(earlier := buffer.detail.function) is _Copy:
            is_whole = earlier.after is source and earlier.before and set(source.group) <= set(earlier.before.group)
            if is_whole and earlier.before:
                return _read(buffer.inputs[0], earlier.before, target, how, depth - 1)
        is_less = target.size < source.elements == source.size and not any([x.conjugates for x in source.group])
        if buffer.kind is MAP and is_less and _is_linear(buffer) and _is_finite_scale(buffer):
            parts = [_read(x, source, target, how, depth - 1) if x.shape else x for x in buffer.inputs]
            node = helpers.record_map(buffer.detail, buffer.dtype, *parts)
            node.source = buffer.source
            return node
    return copied(buffer, source, target, how, target.shape)


def _is_finite_scale(node: Node) -> bool:
    return all([x.shape or (x.data is not None and np.isfinite(x.data)) for x in node.inputs])


def copied(buffer: Node, source: Packing, target: Packing, how: Reindexes, shape: Shape, name: str = COPYING) -> Node:
    """A buffer of this shape, with what a source has in each tile of a target."""
    is_whole = not any(how) and target.is_full
    copy = _Copy(copying(source, target, how, buffer.dtype), shape, source if is_whole else None, target)
    return build.library(name, copy, (buffer,), shape, buffer.dtype, is_native=True)


def read(node: Node, tilings: Sequence[Tiling], target: Packing, taken: Sequence[Taken] | None = None) -> Node:
    """The buffer that a packing would store of a node, which broadcasts to these axes, or of a slice of it."""
    source = in_slots(node, tilings) if taken is None else source_of(node)
    return _read(source.buffer, source.packing, target, reindexes(source.tilings, tilings, taken), _DEEPEST_SUM)

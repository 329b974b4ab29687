"""Making tiled nodes. Blocks are cut into fine tiles as they come, and the edge is chosen once all are known."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tenfold._base import buffers, dtypes
from tenfold._base.dtypes import INT64, Array, DType, Shape
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._graph import build
from tenfold._graph.layout import checked_size
from tenfold._graph.node import Node
from tenfold._graph.recording import Tiles, tiles_exist
from tenfold._graph.reductions import reduce
from tenfold._graph.slots import is_traced
from tenfold._runtime.evaluation import data_of, evaluate
from tenfold._structure import axes, checks, edges, groups, moving, reading, rules
from tenfold._structure.axes import Tiling, cut
from tenfold._structure.declarations import Threshold, generators_of
from tenfold._structure.sectors import Sectors
from tenfold._structure.tiles import (
    Packing,
    Structure,
    every_key,
    numbers_of,
    occupied,
    orbits_of,
    packed,
    representatives,
    stacked,
    suited,
)

_LEAST_GAIN = 1.1  # in bytes, for which tiles follow the zeros
_UNKNOWN_ELEMENTS = 4096  # in a tile of a sparse tensor whose values are yet to come
# About how many elements are in the smallest tile, and in a block that is read at once.
_FINE_ELEMENTS, _BLOCK_ELEMENTS = 256, 1 << 20
_FEW_BLOCKS = 64  # of sectors; more are copied by one block program, rather than cut up one by one
_CALL_ELEMENTS = 1024  # that a function for blocks is taken to make in the time that a call costs
_LISTED_AT_ONCE = 1 << 16  # positions, each of which has a number for every axis


def enable_rules() -> None:
    """Install the rewrites for tiled nodes. This must be called before the first tiled node is made."""
    Tiles.rewrite, Tiles.dense = rules.rewrite, lambda node: reading.dense(node, "a dense copy")
    tiles_exist[:] = [True]


def _edge_for(elements: int, rank: int) -> int:
    """The edge, a power of two, of a cube with about this many elements."""
    return 1 << max((elements.bit_length() - 1) // rank, 1)


def _keys_at(positions: Array, tilings: Sequence[Tiling]) -> Array:
    """The key of the tile that holds each row of positions."""
    return np.stack([tiling.tiles_of(positions[:, axis]) for axis, tiling in enumerate(tilings)], axis=1)


def _corners(keys: Array, tilings: Sequence[Tiling]) -> Array:
    return np.stack([tiling.bounds[keys[:, axis]] for axis, tiling in enumerate(tilings)], axis=1)


def _slices(keys: Array, tilings: Sequence[Tiling]) -> Iterator[tuple[slice, ...]]:
    spans = [list(itertools.starmap(slice, itertools.pairwise(each.bounds.tolist()))) for each in tilings]
    return zip(*[map(own.__getitem__, keys[:, axis]) for axis, own in enumerate(spans)], strict=True)


def _runs(positions: Array, step: int, longest: int) -> list[tuple[slice, slice, Array | None]]:
    """Cut ascending positions where they are more than a step apart, or would span more than `longest`.

    Each run has its slice of them, the slice of the axis that covers it, and its places in that unless it fills it.
    """
    found, start = [], 0
    for end in [*(np.flatnonzero(np.diff(positions) > step) + 1).tolist(), len(positions)]:
        while start < end:
            first = int(positions[start])
            stop = min(end, int(positions.searchsorted(first + longest)))
            places = positions[start:stop] - first
            span = int(places[-1]) + 1
            found.append((slice(start, stop), slice(first, first + span), places if span > len(places) else None))
            start = stop
    return found


class Builder:
    """Makes a tiled node from an array, blocks, coordinates or other tiles, and checks what was declared of it.

    It works in slots, which differ from positions where sectors interleave.
    """

    def __init__(self, shape: Shape, dtype: DType, symmetry: Any, sparsity: Any, tolerance: Any) -> None:
        if not (
            sparsity is None
            or isinstance(sparsity, (Threshold, Sectors))
            or (type(sparsity) is str and sparsity == "auto")
        ):
            raise ArgumentError(f'sparsity must be None, "auto", a Threshold or Sectors, not {sparsity!r}')
        if tolerance is not None and symmetry is None and not isinstance(sparsity, Sectors):
            raise ArgumentError(
                "tolerance is for checking a symmetry or sectors. To drop small values, use a Threshold."
            )
        checked_size(shape, dtype)
        self.shape, self.dtype, self.sparsity = shape, dtype, sparsity
        self.eps = sparsity.eps if isinstance(sparsity, Threshold) else 0
        self.generators = generators_of(symmetry, shape, dtype)
        self.group = groups.closed([element for _, element in self.generators], len(shape))
        self.axes = sparsity._tilings(shape) if isinstance(sparsity, Sectors) else list(map(axes.whole, shape))
        self.check = checks.SymmetryCheck(self.axes, dtype, self.group, tolerance)
        if len(suited(self.group, self.axes)) < len(self.group):
            raise ShapeError(f"axes that a symmetry relates need the same sectors, unlike {sparsity}")
        self.is_trivial = not shape or 0 in shape

    def tilings(self, edge: int) -> list[Tiling]:
        return [cut(each.bounds, edge) for each in self.axes]

    def best_tilings(self, slots: Array) -> list[Tiling]:
        """The tilings that cost least to store and list, given the slots of an element of each occupied tile."""
        found = [x.plain for x in edges.for_symmetry(tuple(self.axes), self.group, self.dtype.itemsize)]
        edge, costs = _edge_for(_FINE_ELEMENTS, len(self.shape)), list[tuple[int, int]]()
        finest = self.tilings(edge)
        keys = representatives(_keys_at(slots, finest), finest, self.group)
        filled = packed(finest, self.group, keys)
        while not costs or edge < 2 * max([each.edge for each in self.axes]):
            tilings = self.tilings(edge)
            keys = representatives(_keys_at(slots, tilings), tilings, self.group)
            costs.append((edges.cost(keys, tilings, self.dtype.itemsize), -edge))
            slots, edge = _corners(keys, tilings), 2 * edge
        best = min(costs)
        # The tiles that suit the symmetry alone are kept unless zeros make others clearly better.
        stored = packed(found, self.group, representatives(moving.cover(filled, found), found, self.group))
        return found if stored.size * self.dtype.itemsize <= _LEAST_GAIN * best[0] else self.tilings(-best[1])

    def _allows(self, slots: Array) -> Array:
        if not isinstance(self.sparsity, Sectors):
            return np.ones(len(slots), bool)
        return self.sparsity._allows(_keys_at(slots, [each.plain for each in self.axes]), self.axes)

    def _allowed_keys(self, tilings: Sequence[Tiling]) -> Array:
        if not isinstance(self.sparsity, Sectors):
            return every_key(tilings)
        return self.sparsity._allowed_keys([own.recut(x.bounds) for own, x in zip(self.axes, tilings, strict=True)])

    def _blocks(self, keys: Array | None) -> Iterator[tuple[slice, ...]]:
        """The slices of the blocks to read, among those with these keys or else among all.

        One block stands for each set of mirror images. A set is skipped if the sectors forbid all of it.
        """
        tilings = self._block_tilings()
        if keys is None:
            return _slices(representatives(self._allowed_keys(tilings), tilings, self.group), tilings)
        keys = representatives(keys, tilings, self.group)
        corners = _corners(keys, tilings)
        is_wanted = functools.reduce(np.logical_or, [self._allows(corners[:, each.order]) for each in self.group])
        return _slices(keys[is_wanted], tilings)

    def _block_tilings(self) -> list[Tiling]:
        return self.tilings(_edge_for(_BLOCK_ELEMENTS, len(self.shape)))

    def _check_sectors(self, block: Array, slices: tuple[slice, ...]) -> None:
        if isinstance(self.sparsity, Sectors) and block.any():
            positions = np.argwhere(block) + [each.start for each in slices]
            is_wrong = ~self._allows(positions)
            self.check.compare_with_zero(block[block != 0][is_wrong], positions[is_wrong])

    def _check_noise(self, array: Array, keys: Array, tilings: Sequence[Tiling]) -> None:
        """Check the elements of the tiles with these keys, which the sectors forbid."""
        is_wrong = np.zeros([each.count for each in tilings], bool)
        is_wrong[tuple(keys.T)] = True
        for axis, each in enumerate(tilings):
            is_wrong = is_wrong.repeat(each.sizes, axis)
        found = np.flatnonzero(is_wrong & (array != 0))
        for start in range(0, len(found), _LISTED_AT_ONCE):
            positions = np.unravel_index(found[start : start + _LISTED_AT_ONCE], array.shape)
            self.check.compare_with_zero(array[positions], np.stack(positions, 1))

    def from_array(self, array: Array) -> Node:
        array, corner = moving.in_order([each.order for each in self.axes], array), [0] * array.ndim
        if self.generators:
            self.check.note_block(array, corner)
        for name, element in self.generators:
            self.check.compare_block(array, name, element, corner)
        if not isinstance(self.sparsity, Sectors):
            return self._from_slots(array.__getitem__, is_checked=True)
        keys = occupied(array != 0, fine := self.tilings(_edge_for(_FINE_ELEMENTS, array.ndim)))
        if not (is_allowed := self._allows(corners := _corners(keys, fine))).all():
            self.check.note_block(array, corner)
            self._check_noise(array, keys[~is_allowed], fine)
        if self.check.saw_noise or axes.grid_size(self.axes) <= _FEW_BLOCKS:
            return self._from_slots(array.__getitem__, is_checked=True)
        found = packed(fine, self.group, representatives(keys[is_allowed], fine, self.group))
        return self._finished(build.borrow(array), self.best_tilings(corners[is_allowed]), found, self.sparsity)

    def from_tiles(self, node: Node) -> Node:
        """Build from another tiled node. Only the blocks that meet one of its tiles are read."""
        evaluate([node])

        def read(slices: tuple[slice, ...]) -> Array:
            return data_of(reading.windows(node, [each[None] for each in self._positions(slices)]))[0, ...]

        tilings = self._block_tilings()
        keys = moving.cover(node.detail.packing, tilings, moving.reindexes(node.detail.tilings, self.axes))
        keys = representatives(keys, tilings, groups.trivial(len(tilings)))
        is_checked = bool(self.generators) or isinstance(self.sparsity, Sectors)
        for slices in _slices(keys, tilings) if is_checked else ():
            self.check.note_block(read(slices), [each.start for each in slices])
        for slices in _slices(keys, tilings) if is_checked else ():
            self._check_sectors(block := read(slices), slices)
            for name, element in self.generators:
                partner = read(tuple([slices[axis] for axis in np.argsort(element.order)]))
                self.check.compare_block(block, name, element, [each.start for each in slices], partner)
        return self._from_slots(read, is_checked=True, among=keys)

    def _positions(self, slices: tuple[slice, ...]) -> list[Array]:
        return [each.positions_in(np.arange(x.start, x.stop)) for each, x in zip(self.axes, slices, strict=True)]

    def from_blocks(self, function: Callable[..., Any]) -> Node:
        """Build from a function that gives the block at some slices, or None if that block is zero."""

        def in_runs(slices: tuple[slice, ...]) -> Array:
            block, positions = np.zeros([x.stop - x.start for x in slices], self.dtype), self._positions(slices)
            runs = [_runs(own, 1, len(own)) for own in positions]
            if math.prod(map(len, runs)) > _FEW_BLOCKS:  # other sectors' elements cost less than so many calls
                gap, longest = (_edge_for(x, len(slices)) for x in (_CALL_ELEMENTS, _BLOCK_ELEMENTS))
                runs = [_runs(own, gap, longest) for own in positions]
            for pairs in itertools.product(*runs):
                within, asked, picked = zip(*pairs, strict=True)
                if (part := function(asked)) is not None:
                    block[within] = moving.in_order(picked, self._converted(part, asked))
            return block

        return self._from_slots(function if all([each.order is None for each in self.axes]) else in_runs)

    def filled(self, value: Node) -> Node:
        """Build from one number, which fills every allowed block. Nothing is stored until the tensor is computed."""
        number = data_of(value)
        for name, element in self.generators:
            self.check.compare_elements(
                number[None], number[None], name, element, np.zeros((1, len(self.shape)), INT64)
            )
        tilings = edges.for_symmetry(tuple(self.axes), self.group, self.dtype.itemsize)
        if isinstance(self.sparsity, (str, Threshold)) and not self._matters(number):
            edge = _edge_for(_UNKNOWN_ELEMENTS, len(self.shape))
            tilings, keys = tuple(self.tilings(edge)), np.zeros((0, len(self.shape)), INT64)
        else:
            keys = representatives(self._allowed_keys(tilings), tilings, self.group)
        enable_rules()
        structure = Structure(tilings, packed(tilings, self.group, keys), self.sparsity)
        return (
            reading.tiled(structure, build.broadcast_to(value, (structure.packing.size,)))
            if len(keys)
            else reading.zeros(structure, self.dtype)
        )

    def _from_slots(self, function: Callable[..., Any], is_checked: bool = False, among: Array | None = None) -> Node:
        fine = self.tilings(_edge_for(_FINE_ELEMENTS, len(self.shape)))
        shape = tuple([each.edge for each in fine])
        keys, stacks = [np.zeros((0, len(shape)), INT64)], [np.zeros((0, *shape), self.dtype)]
        for slices in self._blocks(among):
            if (block := function(slices)) is None:
                continue
            block, corner = self._converted(block, slices), [each.start for each in slices]
            fixing = groups.keeping(self.group, corner)
            if not is_checked and len(self.group) > 1:
                self.check.note_block(block, corner)
                for element in fixing[1:]:
                    name = next((name for name, each in self.generators if each == element), "the symmetry")
                    self.check.compare_block(block, name, element, corner)
            found, stack = self._cut(
                block, [int(x.tiles_of(at)) for x, at in zip(fine, corner, strict=True)], shape, is_checked
            )
            distinct = numbers_of(found, fine) == orbits_of(found, fine, fixing)
            keys.append(found[distinct])
            stacks.append(stack[distinct])
            buffers.require(sum([each.nbytes for each in stacks]) if len(stacks) % 64 == 0 else 0)
        structure = stacked(fine, self.group, np.concatenate(keys), self.sparsity or (None if is_checked else "auto"))
        stack, start = buffers.empty((len(structure.keys), *shape), self.dtype), 0
        while stacks:  # each part is freed as it is copied
            stack[start : start + len(stacks[0])] = stacks[0]
            start += len(stacks.pop(0))
        tilings = self.best_tilings(_corners(structure.keys, fine))
        return self._finished(self._tiled(structure, stack), tilings, structure.packing, structure.sparsity)

    def _converted(self, block: Any, slices: tuple[slice, ...]) -> Array:
        array, shape = np.asarray(block), tuple([each.stop - each.start for each in slices])
        if array.shape != shape:
            raise ShapeError(f"the block at {slices} has shape {array.shape}, not {shape}")
        if not dtypes.is_supported(array.dtype) or not np.can_cast(array.dtype, self.dtype, "same_kind"):
            raise DTypeError(
                f"the block at {slices} has dtype {array.dtype}, which {self.dtype} cannot hold. Give dtype=."
            )
        return array.astype(self.dtype, copy=False)

    def _matters(self, values: Array) -> Array:
        """Which values must be stored: those that are not zero, or not below the threshold."""
        return np.asarray(~(abs(values.astype(np.result_type(values, float))) < self.eps) if self.eps else values != 0)

    def _cut(self, block: Array, first: Sequence[int], edges: Shape, may_keep_all: bool) -> tuple[Array, Array]:
        """The keys and values of a block's tiles that are worth keeping."""
        if any(padding := [-extent % edge for extent, edge in zip(block.shape, edges, strict=True)]):
            block = np.pad(block, [(0, each) for each in padding])
        rank = block.ndim
        split = [n for extent, edge in zip(block.shape, edges, strict=True) for n in (extent // edge, edge)]
        matters: Any = np.ones(split[::2], bool)
        if self.sparsity is not None or not may_keep_all:
            matters = self._matters(block).reshape(split)
            for axis in range(1, rank + 1):
                matters = matters.any(axis)
        tiles = block.reshape(split).transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2))
        return np.argwhere(matters) + first, tiles[matters]

    def from_coordinates(self, positions: Array, values: Array) -> Node:
        """Build from the positions and values of single elements. No position may be repeated."""
        positions = np.stack([each.slots_of(positions[:, axis]) for axis, each in enumerate(self.axes)], axis=1)
        cells = [axes.tiling(np.arange(extent + 1)) for extent in self.shape]
        order = np.argsort(numbers := numbers_of(positions, cells))
        self.check.note_elements(values, positions)
        for name, element in self.generators if len(values) else ():
            wanted = numbers_of(positions[:, element.order], cells)
            found = order[np.minimum(np.searchsorted(numbers, wanted, sorter=order), len(order) - 1)]
            partners = np.where(numbers[found] == wanted, values[found], values.dtype.type(0))
            self.check.compare_elements(values, partners, name, element, positions)
        positions, values = positions[matters := self._matters(values)], values[matters]
        if (is_wrong := ~self._allows(positions)).any():
            self.check.compare_with_zero(values[is_wrong], positions[is_wrong])
            positions, values = positions[~is_wrong], values[~is_wrong]
        tilings = self.best_tilings(positions)
        keys = _keys_at(positions, tilings)
        structure = stacked(tilings, self.group, representatives(keys, tilings, self.group), self.sparsity or "auto")
        _, stack_rows, elements = structure.packing.find(numbers_of(keys, tilings))
        stack, stored = buffers.empty((len(structure.keys), *structure.edges), self.dtype), elements == 0
        within = [(positions[:, axis] - tiling.bounds[keys[:, axis]])[stored] for axis, tiling in enumerate(tilings)]
        stack[...] = 0
        stack[(stack_rows[stored], *within)] = values[stored]
        return self._finished(self._tiled(structure, stack), tilings, structure.packing, structure.sparsity)

    def _tiled(self, structure: Structure, stack: Array) -> Node:
        if self.check.saw_noise and len(stack):
            checks.make_exact(stack, structure.keys, self.group)
        return reading.tiled(structure, build.adopt(stack))

    def _finished(self, node: Node, tilings: Sequence[Tiling], wanted: Packing, sparsity: object) -> Node:
        """The node in the final tiles that cover the wanted ones, without padding and with its labels."""
        enable_rules()
        keys = representatives(moving.cover(wanted, tilings), tilings, self.group)
        node = reading.stored_as(node, Structure(tilings, packed(tilings, self.group, keys), sparsity))
        evaluate([node])
        labelled = [own.recut(each.bounds) for own, each in zip(self.axes, tilings, strict=True)]
        return reading.tiled(Structure(labelled, node.detail.packing, node.detail.sparsity), node.stored)


def without_zeros(node: Node) -> Node:
    """A tiled node without its tiles of zeros. It is computed now."""
    old = node.detail
    if not len(old.keys) or is_traced(node) or reading.is_wasteful(old):
        return node
    evaluate([node])
    stack = reading.stack_of(node)
    keys = old.keys[data_of(reduce("max", reading.mapped("not_equal", stack, 0), tuple(range(1, len(stack.shape)))))]
    return reading.stored_as(node, Structure(old.tilings, packed(old.tilings, old.group, keys), old.sparsity))

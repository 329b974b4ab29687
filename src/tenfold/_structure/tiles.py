"""Which tiles a tensor has, and where each is stored.

The stored tiles share one buffer, in which each has an offset and strides. One tile stands for its whole orbit under
the group, and a tile that is its own image is stored whole. A stack is the case where every tile is padded with zeros
to one shape. Ordinary kernels can read that, so it serves tensors that are streamed.

A tile's key is its coordinates in the grid, and its number is its row-major index there. Keys are the rows of an array,
and a grid is never listed in full unless all of it is stored.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tenfold._backends.blocks import tables
from tenfold._backends.blocks.tables import Blocks
from tenfold._base import buffers
from tenfold._base.dtypes import INT64, Array, Shape
from tenfold._graph.layout import row_major
from tenfold._structure import groups
from tenfold._structure.axes import Tiling, grid_size
from tenfold._structure.groups import SymmetryGroup


def numbers_of(keys: Array, tilings: Sequence[Tiling]) -> Array:
    """The row-major index in the grid of each key."""
    return np.asarray(keys @ np.array(row_major(tuple([each.count for each in tilings])).strides, INT64))


def keys_of(numbers: Array, tilings: Sequence[Tiling]) -> Array:
    if not tilings:
        return np.zeros((len(numbers), 0), INT64)
    return np.array(np.unravel_index(numbers, [each.count for each in tilings]), INT64).T


def extents_of(keys: Array, tilings: Sequence[Tiling]) -> Array:
    extents = np.empty(keys.shape, INT64)
    for axis, each in enumerate(tilings):
        extents[:, axis] = each.sizes[keys[:, axis]]
    return extents


def strides_for(extents: Array, order: Sequence[int] | None = None) -> Array:
    """The strides of tiles without gaps, whose axes lie in this order in memory. Axes that are left out get 0."""
    strides, step = np.zeros(extents.shape, INT64), np.ones(len(extents), INT64)
    for axis in reversed(range(extents.shape[1]) if order is None else order):
        strides[:, axis], step = step, step * extents[:, axis]
    return strides


def orbits_of(keys: Array, tilings: Sequence[Tiling], group: SymmetryGroup) -> Array:
    """The least number among each tile's images."""
    least = numbers_of(keys, tilings)
    for element in group[1:]:
        np.minimum(least, numbers_of(keys[:, element.order], tilings), out=least)
    return least


def representatives(keys: Array, tilings: Sequence[Tiling], group: SymmetryGroup) -> Array:
    """The key of one tile from each orbit that these keys meet."""
    return keys_of(np.unique(orbits_of(keys, tilings, group)), tilings)


def every_key(tilings: Sequence[Tiling]) -> Array:
    buffers.require((count := grid_size(tilings)) * INT64.itemsize * (2 + 2 * len(tilings)))
    return keys_of(np.arange(count), tilings)


def occupied(mask: Array, tilings: Sequence[Tiling]) -> Array:
    """The keys of the tiles in which a mask is anywhere true. It broadcasts to these axes."""
    mask = mask.reshape((1,) * (len(tilings) - mask.ndim) + mask.shape)
    for axis, each in reversed(list(enumerate(tilings))):
        if mask.shape[axis] > 1:
            mask = mask if each.order is None else mask.take(each.order, axis)
            mask = mask if each.edge == 1 else np.logical_or.reduceat(mask, each.bounds[:-1], axis)
    return keys_of(np.flatnonzero(np.broadcast_to(mask, [each.count for each in tilings])), tilings)


def spread(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Expand ranges, given by their starts and counts. Returns each number's range, and the numbers themselves."""
    buffers.require(int(counts.sum()) * 8 * INT64.itemsize)
    owners, numbers = tables.spread(counts)
    return owners, numbers + starts[owners]


def meetings(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Every pair of equal numbers, as an index into each array."""
    order = np.argsort(theirs, stable=True)
    first, last = (np.searchsorted(theirs[order], ours, side) for side in ("left", "right"))
    owners, indices = spread(first, last - first)
    return owners, order[indices]


def connected(count: int, firsts: Array, seconds: Array) -> Array:
    """For each of this many items, the number of its set, given pairs that are in the same one."""
    roots = np.arange(count)
    while (differs := roots[firsts] != roots[seconds]).any():
        ends = roots[firsts[differs]], roots[seconds[differs]]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots != (higher := roots[roots])).any():
            roots = higher
    return np.unique(roots, return_inverse=True)[1]


def laid_end_to_end(sizes: Array, sets: Array, count: int) -> tuple[Array, Array]:
    """Where each item starts if those of each set follow one another, and the size of each set."""
    order, totals = np.argsort(sets, stable=True), np.bincount(sets, sizes, count).astype(INT64)
    starts = np.empty(len(sizes), INT64)
    starts[order] = np.cumsum(sizes[order]) - sizes[order]
    return starts - (np.cumsum(totals) - totals)[sets], totals


class Images(NamedTuple):
    """Every tile that is not zero, in row-major order."""

    numbers: Array
    rows: Array  # which stored tile it comes from
    elements: Array  # the index of the group element that turns the stored tile into this one


class Packing:
    """Where the stored tiles are in a buffer. Make one with `packing`, so that equal ones are the same object.

    It knows slots and not positions or labels, so work that is planned for it serves many tensors.
    """

    def __init__(self, tilings: tuple[Tiling, ...], group: SymmetryGroup, size: int, *arrays: bytes) -> None:
        self.tilings, self.group, self.size = tilings, group, size
        self.offsets = np.frombuffer(arrays[1], INT64)
        self.keys, self.strides = [
            np.frombuffer(x, INT64).reshape(len(self.offsets), len(tilings)) for x in arrays[::2]
        ]
        self.edges: Shape = tuple([each.edge for each in tilings])

    @property
    def nbytes(self) -> int:
        """About how much memory its lists take."""
        return 1024 + len(self.keys) * (24 + 24 * len(self.tilings) + len(self.group) * (24 + 8 * len(self.tilings)))

    @cached_property
    def extents(self) -> Array:
        return extents_of(self.keys, self.tilings)

    @cached_property
    def elements(self) -> int:
        """How many elements the stored tiles have, without any padding."""
        return int(self.extents.prod(1).sum())

    @cached_property
    def images(self) -> Images:
        numbers = np.concatenate([numbers_of(self.keys[:, each.order], self.tilings) for each in self.group])
        distinct, first = np.unique(numbers, return_index=True)
        elements, rows = np.divmod(first, max(len(self.keys), 1))
        return Images(distinct, rows, elements)

    @cached_property
    def image_keys(self) -> Array:
        return keys_of(self.images.numbers, self.tilings)

    @cached_property
    def is_full(self) -> bool:
        return (len(self.keys) if len(self.group) == 1 else len(self.images.numbers)) == grid_size(self.tilings)

    @cached_property
    def is_stack(self) -> bool:
        """Whether the tiles are evenly spaced and have equal strides, with room for the largest edges."""
        room, count = math.prod(self.edges), len(self.keys)
        is_alike = (self.strides == self.strides[:1]).all() and (self.offsets == np.arange(count) * room).all()
        return self.size == count * room and bool(is_alike)

    @cached_property
    def shape(self) -> Shape:
        """The best shape for its buffer. A kernel can gather from a stack only if the buffer has that shape itself."""
        is_row_major = self.size and self.is_stack and tuple(self.strides[0].tolist()) == row_major(self.edges).strides
        return (len(self.keys), *self.edges) if is_row_major else (self.size,)

    def find(self, numbers: Array) -> tuple[Array, Array, Array]:
        """For each tile number: whether it exists, its stored tile's row and its group element. Missing tiles get 0."""
        known, rows, elements = self.images
        if not len(known):
            return np.zeros(numbers.shape, bool), numbers * 0, numbers * 0
        indices = np.minimum(np.searchsorted(known, numbers), len(known) - 1)
        exists = known[indices] == numbers
        return exists, rows[indices] * exists, elements[indices] * exists

    def blocks(self, rows: Array, elements: Array) -> Blocks:
        """The images of stored tiles under group elements, as blocks of the buffer."""
        if len(self.group) == 1:
            return Blocks(self.offsets[rows], self.extents[rows], self.strides[rows], np.ones((len(rows), 2), INT64))
        places = rows[:, None], np.array([each.order for each in self.group])[elements]
        factors = np.array([(x.sign, -x.sign if x.conjugates else x.sign) for x in self.group])[elements]
        return Blocks(self.offsets[rows], self.extents[places], self.strides[places], factors)


_packings: weakref.WeakValueDictionary[Hashable, Packing] = weakref.WeakValueDictionary()


def packing(
    tilings: Sequence[Tiling], group: SymmetryGroup, keys: Array, offsets: Array, strides: Array, size: int
) -> Packing:
    arrays = [np.asarray(each, INT64).tobytes() for each in (keys, offsets, strides)]
    key: tuple[Any, ...] = (tuple([each.plain for each in tilings]), group, size, *arrays)
    return _packings.get(key) or _packings.setdefault(key, Packing(*key))


def packed(tilings: Sequence[Tiling], group: SymmetryGroup, keys: Array, order: Sequence[int] | None = None) -> Packing:
    """Tiles one after another without gaps. By default each is row-major."""
    sizes = (extents := extents_of(keys, tilings)).prod(1)
    return packing(tilings, group, keys, np.cumsum(sizes) - sizes, strides_for(extents, order), int(sizes.sum()))


class Origin(NamedTuple):
    """What array a tensor is a transpose of. Equal origins have equal values."""

    token: Hashable
    axes: tuple[Any, ...]  # a different description for each axis, which moves with it
    is_conjugated: bool = False


class Structure:
    """A tiled node's detail: the tiling of each axis, and the packing of its tiles."""

    __slots__ = ("origin", "packing", "sparsity", "terms", "tilings")

    def __init__(self, tilings: Sequence[Tiling], packing: Packing, sparsity: object = None) -> None:
        self.tilings, self.packing = tuple(tilings), packing
        self.sparsity = sparsity  # as the user gave it
        self.origin: Origin | None = None  # if it is not an array of its own
        self.terms: tuple[Any, ...] = ()  # if it is a sum; see `sums`

    @property
    def shape(self) -> Shape:
        return tuple([each.extent for each in self.tilings])

    @property
    def group(self) -> SymmetryGroup:
        return self.packing.group

    @property
    def keys(self) -> Array:
        return self.packing.keys

    @property
    def edges(self) -> Shape:
        return self.packing.edges

    @property
    def is_full(self) -> bool:
        return self.packing.is_full

    @property
    def is_kept(self) -> bool:
        """Whether it has labels, or tiles that the user chose."""
        return any([each.is_kept for each in self.tilings])

    @property
    def is_plain(self) -> bool:
        """Whether it says nothing that a dense array does not."""
        return len(self.packing.group) == 1 and self.packing.is_full and not self.is_kept

    def positions(self) -> list[Array]:
        """For each axis, the positions of each stored tile along it."""
        return [tiling.positions(self.keys[:, axis]) for axis, tiling in enumerate(self.tilings)]


def stacked(tilings: Sequence[Tiling], group: SymmetryGroup, keys: Array, sparsity: object = None) -> Structure:
    """The structure of a row-major stack of padded tiles."""
    room = math.prod(edges := tuple([each.edge for each in tilings]))
    strides = np.broadcast_to(np.array(row_major(edges).strides, INT64), keys.shape)
    return Structure(
        tilings, packing(tilings, group, keys, np.arange(len(keys)) * room, strides, len(keys) * room), sparsity
    )


def suited(group: SymmetryGroup, tilings: Sequence[Tiling]) -> SymmetryGroup:
    """The subgroup that moves each axis only to one with the same tiles."""
    return group if len(group) == 1 else groups.keeping(group, [each.bare for each in tilings])

"""Which tiles a tensor has, and where each is stored.

All tiles have one shape, and a ragged one is padded with zeros. The stored tiles are the rows of a stack. One tile
stands for its whole orbit under the group, and a tile that is its own image is stored whole.

A tile's key is its coordinates in the grid, and its number is its row-major index there. Keys are the rows of an array,
and a grid is never listed in full unless all of it is stored.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tenfold._base import buffers
from tenfold._base.dtypes import INT64, Array, Shape
from tenfold._graph.layout import row_major
from tenfold._structure.groups import SymmetryGroup

OUTSIDE = -1  # the position of padding


class Tiling:
    """The cuts of one axis."""

    def __init__(self, bounds: Array) -> None:
        self.bounds, self.count = bounds, len(bounds) - 1
        self.edge = int(np.diff(bounds).max())
        self.is_ragged = self.count * self.edge != bounds[-1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tiling) and np.array_equal(self.bounds, other.bounds)

    def positions(self, tiles: Array) -> Array:
        """For each of these tiles, its positions along the axis, with OUTSIDE for padding."""
        indices = self.bounds[tiles][:, None] + np.arange(self.edge)
        return np.where(indices < self.bounds[tiles + 1][:, None], indices, OUTSIDE)

    def tiles_of(self, positions: Array | int) -> Array:
        return np.asarray(np.searchsorted(self.bounds, positions, "right") - 1)


def cut(bounds: Sequence[int], edge: int) -> Tiling:
    """Each range between two bounds, in tiles of an edge."""
    return Tiling(np.concatenate([*[np.arange(*pair, edge) for pair in itertools.pairwise(bounds)], bounds[-1:]]))


def numbers_of(keys: Array, tilings: Sequence[Tiling]) -> Array:
    """The row-major index in the grid of each key."""
    return np.asarray(keys @ np.array(row_major(tuple([each.count for each in tilings])).strides, INT64))


def keys_of(numbers: Array, tilings: Sequence[Tiling]) -> Array:
    if not tilings:
        return np.zeros((len(numbers), 0), INT64)
    return np.stack(np.unravel_index(numbers, [each.count for each in tilings]), axis=1)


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
    count = math.prod([each.count for each in tilings])
    buffers.require(count * INT64.itemsize * (2 + 2 * len(tilings)))
    return keys_of(np.arange(count), tilings)


def spread(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Expand ranges, given by their starts and counts. Returns each number's range, and the numbers themselves."""
    buffers.require(int(counts.sum()) * 8 * INT64.itemsize)
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts - (np.cumsum(counts) - counts))[owners]


class Images(NamedTuple):
    """Every tile that is not zero, in row-major order."""

    numbers: Array
    stack_rows: Array  # where the stored tile is in the stack
    elements: Array  # the index of the group element that turns the stored tile into this one


class Structure:
    """A tiled node's detail: the tiling of each axis, the symmetry group, and the keys of the stored tiles."""

    is_finite: bool | None = None  # whether all the values are finite, once that has been needed

    def __init__(self, tilings: Sequence[Tiling], group: SymmetryGroup, keys: Array, sparsity: object = None) -> None:
        self.tilings, self.group, self.keys = tuple(tilings), group, keys
        self.edges: Shape = tuple([each.edge for each in tilings])
        self.sparsity = sparsity  # as the user gave it

    @cached_property
    def images(self) -> Images:
        numbers = np.concatenate([numbers_of(self.keys[:, each.order], self.tilings) for each in self.group])
        distinct, first = np.unique(numbers, return_index=True)
        elements, stack_rows = np.divmod(first, max(len(self.keys), 1))
        return Images(distinct, stack_rows, elements)

    @cached_property
    def image_keys(self) -> Array:
        return keys_of(self.images.numbers, self.tilings)

    @property
    def is_full(self) -> bool:
        return len(self.images.numbers) == math.prod([each.count for each in self.tilings])

    def find(self, numbers: Array) -> tuple[Array, Array, Array]:
        """For each tile number: whether it exists, its row of the stack and its group element. Missing tiles get 0."""
        known, stack_rows, elements = self.images
        if not len(known):
            return np.zeros(numbers.shape, bool), numbers * 0, numbers * 0
        indices = np.minimum(np.searchsorted(known, numbers), len(known) - 1)
        exists = known[indices] == numbers
        return exists, stack_rows[indices] * exists, elements[indices] * exists

    def cover(self, tilings: Sequence[Tiling]) -> Array:
        """The numbers of the tiles of another grid that meet any of these."""
        keys = self.image_keys
        for axis, (own, other) in enumerate(zip(self.tilings, tilings, strict=True)):
            if own != other:
                first, last = (
                    other.tiles_of(own.bounds[keys[:, axis]]),
                    other.tiles_of(own.bounds[keys[:, axis] + 1] - 1),
                )
                owners, tiles = spread(first, last - first + 1)
                keys = keys[owners]
                keys[:, axis] = tiles
        return np.unique(numbers_of(keys, tilings))

    def positions(self) -> list[Array]:
        """For each axis, the positions of each stored tile along it."""
        return [tiling.positions(self.keys[:, axis]) for axis, tiling in enumerate(self.tilings)]

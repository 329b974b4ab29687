"""Which tiles a tensor has, and where each is stored.

All tiles have one shape, and a ragged one is padded with zeros. One tile stands for its whole orbit under the group,
and a tile that is its own image is stored whole. Keys are the rows of an array, and a grid is never listed in full
unless all of it is stored.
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
        places = self.bounds[tiles][:, None] + np.arange(self.edge)
        return np.where(places < self.bounds[tiles + 1][:, None], places, OUTSIDE)

    def tiles_of(self, positions: Array | int) -> Array:
        return np.asarray(np.searchsorted(self.bounds, positions, "right") - 1)


def cut(bounds: Sequence[int], edge: int) -> Tiling:
    """Each range between two bounds, in tiles of an edge."""
    return Tiling(np.concatenate([*[np.arange(*pair, edge) for pair in itertools.pairwise(bounds)], bounds[-1:]]))


def numbers_of(keys: Array, tilings: Sequence[Tiling]) -> Array:
    """Row-major places in the grid."""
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
    return keys_of(np.unique(orbits_of(keys, tilings, group)), tilings)


def every_key(tilings: Sequence[Tiling]) -> Array:
    count = math.prod([each.count for each in tilings])
    buffers.require(count * INT64.itemsize * (2 + 2 * len(tilings)))
    return keys_of(np.arange(count), tilings)


def spread(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Every number in some ranges, after which range it is in."""
    buffers.require(int(counts.sum()) * 8 * INT64.itemsize)
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts - (np.cumsum(counts) - counts))[owners]


class Images(NamedTuple):
    """Every tile that is not zero, in row-major order."""

    numbers: Array
    slots: Array  # of the stored tile
    elements: Array  # of the group, which turns that one into this


class Structure:
    is_finite: bool | None = None  # of the values, once that has been needed

    def __init__(self, tilings: Sequence[Tiling], group: SymmetryGroup, keys: Array, sparsity: object = None) -> None:
        self.tilings, self.group, self.keys = tuple(tilings), group, keys
        self.edges: Shape = tuple([each.edge for each in tilings])
        self.sparsity = sparsity  # as the user gave it

    @cached_property
    def images(self) -> Images:
        numbers = np.concatenate([numbers_of(self.keys[:, each.order], self.tilings) for each in self.group])
        distinct, first = np.unique(numbers, return_index=True)
        elements, slots = np.divmod(first, max(len(self.keys), 1))
        return Images(distinct, slots, elements)

    @cached_property
    def image_keys(self) -> Array:
        return keys_of(self.images.numbers, self.tilings)

    @property
    def is_full(self) -> bool:
        return len(self.images.numbers) == math.prod([each.count for each in self.tilings])

    def find(self, numbers: Array) -> tuple[Array, Array, Array]:
        """Whether each tile exists, and if so its slot and element, and otherwise zeros."""
        known, slots, elements = self.images
        if not len(known):
            return np.zeros(numbers.shape, bool), numbers * 0, numbers * 0
        places = np.minimum(np.searchsorted(known, numbers), len(known) - 1)
        exists = known[places] == numbers
        return exists, slots[places] * exists, elements[places] * exists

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
        return [tiling.positions(self.keys[:, axis]) for axis, tiling in enumerate(self.tilings)]

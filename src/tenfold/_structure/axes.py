"""How an axis is cut into tiles, and the labels of its sectors.

A tile is any set of an axis's positions. Sectors interleave when axes are joined, and when singular values are sorted.
Listing the positions tile by tile, each tile's in ascending order, gives every position a slot. Tiles are ranges of
slots, and on most axes a slot is just the position.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._base.dtypes import INT64, Array

OUTSIDE = -1  # the position of padding
Taken: TypeAlias = range | tuple[int, ...]  # positions of an axis


class Labels(NamedTuple):
    """The sector of each tile."""

    names: tuple[Any, ...]
    direction: int = 0  # 1 or -1 if they are charges, which are integers or tuples of them
    modulus: tuple[int, ...] = ()  # for each part of a charge, with 0 for none
    is_inferred: bool = False  # from a dense operand's zeros, so other labels may meet these

    def flows(self) -> Array:
        """A row for each tile, with its charge times the direction."""
        return self.reduced(self.direction * np.array(self.names, INT64).reshape(len(self.names), -1))

    def reduced(self, charges: Array) -> Array:
        if not any(self.modulus):
            return charges
        return np.where(self.modulus, charges % np.maximum(self.modulus, 1), charges)

    def with_flows(self, flows: Array, direction: int) -> Labels:
        """Charges of the same kind as these."""
        rows = self.reduced(flows * direction).tolist()
        names = map(tuple, rows) if type(self.names[0]) is tuple else itertools.chain.from_iterable(rows)
        return self._replace(names=tuple(names), direction=direction)


class Tiling:
    """The tiles of one axis. Make one with `tiling`, so that equal ones are the same object."""

    def __init__(
        self, bounds: bytes, order: bytes | None, labels: Labels | None, factors: tuple[Tiling, ...], is_chosen: bool
    ) -> None:
        self.bounds = np.frombuffer(bounds, INT64)  # in slots
        self.order = None if order is None else np.frombuffer(order, INT64)  # the position in each slot
        self.labels, self.is_chosen = labels, is_chosen  # it is chosen if the user asked for these very tiles
        self.factors = factors  # the axes that were joined to make this one
        self.sizes = self.bounds[1:] - self.bounds[:-1]
        self.count, self.extent, self.edge = len(self.sizes), int(self.bounds[-1]), int(self.sizes.max(initial=0))
        self.is_ragged = self.count * self.edge != self.extent
        self.has_labels = bool(labels) or any([each.labels for each in factors])
        self.is_kept = bool(is_chosen or self.has_labels or order)  # results keep it even where it saves nothing

    @cached_property
    def plain(self) -> Tiling:
        """The same ranges of slots, and nothing else."""
        return tiling(self.bounds)

    @cached_property
    def bare(self) -> Tiling:
        """The same sets of positions, and nothing else."""
        return tiling(self.bounds, self.order)

    @cached_property
    def uncut(self) -> Tiling:
        """One tile, with the same slots. Two axes have the same slots if they share this."""
        return tiling((0, self.extent), self.order)

    @cached_property
    def by_sector(self) -> Tiling:
        """The same labels, with one tile for each."""
        if not self.labels:
            return whole(self.extent)
        codes = {name: code for code, name in enumerate(dict.fromkeys(self.labels.names))}
        tiles = np.array([codes[name] for name in self.labels.names])[self.tiles_of(np.arange(self.extent))]
        return grouped(tiles, self.labels._replace(names=tuple(codes)))

    @cached_property
    def reversed(self) -> Tiling:
        """The same, with the opposite direction."""
        labels = self.labels and self.labels._replace(direction=-self.labels.direction)
        return tiling(self.bounds, self.order, labels, tuple([x.reversed for x in self.factors]), self.is_chosen)

    @cached_property
    def inferred(self) -> Tiling:
        """The same, with labels that no user has declared for it."""
        labels = self.labels and self.labels._replace(is_inferred=True)
        return tiling(self.bounds, self.order, labels, tuple([x.inferred for x in self.factors]), self.is_chosen)

    @cached_property
    def _slots(self) -> Array:
        return np.argsort(self.order)  # type: ignore[arg-type]

    def slots_of(self, positions: Any) -> Any:
        return positions if self.order is None else self._slots[positions]

    def positions_in(self, slots: Any) -> Any:
        return slots if self.order is None else self.order[slots]

    def positions(self, tiles: Array) -> Array:
        """For each of these tiles, its positions along the axis, with OUTSIDE for padding."""
        slots = self.bounds[tiles][:, None] + np.arange(self.edge)
        is_inside = slots < self.bounds[tiles + 1][:, None]
        return np.where(is_inside, self.positions_in(slots * is_inside), OUTSIDE)

    def tiles_of(self, positions: Array | int) -> Array:
        return np.asarray(self.bounds.searchsorted(self.slots_of(positions), "right") - 1)

    def place_of(self, position: int) -> tuple[int, int]:
        """The tile that has one position, and where it is in that tile."""
        tile = int(self.bounds.searchsorted(slot := int(self.slots_of(position)), "right")) - 1
        return tile, slot - int(self.bounds[tile])

    def recut(self, bounds: Array, is_chosen: bool = False) -> Tiling:
        """The same axis, with its tiles cut further."""
        if len(bounds) == len(self.bounds) and is_chosen == self.is_chosen:
            return self
        tiles = np.searchsorted(self.bounds, bounds[:-1], "right") - 1
        return tiling(bounds, self.order, labels_at(self.labels, tiles), (), is_chosen)

    def sectors(self) -> dict[Any, range] | tuple[Any, ...]:
        """Each label's range, or else the label of each position."""
        names = self.labels.names if self.labels else (None,) * self.count
        found: dict[Any, range] = {}
        for name, run in itertools.groupby(
            zip(names, itertools.pairwise(self.bounds.tolist()), strict=True), lambda x: x[0]
        ):
            spans = [span for _, span in run]
            if self.order is not None or name in found:
                return sectors_of([names[tile] for tile in self.tiles_of(np.arange(self.extent)).tolist()])
            found[name] = range(spans[0][0], spans[-1][1])
        return found


def sectors_of(names: Sequence[Any]) -> dict[Any, range] | tuple[Any, ...]:
    """Each label's range if it has one, given the label of each position. Otherwise those, as a tuple."""
    runs = [(name, len(list(run))) for name, run in itertools.groupby(names)]
    bounds = itertools.pairwise([0, *itertools.accumulate([length for _, length in runs])])
    found = {name: range(*span) for (name, _), span in zip(runs, bounds, strict=True)}
    return found if len(found) == len(runs) else tuple(names)


_tilings: weakref.WeakValueDictionary[Hashable, Tiling] = weakref.WeakValueDictionary()


def tiling(
    bounds: Array | Sequence[int],
    order: Array | None = None,
    labels: Labels | None = None,
    factors: tuple[Tiling, ...] = (),
    is_chosen: bool = False,
) -> Tiling:
    given = np.asarray(bounds, INT64).tobytes(), None if order is None else np.asarray(order, INT64).tobytes()
    key = *given, labels, factors, is_chosen
    # Python equates 1, 1.0 and True, which print differently.
    typed = key, labels and tuple(map(type, labels.names))
    return _tilings.get(typed) or _tilings.setdefault(typed, Tiling(*key))


@functools.lru_cache(1024)
def whole(extent: int) -> Tiling:
    return tiling((0, extent))


def cut(bounds: Sequence[int] | Array, edge: int) -> Tiling:
    """Each range between two bounds, in tiles of an edge."""
    return tiling(np.concatenate([*[np.arange(*pair, edge) for pair in itertools.pairwise(bounds)], bounds[-1:]]))


def labels_at(labels: Labels | None, tiles: Array) -> Labels | None:
    return labels and labels._replace(names=tuple(map(labels.names.__getitem__, tiles.tolist())))


def grouped(
    tiles: Array, labels: Labels | None = None, factors: tuple[Tiling, ...] = (), is_chosen: bool = False
) -> Tiling:
    """The tiling with each position in the tile of this number. Tiles that get no position are left out."""
    sizes = np.bincount(tiles)
    order = None if (tiles[1:] >= tiles[:-1]).all() else np.argsort(tiles, stable=True)
    used = np.flatnonzero(sizes)
    return tiling(np.append(0, np.cumsum(sizes[used])), order, labels_at(labels, used), factors, is_chosen)


def positions_of(taken: Taken) -> Array:
    return np.arange(taken.start, taken.stop, taken.step) if isinstance(taken, range) else np.array(taken, INT64)


@functools.lru_cache(256)
def sliced(axis: Tiling, taken: Taken) -> Tiling:
    """The tiling of some of an axis's positions."""
    if taken == range(axis.extent):
        return axis
    tiles, labels = axis.tiles_of(positions_of(taken)), axis.labels
    if taken[0] > taken[-1] and isinstance(taken, range):
        tiles, labels = axis.count - 1 - tiles, labels and labels._replace(names=labels.names[::-1])
    return grouped(tiles, labels, (), axis.is_chosen)


def refined(axis: Tiling, other: Tiling) -> Tiling:
    """The first axis, cut wherever the other is. They have the same slots."""
    return axis if axis.plain is other.plain else axis.recut(np.union1d(axis.bounds, other.bounds), axis.is_chosen)


def alike(first: Tiling, second: Tiling) -> list[Tiling]:
    """Two axes of one length, with the same tiles and each its own labels."""
    tiles = np.stack([each.tiles_of(np.arange(first.extent)) for each in (first, second)])
    distinct, which = np.unique(tiles, axis=1, return_inverse=True)
    return [grouped(which, labels_at(each.labels, own)) for each, own in zip((first, second), distinct, strict=True)]


def _joined_labels(factors: Sequence[Tiling]) -> Labels | None:
    # A view cannot tell `x[0]` from a reshape that drops an axis of length 1, so such an axis adds no label.
    factors = [each for each in factors if each.extent > 1] or factors
    given = [each.labels for each in factors if each.labels]
    if len(given) < len(factors):  # what such an axis would add is not known
        return None
    if len(given) == 1:
        return given[0]
    is_inferred = any([each.is_inferred for each in given])
    if not all([each.direction and each.modulus == given[0].modulus for each in given]):
        return Labels(tuple(itertools.product(*[each.names for each in given])), is_inferred=is_inferred)
    total = np.zeros((1, len(given[0].modulus)), INT64)
    for each in given:
        total = (total[:, None] + each.flows()).reshape(-1, total.shape[1])
    return given[0].with_flows(total, given[0].direction)._replace(is_inferred=is_inferred)


@functools.lru_cache(1024)
def joined(factors: tuple[Tiling, ...]) -> Tiling:
    """Several axes as one, as a reshape joins them. A tile of it is one tile of each."""
    if len(factors) == 1:
        return factors[0]
    tiles = np.zeros(1, INT64)
    for each in factors:
        tiles = (tiles[:, None] * each.count + each.tiles_of(np.arange(each.extent))).ravel()
    return grouped(tiles, _joined_labels(factors), factors, any([each.is_chosen for each in factors]))


def grid_size(tilings: Sequence[Tiling]) -> int:
    return math.prod([each.count for each in tilings])

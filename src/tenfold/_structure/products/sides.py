"""What both kinds of block product start from: each operand's tiles, without those that a symmetry makes needless.

An operand's free labels are in the result, and its others are summed. Labels are numbers here, the result's first.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tenfold._backends.blocks.tables import mean_strides
from tenfold._base.dtypes import INT64, Array
from tenfold._structure import groups, moving
from tenfold._structure.axes import Tiling
from tenfold._structure.groups import Element, SymmetryGroup
from tenfold._structure.tiles import Packing, extents_of, numbers_of, orbits_of, representatives

# Nanoseconds on one core: for a product, for each result that a block adds to, to start a block, to copy an element.
PRODUCT, RESULT_ELEMENT, BLOCK, COPIED = 0.022, 0.06, 40, 0.3
_PACKED, _PACKED_ACROSS = 0.08, 0.35  # an element of the right operand, along its rows in memory or across them
_ROWS, _LANES = 6, 8  # products come in multiples of about these many rows and columns


class Operand:
    """A packing, with a label for each axis."""

    def __init__(self, buffer: int, packing: Packing, labels: tuple[int, ...], rank: int) -> None:
        self.buffer, self.packing, self.labels = buffer, packing, labels
        reaches = mean_strides(packing.extents, packing.strides)
        in_memory = [labels[axis] for axis in np.argsort(-reaches, stable=True)]
        self.free, self.summed = ([x for x in in_memory if (x < rank) is flag] for flag in (True, False))
        self.ends_free = next((x < rank for x in reversed(in_memory) if reaches[labels.index(x)]), True)

    def axes(self, labels: Sequence[int]) -> list[int]:
        return list(map(self.labels.index, labels))

    def summed_symmetries(self, summed: Sequence[int]) -> set[Element]:
        """Those that move only summed axes, as elements on those."""
        own = groups.keeping(self.packing.group, [None if x in summed else x for x in self.labels])
        return {each for each in groups.on_axes(own, self.axes(summed)) if not each.conjugates}


class Side:
    """An operand's tiles in the product's tilings. `group` is the result's symmetry among its free labels alone."""

    def __init__(
        self,
        operand: Operand,
        tilings: Mapping[int, Tiling],
        summed: Sequence[int],
        group: SymmetryGroup,
        among_summed: SymmetryGroup,
    ) -> None:
        self.operand, self.tilings = operand, [tilings[label] for label in operand.labels]
        self.free, self.summed = operand.axes(operand.free), operand.axes(summed)
        keys = moving.cover(operand.packing, self.tilings)
        if keys is not operand.packing.image_keys:
            keys = representatives(keys, self.tilings, groups.trivial(len(self.tilings)))
        ordered = sorted(operand.free)
        for axes, own in ((operand.axes(ordered), tuple(groups.on_axes(group, ordered))), (self.summed, among_summed)):
            if len(own) > 1:
                keys = keys[numbers_of(keys[:, axes], self.on(axes)) == orbits_of(keys[:, axes], self.on(axes), own)]
        self.among_summed = among_summed
        self.keep(keys)

    def on(self, axes: Sequence[int]) -> list[Tiling]:
        return [self.tilings[axis] for axis in axes]

    def keep(self, keys: Array) -> None:
        self.keys, self.extents = keys, extents_of(keys, self.tilings)
        self.lengths, self.depths = self.extents[:, self.free].prod(1), self.extents[:, self.summed].prod(1)
        self.meetings = numbers_of(keys[:, self.summed], self.on(self.summed))

    @cached_property
    def weights(self) -> Array:
        """For each tile, how many tiles of the summed axes it stands for."""
        own = self.keys[:, self.summed]
        return len(self.among_summed) // sum([(own[:, x.order] == own).all(1).astype(INT64) for x in self.among_summed])  # type: ignore[return-value]


def sides_of(
    operands: Sequence[Operand], tilings: Mapping[int, Tiling], group: SymmetryGroup, is_weighted: bool
) -> tuple[list[Side], int]:
    """Both sides, with only the tiles that meet some other. Their `meetings` are below the number returned.

    With `is_weighted`, one tile of the summed axes stands for its mirror images.
    """
    summed = max(operands, key=lambda each: each.packing.size).summed
    shared = operands[0].summed_symmetries(summed) & operands[1].summed_symmetries(summed)
    among_summed = tuple(sorted(shared)) if is_weighted else groups.trivial(len(summed))
    sides = [Side(each, tilings, summed, within(group, each), among_summed) for each in operands]
    common = np.intersect1d(sides[0].meetings, sides[1].meetings)
    for side in sides:
        if not (meets := np.isin(side.meetings, common)).all():
            side.keep(side.keys[meets])
        side.meetings = np.searchsorted(common, side.meetings)
    return sides, len(common)


def within(group: SymmetryGroup, operand: Operand) -> SymmetryGroup:
    """The result's symmetries that move only this operand's labels."""
    return groups.keeping(group, [None if x in operand.free else x for x in range(len(group[0].order))])


def time_of(rows: Array, columns: Array, depths: Array, lefts: Array, rights: Array, ends_free: bool) -> float:
    """The nanoseconds for all products of some left blocks with some right ones, given sums over each set of those."""
    packing = _PACKED if ends_free else _PACKED_ACROSS
    return float(
        (
            rows * columns * (depths * PRODUCT + RESULT_ELEMENT) + lefts * (columns * depths * packing + rights * BLOCK)
        ).sum()
    )


def padded(lengths: Array, is_left: bool) -> Array:
    multiple = _ROWS if is_left else _LANES
    return np.asarray(-(-lengths // multiple) * multiple)

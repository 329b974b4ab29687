"""Multiplying each pair of tiles that meet, where they are. This suits large tiles, and any pattern of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfold._backends.blocks.programs import RESULT, BlockProgram
from tenfold._backends.blocks.tables import Blocks, Products, merged
from tenfold._base.dtypes import INT64, Array
from tenfold._structure import moving
from tenfold._structure.axes import Tiling
from tenfold._structure.groups import SymmetryGroup
from tenfold._structure.products.sides import Side, padded, time_of
from tenfold._structure.tiles import Packing, keys_of, meetings, numbers_of, orbits_of, packed, strides_for


def time(left: Side, right: Side, count: int) -> float:
    def total(side: Side, weights: Array | None) -> Array:
        return np.bincount(side.meetings, weights, count)

    lefts, rights = total(left, None), total(right, None)
    rows, columns = total(left, padded(left.lengths, True)), total(right, padded(right.lengths, False))
    return time_of(rows, columns, total(left, left.depths) / lefts, lefts, rights, right.operand.ends_free)


def products(left: Side, right: Side, count: int) -> float:
    """How many products of two numbers there are."""
    return float(
        np.bincount(left.meetings, left.lengths * left.depths, count)
        @ np.bincount(right.meetings, right.lengths, count)
    )


def as_matrices(blocks: Blocks, *groups: Sequence[int]) -> Blocks | None:
    """Blocks with each group of axes as one, if their strides allow that."""
    found = []
    for axes in groups:
        joined: tuple[Array, Array] | None = (np.ones(len(blocks.offsets), INT64),) * 2
        for axis in reversed(axes):
            joined = joined and merged(*joined, blocks.extents[:, axis], blocks.strides[:, axis])
        if joined is None:
            return None
        found.append(joined)
    extents, strides = (np.stack(each, 1) for each in zip(*found, strict=True))
    return Blocks(blocks.offsets, extents, strides, blocks.factors)


def _matrices(program: BlockProgram, side: Side, is_left: bool) -> tuple[int, Blocks]:
    """A side's buffer, and each tile as a matrix in it. Tiles whose axes are in the wrong order are copied first."""
    blocks = moving.windows(side.operand.packing, side.tilings, side.keys)[0]
    groups = (side.free, side.summed) if is_left else (side.summed, side.free)
    found = as_matrices(blocks, *groups)
    if found and not (is_left and (blocks.factors[:, 0] != blocks.factors[:, 1]).any()):
        return side.operand.buffer, found
    order = (*side.summed, *side.free) if side.operand.ends_free else (*side.free, *side.summed)
    sizes, strides = side.lengths * side.depths, strides_for(side.extents, order)
    copy = Blocks(np.cumsum(sizes) - sizes, side.extents, strides, np.ones((len(sizes), 2), INT64))
    program.copy(side.operand.buffer, buffer := program.temporary(int(sizes.sum())), blocks, copy.offsets, strides)
    return buffer, as_matrices(copy, *groups)  # type: ignore[return-value]


def add_to(program: BlockProgram, left: Side, right: Side, tilings: Sequence[Tiling], group: SymmetryGroup) -> Packing:
    """Add the steps of the product to a program, and return the packing of its result."""
    ours, theirs = meetings(left.meetings, right.meetings)
    targets = np.empty((len(ours), len(tilings)), INT64)
    for side, rows in ((left, ours), (right, theirs)):
        targets[:, side.operand.free] = side.keys[:, side.free][rows]
    numbers = numbers_of(targets, tilings)
    needed = np.flatnonzero(numbers == orbits_of(targets, tilings, group))
    needed = needed[np.argsort(numbers[needed], stable=True)]
    (distinct, starts), ours, theirs = np.unique(numbers[needed], return_index=True), ours[needed], theirs[needed]
    result = packed(tilings, group, keys_of(distinct, tilings), (*left.operand.free, *right.operand.free))
    if len(distinct):
        (first, lefts), (second, rights) = _matrices(program, left, True), _matrices(program, right, False)
        lefts, rights = lefts.at(ours), rights.at(theirs)
        rights.factors[:] *= (lefts.factors[:, 0] * left.weights[ours])[:, None]
        extents = np.stack([lefts.extents[starts, 0], rights.extents[starts, 1]], 1)
        results = Blocks(result.offsets, extents, strides_for(extents), np.ones_like(extents))
        program.multiply(Products(first, second, RESULT, results, np.append(starts, len(ours)), lefts, rights))
    return result

"""Gathering small tiles into large matrices, and multiplying those. The result's tiles stay where that leaves them.

Tiles of the summed axes are connected if some row or column has a tile at both. Each connected set, such as the tiles
of one charge, is one matrix product. The larger operand is gathered a few megabytes at a time, or is read
where it is if each of its tiles is a matrix already.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tenfold._backends.blocks.programs import RESULT, BlockProgram
from tenfold._backends.blocks.tables import Blocks, Products
from tenfold._base.dtypes import INT64, Array
from tenfold._structure import moving
from tenfold._structure.axes import Tiling
from tenfold._structure.groups import SymmetryGroup
from tenfold._structure.products.pairs import as_matrices
from tenfold._structure.products.sides import BLOCK, COPIED, Side, padded, time_of
from tenfold._structure.tiles import Packing, connected, laid_end_to_end, meetings, numbers_of, packing, strides_for

CHUNK_ELEMENTS = 1 << 19


class _Gathering(NamedTuple):
    """A side laid out as a matrix for each set in each chunk of its lines, and the copies that fill those."""

    buffer: int
    sizes: Array  # of each chunk
    matrices: Blocks  # with the lines as their rows
    chunks: Array  # of each matrix
    firsts: Array  # each matrix's first line
    sources: Blocks
    targets: Blocks
    copied_chunks: Array

    def fill(self, program: BlockProgram, temporary: int, chunk: int) -> None:
        sources, targets = (each.at(self.copied_chunks == chunk) for each in (self.sources, self.targets))
        moving.fill(program, (self.buffer, temporary), sources, targets.offsets, targets.strides, self.sizes[chunk])


class _Lines:
    """A side's rows or columns: the distinct keys on its free axes."""

    def __init__(self, side: Side) -> None:
        numbers = numbers_of(side.keys[:, side.free], side.on(side.free))
        self.side, (_, self.tiles, self.of_tile) = side, np.unique(numbers, return_index=True, return_inverse=True)
        self.lengths = side.lengths[self.tiles]

    def place(self, sets: Array, count: int) -> None:
        self.sets = sets[self.side.meetings[self.tiles]]
        self.starts, self.totals = laid_end_to_end(self.lengths, self.sets, count)


class Matrices:
    """The matrix products for two sides, and an estimate of their time."""

    def __init__(self, sides: Sequence[Side], count: int) -> None:
        self.lines = [_Lines(each) for each in sides]
        # Each tile links its summed key to the first one of its line.
        links = [
            np.concatenate(each)
            for each in zip(*[(x.side.meetings, x.side.meetings[x.tiles][x.of_tile]) for x in self.lines], strict=True)
        ]
        self.sets = connected(count, *links)
        depths = np.zeros(count, INT64)
        depths[sides[0].meetings] = sides[0].depths
        self.depth_starts, self.depths = laid_end_to_end(depths, self.sets, number := int(self.sets.max()) + 1)
        for each in self.lines:
            each.place(self.sets, number)
        self.small, self.large = sorted(self.lines, key=lambda each: int(each.totals @ self.depths))
        self.tiles = self._in_place(self.large.side)
        ways = [
            (pair, tiles)
            for pair in (self.lines, self.lines[::-1])
            for tiles in [None, *[self.tiles] * bool(self.tiles)]
        ]
        times = [self._time(left, right, tiles is not None) for (left, right), tiles in ways]
        self.time, (self.lines, self.tiles) = min(times), ways[times.index(min(times))]

    @staticmethod
    def _in_place(side: Side) -> Blocks | None:
        """A side's tiles as matrices, with its lines as their rows, if they can be read where they are."""
        if side.operand.packing.tilings != tuple(side.tilings):
            return None
        blocks = moving.windows(side.operand.packing, side.tilings, side.keys)[0]
        return (
            as_matrices(blocks, side.free, side.summed)
            if (blocks.factors[:, 0] == blocks.factors[:, 1]).all()
            else None
        )

    def _ends_free(self, lines: _Lines, is_right: bool) -> bool:
        """Whether a side's lines are last in memory. A small right side is read many times, so it is turned once."""
        return lines.side.operand.ends_free or (is_right and lines is self.small and int(lines.totals.max()) > 1)

    def _time(self, left: _Lines, right: _Lines, is_in_place: bool) -> float:
        sets, depths, lengths = np.arange(len(self.depths)), self.depths, {x: x.totals for x in (left, right)}
        if is_in_place:
            sets, depths = self.large.sets[self.large.of_tile], self.large.side.depths
            lengths = {self.large: self.large.side.lengths, self.small: self.small.totals[sets]}
        ones, copied = np.ones(len(sets)), [self.small] if is_in_place else self.lines
        total = time_of(
            padded(lengths[left], True), padded(lengths[right], False), depths, ones, ones, self._ends_free(right, True)
        )
        blocks = sum([len(each.side.operand.packing.images.numbers) for each in copied])
        return total + COPIED * sum([float(each.totals @ self.depths) for each in copied]) + BLOCK / 2 * blocks

    def _gathered(self, lines: _Lines, chunks: Array, is_weighted: bool) -> _Gathering:
        side, count = lines.side, len(self.depths)
        distinct, firsts, matrices = np.unique(chunks * count + lines.sets, return_index=True, return_inverse=True)
        own_chunks, sets = np.divmod(distinct, count)
        extents = np.stack([np.bincount(matrices, lines.lengths).astype(INT64), self.depths[sets]], 1)
        steps = strides_for(extents, (1, 0) if self._ends_free(lines, lines is self.lines[1]) else (0, 1))
        bases, sizes = laid_end_to_end(extents.prod(1), own_chunks, int(chunks.max()) + 1)
        sources, tiles, starts = moving.windows(side.operand.packing, side.tilings, side.keys)
        line = lines.of_tile[tiles]
        own, extent = matrices[line], side.extents[tiles]
        strides = strides_for(extent, side.free) * steps[own, :1] + strides_for(extent, side.summed) * steps[own, 1:]
        offsets = (lines.starts[line] - lines.starts[firsts][own]) * steps[own, 0] + (starts * strides).sum(1)
        offsets += bases[own] + self.depth_starts[side.meetings[tiles]] * steps[own, 1]
        if is_weighted:
            sources.factors[:] *= side.weights[tiles, None]
        targets = sources._replace(offsets=offsets, strides=strides)
        blocks = Blocks(bases, extents, steps, np.ones_like(steps))
        return _Gathering(side.operand.buffer, sizes, blocks, own_chunks, firsts, sources, targets, chunks[line])

    def add_to(self, program: BlockProgram, tilings: Sequence[Tiling], group: SymmetryGroup) -> Packing:
        """Add the steps of the product to a program, and return the packing of its result."""
        small, large, areas = self.small, self.large, self.lines[0].totals * self.lines[1].totals
        bases, is_right = np.cumsum(areas) - areas, large is self.lines[1]
        whole = self._gathered(small, small.sets * 0, True)
        whole.fill(program, kept := program.temporary(int(whole.sizes[0])), 0)

        def multiply(buffer: int, ours: Blocks, theirs: Blocks, firsts: Array, starts: Array) -> None:
            """Add products of blocks of the larger side by blocks of the smaller. `firsts` has each result's line."""
            (first, lefts), (second, rights) = [(buffer, ours), (kept, theirs)][:: -1 if is_right else 1]
            rights = Blocks(rights.offsets, rights.extents[:, ::-1], rights.strides[:, ::-1], ours.factors)
            extents, sets = (
                np.stack([lefts.extents[starts[:-1], 0], rights.extents[starts[:-1], 1]], 1),
                large.sets[firsts],
            )
            strides = np.stack([self.lines[1].totals[sets], sets * 0 + 1], 1)
            results = Blocks(bases[sets] + large.starts[firsts] * strides[:, int(is_right)], extents, strides, extents)
            program.multiply(Products(first, second, RESULT, results, starts, lefts, rights))

        if self.tiles:
            order = np.argsort(large.of_tile, stable=True)
            ours, theirs = self.tiles.at(order), whole.matrices.at(large.sets[large.of_tile[order]])
            theirs.offsets[:] += self.depth_starts[large.side.meetings[order]] * theirs.strides[:, 1]
            theirs.extents[:, 1] = ours.extents[:, 1]
            starts = np.append(0, np.cumsum(np.bincount(large.of_tile)))
            multiply(large.side.operand.buffer, ours, theirs, np.arange(len(large.sets)), starts)
        else:
            before = np.cumsum(sizes := large.totals * self.depths) - sizes
            places = before[large.sets] + large.starts * self.depths[large.sets]
            parts = self._gathered(large, np.unique(places // CHUNK_ELEMENTS, return_inverse=True)[1], False)
            passing = program.temporary(int(parts.sizes.max()))
            for chunk in range(len(parts.sizes)):
                parts.fill(program, passing, chunk)
                ours, firsts = parts.matrices.at(parts.chunks == chunk), parts.firsts[parts.chunks == chunk]
                multiply(passing, ours, whole.matrices.at(large.sets[firsts]), firsts, np.arange(len(firsts) + 1))
        return self._result(tilings, group, bases, int(areas.sum()))

    def _result(self, tilings: Sequence[Tiling], group: SymmetryGroup, bases: Array, size: int) -> Packing:
        left, right = self.lines
        rows, columns = meetings(left.sets, right.sets)
        keys, strides = np.empty((2, len(rows), len(tilings)), INT64)
        pitch = right.totals[left.sets[rows]]
        for lines, chosen, step in ((left, rows, pitch[:, None]), (right, columns, 1)):
            side, tiles = lines.side, lines.tiles[chosen]
            keys[:, side.operand.free] = side.keys[:, side.free][tiles]
            strides[:, side.operand.free] = strides_for(side.extents[:, side.free][tiles]) * step
        offsets = bases[left.sets[rows]] + left.starts[rows] * pitch + right.starts[columns]
        return packing(tilings, group, keys, offsets, strides, size)

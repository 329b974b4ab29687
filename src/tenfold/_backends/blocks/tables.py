"""The steps of a block program, as tables with a row for each block, and what NumPy does for each.

Buffers are named by number. Offsets and strides count elements, except in `Copies`, where they count real numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import INT64, Array

_SHORTEST_RUN = 4  # an axis that is shorter on average is not made the inner loop
_LONGEST_UNCUT = 64  # a large block is cut along another axis before its inner one is cut to less than this
TASK_ELEMENTS = 1 << 14


class Blocks(NamedTuple):
    """Blocks within a buffer. Each stands for its elements times a whole factor, one for each of their two parts."""

    offsets: Array
    extents: Array  # a row for each block, and a column for each axis
    strides: Array
    factors: Array  # two columns, for the real and the imaginary parts

    def at(self, rows: Array) -> Blocks:
        return Blocks(*[each[rows] for each in self])


class Copies(NamedTuple):
    """Each row is a source offset, a target offset and a factor, and then an extent and two strides for each axis."""

    source: int
    target: int
    rows: Array


class Products(NamedTuple):
    """Sums of matrix products. Each matrix of `results` is the sum over its range of `lefts` and `rights`."""

    left: int
    right: int
    target: int
    results: Blocks  # their rows have no gaps
    starts: Array  # of each result's range, and then the end of the last
    lefts: Blocks  # only the right ones' factors count
    rights: Blocks


def spread(counts: Array) -> tuple[Array, Array]:
    """Count up to each of these numbers. Returns which number each count belongs to, and the counts."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def mean_strides(extents: Array, strides: Array) -> Array:
    """For each axis, the typical size of its stride among the blocks that move along it."""
    return np.asarray((abs(strides) * (extents - 1)).sum(0) / np.maximum((extents - 1).sum(0), 1))


def merged(extent: Array, strides: Array, outer_extent: Array, outer_strides: Array) -> tuple[Array, Array] | None:
    """Two axes as one, if every block steps through them evenly. Strides may have a row for each of several buffers."""
    if not ((outer_strides == strides * extent) | (extent == 1) | (outer_extent == 1)).all():
        return None
    return extent * outer_extent, np.where(extent == 1, outer_strides, strides)


def _loops(extents: Array, sources: Array, targets: Array) -> list[tuple[Array, Array]]:
    """The fewest loops that copy the blocks, the innermost first. Each is an extent, and a pair of strides."""
    loops: list[tuple[Array, Array]] = []
    both, is_moving = np.stack([sources, targets]), extents.max(0) > 1
    for axis in np.argsort(mean_strides(extents, targets), stable=True):
        if is_moving[axis]:
            own = extents[:, axis], both[:, :, axis]
            loops[-1:] = [joined] if loops and (joined := merged(*loops[-1], *own)) else [*loops[-1:], own]
    if len(loops) > 1:
        weights = extents.prod(1)
        is_long = [weights.sum() >= _SHORTEST_RUN * (weights // extent).sum() for extent, _ in loops]
        inner = loops.pop(is_long.index(True) if any(is_long) else 0)
        # The next loop then reads the rest of each cache line that the inner one has touched.
        reaches = [float(mean_strides(extent, strides[0])) for extent, strides in loops]
        loops = [inner, loops.pop(reaches.index(min(reaches))), *loops]
    return loops


def _cut_for_tasks(rows: Array) -> Array:
    extents = rows[:, 3::3]
    if (sizes := extents.prod(1)).max() <= 2 * TASK_ELEMENTS:
        return rows
    axes = (extents // [_LONGEST_UNCUT, *[1] * (extents.shape[1] - 1)]).argmax(1)
    lengths = extents[np.arange(len(rows)), axes]
    steps = np.maximum(lengths * TASK_ELEMENTS // sizes, 8)
    owners, numbers = spread(-(-lengths // steps))
    rows, each, columns, starts = rows[owners], np.arange(len(owners)), 3 + 3 * axes[owners], numbers * steps[owners]
    rows[:, 0] += starts * rows[each, columns + 1]
    rows[:, 1] += starts * rows[each, columns + 2]
    rows[each, columns] = np.minimum(steps[owners], lengths[owners] - starts)
    return rows


def copies(source: int, target: int, blocks: Blocks, offsets: Array, strides: Array, is_complex: bool) -> Copies:
    """The step that copies one or more blocks to these offsets and strides."""
    starts, extents, steps, factors = blocks
    if is_complex and (factors[:, 0] == factors[:, 1]).all():
        one = np.ones((len(starts), 1), INT64)
        extents, steps, strides = np.hstack([extents, 2 * one]), *[np.hstack([2 * x, one]) for x in (steps, strides)]
        starts, offsets = 2 * starts, 2 * offsets
    elif is_complex:
        starts, offsets = [np.concatenate([2 * x, 2 * x + 1]) for x in (starts, offsets)]
        extents, steps, strides = [np.concatenate([x, x]) for x in (extents, 2 * steps, 2 * strides)]
        factors = factors.T.reshape(-1, 1)
    loops = _loops(extents, steps, strides)
    rows = np.ones((len(starts), 3 + 3 * max(len(loops) + len(loops) % 2, 2)), INT64)  # fewer ranks to compile
    rows[:, 0], rows[:, 1], rows[:, 2] = starts, offsets, factors[:, 0]
    for at, (extent, both) in enumerate(loops, 1):
        rows[:, 3 * at], rows[:, 3 * at + 1 : 3 * at + 3] = extent, both.T
    return Copies(source, target, _cut_for_tasks(rows))


def _block(buffer: Array, offset: int, extents: Sequence[int], strides: Sequence[int]) -> Array:
    size = buffer.itemsize
    return np.ndarray(extents, buffer.dtype, buffer, offset * size, [stride * size for stride in strides])


def _scaled(values: Array, factor: int) -> Array:
    """Adding zero clears the sign that a zero would gain, which picks the branch of a complex root or logarithm."""
    return values if factor == 1 else values * np.array(factor).astype(values.dtype) + values.dtype.type(0)


def copy_by_numpy(step: Copies, buffers: Sequence[Array]) -> None:
    source, target = (buffers[each].view(dtypes.real_dtype(buffers[each].dtype)) for each in step[:2])
    for start, offset, factor, *axes in step.rows.tolist():
        _block(target, offset, axes[::3], axes[2::3])[...] = _scaled(
            _block(source, start, axes[::3], axes[1::3]), factor
        )


def multiply_by_numpy(step: Products, buffers: Sequence[Array]) -> None:
    def matrices(buffer: int, blocks: Blocks) -> list[Array]:
        return [_block(buffers[buffer], *each) for each in zip(*[x.tolist() for x in blocks[:3]], strict=True)]

    lefts, rights, factors = matrices(step.left, step.lefts), matrices(step.right, step.rights), step.rights.factors
    for number, result in enumerate(matrices(step.target, step.results)):
        result[...] = 0
        for pair in range(*step.starts[number : number + 2]):
            right = rights[pair] if factors[pair, 0] == factors[pair, 1] else rights[pair].conj()
            result += lefts[pair] @ _scaled(right, factors[pair, 0])

"""The order in memory of an array's axes, and the one that NumPy gives to a result.

A node's value is always row-major. A node that stands for an array in another order says so in `strides`, from when it
is read or made until a tensor takes it. That tensor is then a transposed view of a row-major node.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tenfold._base.dtypes import Array, Shape
from tenfold._graph.layout import Layout, by_axis, permute, row_major

Order: TypeAlias = tuple[int, ...]  # axes, the outermost first
Strides: TypeAlias = tuple[int, ...]  # in any unit

# This is empty until any strides are unusual, so that other programs skip a test for each node.
have_been_unusual: list[bool] = []


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """The axes from the largest stride to the smallest. Those of length 1 or stride 0 stay where they are."""
    moving = [axis for axis, extent in enumerate(shape) if extent > 1 and strides[axis]]
    ordered = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple([next(ordered) if axis in moving else axis for axis in range(len(shape))])


def order_of_copy(shape: Shape, strides: Strides, letter: str) -> Order:
    """The order of a copy, given NumPy's `order=`. A copy puts an axis that is broadcast innermost."""
    axes = tuple(range(len(shape)))
    if letter == "K":
        return memory_order(shape, [2 * abs(stride) + 1 for stride in strides])
    return axes[::-1] if letter == "F" or (letter == "A" and is_column_major(shape, strides)) else axes


def is_column_major(shape: Shape, strides: Strides) -> bool:
    """Whether the strides are column-major with no gaps, and not row-major too."""
    return not is_dense(shape, strides) and is_dense(shape[::-1], strides[::-1])


def is_dense(shape: Shape, strides: Strides) -> bool:
    """Whether strides that count elements are row-major, with no gaps."""
    steps = zip(shape, strides, row_major(shape).strides, strict=True)
    return 0 in shape or all([extent == 1 or stride == dense for extent, stride, dense in steps])


@functools.lru_cache(1024)
def in_order(shape: Shape, order: Order) -> Layout:
    """The layout of an array with no gaps."""
    stored = row_major(tuple([shape[axis] for axis in order]))
    return permute(stored, sorted(range(len(order)), key=order.__getitem__))


@functools.lru_cache(4096)
def unusual(shape: Shape, strides: Strides) -> Strides | None:
    """The strides, or None if they would give a result the same order as row-major ones."""
    steps = [abs(stride) for extent, stride in zip(shape, strides, strict=True) if extent > 1]
    is_usual = 0 in shape or len(steps) < 2 or (all(steps) and steps == sorted(steps, reverse=True))
    if is_usual:
        return None
    have_been_unusual[:] = [True]
    return strides


def _miniature(shape: Shape, strides: Strides | None) -> Array:
    small, strides = tuple([min(extent, 2) for extent in shape]), strides or row_major(shape).strides
    steps = [x * bool(y) for x, y in zip(in_order(small, memory_order(shape, strides)).strides, strides, strict=True)]
    return np.ndarray(small, np.uint8, np.empty(small, np.uint8), 0, steps)


@functools.lru_cache(1024)
def of_result(
    shape: Shape, operands: tuple[tuple[Shape, Strides | None], ...], joined: int | None = None
) -> Strides | None:
    """The unusual strides of a ufunc's result, or of a join along an axis. NumPy is asked, on tiny arrays."""
    models = [_miniature(*each) for each in operands]
    made = (
        np.nditer([*models, None], ["zerosize_ok"]).operands[-1] if joined is None else np.concatenate(models, joined)
    )
    return unusual(shape, in_order(shape, memory_order(shape, made.strides)).strides)


def of_reduction(shape: Shape, axes: Sequence[int], strides: Strides) -> Strides | None:
    """The unusual strides of a reduction's result. `shape` is the result's, which keeps or drops the axes."""
    kept = strides if len(shape) == len(strides) else [x for axis, x in enumerate(strides) if axis not in axes]
    return unusual(shape, in_order(shape, memory_order(shape, kept)).strides)


def of_view(layout: Layout, base: Shape, strides: Strides) -> Strides | None:
    """The unusual strides of a view. One that runs across its base's axes stands for a row-major copy, and has none."""
    if (axes := by_axis(layout, base)) is None:
        return None
    steps = zip(axes.targets, axes.steps, strict=True)
    return unusual(layout.shape, tuple([0 if target is None else step * strides[target] for target, step in steps]))

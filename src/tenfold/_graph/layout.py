"""Layouts: strided maps from a view's indices to the row-major positions of its base."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import IndexingError, ShapeError

MAX_RANK = 64  # NumPy's limit


class Layout(NamedTuple):
    """Element `index` is at `offset + sum(index * strides)` in the buffer. All three count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def may_repeat_elements(self) -> bool:
        reach = 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride <= reach:
                return True
            reach += stride * (extent - 1)
        return False


def check_rank(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise ShapeError(f"a tensor has at most {MAX_RANK} axes, not {len(shape)}")


@functools.lru_cache(1024)
def checked_size(shape: Shape, dtype: DType) -> int:
    """The number of elements, for a shape that an array can have."""
    check_rank(shape)
    size = math.prod(shape)
    if shape and min(shape) < 0:
        raise ShapeError(f"negative dimensions are not allowed: {shape}")
    if (size or math.prod(filter(None, shape))) * dtype.itemsize >= 1 << 63:
        raise ShapeError(f"shape {shape} is too big: its size in bytes as {dtype} overflows 64 bits")
    return size


def resized(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


@functools.lru_cache(1024)
def row_major(shape: Shape) -> Layout:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return Layout(shape, tuple(strides), 0)


def row_major_bytes(shape: Shape, dtype: DType) -> tuple[int, ...]:
    return _in_bytes(row_major(shape).strides, dtype.itemsize)


def is_row_major(shape: Shape, byte_strides: tuple[int, ...], dtype: DType) -> bool:
    steps = zip(shape, byte_strides, row_major_bytes(shape, dtype), strict=True)
    return all([extent == 1 or given == dense for extent, given, dense in steps])


@functools.lru_cache(1024)
def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                listed = " ".join(map(str, shapes))
                raise ShapeError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(result)


def broadcast(layout: Layout, shape: Shape) -> Layout:
    added = len(shape) - len(layout.shape)
    if added < 0 or any(old not in (1, new) for old, new in zip(layout.shape, shape[added:], strict=True)):
        raise ShapeError(f"could not broadcast from shape {layout.shape} into shape {shape}")
    kept = (0 if extent == 1 else stride for extent, stride in zip(layout.shape, layout.strides, strict=True))
    return Layout(shape, (*[0] * added, *kept), layout.offset)


def permute(layout: Layout, axes: Sequence[int]) -> Layout:
    return Layout(tuple([layout.shape[a] for a in axes]), tuple([layout.strides[a] for a in axes]), layout.offset)


def subscript(layout: Layout, key: tuple[Any, ...]) -> Layout:
    """Basic indexing, by integers, slices, None and one ellipsis."""
    old_shape, old_strides, offset = layout
    used = len(key) - key.count(None) - (ellipses := key.count(Ellipsis))
    if used > len(old_shape):
        raise IndexingError(f"too many indices: the tensor is {len(old_shape)}-dimensional, but {used} were indexed")
    if ellipses > 1:
        raise IndexingError("an index can only have a single ellipsis ('...')")
    shape: Shape = ()
    strides: tuple[int, ...] = ()
    axis = 0
    for item in key:
        if type(item) is slice:
            start, stop, step = item.indices(old_shape[axis])
            extent = stop - start if step == 1 and start <= stop else len(range(start, stop, step))
            shape += (extent,)
            strides += (old_strides[axis] * step if extent > 1 else old_strides[axis],)
            offset += start * old_strides[axis] if extent else 0
            axis += 1
        elif item is None:
            shape += (1,)
            strides += (0,)
        elif item is Ellipsis:
            stop = axis + len(old_shape) - used
            shape += old_shape[axis:stop]
            strides += old_strides[axis:stop]
            axis = stop
        else:
            index, extent = operator.index(item), old_shape[axis]
            if not -extent <= index < extent:
                raise IndexingError(f"index {index} is out of bounds for axis {axis} with size {extent}")
            offset += index % extent * old_strides[axis]
            axis += 1
    if len(shape := shape + old_shape[axis:]) > MAX_RANK:
        raise IndexingError(f"a tensor has at most {MAX_RANK} axes")
    return tuple.__new__(Layout, (shape, strides + old_strides[axis:], offset))  # the class's own constructor is slower


def reshape(layout: Layout, shape: Shape) -> Layout | None:
    """The same elements in the same order under a new shape of equal size, or None if strides cannot say that."""
    if 0 in shape:
        return row_major(shape)
    runs: list[list[int]] = []  # [extent, stride] of each evenly spaced stretch of axes, the innermost last
    for extent, stride in zip(layout.shape, layout.strides, strict=True):
        if extent == 1:
            continue
        if runs and runs[-1][1] == extent * stride:
            runs[-1] = [runs[-1][0] * extent, stride]
        else:
            runs.append([extent, stride])
    strides = []
    left, stride = 1, 1
    for extent in reversed(shape):
        if left == 1 and extent > 1:
            left, stride = runs.pop()
        if left % extent:
            return None
        strides.append(stride)
        left, stride = left // extent, stride * extent
    return Layout(shape, tuple(reversed(strides)), layout.offset)


class AxisMap(NamedTuple):
    """A layout restated axis by axis: the base's index is `starts`, plus `step * i` on `target` for each view axis."""

    targets: tuple[int | None, ...]  # None where the view axis moves nothing
    steps: tuple[int, ...]
    starts: tuple[int, ...]


class AxisSteps(NamedTuple):
    """The part of an `AxisMap` that is the same at every offset."""

    targets: tuple[int | None, ...]
    steps: tuple[int, ...]
    ranges: tuple[tuple[int, int, range], ...]  # for each base axis: its stride, its extent and the starts that fit

    def starts(self, offset: int) -> tuple[int, ...] | None:
        starts = []
        for stride, extent, allowed in self.ranges:
            if (start := offset // stride % extent) not in allowed:
                return None
            starts.append(start)
        return tuple(starts)


@functools.lru_cache(4096)
def axes_of(shape: Shape, strides: tuple[int, ...], base: Shape) -> AxisSteps | None:
    """Which axis of the base each view axis runs along, or None if a stride is no whole step on any one."""
    base_strides = row_major(base).strides
    lowest, highest = [0] * len(base), [0] * len(base)
    targets: list[int | None] = []
    steps = []
    for extent, stride in zip(shape, strides, strict=True):
        if extent == 1 or stride == 0:
            targets.append(None)
            steps.append(0)
            continue
        target = next(axis for axis, unit in enumerate(base_strides) if base[axis] > 1 and unit <= abs(stride))
        step, rest = divmod(stride, base_strides[target])
        if rest:
            return None
        (highest if step > 0 else lowest)[target] += step * (extent - 1)
        targets.append(target)
        steps.append(step)
    allowed = [range(-low, extent - high) for low, high, extent in zip(lowest, highest, base, strict=True)]
    return AxisSteps(tuple(targets), tuple(steps), tuple(zip(base_strides, base, allowed, strict=True)))


def by_axis(layout: Layout, base: Shape) -> AxisMap | None:
    """The layout axis by axis, or None if a view axis runs across several of the base's, as after a reshape."""
    axes = axes_of(layout.shape, layout.strides, base)
    starts = None if axes is None else axes.starts(layout.offset)
    return None if axes is None or starts is None else AxisMap(axes.targets, axes.steps, starts)


def view_of(array: Array, layout: Layout) -> Array:
    """The layout applied to an array. It is a copy only if the array has gaps and the layout runs across them."""
    if 0 in layout.shape:
        return np.empty(layout.shape, array.dtype)
    if not array.flags.c_contiguous:
        if (axes := by_axis(layout, array.shape)) is not None:
            key: Any = (*[slice(start, None) for start in axes.starts], ...)
            corner = array[key]
            steps = zip(axes.targets, axes.steps, strict=True)
            byte_strides = [0 if target is None else step * array.strides[target] for target, step in steps]
            return np.lib.stride_tricks.as_strided(corner, layout.shape, byte_strides)
        array = np.ascontiguousarray(array)
    shape, strides, offset = layout
    return np.ndarray(shape, array.dtype, array, offset * array.itemsize, _in_bytes(strides, array.itemsize))


@functools.lru_cache(1024)
def _in_bytes(strides: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple([stride * itemsize for stride in strides])

"""Files that a plan makes out of others: several joined, and some rows of one. They cost a plan no more than one."""

from __future__ import annotations

import bisect
import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tenfold._base import buffers
from tenfold._base.dtypes import Array, Shape
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.layout import resized
from tenfold._graph.stored import Stored, window_bytes


class _Derived(Stored):
    def __init__(self, files: Sequence[Stored], axis: int, shape: Shape) -> None:
        first = files[0]
        super().__init__(first.name if len(files) == 1 else f"{first.name} and others", shape, first.dtype)
        self._files, self._axis, self.chunks = dict(enumerate(files)), axis, first.chunks
        self.decoding_cost, self.reads_ahead = first.decoding_cost, all([file.reads_ahead for file in files])

    @property
    def is_shared(self) -> bool:
        return all([file.is_shared for file in self._files.values()])

    def require_unchanged(self) -> None:
        for file in self._files.values():
            file.require_unchanged()

    def window(self, box: Box) -> Array:
        return self.read(box)


class Joined(_Derived):
    def __init__(self, files: Sequence[Stored], axis: int) -> None:
        self._starts = [0, *itertools.accumulate([file.shape[axis] for file in files])]
        super().__init__(files, axis, resized(files[0].shape, axis, self._starts[-1]))

    def _parts(self, box: Box) -> Iterator[tuple[int, Box, range]]:
        """For each file that a box meets: its number, the box within it, and the positions in the box."""
        span = box[self._axis]
        for number in range(bisect.bisect(self._starts, span[0]) - 1, bisect.bisect(self._starts, span[-1])):
            start, stop = self._starts[number : number + 2]
            if own := boxes.picked(span, positions := boxes.overlap(span, start, stop)):
                moved = range(own.start - start, own.stop - start, own.step)
                yield number, boxes.replaced(box, self._axis, moved), positions

    def decoded_size(self, box: Box) -> int:
        return sum([self._files[number].decoded_size(part) for number, part, _ in self._parts(box)])

    def for_box(self, box: Box) -> Stored:
        sent = copy.copy(self)
        sent._files = {number: self._files[number].for_box(part) for number, part, _ in self._parts(box)}
        return sent

    def read(self, box: Box) -> Array:
        if len(parts := list(self._parts(box))) == 1:
            return self._files[parts[0][0]].read(parts[0][1])
        result = buffers.empty(shape := boxes.shape_of(box), self.dtype)
        for number, part, positions in parts:
            here = boxes.replaced(boxes.whole(shape), self._axis, positions)
            self._files[number].read_into(result[boxes.key_of(here)], part)
        return result


class Rows(_Derived):
    """The positions `rows` along one axis of a file, in any order."""

    def __init__(self, file: Stored, axis: int, rows: Array) -> None:
        super().__init__([file], axis, resized(file.shape, axis, len(rows)))
        self._rows, self._first = rows, 0

    def _picked(self, box: Box) -> Array:
        span = box[self._axis]
        return self._rows[span.start - self._first : span[-1] + 1 - self._first : span.step]

    def _parts(self, box: Box, rows: Array) -> Iterator[tuple[Box, Array]]:
        """Boxes of the file that are read at once, each with the positions among the rows that it holds."""
        row_bytes = boxes.size_of(box) // len(rows) * self.dtype.itemsize
        unit = self.chunks[self._axis] if self.chunks else 1
        # Mapped pages count as resident, so a map takes in no more than a window of the file.
        whole_bytes = row_bytes if self.chunks else math.prod(self.shape[self._axis + 1 :]) * self.dtype.itemsize
        edge, order = max(window_bytes() // (max(row_bytes, whole_bytes) * unit), 1) * unit, np.argsort(rows)
        is_end = np.diff(rows[order] // edge) > 0
        if self.chunks:
            is_end |= np.diff(rows[order] // unit) > 1
        for chosen in np.split(order, np.flatnonzero(is_end) + 1):
            yield boxes.replaced(box, self._axis, range(int(rows[chosen[0]]), int(rows[chosen[-1]]) + 1)), chosen

    def decoded_size(self, box: Box) -> int:
        if not self.chunks:
            return boxes.size_of(box)
        met = len(np.unique((rows := self._picked(box)) // self.chunks[self._axis]))
        return met * self._files[0].decoded_size(boxes.replaced(box, self._axis, range(rows[0], rows[0] + 1)))

    def for_box(self, box: Box) -> Stored:
        sent, span, rows = copy.copy(self), box[self._axis], self._picked(box)
        sent._rows, sent._first = self._rows[span.start - self._first : span[-1] + 1 - self._first], span.start
        reach = range(int(rows.min()), int(rows.max()) + 1)
        sent._files = {0: self._files[0].for_box(boxes.replaced(box, self._axis, reach))}
        return sent

    def read(self, box: Box) -> Array:
        result, rows = buffers.empty(boxes.shape_of(box), self.dtype), self._picked(box)
        before: list[Any] = [slice(None)] * self._axis
        for part, chosen in self._parts(box, rows):
            if (np.diff(chosen) == 1).all() and (np.diff(rows[chosen]) == 1).all():
                self._files[0].read_into(result[(*before, slice(chosen[0], chosen[-1] + 1))], part)
            else:
                result[(*before, chosen)] = self._files[0].read(part)[(*before, rows[chosen] - part[self._axis].start)]
        return result

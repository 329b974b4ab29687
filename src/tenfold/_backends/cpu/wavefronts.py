"""Running a chain of launches in one pass through the cache, as for several time steps of a stencil.

Each launch is cut into bands of rows, and each band waits only for those earlier ones that touch the same memory. The
rows are divided into parts. A thread takes a part, and runs a wavefront through all the launches, which narrows with
each. A second phase fills the valleys that are left between the parts. Nothing is computed twice, and no buffer moves,
so edge updates and work in place need no special care.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfold._base.dtypes import Array
from tenfold._kernels.kernel import Launch

BAND_BYTES = 1 << 16
MOST_PARTS = 31  # a word has a bit for each part and each valley
_CELL_BYTES = BAND_BYTES // 4  # memory is tracked in cells of this size
_NOWHERE = -(1 << 60)  # a cell below all that are written
_WIDEST_BAND = 256  # cells
_MOST_IN_FLIGHT = 1 << 23  # bytes that a wavefront may span
_MOST_IN_VALLEYS = 0.4  # of a launch's bands


class Stream(NamedTuple):
    """The bytes of a buffer that a launch's first row touches, and how far each later row moves them."""

    word: int
    low: int
    high: int
    step: int
    is_written: bool
    rows: tuple[int, int] = (0, 1 << 62)  # the first and the last that touch it


class Sweep(NamedTuple):
    """A launch as rows, of which a band has `height`."""

    rows: int
    height: int
    streams: list[Stream]

    @property
    def bands(self) -> int:
        return -(-self.rows // self.height)


class Chain(NamedTuple):
    """Some launches in two phases. Each of a phase's tasks is an array of (launch, band), to be run in order."""

    length: int
    phases: tuple[list[Array], list[Array]]


def sweep_of(
    launch: Launch, extents: Sequence[int], axis: int, frame: Sequence[int], hosts: Mapping[int, tuple[int, int]]
) -> Sweep:
    """`hosts` gives the word and the offset of each buffer that lies inside another."""
    kernel, streams = launch.kernel, list[Stream]()
    stored, whole = {store.access for store in kernel.stores}, (0, extents[axis] - 1)
    rows_read = _rows_read(launch, whole, axis, frame)
    for access, (form, placement) in enumerate(zip(kernel.accesses, launch.placements, strict=True)):
        if form.dtype is not None:
            size, (word, start) = form.dtype.itemsize, hosts.get(placement.address_word, (placement.address_word, 0))
            start += frame[placement.offset_word] * size
            spans = [size * x * (extents[at] - 1) for at, x in enumerate(placement.strides) if at != axis]
            low, high = start + sum([min(x, 0) for x in spans]), start + sum([max(x, 0) for x in spans]) + size - 1
            rows = whole if placement.strides[axis] or access in stored else rows_read.get(access, whole)
            streams.append(Stream(word, low, high, size * placement.strides[axis], access in stored, rows))
    step = max([abs(each.step) for each in streams], default=0)
    return Sweep(extents[axis], max(BAND_BYTES // max(step, 1), 1), _merged(streams))


def _rows_read(launch: Launch, whole: tuple[int, int], axis: int, frame: Sequence[int]) -> dict[int, tuple[int, int]]:
    """The first and last rows at which each access is loaded. A roll by 1 has a piece that only one row reads."""
    needed: dict[Any, tuple[int, int]] = {store.value: whole for store in launch.kernel.stores}
    for value in [each for each in reversed(launch.kernel.values) if each.operands or each.op == "load"]:
        first, last = span = needed.get(value, whole)
        users = [(value.detail, span)] if value.op == "load" else [(each, span) for each in value.operands]
        if value.op == "choose":
            _, word, strides, _ = launch.placements[value.operands[0].detail]
            if strides[axis] == 1 and sum(map(bool, strides)) == 1:
                seam, (_, below, above) = -frame[word], value.operands
                users[1:] = (below, (first, min(last, seam - 1))), (above, (max(first, seam), last))
        for each, (low, high) in users:
            earlier = needed.get(each, (low, high))
            needed[each] = min(earlier[0], low), max(earlier[1], high)
    return needed


def _merged(streams: Iterable[Stream]) -> list[Stream]:
    """Streams that are close together as one, such as the points of a stencil."""
    merged: list[Stream] = []
    for each in sorted(streams, key=lambda x: (x.word, x.step, x.is_written, x.rows, x.low)):
        last = merged[-1] if merged else None
        if last and each._replace(low=last.low, high=last.high) == last and each.low <= last.high + BAND_BYTES:
            merged[-1] = last._replace(high=max(last.high, each.high))
        else:
            merged.append(each)
    return merged


def _ranges(sweep: Sweep, stream: Stream) -> tuple[Array, Array]:
    """The first and the last cell of each band."""
    first = np.arange(0, sweep.rows, sweep.height) * stream.step
    last = np.minimum(np.arange(1, sweep.bands + 1) * sweep.height - 1, sweep.rows - 1) * stream.step
    low, high = np.minimum(first, last) + stream.low, np.maximum(first, last) + stream.high
    bands = np.arange(sweep.bands)
    is_idle = (bands < stream.rows[0] // sweep.height) | (bands > stream.rows[1] // sweep.height)
    return np.where(is_idle, _NOWHERE, low // _CELL_BYTES), np.where(is_idle, _NOWHERE, high // _CELL_BYTES)


class _History:
    """For each cell of a buffer: a bit for each task that has been there, and the latest time. Row 1 is for writes.

    The first cell and the last stand for all that lies outside the written range, and stay empty.
    """

    def __init__(self, low: int, high: int) -> None:
        self.origin, self.last = low - 1, high - low + 2
        self.tasks, self.times = np.zeros((2, self.last + 1), np.int64), np.zeros((2, self.last + 1))

    def cells(self, low: Array, high: Array) -> Array | None:
        """A row of cells for each band, or None if the bands are too wide."""
        low, high = (np.clip(each - self.origin, 0, self.last) for each in (low, high))
        width = int((high - low).max()) + 1
        return None if width > _WIDEST_BAND < len(low) else np.minimum(low[:, None] + np.arange(width), high[:, None])

    def visit(self, cells: Array, is_written: bool, tasks: Array, times: Array) -> None:
        for row in range(1 + is_written):
            np.bitwise_or.at(self.tasks[row], cells, tasks[:, None])
            np.maximum.at(self.times[row], cells, times[:, None])
        self.tasks[:, :: self.last] = self.times[:, :: self.last] = 0


def _tasks(needed: Array, places: Array, parts: int) -> Array | None:
    """Each band's task as a bit, given the bits of the tasks that it needs. It is None if some band fits in none."""
    earlier, valleys = needed & (1 << parts) - 1, needed >> parts << parts
    earlier = np.where(earlier, earlier, 1 << (places * parts).astype(np.int64))
    tasks = np.where(np.bitwise_count(earlier) == 1, earlier, 0)
    for part in range(parts):  # the last valley joins the two ends, as a periodic boundary does
        tasks[earlier == 1 << part | 1 << (part + 1) % parts] = 1 << parts + part % (parts if parts > 2 else 1)
    tasks = np.where(valleys, valleys, tasks)
    return tasks if (np.bitwise_count(tasks) == 1).all() else None


def chain(sweeps: Sequence[Sweep], parts: int) -> Chain:
    """The longest chain that starts at the first launch."""
    limits: dict[int, tuple[int, int]] = {}
    for sweep in sweeps:
        for stream in [each for each in sweep.streams if each.is_written]:
            low, high = _ranges(sweep, stream)
            least, most = limits.get(stream.word, (low.min(), high.max()))
            limits[stream.word] = int(min(least, low.min())), int(max(most, high.max()))
    histories, placed, in_flight = {word: _History(*pair) for word, pair in limits.items()}, [], 0
    for number, sweep in enumerate(sweeps):
        visits = [(x, histories[x.word].cells(*_ranges(sweep, x))) for x in sweep.streams if x.word in histories]
        in_flight += sum([x.high - x.low + abs(x.step) * sweep.height for x in sweep.streams]) * (sweep.bands > 1)
        if any([cells is None for _, cells in visits]) or in_flight > _MOST_IN_FLIGHT:
            break
        places = (np.arange(sweep.bands) + 0.5) / sweep.bands
        needed, times = np.zeros(sweep.bands, np.int64), np.zeros(sweep.bands)
        for stream, cells in visits:
            history, row = histories[stream.word], int(not stream.is_written)
            needed |= np.bitwise_or.reduce(history.tasks[row][cells], axis=1)
            times = np.maximum(times, history.times[row][cells].max(axis=1))
        tasks, times = _tasks(needed, places, parts), np.where(needed, times, places)
        if tasks is None or np.count_nonzero(tasks >> parts) > _MOST_IN_VALLEYS * sweep.bands + 1:
            break
        for stream, cells in visits:
            histories[stream.word].visit(cells, stream.is_written, tasks, times)  # type: ignore[arg-type]
        placed.append((tasks, times, np.stack([np.full(sweep.bands, number), np.arange(sweep.bands)], axis=1)))
    if not placed:
        return Chain(0, ([], []))
    tasks, times, bands = (np.concatenate(each) for each in zip(*placed, strict=True))
    order = np.argsort(times, kind="stable")
    found = [bands[order][tasks[order] == 1 << bit] for bit in range(2 * parts)]
    return Chain(len(placed), ([x for x in found[:parts] if len(x)], [x for x in found[parts:] if len(x)]))

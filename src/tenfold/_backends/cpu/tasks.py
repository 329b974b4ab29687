"""Cutting a launch into tasks. The cuts depend on sizes alone, never on the number of threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tenfold._backends.cpu.lowering import TILE_COLUMNS, TILE_ROWS
from tenfold._backends.cpu.schedule import Scheduled
from tenfold._backends.cpu.sharing import ATOMIC, CHAINED, COLUMNS, INSERTION, RADIX, RANGES, WHOLE
from tenfold._kernels.kernel import Kernel

TASK_WORK = 50_000  # about 5 us: claiming and starting a task then costs 1 or 2%
# A large launch has longer tasks, up to this many times, as long as there are this many. Work on narrow elements is
# done far sooner than its estimate, and a kernel with many accesses is slow to start.
_MOST_STRETCH, _ENOUGH_TASKS = 16, 256
_VECTOR_MULTIPLE = 128  # whole iterations of the widest main loop
_MOST_CHUNKS = 2048
_LONGEST_TASK = 600  # times the usual length, since Ctrl-C is noticed only between tasks
_MOST_STATES = 1 << 18  # bounds the scratch memory of a reduction down columns
_COLUMN_BLOCK, _COLUMN_ROWS = 4096, 64  # the states stay in the first cache, and are merged seldom
_SCANNED_BYTES, _FEWEST_SCANNED_ROWS = 1 << 18, 16  # a chunk stays in the second cache
_FEWEST_SORTED = 511


class Cuts(NamedTuple):
    """One phase's tasks: boxes with these edges."""

    blocks: dict[int, int]  # by axis, the edge of a box
    counts: dict[int, int]  # by axis, the number of boxes
    work: int

    @property
    def tasks(self) -> int:
        return math.prod(self.counts.values())


def _task_work(work: int) -> int:
    return min(max(TASK_WORK, work // _ENOUGH_TASKS), _MOST_STRETCH * TASK_WORK)


def _fill(scheduled: Scheduled, axes: Sequence[int], points: int) -> dict[int, int]:
    """A box of about this many points, with the innermost axes whole first."""
    blocks = {}
    for axis in reversed(axes):
        extent = scheduled.extents[axis]
        # Equal blocks, rather than a last one that is nearly empty.
        block = -(-extent // -(-extent // max(points, 1)))
        multiple = _VECTOR_MULTIPLE if scheduled.schedule.vectorised >> axis & 1 else 1
        blocks[axis] = min(-(-block // multiple) * multiple, extent)
        points //= extent
    return blocks


def _cuts(scheduled: Scheduled, blocks: dict[int, int], work: int) -> Cuts:
    return Cuts(blocks, {axis: -(-scheduled.extents[axis] // block) for axis, block in blocks.items()}, work)


class Division(NamedTuple):
    phases: list[Cuts]
    chunks: int  # states for each row
    row: int  # elements of each thread's scratch memory


def cut(kernel: Kernel, scheduled: Scheduled) -> Division:
    """The tasks of each phase of a launch, and the sizes of its scratch memory."""
    schedule, extents, work, _ = scheduled
    outer, inner = ([axis for axis in schedule.loops if axes >> axis & 1] for axes in (kernel.outer, kernel.inner))
    rows, length = (math.prod([extents[axis] for axis in axes]) for axes in (outer, inner))
    row = max([extents[axis] for axis in schedule.loops if axis not in outer], default=0)
    row = TILE_ROWS if schedule.staged else row
    if schedule.sharing in (INSERTION, RADIX):
        wanted = extents[-1]
        row = 1 + (wanted if schedule.sharing is INSERTION else min(length, max(2 * wanted, _FEWEST_SORTED)))
    if schedule.sharing in (WHOLE, RANGES, INSERTION, RADIX):
        return Division([_cuts(scheduled, _whole_rows(kernel, scheduled, outer), work)], 1, row)
    points = _task_work(work) * rows * length // work
    across = bool(kernel.outer & schedule.vectorised)
    if schedule.sharing is ATOMIC:
        assert kernel.strategy is not None
        blocks = _fill(scheduled, outer, rows) | _fill(scheduled, inner, -(-length // kernel.strategy.groups))
        return Division([_cuts(scheduled, blocks, work)], 1, row)
    if schedule.sharing is CHAINED:
        blocks = _fill(scheduled, outer, _COLUMN_BLOCK if across else 1)
        points = _SCANNED_BYTES // max([value.dtype.itemsize for value in kernel.values if value.op == "scan"])
        points //= math.prod([extent for axis, extent in schedule.unrolled if kernel.outer >> axis & 1])
        blocks |= _fill(scheduled, inner, max(points // math.prod(blocks.values()), _FEWEST_SCANNED_ROWS))
        cuts = _cuts(scheduled, blocks, work)
        return Division([cuts], cuts.counts[inner[0]], math.prod(blocks.values()))
    if schedule.sharing is COLUMNS:
        blocks = _fill(scheduled, outer, max(_COLUMN_BLOCK, points // length))
        least = max(_COLUMN_ROWS, length * rows // _MOST_STATES, length // _MOST_CHUNKS)
        usual = points // math.prod(blocks.values()) + 1
        chunk = _fill(scheduled, inner, min(max(least, usual), usual * _LONGEST_TASK))
    else:
        chunk = _fill(scheduled, inner, max(points, min(length // _MOST_CHUNKS, points * _LONGEST_TASK)))
        blocks = _fill(scheduled, outer, points // length)
    first = _cuts(scheduled, blocks | chunk, work)
    chunks = math.prod([first.counts[axis] for axis in inner])
    second = _cuts(scheduled, _fill(scheduled, outer, TASK_WORK // (4 * chunks)), 4 * chunks * rows)
    return Division([first, second], chunks, row)


def _whole_rows(kernel: Kernel, scheduled: Scheduled, outer: list[int]) -> dict[int, int]:
    _, extents, work, transposed = scheduled
    uncut = {axis: extents[axis] for axis in outer if kernel.ordered >> axis & 1}
    outer = [axis for axis in outer if axis not in uncut]
    points = _task_work(work) * math.prod([extents[axis] for axis in outer]) // work
    if transposed is None:
        return _fill(scheduled, outer, points) | uncut
    tile = _fill(scheduled, outer[-1:], TILE_COLUMNS) | _fill(scheduled, [transposed], TILE_ROWS)
    return _fill(scheduled, outer[:-2], points // math.prod(tile.values())) | tile

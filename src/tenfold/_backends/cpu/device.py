"""The CPU as a device that runs kernels."""

from __future__ import annotations

import functools
import math
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from tenfold._backends.cpu import jit, pool
from tenfold._backends.cpu.codegen import generate
from tenfold._backends.cpu.schedule import Schedule, schedule
from tenfold._backends.cpu.sharing import CHAINED, RANGES
from tenfold._backends.cpu.target import host
from tenfold._backends.cpu.tasks import Cuts, cut
from tenfold._base import buffers, counters
from tenfold._base.dtypes import UINT8
from tenfold._base.options import thread_count
from tenfold._kernels.kernel import Kernel, Launch

MOST_KERNELS = 1024  # each keeps about 0.1 MB
_LARGEST_CACHED = 1 << 23  # bytes of results that their reader might still find in a cache
_MOST_RANGES = 8  # each reads all the indices


class _Variant:
    """A kernel under one schedule. It is compiled when it first runs, so that explaining a plan compiles nothing."""

    def __init__(self, kernel: Kernel, chosen: Schedule) -> None:
        self.module = generate(kernel, chosen, host())

    @functools.cached_property
    def code(self) -> jit.Code:
        counters.count("compilations")
        return jit.load(self.module.text, [f"phase{number}" for number in range(len(self.module.parameters))])


_variant = functools.lru_cache(MOST_KERNELS)(_Variant)


def _round_up(count: int) -> int:
    return -(-count // buffers.ALIGNMENT) * buffers.ALIGNMENT


class _Prepared:
    def __init__(self, launch: Launch) -> None:
        kernel, scheduled = launch.kernel, schedule(launch, host())
        self.launch = launch
        self.sharing = scheduled.schedule.sharing
        self.variant = _variant(kernel, scheduled.schedule)
        self.cuts, chunks, row = cut(kernel, scheduled)
        self.extents = [*scheduled.extents, chunks]
        rows = math.prod([self.extents[axis] for axis in scheduled.schedule.loops if kernel.outer >> axis & 1])
        self.sizes = {"states": _round_up(chunks * rows), "row": _round_up(row), "tasks": self.cuts[0].tasks}
        stored = math.prod(launch.extents) * sum([store.value.dtype.itemsize for store in kernel.stores])
        self.sizes["fits cache"] = int(stored < _LARGEST_CACHED)
        self.state_bytes = self.sizes["states"] * self.variant.module.state_bytes
        self.thread_bytes = self.sizes["row"] * self.variant.module.row_bytes

    def ranges(self, threads: int) -> int:
        """Each element of a scatter's target is written in the same order however many there are."""
        return min(threads, _MOST_RANGES) if self.sharing is RANGES and self.cuts[0].work >= pool.WAKING_WORK else 1

    def argument(self, cuts: Cuts, threads: int, name: str, *where: int) -> int:
        if name in ("extent", "block", "count"):
            by_axis: Any = {"extent": self.extents, "block": cuts.blocks, "count": cuts.counts}[name]
            return int(by_axis[where[0]])
        if not where:
            return self.ranges(threads) if name == "ranges" else self.sizes[name]
        placement = self.launch.placements[where[0]]
        if name == "stride":
            return placement.strides[where[1]]
        return placement.address_word if name == "address" else placement.offset_word

    def scratch_bytes(self, threads: int) -> int:
        return self.state_bytes + self.thread_bytes * min(threads, self.cuts[0].tasks)

    def steps(self, threads: int) -> Iterator[tuple[pool.Step, array[int]]]:
        """Each row of the pool's table, with the arguments that it points to."""
        phases = zip(self.variant.code.addresses, self.variant.module.parameters, self.cuts, strict=True)
        for function, names, cuts in phases:
            arguments = array("q", [self.argument(cuts, threads, *name) for name in names] or [0])
            tasks, work = cuts.tasks * self.ranges(threads), min(cuts.work // cuts.tasks + 1, 1 << 40)
            batch = 1 if self.sharing is CHAINED else tasks
            yield (
                pool.Step(function, pool.address(arguments), tasks, work, self.thread_bytes, self.state_bytes, batch),
                arguments,
            )


class _Table:
    def __init__(self, launches: Sequence[Launch]) -> None:
        self.prepared = [_Prepared(launch) for launch in launches]
        self.schedules = [each.sharing for each in self.prepared]
        self.work = sum([cuts.work for each in self.prepared for cuts in each.cuts])
        self.is_brief = self.work <= pool.SLICE_WORK
        self._by_threads: dict[int, tuple[array[int], int, object]] = {}

    def scratch_bytes(self) -> int:
        threads = thread_count()
        return max([each.scratch_bytes(threads) for each in self.prepared])

    def compile(self) -> None:
        pool.load()
        if (threads := thread_count()) not in self._by_threads:
            steps = [pair for each in self.prepared for pair in each.steps(threads)]
            words = array("q", [word for step, _ in steps for word in step])
            self._by_threads[threads] = words, self.scratch_bytes(), [arguments for _, arguments in steps]

    def run(self, frame: array[int], progress: array[int]) -> None:
        if (threads := thread_count()) not in self._by_threads:
            self.compile()
        words, nbytes, _ = self._by_threads[threads]
        scratch = buffers.empty((nbytes,), UINT8) if nbytes else None
        start = 0 if scratch is None else buffers.address_of(scratch)
        pool.run(words, progress, frame, start, threads, self.work)


class CpuDevice:
    def prepare(self, launches: Sequence[Launch]) -> _Table:
        return _Table(launches)

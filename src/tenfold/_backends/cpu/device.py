"""The CPU as a device that runs kernels."""

from __future__ import annotations

import functools
import math
from array import array
from collections.abc import Sequence
from typing import Any

from tenfold._backends.cpu import jit, pool
from tenfold._backends.cpu.codegen import generate
from tenfold._backends.cpu.schedule import Schedule, schedule
from tenfold._backends.cpu.target import host
from tenfold._backends.cpu.tasks import Cuts, cut
from tenfold._base import buffers, counters
from tenfold._base.dtypes import UINT8
from tenfold._base.options import thread_count
from tenfold._kernels.kernel import Kernel, Launch, members

MOST_KERNELS = 1024  # each keeps about 0.1 MB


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
        self.variant = _variant(kernel, scheduled.schedule)
        self.cuts, chunks = cut(kernel, scheduled)
        self.extents = [*scheduled.extents, chunks]
        looped = sum([1 << axis for axis in scheduled.schedule.loops])
        self.states = _round_up(chunks * math.prod([self.extents[axis] for axis in members(kernel.outer & looped)]))
        self.row = _round_up(max([self.extents[axis] for axis in members(looped & ~kernel.outer)], default=0))
        self.thread_bytes = self.row * self.variant.module.row_bytes
        self.arguments = [
            array("q", [self.argument(cuts, *name) for name in names] or [0])
            for cuts, names in zip(self.cuts, self.variant.module.parameters, strict=True)
        ]

    def argument(self, cuts: Cuts, name: str, *where: int) -> int:
        if name in ("extent", "block", "count"):
            by_axis: Any = {"extent": self.extents, "block": cuts.blocks, "count": cuts.counts}[name]
            return int(by_axis[where[0]])
        if not where:
            return self.states if name == "states" else self.row
        placement = self.launch.placements[where[0]]
        if name == "stride":
            return placement.strides[where[1]]
        return placement.address_word if name == "address" else placement.offset_word

    def scratch_bytes(self, threads: int) -> int:
        return self.states * self.variant.module.state_bytes + self.thread_bytes * min(threads, self.cuts[0].tasks)

    def steps(self) -> list[pool.Step]:
        return [
            pool.Step(
                function,
                pool.address(arguments),
                cuts.tasks,
                min(cuts.work // cuts.tasks + 1, 1 << 40),
                self.thread_bytes,
            )
            for function, arguments, cuts in zip(self.variant.code.addresses, self.arguments, self.cuts, strict=True)
        ]


class _Table:
    def __init__(self, launches: Sequence[Launch]) -> None:
        self.prepared = [_Prepared(launch) for launch in launches]
        self.work = sum([cuts.work for each in self.prepared for cuts in each.cuts])
        self.is_brief = self.work <= pool.SLICE_WORK
        self._scratch: dict[int, int] = {}

    @functools.cached_property
    def words(self) -> array[int]:
        return array("q", [word for each in self.prepared for step in each.steps() for word in step])

    def scratch_bytes(self) -> int:
        threads = thread_count()
        if threads not in self._scratch:
            self._scratch[threads] = max([each.scratch_bytes(threads) for each in self.prepared])
        return self._scratch[threads]

    def run(self, frame: array[int], progress: array[int]) -> None:
        nbytes = self.scratch_bytes()
        scratch = buffers.empty((nbytes,), UINT8) if nbytes else None
        start = 0 if scratch is None else buffers.address_of(scratch)
        pool.run(self.words, progress, frame, start, thread_count(), self.work)


class CpuDevice:
    def prepare(self, launches: Sequence[Launch]) -> _Table:
        return _Table(launches)

"""The CPU as a device that runs kernels."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

from tenfold._backends.cpu import pool
from tenfold._backends.cpu.prepared import prepare
from tenfold._base import buffers
from tenfold._base.dtypes import UINT8, Array
from tenfold._base.options import thread_count
from tenfold._kernels.kernel import Launch

_LARGEST_SPARE_SCRATCH = 1 << 25
_spare_scratch: list[Array] = []


class _Table:
    def __init__(self, launches: Sequence[Launch]) -> None:
        self.bound = list(map(prepare, launches))
        self.prepared = [each.prepared for each in self.bound]
        self.schedules = [each.sharing for each in self.prepared]
        self.work = sum([each.work for each in self.prepared])
        self.is_brief = self.work <= pool.SLICE_WORK
        self._by_threads: dict[int, tuple[array[int], int]] = {}

    def scratch_bytes(self) -> int:
        threads = thread_count()
        return max([each.scratch_bytes(threads) for each in self.prepared])

    def compile(self) -> None:
        pool.load()
        if (threads := thread_count()) not in self._by_threads:
            words = array("q", [word for each in self.bound for word in each.rows(threads)])
            self._by_threads[threads] = words, self.scratch_bytes()

    def run(self, frame: array[int], progress: array[int]) -> None:
        if (threads := thread_count()) not in self._by_threads:
            self.compile()
        words, nbytes = self._by_threads[threads]
        if not nbytes:
            pool.run(words, progress, frame, 0, threads, self.work)
            return
        # It is taken, not shared, since a signal handler may evaluate in the middle of a run.
        scratch = _spare_scratch.pop() if _spare_scratch else None
        if scratch is None or scratch.size < nbytes:
            scratch = buffers.empty((nbytes,), UINT8)
        pool.run(words, progress, frame, buffers.address_of(scratch), threads, self.work)
        if scratch.size <= _LARGEST_SPARE_SCRATCH and not _spare_scratch:
            _spare_scratch.append(scratch)


class CpuDevice:
    def prepare(self, launches: Sequence[Launch]) -> _Table:
        return _Table(launches)

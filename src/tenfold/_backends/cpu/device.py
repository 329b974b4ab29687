"""The CPU as a device that runs kernels."""

from __future__ import annotations

import contextlib
from array import array
from collections.abc import Callable, Sequence

from tenfold._backends.cpu import pool
from tenfold._backends.cpu.prepared import prepare
from tenfold._backends.cpu.target import host
from tenfold._base import buffers
from tenfold._base.devices import CPU
from tenfold._base.dtypes import UINT8, Array
from tenfold._base.options import thread_count
from tenfold._kernels.kernel import Launch

_LARGEST_SPARE_SCRATCH = 1 << 25
_spare_scratch: list[Array] = []


class _Table:
    """Some launches as a table for the thread pool, which runs them in one native call."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.bound = list(map(prepare, launches))
        self.prepared = [each.prepared for each in self.bound]
        self.schedules = [each.sharing for each in self.prepared]
        self.work = sum([each.work for each in self.prepared])
        self.is_brief = self.work <= pool.SLICE_WORK
        self._by_threads: dict[int, tuple[array[int], int]] = {}
        # By thread count: the table of only the first launches, and where each launch's rows end in it.
        self._begun: dict[int, tuple[array[int], list[int]]] = {}

    def scratch_bytes(self) -> int:
        threads = thread_count()
        return max([each.scratch_bytes(threads) for each in self.prepared])

    def compile(self, count: int | None = None) -> None:
        pool.load()
        self._rows(thread_count(), count)

    def _rows(self, threads: int, count: int | None = None) -> tuple[array[int], int]:
        """The pool's table for the first `count` launches, or for all, and its bytes of scratch memory."""
        if count is not None and count < len(self.bound):
            words, done = self._begun.setdefault(threads, (array("q"), []))
            while len(done) < count:
                words.extend(self.bound[len(done)].rows(threads))
                done.append(len(words))
            return words[: done[count - 1]], self.prepared[count - 1].scratch_bytes(threads)
        if threads not in self._by_threads:
            words = array("q", [word for each in self.bound for word in each.rows(threads)])
            self._by_threads[threads] = words, self.scratch_bytes()
        return self._by_threads[threads]

    def prepared_call(self, frame: array[int], scratch: int, is_brief: bool = False) -> Callable[[], None]:
        threads = thread_count()
        return pool.prepared_call(self._rows(threads)[0], frame, scratch, threads, self.work, is_brief)

    def run(self, frame: array[int], progress: array[int], count: int | None = None) -> None:
        threads = thread_count()
        words, nbytes = self._rows(threads, count)
        steps = len(words) // len(pool.TableRow._fields)
        if not nbytes:
            pool.run(words, steps, progress, frame, 0, threads, self.work)
            return
        scratch = None
        # The spare memory is taken out of the list, since another thread or a signal handler may run meanwhile.
        with contextlib.suppress(IndexError):
            scratch = _spare_scratch.pop()
        if scratch is None or scratch.size < nbytes:
            scratch = buffers.empty((nbytes,), UINT8)
        pool.run(words, steps, progress, frame, buffers.address_of(scratch), threads, self.work)
        if scratch.size <= _LARGEST_SPARE_SCRATCH and not _spare_scratch:
            _spare_scratch.append(scratch)


class CpuDevice:
    device = CPU

    def __init__(self) -> None:
        host()  # it loads LLVM, which a profile should not take for planning

    def prepare(self, launches: Sequence[Launch]) -> _Table:
        return _Table(launches)

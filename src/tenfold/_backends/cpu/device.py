"""The CPU as a device that runs kernels."""

from __future__ import annotations

import contextlib
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenfold._backends.cpu import allocator, jit, pool
from tenfold._backends.cpu.prepared import BoundLaunch
from tenfold._backends.cpu.target import host
from tenfold._backends.estimates import SMALLEST_CHAINED
from tenfold._base import buffers
from tenfold._base.devices import CPU
from tenfold._base.dtypes import UINT8, Array
from tenfold._base.errors import NativeCodeError
from tenfold._base.options import thread_count
from tenfold._kernels.kernel import Launch

_MOST_CHAINED = 4  # tables for one plan; with ever new offsets, making them would cost more than it saves
_LARGEST_SPARE_SCRATCH = 1 << 25
_spare_scratch: list[Array] = []


def run_with_scratch(
    table: array[int], steps: int, cursor: array[int], frame: array[int], nbytes: int, threads: int, work: int
) -> None:
    """`pool.run`, with this much scratch memory."""
    if not nbytes:
        pool.run(table, steps, cursor, frame, 0, threads, work)
        return
    scratch = None
    # The spare memory is taken out of the list, since another thread or a signal handler may run meanwhile.
    with contextlib.suppress(IndexError):
        scratch = _spare_scratch.pop()
    if scratch is None or scratch.size < nbytes:
        scratch = buffers.empty((nbytes,), UINT8)
    pool.run(table, steps, cursor, frame, buffers.address_of(scratch), threads, work)
    if scratch.size <= _LARGEST_SPARE_SCRATCH and not _spare_scratch:
        _spare_scratch.append(scratch)


class _Table:
    """Some launches as a table for the thread pool, which runs them in one native call."""

    def __init__(self, launches: Sequence[Launch], hosts: Mapping[int, tuple[int, int]]) -> None:
        self._hosts = hosts
        self.bound = list(map(BoundLaunch, launches))
        self.prepared = [each.prepared for each in self.bound]
        self.schedules = [each.sharing for each in self.prepared]
        self.work = sum([each.work for each in self.prepared])
        self.is_brief = self.work <= pool.SLICE_WORK
        self._by_threads: dict[int, tuple[array[int], int]] = {}
        # By thread count: the table of only the first launches, and where each launch's rows end in it.
        self._begun: dict[int, tuple[array[int], list[int]]] = {}
        large = [x.band_axis is not None and x.stored_bytes >= SMALLEST_CHAINED for x in self.prepared]
        self._may_chain = sum(large) > 1
        self._chained: dict[tuple[int, ...], Any] = {}  # by the number of threads and the offsets

    def scratch_bytes(self) -> int:
        threads = thread_count()
        return max([each.scratch_bytes(threads) for each in set(self.prepared)])

    def _whole(self, threads: int, frame: array[int]) -> tuple[array[int], int]:
        """As `_rows` for all the launches, with large ones in chains. Those depend on the frame's offsets."""
        words, nbytes = self._rows(threads)
        if not self._may_chain:
            return words, nbytes
        key = (threads, *[frame[placement.offset_word] for each in self.bound for placement in each.launch.placements])
        if key not in self._chained and len(self._chained) < _MOST_CHAINED:
            from tenfold._backends.cpu.chains import ChainedTable

            self._chained.setdefault(key, ChainedTable(self.bound, threads, frame, self._hosts))
        return self._chained[key].words if key in self._chained else words, nbytes

    def compile(self, count: int | None = None) -> None:
        """Compile ahead of a run. If the whole table fails, it is that run which raises, before it writes anything.

        A run that has overwritten its inputs may compile for the next one, and an error would have NumPy repeat it.
        """
        try:
            self._rows(thread_count(), count)
        except NativeCodeError:
            if count is not None:  # these launches run one by one, so the first must not begin
                raise

    def units(self) -> list[jit.Unit]:
        own = [unit for each in dict.fromkeys(self.prepared) for unit in (each.variant, *each.routines.values())]
        return [pool.UNIT, allocator.UNIT, *own]

    def _rows(self, threads: int, count: int | None = None) -> tuple[array[int], int]:
        """The pool's table for the first `count` launches, or for all, and its bytes of scratch memory."""
        if count is not None and count < len(self.bound):
            words, done = self._begun.setdefault(threads, (array("q"), []))
            pool.load()
            while len(done) < count:
                words.extend(self.bound[len(done)].rows(threads))
                done.append(len(words))
            return words[: done[count - 1]], self.prepared[count - 1].scratch_bytes(threads)
        if threads not in self._by_threads:
            jit.load_all(self.units())
            words = array("q", [word for each in self.bound for word in each.rows(threads)])
            self._by_threads[threads] = words, self.scratch_bytes()
        return self._by_threads[threads]

    def prepared_call(self, frame: array[int], scratch: int, is_brief: bool = False) -> Callable[[], None]:
        threads = thread_count()
        return pool.prepared_call(self._whole(threads, frame)[0], frame, scratch, threads, self.work, is_brief)

    def run(self, frame: array[int], progress: array[int], count: int | None = None) -> None:
        threads = thread_count()
        words, nbytes = self._whole(threads, frame) if count is None else self._rows(threads, count)
        steps = len(words) // len(pool.TableRow._fields)
        run_with_scratch(words, steps, progress, frame, nbytes, threads, self.work)


class CpuDevice:
    device = CPU

    def __init__(self) -> None:
        host()  # it loads LLVM, which a profile should not take for planning

    def prepare(self, launches: Sequence[Launch], hosts: Mapping[int, tuple[int, int]] = {}) -> _Table:
        return _Table(launches, hosts)

    def load(self, executables: Sequence[Any]) -> None:
        jit.load_all([unit for each in executables if each for unit in each.units()])

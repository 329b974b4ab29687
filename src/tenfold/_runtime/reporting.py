"""Runs of a routine that report floating-point errors, and keep no memory between them.

Launches begin with a coarse watch. Those that meet an infinity or a NaN get a precise one, and the run is repeated.
Launches that cannot be repeated are precise from the start.
"""

from __future__ import annotations

import itertools
import sys
import time
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfold._backends.attribution import shares_of
from tenfold._backends.cpu.allocator import owned, recycled
from tenfold._backends.findings import PATIENCE, Findings, repeatable_launches
from tenfold._backends.protocol import Executable
from tenfold._backends.running import Fitted, Run
from tenfold._base import counters, telemetry
from tenfold._base.buffers import SMALLEST_POOLED, address_of
from tenfold._base.dtypes import UINT8, Array
from tenfold._base.locks import lock
from tenfold._base.options import all_settings
from tenfold._base.profiles import Batch, Piece
from tenfold._base.source import caller
from tenfold._graph.node import Node
from tenfold._planner.packing import aligned, pack
from tenfold._planner.program import Instance

ARENA_BYTES = 1 << 23  # small temporaries share an arena, and take at most half of it

# A profile times a routine's launches one by one in one run of this many, and in any run that follows a long one. The
# other runs are one call, whose time the launches share as they last did.
_RUNS_A_SPLIT, _LONG_SECONDS_A_LAUNCH = 64, 1e-3

# This equals no real settings, so the next run compiles again. Compiling during this run could lose its results to an
# interruption.
_STALE: tuple[Mapping[str, Any], Mapping[str, Any]] = {}, {}

# The idle arena, if any. A run takes it out of the list, since another thread or a signal handler may run too.
_arenas: list[Array] = []
_profiles = counters.active.get


class Outputs(NamedTuple):
    """A routine's results, by number."""

    nodes: Sequence[Node]
    words: list[int]  # the frame's word for each result
    in_place: dict[int, int]  # a result, to the number of the slot whose memory it takes
    copies: dict[int, int]  # a result, to the equal one that is computed


class _Part(NamedTuple):
    """Launches that run in one call."""

    first: int
    executable: Executable


class _Timings:
    """What a profile knows of one part's launches."""

    def __init__(self, pieces: list[Piece]) -> None:
        self.batch = Batch(pieces)
        self.splits = self.whole_runs = 0  # runs that were timed by launch, and how many more are to be timed whole


class ReportingRun:
    """The frame, report and prepared calls of a routine. They are reused, but serve only one run at a time."""

    def __init__(
        self,
        fitted: Fitted,
        instance: Instance,
        findings: Findings,
        *,
        slots: Sequence[Node],
        outputs: Outputs,
        is_brief: bool,
    ) -> None:
        binding = fitted.binding
        self._fitted, self._findings, self._outputs, self._is_brief = fitted, findings, outputs, is_brief
        self._run = Run.without_arrays(fitted, instance, slots)
        self._arrays, self._numbers = self._run.slot_inputs(slots)
        self._frame, self._has_checks = self._run.frame, bool(binding.checks)
        self._report, self._clean = array("B", bytes(findings.size)), bytes(findings.size)
        self._flags = self._report.tobytes
        self._frame.extend([self._report.buffer_info()[0] + each.start for each in findings.watched])
        self._last: tuple[bytes, set[int], Sequence[tuple[Node, str]]] = self._clean, set(), ()
        self._precise: set[int] = set()
        self._quiet_runs = 0
        self._results = [
            (number, word, np.empty if node.nbytes < SMALLEST_POOLED else recycled, node.shape, node.dtype)
            for number, (node, word) in enumerate(zip(outputs.nodes, outputs.words, strict=True))
            if number not in outputs.copies
        ]
        own, self._overlays = pack(binding.stretches[0], outputs.words, not binding.overwrites_inputs)
        self._in_arena: list[tuple[int, int]] = []
        self._blocks: list[tuple[int, tuple[int]]] = []
        self._scratch_start = 0
        for buffer in reversed(own):
            if self._scratch_start + buffer.nbytes <= ARENA_BYTES // 2:
                self._in_arena.append((buffer.word, self._scratch_start))
                self._scratch_start += aligned(buffer.nbytes)
            else:
                self._blocks.append((buffer.word, (buffer.nbytes,)))
        self._compile()

    def _compile(self) -> None:
        """Compile for the present settings and watches, in two parts: the repeatable launches, and the rest."""
        (launches,) = self._findings.launches_by_stretch(self._precise)
        split = repeatable_launches(self._fitted.binding, self._outputs.words)
        hosts = {word: (host, offset) for word, host, offset in self._overlays}
        with lock, counters.timed(counters.PLANNING, "prepare a routine", shares_of(self._run.instance.nodes)):
            self._parts = [
                _Part(first, self._fitted.device.prepare(part, hosts)) if part else None
                for first, part in ((0, launches[:split]), (split, launches[split:]))
            ]
            executables = [part.executable for part in self._parts if part]
            self._fitted.device.load(executables)
            for executable in executables:
                executable.compile()
            self._arena_bytes = self._scratch_start + max([each.scratch_bytes() for each in executables])
        self._settings = all_settings()
        self._timings: list[_Timings | None] = [None, None]
        self._move_to(0)

    def _move_to(self, arena: int) -> None:
        """Point the frame and the calls at an arena with this address."""
        self._arena = arena
        for word, offset in self._in_arena:
            self._frame[word] = arena + offset
        self._calls: list[Callable[[], None] | None] = [
            part and part.executable.prepared_call(self._frame, arena + self._scratch_start, self._is_brief)
            for part in self._parts
        ]

    def _take_arena(self) -> Array:
        try:
            arena = _arenas.pop() if self._arena_bytes <= ARENA_BYTES else recycled((self._arena_bytes,), UINT8)
        except IndexError:
            arena = recycled((ARENA_BYTES,), UINT8)
        if address_of(arena) != self._arena:
            self._move_to(address_of(arena))
        return arena

    def run(
        self, values: Sequence[Any], destinations: Mapping[int, Array]
    ) -> tuple[list[Array], Sequence[tuple[Node, str]]]:
        """Give the results and their errors. After an exception, this object must not be used again."""
        if self._settings != all_settings():
            self._compile()
        frame, outputs = self._frame, self._outputs
        for number, word in self._arrays:
            frame[word] = address_of(values[number])
        for number, memory in self._numbers:
            memory[()] = values[number]
        # A bad index must leave the caller's memory alone.
        given = {} if self._has_checks else destinations
        if outputs.in_place:
            given = {**{number: values[slot] for number, slot in outputs.in_place.items()}, **given}
        results = []
        for number, word, make, shape, dtype in self._results:
            results.append(made := given[number] if number in given else make(shape, dtype))
            frame[word] = address_of(made)
        arena, blocks = self._take_arena() if self._arena_bytes else None, []
        for word, shape in self._blocks:
            blocks.append(block := recycled(shape, UINT8))
            frame[word] = address_of(block)
        for word, host, offset in self._overlays:
            frame[word] = frame[host] + offset
        is_observed = _profiles() or (telemetry.API in sys.modules and telemetry.tracer() is not None)
        if call := self._calls[0]:
            self._run_observed(0) if is_observed else call()
            if self._has_checks:
                self._run.raise_bad_index()
            if self._flags() != self._clean:
                self._repeat_precisely(bool(is_observed))
        if call := self._calls[1]:
            self._run_observed(1) if is_observed else call()
        if arena is not None and not _arenas and self._arena_bytes <= ARENA_BYTES:
            _arenas.append(arena)
        if outputs.copies or (self._has_checks and destinations):
            self._copy(results, destinations)
        return results, self._errors() if self._precise or self._flags() != self._clean else ()

    def _copy(self, results: list[Array], destinations: Mapping[int, Array]) -> None:
        copies = self._outputs.copies
        for number in sorted(copies):
            node = self._outputs.nodes[number]
            results.insert(number, destinations[number] if number in destinations else owned(node.shape, node.dtype))
        for number, original in copies.items():
            results[number][...] = results[original]
        for number, destination in destinations.items():
            if results[number] is not destination:
                destination[...], results[number] = results[number], destination

    def _run_observed(self, which: int) -> None:
        timings = self._timings[which] or self._new_timings(which)
        if telemetry.API not in sys.modules:
            return self._run_timed(which, timings)
        with telemetry.span("execute", launches=len(timings.batch.pieces), bytes=self._fitted.buffer_bytes):
            self._run_timed(which, timings)

    def _new_timings(self, which: int) -> _Timings:
        part = self._parts[which]
        assert part is not None
        labels = self._run.labels(self._fitted.binding.stretches[0])[part.first :][: len(part.executable.schedules)]
        pieces = [Piece(name, counters.by_line(shares or {caller(): 1}), size, 1.0) for name, shares, size in labels]
        timings = self._timings[which] = _Timings(pieces)
        return timings

    def _run_timed(self, which: int, timings: _Timings) -> None:
        part, call, pieces = self._parts[which], self._calls[which], timings.batch.pieces
        assert part is not None and call is not None
        start = time.perf_counter()
        if timings.whole_runs or len(pieces) == 1:
            call()
            timings.whole_runs -= bool(timings.whole_runs)
            return counters.count_launches(timings.batch, start, time.perf_counter() - start)
        progress, times = array("q", (0, 0)), [start]
        for done in range(1, len(pieces) + 1):
            part.executable.run(self._frame, progress, done)
            times.append(time.perf_counter())
        seconds = max(times[-1] - start, 1e-9)
        fractions = [(end - begin) / seconds for begin, end in itertools.pairwise(times)]
        timings.batch = Batch([Piece(*piece[:3], x) for piece, x in zip(pieces, fractions, strict=True)])
        timings.splits += 1
        if timings.splits > 1 and seconds < _LONG_SECONDS_A_LAUNCH * len(pieces):  # the first run warms the caches
            timings.whole_runs = _RUNS_A_SPLIT - 1
        counters.count_launches(timings.batch, start, seconds)

    def _read_report(self) -> tuple[set[int], Sequence[tuple[Node, str]]]:
        """The suspects and errors in the report. They are cached, since data with NaNs gives the same one every run."""
        if (report := self._flags()) != self._last[0]:
            self._last = (
                report,
                self._findings.suspects(report),
                self._findings.errors(report, self._run.instance.entry_ids),
            )
        return self._last[1:]

    def _repeat_precisely(self, is_observed: bool) -> None:
        if (suspects := self._read_report()[0]) <= self._precise:
            return
        arena, self._precise = self._arena, self._precise | suspects
        self._compile()
        self._move_to(arena)
        call = self._calls[0]
        assert call is not None
        self._run_observed(0) if is_observed else call()

    def _errors(self) -> Sequence[tuple[Node, str]]:
        """This run's errors. It also clears the report, and chooses the watches for the next run."""
        suspects, errors = self._read_report()
        if not suspects <= self._precise:
            self._precise, self._settings = self._precise | suspects, _STALE
        memoryview(self._report)[:] = self._clean
        self._quiet_runs = 0 if suspects or not self._precise else self._quiet_runs + 1
        if self._quiet_runs == PATIENCE:
            self._precise, self._quiet_runs, self._settings = set(), 0, _STALE
        return errors

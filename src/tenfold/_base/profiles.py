"""Profiles as users see them."""

from __future__ import annotations

import os
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

MOST_EVENTS = 100_000
_EXIT_SECONDS = 1e-5  # what an exit from native code counts for when lines are ranked
_MOST_BATCHES = 256  # whose totals wait to be shared
_MOST_PRINTED = 40  # lines
_COUNTERS = ("launches", "numpy_steps", "compilations", "plans", "bytes_allocated", "bytes_transferred")
_COMPILER_COUNTERS = ("regions", "exits")


class Line:
    """What one source line cost. Times are in seconds."""

    def __init__(self, source: str) -> None:
        self.source = source  # "file:line"
        self.planning = self.compiling = self.running = 0.0
        self.bytes_moved = 0
        self.evaluations: Counter[str] = Counter()  # the evaluations that the line forced, by cause
        self.numpy_steps: Counter[str] = Counter()  # by operation
        self.is_native = False  # whether it is part of a compiled region that ran
        self.exits: Counter[str] = Counter()  # from native code to Python, by reason
        self.notes: set[str] = set()

    @property
    def seconds(self) -> float:
        return self.planning + self.compiling + self.running

    def __repr__(self) -> str:
        notes = ["native"] * self.is_native
        notes += [f"left native code {times:,} x: {reason}" for reason, times in self.exits.most_common()]
        notes += [
            f"{title} {', '.join([f'{name} x {times:,}' for name, times in counts.most_common()])}"
            for title, counts in (("evaluated for", self.evaluations), ("NumPy ran", self.numpy_steps))
            if counts
        ]
        # A line that is native needs no trace, so why it has none is beside the point.
        notes += sorted([note for note in self.notes if not (self.is_native and note.startswith("this is not fused"))])
        times = "".join([f"{seconds * 1e3:>11.3f}" for seconds in (self.planning, self.compiling, self.running)])
        return f"{times}{self.bytes_moved:>17,}  {self.source}  {'; '.join(notes)}".rstrip()


class Piece(NamedTuple):
    """One event of a `Batch`."""

    name: str
    shares: Mapping[str, float]  # the share of each "file:line"
    nbytes: int
    fraction: float  # of the batch's time


class Batch:
    """Work that runs many times and is timed as one. A run only adds to its totals, which its lines share later."""

    def __init__(self, pieces: Sequence[Piece], native: Mapping[str, set[str]] | None = None) -> None:
        self.pieces = pieces
        self.native = {} if native is None else native  # the lines of a region, with their notes


class _Thread(threading.local):
    """Keeps each thread's number, since asking for it is a system call."""

    def __init__(self) -> None:
        self.number = threading.get_native_id()


_thread = _Thread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_thread.__init__)  # type: ignore[misc]


def _rank(line: Line) -> tuple[float, str, int]:
    """The sort key of a line: costliest first, and then by file and line number."""
    file, _, number = line.source.rpartition(":")
    seconds = line.seconds + _EXIT_SECONDS * line.exits.total()
    return -seconds, file, int(number) if number.isdigit() else 0


class Profile:
    """The work done inside a `with ten.profile()` block."""

    def __init__(self) -> None:
        self.launches = 0
        self.numpy_steps = 0
        self.compilations = 0
        self.plans = 0
        self.regions = 0  # runs of compiled loops and functions
        self.exits = 0  # times that such a run left for Python before its end
        self.bytes_allocated = 0
        self.bytes_transferred = 0  # between the host and a GPU
        self.shards = 0  # shards that this process ran
        self.bytes_read = self.bytes_written = 0  # of files and spills, by this process
        self._lines: dict[str, Line] = {}
        self._events: list[tuple[Any, ...]] = []
        self._dropped_events = 0
        self._room = MOST_EVENTS  # for more events
        self._totals: dict[Batch, list[Any]] = {}  # the runs and the seconds that no line has been charged with yet
        self._regions: dict[int, Batch] = {}  # by the id of each one's `native`, which it keeps alive
        self._thread, self._beside = _thread.number, 0.0  # its own thread, and the seconds that others spent meanwhile
        self._start = time.perf_counter()
        self._end: float | None = None

    @property
    def lines(self) -> list[Line]:
        """The costliest first."""
        self._share_totals()
        return sorted(self._lines.values(), key=_rank)

    @property
    def seconds(self) -> float:
        """How long the block took, or has taken so far."""
        return (self._end or time.perf_counter()) - self._start

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a trace in Chrome's format, for Perfetto or chrome://tracing."""
        import json  # few programs get here

        events = [
            {"name": name, "cat": stage, "ph": "X", "ts": (start - self._start) * 1e6, "dur": seconds * 1e6}
            | {"pid": os.getpid(), "tid": thread, "args": {"lines": lines, "bytes": nbytes}}
            for stage, name, start, seconds, thread, lines, nbytes in self._single_events()
        ]
        trace = {"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"dropped": self._dropped_events}}
        with open(path, "w", encoding="utf-8") as file:
            json.dump(trace, file)

    def __repr__(self) -> str:
        lines = self.lines
        outside = max(self.seconds + self._beside - sum([line.seconds for line in lines]), 0)
        rows = [
            ", ".join(
                [f"{name} {getattr(self, name):,}" for name in _COUNTERS + _COMPILER_COUNTERS * bool(self.regions)]
            )
        ]
        rows += [f"{self.seconds * 1e3:.3f} ms, of which {outside * 1e3:.3f} in Python and recording"]
        if lines:
            rows += [f"{'plan ms':>11}{'compile ms':>11}{'run ms':>11}{'bytes moved':>17}  line"]
            rows += map(repr, lines[:_MOST_PRINTED])
        if len(lines) > _MOST_PRINTED:
            rows += [f"and {len(lines) - _MOST_PRINTED} cheaper lines, which are in .lines"]
        return "\n".join(rows)

    def _stop(self) -> None:
        self._end = time.perf_counter()
        self._share_totals()

    def _single_events(self) -> Iterator[tuple[Any, ...]]:
        for event in self._events:
            if type(event[0]) is not Batch:
                yield event
                continue
            batch, start, seconds, thread = event
            for name, shares, nbytes, fraction in batch.pieces:
                yield "running", name, start, seconds * fraction, thread, list(shares), nbytes
                start += seconds * fraction

    def _share_totals(self) -> None:
        while self._totals:
            batch, (runs, seconds) = self._totals.popitem()
            for _, shares, nbytes, fraction in batch.pieces:
                for source, share in shares.items():
                    line = self._line(source)
                    line.running += seconds * fraction * share
                    line.bytes_moved += runs * round(nbytes * share)
            for source, notes in batch.native.items():
                line = self._line(source)
                line.is_native, line.notes = True, line.notes | notes

    def _record_batch(self, batch: Batch, start: float, seconds: float) -> None:
        if (totals := self._totals.get(batch)) is None:
            if len(self._totals) >= _MOST_BATCHES:
                self._share_totals()
            totals = self._totals[batch] = [0, 0.0]
        totals[0] += 1
        totals[1] += seconds
        if self._room >= (count := len(batch.pieces)):
            self._room -= count
            self._events.append((batch, start, seconds, _thread.number))
        else:
            self._dropped_events += count

    def _line(self, source: str) -> Line:
        return self._lines.get(source) or self._lines.setdefault(source, Line(source))

    def _record(
        self, stage: str, name: str, shares: Mapping[str, float], start: float, seconds: float, own: float, nbytes: int
    ) -> None:
        """Record an event and charge it to its lines. `own` is its seconds less those of nested events."""
        self._beside += own * (_thread.number != self._thread)
        for source, share in shares.items():
            line = self._line(source)
            setattr(line, stage, getattr(line, stage) + own * share)
            line.bytes_moved += round(nbytes * share)
        if self._room > 0:
            self._room -= 1
            self._events.append((stage, name, start, seconds, _thread.number, list(shares), nbytes))
        else:
            self._dropped_events += 1

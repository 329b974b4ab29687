"""What `profile` counts and times. Every stage reports here."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import CodeType
from typing import Any, TypeAlias

from tenfold._base.profiles import Batch, Piece, Profile
from tenfold._base.source import LIBRARIES, Source, caller, describe

PLANNING, COMPILING, RUNNING = "planning", "compiling", "running"

Shares: TypeAlias = Mapping[Any, float]  # the weight of each line in some work, by its `Source` or its "file:line"

NOTHING = contextlib.nullcontext()  # stands in for a timed block or a span when nobody is observing
_CAUSES = {
    "__array__": "conversion to an ndarray",
    "export": "conversion to an ndarray",
    "__array_function__": "a call to NumPy",
    "__array_ufunc__": "a call to NumPy",
    "__getitem__": "indexing",
    "__setitem__": "assignment",
}


class _Timing:
    """A `timed` block that is in progress."""

    def __init__(self, shares: Shares) -> None:
        self.shares = shares
        self.inner = 0.0  # seconds that nested work has accounted for


active: ContextVar[tuple[Profile, ...]] = ContextVar("tenfold profiles", default=())
_timing: ContextVar[_Timing | None] = ContextVar("tenfold timing", default=None)


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Count and time what this thread or task evaluates inside the block. Blocks may nest."""
    counts = Profile()
    token = active.set((*active.get(), counts))
    try:
        yield counts
    finally:
        active.reset(token)
        counts._stop()


def count(name: str, amount: int = 1) -> None:
    for counts in active.get():
        setattr(counts, name, getattr(counts, name) + amount)


def count_numpy_step(name: str, source: Source | None, nbytes: int = 0) -> None:
    for counts in active.get():
        counts.numpy_steps += 1
        counts.bytes_allocated += nbytes
        counts._line(describe(source)).numpy_steps[name] += 1


def count_region(source: str, lines: Mapping[str, set[str]], start: float, seconds: float) -> None:
    """Count one run of compiled code. `lines` maps each line that it covers to notes on what is left to Python."""
    for counts in active.get():
        counts.regions += 1
        if (batch := counts._regions.get(id(lines))) is None:
            batch = counts._regions[id(lines)] = Batch([Piece("region", {source: 1}, 0, 1.0)], lines)
        counts._record_batch(batch, start, seconds)


def count_launches(batch: Batch, start: float, seconds: float) -> None:
    """Count launches that ran in one call."""
    for counts in active.get():
        counts.launches += len(batch.pieces)
        counts._record_batch(batch, start, seconds)
    if outer := _timing.get():
        outer.inner += seconds


def by_line(shares: Shares) -> dict[str, float]:
    """The share of each "file:line". They add up to 1."""
    total, lines = sum(shares.values()), dict[str, float]()
    for source, weight in shares.items():
        line = describe(source)
        lines[line] = lines.get(line, 0) + weight / total
    return lines


def count_exit(source: str, reason: str) -> None:
    for counts in active.get():
        counts.exits += 1
        counts._line(source).exits[reason] += 1


def note(text: str, source: Source | tuple[CodeType, int] | str | None) -> None:
    for counts in active.get():
        counts._line(describe(source)).notes.add(text)


def count_evaluation(cause: str | None = None) -> None:
    """Count an evaluation at the user's line. The default cause is the call by which that line entered tenfold."""
    if not active.get():
        return
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_back.f_code.co_filename.startswith(LIBRARIES):
        frame = frame.f_back
    name = frame.f_code.co_name
    cause = cause or _CAUSES.get(
        name, f"{name.strip('_')}()" if "<locals>" not in frame.f_code.co_qualname else "a call"
    )
    for counts in active.get():
        counts._line(describe(caller())).evaluations[cause] += 1


def timed(stage: str, name: str, shares: Shares | None = None, nbytes: int = 0) -> AbstractContextManager[None]:
    """Charge the block's time to the lines in `shares`.

    The default is the lines of the enclosing block, or else the user's present line.
    """
    return _timed(stage, name, shares, nbytes) if active.get() else NOTHING


@contextlib.contextmanager
def _timed(stage: str, name: str, shares: Shares | None, nbytes: int) -> Iterator[None]:
    outer = _timing.get()
    own = _Timing(shares or (outer.shares if outer else {caller(3): 1}))
    token, start = _timing.set(own), time.perf_counter()
    try:
        yield
    finally:
        seconds = time.perf_counter() - start
        _timing.reset(token)
        lines = by_line(own.shares)
        for counts in active.get():
            counts._record(stage, name, lines, start, seconds, seconds - own.inner, nbytes)
        if outer:
            outer.inner += time.perf_counter() - start

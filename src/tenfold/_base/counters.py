"""What `profile` counts. Every stage reports here."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar

from tenfold._base.source import Source, describe

_NAMES = ("launches", "numpy_steps", "compilations", "plans", "bytes_allocated")


class Profile:
    """Counts of the work done inside a `with ten.profile()` block."""

    def __init__(self) -> None:
        self.launches = 0
        self.numpy_steps = 0
        self.compilations = 0
        self.plans = 0
        self.bytes_allocated = 0
        self._steps: Counter[tuple[str, Source | None]] = Counter()

    def __repr__(self) -> str:
        lines = [f"{name:<16}{getattr(self, name):>15,}" for name in _NAMES]
        by_line: Counter[str] = Counter()
        for (name, source), times in self._steps.items():
            by_line[f"{name} at {describe(source)}"] += times
        if by_line:
            lines += ["run by NumPy:", *(f"{times:>8,} x {step}" for step, times in by_line.most_common())]
        return "\n".join(lines)


active: ContextVar[tuple[Profile, ...]] = ContextVar("tenfold profiles", default=())


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Count what this thread or task evaluates inside the block. Blocks may nest."""
    counts = Profile()
    token = active.set((*active.get(), counts))
    try:
        yield counts
    finally:
        active.reset(token)


def count(name: str, amount: int = 1) -> None:
    for counts in active.get():
        setattr(counts, name, getattr(counts, name) + amount)


def count_numpy_step(name: str, source: Source | None, nbytes: int = 0) -> None:
    for counts in active.get():
        counts.numpy_steps += 1
        counts.bytes_allocated += nbytes
        counts._steps[name, source] += 1

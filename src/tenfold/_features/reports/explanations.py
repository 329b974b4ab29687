"""What `explain` gives for a function, as records and as text."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

from tenfold._features.reports.advice import advice_for
from tenfold._runtime.explanations import Plan, Step

LOOP = "a loop"  # the name of a region that is not a whole function


@dataclass(frozen=True)
class Region:
    """A loop or a whole function, and what the compiler would make of it."""

    source: str  # the "file:line" at which it starts
    name: str  # `LOOP`, or the function's name
    is_native: bool | None  # None if that cannot be known without running
    reason: str = ""  # why it is not native, or not known to be
    loops: tuple[str, ...] = ()  # the "file:line" of each native loop in it
    helpers: tuple[str, ...] = ()  # the names of the functions that are compiled into it
    left_to_python: tuple[tuple[str, str], ...] = ()  # each is a "file:line" and what Python does there

    def _lines(self) -> list[str]:
        verdict = {True: "native", False: "not native", None: "not known"}[self.is_native]
        name = self.name if self.name == LOOP else f"function {self.name}"
        lines = [f"{name} at {self.source}: {verdict}" + f", since {self.reason}" * bool(self.reason)]
        lines += [f"native loop at {each}" for each in self.loops if each != self.source]
        lines += [f"with the helpers {', '.join(self.helpers)}"] * bool(self.helpers)
        lines += [f"{line}: {what}" for line, what in self.left_to_python]
        advice = advice_for(self.reason) if self.is_native is False else ""
        return lines + [f"Change: {advice}"] * bool(advice)


@dataclass(frozen=True)
class Trace:
    """Statements on large arrays that would run as one plan."""

    source: str  # the "file:line" of the first
    plan: Plan
    is_in_loop: bool  # whether it runs at each turn of a loop
    is_put_off: bool  # whether NumPy runs the statements until they have cost as much as compiling would

    def _lines(self) -> list[str]:
        when = ", at each turn" * self.is_in_loop + ", once they have run often enough to pay" * self.is_put_off
        return [f"statements from {self.source}{when}", *repr(self.plan).splitlines()]


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `fuse` would do with one call of a function."""

    name: str
    regions: tuple[Region, ...] = ()
    traces: tuple[Trace, ...] = ()
    notes: tuple[str, ...] = ()  # what else is left to Python and NumPy, and why
    unknowns: tuple[str, ...] = ()  # what only running could tell

    @property
    def kernels(self) -> list[Step]:
        return [kernel for trace in self.traces for kernel in trace.plan.kernels]

    def __repr__(self) -> str:
        counts = {"native region": sum([bool(x.is_native) for x in self.regions]), "kernel": len(self.kernels)}
        lines = [f"{self.name}: {', '.join([f'{n} {noun}' + 's' * (n != 1) for noun, n in counts.items()])}"]
        for title, items in (
            ("Regions, each compiled once it has run for long enough to pay", [x._lines() for x in self.regions]),
            ("Kernels", [x._lines() for x in self.traces]),
            ("Left to Python and NumPy", [textwrap.wrap(x, 110, break_long_words=False) for x in self.notes]),
            ("Not known without running", [textwrap.wrap(x, 110, break_long_words=False) for x in self.unknowns]),
        ):
            lines += [f"{title}:"] * bool(items)
            lines += [" " * (4 if at else 2) + line for item in items for at, line in enumerate(item)]
        return "\n".join(lines)

"""A region's life: when it is compiled, how it is entered, and what its exits teach.

Code starts in Python, and is compiled once the time that it has taken, with the time known to remain, would pay for
that. Every tier gives the same bits, so none of this can change a result.
"""

from __future__ import annotations

import ast
import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfold._base import counters
from tenfold._base.options import setting
from tenfold._compiler import kinds
from tenfold._compiler.cursors import Outcome
from tenfold._compiler.exits import Compiled, Exit
from tenfold._compiler.native import layout
from tenfold._compiler.resuming import Activation
from tenfold._compiler.source import Source

# Seconds, as measured on one core of an AMD EPYC.
SECONDS_A_REGION, SECONDS_A_NODE = 0.012, 0.00008
SECONDS_TO_IMPORT = 0.08  # LLVM and the emitter
SECONDS_FOR_LIBRARY = 0.4  # to compile the run-time library, unless it is in the disk cache
SECONDS_AN_EXIT = 10e-6
GUESS = 8  # a function that is called again is expected to run this many times as long as it has
GUESSING_ALLOWANCE, GUESSING_SHARE = 0.15, 0.1  # of the process's time, for regions that are compiled on a guess
MOST_VARIANTS, MOST_COMPILATIONS = 4, 10
_LEEWAY = 2  # compiling is put off if it turns out to cost this many times what it is worth
_FEWEST_EXITS = 100  # before a region is dropped

_WHY = {
    layout.BAD_SHAPES: "the shapes do not match",
    layout.FLOATING_POINT: "a floating-point error, which NumPy reports",
    layout.UNUSUAL_LAYOUT: "an array is laid out in a way that NumPy treats specially",
    layout.NO_MEMORY: "an array has a negative size, or does not fit in memory",
    layout.BAD_INDEX: "an index is out of bounds, or is broadcast",
}
_START = time.perf_counter()


class Reading(NamedTuple):
    native: float
    attempts: int
    boxes: int


class Clock:
    native = 0.0  # seconds that this process has spent in regions, or compiling them
    guessed = 0.0
    attempts = 0  # to compile
    has_started = False

    @classmethod
    def reading(cls) -> Reading:
        return Reading(cls.native, cls.attempts, layout.BOXES.value)


def may_guess() -> bool:
    return Clock.guessed < GUESSING_ALLOWANCE + GUESSING_SHARE * (time.perf_counter() - _START)


@functools.cache
def _is_library_cached() -> bool:
    """The library's own key needs LLVM, so an empty entry stands for it."""
    from tenfold._base import disk_cache

    return disk_cache.read(layout.LIBRARY_MARK) is not None


class Entry:
    """An attempt to run a region."""

    compiled: Compiled

    def __init__(self) -> None:
        self.results: list[Any] = []  # the one value or outcome

    @property
    def has_run(self) -> bool:
        return bool(self.results) and (type(self.results[0]) is not Outcome or self.results[0].has_exits)


class Region:
    def __init__(self, source: Source, loop: ast.For | None, adopter: Callable[[Any], Any]) -> None:
        self.source, self.loop, self.adopter = source, loop, adopter
        nodes = source.nodes_in[loop]
        self.cost = SECONDS_A_REGION + SECONDS_A_NODE * len(nodes)
        self.may_stop_early = any([isinstance(each, ast.Break | ast.Return | ast.Raise) for each in nodes])
        self.assigned = source.assigned_in[loop]
        self.variants: list[tuple[Any, Compiled]] = []  # with the structure of the walk that each takes
        self.entry_kinds: dict[str, set[kinds.Kind]] = {}
        self.volatile: set[str] = set()
        self.spent = 0.0  # in Python, since it was last compiled
        self.worth = self.last_seconds = 0.0
        self.is_due = False  # to be compiled again, for what it has learnt
        self.calls = self.compilations = 0
        self.refusal = ""  # why it stays in Python
        self.exits, self.seconds_before_exits = 0, 0.0
        if not layout.is_as_expected():
            self.refusal = "this build of Python or NumPy is not supported"
        elif source.compares_identities:
            self.refusal = "its function compares objects with `is`"
        elif source.shared and not loop:
            self.refusal = "a closure shares its variables"

    @property
    def line(self) -> str:
        return f"{self.source.code.co_filename}:{(self.loop or self.source.node).lineno}"

    def is_forced(self, turn: int = 0) -> bool:
        return bool(setting("compile") == "always")

    def pays(self, remaining: float = 0.0) -> bool:
        """It also notes what compiling is worth, in case the estimate of its cost is far too low."""
        self.worth = self.spent + remaining
        if self.is_due or self.worth < self.cost or Clock.has_started:
            return self.is_due or self.worth >= self.cost
        spare = self.worth - self.cost - SECONDS_TO_IMPORT
        return spare >= SECONDS_FOR_LIBRARY or (spare >= 0 and _is_library_cached())

    def is_promising(self) -> bool:
        self.worth = GUESS * self.spent
        return self.worth >= self.cost and may_guess()

    def note_kinds(self, inputs: Sequence[Any]) -> None:
        for name, value in zip(
            self.source.variables if self.loop else self.source.parameters, inputs[1:], strict=False
        ):
            if name in self.assigned:
                self.entry_kinds.setdefault(name, set()).add(kinds.kind_of(value))

    def compile(self, inputs: Sequence[Any], walk: Any, structure: Any, is_forced: bool) -> None:
        if np.geterr()["under"] != "ignore" or np.getbufsize() != layout.BUFFER_SIZE:
            return  # no region would take the call
        from tenfold._compiler.emit import regions, state  # most programs never get here

        start, is_guess = time.perf_counter(), self.spent < self.cost
        Clock.attempts += 1
        self.note_kinds(inputs)
        request = regions.Request(
            self.source,
            self.loop,
            inputs,
            walk,
            self.entry_kinds,
            self.volatile,
            self.adopter,
            may_observe=self.compilations < MOST_COMPILATIONS - 3,
            is_forced=is_forced,
            seconds=math.inf if is_forced or self.is_due else _LEEWAY * max(self.worth, self.cost),
        )
        try:
            if self.compilations == MOST_COMPILATIONS:
                raise regions.Unprofitable("what it works on keeps changing")
            with counters.timed(counters.COMPILING, "compile", {self.line: 1}):
                compiled = regions.compile_region(request)
        except state.TooCostly as estimate:
            self.cost = max(estimate.args[0], 2 * request.seconds)
        except (regions.Unprofitable, RecursionError) as why:
            self.refusal = str(why)
        else:
            self.variants = [(structure, compiled), *self.variants][:MOST_VARIANTS]
            self.cost = time.perf_counter() - start if Clock.has_started else self.cost
            self.compilations, Clock.has_started = self.compilations + 1, True
            self.spent, self.exits, self.seconds_before_exits = 0.0, 0, 0.0
            compiled.observer.patience = 0 if is_forced else self.cost / 4
        self.is_due = False
        Clock.guessed += min(self.cost, time.perf_counter() - start) * is_guess
        Clock.native += time.perf_counter() - start

    def enter(self, entry: Entry, inputs: Sequence[Any], structure: Any = None) -> bool:
        """Whether a variant took the call."""
        for own, compiled in self.variants:
            if compiled.observer.is_stale:
                self._retire(compiled)
            elif own == structure:
                entry.results.clear()
                entry.compiled, start = compiled, time.perf_counter()
                entry.results.extend(itertools.starmap(compiled.entry, [inputs]))  # stored before any handler runs
                if entry.has_run:
                    seconds = self.last_seconds = time.perf_counter() - start
                    Clock.native += seconds
                    self.seconds_before_exits += seconds
                    if counters.active.get():
                        counters.count_region(self.line, compiled.lines, start, seconds)
                    return True
        return False

    def _retire(self, compiled: Compiled) -> None:
        self.variants = [each for each in self.variants if each[1] is not compiled]
        self.is_due = True

    def open(self, compiled: Compiled, outcome: Outcome, is_forced: bool) -> list[Activation]:
        """The activations of an exit, the innermost first."""
        *records, watched, why, error = outcome
        exits = [(compiled.exits[number], slots) for number, slots in zip(records[::2], records[1::2], strict=True)]
        outcome.clear()
        if exits[0][0].reason is not None and error is None:
            self._learn(compiled, *exits[0], why, is_forced)
        activations = [Activation(at, slots, watched[at.scope.function]) for exit, slots in exits for at in exit.places]
        activations[0].state.error = error
        return activations

    def _learn(self, compiled: Compiled, exit: Exit, slots: Sequence[Any], why: int, is_forced: bool) -> None:
        if compiled.observer.is_stale:
            return
        place, changed = exit.places[0], compiled.watch_names[-1 - why] if why < 0 else ""
        reason = (
            exit.reason or _WHY.get(why) or (f"`{changed}` changed" if changed else "an array was reshaped in place")
        )
        if counters.active.get():
            line = getattr(place.node, "lineno", place.statement.lineno)
            counters.count_exit(f"{place.scope.source.code.co_filename}:{line}", reason)
        if exit.feedback:
            exit.feedback[0].add(kinds.kind_of(slots[exit.feedback[1]]))
        exit.count += 1
        self.exits += 1
        # An exit also leaves the rest of its turn to Python, which `spent` counts.
        if exit.count < 3 or (exit.count * SECONDS_AN_EXIT + self.spent < self.cost and not is_forced):
            return
        culprit = place if exit.is_demotable and place.node else exit.places[1] if len(exit.places) > 1 else None
        is_frequent = self.seconds_before_exits < self.exits * SECONDS_AN_EXIT + self.spent or is_forced
        if exit.feedback or (changed.isidentifier() and changed not in self.volatile):
            self.volatile.add(changed)
            self._retire(compiled)
        elif is_frequent and culprit and culprit.node and culprit.node not in culprit.scope.source.demoted:
            culprit.scope.source.demoted[culprit.node] = reason
            self._retire(compiled)
        elif self.exits >= _FEWEST_EXITS and self.seconds_before_exits < self.exits * SECONDS_AN_EXIT / 2:
            self.refusal, self.variants = f"it kept leaving native code: {reason}", []

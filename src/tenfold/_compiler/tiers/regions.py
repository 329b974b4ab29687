"""A region's life: when it is compiled, how it is entered, and what its exits teach.

Code starts in Python, and is compiled once the time that it has taken, with the time known to remain, would pay for
that. Every tier gives the same bits, so none of this can change a result.
"""

from __future__ import annotations

import ast
import functools
import itertools
import math
import sysconfig
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfold._base import counters
from tenfold._base.options import setting
from tenfold._base.signals import without_collections
from tenfold._compiler import Program
from tenfold._compiler.cursors import Outcome
from tenfold._compiler.frontend import faults, kinds
from tenfold._compiler.frontend.exits import Compiled, Exit
from tenfold._compiler.frontend.probing import Round
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._compiler.native import layout
from tenfold._compiler.tiers import background
from tenfold._compiler.tiers.clock import (
    Clock,
    is_rationed,
    may_guess,
    uncounted,
)
from tenfold._compiler.tiers.resuming import Activation, contents

# Seconds to compile quick code, as measured on one core of an AMD EPYC.
SECONDS_A_REGION, SECONDS_A_NODE = 0.006, 0.00008
_OPTIMISING = 2  # optimised code takes this many times as long to compile
SECONDS_TO_START = 0.2  # to import LLVM and the emitter, and to load the run-time library
SECONDS_AN_EXIT = 10e-6
GUESS = 8  # a function that is called again is expected to run this many times as long as it has
MOST_VARIANTS, MOST_COMPILATIONS = 4, 10
# A region whose turn or call is briefer is compiled whole. A longer one leaves the work to the regions inside it.
BRIEF_SECONDS = 5e-3
PROBING_SECONDS = 5e-3
_PATIENCE = 4  # the region that is not preferred waits this many times as long
# A loop or a function is worth compiling only if its Python takes this share of the native time inside it.
_LEAST_SHARE_OF_LOOP, _LEAST_SHARE_OF_CALL = 0.3, 0.1
_LEAST_LOSS = 0.05  # a loss, such as to exits, is ignored below this share of the native time
_ELEMENTS_AN_OPERATION = 2000  # the size at which NumPy's loop takes as long as the overhead that native code saves
_LONG_RUN_SECONDS = 0.05
_SURE_MARGIN = 20  # a region that is worth this many times its cost needs no room in the budget
_QUICK_GAIN = 20  # about how many times as fast as Python quick code is
_THOROUGH_GAIN = 8  # about how many times as fast as quick code thorough code is
_SHARE_BY_FUSING = 0.15  # the share of the time that fusing saves, however large the arrays are
_MOST_DECLINES = 2  # after this many failed entries in a row, another variant may be compiled
_PROBED_EXITS = 2  # how many times the Python that follows an instructive exit is probed
_MOST_PROBES = 16  # calls, or chunks of turns, before each compilation
_DEEPEST = 12  # the most enclosing regions that an estimate looks at
_LEEWAY = 2  # compiling is put off if it turns out to cost this many times what it is worth
_LEAST_IMPROVED = 5e-6  # seconds. Timing a briefer call until it could be improved would cost more than that saves.
_FEWEST_EXITS = 100  # a region is not dropped until it has exited this often

_WHY = {
    layout.BAD_SHAPES: "the shapes do not match",
    layout.FLOATING_POINT: layout.FLOATING_POINT_ERROR,
    layout.UNUSUAL_LAYOUT: "an array is laid out in a way that NumPy treats specially",
    layout.NO_MEMORY: "an array has a negative size, or does not fit in memory",
    layout.BAD_INDEX: "an index is out of bounds, or is broadcast",
}


def _patience(compiled: Compiled) -> float:
    """How long quick code runs before it is optimised. A process that ends meanwhile has to wait for LLVM."""
    return compiled.linkable.seconds_to_optimise / _OPTIMISING


def _ripeness(compiled: Compiled) -> float:
    """How long a variant runs before it is written again thoroughly."""
    return compiled.linkable.seconds_to_optimise * (0.5 if Clock.is_repeat else _PATIENCE)


class Attempt:
    """An attempt to run a region. The caller holds it, so that the result survives a Ctrl-C as native code returns."""

    compiled: Compiled

    def __init__(self) -> None:
        self.results: list[Any] = []  # empty, or the one value or `Outcome` that native code returned

    @property
    def has_run(self) -> bool:
        return bool(self.results) and (type(self.results[0]) is not Outcome or self.results[0].has_exits)


@functools.cache
def _unsupported() -> str:
    """Warn, once, that no region can be compiled, and give the reason."""
    is_free = sysconfig.get_config_var("Py_GIL_DISABLED")
    why = "this Python is free-threaded" if is_free else "this build of Python or NumPy is not supported"
    message = f"tenfold leaves loops to Python, since {why}. It still speeds up operations on large arrays."
    warnings.warn(message, faults.CompilerWarning, stacklevel=1)
    return why


class Region:
    """A loop, or with no `loop` a whole function: its timings in Python, and its compiled variants."""

    def __init__(self, source: FunctionSource, loop: ast.For | None, adopter: Callable[[Any], Any]) -> None:
        self.source, self.loop, self.adopter = source, loop, adopter
        nodes = source.nodes_in[loop]
        self.cost = SECONDS_A_REGION + SECONDS_A_NODE * len(nodes)  # estimated seconds to compile it
        self.may_stop_early = any([isinstance(each, ast.Break | ast.Return | ast.Raise) for each in nodes])
        self.has_inner_regions = any([each in source.helper_calls or type(each) is ast.For for each in nodes[1:]])
        self.assigned = source.assigned_in[loop]
        # The positions of the inputs that are cells only so that native code can take their values.
        self.handed = {1 + source.variables.index(name) for name in source.handed_to(loop)} if loop else set()
        self.variants: list[tuple[Any, Compiled]] = []  # each is paired with the structure of the walk that it takes
        self.entry_kinds: dict[str, set[kinds.ValueKind]] = {}
        self.volatile: set[str] = set()  # names that have changed under it, and are read at each use
        self.spent = 0.0  # seconds in Python, since it was last compiled
        self.worth = 0.0  # the seconds that compiling is expected to save
        self.known_worth = 0.0  # the same, without guessing that its function will be called again
        self.last_seconds = 0.0  # how long its last native run took
        self.last_variant: Compiled | None = None  # the one that made that run
        self.has_thorough_inside = False  # whether thorough code has run inside it while it was in Python
        self.is_awaited = False  # whether a variant is being compiled in the background
        self.is_due = False  # whether it must be compiled again, to use what it has learnt
        self.calls = self.compilations = 0  # for a loop, `calls` counts its timed runs
        self.declines = 0  # attempts in a row that no variant took
        self.parent: Region | None = None  # the region that was running when this one last started
        self.pace = math.inf  # the seconds of its last turn or call in Python
        self.duration = 0.0  # the same, but counting the native code inside it
        self.inside = 0.0  # seconds in other regions' native code, over the same period as `spent`
        self.gained_before = Clock.gained  # its value when `spent` was last 0
        self.outlook: float | None = None  # for a loop of known length, its turns left over those begun in any run
        self.share = 1.0  # the share of its time that compiling is expected to save
        self.round: Round | None = None  # the probes for the next compilation
        self.probed = 0.0  # seconds spent probing for it
        self.refusal = ""  # why it stays in Python
        self.exits, self.seconds_before_exits = 0, 0.0
        if not layout.is_as_expected():
            self.refusal = _unsupported()
        elif source.shared and not loop:
            self.refusal = "a closure shares its variables"

    @property
    def line(self) -> str:
        return f"{self.source.code.co_filename}:{(self.loop or self.source.node).lineno}"

    def is_forced(self, turn: int = 0) -> bool:
        return bool(setting("compile") == "always")

    def begin(self) -> None:
        """Note that Python is starting to run this region."""
        if Clock.current is not self:
            self.parent, Clock.current = Clock.current, self

    def note_pace(self, seconds: float, native: float, count: int = 1) -> None:
        self.pace, self.duration, self.inside = seconds / count, (seconds + native) / count, self.inside + native

    def around(self) -> list[Region]:
        """The regions that are running around this one, innermost first."""
        found: list[Region] = []
        outer = self.parent
        while outer and outer is not self and outer not in found and len(found) < _DEEPEST:
            found.append(outer)
            outer = outer.parent
        return found

    def pays(self, remaining: float = 0.0) -> bool:
        """Whether to compile now, given the seconds that are expected to remain in this run.

        It also notes what compiling is worth, in case the estimate of its cost is far too low.
        """
        least_share = _LEAST_SHARE_OF_LOOP if self.loop else _LEAST_SHARE_OF_CALL
        is_mostly_native = self.spent < least_share * self.inside and not self.variants
        is_served = self.variants and self.declines < _MOST_DECLINES  # a loop's first turn often has other kinds
        if self.is_awaited:
            return False
        if self.is_due or is_served or is_mostly_native or (1 + GUESS) * (self.spent + remaining) < self.cost:
            return self.is_due
        around = self.around()
        if self.inside:
            remaining = min(remaining, GUESS * self.spent)
        outlooks = [outer.outlook for outer in around if outer.loop]
        # Where no end is in sight, as much is expected to come as has gone.
        repeats = min(GUESS, max([1.0 if each is None else each for each in outlooks], default=0.0))
        floor = self.spent if self.loop and self.outlook is None else self.spent / _PATIENCE
        known = max(floor, remaining + (self.spent + remaining) * repeats) * self.share
        is_end_in_sight = Program.is_automatic and not Clock.is_repeat and bool(outlooks) and None not in outlooks
        guess = 0.0 if is_end_in_sight else self._guess(self.spent) * self.share
        self.worth = max(known, guess)
        if any([outer.pace < BRIEF_SECONDS and not outer.refusal and not outer.variants for outer in around]):
            self.worth = (self.spent / _PATIENCE + remaining) * self.share
        elif BRIEF_SECONDS < self.pace < math.inf and self.has_inner_regions:
            self.worth = max(min(known, self.spent), guess) / _PATIENCE
        self.known_worth = min(self.worth, known)
        if is_rationed() and self.worth < _SURE_MARGIN * self.cost and not may_guess(2 * self.cost):
            return False
        is_hoped_for = guess and self.worth >= (3 * SECONDS_TO_START if Program.is_automatic else self.cost)
        may_start = Clock.has_started or is_hoped_for or self.known_worth >= self.cost + SECONDS_TO_START
        return self.worth >= self.cost and bool(may_start)

    def _guess(self, seconds: float) -> float:
        """What it is worth to save `seconds` in a function that is called again, or 0 if they are negligible."""
        is_noticeable = seconds > _LEAST_LOSS * (Clock.gained - self.gained_before)
        is_hopeful = Clock.is_repeat or (Program.is_automatic and self.calls > 1)
        return seconds * GUESS / _OPTIMISING if is_hopeful and is_noticeable and may_guess(self.cost) else 0.0

    @property
    def needs_probing(self) -> bool:
        return self.probed < PROBING_SECONDS

    def note_probing(self, seconds: float) -> None:
        if self.round is None:  # a recursive call has had it compiled
            return
        self.probed += max(seconds, PROBING_SECONDS / _MOST_PROBES)
        elements = self.round.elements / max(1, self.round.operations)
        self.share = max(_SHARE_BY_FUSING, 1 / (1 + elements / _ELEMENTS_AN_OPERATION))
        self.cost = max(self.cost, SECONDS_A_REGION + 2 * SECONDS_A_NODE * self.round.size)

    def values_of(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """The inputs of native code, with the value of each variable that it is handed in place of its cell."""
        return [contents(each) if at in self.handed else each for at, each in enumerate(inputs)]

    def note_kinds(self, inputs: Sequence[Any]) -> None:
        for name, value in zip(
            self.source.variables if self.loop else self.source.parameters, inputs[1:], strict=False
        ):
            if name in self.assigned:
                self.entry_kinds.setdefault(name, set()).add(kinds.exact_kind(value))

    def compile(self, inputs: Sequence[Any], walk: Any, structure: Any, is_forced: bool) -> None:
        """Add a variant for these inputs. If that fails, note the refusal or the higher cost instead."""
        if np.geterr()["under"] != "ignore" or np.getbufsize() != layout.BUFFER_SIZE:
            return  # no region would take the call
        start = time.perf_counter()
        try:  # most programs never get here
            from tenfold._compiler.emit import regions
            from tenfold._compiler.emit.core import state
        except Exception as error:
            self.refusal = faults.report(error, self.line)
            return

        self.note_kinds(self.values_of(inputs))
        allowed = math.inf if is_forced or self.is_due else _LEEWAY * max(self.worth, self.cost)
        request = self._request(inputs, walk, is_forced, allowed)
        request.is_thorough = is_forced and not Program.is_automatic
        if self.has_thorough_inside and _THOROUGH_GAIN * self.inside > self.spent and not is_forced:
            # Quick code would be a step back.
            self.is_due, self.round, self.spent, self.probed = False, None, 0.0, 0.0
            self.compilations += 1
            if self.compilations < MOST_COMPILATIONS:
                return self._add_in_background(request, structure)
            self.compilations = MOST_COMPILATIONS
        try:
            if self.compilations == MOST_COMPILATIONS:
                raise state.Unprofitable("what it works on keeps changing")
            with counters.timed(counters.COMPILING, "compile", {self.line: 1}), without_collections():
                compiled = regions.compile_region(request)
        except state.TooCostly:
            self.cost = 2 * request.seconds
        except (state.Unprofitable, RecursionError) as why:
            self.refusal = str(why)
        except Exception as error:
            self.refusal = faults.report(error, self.line)
        else:
            Clock.compilations += 1
            self.variants = [(structure, compiled), *self.variants][:MOST_VARIANTS]
            if Clock.has_started:
                self.cost = time.perf_counter() - start
            self.compilations, Clock.has_started = self.compilations + 1, True
            for outer in self.around():
                # `spent` may go below 0, since the outer region's present turn is yet to be added.
                outer.spent, outer.inside = min(0.0, outer.spent - self.spent), 0.0
            for regions_of in [each.regions for each in compiled.sources if each.regions]:
                for inner in {regions_of.whole, *regions_of.loops} - {*self.around()}:
                    inner.spent, inner.gained_before = 0.0, Clock.gained
            self.spent, self.exits, self.seconds_before_exits, self.probed = 0.0, 0, 0.0, 0.0
            compiled.is_probed = request.is_probed
            compiled.observer.patience = 0 if is_forced else self.cost / 4
            if compiled.linkable.is_quick:
                compiled.linkable.limit_runs(_patience(compiled) / self.share)
                self._consider_optimising(compiled, self.known_worth / _QUICK_GAIN)
        seconds = time.perf_counter() - start
        if not is_forced:
            Clock.guessed += seconds if is_rationed() else 0.0 if self.is_due else max(0.0, seconds - self.known_worth)
        Clock.native += seconds
        self.is_due, self.round = False, None

    def _request(self, inputs: Sequence[Any], walk: Any, is_forced: bool, seconds: float) -> Any:
        from tenfold._compiler.emit.regions import Request

        return Request(
            self.source,
            self.loop,
            self.values_of(inputs),
            walk,
            self.entry_kinds,
            self.volatile,
            self.adopter,
            may_observe=self.compilations < MOST_COMPILATIONS - 3,
            is_forced=is_forced,
            is_probed=self.probed > 0,
            seconds=seconds,
        )

    def _improve(self, compiled: Compiled, inputs: Sequence[Any], walk: Any, structure: Any) -> None:
        """Write a variant again thoroughly, once it has run for long enough."""
        if compiled is self.last_variant and compiled.seconds >= _ripeness(compiled) and not background.has_jobs():
            request, compiled.may_improve = self._request(inputs, walk, False, math.inf), False
            request.is_probed = compiled.is_probed
            self._add_in_background(request, structure)

    def _add_in_background(self, request: Any, structure: Any) -> None:
        """Write a thorough variant. Other code goes on running until LLVM has finished it."""
        from tenfold._compiler.emit import regions
        from tenfold._compiler.emit.core.state import Unprofitable

        request.is_thorough, request.may_observe, request.seconds, self.is_awaited = True, False, math.inf, True
        try:
            with uncounted(), counters.timed(counters.COMPILING, "compile", {self.line: 1}), without_collections():
                better = regions.compile_region(request)
        except Exception as error:
            why = str(error) if isinstance(error, Unprofitable | RecursionError) else faults.report(error, self.line)
            self.refusal, self.is_awaited = "" if self.variants else why, False
            return

        def load() -> None:
            try:
                with counters.timed(counters.COMPILING, "compile", {self.line: 1}):
                    better.entry = better.linkable.load(may_be_quick=False)
                for _, each in self.variants:
                    each.linkable.limit_runs(_LONG_RUN_SECONDS / 10)  # so that a run of old code moves on to the new
                self.variants = [(structure, better), *self.variants][:MOST_VARIANTS]
            except Exception as error:
                self.refusal = faults.report(error, self.line)
            Clock.compilations += 1
            self.is_awaited = False

        background.submit(load)

    def enter(self, attempt: Attempt, inputs: Sequence[Any], walk: Any = None, structure: Any = None) -> bool:
        """Run the first variant whose guards pass, and say whether there was one. The result goes to `attempt`."""
        if background.has_jobs():
            with uncounted():
                background.give_way()
        for own, compiled in self.variants:
            if compiled.observer.is_stale:
                self._retire(compiled)
            elif own == structure:
                if compiled.may_improve:
                    self._improve(compiled, inputs, walk, structure)
                elif compiled.linkable.is_thorough and Clock.current and not Clock.current.has_thorough_inside:
                    for outer in (Clock.current, *Clock.current.around()):
                        outer.has_thorough_inside = True
                if not compiled.linkable.is_quick:
                    compiled.linkable.limit_runs(max(_ripeness(compiled), _LONG_RUN_SECONDS) * compiled.may_improve)
                elif not compiled.is_offered:
                    self._consider_optimising(compiled, 0.0)
                if Program.checker:
                    Program.checker.entering(self, compiled, self.values_of(inputs))
                attempt.results.clear()
                attempt.compiled, start, native, gained = compiled, time.perf_counter(), Clock.native, Clock.gained
                attempt.results.extend(itertools.starmap(compiled.entry, [inputs]))  # stored before a signal is handled
                if attempt.has_run:
                    seconds = self.last_seconds = time.perf_counter() - start
                    self.last_variant = compiled
                    Clock.native, Clock.gained = native + seconds, gained + seconds  # with any regions inside it
                    compiled.seconds, self.declines = compiled.seconds + seconds, 0
                    self.seconds_before_exits += seconds
                    compiled.may_improve &= seconds > _LEAST_IMPROVED or bool(self.loop)
                    if counters.active.get():
                        counters.count_region(self.line, compiled.lines, start, seconds)
                    return True
                # A watched object has changed, such as a class that is made anew for each call.
                if (why := attempt.results[0][-2]) < 0:
                    self.volatile.add(compiled.watch_names[-1 - why])
        self.declines += 1
        return False

    def _consider_optimising(self, compiled: Compiled, expected: float) -> None:
        """Have quick code optimised in the background, if it has run, or is `expected` to run, for long enough."""
        if not Clock.is_repeat and max(compiled.seconds * self.share, expected) < _patience(compiled):
            return
        linkable, line, compiled.is_offered = compiled.linkable, self.line, True
        linkable.limit_runs(0)

        def optimise(is_last: bool) -> None:
            try:
                with counters.timed(counters.COMPILING, "compile", {line: 1}):
                    compiled.entry = linkable.load(may_be_quick=False, may_library_be_quick=not is_last)
                linkable.limit_runs(_LONG_RUN_SECONDS)  # so that a run of the old code moves on to the new
            except Exception as error:
                faults.report(error, line)
            linkable.is_quick = False
            Clock.compilations += 1

        if is_long := linkable.needs_library:
            background.submit(functools.partial(optimise, False))
        background.submit(functools.partial(optimise, True), is_long)

    def _retire(self, compiled: Compiled) -> None:
        self.variants = [each for each in self.variants if each[1] is not compiled]
        self.is_due = True

    def open(
        self, compiled: Compiled, outcome: Outcome, is_forced: bool, new_round: Callable[[Any], Round]
    ) -> list[Activation]:
        """Learn from an exit, and unpack its outcome into activations, the innermost first."""
        *records, watched, why, error = outcome
        exits = [(compiled.exits[number], slots) for number, slots in zip(records[::2], records[1::2], strict=True)]
        outcome.clear()
        if why == layout.TOO_LONG and not compiled.linkable.is_quick:
            compiled.linkable.limit_runs(0)
        if exits[0][0].reason is not None and error is None and why != layout.TOO_LONG:
            self._learn(compiled, *exits[0], why, is_forced)
        activations = [Activation(at, slots, watched[at.scope.function]) for exit, slots in exits for at in exit.points]
        activations[0].state.error = error
        if (exits[0][0].has_taught or exits[0][0].is_untried) and exits[0][0].count <= _PROBED_EXITS:
            round = new_round(activations[-1].function)  # one surprise is often followed by others
            for each in activations:
                each.round = round
        return activations

    def _learn(self, compiled: Compiled, exit: Exit, slots: Sequence[Any], why: int, is_forced: bool) -> None:
        """Count an exit. If exits cost enough, recompile with what they taught or a callout, or drop the region."""
        if compiled.observer.is_stale:
            return
        point, changed = exit.points[0], compiled.watch_names[-1 - why] if why < 0 else ""
        reason = (
            exit.reason or _WHY.get(why) or (f"`{changed}` changed" if changed else "an array was reshaped in place")
        )
        if counters.active.get():
            line = getattr(point.node, "lineno", point.statement.lineno)
            counters.count_exit(f"{point.scope.source.code.co_filename}:{line}", reason)
        if (feedback := exit.feedback) and (kind := feedback.kind_of(slots[feedback.slot])) is not None:
            exit.has_taught |= kind not in feedback.seen or not exit.is_demotable
            feedback.seen.add(kind)
        if exit.is_untried:
            point.scope.source.seen.setdefault((point.statement.iter, "item"), set())  # type: ignore[attr-defined]
        exit.count, exit.last_reason = exit.count + 1, reason
        self.exits += 1
        # An exit also leaves the rest of its turn to Python, which `spent` counts.
        lost = self.exits * SECONDS_AN_EXIT + self.spent
        is_worthwhile = max(lost, self._guess(lost)) >= self.cost and lost > _LEAST_LOSS * self.seconds_before_exits
        if exit.count < 3 or not (is_worthwhile or is_forced):
            return
        culprit = point if exit.is_demotable and point.node else exit.points[1] if len(exit.points) > 1 else None
        is_frequent = self.seconds_before_exits < _PATIENCE * lost or is_forced
        if exit.has_taught or exit.is_untried or (changed.isidentifier() and changed not in self.volatile):
            self.volatile.add(changed)
            self._retire(compiled)
        elif is_frequent and culprit and culprit.node and culprit.node not in culprit.scope.source.demoted:
            culprit.scope.source.demoted[culprit.node] = reason
            self._retire(compiled)
        elif self.exits >= _FEWEST_EXITS and self.seconds_before_exits < self.exits * SECONDS_AN_EXIT / 2:
            self.refusal, self.variants = f"it kept leaving native code: {reason}", []

"""A site: a statement at which traces may begin, with what has been decided for each kind of values that it has met."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from types import CellType
from typing import Any, NamedTuple

from tenfold._base import counters
from tenfold._compiler.frontend.source import package_of
from tenfold._compiler.tiers import regions
from tenfold._features.fuse import choosing
from tenfold._features.fuse.choosing import Choice
from tenfold._features.fuse.steps import Statement, Steps
from tenfold._tracing import traces
from tenfold._tracing.interpreter.statements import Jump
from tenfold._tracing.state import Frame, Recorder
from tenfold._tracing.traces import Trace
from tenfold._tracing.values import Break, Ref

MOST_VARIANTS = 12
WORTH_RECORDING = 2e-3  # seconds that a trace must save to be recorded for one use
_MOST_DECLINED = 16  # times in a row
_JUMPS = "it leaves its block"


class Arrival(NamedTuple):
    """What a recording needs to know of the call that has reached a site."""

    steps: Steps
    cells: tuple[CellType, ...]
    function: Any
    turns: float
    is_in_program: bool


class Decision:
    """With no trace, Python runs the steps before `end`, and asks no other site about them."""

    def __init__(
        self, check: Callable[..., Any], end: int, trace: Trace | None = None, choice: Choice | None = None
    ) -> None:
        self.check, self.end, self.trace = check, end, trace
        self.saving, self.price = choice or (0.0, 0.0)
        self.missed = 0.0  # seconds that it would have saved so far
        self.uses = self.declined = 0
        self.most_turns = math.inf  # for which it was right to do without a trace

    def is_due(self) -> bool:
        self.missed += self.saving
        if self.missed >= self.price or (
            self.uses > 1 and regions.GUESS * self.missed >= self.price and regions.may_guess(self.price)
        ):
            regions.Clock.guessed += self.price * (self.missed < self.price)
            self.price = 0.0
        return not self.price

    def replay(self, cells: tuple[CellType, ...], values: list[Any], is_shared: Any, kept: Any) -> bool:
        """Whether the steps are done."""
        assert self.trace is not None
        made: Any = ()
        if (program := self.trace.program) is not None:
            made = program.run(values, is_shared) if program.is_native else program.run_anywhere(values, False)
        if made is None:
            self.declined += 1
            self.trace = self.trace if self.declined < _MOST_DECLINED else None
            return False
        self.declined = 0
        self.trace.commit(cells, kept, made)
        return True


class TraceStart:
    def __init__(self, step: Statement) -> None:
        self.step = step
        self.variants: list[Decision] = []
        self.is_off = False

    @property
    def is_full(self) -> bool:
        return len(self.variants) >= MOST_VARIANTS

    def record(self, call: Arrival) -> Decision | None:
        if self.is_full and max([each.saving for each in self.variants]) < WORTH_RECORDING:
            self.is_off = not any([each.trace for each in self.variants])
            return None
        steps: list[Statement] = self.step.following
        while isinstance(found := self._attempt(call, steps), int):
            steps = steps[:found]
        self.is_off = found is None and not self.variants
        if found is not None and not self.is_full:
            self.variants = [*self.variants, found]
        return found

    def _attempt(self, call: Arrival, steps: list[Statement]) -> Decision | int | None:
        """A variant, or how many steps to try next, or None if these have no use for arrays."""
        first, source = steps[0], call.steps.source
        try:
            with (
                regions.without_collections(),
                traces.recording(choosing.rules(bool(self.variants)), package_of(call.function)) as r,
            ):
                r.frame = frame_of(call, [call.steps.all[each].node for each in first.loops])
                done, large, why = _record_steps(r, steps)
                if why not in ("", _JUMPS) and counters.active.get() and r.large_operations:
                    line = f"{source.code.co_filename}:{steps[done].node.lineno}"
                    counters.note(f"this is not fused, since {why}", line)
                if not large:
                    return _without_trace(r, steps[done - 1].end if done else first.number)
                if large < done or why:
                    return large
                trace = Trace(r, None, steps[large - 1].live)
                if not choosing.fits_in_memory(trace):
                    return large // 2 or _without_trace(r, first.number)  # its inner statements may yet fit
                covered = range(first.number, end := steps[large - 1].end)
                has_loops = any([isinstance(x.node, ast.For) and x.number not in covered for x in call.steps.all])
                choice = choosing.choose(trace, call.turns, call.is_in_program or has_loops)
                if choice and choice.saving < WORTH_RECORDING and any([call.steps.all[x].filters for x in first.loops]):
                    choice = None
                variant = Decision(trace.check, end, trace, choice) if choice else _without_trace(r, end)
                if variant and not choice:
                    variant.most_turns = 4 * call.turns
                return variant
        except Break:
            return len(steps) - 1 or None


def frame_of(call: Arrival, loops: list[Any]) -> Frame:
    steps, function = call.steps, call.function
    cells = {name: (cell, at) for at, (name, cell) in enumerate(zip(steps.variables, call.cells, strict=True))}
    varying = steps.source.assigned_in[loops[0]] if loops else ()
    return Frame(steps.source, Ref(function, "function"), function.__globals__, cells, cells=cells, varying=varying)


def _record_steps(r: Recorder, steps: list[Statement]) -> tuple[int, int, str]:
    """How many were done, how many there are up to the last large one, and why the next was not done.

    Small steps that come first are done by themselves.
    """
    large = 0
    for done, step in enumerate(steps):
        before = r.large_operations
        try:
            r.block([step.node])
        except Break as why:
            return done, large, str(why)
        except Jump:
            return done, large, _JUMPS
        if r.large_operations > before and done and not large:
            return done, 0, ""
        if r.large_operations > before or (isinstance(step.node, ast.Delete) and large == done > 0):
            large = done + 1
    return len(steps), large, ""


def _without_trace(r: Recorder, end: int) -> Decision | None:
    return Decision(traces.checker(r, "()", is_brief=True), end) if r.script.brief_guards else None

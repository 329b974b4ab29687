"""The statements at which traces may begin. Each keeps a decision for every kind of values that it has met."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from types import CellType
from typing import Any, NamedTuple

from tenfold._base import counters
from tenfold._compiler import Program
from tenfold._compiler.frontend import faults
from tenfold._compiler.ownership import package_of
from tenfold._compiler.tiers import regions
from tenfold._features.fuse import choosing
from tenfold._features.fuse.choosing import Choice
from tenfold._features.fuse.statements import Statement, Statements
from tenfold._tracing import traces
from tenfold._tracing.interpreter.statements import Jump
from tenfold._tracing.state import Frame, Recorder
from tenfold._tracing.traces import Trace
from tenfold._tracing.values import Break, Ref

MOST_DECISIONS = 12
WORTH_RECORDING = 2e-3  # seconds that a trace must save to be recorded for one use
_MOST_DECLINED = 16  # a trace that declines this many times in a row is dropped
_JUMPS = "it leaves its block"


class Arrival(NamedTuple):
    """What a recording needs to know of the call that has reached a statement."""

    statements: Statements
    cells: tuple[CellType, ...]
    function: Any
    turns: float  # how often the call is expected to reach the statement
    is_among_loops: bool  # whether any of its callers has a loop
    is_asked_for: bool  # see `Route`


class Decision:
    """What to do with the statements before `end`, for the values that pass `check`.

    With a trace, that is replayed. With none, Python runs those statements, and looks for no other trace among them.
    """

    def __init__(
        self, check: Callable[..., Any], end: int, trace: Trace | None = None, choice: Choice | None = None
    ) -> None:
        self.check, self.end, self.trace = check, end, trace
        self.saving, self.price = choice or (0.0, 0.0)
        self.missed = 0.0  # seconds that it would have saved so far
        self.uses = self.declined = 0
        self.is_compiled = False
        self.line = ""  # the "file:line" of its first statement
        self.most_turns = math.inf  # doing without a trace is right for up to this many turns

    def is_due(self) -> bool:
        """Count one more missed saving, and say whether the trace is now worth compiling."""
        self.missed += self.saving
        if self.missed >= self.price or (
            self.uses > 1 and regions.GUESS * self.missed >= self.price and regions.may_guess(self.price)
        ):
            regions.Clock.guessed += self.price * (self.missed < self.price)
            self.price = 0.0
        return not self.price

    def run(self, cells: tuple[CellType, ...], values: list[Any], is_shared: Any, kept: Any) -> bool:
        """Run the trace, and say whether its statements are done. If it declines, Python must run them."""
        assert self.trace is not None
        made: Any = ()
        if (replay := self.trace.replay) is not None:
            if not self.is_compiled and replay.is_native:
                try:
                    replay.routine.prepare_reporting()
                except Exception as error:
                    counters.note(faults.report(error, self.line), self.line)
                    self.trace = None
                    return False
                self.is_compiled = True
            if Program.checker:
                Program.checker.entering(self, None, values)
            made = replay.run(values, is_shared) if replay.is_native else replay.run_anywhere(values, False)
        if made is None:
            self.declined += 1
            self.trace = self.trace if self.declined < _MOST_DECLINED else None
            return False
        self.declined = 0
        self.trace.commit(cells, kept, made)
        return True


class TraceStart:
    """A statement at which traces may begin, with its decisions."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.decisions: list[Decision] = []
        self.is_off = False  # whether it has stopped looking for traces

    @property
    def is_full(self) -> bool:
        return len(self.decisions) >= MOST_DECISIONS

    def record(self, call: Arrival) -> Decision | None:
        """Decide what to do for the call's present values, by recording as many statements as possible."""
        if self.is_full and max([each.saving for each in self.decisions]) < WORTH_RECORDING:
            self.is_off = not any([each.trace for each in self.decisions])
            return None
        statements: list[Statement] = self.statement.following
        while isinstance(found := self._attempt(call, statements), int):
            statements = statements[:found]
        self.is_off = found is None and not self.decisions
        if found is not None:
            found.line = f"{call.statements.source.code.co_filename}:{self.statement.node.lineno}"
        if found is not None and not self.is_full:
            self.decisions = [*self.decisions, found]
        return found

    def _attempt(self, call: Arrival, statements: list[Statement]) -> Decision | int | None:
        """Record these statements. It gives a decision, or how many to try next, or None if they use no arrays."""
        first, source = statements[0], call.statements.source
        try:
            with (
                regions.without_collections(),
                traces.recording(choosing.rules(bool(self.decisions)), package_of(call.function)) as r,
            ):
                r.frame = frame_of(call, [call.statements.all[each].node for each in first.loops])
                done, large, why = _record_statements(r, statements)
                if why not in ("", _JUMPS) and r.large_operations:
                    source.unfused[line := statements[done].node.lineno] = why
                    counters.note(f"this is not fused, since {why}", f"{source.code.co_filename}:{line}")
                if not large:
                    return _without_trace(r, statements[done - 1].end if done else first.number)
                if large < done or why:
                    return large
                trace = Trace(r, None, statements[large - 1].live)
                if not choosing.fits_in_memory(trace):
                    return large // 2 or _without_trace(r, first.number)  # its inner statements may yet fit
                covered = range(first.number, end := statements[large - 1].end)
                has_loops = any([isinstance(x.node, ast.For) and x.number not in covered for x in call.statements.all])
                # An inexact trace cannot wait to see whether its function is called again.
                may_run_once = call.is_among_loops or has_loops or not (call.is_asked_for or trace.is_exact)
                choice = choosing.choose(trace, call.turns, may_run_once)
                if (
                    choice
                    and choice.saving < WORTH_RECORDING
                    and any([call.statements.all[x].filters for x in first.loops])
                ):
                    choice = None
                decision = Decision(trace.check, end, trace, choice) if choice else _without_trace(r, end)
                if decision and not choice:
                    decision.most_turns = 4 * call.turns
                return decision
        except Break:
            return len(statements) - 1 or None


def frame_of(call: Arrival, loops: list[Any]) -> Frame:
    statements, function = call.statements, call.function
    cells = {name: (cell, at) for at, (name, cell) in enumerate(zip(statements.variables, call.cells, strict=True))}
    varying = statements.source.assigned_in[loops[0]] if loops else ()
    return Frame(
        statements.source, Ref(function, "function"), function.__globals__, cells, cells=cells, varying=varying
    )


def _record_statements(r: Recorder, statements: list[Statement]) -> tuple[int, int, str]:
    """Record statements until one cannot be recorded. Small statements that come first are done by themselves.

    It gives how many were done, how many there are up to the last large one, and why the next was not done.
    """
    large = 0
    for done, statement in enumerate(statements):
        before = r.large_operations
        try:
            r.block([statement.node])
        except Break as why:
            return done, large, str(why)
        except Jump:
            return done, large, _JUMPS
        if r.large_operations > before and done and not large:
            return done, 0, ""
        if r.large_operations > before or (isinstance(statement.node, ast.Delete) and large == done > 0):
            large = done + 1
    return len(statements), large, ""


def _without_trace(r: Recorder, end: int) -> Decision | None:
    """The decision to leave these statements to Python, or None if there is no guard to tell when it applies."""
    return Decision(traces.checker(r, "()", is_brief=True), end) if r.script.brief_guards else None

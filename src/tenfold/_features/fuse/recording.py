"""Recording a run of statements, and deciding whether its trace is worth using."""

from __future__ import annotations

import ast
from typing import Any

from tenfold._base import counters
from tenfold._base.signals import without_collections
from tenfold._compiler.ownership import package_of
from tenfold._features.fuse import choosing
from tenfold._features.fuse.decisions import WORTH_RECORDING, Arrival, Decision
from tenfold._features.fuse.statements import Statement
from tenfold._tracing import traces
from tenfold._tracing.interpreter.statements import Jump
from tenfold._tracing.state import Frame, Recorder
from tenfold._tracing.traces import Trace
from tenfold._tracing.values import Break, Ref

_JUMPS = "it leaves its block"


def attempt(call: Arrival, statements: list[Statement], do_integers_vary: bool) -> Decision | int | None:
    """Record these statements. It gives a decision, or how many to try next, or None if they use no arrays."""
    first, source = statements[0], call.statements.source
    try:
        with (
            without_collections(),
            traces.recording(choosing.rules(do_integers_vary), package_of(call.function)) as r,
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

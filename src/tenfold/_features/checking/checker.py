"""Which runs of compiled code are checked, within the budgets, and the steps of one check."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from tenfold._base import machine
from tenfold._compiler import ownership
from tenfold._compiler.frontend.exits import Compiled
from tenfold._compiler.tiers.clock import Clock
from tenfold._compiler.tiers.hooks import Hooks
from tenfold._compiler.tiers.turns import Leave, LoopRun
from tenfold._features.checking import memory, states
from tenfold._features.checking.findings import Findings, Row, Unchecked
from tenfold._features.checking.judging import Judge
from tenfold._features.checking.reruns import Order, Rerun, Way, state_after
from tenfold._features.checking.snapshots import Snapshot, TooSlow
from tenfold._features.checking.subjects import CallSubject, LoopSubject, Subject, TraceSubject
from tenfold._features.fuse.decisions import Decision
from tenfold._features.fuse.statements import Statements

SECONDS_A_CHECK = 2.0  # for one run on NumPy
SECONDS_IN_ALL = 30.0
SECONDS_FOR_REPEATS = 3.0  # once checks have taken this long, each region is checked only once
MOST_BYTES = 1 << 30  # of the arrays that a region can reach, with NumPy's temporaries
_SHARE_OF_MEMORY = 0.2  # of what is available, since the snapshot and NumPy's run each hold a copy
_CHECKED_RUNS = (1, 2, 30, 1000)  # and the first of any new machine code
_MOST_ATTEMPTS = 8  # snapshots for one region
_DEEPEST = 3  # checks inside one another
# Native code stops at its first pause after a limit, so that NumPy can keep up. It pauses after 1 ms, and then at least
# every 40 ms. A loop gets the long limit once NumPy is known to have the time for it, or if its turns are long.
_SHORT_LIMIT, _LONG_LIMIT, _CALL_LIMIT = 0.0009, 0.04, 0.2
_SHORT_SECONDS = 3e-3  # a run on NumPy that is shorter is timed again, since page faults would be much of its time
_WAITS = frozenset(("wait", "wait3", "wait4", "waitpid", "waitid"))
_TOO_LARGE = "NumPy would pass the budget of memory"


class _History:
    """What is known of the runs of one region or trace."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.runs = self.attempts = 0
        self.entries: set[int] = set()  # the ids of the machine code that has been checked
        self.limit = _SHORT_LIMIT
        self.is_open = False


class _Check:
    """The check of one run, from just before the compiled code starts."""

    def __init__(self, subject: Subject, history: _History, compiled: Compiled | None, inputs: Sequence[Any]) -> None:
        self.subject, self.history, self.process = subject, history, os.getpid()
        sources = compiled.sources if compiled else ()
        if any([not _WAITS.isdisjoint(x.code.co_names) and "os" in x.code.co_names for x in sources]):
            raise Unchecked("it waits for a process")
        self.generators, self.shared = states.global_generators(), memory.shared_spans()
        before = state_after(subject, (None,), None, self.generators, self.shared)
        budget = min(MOST_BYTES, int(_SHARE_OF_MEMORY * machine.available_memory()))
        if before.nbytes + subject.extra_bytes > budget:
            raise Unchecked(_TOO_LARGE)
        with np.errstate(all="ignore"):
            self.bound = subject.bound(inputs)
        self.uses_tensors = before.has_tensors or any([each.substitutes for each in sources])
        spans = before.spans | {memory.span_of(x) for x in inputs if type(x) is np.ndarray and not self.shared}
        rerun = Rerun(subject, compiled, inputs, self.generators, self.shared, spans)
        self.snapshot = Snapshot(rerun, budget + MOST_BYTES // 2)  # threads and BLAS reserve more than they use
        memory.touch(spans)
        self.threads = _others_seconds()
        self.compiled: Compiled | None = None
        self.limit = self.earlier_limit = self.started = 0.0
        self.roundings = 0  # the checker's count, at the start

    def start(self, compiled: Compiled | None) -> None:
        """Limit this variant's run, and start the clock."""
        self.lift_limit()
        if compiled:
            self.compiled, self.earlier_limit = compiled, compiled.linkable.watches[0] / 1e9
            self.limit = self.history.limit if self.subject.kind == "loop" else _CALL_LIMIT
            compiled.linkable.limit_runs(self.limit)
        self.started = _program_seconds()

    def lift_limit(self) -> None:
        if self.compiled and self.compiled.linkable.watches[0] == int(1e9 * self.limit):
            self.compiled.linkable.limit_runs(self.earlier_limit)

    def conclude(self, result: Any, error: BaseException | None, seconds: float, has_rounded: bool) -> None:
        """Compare the run that has just taken `seconds`, in which other traces may have rounded."""
        subject, row = self.subject, self.history.row
        if error is not None and not isinstance(error, Exception | Leave | SystemExit):
            raise Unchecked("it was interrupted")
        if isinstance(error, MemoryError | RecursionError):
            raise Unchecked(f"it raised {type(error).__name__}")
        if seconds > SECONDS_A_CHECK:
            raise TooSlow(f"NumPy needs more than {SECONDS_A_CHECK:.2g} s")
        ours, turns = state_after(subject, result, error, self.generators, self.shared), subject.turns(result)
        if ours.nbytes > MOST_BYTES:
            raise Unchecked(_TOO_LARGE)
        judge = Judge(self.snapshot, ours.values, turns, SECONDS_A_CHECK)
        with np.errstate(all="ignore"):
            verdict = judge.verdict(self.bound, minds_zeros=subject.kind != "trace" and not has_rounded)
        if verdict.fault and (excuse := self._excuse(has_rounded, ours.has_tensors)):
            raise Unchecked(excuse)
        row.verdicts.append(verdict)
        if gain := self._gain(judge, seconds, is_whole=error is None or isinstance(error, Leave)):
            row.gains.append(gain)
            self.history.limit = _LONG_LIMIT if gain * _LONG_LIMIT < SECONDS_A_CHECK / 4 else _SHORT_LIMIT
        elif seconds >= self.limit:
            self.history.limit = _LONG_LIMIT

    def _excuse(self, has_rounded: bool, has_tensors: bool) -> str:
        """What could have made a difference, other than a fault."""
        if has_rounded:
            return "it calls traces, which are checked by themselves"
        if self.uses_tensors or has_tensors:
            return "it uses tensors, which round differently"
        if _others_seconds() != self.threads:
            return "another thread was running"
        handlers = [signal.getsignal(each) for each in (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)]
        if any([callable(x) and not str(getattr(x, "__module__", "")).startswith("tenfold.") for x in handlers]):
            return "a timer's handler may have run"
        return ""

    def _gain(self, judge: Judge, seconds: float, is_whole: bool) -> float:
        """How many times as fast as NumPy the run was, or 0 if that cannot be told."""
        if not self.compiled:
            return judge.numpy_seconds / seconds
        native, turns = float(self.subject.owner.last_seconds), judge.turns
        has_ended = self.subject.hooks.regions.ready if isinstance(self.subject, CallSubject) else turns is None
        if native >= self.limit and not has_ended:  # it was stopped mid-turn, and Python finished that turn
            return judge.numpy_seconds * (1 - 0.5 / turns) / native if turns and turns > 1 else 0.0
        if judge.numpy_seconds >= _SHORT_SECONDS:
            return judge.numpy_seconds / max(seconds, native)
        if is_whole and turns is None:
            with contextlib.suppress(Unchecked):
                [gain] = self.snapshot.ask(Order(Way.TIMED, turns), 100 * _SHORT_SECONDS)
                return float(gain)
        return 0.0


def _program_seconds() -> float:
    """A clock that stands still while tenfold compiles or checks."""
    return time.perf_counter() - Clock.native + Clock.gained


def _others_seconds() -> dict[int, float]:
    """The processor time of each of the program's other threads."""
    found = {}
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and thread.native_id and not thread.name.startswith("tenfold-"):
            with contextlib.suppress(OSError):  # it has ended
                found[thread.native_id] = time.clock_gettime(~thread.native_id << 3 | 6)  # Linux's id for its clock
    return found


class _Running(threading.local):
    """The runs that this thread is inside, each with its check once it has one."""

    def __init__(self) -> None:
        self.subjects: list[Subject] = []
        self.checks: dict[Subject, _Check] = {}


class Checker:
    """Runs all compiled code, and checks some of the runs. It is `Program.checker`."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.histories: dict[Any, _History] = {}
        self.spent = 0.0
        self.roundings = 0  # runs of inexact traces
        self.running = _Running()

    # These three hide their frames from tracebacks, to which a bare `raise` adds no entry.

    def loop(self, run: LoopRun, turn: int, may_compile: bool) -> Any:
        try:
            return self._run(LoopSubject(run, turn, may_compile))
        except BaseException as error:
            _hide_frames(error)
            raise

    def call(self, hooks: Hooks, parameters: Sequence[Any], may_compile: bool) -> Any:
        try:
            return self._run(CallSubject(hooks, parameters, may_compile))
        except BaseException as error:
            _hide_frames(error)
            raise

    def trace(
        self,
        decision: Decision,
        statements: Statements,
        number: int,
        function: FunctionType,
        cells: tuple[CellType, ...],
        found: Any,
    ) -> Any:
        try:
            return self._run(TraceSubject(decision, statements, number, function, cells, found))
        except BaseException as error:
            _hide_frames(error)
            raise

    def entering(self, owner: Any, compiled: Compiled | None, inputs: Sequence[Any]) -> None:
        """Take a snapshot if one is due. The region or the trace calls this once it is compiled, and about to run."""
        subjects, checks = self.running.subjects, self.running.checks
        if not subjects or (subject := subjects[-1]).owner is not owner:
            return
        if subject in checks:  # the guards of another variant failed
            return checks[subject].start(compiled)
        if (history := self.histories.get(owner)) is None:
            history = self.histories[owner] = _History(self.findings.row(owner.line, subject.kind))
        history.runs, entry, row = history.runs + 1, id(compiled and compiled.entry), history.row
        is_due = history.runs in _CHECKED_RUNS or entry not in history.entries
        if not is_due or history.is_open or history.attempts >= _MOST_ATTEMPTS or row.fault:
            return
        if self.spent > (SECONDS_FOR_REPEATS if row.verdicts else SECONDS_IN_ALL) or len(checks) >= _DEEPEST:
            why = "it ran inside other checks" if len(checks) >= _DEEPEST else "the budget of time was spent"
            row.excuse = row.excuse or why
            return
        history.entries.add(entry)
        history.attempts += 1
        with _Working(self, history):
            checks[subject], history.is_open = _Check(subject, history, compiled, inputs), True
        if subject in checks:
            checks[subject].roundings = self.roundings
            checks[subject].start(compiled)

    def _run(self, subject: Subject) -> Any:
        self.running.subjects.append(subject)
        try:
            result = subject.run()
        except BaseException as error:
            self._finish(subject, None, error)
            raise
        self._finish(subject, result, None)
        return result

    def _finish(self, subject: Subject, result: Any, error: BaseException | None) -> None:
        now, roundings = _program_seconds(), self.roundings
        self.running.subjects.pop()
        self.roundings += not subject.is_exact
        if (check := self.running.checks.pop(subject, None)) is None:
            return
        history = check.history
        with _Working(self, history), contextlib.closing(check.snapshot):
            history.is_open = False
            check.lift_limit()
            if error is None and not subject.has_run(result):
                history.runs, history.row.excuse = history.runs - 1, history.row.excuse or "it left the work to NumPy"
                history.entries.clear()
            elif os.getpid() == check.process:
                check.conclude(result, error, max(now - check.started, 1e-9), roundings != check.roundings)


class _Working:
    """A block of the checker's own work. It is charged to the budget, and its failure is the row's excuse."""

    def __init__(self, checker: Checker, history: _History) -> None:
        self.checker, self.history = checker, history

    def __enter__(self) -> None:
        self.start, self.native = time.perf_counter(), Clock.native

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        seconds = time.perf_counter() - self.start
        self.checker.spent, Clock.native = self.checker.spent + seconds, self.native + seconds
        if isinstance(error, Unchecked | MemoryError):
            self.history.row.excuse = str(error) if isinstance(error, Unchecked) else _TOO_LARGE
            self.history.attempts += _MOST_ATTEMPTS * isinstance(error, TooSlow)
            return True
        if isinstance(error, Exception) and _is_ours(traceback):
            self.history.row.excuse = f"the check failed with {error!r}"
            return True
        return False


def _is_ours(entry: Any) -> bool:
    """Whether an exception came from checking, and not from one of the program's signal handlers."""
    while entry.tb_next:
        entry = entry.tb_next
    return not ownership.is_users(entry.tb_frame.f_code.co_filename, str(entry.tb_frame.f_globals.get("__name__")))


def _hide_frames(error: BaseException) -> None:
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        entry = entry.tb_next
    error.__traceback__ = entry

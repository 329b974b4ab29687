"""Running a function whose large statements are replaced by traces.

All that is decided here belongs to one route, which is one kind of call of one fused function. A loop or a helper in
which the first turns or calls find no use for a trace is left to the compiler from then on.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from tenfold._base import machine
from tenfold._base.options import setting
from tenfold._compiler import (
    FUSED,
    SUBSTITUTES,
    Program,
    as_written,
    cursors,
    emptied_at_exit,
    is_unasked,
    written_code,
)
from tenfold._compiler.cursors import FOREVER
from tenfold._compiler.frontend import faults, rewriting
from tenfold._compiler.frontend.source import MOST_SOURCES, FunctionSource, Unreadable, source_of
from tenfold._compiler.ownership import is_helper, package_of
from tenfold._compiler.tiers.hooks import Hooks
from tenfold._compiler.tiers.resuming import contents
from tenfold._features.fuse.decisions import WORTH_RECORDING, Arrival, Decision
from tenfold._features.fuse.starts import TraceStart
from tenfold._features.fuse.statements import Statements
from tenfold._features.fuse.versions import ENTER, dispatching_code

# How many turns of a loop, or calls of a helper, may look for a use for traces.
EXAMINED_TURNS, MOST_EXAMINED_TURNS, EXAMINED_CALLS = 2, 4, 16
UNKNOWN_TURNS = 200  # assumed for a loop of unknown length
_MANY_TURNS = 2 * UNKNOWN_TURNS
_MOST_RECOMPUTED = 3  # a postponed array that is read more often is stored, if it fits in memory


@emptied_at_exit
@functools.lru_cache(MOST_SOURCES)
def _rewritten(source: FunctionSource) -> tuple[Statements, CodeType]:
    try:
        return (statements := Statements(source)), dispatching_code(statements)
    except (SyntaxError, RecursionError):
        raise Unreadable("it is nested too deeply") from None
    except Exception as error:
        raise Unreadable(faults.report(error, f"{source.code.co_filename}:{source.node.lineno}")) from None


class Route:
    """The traces of one kind of call of a fused function, with those of its helpers."""

    def __init__(self, is_asked_for: bool = True) -> None:
        self.is_asked_for = is_asked_for  # whether its function was given to `fuse`, and so is expected to matter
        # Keyed by the id of a function's code. A function that gets no dispatcher has the code itself there.
        self.dispatchers: dict[int, Dispatcher | CodeType] = {}
        self.uses = 0  # uses of traces, even of those that are still waiting to be compiled
        self.roundings = 0  # first runs of inexact traces, which later calls must repeat to get the same bits
        self.recordings = self.traces = 0
        self.earlier_recordings = 0  # how many there were before the last call

    def dispatcher(self, function: FunctionType, package: str) -> Dispatcher | None:
        """A function's dispatcher, or None if it is unreadable or is no helper of `package`, when that is given."""
        if (found := self.dispatchers.get(id(code := written_code(function)))) is None:
            found = code
            if not package or is_helper(function, package):
                with contextlib.suppress(Unreadable):
                    found = Dispatcher(self, source_of(function))
            self.dispatchers[id(code)] = found
        return found if type(found) is Dispatcher else None


class Dispatcher:
    """What one route has decided about the statements and loops of one function's code."""

    def __init__(self, route: Route, source: FunctionSource) -> None:
        self.route, self.source = route, source
        self.statements, self.code = _rewritten(source)
        Program.nodes_read += source.size
        self.starts = [TraceStart(statement) for statement in self.statements.all]
        # How many turns of each loop may use traces, before the compiler gets the rest.
        self.loops: dict[int, float] = {}
        self.has_traces, self.calls = False, 0
        self.turns, self.is_among_loops = 1.0, False  # as its last caller set them: see `Arrival`
        self._last: tuple[Any, Any] = None, None

    def version(self, function: FunctionType) -> FunctionType:
        last, made = self._last
        if last is not function:
            own = function if function.__code__ is self.source.code else as_written(function)
            hooks = Hooks(own)
            enter = functools.partial(Frame, self, own, hooks.adopt)
            cells = {rewriting.HOOKS: CellType(hooks), ENTER: CellType(enter)}
            made = rewriting.instantiate(self.code, function, cells)
            if not function.__closure__:  # a closure may hold arrays, which we must not keep alive
                self._last = function, made
        made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return made  # type: ignore[no-any-return]


class Frame:
    """One call of a function's dispatching version, which `versions` writes. That code calls these methods."""

    postpones = False  # whether a variable may hold a `Postponed`
    _in_python = range(0)  # the statements that a decision has left to Python
    _is_waiting = False  # whether that decision has a trace that is waiting to be compiled

    def __init__(
        self, dispatcher: Dispatcher, function: FunctionType, cold: Callable[[Any], Any], variables: FunctionType
    ) -> None:
        self._dispatcher, self._function, self._cold = dispatcher, function, cold
        self._cells = variables.__closure__ or ()
        self._turns = {-1: dispatcher.turns}  # how often the call will reach the body of each loop
        self._is_among_loops = dispatcher.is_among_loops
        self._rests: dict[int, list[Any]] = {}
        self._counters: dict[int, Iterator[int] | None] = {}  # of each loop whose remaining turns all use traces

    def _turns_at(self, number: int) -> float:
        loops = self._dispatcher.starts[number].statement.loops
        return self._turns[loops[-1] if loops else -1]

    # Statements

    def reach(self, number: int) -> int:
        """Replay a trace from this statement if one applies, and give the number of the next that Python must run."""
        start = self._dispatcher.starts[number]
        if self._in_python and number in self._in_python[1:]:
            pass
        elif start.is_off and not self.postpones:
            self._in_python = range(0)
        elif (end := self._try_decisions(start)) != number:
            return end
        if self.postpones:
            self.force(number)
        return number

    def _try_decisions(self, start: TraceStart) -> int:
        dispatcher, number, self._in_python = self._dispatcher, start.statement.number, range(0)
        if self.postpones:
            self._force_if_recomputed(start)
        decision: Decision | None
        for decision in start.decisions:
            if (found := decision.check(self._cells, self._function)) is not None:
                break
        else:
            decision = None
        if decision and not decision.trace and decision.most_turns < self._turns_at(number):  # a helper, now in a loop
            start.decisions, decision = [each for each in start.decisions if each is not decision], None
        if decision is None:
            decision = self._record(start)
            if decision is None or (found := decision.check(self._cells, self._function)) is None:
                return number
        if trace := decision.trace:
            decision.uses += 1
            if decision.is_compiled and decision.joined is not decision and self._run_joined(start, decision):
                return decision.end
            if decision.uses > 1 or decision.saving >= WORTH_RECORDING:  # else its shapes may never come again
                dispatcher.has_traces, dispatcher.route.uses = True, dispatcher.route.uses + 1
            elif not trace.is_exact:
                dispatcher.has_traces, dispatcher.route.roundings = True, dispatcher.route.roundings + 1
            if (not decision.price or decision.is_due()) and (
                Program.checker.trace(decision, dispatcher.statements, number, self._function, self._cells, found)
                if Program.checker
                else decision.run(self._cells, *found)
            ):
                self.postpones |= trace.postpones
                return decision.end
        self._in_python, self._is_waiting = range(number, decision.end), bool(decision.price)
        return number

    def _run_joined(self, start: TraceStart, single: Decision) -> bool:
        """Run several turns of a loop over a range at once, if that pays, and say whether they have run."""
        statement, route = start.statement, self._dispatcher.route
        counter = self._counters.get(statement.loops[-1]) if statement.loops else None
        if counter is None or self.postpones or Program.checker:
            return False
        if single.joined is None and single.uses & (single.uses - 1) == 0:
            from tenfold._features.fuse import steps

            if count := steps.turns_to_join(single, single.uses + operator.length_hint(counter)):
                context = self._turns_at(statement.number), self._is_among_loops, route.is_asked_for
                call = Arrival(self._dispatcher.statements, self._cells, self._function, *context)
                single.joined = (count > 1 and steps.record(call, statement, single, count)) or single
        joined = single.joined
        if joined is None or joined is single or not joined.trace or operator.length_hint(counter) < joined.turns - 1:
            return False
        if (found := joined.check(self._cells, self._function)) is None or not joined.run(self._cells, *found):
            return False
        route.uses += 1
        next(itertools.islice(counter, joined.turns - 2, None))
        return True

    def _record(self, start: TraceStart) -> Decision | None:
        dispatcher, statement = self._dispatcher, start.statement
        route, turns = dispatcher.route, self._turns_at(statement.number)
        context = self._is_among_loops, route.is_asked_for, self.postpones
        was_full, looks = start.is_full, start.looks
        decision = start.record(Arrival(dispatcher.statements, self._cells, self._function, turns, *context))
        route.recordings += not was_full and looks == start.looks
        dispatcher.route.traces += bool(decision and decision.trace)
        return decision

    def _postponed(self, names: Any) -> list[tuple[CellType, Any]]:
        from tenfold._tracing.postponed import Postponed  # a program with no large arrays never loads the recorder

        pairs = zip(self._dispatcher.statements.variables, self._cells, strict=True)
        return [(cell, value) for name, cell in pairs if name in names and type(value := contents(cell)) is Postponed]

    def _force_if_recomputed(self, start: TraceStart) -> None:
        for cell, value in self._postponed(start.statement.reads):
            value.uses += 1
            if value.uses > _MOST_RECOMPUTED and 2 * value.graph.nbytes < machine.available_memory():
                cell.cell_contents = value.force()

    def force(self, number: int) -> None:
        """Compute the postponed arrays that this statement reads, since Python is about to run it."""
        for cell, value in self._postponed(self._dispatcher.starts[number].statement.reads):
            cell.cell_contents = value.force()

    def take(self, position: int) -> Any:
        """Read a variable that holds a split-off part of a statement, and empty it."""
        cell = self._cells[position]
        value = cell.cell_contents
        del cell.cell_contents
        return value

    # Loops

    def turns(self, number: int, walk: Any) -> Any:
        """The items for the first copy of a loop, whose turns may use traces."""
        traced_turns, self._counters[number] = self._dispatcher.loops.get(number), None
        if (
            self.postpones or number in self._in_python
        ):  # a loop whose trace is waiting is not worth compiling meanwhile
            traced_turns = math.inf if self.postpones or self._is_waiting else 0
        if traced_turns == 0:
            self._rests[number] = [0, walk]
            return ()
        self._turns[number] = self._turns_at(number) * _length(walk)
        if traced_turns != math.inf:
            return self._first_turns(number, walk, traced_turns)
        return self._count(number, itertools.repeat(None) if walk is FOREVER else walk)

    def _count(self, number: int, items: Any) -> Any:
        """The items, as an iterator that `_run_joined` can advance if they count up."""
        if type(items) is range and items.step == 1 and cursors.length(items) <= sys.maxsize:  # for `length_hint`
            items = self._counters[number] = iter(items)
        return items

    def _first_turns(self, number: int, walk: Any, traced_turns: float | None) -> Iterator[Any]:
        walk = walk if walk is FOREVER or cursors.is_sized(walk) else cursors.start(walk)
        iterator, examine = cursors.iterator_at(walk, 0), self._examiner()
        for turn, item in enumerate(iterator, 1):
            yield item
            item = None
            if traced_turns is None and (traced_turns := examine(turn, False)) is not None:
                traced_turns = self._dispatcher.loops.setdefault(number, traced_turns)
            if traced_turns == math.inf and type(walk) is range:
                yield from self._count(number, walk[turn:])
                return
            if traced_turns is not None and turn >= traced_turns and not self.postpones:
                self._rests[number] = [turn, walk]
                return
        if traced_turns is None and (traced_turns := examine(0, True)) is not None:
            self._dispatcher.loops.setdefault(number, traced_turns)

    def _examiner(self) -> Callable[[int, bool], float | None]:
        """Make a function that is called after each turn, until it says how many turns should use traces."""
        route = self._dispatcher.route
        uses, roundings, traces = route.uses, route.roundings, [route.traces]

        def examine(turn: int, has_ended: bool) -> float | None:
            traces.append(route.traces)
            if route.uses > uses:
                return math.inf
            if has_ended:
                return 0 if len(traces) > 2 and traces[0] == route.traces else None
            if turn < EXAMINED_TURNS or (turn < MOST_EXAMINED_TURNS and traces[-1] > traces[-2]):
                return None
            return turn if route.roundings > roundings else 0

        return examine

    def rest(self, number: int) -> list[Any] | None:
        """The next turn and the walk, if the second copy of a loop is to carry on."""
        return self._rests.pop(number, None)

    # Helpers

    def adopt(self, number: int, callee: Any) -> Any:
        """What this statement calls instead of `callee`: its dispatching version, a substitute, or its cold form."""
        if self._in_python and number in self._in_python:
            return callee if self._is_waiting else self._cold(callee)
        cls = type(callee)
        if cls is MethodType:
            function = self.adopt(number, callee.__func__)
            return callee if function is callee.__func__ else MethodType(function, callee.__self__)
        if id(callee) in SUBSTITUTES:
            self._dispatcher.has_traces, self._dispatcher.route.uses = True, self._dispatcher.route.uses + 1
            return SUBSTITUTES[id(callee)]
        if cls is functools.partial:
            return functools.partial(self.adopt(number, callee.func), *callee.args, **callee.keywords)
        if cls is not FunctionType:
            member: Any = getattr(cls, "__call__", None) if cls.__dictoffset__ and cls is not type else None  # noqa: B004
            return self.adopt(number, MethodType(member, callee)) if _is_method(cls, member) else self._cold(callee)
        if callee in FUSED and is_unasked():
            return callee
        function = vars(callee)["__wrapped__"] if callee in FUSED else callee
        if not self._may_read(function, number):
            return callee
        dispatcher = self._dispatcher.route.dispatcher(
            function, "" if function is not callee else package_of(self._function)
        )
        if dispatcher is None or (dispatcher.calls >= EXAMINED_CALLS and not dispatcher.has_traces):
            return self._cold(callee)
        dispatcher.calls, dispatcher.turns = dispatcher.calls + 1, self._turns_at(number)
        dispatcher.is_among_loops = self._is_among_loops or bool(self._dispatcher.source.loops)
        self._dispatcher.has_traces |= dispatcher.has_traces
        return dispatcher.version(function)

    def _may_read(self, function: FunctionType, number: int) -> bool:
        """Whether a helper is worth reading. One that is not may still be read later, through its trampoline."""
        route = self._dispatcher.route
        if route.is_asked_for or id(written_code(function)) in route.dispatchers or setting("compile") == "always":
            return True
        return Program.has_allowance() or self._turns_at(number) >= _MANY_TURNS


def _length(walk: Any) -> int:
    is_builtin = type(walk).__module__ in ("builtins", "collections") and walk is not FOREVER
    return cursors.length(walk) or (is_builtin and operator.length_hint(walk)) or UNKNOWN_TURNS


def _is_method(cls: type, member: Any) -> bool:
    return type(member) is FunctionType and any([vars(base).get("__call__") is member for base in cls.__mro__])

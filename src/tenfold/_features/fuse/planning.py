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
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from tenfold._base import machine
from tenfold._compiler import FUSED, SUBSTITUTES, cursors
from tenfold._compiler.cursors import FOREVER
from tenfold._compiler.frontend import rewriting
from tenfold._compiler.frontend.source import MOST_SOURCES, FunctionSource, Unreadable, is_helper, package_of, source_of
from tenfold._compiler.tiers.hooks import Hooks
from tenfold._compiler.tiers.resuming import contents
from tenfold._features.fuse.sites import WORTH_RECORDING, Arrival, Decision, TraceStart
from tenfold._features.fuse.steps import Steps
from tenfold._features.fuse.versions import ENTER, planning_code
from tenfold._tracing.postponed import Postponed

EXAMINED_TURNS, MOST_EXAMINED_TURNS, EXAMINED_CALLS = 2, 4, 16
UNKNOWN_TURNS = 200
_MOST_RECOMPUTED = 3  # times, for a postponed array that would fit


@functools.lru_cache(MOST_SOURCES)
def _rewritten(source: FunctionSource) -> tuple[Steps, CodeType]:
    try:
        return (steps := Steps(source)), planning_code(steps)
    except (SyntaxError, RecursionError):
        raise Unreadable("it is nested too deeply") from None


class Route:
    def __init__(self) -> None:
        self.plans: dict[
            int, Dispatcher | CodeType
        ] = {}  # by the id of a function's code, which stands for having no plan
        self.uses = 0  # of traces, even those that are still waiting to be compiled
        self.roundings = 0  # first runs of inexact traces, which later calls must repeat to get the same bits
        self.recordings = self.traces = 0

    def plan(self, function: FunctionType, package: str) -> Dispatcher | None:
        if (found := self.plans.get(id(code := function.__code__))) is None:
            found = code
            if not package or is_helper(function, package):
                with contextlib.suppress(Unreadable):
                    found = Dispatcher(self, source_of(function))
            self.plans[id(code)] = found
        return found if type(found) is Dispatcher else None


class Dispatcher:
    """For one function's code."""

    def __init__(self, route: Route, source: FunctionSource) -> None:
        self.route, self.source = route, source
        self.steps, self.code = _rewritten(source)
        self.sites = [TraceStart(step) for step in self.steps.all]
        self.loops: dict[int, float] = {}  # how many turns of each are planned, before the compiler gets the rest
        self.has_traces, self.calls = False, 0
        self.turns, self.is_in_program = 1.0, False  # as its last caller said
        self._last: tuple[Any, Any] = None, None

    def version(self, function: FunctionType) -> FunctionType:
        last, made = self._last
        if last is not function:
            hooks = Hooks(function)
            enter = functools.partial(Frame, self, function, hooks.adopt)
            cells = {rewriting.HOOKS: CellType(hooks), ENTER: CellType(enter)}
            made = rewriting.instantiate(self.code, function, cells)
            if not function.__closure__:  # which may hold arrays, and must not outlive the call for our sake
                self._last = function, made
        made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return made  # type: ignore[no-any-return]


class Frame:
    """One call of a planning version."""

    postpones = False  # whether a variable may hold a `Postponed`
    _quiet = range(0)  # the steps that Python is running in place of a variant
    _is_waiting = False  # whether that variant has a trace

    def __init__(
        self, plan: Dispatcher, function: FunctionType, cold: Callable[[Any], Any], variables: FunctionType
    ) -> None:
        self._plan, self._function, self._cold = plan, function, cold
        self._cells = variables.__closure__ or ()
        self._turns = {-1: plan.turns}  # how often the call will reach the body of each loop
        self._is_in_program = plan.is_in_program
        self._rests: dict[int, list[Any]] = {}

    def _turns_at(self, number: int) -> float:
        loops = self._plan.sites[number].step.loops
        return self._turns[loops[-1] if loops else -1]

    # Steps

    def reach(self, number: int) -> int:
        """The number of the next step that Python must run."""
        site = self._plan.sites[number]
        if self._quiet and number in self._quiet[1:]:
            pass
        elif site.is_off and not self.postpones:
            self._quiet = range(0)
        elif (end := self._try_variants(site)) != number:
            return end
        if self.postpones:
            self.force(number)
        return number

    def _try_variants(self, site: TraceStart) -> int:
        plan, number, self._quiet = self._plan, site.step.number, range(0)
        if self.postpones:
            self._force_if_recomputed(site)
        variant: Decision | None
        for variant in site.variants:
            if (found := variant.check(self._cells, self._function)) is not None:
                break
        else:
            variant = None
        if variant and not variant.trace and variant.most_turns < self._turns_at(number):  # a helper, now in a loop
            site.variants, variant = [each for each in site.variants if each is not variant], None
        if variant is None:
            variant = self._record(site)
            if variant is None or (found := variant.check(self._cells, self._function)) is None:
                return number
        if trace := variant.trace:
            variant.uses += 1
            if variant.uses > 1 or variant.saving >= WORTH_RECORDING:  # else its shapes may never come again
                plan.has_traces, plan.route.uses = True, plan.route.uses + 1
            elif not trace.is_exact:
                plan.has_traces, plan.route.roundings = True, plan.route.roundings + 1
            if (not variant.price or variant.is_due()) and variant.replay(self._cells, *found):
                self.postpones |= trace.postpones
                return variant.end
        self._quiet, self._is_waiting = range(number, variant.end), bool(variant.price)
        return number

    def _record(self, site: TraceStart) -> Decision | None:
        plan, step = self._plan, site.step
        plan.route.recordings += not site.is_full
        call = Arrival(plan.steps, self._cells, self._function, self._turns_at(step.number), self._is_in_program)
        variant = site.record(call)
        plan.route.traces += bool(variant and variant.trace)
        return variant

    def _postponed(self, names: Any) -> list[tuple[CellType, Postponed]]:
        pairs = zip(self._plan.steps.variables, self._cells, strict=True)
        return [(cell, value) for name, cell in pairs if name in names and type(value := contents(cell)) is Postponed]

    def _force_if_recomputed(self, site: TraceStart) -> None:
        for cell, value in self._postponed(site.step.reads):
            value.uses += 1
            if value.uses > _MOST_RECOMPUTED and 2 * value.recipe.nbytes < machine.available_memory():
                cell.cell_contents = value.force()

    def force(self, number: int) -> None:
        """Python is about to run this step."""
        for cell, value in self._postponed(self._plan.sites[number].step.reads):
            cell.cell_contents = value.force()

    def take(self, place: int) -> Any:
        cell = self._cells[place]
        value = cell.cell_contents
        del cell.cell_contents
        return value

    # Loops

    def turns(self, number: int, walk: Any) -> Any:
        planned = self._plan.loops.get(number)
        if self.postpones or number in self._quiet:  # a loop whose trace is waiting is not worth compiling meanwhile
            planned = math.inf if self.postpones or self._is_waiting else 0
        if planned == 0:
            self._rests[number] = [0, walk]
            return ()
        self._turns[number] = self._turns_at(number) * _length(walk)
        if planned != math.inf:
            return self._first_turns(number, walk, planned)
        return itertools.repeat(None) if walk is FOREVER else walk

    def _first_turns(self, number: int, walk: Any, planned: float | None) -> Iterator[Any]:
        walk = walk if walk is FOREVER or cursors.is_sized(walk) else cursors.start(walk)
        iterator, examine = cursors.iterator_at(walk, 0), self._examiner()
        for turn, item in enumerate(iterator, 1):
            yield item
            item = None
            if planned is None and (planned := examine(turn, False)) is not None:
                planned = self._plan.loops.setdefault(number, planned)
            if planned is not None and turn >= planned and not self.postpones:
                self._rests[number] = [turn, walk]
                return
        if planned is None and (planned := examine(0, True)) is not None:
            self._plan.loops.setdefault(number, planned)

    def _examiner(self) -> Callable[[int, bool], float | None]:
        """It is called after each turn, until it says how many turns should be planned."""
        route = self._plan.route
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
        if self._quiet and number in self._quiet:
            return callee if self._is_waiting else self._cold(callee)
        cls = type(callee)
        if cls is MethodType:
            function = self.adopt(number, callee.__func__)
            return callee if function is callee.__func__ else MethodType(function, callee.__self__)
        if id(callee) in SUBSTITUTES:
            self._plan.has_traces, self._plan.route.uses = True, self._plan.route.uses + 1
            return SUBSTITUTES[id(callee)]
        if cls is functools.partial:
            return functools.partial(self.adopt(number, callee.func), *callee.args, **callee.keywords)
        if cls is not FunctionType:
            member: Any = getattr(cls, "__call__", None) if cls.__dictoffset__ and cls is not type else None  # noqa: B004
            return self.adopt(number, MethodType(member, callee)) if _is_method(cls, member) else self._cold(callee)
        function = vars(callee)["__wrapped__"] if callee in FUSED else callee
        plan = self._plan.route.plan(function, "" if function is not callee else package_of(self._function))
        if plan is None or (plan.calls >= EXAMINED_CALLS and not plan.has_traces):
            return self._cold(callee)
        plan.calls, plan.turns = plan.calls + 1, self._turns_at(number)
        plan.is_in_program = self._is_in_program or bool(self._plan.source.loops)
        self._plan.has_traces |= plan.has_traces
        return plan.version(function)


def _length(walk: Any) -> int:
    is_builtin = type(walk).__module__ in ("builtins", "collections") and walk is not FOREVER
    return cursors.length(walk) or (is_builtin and operator.length_hint(walk)) or UNKNOWN_TURNS


def _is_method(cls: type, member: Any) -> bool:
    return type(member) is FunctionType and any([vars(base).get("__call__") is member for base in cls.__mro__])

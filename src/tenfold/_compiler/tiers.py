"""The hooks in cold code, which time it and hand it over to native code."""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from tenfold._base import counters
from tenfold._base.options import setting
from tenfold._base.source import LIBRARIES
from tenfold._compiler import FUSED, SUBSTITUTES, cursors, resuming, rewriting
from tenfold._compiler.cursors import FOREVER, Outcome
from tenfold._compiler.exits import Compiled
from tenfold._compiler.racing import Race
from tenfold._compiler.regions import Clock, Entry, Region
from tenfold._compiler.source import (
    MOST_SOURCES,
    Source,
    Unreadable,
    is_helper,
    note_substitution,
    package_of,
    source_of,
)
from tenfold._compiler.turns import SAMPLING, Leave, Loop, Run

SECONDS_A_NODE = 3e-9  # the least that Python takes, for helpers, whose calls are counted and not timed
SECONDS_A_HOOK = 5e-7
_SHORT_CALL_SECONDS = 2e-5  # a helper's region that is quicker may not gain what it costs to enter
_CALLS_A_LOOK = 256  # of a cold helper, between looks at whether it should be compiled
_MOST_VERSIONS = 256  # of a closure that is made anew for each call


class Regions:
    """Those of one source, which all functions made from it share."""

    def __init__(self, source: Source) -> None:
        self.whole = Region(source, None, _adopter)
        self.loops = [Loop(source, loop, self.whole) for loop in source.loops]
        for loop in self.loops:
            assert loop.loop is not None
            loop.outer = [self.loops[source.loops.index(each)] for each in source.loops_around(loop.loop)]
        self.has_helpers = source.has_helpers
        self.are_futile = False  # whether the function does better with no hooks, when Python calls it
        self.race = Race()  # of calls from Python code other than `fuse`
        self.next_look = 0  # the call at which a cold helper is next looked at
        self.ready: Compiled | None = None  # the variant that ran the last call to its end

    @property
    def are_refused(self) -> bool:
        return bool(self.whole.refusal) and all([loop.refusal for loop in self.loops])


class Hooks:
    """Those of one function."""

    Leave, forever, describe = Leave, FOREVER, staticmethod(cursors.describe)

    def __init__(self, function: FunctionType) -> None:
        self.function, self.source = function, source_of(function)
        if self.source.regions is None:
            self.source.regions = Regions(self.source)
        self.regions: Regions = self.source.regions
        self.loops, self.whole = self.regions.loops, self.regions.whole
        self.adopt = _adopter(package_of(function))

    def version(self, code: CodeType) -> FunctionType:
        """A function with this one's closure and defaults."""
        made = rewriting.instantiate(code, self.function, {rewriting.HOOKS: CellType(self)})
        made.__defaults__, made.__kwdefaults__ = self.function.__defaults__, self.function.__kwdefaults__
        return made

    # Whole calls

    def begin(self, *parameters: Any) -> Any:
        """Offer a helper's call to its region. It gives the result, or the hooks themselves."""
        whole, regions = self.whole, self.regions
        whole.calls += 1
        if whole.calls < regions.next_look and not whole.variants:
            return self
        regions.next_look = whole.calls + _CALLS_A_LOOK
        whole.spent += (SECONDS_A_HOOK + SECONDS_A_NODE * self.source.size) * (1 if whole.variants else _CALLS_A_LOOK)
        regions.are_futile |= regions.are_refused and not regions.has_helpers
        race, start, attempts = regions.race, time.perf_counter(), Clock.attempts
        if self.source.substitutes:
            race.is_won = True
        if is_plain := race.is_plain_next and len(parameters) == self.source.code.co_argcount and not whole.is_forced():
            result = self.function(*parameters)
        elif (result := self.call(parameters, whole.pays())) is self or attempts != Clock.attempts:
            return result
        if race.is_won is None and not self.source.substitutes:
            seconds = time.perf_counter() - start
            race.record(seconds + SECONDS_A_HOOK * (not is_plain), is_plain)
            if not is_plain and len(race.ours) > 1 and min(race.ours) > _SHORT_CALL_SECONDS:
                race.is_won = True
            regions.are_futile = race.is_won is False
        return result

    def call(self, parameters: Sequence[Any], may_compile: bool) -> Any:
        whole, inputs, forced = self.whole, (self.function, *parameters), self.whole.is_forced()
        if whole.refusal or setting("compile") == "never":
            return self
        entry = Entry()
        if not whole.enter(entry, inputs) and (may_compile or forced or whole.is_due):
            whole.compile(inputs, None, None, forced)
            whole.enter(entry, inputs)
        if not entry.has_run:
            return self
        result = entry.results.pop()
        self.regions.ready = None if type(result) is Outcome else entry.compiled
        return self.finish(entry.compiled, result, parameters) if type(result) is Outcome else result

    def finish(self, compiled: Compiled, outcome: Outcome, parameters: Sequence[Any]) -> Any:
        start = time.perf_counter() - Clock.native
        own = resuming.finish_helpers(self.whole.open(compiled, outcome, self.whole.is_forced()), _hooks_cell)
        own.state.values = {**dict(zip(self.source.parameters, parameters, strict=True)), **own.state.values}
        try:
            return own.prepare(None, {rewriting.HOOKS: CellType(self)})(own.state)
        finally:
            self.whole.spent += time.perf_counter() - Clock.native - start

    # Loops

    def turns(self, number: int, walk: Any, closure: FunctionType, turn: int = 0) -> Any:
        """What a cold loop iterates over. Native code may run any of the turns in between two of its items."""
        loop = self.loops[number]
        if loop.skips and type(walk) is range and not turn and not walk[loop.untimed_turns :]:  # the commonest case
            loop.skips -= 1
            return walk
        is_indexed = walk is FOREVER or cursors.is_sized(walk)
        if loop.skips and not turn and is_indexed:
            loop.skips, untimed = loop.skips - 1, loop.untimed_turns
            if walk is not FOREVER and cursors.length(walk) <= untimed and type(walk) is not list:  # which can grow
                return walk
            first = itertools.islice(itertools.repeat(None) if walk is FOREVER else walk, untimed)
            return itertools.chain(first, itertools.chain.from_iterable(self._chunks(loop, walk, untimed, closure)))
        if not loop.refusal:
            walk = walk if is_indexed or turn else cursors.start(walk)
            return itertools.chain.from_iterable(self._chunks(loop, walk, turn, closure))
        if counters.active.get():
            counters.note(f"this loop is not compiled: {loop.refusal}", loop.line)
        return cursors.iterator_at(walk, turn) if turn or walk is FOREVER else walk

    def stop(self, number: int) -> None:
        """A loop is left early. Its generator cannot note that itself: Ctrl-C is lost in a finaliser."""
        if self.loops[number].chunk:
            self.loops[number].end_chunk()

    def _chunks(self, loop: Loop, walk: Any, turn: int, closure: FunctionType) -> Iterator[Iterable[Any]]:
        """A generator, so that a loop which ends before this point pays almost nothing."""
        yield from Run(loop, walk, closure, self.function, _hooks_cell).chunks(turn)


def _hooks_cell(function: FunctionType) -> CellType:
    return CellType(Hooks(function))


class _Helper:
    """What is known of a function's code, with the cold version of the last function that had it."""

    def __init__(self, function: FunctionType, package: str) -> None:
        self.code = function.__code__
        self.cold: Any = None
        self.last: Callable[[], Any] = lambda: None
        self.regions: Regions | None = None  # unless hooks cannot gain
        self.versions = self.rests = 0
        if is_helper(function, package):
            with contextlib.suppress(Unreadable):
                source = source_of(function)
                if (source.loops or source.has_helpers) and rewriting.is_rewritable(source):
                    self.regions = Hooks(function).regions

    def version(self, function: FunctionType) -> Any:
        """It is made from a copy, so that it goes when the function does, with any arrays in their closure."""
        copy = FunctionType(
            self.code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
        )
        copy.__kwdefaults__, copy.__module__ = function.__kwdefaults__, function.__module__
        hooks = Hooks(copy)
        self.cold = hooks.version(rewriting.cold_code(hooks.source, is_counted=True))
        self.last, self.versions = weakref.ref(function, self._forget), self.versions + 1
        is_idle = not hooks.source.substitutes and not any([loop.spent or loop.variants for loop in hooks.loops])
        if self.versions > _MOST_VERSIONS and is_idle:
            self.regions = None
        return self.cold

    def _forget(self, reference: Any) -> None:
        if reference is self.last:
            self.cold = None


@functools.cache
def _adopter(package: str) -> Callable[[Any], Any]:
    """Makes the function that gives the cold version of a helper of this package's, and any other callee unchanged."""
    known: dict[int, _Helper] = {}

    def adopt(callee: Any) -> Any:
        if id(callee) in SUBSTITUTES:
            note_substitution()
            return SUBSTITUTES[id(callee)]
        function = callee.__func__ if type(callee) is MethodType else callee
        if type(function) is not FunctionType:
            return callee
        if (helper := known.get(id(function.__code__))) is None:
            if function in FUSED:  # a recursive one must not go through `fuse` at each level
                code = (inner := vars(function)["__wrapped__"]).__code__
                is_recursive = code.co_name in (*code.co_names, *code.co_freevars)
                return (
                    adopt(inner if function is callee else MethodType(inner, callee.__self__))
                    if is_recursive
                    else callee
                )
            if len(known) >= MOST_SOURCES:
                known.clear()
            if "__wrapped__" in vars(function) and function.__code__.co_filename.startswith(LIBRARIES):
                return callee  # every fused function has this same code
            start = time.perf_counter()
            helper = known[id(function.__code__)] = _Helper(function, package)
            Clock.native += time.perf_counter() - start  # or it would pass for the time of a turn
        if helper.rests:
            helper.rests -= 1
            return callee
        if (regions := helper.regions) is None or regions.are_futile:
            helper.rests = _CALLS_A_LOOK
            return callee
        if not regions.has_helpers and not regions.whole.variants and all([loop.skips for loop in regions.loops]):
            # Its loops are short, and would not pay for their hooks. The calls that it skips still count.
            helper.rests = SAMPLING - 1
            regions.whole.calls += helper.rests
            for loop in regions.loops:
                loop.skips = 0
        cold = helper.cold
        is_same = helper.last() is function and cold.__defaults__ is function.__defaults__
        if not is_same or cold.__kwdefaults__ is not function.__kwdefaults__:
            cold = helper.version(function)
        return cold if function is callee else MethodType(cold, callee.__self__)

    return adopt

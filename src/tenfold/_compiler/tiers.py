"""The hooks in cold code, which time it and hand it over to native code."""

from __future__ import annotations

import ast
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
from tenfold._compiler import FUSED, cursors, resuming, rewriting
from tenfold._compiler.cursors import FOREVER, UNBOUND, Outcome, Walk
from tenfold._compiler.exits import Compiled
from tenfold._compiler.racing import Race
from tenfold._compiler.regions import Clock, Region
from tenfold._compiler.resuming import BREAK, NEXT, contents
from tenfold._compiler.source import MOST_SOURCES, Source, Unreadable, is_helper, package_of, source_of

SHORT_SECONDS = 50e-6
SAMPLING = 64  # a short, cold loop is timed once in this many times, since timing it costs several turns
CHUNK_SECONDS = 1e-3  # between looks at a long loop
PETTY_SECONDS = 5e-7  # a loop that native code finishes sooner does not gain what it costs to enter
SECONDS_A_NODE = 3e-9  # the least that Python takes, for helpers, whose calls are counted and not timed
SECONDS_A_HOOK = 5e-7
_SHORT_CALL_SECONDS = 2e-5  # a helper's region that is quicker may not gain what it costs to enter
_CALLS_A_LOOK = 256  # of a cold helper, between looks at whether it should be compiled
_MOST_VERSIONS = 256  # of a closure that is made anew for each call
_PATIENCE = 3  # an inner loop waits this many times as long, so that the loop around it is compiled in its place


class Leave(BaseException):
    """Ends a cold function from inside the iterator of one of its loops."""

    def __init__(self, value: Any, error: StopIteration | None = None) -> None:
        self.value, self.error = value, error

    def result(self) -> Any:
        if self.error is not None:
            with resuming.State(self.error):
                raise self.error
        return self.value


class Loop(Region):
    def __init__(self, source: Source, loop: ast.For) -> None:
        super().__init__(source, loop, _adopter)
        self.has_run = False
        self.skips = 0
        self.untimed_turns = 0  # of a run that is skipped, after which it is timed after all
        self.outer: list[Loop] = []


class Regions:
    """Those of one source, which all functions made from it share."""

    def __init__(self, source: Source) -> None:
        self.whole = Region(source, None, _adopter)
        self.loops = [Loop(source, loop) for loop in source.loops]
        for loop in self.loops:
            assert loop.loop is not None
            loop.outer = [self.loops[source.loops.index(each)] for each in source.loops_around(loop.loop)]
        self.has_helpers = source.has_helpers
        self.are_futile = False  # whether the function does better with no hooks, when Python calls it
        self.race = Race()  # of calls from Python code other than `fuse`
        self.calls = self.next_look = 0
        self.ready: Compiled | None = None  # the variant that ran the last call to its end

    @property
    def are_refused(self) -> bool:
        return bool(self.whole.refusal) and all([loop.refusal for loop in self.loops])


def is_forced(region: Region, turn: int = 0) -> bool:
    return bool(setting("compile") == "always")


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
        regions.calls += 1
        if regions.calls < regions.next_look and not whole.variants:
            return self
        regions.next_look = regions.calls + _CALLS_A_LOOK
        whole.spent += (SECONDS_A_HOOK + SECONDS_A_NODE * self.source.size) * (1 if whole.variants else _CALLS_A_LOOK)
        regions.are_futile |= regions.are_refused and not regions.has_helpers
        race, start, attempts = regions.race, time.perf_counter(), Clock.attempts
        if is_plain := race.is_plain_next and len(parameters) == self.source.code.co_argcount and not is_forced(whole):
            result = self.function(*parameters)
        elif (result := self.call(parameters, whole.pays())) is self or attempts != Clock.attempts:
            return result
        if race.is_won is None:
            seconds = time.perf_counter() - start
            race.record(seconds + SECONDS_A_HOOK * (not is_plain), is_plain)
            if not is_plain and len(race.ours) > 1 and min(race.ours) > _SHORT_CALL_SECONDS:
                race.is_won = True
            regions.are_futile = race.is_won is False
        return result

    def call(self, parameters: Sequence[Any], may_compile: bool) -> Any:
        whole, inputs, forced = self.whole, (self.function, *parameters), is_forced(self.whole)
        if whole.refusal or setting("compile") == "never":
            return self
        entered = whole.enter(inputs)
        if entered is None and (may_compile or forced or whole.is_due):
            whole.compile(inputs, None, None, forced)
            entered = whole.enter(inputs)
        if entered is None:
            return self
        compiled, result = entered
        self.regions.ready = None if type(result) is Outcome else compiled
        return self.finish(compiled, result, parameters) if type(result) is Outcome else result

    def finish(self, compiled: Compiled, outcome: Outcome, parameters: Sequence[Any]) -> Any:
        start = time.perf_counter() - Clock.native
        own = resuming.finish_helpers(self.whole.open(compiled, outcome, is_forced(self.whole)), _hooks_cell)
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
        if loop.skips and not turn and (walk is FOREVER or type(walk) is Walk or cursors.is_sequence(walk)):
            loop.skips, untimed = loop.skips - 1, loop.untimed_turns
            if walk is not FOREVER and cursors.length(walk) <= untimed and type(walk) is not list:  # which can grow
                return walk
            first = itertools.islice(itertools.repeat(None) if walk is FOREVER else walk, untimed)
            rest = itertools.chain.from_iterable(self._chunks(loop, walk, untimed, closure.__closure__ or ()))
            return itertools.chain(first, rest)
        if not loop.refusal:
            if type(walk) is not Walk and walk is not FOREVER and not cursors.is_sequence(walk) and not turn:
                walk = cursors.start(walk)
            return itertools.chain.from_iterable(self._chunks(loop, walk, turn, closure.__closure__ or ()))
        elif counters.active.get():
            counters.note(f"this loop is not compiled: {loop.refusal}", loop.line)
        return cursors.iterator_at(walk, turn) if turn or walk is FOREVER else walk

    def _chunks(self, loop: Loop, walk: Any, turn: int, cells: tuple[CellType, ...]) -> Iterator[Iterable[Any]]:
        """Python runs a chunk of turns at full speed, and the clock is read in between."""
        is_sized = type(walk) is Walk or cursors.is_sequence(walk)
        weight = SAMPLING if loop.untimed_turns and not loop.variants and not turn else 1
        size, seconds, turns, mode = 4 if weight > 1 else 1, 0.0, 0, setting("compile")
        latest = 0.0  # seconds a turn
        if not loop.has_run:  # so that later runs of the loop can enter at its first turn
            loop.has_run = True
            loop.note_kinds([None, *map(contents, cells)])
        while not loop.refusal and mode != "never":
            left = cursors.length(walk) - turn if is_sized else 0
            if is_sized and left <= 0:
                return
            # The first turns are often the slowest, or the longest.
            is_measured = turns >= 3 and seconds > 2 * CHUNK_SECONDS and not loop.may_stop_early
            remaining = min(seconds / turns, latest) * left / 2 if is_measured else 0.0
            is_due = is_forced(loop, turn) or self._is_due(loop, seconds, remaining)
            if loop.variants or is_due:
                try:
                    reached, is_stuck = self._enter(loop, walk, turn, cells, is_due)
                except StopIteration as error:  # which must not pass through this generator
                    raise Leave(None, error) from None
                if reached is None:
                    if not turn and loop.last_seconds < PETTY_SECONDS and not is_due:
                        loop.skips, loop.untimed_turns = SAMPLING - 1, 16
                    return
                size, turn = 1 if reached != turn else size, reached
                if not is_stuck:
                    continue
            taken = itertools.count(1)
            chunk: Iterator[Any] = itertools.islice(cursors.iterator_at(walk, turn), size)
            start = time.perf_counter() - Clock.native
            try:
                yield chunk if is_sized or walk is FOREVER else itertools.compress(chunk, taken)
            finally:
                elapsed = time.perf_counter() - Clock.native - start
                loop.spent += elapsed * (weight if seconds + elapsed < SHORT_SECONDS else 1)
                is_short = seconds + elapsed < SHORT_SECONDS and not loop.variants and mode != "always"
                loop.skips, loop.untimed_turns = (SAMPLING - 1, 64 + 2 * (turns + size)) if is_short else (0, 0)
            if not is_sized and walk is not FOREVER and next(taken) <= size:
                return
            seconds, turns, turn = seconds + elapsed, turns + min(size, left or size), turn + size
            latest = max(elapsed, 1e-7) / size
            size = max(1, min(16 * size, int(CHUNK_SECONDS / latest)))
        yield cursors.iterator_at(walk, turn)

    def _is_due(self, loop: Loop, seconds: float, remaining: float) -> bool:
        """`seconds` and `remaining` are those of this run of the loop."""
        if loop.is_due or any([not outer.refusal for outer in loop.outer]):
            return loop.pays(min(seconds + remaining, loop.spent / _PATIENCE + remaining) - loop.spent)
        may_guess = self.regions.calls > 1 and bool(self.whole.refusal)
        return loop.pays(remaining) or (may_guess and loop.is_promising())

    def _enter(
        self, loop: Loop, walk: Any, turn: int, cells: tuple[CellType, ...], may_compile: bool
    ) -> tuple[int | None, bool]:
        """The next turn, or None if the loop is over, and whether Python must run that turn."""
        source, forced = self.source, is_forced(loop, turn)
        named = dict(zip(source.variables, cells, strict=True))
        inputs = [
            self.function,
            *[cell if name in source.shared else contents(cell) for name, cell in named.items()],
            turn,
        ]
        structure = cursors.flatten(walk, inputs)
        entered = loop.enter(inputs, structure)
        if entered is None and (may_compile or loop.is_due):
            loop.compile(inputs, walk, structure, forced)
            entered = loop.enter(inputs, structure)
        if entered is None:
            return turn, True
        del inputs
        start = time.perf_counter() - Clock.native
        activations = loop.open(*entered, forced)
        own = activations[-1]
        state, turn = own.state, own.state.turns[self.loops.index(loop)]
        while state.values:
            name = next(iter(state.values))
            named[name].cell_contents = state.values.pop(name)
        if own.place.statement is loop.loop and state.error is None:
            return (None if own.place.phase == "done" else turn), True
        resuming.finish_helpers(activations, _hooks_cell)
        continuation = own.prepare(loop.loop, {**named, rewriting.HOOKS: CellType(self)})
        try:
            for name, cell in named.items():
                if name not in source.shared and contents(cell) is not UNBOUND:
                    state.values[name] = cell.cell_contents
                    del cell.cell_contents
            result = continuation(state)
        finally:
            for (name, cell), newer in zip(named.items(), state.cells or cells, strict=True):
                resuming.fill(cell, state.values.get(name, contents(newer)))
            loop.spent += time.perf_counter() - Clock.native - start
        if result is not NEXT and result is not BREAK:
            raise Leave(result)
        return (turn + 1 if result is NEXT else None), False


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
        if self.versions > _MOST_VERSIONS and not any([loop.spent or loop.variants for loop in hooks.loops]):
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
            helper.rests, regions.calls = SAMPLING - 1, regions.calls + SAMPLING - 1
            for loop in regions.loops:
                loop.skips = 0
        cold = helper.cold
        is_same = helper.last() is function and cold.__defaults__ is function.__defaults__
        if not is_same or cold.__kwdefaults__ is not function.__kwdefaults__:
            cold = helper.version(function)
        return cold if function is callee else MethodType(cold, callee.__self__)

    return adopt

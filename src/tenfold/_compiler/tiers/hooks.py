"""The hooks in cold code, which time it and hand it over to native code."""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from tenfold._backends import spreading
from tenfold._base import counters
from tenfold._base.options import setting
from tenfold._base.source import LIBRARIES
from tenfold._compiler import FUSED, SUBSTITUTES, Program, as_written, cursors, emptied_at_exit, is_unasked
from tenfold._compiler.cursors import FOREVER, Outcome
from tenfold._compiler.frontend import kinds, probing, rewriting
from tenfold._compiler.frontend.exits import Compiled
from tenfold._compiler.frontend.source import MOST_SOURCES, FunctionSource, Unreadable, note_substitution, source_of
from tenfold._compiler.ownership import is_helper, package_of
from tenfold._compiler.tiers import resuming
from tenfold._compiler.tiers.clock import Clock, guessing, may_read
from tenfold._compiler.tiers.racing import Race
from tenfold._compiler.tiers.regions import Attempt, Region
from tenfold._compiler.tiers.turns import SAMPLING, Leave, Loop, LoopRun, Tiers

SHORT_CALL_SECONDS = 1e-4  # most calls of a quicker helper go without hooks
_TINY_CALL_SECONDS = 2e-6  # a quicker helper cannot gain what it costs to enter a region
_LONG_CALL_SECONDS = 5e-5
_NATIVE = frozenset((BuiltinFunctionType, np.ufunc, type(np.sum)))
_SHORT_RECURSION_SECONDS = 1e-3
_SECONDS_A_VERSION = 5e-7  # the overhead of `_Version.call` when it goes straight to a region
_LONG_REST = 1023  # how many calls go without hooks after a helper's region has lost a race
_MOST_NESTED = 24  # nested timed calls of one helper, each of which adds frames to the stack
_MOST_VERSIONS = 256  # a closure that keeps being made anew may lose its hooks after this many versions


class Regions:
    """The regions of one source, which all functions made from it share."""

    def __init__(self, source: FunctionSource) -> None:
        self.whole = Region(source, None, adopter)
        self.loops = [Loop(source, loop, adopter) for loop in source.loops]
        self.ready: Compiled | None = None  # the variant that ran the last call to its end

    @property
    def is_self_sufficient(self) -> bool:
        """Whether its calls are long and already native, so that inlining it would only compile it again."""
        whole = self.whole
        return whole.last_seconds > _LONG_CALL_SECONDS or whole.duration > max(_LONG_CALL_SECONDS, 4 * whole.pace)


class Hooks:
    """What the generated versions of one function call, through the free variable `rewriting.HOOKS`."""

    Leave, forever, endlessly = Leave, FOREVER, itertools.repeat
    describe, trim_traceback = staticmethod(cursors.describe), staticmethod(resuming.trim_traceback)

    def __init__(self, function: FunctionType) -> None:
        self.function, self.source = function, source_of(function)
        if self.source.regions is None:
            self.source.regions = Regions(self.source)
        self.regions: Regions = self.source.regions
        self.loops, self.whole = self.regions.loops, self.regions.whole
        self.adopt = adopter(package_of(function))

    def version(self, code: CodeType, cells: Mapping[str, CellType] | None = None) -> FunctionType:
        """A function with this code, and the original's closure and defaults."""
        made = rewriting.instantiate(code, self.function, {rewriting.HOOKS: CellType(self), **(cells or {})})
        made.__defaults__, made.__kwdefaults__ = self.function.__defaults__, self.function.__kwdefaults__
        return made

    def localise_error(self) -> None:
        resuming.localise_error(self.source.shared)

    def probed_version(self, round: probing.Round) -> FunctionType:
        self.source.is_probed = True
        return self.version(rewriting.function_code(self.source, probing.Prober), round.cells(self.source))

    # Whole calls

    def call(self, parameters: Sequence[Any], may_compile: bool, is_from_checker: bool = False) -> Any:
        """Offer a call to the function's region. It gives the result, or `self` if the region did not run."""
        if Program.checker and not is_from_checker:
            return Program.checker.call(self, parameters, may_compile)
        whole, inputs, forced = self.whole, (self.function, *parameters), self.whole.is_forced()
        if whole.refusal or setting("compile") == "never":
            return self
        attempt = Attempt()
        if not whole.enter(attempt, inputs) and (forced or (may_compile and not whole.needs_probing)):
            whole.compile(inputs, None, None, forced)
            whole.enter(attempt, inputs)
        if not attempt.has_run:
            return self
        result = attempt.results.pop()
        self.regions.ready = None if type(result) is Outcome else attempt.compiled
        return self.finish(attempt.compiled, result, parameters) if type(result) is Outcome else result

    def finish(self, compiled: Compiled, outcome: Outcome, parameters: Sequence[Any]) -> Any:
        """Finish in Python a call whose region has exited, and give its result."""
        start = time.perf_counter() - Clock.native
        activations = self.whole.open(compiled, outcome, self.whole.is_forced(), new_round)
        own = resuming.finish_helpers(activations, _hooks_cell)
        own.state.values = {**dict(zip(self.source.parameters, parameters, strict=True)), **own.state.values}
        try:
            return resuming.carry_on(
                own.prepare(None, {rewriting.HOOKS: CellType(self)}), own.state, self.source.shared
            )
        finally:
            self.whole.spent += time.perf_counter() - Clock.native - start

    def call_cold(
        self, cold: FunctionType, arguments: Sequence[Any], keywords: dict[str, Any], is_due: bool, weight: int = 1
    ) -> Any:
        """Run and time a call in Python, which stands for `weight` calls. If compiling `is_due`, it is probed."""
        whole, outer = self.whole, Clock.current
        if is_probing := is_due and whole.needs_probing and not whole.refusal and setting("compile") != "never":
            whole.round = whole.round or new_round(self.function)
            cold = self.probed_version(whole.round)
        whole.begin()
        Clock.probes += is_probing
        start, spent, gained = time.perf_counter() - Clock.native, whole.spent, Clock.gained
        try:
            return cold(*arguments, **keywords)
        finally:
            Clock.probes -= is_probing
            seconds, Clock.current = time.perf_counter() - Clock.native - start, outer
            # Calls inside this one are part of its time, and what has been compiled meanwhile is not.
            whole.spent = min(spent, whole.spent) + seconds * (weight if seconds < SHORT_CALL_SECONDS else 1)
            if is_probing and whole.round:
                whole.note_probing(seconds)
            else:
                whole.note_pace(seconds, Clock.gained - gained)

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
            if walk is not FOREVER and cursors.length(walk) <= untimed and type(walk) is not list:  # a list can grow
                return walk
            first = itertools.islice(itertools.repeat(None) if walk is FOREVER else walk, untimed)
            return itertools.chain(first, itertools.chain.from_iterable(self._chunks(loop, walk, untimed, closure)))
        if loop.refusal and counters.active.get():
            counters.note(f"this loop is not compiled: {loop.refusal}", loop.line)
        if not loop.is_hopeless:
            walk = walk if is_indexed or turn else cursors.start(walk)
            return itertools.chain.from_iterable(self._chunks(loop, walk, turn, closure))
        return cursors.iterator_at(walk, turn) if turn or walk is FOREVER else walk

    def stop(self, number: int) -> None:
        """Note that a loop is left early. Its generator cannot do that itself, as Ctrl-C is lost in a finaliser."""
        if self.loops[number].chunk:
            self.loops[number].end_chunk()

    def _chunks(self, loop: Loop, walk: Any, turn: int, closure: FunctionType) -> Iterator[Iterable[Any]]:
        """The chunks of a run. This is a generator, so a loop that ends before it is reached pays almost nothing."""
        yield from LoopRun(loop, walk, closure, self.function, _TIERS).chunks(turn)


def _hooks_cell(function: FunctionType) -> CellType:
    return CellType(Hooks(function))


def _through_class(callee: Any, adopt: Callable[[Any], Any]) -> Any:
    """Adopt the `__init__` of a class, or the `__call__` of an object."""
    is_class = kinds.is_users_class(callee)
    if is_class and (callee.__new__ is not object.__new__ or hasattr(callee, "__del__")):
        return callee
    member = kinds.class_attribute(callee, "__init__") if is_class else kinds.class_attribute(type(callee), "__call__")
    if type(member) is not FunctionType or (version := adopt(member)) is member:
        return callee
    return functools.partial(_construct, callee, version) if is_class else MethodType(version, callee)


def _construct(cls: type, initialise: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    instance: Any = object.__new__(cls)
    try:
        result = initialise(instance, *arguments, **keywords)
    except BaseException as error:
        resuming.hide_own_frames(error)
        raise
    if result is not None:
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance


def new_round(function: FunctionType) -> probing.Round:
    """Start a round of probing, in which the helpers that `function` calls are probed too."""
    package = package_of(function)

    def adopt(round: probing.Round, callee: Any, is_probed: bool) -> Any:
        function = callee.__func__ if type(callee) is MethodType else callee
        if is_probed and type(function) is FunctionType and id(callee) not in SUBSTITUTES:
            inner = vars(function)["__wrapped__"] if function in FUSED and not is_unasked() else function
            if is_helper(inner, package):
                with guessing(), contextlib.suppress(Unreadable, SyntaxError):
                    version = Hooks(inner).probed_version(round)
                    return version if function is callee else MethodType(version, callee.__self__)
        if is_probed and type(function) is not FunctionType and id(callee) not in SUBSTITUTES:
            return _through_class(callee, lambda member: adopt(round, member, True))
        return adopter(package)(callee)

    return probing.Round(adopt)


_TIERS = Tiers(_hooks_cell, new_round)


class _Version:
    """What cold code calls instead of one helper. It holds a copy, so that it does not keep the original alive."""

    def __init__(self, helper: _Helper, function: FunctionType) -> None:
        self.plain = as_written(function)
        self.helper, self.hooks = helper, Hooks(self.plain)
        self.cold = self.hooks.version(rewriting.cold_code(self.hooks.source))
        self.count = self.hooks.source.simple_count

    @functools.cached_property
    def binding(self) -> FunctionType:
        return self.hooks.version(rewriting.binding_code(self.hooks.source))

    def call(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Run one call: natively, in cold code, or as it was written if the helper's race says so."""
        helper, hooks = self.helper, self.hooks
        if helper.shortcuts and len(arguments) == self.count and not keywords and (ready := hooks.regions.ready):
            helper.shortcuts -= 1
            began = counters.active.get() and time.perf_counter()
            result = ready.entry(self.plain, *arguments)
            if began and (type(result) is not Outcome or result.has_exits):
                counters.count_region(hooks.whole.line, ready.lines, began, time.perf_counter() - began)
            if type(result) is not Outcome:
                return result
            helper.shortcuts = 0
            if result.has_exits:
                return hooks.finish(ready, result, arguments)
        whole = hooks.whole
        is_plain = helper.race.is_plain_next and not hooks.source.substitutes and not whole.is_forced()
        start, native, compilations = time.perf_counter(), Clock.native, Clock.compilations
        whole.calls += helper.weight
        helper.depth += 1
        try:
            if is_plain:
                result = self.plain(*arguments, **keywords)
            else:
                result, is_due = hooks, whole.pace > _TINY_CALL_SECONDS and not whole.refusal and whole.pays()
                if whole.variants or is_due or whole.is_forced():
                    is_bound = len(arguments) == self.count and not keywords
                    result = hooks.call(arguments if is_bound else self.binding(*arguments, **keywords), is_due)
                if result is hooks:
                    result = hooks.call_cold(self.cold, arguments, keywords, is_due, helper.weight)
        except BaseException as error:
            resuming.hide_own_frames(error)
            raise
        finally:
            helper.depth -= 1
        if compilations != Clock.compilations:
            helper.race.restart()
        elif not hooks.source.substitutes and not whole.round:
            helper.judge(time.perf_counter() - start, is_plain, Clock.native != native)
            if ready := hooks.regions.ready:
                ready.seconds += helper.shortcuts * whole.last_seconds  # those calls are not timed
        return result


class _Helper:
    """What is known of a helper's code. Hooks cost microseconds, so most calls of a short helper go without them."""

    def __init__(self, function: FunctionType, package: str) -> None:
        self.code = function.__code__
        self.source: FunctionSource | None = None  # None if hooks cannot gain anything
        self.version: Any = None  # the `_Version` of the last function that had this code
        self.last: Callable[[], Any] = lambda: None  # a weak reference to that function
        self.race = Race()
        self.versions = 0
        self.rests = self.shortcuts = 0  # how many calls are to go straight to the function, and to its region
        self.weight = 1  # the calls that the next timed one stands for
        # The present depth of recursion, and the depth from which calls are too short to time.
        self.depth, self.plain_depth = 0, _MOST_NESTED
        if is_helper(function, package):
            with contextlib.suppress(Unreadable):
                source = source_of(function)
                self.source = source if rewriting.is_rewritable(source) else None

    def judge(self, seconds: float, is_plain: bool, was_native: bool) -> None:
        """Decide, from the time of one call, how the next calls are to run."""
        self.weight = 1
        if not self.depth:
            self.plain_depth = _MOST_NESTED
        if is_plain or (was_native and seconds < SHORT_CALL_SECONDS):
            self.race.record(seconds + _SECONDS_A_VERSION * (not is_plain), is_plain)
            self.shortcuts = (SAMPLING - 1) * bool(self.race.is_won)
            if self.race.is_won is False:
                self.rests, Clock.hooks = _LONG_REST, Clock.hooks + _LONG_REST
                self.race.restart()
        elif seconds < _SHORT_RECURSION_SECONDS and self.depth:
            self.plain_depth = min(self.plain_depth, self.depth)
        elif seconds < SHORT_CALL_SECONDS and setting("compile") != "always":
            self.rests, self.weight, Clock.hooks = SAMPLING - 1, SAMPLING, Clock.hooks + SAMPLING

    def renew(self, function: FunctionType) -> None:
        self.version, self.versions = _Version(self, function), self.versions + 1
        self.last = weakref.ref(function, self._forget)
        hooks = self.version.hooks
        is_idle = not hooks.source.substitutes and not any([loop.spent or loop.variants for loop in hooks.loops])
        if self.versions > _MOST_VERSIONS and is_idle:
            self.source = None

    def _forget(self, reference: Any) -> None:
        if reference is self.last:
            self.version = None


@emptied_at_exit
@functools.cache
def adopter(package: str) -> Callable[[Any], Any]:
    """Make the `adopt` hook for a package. It gives our version of a helper, and any other callee unchanged."""
    known: dict[int, _Helper] = {}
    recursive: set[int] = set()

    def adopt(callee: Any) -> Any:
        function = callee.__func__ if type(callee) is MethodType else callee
        if id(callee) in SUBSTITUTES:
            note_substitution()
            return SUBSTITUTES[id(callee)]
        if type(function) is not FunctionType:
            if spreading.is_spread(callee):
                return spreading.version(callee)
            return callee if type(function) in _NATIVE else _through_class(callee, adopt)
        if (helper := known.get(id(function.__code__))) is None:
            if function in FUSED:  # a recursive one must not go through `fuse` at each level
                code = (inner := vars(function)["__wrapped__"]).__code__
                if code.co_name not in (*code.co_names, *code.co_freevars) or is_unasked():
                    return callee
                recursive.add(id(code))
                return adopt(inner if function is callee else MethodType(inner, callee.__self__))
            if len(known) >= MOST_SOURCES:
                known.clear()
            if "__wrapped__" in vars(function) and function.__code__.co_filename.startswith(LIBRARIES):
                return callee  # every fused function has this same code
            if not may_read():
                return callee
            with guessing():
                helper = known[id(function.__code__)] = _Helper(function, package)
        if helper.rests:
            helper.rests -= 1
            return callee
        is_deep = helper.depth >= helper.plain_depth
        if helper.source is None:
            helper.rests, Clock.hooks = SAMPLING, Clock.hooks + SAMPLING
            return callee
        if is_deep and not helper.source.substitutes and id(helper.code) not in recursive:
            return callee
        plain = helper.last() is function and helper.version.plain
        if (
            not plain
            or plain.__defaults__ is not function.__defaults__
            or plain.__kwdefaults__ is not function.__kwdefaults__
        ):
            with guessing():
                helper.renew(function)
        version = helper.version.cold if is_deep else helper.version.call
        return version if function is callee else MethodType(version, callee.__self__)

    return adopt

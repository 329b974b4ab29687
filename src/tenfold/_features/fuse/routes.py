"""`fuse` itself. Each kind of call has a route: through traces, if its first calls find a use for any, or the compiler.

The two can round differently, so the choice rests on sizes, and never on timings.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import traceback
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from tenfold._base import counters, options
from tenfold._compiler import FUSED, has_tracer
from tenfold._compiler.cursors import Outcome
from tenfold._compiler.tiers.racing import Race
from tenfold._features.fuse import trampolines
from tenfold._features.fuse.signatures import signature

if TYPE_CHECKING:
    from tenfold._compiler.frontend.exits import Compiled
    from tenfold._compiler.tiers.calling import Caller
    from tenfold._features.fuse.dispatching import Route

Fusable = TypeVar("Fusable", bound=Callable[..., Any] | ModuleType)

MOST_ROUTES = 1024


def fuse(function: Fusable) -> Fusable:
    """Make a NumPy function fast, with no change to what it means.

    Loops and small arrays are compiled to native code once that will pay. Operations on large arrays fuse into
    parallel kernels. Given ndarrays, the function sees and returns ndarrays. Given any Tensor, it returns Tensors.

    A class or a module is changed in place and returned. Its functions stay the same objects, and are compiled as
    `tenfold run` would compile them.

    Native code holds numbers by value, so a number, or a tuple that native code has built, may come out as an equal but
    different object. An argument, a global or an attribute that the code never assigns stays the same object when it is
    returned or stored. So, as a rule, does a real number that is only read and passed on.

    Under `tenfold run`, and in a fused class or module, a program that inspects itself can see these differences:

    - A function's `__code__` is different, and `marshal` refuses it.
    - A deep recursion raises the recursion limit by 400.
    - The stack has extra frames, and has no frame for a helper that was compiled into a loop. A function still sees who
      called it. `tenfold run` wraps `warnings.warn` to allow for the changed frames, but a `stacklevel` that ends
      inside a native loop, or one given to `logging`, may name another line.
    - A helper that compiled code calls may keep its arguments alive until it returns.
    """
    if isinstance(function, type | ModuleType):
        trampolines.attach_all(function)
        return function
    return _fuse_callable(function)  # type: ignore[no-any-return]


def _fuse_callable(function: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(fuse(function.__func__))
    if not callable(function):
        raise TypeError(
            f"fuse takes a function, a class or a module, not {type(function).__name__}. Write @ten.fuse above a def."
        )
    kinds = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(is_kind(function) for is_kind in kinds):
        return function  # its body runs after the call has returned
    if isinstance(function, MethodType):
        return MethodType(fuse(function.__func__), function.__self__)
    if type(function) is functools.partial:
        return functools.partial(fuse(function.func), *function.args, **function.keywords)
    if type(function) is not FunctionType:
        return _fuse_object(function)
    return function if function in FUSED else _fuse_function(function)


def _fuse_function(function: FunctionType) -> Callable[..., Any]:
    trampolines.detach(function)
    router, ndarray, gettrace = _Router(function), np.ndarray, sys.gettrace

    @functools.wraps(function)
    def fused(*arguments: Any, **keywords: Any) -> Any:
        # A small function is only a microsecond of work, so a call like the last one goes straight to native code.
        ready = router.ready
        key: tuple[Any, ...] = ()
        if (
            ready
            and options._current_overrides() is ready.overrides
            and options._defaults is ready.defaults
            and function.__code__ is router.code
            and gettrace() is None
        ):
            for x in arguments:
                key += (x.shape if type(x) is ndarray else float if type(x) is float else signature(x),)
            for name in keywords:
                key += ((name, signature(keywords[name])),)
            race = ready.races.get(key)
            if race is not None and not counters.active.get():
                if race.is_won is False and race.rests > 0:
                    race.rests -= 1
                    return function(*arguments, **keywords)
                if race.is_won and ready.compiled:
                    is_bound = len(key) == ready.count and not keywords
                    parameters = arguments if is_bound else ready.bind(arguments, keywords)
                    result = ready.compiled.entry(function, *parameters)
                    if type(result) is not Outcome:
                        return result
                    router.ready = None
                    if result.has_exits:
                        return ready.finish(ready.compiled, result, parameters)
        return router.call(key, arguments, keywords)

    FUSED.add(fused)
    return fused


def _fuse_object(callable_object: Any) -> Any:
    if type(member := inspect.getattr_static(type(callable_object), "__call__")) is FunctionType:
        return MethodType(fuse(member), callable_object)
    return functools.wraps(callable_object)(
        fuse(lambda *arguments, **keywords: callable_object(*arguments, **keywords))
    )


class _Ready(NamedTuple):
    """All that a warm call needs."""

    compiled: Compiled | None
    finish: Callable[..., Any]
    bind: Callable[..., tuple[Any, ...]]
    count: int  # type: ignore[assignment]  # see `FunctionSource.simple_count`
    races: dict[Any, Race]
    overrides: Any
    defaults: Any


class _Router:
    """The routes of one fused function. A `Route` goes through traces, and a `Race` to the compiler."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.routes: dict[Any, Route | Race | None] = {}  # with None for calls that are given tensors
        self.races: dict[Any, Race] = {}  # for each warm key, its race of compiled code against the function's own
        self.ready: _Ready | None = None
        self.code: Any = None
        self.caller: Caller | None = None
        self.refusal = ""  # why it has no caller

    def __reduce__(self) -> Any:
        """Pickle as a fresh router, for the picklers that copy a fused function, as joblib's does."""
        return _Router, (self.function,)

    def call(self, warm_key: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Run a call by its route. `warm_key` is what the warm path has just looked up, if it got that far."""
        from tenfold._features.fuse import on_tensors  # most of the package is needed only from here on

        if not has_tracer():
            return self._route(warm_key, arguments, keywords)
        # A tracer gets the function as it was written, unless that would change what tenfold's own functions give.
        if not on_tensors.reaches_tenfold(self.function) and not on_tensors.tensors_in([arguments, keywords], 5):
            return on_tensors.as_ndarrays(self.function(*arguments, **keywords))
        with options.options(compile="never"):
            return self._route(warm_key, arguments, keywords)

    def _route(self, warm_key: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        from tenfold._features.fuse import on_tensors

        function, setting = self.function, options.setting
        if function.__code__ is not self.code:
            on_tensors.substitute_our_functions()
            self._read_source()
        key = (*map(signature, arguments), *[(name, signature(value)) for name, value in keywords.items()])
        key += (setting("compile"), setting("device"), setting("backend"))
        if (route := self.routes.get(key, self)) is self:
            if len(self.routes) >= MOST_ROUTES:
                self.routes.clear()
            route = self.routes[key] = None if on_tensors.tensors_in([arguments, keywords], 5) else self._new_route()
        if route is None:
            return on_tensors.call_on_tensors(function, arguments, keywords)
        if self.caller is None:
            counters.note(f"this function runs on plain NumPy, since {self.refusal}", (function.__code__, 0))
            return on_tensors.as_ndarrays(function(*arguments, **keywords))
        if type(route) is Race:
            return on_tensors.as_ndarrays(self._call_compiled(route, warm_key, arguments, keywords))
        return self._call_traced(key, route, arguments, keywords)

    def _new_route(self) -> Any:
        from tenfold._features.fuse.dispatching import Route

        route = Route()
        may_trace = self.caller and options.setting("compile") != "never" and route.dispatcher(self.function, "")
        return route if may_trace else Race()

    def _call_traced(self, key: Any, route: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Run a call through traces. A route that finds no use for any goes to the compiler from then on."""
        from tenfold._compiler.tiers import resuming
        from tenfold._features.fuse import on_tensors

        dispatcher, recordings = route.dispatcher(self.function, ""), route.recordings
        dispatcher.turns, dispatcher.is_among_loops = 1.0, False
        assert self.caller is not None
        try:
            with self.caller.counting():
                result = dispatcher.version(self.function)(*arguments, **keywords)
        except BaseException as error:
            resuming.hide_own_frames(error)
            raise
        if (converted := on_tensors.as_ndarrays(result)) is not result:
            route.uses += 1
        if (
            not route.uses
            and not route.roundings
            and (route.recordings == recordings or options.setting("compile") == "always")
        ):
            self.routes[key] = Race()
        return converted

    def _call_compiled(self, race: Race, warm_key: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        caller = self.caller
        assert caller is not None
        result = caller.call(race, caller.bind(arguments, keywords), arguments, keywords)
        if race.is_won is not None and options.setting("compile") == "auto":
            if len(self.races) >= MOST_ROUTES:
                self.races.clear()
            if len(warm_key) == len(arguments) + len(keywords):
                self.races[warm_key] = race
            settings = options.all_settings()
            self.ready = _Ready(caller.ready, caller.finish, caller.bind, caller.count, self.races, *settings)
        return result

    def _read_source(self) -> None:
        """Start afresh for the function's present code, and warn if its source cannot be found."""
        from tenfold._compiler.tiers.calling import Caller, Unreadable

        self.caller, self.ready, self.refusal = None, None, ""
        self.routes.clear()
        self.races.clear()
        try:
            self.caller = Caller(self.function)
        except Unreadable as why:
            self.refusal = str(why)
        self.code = self.function.__code__
        if self.refusal.startswith("its source"):
            frames = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())]
            level = 1 + len([*itertools.takewhile(lambda name: name.startswith("tenfold."), frames)])
            warnings.warn(f"{self.function.__qualname__} runs on plain NumPy, since {self.refusal}", stacklevel=level)

"""`fuse` itself, which sends each call to the compiler or to lazy tensors.

The two can round differently, so the choice rests on the function's text and the sizes of its arguments, and never on
timings.
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import math
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from tenfold._api.fuse.call import call_on_tensors
from tenfold._api.fuse.containers import is_plain, leaves
from tenfold._api.fuse.names import package_of, search
from tenfold._api.scope import scope
from tenfold._api.tensor import Tensor
from tenfold._base import counters, options
from tenfold._compiler import FUSED, rounded
from tenfold._compiler.cursors import Outcome
from tenfold._compiler.racing import Race

if TYPE_CHECKING:
    from tenfold._compiler.calling import Caller

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# The mean number of elements in an operation from which tensors win, since they fuse across statements and use every
# core. Recording costs microseconds for each operation, and in a loop the compiler's exact kernels stay in the cache.
TENSOR_ELEMENTS, TENSOR_ELEMENTS_IN_LOOPS = 4_000, 100_000
MOST_ROUTES = 1024
_NEED_TENSORS = frozenset(("tenfold", "numpy", "materialize", "is_materialized"))  # as attributes or imports
_MOST_ITEMS, _DEEPEST = 8, 3  # in containers, whose sizes count
_MOST_SEARCHED = 256  # items of a container, for tensors


def fuse(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a NumPy function fast, with no change to what it means.

    Loops and small arrays are compiled to native code once that will pay. Operations on large arrays fuse into
    parallel kernels. ndarrays go in without being copied and ndarrays come out; given any Tensor, it returns Tensors.
    """
    if isinstance(function, staticmethod | classmethod):
        return type(function)(fuse(function.__func__))
    if not callable(function):
        raise TypeError(f"fuse takes a function, not {type(function).__name__}. Write @ten.fuse above a def.")
    kinds = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(is_kind(function) for is_kind in kinds):
        return function  # its body runs after the call has returned, when the arguments are no longer ours to borrow
    if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
        return MethodType(fuse(function.__func__), function.__self__)
    if type(function) is functools.partial and isinstance(function.func, FunctionType):
        return functools.partial(fuse(function.func), *function.args, **function.keywords)
    router = _Router(function)
    overrides, profiles, ndarray = options._current_overrides, counters.active.get, np.ndarray

    @functools.wraps(function)
    def fused(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        # A small function is only a microsecond of work, so a call like the last one goes straight to native code.
        ready = router.ready
        key: tuple[Any, ...] = ()
        if (
            ready
            and overrides() is ready.overrides
            and options._defaults is ready.defaults
            and function.__code__ is router.code
        ):
            for x in arguments:
                key += (x.shape if type(x) is ndarray else float if type(x) is float else _signature(x),)
            for name in keywords:
                key += ((name, _signature(keywords[name])),)
            is_won = ready.winners.get(key)
            if is_won is not None and scope.cells is None and not profiles():
                if not is_won:
                    return function(*arguments, **keywords)
                if ready.entry:
                    is_bound = len(key) == ready.count and not keywords
                    parameters = arguments if is_bound else ready.bind(arguments, keywords)
                    result = ready.entry(function, *parameters)
                    if type(result) is not Outcome:
                        return result  # type: ignore[no-any-return]
                    router.ready = None
                    if result.has_exits:
                        return ready.finish(result, parameters)  # type: ignore[no-any-return]
        return router.call(key, arguments, keywords)  # type: ignore[no-any-return]

    router.fused = weakref.ref(fused)
    if type(function) is FunctionType:
        FUSED.add(fused)
    return fused


def _signature(value: Any, depth: int = 0) -> Any:
    """What a route may depend on. Sizes are rounded, so that a new one seldom needs a new estimate."""
    cls = type(value)
    if cls is int or (issubclass(cls, np.generic) and value.dtype.kind in "iu"):
        return rounded(int(value))
    if issubclass(cls, np.ndarray):
        return (cls, *map(rounded, value.shape))
    if not issubclass(cls, tuple | list | dict) or not is_plain(value):
        return cls
    items = [*itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_SEARCHED)]
    seen = [_signature(item, depth + 1) for item in items[:_MOST_ITEMS]] if depth < _DEEPEST else []
    has_tensors = len(seen) < len(items) and Tensor in map(type, leaves(items[len(seen) :]))
    return (cls, rounded(len(value)), has_tensors, *seen)


def prefers_tensors(function: FunctionType, parameters: dict[str, Any]) -> bool:
    from tenfold._compiler import sizing

    estimate = sizing.Estimate()
    estimate.run(function, {name: sizing.abstract(value) for name, value in parameters.items()})
    least = TENSOR_ELEMENTS_IN_LOOPS if estimate.has_loops else TENSOR_ELEMENTS
    return estimate.elements > least * estimate.operations and not estimate.selects_in_loops


def _is_small_loop(function: FunctionType, values: list[Any]) -> bool:
    """With no source to read, a function that loops over small arrays is best left to NumPy."""
    sizes = [math.inf if isinstance(x, Tensor) else x.size for x in values if isinstance(x, np.ndarray | Tensor)]
    return _has_loop(function.__code__) and max(sizes, default=0) <= TENSOR_ELEMENTS


@functools.lru_cache(256)
def _has_loop(code: CodeType) -> bool:
    return any(["JUMP_BACKWARD" in each.opname for each in dis.get_instructions(code)])


class _Ready(NamedTuple):
    """All that a warm call needs."""

    entry: Callable[..., Any] | None
    finish: Callable[..., Any]
    bind: Callable[..., tuple[Any, ...]]
    count: int  # type: ignore[assignment]  # of the arguments that need no binding, or -1
    winners: dict[Any, bool]
    overrides: Any
    defaults: Any


class _Router:
    def __init__(self, function: Any) -> None:
        self.function, self.package = function, package_of(function)
        self.fused: Callable[[], Any] = lambda: None
        self.routes: dict[Any, Race | None] = {}  # by signature, with None for tensors
        self.winners: dict[Any, bool] = {}  # whether compiled code beat the function's own
        self.ready: _Ready | None = None
        self.code: Any = None
        self.caller: Caller | None = None
        self.refusal = ""

    def call(self, warm_key: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """`warm_key` is what the warm path has just looked up, if it got that far."""
        function, setting = self.function, options.setting
        if type(function) is FunctionType and function.__code__ is not self.code:
            self._read()
            self.code = function.__code__
        is_outermost = scope.cells is None and scope.trace is None
        is_default = is_outermost and setting("device") == "cpu" and setting("backend") is None
        if (caller := self.caller) is None or not is_default:
            if self.refusal and counters.active.get():
                counters.note(f"its loops are not compiled, since {self.refusal}", (function.__code__, 0))
            if self.refusal and is_default and _is_small_loop(function, leaves((*arguments, *keywords.values()))):
                return function(*arguments, **keywords)
            return call_on_tensors(function, self.package, arguments, keywords)
        key = (*map(_signature, arguments), *[(name, _signature(value)) for name, value in keywords.items()])
        parameters = caller.bind(arguments, keywords)
        race = self.routes.get(key)
        if key not in self.routes:
            race = self._choose(key, dict(zip(caller.names, parameters, strict=True)))
        if race is None:
            del parameters  # the tensor path counts references
            return call_on_tensors(function, self.package, arguments, keywords)
        result = caller.call(race, parameters, arguments, keywords)
        if caller.hooks.whole.calls == 1 and any([isinstance(value, Tensor) for value in leaves([result])]):
            self.caller = None  # another package's helper uses tenfold
            FUSED.discard(self.fused())
            return call_on_tensors(lambda: result, self.package, (), {})
        if race.is_won is not None and setting("compile") == "auto":
            if len(self.winners) >= MOST_ROUTES:
                self.winners.clear()
            if len(warm_key) == len(key):
                self.winners[warm_key] = race.is_won
            compiled = caller.ready
            entry, finish = compiled.entry if compiled else None, functools.partial(caller.finish, compiled)
            self.ready = _Ready(entry, finish, caller.bind, caller.count, self.winners, *options.all_settings())
        return result

    def _read(self) -> None:
        from tenfold._compiler.calling import Caller, Unreadable

        self.caller, self.ready, self.refusal = None, None, ""
        self.routes.clear()
        self.winners.clear()
        named, attributes, modules = search(self.function, self.package, ())
        packages = {module.partition(".")[0] for module in modules}
        if "tenfold" in packages or _NEED_TENSORS & attributes or any([isinstance(x, Tensor) for x in named]):
            FUSED.discard(self.fused())
            return
        try:
            self.caller = Caller(self.function)
        except Unreadable as why:
            self.refusal = str(why)

    def _choose(self, key: Any, parameters: dict[str, Any]) -> Race | None:
        if len(self.routes) >= MOST_ROUTES:
            self.routes.clear()
        has_tensors = any([isinstance(value, Tensor) for value in leaves(parameters.values())])
        race = self.routes[key] = None if has_tensors or prefers_tensors(self.function, parameters) else Race()
        if race is None:
            FUSED.discard(self.fused())  # so that compiled callers call it, and do not inline it
        return race

"""`fuse` itself, which sends each call to the compiler or to lazy tensors.

The two can round differently, so the choice rests on the function's text and the sizes of its arguments, and never on
timings.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from tenfold._api.fuse.call import call_on_tensors
from tenfold._api.fuse.containers import leaves
from tenfold._api.fuse.names import package_of, search
from tenfold._api.scope import scope
from tenfold._api.tensor import Tensor
from tenfold._base import counters, options
from tenfold._compiler import FUSED
from tenfold._compiler.cursors import Outcome

if TYPE_CHECKING:
    from tenfold._compiler.calling import Caller

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# The mean number of elements in an operation from which tensors win, since they fuse across statements and use every
# core. Recording costs microseconds for each operation, and in a loop the compiler's exact kernels stay in the cache.
TENSOR_ELEMENTS, TENSOR_ELEMENTS_IN_LOOPS = 4_000, 100_000
MOST_ROUTES = 1024
_MOST_ITEMS, _DEEPEST = 16, 3  # that are looked at in containers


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
        if ready and not keywords and overrides() is ready.overrides and options._defaults is ready.defaults:
            key: tuple[Any, ...] = ()
            for x in arguments:  # as `_signature` has it
                key += (x.shape if type(x) is ndarray else x.bit_length() if type(x) is int else type(x),)
            if key in ready.keys and scope.cells is None and not profiles():
                result = ready.entry(function, *(arguments if len(key) == ready.count else ready.bind(arguments)))
                if type(result) is not Outcome:
                    return result  # type: ignore[no-any-return]
                router.ready = None
                if result.has_exits:
                    return ready.finish(result, ready.bind(arguments))  # type: ignore[no-any-return]
        return router.call(arguments, keywords)  # type: ignore[no-any-return]

    router.fused = weakref.ref(fused)
    if type(function) is FunctionType:
        FUSED.add(fused)
    return fused


def _signature(value: Any, depth: int = 0) -> Any:
    """What a route may depend on."""
    if isinstance(value, np.ndarray):
        return value.shape if type(value) is np.ndarray else (type(value), value.shape)
    if isinstance(value, tuple | list | dict) and depth < _DEEPEST:
        items = itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
        return (type(value), len(value).bit_length(), *[_signature(item, depth + 1) for item in items])
    return value.bit_length() if type(value) is int else type(value)


def prefers_tensors(function: FunctionType, parameters: dict[str, Any]) -> bool:
    from tenfold._compiler import sizing

    estimate = sizing.Estimate()
    estimate.run(function, {name: sizing.abstract(value) for name, value in parameters.items()})
    least = TENSOR_ELEMENTS_IN_LOOPS if estimate.has_loops else TENSOR_ELEMENTS
    return estimate.elements > least * estimate.operations and not estimate.selects_in_loops


class _Ready(NamedTuple):
    """All that a warm call needs."""

    entry: Callable[..., Any]
    finish: Callable[..., Any]
    bind: Callable[[tuple[Any, ...]], tuple[Any, ...]]
    count: int  # type: ignore[assignment]  # of the arguments that need no binding, or -1
    keys: set[Any]
    overrides: Any
    defaults: Any


class _Router:
    def __init__(self, function: Any) -> None:
        self.function, self.package = function, package_of(function)
        self.fused: Callable[[], Any] = lambda: None
        self.routes: dict[Any, bool] = {}  # whether calls with this signature go to the compiler
        self.keys: set[Any] = set()  # the signatures that do
        self.ready: _Ready | None = None
        self.code: Any = None
        self.caller: Caller | None = None
        self.refusal = ""

    def call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        function, setting = self.function, options.setting
        if type(function) is FunctionType and function.__code__ is not self.code:
            self._read()
        is_outermost = scope.cells is None and scope.trace is None
        is_default = is_outermost and setting("device") == "cpu" and setting("backend") is None
        if (caller := self.caller) is None or not is_default:
            if self.refusal and counters.active.get():
                counters.note(f"its loops are not compiled, since {self.refusal}", (function.__code__, 0))
            return call_on_tensors(function, self.package, arguments, keywords)
        key = (*map(_signature, arguments), *[(name, _signature(value)) for name, value in keywords.items()])
        parameters = caller.bind(arguments, keywords)
        if (is_compiled := self.routes.get(key)) is None:
            is_compiled = self._choose(key, dict(zip(caller.names, parameters, strict=True)))
        if not is_compiled:
            del parameters  # the tensor path counts references
            return call_on_tensors(function, self.package, arguments, keywords)
        result = caller.call(parameters, arguments, keywords)
        if caller.hooks.regions.calls == 1 and any([isinstance(value, Tensor) for value in leaves([result])]):
            self.caller = None  # another package's helper uses tenfold
            FUSED.discard(self.fused())
            return call_on_tensors(lambda: result, self.package, (), {})
        if compiled := caller.ready:
            finish = functools.partial(caller.hooks.finish, compiled)
            self.ready = _Ready(compiled.entry, finish, caller.bind, caller.count, self.keys, *options.all_settings())
        return result

    def _read(self) -> None:
        from tenfold._compiler.calling import Caller, Unreadable

        self.code, self.caller, self.ready = self.function.__code__, None, None
        self.routes.clear()
        self.keys.clear()
        named, attributes, modules = search(self.function, self.package, ())
        if (
            {"numpy", "tenfold"} & attributes
            or any([isinstance(value, Tensor) for value in named])
            or _names_tenfold(modules)
        ):
            FUSED.discard(self.fused())
            return
        try:
            self.caller = Caller(self.function)
        except Unreadable as why:
            self.refusal = str(why)

    def _choose(self, key: Any, parameters: dict[str, Any]) -> bool:
        if len(self.routes) >= MOST_ROUTES:
            self.routes.clear()
            self.keys.clear()
        has_tensors = any([isinstance(value, Tensor) for value in leaves(parameters.values())])
        self.routes[key] = is_compiled = not has_tensors and not prefers_tensors(self.function, parameters)
        if is_compiled:
            self.keys.add(key)
        else:
            FUSED.discard(self.fused())  # so that compiled callers call it, and do not inline it
        return is_compiled


def _names_tenfold(modules: set[str]) -> bool:
    return any([module.partition(".")[0] == "tenfold" for module in modules])

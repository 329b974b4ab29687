"""Calls of a fused function: on its cold version at first, and on its own region once calls have been repeated."""

from __future__ import annotations

import inspect
import time
from types import FunctionType
from typing import Any

from tenfold._base import counters
from tenfold._compiler import rewriting
from tenfold._compiler.exits import Compiled
from tenfold._compiler.regions import Clock
from tenfold._compiler.source import Unreadable
from tenfold._compiler.tiers import Hooks

__all__ = ["Caller", "Unreadable"]


class Caller:
    def __init__(self, function: FunctionType) -> None:
        self.function, self.hooks = function, Hooks(function)
        source, code = self.hooks.source, function.__code__
        try:
            self.cold = self.hooks.version(rewriting.cold_code(source, is_counted=False))
        except SyntaxError:
            raise Unreadable("its loops are nested too deeply") from None
        self.binding = self.hooks.version(rewriting.binding_code(source))
        self.names = source.parameters
        is_plain = not code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) and not code.co_kwonlyargcount
        self.count = code.co_argcount if is_plain else -1

    @property
    def ready(self) -> Compiled | None:
        return self.hooks.regions.ready

    def _with_defaults(self, version: FunctionType) -> FunctionType:
        function = self.function
        if version.__defaults__ is not function.__defaults__ or version.__kwdefaults__ is not function.__kwdefaults__:
            version.__defaults__, version.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return version

    def bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> tuple[Any, ...]:
        if len(arguments) == self.count and not keywords:
            return arguments
        parameters: tuple[Any, ...] = self._with_defaults(self.binding)(*arguments, **keywords or {})
        return parameters

    def call(self, parameters: tuple[Any, ...], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        hooks, whole = self.hooks, self.hooks.whole
        hooks.regions.calls += 1
        if (result := hooks.call(parameters, whole.pays() or whole.is_promising())) is not hooks:
            return result
        if whole.refusal and counters.active.get():
            counters.note(f"this function is not compiled as a whole: {whole.refusal}", whole.line)
        start = time.perf_counter() - Clock.native
        try:
            is_plain = hooks.regions.are_refused and not hooks.regions.has_helpers and not counters.active.get()
            return (self.function if is_plain else self._with_defaults(self.cold))(*arguments, **keywords)
        finally:
            whole.spent += time.perf_counter() - Clock.native - start

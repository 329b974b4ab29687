"""The table of functions, methods and attributes that have native code. Most rows come from `emit/library`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tenfold._compiler.emit.core import callouts
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import ArrayValue, Constant, Lazy, Number, Unsupported, Value
from tenfold._compiler.emit.operators import ufuncs

Writer = Callable[..., Value]  # it takes the emitter, and then the call's own arguments
AnyWriter = TypeVar("AnyWriter", bound=Writer)

_functions: dict[int, Writer] = {}
_methods: dict[tuple[str, str], Writer] = {}  # by "array", "number" or "ufunc", and name
_attributes: dict[str, Writer] = {}
_signature = functools.cache(inspect.signature)


def function(*functions: Any, method: str = "") -> Callable[[AnyWriter], AnyWriter]:
    """Register a writer for these functions, and for a method of arrays that takes the same arguments."""

    def register(writer: AnyWriter) -> AnyWriter:
        _functions.update(dict.fromkeys(map(id, functions), writer))
        _methods.update({("array", name): writer for name in method.split()})
        return writer

    return register


def method(owner: str, *names: str) -> Callable[[AnyWriter], AnyWriter]:
    """Register a writer for these methods of an "array", a "number" or a "ufunc"."""

    def register(writer: AnyWriter) -> AnyWriter:
        _methods.update({(owner, name): writer for name in names})
        return writer

    return register


def attribute_writer(name: str) -> Callable[[Any], Any]:
    """Register a writer for an attribute of arrays and numbers."""
    return lambda writer: _attributes.setdefault(name, writer)


def apply(e: Emitter, writer: Writer | None, arguments: list[Any], keywords: dict[str, Value]) -> Value:
    """Call a writer, or raise `Unsupported` if there is none or its signature does not take these arguments."""
    if writer is None:
        raise Unsupported
    try:
        _signature(writer).bind(e, *arguments, **keywords)
    except TypeError:
        raise Unsupported from None
    return writer(e, *arguments, **keywords)


def call(e: Emitter, callee: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    if id(callee) not in _functions and type(callee) is np.ufunc:
        return apply(e, _call_ufunc, [callee, *arguments], keywords)
    return apply(e, _functions.get(id(callee)), arguments, keywords)


def call_method(e: Emitter, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    kind = "ufunc" if isinstance(owner, Constant) else "number" if isinstance(owner, Number) else "array"
    return apply(e, _methods.get((kind, name)), [owner, *arguments], keywords)


def attribute(e: Emitter, owner: Value, name: str) -> Value:
    if not isinstance(owner, Number | ArrayValue | Lazy) or (
        isinstance(owner, Number) and not hasattr(owner.cls, name)
    ):
        raise Unsupported
    return apply(e, _attributes.get(name), [owner], {})


def _call_ufunc(e: Emitter, ufunc: np.ufunc, /, *operands: Value, out: Value | None = None) -> Value:
    if len(operands) == ufunc.nin + 1 and out is None:
        operands, out = operands[:-1], operands[-1]
    if out is None:
        return ufuncs.apply(e, ufunc, *operands)
    target = ufuncs.array(e, out)

    def action() -> Value:
        ufuncs.store_result(e, target, ufuncs.apply(e, ufunc, *operands), operands)
        return target

    return callouts.effect(e, action)

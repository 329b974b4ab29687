"""Calls. The user's own functions are interpreted in line, and other functions are recognised by identity."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import random
from types import BuiltinFunctionType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from tenfold._compiler import FUSED, SUBSTITUTES, is_unasked
from tenfold._compiler.frontend import trees
from tenfold._compiler.frontend.normalising import Normaliser
from tenfold._compiler.frontend.source import Unreadable, source_of
from tenfold._compiler.ownership import is_helper
from tenfold._tracing import containers, reading
from tenfold._tracing.interpreter import names, numpy_calls, operators
from tenfold._tracing.interpreter.builtin_calls import RECORDERS
from tenfold._tracing.interpreter.statements import Jump
from tenfold._tracing.state import Frame, Recorder
from tenfold._tracing.values import (
    ABSENT,
    BoundFunction,
    Break,
    Closure,
    MadeObject,
    Method,
    PartialFunction,
    Raises,
    Ref,
    Untraceable,
    class_of,
)

MOST_DEPTH = 24


def call(r: Recorder, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Record a call of any value, and return the value of its result."""
    plain = callee.value if isinstance(callee, Ref) else callee
    cls = type(plain)
    if (recorder := RECORDERS.get(id(plain))) is not None:
        try:
            return recorder(r, *arguments, **keywords)
        except (TypeError, ValueError):
            raise Break("a builtin is called in an unusual way") from None
    if cls is Method:
        owner = callee.owner
        method = containers.call_method if containers.is_container(owner) else numpy_calls.call_method
        return method(r, owner, callee.name, arguments, keywords)
    if cls is BoundFunction:
        return call(r, callee.function, [callee.owner, *arguments], keywords)
    if cls is PartialFunction:
        return call(r, callee.function, [*callee.arguments, *arguments], callee.keywords | keywords)
    if plain is functools.partial and arguments:
        return PartialFunction(arguments[0], tuple(arguments[1:]), keywords)
    if cls is Closure:
        return _call_closure(r, callee, arguments, keywords)
    if numpy_calls.is_numpys(plain):
        return numpy_calls.call_function(r, plain, arguments, keywords)
    _refuse_draws(r, plain)
    if cls is BuiltinFunctionType and type(plain.__self__) is np.ufunc:
        return numpy_calls.call_method(r, plain.__self__, plain.__name__, arguments, keywords)
    is_special = cls is FunctionType and (plain in FUSED or id(plain) in SUBSTITUTES)
    if is_special and not r.rules.is_skeleton and is_unasked():
        raise Break(f"it calls {plain.__name__}")
    if cls is FunctionType and plain in FUSED:
        r.script.require(f"{callee.register} is {r.script.constant(plain)}" if callee is not plain else "True")
        return call(r, vars(plain)["__wrapped__"], arguments, keywords)
    if hasattr(cls, "_record_call"):  # a derivative, whose code lies above this layer
        r.script.require(f"{callee.register} is {r.script.constant(plain)}" if callee is not plain else "True")
        return plain._record_call(r, arguments, keywords)
    if hasattr(cls, "_is_skeleton"):
        return call(r, names.part(r, callee, "_function"), arguments, keywords)
    if callee is plain and (id(plain) in SUBSTITUTES or (r.rules.is_skeleton and _is_tenfolds(plain))):
        return numpy_calls.call_tenfold(r, plain, arguments, keywords)
    if cls is FunctionType:
        return _inline(r, callee, plain, arguments, keywords)
    if cls is MethodType and isinstance(callee, Ref):
        function, owner = names.part(r, callee, "__func__"), names.part(r, callee, "__self__")
        return call(r, function, [owner, *arguments], keywords)
    if cls is functools.partial:
        function, first, named = (names.part(r, callee, name) for name in ("func", "args", "keywords"))
        return call(r, function, [*containers.contents(r, first), *arguments], containers.contents(r, named) | keywords)
    if isinstance(plain, type):
        return _construct(r, plain, arguments, keywords)
    if (
        operators.is_object(callee)
        and type(member := names.class_member(r, class_of(callee), "__call__")) is FunctionType
    ):
        return call(r, member, [callee, *arguments], keywords)
    raise Break(f"it calls {getattr(plain, '__name__', None) if cls is BuiltinFunctionType else f'a {cls.__name__}'}")


Recorder.call = call


def _is_tenfolds(function: Any) -> bool:
    is_named = type(function) in (FunctionType, MethodType, type)
    return is_named and str(function.__module__).partition(".")[0] == "tenfold"  # `exec` may leave it None


def _refuse_draws(r: Recorder, function: Any) -> None:
    owner = function.__self__ if type(function) in (BuiltinFunctionType, MethodType) else function
    if isinstance(owner, random.Random) or type(owner).__module__.startswith("numpy.random"):
        raise Untraceable(f"{r.location} draws random numbers")


def _bind(given: ast.arguments, arguments: list[Any], keywords: dict[str, Any], default: Any) -> dict[str, Any]:
    """Match arguments to parameters. `default(name, position)` gives a default, with positions counted from the end."""
    positional = [each.arg for each in (*given.posonlyargs, *given.args)]
    named = [each.arg for each in (*given.args, *given.kwonlyargs)]
    values = dict(zip(positional, arguments, strict=False))
    extra = {name: value for name, value in keywords.items() if name not in named}
    is_repeated = any([name in values and name in named for name in keywords])
    if is_repeated or (extra and not given.kwarg) or (len(arguments) > len(positional) and not given.vararg):
        raise Raises("the arguments do not fit the parameters")
    values |= {name: value for name, value in keywords.items() if name in named}
    for name in [name for name in (*positional, *named[len(given.args) :]) if name not in values]:
        values[name] = default(name, positional.index(name) - len(positional) if name in positional else None)
        if values[name] is ABSENT:
            raise Raises(f"the argument `{name}` is missing")
    values |= {given.vararg.arg: tuple(arguments[len(positional) :])} if given.vararg else {}
    return values | ({given.kwarg.arg: extra} if given.kwarg else {})


def _run(r: Recorder, frame: Frame, body: list[ast.stmt]) -> Any:
    caller, r.frame, r.depth = r.frame, frame, r.depth + 1
    if r.depth > MOST_DEPTH:
        raise Break("its calls are nested deeply")
    try:
        r.block(body)
    except Jump as jump:
        return jump.value
    finally:
        r.frame, r.depth = caller, r.depth - 1
    return None


def _inline(r: Recorder, callee: Any, function: FunctionType, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Interpret a call of a helper from its source, and guard that its code stays the same."""
    if not is_helper(function, r.package):
        raise Break(f"it calls {function.__name__}")
    try:
        source = source_of(function)
    except Unreadable as why:
        raise Break(f"it calls {function.__name__}, and {why}") from None
    register, constant = (callee if isinstance(callee, Ref) else names.fixed(r, function)).register, r.script.constant
    r.script.require(f"{register}.__code__ is {constant(function.__code__)}")
    if isinstance(callee, Ref):
        r.script.require(f"{register}.__globals__ is {constant(function.__globals__)}")

    def default(name: str, position: int | None) -> Any:
        if (defaults := names.part(r, callee, "__kwdefaults__" if position is None else "__defaults__")) is None:
            return ABSENT
        return containers.get_item(r, defaults, name if position is None else position)

    variables = _bind(source.node.args, arguments, keywords, default)
    return _run(r, Frame(source, callee, function.__globals__, source.variables, variables), source.body)


@functools.lru_cache(256)
def _body_of(node: ast.FunctionDef | ast.Lambda) -> tuple[list[ast.stmt], set[str]]:
    if any([isinstance(each, ast.Nonlocal | ast.Global | ast.Yield | ast.YieldFrom) for each in ast.walk(node)]):
        raise Break("an inner function is a generator, or assigns to outer variables")
    body: Any = node.body if isinstance(node, ast.FunctionDef) else [trees.at(node, ast.Return(node.body))]
    body = Normaliser(None, None, set()).block(body)
    return body, trees.assigned_names(trees.walk(body)) | {*trees.parameter_names(node.args)}


def _call_closure(r: Recorder, closure: Closure, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    (body, own), outer = _body_of(closure.node), closure.frame
    variables = _bind(closure.node.args, arguments, keywords, lambda name, _: closure.defaults.get(name, ABSENT))
    return _run(r, Frame(outer.source, outer.function, outer.globals, own, variables, outer), body)


def _is_generated(function: Any) -> bool:
    """Whether a function was made from a string, as the methods of dataclasses and named tuples are."""
    return type(function) is FunctionType and function.__code__.co_filename == "<string>"


def _construct(r: Recorder, cls: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if containers.is_named_tuple(cls) and _is_generated(cls.__new__) and cls.__init__ is object.__init__:
        try:
            return cls(*arguments, **keywords)
        except TypeError:
            raise Raises("the arguments do not fit the fields") from None
    if cls is SimpleNamespace and not arguments:
        return MadeObject(cls, dict(keywords))
    is_plain = type(cls).__call__ is type.__call__ and cls.__new__ is object.__new__ and not inspect.isabstract(cls)
    if not is_plain or hasattr(cls, "__del__"):
        raise Break(f"it makes a {cls.__name__}")
    made, initialise = MadeObject(cls), names.class_member(r, cls, "__init__")
    if dataclasses.is_dataclass(cls) and _is_generated(initialise):
        _fill_fields(r, made, initialise, arguments, keywords)
    elif call(r, initialise, [made, *arguments], keywords) is not None:
        raise Raises("`__init__` returns a value")
    return made


def _fill_fields(
    r: Recorder, made: MadeObject, initialise: Any, arguments: list[Any], keywords: dict[str, Any]
) -> None:
    """Do what a dataclass's generated `__init__` does, since it has no source to interpret."""
    fields = dataclasses.fields(made.cls)
    try:
        given = inspect.signature(initialise).bind(made, *arguments, **keywords).arguments
    except TypeError:
        raise Raises("the arguments do not fit the fields") from None
    if len(fields) != len(made.cls.__dataclass_fields__) or made.cls.__mro__[1:] != (object,):  # type: ignore[attr-defined]
        raise Break("it makes an unusual dataclass")
    for name in ("__defaults__", "__kwdefaults__"):
        r.script.require(f"{r.script.constant(initialise)}.{name} is {r.script.constant(getattr(initialise, name))}")
    defaults = inspect.signature(initialise).parameters
    for field in fields:
        if field.name in given:
            made.fields[field.name] = given[field.name]
        elif field.default_factory is not dataclasses.MISSING:
            made.fields[field.name] = call(r, field.default_factory, [], {})
        elif field.init:
            default = defaults[field.name].default
            made.fields[field.name] = reading.take(r, r.script.constant(default), default)
    operators.special(r, made, "post_init")

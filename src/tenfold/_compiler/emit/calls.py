"""Calls. Functions are recognised by identity, never by name."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from tenfold._compiler import SUBSTITUTES, trees
from tenfold._compiler.emit import callouts, comprehensions, draws, expressions, helpers, library, names, sequences
from tenfold._compiler.emit.state import Emitter, expression
from tenfold._compiler.emit.values import Array, Constant, Lazy, Number, Union, Unsupported, Value, Watched
from tenfold._compiler.source import consumed_closures


def _has_method(e: Emitter, owner: Value, name: str) -> bool:
    """Whether the method surely exists, so that it can be looked up after its arguments are evaluated."""
    if isinstance(owner, Union):
        return all([_has_method(e, choice, name) for choice in owner.choices])
    if isinstance(owner, Array | Lazy | Number):
        return hasattr(owner.cls if isinstance(owner, Number) else np.ndarray, name)
    if isinstance(owner, Constant):
        return type(owner.value) is np.ufunc and hasattr(np.ufunc, name)
    if isinstance(owner, Watched):
        return draws.is_generator(e.watches[owner.number].sample, name)
    return sequences.is_list(owner) and hasattr(list, name)


def _call_method(e: Emitter, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    if isinstance(owner, Watched):
        return draws.draw(e, owner.number, name, arguments, keywords)
    if sequences.is_list(owner):
        if name != "append" or len(arguments) != 1 or keywords:
            raise Unsupported
        return sequences.append(e, owner, arguments[0])
    return library.call_method(e, owner, name, arguments, keywords)


def _call_function(e: Emitter, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    if not isinstance(function, Constant):
        return helpers.call(e, function, arguments, keywords)
    owner = getattr(function.value, "__self__", None)
    if draws.is_generator(owner, name := getattr(function.value, "__name__", "")):
        return draws.draw(e, e.watches.fixed(owner), name, arguments, keywords)
    if function.value is np.full or function.value is np.where:
        arguments = [names.as_number(e, each) for each in arguments]
    return library.call(e, function.value, arguments, keywords)


@expression(ast.Call)
def _call(e: Emitter, node: ast.Call) -> Value:
    if (result := comprehensions.try_call(e, node)) is not None:
        return result
    is_spread = any([isinstance(each, ast.Starred) for each in node.args] + [not each.arg for each in node.keywords])
    if is_spread or consumed_closures(node):
        return expressions.in_python(e, node)
    function, method = node.func, None
    if isinstance(function, ast.Attribute):
        first = e.evaluate(function.value)
        if _has_method(e, first, function.attr):
            method = function.attr
        else:
            first = expressions.attribute(e, function, first, 1)
            e.frame.pending[-1] = (function, first)
    else:
        first = e.evaluate(function)
    operands = [first, *[e.evaluate(each) for each in (*node.args, *[each.value for each in node.keywords])]]
    labels, count = [str(each.arg) for each in node.keywords], len(node.args)

    def native(first: Value, *rest: Value) -> Value:
        arguments, keywords = list(rest[:count]), dict(zip(labels, rest[count:], strict=True))
        if method:
            return _call_method(e, first, method, arguments, keywords)
        return _call_function(e, first, arguments, keywords)

    def body(parts: list[Any]) -> ast.expr:
        callee = ast.Attribute(parts[0], method, ast.Load()) if method else parts[0]
        named = [ast.keyword(*pair) for pair in zip(labels, parts[1 + count :], strict=True)]
        return ast.Call(trees.at(function, callee), parts[1 : 1 + count], named)

    statement = e.frame.statement
    role = "dropped" if isinstance(statement, ast.Expr) and statement.value is node else "value"
    if not method and (not isinstance(first, Constant) or id(first.value) in SUBSTITUTES):
        return _call_user_code(e, node, operands, native, body, role)
    return callouts.operate(e, node, operands, native, body, None, role)


def _call_user_code(e: Emitter, node: ast.Call, operands: list[Value], native: Any, body: Any, role: str) -> Value:
    """A helper that cannot be inlined is called in its cold version, so that its own loops can be compiled."""
    adopt = Constant(callouts.adopter(e))

    def adopting(parts: list[ast.expr]) -> ast.expr:
        result: ast.expr = body([trees.call(parts[-1], parts[0]), *parts[1:-1]])
        return result

    return callouts.operate(e, node, [*operands, adopt], lambda *x: native(*x[:-1]), adopting, len(operands), role)

"""Calls. Functions are recognised by identity, never by name."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._backends import spreading
from tenfold._compiler import SUBSTITUTES
from tenfold._compiler.emit.core import callouts
from tenfold._compiler.emit.core.state import Emitter, expression
from tenfold._compiler.emit.core.values import (
    ArrayValue,
    Constant,
    Lazy,
    Number,
    Object,
    Outside,
    Union,
    Unsupported,
    Value,
    entries_of,
)
from tenfold._compiler.emit.library import conversions, draws
from tenfold._compiler.emit.operators import names, sequences, table
from tenfold._compiler.emit.syntax import comprehensions, expressions, helpers
from tenfold._compiler.frontend import kinds, trees
from tenfold._compiler.frontend.source import consumed_closures


def _has_method(e: Emitter, owner: Value, name: str) -> bool:
    """Whether the method surely exists, so that it can be looked up after its arguments are evaluated."""
    if isinstance(owner, Union):
        return all([_has_method(e, choice, name) for choice in owner.choices])
    if isinstance(owner, ArrayValue | Lazy | Number):
        return hasattr(owner.cls if isinstance(owner, Number) else np.ndarray, name)
    if isinstance(owner, Constant):
        return type(owner.value) in (np.ufunc, str) and callable(getattr(type(owner.value), name, None))
    if isinstance(owner, Outside):
        return draws.is_generator(e.watches[owner.number].sample, name)
    return isinstance(owner, Object) and owner.cls is not None and callable(getattr(owner.cls, name, None))


def _call_method(e: Emitter, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    if isinstance(owner, Outside):
        return draws.draw(e, owner.number, name, arguments, keywords)
    if isinstance(owner, Object) or sequences.is_text(owner):
        if keywords:
            raise Unsupported
        return sequences.call_method(e, owner, name, arguments)
    return table.call_method(e, owner, name, arguments, keywords)


def _call_function(e: Emitter, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    if not isinstance(function, Constant):
        return helpers.call(e, function, arguments, keywords)
    if kinds.is_users_class(function.value):
        return helpers.construct(e, function.value, arguments, keywords)
    if id(function.value) in SUBSTITUTES:
        raise Unsupported
    if len(arguments) == 1 and not keywords and comprehensions.is_consumed(function.value, arguments[0]):
        return comprehensions.consume(e, function.value, arguments[0])
    owner = getattr(function.value, "__self__", None)
    if draws.is_generator(owner, name := getattr(function.value, "__name__", "")):
        return draws.draw(e, e.watches.fixed(owner), name, arguments, keywords)
    if function.value is np.full or function.value is np.where:
        arguments = [names.as_number(e, each) for each in arguments]
    return conversions.call(e, function.value, arguments, keywords)


def _keywords(e: Emitter, labels: list[str | None], values: Sequence[Value]) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for label, value in zip(labels, values, strict=True):
        if (entries := {label: value} if label else entries_of(value)) is None:
            entries = sequences.keywords_in(e, value)
        if not found.keys().isdisjoint(entries):
            raise Unsupported
        found |= entries
    return found


@expression(ast.Call)
def _call(e: Emitter, node: ast.Call) -> Value:
    if (result := comprehensions.try_call(e, node)) is not None:
        return result
    given = [each.value if isinstance(each, ast.Starred) else each for each in node.args]
    given += [each.value for each in node.keywords]
    is_spread = [type(each) is ast.Starred for each in node.args] + [not each.arg for each in node.keywords]
    later = trees.walk(given[is_spread.index(True) + 1 :]) if any(is_spread) else []
    if consumed_closures(node) or any([isinstance(each, ast.Call | ast.NamedExpr) for each in later]):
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
    operands = [first, *[e.evaluate(each) for each in given]]
    labels, count = [each.arg for each in node.keywords], len(node.args)

    def native(first: Value, *rest: Value) -> Value:
        parts = [
            sequences.spread(e, x) if is_many else [x] for x, is_many in zip(rest[:count], is_spread, strict=False)
        ]
        arguments, keywords = [x for part in parts for x in part], _keywords(e, labels, rest[count:])
        if method:
            return _call_method(e, first, method, arguments, keywords)
        return _call_function(e, first, arguments, keywords)

    def body(parts: list[Any]) -> ast.expr:
        callee = ast.Attribute(parts[0], method, ast.Load()) if method else parts[0]
        named = [ast.keyword(*pair) for pair in zip(labels, parts[1 + count :], strict=True)]
        pairs = zip(parts[1 : 1 + count], is_spread, strict=False)
        return ast.Call(
            trees.at(function, callee), [ast.Starred(x, ast.Load()) if many else x for x, many in pairs], named
        )

    statement = e.frame.statement
    role = "dropped" if isinstance(statement, ast.Expr) and statement.value is node else "value"
    if not method and (
        not isinstance(first, Constant) or id(first.value) in SUBSTITUTES or kinds.is_users_class(first.value)
    ):
        return _call_user_code(e, node, operands, native, body, role)
    if not method and isinstance(first, Constant) and spreading.is_spread(first.value):
        operands = [Constant(spreading.version(first.value)), *operands[1:]]
        return callouts.operate(e, node, operands, lambda _, *rest: native(first, *rest), body, None, role)
    return callouts.operate(e, node, operands, native, body, None, role)


def _call_user_code(e: Emitter, node: ast.Call, operands: list[Value], native: Any, body: Any, role: str) -> Value:
    """Inline a helper, or else call its cold version, so that its own loops can still be compiled."""
    adopt = Constant(callouts.adopter(e))

    def adopting(parts: list[ast.expr]) -> ast.expr:
        result: ast.expr = body([trees.call(parts[-1], parts[0]), *parts[1:-1]])
        return result

    return callouts.operate(e, node, [*operands, adopt], lambda *x: native(*x[:-1]), adopting, len(operands), role, 1)

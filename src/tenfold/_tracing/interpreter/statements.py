"""Statements. A loop is unrolled, and only the branch that is taken is recorded."""

from __future__ import annotations

import ast
import itertools
from typing import Any

import numpy as np

from tenfold._compiler.frontend import normalising
from tenfold._tracing import arrays, containers, reading
from tenfold._tracing.interpreter import expressions, names, operators
from tenfold._tracing.interpreter.expressions import assign
from tenfold._tracing.interpreter.operators import OPERATORS, truth
from tenfold._tracing.state import Recorder, statement
from tenfold._tracing.values import Break, Raises, TracedArray


class Jump(Exception):
    """A `return`, a `break` or a `continue`."""

    def __init__(self, kind: type, value: Any = None) -> None:
        self.kind, self.value = kind, value


@statement(ast.Pass)
def _pass(r: Recorder, node: ast.Pass) -> None:
    pass


@statement(ast.Expr)
def _expression(r: Recorder, node: ast.Expr) -> None:
    r.evaluate(node.value)


@statement(ast.Assign)
def _assign(r: Recorder, node: ast.Assign) -> None:
    assign(r, node.targets[0], r.evaluate(node.value))


@statement(ast.AugAssign)
def _augmented(r: Recorder, node: ast.AugAssign) -> None:
    def changed(old: Any) -> Any:
        return operators.apply(r, OPERATORS[type(node.op)], [old, r.evaluate(node.value)], is_in_place=True)

    match node.target:
        case ast.Name(name):
            names.write(r, name, changed(names.read(r, name)))
        case ast.Attribute(owner, name):
            holder = r.evaluate(owner)
            if (new := changed(old := operators.attribute(r, holder, name))) is not old or not isinstance(
                holder, TracedArray
            ):
                names.set_attribute(r, holder, name, new)
        case ast.Subscript(owner, index):
            holder, key = r.evaluate(owner), r.evaluate(index)
            new = changed(old := operators.get_item(r, holder, key))
            if not (new is old and isinstance(holder, TracedArray) and arrays.is_basic(containers.opened(r, key))):
                operators.set_item(r, holder, key, new)


@statement(ast.Delete)
def _delete(r: Recorder, node: ast.Delete) -> None:
    for target in node.targets:
        match target:
            case ast.Name(name):
                names.delete(r, name)
            case ast.Subscript(owner, key) if containers.is_container(holder := r.evaluate(owner)):
                containers.delete_item(r, holder, r.evaluate(key))
            case _:
                raise Break("this `del` is not recorded")


@statement(ast.If)
def _if(r: Recorder, node: ast.If) -> None:
    r.block(node.body if truth(r, r.evaluate(node.test)) else node.orelse)


@statement(ast.Assert)
def _assert(r: Recorder, node: ast.Assert) -> None:
    if __debug__ and not truth(r, r.evaluate(node.test)):
        raise Raises("an assertion fails")


@statement(ast.Raise)
def _raise(r: Recorder, node: ast.Raise) -> None:
    raise Raises("it raises an error")


@statement(ast.For)
def _for(r: Recorder, node: ast.For) -> None:
    if normalising.is_while(node) and not r.rules.is_skeleton:
        raise Break("the length of a `while` loop is not known")
    items = itertools.repeat(None) if normalising.is_while(node) else r.evaluate(node.iter)
    iterator, outer = containers.iterate(r, items), r.repeats
    count = expressions.length(r, iterator)
    for item in expressions.turns(r, iterator):
        r.repeats = outer * count
        assign(r, node.target, item)
        try:
            r.block(node.body)
        except Jump as jump:
            if jump.kind is ast.Return:
                raise
            if jump.kind is ast.Break:
                break
        finally:
            r.repeats = outer


@statement(ast.Return, ast.Break, ast.Continue)
def _jump(r: Recorder, node: ast.Return | ast.Break | ast.Continue) -> None:
    value = getattr(node, "value", None)
    raise Jump(type(node), value and r.evaluate(value))


@statement(ast.Try)
def _try(r: Recorder, node: ast.Try) -> None:
    """The handlers are skipped, since nothing that is recorded raises."""
    try:
        r.block(node.body)
        r.block(node.orelse)
    except Jump:
        r.block(node.finalbody)
        raise
    r.block(node.finalbody)


@statement(ast.With)
def _with(r: Recorder, node: ast.With) -> None:
    match node.items:
        case [ast.withitem(ast.Call(function, [], keywords), None)] if r.evaluate(function) is np.errstate:
            modes = {each.arg: reading.fix(r, r.evaluate(each.value)) for each in keywords}
        case _:
            raise Break("`with` is not recorded")
    every = dict.fromkeys(("divide", "over", "invalid"), modes.pop("all")) if "all" in modes else {}
    if not {"divide", "over", "invalid", "under"} >= modes.keys() or {*modes.values(), *every.values()} != {"ignore"}:
        raise Break("`np.errstate` asks for errors")
    outer, r.error_modes = r.error_modes, {**r.error_modes, **every, **modes}  # type: ignore[dict-item]
    try:
        r.block(node.body)
    finally:
        r.error_modes = outer


@statement(ast.FunctionDef)
def _define(r: Recorder, node: ast.FunctionDef) -> None:
    if node.decorator_list:
        raise Break("it decorates a function")
    names.write(r, node.name, expressions.closure(r, node))

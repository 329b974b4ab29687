"""Statements other than loops. A statement that has no writer here becomes an exit."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._compiler.emit.core import callouts, storage, variables
from tenfold._compiler.emit.core.state import NOTHING, Emitter, Stop, statement
from tenfold._compiler.emit.core.values import (
    NONE,
    ArrayValue,
    Compound,
    Constant,
    Lazy,
    Number,
    Union,
    Unsupported,
    Value,
)
from tenfold._compiler.emit.library import conversions
from tenfold._compiler.emit.operators import indexing, names, objects, sequences, ufuncs
from tenfold._compiler.emit.syntax import expressions, helpers
from tenfold._compiler.frontend import kinds, trees
from tenfold._compiler.frontend.source import is_plain_errstate
from tenfold._compiler.native import layout

LARGE_IN_PLACE = 8192  # from this many elements, a lone in-place operation on floats is left to NumPy
_ERROR_FLAGS = {"divide": 1, "over": 2, "under": 0, "invalid": 8, "all": 11}


@statement(ast.Pass)
def _pass(e: Emitter, node: ast.Pass) -> None:
    pass


@statement(ast.Expr)
def _expression(e: Emitter, node: ast.Expr) -> None:
    e.evaluate(node.value)
    variables.flush(e)
    e.finish()


def _store(e: Emitter, target: ast.expr, target_operands: list[Value], value: Value) -> None:
    """Assign a value to a name, an attribute or an item. `target_operands` are its owner and subscript."""
    if isinstance(target, ast.Name):
        return names.assign(e, [(target.id, value)])

    def native(value: Value, owner: Value, key: Value = NONE) -> Value:
        callouts.require_effects(e)
        if isinstance(target, ast.Attribute):
            objects.set_attribute(e, owner, target.attr, value)
        elif isinstance(owner, ArrayValue | Lazy):
            array, given = storage.force(e, owner), names.as_number(e, value)
            index = conversions.index(e, key)
            if any([isinstance(each, Union) for each in variables.leaves(index)]):
                raise Unsupported
            indexing.put(e, array, index, given)
        else:
            sequences.put(e, owner, key, value)
        return NONE

    def body(operands: list[ast.expr]) -> list[ast.stmt]:
        fields = dict(zip(("value", "slice"), operands[1:], strict=False))
        return [ast.Assign([trees.replace(target, **{k: trees.at(target, v) for k, v in fields.items()})], operands[0])]

    callouts.operate(e, target, [value, *target_operands], native, body, len(e.frame.pending), "store")


def _target_operands(e: Emitter, target: ast.expr) -> list[Value]:
    """Evaluate a target's own subexpressions: its owner and its subscript, if it has them."""
    if isinstance(target, ast.Subscript):
        return [e.evaluate(target.value), e.evaluate(target.slice)]
    return [e.evaluate(target.value)] if isinstance(target, ast.Attribute) else []


def _unpack(e: Emitter, node: ast.Assign, target: ast.Tuple | ast.List, value: Value) -> None:
    targets = [each.id for each in target.elts if isinstance(each, ast.Name)]
    if len(targets) != len(target.elts) or not targets:
        raise Stop("it unpacks with a star")

    def attempt(value: Value) -> Value:
        try:
            with e.tentatively():
                return sequences.unpack(e, value, len(targets), target)
        except Unsupported:
            parts = [f"{trees.HIDDEN}part{at}" for at in range(len(targets))]
            steps = [ast.Assign([ast.Tuple([*map(trees.store, parts)], ast.Store())], trees.load("value"))]
            body = [*steps, ast.Return(ast.Tuple([*map(trees.load, parts)], ast.Load()))]
            e.frame.source.seen[target, "whole"] = {kinds.TUPLE}
            # The tuple is saved in place of the value, which may be an iterator that is now used up.
            items = callouts.call(
                e, callouts.piece(e, target, ["value"], lambda _: body), [value], (target, "whole"), node.value
            )
            return sequences.unpack(e, items, len(targets), target)

    e.frame.node, e.frame.consumed = target, 1
    is_ready = isinstance(value, Compound) and value.maker is None and len(value.items) == len(targets)
    items = value if is_ready else variables.split(e, [value], attempt)
    assert isinstance(items, Compound)
    names.assign(e, list(zip(targets, items.items, strict=True)))


@statement(ast.Assign)
def _assign(e: Emitter, node: ast.Assign) -> None:
    value, target = e.evaluate(node.value), node.targets[0]
    if isinstance(target, ast.Tuple | ast.List):
        _unpack(e, node, target, value)
    else:
        _store(e, target, _target_operands(e, target), value)
    e.finish()


@statement(ast.AugAssign)
def _augmented(e: Emitter, node: ast.AugAssign) -> None:
    target, frame, name = node.target, e.frame, expressions.OPERATORS[type(node.op)]
    target_operands = _target_operands(e, target)
    if isinstance(target, ast.Name):
        frame.node = target
        old = names.read(e, target.id)
    elif isinstance(target, ast.Subscript):
        variables.flush(e)
        old = expressions.subscript(e, target, target_operands[0], target_operands[1], 0)
    else:
        old = expressions.attribute(e, target, target_operands[0], 0)
    frame.pending.append((target, old))
    value = e.evaluate(node.value)
    is_local = isinstance(target, ast.Name) and names.is_local(frame, target.id)
    is_view = (
        isinstance(target, ast.Subscript) and isinstance(target_operands[0], ArrayValue) and isinstance(old, ArrayValue)
    )
    # Storing an array back where it came from changes nothing.
    is_stored = is_local or (
        is_view and isinstance(old, ArrayValue) and not old.is_whole and not isinstance(value, Union)
    )

    def native(old: Value, value: Value) -> Value:
        if isinstance(old, Number):
            return expressions.arithmetic(e, name, old, value)
        if objects.is_instance(old):
            return helpers.call(e, *objects.operator(e, name, (old, value), is_in_place=True), {})
        if not isinstance(old, ArrayValue) or name == "matmul":
            raise Unsupported

        def in_place() -> Value:
            ufuncs.store_result(e, old, ufuncs.operate(e, name, old, value), [old, value])
            return old

        callouts.require_effects(e)

        def natively() -> Value:
            return in_place() if is_stored else callouts.effect(e, in_place)

        def on_numpy() -> Value:
            callouts.call(e, callouts.piece(e, node, ["old", "value"], body), [old, value], None, node)
            return old

        if old.dtype.kind not in "fc" or not isinstance(value, Number | ArrayValue) or e.is_isolated:
            return natively()
        # Native code computes into a spare buffer, which for one operation on a large array is slower than NumPy.
        variables.commit(e)
        join = variables.Join(e)
        for arm in variables.arms(e, [e.f.test("sge", e.f.product(old.shape), LARGE_IN_PLACE)]):
            (on_numpy, natively)[arm]()
            join.arrive()
        join.close()
        return old

    def body(operands: list[ast.expr]) -> list[ast.stmt]:
        return [ast.AugAssign(trees.store(ast.unparse(operands[0])), node.op, operands[1]), ast.Return(operands[0])]

    new = callouts.operate(e, node, [old, value], native, body)
    if new is not old or not is_stored:
        frame.pending[-2:] = [(node, new)]
        _store(e, target, target_operands, new)
    e.finish()


@statement(ast.Delete)
def _delete(e: Emitter, node: ast.Delete) -> None:
    frame, listed = e.frame, [each.id for each in node.targets if isinstance(each, ast.Name)]
    if len(set(listed)) < len(node.targets) or not all([names.is_local(frame, name) for name in listed]):
        raise Stop("it deletes an item, an attribute or a global")
    own = [name for name in listed if not name.startswith(trees.HIDDEN)]
    # To Python, an empty slot of the region's own function says that a variable is as it was on entry.
    if frame.parent is None and e.inputs and any([_is_given(e, name) for name in own]):
        raise Stop("it deletes a variable that had a value before")
    may_finalise = any([kinds.tag_of(kind) == layout.OBJECT for x in own for kind in e.kinds.get((frame.key, x), ())])
    for name in own:
        names.read(e, name)
    for name in listed:
        variables.unbind(e, names.key_of(e, frame, name))
    if may_finalise:
        frame.moment = "after"
        callouts.check_watches(e)


def _is_given(e: Emitter, name: str) -> bool:
    """Whether a variable may already have a value when the region is entered."""
    assert e.inputs is not None
    is_input = e.frame.on_return is None or name in e.frame.source.parameters
    return is_input and e.inputs(name) != NOTHING


@statement(ast.With)
def _with(e: Emitter, node: ast.With) -> None:
    """Write an `np.errstate` block that ignores errors. No other `with` is compiled.

    If an exit comes inside the block, the continuation enters the real context manager.
    """
    if not is_plain_errstate(node):
        raise Stop("`with` is not compiled")
    call: Any = node.items[0].context_expr
    function, modes = e.evaluate(call.func), {each.arg: each.value.value for each in call.keywords}
    is_known = isinstance(function, Constant) and function.value is np.errstate
    if not is_known or not modes.keys() <= _ERROR_FLAGS.keys() or {*modes.values()} != {"ignore"}:
        raise Stop("`with` is not compiled")
    e.finish()
    frame, errors, on_return = e.frame, e.field(e.run, "errors"), e.frame.on_return

    def close() -> None:
        e.check_risks()
        e.f.store(e.run, layout.RUN["errors"], errors)
        e.is_in_errstate = False

    def close_and_return(value: Value) -> None:
        value = variables.stable(e, value)
        close()
        on_return(value)  # type: ignore[misc]
        e.is_in_errstate = True

    ignored = functools.reduce(operator.or_, [_ERROR_FLAGS[name] for name in modes])
    e.f.store(e.run, layout.RUN["errors"], e.f.op("and", errors, ~ignored))
    e.is_in_errstate, frame.on_return = True, on_return and close_and_return
    try:
        e.block(node.body)
    finally:
        e.is_in_errstate, frame.on_return = False, on_return
    if e.f.is_open:
        close()


def decide(e: Emitter, test: ast.expr, yes: Callable[[], None], no: Callable[[], None]) -> None:
    """Branch on a test. `yes` and `no` write the two arms."""
    condition = expressions.condition(e, test)
    e.finish()
    if condition in ("true", "false"):
        return (yes if condition == "true" else no)()
    join = variables.Join(e)
    e.weight /= 2
    for arm in variables.arms(e, [condition], is_erratic=bool(e.late_slots)):
        (yes, no)[arm]()
        join.arrive()
    e.weight *= 2
    join.close()


def _lone_target(block: list[ast.stmt]) -> str | None:
    match block:
        case [ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name))]:
            return name
    return None


def _fill_slot(e: Emitter, node: ast.If, name: str) -> None:
    """Write the slot of a number that `node` reads and that may be as it was on entry, so that its kind is known."""
    key = (e.frame.key, name)
    possible = e.kinds.get(key, frozenset())
    is_updated = isinstance(node.body[0], ast.AugAssign) and _lone_target(node.body) == name
    is_read = is_updated or name in trees.free_names(node.test)
    if kinds.AS_ENTERED in possible and is_read and e.inputs:
        kind, *others = possible - {kinds.AS_ENTERED} | e.inputs(name)
        if isinstance(kind, type) and not others:
            variables.assign(e, [(names.key_of(e, e.frame, name), variables.load(e, key, name))])


@statement(ast.If)
def _if(e: Emitter, node: ast.If) -> None:
    # Arms that only assign a number leave its slot until they have met, so that LLVM can do without the branch.
    targets = [_lone_target(arm) for arm in (node.body, node.orelse) if arm]
    keys = set() if None in targets else {(e.frame.key, name) for name in targets}
    for name in filter(None, targets if keys else ()):
        _fill_slot(e, node, name)
    with variables.with_late_slots(e, keys):
        decide(e, node.test, lambda: e.block(node.body), lambda: e.block(node.orelse))


@statement(ast.Assert)
def _assert(e: Emitter, node: ast.Assert) -> None:
    if __debug__:
        e.check(expressions.condition(e, node.test), "an assertion fails", is_demotable=False)
        e.finish()


@statement(ast.Try)
def _try(e: Emitter, node: ast.Try) -> None:
    """Write only the body and the `else`. Native code never raises, and an exit resumes inside the real `try`."""
    if node.finalbody:
        raise Stop("`finally` is not compiled")
    e.block(node.body)
    e.block(node.orelse)


@statement(ast.Return)
def _return(e: Emitter, node: ast.Return) -> None:
    if e.frame.on_return is None:
        return e.leave(None)
    e.frame.on_return(e.evaluate(node.value) if node.value else NONE)

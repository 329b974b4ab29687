"""Comprehensions, and the builtins that consume them.

A comprehension that has no effect, and feeds `sum` or fills an array, needs no list: after an exit, Python starts it
again. Any other is inlined as the function that `unrolling` makes of it.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._compiler.emit.core import callouts, storage, variables
from tenfold._compiler.emit.core.state import Emitter, Frame, Stop, expression
from tenfold._compiler.emit.core.values import ArrayValue, Lazy, Number, Object, Unsupported, Value, known, literal
from tenfold._compiler.emit.operators import names, sequences, table
from tenfold._compiler.emit.syntax import expressions, helpers, loops, statements
from tenfold._compiler.frontend import kinds, trees, unrolling
from tenfold._compiler.frontend.exits import Scope

_TAKE_ARRAYS = (np.array, np.asarray, np.sum, np.prod, np.mean, np.max, np.min, np.argmax, np.argmin)
Comprehension = ast.GeneratorExp | ast.ListComp


def try_call(e: Emitter, node: ast.Call) -> Value | None:
    """Write a call whose one argument is a comprehension, or give None to have it treated as an ordinary call."""
    if len(node.args) != 1 or node.keywords or node in e.frame.source.demoted:
        return None
    if not isinstance(comprehension := node.args[0], Comprehension):
        return None
    if (result := _try_without_list(e, node, comprehension)) is not None or isinstance(comprehension, ast.ListComp):
        return result
    try:
        with e.tentatively():
            consumer = known(e.evaluate(node.func))
            if not any([consumer is each for each in unrolling.CONSUMERS]):
                raise Unsupported
            return _unroll(e, node, consumer, comprehension)
    except (Unsupported, Stop):
        return None


@expression(ast.ListComp)
def _list(e: Emitter, node: ast.ListComp) -> Value:
    try:
        with e.tentatively():
            return _unroll(e, node, list, node)
    except (Unsupported, Stop):
        return expressions.in_python(e, node)


def _unroll(e: Emitter, origin: ast.expr, consumer: Any, node: Comprehension) -> Value:
    """Inline a comprehension and its consumer as a helper, which is passed the variables that it reads."""
    source, first = e.frame.source, node.generators[0]
    callouts.require_effects(e)
    own = set[str]().union(*[trees.free_names(each.target) for each in node.generators])
    rest = [node.elt, *first.ifs, *node.generators[1:]]
    used = sorted(set[str]().union(*map(trees.free_names, rest)) - own & {*source.variables, *source.code.co_freevars})
    is_odd = any([part in source.closures or isinstance(part, ast.NamedExpr) for part in ast.walk(node)])
    if is_odd or origin in source.demoted or not source.rebound.isdisjoint(used) or own & source.globals:
        raise Unsupported
    walk = loops.walk_of(e, first.iter)
    e.frame.node, e.frame.consumed = origin, 0
    return _call_unrolled(e, consumer, node, used, [walk, *[names.read(e, name) for name in used]])


def _call_unrolled(
    e: Emitter, consumer: Any, node: Comprehension | ast.Call, used: list[str], arguments: list[Value]
) -> Value:
    outer = e.watches[e.frame.scope.function].sample.__globals__
    function = unrolling.function(e.frame.source, outer, consumer, node, used)
    return helpers.call(e, names.function_value(e, function), arguments, {})


def is_consumed(function: Any, value: Value) -> bool:
    """Whether `function(value)` is a call such as `max(items)`, which `consume` can write as a loop."""
    is_sequence = isinstance(value, Object) and value.cls in (list, tuple)
    is_array = isinstance(value, ArrayValue | Lazy) and (function is not sum or value.ndim > 1)
    return (is_sequence or is_array) and function is not list and any([function is x for x in unrolling.CONSUMERS])


def consume(e: Emitter, function: Any, value: Value) -> Value:
    """Write the current call, such as `max(items)`, as an inlined helper with a plain loop."""
    node = e.frame.node
    if not isinstance(node, ast.Call) or len(node.args) != 1 or isinstance(node.args[0], ast.Starred):
        raise Unsupported
    callouts.require_effects(e)
    return _call_unrolled(e, function, node, [], [value])


def _try_without_list(e: Emitter, node: ast.Call, comprehension: Comprehension) -> Value | None:
    try:
        with e.tentatively():
            function = known(e.evaluate(node.func))
            variables.commit(e)
            if function is sum:
                return _sum(e, comprehension)
            if isinstance(comprehension, ast.ListComp) and any([function is each for each in _TAKE_ARRAYS]):
                array = _fill(e, comprehension)
                return array if function in _TAKE_ARRAYS[:2] else table.call(e, function, [array], {})
            raise Unsupported
    except (Unsupported, Stop):
        return None


def _within(e: Emitter, node: Comprehension, write: Callable[[Frame], Value]) -> Value:
    """Run `write` in a pure frame that holds the comprehension's own variables, and release them afterwards."""
    outer, had_temporaries = e.frame, e.has_temporaries
    own = set[str]().union(*[trees.free_names(each.target) for each in node.generators])
    if own & trees.free_names(node.generators[0].iter) or node in outer.source.closures:
        raise Unsupported
    frame = e.frame = Frame(Scope(outer.source, outer.scope.function), (*outer.key, node), outer, True, own)
    value = variables.stable(e, write(frame))
    e.frame = outer
    e.has_temporaries |= had_temporaries  # on a path that skips the comprehension, nothing has drained them
    variables.save(e, e.scratch_slot(None, variables.owns(value)), value)
    for name in frame.scope.slots:
        variables.unbind(e, (frame.key, name))
    return value


def _bind(e: Emitter, target: ast.expr, item: Value) -> list[tuple[str, Value]]:
    """Pair each name in a loop's target with its part of the item."""
    if isinstance(target, ast.Name):
        return [(target.id, item)]
    if not isinstance(target, ast.Tuple | ast.List):
        raise Unsupported
    parts = sequences.unpack(e, item, len(target.elts), target).items
    return [pair for each, part in zip(target.elts, parts, strict=True) for pair in _bind(e, each, part)]


def _walk(e: Emitter, generator: ast.comprehension) -> Value:
    walk = loops.walk_of(e, generator.iter)
    variables.assign(e, [(names.key_of(e, e.frame, generator), walk)])
    e.finish()
    return walk


def _repeat(e: Emitter, generator: ast.comprehension, walk: Value, body: Callable[[str], None]) -> None:
    def filtered(turn: str, tests: list[ast.expr]) -> None:
        if tests:
            statements.decide(e, tests[0], lambda: filtered(turn, tests[1:]), lambda: None)
        else:
            body(turn)

    def take(item: Value) -> None:
        names.assign(e, _bind(e, generator.target, item))

    loops.repeat(e, generator, walk, "0", take, lambda turn: filtered(turn, generator.ifs))


def _sum(e: Emitter, node: Comprehension) -> Value:
    """`sum` of a comprehension, as nested loops with a running total."""

    def write(frame: Frame) -> Value:
        total = names.key_of(e, frame, "the sum")

        def add(so_far: Value, term: Value) -> Value:
            result = expressions.arithmetic(e, "add", so_far, term)
            if result.kind in (float, complex) and sys.version_info >= (3, 12):  # its `sum` of floats is compensated
                raise Unsupported
            return result

        def nest(generators: list[ast.comprehension]) -> None:
            if generators:
                return _repeat(e, generators[0], _walk(e, generators[0]), lambda _: nest(generators[1:]))
            operands = [variables.load(e, total, "the sum"), e.evaluate(node.elt)]
            variables.assign(e, [(total, variables.split(e, operands, add))])
            e.finish()

        variables.assign(e, [(total, literal(0))])
        nest(node.generators)
        return variables.load(e, total, "the sum")

    return _within(e, node, write)


def _fill(e: Emitter, node: ast.ListComp) -> ArrayValue:
    """Write a list comprehension of numbers straight into a new vector."""
    generator, *others = node.generators
    if others or generator.ifs:
        raise Unsupported

    def write(frame: Frame) -> Value:
        # The first pass finds the kind of the elements.
        found = e.knowledge.results.get(frame.key) or {float}
        cls = next(iter(found))
        if len(found) > 1 or not isinstance(cls, type):
            raise Unsupported
        walk, dtype = _walk(e, generator), kinds.NUMBERS[cls]
        count = loops.count_of(e, walk)
        e.check(e.f.test("sgt", count, 0), "the comprehension is empty")
        array = storage.allocate(e, dtype, [count])
        variables.assign(e, [(names.key_of(e, frame, "the array"), array)])

        def body(turn: str) -> None:
            element = e.evaluate(node.elt)
            if not isinstance(element, Number):
                raise Unsupported
            e.knowledge.learn_result(frame.key, {element.cls})
            e.check(e.f.test("ult", turn, count), "the list has grown")
            storage.store_number(e.f, array.data, e.f.mul(turn, dtype.itemsize), element.dtype, element.halves)
            e.finish()

        _repeat(e, generator, walk, body)
        return array

    result = _within(e, node, write)
    assert isinstance(result, ArrayValue)
    return result

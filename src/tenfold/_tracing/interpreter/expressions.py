"""Expressions."""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Iterator
from typing import Any

from tenfold._compiler.frontend import trees
from tenfold._compiler.frontend.trees import TAKEN
from tenfold._tracing import containers, reading
from tenfold._tracing.arrays import next_serial
from tenfold._tracing.interpreter import names, operators
from tenfold._tracing.interpreter.operators import OPERATORS, truth
from tenfold._tracing.state import Frame, Recorder, expression
from tenfold._tracing.values import ABSENT, Break, Closure, Raises, TracedArray

_COMMUTATIVE = (ast.Add, ast.Mult, ast.BitAnd, ast.BitOr, ast.BitXor)
# Turns that reduce or scatter share no kernel, and each large operation takes half a millisecond to record.
_MOST_OPERATIONS_APART = 120
# A loop of more steps than the first is unrolled only if NumPy spends the second on each step. That is a tenth of the
# recorder's own time.
_FEW_STEPS, _SECONDS_A_STEP = 600, 3e-6
_NAMELESS = (ast.BinOp, ast.UnaryOp, ast.Compare)
_NOT_REUSING = (ast.Mod, ast.Pow, ast.MatMult)  # the operators that NumPy never computes into a temporary


@expression(ast.Constant)
def _constant(r: Recorder, node: ast.Constant) -> Any:
    return node.value


@expression(ast.Name)
def _name(r: Recorder, node: ast.Name) -> Any:
    value = names.read(r, node.id)
    if node.id.startswith(TAKEN):
        r.frame.variables[node.id] = ABSENT
    return value


@expression(ast.NamedExpr)
def _named(r: Recorder, node: ast.NamedExpr) -> Any:
    names.write(r, node.target.id, value := r.evaluate(node.value))
    return value


def items(r: Recorder, nodes: list[ast.expr]) -> list[Any]:
    found: list[Any] = []
    for node in nodes:
        found += containers.iterate(r, r.evaluate(node.value)) if isinstance(node, ast.Starred) else [r.evaluate(node)]
    return found


@expression(ast.Tuple, ast.List)
def _display(r: Recorder, node: ast.Tuple | ast.List) -> Any:
    return (list if isinstance(node, ast.List) else tuple)(items(r, node.elts))


def spread(r: Recorder, node: ast.expr) -> dict[Any, Any]:
    if not containers.is_dict(value := r.evaluate(node)):
        raise Break("it spreads something that is no dict")
    return dict(containers.contents(r, value))


@expression(ast.Dict)
def _dict(r: Recorder, node: ast.Dict) -> Any:
    made = {}
    for key, value in zip(node.keys, node.values, strict=True):
        made.update(spread(r, value) if key is None else {containers.key_of(r, r.evaluate(key)): r.evaluate(value)})
    return made


@expression(ast.Slice)
def _slice(r: Recorder, node: ast.Slice) -> Any:
    return slice(*[each and r.evaluate(each) for each in (node.lower, node.upper, node.step)])


@expression(ast.JoinedStr)
def _text(r: Recorder, node: ast.JoinedStr) -> Any:
    return reading.compute(r, "".join, [[r.evaluate(each) for each in node.values]])


@expression(ast.FormattedValue)
def _formatted(r: Recorder, node: ast.FormattedValue) -> Any:
    value = containers.opened(r, r.evaluate(node.value))
    if node.conversion >= 0:
        value = reading.compute(r, {"s": str, "r": repr, "a": ascii}[chr(node.conversion)], [value])
    return reading.compute(r, format, [value, r.evaluate(node.format_spec) if node.format_spec else ""])


def _may_be_temporary(node: ast.expr, value: Any, first_serial: int) -> bool:
    """Whether nothing else may refer to an operand, whose evaluation began at this serial number of the graph."""
    is_new = isinstance(value, TracedArray) and value.real is None and value.tensor._base_node.serial >= first_serial
    is_called = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Call) or getattr(node, "id", "").startswith(TAKEN)
    return is_called or (is_new and isinstance(node, ast.IfExp | ast.BoolOp | ast.Compare | ast.Subscript))


@expression(ast.BinOp)
def _binary(r: Recorder, node: ast.BinOp) -> Any:
    first_serial, operands = next_serial(), [r.evaluate(node.left), r.evaluate(node.right)]
    sides = (node.left, node.right)[: 0 if isinstance(node.op, _NOT_REUSING) else 1 + isinstance(node.op, _COMMUTATIVE)]
    pairs = zip(sides, operands, strict=False)
    temporaries = [(value, isinstance(x, _NAMELESS)) for x, value in pairs if _may_be_temporary(x, value, first_serial)]
    return operators.apply(r, OPERATORS[type(node.op)], operands, False, temporaries)


@expression(ast.UnaryOp)
def _unary(r: Recorder, node: ast.UnaryOp) -> Any:
    operand = r.evaluate(node.operand)
    return (
        not truth(r, operand)
        if isinstance(node.op, ast.Not)
        else operators.apply(r, OPERATORS[type(node.op)], [operand])
    )


@expression(ast.BoolOp)
def _boolean(r: Recorder, node: ast.BoolOp) -> Any:
    for each in node.values[:-1]:
        if truth(r, value := r.evaluate(each)) != isinstance(node.op, ast.And):
            return value
    return r.evaluate(node.values[-1])


@expression(ast.IfExp)
def _conditional(r: Recorder, node: ast.IfExp) -> Any:
    return r.evaluate(node.body if truth(r, r.evaluate(node.test)) else node.orelse)


@expression(ast.Compare)
def _comparison(r: Recorder, node: ast.Compare) -> Any:
    left, result = r.evaluate(node.left), True
    for op, each in zip(node.ops, node.comparators, strict=True):
        if not truth(r, result):
            break
        result = operators.compare(r, op, left, left := r.evaluate(each))
    return result


@expression(ast.Subscript)
def _subscript(r: Recorder, node: ast.Subscript) -> Any:
    return operators.get_item(r, r.evaluate(node.value), r.evaluate(node.slice))


@expression(ast.Attribute)
def _attribute(r: Recorder, node: ast.Attribute) -> Any:
    return operators.attribute(r, r.evaluate(node.value), node.attr)


@expression(ast.Call)
def _call(r: Recorder, node: ast.Call) -> Any:
    callee, arguments, keywords = r.evaluate(node.func), items(r, node.args), dict[str, Any]()
    for each in node.keywords:
        more = {each.arg: r.evaluate(each.value)} if each.arg else spread(r, each.value)
        if not keywords.keys().isdisjoint(more):
            raise Raises("a keyword is repeated")
        keywords.update(more)
    return r.call(callee, arguments, keywords)


@expression(ast.Lambda)
def closure(r: Recorder, node: ast.Lambda | ast.FunctionDef) -> Closure:
    given = node.args
    positional = [each.arg for each in (*given.posonlyargs, *given.args)]
    pairs = [*zip(positional[len(positional) - len(given.defaults) :], given.defaults, strict=True)]
    pairs += [(each.arg, default) for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if default]
    return Closure(node, r.frame, {name: r.evaluate(default) for name, default in pairs})


def assign(r: Recorder, target: ast.expr, value: Any) -> None:
    match target:
        case ast.Name(name):
            names.write(r, name, value)
        case ast.Attribute(owner, name):
            names.set_attribute(r, r.evaluate(owner), name, value)
        case ast.Subscript(owner, key):
            operators.set_item(r, r.evaluate(owner), r.evaluate(key), value)
        case ast.Tuple(targets) | ast.List(targets):
            found = limited(r, containers.iterate(r, value))
            if stars := [at for at, each in enumerate(targets) if isinstance(each, ast.Starred)]:
                end = max(len(found) - len(targets) + stars[0] + 1, stars[0])
                found[stars[0] : end] = [found[stars[0] : end]]
            if len(found) != len(targets):
                raise Raises("the wrong number of values to unpack")
            for each, item in zip(targets, found, strict=True):
                assign(r, each.value if isinstance(each, ast.Starred) else each, item)


def length(r: Recorder, iterator: Iterator[Any]) -> int:
    """How many items an iterator has, or 1 if that is not known. A long one ends the recording."""
    try:
        count = operator.length_hint(iterator, 1)
    except OverflowError:
        count = sys.maxsize
    if count > r.rules.most_turns:
        raise Break("a loop is long")
    return count


def turns(r: Recorder, iterator: Iterator[Any]) -> Iterator[Any]:
    """Yield a loop's items. It raises as soon as the first turns show that unrolling would cost more than it saves."""
    count, outer, steps, seconds = length(r, iterator), r.repeats, r.steps, r.numpy_seconds
    before, reductions = r.large_operations, r.reductions
    try:
        for turn, item in enumerate(iterator):
            scale, operations = outer * max(count, turn + 1) / max(turn, 1), r.large_operations - before
            total = (r.steps - steps) * scale
            is_apart = r.reductions - reductions >= turn and operations * scale > _MOST_OPERATIONS_APART
            is_petty = total > _FEW_STEPS and r.numpy_seconds - seconds < _SECONDS_A_STEP * (r.steps - steps)
            is_wasteful = is_petty or is_apart or total > r.rules.most_steps / 3
            if turn == r.rules.most_turns or (is_wasteful and not r.rules.is_skeleton):
                raise Break("a loop is long")
            yield item
    except RuntimeError:
        raise Raises("a container changes during a loop over it") from None


def limited(r: Recorder, iterator: Iterator[Any]) -> list[Any]:
    """An iterator's items as a list, within the limits on unrolling."""
    return list(turns(r, iterator))


def _generate(r: Recorder, node: Any, element: ast.expr) -> Iterator[Any]:
    """A comprehension's values, each evaluated on demand in the comprehension's own frame."""
    outer, own = r.frame, set[str]().union(*[trees.free_names(each.target) for each in node.generators])
    frame = Frame(outer.source, outer.function, outer.globals, own, {}, outer, line=outer.line)

    def nest(level: int, iterator: Iterator[Any]) -> Iterator[Any]:
        generator = node.generators[level]
        for item in turns(r, iterator):
            assign(r, generator.target, item)
            if not all(truth(r, r.evaluate(test)) for test in generator.ifs):
                continue
            if level + 1 == len(node.generators):
                yield r.evaluate(element)
            else:
                yield from nest(level + 1, containers.iterate(r, r.evaluate(node.generators[level + 1].iter)))

    def within_frame(inner: Iterator[Any]) -> Iterator[Any]:
        while True:
            consumer, r.frame = r.frame, frame
            item, r.frame = next(inner, ABSENT), consumer
            if item is ABSENT:
                return
            yield item

    return within_frame(nest(0, containers.iterate(r, r.evaluate(node.generators[0].iter))))


@expression(ast.GeneratorExp, ast.ListComp)
def _comprehension(r: Recorder, node: ast.GeneratorExp | ast.ListComp) -> Any:
    made = _generate(r, node, node.elt)
    return list(made) if isinstance(node, ast.ListComp) else made


@expression(ast.DictComp)
def _dict_comprehension(r: Recorder, node: ast.DictComp) -> Any:
    pair = trees.at(node, ast.Tuple([node.key, node.value], ast.Load()))
    return {containers.key_of(r, key): value for key, value in _generate(r, node, pair)}

"""Expressions other than calls. Each operation is native where its operands allow, and a call of Python elsewhere."""

from __future__ import annotations

import ast
from collections.abc import Callable
from types import SimpleNamespace

from tenfold._compiler.emit.core import callouts, storage, variables
from tenfold._compiler.emit.core.state import Emitter, Stop, expression
from tenfold._compiler.emit.core.values import (
    NONE,
    ArrayValue,
    Compound,
    Constant,
    Lazy,
    Number,
    Object,
    Outside,
    Union,
    Unsupported,
    Value,
    boolean,
    is_none,
    items_of,
    literal,
    mapping,
)
from tenfold._compiler.emit.library import conversions, products
from tenfold._compiler.emit.operators import indexing, names, objects, scalars, sequences, table
from tenfold._compiler.emit.syntax import helpers
from tenfold._compiler.frontend import kinds, rewriting, trees

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"},
    **{ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.LShift: "left_shift", ast.RShift: "right_shift"},
    **{ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor", ast.MatMult: "matmul"},
    **{ast.USub: "negative", ast.UAdd: "positive", ast.Invert: "invert"},
    **{ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"},
    **{ast.Eq: "equal", ast.NotEq: "not_equal"},
}
_MOST_ITEMS = 64  # the most items of a display that is kept as a compound


def arithmetic(e: Emitter, name: str, *values: Value) -> Value:
    """Apply an operator, given by its ufunc's name, to numbers, arrays or instances of the user's classes."""
    if all([isinstance(each, Number) for each in values]):
        return scalars.operate(e, name, *values)  # type: ignore[arg-type]
    if any([objects.is_instance(each) and not conversions.is_axisless(e, each) for each in values]):
        return helpers.call(e, *objects.operator(e, name, values), {})
    if name == "matmul":
        if not any([isinstance(each, ArrayValue | Lazy) for each in values]):
            raise Unsupported
        return products.matmul(e, *values)
    return conversions.operate(e, name, values)


@expression(ast.expr)
def in_python(e: Emitter, node: ast.expr) -> Value:
    """Leave a whole expression to Python, which is given the variables that it reads."""
    source, parts = e.frame.source, list(ast.walk(node))
    if any([part in source.closures or isinstance(part, ast.NamedExpr) for part in parts]):
        raise Stop("it makes a closure or a generator")
    used = [name for name in sorted(trees.free_names(node)) if name in (*source.variables, *source.code.co_freevars)]
    if not source.rebound.isdisjoint(used):
        raise Stop("it reads a variable that a closure assigns")
    callouts.require_effects(e)
    operands = [names.read(e, name) for name in used]
    e.frame.node, e.frame.consumed = node, 0
    e.note(node, f"Python runs `{trees.excerpt(node)}`")
    piece = callouts.piece(e, node, [*used, rewriting.HOOKS], lambda _: rewriting.Rewriter(source).visit(node))
    hooks = Constant(SimpleNamespace(adopt=callouts.adopter(e)))
    return callouts.call(e, piece, [*operands, hooks], node, node)


@expression(ast.Constant)
def _constant(e: Emitter, node: ast.Constant) -> Value:
    return literal(node.value)


@expression(ast.Tuple, ast.List)
def _display(e: Emitter, node: ast.Tuple | ast.List) -> Value:
    if len(node.elts) > _MOST_ITEMS or any([isinstance(each, ast.Starred) for each in node.elts]):
        return in_python(e, node)
    return Compound(list if isinstance(node, ast.List) else None, [e.evaluate(each) for each in node.elts])


@expression(ast.Dict)
def _dict(e: Emitter, node: ast.Dict) -> Value:
    keys = [each.value for each in node.keys if isinstance(each, ast.Constant) and type(each.value) is str]
    if not len(set(keys)) == len(node.keys) <= _MOST_ITEMS or e.frame.is_pure:
        return in_python(e, node)
    return names.escape(e, mapping(dict, dict(zip(keys, map(e.evaluate, node.values), strict=True))))


@expression(ast.Slice)
def _slice(e: Emitter, node: ast.Slice) -> Value:
    return Compound(slice, [e.evaluate(each) if each else NONE for each in (node.lower, node.upper, node.step)])


@expression(ast.BinOp)
def _binary(e: Emitter, node: ast.BinOp) -> Value:
    operands, name = [e.evaluate(node.left), e.evaluate(node.right)], OPERATORS[type(node.op)]
    return callouts.operate(
        e, node, operands, lambda *x: arithmetic(e, name, *x), lambda x: ast.BinOp(x[0], node.op, x[1])
    )


@expression(ast.UnaryOp)
def _unary(e: Emitter, node: ast.UnaryOp) -> Value:
    operand = e.evaluate(node.operand)
    if isinstance(node.op, ast.Not):
        return boolean(e.f.negate(truth(e, node.operand, operand)))
    name = OPERATORS[type(node.op)]
    return callouts.operate(e, node, [operand], lambda x: arithmetic(e, name, x), lambda x: ast.UnaryOp(node.op, x[0]))


def truth(e: Emitter, node: ast.AST, value: Value) -> str:
    """The condition that a value is true, as `if` would test it."""

    def native(value: Value) -> Value:
        if isinstance(value, Number):
            return boolean(scalars.truth(e, value))
        if isinstance(value, Constant) and (value.value is None or type(value.value) is str):
            return literal(bool(value.value))
        if isinstance(value, Constant | Outside) or getattr(value, "exact", None):
            if not objects.is_always_true(e, value):
                raise Unsupported
            return literal(True)
        if isinstance(value, ArrayValue | Lazy):
            array = storage.force(e, value)
            e.check(e.f.test("eq", e.f.product(array.shape), 1), "an array is used as a condition", is_demotable=False)
            return boolean(scalars.truth(e, indexing.element(e, array)))
        return boolean(e.f.test("ne", sequences.length(e, value), 0))

    def body(operands: list[ast.expr]) -> ast.expr:
        return ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), operands[0]))

    if isinstance(value, Number):
        return scalars.truth(e, value)
    outer, e.frame.source.seen[node, "truth"] = e.frame.node, {bool}
    result = callouts.operate(e, node, [value], native, body, 0, "truth")
    e.frame.node = outer
    assert isinstance(result, Number)
    return result.x


def _either(e: Emitter, condition: str, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
    """The value of `yes` or of `no`. Each is written in its own branch, so only one of them runs."""
    if condition in ("true", "false"):
        return (yes if condition == "true" else no)()
    variables.flush(e)
    join, pending = variables.Join(e), list(e.frame.pending)
    for arm in variables.arms(e, [condition]):
        e.frame.pending = list(pending)
        join.arrive((yes, no)[arm]())
    e.frame.pending = pending
    return join.value()


def _short_circuit(e: Emitter, node: ast.AST, first: Value, rest: Callable[[], Value], is_and: bool) -> Value:
    first = variables.stable(e, first)
    condition = truth(e, node, first)
    return _either(e, condition, rest, lambda: first) if is_and else _either(e, condition, lambda: first, rest)


@expression(ast.BoolOp)
def _boolean(e: Emitter, node: ast.BoolOp, start: int = 0) -> Value:
    first = e.evaluate(node.values[start])
    if start == len(node.values) - 1:
        return first
    return _short_circuit(
        e, node.values[start], first, lambda: _boolean(e, node, start + 1), isinstance(node.op, ast.And)
    )


@expression(ast.IfExp)
def _conditional(e: Emitter, node: ast.IfExp) -> Value:
    return _either(e, condition(e, node.test), lambda: e.evaluate(node.body), lambda: e.evaluate(node.orelse))


def condition(e: Emitter, node: ast.expr) -> str:
    """The truth of an expression whose value has no other use. The truth, and not the value, is left pending."""
    waiting = len(e.frame.pending)
    if isinstance(node, ast.BoolOp):
        result = _all_or_any(e, node, 0).parts[0]
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        result = e.f.negate(condition(e, node.operand))
    else:
        result = truth(e, node, e.evaluate(node))
    e.frame.pending[waiting:] = [(node, boolean(result))]
    return result


def _all_or_any(e: Emitter, node: ast.BoolOp, start: int) -> Value:
    """The truth of an `and` or an `or`, from its operand at `start` onward."""
    first = condition(e, node.values[start])
    if start == len(node.values) - 1:
        return boolean(first)
    is_and = isinstance(node.op, ast.And)
    goes_on = first if is_and else e.f.negate(first)
    return _either(e, goes_on, lambda: _all_or_any(e, node, start + 1), lambda: literal(not is_and))


def _is_same(e: Emitter, left: Value, right: Value) -> str:
    """The condition `left is right`."""
    if isinstance(left, Constant) and isinstance(right, Constant):
        return "true" if left.value is right.value else "false"
    if isinstance(left, Number) and right.kind is bool:
        return e.f.test("eq", left.x, right.parts[0], "i1") if left.cls is bool else "false"
    pair = variables.stable(e, left), variables.stable(e, right)
    held = [each for each in pair if isinstance(each, Object | Constant | Outside)]
    if len(held) == 2:
        is_known = is_none(right) and left.kind != kinds.OBJECT
        return "false" if is_known else e.f.test("eq", *[variables.address_of(e, each) for each in held])
    if any([isinstance(each, Constant) and kinds.is_identified(each.value) for each in held]):
        return "false"
    raise Unsupported


def _may_be_remade(e: Emitter, value: Value) -> bool:
    """Whether native code may hold a value by its contents, so that Python would get back a different object."""
    if isinstance(value, Union):
        return any([_may_be_remade(e, each) for each in value.choices])
    if isinstance(value, Outside | Constant):
        sample = value.value if isinstance(value, Constant) else e.watches[value.number].sample
        return type(sample) in (*kinds.NUMBERS, tuple)
    return kinds.is_remade(value.kind) or value.kind == kinds.OBJECT


def _compare(e: Emitter, op: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(op, ast.Is | ast.IsNot):
        is_same = _is_same(e, left, right)
        return boolean(is_same if isinstance(op, ast.Is) else e.f.negate(is_same))
    if isinstance(op, ast.In | ast.NotIn):
        if isinstance(right, Object):
            found = sequences.contains(e, right, left)
            return boolean(found if isinstance(op, ast.In) else e.f.negate(found))
        if (items := items_of(right)) is None or not all([isinstance(each, Number) for each in (left, *items)]):
            raise Unsupported
        if left.dtype.kind not in "iub":  # type: ignore[attr-defined]  # a NaN is found by identity
            raise Unsupported
        found = e.f.any(*[scalars.operate(e, "equal", item, left).x for item in items])  # type: ignore[arg-type]
        return boolean(found if isinstance(op, ast.In) else e.f.negate(found))
    if isinstance(op, ast.Eq | ast.NotEq) and any([isinstance(each, Compound) for each in (left, right)]):
        left, right = sequences.as_compound(e, left), sequences.as_compound(e, right)
    if isinstance(left, Compound) and isinstance(right, Compound) and isinstance(op, ast.Eq | ast.NotEq):
        if (
            left.maker
            or right.maker
            or any([getattr(each, "cls", None) is not int for each in left.items + right.items])
        ):
            raise Unsupported
        pairs = [e.f.test("eq", a.parts[0], b.parts[0]) for a, b in zip(left.items, right.items, strict=False)]
        are_equal = e.f.all(*pairs) if len(left.items) == len(right.items) else "false"
        return boolean(are_equal if isinstance(op, ast.Eq) else e.f.negate(are_equal))
    if sequences.is_text(left) and sequences.is_text(right) and isinstance(op, ast.Eq | ast.NotEq):
        are_equal = sequences.are_equal_texts(e, left, right)
        return boolean(are_equal if isinstance(op, ast.Eq) else e.f.negate(are_equal))
    return arithmetic(e, OPERATORS[type(op)], left, right)


@expression(ast.Compare)
def _comparison(e: Emitter, node: ast.Compare, start: int = 0, left: Value | None = None) -> Value:
    operands, op = [left or e.evaluate(node.left), e.evaluate(node.comparators[start])], node.ops[start]
    is_alone = len(node.ops) == 1
    if not is_alone:
        variables.flush(e)
    elif isinstance(op, ast.Is | ast.IsNot) and not all([_may_be_remade(e, each) for each in operands]):
        e.draft.safe_tests.add(node)
    result = callouts.operate(
        e,
        node,
        operands,
        lambda *x: _compare(e, op, *x),
        lambda x: ast.Compare(x[0], [op], [x[1]]),
        2 * is_alone,
        "value" if is_alone else f"link {start}",
    )
    if start == len(node.ops) - 1:
        return result
    return _short_circuit(e, node, result, lambda: _comparison(e, node, start + 1, operands[1]), True)


def subscript(e: Emitter, node: ast.Subscript, container: Value, key: Value, consumed: int) -> Value:
    def native(container: Value, key: Value) -> Value:
        if isinstance(container, ArrayValue | Lazy):
            array = storage.force(e, container)
            return variables.split(e, [conversions.index(e, key)], lambda own: indexing.get(e, array, own))
        if objects.is_instance(container):
            return helpers.call(e, objects.special_method(e, container, "__getitem__"), [key], {})
        return sequences.get(e, container, key)

    return callouts.operate(
        e, node, [container, key], native, lambda x: ast.Subscript(x[0], x[1], ast.Load()), consumed
    )


@expression(ast.Subscript)
def _subscript(e: Emitter, node: ast.Subscript) -> Value:
    return subscript(e, node, e.evaluate(node.value), e.evaluate(node.slice), 2)


def attribute(e: Emitter, node: ast.Attribute, owner: Value, consumed: int) -> Value:
    def native(owner: Value) -> Value:
        if not isinstance(owner, Constant | Compound) and not objects.is_instance(owner):
            return table.attribute(e, owner, node.attr)
        found = objects.attribute(e, owner, node.attr)
        if isinstance(found, Constant) and type(found.value) is property:
            return helpers.call(e, objects.bound(e, found.value.fget, owner, object), [], {})
        return found

    return callouts.operate(e, node, [owner], native, lambda x: ast.Attribute(x[0], node.attr, ast.Load()), consumed)


@expression(ast.Attribute)
def _attribute(e: Emitter, node: ast.Attribute) -> Value:
    return attribute(e, node, e.evaluate(node.value), 1)


@expression(ast.NamedExpr)
def _named(e: Emitter, node: ast.NamedExpr) -> Value:
    value = names.escape(e, variables.stable(e, e.evaluate(node.value)))
    e.frame.consumed = 1

    def action() -> Value:
        names.assign(e, [(node.target.id, value)])
        return variables.alias(value)

    return callouts.effect(e, action)

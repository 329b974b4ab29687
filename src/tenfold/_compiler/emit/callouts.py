"""Leaving one operation to Python, in place, and taking in values whose kinds cannot be inferred."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any

from tenfold._compiler import kinds, rewriting, trees
from tenfold._compiler.emit import variables
from tenfold._compiler.emit.state import Emitter, Stop
from tenfold._compiler.emit.values import Constant, Number, Object, Union, Unsupported, Value
from tenfold._compiler.emit.watches import sample_kinds
from tenfold._compiler.kinds import Kind
from tenfold._compiler.native import layout, runs

MOST_KINDS = 4  # that a value is specialised for
MOST_COMBINATIONS = 16  # of its operands' kinds that an operation is written for
UNEXPECTED = "a value has a new type"
_COST = 3  # of boxing, calling and checking the watches, in Python's operations

Body = Callable[[list[ast.expr]], ast.expr | list[ast.stmt]]  # a piece's code, given the names of its operands


def piece(e: Emitter, origin: ast.AST, names: Sequence[str], body: Body) -> Callable[..., Any]:
    made = body([trees.load(name) for name in names])
    statements = [trees.at(origin, each) for each in (made if isinstance(made, list) else [ast.Return(made)])]
    code = rewriting.piece_code(e.frame.source, origin, names, statements)
    return FunctionType(code, e.watches[e.frame.scope.function].sample.__globals__)


def _expected(e: Emitter, key: Hashable, samples: Sequence[Any] = ()) -> list[Kind]:
    seen = e.frame.source.seen.setdefault(key, set())
    seen |= sample_kinds(list(samples))
    return e.knowledge.in_order(seen) if len(seen) <= MOST_KINDS else []


def _is_unobserved(e: Emitter, key: Hashable) -> bool:
    return e.knowledge.observer is not None and not e.frame.source.seen[key]


def _narrow(e: Emitter, key: Hashable, slot: int, expected: list[Kind], samples: Sequence[Any] = ()) -> Value:
    if not expected:
        return variables.read(e, e.slot(slot), kinds.OBJECT)
    value = variables.narrow(e, e.slot(slot), expected, lambda: e.leave(UNEXPECTED, (e.frame.source.seen[key], slot)))
    if isinstance(value, Object):
        value.samples = e.knowledge.borrow(samples)
    return value


def require_effects(e: Emitter) -> None:
    if e.frame.is_pure:
        raise Unsupported


def check_watches(e: Emitter) -> None:
    e.check(e.f.test("ne", e.call("is_current", e.run), 0), "", is_demotable=False)


def _call(e: Emitter, function: Any, operands: Sequence[Value], slot: int, is_typed: bool) -> str:
    if len(operands) > runs.MOST_OPERANDS:
        raise Stop("it has too many operands")
    address, e.has_temporaries = variables.lend(e, operands), True
    e.check_risks()
    e.spend(200)
    target = e.draft.module.object(function)
    return e.f.test("ne", e.call("call_python", e.run, target, address, len(operands), e.slot(slot), int(is_typed)), 0)


def call(
    e: Emitter, function: Any, operands: Sequence[Value], key: Hashable, saved_as: ast.AST | None, is_last: bool = False
) -> Value:
    """Call anything. `key` names the kinds that it has given, or is None if its result is of no use.

    A call that `is_last` completes its statement.
    """
    require_effects(e)
    variables.commit(e)
    expected = [] if key is None else _expected(e, key)
    if key is not None and _is_unobserved(e, key):
        assert e.knowledge.observer is not None
        function = e.knowledge.observer.recording(function, e.frame.source.seen[key])
    else:
        e.gain(-_COST)
    slot = e.scratch_slot(saved_as)
    e.check(_call(e, function, operands, slot, bool(expected)), None)
    e.frame.phase = "after" if is_last else e.frame.phase
    check_watches(e)
    e.frame.phase = "before" if is_last else e.frame.phase
    return _narrow(e, key, slot, expected)


def call_quietly(e: Emitter, function: Any, operands: Sequence[Value], kind: Kind) -> Value:
    """Call a C function that has no effect and never warns. If it raises, Python repeats it."""
    slot = e.scratch_slot()
    with e.f.when(e.f.negate(_call(e, function, operands, slot, True)), is_rare=True):
        e.call("forget_error", e.run)
        e.leave("a function raised an error")
    return variables.narrow(e, e.slot(slot), [kind], lambda: e.f.jump(e.exit_label(UNEXPECTED)))


def _itself(value: Any) -> Any:
    return value


def receive(e: Emitter, key: Hashable, address: str, samples: Sequence[Any] = ()) -> Value:
    """An object that has been read from a container. The GIL must be held."""
    f, expected = e.f, _expected(e, key, samples)
    if len(expected) == 1 and expected[0] in (float, kinds.NUMBERS[float].type):
        cls = expected[0]
        assert isinstance(cls, type)
        with f.when(f.test("ne", e.field(address, "ob_type"), e.draft.module.object(cls)), is_rare=True):
            slot = e.scratch_slot(owns=False)
            e.call("keep", e.run, e.slot(slot), address, 1)
            e.leave(UNEXPECTED, (e.frame.source.seen[key], slot))
        return Number(cls, [f.load(address, layout.PYTHON["ob_value"], "double")])
    owns = not expected or any([kinds.tag_of(kind) & 1 for kind in expected])
    slot = e.scratch_slot(owns=owns)
    e.has_temporaries |= owns
    e.call("keep", e.run, e.slot(slot), address, int(bool(expected)))
    value = _narrow(e, key, slot, expected, samples)
    if _is_unobserved(e, key):
        assert e.knowledge.observer is not None
        _call(e, e.knowledge.observer.recording(_itself, e.frame.source.seen[key]), [value], e.scratch_slot(), False)
    return value


def operate(
    e: Emitter,
    node: ast.AST,
    operands: Sequence[Value],
    native: Callable[..., Value],
    body: Body,
    consumed: int | None = None,
    role: str = "value",
) -> Value:
    """Write an operation natively where its operands allow, and as a call of a piece elsewhere.

    Its `role` is "value", "store" or "dropped", or the name of a step that is not the node's own value.
    """
    frame = e.frame

    def in_python(*values: Value) -> Value:
        frame.consumed = len(operands) if consumed is None else consumed
        function = piece(e, node, [f"{trees.HIDDEN}p{n}" for n in range(len(values))], body)
        key = None if role in ("store", "dropped") else (node, role)
        result = call(e, function, values, key, node if role in ("value", "dropped") else None, role == "store")
        why = frame.source.demoted.get(node)
        e.note(node, f"Python runs `{trees.excerpt(node)}`" + (f" because of this: {why}" if why else ""))
        return result if key else Constant(None)

    def either(*values: Value) -> Value:
        frame.node, frame.consumed = node, len(operands) if consumed is None else consumed
        try:
            with e.tentatively():
                return native(*values)
        except Unsupported:
            return in_python(*values)

    frame.node = node
    unions = [leaf for value in operands for leaf in variables.leaves(value) if isinstance(leaf, Union)]
    if node in frame.source.demoted or math.prod([len(each.choices) for each in unions]) > MOST_COMBINATIONS:
        return in_python(*operands)
    return variables.split(e, operands, either)


def effect(e: Emitter, action: Callable[[], Value]) -> Value:
    """Write a native operation that must not be repeated. Its checks must all come before its effect."""
    require_effects(e)
    variables.commit(e)
    value = variables.stable(e, action())
    if not (isinstance(e.frame.statement, ast.Expr) and e.frame.statement.value is e.frame.node):
        variables.save(e, e.scratch_slot(e.frame.node, variables.owns(value)), value)
    return value


def unsupported(*_: Value) -> Value:
    raise Unsupported

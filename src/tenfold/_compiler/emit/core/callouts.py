"""Callouts, which leave one operation to Python without an exit, and values whose kinds cannot be inferred.

The kinds that such a value has had are kept in `FunctionSource.seen`, under a key that is usually its syntax node. Code
is written for those kinds, and any other kind exits.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from tenfold._compiler import INLINED
from tenfold._compiler.emit.core import storage, variables
from tenfold._compiler.emit.core.state import SETTLED, Emitter, Stop
from tenfold._compiler.emit.core.values import ArrayValue, Constant, Number, Object, Outside, Union, Unsupported, Value
from tenfold._compiler.frontend import kinds, rewriting, trees
from tenfold._compiler.frontend.exits import Feedback
from tenfold._compiler.frontend.kinds import ValueKind
from tenfold._compiler.native import layout, linking, runs
from tenfold._compiler.ownership import package_of

MOST_KINDS = 6  # the most kinds that code is written for, for one value
MOST_COMBINATIONS = 16  # the most combinations of its operands' kinds that an operation is written for
UNEXPECTED = "a value has a new type"
# The kinds that are unboxed in line, with no slot.
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.AugAssign, ast.Subscript)
_LARGEST_SHARED_INT = 256  # CPython has only one object for each of those up to this
_INLINE = frozenset((bool, int, float, np.float64, np.int64, np.float32))
COST = 6  # a callout's boxing, call and check of the watches, in the units of `Draft.gain`
_QUIET_COST, _RECEIVING_COST = 2.5, 0.6  # the same for `call_quietly` and for `receive`

Body = Callable[[list[ast.expr]], ast.expr | list[ast.stmt]]  # a piece's code, given the names of its operands


def piece(e: Emitter, origin: ast.AST, names: Sequence[str], body: Body) -> Callable[..., Any]:
    """Make a piece: a Python function, with the file and line of `origin`, that does one operation for native code."""
    made = body([trees.load(name) for name in names])
    statements = [trees.at(origin, each) for each in (made if isinstance(made, list) else [ast.Return(made)])]
    code, frame = rewriting.piece_code(e.frame.source, origin, names, statements), e.frame
    while frame.parent is not None:
        frame, has_frame = frame.parent, frame.own_names is None
        code = code.replace(co_names=(*code.co_names, INLINED)) if has_frame else code
    return FunctionType(code, e.watches[e.frame.scope.function].sample.__globals__)


def adopter(e: Emitter) -> Callable[[Any], Any]:
    """The function that gives the cold version of a helper that this frame calls."""
    adopt: Callable[[Any], Any] = e.knowledge.adopt(package_of(e.watches[e.frame.scope.function].sample))
    return adopt


def _expected(e: Emitter, key: Hashable, samples: Sequence[Any] = ()) -> list[ValueKind]:
    """The kinds to write code for, or an empty list if the value should be treated as any object."""
    seen = e.frame.source.seen.setdefault(key, set())
    seen.update(map(kinds.exact_kind, samples))
    classes = [repr(kind) for kind in seen if isinstance(kind, kinds.InstanceKind | kinds.ConstantKind)]
    # Classes that share a name suggest one that is defined again and again.
    is_endless = len(set(classes)) < len(classes)
    return e.knowledge.in_order(seen) if len(seen) <= MOST_KINDS and not is_endless else []


def _is_unobserved(e: Emitter, key: Hashable) -> bool:
    """Whether the region should record this value's kinds as it runs, because none has been seen yet."""
    is_unobserved = e.knowledge.observer is not None and not e.frame.source.seen[key]
    e.draft.is_observing |= is_unobserved
    return is_unobserved


def _narrow(e: Emitter, key: Hashable, slot: int, expected: list[ValueKind], samples: Sequence[Any] = ()) -> Value:
    """Read a slot as one of the expected kinds. Any other kind exits, and is noted for the next compilation."""
    if not expected:
        return variables.read(e, e.slot(slot), kinds.OBJECT)
    value = variables.narrow(
        e, e.slot(slot), expected, lambda: e.leave(UNEXPECTED, Feedback(e.frame.source.seen[key], slot))
    )
    if isinstance(value, Object):
        value.samples = e.knowledge.hold_samples(samples)
    return value


def require_effects(e: Emitter) -> None:
    """Raise `Unsupported` where an effect is not allowed, because an exit would make Python repeat it."""
    if e.frame.is_pure:
        raise Unsupported


def check_watches(e: Emitter, changed: str | None = None) -> None:
    """Exit if a watch has changed. This follows any Python code, or a store to the dict at the address `changed`."""
    is_current = e.call("is_current_after_store", e.run, changed) if changed else e.call("is_current", e.run)
    e.check(e.f.test("ne", is_current, 0), "", is_demotable=False)


def _call(e: Emitter, function: Any, operands: Sequence[Value], slot: int, is_typed: bool) -> str:
    """Call a Python object with its result in `slot`, and give the condition that it did not raise."""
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
    """Call any Python object, and give its result.

    `key` is where the result's kinds are kept, or None if the result is unused. `saved_as` is the node whose value the
    result stands for after an exit. A call that `is_last` completes its statement.
    """
    require_effects(e)
    if e.is_in_errstate:
        raise Stop("it needs Python inside `with`")
    variables.commit(e)
    expected = [] if key is None else _expected(e, key)
    if key is not None and _is_unobserved(e, key):
        assert e.knowledge.observer is not None
        function = e.knowledge.observer.recording(function, e.frame.source.seen[key])
    else:
        e.gain(-COST)
    slot = e.scratch_slot(saved_as)
    e.check(_call(e, function, operands, slot, bool(expected)), None)
    e.frame.moment = "after" if is_last else e.frame.moment
    check_watches(e)
    e.frame.moment = "before" if is_last else e.frame.moment
    if not is_last and not (expected and all([isinstance(kind, type) for kind in expected])):
        e.current.pop(SETTLED, None)  # the result may be freed
    return _narrow(e, key, slot, expected)


def call_quietly(
    e: Emitter, function: Any, operands: Sequence[Value], kind: ValueKind | None, samples: Any = ()
) -> Value:
    """Call a C function that never warns or runs Python code. If it raises, it has done nothing, and Python repeats it.

    With no `kind`, the kind of the result is learnt by observing it.
    """
    key, slot = e.frame.node, e.scratch_slot()
    e.gain(-_QUIET_COST)
    expected = [kind] if kind else _expected(e, key, samples)
    with e.f.when(e.f.negate(_call(e, function, operands, slot, bool(expected))), is_rare=True):
        e.call("forget_error", e.run)
        e.leave("a function raised an error")
    if kind is None:
        return _observed(e, key, _narrow(e, key, slot, expected, samples))
    return variables.narrow(e, e.slot(slot), [kind], lambda: e.f.jump(e.exit_label(UNEXPECTED)))


def _itself(value: Any) -> Any:
    return value


def _observed(e: Emitter, key: Hashable, value: Value) -> Value:
    """Give back the value, after recording its kind at run time if none has been seen yet."""
    if _is_unobserved(e, key):
        assert e.knowledge.observer is not None
        record = e.knowledge.observer.recording(_itself, e.frame.source.seen[key])
        e.check(_call(e, record, [value], e.scratch_slot(), False), None)  # Ctrl-C can arrive there
    return value


def _receive_number(e: Emitter, address: str, expected: list[Any], seen: set[ValueKind]) -> Value:
    """Unbox a number of one of the expected classes in line. Any other object exits."""
    f, slot = e.f, e.scratch_slot(owns=False)  # the slot is filled only before an exit

    def require(condition: str) -> None:
        with f.when(f.negate(condition), is_rare=True):
            e.call("keep", e.run, e.slot(slot), address, 1)
            e.leave(UNEXPECTED, Feedback(seen, slot))

    is_computed_with = isinstance(e.frame.source.parents.get(e.frame.node), _ARITHMETIC)

    def unbox(cls: type) -> Number:
        if cls is bool:
            return Number(bool, [f.test("eq", address, e.draft.module.object(True))])
        if cls is not int:
            (x,) = storage.load_number(f, address, layout.PYTHON["ob_value"], kinds.NUMBERS[cls])
            if cls is float:
                require(f.pure(f"fcmp ord double {x}, {x}"))
            if not is_computed_with and kinds.NUMBERS[cls].itemsize == 8:
                e.call("remember", address, f.load(address, layout.PYTHON["ob_value"]))
            return Number(cls, [x])
        overflow, function = f.stack(1), e.draft.module.address(linking.python_address("PyLong_AsLongLongAndOverflow"))
        word = f.call_address(function, address, overflow)
        require(f.test("eq", f.load(overflow, 0, "i32"), 0, "i32"))
        if not is_computed_with:
            with f.when(f.test("ugt", word, _LARGEST_SHARED_INT)):
                e.call("remember", address, word)
        return Number(int, [word])

    own = e.field(address, "ob_type")
    tests = [f.test("eq", own, e.draft.module.object(cls)) for cls in expected]
    require(f.any(*tests))
    if len(expected) == 1:
        return unbox(expected[0])
    e.check_risks()
    join = variables.Join(e)
    for arm in variables.arms(e, tests[:-1]):
        join.arrive(unbox(expected[arm]))
    return join.value()


def receive(e: Emitter, key: Hashable, address: str, samples: Sequence[Any] = ()) -> Value:
    """The value of the object at `address`, which was just read from a container. The GIL must be held."""
    expected = _expected(e, key, samples)
    if expected and all([kind in _INLINE for kind in expected]):
        return _receive_number(e, address, expected, e.frame.source.seen[key])
    owns = not expected or any([not isinstance(kind, type) and kind != kinds.NONE for kind in expected])
    slot = e.scratch_slot(owns=owns)
    e.gain(-_RECEIVING_COST)
    e.has_temporaries |= owns
    is_typed = not all([isinstance(kind, kinds.InstanceKind) for kind in expected])  # finding a tag takes time
    e.call("keep", e.run, e.slot(slot), address, int(is_typed))
    return _observed(e, key, _narrow(e, key, slot, expected, samples))


def _is_operator(function: Any) -> bool:
    return type(function) is BuiltinFunctionType and function.__module__ == "_operator"


def _require_no_reuse(e: Emitter, node: ast.AST, values: Sequence[Value]) -> None:
    """Exit if NumPy would compute this operator's result into a large temporary operand.

    That can change the result's layout and bits. It never happens in a piece, because the region holds the operands.
    """
    match node, values:
        case ast.BinOp(left, op, right), _ if not isinstance(op, ast.MatMult):
            pairs = zip((left, right), values, strict=True)
        case ast.Call(_, arguments), [Constant(value=function), *rest] if _is_operator(function):
            pairs = zip(arguments, rest, strict=False)
        case _:
            return
    for operand, value in pairs:
        is_plain = isinstance(value, Number | Constant | Outside) or (
            isinstance(value, ArrayValue) and not value.is_whole
        )
        if not is_plain and not isinstance(operand, ast.Name | ast.Attribute):
            is_reused = e.call("may_be_reused", variables.lend(e, [value]))
            e.check(e.f.test("eq", is_reused, 0), "NumPy reuses a large temporary", is_demotable=False)


def operate(
    e: Emitter,
    node: ast.AST,
    operands: Sequence[Value],
    native: Callable[..., Value],
    body: Body,
    consumed: int | None = None,
    role: str = "value",
    split_count: int | None = None,
) -> Value:
    """Write an operation with `native`, or as a callout of `body` for the operands that `native` does not support.

    Its `role` is "value", "store", "dropped" (an unused result), or a name for a step that is not the node's own value.
    `consumed` is how many of the waiting operands it uses up. It is written once for each combination of the kinds of
    its first `split_count` operands. Both counts default to all the operands.
    """
    frame, moment = e.frame, e.frame.moment

    def in_python(*values: Value) -> Value:
        frame.consumed = len(operands) if consumed is None else consumed
        if role == "value":
            _require_no_reuse(e, node, values)
        function = piece(e, node, [f"{trees.HIDDEN}p{n}" for n in range(len(values))], body)
        key = None if role in ("store", "dropped") else node if role == "value" else (node, role)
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
        finally:
            frame.moment = moment

    frame.node = node
    unions = [leaf for value in operands[:split_count] for leaf in variables.leaves(value) if isinstance(leaf, Union)]
    if node in frame.source.demoted:
        return in_python(*operands)
    if math.prod([len(each.choices) for each in unions]) > MOST_COMBINATIONS:
        is_pairwise = isinstance(operands[0], Constant) and (operands[0].value is min or operands[0].value is max)
        return either(*operands) if is_pairwise else in_python(*operands)
    if split_count is None or not unions:
        return variables.split(e, operands[:split_count], lambda *x: either(*x, *operands[len(x) :]))
    rest = [variables.stable(e, each) for each in operands[split_count:]]
    return variables.split(e, operands[:split_count], lambda *x: either(*x, *rest))


def effect(e: Emitter, action: Callable[[], Value]) -> Value:
    """Write a native operation that must not be repeated. Its checks must all come before its effect."""
    require_effects(e)
    variables.commit(e)
    value = variables.stable(e, action())
    if not (isinstance(e.frame.statement, ast.Expr) and e.frame.statement.value is e.frame.node):
        variables.save(e, e.scratch_slot(e.frame.node, variables.owns(value)), value)
    return value

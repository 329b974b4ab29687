"""Operators, subscripts, attributes and truth, for every kind of value."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tenfold._functions import random
from tenfold._tracing import containers, reading
from tenfold._tracing.interpreter import names, numpy_calls
from tenfold._tracing.state import Recorder
from tenfold._tracing.values import (
    ABSENT,
    ATOMS,
    NUMBERS,
    BoundFunction,
    Break,
    Closure,
    MadeObject,
    MaskedValue,
    Method,
    Raises,
    Ref,
    TracedArray,
    class_of,
    is_unique,
    leaves,
)


class Operator(NamedTuple):
    name: str  # its name in `operator`, which is also that of its method without the underscores
    symbol: str
    ufunc: str


OPERATORS: dict[type, Operator] = {
    ast.Add: Operator("add", "+", "add"),
    ast.Sub: Operator("sub", "-", "subtract"),
    ast.Mult: Operator("mul", "*", "multiply"),
    ast.Div: Operator("truediv", "/", "divide"),
    ast.FloorDiv: Operator("floordiv", "//", "floor_divide"),
    ast.Mod: Operator("mod", "%", "remainder"),
    ast.Pow: Operator("pow", "**", "power"),
    ast.MatMult: Operator("matmul", "@", "matmul"),
    ast.LShift: Operator("lshift", "<<", "left_shift"),
    ast.RShift: Operator("rshift", ">>", "right_shift"),
    ast.BitAnd: Operator("and", "&", "bitwise_and"),
    ast.BitOr: Operator("or", "|", "bitwise_or"),
    ast.BitXor: Operator("xor", "^", "bitwise_xor"),
    ast.USub: Operator("neg", "-", "negative"),
    ast.UAdd: Operator("pos", "+", "positive"),
    ast.Invert: Operator("invert", "~", "invert"),
    ast.Lt: Operator("lt", "<", "less"),
    ast.LtE: Operator("le", "<=", "less_equal"),
    ast.Eq: Operator("eq", "==", "equal"),
    ast.NotEq: Operator("ne", "!=", "not_equal"),
    ast.Gt: Operator("gt", ">", "greater"),
    ast.GtE: Operator("ge", ">=", "greater_equal"),
}
# The attributes and methods that are recorded. The first set also serves ranges and slices.
_OF_NUMBERS = frozenset(("real", "imag", "dtype", "shape", "ndim", "size", "start", "stop", "step"))
_OF_DTYPES = frozenset(("kind", "type", "itemsize", "name", "char"))
_OF_LIMITS = frozenset(("eps", "max", "min", "tiny"))
_PURE_METHODS = frozenset("item conjugate conj astype is_integer lower upper startswith endswith strip format".split())  # noqa: SIM905


def is_array(value: Any) -> bool:
    return isinstance(value, TracedArray | MaskedValue)


def is_object(value: Any) -> bool:
    """Whether a value is an instance of a class that may have the user's own methods."""
    if isinstance(value, Ref):
        return class_of(value) not in ATOMS and not containers.is_container(value)
    return isinstance(value, MadeObject)


def special(r: Recorder, owner: Any, name: str, *arguments: Any) -> Any:
    """Call an object's own `__name__`, or give NotImplemented if it has none."""
    member = names.class_member(r, class_of(owner), f"__{name}__") if is_object(owner) else ABSENT
    if member is ABSENT or member is vars(object).get(f"__{name}__"):
        return NotImplemented
    if type(member) is not FunctionType:
        raise Break(f"it uses a {class_of(owner).__name__}")
    return r.call(member, [owner, *arguments], {})


def apply(
    r: Recorder, op: Operator, operands: list[Any], is_in_place: bool = False, temporaries: Sequence[Any] = ()
) -> Any:
    """Record a unary or binary operator, on operands of any kind."""
    first, last = operands[0], operands[-1]
    if any(map(is_object, operands)):
        return _on_objects(r, op, operands, is_in_place)
    if is_in_place and op.name == "add" and containers.is_container(first) and class_of(first) is list:
        containers.call_method(r, first, "extend", [last], {})
        return first
    if is_in_place and containers.is_container(first) and not issubclass(class_of(first), tuple):
        raise Break("it changes a container with an operator")
    is_in_place &= is_array(first) and class_of(first) not in NUMBERS
    function = getattr(operator, f"__{'i' * is_in_place}{op.name}__")
    form = "" if is_in_place else f"{op.symbol}{{}}" if len(operands) == 1 else f"{{}} {op.symbol} {{}}"
    if any(map(is_array, operands)):
        if op.name == "mul" and any(map(containers.is_container, operands)) and NUMBERS & {*map(class_of, operands)}:
            raise Break("it repeats a sequence")
        return numpy_calls.operate(r, function, op.ufunc, operands, form, temporaries)
    if op.name in ("add", "mul") and any(map(containers.is_container, operands)):
        return _join(r, function, operands)
    return reading.compute(r, function, containers.opened(r, operands), form=form)


def _join(r: Recorder, function: Any, operands: list[Any]) -> Any:
    parts = [containers.contents(r, x) if containers.is_container(x) else reading.fix(r, x) for x in operands]
    if not all([type(x) in (tuple, list) or (type(x) is int and x <= containers.MOST_ITEMS) for x in parts]):
        raise Break("it joins unusual sequences")
    try:
        return function(*parts)
    except TypeError:
        raise Raises("it raises TypeError") from None


def _on_objects(r: Recorder, op: Operator, operands: list[Any], is_in_place: bool) -> Any:
    first, last = operands[0], operands[-1]
    is_subclass = class_of(last) is not class_of(first) and issubclass(class_of(last), class_of(first))
    if is_subclass and op.name not in ("lt", "le", "eq", "ne", "gt", "ge"):  # a subclass's method comes first
        is_subclass = names.class_member(r, class_of(last), f"__r{op.name}__") is not ABSENT
    if is_array(first) or is_subclass or issubclass(class_of(first), np.generic):
        raise Break("an operand has operators of its own")
    result = special(r, first, f"i{op.name}", last) if is_in_place else NotImplemented
    if result is NotImplemented:
        result = special(r, first, op.name, *operands[1:])
    if result is NotImplemented and len(operands) > 1:
        result = special(r, last, f"r{op.name}", first)
    if result is NotImplemented:
        raise Break(f"an operand has no `{op.symbol}` that is recorded")
    return result


def are_identical(r: Recorder, left: Any, right: Any) -> bool:
    """Record `left is right`."""

    def register(value: Any) -> str | None:
        value = value.real if isinstance(value, TracedArray) else value
        return value.register if isinstance(value, Ref) else None

    if is_unique(left) or is_unique(right) or left is right:  # the class of anything else is guarded
        if FunctionType in (type(left), type(right)) and Ref in (type(left), type(right)):
            raise Break("it compares functions")
        return left is right
    if bool in (class_of(left), class_of(right)):
        return class_of(left) is class_of(right) and reading.fix(r, left) is reading.fix(r, right)
    if class_of(left) is class_of(right) and (class_of(left) in ATOMS or issubclass(class_of(left), tuple | np.dtype)):
        raise Break("it compares the identities of numbers, strings or tuples")
    if (first := register(left)) and (second := register(right)):
        if any(
            [isinstance(x, TracedArray) and getattr(x.memory, "register", None) != register(x) for x in (left, right)]
        ):
            raise Break("it compares the identity of a view")
        r.script.require(f"{first} is not {second}")
    return False


def contains(r: Recorder, container: Any, item: Any) -> Any:
    if containers.is_dict(container):
        return containers.look_up(r, container, containers.key_of(r, item)) is not ABSENT
    if isinstance(container, Ref) and class_of(container) in (set, frozenset):
        key = containers.key_of(r, item)
        return reading.take(r, f"{r.script.constant(key)} in {container.register}", key in container.value)
    operands = containers.opened(r, [container, item])
    if all([is_unique(x) or isinstance(x, np.dtype) for x in leaves(operands)]) and type(operands[0]) in (tuple, list):
        return operands[1] in operands[0]
    return reading.compute(r, operator.contains, operands)


def compare(r: Recorder, op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        return are_identical(r, left, right) == isinstance(op, ast.Is)
    if isinstance(op, ast.In | ast.NotIn):
        return truth(r, contains(r, right, left)) == isinstance(op, ast.In)
    are_plain = all(
        [is_unique(x) and (x is None or names.find(type(x), "__eq__") is object.__eq__) for x in (left, right)]
    )
    if are_plain and isinstance(op, ast.Eq | ast.NotEq):
        return (left is right) == isinstance(op, ast.Eq)
    return apply(r, OPERATORS[type(op)], [left, right])


def length(r: Recorder, value: Any) -> Any:
    if isinstance(value, TracedArray) and value.tensor.ndim:
        return value.tensor.shape[0]
    if containers.is_container(value):
        return containers.length(r, value)
    if isinstance(value, Ref) and class_of(value) in (set, frozenset):
        return reading.take(r, f"len({value.register})", len(value.value))
    if is_object(value) and (found := special(r, value, "len")) is not NotImplemented:
        return found
    return reading.compute(r, len, [value])


def truth(r: Recorder, value: Any) -> bool:
    """A value's truth, with a guard that it is the same at each replay."""
    if containers.is_container(value) or class_of(value) in (set, frozenset):
        value = length(r, value)
    elif is_object(value):
        found = special(r, value, "bool")
        found = special(r, value, "len") if found is NotImplemented else found
        value = True if found is NotImplemented else found
    elif isinstance(value, Closure | BoundFunction | Method) or type(value) is FunctionType:
        return True
    if is_array(value):
        value = reading.compute(r, bool, [value])
    if not isinstance(value, Ref):
        return bool(reading.spell(r, value)[1])
    r.script.require(value.register if value.value else f"not {value.register}")
    return bool(value.value)


def get_item(r: Recorder, owner: Any, key: Any) -> Any:
    if is_array(owner):
        return numpy_calls.get_item(r, owner, key)
    if containers.is_container(owner):
        return containers.get_item(r, owner, key)
    if is_object(owner) and (found := special(r, owner, "getitem", key)) is not NotImplemented:
        return found
    return reading.compute(r, operator.getitem, containers.opened(r, [owner, key]))


def set_item(r: Recorder, owner: Any, key: Any, value: Any) -> None:
    if is_array(owner):
        numpy_calls.set_item(r, owner, key, value)
    elif containers.is_container(owner):
        containers.set_item(r, owner, key, value)
    elif special(r, owner, "setitem", key, value) is NotImplemented:
        raise Break(f"it assigns to an item of a {class_of(owner).__name__}")


def attribute(r: Recorder, owner: Any, name: str, default: Any = ABSENT) -> Any:
    if is_array(owner) and (default is ABSENT or hasattr(class_of(owner), name)):
        return numpy_calls.attribute(r, owner, name)
    plain = owner.value if isinstance(owner, Ref) else owner
    if containers.is_container(owner) and containers.is_named_tuple(type(plain)) and name in plain._fields:
        return containers.get_item(r, owner, plain._fields.index(name))
    if is_array(owner) or containers.is_container(owner) or type(plain) in ATOMS or type(plain) in (slice, np.ufunc):
        if not hasattr(class_of(owner), name):
            found = ABSENT
        elif name in _OF_NUMBERS:
            return getattr(containers.opened(r, owner), name) if type(plain) is slice else _part(r, owner, name)
        elif type(plain) in ATOMS and name not in _PURE_METHODS:
            raise Break(f"`{name}` of a {type(plain).__name__} is not recorded")
        else:
            return Method(owner, name)
    elif (isinstance(owner, np.dtype) and name in _OF_DTYPES) or (type(owner) is np.finfo and name in _OF_LIMITS):
        return getattr(owner, name)
    elif type(plain) is random.Generator and r.rules.is_skeleton:
        r.script.require(f"{owner.register} is {r.script.constant(plain)}" if isinstance(owner, Ref) else "True")
        return getattr(plain, name)
    else:
        found = names.attribute(r, owner, name)
    if found is ABSENT and default is ABSENT:
        raise Raises(f"there is no attribute `{name}`")
    return default if found is ABSENT else found


def _part(r: Recorder, number: Any, name: str) -> Any:
    return reading.compute(r, getattr, [number, name])

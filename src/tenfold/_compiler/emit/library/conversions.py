"""Converting lists, tuples and ranges to arrays where NumPy would, and arrays with no axes to numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._compiler.emit.core import storage, variables
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    ArrayValue,
    Compound,
    Lazy,
    Number,
    Object,
    Outside,
    Union,
    Unsupported,
    Value,
    integer,
    items_of,
)
from tenfold._compiler.emit.library import constructors
from tenfold._compiler.emit.operators import objects, sequences, table, ufuncs
from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.exits import Feedback

_MOST_KINDS = 2  # the most kinds of array that one conversion is written for
_GUESS = kinds.ArrayKind(np.float64, 1)
_NAMES = (
    "array asarray asanyarray atleast_1d atleast_2d sum prod mean var std min max amin amax any all argmin argmax "
    "cumsum cumprod diag diff clip transpose reshape ravel size shape copy count_nonzero dot outer"
)
_TAKE_ARRAYS = frozenset([id(getattr(np, name)) for name in _NAMES.split()] + [id(np.linalg.norm)])


def _is_sequence(value: Value) -> bool:
    return (isinstance(value, Object) and value.cls in (list, tuple)) or items_of(value) is not None


def _expected(e: Emitter, value: Object) -> list[Any]:
    """The kinds of array that this list or tuple has been seen to make, or else a guess."""
    sampled = {kinds.array_kind(each) for each in value.samples if type(each) in (list, tuple)} - {None}
    seen = e.frame.source.seen.setdefault((e.frame.node, "array"), set())
    seen |= sampled
    expected = seen or {_GUESS}
    if len(expected) > _MOST_KINDS:
        raise Unsupported
    return e.knowledge.in_order(expected)


def _gather(e: Emitter, value: Object, expected: list[Any], is_imposed: bool = False) -> Value:
    """Copy a list or a tuple into a new array of the first expected kind that fits. If none does, exit.

    Unless the dtype `is_imposed`, it fits only if NumPy would have chosen it.
    """
    (kind, *others), f = expected, e.f
    dtype, e.has_temporaries = kinds.NUMBERS[kind.element], True
    header = e.call("gather", e.run, value.address, dtype.num, kind.ndim, int(is_imposed))
    if not others:
        with f.when(f.test("eq", header, 0), is_rare=True):
            variables.save(e, slot := e.scratch_slot(), value)
            seen = e.frame.source.seen.setdefault((e.frame.node, "array"), set())
            f.jump(e.exit_label("a list makes a new kind of array", Feedback(seen, slot, kinds.array_kind)))
        e.gain(8)
        e.spend(50)
        return e.array_in(header, dtype, kind.ndim, is_fresh=True)
    variables.flush(e)
    join = variables.Join(e)
    for arm in variables.arms(e, [f.test("ne", header, 0)]):
        join.arrive(_gather(e, value, others) if arm else e.array_in(header, dtype, kind.ndim, is_fresh=True))
    return join.value()


def as_array(e: Emitter, value: Value) -> Value:
    if not _is_sequence(value):
        return value
    return _gather(e, value, _expected(e, value)) if isinstance(value, Object) else constructors.array(e, value)


def _axisless_kind(e: Emitter, value: Value) -> kinds.AxislessKind | None:
    kind = (
        kinds.exact_kind(e.watches[value.number].sample) if isinstance(value, Outside) else getattr(value, "exact", 0)
    )
    return kind if isinstance(kind, kinds.AxislessKind) else None


def is_axisless(e: Emitter, value: Value) -> bool:
    return _axisless_kind(e, value) is not None


def as_element(e: Emitter, value: Value) -> Value:
    """Read an array with no axes as a NumPy scalar, which a ufunc treats the same. Any other value is unchanged."""
    if (kind := _axisless_kind(e, value)) is None:
        return value
    address, dtype = variables.address_of(e, value), kinds.NUMBERS[kind.element]
    e.hold_gil()
    e.check(e.f.test("eq", e.call("axisless_type", address), dtype.num), "an array has axes, or another dtype")
    return Number(kind.element, storage.load_number(e.f, e.field(address, "array_data"), 0, dtype))


def call(e: Emitter, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    """Call a library function, after converting the arguments that it would take for arrays."""
    if type(function) is np.ufunc or function is float:
        count = getattr(function, "nin", 1)
        arguments = [*[as_element(e, each) for each in arguments[:count]], *arguments[count:]]
    count = function.nin if type(function) is np.ufunc else int(id(function) in _TAKE_ARRAYS)
    count += function is np.dot or function is np.outer
    if not any(map(_is_sequence, arguments[:count])):
        return table.call(e, function, arguments, keywords)
    if function is np.array or function is np.asarray or function is np.asanyarray:
        first, options = arguments[0], [*arguments[1:], *keywords.values()]
        if not isinstance(first, Object) or len(options) > 1 or keywords.keys() - {"dtype"}:
            return table.call(e, function, arguments, keywords)
        if not options:
            return as_array(e, first)
        dtype = constructors.dtype_of(options[0], np.dtype(object))
        if dtype != np.float64 and _expected(e, first)[0].element is not dtype.type:
            raise Unsupported
        return _gather(e, first, [kinds.ArrayKind(dtype.type, _expected(e, first)[0].ndim)], is_imposed=True)
    converted = [as_array(e, each) for each in arguments[:count]]
    return variables.split(e, converted, lambda *x: table.call(e, function, [*x, *arguments[count:]], keywords))


def operate(e: Emitter, name: str, values: Sequence[Value]) -> Value:
    """Apply an operator whose operands are not all numbers.

    A sequence is converted only where NumPy would make it an array. A list times a NumPy scalar is not such a case.
    """
    if name != "power" and any([is_axisless(e, each) for each in values]):
        return ufuncs.apply(e, getattr(np, name), *[as_element(e, each) for each in values])
    if not any(map(_is_sequence, values)):
        return ufuncs.operate(e, name, *values)
    if name == "add" and all([each.kind == kinds.TUPLE or getattr(each, "maker", 0) is None for each in values]):
        return Compound(None, [item for each in values for item in sequences.spread(e, each)])
    has_array = any([isinstance(each, ArrayValue | Lazy) for each in values])
    has_real = any([isinstance(each, Number) and not each.is_python and each.dtype.kind == "f" for each in values])
    if name == "power" or not (has_array or (has_real and name in ("add", "subtract", "divide"))):
        raise Unsupported
    return variables.split(e, [as_array(e, each) for each in values], lambda *x: ufuncs.operate(e, name, *x))


def index(e: Emitter, key: Value) -> Value:
    """The subscript of an array, with its lists and ranges as arrays."""

    def part(value: Value) -> Value:
        if isinstance(value, Compound) and value.maker is range:
            return table.call(e, np.arange, value.items, {})
        if objects.is_instance(value) and objects.class_of(e, value) is slice:
            e.hold_gil()
            is_plain = e.call("slice_bounds", variables.address_of(e, value), bounds := e.f.stack(3))
            e.check(e.f.test("ne", is_plain, 0), "a slice has unusual bounds")
            return Compound(slice, [integer(e.f.load(bounds, 8 * at)) for at in range(3)])
        if isinstance(value, Object) and value.cls is list:
            expected = e.frame.source.seen.get((e.frame.node, "array")) or {kinds.ArrayKind(np.int64, 1)}
            found = _gather(e, value, e.knowledge.in_order(expected))
        else:
            found = constructors.array(e, value) if isinstance(value, Compound) and value.maker is list else value
        if isinstance(found, Union) and found is not value:
            raise Unsupported
        return found

    key = sequences.as_compound(e, key)
    return Compound(None, [*map(part, key.items)]) if isinstance(key, Compound) and key.maker is None else part(key)

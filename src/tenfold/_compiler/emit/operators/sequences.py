"""Python's containers: tuples, lists and strings, and the simplest uses of dicts, sets and a few others."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Hashable

from tenfold._compiler.emit.core import callouts, storage, variables
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    NONE,
    ArrayValue,
    Compound,
    Constant,
    Lazy,
    Number,
    Object,
    Unsupported,
    Value,
    fields_of,
    integer,
    is_none,
    items_of,
    known,
)
from tenfold._compiler.emit.operators import indexing, names, scalars
from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.kinds import some_items
from tenfold._compiler.native import ir, layout, linking

_UNUSUAL = ("_", "encode", "maketrans")  # prefixes of the methods of `str` that may run other code
_NEW_KEYWORDS = "other keywords are passed on"
_INDEXED = (list, tuple)  # their items are read straight from memory


def is_list(value: Value) -> bool:
    return isinstance(value, Object) and value.cls is list


def range_length(e: Emitter, start: str, stop: str, step: str) -> str:
    """The length of a range, as an unsigned word so that it cannot overflow."""
    f = e.f
    is_backward = f.test("slt", step, 0)
    low, high = f.select(is_backward, stop, start), f.select(is_backward, start, stop)
    span = f.sub(high, low)
    if step not in ("1", "-1"):
        span = f.add(f.op("udiv", f.sub(span, 1), f.select(is_backward, f.sub(0, step), step)), 1)
    return f.select(f.test("slt", low, high), span, 0)


def length(e: Emitter, value: Value) -> str:
    if isinstance(value, ArrayValue | Lazy):
        return storage.force(e, value).shape[0]
    if isinstance(value, Object) and value.cls:
        e.hold_gil()
        if value.cls not in _INDEXED:
            return e.f.call_address(e.draft.module.address(linking.python_address("PyObject_Size")), value.address)
        return e.field(value.address, "ob_size")
    if (items := items_of(value)) is None:
        raise Unsupported
    return str(len(items))


def item_at(e: Emitter, value: Value, position: str, key: Hashable) -> Value:
    """The item at a position that is known to be in bounds. `key` is where the item's kinds are kept.

    For a list, the GIL must not have been released since its length was read.
    """
    f = e.f
    if isinstance(value, ArrayValue):
        row = value.view(value.shape[1:], value.strides[1:], f.add(value.data, f.mul(position, value.strides[0])))
        return row if row.ndim else indexing.element(e, row)
    if isinstance(value, Object):
        e.hold_gil()
    if isinstance(value, Object) and value.cls is str:
        e.has_temporaries = True
        header = e.call("character", e.run, value.address, position)
        return Object(str, header, e.field(header, "object"))
    if isinstance(value, Object):
        if value.cls not in _INDEXED:
            raise Unsupported
        is_tuple = value.cls is tuple
        items = f.add(value.address, layout.PYTHON["tuple_items"]) if is_tuple else e.field(value.address, "ob_item")
        samples, at = some_items(value.samples), ir.literal(position)
        if is_tuple and at is not None:
            samples = [each[at] for each in value.samples if type(each) is tuple and at < len(each)]
        return callouts.receive(e, key, f.load(items, f.mul(position, 8)), samples)
    assert isinstance(value, Compound)
    if not value.items:
        raise Unsupported
    if (at := ir.literal(position)) is not None:
        return value.items[at]
    result = value.items[-1]
    for at, item in reversed(list(enumerate(value.items[:-1]))):
        result = variables.choose(e, f.test("eq", position, at), item, result)
    return result


def is_text(value: Value) -> bool:
    return (isinstance(value, Object) and value.cls is str) or (
        isinstance(value, Constant) and type(value.value) is str
    )


def are_equal_texts(e: Emitter, *texts: Value) -> str:
    e.hold_gil()
    e.gain(0.5)
    addresses = [variables.address_of(e, each) for each in texts]
    return e.f.test("ne", e.call("are_equal_texts", *addresses), 0)


def _is_plain_key(key: Value) -> bool:
    """Whether hashing and comparing a key runs no user code. Floats are left out, since a NaN is found by identity."""
    if isinstance(key, Compound):
        return key.maker is None and all(map(_is_plain_key, key.items))
    return is_text(key) or (isinstance(key, Number) and key.dtype.kind in "iu")


def _is_plain_slice(key: Value) -> bool:
    return isinstance(key, Compound) and key.maker is slice and all([is_none(x) or _is_plain_key(x) for x in key.items])


def _is_plain_lookup(container: Value, key: Value) -> bool:
    """Whether this is a plain key into a container other than a list, a tuple or a string."""
    return isinstance(container, Object) and container.cls not in (None, str, *_INDEXED) and _is_plain_key(key)


def contains(e: Emitter, container: Value, key: Value) -> str:
    if not _is_plain_lookup(container, key) or container.kind not in (kinds.ObjectKind(dict), kinds.ObjectKind(set)):
        raise Unsupported
    return callouts.call_quietly(e, operator.contains, [container, key], bool).parts[0]


def get(e: Emitter, container: Value, key: Value) -> Value:
    container = fields_of(container)
    if _is_plain_lookup(container, key):
        assert isinstance(container, Object)
        samples = some_items(container.samples)
        if isinstance(key, Constant):
            samples = [each[key.value] for each in container.samples if type(each) is dict and key.value in each]
        if container.cls is dict and is_text(key):
            e.hold_gil()
            found = e.call("fetch", layout.KEY, container.address, variables.address_of(e, key))
            e.check(e.f.test("ne", found, layout.ABSENT), "a key is missing", is_demotable=False)
            return callouts.receive(e, e.frame.node, found, samples)
        return callouts.call_quietly(e, operator.getitem, [container, key], None, samples)
    if isinstance(container, Compound) and isinstance(key, Compound) and key.maker is slice:
        if (items := items_of(container)) is None or 0 in (bounds := [known(each) for each in key.items])[2:]:
            raise Unsupported
        if not all([each is None or type(each) is int for each in bounds]):
            raise Unsupported
        return Compound(container.maker, items[slice(*bounds)])
    if isinstance(container, Object) and container.cls in (*_INDEXED, str) and _is_plain_slice(key):
        kind = kinds.ObjectKind(container.cls)
        return dataclasses.replace(
            callouts.call_quietly(e, operator.getitem, [container, key], kind), samples=container.samples
        )  # type: ignore[call-arg]
    if not isinstance(key, Number):
        raise Unsupported
    size = length(e, container)
    if isinstance(container, Compound) and key.literal is not None and not -int(size) <= key.literal < int(size):
        raise Unsupported
    e.gain(0.5)
    return item_at(e, container, indexing.position(e, key, size), e.frame.node)


def put(e: Emitter, container: Value, key: Value, value: Value) -> None:
    if _is_plain_lookup(container, key) and container.kind == kinds.ObjectKind(dict):
        callouts.require_effects(e)
        address, slots = variables.address_of(e, container), variables.lend(e, [key, value])
        e.check_risks()
        e.gain(-1)
        e.spend(50)
        e.check(e.f.test("ne", e.call("replace_entry", e.run, address, slots), 0), "there is no memory left")
        e.frame.moment = "after"
        return callouts.check_watches(e, address)  # the dict may be one that is watched, such as the globals
    if _is_plain_lookup(container, key) and value.kind in (int, float):
        callouts.require_effects(e)
        callouts.call_quietly(e, operator.setitem, [container, key, value], kinds.NONE)
        e.frame.moment = "after"
        return
    if not isinstance(container, Object) or container.cls is not list:
        raise Unsupported
    callouts.require_effects(e)
    scalars.index(e, key)
    slot = variables.lend(e, [value])
    e.check_risks()
    e.call("replace_item", e.run, container.address, indexing.position(e, key, length(e, container)), slot)


def call_method(e: Emitter, owner: Value, name: str, arguments: list[Value]) -> Value:
    if is_list(owner) and name == "append" and len(arguments) == 1:
        return _append(e, owner, arguments[0])
    if (
        is_text(owner)
        and all([is_text(x) or isinstance(x, Number) for x in arguments])
        and not name.startswith(_UNUSUAL)
    ):
        return callouts.call_quietly(e, getattr(str, name), [owner, *arguments], None)
    if owner.kind == kinds.ObjectKind(dict) and name == "get" and arguments and _is_plain_key(arguments[0]):
        return callouts.call_quietly(e, dict.get, [owner, *[names.escape(e, each) for each in arguments]], None)
    raise Unsupported


def keywords_in(e: Emitter, value: Value) -> dict[str, Value]:
    """The entries of a dict that the current call spreads with `**`. Keys other than those seen so far exit."""
    if not isinstance(value, Object) or value.cls is not dict:
        raise Unsupported
    node, samples = e.frame.node, [each for each in value.samples if type(each) is dict]
    keys, *others = e.frame.source.seen.get((node, "keywords")) or {*map(tuple, samples)} or {()}
    if others or len(keys) > kinds.MOST_PARTS or not all([type(key) is str for key in keys]):
        raise Unsupported
    e.check(e.f.test("eq", length(e, value), len(keys)), _NEW_KEYWORDS)
    found = {}
    for position, key in enumerate(keys):
        item = e.call("dict_item", value.address, position, e.draft.module.object(key))
        e.check(e.f.test("ne", item, 0), _NEW_KEYWORDS)
        found[key] = callouts.receive(e, (node, "keyword", key), item, [x[key] for x in samples if key in x])
    return found


def as_compound(e: Emitter, value: Value) -> Value:
    """Turn an operand that is a real tuple into a compound. Any other value is unchanged."""
    return Compound(None, spread(e, value)) if value.kind == kinds.TUPLE else value


def _append(e: Emitter, container: Value, value: Value) -> Value:
    assert isinstance(container, Object)

    def action() -> Value:
        slot = variables.lend(e, [value])
        e.check_risks()
        e.check(e.f.test("ne", e.call("append", e.run, container.address, slot), 0), "there is no memory left")
        return NONE

    return callouts.effect(e, action)


def unpack(e: Emitter, value: Value, count: int, key: Hashable) -> Compound:
    """The `count` items of a sequence, as a tuple. Any other length exits."""
    value = storage.force(e, value) if isinstance(value, Lazy) else fields_of(value)
    has_count = e.f.test("eq", length(e, value), count)
    if has_count == "false":
        raise Unsupported
    e.check(has_count, "the wrong number of values to unpack", is_demotable=False)
    return Compound(None, [item_at(e, value, str(at), (key, at)) for at in range(count)])


def spread(e: Emitter, value: Value) -> list[Value]:
    """The items of a sequence that is an operand of the current operation. A length not seen so far exits."""
    if (items := items_of(value)) is not None:
        return items
    if not isinstance(value, Object) or value.cls not in _INDEXED:
        raise Unsupported
    seen, key = e.frame.source.seen, (e.frame.node, "part")
    counts = seen.get((e.frame.node, "length")) or {len(each) for each in value.samples if type(each) is value.cls}
    if len(counts) != 1 or (count := min(counts)) > kinds.MOST_PARTS:
        raise Unsupported
    e.check(e.f.test("eq", length(e, value), count), "a sequence has a new length")
    return unpack(e, value, count, key).items


def extents(e: Emitter, shape: Value) -> list[str]:
    """The extents in a `shape` argument, which is an integer or a sequence of them."""
    items = spread(e, shape) if isinstance(shape, Object) else items_of(shape)
    return [scalars.index(e, each) for each in ([shape] if items is None else items)]


def shape_of(array: ArrayValue) -> Compound:
    return Compound(None, [*map(integer, array.shape)])

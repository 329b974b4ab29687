"""Reading and assigning names and attributes: locals, globals, cells, and the attributes of watched objects."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Hashable
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from tenfold._compiler import kinds
from tenfold._compiler.emit import callouts, variables
from tenfold._compiler.emit.state import Emitter, Frame, Restart, Stop, expression
from tenfold._compiler.emit.values import (
    Array,
    Compound,
    Constant,
    Number,
    Object,
    Union,
    Unsupported,
    Value,
    Watched,
)
from tenfold._compiler.emit.watches import MISSING, class_attribute, is_identified
from tenfold._compiler.native import layout

_CELL_CONTENTS = layout.PYTHON["ob_value"]
_PLAIN_ACCESS = [
    vars(cls).get(name) for cls in (object, SimpleNamespace) for name in ("__getattribute__", "__setattr__")
]


def watched_value(e: Emitter, number: int) -> Value:
    watch = e.watches[number]
    if is_identified(watch.sample):
        watch.is_pinned = True
        return Constant(watch.sample)
    kind = kinds.kind_of(watch.sample)
    if kind == kinds.OBJECT:
        e.watches.class_of(number)
        return Watched(number)
    if number not in e.watched:
        watch.tag = kinds.tag_of(kind)
        with e.at_entry():
            e.watched[number] = value = variables.read(e, watch_slot(e, number), kind)
        if isinstance(value, Object):
            value.samples = e.knowledge.borrow([watch.sample])
    return e.watched[number]


def as_number(e: Emitter, value: Value) -> Value:
    """A watched NaN, such as `np.nan`, where its identity does not matter."""
    if isinstance(value, Watched) and type(e.watches[value.number].sample) is float:
        return Number(float, [e.f.load(variables.address_of(e, value), layout.PYTHON["ob_value"], "double")])
    return value


def watch_slot(e: Emitter, number: int) -> str:
    return e.f.add(e.field(e.run, "watch_slots"), layout.SLOT_BYTES * number)


def _key_word(e: Emitter, key: Any) -> str:
    return str(key) if type(key) is int else e.draft.module.object(key)


def outside(e: Emitter, how: int, parent: int, key: Any, name: str) -> Value:
    sample = e.watches.look(how, parent, key)
    if name not in e.knowledge.volatile:
        number = e.watches.add(how, parent, key, sample, name)
        if sample is MISSING:
            raise Stop(f"`{name}` has no value yet")
        return watched_value(e, number)
    e.hold_gil()
    address = e.call("fetch", how, variables.address_of(e, Watched(parent)), _key_word(e, key))
    e.check(e.f.test("ne", address, layout.ABSENT), f"`{name}` has no value yet", is_demotable=False)
    return callouts.receive(e, (e.frame.node, name), address, [] if sample is MISSING else [sample])


def _publish(e: Emitter, how: int, parent: int, key: Any, name: str, value: Value) -> None:
    if name not in e.knowledge.volatile:
        e.knowledge.volatile.add(name)
        raise Restart
    callouts.require_effects(e)
    slot = variables.lend(e, [value])
    e.check_risks()
    e.call("publish", e.run, how, variables.address_of(e, Watched(parent)), _key_word(e, key), slot)


def owner_of(e: Emitter, name: str) -> Frame:
    frame = e.frame
    while frame.own_names is not None and name not in frame.own_names:
        assert frame.parent is not None
        frame = frame.parent
    return frame


def _cell(e: Emitter, frame: Frame, name: str) -> int | None:
    """The watch of the cell that holds a variable, if it has one."""
    source, watches = frame.source, e.watches
    if name in source.shared:
        return e.knowledge.cells[name]
    if name not in source.code.co_freevars:
        return None
    closure = watches.getter(frame.scope.function, "PyFunction_GetClosure", "__closure__")
    position = source.code.co_freevars.index(name)
    return watches.add(layout.ITEM, closure, position, watches[closure].sample[position])


def _globals(e: Emitter, frame: Frame) -> int:
    return e.watches.fixed(e.watches[frame.scope.function].sample.__globals__)


def is_local(frame: Frame, name: str) -> bool:
    return frame.own_names is not None or (name in frame.source.variables and name not in frame.source.shared)


def key_of(e: Emitter, frame: Frame, name: Any) -> Hashable:
    key = (frame.key, name)
    frame.scope.slots[name] = variables.slot_of(e, key)
    return key


def read(e: Emitter, name: str) -> Value:
    frame = owner_of(e, name)
    if name in frame.fixed:
        found = frame.fixed[name]
        return found() if callable(found) else found
    if is_local(frame, name):
        value = variables.load(e, (frame.key, name), name)
        if isinstance(value, Object):
            value.samples = frame.samples.get(name, [])
        return value
    if (cell := _cell(e, frame, name)) is not None:
        return outside(e, layout.FIELD, cell, _CELL_CONTENTS, name)
    return outside(e, layout.GLOBAL, _globals(e, frame), name, name)


@expression(ast.Name)
def _name(e: Emitter, node: ast.Name) -> Value:
    value = read(e, node.id)
    # No later part of this statement may assign to the name.
    is_steady = node.id not in e.knowledge.volatile and node.id not in e.frame.source.named_in_expressions
    return dataclasses.replace(value, is_named=True) if isinstance(value, Array | Object) and is_steady else value


def assign(e: Emitter, pairs: list[tuple[str, Value]]) -> None:
    """Several names must all be local."""
    pairs = [(each, escape(e, item)) for each, item in pairs]
    frame, (name, value) = e.frame, pairs[0]
    if all([is_local(frame, each) for each, _ in pairs]):
        frame.samples.update({each: item.samples for each, item in pairs if isinstance(item, Object) and item.samples})
        return variables.assign(e, [(key_of(e, frame, each), item) for each, item in pairs])
    if len(pairs) > 1:
        raise Stop("it assigns to variables that a closure shares")
    if (cell := _cell(e, frame, name)) is not None:
        _publish(e, layout.FIELD, cell, _CELL_CONTENTS, name, value)
    else:
        _publish(e, layout.GLOBAL, _globals(e, frame), name, name, value)


def escape(e: Emitter, value: Value) -> Value:
    """A list display becomes a real list once something else may refer to it."""

    def has_list(each: Value) -> bool:
        if isinstance(each, Union):
            return any(map(has_list, each.choices))
        return isinstance(each, Compound) and (each.maker is list or any(map(has_list, each.items)))

    def real(each: Value) -> Value:
        if not isinstance(each, Compound) or not has_list(each):
            return each
        if each.maker is not list:
            return Compound(each.maker, [escape(e, item) for item in each.items])
        source, slot, e.has_temporaries = variables.lend(e, [each]), e.scratch_slot(), True
        e.call("make_object", e.run, e.slot(slot), source)
        return variables.read(e, e.slot(slot), kinds.LIST)

    if not has_list(value):
        return value
    return real(value) if isinstance(value, Compound) else variables.split(e, [value], real)


def _is_descriptor(member: Any) -> bool:
    return any([hasattr(type(member), name) for name in ("__get__", "__set__", "__delete__")])


def _lookup(e: Emitter, cls: type, name: str) -> Any:
    found = class_attribute(cls, name)
    number = e.watches.add(layout.CLASS, e.watches.fixed(cls), name, found, name)
    if _is_descriptor(found):
        e.watches[number].is_pinned = True
    return found


def _instance_class(e: Emitter, owner: Watched, access: str) -> type:
    cls = e.watches.class_of(owner.number)
    if not any([_lookup(e, cls, access) is plain for plain in _PLAIN_ACCESS]):
        raise Unsupported
    return cls


def function_value(e: Emitter, function: FunctionType) -> Watched:
    return Watched(e.watches.fixed(function))


def bound(e: Emitter, member: Any, owner: Value, cls: type) -> Value:
    """What a member of a class gives when it is looked up."""
    function = getattr(member, "__func__", None) if type(member) in (staticmethod, classmethod) else member
    if type(function) is not FunctionType:
        raise Unsupported
    if type(member) is staticmethod or (type(member) is FunctionType and isinstance(owner, Constant)):
        return function_value(e, function)
    return Compound(MethodType, [function_value(e, function), Constant(cls) if type(member) is classmethod else owner])


def attribute(e: Emitter, owner: Constant | Watched, name: str) -> Value:
    """Of a module, a class or an instance. A property is returned as it is."""
    watches = e.watches
    if isinstance(owner, Constant) and type(owner.value) is ModuleType:
        if name not in vars(owner.value) or name.startswith("__"):
            raise Unsupported
        return outside(e, layout.KEY, watches.fixed(vars(owner.value)), name, name)
    if isinstance(owner, Constant):
        if type(cls := owner.value) is not type or name.startswith("__"):
            raise Unsupported
    else:
        cls = _instance_class(e, owner, "__getattribute__")
    member = _lookup(e, cls, name)
    if isinstance(owner, Watched):
        if type(member) is property:
            return Constant(member)
        if hasattr(type(member), "__set__") or hasattr(type(member), "__delete__"):
            raise Unsupported
        if cls.__dictoffset__:
            if watches.look(layout.INSTANCE, owner.number, name) is not MISSING:
                return outside(e, layout.INSTANCE, owner.number, name, name)
            if name in e.knowledge.volatile:
                raise Unsupported
            watches.add(layout.INSTANCE, owner.number, name, MISSING, name)
    if member is MISSING:
        raise Unsupported
    if hasattr(type(member), "__get__"):
        return bound(e, member, owner, cls)
    return outside(e, layout.CLASS, watches.fixed(cls), name, name)


def set_attribute(e: Emitter, owner: Value, name: str, value: Value) -> None:
    if not isinstance(owner, Watched):
        raise Unsupported
    cls = _instance_class(e, owner, "__setattr__")
    if not cls.__dictoffset__ or _is_descriptor(_lookup(e, cls, name)):
        raise Unsupported
    _publish(e, layout.INSTANCE, owner.number, name, name, value)

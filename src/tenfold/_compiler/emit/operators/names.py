"""Reading and assigning names and attributes: locals, globals, cells, and the attributes of watched objects."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Hashable
from types import FunctionType, MethodType
from typing import Any

from tenfold._compiler.emit.core import callouts, variables
from tenfold._compiler.emit.core.state import Emitter, Frame, Stop, expression
from tenfold._compiler.emit.core.values import ArrayValue, Compound, Constant, Number, Object, Outside, Union, Value
from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.kinds import MISSING, is_identified
from tenfold._compiler.native import layout, linking

_CELL_CONTENTS = layout.PYTHON["ob_value"]


def watched_value(e: Emitter, number: int) -> Value:
    """The value of a watch. This also sets what the watch guards: its object's identity, class or tag."""
    watch = e.watches[number]
    if is_identified(watch.sample):
        watch.is_pinned = True
        return Constant(watch.sample)
    kind = kinds.kind_of(watch.sample)
    if kind == kinds.OBJECT:
        e.watches.class_of(number)
        return Outside(number)
    if number not in e.watched:
        watch.tag = kinds.tag_of(kind)
        with e.at_entry():
            e.watched[number] = value = e.borrow(variables.read(e, watch_slot(e, number), kind), number)
        if isinstance(value, Object):
            value.samples = e.knowledge.hold_samples([watch.sample])
        elif isinstance(value, Number):
            value.origin = number
    return e.watched[number]


def as_number(e: Emitter, value: Value) -> Value:
    """Read a watched NaN, such as `np.nan`, as a number, for uses in which its identity does not matter."""
    if isinstance(value, Outside) and type(e.watches[value.number].sample) is float:
        return Number(float, [e.f.load(variables.address_of(e, value), layout.PYTHON["ob_value"], "double")])
    return value


def watch_slot(e: Emitter, number: int) -> str:
    return e.f.add(e.field(e.run, "watch_slots"), layout.SLOT_BYTES * number)


def _key_word(e: Emitter, key: Any) -> str:
    return str(key) if type(key) is int else e.draft.module.object(key)


def outside(e: Emitter, how: int, parent: int, key: Any, name: str) -> Value:
    """Read a global, a cell or an attribute: through a watch, or afresh if its name is volatile."""
    sample = e.watches.look(how, parent, key)
    if name not in e.knowledge.volatile:
        e.knowledge.steady.add(name)
        number = e.watches.add(how, parent, key, sample, name)
        if sample is MISSING:
            raise Stop(f"`{name}` has no value yet")
        return watched_value(e, number)
    return _fetch(e, how, variables.address_of(e, Outside(parent)), key, name, [] if sample is MISSING else [sample])


def _fetch(e: Emitter, how: int, parent: str, key: Any, name: str, samples: list[Any]) -> Value:
    e.hold_gil()
    address = e.call("fetch", how, parent, _key_word(e, key))
    e.check(e.f.test("ne", address, layout.ABSENT), f"`{name}` has no value yet", is_demotable=False)
    node = e.frame.node
    is_own = name in (getattr(node, "id", None), getattr(node, "attr", None))
    return callouts.receive(e, node if is_own else (node, name), address, samples)


def publish(e: Emitter, how: int, parent: str, key: Any, value: Value) -> None:
    """Store a value where Python code can see it: in a global or a cell."""
    callouts.require_effects(e)
    slot = variables.lend(e, [value])
    e.check_risks()
    e.call("publish", e.run, how, parent, _key_word(e, key), slot)


def owner_of(e: Emitter, name: str) -> Frame:
    """The frame that a name belongs to. A comprehension shares the names of the frames around it."""
    frame = e.frame
    while frame.own_names is not None and name not in frame.own_names:
        assert frame.parent is not None
        frame = frame.parent
    return frame


def _cell(e: Emitter, frame: Frame, name: str) -> str | None:
    """The address of the cell that holds a variable, if it has one."""
    if name not in frame.source.shared and name not in frame.source.code.co_freevars:
        return None
    if frame.function is None:
        return variables.address_of(e, Outside(_watched_cell(e, frame, name)))
    e.hold_gil()
    getter = e.draft.module.address(linking.python_address("PyFunction_GetClosure"))
    position = frame.source.code.co_freevars.index(name)
    return e.field(e.f.call_address(getter, frame.function.address), "tuple_items", position)


def _watched_cell(e: Emitter, frame: Frame, name: str) -> int:
    source, watches = frame.source, e.watches
    if name in source.shared:
        return e.knowledge.cells[name]
    closure = watches.getter(frame.scope.function, "PyFunction_GetClosure", "__closure__")
    position = source.code.co_freevars.index(name)
    return watches.add(layout.ITEM, closure, position, watches[closure].sample[position])


def _globals(e: Emitter, frame: Frame) -> int:
    return e.watches.fixed(e.watches[frame.scope.function].sample.__globals__)


def is_local(frame: Frame, name: str) -> bool:
    return frame.own_names is not None or (name in frame.source.variables and name not in frame.source.shared)


def key_of(e: Emitter, frame: Frame, name: Any) -> Hashable:
    """The key of a frame's variable. This also gives it a slot, and records that for exits."""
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
    if name not in frame.source.shared and name not in frame.source.code.co_freevars:
        return outside(e, layout.GLOBAL, _globals(e, frame), name, name)
    if frame.function is None:
        return outside(e, layout.FIELD, _watched_cell(e, frame, name), _CELL_CONTENTS, name)
    return _fetch(e, layout.FIELD, str(_cell(e, frame, name)), _CELL_CONTENTS, name, [])


@expression(ast.Name)
def _name(e: Emitter, node: ast.Name) -> Value:
    value = read(e, node.id)
    # The name keeps its value alive only if no later part of this statement can assign to it.
    is_changing = node.id in e.knowledge.volatile and not is_local(owner_of(e, node.id), node.id)
    is_steady = not is_changing and node.id not in e.frame.source.named_in_expressions
    return dataclasses.replace(value, is_named=True) if isinstance(value, ArrayValue | Object) and is_steady else value


def assign(e: Emitter, pairs: list[tuple[str, Value]]) -> None:
    frame, pairs = e.frame, [(name, escape(e, value)) for name, value in pairs]
    own = [(name, value) for name, value in pairs if is_local(frame, name)]
    if len(own) < len(pairs):  # nothing may exit after the first store
        pairs = [(name, variables.stable(e, value)) for name, value in pairs]
        own = [(name, value) for name, value in pairs if is_local(frame, name)]
    for name, value in [(name, value) for name, value in pairs if not is_local(frame, name)]:
        e.knowledge.volatile.add(name)
        if (cell := _cell(e, frame, name)) is not None:
            publish(e, layout.FIELD, cell, _CELL_CONTENTS, value)
        else:
            publish(e, layout.GLOBAL, variables.address_of(e, Outside(_globals(e, frame))), name, value)
    frame.samples.update({name: value.samples for name, value in own if isinstance(value, Object) and value.samples})
    variables.assign(e, [(key_of(e, frame, name), value) for name, value in own])


def escape(e: Emitter, value: Value) -> Value:
    """Turn the displays in a value into real lists and dicts, because something else may now refer to them."""

    def has_display(each: Value) -> bool:
        if isinstance(each, Union):
            return any(map(has_display, each.choices))
        return isinstance(each, Compound) and (each.maker in (list, dict) or any(map(has_display, each.items)))

    def real(each: Value) -> Value:
        if not isinstance(each, Compound) or not has_display(each):
            return each
        if each.maker not in (list, dict):
            return Compound(each.maker, [escape(e, item) for item in each.items])
        source, slot, e.has_temporaries = variables.lend(e, [each]), e.scratch_slot(), True
        e.call("make_object", e.run, e.slot(slot), source)
        return variables.read(e, e.slot(slot), kinds.LIST if each.maker is list else kinds.ObjectKind(dict))

    if not has_display(value):
        return value
    return real(value) if isinstance(value, Compound) else variables.split(e, [value], real)


def function_value(e: Emitter, function: FunctionType) -> Outside:
    return Outside(e.watches.fixed(function))


def method_value(e: Emitter, function: FunctionType, owner: Value) -> Compound:
    return Compound(MethodType, [function_value(e, function), owner])

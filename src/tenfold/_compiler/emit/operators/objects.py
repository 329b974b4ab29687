"""Instances of the user's classes: their attributes, constructors and operators.

A watched object's attributes are watches too. Any other object is known only by its class, which each use checks, and
its attributes are read as the region runs.
"""

from __future__ import annotations

import ast
import inspect
from abc import ABCMeta
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tenfold._compiler.emit.core import callouts, variables
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    ArrayValue,
    Compound,
    Constant,
    Lazy,
    Number,
    Object,
    Outside,
    Unsupported,
    Value,
    known,
    literal,
)
from tenfold._compiler.emit.operators import names, table
from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.kinds import MISSING, class_attribute, is_descriptor
from tenfold._compiler.frontend.source import Unreadable, source_of
from tenfold._compiler.native import instances, layout

_PLAIN_ACCESS = [
    vars(cls).get(name) for cls in (object, SimpleNamespace, tuple) for name in ("__getattribute__", "__setattr__")
]
_SPECIAL_NAMES = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv"},
    **{"remainder": "mod", "power": "pow", "matmul": "matmul", "negative": "neg", "positive": "pos"},
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
}


def is_instance(value: Value) -> bool:
    return isinstance(value, Outside) or (isinstance(value, Object) and isinstance(value.exact, kinds.InstanceKind))


def class_of(e: Emitter, value: Value) -> type:
    """A value's class. Where that could change, this adds a watch or a check."""
    if isinstance(value, Outside):
        return e.watches.class_of(value.number)
    if isinstance(value, Object) and isinstance(value.exact, kinds.InstanceKind):
        is_same = e.f.test("eq", e.field(value.address, "ob_type"), e.draft.module.object(value.exact.cls))
        e.check(is_same, "an object has changed its class")
        return value.exact.cls
    if isinstance(value, ArrayValue | Lazy):
        variables.stable(e, value)  # computing it may raise a floating-point error
        return np.ndarray
    if isinstance(value, Number | Object) and value.cls:
        return value.cls
    if isinstance(value, Object) and isinstance(value.exact, kinds.FunctionKind):
        return FunctionType
    if isinstance(value, Compound) and value.maker in (None, list, range, slice):
        variables.stable(e, value)
        return value.maker or tuple
    if isinstance(value, Constant) and not isinstance(value.value, type | ModuleType):
        return type(value.value)
    raise Unsupported


def lookup(e: Emitter, cls: type, name: str) -> Any:
    """Find a class's attribute, or MISSING, and watch it."""
    found = class_attribute(cls, name)
    number = e.watches.add(layout.CLASS, e.watches.fixed(cls), name, found, name, pin=is_descriptor(found))
    if not e.watches[number].is_pinned:  # its value may change, but not to a descriptor
        kind = e.watches.class_of(number)
        for method in ("__get__", "__set__", "__delete__") if kinds.is_users_class(kind) else ():
            e.watches.add(layout.CLASS, e.watches.fixed(kind), method, class_attribute(kind, method), method, pin=True)
    return found


def _order_of(e: Emitter, cls: type) -> tuple[type, ...]:
    """A class's method resolution order, which is guarded from now on."""
    e.watches.add(layout.FIELD, e.watches.fixed(cls), layout.PYTHON["type_order"], cls.__mro__, "__mro__", pin=True)
    return cls.__mro__


def _plain_class(e: Emitter, owner: Value, access: str) -> type:
    """An object's class, which must not override `access`: `__getattribute__` or `__setattr__`."""
    cls = class_of(e, owner)
    if not any([lookup(e, cls, access) is plain for plain in _PLAIN_ACCESS]):
        raise Unsupported
    return cls


def _is_field(member: Any) -> bool:
    """Whether a descriptor only reads a field of `__slots__` or of a named tuple."""
    is_slot = type(member) is MemberDescriptorType
    return "__slots__" in vars(member.__objclass__) if is_slot else type(member) in kinds.FIELDS


def bound(e: Emitter, member: Any, owner: Value, cls: type) -> Value:
    """What looking up a function, a static method or a class method on `owner` gives."""
    function = getattr(member, "__func__", None) if type(member) in (staticmethod, classmethod) else member
    if type(function) is not FunctionType:
        raise Unsupported
    if type(member) is staticmethod or (type(member) is FunctionType and isinstance(owner, Constant)):
        return names.function_value(e, function)
    return names.method_value(e, function, Constant(cls) if type(member) is classmethod else owner)


def attribute(e: Emitter, owner: Value, name: str) -> Value:
    """Read an attribute of a module, a class, an instance or `super()`. A property is given back uncalled."""
    if isinstance(owner, Compound):
        return _inherited(e, owner, name)
    if not isinstance(owner, Constant):
        return _of_instance(e, owner, name)
    holder, watches = owner.value, e.watches
    if type(holder) is ModuleType and name in vars(holder) and not name.startswith("__"):
        return names.outside(e, layout.KEY, watches.fixed(vars(holder)), name, name)
    if type(holder) not in (type, ABCMeta) or (name.startswith("__") and name != "__init__"):
        raise Unsupported
    if (member := lookup(e, holder, name)) is MISSING:
        raise Unsupported
    if is_descriptor(member):
        return bound(e, member, owner, holder)
    return names.outside(e, layout.CLASS, watches.fixed(holder), name, name)


def _of_instance(e: Emitter, owner: Value, name: str) -> Value:
    cls, watches = _plain_class(e, owner, "__getattribute__"), e.watches
    if type(member := lookup(e, cls, name)) is property:
        return Constant(member)
    if name == "__class__" and member is vars(object)[name]:
        return Constant(cls)
    is_method = type(member) in (FunctionType, staticmethod, classmethod)
    if is_descriptor(member) and not is_method and not _is_field(member):
        raise Unsupported
    if isinstance(owner, Outside) and name not in e.knowledge.volatile and not _is_field(member):
        if cls.__dictoffset__:
            if watches.look(layout.INSTANCE, owner.number, name) is not MISSING:
                return names.outside(e, layout.INSTANCE, owner.number, name, name)
            e.knowledge.steady.add(name)
            watches.add(layout.INSTANCE, owner.number, name, MISSING, name)
        if is_method:
            return bound(e, member, owner, cls)
        if member is not MISSING:
            return names.outside(e, layout.CLASS, watches.fixed(cls), name, name)
    if is_method:
        return _unhidden(e, bound(e, member, owner, cls), owner, cls, name)
    samples = [watches[owner.number].sample] if isinstance(owner, Outside) else getattr(owner, "samples", [])
    place = instances.place_of(cls, name, member)
    e.hold_gil()
    e.gain(0.3 if place else -0.3)  # a look-up is a loss, since the interpreter caches its own
    found = e.call("get_attribute", variables.address_of(e, owner), e.draft.module.object(name), place)
    e.check(e.f.test("ne", found, 0), f"`{name}` has no value yet")
    if not (seen := e.frame.source.seen).get(e.frame.node):
        seen[e.frame.node] = {*kinds.attribute_kinds(cls).get(name, ())}
    return callouts.receive(e, e.frame.node, found, kinds.own_attribute(samples, name))


def _unhidden(e: Emitter, method: Value, owner: Value, cls: type, name: str) -> Value:
    """Give back a method of an instance's class, and check that no attribute of the instance has its name."""
    if not cls.__dictoffset__:
        return method
    shared = instances.shared_names(cls)
    count = -1 if shared is None or name in shared else len(shared)
    function, *first = method.items if isinstance(method, Compound) else [method]
    address, *wanted = [variables.address_of(e, each) for each in (owner, function, *first)]
    e.hold_gil()
    e.gain(-1 if count < 0 else 0)
    is_found = e.call("has_method", address, e.draft.module.object(name), count, *[*wanted, "0"][:2])
    e.check(e.f.test("ne", is_found, 0), "an attribute hides a method")
    return method


def set_attribute(e: Emitter, owner: Value, name: str, value: Value) -> None:
    if not is_instance(owner):
        raise Unsupported
    cls = _plain_class(e, owner, "__setattr__")
    member = lookup(e, cls, name)
    is_slot = type(member) is MemberDescriptorType and _is_field(member)
    if not is_slot and (not cls.__dictoffset__ or is_descriptor(member)):
        raise Unsupported
    if not getattr(owner, "is_new", False):
        e.knowledge.volatile.add(name)  # the object may be a watched one
    callouts.require_effects(e)
    place, slot = instances.place_of(cls, name, member), variables.lend(e, [value])
    e.gain(0.3 if place and isinstance(value, Number) and not getattr(owner, "is_new", False) else -0.5)
    e.check_risks()
    e.call("set_attribute", e.run, variables.address_of(e, owner), e.draft.module.object(name), place, slot)


@table.function(super)
def _super(e: Emitter, cls: Value, owner: Value, /) -> Value:
    if not is_instance(owner) or not any([known(cls) is each for each in _order_of(e, class_of(e, owner))[:-1]]):
        raise Unsupported
    return Compound(super, [cls, owner])


def _inherited(e: Emitter, proxy: Compound, name: str) -> Value:
    """Read a method through `super()`."""
    if proxy.maker is not super:
        raise Unsupported
    owner = proxy.items[1]
    order = _order_of(e, cls := class_of(e, owner))
    later = order[order.index(known(proxy.items[0])) + 1 :]
    if _order_of(e, later[0]) != later:
        raise Unsupported
    return bound(e, lookup(e, later[0], name), owner, cls)


def special_method(e: Emitter, owner: Value, name: str) -> Value:
    """An instance's bound special method. Python looks these up in the class, and never in the instance."""
    if not is_instance(owner) or type(member := lookup(e, class_of(e, owner), name)) is not FunctionType:
        raise Unsupported
    return names.method_value(e, member, owner)


def allocate(e: Emitter, cls: Any) -> Object:
    """Make a new instance. The class must do nothing else before it calls `__init__`."""
    if not kinds.is_users_class(cls) or inspect.isabstract(cls):
        raise Unsupported
    if lookup(e, cls, "__new__") is not vars(object)["__new__"] or lookup(e, cls, "__del__") is not MISSING:
        raise Unsupported
    e.watches.add(layout.CLASS, e.watches.fixed(cls), "__new__", None, pin=True)
    header = e.make("new_instance", e.draft.module.object(cls))
    e.gain(2)
    return Object(None, header, e.field(header, "object"), exact=kinds.InstanceKind(cls), is_new=True)


def _is_never_declined(function: Any) -> bool:
    """Whether an operator method's source shows that it never returns NotImplemented."""

    def is_proper(node: ast.expr | None) -> bool:
        match node:
            case ast.Call(ast.Name(name)):
                return name not in source.variables and isinstance(function.__globals__.get(name), type)
            case ast.Call(ast.Call(ast.Name("type")) | ast.Attribute(_, "__class__")):
                return True
            case ast.Name(name):
                stores = [each for each in nodes if isinstance(each, ast.Name) and each.id == name]
                writers = [source.parents[each] for each in stores if type(each.ctx) is ast.Store]
                are_proper = [
                    type(x) is ast.Assign and type(x.value) is ast.Call and is_proper(x.value) for x in writers
                ]
                return all(are_proper) and (
                    name == source.parameters[0] or name in {*source.variables} - {*source.parameters}
                )
        return isinstance(node, ast.BinOp | ast.UnaryOp | ast.Constant | ast.Tuple)

    try:
        source = source_of(function)
    except Unreadable:
        return False
    nodes = source.nodes_in[None]
    results = [each.value for each in nodes if isinstance(each, ast.Return)]
    return bool(source.parameters) and all(map(is_proper, results))


def operator(
    e: Emitter, name: str, operands: tuple[Value, ...], is_in_place: bool = False
) -> tuple[Value, list[Value]]:
    """The method of a user's class that Python would call for an operator, and the arguments to give it."""
    if name not in _SPECIAL_NAMES:
        raise Unsupported
    stem, (first, *others) = _SPECIAL_NAMES[name], operands
    if isinstance(first, Number) and first.is_python:
        stem, first, others = f"r{stem}", others[0], [first]
    elif not is_instance(first):
        raise Unsupported
    elif is_in_place and lookup(e, class_of(e, first), f"__i{stem}__") is not MISSING:
        stem = f"i{stem}"
    elif others and class_of(e, first) in _order_of(e, class_of(e, others[0]))[1:]:  # Python tries a subclass first
        raise Unsupported
    method = special_method(e, first, f"__{stem}__")
    if others and not _is_never_declined(class_attribute(class_of(e, first), f"__{stem}__")):
        raise Unsupported
    return method, others


def is_always_true(e: Emitter, value: Value) -> bool:
    cls = class_of(e, value)
    return all([lookup(e, cls, name) is MISSING for name in ("__bool__", "__len__")])


@table.function(type)
def _type(e: Emitter, x: Value, /) -> Value:
    return Constant(class_of(e, x))


@table.function(isinstance)
def _is_instance_of(e: Emitter, x: Value, classes: Value, /) -> Value:
    wanted, cls = known(classes), class_of(e, x)
    wanted = wanted if type(wanted) is tuple else (wanted,)
    if (
        is_instance(x)
        and lookup(e, _plain_class(e, x, "__getattribute__"), "__class__") is not vars(object)["__class__"]
    ):
        raise Unsupported
    order = _order_of(e, cls) if is_instance(x) else cls.__mro__
    for each in wanted:
        if each is cls or (type(each) is type and each in order):
            return literal(True)
        if type(each) is not type:  # any class may be registered with an abstract one
            raise Unsupported
    return literal(False)


@table.function(np.isscalar)
def _is_scalar(e: Emitter, x: Value, /) -> Value:
    if (cls := class_of(e, x)) not in (*kinds.NUMBERS, np.ndarray, list, tuple, type(None)):
        raise Unsupported
    return literal(cls in kinds.NUMBERS)

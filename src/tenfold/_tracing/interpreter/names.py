"""Variables, globals, cells and the attributes of objects."""

from __future__ import annotations

import builtins
import inspect
import random
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tenfold._compiler import HEAP_TYPE
from tenfold._compiler.cursors import UNBOUND
from tenfold._compiler.tiers.resuming import contents
from tenfold._tracing import containers, postponed
from tenfold._tracing.reading import take
from tenfold._tracing.state import Effect, Frame, Recorder
from tenfold._tracing.values import ABSENT, BoundFunction, Break, MadeObject, Raises, Ref, Super, Untraceable, class_of

# The builtin ways to get and set an attribute, which run no code of the user's.
_PLAIN = [
    vars(cls).get(name) for cls in (object, tuple, SimpleNamespace) for name in ("__getattribute__", "__setattr__")
]


def fixed(r: Recorder, value: Any) -> Ref:
    """A `Ref` to an object that is the same at each replay, although its contents may not be."""
    found = r.objects.setdefault(id(value), Ref(value, r.script.constant(value)))
    assert isinstance(found, Ref)
    return found


def part(r: Recorder, owner: Any, name: str) -> Any:
    """Read an attribute that needs no look-up, since it cannot be assigned or only a builtin class has it."""
    ref = owner if isinstance(owner, Ref) else fixed(r, owner)
    return take(r, f"{ref.register}.{name}", getattr(ref.value, name))


# Variables


def _owner(frame: Frame, name: str) -> Frame:
    while name not in frame.own and frame.parent is not None:
        frame = frame.parent
    return frame


def _cell(r: Recorder, frame: Frame, name: str) -> Any:
    """The cell that holds a variable, if other functions can reach it."""
    if name in frame.cells and name in frame.source.shared:
        cell, at = frame.cells[name]
        return take(r, f"given[{at}]", cell)
    if name in frame.own or name not in (free := frame.source.code.co_freevars):
        return None
    return containers.get_item(r, part(r, frame.function, "__closure__"), free.index(name))


def _contents(r: Recorder, text: str, cell: CellType, is_varying: bool = False) -> Any:
    if (value := contents(cell)) is UNBOUND:
        return ABSENT
    if type(value) is postponed.Postponed:
        return postponed.resume(r, text, value)
    return take(r, text, value, is_varying)


def read(r: Recorder, name: str) -> Any:
    frame = _owner(r.frame, name)
    if (cell := _cell(r, frame, name)) is not None:
        address = id(cell.value), None
        value = r.stores[address] if address in r.stores else _contents(r, f"{cell.register}.cell_contents", cell.value)
    elif name in frame.variables or name not in frame.cells:
        value = frame.variables.get(name, ABSENT) if name in frame.own else _global(r, frame.globals, name)
    else:
        cell, at = frame.cells[name]
        value = _contents(r, f"given[{at}].cell_contents", cell, name in frame.varying)
        if value is not ABSENT and type(cell.cell_contents) is postponed.Postponed:
            frame.variables[name] = value  # the recorded code may write to it
    if value is ABSENT:
        raise Raises(f"`{name}` has no value")
    return value


def _global(r: Recorder, variables: dict[str, Any], name: str) -> Any:
    if type(variables) is not dict:
        raise Break("its globals are not a dict")
    found = containers.look_up(r, fixed(r, variables), name)
    return containers.look_up(r, fixed(r, vars(builtins)), name) if found is ABSENT else found


def write(r: Recorder, name: str, value: Any) -> None:
    frame = _owner(r.frame, name)
    if (cell := _cell(r, frame, name)) is not None:
        containers.store(r, cell, None, value, f"{cell.register}.cell_contents")
    elif name not in frame.own:
        containers.set_item(r, fixed(r, frame.globals), name, value)
    else:
        is_callers = name in frame.source.parameters and name not in frame.varying
        if name in frame.cells and name not in frame.variables and not is_callers:
            _let_go(r, contents(frame.cells[name][0]))
        frame.variables[name] = value


def _let_go(r: Recorder, old: Any) -> None:
    """Stop counting an array that is being replaced. NumPy would probably free it, though a trace holds it."""
    r.held[0] -= old.nbytes if type(old) is np.ndarray else 0


def delete(r: Recorder, name: str) -> None:
    read(r, name)
    frame = _owner(r.frame, name)
    if name not in frame.own or _cell(r, frame, name) is not None:
        raise Break("it deletes a variable that other functions can see")
    frame.variables[name] = ABSENT


# Attributes


def _member(classes: Any, name: str) -> Any:
    return next((vars(cls)[name] for cls in classes if name in vars(cls)), ABSENT)


def find(cls: type, name: str, after: type | None = None) -> Any:
    """A class's member, or ABSENT. With `after`, only the bases after that class are searched, as by `super`."""
    return _member(cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__, name)


def class_member(r: Recorder, cls: type, name: str, after: type | None = None) -> Any:
    """Like `find`, with a guard that the class keeps that very member."""
    member, constant = find(cls, name, after), r.script.constant
    if name in r.class_stores:
        raise Break(f"it reads `{name}` after assigning it in a class")
    if type(member) in (FunctionType, property) and after is None:
        r.script.require(f"{r.script.attribute(constant(cls), name)} is {constant(member)}")
    else:
        r.script.require(
            f"{constant(find)}({constant(cls)}, {constant(name)}, {constant(after)}) is {constant(member)}"
        )
    return member


def _is_descriptor(member: Any) -> bool:
    return any([hasattr(type(member), name) for name in ("__get__", "__set__", "__delete__")])


def bind(r: Recorder, member: Any, owner: Any, cls: type) -> Any:
    """What a class's member gives when it is looked up. `owner` is None for the class itself."""
    if type(member) is staticmethod:
        return member.__func__
    if type(member) is classmethod:
        return BoundFunction(member.__func__, cls)
    if type(member) is FunctionType or hasattr(type(member), "_is_skeleton"):
        return member if owner is None else BoundFunction(member, owner)
    if type(member) is property and owner is not None and type(member.fget) is FunctionType:
        return r.call(member.fget, [owner], {})
    if cls.__module__.startswith("numpy.random") or issubclass(cls, random.Random):
        raise Untraceable(f"{r.location} draws random numbers")
    raise Break(f"it uses a {type(member).__name__}")


def _require_plain(cls: type, access: str) -> None:
    if not any([find(cls, access) is plain for plain in _PLAIN]):
        raise Break(f"{cls.__name__} has its own `{access}`")


def _of_class(r: Recorder, cls: type, name: str, owner: Any) -> Any:
    if (id(cls), name) in r.stores:
        return r.stores[id(cls), name]
    if (member := find(cls, name)) is ABSENT or _is_descriptor(member) or name in r.class_stores:
        return ABSENT if class_member(r, cls, name) is ABSENT else bind(r, member, owner, cls)
    return take(r, r.script.attribute(r.script.constant(cls), name), member)


def attribute(r: Recorder, owner: Any, name: str) -> Any:
    """An attribute of a module, a class or an instance, or ABSENT if there is none."""
    if isinstance(owner, Super):
        cls = owner.owner if isinstance(owner.owner, type) else class_of(owner.owner)
        member = class_member(r, cls, name, owner.cls)
        return member if member is object.__init__ else bind(r, member, owner.owner, cls)
    if name == "__class__":
        return class_of(owner)
    if type(owner) is ModuleType:
        if (found := containers.look_up(r, fixed(r, vars(owner)), name)) is ABSENT:
            raise Break(f"`{name}` is not yet in its module")
        return found
    if isinstance(owner, type):
        if find(type(owner), name) is not ABSENT or hasattr(type(owner), "__getattr__"):
            raise Break(f"it reads a class's `{name}`")
        return _of_class(r, owner, name, None)
    if not isinstance(owner, Ref | MadeObject):
        if type(owner) is not FunctionType:
            raise Break(f"it reads an attribute of a {type(owner).__name__}")
        owner = fixed(r, owner)
    cls = class_of(owner)
    _require_plain(cls, "__getattribute__")
    member = find(cls, name)
    if hasattr(type(member), "__set__") and type(member) is not MemberDescriptorType:
        return _of_class(r, cls, name, owner)
    found = owner.fields.get(name, ABSENT) if isinstance(owner, MadeObject) else _own_attribute(r, owner, name, member)
    if found is ABSENT and type(member) is not MemberDescriptorType:
        found = _of_class(r, cls, name, owner)
    if found is ABSENT and class_member(r, cls, "__getattr__") is not ABSENT:
        raise Break(f"{cls.__name__} has its own `__getattr__`")
    return found


def _own_attribute(r: Recorder, owner: Ref, name: str, member: Any) -> Any:
    if (id(owner.value), name) in r.stores:
        return r.stores[id(owner.value), name]
    text = r.script.attribute(owner.register, name)
    value: Any = ABSENT
    if type(member) is MemberDescriptorType:
        try:
            value = member.__get__(owner.value)
        except AttributeError:
            r.script.require(f"not hasattr({owner.register}, {r.script.constant(name)})")
    elif type(owner.value).__dictoffset__ and (value := vars(owner.value).get(name, ABSENT)) is ABSENT:
        r.script.require(f"{r.script.constant(name)} not in {owner.register}.__dict__")
    if type(value) is MethodType:  # a bound method is not worth guarding by identity
        ref = Ref(value, r.script.let(text))
        r.script.require(f"type({ref.register}) is {r.script.constant(MethodType)}")
        return ref
    return value if value is ABSENT else take(r, text, value)


def set_attribute(r: Recorder, owner: Any, name: str, value: Any) -> None:
    if type(owner) is ModuleType:
        return containers.set_item(r, fixed(r, vars(owner)), name, value)
    if not name.isascii() or not name.isidentifier() or name.startswith("__"):
        raise Break(f"it assigns to `{name}`")
    if type(owner) is type and owner.__flags__ & HEAP_TYPE and name in vars(owner):
        r.class_stores.add(name)
        r.stores[id(owner), name] = value
        r.effects[id(owner), name] = Effect(
            f"setattr({r.script.constant(owner)}, {r.script.constant(name)}, {{}})", (value,)
        )
        return None
    owner = fixed(r, owner) if type(owner) is FunctionType else owner
    if not isinstance(owner, Ref | MadeObject):
        raise Break(f"it assigns to an attribute of a {type(owner).__name__}")
    _require_plain(cls := class_of(owner), "__setattr__")
    member = find(cls, name)
    if type(member) is property and type(member.fset) is FunctionType:
        r.call(class_member(r, cls, name).fset, [owner, value], {})
    elif not (cls.__flags__ & HEAP_TYPE if type(member) is MemberDescriptorType else _has_room(cls, member)):
        raise Break(f"`{name}` is no plain attribute")
    elif isinstance(owner, MadeObject):
        owner.fields[name] = value
    else:
        if (id(owner.value), name) not in r.stores:
            _let_go(r, inspect.getattr_static(owner.value, name, None))
        containers.store(r, owner, name, value, r.script.attribute(owner.register, name))


def _has_room(cls: type, member: Any) -> bool:
    """Whether an assignment goes to the instance's `__dict__`, and not to this member of its class."""
    return bool(cls.__dictoffset__) and not hasattr(type(member), "__set__")

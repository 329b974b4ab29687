"""What the compiler knows of a value before it runs. A number's kind is its class, be it Python's or NumPy's."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import itertools
import os
import random
import sys
from abc import ABCMeta
from collections.abc import Callable
from dataclasses import dataclass
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeAlias

import numpy as np

from tenfold._compiler import HEAP_TYPE, emptied_at_exit, written_code
from tenfold._compiler.cursors import UNBOUND, Marker
from tenfold._compiler.native import layout

Dtype: TypeAlias = np.dtype[Any]

PYTHON_NUMBERS = {bool: layout.BOOL, int: layout.INT, float: layout.FLOAT, complex: layout.COMPLEX}
NUMBERS: dict[Any, Dtype] = {
    **{dtype.type: dtype for dtype in layout.DTYPES},
    **{bool: np.dtype("?"), int: np.dtype("i8"), float: np.dtype("f8"), complex: np.dtype("c16")},
}


@dataclass(frozen=True)
class ArrayKind:
    element: type
    ndim: int


@dataclass(frozen=True)
class ObjectKind:
    cls: type | None  # one of `layout.CONTAINERS`, or None for any object at all


@dataclass(frozen=True)
class InstanceKind:
    """An object of exactly this class. Python code can assign to `__class__`, so each use checks it again."""

    cls: type


@dataclass(frozen=True)
class AxislessKind:
    """An array with no axes. It is held as an object, and its element is read at each use."""

    element: type


class FunctionKind:
    """Any function with this code and these globals, whatever its closure and defaults."""

    def __init__(self, function: FunctionType) -> None:
        self.code, self.globals = written_code(function), function.__globals__

    @functools.cached_property
    def stand_in(self) -> FunctionType:
        return FunctionType(self.code, self.globals, closure=tuple([CellType() for _ in self.code.co_freevars]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FunctionKind) and other.code is self.code and other.globals is self.globals

    def __hash__(self) -> int:
        return id(self.code)

    def __repr__(self) -> str:
        return f"Function({self.code.co_qualname}, {self.code.co_firstlineno})"


@dataclass(frozen=True)
class CompoundKind:
    """A tuple, or what a function makes of a few values, as `range` does. Its parts have kinds of their own."""

    maker: Callable[..., Any] | None
    length: int


@dataclass(frozen=True)
class WatchedKind:
    """An outside object that stays the same while the region runs."""

    number: int


class ConstantKind:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConstantKind) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)

    def __repr__(self) -> str:
        value = self.value
        name = value if isinstance(value, str | np.dtype) else getattr(value, "__name__", type(value).__name__)
        return f"Constant({name})"


ExactKind: TypeAlias = InstanceKind | FunctionKind | AxislessKind
ValueKind: TypeAlias = type | ArrayKind | ObjectKind | ExactKind | CompoundKind | WatchedKind | ConstantKind | Marker

OBJECT, LIST, TUPLE, NONE = ObjectKind(None), ObjectKind(list), ObjectKind(tuple), ConstantKind(None)
AS_ENTERED = Marker("AS_ENTERED")  # a variable that the region has not assigned yet
BORROWED = Marker("BORROWED")  # a parameter whose value the caller owns
MISSING = Marker("MISSING")  # an attribute or a name that does not exist
# Descriptors that only read a field: those of `__slots__` and of named tuples.
FIELDS = (MemberDescriptorType, type(collections.namedtuple("Pair", "x").x))  # type: ignore[attr-defined]
MOST_PARTS = 16  # the longest tuple or list whose items each get a kind of their own
_NUMPY = os.path.dirname(np.__file__) + os.sep
_BY_IDENTITY = (ModuleType, type, np.ufunc, np.dtype, type(np.sum), type(...))
_IMMUTABLE_TYPE = 1 << 8  # a bit of a type's `__flags__`


def is_native(dtype: Dtype) -> bool:
    return dtype.type in NUMBERS and dtype.isnative and dtype.metadata is None


def kind_of(value: Any) -> ValueKind:
    """The kind of a value. It must agree with the tag that the run-time library's `capture` gives."""
    cls = type(value)
    if cls is np.ndarray:
        is_plain = value.flags.num & (layout.ALIGNED | layout.WARNS_ON_WRITE) == layout.ALIGNED
        if is_plain and is_native(value.dtype) and 0 < value.ndim <= layout.MOST_DIMENSIONS:
            return ArrayKind(value.dtype.type, value.ndim)
    elif cls in NUMBERS:
        # Containers find a NaN by its identity, so it stays the object that it is.
        return OBJECT if (cls is int and not -(2**63) <= value < 2**63) or (cls is float and value != value) else cls
    elif cls in layout.CONTAINERS:
        return ObjectKind(cls)
    return UNBOUND if value is UNBOUND else NONE if value is None else OBJECT


def is_remade(kind: ValueKind) -> bool:
    """Whether native code holds such a value by its contents, and makes a new object when Python needs one."""
    return (isinstance(kind, type) and kind not in (bool, np.bool)) or kind == TUPLE or isinstance(kind, CompoundKind)


def is_identified(value: Any) -> bool:
    """Whether a region should be compiled for this very object, rather than for its class."""
    if type(value) is FunctionType:
        return value.__code__.co_filename.startswith(_NUMPY) or value is copy.copy or value is copy.deepcopy
    if type(value) in (BuiltinFunctionType, MethodType):
        owner, legacy = value.__self__, getattr(sys.modules.get("numpy.random"), "RandomState", None)
        return owner is None or owner is random._inst or type(owner) in (ModuleType, legacy)
    return value is None or issubclass(type(value), _BY_IDENTITY)


def exact_kind(value: Any) -> ValueKind:
    """Like `kind_of`, but it tells apart the objects that share the tag OBJECT, where native code gains by that."""
    if (kind := kind_of(value)) is not OBJECT:
        return kind
    cls = type(value)
    if is_identified(value) and not (issubclass(cls, np.dtype) and not value.isbuiltin):
        return ConstantKind(value)
    if cls is np.ndarray and not value.ndim and is_native(value.dtype) and value.flags.aligned:
        return AxislessKind(value.dtype.type)
    if cls is FunctionType:
        return FunctionKind(value)
    return InstanceKind(cls) if is_users_class(cls) or cls is SimpleNamespace or cls is slice else OBJECT


def is_users_class(cls: Any) -> bool:
    """Whether a `class` statement made this class, with no metaclass that changes how it is called."""
    return type(cls) in (type, ABCMeta) and cls.__flags__ & (HEAP_TYPE | _IMMUTABLE_TYPE) == HEAP_TYPE


def array_kind(items: list[Any] | tuple[Any, ...], depth: int = 1) -> ArrayKind | None:
    """The kind of `np.asarray(items)`, to judge by the first few items, or None if they do not agree on one."""
    found = [
        array_kind(x, depth + 1) if type(x) in (list, tuple) and depth < 3 else kind_of(x)
        for x in items[: 256 if depth == 1 else 4]
    ]
    parts = [ArrayKind(kind, 0) if isinstance(kind, type) else kind for kind in found]
    arrays = [part for part in set(parts) if isinstance(part, ArrayKind)]
    if (
        len(arrays) < len(set(parts))
        or len({part.ndim for part in arrays}) != 1
        or arrays[0].ndim >= layout.MOST_DIMENSIONS
    ):
        return None
    return ArrayKind(np.result_type(*[NUMBERS[part.element] for part in arrays]).type, arrays[0].ndim + 1)


def some_items(samples: list[Any]) -> list[Any]:
    """A few items from the first few of these containers."""
    found: list[Any] = []
    for each in samples[:4]:
        if type(each) in layout.CONTAINERS:
            found += itertools.islice(each.values() if type(each) is dict else each, 4)
            found += each[-4:] if type(each) in (list, tuple) else ()
    return found


def class_attribute(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def own_attribute(samples: list[Any], name: str) -> list[Any]:
    """An attribute's values in those of the samples that have it, found without running their code."""
    found = []
    for each in samples:
        member = class_attribute(type(each), name)
        if isinstance(exact_kind(each), InstanceKind) and (type(member) in FIELDS or not is_descriptor(member)):
            with contextlib.suppress(AttributeError):
                found.append(object.__getattribute__(each, name))
    return found


@emptied_at_exit
@functools.lru_cache(256)
def attribute_kinds(cls: type) -> dict[str, set[ValueKind]]:
    """The kinds that each attribute of a class's instances has had. `note_attributes` fills this in."""
    return {}


def note_attributes(instance: Any) -> None:
    """Note the kinds of an object's attributes. Its operators are not probed, so no probe sees what they read."""
    cls = type(instance)
    known = attribute_kinds(cls)  # type: ignore[arg-type]
    slots = [
        name for base in cls.__mro__ for name, member in vars(base).items() if type(member) is MemberDescriptorType
    ]
    own = (
        object.__getattribute__(instance, "__dict__")
        if type(class_attribute(cls, "__dict__")) is GetSetDescriptorType
        else {}
    )
    if len(own) <= MOST_PARTS or not known:
        pairs = [*own.items(), *[(name, x) for name in slots for x in own_attribute([instance], name)]]
        for name, value in pairs:
            known.setdefault(name, set()).add(exact_kind(value))


def is_descriptor(member: Any) -> bool:
    return any([class_attribute(type(member), name) is not MISSING for name in ("__get__", "__set__", "__delete__")])


def tag_of(kind: ValueKind) -> int:
    """The tag of a variable slot that holds a value of this kind."""
    match kind:
        case type():
            return PYTHON_NUMBERS.get(kind) or layout.NUMBER | NUMBERS[kind].num << 8
        case ArrayKind(element, ndim):
            return layout.ARRAY | NUMBERS[element].num << 8 | ndim << 16
        case ObjectKind(cls):
            return layout.OBJECT | (None, *layout.CONTAINERS).index(cls) << 8
        case InstanceKind() | FunctionKind() | AxislessKind():
            return layout.OBJECT
        case CompoundKind(_, length):
            return layout.COMPOUND | length << 8
    if kind is BORROWED:
        return layout.BORROWED
    return layout.EMPTY if isinstance(kind, Marker) else layout.CONSTANT

"""Values while a region is being written. Each has a kind, and parts that are LLVM values."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.kinds import NUMBERS, PYTHON_NUMBERS, Dtype, ValueKind
from tenfold._compiler.native import ir


class Unsupported(Exception):
    """Native code cannot do this operation, so Python will."""


def register_type(dtype: Dtype) -> str:
    """The LLVM type of a number, or of the real and imaginary parts of a complex one."""
    if dtype.kind in "fc":
        return "float" if dtype.char in "efF" else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def part_types(kind: ValueKind) -> list[str]:
    """The LLVM types of the registers that hold a value of this kind, in the order of `Value.parts`."""
    match kind:
        case type():
            return [register_type(NUMBERS[kind])] * (1 + (NUMBERS[kind].kind == "c"))
        case kinds.ArrayKind(_, ndim):
            return [ir.WORD] * (3 + 2 * ndim)
        case kinds.ObjectKind() | kinds.InstanceKind() | kinds.FunctionKind() | kinds.AxislessKind():
            return [ir.WORD] * 2
    return []


@dataclass(eq=False)
class Value:
    @property
    def kind(self) -> ValueKind:
        raise NotImplementedError

    @property
    def parts(self) -> list[str]:
        return []


@dataclass(eq=False)
class Number(Value):
    """A Python number or a NumPy scalar, in registers."""

    cls: type
    halves: list[str]  # one LLVM value, or the real and imaginary parts of a complex number
    literal: Any = None  # its value, if that is known when compiling
    origin: int | None = None  # the watch that it was read from, so that Python gets back the same object

    @property
    def kind(self) -> ValueKind:
        return self.cls

    @property
    def parts(self) -> list[str]:
        return self.halves

    @property
    def x(self) -> str:
        """The LLVM value of a real number."""
        return self.halves[0]

    @property
    def dtype(self) -> Dtype:
        return NUMBERS[self.cls]

    @property
    def is_python(self) -> bool:
        return self.cls in PYTHON_NUMBERS

    ndim = 0


@dataclass(eq=False)
class ArrayValue(Value):
    """An array in memory, whose address, shape and strides are in registers."""

    dtype: Dtype
    header: str  # the address of the header that keeps the memory alive
    writable: str
    data: str
    shape: list[str]
    strides: list[str]
    is_whole: bool = False  # whether the header describes this very array, and not one that this is a view of
    is_fresh: bool = False  # whether it is a temporary that nothing else refers to
    is_named: bool = False  # whether a variable or a watch owns the header

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def kind(self) -> ValueKind:
        return kinds.ArrayKind(self.dtype.type, self.ndim)

    @property
    def parts(self) -> list[str]:
        return [self.header, self.writable, self.data, *self.shape, *self.strides]

    def view(self, shape: list[str], strides: list[str], data: str | None = None) -> ArrayValue:
        return ArrayValue(
            self.dtype, self.header, self.writable, data or self.data, shape, strides, is_named=self.is_named
        )


@dataclass(eq=False)
class Lazy(Value):
    """An element-wise operation that has not run yet, so that it can share a kernel with its consumer."""

    operation: str
    operands: list[Number | ArrayValue | Lazy]
    dtype: Dtype
    ndim: int
    node: ast.AST | None  # the operation in the source, to which an exit is attributed
    result: ArrayValue | None = None  # set once it has been computed

    @property
    def kind(self) -> ValueKind:
        return kinds.ArrayKind(self.dtype.type, self.ndim)


@dataclass(eq=False)
class Object(Value):
    """A Python object that is held by its address, and may differ from one run to the next."""

    cls: type | None  # its class, if that is one of `layout.CONTAINERS`
    header: str
    address: str
    samples: list[Any] = field(default_factory=list)  # objects like it, to guess the kinds of its items from
    is_named: bool = False  # whether a variable or a watch owns the header
    exact: kinds.ExactKind | None = None  # what is known of an object that is not a container
    is_new: bool = False  # whether the region has just made it, so that no watch can hold it

    @property
    def kind(self) -> ValueKind:
        return self.exact or kinds.ObjectKind(self.cls)

    @property
    def parts(self) -> list[str]:
        return [self.header, self.address]


@dataclass(eq=False)
class Constant(Value):
    """One particular object, known when the region is compiled."""

    value: Any

    @property
    def kind(self) -> ValueKind:
        return kinds.ConstantKind(self.value)


@dataclass(eq=False)
class Outside(Value):
    """The object that a watch holds. It stays the same while the region runs."""

    number: int  # the watch's number

    @property
    def kind(self) -> ValueKind:
        return kinds.WatchedKind(self.number)


@dataclass(eq=False)
class Compound(Value):
    """A tuple, a range, a slice or the like, kept as separate items. Its object is made only if Python needs it."""

    # What builds the object from the items: None for a tuple, and `list` or `dict` for a display that is not shared
    # yet.
    maker: Callable[..., Any] | None
    items: list[Value]

    @property
    def kind(self) -> ValueKind:
        return kinds.CompoundKind(self.maker, len(self.items))


@dataclass(eq=False)
class Union(Value):
    """A value that has one of several kinds. At run time, `which` is the `Knowledge.number` of its actual kind."""

    which: str
    choices: list[Value]

    @property
    def kind(self) -> ValueKind:
        raise Unsupported


Operand = Number | ArrayValue | Lazy
NONE = Constant(None)
# The maker of a `**keywords` that is only passed on to another call, so that its dict need never exist.
KEYWORDS: Callable[..., Any] = functools.partial(dict)


def mapping(maker: Callable[..., Any], entries: dict[str, Value]) -> Compound:
    """A dict as a compound, whose one item is a tuple of pairs of a key and a value."""
    return Compound(maker, [Compound(None, [Compound(None, [Constant(key), x]) for key, x in entries.items()])])


def entries_of(value: Value) -> dict[str, Value] | None:
    """The entries of a compound that `KEYWORDS` makes, or None for any other value."""
    if not isinstance(value, Compound) or value.maker is not KEYWORDS:
        return None
    pairs: Any = items_of(value.items[0])
    return {known(pair.items[0]): pair.items[1] for pair in pairs}


def from_parts(kind: ValueKind, parts: list[str]) -> Value:
    match kind:
        case type():
            return Number(kind, parts)
        case kinds.ArrayKind(element, ndim):
            header, writable, data = parts[:3]
            return ArrayValue(NUMBERS[element], header, writable, data, parts[3 : 3 + ndim], parts[3 + ndim :], True)
        case kinds.ObjectKind(cls):
            return Object(cls, parts[0], parts[1])
        case kinds.InstanceKind() | kinds.FunctionKind() | kinds.AxislessKind():
            return Object(None, parts[0], parts[1], exact=kind)
        case kinds.WatchedKind(number):
            return Outside(number)
    assert isinstance(kind, kinds.ConstantKind), kind
    return Constant(kind.value)


def literal(value: Any) -> Value:
    cls = type(value)
    if cls is tuple:
        return Compound(None, [literal(each) for each in value])
    if not isinstance(kinds.kind_of(value), type):
        return Constant(value)
    if isinstance(value, bool | np.bool):
        halves = ["true" if value else "false"]
    elif NUMBERS[cls].kind == "c":
        halves = [ir.real(value.real), ir.real(value.imag)]
    else:
        halves = [ir.real(value) if NUMBERS[cls].kind == "f" else str(value)]
    return Number(cls, halves, value)


def integer(word: str) -> Number:
    return Number(int, [word], ir.literal(word))


def boolean(condition: str, cls: type = bool) -> Number:
    return Number(cls, [condition], {"true": True, "false": False}.get(condition))


def is_none(value: Value) -> bool:
    return isinstance(value, Constant) and value.value is None


def known(value: Value) -> Any:
    """The Python object for a value that is fixed when the region is compiled. Any other raises `Unsupported`."""
    if isinstance(value, Constant):
        return value.value
    if isinstance(value, Number) and value.literal is not None and value.is_python:
        return value.literal
    if isinstance(value, Compound) and value.maker is None:
        return tuple(map(known, value.items))
    raise Unsupported


def items_of(value: Value) -> list[Value] | None:
    """The items of a compound that is a tuple or a list, or None for any other value."""
    return value.items if isinstance(value, Compound) and value.maker in (None, list) else None


def named_tuple(cls: type) -> Callable[..., Any]:
    """The maker of a named tuple, as a compound whose one item is the tuple of its fields. It runs no Python code."""
    return functools.partial(tuple.__new__, cls)


def fields_of(value: Value) -> Value:
    """A named tuple as a plain tuple, for uses that need only its items. Any other value is unchanged."""
    is_named = isinstance(value, Compound) and getattr(value.maker, "func", None) is tuple.__new__
    return value.items[0] if isinstance(value, Compound) and is_named else value

"""What the compiler knows of a value before it runs. A number's kind is its class, be it Python's or NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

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
        return f"Constant({value if isinstance(value, str) else getattr(value, '__name__', type(value).__name__)})"


Kind: TypeAlias = type | ArrayKind | ObjectKind | CompoundKind | WatchedKind | ConstantKind | Marker

OBJECT, LIST, TUPLE, NONE = ObjectKind(None), ObjectKind(list), ObjectKind(tuple), ConstantKind(None)
AS_ENTERED = Marker("AS_ENTERED")  # a variable that the region has not assigned yet
BORROWED = Marker("BORROWED")  # a parameter whose value the caller owns


def is_native(dtype: Dtype) -> bool:
    return dtype.type in NUMBERS and dtype.isnative and dtype.metadata is None


def kind_of(value: Any) -> Kind:
    """It agrees with the tag that the run-time library's `capture` gives."""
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


def tag_of(kind: Kind) -> int:
    match kind:
        case type():
            return PYTHON_NUMBERS.get(kind) or layout.NUMBER | NUMBERS[kind].num << 8
        case ArrayKind(element, ndim):
            return layout.ARRAY | NUMBERS[element].num << 8 | ndim << 16
        case ObjectKind(cls):
            return layout.OBJECT | (None, *layout.CONTAINERS).index(cls) << 8
        case CompoundKind(_, length):
            return layout.COMPOUND | length << 8
    if kind is BORROWED:
        return layout.BORROWED
    return layout.EMPTY if isinstance(kind, Marker) else layout.CONSTANT

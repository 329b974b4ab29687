"""Forms: nested values with their arrays and run-time numbers taken out. A call's form is its key."""

from __future__ import annotations

import copy
import enum
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from types import BuiltinFunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

from tenfold._api.tensor import Tensor
from tenfold._base import dtypes
from tenfold._base.errors import DTypeError
from tenfold._graph import build
from tenfold._graph.elementwise import promoted_as
from tenfold._graph.layout import row_major_bytes

# A form is a tuple that starts with one of these.
ARRAY = "array"  # shape, byte strides, dtype
NUMBER = "number"  # Python's float or complex, or a NumPy scalar's dtype
CONSTANT = "constant"  # type, something hashable that tells the value
OBJECT = "object"  # id
CONTAINER = "container"  # type, the forms of a dict's keys, the forms of the items
SEEN = "seen"  # which of the arrays, lists and dicts so far it is

Form: TypeAlias = tuple[Any, ...]

ARRAYS = (np.ndarray, np.memmap, Tensor)
_CONTAINERS = frozenset((tuple, list, dict, OrderedDict, defaultdict, deque))
_BY_VALUE = (int, str, bytes, range, frozenset, type(None), type(...), type, enum.Enum, np.dtype, BuiltinFunctionType)


def is_container(value: Any) -> bool:
    """Whether a copy can stand in for it. Other subclasses have state and behaviour of their own."""
    return type(value) in _CONTAINERS or (isinstance(value, tuple) and hasattr(value, "_make"))


def items_of(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def contents_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def are_same(left: list[Any], right: list[Any]) -> bool:
    return len(left) == len(right) and all(map(operator.is_, left, right))


def like(container: Any, items: list[Any]) -> Any:
    """A new container of the same kind, and with the same keys."""
    if isinstance(container, dict):
        made = copy.copy(container)
        made.update(zip(container, items, strict=True))
        return made
    if type(container) is deque:
        return deque(items, container.maxlen)
    return container._make(items) if hasattr(container, "_make") else type(container)(items)


def constant_form(value: Any) -> Form | None:
    if isinstance(value, (float, complex, np.generic, slice)):
        # Equality would confuse the two zeros, and never find NaN.
        return CONSTANT, type(value), value.tobytes() if isinstance(value, np.generic) else repr(value)
    return (CONSTANT, type(value), value) if isinstance(value, _BY_VALUE) else None


class Reading:
    """Takes values apart, in order, and keeps what their forms leave out."""

    def __init__(self) -> None:
        self.values: list[Any] = []  # the arrays and run-time numbers
        self.objects: list[Any] = []
        self.mutable: list[Any] = []  # the arrays, lists and dicts
        self._numbers: dict[int, int] = {}  # their places in that list, by id

    def form(self, value: Any, label: str, static: bool = False) -> Form:
        """Where `static` is set, numbers are constants."""
        if (number := self._numbers.get(id(value))) is not None:
            return SEEN, number
        kind = type(value)
        if kind is Tensor and value._is_scalar:
            self.values.append(value)
            return NUMBER, promoted_as(value._node)
        if kind in ARRAYS and dtypes.is_supported(value.dtype):
            self._note(value)
            self.values.append(value)
            return ARRAY, value.shape, _strides(value), dtypes.supported(value.dtype)
        if not static and (
            kind in (float, complex) or (isinstance(value, np.number) and dtypes.is_supported(value.dtype))
        ):
            self.values.append(value)
            return NUMBER, kind if kind in (float, complex) else dtypes.supported(value.dtype)
        if (constant := constant_form(value)) is not None:
            return constant
        if is_container(value):
            if not isinstance(value, tuple):
                self._note(value)
            keys = tuple([self.form(key, label, static=True) for key in value]) if isinstance(value, dict) else ()
            return CONTAINER, kind, keys, tuple([self.form(item, label, static) for item in items_of(value)])
        if not static and hasattr(kind, "__array__"):
            what = f"has dtype {value.dtype}" if kind in ARRAYS else f"is a {kind.__name__}"
            raise DTypeError(f"{label} {what}, which a skeleton cannot trace. Convert it, or use @ten.fuse.")
        if kind is MethodType:  # each lookup makes a new one
            self.objects.append(value.__self__)
            return OBJECT, id(value.__self__), value.__func__
        self.objects.append(value)
        return OBJECT, id(value)

    def place_of(self, value: Any) -> int | None:
        """Among the mutable values."""
        return self._numbers.get(id(value))

    def _note(self, value: Any) -> None:
        self._numbers[id(value)] = len(self.mutable)
        self.mutable.append(value)


def _strides(value: Any) -> tuple[int, ...]:
    """Those that the plan will read it with."""
    if type(value) is Tensor:
        if not value.is_materialized or not value._is_plain:
            return value.strides
        value = value._array()
    if value.flags.c_contiguous or not build.is_borrowable(value):
        return row_major_bytes(value.shape, value.dtype)
    return value.strides  # type: ignore[no-any-return]


def leaves_of(value: Any) -> Iterator[Any]:
    waiting, seen = [value], set()
    for each in waiting:
        if not is_container(each):
            yield each
        elif id(each) not in seen:
            seen.add(id(each))
            waiting += items_of(each)

"""The values that the recorder computes with, in place of the user's objects.

An object that is the same at every replay stands for itself. So does a tuple, list, dict or iterator that the recorded
code has made, whose items are values in turn. Everything else is represented by one of the classes here.
"""

from __future__ import annotations

import ast
import enum
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._compiler.cursors import Marker
from tenfold._graph.node import Node
from tenfold._tensor.cell import Cell
from tenfold._tensor.tensor import Tensor

ABSENT = Marker("ABSENT")  # stands for a missing variable, attribute or item
NUMBERS = frozenset((bool, int, float, complex, np.float16, *[dtype.type for dtype in dtypes.STANDARD]))
ATOMS = NUMBERS | {str, bytes, range, type(None), type(...)}  # immutable classes that hold no other objects
_UNIQUE = (ModuleType, type, np.ufunc, type(np.sum), enum.Enum, type(None), type(...), type(NotImplemented))


class Break(Exception):
    """The code cannot be recorded. The message says why."""


class Raises(Break):
    """The code would raise an error or give a warning, which Python itself must do."""


class Untraceable(Break):
    """No trace could give this code its meaning."""


class Overlaps(Break):
    """The code uses memory that has been written through another array."""


@dataclass(eq=False)
class Ref:
    """An object that the script reads or computes. Its class is guarded, but the object may differ at each replay."""

    value: Any  # the object that was met while recording
    register: str
    is_varying: bool = False  # whether it is known to change from one turn of a loop to the next
    is_fixed: bool = False  # whether its value is guarded too


@dataclass(eq=False)
class Input:
    """An array that exists before the graph runs."""

    value: Any
    register: str
    slot: Node  # with its axes in the order of its memory
    order: tuple[int, ...]  # as in `Block`
    cell: Cell  # holds the slot until the recorded code writes to the array
    is_readable: bool  # whether the script may read its elements

    @property
    def is_written(self) -> bool:
        return self.cell._node is not self.slot


@dataclass(eq=False)
class Block:
    """The memory of an array that the graph makes."""

    order: tuple[int, ...]  # the array's axes in the order of its memory, the outermost first
    nbytes: int
    tally: list[int]  # the recorder's `held`, from which `nbytes` is taken when the block is freed
    constructor: tuple[Node, str] | None = None  # its first node, and the text of the NumPy call that makes the same

    def __del__(self) -> None:
        self.tally[0] -= self.nbytes


@dataclass(eq=False)
class TracedArray:
    """An array, or a NumPy scalar that the graph computes."""

    tensor: Tensor
    memory: Input | Block
    real: Ref | None = None  # the object itself, if it is an input or a view of one
    is_owner: bool = False  # whether it is the array that a block was made for, and not a view of it


@dataclass(eq=False)
class MaskedValue:
    """`x[mask]`, kept at the full size."""

    values: Tensor
    mask: Node
    # `x` and `mask`, each with its memory's node at the time, for compacting them. It is empty once an operation has
    # changed the values, or if either array is not dense.
    operands: tuple[tuple[TracedArray, Node], ...] = ()


@dataclass(eq=False)
class MadeObject:
    """An object that the recorded code has made."""

    cls: type
    fields: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Method:
    """A bound method of an array, a number or a container."""

    owner: Any
    name: str


@dataclass(eq=False)
class BoundFunction:
    function: Any
    owner: Any


@dataclass(eq=False)
class PartialFunction:
    function: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


@dataclass(eq=False)
class Super:
    cls: type
    owner: Any


@dataclass(eq=False)
class Closure:
    """A function or a lambda that the recorded code has defined."""

    node: ast.FunctionDef | ast.Lambda
    frame: Any
    defaults: dict[str, Any]


def is_unique(value: Any) -> bool:
    """Whether a value, such as a module or a class, is guarded by identity and so stands for itself."""
    cls = type(value)
    if cls is BuiltinFunctionType:
        return value.__self__ is None or type(value.__self__) is ModuleType
    if cls is FunctionType:
        return "<locals>" not in value.__code__.co_qualname or str(value.__module__).startswith(("numpy", "tenfold"))
    return issubclass(cls, _UNIQUE)


def class_of(value: Any) -> type:
    """The class of the object that a value stands for."""
    match value:
        case Ref():
            return type(value.value)
        case TracedArray(real=Ref() as real):
            return type(real.value)
        case TracedArray(tensor):
            return tensor.dtype.type if tensor._is_scalar else np.ndarray
        case MaskedValue():
            return np.ndarray
        case MadeObject(cls):
            return cls
        case Method() | BoundFunction() | PartialFunction() | Super() | Closure():
            raise Break("it asks for the class of a function")
    return type(value)


def leaves(value: Any) -> list[Any]:
    """The items of a nest of the recorded code's own containers and slices, as a flat list."""
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if isinstance(value, tuple | list | dict):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [value]


def mapped(function: Any, value: Any) -> Any:
    """The same nest of containers and slices, with the function applied to each leaf."""
    if isinstance(value, slice):
        return slice(*map(function, leaves(value)))
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [mapped(function, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return function(value)

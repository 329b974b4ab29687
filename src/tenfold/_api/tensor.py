"""The one array type.

A tensor holds its node directly until it is viewed or written in part. From then on it holds a cell, which its views
share, and a layout into it. Most tensors are temporaries that never need a cell, and recording is quicker without.
A 0-d tensor with no cell stands for a NumPy scalar, and one with a cell for a 0-d array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._api.cell import Cell
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.source import caller
from tenfold._graph import build, elementwise
from tenfold._graph.layout import Layout, row_major
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS
from tenfold._runtime.evaluation import evaluate
from tenfold._runtime.liveness import note_capture, track

_PYTHON_NUMBERS = (bool, int, float, complex)


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    operation = OPERATIONS[name]

    def method(self: Tensor, other: Any) -> Tensor:
        if type(other) is Tensor:
            other = other._node or other._read()
        elif type(other) not in _PYTHON_NUMBERS:
            other = operand(other)
        mine = self._node or self._read()
        if reflected:
            return wrap(elementwise.binary(operation, other, mine, caller()))
        return wrap(elementwise.binary(operation, mine, other, caller()))

    return method


class Tensor:
    """A lazy array. Operations record a graph, and reading a value computes it."""

    __slots__ = ("__weakref__", "_cell", "_layout", "_node")

    _node: Node | None  # None once there is a cell, and only then are the others set
    _cell: Cell
    _layout: Layout

    def _read(self) -> Node:
        """The value that this tensor has now."""
        return self._node or self._cell.read(self._layout)

    def _share(self) -> Cell:
        """Move the node into a cell if it is not in one, after which `_layout` is set."""
        node = self._node
        if node is not None:
            self._cell, self._layout = Cell(node), row_major(node.shape)
            self._node = None
        return self._cell

    def _array(self) -> Array:
        """The elements, computed if need be, for tenfold's own reading."""
        node = self._node
        if node is None:
            return self._cell.array(self._layout)
        if node.data is None:
            evaluate((node,))
        assert node.data is not None
        return node.data

    @property
    def shape(self) -> Shape:
        return (self._node or self._layout).shape

    @property
    def dtype(self) -> DType:
        return (self._node or self._cell._node).dtype

    def numpy(self) -> Array:
        """A read-only ndarray over the same memory."""
        array = self._array().view()
        array.setflags(write=False)
        return array

    __add__ = _operator("add")
    __radd__ = _operator("add", reflected=True)
    __mul__ = _operator("multiply")


_new = object.__new__


def wrap(node: Node) -> Tensor:
    """A new tensor that shares nothing writable with any other."""
    tensor = _new(Tensor)
    tensor._node = node
    track(tensor)
    return tensor


def view(cell: Cell, layout: Layout) -> Tensor:
    tensor = _new(Tensor)
    tensor._node, tensor._cell, tensor._layout = None, cell, layout
    return tensor


def operand(value: Any) -> elementwise.Operand:
    """Anything array-like as it is now. Python numbers stay as they are, since they promote weakly."""
    if isinstance(value, Tensor):
        return value._read()
    if type(value) in _PYTHON_NUMBERS:
        return value  # type: ignore[no-any-return]
    node = build.capture(np.asarray(value))
    note_capture(node.nbytes)
    return node

"""Handing a tensor's memory to the user: read-only as a rule, and writable inside a fused call."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold._api.cell import Cell
from tenfold._base.dtypes import Array
from tenfold._graph.layout import view_of
from tenfold._graph.node import VIEW
from tenfold._runtime.evaluation import data_of, lock

if TYPE_CHECKING:
    from tenfold._api.tensor import Tensor


class _Scope(threading.local):
    # The cells exported since this thread's outermost fused call began, or None outside one.
    cells: dict[int, weakref.ref[Cell]] | None = None


scope = _Scope()
_writable_exports: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


class _Anchor(np.ndarray[Any, Any]):
    __slots__ = ()


def anchored(array: Array) -> Array:
    """A view that its own views keep alive, so that a weak reference to it tells whether any of them lives.

    NumPy makes a view's base the memory's owner, skipping the views between, but stops at a change of class.
    """
    return array.view().view(_Anchor).view().view(np.ndarray)


def anchor_of(array: Array) -> Array | None:
    """The nearest result of `anchored` that the array is a view of."""
    link: Any = array
    while (base := getattr(link, "base", None)) is not None:
        if type(base) is _Anchor:
            return link  # type: ignore[no-any-return]
        link = base
    return None


def whole_cell(tensor: Tensor) -> Cell:
    """The cell that holds a view's elements. A view of real or imaginary parts only refers to it."""
    return getattr(tensor._cell, "_whole", tensor._cell)


def alias(memory: Array, tensor: Tensor) -> Array:
    """A view's elements for the user, out of the memory of its whole cell."""
    array = view_of(memory, tensor._layout)
    if (part := getattr(tensor._cell, "_part", None)) is not None:
        array = getattr(array, part)
    if not tensor._writable:
        array.setflags(write=False)
    return array


def export(tensor: Tensor) -> Array:
    """An ndarray over the tensor's memory. Outside a fused call it is read-only, and unchanged while it lives."""
    if scope.cells is not None:
        if tensor._is_scalar:  # nothing aliases a NumPy scalar
            return tensor._array().copy()
        tensor._share()
    if (node := tensor._node) is None:
        cell = whole_cell(tensor)
        # A thread that the body started has no scope, but must not see an argument frozen.
        if scope.cells is not None or not cell.owns_value or cell.exported_memory() is not None:
            array = alias(_writable_memory(cell), tensor)
            _writable_exports[id(array)] = array
            return array
    array = (tensor._array() if node is None or node.kind is VIEW else data_of(node)).view()
    array.setflags(False)  # type: ignore[call-arg]  # a keyword would double its cost
    return array


def is_writable_export(array: Array) -> bool:
    """Whether `export` returned this very array, rather than one that it is a view of."""
    return id(array) in _writable_exports


def _writable_memory(cell: Cell) -> Array:
    with lock:
        if (memory := cell.exported_memory()) is None:
            memory = anchored(cell.memory_to_export())
            cell._export = weakref.ref(memory)
    if scope.cells is not None and cell.owns_value:
        cells, key = scope.cells, id(cell)
        cells[key] = weakref.ref(cell, lambda _: cells.pop(key, None))
    return memory


def end_scope() -> None:
    """After the outermost fused call, tensors and their exports are independent again."""
    cells, scope.cells = scope.cells, None
    while cells:
        if (cell := cells.popitem()[1]()) is not None:
            cell.end_export()

"""Tensors over an ndarray's own memory, as `asarray(a, copy=False)` makes them. Their writes reach that array."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from tenfold._base import buffers
from tenfold._base.dtypes import Array
from tenfold._base.errors import TraceError
from tenfold._base.locks import lock
from tenfold._base.source import Source
from tenfold._graph import build, orders
from tenfold._graph.layout import Layout, row_major, view_of
from tenfold._graph.node import Node
from tenfold._graph.slots import is_traced
from tenfold._runtime.evaluation import data_of
from tenfold._structure import shared_arrays
from tenfold._tensor.cell import Cell, is_only_holder
from tenfold._tensor.devices import placed
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor, read_only, view

_cells: weakref.WeakSet[SharedCell] = weakref.WeakSet()


class SharedCell(Cell):
    """A cell whose node reads an ndarray. A write is computed at once, after earlier readers are given a copy."""

    __slots__ = ("_memory",)

    is_shared = True

    def __init__(self, memory: Array, device: Any) -> None:
        self._memory = memory
        super().__init__(placed(build.adopt(_noted(memory)), device))  # evaluation keeps no view of such memory
        with lock:
            _cells.add(self)

    def read(self, layout: Layout, source: Source | None = None) -> Node:
        """A view's value. It is never the cell's own node, which another tensor could keep as its value."""
        node = super().read(layout, source)
        return build.copy_of(node) if node is self._node else node

    def write(self, region: Layout, value: Node) -> None:
        _refuse_traces(value)
        elements = data_of(build.update(build.full(region.shape, 0, value.dtype), row_major(region.shape), value))
        if (target := self.memory_to_write(region)) is not None:
            target[...] = elements
        elif elements.size:
            positions = view_of(np.arange(self._memory.size), region)
            self._memory[np.unravel_index(positions, self._memory.shape)] = elements

    def memory_to_write(self, region: Layout) -> Array | None:
        """A writable view of the region, or None if the memory has gaps and strides cannot express the region."""
        _refuse_traces(self._node)
        with lock:
            for cell in [each for each in _cells if np.may_share_memory(each._memory, self._memory)]:
                cell._leave_readers()
        return target if np.may_share_memory(target := view_of(self._memory, region), self._memory) else None

    def _leave_readers(self) -> None:
        """Give the present node a copy of the memory if anything else refers to it, and start a new node."""
        if not is_only_holder(self):
            earlier, later = self._node, build.adopt_at(_noted(self._memory), self._node.place)
            earlier.data, self._node = buffers.copy_of(self._memory, earlier.dtype), later

    def memory_to_export(self) -> Array:
        return self._memory.view()

    def end_export(self) -> None:
        self._export, self._is_lent = None, False


def _noted(memory: Array) -> Array:
    """A read-only view of the memory, which the rules for tiles know may change."""
    array = read_only(memory)
    shared_arrays[id(array)] = array
    return array


def _refuse_traces(value: Node) -> None:
    if scope.recorder is not None or is_traced(value):
        raise TraceError("a trace cannot write to a tensor that shares an ndarray's memory. Pass the ndarray.")


def is_shared(value: Any) -> bool:
    """Whether the value is a tensor over an ndarray's own memory.

    Writes to such a tensor by masks and indices are left to NumPy, which stores only the selected elements.
    """
    return type(value) is Tensor and value._node is None and type(value._cell) is SharedCell


def shared(array: Array, device: Any) -> Tensor:
    """A tensor over the array's own memory, which kernels must be able to read where it is."""
    order = orders.memory_order(array.shape, array.strides)
    cell = SharedCell(array.view(np.ndarray).transpose(order), device)
    return view(cell, orders.in_order(array.shape, order), array.flags.writeable)

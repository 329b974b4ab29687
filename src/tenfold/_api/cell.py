"""Cells: the mutable place that a tensor shares with its views. A write replaces the node; nodes never change.

The exception is a cell whose memory the user can write, through an export made in a fused call. While that export
lives the cell's node stays out of the graph: a read takes a copy, and a write goes straight to the memory.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from tenfold._api import ports
from tenfold._api.devices import fresh_on_gpu, is_on_gpu
from tenfold._base import buffers
from tenfold._base.device_arrays import DeviceArray
from tenfold._base.dtypes import BOOL, Array
from tenfold._base.source import Source
from tenfold._graph import build
from tenfold._graph.layout import Layout, row_major, view_of
from tenfold._graph.node import FRESH, TILED, Node
from tenfold._graph.stored import is_unread
from tenfold._runtime.evaluation import data_of, evaluate, is_past_memory, lock
from tenfold._runtime.liveness import note_capture, track

# For a write whose value repeats some of what is there: it sets, in a mask of the region, the elements that the write
# names. Only those may be stored in the user's memory, since the rest may be another thread's to write.
Marks: TypeAlias = Callable[[Node], Node]

# A first read of less than this share of a pending tensor computes only that part.
_SMALL_PART = 8


def data_to_write(region: Layout, value: Node) -> Array:
    """The value's elements, once it is known to fit the region."""
    if value.shape != region.shape:
        build.update(build.full(region.shape, 0, value.dtype), row_major(region.shape), value)
    return data_of(value)


def marked(region: Layout, marks: Marks | None) -> Node | None:
    return None if marks is None else marks(build.full(region.shape, False, BOOL))


def store(target: Array, source: Array, where: Node | None) -> None:
    if where is None:
        target[...] = source
    else:
        np.copyto(target, source, where=data_of(where))


def captured(array: Array) -> Node:
    node = build.capture(array)
    note_capture(node.nbytes)
    return node


class Cell:
    __slots__ = ("__weakref__", "_export", "_is_lent", "_node", "_ports", "_streak")

    def __init__(self, node: Node) -> None:
        self._node = node
        self._export: weakref.ref[Array] | None = None
        self._is_lent = False  # the export is through DLPack, and ends when the cell is next used
        self._ports: dict[Any, ports.Port] | None = None
        self._streak = 0  # writes to single elements since any other write
        if node.data is None:
            track(self)

    @property
    def root(self) -> Cell:
        """The cell that really holds the value."""
        return self

    def within(self, memory: Array, layout: Layout) -> Array:
        """A view's elements, given the root's memory."""
        return view_of(memory, layout)

    def _before_use(self) -> None:
        if self._ports:
            ports.close(self)
        if self._is_lent:
            self.end_export()

    def read(self, layout: Layout, source: Source | None = None) -> Node:
        """The value that a view has now."""
        if self._ports or self._is_lent:
            self._before_use()
        if self._export is not None and (memory := self._export()) is not None:
            return captured(view_of(memory, layout))
        return build.view(self._node, layout, source)

    def write(self, region: Layout, value: Node, marks: Marks | None = None) -> None:
        self._streak = 0
        if self._ports or self._is_lent:
            self._before_use()
        if self._export is not None and (memory := self._export()) is not None:
            store(view_of(memory, region), data_to_write(region, value), marked(region, marks))
            return
        with lock:  # threads may write different regions
            self._node = build.update(self._node, region, value)
        track(self)

    def node_to_evaluate(self, layout: Layout) -> Node:
        """What must have data before a view can be read: the whole, unless the part is small and first to be read."""
        whole = self._node
        if whole.data is not None:
            return whole
        part = build.view(whole, layout)
        if whole.kind is TILED or is_unread(whole) or is_past_memory(whole):
            return part
        if part.size * _SMALL_PART > whole.size or whole.keep != FRESH:
            return whole
        return part

    def array(self, layout: Layout) -> Array:
        """A view's elements, for tenfold's own reading."""
        node = self.node_to_evaluate(layout)
        if node is self._node and node.place.accelerator is not None and type(node.data) is not np.ndarray:
            evaluate((node,))
            return data_of(build.view(node, layout))  # only the view leaves the GPU
        data = data_of(node)
        return view_of(data, layout) if node is self._node else data

    def port_array(self, layout: Layout) -> Array:
        """A view's elements in the memory that writes to them would change, for as long as the ports stay open."""
        memory = self.root.exported_memory()
        return self.within(data_of(self.root._node) if memory is None else memory, layout)

    def writes_cheaply(self) -> bool:
        """Whether `memory_to_write` would copy nothing."""
        return self.is_aliased() or is_unshared(self)

    def memory_to_write(self) -> Array:
        if self._is_lent:
            self._before_use()
        if (memory := self.exported_memory()) is not None:
            return memory
        # Ports stay open only while nothing shares the memory, or while none of them writes.
        return data_of(self._node) if self._ports and self.owns_value else self.memory_to_export()

    def is_aliased(self) -> bool:
        """Whether the user has an ndarray that is to go on sharing the cell's memory."""
        return not self._is_lent and self.exported_memory() is not None

    @property
    def owns_value(self) -> bool:
        """False while the cell stands for an argument of a fused call."""
        return True

    def exported_memory(self) -> Array | None:
        """The whole cell as the user's writable exports see it, if any of them lives."""
        return None if self._export is None else self._export()

    def memory_to_export(self) -> Array:
        """The cell's value in dense memory that it goes on reading, and that no other node reads."""
        if self._node.place.accelerator is None and self._node.kind is not TILED:
            data_of(self._node)
        if not is_unshared(self):
            self._node = build.adopt_at(buffers.copy_of(data_of(self._node), self._node.dtype), self._node.place)
        return data_of(self._node)

    def lend_from_gpu(self) -> DeviceArray:
        """The cell's value in memory that no other node reads, and that the cell leaves when it is next used."""
        if not (self._is_lent and is_on_gpu(self._node)):
            self._before_use()
            evaluate((self._node,))
            if not is_unshared(self, DeviceArray):
                self._node = build.adopt_at(fresh_on_gpu(self._node), self._node.place)
            self._is_lent = True
        return self._node.data  # type: ignore[return-value]

    def end_export(self) -> None:
        """Leave the memory to the exports that outlive the fused call."""
        if (memory := self.exported_memory()) is not None:
            self._node = build.adopt_at(buffers.copy_of(memory, self._node.dtype), self._node.place)
        elif self._is_lent and is_on_gpu(self._node) and not is_unshared(self, DeviceArray):
            self._node = build.adopt_at(fresh_on_gpu(self._node), self._node.place)
        self._export, self._is_lent = None, False


def is_unshared(holder: Any, kind: type = np.ndarray) -> bool:
    """Whether a tensor's or a cell's node has an array of this kind that nothing else can see."""
    is_only_holder = _references(holder) == _ONE_REFERENCE
    return is_only_holder and type(holder._node.data) is kind and buffers.is_sole_owner(holder._node)


def _references(holder: Any) -> int:
    return sys.getrefcount(holder._node)


# Measured, since interpreters count their own temporaries differently.
_ONE_REFERENCE = _references(Cell(build.adopt(np.zeros((), BOOL))))


def _cell_references(holder: Any) -> int:
    return sys.getrefcount(holder._cell)


_ONE_VIEW = _cell_references(SimpleNamespace(_cell=object()))


def has_one_view(holder: Any) -> bool:
    """Whether no other tensor has this one's cell."""
    ports.close(holder._cell)
    return _cell_references(holder) == _ONE_VIEW

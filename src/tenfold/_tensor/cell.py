"""Cells: the mutable holder that a tensor shares with its views. A write replaces the node; nodes never change."""

from __future__ import annotations

import sys
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np

from tenfold._base import buffers
from tenfold._base.accelerators import DeviceArray
from tenfold._base.dtypes import BOOL, Array
from tenfold._base.locks import lock
from tenfold._base.source import Source
from tenfold._graph import build
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import Layout, permute, view_of
from tenfold._graph.node import FRESH, Node
from tenfold._graph.orders import memory_order
from tenfold._graph.stored import is_unread
from tenfold._runtime.evaluation import data_of, evaluate
from tenfold._runtime.liveness import track
from tenfold._runtime.sharding import is_past_memory
from tenfold._tensor.devices import fresh_on_gpu, is_on_gpu
from tenfold._tensor.scope import scope

# A first read of at most 1 / _SMALL_PART of a pending tensor computes only that part.
_SMALL_PART = 8


class Cell:
    """The current node of a tensor and its views. Each view reads and writes it through its own layout."""

    __slots__ = ("__weakref__", "_export", "_is_lent", "_node")

    spacing = 1  # how many elements apart NumPy would keep its neighbours
    is_shared = False  # whether its memory is an ndarray's, which may change at any time

    def __init__(self, node: Node) -> None:
        self._node, node.strides = node, None
        self._is_lent = False  # its memory is shared through DLPack, until the cell is next used
        self._export: weakref.ref[Array] | None = None  # that memory, on the host
        if node.data is None:
            track(self)

    @property
    def root(self) -> Cell:
        """The cell that really holds the value."""
        return self

    def within(self, memory: Array, layout: Layout) -> Array:
        """A view's elements, given the root's memory."""
        return view_of(memory, layout)

    def read(self, layout: Layout, source: Source | None = None) -> Node:
        """The value that a view has now."""
        if self._is_lent:
            self.end_export()
        return build.as_read(self._node, layout, source)

    def write(self, region: Layout, value: Node) -> None:
        """Replace the node with one that has the value in this region."""
        if self._is_lent:
            self.end_export()
        if value.strides and value.shape == region.shape and scope.recorder is None:
            order = memory_order(region.shape, region.strides)
            region, value = permute(region, order), build.transposed(value, order)
        value.strides = None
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

    def exported_memory(self) -> Array | None:
        """The whole cell as a consumer of DLPack sees it, if any still does."""
        return None if self._export is None else self._export()

    def memory_to_export(self) -> Array:
        """The cell's value in dense memory, which the cell goes on reading and no other node reads."""
        if self._node.place.accelerator is None and self._node.kind is not TILED:
            data_of(self._node)
        if is_unshared(self):
            renew(self)
        else:
            self._node = build.adopt_at(buffers.copy_of(data_of(self._node), self._node.dtype), self._node.place)
        return data_of(self._node)

    def lend_from_gpu(self) -> DeviceArray:
        """The cell's value in GPU memory that no other node reads. The cell moves to a copy when it is next used."""
        if not (self._is_lent and is_on_gpu(self._node)):
            self.end_export()
            evaluate((self._node,))
            if is_unshared(self, DeviceArray):
                renew(self)
            else:
                self._node = build.adopt_at(fresh_on_gpu(self._node), self._node.place)
            self._is_lent = True
        return self._node.data  # type: ignore[return-value]

    def end_export(self) -> None:
        """Stop sharing memory through DLPack. If a consumer still has that memory, the cell moves to a copy."""
        if (memory := self.exported_memory()) is not None:
            self._node = build.adopt_at(buffers.copy_of(memory, self._node.dtype), self._node.place)
        elif self._is_lent and is_on_gpu(self._node) and not is_unshared(self, DeviceArray):
            self._node = build.adopt_at(fresh_on_gpu(self._node), self._node.place)
        self._export, self._is_lent = None, False


def is_unshared(holder: Any, kind: type = np.ndarray) -> bool:
    """Whether a tensor's or a cell's node has an array of this kind that nothing else can see."""
    return is_only_holder(holder) and type(holder._node.data) is kind and buffers.is_sole_owner(holder._node)


def renew(holder: Any) -> None:
    """Move a tensor's or a cell's memory to a new node before it is overwritten.

    What is known of a node's values is kept by its serial number, so that must not outlive them.
    """
    holder._node = build.adopt_at(holder._node.data, holder._node.place)


def is_only_holder(holder: Any) -> bool:
    """Whether nothing but this tensor or cell refers to its node."""
    return _references(holder) == _ONE_REFERENCE


def _references(holder: Any) -> int:
    return sys.getrefcount(holder._node)


# Measured, since interpreters count their own temporaries differently.
_ONE_REFERENCE = _references(Cell(build.adopt(np.zeros((), BOOL))))


def _cell_references(holder: Any) -> int:
    return sys.getrefcount(holder._cell)


_ONE_VIEW = _cell_references(SimpleNamespace(_cell=object()))


def has_one_view(holder: Any) -> bool:
    """Whether no other tensor has this one's cell."""
    return _cell_references(holder) == _ONE_VIEW

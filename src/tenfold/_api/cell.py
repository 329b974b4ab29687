"""Cells: the mutable place that a tensor shares with its views. A write replaces the node; nodes never change."""

from __future__ import annotations

from tenfold._base.dtypes import Array
from tenfold._graph import build
from tenfold._graph.layout import Layout, view_of
from tenfold._graph.node import FRESH, Node
from tenfold._runtime.evaluation import evaluate
from tenfold._runtime.liveness import track

# A first read of less than this share of a pending tensor computes only that part.
_SMALL_PART = 8


class Cell:
    __slots__ = ("__weakref__", "_node")

    def __init__(self, node: Node) -> None:
        self._node = node
        if node.data is None:
            track(self)

    def read(self, layout: Layout) -> Node:
        """The value that a view has now."""
        return build.view(self._node, layout)

    def write(self, region: Layout, value: Node) -> None:
        self._node = build.update(self._node, region, value)
        track(self)

    def node_to_evaluate(self, layout: Layout) -> Node:
        """What must have data before a view can be read: the whole, unless the part is small and first to be read."""
        whole = self._node
        if whole.data is not None:
            return whole
        part = build.view(whole, layout)
        if part.size * _SMALL_PART > whole.size or (whole.keep != FRESH and whole.nbytes < 1 << 32):
            return whole
        return part

    def array(self, layout: Layout) -> Array:
        """A view's elements, for tenfold's own reading."""
        node = self.node_to_evaluate(layout)
        if node.data is None:
            evaluate((node,))
        assert node.data is not None
        return view_of(node.data, layout) if node is self._node else node.data

"""Views at an integer index that is known only when a skeleton runs."""

from __future__ import annotations

from typing import Any

from tenfold._functions.indexing import scattering, selection
from tenfold._graph import build
from tenfold._graph.layout import Layout, row_major
from tenfold._graph.node import Node
from tenfold._tensor.cell import Cell
from tenfold._tensor.tensor import Tensor, view, wrap, wrap_array


class PickedCell(Cell):
    """The cell of such a view. A layout cannot hold the index, so each read is a gather and each write a scatter."""

    __slots__ = ("_items", "_whole")

    def __init__(self, whole: Tensor, items: tuple[Any, ...]) -> None:
        self._whole = whole._view(whole._logical_layout)
        self._items = tuple([wrap(item._read()) if type(item) is Tensor else item for item in items])
        self._export, self._is_lent = None, False

    @property
    def _node(self) -> Node:  # type: ignore[override]
        return selection.select(self._whole, self._items)._read()

    def write(self, region: Layout, value: Node) -> None:
        scattering.assign(self._whole, self._items, wrap_array(build.update(self._node, region, value)))

    def is_at(self, whole: Tensor, items: tuple[Any, ...]) -> bool:
        is_same = whole._node is None and whole._cell is self._whole._cell and whole._layout == self._whole._layout
        return is_same and _compared(items) == _compared(self._items)


def _compared(items: tuple[Any, ...]) -> list[Any]:
    return [item._read() if type(item) is Tensor else item for item in items]


def picked(whole: Tensor, items: tuple[Any, ...], shape: tuple[int, ...]) -> Tensor:
    """A view of `whole[items]`, where some of the items are traced integers."""
    cell = PickedCell(whole, items)
    return view(cell, row_major(shape), cell._whole._writable)


def is_in_place(whole: Tensor, items: tuple[Any, ...], value: Any) -> bool:
    """Whether the value is `whole[items]` itself."""
    if type(value) is not Tensor or value._node is not None or type(cell := value._cell) is not PickedCell:
        return False
    return cell.is_at(whole, items) and value._layout == row_major(cell._node.shape)

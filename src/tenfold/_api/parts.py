"""The real and imaginary parts of a tensor, as views."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tenfold._api.cell import Cell, Marks
from tenfold._api.registry import implements
from tenfold._api.tensor import Tensor, as_tensor, view, wrap
from tenfold._base.dtypes import Array
from tenfold._base.source import Source
from tenfold._graph import build, elementwise
from tenfold._graph.layout import Layout, row_major
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS


class PartCell(Cell):
    """One part of each number in a complex cell. It holds no value of its own, so it follows writes to the whole."""

    __slots__ = ("_part", "_whole")

    def __init__(self, whole: Cell, part: str) -> None:
        self._whole, self._part = whole, part

    @property
    def _node(self) -> Node:  # type: ignore[override]
        whole = self._whole._node
        if whole.data is None:
            return elementwise.apply(OPERATIONS[self._part], (whole,))
        return build.adopt(getattr(whole.data, self._part))

    def read(self, layout: Layout, source: Source | None = None) -> Node:
        return elementwise.apply(OPERATIONS[self._part], (self._whole.read(layout),))

    def write(self, region: Layout, value: Node, marks: Marks | None = None) -> None:
        # Arithmetic cannot put two parts together without disturbing infinities and signed zeros.
        value = build.update(self.read(region), row_major(region.shape), value)
        function, dtype = functools.partial(_with_part, self._part), self._whole._node.dtype
        self._whole.write(
            region,
            build.library(f"set {self._part}", function, (self._whole.read(region), value), region.shape, dtype),
            marks,
        )

    def node_to_evaluate(self, layout: Layout) -> Node:
        return self._whole._node

    def array(self, layout: Layout) -> Array:
        return getattr(self._whole.array(layout), self._part)  # type: ignore[no-any-return]


def _with_part(part: str, whole: Array, value: Array) -> Array:
    result = whole.copy()
    setattr(result, part, value)
    return result


def _part_of(x: Tensor, part: str) -> Tensor:
    if x._is_scalar:
        return wrap(elementwise.apply(OPERATIONS[part], (x._read(),)))
    return view(PartCell(x._share(), part), x._layout, x._writable)


@implements(np.real)
def real(x: Any, /) -> Tensor:
    """A view of the real parts. A tensor that is not complex is its own."""
    tensor = as_tensor(x)
    return _part_of(tensor, "real") if tensor.dtype.kind == "c" else tensor


@implements(np.imag)
def imag(x: Any, /) -> Tensor:
    """A view of the imaginary parts, or read-only zeros if the tensor is not complex."""
    tensor = as_tensor(x)
    if tensor.dtype.kind == "c":
        return _part_of(tensor, "imag")
    zeros = build.full(tensor.shape, 0, tensor.dtype)
    return wrap(zeros) if tensor._is_scalar else view(Cell(zeros), row_major(zeros.shape), writable=False)

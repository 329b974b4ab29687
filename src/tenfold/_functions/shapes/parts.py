"""Views of a tensor's real or imaginary parts, and of its bytes as another dtype."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.source import Source
from tenfold._functions.registry import implements
from tenfold._graph import build, elementwise, helpers
from tenfold._graph.layout import Layout, row_major, view_of
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS
from tenfold._graph.orders import is_column_major
from tenfold._tensor.arguments import translated
from tenfold._tensor.cell import Cell
from tenfold._tensor.devices import placed
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor, view, wrap, wrap_like


class DerivedCell(Cell):
    """A cell whose value is derived from another's. It stores nothing, so it sees writes to the whole."""

    __slots__ = ("_whole",)

    _whole: Cell

    @property
    def root(self) -> Cell:
        return self._whole.root

    def node_to_evaluate(self, layout: Layout) -> Node:
        return self.root._node

    def array(self, layout: Layout) -> Array:
        return self.within(self.root.array(row_major(self.root._node.shape)), layout)


class BytesCell(DerivedCell):
    """A view's bytes as another dtype. NumPy converts them, so each use costs a pass over the whole view."""

    __slots__ = ("_dtype", "_region", "_shape")

    def __init__(self, whole: Cell, region: Layout, shape: Shape, dtype: DType) -> None:
        self._whole, self._region, self._shape, self._dtype = whole, region, shape, dtype

    @property
    def _node(self) -> Node:  # type: ignore[override]
        return build.full(self._shape, 0, self._dtype)  # only its dtype and shape are asked for

    def within(self, memory: Array, layout: Layout) -> Array:
        source = self._whole.within(memory, self._region)
        return view_of(_reinterpreted(self._shape, self._dtype, source), layout)

    def read(self, layout: Layout, source: Source | None = None) -> Node:
        return build.view(_converted(self._whole.read(self._region), self._shape, self._dtype), layout)

    def write(self, region: Layout, value: Node) -> None:
        changed = build.update(self.read(row_major(self._shape)), region, value)
        self._whole.write(self._region, _converted(changed, self._region.shape, self._whole._node.dtype))


def _reinterpreted(shape: Shape, dtype: DType, array: Array) -> Array:
    fits = array.itemsize == dtype.itemsize or array.strides[-1] == array.itemsize
    return (array if fits else array.copy()).view(dtype).reshape(shape)


def _converted(node: Node, shape: Shape, dtype: DType) -> Node:
    return build.library("view", functools.partial(_reinterpreted, shape, dtype), (node,), shape, dtype)


def as_dtype(x: Tensor, dtype: DType) -> Tensor:
    """`ndarray.view`."""
    model = np.lib.stride_tricks.as_strided(
        np.zeros(1, x.dtype), x.shape, [stride * x.itemsize for stride in x._logical_layout.strides]
    )
    with translated("view"):
        shape = model.view(dtype).shape
    if x._is_scalar:
        return wrap(_converted(x._read(), shape, dtype))
    if dtype.itemsize == x.itemsize and is_column_major(*x._logical_layout[:2]):
        return as_dtype(x.T, dtype).T
    return view(BytesCell(x._share(), x._layout, shape, dtype), row_major(shape), x._writable)


class PartCell(DerivedCell):
    """One part of each number in a complex cell."""

    __slots__ = ("_part",)
    spacing = 2

    def __init__(self, whole: Cell, part: str) -> None:
        self._whole, self._part = whole, part

    @property
    def _node(self) -> Node:  # type: ignore[override]
        whole = self._whole._node
        if whole.data is None or whole.place.accelerator is not None:
            return elementwise.apply(OPERATIONS[self._part], (whole,))
        return build.adopt(getattr(whole.data, self._part))

    def read(self, layout: Layout, source: Source | None = None) -> Node:
        return elementwise.apply(OPERATIONS[self._part], (self._whole.read(layout),))

    def write(self, region: Layout, value: Node) -> None:
        whole = self._whole.read(region)
        parts = {part: elementwise.apply(OPERATIONS[part], (whole,)) for part in ("real", "imag")}
        parts[self._part] = build.update(parts[self._part], row_major(region.shape), value)
        self._whole.write(region, helpers.record_map(helpers.FROM_PARTS, whole.dtype, *parts.values()))

    def within(self, memory: Array, layout: Layout) -> Array:
        return getattr(self._whole.within(memory, layout), self._part)  # type: ignore[no-any-return]

    def array(self, layout: Layout) -> Array:
        return getattr(self._whole.array(layout), self._part)  # type: ignore[no-any-return]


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
    zeros = placed(build.full(tensor.shape, 0, tensor.dtype), tensor._place)
    return (
        wrap(zeros) if tensor._is_scalar else (like := wrap_like(zeros, tensor, "A"))._view(like._logical_layout, False)
    )

"""Turning the tensors that a fused function returns into what NumPy would have returned."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from tenfold._api.cell import Cell
from tenfold._api.devices import is_on_gpu
from tenfold._api.exports import alias, is_writable_export, whole_cell
from tenfold._api.tensor import Tensor
from tenfold._base import buffers
from tenfold._base.dtypes import Array
from tenfold._graph.layout import row_major
from tenfold._graph.node import Node
from tenfold._runtime.evaluation import data_of


class Results:
    """`want` the tensors, evaluate `nodes`, then `convert` each value. Tensors that were not wanted stay tensors.

    A node whose memory is given to the caller joins the call's loans, so it gets a copy only if it outlives the call.
    """

    __slots__ = ("_arguments", "_arrays", "_claimed", "_first_serial", "_loans", "_memories", "nodes")

    def __init__(
        self, arguments: Collection[Array], memories: dict[int, Array], first_serial: int, loans: list[Node]
    ) -> None:
        self._arguments = arguments
        self._memories = memories  # what each of this call's argument cells covers, by the cell's id
        self._first_serial = first_serial
        self._arrays: dict[int, Any] = {}
        self._claimed: set[int] = set()  # cells whose whole array some tensor has become
        # By the id of a cell, whose views are all taken from the one array, or else of a tensor.
        self.nodes: dict[int, Node] = {}
        self._loans = loans

    def want(self, tensors: list[Tensor]) -> None:
        by_cell: dict[Cell, dict[int, Tensor]] = {}
        for tensor in tensors:
            if tensor._node is not None:
                self.nodes[id(tensor)] = tensor._node
            elif id(cell := whole_cell(tensor)) not in self._memories:
                by_cell.setdefault(cell, {})[id(tensor)] = tensor
        for cell, views in by_cell.items():
            if (memory := cell.exported_memory()) is not None:
                self._memories[id(cell)] = memory
            elif not cell.owns_value:
                # It is an argument of an enclosing call, whose caller's memory is not ours to hand out.
                self.nodes.update({key: tensor._read() for key, tensor in views.items()})
            elif len(views) > 1 or next(iter(views.values()))._cell is not cell:
                self.nodes[id(cell)] = cell._node
            else:
                ((key, tensor),) = views.items()
                node = cell.node_to_evaluate(tensor._layout)
                self.nodes[id(cell) if node is cell._node else key] = node

    def convert(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return value if value.base is None else self._argument_or(value)
        if not isinstance(value, Tensor):
            return value
        if id(value) not in self._arrays:
            self._arrays[id(value)] = self._array(value)
        return self._arrays[id(value)]

    def _array(self, tensor: Tensor) -> Any:
        if (node := self.nodes.get(id(tensor))) is not None:
            return self._take(node) if node.shape else data_of(node)[()]
        if tensor._node is not None:
            return tensor
        key = id(whole_cell(tensor))
        if key in self._memories:
            return alias(self._memories[key], tensor)
        if key not in self.nodes:
            return tensor
        if key not in self._arrays:
            self._arrays[key] = self._take(self.nodes[key])
        whole = self._arrays[key]
        if not tensor.shape:
            return alias(whole, tensor)[()]
        is_whole = tensor._layout == row_major(whole.shape) and tensor._writable and id(tensor._cell) == key
        if not is_whole or key in self._claimed:
            return alias(whole, tensor)
        self._claimed.add(key)
        return whole

    def _take(self, node: Node) -> Array:
        if is_on_gpu(node):
            return data_of(node)
        # Another thread may be reading a node that is older than the call.
        if node.serial > self._first_serial and node.shape and buffers.is_sole_owner(node):
            self._loans.append(node)
            return data_of(node)
        return buffers.copy_of(data_of(node), node.dtype)

    def _argument_or(self, array: Array) -> Array:
        """`return np.asarray(x)` returns `x` itself."""
        if not is_writable_export(array):
            return array
        interface = array.__array_interface__
        return next((each for each in self._arguments if each.__array_interface__ == interface), array)

"""Single elements under `fuse`. They are read and written at once, through a port if more are likely to follow."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tenfold._api import creation, ports
from tenfold._api.exports import alias, whole_cell
from tenfold._api.ports import Port
from tenfold._api.scope import scope
from tenfold._api.tensor import Tensor, are_traced, wrap
from tenfold._base import counters
from tenfold._base.dtypes import Array
from tenfold._base.source import caller
from tenfold._graph.layout import Layout
from tenfold._graph.node import TILED
from tenfold._runtime.evaluation import lock

_MOST_PORTS = 1 << 16  # on one cell
_LARGEST_FETCHED = 1 << 16  # bytes that come from a GPU, or out of tiles, for the sake of one element
_LOOP = 8  # element writes in a row; fewer are boundary conditions, and are not worth computing a tensor for


class _Counted:
    """A port's array while profiling."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, key: Any) -> Any:
        if type(value := self.array[key]) is not np.ndarray:
            counters.count_element(caller())
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array[key] = value
        counters.count_element(caller())


def _open(x: Tensor, array: Array, writes: bool) -> Port:
    cell = whole_cell(x)
    if len(cell._ports or ()) >= _MOST_PORTS:
        ports.close(cell)
    if cell._ports is None:
        cell._ports, ports.open_cells[id(cell)] = {}, cell
    x._port = port = cell._ports.setdefault((x._cell, x._layout, x._writable), Port())
    port.reads = _Counted(array) if counters.active.get() else array
    port.writes = port.reads if writes else port.writes
    return port


def is_eager(*values: Any) -> bool:
    return scope.cells is not None and not are_traced(values)


def read(x: Tensor, key: tuple[Any, ...], region: Layout) -> Any:
    with lock:
        x._share()
        if x.is_materialized and (type(x._base_node.data) is np.ndarray or x._base_node.nbytes <= _LARGEST_FETCHED):
            return _open(x, x._cell.port_array(x._layout), writes=False).reads[key]
    counters.count_element(caller())
    return x._view(region)._array()[()]


def iterate(vector: Tensor) -> Iterator[Any]:
    vector._share()
    for place in range(len(vector)):
        yield vector[place] if (array := vector._port.reads) is None else array[place]


def remember_row(x: Tensor, key: Any, row: Tensor) -> None:
    with lock:
        if whole_cell(x)._ports and x.is_materialized:
            _open(x, x._cell.port_array(x._layout), writes=False).rows[key] = row


def write(x: Tensor, key: tuple[Any, ...], region: Layout, value: Any) -> None:
    node = creation.converted(value, x.dtype)
    with lock:
        x._share()
        cell, was_computed = whole_cell(x), x.is_materialized
        streak = cell._streak + 1
        if node.shape or not (was_computed or streak >= _LOOP):
            x._cell.write(region, node)
        else:
            number = wrap(node)._array()[()]
            del node
            if cell._ports and not any([port.writes is not None for port in cell._ports.values()]):
                ports.close(cell)
            fits_densely = x._base_node.kind is not TILED or x._base_node.nbytes <= _LARGEST_FETCHED
            if (streak >= _LOOP and fits_densely) or cell._ports or cell.writes_cheaply():
                _open(x, alias(cell.memory_to_write(), x), writes=True).writes[key] = number
            else:
                x._cell.write(region, creation.converted(number, x.dtype))
                x.materialize()
        cell._streak = streak


def beside_an_element(function: Callable[..., Any], *operands: Any) -> Any:
    """In a loop over elements, a reduction's result joins in as a NumPy scalar. Otherwise NotImplemented."""
    values: list[Any] = []
    for x in operands:
        if type(x) is Tensor and x._node is not None and not x._node.shape:
            if scope.cells is None or (x._node.data is None and are_traced([x])):
                return NotImplemented
            values.append((x._node.data if type(x._node.data) is np.ndarray else x._array())[()])
        elif isinstance(x, np.generic) or (type(x) is np.ndarray and not x.ndim):
            values.append(x)
        else:
            return NotImplemented
    return function(*values)

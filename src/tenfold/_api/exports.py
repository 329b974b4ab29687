"""Handing a tensor's memory to the user: read-only as a rule, and writable inside a fused call."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold._api import devices, ports
from tenfold._api.cell import Cell
from tenfold._api.scope import scope
from tenfold._base.devices import CPU, Device
from tenfold._base.dtypes import Array
from tenfold._graph.layout import row_major
from tenfold._graph.node import VIEW
from tenfold._runtime.evaluation import data_of, lock

if TYPE_CHECKING:
    from tenfold._api.tensor import Tensor

DLPACK_KINDS = {"cpu": 1, "cuda": 2, "wgpu": 15}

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
    """The cell that holds a view's elements. A view of parts, or of the bytes as another dtype, only refers to it."""
    return tensor._cell.root


def alias(memory: Array, tensor: Tensor) -> Array:
    """A view's elements for the user, out of the memory of its whole cell."""
    array = tensor._cell.within(memory, tensor._layout)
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
        if cell._ports:
            ports.close(cell)
        # A thread that the body started has no scope, but must not see an argument frozen.
        if scope.cells is not None or not cell.owns_value or cell.is_aliased():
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
        if not cell.is_aliased():
            cell.end_export()
        if (memory := cell.exported_memory()) is None:
            memory = anchored(cell.memory_to_export())
            cell._export = weakref.ref(memory)
    if scope.cells is not None and cell.owns_value:
        cells, key = scope.cells, id(cell)
        cells[key] = weakref.ref(cell, lambda _: cells.pop(key, None))
    return memory


def to_dlpack(tensor: Tensor, copy: bool | None, **keywords: Any) -> Any:
    """Consumers write to what they are given, whatever its flags say. So they get memory that nothing else reads.

    The tensor shares it until it is next computed with or written, and then moves to a copy.
    """
    if tensor.dtype.kind == "V":
        raise BufferError(
            "NumPy cannot export bfloat16 through DLPack. Export t.view(tenfold.uint16), and view it back."
        )
    layout = tensor._logical_layout
    # torch ends the process when it is given a negative stride.
    is_odd = any([stride < 0 for stride in layout.strides]) or (tensor._node is None and not tensor._writable)
    if is_odd and copy is False:
        raise BufferError(f"a reversed or read-only view needs a copy to be exported, and this is one: {layout}")
    if is_odd or copy or tensor._is_scalar:
        return np.array(tensor._array(), order="C").__dlpack__(copy=copy, **keywords)
    tensor._share()
    with lock:
        ports.close(cell := whole_cell(tensor))
        if scope.cells is not None or not cell.owns_value or cell.is_aliased():
            array = export(tensor)
        else:
            if (memory := cell.exported_memory()) is None:
                memory = anchored(cell.memory_to_export())
                cell._export, cell._is_lent = weakref.ref(memory), True
            array = alias(memory, tensor)
            array.setflags(write=(keywords.get("max_version") or (0,))[0] < 1)  # older versions have no such flag
    return (array if min(array.strides, default=0) >= 0 else array.copy()).__dlpack__(copy=copy, **keywords)


def dlpack_device(device: Device) -> tuple[int, int]:
    kind, _, number = device.partition(":")
    return DLPACK_KINDS[kind], int(kind != CPU and number.isdigit() and number)


def from_gpu_to_dlpack(tensor: Tensor, copy: bool | None, stream: Any, max_version: Any, target: Any) -> Any:
    """A whole tensor on CUDA shares its memory, as on the CPU. A view of one is copied there first."""
    own, gpu = dlpack_device(tensor.device), tensor._place.accelerator
    if target is not None and tuple(target) == dlpack_device(CPU) and copy is not False:
        return to_dlpack(tensor.to_device(CPU), None, stream=None, max_version=max_version)
    if own[0] != DLPACK_KINDS["cuda"] or (target is not None and tuple(target) != own):
        raise BufferError(f'a tensor on {tensor.device} cannot be shared with that device. Use to_device("cpu") first.')
    from tenfold._backends.gpu.cuda import dlpack  # it needs the extra

    with lock:
        is_whole = not tensor._is_scalar and type(tensor._share()) is Cell and tensor._writable
        is_whole = is_whole and tensor._layout == row_major(tensor._base_node.shape)
        if not tensor.size:
            array = None
        elif is_whole and not copy:
            array = tensor._cell.lend_from_gpu()
        elif copy is False:
            raise BufferError(f"a view on {tensor.device} needs a copy to be exported, and this is one")
        else:
            array = devices.fresh_on_gpu(tensor._read())
        return dlpack.export(gpu, array, tensor, stream, max_version)  # type: ignore[arg-type]


def end_scope() -> None:
    """After the outermost fused call, tensors and their exports are independent again."""
    cells, scope.cells = scope.cells, None
    while cells:
        if (cell := cells.popitem()[1]()) is not None:
            cell.end_export()

"""Handing a tensor's memory to the user: read-only as an ndarray, and lent through DLPack."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from tenfold._base.devices import CPU, Device
from tenfold._base.dtypes import Array
from tenfold._base.locks import lock
from tenfold._graph.kinds import VIEW
from tenfold._graph.layout import row_major
from tenfold._runtime.evaluation import data_of
from tenfold._tensor import devices
from tenfold._tensor.cell import Cell
from tenfold._tensor.tensor import Tensor

DLPACK_KINDS = {"cpu": 1, "cuda": 2, "wgpu": 15}


class _Anchor(np.ndarray[Any, Any]):
    __slots__ = ()


def _anchored(array: Array) -> Array:
    """A view that its own views keep alive, so that a weak reference to it tells whether any of them lives.

    NumPy makes a view's base the memory's owner, skipping the views between, but stops at a change of class.
    """
    return array.view().view(_Anchor).view().view(np.ndarray)


def export(tensor: Tensor) -> Array:
    """An ndarray over the tensor's memory. It is read-only, and unchanged while it lives."""
    node = tensor._node
    array = (tensor._array() if node is None or node.kind is VIEW else data_of(node)).view()
    array.setflags(False)  # type: ignore[call-arg]  # a keyword would double its cost
    return array


def to_dlpack(tensor: Tensor, copy: bool | None, **keywords: Any) -> Any:
    """Export a tensor on the host through DLPack.

    Consumers write to what they are given, whatever its flags say, so they get memory that nothing else reads. The
    tensor shares that memory until it is next computed with or written, and then moves to a copy.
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
    if tensor._is_plain:  # this is outside the lock, since reading a file releases it
        tensor.materialize()
    with lock:
        if (memory := (cell := tensor._cell.root).exported_memory()) is None:
            memory = _anchored(cell.memory_to_export())
            cell._export, cell._is_lent = weakref.ref(memory), True
        array = tensor._cell.within(memory, tensor._layout)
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

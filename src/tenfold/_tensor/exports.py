"""Handing a tensor's memory to the user: read-only as an ndarray, and lent through DLPack or CUDA's interface."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from tenfold._base.accelerators import capsule_contents
from tenfold._base.devices import CPU, Device, driver, resolve
from tenfold._base.dtypes import Array
from tenfold._base.errors import DeviceError
from tenfold._base.locks import lock
from tenfold._graph import build
from tenfold._graph.kinds import VIEW
from tenfold._graph.layout import row_major
from tenfold._graph.orders import is_dense
from tenfold._runtime.evaluation import data_of
from tenfold._tensor import devices
from tenfold._tensor.cell import Cell
from tenfold._tensor.tensor import Tensor, wrap_array

DLPACK_KINDS = {"cpu": 1, "cuda": 2, "wgpu": 15}
_FLAGS_OFFSET, _IS_COPIED = 24, 2  # in a DLManagedTensorVersioned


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


def _as_copy(capsule: Any) -> Any:
    """Tell the consumer that the capsule's memory is its alone. Before version 1, DLPack had no flags."""
    address, is_versioned = capsule_contents(capsule)
    if is_versioned:
        ctypes.c_uint64.from_address(address + _FLAGS_OFFSET).value |= _IS_COPIED
    return capsule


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
        capsule = np.array(tensor._array(), order="C").__dlpack__(**keywords)
        return capsule if copy is False else _as_copy(capsule)  # a scalar has no memory to share, and is not refused
    tensor._share()
    if tensor._is_plain:  # this is outside the lock, since reading a file releases it
        tensor.materialize()
    with lock:
        if (memory := (cell := tensor._cell.root).exported_memory()) is None:
            memory = _anchored(cell.memory_to_export())
            cell._export, cell._is_lent = weakref.ref(memory), True
        array = tensor._cell.within(memory, tensor._layout)
        array.setflags(write=(keywords.get("max_version") or (0,))[0] < 1)  # older versions have no such flag
    if min(array.strides, default=0) >= 0:
        return array.__dlpack__(copy=copy, **keywords)
    if copy is False:
        raise BufferError("a tensor that shares a reversed ndarray's memory needs a copy to be exported")
    return _as_copy(array.copy().__dlpack__(**keywords))


def dlpack_device(device: Device) -> tuple[int, int]:
    kind, _, number = device.partition(":")
    return DLPACK_KINDS[kind], int(kind != CPU and number.isdigit() and number)


def from_gpu_to_dlpack(tensor: Tensor, copy: bool | None, stream: Any, max_version: Any, target: Any) -> Any:
    """A whole tensor on CUDA shares its memory, as on the CPU. A view of one is copied there first."""
    own, gpu = dlpack_device(tensor.device), tensor._place.accelerator
    if target is not None and tuple(target) == dlpack_device(CPU) and copy is not False:
        return _as_copy(to_dlpack(tensor.to_device(CPU), copy, stream=None, max_version=max_version))
    if own[0] != DLPACK_KINDS["cuda"] or (target is not None and tuple(target) != own):
        raise BufferError(f'a tensor on {tensor.device} cannot be shared with that device. Use to_device("cpu") first.')
    from tenfold._backends.gpu.cuda import dlpack  # it needs the extra

    with lock:
        is_whole = not tensor._is_scalar and type(tensor._share()) is Cell and tensor._writable
        is_whole = is_whole and tensor._layout == row_major(tensor._base_node.shape)
        is_copied = bool(copy)
        if not tensor.size:
            array = None
        elif is_whole and not copy:
            array = tensor._cell.lend_from_gpu()
        elif copy is False:
            raise BufferError(f"a view on {tensor.device} needs a copy to be exported, and this is one")
        else:
            array, is_copied = devices.fresh_on_gpu(tensor._read()), True
        capsule = dlpack.export(gpu, array, tensor, stream, max_version)  # type: ignore[arg-type]
    return _as_copy(capsule) if is_copied else capsule


def cuda_array_interface(tensor: Tensor) -> dict[str, Any]:
    """Version 3 of the CUDA array interface. Only a tensor on CUDA has this attribute, and reading it computes it.

    The tensor and its views share the memory until one of them is next computed with or written, and then move to a
    copy. The memory lasts as long as any of them, and a later export refills it with their value at that time.
    A scalar, or a view that strides cannot express, such as the real part, is exported as a read-only copy.
    A tensor that has been exported cannot be resized.
    """
    if not tensor.device.startswith("cuda"):
        raise AttributeError(f"a tensor on {tensor.device} has no __cuda_array_interface__. Use to_device('cuda').")
    if tensor.dtype.kind == "V":
        raise AttributeError("__cuda_array_interface__ has no name for bfloat16. Use DLPack, which has one.")
    from tenfold._backends.gpu.cuda import array_interface  # it needs the extra

    gpu: Any = tensor._place.accelerator
    shape, dtype = tensor.shape, tensor.dtype
    if not tensor.size:
        return array_interface.describe(0, shape, dtype, None, False)
    with lock:
        if tensor._is_scalar or type(cell := tensor._share()) is not Cell:
            array = array_interface.lent(gpu, tensor, devices.fresh_on_gpu(tensor._read()))
            return array_interface.describe(array.memory.address, shape, dtype, None, True)
        array = array_interface.lent(gpu, cell, own := cell.lend_from_gpu())
        array_interface.keep(cell, tensor)
        if array is not own:
            cell._node = build.adopt_at(array, cell._node.place)
    _, steps, offset = tensor._layout
    strides = None if is_dense(shape, steps) else tuple([step * dtype.itemsize for step in steps])
    address = array.memory.address + offset * dtype.itemsize
    return array_interface.describe(address, shape, dtype, strides, not tensor._writable)


def with_cuda_imported(producer: Any, copy: bool | None) -> tuple[Any, bool | None]:
    """`asarray`'s arguments, after another library's CUDA array has become a tensor on the same GPU.

    Other objects are unchanged. So is an array that NumPy may be able to fetch from a GPU that tenfold cannot use.
    """
    if not isinstance(interface := getattr(producer, "__cuda_array_interface__", None), dict):
        return producer, copy
    # DLPack is preferred: torch's interface names no stream, and none can name bfloat16.
    kind, number = producer.__dlpack_device__() if hasattr(producer, "__dlpack_device__") else (0, 0)
    has_dlpack = kind == DLPACK_KINDS["cuda"] and interface.get("mask") is None
    try:
        number = number if has_dlpack else driver("cuda").number_holding(interface["data"][0])
        place = resolve(f"cuda:{number}")
    except DeviceError:
        if copy is False or not hasattr(producer, "__array__"):
            raise
        return producer, copy
    from tenfold._backends.gpu.cuda import array_interface, dlpack  # they need the extra

    gpu: Any = place.accelerator
    array = dlpack.borrow(gpu, producer) if has_dlpack else array_interface.borrow(gpu, producer, interface)
    node = build.adopt_at(array, place)
    if copy is not False and node.size:
        node = build.adopt_at(devices.fresh_on_gpu(node), place)
    return wrap_array(node), copy and None

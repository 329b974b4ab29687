"""DLPack for CUDA memory. NumPy makes and owns the capsules, as if for host memory that it never touches."""

from __future__ import annotations

import ctypes
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np

from tenfold._backends.gpu.cuda.device import Cuda, Memory
from tenfold._base import buffers, dtypes
from tenfold._base.accelerators import DeviceArray, capsule_contents
from tenfold._base.dtypes import UINT16

_HOST, _CUDA = 1, 2
_UNSIGNED, _BFLOAT = 1, 4
_UNORDERED, _DEFAULT_STREAM = -1, 1
_VERSIONED_HEADER = 32  # bytes before the tensor


class _Head(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("kind", ctypes.c_int32),
        ("number", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


def _head_of(capsule: Any) -> _Head:
    address, is_versioned = capsule_contents(capsule)
    return _Head.from_address(address + _VERSIONED_HEADER * is_versioned)


def export(gpu: Cuda, array: DeviceArray | None, model: Any, stream: int | None, max_version: Any) -> Any:
    """A DLPack capsule for a device array. `model` has the shape and dtype, and `array` is None if it is empty."""
    if stream == 0 or (stream is not None and stream < _UNORDERED):
        raise BufferError(f"{stream} names no CUDA stream in DLPack. The default one is 1.")
    is_bfloat16 = dtypes.is_bfloat16(model.dtype)
    dtype = UINT16 if is_bfloat16 else model.dtype
    if array is None:
        capsule = np.empty(model.shape, dtype).__dlpack__(max_version=max_version)
        _head_of(capsule).data = None
    else:
        if stream is not None and stream > _DEFAULT_STREAM:
            gpu.hold_up(stream)
        interface = {"data": (array.memory.address, False), "shape": array.shape, "strides": array.strides}
        holder = SimpleNamespace(__array_interface__=interface | {"typestr": dtype.str, "version": 3}, array=array)
        lent = np.asarray(holder)
        if stream not in (None, _DEFAULT_STREAM):
            # That stream may still be reading when the export dies, and the memory can then be overwritten or freed.
            weakref.finalize(lent, gpu.release, id, (array,), True).atexit = False
        capsule = lent.__dlpack__(max_version=max_version)
    head = _head_of(capsule)
    head.kind, head.number, head.code = _CUDA, gpu.number, _BFLOAT if is_bfloat16 else head.code
    return capsule


def borrow(gpu: Cuda, producer: Any) -> Any:
    """A DeviceArray over another library's memory, or an ndarray if it is empty."""
    try:
        capsule = producer.__dlpack__(stream=_DEFAULT_STREAM, max_version=(1, 0))
    except TypeError:  # the protocol's way to meet an older producer
        capsule = producer.__dlpack__(stream=_DEFAULT_STREAM)
    head = _head_of(capsule)
    kind, code = head.kind, head.code
    head.kind, head.code = _HOST, _UNSIGNED if code == _BFLOAT else code
    try:
        owner = SimpleNamespace(array=np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule)))
    finally:
        head.kind, head.code = kind, code
    shape, strides, address = owner.array.shape, owner.array.strides, buffers.address_of(owner.array)
    dtype = dtypes.bfloat16() if code == _BFLOAT else dtypes.supported(owner.array.dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    # Nothing may print that array, since its address means nothing on the host.
    memory, loan = Memory(address), owner.array.base
    # The loan lasts until the kernels that read it have ended.
    weakref.finalize(memory, gpu.release, id, (loan,), True).atexit = False
    return DeviceArray(gpu, memory, shape, dtype, strides, loan)

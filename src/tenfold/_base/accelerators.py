"""The name of a device, what tenfold asks of a GPU, and arrays in a GPU's memory."""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

from tenfold._base import buffers, counters
from tenfold._base.dtypes import UINT8, Array, DType, Shape

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_contents(capsule: Any) -> tuple[int, bool]:
    """The address of a DLPack capsule's structure, and whether that is the versioned one."""
    name = _name_of(capsule)
    return _pointer_of(capsule, name), name.endswith(b"versioned")


class Device(str):
    """Something that holds and computes tensors. It equals its name, so NumPy accepts the CPU too."""

    __slots__ = ()
    __module__ = "tenfold"

    def __repr__(self) -> str:
        return str(self)


class Accelerator:
    """A GPU. Its work takes effect in the order in which it was asked for."""

    device: Device
    description: str
    missing_dtypes: frozenset[DType] = frozenset()  # the dtypes that the device cannot compute with
    atomic_dtypes: frozenset[DType]  # the dtypes that it can add atomically

    def allocate(self, nbytes: int) -> Any:
        """Allocate memory, which goes back to a pool when its last reference dies."""
        raise NotImplementedError

    def write(self, target: DeviceArray, source: Array) -> None:
        """Copy a vector of bytes to the device. The caller may change `source` as soon as this returns."""
        raise NotImplementedError

    def read(self, source: DeviceArray, start: int, target: Array) -> None:
        """Once earlier work has ended, fill `target` with the bytes from `start` bytes past the first element."""
        raise NotImplementedError

    def synchronize(self) -> None:
        raise NotImplementedError

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        nbytes = math.prod(shape) * dtype.itemsize
        array = DeviceArray(self, self.allocate(nbytes), shape, dtype)
        counters.count("bytes_allocated", nbytes)
        return array

    def scratch(self, nbytes: int) -> DeviceArray:
        return self.empty((nbytes,), UINT8)

    def upload(self, array: Array) -> DeviceArray:
        """Copy an array to the device. It must not be empty, and must have a supported dtype in native byte order."""
        target = self.empty(array.shape, array.dtype)
        with counters.timed(counters.RUNNING, f"copy to {self.device}", None, array.nbytes):
            self.write(target, np.ascontiguousarray(array).reshape(-1).view(UINT8))
        counters.count("bytes_transferred", array.nbytes)
        return target


class _Flags(NamedTuple):
    c_contiguous: bool
    carray: bool


class DeviceArray:
    """An array in a GPU's memory, with those attributes of an ndarray that planning reads. It is never empty."""

    __slots__ = ("accelerator", "base", "dtype", "flags", "memory", "shape", "strides")

    def __init__(
        self,
        accelerator: Accelerator,
        memory: Any,
        shape: Shape,
        dtype: DType,
        strides: tuple[int, ...] | None = None,
        base: Any = None,
    ) -> None:
        self.accelerator, self.memory, self.shape, self.dtype = accelerator, memory, shape, dtype
        dense = tuple([math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))])
        is_dense = not strides or all([n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)])
        self.strides = dense if is_dense or strides is None else strides
        self.flags = _Flags(is_dense, is_dense)
        self.base = base  # whatever else can see the memory

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def reach(self) -> int:
        """The bytes from its lowest element to the end of its highest."""
        if self.flags.carray:
            return self.nbytes
        steps = zip(self.shape, self.strides, strict=True)
        return self.dtype.itemsize + sum([(extent - 1) * abs(stride) for extent, stride in steps])

    def reshape(self, shape: Shape) -> DeviceArray:
        return DeviceArray(self.accelerator, self.memory, shape, self.dtype, None, self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """A copy on the host."""
        start = sum([min((extent - 1) * stride, 0) for extent, stride in zip(self.shape, self.strides, strict=True)])
        host = buffers.empty(self.shape if self.flags.carray else (self.reach // self.dtype.itemsize,), self.dtype)
        with counters.timed(counters.RUNNING, f"copy from {self.accelerator.device}", None, host.nbytes):
            self.accelerator.read(self, start, host.reshape(-1).view(UINT8))
        counters.count("bytes_transferred", host.nbytes)
        return host if self.flags.carray else np.ndarray(self.shape, self.dtype, host, -start, self.strides).copy()

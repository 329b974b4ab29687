"""Version 3 of the CUDA array interface, which Numba and CuPy use.

It passes a bare address. A consumer keeps the exporting object alive, and never says when it has finished.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from cuda.bindings import driver

from tenfold._backends.gpu.cuda.device import Cuda, Memory
from tenfold._backends.gpu.cuda.driver import STREAM, call
from tenfold._base import buffers, dtypes
from tenfold._base.accelerators import DeviceArray
from tenfold._base.dtypes import DType, Shape
from tenfold._base.errors import ArgumentError, DTypeError


class _Loan:
    def __init__(self, data: DeviceArray) -> None:
        self.data = data


_loans: dict[int, list[_Loan]] = {}  # by the identity of their owner
_owners: dict[int, object] = {}  # by the identity of a tensor that was exported


def _end_loans(gpu: Cuda, key: int) -> None:
    # A consumer's stream may still be using the memory.
    gpu.release(id, (_loans.pop(key),), True)


def keep(owner: object, tensor: object) -> None:
    """Hold a tensor's cell while the tensor lives, so that `resize` refuses to swap it and free the loans."""
    if id(tensor) not in _owners:
        _owners[id(tensor)] = owner
        weakref.finalize(tensor, _owners.pop, id(tensor)).atexit = False


def lent(gpu: Cuda, owner: object, array: DeviceArray) -> DeviceArray:
    """A dense array with this one's value, which lives as long as the owner. No node may be reading `array`.

    The owner's earlier loan is refilled unless something else holds it, so a loop of exports does not pile up memory.
    """
    if (loans := _loans.get(id(owner))) is None:
        loans = _loans[id(owner)] = []
        weakref.finalize(owner, _end_loans, gpu, id(owner)).atexit = False
    if any([loan.data is array for loan in loans]):
        return array
    for loan in loans:
        if (loan.data.shape, loan.data.dtype) == (array.shape, array.dtype) and buffers.is_sole_owner(loan):
            with gpu.current():
                call(driver.cuMemcpyDtoDAsync, loan.data.memory.address, array.memory.address, array.nbytes, STREAM)
            return loan.data
    loans.append(_Loan(array))
    return array


def describe(address: int, shape: Shape, dtype: DType, strides: Shape | None, is_read_only: bool) -> dict[str, Any]:
    """The interface's dictionary. Its stream tells the consumer where work on the memory may still be queued."""
    layout = {"shape": shape, "strides": strides, "typestr": dtype.str, "descr": dtype.descr}
    return layout | {"data": (address, is_read_only), "stream": STREAM, "version": 3}


def borrow(gpu: Cuda, producer: object, interface: Mapping[str, Any]) -> Any:
    """A DeviceArray over another library's memory, or an ndarray if it is empty."""
    name, given, stream = type(producer).__name__, np.dtype(interface["typestr"]), interface.get("stream")
    if interface.get("mask") is not None:
        raise DTypeError(f"tensors cannot hold a {name} with a mask, as the mask would be lost. Fill it in first.")
    if not given.isnative:
        raise DTypeError(f"a {name} on a GPU must be in native byte order, not {given.str}")
    if stream == 0:
        raise ArgumentError(f"this {name} gives stream 0, which the CUDA array interface forbids. The default is 1.")
    dtype, shape = dtypes.supported(given), tuple(map(int, interface["shape"]))
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = None if interface.get("strides") is None else tuple(map(int, interface["strides"]))
    memory = Memory(int(interface["data"][0]))
    array = DeviceArray(gpu, memory, shape, dtype, strides, producer)
    if memory.address % dtype.alignment or any([stride % dtype.itemsize for stride in array.strides]):
        raise ArgumentError(f"the elements of this {name} are not aligned. Pass a contiguous copy of it.")
    if stream not in (None, STREAM):
        with gpu.current():
            call(driver.cuStreamSynchronize, stream)
    # The loan lasts until the kernels that read it have ended.
    weakref.finalize(memory, gpu.release, id, (producer,), True).atexit = False
    return array

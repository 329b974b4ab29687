"""Host memory: aligned, and pooled because fresh pages cost more than most kernels that fill them.

A block goes back to the pool when the last array over it dies, so memory that anyone can still see is never reused.
"""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base import counters, machine
from tenfold._base.dtypes import UINT8, Array, DType, Shape
from tenfold._base.errors import OutOfMemory

ALIGNMENT = 64
SMALLEST_POOLED = 1 << 15  # malloc recycles smaller blocks well enough
MOST_IDLE_BYTES = 1 << 29
MOST_IDLE_BLOCKS = 64
_MOST_SPARE_BYTES = 1 << 26  # the most room that a fresh block is given beyond what was asked for
SMALLEST_CHECKED = 1 << 28  # smaller requests skip `require`'s check, since asking the system takes 0.2 ms

# Blocks by address, oldest first. Finalisers run at any moment, so this takes no lock. It relies on atomic pops, and on
# `list(_idle.values())`: unlike listing items, that makes no objects, so no collection can start half way through.
_idle: dict[int, tuple[int, Array]] = {}
# All of memory as 64-bit words, offset so that `id(x) >> 3` indexes the first field after x's object header.
_first_fields = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_int64))


def trim(nbytes: int) -> None:
    """Free the oldest idle blocks, until at most `nbytes` and `MOST_IDLE_BLOCKS` are left."""
    blocks = list(_idle.values())
    total = sum([block.size for _, block in blocks])
    for address, block in blocks:
        if total <= nbytes and len(_idle) <= MOST_IDLE_BLOCKS:
            break
        _idle.pop(address, None)
        total -= block.size


class _Lease:
    """The base of an array over a pooled block. It returns the block to the pool when it dies."""

    __slots__ = ("__array_interface__", "address", "block")

    def __init__(self, address: int, block: Array, shape: Shape, dtype: DType) -> None:
        self.address = address
        self.block = block
        self.__array_interface__ = {
            "data": (address, False),
            "shape": shape,
            "typestr": dtype.str,
            "descr": dtype,  # read only for bfloat16, which the line above cannot spell
            "version": 3,
        }

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit this module's names may be gone, and Ctrl-C can stop `__init__`.
        if not is_finalizing() and hasattr(self, "block") and self.block.size <= MOST_IDLE_BYTES:
            _idle[self.address] = self.address, self.block
            trim(MOST_IDLE_BYTES)


def require(nbytes: int) -> None:
    """Raise if `nbytes` are not available. The system would grant them, and then kill the process for using them."""
    if nbytes >= SMALLEST_CHECKED and nbytes > machine.available_memory():
        _idle.clear()
        available = machine.available_memory()
        if nbytes > available:
            raise OutOfMemory(nbytes, available)


def _reused(nbytes: int) -> tuple[int, Array] | None:
    """Take the idle block that fits most tightly. Among equals, the most recent is likeliest to be in cache."""
    best, tightest = 0, 4 * nbytes
    blocks = list(_idle.values())  # while they are held, no smaller block can come to have one of their addresses
    for address, block in blocks:
        if nbytes + ALIGNMENT <= block.size <= tightest:
            best, tightest = address, block.size
    return _idle.pop(best, None)


def _fresh(nbytes: int) -> tuple[int, Array]:
    require(nbytes)
    try:
        # The spare half lets an array that grows keep its block, and takes no memory until it is touched.
        block = np.empty(nbytes + min(nbytes // 2, _MOST_SPARE_BYTES) + ALIGNMENT, UINT8)
    except MemoryError:
        raise OutOfMemory(nbytes, machine.available_memory()) from None
    return -(-block.ctypes.data // ALIGNMENT) * ALIGNMENT, block


def empty(shape: Shape, dtype: DType) -> Array:
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < SMALLEST_POOLED:
        array = np.empty(shape, dtype)
    else:
        array = np.asarray(_Lease(*(_reused(nbytes) or _fresh(nbytes)), shape, dtype))
    counters.count("bytes_allocated", nbytes)
    return array


def copy_of(array: Array, dtype: DType) -> Array:
    if array.dtype is dtype and array.nbytes < SMALLEST_POOLED and not counters.active.get():
        return np.array(array, order="C")
    copy = empty(array.shape, dtype)
    np.copyto(copy, array, casting="unsafe")
    return copy


def address_of(array: Array) -> int:
    """The data pointer, read from the array object's first field. That takes a tenth of the time of `ctypes.data`."""
    return _first_fields[id(array) >> 3]  # type: ignore[no-any-return]


def owns_memory(array: Array) -> bool:
    """Whether every other array over this memory holds a reference to this one. Views and borrowed arrays do not."""
    base: Any = array.base
    return (base is None or type(base) is _Lease) and array.flags.carray


def _references(holder: Any) -> int:
    return sys.getrefcount(holder.data)


class _Probe:
    data = object()


_ONE_REFERENCE = _references(_Probe)  # measured, since interpreters count their own temporaries differently


def is_sole_owner(holder: Any) -> bool:
    """Whether nothing but `holder.data` can see that memory, so that it may be overwritten."""
    return _references(holder) == _ONE_REFERENCE and owns_memory(holder.data)


def give_back() -> None:
    """Return idle memory to the system: the pool's, and what glibc keeps of other libraries' freed arrays."""
    trim(0)
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)

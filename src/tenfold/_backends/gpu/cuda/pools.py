"""Keeping freed device memory for reuse: in the driver's pool where the device has them, and otherwise in our own.

All of tenfold's work is on one stream, so memory may be handed out again while kernels that used it are still queued.
Everything here must be called in the device's context.
"""

from __future__ import annotations

import contextlib
from typing import Any

from cuda.bindings import driver

from tenfold._backends.gpu.cuda.driver import STREAM, attribute, call
from tenfold._base.errors import DeviceError

_MOST_IDLE_BLOCKS = 64


class DriverPool:
    """A stream-ordered pool. It is not the device's default one, which gives back what is freed at each wait."""

    def __init__(self, number: int, most_idle_bytes: int) -> None:
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = number
        self._handle = call(driver.cuMemPoolCreate, properties)
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call(driver.cuMemPoolSetAttribute, self._handle, threshold, driver.cuuint64_t(most_idle_bytes))

    def take(self, nbytes: int) -> tuple[int, int]:
        """The address and size of a block of at least this many bytes."""
        return int(call(driver.cuMemAllocFromPoolAsync, nbytes, self._handle, STREAM)), nbytes

    def give_back(self, address: int, nbytes: int) -> None:
        driver.cuMemFreeAsync(address, STREAM)

    def trim(self) -> None:
        call(driver.cuCtxSynchronize)
        call(driver.cuMemPoolTrimTo, self._handle, 0)


class OwnPool:
    """A list of idle blocks from `cuMemAlloc`, since freeing one means waiting for the device.

    It has no lock, because a finaliser may call it at any moment. Whoever removes a block from the list owns it.
    """

    def __init__(self, most_idle_bytes: int) -> None:
        self._most_idle_bytes = most_idle_bytes
        self._idle: list[tuple[int, int]] = []

    def take(self, nbytes: int) -> tuple[int, int]:
        """The address and size of a block of at least this many bytes."""
        for block in self._idle[::-1]:
            if nbytes <= block[1] <= nbytes + nbytes // 2:
                with contextlib.suppress(ValueError):  # another thread has taken it
                    self._idle.remove(block)
                    return block
        return int(call(driver.cuMemAlloc, nbytes)), nbytes

    def give_back(self, address: int, nbytes: int) -> None:
        self._idle.append((address, nbytes))
        self.trim(self._most_idle_bytes)

    def trim(self, kept_bytes: int = 0) -> None:
        with contextlib.suppress(IndexError):  # another thread has emptied the list
            while len(self._idle) > _MOST_IDLE_BLOCKS or sum([size for _, size in self._idle]) > kept_bytes:
                address, _ = self._idle.pop(0)
                driver.cuCtxSynchronize()  # cuMemFree does not promise to wait for the block's readers
                driver.cuMemFree(address)


def pool_for(number: int, handle: Any) -> DriverPool | OwnPool:
    """Some virtual GPUs and Windows drivers have no pools, and a driver that has them may refuse to make another."""
    total = call(driver.cuMemGetInfo)[1]
    if attribute(handle, "MEMORY_POOLS_SUPPORTED"):
        with contextlib.suppress(DeviceError, MemoryError):
            return DriverPool(number, total // 2)
    # The driver cannot take these blocks back when another library runs short, so fewer are kept.
    return OwnPool(total // 8)

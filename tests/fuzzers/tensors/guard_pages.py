"""Buffers beside a page that may not be touched, so that a stray read or write ends the process."""

import contextlib
import ctypes
import mmap
from unittest import mock

import numpy as np

from tenfold._backends.cpu import device
from tenfold._base import buffers
from tests.support.platforms import IS_WINDOWS


def _forbid(page):
    page, size = ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE)
    if IS_WINDOWS:
        assert ctypes.windll.kernel32.VirtualProtect(page, size, 1, ctypes.byref(ctypes.c_ulong()))  # PAGE_NOACCESS
    else:
        assert ctypes.CDLL(None).mprotect(page, size, 0) == 0


@contextlib.contextmanager
def guarded(at_end):
    """Inputs, temporaries, results and scratch memory all end at such a page, or else start just after one."""

    def take(nbytes):
        inside = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        block = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
        start = block.ctypes.data + mmap.PAGESIZE
        _forbid(start - mmap.PAGESIZE)
        _forbid(start + inside)
        return start + (inside - nbytes) * at_end, block

    device._spare_scratch.clear()
    with (
        mock.patch.multiple(buffers, _reused=take, SMALLEST_POOLED=1),
        mock.patch.object(device, "_LARGEST_SPARE_SCRATCH", 0),
        mock.patch.object(buffers, "_Lease", type("_Lease", (buffers._Lease,), {"__del__": lambda _: None})),
    ):
        yield

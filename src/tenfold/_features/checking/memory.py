"""The process's memory, as a fork sees it."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

# Its calls keep the GIL, which a fork must hold.
libc: Any = ctypes.PyDLL(None)
_POPULATE_WRITE = 23  # advice that Linux has taken since 5.14


class Span(NamedTuple):
    start: int
    stop: int

    @property
    def arguments(self) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
        """The address and the length of its pages, for the C library."""
        start = self.start - self.start % mmap.PAGESIZE
        return ctypes.c_void_p(start), ctypes.c_size_t(self.stop - start)


def span_of(array: np.ndarray[Any, Any]) -> Span:
    return Span(*np.lib.array_utils.byte_bounds(array))


def shared_spans(permissions: bytes = b"") -> list[Span]:
    """The mappings that a fork shares rather than copies, or those of them whose permissions start like this."""
    with open("/proc/self/maps", "rb") as file:
        rows = [line.split(None, 2) for line in file]
    ranges = [row[0].split(b"-") for row in rows if row[1].endswith(b"s") and row[1].startswith(permissions)]
    return [Span(int(start, 16), int(stop, 16)) for start, stop in ranges]


def address_space() -> int:
    with open("/proc/self/statm", "rb") as file:
        return int(file.read().split()[0]) * mmap.PAGESIZE


def touch(spans: Iterable[Span]) -> None:
    """Take private copies of these pages now. After a fork, the first write to each would otherwise be timed."""
    for span in spans:
        libc.madvise(*span.arguments, _POPULATE_WRITE)

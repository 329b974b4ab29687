"""Arrays on disk, which are read and written a box at a time."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Any

import numpy as np

from tenfold._base import buffers, counters, dtypes
from tenfold._base.dtypes import UINT8, Array, DType, Shape
from tenfold._base.errors import file_errors
from tenfold._base.locks import unlocked
from tenfold._base.options import memory_limit
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.kinds import LIBRARY, UPDATE, VIEW
from tenfold._graph.layout import row_major
from tenfold._graph.node import Node

_LARGEST_WINDOW = 1 << 24
_SMALLEST_READ = 1 << 20  # each read opens the file anew

alive: set[weakref.ref[Unread]] = set()  # while it is empty, no graph needs searching for files


def window_bytes() -> int:
    """How much of a file is handled at once. It follows the limit, as malloc keeps what each Zarr thread has used."""
    return min(_LARGEST_WINDOW, memory_limit() // 4)


class Unread:
    """An array in a file. Calling it reads it all, so it can be a NumPy step's function. No caller holds the lock."""

    def __init__(self, name: str, shape: Shape, dtype: DType) -> None:
        self.name, self.shape, self.dtype = name, shape, dtypes.supported(dtype)
        alive.add(weakref.ref(self, alive.discard))

    @property
    def is_shared(self) -> bool:
        """Whether another process can open it."""
        return True

    def __call__(self) -> Array:
        raise NotImplementedError


class Stored(Unread):
    """An array in a file, of which a box can be read or written alone."""

    chunks: Shape | None = None  # the blocks that can only be read whole, unless it is row-major
    draft = ""  # the path that writes go to
    decoding_cost = 0  # tenths of a nanosecond for each byte, if it is decompressed or comes over a network
    reads_ahead = False  # whether a read is slow, and may run on another thread while kernels do
    writes_behind = False  # the same for a write

    def window(self, box: Box) -> Array:
        """The elements in any byte order. The array may be a map of the file."""
        raise NotImplementedError

    def write(self, box: Box, array: Array) -> None:
        """Write a box that has no gaps, from a row-major array."""
        raise NotImplementedError

    def prepare(self, edges: Shape) -> None:
        """Get ready for writes, each of which will be one block of a grid with these edges."""

    def takes_shared_writes(self, edges: Shape) -> bool:
        """Whether this process may write blocks of that grid while others do."""
        return False

    def fills_chunks(self, edges: Shape) -> bool:
        """Whether blocks of that grid are whole chunks. A write to part of a chunk rewrites all of it."""
        axes = zip(edges, self.chunks or (), self.shape, strict=True)
        return all([edge >= n or not edge % chunk for edge, chunk, n in axes])

    def write_shared(self, box: Box, array: Array) -> None:
        """`write` for such a block. It waits for the disk, since the client cannot flush another machine's cache."""
        raise NotImplementedError

    def for_box(self, box: Box) -> Stored:
        """What another process needs in order to read this box."""
        return self

    def require_unchanged(self) -> None:
        """Raise if a map that was given out may have shown another program's writes."""

    def decoded_size(self, box: Box) -> int:
        """The elements of all the chunks that a box meets."""
        if self.chunks is None:
            return boxes.size_of(box)
        return boxes.tiles_met(box, self.chunks) * math.prod(map(min, self.chunks, self.shape))

    def read_into(self, result: Array, box: Box) -> None:
        window = max(window_bytes(), _SMALLEST_READ)
        for part in boxes.tiles(box, boxes.slab(self.shape, window // self.dtype.itemsize, self.chunks)):
            result[boxes.key_of(boxes.within(part, box))] = self.window(part)

    def read(self, box: Box) -> Array:
        """The elements, perhaps as a map that must soon be dropped."""
        self.read_into(result := buffers.empty(boxes.shape_of(box), self.dtype), box)
        return result

    def __call__(self) -> Array:
        counters.count("bytes_read", math.prod(self.shape) * self.dtype.itemsize)
        array = Stored.read(self, boxes.whole(self.shape))
        self.require_unchanged()
        return array


class RowMajorFile(Stored):
    """Row-major elements at an offset in a file."""

    def __init__(self, name: str, shape: Shape, dtype: DType, offset: int) -> None:
        super().__init__(name, shape, dtype)
        self.offset, self.is_swapped = offset, not dtype.isnative

    def opened(self, mode: str) -> AbstractContextManager[IO[bytes]]:
        raise NotImplementedError

    def _position(self, corner: Any) -> int:
        strides = row_major(self.shape).strides
        return self.offset + self.dtype.itemsize * sum([x * stride for x, stride in zip(corner, strides, strict=True)])

    def stretch_of(self, box: Box) -> tuple[int, int]:
        """Where a box starts in the file, and the bytes from there to its end."""
        first, last = (self._position([span[end] for span in box]) for end in (0, -1))
        return first, last + self.dtype.itemsize - first

    def window(self, box: Box) -> Array:
        with self.opened("rb") as file:
            return self.window_in(file, box)

    def window_in(self, file: IO[bytes], box: Box) -> Array:
        size, mapped = self.dtype.itemsize, np.memmap(file, UINT8, "r", *self.stretch_of(box))
        steps = zip(box, row_major(self.shape).strides, strict=True)
        strides = [span.step * stride * size if len(span) > 1 else stride * size for span, stride in steps]
        dtype = self.dtype.newbyteorder() if self.is_swapped else self.dtype
        return np.ndarray(boxes.shape_of(box), dtype, mapped, 0, strides)

    def read(self, box: Box) -> Array:
        # Mapped pages count as resident, and a box with gaps would bring in those between its rows too.
        return self.window(box) if boxes.runs_in(box, self.shape) == 1 and not self.is_swapped else super().read(box)

    def prepare(self, edges: Shape) -> None:
        """Taking the space first shows a full disk at once, and makes ext4 write three times as fast."""
        if hasattr(os, "posix_fallocate") and (size := math.prod(self.shape)):
            with self.opened("r+b") as file:
                os.posix_fallocate(file.fileno(), self.offset, size * self.dtype.itemsize)

    def write(self, box: Box, array: Array) -> None:
        with self.opened("r+b") as file:
            self.write_in(file, box, array)

    def write_in(self, file: IO[bytes], box: Box, array: Array) -> None:
        # Writing to a map would meet a full disk as a signal, rather than as an error.
        runs = array.reshape(boxes.runs_in(box, self.shape), -1).view(UINT8)
        moving = next(axis for axis in range(len(box) + 1) if boxes.size_of(box[:axis]) == len(runs))
        corners = itertools.product(*box[:moving], *[span[:1] for span in box[moving:]])
        for corner, run in zip(corners, runs, strict=True):
            file.seek(self._position(corner))
            file.write(run.data)
        file.flush()


class Spill(RowMajorFile):
    """A temporary file for a value that does not fit in memory. It has no name, so it never outlives the process."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        import tempfile  # few programs get here

        super().__init__(f"a spill file in {tempfile.gettempdir()}", shape, dtype, 0)
        with file_errors(self.name):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.RLock()  # writing and mapping both move the file's position
        weakref.finalize(self, _close, self._file)
        self.prepare(shape)

    @property
    def is_shared(self) -> bool:
        return False

    @contextlib.contextmanager
    def opened(self, mode: str) -> Iterator[IO[bytes]]:
        with file_errors(self.name):
            yield self._file

    def window(self, box: Box) -> Array:
        with self._lock:  # not in `opened`, since Ctrl-C can leave a generator suspended with its lock held
            return super().window(box)

    def write(self, box: Box, array: Array) -> None:
        with self._lock:
            super().write(box, array)

    def mapped(self) -> Array:
        """All of it as a read-only array, by which `spill_of` finds it again."""
        array = self.window(boxes.whole(self.shape))
        holder = _Mapping(array.shape, array.dtype, array.base)
        holder.spill = self
        return holder.view(np.ndarray)


def _unlock_spills() -> None:
    """A forked child lacks the threads that held the locks."""
    for file in [reference() for reference in list(alive)]:
        if isinstance(file, Spill):
            file._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_spills)


def _close(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # a write that failed is tried again, and has been reported
        file.close()


class _Mapping(np.ndarray[Any, Any]):
    spill: Spill


def spill_of(array: Any) -> Spill | None:
    """The file that an array is the whole of."""
    base = getattr(array, "base", None)
    is_whole = type(base) is _Mapping and (array.shape, array.strides, array.dtype) == (
        base.shape,
        base.strides,
        base.dtype,
    )
    return base.spill if is_whole else None  # type: ignore[union-attr]


def file_of(node: Node) -> Unread | None:
    """The file that a pending node is the contents of."""
    function = getattr(node.detail, "function", None) if node.kind is LIBRARY else None
    return function if isinstance(function, Unread) else None


def stored_of(node: Node) -> Stored | None:
    """The file that a node is the contents of, if it can be read in parts."""
    if node.data is not None:
        return spill_of(node.data)
    return file if isinstance(file := file_of(node), Stored) else None


def any_is_file(nodes: Iterable[Node]) -> bool:
    """Whether any of these pending nodes is a file that can be read in parts."""
    return bool(alive) and any([isinstance(file_of(node), Stored) for node in nodes])


def read_files(nodes: Iterable[Node]) -> None:
    """Settle the nodes that are files, which a back end would otherwise read with the lock held."""
    for node in nodes:
        if file := file_of(node):
            data = unlocked(file)
            if node.data is None:
                node.settle(data)


def is_unread(node: Node) -> bool:
    """Whether it is a file that has yet to be read, perhaps rearranged or with parts assigned to."""
    while alive and node.data is None and node.kind in (VIEW, UPDATE):
        node = node.inputs[0]
    return node.data is None and stored_of(node) is not None

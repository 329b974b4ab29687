"""Other libraries' arrays, which are read and written by slicing."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil

from tenfold._base import dtypes
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import ArgumentError, DTypeError, FormatError, ShapeError, TenfoldError
from tenfold._base.locks import fork_safe_lock
from tenfold._features.files import contents
from tenfold._features.files.members import Group
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored, window_bytes

if sys.platform != "win32":
    import fcntl

DEFLATE_COST = 50  # tenths of a nanosecond for each byte: zlib gives about 200 MB a second

one_at_a_time = fork_safe_lock()  # netCDF and HDF5 are not thread-safe, and other sources need not be


def key_of(box: Box) -> tuple[slice, ...]:
    """The plainest subscript for a box, which any source should take."""
    return tuple([slice(span[0], span[-1] + 1, span.step if len(span) > 1 and span.step > 1 else None) for span in box])


def thinned(filled: Array, box: Box) -> Array:
    """A box's elements, from those of the same box without gaps. netCDF reads a slice with steps one by one."""
    return np.asarray(filled[boxes.key_of(boxes.within(box, tuple(map(boxes.filled, box))))])


def chunks_of(source: Any) -> Shape | None:
    """The edges of a source's chunks, as h5py, netCDF4, Zarr and Dask tell them."""
    chunks = source.chunking() if hasattr(source, "chunking") else getattr(source, "chunks", None)
    return edges_of(chunks, source.shape)


def edges_of(chunks: Any, shape: Shape) -> Shape | None:
    if not isinstance(chunks, (tuple, list)) or len(chunks) != len(shape) or not shape:
        return None
    edges = [each[0] if isinstance(each, (tuple, list)) else each for each in chunks]
    return tuple(
        [int(x) if isinstance(x, (int, np.integer)) and x > 0 else n for x, n in zip(edges, shape, strict=True)]
    )


def unmasked(name: str, found: Any, dtype: DType) -> Array:
    """An ndarray, with NaN where a masked array has no value."""
    if not np.ma.is_masked(found):
        return np.asarray(found)
    if dtype.kind not in "fc":
        raise DTypeError(f"{name} has masked elements, which {dtype} cannot mark. Turn its masking off, or fill them.")
    return np.asarray(np.ma.filled(found.astype(dtype), np.nan))


def _unlock(draft: str) -> None:
    """Drop HDF5's lock on a draft. A child that is forked during the save would hold it for the rest of its life."""
    if sys.platform != "win32":
        for each in psutil.Process().open_files():
            with contextlib.suppress(OSError):  # the file system may have no locks
                if each.path == draft:
                    fcntl.flock(each.fd, fcntl.LOCK_UN)


def require_unlocked(name: str, path: str) -> None:
    """Raise if HDF5's lock shows that the file is being written. netCDF reports that as it does damage."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError), open(path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FormatError(f"{name} is open for writing. Close it, and load it again.") from None


def write_group(
    name: str, draft: str, group: Group, create: Callable[[str], Any], add: Callable[..., None], form: str
) -> None:
    """Write an HDF5 or NetCDF file. `add` makes its arrays, and lists the nodes and targets that are left to fill."""
    contents.require_space(name, draft, group.plain_bytes)
    nodes, targets = list[Node](), list[Stored]()
    with contextlib.ExitStack() as stack:
        with one_at_a_time:
            stack.callback(_close, root := create(draft))
            _unlock(draft)
            try:
                add(name, root, group, nodes, targets)
            except TenfoldError:
                raise
            except (TypeError, ValueError, RuntimeError, AttributeError) as error:
                raise ArgumentError(f"{form} cannot make {name} with these names and options: {error}") from error
        contents.write(nodes, targets)


def _close(file: Any) -> None:
    with one_at_a_time:
        file.close()


class Source(Stored):
    """Anything with a shape, a dtype and slicing. Its own errors are passed on as they are."""

    def __init__(self, name: str, source: Any, dtype: DType) -> None:
        super().__init__(name, tuple(map(int, source.shape)), dtype)
        self._source, self.chunks = source, chunks_of(source)

    @property
    def is_shared(self) -> bool:
        return False

    def window(self, box: Box) -> Array:
        with one_at_a_time:
            found = unmasked(self.name, self._source[key_of(box)], self.dtype)
        if found.shape != boxes.shape_of(box):
            raise ShapeError(
                f"a slice of {self.name} has the shape {found.shape}, and should have {boxes.shape_of(box)}"
            )
        if not dtypes.is_supported(found.dtype) or not np.can_cast(found.dtype, self.dtype, "same_kind"):
            raise DTypeError(f"a slice of {self.name} holds {found.dtype}, and should hold {self.dtype}")
        return found


class Target(Stored):
    """Anything that takes assignments to slices. Only this process writes to it."""

    writes_behind = True

    def __init__(self, name: str, target: Any, shape: Shape, dtype: DType, corner: Shape | None = None) -> None:
        """`corner` is where in the target the first element goes."""
        super().__init__(name, shape, dtype)
        self._target, self._corner = target, corner or (0,) * len(shape)
        self.chunks = chunks_of(target)

    @property
    def is_shared(self) -> bool:
        return False

    def assign(self, key: tuple[slice, ...], values: Array) -> None:
        with one_at_a_time:
            self._target[key or ...] = values

    def write(self, box: Box, array: Array) -> None:
        # Libraries copy all that they are given at once.
        size = window_bytes() // self.dtype.itemsize if self.chunks else math.prod(self.shape)
        for part in boxes.tiles(box, boxes.slab(self.shape, size, self.chunks)):
            moved = tuple([range(x.start + at, x.stop + at) for x, at in zip(part, self._corner, strict=True)])
            self.assign(key_of(moved), array[boxes.key_of(boxes.within(part, box))])

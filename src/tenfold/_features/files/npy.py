"""NumPy's `.npy` files."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import tokenize
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import FormatError, file_errors
from tenfold._features.files import contents
from tenfold._features.files.loaded import Loaded
from tenfold._graph import build
from tenfold._graph.boxes import Box
from tenfold._graph.layout import checked_size, permute, row_major
from tenfold._graph.node import Node
from tenfold._graph.stored import RowMajorFile

MALFORMED = (ValueError, EOFError, SyntaxError, TypeError, tokenize.TokenError)
REFUSED = ("bfloat16",)  # NumPy would write it as bytes with no meaning

# Threads lock the file one at a time, since a file lock belongs to the process, and ends when any thread closes the
# file.
_write_lock = threading.Lock()


class _LoadedArray(RowMajorFile):
    def __init__(self, file: Loaded, shape: Shape, dtype: DType, offset: int) -> None:
        super().__init__(file.name, shape, dtype, offset)
        self.file = file

    @property
    def is_shared(self) -> bool:
        return self.file.is_shared

    def window(self, box: Box) -> Array:
        def read(path: str) -> Array:
            with open(path, "rb") as file:
                return self.window_in(file, box)

        return self.file.read(read)

    def require_unchanged(self) -> None:
        self.file.read(str)


class _DraftArray(RowMajorFile):
    @contextlib.contextmanager
    def opened(self, mode: str) -> Iterator[IO[bytes]]:
        with file_errors(self.name), open(self.draft, mode) as file:
            yield file

    @contextlib.contextmanager
    def _locked(self, start: int, length: int) -> Iterator[IO[bytes]]:
        """Linux's NFS client writes whole pages, with a neighbour's stale bytes, unless part of the file is locked."""
        import fcntl  # Windows lacks it

        with _write_lock, self.opened("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX, length, start)  # closing writes to the server, and then unlocks
            yield file

    def takes_shared_writes(self, edges: Shape) -> bool:
        with contextlib.suppress(OSError, ImportError), self._locked(0, 1):
            return True
        return False

    def write_shared(self, box: Box, array: Array) -> None:
        with self._locked(*self.stretch_of(box)) as file:
            self.write_in(file, box, array)
            os.fsync(file.fileno())


def header(name: str, file: IO[bytes], size: int) -> tuple[Shape, bool, DType]:
    """The shape, whether it is in Fortran order, and the dtype as stored."""
    major, minor = np.lib.format.read_magic(file)
    if major > 3 or minor:
        raise FormatError(f"{name} has version {major}.{minor} of the .npy format, and only those up to 3.0 are known")
    # Version 3 differs from 2 only in the names of fields, which tensors lack.
    read: Any = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read(file)
    contents.checked_dtype(name, dtype)
    if (wanted := file.tell() + math.prod(shape) * dtype.itemsize) > size or min(shape, default=0) < 0:
        raise FormatError(f"{name} is truncated: {dtype}{list(shape)} needs {wanted:,} bytes, and it has {size:,}")
    checked_size(shape, dtype)
    return shape, is_fortran, dtype


def load(name: str, decode: bool) -> Node:
    def read(path: str) -> Node:
        with open(path, "rb") as file:
            shape, is_fortran, dtype = header(name, file, os.path.getsize(path))
            node = contents.node_of(_LoadedArray(loaded, shape[::-1] if is_fortran else shape, dtype, file.tell()))
        return build.view(node, permute(row_major(node.shape), range(len(shape))[::-1])) if is_fortran else node

    return (loaded := Loaded(name)).read(read, *MALFORMED)


def writer(name: str, x: Any, decode: bool) -> Callable[[str], None]:
    node = contents.node_to_save(name, x, REFUSED)

    def write(draft: str) -> None:
        contents.require_space(name, draft, node.nbytes)
        with open(draft, "xb") as file:
            fields = {"descr": node.dtype.str, "fortran_order": False, "shape": node.shape}
            np.lib.format.write_array_header_1_0(file, fields)
            stored = _DraftArray(name, node.shape, node.dtype, file.tell())
        stored.draft = draft
        contents.write([node], [stored])

    return write

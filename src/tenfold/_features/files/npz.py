"""NumPy's `.npz` archives. A member may be compressed, so it is read whole."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array, DType, Shape
from tenfold._features.files import contents, npy
from tenfold._features.files.loaded import Loaded
from tenfold._graph.node import Node
from tenfold._graph.stored import Unread

_MALFORMED = (*npy.MALFORMED, zipfile.BadZipFile, zlib.error, RuntimeError)


class _Member(Unread):
    def __init__(self, name: str, file: Loaded, member: str, shape: Shape, dtype: DType) -> None:
        super().__init__(name, shape, dtype)
        self.file, self.member = file, member

    @property
    def is_shared(self) -> bool:
        return self.file.is_shared

    def __call__(self) -> Array:
        def read(path: str) -> Array:
            with zipfile.ZipFile(path) as archive, archive.open(self.member) as stream:
                return np.lib.format.read_array(stream, allow_pickle=False)

        return np.asarray(self.file.read(read, *_MALFORMED), self.dtype, "C")


def load(name: str, decode: bool) -> dict[str, Node]:
    def read(path: str) -> dict[str, Node]:
        found = {}
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if (key := member.filename.removesuffix(".npy")) != member.filename:
                    with archive.open(member) as stream:
                        shape, _, dtype = npy.header(label := f"{key!r} in {name}", stream, member.file_size)
                    found[key] = contents.node_of(_Member(label, file, member.filename, shape, dtype))
            if archive.infolist() and not found:
                raise ValueError("it has no .npy member")
        return found

    return (file := Loaded(name)).read(read, *_MALFORMED)


def writer(name: str, x: Any, decode: bool) -> Callable[[str], None]:
    members = contents.nodes_to_save(name, x, npy.REFUSED)

    def write(draft: str) -> None:
        contents.require_space(name, draft, sum([node.nbytes for node in members.values()]))
        # `np.savez` would want all the members at once, and takes some names for its own arguments.
        with zipfile.ZipFile(draft, "x") as archive:
            for key, node in members.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as stream:
                    np.lib.format.write_array(stream, contents.array_of(node), allow_pickle=False)

    return write

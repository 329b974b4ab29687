"""NumPy's `.npz` archives. A member may be compressed, so it is read whole."""

from __future__ import annotations

import functools
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._api.files import contents, npy
from tenfold._api.files.disk import Loaded
from tenfold._base.dtypes import Array, DType
from tenfold._graph.node import Node

_MALFORMED = (*npy.MALFORMED, zipfile.BadZipFile, zlib.error, RuntimeError)


def _read(file: Loaded, member: str, dtype: DType) -> Array:
    with file.reading(*_MALFORMED) as path, zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
    return np.asarray(array, dtype, "C")


def load(name: str) -> dict[str, Node]:
    found = {}
    with (file := Loaded(name)).reading(*_MALFORMED) as path, zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if (key := member.filename.removesuffix(".npy")) != member.filename:
                with archive.open(member) as stream:
                    shape, _, dtype = npy.header(label := f"{key!r} in {name}", stream, member.file_size)
                dtype = contents.checked_dtype(label, dtype)
                found[key] = contents.unread(
                    label, functools.partial(_read, file, member.filename, dtype), shape, dtype
                )
        if archive.infolist() and not found:
            raise ValueError("it has no .npy member")
    return found


def writer(name: str, x: Any) -> Callable[[str], None]:
    members = contents.several(name, x, npy.REFUSED)

    def write(draft: str) -> None:
        contents.require_space(name, draft, sum([node.nbytes for node in members.values()]))
        # `np.savez` would want all the members at once, and takes some names for its own arguments.
        with zipfile.ZipFile(draft, "x") as archive:
            for key, node in members.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as stream:
                    np.lib.format.write_array(stream, contents.array_of(node), allow_pickle=False)

    return write

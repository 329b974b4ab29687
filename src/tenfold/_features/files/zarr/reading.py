"""Loading Zarr. Consolidated metadata is never read: it may be stale, and saves little in a folder."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base import buffers, dtypes
from tenfold._base.dtypes import Array
from tenfold._base.errors import FormatError, file_errors
from tenfold._features.files import contents
from tenfold._features.files.loaded import Loaded, renaming
from tenfold._features.files.packing import checked_packing
from tenfold._features.files.zarr import calls, fills, folders
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored
from tenfold._structure import saved


class ZarrArray(Stored):
    def __init__(self, name: str, array: Any, decode: bool) -> None:
        self._packing = checked_packing(name, lambda: fills.attributes_of(array), array.dtype) if decode else None
        super().__init__(name, array.shape, self._packing.dtype if self._packing else array.dtype)
        self.chunks, self._metadata, self.decoding_cost = array.chunks, array.metadata, calls.DECODING_COST

    def stored_numbers(self, box: Box) -> Any:
        raise NotImplementedError

    def window(self, box: Box) -> Array:
        found = np.asarray(self.stored_numbers(box))
        return self._packing.decoded(found) if self._packing else found


def value_of(name: str, array: Any, lazily: Callable[[], Stored]) -> Node | Array:
    """A node for an array of numbers. Any other array is read now."""
    if any(["pickle" in str(codec).lower() for codec in (*array.filters, *array.compressors, array.serializer)]):
        contents.checked_dtype(name, np.dtype(object))
    if dtypes.is_supported(array.dtype):
        return contents.node_of(lazily())
    buffers.require(array.size * array.dtype.itemsize)
    return np.asarray(calls.read(array.getitem(...)), array.dtype)


class _LoadedArray(ZarrArray):
    def __init__(self, file: Loaded, array: Any, folder: str, start: str, decode: bool) -> None:
        """`start` leads from the file's path to the array, which is now in `folder`."""
        super().__init__(file.name, array, decode)
        self.file, self._start, self._edges = file, start, array.shards or array.chunks
        self._metadata_file = folders.metadata_file(folder)

    def _keys(self, box: Box) -> list[str]:
        """The files that a box is read from."""
        keys = self._metadata_file, *calls.chunk_keys(self._metadata, self._edges, box)
        return [f"{self._start}{key}" for key in keys]

    def for_box(self, box: Box) -> Stored:
        part = copy.copy(self)
        part.file = self.file.only(self._keys(box))
        return part

    def stored_numbers(self, box: Box) -> Any:
        def read(path: str) -> Any:
            array = calls.array_at(os.path.join(path, self._start), self._metadata)
            return calls.read(array.getitem(boxes.key_of(box)))

        return self.file.read(read, calls.MALFORMED, keys=self._keys(box))


def _tensor(name: str, decode: bool) -> Node | Array:
    def value(path: str, start: str, decode: bool) -> Any:
        array = calls.array_at(folder := os.path.join(path, start), folders.document(folder))
        return value_of(name, array, lambda: _LoadedArray(file, array, folder, start, decode))

    def read(path: str) -> Any:
        if not folders.is_tiled(found := folders.document(path)):
            return value(path, "", decode)
        members = {key: value(path, f"{key}/", False) for key in folders.members(path)}
        return saved.restored(name, found["attributes"][saved.KEY], members)

    return (file := Loaded(name)).read(read, calls.MALFORMED, keys=(*folders.METADATA, ".zattrs"))  # type: ignore[no-any-return]


def load(name: str, decode: bool) -> Node | Array | dict[str, Any]:
    with file_errors(name, calls.MALFORMED), renaming:
        if not (found := folders.document(name)):
            raise FormatError(f"{name} is not a Zarr array or group: it has no {' or '.join(folders.METADATA)}")
        if found["zarr_format"] not in (2, 3):
            raise FormatError(f"{name} has version {found['zarr_format']} of Zarr, and only 2 and 3 are known")
        keys = folders.members(name) if folders.is_group(found) and not folders.is_tiled(found) else None
    # A member can be replaced without its group, so each is watched alone.
    return _tensor(name, decode) if keys is None else {key: load(os.path.join(name, key), decode) for key in keys}

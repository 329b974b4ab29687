"""Loading Zarr. Consolidated metadata is never read: it may be stale, and saves little in a folder."""

from __future__ import annotations

import copy
import os
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array
from tenfold._base.errors import FormatError, file_errors
from tenfold._features.files import contents
from tenfold._features.files.loaded import Loaded, renaming
from tenfold._features.files.zarr import calls, folders, packing
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored
from tenfold._structure import saved


class _LoadedArray(Stored):
    def __init__(self, file: Loaded, path: str, start: str, decode: bool) -> None:
        """`start` leads from the file's path to the array."""
        array = calls.array_at(folder := os.path.join(path, start), folders.document(folder))
        codecs = [str(codec).lower() for codec in (*array.filters, *array.compressors, array.serializer)]
        dtype = np.dtype(object) if any(["pickle" in codec for codec in codecs]) else array.dtype
        dtype = contents.checked_dtype(file.name, dtype)
        try:
            self._packing = packing.packing_of(array) if decode else None
        except (ValueError, TypeError) as error:
            why = f"{file.name} has attributes for packed or missing values that make no sense ({error})"
            raise FormatError(f"{why}. Load it with decode=False.") from error
        super().__init__(file.name, array.shape, self._packing.dtype if self._packing else dtype)
        self.file, self.chunks, self._metadata = file, array.chunks, array.metadata
        self._start, self._edges = start, array.shards or array.chunks
        self._metadata_file = folders.metadata_file(folder)

    def _keys(self, box: Box) -> list[str]:
        """The files that a box is read from."""
        keys = self._metadata_file, *calls.chunk_keys(self._metadata, self._edges, box)
        return [f"{self._start}{key}" for key in keys]

    def for_box(self, box: Box) -> Stored:
        part = copy.copy(self)
        part.file = self.file.only(self._keys(box))
        return part

    def window(self, box: Box) -> Array:
        def read(path: str) -> Any:
            array = calls.array_at(os.path.join(path, self._start), self._metadata)
            return calls.read(array.getitem(boxes.key_of(box)))

        found = np.asarray(self.file.read(read, calls.MALFORMED, keys=self._keys(box)))
        return self._packing.decoded(found) if self._packing else found


def _tensor(name: str, decode: bool) -> Node:
    def read(path: str) -> Node:
        if not folders.is_tiled(found := folders.document(path)):
            return contents.node_of(_LoadedArray(file, path, "", decode))
        members = {key: contents.node_of(_LoadedArray(file, path, f"{key}/", False)) for key in folders.members(path)}
        return saved.restored(name, found["attributes"][saved.KEY], members)

    return (file := Loaded(name)).read(read, calls.MALFORMED, keys=(*folders.METADATA, ".zattrs"))


def load(name: str, decode: bool) -> Node | dict[str, Any]:
    with file_errors(name, calls.MALFORMED), renaming:
        if not (found := folders.document(name)):
            raise FormatError(f"{name} is not a Zarr array or group: it has no {' or '.join(folders.METADATA)}")
        if found["zarr_format"] not in (2, 3):
            raise FormatError(f"{name} has version {found['zarr_format']} of Zarr, and only 2 and 3 are known")
        keys = folders.members(name) if folders.is_group(found) and not folders.is_tiled(found) else None
    # A member can be replaced without its group, so each is watched alone.
    return _tensor(name, decode) if keys is None else {key: load(os.path.join(name, key), decode) for key in keys}

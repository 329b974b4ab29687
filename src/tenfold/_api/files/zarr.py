"""Zarr arrays and groups, of versions 2 and 3, in local folders."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import zarr

from tenfold._api.files import contents, tiled
from tenfold._api.files.disk import Loaded, is_temporary
from tenfold._base import boxes
from tenfold._base.boxes import Box
from tenfold._base.dtypes import Array, Shape
from tenfold._base.errors import FileError, FormatError, file_errors
from tenfold._base.signals import uninterrupted
from tenfold._graph.node import TILED, Node
from tenfold._graph.stored import Stored, window_bytes
from tenfold._runtime import evaluation

_METADATA = ("zarr.json", ".zarray", ".zgroup")
_MALFORMED = Exception  # each codec has errors of its own


class _Old(Stored):
    def __init__(self, file: Loaded, array: Any) -> None:
        codecs = [str(codec).lower() for codec in (*array.filters, *array.compressors, array.serializer)]
        dtype = np.dtype(object) if any(["pickle" in codec for codec in codecs]) else array.dtype
        super().__init__(file.name, array.shape, contents.checked_dtype(file.name, dtype))
        self.file, self.chunks, self._metadata = file, array.chunks, array.metadata

    def window(self, box: Box) -> Array:
        with self.file.reading(_MALFORMED) as path:
            place = zarr.storage.StorePath(zarr.storage.LocalStore(path, read_only=True))
            return np.asarray(zarr.Array(zarr.AsyncArray(self._metadata, place))[boxes.key_of(box)])


class _New(Stored):
    details: dict[str, Any]  # more keywords for `zarr.create_array`

    def prepare(self, edges: Shape) -> None:
        """Chunks divide the shards, so that no two writes share one."""
        chunks, largest = list(edges), window_bytes()
        for axis, extent in enumerate(self.shape):
            while math.prod(chunks) * self.dtype.itemsize > largest and chunks[axis] > 1:
                if edges[axis] < extent and chunks[axis] % 2:
                    break
                chunks[axis] = -(-chunks[axis] // 2)
        with uninterrupted():
            zarr.create_array(
                self.draft, shape=self.shape, dtype=self.dtype, chunks=tuple(chunks), compressors=None, **self.details
            )

    def write(self, box: Box, array: Array) -> None:
        with file_errors(self.name):
            # Zarr would take a chunk of negative zeros or of unusual NaNs for its fill value.
            opened = zarr.open_array(self.draft, mode="r+").with_config({"write_empty_chunks": True})
            for part in boxes.tiles(box, opened.chunks):  # it copies all that it is given at once
                with uninterrupted():  # or Zarr's thread goes on writing after the draft has been removed
                    opened[boxes.key_of(part)] = array[boxes.key_of(boxes.within(part, box))]


def _witness(name: str) -> str | None:
    return next((each for each in _METADATA if os.path.isfile(os.path.join(name, each))), None)


def _found(file: Loaded, item: Any) -> Node | dict[str, Any]:
    label = os.path.join(file.name, item.path) if item.path else file.name
    if isinstance(item, zarr.Array):
        # A member can be replaced without its group, so each is watched alone.
        return contents.node_of(_Old(Loaded(label, _witness(label) or "") if item.path else file, item))
    members = {key: _found(file, member) for key, member in sorted(item.members()) if not is_temporary(key)}
    return tiled.restored(label, item.attrs[tiled.KEY], members) if tiled.KEY in item.attrs else members


def _opened(path: str) -> Any:
    """Consolidated metadata may be stale, and saves little in a folder."""
    root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
    return root if isinstance(root, zarr.Array) else zarr.open_group(root.store, mode="r", use_consolidated=False)


def _quietly() -> Any:
    """Zarr warns of each hidden folder that a save has put in a group."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def load(name: str) -> Node | dict[str, Any]:
    if (witness := _witness(name)) is None:
        raise FormatError(f"{name} is not a Zarr array or group: it has no {' or '.join(_METADATA)}")

    with (file := Loaded(name, witness)).reading(_MALFORMED) as path, _quietly():
        return _found(file, _opened(path))


def _write_array(name: str, draft: str, node: Node, **details: Any) -> None:
    stored = _New(name, node.shape, node.dtype)
    stored.draft, stored.details = draft, details
    contents.write(node, stored)


def _replaced(name: str) -> Any:
    """The array that a save would replace, if there is one and it can be read."""
    if not os.path.exists(name):
        return None
    if not (os.path.isdir(name) and (_witness(name) or not os.listdir(name))):
        raise FileError(errno.EEXIST, "It exists and is not a Zarr array or group, so it is not replaced", name)
    old = None
    with contextlib.suppress(_MALFORMED):
        old = _opened(name)
    if not isinstance(old, zarr.Group):
        return old
    if tiled.KEY not in old.attrs and any([_witness(each.path) for each in os.scandir(name)]):
        cure = "Save to a member's own path, or remove the group first"
        raise FileError(errno.EEXIST, f"It is a Zarr group, whose members would be lost. {cure}", name)
    return None


def _inherited(old: Any, node: Node, version: int) -> dict[str, Any]:
    """What describes the old array to other programs. xarray cannot open a group if a member lacks it."""
    if old is None:
        return {}
    names = getattr(old.metadata, "dimension_names", None) if version == 3 and old.ndim == len(node.shape) else None
    fill_value = old.fill_value if old.dtype == node.dtype else None
    return {"attributes": dict(old.attrs), "dimension_names": names, "fill_value": fill_value}


def writer(name: str, x: Any) -> Callable[[str], None]:
    node = contents.one(name, x, ("bfloat16",))
    with evaluation.lock:  # another thread's save may be between its renames
        old = _replaced(name)

    def write(draft: str) -> None:
        contents.require_space(name, draft, node.stored.nbytes)
        # A group does not see a member of another version.
        version: Any = 2 if _witness(os.path.dirname(draft)) == ".zgroup" else 3
        if node.kind is not TILED:
            return _write_array(name, draft, node, zarr_format=version, **_inherited(old, node, version))
        description, members = tiled.taken_apart(node)
        zarr.create_group(draft, attributes={tiled.KEY: description}, zarr_format=version)
        for key, member in members.items():
            _write_array(name, os.path.join(draft, key), member, zarr_format=version)

    return write


def after_saving(name: str) -> None:
    """Readers that trust a group's consolidated metadata would decode the new chunks by the old description."""
    folder = os.path.dirname(os.path.realpath(name))
    with evaluation.lock, uninterrupted(), file_errors(name, _MALFORMED), _quietly():
        while _witness(folder) and folder != os.path.dirname(folder):
            if zarr.open_group(folder, mode="r").metadata.consolidated_metadata is not None:
                zarr.consolidate_metadata(folder)
            folder = os.path.dirname(folder)

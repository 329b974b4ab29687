"""Saving as Zarr."""

from __future__ import annotations

import contextlib
import errno
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import zarr.api.asynchronous

from tenfold._base.dtypes import Array, Shape
from tenfold._base.errors import FileError, file_errors
from tenfold._features.files import contents
from tenfold._features.files.drafts import sync
from tenfold._features.files.loaded import renaming
from tenfold._features.files.zarr import calls, consolidated, dimensions, folders, inheritance
from tenfold._features.files.zarr.folders import Document
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.kinds import TILED
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored, window_bytes
from tenfold._structure import saved


class _DraftArray(Stored):
    def __init__(self, name: str, draft: str, node: Node, details: dict[str, Any]) -> None:
        """`details` are more keywords for `zarr.create_array`."""
        super().__init__(name, node.shape, node.dtype)
        self.draft, self._details, self.chunks = draft, details, details.get("shards") or details.get("chunks")

    def _dividing(self, edges: Shape) -> Shape:
        """Chunks that divide the shards, so that no two writes share one."""
        chunks, largest = list(edges), window_bytes()
        for axis, extent in enumerate(self.shape):
            while math.prod(chunks) * self.dtype.itemsize > largest and chunks[axis] > 1:
                if edges[axis] < extent and chunks[axis] % 2:
                    break
                chunks[axis] = -(-chunks[axis] // 2)
        return tuple(chunks)

    def prepare(self, edges: Shape) -> None:
        self.chunks = self.chunks or self._dividing(edges)
        details = {"shape": self.shape, "dtype": self.dtype, "chunks": self.chunks, **self._details}
        self._metadata = calls.write(zarr.api.asynchronous.create_array(self.draft, **details)).metadata

    def takes_shared_writes(self, edges: Shape) -> bool:
        # A write to part of a chunk rewrites all of it.
        axes = zip(edges, self.chunks or (), self.shape, strict=True)
        return os.access(self.draft, os.W_OK) and all([edge >= n or not edge % chunk for edge, chunk, n in axes])

    def write(self, box: Box, array: Array) -> None:
        opened = calls.array_at(self.draft, self._metadata, is_writable=True)
        # Zarr copies all that it is given at once.
        for part in boxes.tiles(box, boxes.slab(self.shape, window_bytes() // self.dtype.itemsize, self.chunks)):
            with file_errors(self.name):
                calls.write(opened.setitem(boxes.key_of(part), array[boxes.key_of(boxes.within(part, box))]))

    def write_shared(self, box: Box, array: Array) -> None:
        self.write(box, array)
        with file_errors(self.name):
            for key in calls.chunk_keys(self._metadata, self.chunks or (), box):
                sync(os.path.join(self.draft, key))


def _replaced(name: str) -> Document:
    """The metadata of what a save would replace. It raises if that may not be replaced."""
    if not os.path.exists(name):
        return {}
    if not (os.path.isdir(name) and (folders.metadata_file(name) or not os.listdir(name))):
        raise FileError(errno.EEXIST, "It exists and is not a Zarr array or group, so it is not replaced", name)
    old = folders.readable_document(name)
    if folders.is_group(old) and not folders.is_tiled(old) and folders.members(name):
        cure = "Save to a member's own path, or remove the group first"
        raise FileError(errno.EEXIST, f"It is a Zarr group, whose members would be lost. {cure}", name)
    folders.other_files(name)
    return old


def _version(name: str, old: Document) -> int:
    """The version of Zarr to write. It is the group's, since a group does not see a member of another version."""
    group = folders.readable_document(os.path.dirname(os.path.realpath(name)))
    return 2 if (group if folders.is_group(group) else old).get("zarr_format") == 2 else 3


def _write_tiled(name: str, draft: str, node: Node, old: Document, version: Any) -> None:
    description, members = saved.taken_apart(node)
    attributes = {**inheritance.attributes_of(old), saved.KEY: description}
    calls.write(zarr.api.asynchronous.create_group(store=draft, attributes=attributes, zarr_format=version))
    for key, member in members.items():
        details = {"zarr_format": version, "compressors": None}
        contents.write(member, _DraftArray(name, os.path.join(draft, key), member, details))


def writer(name: str, x: Any, decode: bool) -> Callable[[str], None]:
    node = contents.node_to_save(name, x, ("bfloat16",))

    def write(draft: str) -> None:
        with renaming:
            version = _version(name, old := _replaced(name))
            # As a group, a variable would vanish from xarray's dataset, and a packed array would lose its packing.
            stays_array = dimensions.names_in(old) is not None or (not decode and old.get("node_type") == "array")
            is_tiled = node.kind is TILED and not stays_array
            details = {} if is_tiled else inheritance.details(name, old, node, version, decode)
        if is_tiled:
            contents.require_space(name, draft, node.stored.nbytes)
            return _write_tiled(name, draft, node, old, version)
        contents.require_space(name, draft, 0 if details["compressors"] else node.nbytes)
        contents.write(node, _DraftArray(name, draft, node, details))

    return write


@contextlib.contextmanager
def swapping(name: str, draft: str, path: str) -> Iterator[Callable[[], None]]:
    """Keep other files and consolidated metadata right while the block puts the draft at the path.

    It yields a function that withdraws that metadata, which would make a missing array read as its fill value.
    """
    if os.path.isdir(path):
        folders.keep_other_files(path, draft)
    with file_errors(name, ValueError, TypeError, KeyError), consolidated.kept_true(name, draft, path) as withdraw:
        yield withdraw

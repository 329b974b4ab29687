"""Saving as Zarr."""

from __future__ import annotations

import contextlib
import errno
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import zarr.api.asynchronous

from tenfold._base.dtypes import Array, Shape
from tenfold._base.errors import ArgumentError, FileError, file_errors
from tenfold._features.files import contents, members
from tenfold._features.files.drafts import sync
from tenfold._features.files.loaded import renaming
from tenfold._features.files.members import Group, Member
from tenfold._features.files.zarr import calls, consolidated, dimensions, folders, inheritance
from tenfold._features.files.zarr.folders import Document
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.kinds import TILED
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored, window_bytes
from tenfold._structure import saved

OPTIONS = ("chunks", "compressors", "dimension_names", "attributes")
REFUSED = ("bfloat16",)


def _dividing(file: Stored, edges: Shape) -> Shape:
    """Chunks that divide the shards, so that no two writes share one. Zarr compresses several in a window at once."""
    chunks, largest = list(edges), window_bytes() // 4
    for axis, extent in enumerate(file.shape):
        while math.prod(chunks) * file.dtype.itemsize > largest and chunks[axis] > 1:
            if edges[axis] < extent and chunks[axis] % 2:
                break
            chunks[axis] = -(-chunks[axis] // 2)
    return tuple(chunks)


def _created(name: str, draft: str, details: dict[str, Any]) -> Any:
    try:
        return calls.write(zarr.api.asynchronous.create_array(draft, **details))
    except (TypeError, ValueError, KeyError) as error:
        raise ArgumentError(f"Zarr cannot make {name} with these options: {error}") from error


class DraftArray(Stored):
    writes_behind = True

    def __init__(self, name: str, draft: str, node: Node, details: dict[str, Any]) -> None:
        """`details` are more keywords for `zarr.create_array`."""
        super().__init__(name, node.shape, node.dtype)
        self.draft, self._details, self.chunks = draft, details, details.get("shards") or details.get("chunks")

    def prepare(self, edges: Shape) -> None:
        self.chunks = self.chunks or _dividing(self, edges)
        details = {"shape": self.shape, "dtype": self.dtype, "chunks": self.chunks, **self._details}
        self._metadata = _created(self.name, self.draft, details).metadata

    def takes_shared_writes(self, edges: Shape) -> bool:
        return os.access(self.draft, os.W_OK) and self.fills_chunks(edges)

    def store(self, part: Box, values: Array) -> None:
        opened = calls.array_at(self.draft, self._metadata, is_writable=True)
        with file_errors(self.name):
            calls.write(opened.setitem(boxes.key_of(part), values))

    def write(self, box: Box, array: Array) -> None:
        # Zarr copies all that it is given at once.
        for part in boxes.tiles(box, boxes.slab(self.shape, window_bytes() // self.dtype.itemsize, self.chunks)):
            self.store(part, array[boxes.key_of(boxes.within(part, box))])

    def write_shared(self, box: Box, array: Array) -> None:
        self.write(box, array)
        with file_errors(self.name):
            for key in calls.chunk_keys(self._metadata, self.chunks or (), box):
                sync(os.path.join(self.draft, key))


def _replaced(name: str, new: Member | Group) -> Document:
    """The metadata of what a save would replace. It raises if that may not be replaced."""
    if not os.path.exists(name):
        return {}
    if not (os.path.isdir(name) and (folders.metadata_file(name) or not os.listdir(name))):
        raise FileError(errno.EEXIST, "It exists and is not a Zarr array or group, so it is not replaced", name)
    old, kept = folders.readable_document(name), new.members if isinstance(new, Group) else {}
    if folders.is_group(old) and not folders.is_tiled(old) and (lost := {*folders.members(name)} - {*kept}):
        cure = "Save to a member's own path, or remove the group first"
        raise FileError(errno.EEXIST, f"It is a Zarr group, whose members would be lost: {sorted(lost)}. {cure}", name)
    folders.other_files(name)
    return old


def _version(name: str, old: Document) -> int:
    """The version of Zarr to write. It is the group's, since a group does not see a member of another version."""
    group = folders.readable_document(os.path.dirname(os.path.realpath(name)))
    return 2 if (group if folders.is_group(group) else old).get("zarr_format") == 2 else 3


@dataclass
class Layout:
    """Makes the groups of a draft, and lists the arrays that are then computed together."""

    version: int
    decode: bool
    replaced: Callable[[str, Member | Group], Document] = _replaced
    array: Callable[[str, str, Node, Document], DraftArray] = DraftArray
    nodes: list[Node] = field(default_factory=list)
    files: list[Stored] = field(default_factory=list)
    nbytes: int = 0  # of what is not compressed

    def _group(self, draft: str, attributes: Document) -> None:
        calls.write(zarr.api.asynchronous.create_group(store=draft, attributes=attributes, zarr_format=self.version))

    def _array(self, name: str, draft: str, value: Node | Array, details: Document) -> None:
        if isinstance(value, Node):
            self.nodes.append(value)
            self.files.append(self.array(name, draft, value, details))
            self.nbytes += 0 if details["compressors"] else value.nbytes
        else:
            _created(name, draft, {"data": value, **details})

    def _is_tiled(self, member: Member, old: Document) -> bool:
        """As a group, a variable would vanish from xarray's dataset, and a packed array would lose its packing."""
        is_variable = member.dimension_names is not None or dimensions.names_in(old) is not None
        stays_array = is_variable or (not self.decode and old.get("node_type") == "array")
        return isinstance(member.value, Node) and member.value.kind is TILED and not stays_array

    def add(self, name: str, draft: str, new: Member | Group, old: Document, is_alone: bool = False) -> None:
        if isinstance(new, Group):
            self._group(draft, inheritance.attributes_of(old) | calls.as_json(name, new.attributes))
            olds = {key: self.replaced(os.path.join(name, key), x) for key, x in new.members.items()}
            plain = {k: x for k, x in new.members.items() if isinstance(x, Member) and not self._is_tiled(x, olds[k])}
            for key, member in plain.items():
                if member.dimension_names is None and len(olds[key].get("shape", ())) == len(member.value.shape):
                    member.dimension_names = dimensions.names_in(olds[key])
            members.name_dimensions(name, Group({**plain}, {}))
            for key, each in new.members.items():
                if key in (*folders.METADATA, ".zattrs", ".zmetadata") or key.startswith("__"):
                    raise ArgumentError(f"Zarr reserves the name {key!r}, so no member of {name} can have it")
                self.add(os.path.join(name, key), os.path.join(draft, key), each, olds[key])
        elif self._is_tiled(new, old):
            description, parts = saved.taken_apart(new.value)  # type: ignore[arg-type]
            attributes = inheritance.attributes_of(old) | calls.as_json(name, new.attributes)
            self._group(draft, attributes | {saved.KEY: description})
            details = {
                "zarr_format": self.version,
                "compressors": "auto" if new.compressors is ... else new.compressors,
            }
            for key, part in parts.items():
                self._array(name, os.path.join(draft, key), part, details)
        else:
            if is_alone:
                new.dimension_names = dimensions.names_for(name, old, new.value.shape, new.dimension_names)
            self._array(name, draft, new.value, inheritance.details(name, old, new, self.version, self.decode))


def writer(name: str, x: Any, decode: bool, **options: Any) -> Callable[[str], None]:
    new = members.described(name, x, REFUSED, options)

    def write(draft: str) -> None:
        with renaming:
            layout = Layout(_version(name, old := _replaced(name, new)), decode)
            layout.add(name, draft, new, old, is_alone=True)
        contents.require_space(name, draft, layout.nbytes)
        contents.write(layout.nodes, layout.files)
        if isinstance(new, Group):
            consolidated.renew(draft)  # xarray looks for it first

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

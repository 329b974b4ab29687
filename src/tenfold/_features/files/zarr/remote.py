"""Zarr stores at a URL, through Zarr's support for fsspec.

Nothing there can be renamed or watched cheaply. So a save makes only new stores, and writes their metadata last.
"""

from __future__ import annotations

import atexit
import errno
import functools
import inspect
import os
import pickle
import re
import tempfile
from pathlib import Path
from typing import Any

import zarr.api.asynchronous
from zarr.buffer import default_buffer_prototype

from tenfold._base.dtypes import Array, Shape
from tenfold._base.errors import FileError, MissingFile, UnsupportedError, file_errors
from tenfold._features.files import contents, members
from tenfold._features.files.zarr import calls, consolidated, folders, reading, writing
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.node import Node
from tenfold._structure import saved

_NETWORK_COST = 100  # tenths of a nanosecond for each byte


@functools.cache
def _store(process: int, url: str, options: bytes, is_writable: bool) -> Any:
    # A cached file system may be tied to Zarr's own event loop.
    settings = {"skip_instance_cache": not url.startswith("memory:"), **pickle.loads(options)}
    try:
        store = zarr.storage.FsspecStore.from_url(url, settings, read_only=not is_writable)
    except (ImportError, ValueError) as error:
        cure = 'Run: pip install "tenfold[remote]", and any package that this names'
        raise UnsupportedError(f"{public_name(url)} cannot be opened ({error}). {cure}") from None
    atexit.register(_disconnect, process, store.fs)
    return store


def _disconnect(process: int, files: Any) -> None:
    """fsspec leaves an asynchronous file system's session open, and aiohttp complains of that at exit."""
    session = getattr(files, "_session", None)
    if process == os.getpid() and inspect.iscoroutinefunction(getattr(session, "close", None)):
        calls.read(session.close())  # type: ignore[union-attr]


def public_name(url: str) -> str:
    """A URL without the password or token that it may hold."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)


class _Place:
    """A store, as any process can find it."""

    def __init__(self, url: str, options: dict[str, Any], is_writable: bool) -> None:
        self.name, self._key = public_name(url), (url.rstrip("/"), pickle.dumps(options), is_writable)

    @property
    def url(self) -> str:
        return self._key[0]

    def at(self, path: str) -> Any:
        return zarr.storage.StorePath(_store(os.getpid(), *self._key), path)


class _RemoteArray(reading.ZarrArray):
    reads_ahead = True

    def __init__(self, name: str, place: _Place, array: Any, decode: bool) -> None:
        super().__init__(name, array, decode)
        self._place, self._path, self.decoding_cost = place, array.path, _NETWORK_COST
        self.url_and_path = place.url, array.path

    def stored_numbers(self, box: Box) -> Any:
        with file_errors(self.name, calls.MALFORMED):
            return calls.read(calls.array_at(self._place.at(self._path), self._metadata).getitem(boxes.key_of(box)))


async def _members(group: Any) -> dict[str, Any]:
    return dict(sorted([each async for each in group.members()], key=lambda each: each[0]))


def _loaded(place: _Place, found: Any, decode: bool) -> Any:
    name = f"{place.name}/{found.path}".rstrip("/")
    if isinstance(found, zarr.AsyncArray):
        return reading.value_of(name, found, lambda: _RemoteArray(name, place, found, decode))
    if saved.KEY not in found.attrs:
        return {key: _loaded(place, each, decode) for key, each in calls.read(_members(found)).items()}
    keys = ["keys", "tiles", *[f"bounds_{axis}" for axis in range(len(found.attrs[saved.KEY]["shape"]))]]
    parts = {key: _loaded(place, calls.read(found.getitem(key)), False) for key in keys}
    return saved.restored(name, found.attrs[saved.KEY], parts)


def _holds_zarr(place: _Place) -> bool:
    return any([calls.read(place.at(key).get()) is not None for key in folders.METADATA])


def load(url: str, decode: bool, storage_options: dict[str, Any]) -> Any:
    place = _Place(url, storage_options, is_writable=False)
    with file_errors(place.name, calls.MALFORMED):
        if not _holds_zarr(place):
            raise MissingFile(errno.ENOENT, "There is no Zarr array or group", place.name)
        return _loaded(place, calls.read(zarr.api.asynchronous.open(store=place.at(""), mode="r")), decode)


class _RemoteDraft(writing.DraftArray):
    """Its metadata waits in a local folder, while its chunks go to the store."""

    def __init__(self, place: _Place, root: str, name: str, draft: str, node: Node, details: dict[str, Any]) -> None:
        super().__init__(name, draft, node, details)
        self._place, self._path = place, "/".join(Path(draft).relative_to(root).parts)

    def takes_shared_writes(self, edges: Shape) -> bool:
        return self.fills_chunks(edges)

    def store(self, part: Box, values: Array) -> None:
        with file_errors(self.name, calls.MALFORMED):
            calls.read(calls.array_at(self._place.at(self._path), self._metadata).setitem(boxes.key_of(part), values))

    def write_shared(self, box: Box, array: Array) -> None:
        self.write(box, array)


def save(url: str, x: Any, storage_options: dict[str, Any], **options: Any) -> None:
    place = _Place(url, storage_options, is_writable=True)
    new = members.described(name := place.name, x, writing.REFUSED, options)
    parent = url.rstrip("/").rpartition("/")[0]
    with file_errors(name, calls.MALFORMED):
        if _holds_zarr(place) or (parent.endswith(".zarr") and _holds_zarr(_Place(parent, storage_options, False))):
            why = "A remote store cannot be changed in one step, so it is left as it is. Save under a new name"
            raise FileError(errno.EEXIST, why, name)
    with tempfile.TemporaryDirectory() as folder:
        root = os.path.join(folder, "draft")
        layout = writing.Layout(3, True, lambda *_: {}, functools.partial(_RemoteDraft, place, root))
        layout.add(name, root, new, {})
        contents.write(layout.nodes, layout.files)
        if isinstance(new, members.Group):
            consolidated.renew(root)
        with file_errors(name, calls.MALFORMED):
            for file in sorted(filter(Path.is_file, Path(root).rglob("*")), key=lambda file: -len(file.parts)):
                data = default_buffer_prototype().buffer.from_bytes(file.read_bytes())
                calls.read(place.at(file.relative_to(root).as_posix()).set(data))

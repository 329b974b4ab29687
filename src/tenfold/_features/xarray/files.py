"""The arrays of xarray's open files, as a plan reads and writes them. xarray does their decoding and encoding."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

import tenfold as ten
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import FormatError, file_errors
from tenfold._features.files import sliced
from tenfold._features.files.loaded import Loaded
from tenfold._features.files.sources import folder_of, is_a
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.stored import Stored, file_of
from tenfold._graph.walk import pending_nodes
from tenfold._tensor.operands import as_node
from tenfold._tensor.tensor import Tensor

_LARGEST_SENT = 1 << 16  # bytes


def _layers(data: Any) -> list[Any]:
    """xarray's wrappers for lazy indexing and decoding, down to the array of the file's back end."""
    found = [data]
    while type(found[-1]).__module__.startswith("xarray.") and hasattr(found[-1], "array"):
        found.append(found[-1].array)
    return found


def _variable_of(backend: Any) -> Any:
    """The object of the file's own library."""
    get = getattr(backend, "get_array", None) or getattr(backend, "get_variable", None)
    return get() if get else backend


def _shrink_cache(backend: Any) -> None:
    if is_a(backend, "xarray.backends.netCDF4_", "NetCDF4ArrayWrapper"):
        from tenfold._features.files import netcdf

        with sliced.one_at_a_time, backend.datastore.lock:
            netcdf.shrink_cache(backend.get_array(needs_lock=False))


def _path_of(backend: Any, variable: Any) -> str | None:
    if is_a(variable, "zarr", "Array"):
        return folder_of(variable)
    path = getattr(getattr(getattr(backend, "datastore", None), "_manager", None), "_args", [None])[0]
    return os.fspath(path) if isinstance(path, (str, os.PathLike)) and os.path.isfile(path) else None


def _is_remote(array: Any) -> bool:
    """Whether a Zarr array is at a URL that other processes can open."""
    return is_a(store := array.store, "zarr.storage", "FsspecStore") and "memory" not in store.fs.protocol


def remote_location(store: Any, inner: str) -> str | None:
    """A text that starts the same for all that is in a remote or in-memory Zarr group, given its store or URL."""
    if isinstance(store, str) and "://" in store:
        import fsspec  # Zarr needs it for a URL

        root = fsspec.core.strip_protocol(store)
    elif is_a(store, "zarr.abc.store", "Store") and not is_a(store, "zarr.storage", "LocalStore"):
        root = store.path if is_a(store, "zarr.storage", "FsspecStore") else str(store)
    else:
        return None
    return f"{root.strip('/')}/{inner.strip('/')}".rstrip("/") + "/"


def _location_of(file: Any) -> str:
    if isinstance(file, Source):
        return file.location or ""
    return (remote_location(*file.url_and_path) if hasattr(file, "url_and_path") else None) or ""


def _can_be_sent(data: Any) -> bool:
    """Whether a variable pickles as a way to open it. An open file does not pickle, and one in memory goes whole."""
    try:
        return len(pickle.dumps(data)) <= _LARGEST_SENT
    except Exception:  # each library has errors of its own
        return False


class Source(Stored):
    """A variable that xarray has not read yet. If it is in a local file, that is checked for changes."""

    def __init__(self, data: Any, chunks: Any) -> None:
        *layers, backend = _layers(data)
        variable = _variable_of(backend)
        path, self._is_zarr = _path_of(backend, variable), is_a(variable, "zarr", "Array")
        super().__init__(path or "an xarray variable", data.shape, data.dtype)
        self._data, self.file = data, Loaded(path) if path else None
        self._path = self.file and self.file.path
        self.location = remote_location(variable.store, variable.path) if self._is_zarr else None
        keys = [key for layer in layers for key in getattr(getattr(layer, "key", None), "tuple", ())]
        is_whole = backend.shape == data.shape and all([isinstance(x, slice) and (x.step or 1) == 1 for x in keys])
        self.chunks = sliced.chunks_of(variable) if is_whole else None
        self.decoding_cost, self.reads_ahead = sliced.DEFLATE_COST, not self._is_zarr  # Zarr has its own threads
        self._grid = (variable.metadata, variable.shards or variable.chunks) if self._is_zarr and is_whole else None
        if is_a(variable, "netCDF4", "Variable") and path:
            from tenfold._features.files import netcdf

            netcdf.require_whole(path, variable.group())
            self.decoding_cost = netcdf.decoding_cost(variable)
        elif self._is_zarr and path:
            from tenfold._features.files.zarr import calls

            self.decoding_cost = calls.DECODING_COST
        elif path:
            self.decoding_cost *= bool(getattr(variable, "compression", None))
        elif self.chunks is None and (edges := sliced.edges_of(chunks, self.shape)) != self.shape:
            self.chunks = edges

    @functools.cached_property
    def is_shared(self) -> bool:
        if self.file:
            return True
        return _is_remote(_variable_of(_layers(self._data)[-1])) if self._is_zarr else _can_be_sent(self._data)

    def _keys(self, box: Box) -> list[str]:
        """The files that a box is read from."""
        if not self._is_zarr:
            return [""]
        from tenfold._features.files.zarr import calls

        assert self.file
        return calls.chunk_keys(*self._grid, box) if self._grid else self.file.keys

    def for_box(self, box: Box) -> Stored:
        part = copy.copy(self)
        part.file = self.file and self.file.only(self._keys(box))
        return part

    def close(self) -> None:
        """A read makes xarray open its file again, and a file that is open cannot be written."""
        if store := getattr(_layers(self._data)[-1], "datastore", None):
            with sliced.one_at_a_time:
                store.close()

    def window(self, box: Box) -> Array:
        def read(path: str | None) -> Array:
            if path != self._path:  # xarray would open the new file
                raise FormatError(f"{self.name} has been saved over since it was opened. Open it again.")
            _shrink_cache(_layers(self._data)[-1])
            with contextlib.nullcontext() if self._is_zarr else sliced.one_at_a_time:
                return np.asarray(self._data[sliced.key_of(tuple(map(boxes.filled, box)))])

        found = self.file.read(read, RuntimeError, ValueError, keys=self._keys(box)) if self.file else read(None)
        return sliced.thinned(found, box)


def compute_before_overwriting(tensors: Sequence[Tensor], paths: Sequence[str], locations: Sequence[str]) -> None:
    """Compute the tensors now if any has yet to read a file at or under one of the paths or remote locations."""
    targets = tuple([os.path.join(os.path.realpath(path), "") for path in paths if os.path.exists(path)])
    files: list[Any] = [*filter(None, map(file_of, pending_nodes([*map(as_node, tensors)])))]
    read = [x for x in files if getattr(x, "file", None) and os.path.join(x.file.path, "").startswith(targets)]
    if read or (locations and any([_location_of(x).startswith(tuple(locations)) for x in files])):
        ten.materialize(*tensors)
    for each in read:
        if isinstance(each, Source):
            each.close()


def _corner(region: Any, target: Any) -> Shape | None:
    spans = region if isinstance(region, tuple) else ()
    return tuple([span.indices(n)[0] for span, n in zip(spans, target.shape, strict=True)]) if spans else None


class FileTarget(sliced.Target):
    def __init__(self, target: Any, shape: Shape, dtype: DType, region: Any) -> None:
        variable = _variable_of(target)
        super().__init__(_path_of(target, variable) or "an xarray file", target, shape, dtype, _corner(region, target))
        self.chunks, self.path, self.location = sliced.chunks_of(variable), None, None

    def assign(self, key: tuple[slice, ...], values: Array) -> None:
        _shrink_cache(self._target)
        super().assign(key, values)


class ZarrTarget(sliced.Target):
    def __init__(self, target: Any, shape: Shape, dtype: DType, region: Any) -> None:
        self.path, self.location = folder_of(target), remote_location(target.store, target.path)
        super().__init__(self.path or "a Zarr store", target, shape, dtype, _corner(region, target))
        self.chunks = target.shards or target.chunks

    @property
    def is_shared(self) -> bool:
        return self.path is not None or _is_remote(self._target)

    def takes_shared_writes(self, edges: Shape) -> bool:
        is_aligned = not any([at % edge for at, edge in zip(self._corner, self.chunks or (), strict=True)])
        is_writable = os.access(self.path, os.W_OK) if self.path else self.is_shared
        return is_aligned and self.fills_chunks(edges) and is_writable

    def assign(self, key: tuple[slice, ...], values: Array) -> None:
        with file_errors(self.name):
            self._target[key or ...] = values

    def write_shared(self, box: Box, array: Array) -> None:
        self.write(box, array)


def target_of(target: Any, shape: Shape, dtype: DType, region: Any) -> FileTarget | ZarrTarget:
    return (ZarrTarget if is_a(target, "zarr", "Array") else FileTarget)(target, shape, dtype, region)

"""`load` and `save`. Each format has a module, which is imported when a file of it is first met.

Such a module has `load(name, decode)`, which gives nodes, and `writer(name, x, decode)`, which checks `x` and gives a
function that writes the draft. It may also have `swapping`, a context manager around the draft's renaming, and
`OPTIONS`, the keywords of `save` that its `writer` takes.
"""

from __future__ import annotations

import functools
import importlib
import os
import re
from collections.abc import Mapping
from typing import Any

from tenfold._base.errors import ArgumentError, DTypeError, FormatError, UnsupportedError, file_errors
from tenfold._features.files.drafts import finish_renames, replacing
from tenfold._features.files.loaded import renaming
from tenfold._graph.node import Node
from tenfold._tensor.devices import placed
from tenfold._tensor.tensor import Tensor, wrap_array

_URL, _REMOTE = re.compile(r"[\w+:]{2,}://"), "zarr.remote"
_FORMATS = {".npy": "npy", ".npz": "npz", ".safetensors": "safetensors", ".zarr": "zarr"}
_FORMATS |= {".h5": "hdf5", ".hdf5": "hdf5", ".nc": "netcdf", ".nc4": "netcdf"}


def _is_for_zarr(name: str) -> bool:
    """Whether a path is a folder, or would be a new member of a Zarr group."""
    parent = os.path.dirname(os.path.abspath(name))
    return os.path.isdir(name) or any([os.path.isfile(os.path.join(parent, x)) for x in ("zarr.json", ".zgroup")])


def _module(name: str, kind: str) -> Any:
    try:
        return importlib.import_module(f"{__name__}.{kind}")
    except ImportError as error:
        extra = "remote" if kind == _REMOTE else kind
        raise UnsupportedError(f'{name} needs an extra ({error}). Run: pip install "tenfold[{extra}]"') from None


def _format(name: str) -> Any:
    """The module for a path's format."""
    suffix = os.path.splitext(name.rstrip("/" + os.sep))[1].lower()
    if (kind := _FORMATS.get(suffix, "zarr" if _is_for_zarr(name) else None)) is None:
        raise FormatError(f"{name} must end in one of {', '.join(_FORMATS)}, which tell its format")
    return _module(name, kind)


def _name_of(path: Any, storage_options: Mapping[str, Any] | None) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise DTypeError(f"the first argument must be a path, not a {type(path).__name__}")
    if not _URL.match(name := os.fsdecode(path).removeprefix("file://")) and storage_options:
        raise ArgumentError(f"storage_options are for a URL, and {name} is a path")
    suffix = os.path.splitext(name.partition("?")[0])[1].lower()
    if _URL.match(name) and _FORMATS.get(suffix, "zarr") != "zarr":
        raise UnsupportedError(f"only a Zarr store can be at a URL, and a {suffix} file must be local or mounted")
    return name


def load(
    path: str | os.PathLike[str],
    /,
    *,
    device: Any = None,
    decode: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Open a file, without reading its numbers until they are needed.

    `.npy` and a Zarr array give a tensor. `.nc`, `.h5`, `.npz`, `.safetensors` and a Zarr group give a dict, in which
    text and dates are read immediately, as ndarrays. Writing to a tensor never changes its file.

    Packed and missing values are decoded as in xarray. Pass `decode=False` to get the stored numbers instead. A Zarr
    store may be at a URL, and `storage_options` then go to fsspec.
    """
    if _URL.match(name := _name_of(path, storage_options)):
        nodes = _module("a URL", _REMOTE).load(name, decode, dict(storage_options or {}))
    else:
        with file_errors(name), renaming:
            if not os.path.exists(name):
                finish_renames(os.path.dirname(os.path.realpath(name)))
            os.stat(name)
        nodes = _format(name).load(name, decode)

    def tensors(found: Any) -> Any:
        if isinstance(found, Node):
            return wrap_array(placed(found, device))
        return {key: tensors(value) for key, value in found.items()} if isinstance(found, dict) else found

    return tensors(nodes)


def save(
    path: str | os.PathLike[str],
    x: Tensor | Mapping[str, Any] | Any,
    /,
    *,
    decode: bool = True,
    chunks: Any = None,
    compressors: Any = ...,
    dimension_names: Any = None,
    attributes: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Compute a tensor, or a dict of tensors, into a file whose suffix names its format.

    The old contents stay whole until the new file is on disk, and tensors loaded from them keep their values. `load`
    with the same `decode` gives `x` back. With `decode=False`, a packed Zarr array takes `x` as its stored numbers.

    Zarr, NetCDF and HDF5 accept `chunks`, `compressors`, `dimension_names` and `attributes`. When `x` is a dict, each
    option is either a dict keyed by the members' names, or one value for every member that it fits. `compressors` takes
    Zarr codecs, or for NetCDF and HDF5 a name such as `"gzip"`, or None for no compression. cftime dates are saved as
    numbers with the attributes `units` and `calendar`. NetCDF saves bytes as UTF-8 text.

    A killed save can affect other programs in two cases. First, if a Zarr array's description changes, tenfold removes
    the group's consolidated metadata during the save, so that readers use the array's own. After a kill at that point,
    a reader that requires consolidated metadata, such as xarray with `consolidated=True`, raises an error until the
    next save into the group. Second, NFS and some other file systems cannot exchange two folders in one step, so
    replacing a Zarr array takes two renames. After a kill between them, other programs find no array until the next
    `load` or `save` completes the replacement.
    """
    options = {"chunks": chunks, "dimension_names": dimension_names, "attributes": attributes}
    options = {key: value for key, value in options.items() if value is not None}
    options |= {} if compressors is ... else {"compressors": compressors}
    if _URL.match(name := _name_of(path, storage_options)):
        return _module("a URL", _REMOTE).save(name, x, dict(storage_options or {}), **options)  # type: ignore[no-any-return]
    group, key = os.path.split(name.rstrip("/" + os.sep))
    if group.endswith(".zarr") and not os.path.lexists(group):  # the first member of a new group
        return save(group, {key: x}, decode=decode, **{option: {key: value} for option, value in options.items()})
    if unknown := [option for option in options if option not in getattr(_format(name), "OPTIONS", ())]:
        raise ArgumentError(f"{name} has no {unknown[0]}. Zarr, NetCDF and HDF5 files have.")
    write = (kind := _format(name)).writer(name, x, decode, **options)
    with replacing(name, functools.partial(kind.swapping, name) if hasattr(kind, "swapping") else None) as draft:
        write(draft)

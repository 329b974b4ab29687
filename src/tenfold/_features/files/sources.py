"""`from_array`: a lazy tensor over another library's array."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np
import psutil

from tenfold._base.errors import ArgumentError, DTypeError
from tenfold._features.files import contents, sliced
from tenfold._features.files.loaded import Loaded
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored
from tenfold._runtime.evaluation import evaluate
from tenfold._tensor.devices import placed
from tenfold._tensor.operands import as_node
from tenfold._tensor.tensor import Tensor, wrap_array


def is_a(source: Any, module: str, name: str) -> bool:
    """`isinstance`, for a class of a library that need not be installed."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name))


def folder_of(array: Any) -> str | None:
    """Where a Zarr array is, if that is a local folder."""
    store = array.store
    return os.path.join(store.root, array.path) if is_a(store, "zarr.storage", "LocalStore") else None


def _handles_for(path: str) -> list[Any]:
    """This process's open files that may have been opened by the path, even from another working folder."""
    real, end = os.path.realpath(path), os.path.join(os.sep, os.path.normpath(path))
    return [x for x in psutil.Process().open_files() if x.path == real or x.path.endswith(end)]


def _is_read_only(descriptor: int) -> bool:
    if sys.platform == "win32":  # psutil has no descriptors there
        return False
    import fcntl

    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def _checked(source: Any) -> Node | None:
    """A node that reads the source's file by its path, if it has one whose changes would be noticed."""
    file: Stored
    if is_a(source, "zarr", "Array") and (folder := folder_of(source)):
        from tenfold._features.files import zarr

        return zarr.load(folder, decode=False)  # type: ignore[return-value]
    if is_a(source, "h5py", "Dataset") and source.file.mode == "r" and source.file.driver in ("sec2", "windows"):
        from tenfold._features.files import hdf5

        _require_same_file(path := source.file.filename, source.file.id.get_vfd_handle())
        file = hdf5.LoadedDataset(Loaded(path, needs_name=True), source, decode=False)
    elif is_a(source, "netCDF4", "Variable") and os.path.isfile(path := source.group().filepath()):
        from tenfold._features.files import netcdf

        handles = _handles_for(path)  # netCDF tells neither its descriptor nor its mode
        if not handles or not all([_is_read_only(each.fd) for each in handles]):
            return None
        for descriptor in {each.fd for each in handles}:
            _require_same_file(path, descriptor)
        netcdf.require_whole(path, source.group())
        file = netcdf.LoadedVariable(Loaded(path, needs_name=True), source, decode=False)
    else:
        return None
    return contents.node_of(file)


def _require_same_file(path: str, descriptor: int) -> None:
    if not (os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(descriptor))):
        raise ArgumentError(
            f"{path} may no longer be the file that this source was opened from. Close the files of that name and "
            "open it again by its full path, or pass copy=False."
        )


def _shared(name: str, source: Any) -> Node:
    dtype = source.dtype
    if is_a(source, "netCDF4", "Variable"):
        from tenfold._features.files import netcdf

        dtype = netcdf.dtype_as_sliced(source)
    return contents.node_of(sliced.Source(name, source, np.dtype(dtype)))


def from_array(source: Any, /, *, copy: bool | None = None, device: Any = None) -> Tensor:
    """A lazy tensor that reads parts of a source as they are needed. Writing to it leaves the source alone.

    The source is an h5py dataset, a netCDF4 variable, a Zarr array, or anything else with `shape`, `dtype` and slicing.
    Masked elements become NaN. The source's file may be closed afterwards, and is checked for changes as in `load`.

    A source that cannot be checked, such as a remote store or a file that is open for writing, needs `copy=False`. The
    tensor then sees any change that is made before it has been computed. `copy=True` reads all of the source now.
    On Windows, a netCDF4 variable can never be checked, so open its file with `load`.
    """
    name = f"a {type(source).__module__.partition('.')[0]} {type(source).__name__}"
    if not all([hasattr(source, each) for each in ("shape", "dtype", "__getitem__")]):
        raise DTypeError(f"from_array needs a source with shape, dtype and slicing, which {name} lacks. Use asarray.")
    if type(source) is Tensor or (type(source) is np.ndarray and copy is not False):
        return wrap_array(placed(as_node(source), device))
    contents.checked_dtype(name, np.dtype(source.dtype))
    if (node := _checked(source) if copy is None else _shared(name, source)) is None:
        raise ArgumentError(
            f"from_array cannot tell whether {name} changes before it is read, since it is no local file that is open "
            "only for reading, as far as tenfold can see. Pass copy=False to share its later changes, or copy=True to "
            "read it now."
        )
    if copy:
        evaluate([node])
    return wrap_array(placed(node, device))

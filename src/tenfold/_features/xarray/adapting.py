"""What tensors and xarray need in order to work together, from the first use of the chunk manager on.

xarray takes an array for lazy if it has `chunks`, and then hands its computing and saving to the manager. Tensors lack
that attribute until then, since xarray treats arrays without it more freely. xarray also assumes in a few places that
chunked arrays are Dask's. The wrappers for those places change nothing for an object that holds no tensor.
"""

from __future__ import annotations

import functools
import inspect
import os
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import writers, zarr
from xarray.core import _aggregations, duck_array_ops, groupby, indexing, nputils

from tenfold._base import dtypes
from tenfold._features.files.sources import is_a
from tenfold._features.xarray import files
from tenfold._graph import boxes
from tenfold._graph.stored import window_bytes
from tenfold._tensor.tensor import Tensor


def _tensors_in(found: Any) -> list[Tensor]:
    if isinstance(found, groupby.GroupBy):
        found = found._obj
    if isinstance(found, xr.DataTree):
        return [tensor for node in found.subtree for tensor in _tensors_in(node.dataset)]
    variables = found.variables.values() if isinstance(found, xr.Dataset) else [getattr(found, "variable", found)]
    return [each._data for each in variables if type(each._data) is Tensor]


def _not_for_flox(original: Callable[..., Any], grouped: Any) -> Any:
    """flox would read all of a tensor. xarray's own option against it would slow Dask's arrays too."""
    return original(grouped) and not _tensors_in(grouped)


def _with_this_manager(original: Callable[..., Any], owner: Any, *arguments: Any, **keywords: Any) -> Any:
    """By default, xarray would make Dask's arrays of tensors, or to go with them."""
    with xr.set_options(**{"chunk_manager": "tenfold"} if _tensors_in(owner) else {}):
        return original(owner, *arguments, **keywords)


def _without_empty_out(original: Callable[..., Any], array: Any, *arguments: Any, **keywords: Any) -> Any:
    """`polyfit` passes on NumPy's `out=None`, which the Array API lacks."""
    if type(array) is Tensor and keywords.get("out", ...) is None:
        del keywords["out"]
    return original(array, *arguments, **keywords)


def _with_small_chunks(original: Callable[..., Any], variable: Any, *arguments: Any, **keywords: Any) -> Any:
    """Where nobody names Zarr's chunks, xarray takes the array's, and a tensor has only one."""
    encoding = original(variable, *arguments, **keywords)
    if type(variable._data) is Tensor and variable.size and not {"chunks", "shards"} & _given(variable.encoding):
        edges = boxes.slab(variable.shape, window_bytes() // (4 * variable.dtype.itemsize))
        encoding["chunks"] = edges or encoding["chunks"]
    return encoding


def _given(encoding: dict[str, Any]) -> set[str]:
    return {key for key, value in encoding.items() if value is not None}


def _among_dates(original: Callable[..., Any], *operands: Any, **keywords: Any) -> Any:
    """`where` for choices that tensors cannot hold."""
    if any([isinstance(x, np.ndarray) and not dtypes.is_supported(x.dtype) for x in operands]):
        operands = tuple([np.asarray(x) if type(x) is Tensor else x for x in operands])
    return original(*operands, **keywords)


def _pointwise(original: Callable[..., Any], adapter: Any, indexer: Any) -> Any:
    """The Array API has no such indexing, but tensors have NumPy's."""
    if type(adapter.array) is not Tensor:
        return original(adapter, indexer)
    return nputils.NumpyVIndexAdapter(adapter.array)[indexer.tuple]


def _with_tensors_as_indices(original: Callable[..., Any], indices: tuple[Any, ...]) -> Any:
    """`idxmax` over dates indexes an ndarray, which then computes the tensor."""
    return original(tuple([each for each in indices if type(each) is not Tensor]))


def _sparing_sources(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """xarray changes a NetCDF file, and empties a Zarr group that it replaces, before it asks for any values."""
    (call := inspect.signature(original).bind(*arguments, **keywords)).apply_defaults()
    (data, target, mode), is_zarr = call.args[:3], "store" in call.arguments
    path = target.root if is_a(target, "zarr.storage", "LocalStore") else target
    if (mode == "w" or not is_zarr) and (tensors := _tensors_in(data)):
        group = (call.arguments["group"] or "") if is_zarr else ""
        if location := files.remote_location(target, group):
            files.compute_before_overwriting(tensors, [], [location])
        elif isinstance(path, (str, os.PathLike)):
            files.compute_before_overwriting(
                tensors, [os.path.join(os.path.expanduser(path), *filter(None, group.split("/")))], []
            )
    return original(*arguments, **keywords)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    @functools.wraps(original := getattr(owner, name))
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    setattr(owner, name, wrapped)


_MEMBERS = {
    "chunks": property(lambda tensor: tuple([(extent,) for extent in tensor.shape])),
    "_repr_inline_": lambda tensor, width: "tenfold.Tensor",  # or a dataset's summary would compute it
    "__dask_tokenize__": lambda tensor: uuid.uuid4().hex,  # and so would a hash
}
_WRAPPED: list[tuple[Any, str, Callable[..., Any]]] = [
    (zarr, "extract_zarr_variable_encoding", _with_small_chunks),
    (duck_array_ops, "where", _among_dates),
    (_aggregations, "contains_only_chunked_or_numpy", _not_for_flox),
    (groupby, "contains_only_chunked_or_numpy", _not_for_flox),
    (groupby.GroupBy, "_binary_op", _with_this_manager),
    (duck_array_ops, "array_any", _without_empty_out),
    (xr.Dataset, "chunk", _with_this_manager),
    (xr.Variable, "chunk", _with_this_manager),
    (indexing.ArrayApiIndexingAdapter, "_vindex_get", _pointwise),
    (indexing, "_assert_not_chunked_indexer", _with_tensors_as_indices),
    *[(writers, f"{kind}to_{form}", _sparing_sources) for kind in ("", "_datatree_") for form in ("netcdf", "zarr")],
]


@functools.cache
def install() -> None:
    from tenfold._functions.methods import attaching  # noqa: F401  # the program may never name tenfold itself

    for name, member in _MEMBERS.items():
        setattr(Tensor, name, member)
    for owner, name, wrapper in _WRAPPED:
        if hasattr(owner, name):  # most are private, and without one xarray is only slower or refuses more
            _wrap(owner, name, wrapper)

"""The chunk manager that xarray finds by its entry point. A tensor has one chunk, as plans choose their own shards."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from xarray.namedarray.parallelcompat import ChunkManagerEntrypoint

import tenfold as ten
from tenfold._base import dtypes
from tenfold._base.dtypes import Shape
from tenfold._base.errors import UnsupportedError
from tenfold._features.files import contents, sliced
from tenfold._features.xarray import adapting, blocks, files
from tenfold._graph.stored import window_bytes
from tenfold._tensor.operands import as_node
from tenfold._tensor.tensor import Tensor, wrap_array


def _full(shape: Shape, fill_value: Any, dtype: Any, **unused: Any) -> Any:
    adapting.install()
    return (ten if dtypes.is_supported(np.dtype(dtype)) else np).full(shape, fill_value, dtype=dtype)


def _windows(x: Tensor, window_shape: Any, axis: Any = None, **unused: Any) -> Any:
    return np.lib.stride_tricks.sliding_window_view(x, window_shape, axis)


def _reduced(first: Callable[..., Any], last: Callable[..., Any], count: int, block: Any) -> Any:
    axes = tuple(range(block.ndim - count, block.ndim))
    return last(first(block, axis=axes, keepdims=True), axis=axes, keepdims=False)


def _store(sources: Sequence[Tensor], targets: Sequence[files.FileTarget | files.ZarrTarget]) -> None:
    paths, locations = [x.path for x in targets if x.path], [x.location for x in targets if x.location]
    files.compute_before_overwriting(sources, paths, locations)
    contents.write([as_node(x) for x in sources], targets)


def _refuse_elsewhere() -> None:
    raise UnsupportedError(
        'a save of tensors with compute=False must start in the client. Call compute(scheduler="sync"), inside '
        "ten.options(cluster=client) if the workers are to do the work."
    )


class _LaterSave:
    def __init__(self, sources: Sequence[Tensor], targets: Sequence[files.FileTarget | files.ZarrTarget]) -> None:
        self._sources = [wrap_array(as_node(x)) for x in sources]  # later writes to the tensors are not saved
        self._targets = targets

    def __call__(self) -> None:
        _store(self._sources, self._targets)

    def __reduce__(self) -> Any:
        """Pickling the tensors would compute them whole, and wait for a cluster that is waiting for this."""
        return functools.partial, (_refuse_elsewhere,)  # Dask would hide an error that was raised here


class Manager(ChunkManagerEntrypoint[Any]):  # type: ignore[misc]
    def __init__(self) -> None:
        self.array_cls = Tensor

    @property
    def array_api(self) -> Any:
        return SimpleNamespace(
            full=_full, sliding_window_view=_windows, reshape_blockwise=lambda x, shape, chunks: x.reshape(shape)
        )

    def chunks(self, data: Tensor) -> tuple[Shape, ...]:
        return tuple([(extent,) for extent in data.shape])

    def get_auto_chunk_size(self) -> int:
        return window_bytes()

    def normalize_chunks(
        self, chunks: Any, shape: Shape = (), limit: Any = None, dtype: Any = None, previous_chunks: Any = None
    ) -> tuple[Shape, ...]:
        """The file's own chunks, whichever are asked for."""
        found = []
        for own, extent in zip(previous_chunks or shape, shape, strict=True):
            count, rest = (0, 0) if isinstance(own, tuple) else divmod(extent, own or 1)
            found.append(own if isinstance(own, tuple) else (own,) * count + (rest,) * bool(rest) or (0,))
        return tuple(found)

    def from_array(self, data: Any, chunks: Any, **unused: Any) -> Any:
        """Text and dates, which tensors cannot hold, are read now."""
        adapting.install()
        if not isinstance(data.dtype, np.dtype) or not dtypes.is_supported(data.dtype):
            return np.asarray(data) if isinstance(data.dtype, np.dtype) else data
        if isinstance(data, np.ndarray):
            return ten.asarray(data)
        if type(data).__module__.startswith("xarray."):
            return wrap_array(contents.node_of(files.Source(data, chunks)))
        return wrap_array(contents.node_of(sliced.Source("an xarray variable", data, data.dtype)))

    def rechunk(self, data: Tensor, chunks: Any, **unused: Any) -> Tensor:
        adapting.install()
        return data

    def unify_chunks(self, *arguments: Any, **unused: Any) -> tuple[dict[str, Any], list[Any]]:
        return {}, list(arguments[::2])

    def shuffle(self, x: Tensor, indexer: list[list[int]], axis: int, chunks: Any) -> Any:
        return np.take(x, np.concatenate(indexer).astype(np.intp), axis)

    def persist(self, *data: Any, **unused: Any) -> tuple[Any, ...]:
        ten.materialize(*[x for x in data if type(x) is Tensor])
        return data

    def compute(self, *data: Any, **unused: Any) -> tuple[Any, ...]:
        """The arrays are the caller's own, and the tensors stay as they are."""
        tensors = [x for x in data if type(x) is Tensor]
        arrays = iter(contents.arrays_of([as_node(x) for x in tensors]))
        return tuple([next(arrays) if type(x) is Tensor else x for x in data])

    def store(self, sources: Any, targets: Any, *, regions: Any = None, compute: bool = True, **unused: Any) -> Any:
        if type(sources) is Tensor:
            sources, targets, regions = [sources], [targets], [regions]
        triples = zip(sources, targets, regions or [None] * len(sources), strict=True)
        found = [files.target_of(target, x.shape, x.dtype, region) for x, target, region in triples]
        if compute:
            return _store(sources, found)
        import dask  # xarray needs it to put a save off

        return dask.delayed(_LaterSave(sources, found), name=f"tenfold-store-{uuid.uuid4().hex}")()

    def apply_gufunc(
        self,
        func: Callable[..., Any],
        signature: str,
        *args: Any,
        output_dtypes: Any = None,
        output_sizes: dict[str, int] | None = None,
        vectorize: bool | None = None,
        **unused: Any,
    ) -> Any:
        function = np.vectorize(func, signature=signature, otypes=output_dtypes) if vectorize else func
        return blocks.applied(function, signature, args, output_dtypes, output_sizes or {})

    def map_blocks(self, func: Callable[..., Any], *args: Any, dtype: Any = None, **keywords: Any) -> Any:
        """A function that changes no axis is taken to be element-wise, as those that xarray passes are."""
        reshapes = [keywords.pop(name, None) for name in ("chunks", "drop_axis", "new_axis")]
        function = functools.partial(func, **keywords)
        if any([each is not None for each in reshapes]):
            return function(*self.compute(*args))
        return blocks.applied(
            function, ",".join(["()"] * len(args)) + "->()", args, None if dtype is None else [dtype], {}
        )

    def reduction(
        self,
        arr: Tensor,
        func: Callable[..., Any],
        combine_func: Callable[..., Any] | None = None,
        aggregate_func: Callable[..., Any] | None = None,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
    ) -> Any:
        axes = np.lib.array_utils.normalize_axis_tuple(range(arr.ndim) if axis is None else axis, arr.ndim)
        function = functools.partial(_reduced, func, aggregate_func or func, len(axes))
        moved, names = ten.moveaxis(arr, axes, tuple(range(-len(axes), 0))), ",".join([f"axis{each}" for each in axes])
        found = blocks.applied(function, f"({names})->()", [moved], None if dtype is None else [dtype], {})
        return np.expand_dims(found, axes) if keepdims else found

"""Selecting and assigning elements by arrays of indices or by masks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._api import creation, fallback, joining, steps, views
from tenfold._api.arguments import checked_axis, integer, translated
from tenfold._api.inspection import materialize
from tenfold._api.registry import implements
from tenfold._api.tensor import Tensor, as_node, as_tensor, starts_with_tensor, to_ndarray, wrap
from tenfold._base.dtypes import INT64, Array, Shape
from tenfold._base.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from tenfold._graph import build, elementwise
from tenfold._graph.layout import broadcast, broadcast_shapes, row_major, subscript

_ARRAYS = (Tensor, np.ndarray)


def index_array(item: Any) -> Tensor | Array:
    array = as_tensor(item) if starts_with_tensor(item) else to_ndarray(item)
    if not array.size and not isinstance(item, _ARRAYS):
        return array.astype(INT64)
    if array.dtype.kind not in "biu":
        raise IndexingError(
            f"an index must be an integer, a slice, None, an ellipsis or an array of integers or bools, "
            f"not a {type(item).__name__} of {array.dtype}"
        )
    return array


def _check_bounds(indices: Tensor | Array, axis: int, extent: int) -> None:
    """Check now, unless that would compute the indices."""
    if indices.size and (isinstance(indices, np.ndarray) or indices.is_materialized):
        array = indices if isinstance(indices, np.ndarray) else indices._array()
        for index in (int(array.min()), int(array.max())):
            if not -extent <= index < extent:
                raise IndexingError(f"index {index} is out of bounds for axis {axis} with size {extent}")


def _selected_shape(shape: Shape, key: tuple[Any, ...]) -> Shape:
    """The shape that a key with integer arrays selects, checking whatever can be checked."""
    picks = [place for place, item in enumerate(key) if isinstance(item, (int, *_ARRAYS))]
    sliced = tuple([slice(None) if place in picks else item for place, item in enumerate(key)])
    with translated("indexing"):
        whole = subscript(row_major(shape), sliced).shape
    try:
        common = broadcast_shapes(*[np.shape(key[place]) for place in picks])
    except ShapeError as error:
        raise IndexingError(f"shape mismatch among the index arrays: {error}") from None
    ellipsis = next((place for place, item in enumerate(key) if item is Ellipsis), len(key))
    axes = [place if place < ellipsis else len(whole) - len(key) + place for place in picks]
    for place, axis in zip(picks, axes, strict=True):
        if 0 not in common or isinstance(key[place], int):
            new_axes = len([item for item in key[:place] if item is None])
            _check_bounds(index_array(key[place]), axis - new_axes, whole[axis])
    others = [extent for axis, extent in enumerate(whole) if axis not in axes]
    # The selected axes stay in place if nothing separates them in the key, and otherwise come first.
    start = axes[0] if picks[-1] - picks[0] == len(picks) - 1 else 0
    return (*others[:start], *common, *others[start:])


def _has_mask(key: tuple[Any, ...]) -> bool:
    return any(isinstance(item, _ARRAYS) and item.dtype.kind == "b" for item in key)


def _split(key: tuple[Any, ...]) -> tuple[Callable[..., tuple[Any, ...]], list[Any]]:
    """A function that rebuilds the key from its arrays without holding them, and the arrays."""
    fixed = {
        place: slice(*[None if end is None else int(end) for end in (item.start, item.stop, item.step)])
        if type(item) is slice
        else item
        for place, item in enumerate(key)
        if not isinstance(item, _ARRAYS)
    }
    length = len(key)

    def rebuilt(*arrays: Array) -> tuple[Any, ...]:
        remaining = iter(arrays)
        return tuple([fixed[place] if place in fixed else next(remaining) for place in range(length)])

    return rebuilt, [item for item in key if isinstance(item, _ARRAYS)]


def _get(array: Array, key: tuple[Any, ...]) -> Any:
    with translated("indexing"):
        return array[key]


def _set(array: Array, key: tuple[Any, ...], value: Array) -> Array:
    with translated("assignment"):
        array[key] = value
    return array


def select(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    if _has_mask(key):
        return as_tensor(fallback.run_on_numpy("index by mask", _get, (x, key), {}))
    shape = _selected_shape(x.shape, key)
    rebuilt, indices = _split(key)
    return steps.record("index", lambda array, *arrays: _get(array, rebuilt(*arrays)), (x, *indices), shape, x.dtype)


def assign(x: Tensor, key: tuple[Any, ...], value: Any) -> None:
    values = wrap(creation.converted(value, x.dtype))
    if not _has_mask(key):
        _assign_at_indices(x, key, values)
    elif (mask := _mask_for_where(x, key, values.shape)) is not None:
        x._write(elementwise.apply(elementwise.WHERE, (mask._read(), values._read(), x._read())))
    else:
        fallback.run_on_numpy("assign by mask", _set, (x, key, values), {}, written=(x,))


def _mask_for_where(x: Tensor, key: tuple[Any, ...], value_shape: Shape) -> Tensor | None:
    """The key's mask, shaped to broadcast against `x`, if the value is the same for every place that it selects."""
    whole = slice(None)
    places = [place for place, item in enumerate(key) if not (type(item) is slice and item == whole)]
    if len(places) == 2 and key[places[1]] is Ellipsis:
        del places[1]
    if len(places) != 1:
        return None
    start, mask = places[0], key[places[0]]
    trailing = x.ndim - start - mask.ndim
    if x.shape[start : start + mask.ndim] != mask.shape or len(key) - 1 + mask.ndim > x.ndim:
        return None
    fits = all(extent in (1, own) for extent, own in zip(value_shape[::-1], x.shape[::-1], strict=False))
    if not fits or (len(value_shape) > trailing and (value_shape != (1,) or not x.ndim)):
        return None
    return wrap(build.reshape(as_node(mask), (*mask.shape, *[1] * trailing)))


def _assign_at_indices(x: Tensor, key: tuple[Any, ...], values: Tensor) -> None:
    # A bad index found later would leave `x` unreadable for good, where NumPy leaves it unchanged.
    materialize(*[item for item in key if type(item) is Tensor])
    shape = _selected_shape(x.shape, key)
    extra = max(values.ndim - len(shape), 0)
    broadcast(row_major(values.shape), (*[1] * extra, *shape))
    if extra:
        values = views.reshape(values, values.shape[extra:])
    rebuilt, indices = _split(key)

    def assigned(array: Array, value: Array, *arrays: Array) -> Array:
        return _set(array.copy(), rebuilt(*arrays), value)

    x._write(steps.record("assign by index", assigned, (x, values, *indices), x.shape, x.dtype)._read())


@implements(np.take)
def take(x: Any, indices: Any, /, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """The slices at these positions along an axis, or the elements at these row-major positions."""
    source = steps.arraylike(x)
    source = source.reshape(-1) if axis is None or not source.ndim else source
    axis, positions = checked_axis(0 if axis is None else axis, source.ndim), steps.arraylike(indices)
    if positions.dtype.kind not in "biu" and isinstance(indices, _ARRAYS):
        raise DTypeError(f"take needs integer indices, not {positions.dtype}")
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    positions = positions.astype(INT64, copy=False)
    if mode == "raise" or not source.shape[axis]:
        _check_bounds(positions, axis, source.shape[axis])

    def taken(array: Array, places: Array) -> Any:
        with translated("take"):
            return np.take(array, places, axis, mode=mode)  # type: ignore[call-overload]

    shape = (*source.shape[:axis], *positions.shape, *source.shape[axis + 1 :])
    return steps.record("take", taken, (source, positions), shape, source.dtype.newbyteorder("="))


@implements(np.take_along_axis)
def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Tensor:
    """For each line along an axis, the elements at that line's own positions."""
    source, positions = steps.arraylike(x), steps.arraylike(indices)
    source = source.reshape(-1) if axis is None else source
    axis = checked_axis(0 if axis is None else axis, source.ndim)
    if positions.dtype.kind not in "iu":
        raise IndexingError(f"take_along_axis needs integer indices, not {positions.dtype}")
    if positions.ndim != source.ndim:
        raise ShapeError(f"take_along_axis: shapes {source.shape} and {positions.shape} differ in rank")
    try:
        shape = broadcast_shapes(joining.resized(source.shape, axis, 1), positions.shape)
    except ShapeError:
        raise IndexingError(f"take_along_axis: indices of shape {positions.shape} do not suit {source.shape}") from None
    if 0 not in shape:
        _check_bounds(positions, axis, source.shape[axis])

    def taken(array: Array, places: Array) -> Array:
        with translated("take_along_axis"):
            return np.take_along_axis(array, places, axis)

    return steps.record("take_along_axis", taken, (source, positions), shape, source.dtype.newbyteorder("="))


@implements(np.repeat)
def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Tensor:
    """Each element repeated in its place, along an axis or in the flattened tensor."""
    if np.ndim(repeats):
        return as_tensor(fallback.run_on_numpy("repeat", np.repeat, (as_tensor(x), repeats, axis), {}))
    node, times = as_node(x), integer(repeats, "repeats")
    if times < 0:
        raise ArgumentError(f"repeats must not be negative, but it is {times}")
    node = joining.flattened(node) if axis is None or not node.shape else node
    return wrap(joining.repeated(node, checked_axis(0 if axis is None else axis, len(node.shape)), times, whole=False))

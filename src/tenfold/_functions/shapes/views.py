"""Functions that only rearrange a layout. Their results share the operand's cell, so writes go through."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from tenfold._base.dtypes import Shape
from tenfold._base.errors import ArgumentError, ShapeError
from tenfold._functions.registry import implements
from tenfold._functions.shapes import overlaps
from tenfold._graph import build, layout as layouts
from tenfold._graph.layout import Layout, checked_size
from tenfold._graph.orders import is_column_major, is_dense, memory_order, of_result
from tenfold._tensor.arguments import (
    Integers,
    checked_axes,
    checked_axis,
    checked_order,
    checked_shape,
    integer,
    integers,
)
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor, wrap_like

_ALL, _REVERSED = slice(None), slice(None, None, -1)


def along(x: Tensor, axis: int, key: slice | int) -> Tensor:
    return x._view(layouts.subscript(x._logical_layout, (*[_ALL] * axis, key)))


def is_contiguous(layout: Layout) -> bool:
    return is_dense(layout.shape, layout.strides)


def _resolved_shape(x: Tensor, shape: Any) -> Shape:
    """The shape with its unknown extent, if any, worked out."""
    given = extents = integers(shape, "an extent")
    unknown = [axis for axis, extent in enumerate(extents) if extent < 0]
    if len(unknown) > 1:
        raise ShapeError(f"can only specify one unknown dimension, not {given}")
    if unknown and (known := math.prod([extent for extent in extents if extent >= 0])):
        extents = (*extents[: unknown[0]], x.size // known, *extents[unknown[0] + 1 :])
    if min(extents, default=0) < 0 or checked_size(extents, x.dtype) != x.size:
        raise ShapeError(f"cannot reshape a tensor of size {x.size} and shape {x.shape} into shape {given}")
    return extents


@implements(np.reshape)
def reshape(x: Any, /, shape: Integers, order: str | None = "C", *, copy: bool | None = None) -> Tensor:
    """The same elements under a new shape: a view if strides can express it, and otherwise a copy."""
    tensor = as_tensor(x)
    extents = _resolved_shape(tensor, shape)
    if order != "C":
        order = checked_order(order, "CFA")
        if order == "F" or (order == "A" and is_column_major(*tensor._logical_layout[:2])):
            return transpose(reshape(transpose(tensor), extents[::-1], copy=copy))
    layout = None if copy else layouts.reshape(tensor._logical_layout, extents)
    if tensor._node is None and tensor._cell.is_shared and layouts.reshape(tensor._deciding_layout, extents) is None:
        layout = None
    if layout is not None:
        return tensor._view(layout)
    if copy is False:
        raise ArgumentError(f"reshaping {tensor._logical_layout} to {extents} needs a copy")
    return wrap_like(build.reshape(tensor._read(), extents), tensor, "C")


@implements(np.ravel)
def ravel(x: Any, /, order: str | None = "C") -> Tensor:
    """The elements along one axis: a view if they are contiguous, and otherwise a copy."""
    tensor, order = as_tensor(x), checked_order(order)
    layout = tensor._logical_layout
    if order == "F" or (order == "A" and is_column_major(layout.shape, layout.strides)):
        tensor = transpose(tensor)
    elif order == "K" and (strides := of_result(layout.shape, (layout[:2],))):  # as NumPy's iterator would go
        tensor = transpose(tensor, memory_order(layout.shape, strides))
    return reshape(tensor, tensor.size, copy=not is_contiguous(tensor._deciding_layout))


@implements(np.transpose)
def transpose(x: Any, /, axes: Integers | None = None) -> Tensor:
    """A view with the axes in a new order, by default reversed."""
    tensor = as_tensor(x)
    rank = tensor.ndim
    order = range(rank - 1, -1, -1) if axes is None else checked_axes(axes, rank)
    if len(order) != rank:
        raise ShapeError(f"axes {axes} don't match a tensor of shape {tensor.shape}")
    return tensor._view(layouts.permute(tensor._logical_layout, order))


permute_dims = transpose


@implements(np.swapaxes)
def swapaxes(x: Any, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    tensor = as_tensor(x)
    order = list(range(tensor.ndim))
    first, second = checked_axis(axis1, tensor.ndim), checked_axis(axis2, tensor.ndim)
    order[first], order[second] = second, first
    return tensor._view(layouts.permute(tensor._logical_layout, order))


def _with_rank(name: str, x: Any, rank: int) -> Tensor:
    tensor = as_tensor(x)
    if tensor.ndim < rank:
        raise ShapeError(f"{name} needs at least {rank} axes, but the shape is {tensor.shape}")
    return tensor


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Tensor:
    """A view with the last two axes exchanged."""
    return swapaxes(_with_rank("matrix_transpose", x, 2), -1, -2)


@implements(np.moveaxis)
def moveaxis(x: Any, /, source: Integers, destination: Integers) -> Tensor:
    """A view with some axes moved, and the others in their old order."""
    tensor = as_tensor(x)
    sources, destinations = checked_axes(source, tensor.ndim), checked_axes(destination, tensor.ndim)
    if len(sources) != len(destinations):
        raise ArgumentError(f"moveaxis: source {source} and destination {destination} differ in length")
    order = [axis for axis in range(tensor.ndim) if axis not in sources]
    for target, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(target, axis)
    return transpose(tensor, order)


@implements(np.expand_dims)
def expand_dims(x: Any, /, axis: Integers = 0) -> Tensor:
    """A view with new axes of extent 1 at these places in the result."""
    tensor, added = as_tensor(x), integers(axis, "an axis")
    rank = tensor.ndim + len(added)
    added, extents = checked_axes(added, rank), iter(tensor.shape)
    return reshape(tensor, [1 if each in added else next(extents) for each in range(rank)])


@implements(np.squeeze)
def squeeze(x: Any, /, axis: Integers | None = None) -> Tensor:
    """A view without these axes of extent 1, or without all such axes."""
    tensor = as_tensor(x)
    shape, chosen = tensor.shape, checked_axes(None if not tensor.ndim and axis in (0, -1) else axis, tensor.ndim)
    if axis is not None and any(shape[each] != 1 for each in chosen):
        raise ShapeError(f"cannot squeeze axis {axis} of shape {shape}: its extent is not 1")
    return reshape(tensor, [extent for each, extent in enumerate(shape) if extent != 1 or each not in chosen])


@implements(np.flip)
def flip(x: Any, /, axis: Integers | None = None) -> Tensor:
    """A view reversed along these axes, or along all."""
    tensor = as_tensor(x)
    flipped = checked_axes(axis, tensor.ndim)
    return tensor[tuple([_REVERSED if each in flipped else _ALL for each in range(tensor.ndim)])]


@implements(np.flipud)
def flipud(x: Any, /) -> Tensor:
    """A view reversed along axis 0."""
    return flip(_with_rank("flipud", x, 1), 0)


@implements(np.fliplr)
def fliplr(x: Any, /) -> Tensor:
    """A view reversed along axis 1."""
    return flip(_with_rank("fliplr", x, 2), 1)


@implements(np.rot90)
def _rot90(x: Any, /, k: int = 1, axes: Any = (0, 1)) -> Any:
    tensor = as_tensor(x)
    if len(axes) != 2 or not all([-tensor.ndim <= axis < tensor.ndim for axis in integers(axes, "an axis")]):
        return NotImplemented
    first, second = checked_axes(axes, tensor.ndim)
    for _ in range(integer(k, "k") % 4):
        tensor = swapaxes(flip(tensor, second), first, second)
    return tensor[...]


def broadcast_to(x: Any, /, shape: Integers) -> Tensor:
    """A read-only view that repeats the tensor to fill a shape."""
    tensor, extents = as_tensor(x), checked_shape(shape)
    checked_size(extents, tensor.dtype)
    return tensor._view(layouts.broadcast(tensor._logical_layout, extents), writable=False)


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Integers, subok: bool = False) -> Tensor:
    return broadcast_to(array, shape)


def broadcast_shapes(*shapes: Integers) -> Shape:
    """The shape that tensors of these shapes broadcast to."""
    return layouts.broadcast_shapes(*map(checked_shape, shapes))


@implements(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """The tensors under one shape. Those that had to be repeated are read-only."""
    tensors = [as_tensor(array) for array in arrays]
    shape = layouts.broadcast_shapes(*[tensor.shape for tensor in tensors])
    return tuple([tensor if tensor.shape == shape else broadcast_to(tensor, shape) for tensor in tensors])


def _at_least(arrays: tuple[Any, ...], keys_by_rank: tuple[Any, ...]) -> Any:
    tensors = [x[keys_by_rank[x.ndim]] if x.ndim < len(keys_by_rank) else x for x in map(as_tensor, arrays)]
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


@implements(np.atleast_1d)
def atleast_1d(*arrays: Any) -> Any:
    """Each argument as a view with at least one axis."""
    return _at_least(arrays, (None,))


@implements(np.atleast_2d)
def atleast_2d(*arrays: Any) -> Any:
    """Each argument as a view with at least two axes."""
    return _at_least(arrays, ((None, None), None))


@implements(np.atleast_3d)
def atleast_3d(*arrays: Any) -> Any:
    """Each argument as a view with at least three axes."""
    return _at_least(arrays, ((None, None, None), (None, ..., None), (..., None)))


@implements(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The sub-arrays along an axis, as views."""
    return tuple(moveaxis(_with_rank("unstack", x, 1), axis, 0))


@implements(np.array_split)
def array_split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Views that start at the given positions, or that many views of nearly equal length."""
    tensor = as_tensor(x)
    axis = checked_axis(axis, tensor.ndim)
    if np.ndim(indices_or_sections):
        edges = [0, *integers(indices_or_sections, "a position"), tensor.shape[axis]]
    elif (sections := int(indices_or_sections)) < 1:
        raise ArgumentError(f"the number of sections must be at least 1, not {sections}")
    else:
        length, longer = divmod(tensor.shape[axis], sections)
        edges = [index * length + min(index, longer) for index in range(sections + 1)]
    return [along(tensor, axis, slice(start, stop)) for start, stop in itertools.pairwise(edges)]


@implements(np.split)
def split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Views that start at the given positions, or that many views of equal length."""
    pieces = array_split(x, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and pieces[0].shape != pieces[-1].shape:
        raise ShapeError(f"axis {axis} of shape {np.shape(x)} does not split into {len(pieces)} equal sections")
    return pieces


@implements(np.hsplit)
def hsplit(x: Any, /, indices_or_sections: Any) -> list[Tensor]:
    """`split` along axis 1, or along the only axis."""
    tensor = _with_rank("hsplit", x, 1)
    return split(tensor, indices_or_sections, min(tensor.ndim - 1, 1))


@implements(np.vsplit)
def vsplit(x: Any, /, indices_or_sections: Any) -> list[Tensor]:
    """`split` along axis 0."""
    return split(_with_rank("vsplit", x, 2), indices_or_sections, 0)


@implements(np.diagonal)
def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A read-only view of a diagonal, which becomes the last axis."""
    offset = integer(offset, "offset")
    moved = moveaxis(_with_rank("diagonal", x, 2), (axis1, axis2), (-2, -1))
    shape, strides, start = moved[..., max(-offset, 0) :, max(offset, 0) :]._layout
    return moved._view(Layout((*shape[:-2], min(shape[-2:])), (*strides[:-2], sum(strides[-2:])), start), False)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, /, window_shape: Integers, axis: Integers | None = None, *, writeable: bool = False
) -> Tensor:
    """A view of every window of this shape along some axes, read-only by default. The windows' own axes come last."""
    x, windows = as_tensor(x), checked_shape(window_shape)
    axes = range(x.ndim) if axis is None else [checked_axis(each, x.ndim) for each in integers(axis, "an axis")]
    if len(windows) != len(axes):
        raise ShapeError(f"a window of shape {windows} needs as many axes, not {tuple(axes)}")
    shape, (_, strides, offset) = list(x.shape), x._logical_layout
    for windowed, window in zip(axes, windows, strict=True):
        if window > shape[windowed]:
            raise ShapeError(f"a window of shape {windows} does not fit in shape {x.shape}")
        shape[windowed] -= window - 1
    layout = Layout((*shape, *windows), (*strides, *[strides[windowed] for windowed in axes]), offset)
    return overlaps.writable_view(x, layout) if writeable else as_tensor(x)._view(layout, writable=False)

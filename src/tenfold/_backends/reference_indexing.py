"""Index checks, gathers and scatters on NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfold._backends.reference_algebra import combined_at
from tenfold._base.dtypes import Array, Shape
from tenfold._graph.indexed import Axes, index_error
from tenfold._graph.node import Node


def check(node: Node, index: Array, length: Array) -> Any:
    lowest, highest = (index.min(), index.max()) if index.size else (0, 0)
    if lowest < -length or highest >= length:
        raise index_error(int(highest if highest >= length else lowest), node.detail, int(length), node.source)
    return np.asarray(np.where(index < 0, index + length, index), order="C")


def subscript_of(
    extents: Sequence[int], axes: Axes, indices: Sequence[Array], shape: Shape
) -> tuple[list[int], Any, list[int]]:
    """A transposition and a key that select the domain, and the domain's axes in the order in which they come out."""
    rank = len(shape)
    indices = [index.reshape(*[1] * (rank - index.ndim), *index.shape) if rank else index for index in indices]
    # NumPy moves whole slices far faster than elements.
    sliced = [
        own
        for own, axis in enumerate(axes)
        if axis is not None and extents[own] == shape[axis] and all(index.shape[axis] == 1 for index in indices)
    ]
    last: Any = [axes[own] for own in sliced]
    first = [axis for axis in range(rank) if axis not in last]
    following, key = iter(indices), []
    for own, axis in enumerate(axes):
        if own not in sliced:
            ramp = [-1 if each == axis else 1 for each in range(rank)]
            index = next(following) if axis is None else np.arange(min(extents[own], shape[axis])).reshape(ramp)
            key.append(np.broadcast_to(index.squeeze(tuple(last)), [shape[each] for each in first]).copy())
    return [own for own in range(len(axes)) if own not in sliced] + sliced, tuple(key), first + last


def gather(node: Node, source: Array, *indices: Array) -> Any:
    if len(indices) == source.ndim == 1 and indices[0].shape == node.shape:
        return np.asarray(source[indices[0]], order="C")
    own, key, order = subscript_of(source.shape, node.detail, indices, node.shape)
    return np.asarray(np.transpose(source.transpose(own)[key], np.argsort(order)), order="C")


def scatter(node: Node, target: Array, values: Array, *indices: Array) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """The one call that changes the target."""
    operation, axes = node.detail
    own, key, order = subscript_of(target.shape, axes, indices, values.shape)
    array = target.transpose(own)
    # NumPy goes through its operands in memory order, and the last value must win.
    values = np.asarray(values.transpose(order), order="C")
    if operation is None:
        return np.ndarray.__setitem__, (array, key, values)
    if isinstance(operation.reference, np.ufunc):
        return operation.reference.at, (array, key, values)
    return np.copyto, (array, combined_at(operation.reference, array, key, values))

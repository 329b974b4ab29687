"""Reading elements at arrays of indices, by masks, or by rank."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from tenfold._base.dtypes import INT64, Array, Shape
from tenfold._base.errors import ArgumentError, DTypeError
from tenfold._functions.fallbacks import eager, steps
from tenfold._functions.indexing.indices import ARRAYS, integer_indices, is_mask, located, selection, shape_along
from tenfold._functions.maths import arithmetic
from tenfold._functions.registry import implements
from tenfold._functions.shapes import joining
from tenfold._graph import build, indexed, ranking
from tenfold._graph.kinds.indexed import Axes
from tenfold._graph.node import Node
from tenfold._graph.slots import taping
from tenfold._runtime.sharding import may_stream
from tenfold._tensor.arguments import checked_axis, integer
from tenfold._tensor.operands import as_node, as_tensor
from tenfold._tensor.tensor import Tensor, wrap, wrap_in_order


def select(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    """`x[key]`, for a key with arrays or masks."""
    is_one_mask = len(key) == 1 and is_mask(key[0]) and key[0].ndim
    # NumPy needs no list of positions, but all of the tensor.
    if is_one_mask and not (key[0].ndim < x.ndim and may_stream(x._base_node)) and not taping.tape:
        return as_tensor(eager.run_on_numpy("index by mask", operator.getitem, (x, key), {}))
    view, axes, indices, shape = selection(x._logical_layout, key, check_now=False)
    return wrap(indexed.gather(x._view(view)._read(), axes, indices, shape))


def _gathered(source: Tensor | Array, axes: Axes, indices: Node, shape: Shape) -> Tensor:
    """An ndarray that is larger than what is taken from it is used at once, rather than copied."""
    if isinstance(source, np.ndarray) and math.prod(shape) < source.size:
        return wrap(indexed.gather(build.borrow(source), axes, (indices,), shape)).materialize()
    return wrap(indexed.gather(as_node(source), axes, (indices,), shape))


@implements(np.take)
def take(x: Any, indices: Any, /, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    """The slices at these positions along an axis, or the elements at these row-major positions."""
    source = steps.arraylike(x)
    source = source.reshape(-1) if axis is None or not source.ndim else source
    along, positions = checked_axis(0 if axis is None else axis, source.ndim), steps.arraylike(indices)
    if positions.dtype.kind not in "biu" and isinstance(indices, ARRAYS):
        raise DTypeError(f"take needs integer indices, not {positions.dtype}")
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    positions = positions if positions.dtype.kind in "iu" else positions.astype(INT64)
    before, length, after = source.shape[:along], source.shape[along], source.shape[along + 1 :]
    if mode == "raise" or not length:
        checked = located(positions, along, length)
    else:
        wide = arithmetic.astype(positions, INT64)
        checked = indexed.trusted(
            (wide % length if mode == "wrap" else arithmetic.clip(wide, 0, length - 1))._read(), length
        )
    axes = (*range(along), None, *range(along + positions.ndim, along + positions.ndim + len(after)))
    checked, shape = build.reshape(checked, (*checked.shape, *[1] * len(after))), (*before, *positions.shape, *after)
    return _gathered(source, axes, checked, shape)


@implements(np.take_along_axis)
def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Tensor:
    """For each line along an axis, the elements at that line's own positions."""
    source, positions = steps.arraylike(x), integer_indices("take_along_axis", indices)
    source = source.reshape(-1) if axis is None else source
    along = checked_axis(0 if axis is None else axis, source.ndim)
    shape = shape_along("take_along_axis", source.shape, positions, along)
    checked = build.full(shape, 0, INT64) if 0 in shape else located(positions, along, source.shape[along])
    return _gathered(source, indexed.along_axis(len(shape), along), checked, shape)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def check_ranking(node: Node, k: Any, axis: int) -> int:
    count, length = integer(k, "k"), node.shape[axis]
    if node.dtype.kind == "c":
        raise DTypeError(f"top_k needs real numbers, not {node.dtype}. To rank by magnitude, pass abs(x).")
    if not 1 <= count <= length:
        raise ArgumentError(f"k must be from 1 to {length}, the length of axis {axis}, not {count}")
    return count


def top_k(x: Any, k: int, /, *, axis: int | None = -1, mode: str = "largest", sorted: bool = True) -> TopK:
    """The `k` largest or smallest elements along an axis, and their positions.

    Ties go to the lowest position, and NaN counts as largest. With `sorted=False` they may come in any order.
    """
    if mode not in ("largest", "smallest"):
        raise ArgumentError(f'mode must be "largest" or "smallest", not {mode!r}')
    node = joining.flattened(as_node(x)) if axis is None else as_node(x)
    along = checked_axis(0 if axis is None else axis, len(node.shape))
    indices = ranking.top_indices(node, check_ranking(node, k, along), along, mode == "largest")
    return TopK(wrap(ranking.take_along(node, indices, along)), wrap(indices))


@implements(np.repeat)
def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Tensor:
    """Each element repeated in its place, along an axis or in the flattened tensor."""
    if np.ndim(repeats) or np.dtype(getattr(repeats, "dtype", type(repeats))).kind == "f":
        return as_tensor(eager.run_on_numpy("repeat", np.repeat, (as_tensor(x), repeats, axis), {}))
    node, times = as_node(x), integer(repeats, "repeats")
    if times < 0:
        raise ArgumentError(f"repeats must not be negative, but it is {times}")
    node = joining.flattened(node) if axis is None or not node.shape else node
    node = joining.repeated(node, checked_axis(0 if axis is None else axis, len(node.shape)), times, whole=False)
    return wrap_in_order(node, tuple(range(len(node.shape))))

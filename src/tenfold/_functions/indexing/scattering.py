"""Writing and accumulating at arrays of indices, or by masks.

Whatever changes a tensor checks its indices at once. A bad one found later would leave that tensor unreadable for
good, where NumPy leaves it unchanged.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import FLOAT32, FLOAT64, INT64, DType, Shape
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._base.locks import lock
from tenfold._functions.fallbacks import steps
from tenfold._functions.indexing.indices import extremes, integer_indices, is_mask, located, selection, shape_along
from tenfold._functions.maths import arithmetic
from tenfold._functions.registry import implements
from tenfold._functions.shapes import creation, joining, overlaps, views
from tenfold._graph import build, elementwise, indexed
from tenfold._graph.kinds.indexed import Axes
from tenfold._graph.node import Node
from tenfold._graph.orders import memory_order, unusual
from tenfold._tensor.arguments import checked_axis, integer
from tenfold._tensor.operands import PYTHON_NUMBERS, are_traced, as_node, as_tensor
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor, wrap

_UFUNCS: dict[Any, str] = {
    np.add: "add",
    np.subtract: "add",
    np.multiply: "multiply",
    np.maximum: "max",
    np.minimum: "min",
}


def _spread(values: Node, shape: Shape) -> Node:
    """Broadcast the values as assignment does, which also drops leading axes of extent 1."""
    extra = len(values.shape) - len(shape)
    if extra > 0 and values.shape[:extra] == (1,) * extra:
        values = build.reshape(values, values.shape[extra:])
    return build.broadcast_to(values, shape)


def _scatter_at(x: Tensor, key: tuple[Any, ...], values: Node, how: str) -> None:
    view, axes, indices, shape = selection(x._logical_layout, key, check_now=True)
    target = x if view == x._logical_layout else x._view(view)
    _change(target, axes, indices, _spread(values, shape), how)


def _scattered(target: Node, axes: Axes, indices: Sequence[Node], values: Node, how: str) -> Node:
    # Private copies would regroup a product, and one might overflow where NumPy's order does not.
    may_copy = how != "multiply" or values.dtype.kind in "biu"
    start, combination = elementwise.cast(target, values.dtype), indexed.COMBINATIONS.get(how, how)
    return elementwise.cast(indexed.scatter(start, axes, indices, values, combination, may_copy), target.dtype)


def _change(target: Tensor, axes: Axes, indices: Sequence[Node], values: Node, how: str) -> None:
    """Scatter the values into a tensor, replacing its value."""
    with lock:  # threads may write different elements
        if overlaps.overlaps(target):
            target, axes, indices = overlaps.without_overlap(target, axes, indices, values.shape)
        if target._node is None and unusual(*target._layout[:2]) and scope.recorder is None:
            order = memory_order(*target._layout[:2])  # in this order, the scatter can work in place
            by_axis = dict(zip([axis for axis, each in enumerate(axes) if each is None], indices, strict=True))
            indices, axes = [by_axis[x] for x in order if x in by_axis], tuple([axes[x] for x in order])
            target = views.transpose(target, order)
        target._write(_scattered(target._read(), axes, indices, values, how))


def assign(x: Tensor, key: tuple[Any, ...], value: Any) -> None:
    """`x[key] = value`, for a key with arrays or masks."""
    values = creation.converted(value, x.dtype)
    if any(map(is_mask, key)) and (mask := _mask_for_where(x, key, values.shape)) is not None:
        x._write_where(mask, values)
    else:
        _scatter_at(x, key, values, "set")


def _mask_for_where(x: Tensor, key: tuple[Any, ...], value_shape: Shape) -> Node | None:
    """The key's mask, shaped to broadcast against `x`, if the value is the same for every element that it selects."""
    whole = slice(None)
    indexed_axes = [axis for axis, item in enumerate(key) if not (type(item) is slice and item == whole)]
    if len(indexed_axes) == 2 and key[indexed_axes[1]] is Ellipsis:
        del indexed_axes[1]
    if len(indexed_axes) != 1 or overlaps.overlaps(x):
        return None
    start, mask = indexed_axes[0], key[indexed_axes[0]]
    trailing = x.ndim - start - mask.ndim
    if x.shape[start : start + mask.ndim] != mask.shape or len(key) - 1 + mask.ndim > x.ndim:
        return None
    fits = all(extent in (1, own) for extent, own in zip(value_shape[::-1], x.shape[::-1], strict=False))
    if not fits or (len(value_shape) > trailing and (value_shape != (1,) or not x.ndim)):
        return None
    return build.reshape(as_node(mask), (*mask.shape, *[1] * trailing))


def _converts_first(dtype: DType, values: Any, how: str) -> bool:
    """Whether converting the values before combining them means what NumPy's converting afterwards does."""
    common = dtypes.supported(
        np.result_type(dtype, np.asarray(values) if type(values) in PYTHON_NUMBERS else values.dtype)
    )
    alike = dtypes.kind(common).replace("u", "i") == dtypes.kind(dtype).replace("u", "i")
    return common is dtype or (alike and (how in ("add", "multiply") or dtypes.kind(dtype) == "f"))


def _working_dtype(dtype: DType, how: str) -> DType:
    """Half types add and multiply in float32, since a value that they cannot hold may give a result that they can."""
    return FLOAT32 if how in ("add", "multiply") and dtypes.is_half(dtype) else dtype


def apply_at(ufunc: Any, x: Any, key: tuple[Any, ...], values: Any) -> bool:
    """Record `ufunc.at`, or return False if NumPy must run it."""
    how, values = _UFUNCS.get(ufunc), values if type(values) in PYTHON_NUMBERS else steps.arraylike(values)
    sizes = [np.size(item) for item in key if isinstance(item, (int, Tensor, np.ndarray))]
    if how is None or not sizes or not _converts_first(dtypes.supported(x.dtype), values, how):
        return False
    # An ndarray is copied in and out, which pays only if it has no more elements than there are indices.
    if type(x) is not Tensor and not (x.flags.writeable and x.size <= max(sizes)):
        return False
    target = as_tensor(x)
    target._check_writable()
    operand = as_tensor(values).astype(_working_dtype(target.dtype, how))
    _scatter_at(target, key, (-operand if ufunc is np.subtract else operand)._read(), how)
    if target is not x:
        x[...] = target._array()
    return True


def _along(
    name: str, target: Tensor, indices: Any, values: Any, axis: int | None, check_now: bool
) -> tuple[Axes, list[Node], Node]:
    """A scatter's axes, indices and values, for indices as in `take_along_axis`."""
    positions = integer_indices(name, indices)
    along = checked_axis(0 if axis is None else axis, 1 if axis is None else target.ndim)
    lengths = (target.size,) if axis is None else target.shape
    shape = shape_along(name, lengths, positions, along)
    spread = _spread(creation.converted(values, target.dtype), shape)
    checked = located(positions, along, lengths[along], check_now) if spread.size else build.full(shape, 0, INT64)
    # On an axis where the target has extent 1 and the indices have more, every value goes to position 0.
    axes = [None if own != shape[each] or each == along else each for each, own in enumerate(lengths)]
    nodes = [checked if each == along else build.literal(0, INT64) for each, own in enumerate(axes) if own is None]
    return tuple(axes), nodes, spread


def scatter(x: Any, indices: Any, values: Any, axis: int | None = 0, op: str = "set") -> Tensor:
    """A new tensor: `x` with the values put at indices as for `take_along_axis`.

    `op` is "set", where the last of several values wins, or "add", "multiply", "max" or "min".
    """
    if op != "set" and op not in indexed.COMBINATIONS:
        raise ArgumentError(f'op must be "set", "add", "multiply", "max" or "min", not {op!r}')
    dtype = (tensor := as_tensor(x)).dtype
    if op in ("add", "multiply") and dtype.kind in "biu":
        given = np.asarray(values) if type(values) in PYTHON_NUMBERS else steps.arraylike(values)
        if given.size and dtypes.kind(given.dtype) in "fc":
            raise DTypeError(f"scatter cannot {op} {given.dtype} values into {dtype}. Convert one side with astype.")
    tensor = tensor.astype(_working_dtype(dtype, op), copy=False)
    operands = _along("scatter", tensor, indices, values, axis, check_now=False)
    target = joining.flattened(tensor._read()) if axis is None else tensor._read()
    result = _scattered(target, *operands, op)
    return wrap(build.reshape(elementwise.cast(result, dtype), tensor.shape))


def put_along_axis(arr: Tensor, indices: Any, values: Any, axis: int | None) -> None:
    """Write the values into a tensor, at indices as for `take_along_axis`."""
    if type(arr) is not Tensor:
        raise DTypeError(f"put_along_axis changes a tensor, not a {type(arr).__name__}")
    arr._check_writable()
    operands = _along("put_along_axis", arr, indices, values, axis, check_now=True)
    _change(arr if axis is not None else arr.reshape(arr.size, copy=False), *operands, "set")


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> Any:
    return put_along_axis(arr, indices, values, axis) if type(arr) is Tensor else NotImplemented


@implements(np.put)
def _put(a: Any, /, ind: Any, v: Any) -> Any:
    if type(a) is not Tensor or a._is_scalar or not views.is_contiguous(a._deciding_layout) or not a.size:
        return NotImplemented
    positions = steps.arraylike(ind)
    if positions.dtype.kind not in "iu" or np.size(v) not in (1, positions.size):  # NumPy repeats or cuts short others
        return NotImplemented
    a._check_writable()
    values = joining.flattened(creation.converted(v, a.dtype))
    return _scatter_at(a.reshape(-1), (positions.reshape(-1),), values, "set")


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Tensor:
    """How often each non-negative integer occurs, or the float64 sum of its weights. The largest is computed now."""
    node, length = as_node(x), integer(minlength, "minlength")
    if len(node.shape) != 1:
        raise ShapeError(f"bincount counts a vector, not a tensor of shape {node.shape}")
    if node.dtype.kind not in "biu" and node.size:
        raise DTypeError(f"bincount counts integers, not {node.dtype}")
    values = build.full(node.shape, 1, INT64) if weights is None else as_node(weights)
    if values.shape != node.shape:
        raise ShapeError(f"bincount: weights of shape {values.shape} do not match shape {node.shape}")
    if values.dtype.kind == "c":
        raise DTypeError(f"bincount needs real weights, not {values.dtype}")
    if length > 0 and node.size and are_traced([x]):  # the length cannot grow, so a larger element is a bad index
        wide = wrap(node).astype(INT64)
        node, lowest, highest = indexed.checked(arithmetic.where(wide < 0, length, wide)._read(), 0, length), 0, 0
    else:
        lowest, highest = extremes(node) if node.size else (0, -1)
    if min(lowest, length) < 0:
        raise ArgumentError(f"bincount: neither the least element, {lowest}, nor minlength, {length}, may be negative")
    length, dtype = max(length, highest + 1), INT64 if weights is None or not node.size else FLOAT64
    counts, bins = build.beside(build.full((length,), 0, dtype), (node,)), indexed.trusted(node, length)
    return wrap(indexed.scatter(counts, (None,), (bins,), elementwise.cast(values, dtype), "sum"))

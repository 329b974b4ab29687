"""New tensors made of pieces of others. Each is a concat of views in the graph, so it fuses with what surrounds it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._base.dtypes import BOOL
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._functions.maths import arithmetic
from tenfold._functions.registry import implements
from tenfold._functions.shapes import views
from tenfold._graph import build
from tenfold._graph.layout import Layout, resized, row_major, subscript
from tenfold._graph.node import Node
from tenfold._tensor.arguments import (
    Integers,
    check_cast,
    checked_axis,
    checked_dtype,
    checked_shape,
    integer,
    integers,
    translated,
)
from tenfold._tensor.operands import PYTHON_NUMBERS, as_node, as_tensor
from tenfold._tensor.tensor import Tensor, wrap, wrap_array


def cut(node: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    """A slice of a node along one axis."""
    return build.view(node, subscript(row_major(node.shape), (*[slice(None)] * axis, slice(start, stop, step))))


def flattened(node: Node) -> Node:
    return build.reshape(node, (node.size,))


def repeated(node: Node, axis: int, times: int, whole: bool) -> Node:
    """Each position of an axis repeated in its place, or the whole axis repeated end to end."""
    if times == 1:
        return node
    shape, strides, _ = row_major(node.shape)
    new_axis = axis if whole else axis + 1
    layout = Layout((*shape[:new_axis], times, *shape[new_axis:]), (*strides[:new_axis], 0, *strides[new_axis:]), 0)
    return build.reshape(build.view(node, layout), resized(shape, axis, shape[axis] * times))


def _pieces(name: str, arrays: Any) -> list[Node]:
    if not hasattr(arrays, "__getitem__"):
        raise DTypeError(f"{name} takes a sequence of tensors, not a {type(arrays).__name__}")
    if not len(arrays):
        raise ArgumentError(f"{name} needs at least one tensor")
    return [as_node(array) for array in arrays]


def _joined(pieces: list[Node], axis: int, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    if not pieces[0].shape:
        raise ShapeError("0-d tensors cannot be concatenated. Use stack.")
    axis, found = checked_axis(axis, len(pieces[0].shape)), dict.fromkeys([piece.dtype for piece in pieces])
    if dtype is None and len(found) > 1:
        with translated("concat"):
            dtype = np.result_type(*found)
    target = checked_dtype(dtype, pieces[0].dtype)
    for source in found:
        check_cast(source, target, casting, "a piece")
    return wrap(build.concat([x if x.dtype is target else arithmetic.convert(x, target) for x in pieces], axis))


@implements(np.concatenate)
def concat(arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    """The tensors joined along an axis that they have, or flattened and joined if it is None."""
    pieces = _pieces("concat", arrays)
    if axis is None:
        if dtype is None and not PYTHON_NUMBERS.isdisjoint(map(type, arrays)):  # they promote weakly
            dtype = np.result_type(
                *[x if type(x) in PYTHON_NUMBERS else piece.dtype for x, piece in zip(arrays, pieces, strict=True)]
            )
            casting = "unsafe"
        return _joined([flattened(piece) for piece in pieces], 0, dtype, casting)
    return _joined(pieces, axis, dtype, casting)


concatenate = concat


@implements(np.stack)
def stack(arrays: Sequence[Any], /, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    """Tensors of one shape joined along a new axis."""
    pieces = _pieces("stack", arrays)
    shape = pieces[0].shape
    for index, piece in enumerate(pieces):
        if piece.shape != shape:
            raise ShapeError(f"stack needs one shape, but tensor 0 has {shape} and tensor {index} has {piece.shape}")
    axis = checked_axis(axis, len(shape) + 1)
    if len(pieces) > build.MOST_FUSED_PIECES and shape and not axis and not any([piece.strides for piece in pieces]):
        # The results of a loop need no view each.
        return wrap(build.reshape(_joined(pieces, 0, dtype, casting)._read(), (len(pieces), *shape)))
    return _joined([build.reshape(piece, (*shape[:axis], 1, *shape[axis:])) for piece in pieces], axis, dtype, casting)


def _raised(node: Node, rank: int) -> Node:
    """The node with leading axes of extent 1 added, up to this rank."""
    return build.reshape(node, (*[1] * (rank - len(node.shape)), *node.shape))


@implements(np.hstack)
def hstack(arrays: Sequence[Any], /, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    """The tensors joined along axis 1, or along their only axis."""
    pieces = [_raised(piece, 1) for piece in _pieces("hstack", arrays)]
    return _joined(pieces, min(len(pieces[0].shape) - 1, 1), dtype, casting)


@implements(np.vstack)
def vstack(arrays: Sequence[Any], /, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    """The tensors joined along axis 0, with vectors as rows."""
    return _joined([_raised(piece, 2) for piece in _pieces("vstack", arrays)], 0, dtype, casting)


@implements(np.dstack)
def dstack(arrays: Sequence[Any], /) -> Tensor:
    """The tensors joined along axis 2, with matrices as layers."""
    return concat([views.atleast_3d(wrap(piece)) for piece in _pieces("dstack", arrays)], 2)


@implements(np.column_stack)
def column_stack(arrays: Sequence[Any], /) -> Tensor:
    """The tensors joined along axis 1, with vectors as columns."""
    pieces = _pieces("column_stack", arrays)
    return _joined([piece if len(piece.shape) > 1 else build.reshape(piece, (piece.size, 1)) for piece in pieces], 1)


@implements(np.append)
def append(x: Any, /, values: Any, axis: int | None = None) -> Tensor:
    """`concat` of two tensors, flattened unless an axis is given."""
    return concat((as_tensor(x), as_tensor(values)), axis)


def _whole(shift: Any) -> Any:
    """NumPy truncates a floating shift, such as `len(x) / 2`."""
    if isinstance(shift, (tuple, list)):
        return [_whole(each) for each in shift]
    floating = isinstance(shift, float) or getattr(getattr(shift, "dtype", None), "kind", "") == "f"
    return np.asarray(shift).astype(int) if floating else shift


@implements(np.roll)
def roll(x: Any, /, shift: Integers, axis: Integers | None = None) -> Tensor:
    """The elements moved along axes, or through the flattened tensor, with those that leave one end at the other."""
    node = as_node(x)
    if axis is None:
        return wrap_array(build.reshape(roll(wrap(flattened(node)), shift, 0)._read(), node.shape))
    shifts, axes = integers(_whole(shift), "a shift"), integers(axis, "an axis")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll: shifts {shifts} do not match axes {axes}")
    totals = [0] * len(node.shape)
    if len(shifts) != len(axes):
        shifts, axes = shifts * len(axes), axes * len(shifts)
    for amount, along in zip(shifts, axes, strict=True):
        totals[checked_axis(along, len(totals))] += amount
    for along, total in enumerate(totals):
        if node.size and (seam := -total % node.shape[along]):
            node = build.concat((cut(node, along, seam, None), cut(node, along, None, seam)), along)
    return wrap(node)


@implements(np.tile)
def tile(x: Any, /, reps: Integers) -> Tensor:
    """The whole tensor repeated along each axis."""
    counts = checked_shape(reps)
    node = _raised(as_node(x), len(counts))
    for axis, times in enumerate(counts, len(node.shape) - len(counts)):
        node = repeated(node, axis, times, whole=True)
    return wrap_array(node)


@implements(np.diff)
def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """Differences of neighbours along an axis, taken `n` times."""
    tensor, n = as_tensor(x), integer(n, "n")
    if n == 0:
        return tensor
    if n < 0:
        raise ArgumentError(f"the order of a difference must not be negative, but it is {n}")
    axis = checked_axis(axis, tensor.ndim)
    pieces = [as_node(piece) for piece in (prepend, tensor, append) if piece is not None]
    edge = resized(tensor.shape, axis, 1)
    result = _joined([piece if piece.shape else build.broadcast_to(piece, edge) for piece in pieces], axis)
    difference = arithmetic.not_equal if result.dtype is BOOL else arithmetic.subtract
    for _ in range(n):
        result = difference(wrap(cut(result._read(), axis, 1, None)), wrap(cut(result._read(), axis, None, -1)))
    return result

"""Matrix products and other contractions, as NumPy steps."""

from __future__ import annotations

import functools
import math
from collections import Counter
from typing import Any

import numpy as np

from tenfold._api import arithmetic, fallback, steps, views
from tenfold._api.arguments import checked_axes, checked_axis, integer
from tenfold._api.registry import implements
from tenfold._api.tensor import Tensor, as_tensor
from tenfold._base.dtypes import Shape
from tenfold._base.errors import ShapeError
from tenfold._graph.layout import broadcast_shapes


def _check_aligned(name: str, left: Shape, right: Shape, left_extents: Any, right_extents: Any) -> None:
    if left_extents != right_extents:
        raise ShapeError(f"{name}: shapes {left} and {right} do not align ({left_extents} != {right_extents})")


def _without(shape: Shape, *axes: int) -> Shape:
    return tuple([extent for axis, extent in enumerate(shape) if axis not in axes])


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Tensor:
    """The matrix product, broadcast over leading axes."""
    operands = steps.arraylike(x1), steps.arraylike(x2)
    left, right = operands[0].shape, operands[1].shape
    if not left or not right:
        raise ShapeError(f"matmul: shapes {left} and {right} must have an axis each. To scale a tensor, use *.")
    _check_aligned("matmul", left, right, left[-1], right[-2:][0])
    shape = (*broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:])
    return steps.record("matmul", np.matmul, operands, shape)


@implements(np.dot)
def dot(x1: Any, x2: Any, /) -> Tensor:
    """The sum of products over the last axis of `x1` and the last but one, or only, axis of `x2`."""
    operands = steps.arraylike(x1), steps.arraylike(x2)
    left, right = operands[0].shape, operands[1].shape
    if not left or not right:
        return arithmetic.multiply(*operands)
    axis = max(len(right) - 2, 0)
    _check_aligned("dot", left, right, left[-1], right[axis])
    return steps.record("dot", np.dot, operands, left[:-1] + _without(right, axis))


@implements(np.inner)
def inner(x1: Any, x2: Any, /) -> Tensor:
    """The sum of products over the last axes."""
    operands = steps.arraylike(x1), steps.arraylike(x2)
    left, right = operands[0].shape, operands[1].shape
    if not left or not right:
        return arithmetic.multiply(*operands)
    _check_aligned("inner", left, right, left[-1], right[-1])
    return steps.record("inner", np.inner, operands, left[:-1] + right[:-1])


@implements(np.vdot)
def vdot(x1: Any, x2: Any, /) -> Tensor:
    """The sum of products of the flattened tensors, with `x1` conjugated."""
    operands = steps.arraylike(x1), steps.arraylike(x2)
    left, right = operands[0].shape, operands[1].shape
    _check_aligned("vdot", left, right, math.prod(left), math.prod(right))
    return steps.record("vdot", np.vdot, operands, ())


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The sum of products along an axis, with `x1` conjugated, broadcast over the other axes."""
    operands = steps.arraylike(x1), steps.arraylike(x2)
    left, right = operands[0].shape, operands[1].shape
    first, second = checked_axis(axis, len(left)), checked_axis(axis, len(right))
    _check_aligned("vecdot", left, right, left[first], right[second])
    shape = broadcast_shapes(_without(left, first), _without(right, second))
    return steps.record("vecdot", functools.partial(np.vecdot, axis=int(axis)), operands, shape)


@implements(np.outer)
def outer(x1: Any, x2: Any, /) -> Tensor:
    """Every product of an element of `x1` with one of `x2`, as a matrix."""
    return views.reshape(x1, (np.size(x1), 1)) * views.ravel(x2)


@implements(np.tensordot)
def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Tensor:
    """The sum of products over the given pairs of axes, or over the last `axes` of `x1` and the first of `x2`."""
    operands = steps.arraylike(x1), steps.arraylike(x2)
    left, right = operands[0].shape, operands[1].shape
    if not np.iterable(axes):
        axes = range(-integer(axes, "axes"), 0), range(integer(axes, "axes"))
    first, second = checked_axes(axes[0], len(left)), checked_axes(axes[1], len(right))
    _check_aligned("tensordot", left, right, [left[axis] for axis in first], [right[axis] for axis in second])
    shape = _without(left, *first) + _without(right, *second)
    return steps.record("tensordot", functools.partial(np.tensordot, axes=(first, second)), operands, shape)


def _einsum_shape(subscripts: str, shapes: list[Shape]) -> Shape:
    """The result's shape, for subscripts that NumPy has accepted."""
    terms, arrow, output = subscripts.replace(" ", "").partition("->")
    extents: dict[str, int] = {}
    unnamed: list[Shape] = []
    for term, shape in zip(terms.split(","), shapes, strict=True):
        before, _, after = term.partition("...")
        stop = len(shape) - len(after)
        unnamed.append(shape[len(before) : stop])
        own: dict[str, int] = {}
        for label, extent in zip(before + after, shape[: len(before)] + shape[stop:], strict=True):
            known = extents.get(label, 1)
            if own.setdefault(label, extent) != extent or (known != extent and 1 not in (known, extent)):
                raise ShapeError(f"einsum {subscripts!r}: the extents of {label!r} differ in shapes {shapes}")
            extents[label] = extent if known == 1 else known
    if not arrow:
        output = "..." + "".join(sorted(label for label in extents if Counter(terms)[label] == 1))
    before, ellipsis, after = output.partition("...")
    middle = broadcast_shapes(*unnamed) if ellipsis else ()
    return (*[extents[label] for label in before], *middle, *[extents[label] for label in after])


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False) -> Tensor:
    """Einstein summation, with NumPy's subscripts."""
    # NumPy gives a view when one operand is only rearranged, and writes to that view must get through.
    if len(operands) < 3 or not isinstance(operands[0], str) or not isinstance(optimize, (bool, str)):
        if operands and isinstance(operands[0], str):
            operands = (operands[0], *map(as_tensor, operands[1:]))
        return fallback.run_on_numpy("einsum", np.einsum, operands, {"optimize": optimize})  # type: ignore[no-any-return]
    subscripts, arrays = operands[0], [steps.arraylike(x) for x in operands[1:]]
    function = functools.partial(np.einsum, subscripts, optimize=optimize)
    dtype = steps.result_dtype("einsum", function, arrays)
    return steps.record("einsum", function, arrays, _einsum_shape(subscripts, [x.shape for x in arrays]), dtype)

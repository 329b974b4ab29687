"""Matrix products and other contractions."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import ArgumentError, ShapeError
from tenfold._functions.fallbacks import steps
from tenfold._functions.linalg import notation
from tenfold._functions.linalg.algebra import STANDARD, Algebra, checked_algebra
from tenfold._functions.linalg.contracting import Labels, contract_all, contract_pair, distinct, product_of
from tenfold._functions.maths import arithmetic
from tenfold._functions.reductions import statistics
from tenfold._functions.registry import implements
from tenfold._functions.shapes import creation, views
from tenfold._graph.kinds.contractions import Contraction, Semiring
from tenfold._graph.layout import broadcast_shapes, permute
from tenfold._graph.node import Node
from tenfold._graph.recording import has_tiles
from tenfold._tensor.arguments import check_cast, checked_axes, checked_axis, checked_dtype, checked_order, integer
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor


def _check_aligned(name: str, left: Shape, right: Shape, first: Sequence[int], second: Sequence[int]) -> None:
    if len(first) != len(second):
        raise ShapeError(f"{name}: axes {tuple(first)} of shape {left} and {tuple(second)} of {right} differ in number")
    for own, other in zip(first, second, strict=True):
        if left[own] != right[other]:
            raise ShapeError(
                f"{name}: shapes {left} and {right} do not align: "
                f"axis {own} of the first against axis {other} of the second is {left[own]} != {right[other]}"
            )


def _labelled(
    name: str,
    operands: Sequence[Tensor | Array],
    labels: Sequence[Labels],
    output: Labels,
    extents: dict[Hashable, int],
    algebra: Algebra = STANDARD,
    dtype: DType | None = None,
) -> Tensor:
    size = math.prod([extents[label] for label in output])
    return product_of(
        name, operands, algebra, size, lambda nodes, ring: contract_all(nodes, labels, output, extents, ring), dtype
    )


@functools.lru_cache(1024)
def _matmul_axes(left: Shape, right: Shape) -> tuple[tuple[int, ...], tuple[int, ...], Shape]:
    """The domain's axes that each operand's axes stand for, and the domain: the result's shape and then the depth."""
    if not left or not right:
        raise ShapeError(f"matmul: shapes {left} and {right} must have an axis each. To scale a tensor, use *.")
    _check_aligned("matmul", left, right, [len(left) - 1], [max(len(right) - 2, 0)])
    try:
        batch = broadcast_shapes(left[:-2], right[:-2])
    except ShapeError:
        raise ShapeError(f"matmul: the leading axes of shapes {left} and {right} do not broadcast") from None
    domain = (*batch, *left[-2:-1], *right[1:][-1:], left[-1])
    depth, leading = len(domain) - 1, [range(len(batch) - len(shape[:-2]), len(batch)) for shape in (left, right)]
    return (
        (*leading[0], *[len(batch)] * (len(left) > 1), depth),
        (*leading[1], depth, *[depth - 1] * (len(right) > 1)),
        domain,
    )


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /, *, algebra: Algebra = STANDARD) -> Tensor:
    """The matrix product in an algebra, broadcast over leading axes."""
    operands = steps.arraylike(x1), steps.arraylike(x2)
    axes = _matmul_axes(operands[0].shape, operands[1].shape)

    def record(nodes: list[Node], semiring: Semiring) -> Node:
        if has_tiles(nodes):
            return contract_all(nodes, axes[:2], tuple(range(len(axes[2]) - 1)), dict(enumerate(axes[2])), semiring)
        return contract_pair(nodes[0], nodes[1], Contraction(semiring, *axes))

    return product_of("matmul", operands, algebra, math.prod(axes[2][:-1]), record)


def _over_axes(
    name: str, x1: Any, x2: Any, first: Sequence[int], second: Sequence[int], algebra: Algebra = STANDARD
) -> Tensor:
    left, right = x1.shape, x2.shape
    _check_aligned(name, left, right, first, second)
    own = tuple(range(len(left)))
    other = tuple([first[second.index(axis)] if axis in second else len(left) + axis for axis in range(len(right))])
    output = tuple([label for label in own + other if label not in first])
    return _labelled(name, (x1, x2), (own, other), output, dict(zip(own + other, left + right, strict=True)), algebra)


@implements(np.dot)
def dot(x1: Any, x2: Any, /) -> Tensor:
    """The sum of products over the last axis of `x1` and the last but one, or only, axis of `x2`."""
    left, right = steps.arraylike(x1), steps.arraylike(x2)
    if not left.ndim or not right.ndim:
        return arithmetic.multiply(left, right)
    return _over_axes("dot", left, right, [left.ndim - 1], [max(right.ndim - 2, 0)])


@implements(np.inner)
def inner(x1: Any, x2: Any, /) -> Tensor:
    """The sum of products over the last axes."""
    left, right = steps.arraylike(x1), steps.arraylike(x2)
    if not left.ndim or not right.ndim:
        return arithmetic.multiply(left, right)
    return _over_axes("inner", left, right, [left.ndim - 1], [right.ndim - 1])


def _conjugated(x: Tensor | Array) -> Tensor | Array:
    return arithmetic.conj(x) if x.dtype.kind == "c" else x


@implements(np.vdot)
def vdot(x1: Any, x2: Any, /) -> Tensor:
    """The sum of products of the flattened tensors, with `x1` conjugated."""
    left, right = map(steps.arraylike, (x1, x2))
    if left.shape == right.shape and has_tiles([x._base_node for x in (left, right) if type(x) is Tensor]):
        return statistics.sum(_conjugated(left) * right, dtype=np.result_type(left.dtype, right.dtype))
    left, right = left.reshape(left.size), right.reshape(right.size)
    return _over_axes("vdot", _conjugated(left), right, [0], [0])


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The sum of products along an axis, with `x1` conjugated, broadcast over the other axes."""
    operands = _conjugated(steps.arraylike(x1)), steps.arraylike(x2)
    first, second = summed_axes = [checked_axis(axis, x.ndim) for x in operands]
    _check_aligned("vecdot", operands[0].shape, operands[1].shape, [first], [second])
    shape = broadcast_shapes(
        *[x.shape[:summed] + x.shape[summed + 1 :] for x, summed in zip(operands, summed_axes, strict=True)]
    )
    others = [tuple(range(len(shape) - x.ndim + 1, len(shape))) for x in operands]
    labels = [(*own[:summed], "summed", *own[summed:]) for own, summed in zip(others, summed_axes, strict=True)]
    extents: dict[Hashable, int] = {"summed": operands[0].shape[first], **dict(enumerate(shape))}
    return _labelled("vecdot", operands, labels, tuple(range(len(shape))), extents)


@implements(np.polyval)
def _polyval(p: Any, x: Any, /) -> Any:
    if isinstance(x, np.poly1d) or (coefficients := as_tensor(p)).ndim != 1:
        return NotImplemented
    points = as_tensor(x)
    return functools.reduce(lambda total, each: total * points + each, coefficients, creation.zeros_like(points))


@implements(np.outer)
def outer(x1: Any, x2: Any, /) -> Tensor:
    """Every product of an element of `x1` with one of `x2`, as a matrix."""
    return views.reshape(x1, (np.size(x1), 1)) * views.ravel(x2)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(x1: Any, x2: Any, /, axes: Any = 2, *, algebra: Algebra = STANDARD) -> Tensor:
    """The sum of products over the given pairs of axes, or over the last `axes` of `x1` and the first of `x2`."""
    left, right = steps.arraylike(x1), steps.arraylike(x2)
    if not np.iterable(axes):
        axes = range(-integer(axes, "axes"), 0), range(integer(axes, "axes"))
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: axes must be a count, or the axes of each of the two operands, not {axes}")
    return _over_axes(
        "tensordot", left, right, checked_axes(axes[0], left.ndim), checked_axes(axes[1], right.ndim), algebra
    )


@implements(np.einsum)
def einsum(
    *operands: Any,
    algebra: Algebra = STANDARD,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
    optimize: Any = None,
) -> Tensor:
    """Einstein summation in an algebra, with NumPy's subscripts. The order of contraction is always optimised."""
    checked_order(order)
    if len(operands) < 2:
        raise ArgumentError("einsum needs subscripts and at least one operand")
    spec, given = (operands[0], operands[1:]) if isinstance(operands[0], str) else notation.from_lists(operands)
    arrays = [steps.arraylike(x) for x in given]
    inputs, output, extents = notation.parse(spec, tuple([x.shape for x in arrays]))
    target = None if dtype is None else checked_dtype(dtype)
    for array in arrays if target is not None else ():
        check_cast(array.dtype, checked_dtype(dtype), casting, "an operand of einsum")
    if len(arrays) == 1 and len(output) == len(extents) and output and target is None:
        # As in NumPy, an operand that is only rearranged gives a view.
        checked_algebra(algebra)
        tensor = as_tensor(arrays[0])
        layout, labels = distinct(tensor._logical_layout, inputs[0], extents)
        return tensor._view(permute(layout, [labels.index(label) for label in output]))
    return _labelled("einsum", arrays, inputs, output, extents, algebra, target)

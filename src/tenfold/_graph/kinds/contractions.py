"""The kind of node that is an algebra's sum of the products of two operands, over their shared last axis.

The planner sees one as the broadcast and reduction that it stands for, so it fuses like any other. It is a node of its
own so that NumPy never has to store that broadcast, and so that kernels know that products need not round.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tenfold._base.dtypes import Array, Shape
from tenfold._graph.kinds.reductions import fold, operation_of
from tenfold._graph.layout import Layout, row_major, view_of
from tenfold._graph.node import Kind, Node
from tenfold._graph.operations import OPERATIONS, Operation
from tenfold._kernels.faults import is_inexact
from tenfold._kernels.monoids import Folding

_MOST_PRODUCTS = 1 << 20  # that the reference holds at once
_PRODUCTS_PER_EFFORT = 8  # BLAS is quicker still, but then starts threads that compete with ours


class Semiring(NamedTuple):
    """An algebra for one dtype."""

    add: str | Folding
    multiply: Operation
    zero: complex
    product: str | Folding  # multiplication as a reduction


STANDARD = Semiring("sum", OPERATIONS["multiply"], 0, "prod")


class Contraction(NamedTuple):
    """A contraction's detail. The domain is the result's axes and then the summed one.

    `left_axes` and `right_axes` give the domain's axis for each axis of that operand.
    """

    semiring: Semiring
    left_axes: tuple[int, ...]
    right_axes: tuple[int, ...]
    domain: Shape


@functools.lru_cache(1024)
def in_domain(shape: Shape, axes: tuple[int, ...], rank: int) -> Layout:
    """An operand as a view that broadcasts to the domain."""
    extents, strides = [1] * rank, [0] * rank
    for axis, extent, stride in zip(axes, shape, row_major(shape).strides, strict=True):
        extents[axis], strides[axis] = extent, stride
    return Layout(tuple(extents), tuple(strides), 0)


def as_matrix_product(how: Contraction, matmul: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
    """A contraction through a function of two stacks of matrices."""
    if (how.left_axes, how.right_axes) == ((0, 2), (2, 1)):
        return matmul(left, right)
    rank = len(how.domain)
    left, right = (
        view_of(x, in_domain(x.shape, axes, rank)) for x, axes in ((left, how.left_axes), (right, how.right_axes))
    )
    rows = [axis for axis in range(rank - 1) if right.shape[axis] == 1]
    columns = [axis for axis in range(rank - 1) if left.shape[axis] == 1 and axis not in rows]
    order = [*[axis for axis in range(rank - 1) if axis not in (*rows, *columns)], *rows, *columns]
    batch = [how.domain[axis] for axis in order[: len(order) - len(rows) - len(columns)]]
    left, right = (x.transpose(*order, rank - 1).reshape(*batch, -1, how.domain[-1]) for x in (left, right))
    return matmul(left, right.mT).reshape([how.domain[axis] for axis in order]).transpose(np.argsort(order))


def _reference(node: Node[Contraction]) -> Array:
    how = node.detail

    def matmul(left: Array, right: Array) -> Array:
        rows, columns = left[..., None], right[..., None, :, :]
        step, total = max(_MOST_PRODUCTS // math.prod(how.domain[:-1]), 1), None
        for start in range(0, how.domain[-1], step):
            products = how.semiring.multiply.reference(
                rows[..., start : start + step, :], columns[..., start : start + step, :]
            )
            part = fold(how.semiring.add, products, (products.ndim - 2,))
            total = part if total is None else operation_of(how.semiring.add).reference(total, part)
        return np.asarray(total)

    result = as_matrix_product(how, np.matmul if how.semiring == STANDARD else matmul, *node.operands())
    return np.asarray(result, order="C")


def _effort(node: Node[Contraction]) -> int:
    products = math.prod(node.detail.domain)
    if node.detail.semiring == STANDARD and node.dtype.kind in "fc":  # NumPy has BLAS for it
        return products // _PRODUCTS_PER_EFFORT + node.inputs[0].size + node.inputs[1].size
    return 2 * products


CONTRACT: Kind[Contraction] = Kind(
    "contraction", _effort, _reference, can_fault=lambda how, source, dtype: is_inexact(dtype), is_costly=True
)

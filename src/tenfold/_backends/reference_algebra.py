"""Contractions on NumPy, and reductions, scans and scatters by operations that are not ufuncs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array
from tenfold._graph.contractions import STANDARD, Contraction, in_domain
from tenfold._graph.layout import view_of
from tenfold._graph.reductions import operation_of
from tenfold._kernels.monoids import Fold

_MOST_PRODUCTS = 1 << 20  # held at once


def fold(name: Fold, array: Array, axes: tuple[int, ...]) -> Any:
    """By halves, over at least one element."""
    combine, kept = operation_of(name).reference, [axis for axis in range(array.ndim) if axis not in axes]
    array = array.transpose(*axes, *kept)
    array = array.reshape(math.prod(array.shape[: len(axes)]), *array.shape[len(axes) :])
    while len(array) > 1:
        half = len(array) // 2
        array = np.concatenate([combine(array[:half], array[half : 2 * half]), array[2 * half :]])
    return array[0].copy()


def scan(name: Fold, array: Array, axis: int) -> Array:
    combine, result, distance = operation_of(name).reference, np.moveaxis(array.copy(), axis, 0), 1
    while distance < len(result):
        result[distance:] = combine(result[:-distance], result[distance:])
        distance *= 2
    return np.moveaxis(result, 0, axis)


def combined_at(combine: Callable[..., Any], array: Array, key: Any, values: Array) -> Array:
    """What `ufunc.at` would make of the array. Each round takes one value for each element, in order."""
    places, result = np.arange(array.size).reshape(array.shape)[key].ravel(), array.flatten()
    order = np.argsort(places, stable=True)
    places, values = places[order], values.ravel()[order]
    ranks = np.arange(len(places)) - np.searchsorted(places, places)
    for chosen in np.split(np.argsort(ranks, stable=True), np.cumsum(np.bincount(ranks))[:-1]):
        result[places[chosen]] = combine(result[places[chosen]], values[chosen])
    return result.reshape(array.shape)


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


def contract(how: Contraction, left: Array, right: Array) -> Array:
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

    return as_matrix_product(how, np.matmul if how.semiring == STANDARD else matmul, left, right)

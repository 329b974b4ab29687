"""The gradients of reductions, scans and contractions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._features.gradients.moves import padded, sliced
from tenfold._features.gradients.terms import Term
from tenfold._functions.linalg.contracting import contract_all
from tenfold._graph import build, helpers
from tenfold._graph.kinds.contractions import STANDARD, Contraction, in_domain
from tenfold._graph.kinds.reductions import operation_of
from tenfold._graph.layout import permute, row_major
from tenfold._graph.node import Node
from tenfold._graph.reductions import scan
from tenfold._kernels.monoids import Fold

_BACKWARDS = slice(None, None, -1)


def _shifted(node: Node, axis: int, distance: int, number: float) -> Node:
    """The elements moved along an axis, with a number in the places that they leave."""
    kept = slice(-distance) if distance > 0 else slice(-distance, None)
    return padded(sliced(node, axis, kept), axis, max(distance, 0), max(-distance, 0), number)


def _product_of_others(x: Node, axes: tuple[int, ...]) -> Term:
    """It comes from running products, since a zero could not be divided out."""
    order = [*[axis for axis in range(len(x.shape)) if axis not in axes], *axes]
    moved, count = build.view(x, permute(row_major(x.shape), order)), math.prod([x.shape[axis] for axis in axes])
    rows = build.reshape(moved, (x.size // count, count))
    before, after = (scan("prod", _shifted(each, 1, 1, 1), 1) for each in (rows, sliced(rows, 1, _BACKWARDS)))
    both = (Term(before) * Term(sliced(after, 1, _BACKWARDS))).reshape(moved.shape).node
    return Term(build.view(both, permute(row_major(both.shape), np.argsort(order).tolist())))


def _of_fold(name: Fold, x: Node, axes: tuple[int, ...], z: Node, g: Term) -> Term | None:
    shape = tuple([1 if axis in axes else extent for axis, extent in enumerate(x.shape)])
    g, result = g.reshape(shape), Term(z).reshape(shape)
    if name in ("sum", "mean"):
        return (g if name == "sum" else g * (z.size / x.size)).broadcast_to(x.shape)
    if name == "prod":
        return g * _product_of_others(x, axes)
    if name in ("max", "min"):  # equal winners share it
        wins = Term(x) == result
        return (g / wins.cast(x.dtype).sum(axes)).only(wins)
    operation = operation_of(name)
    return (
        operation.derivative(g, result, Term(x))[0] if operation.name == "logaddexp" and operation.derivative else None
    )


def of_reduce(node: Node, g: Term) -> Sequence[Any] | None:
    found = _of_fold(node.detail.name, node.inputs[0], node.detail.axes, node, g)
    return None if found is None else [found]


def of_scan(node: Node, g: Term) -> Sequence[Any] | None:
    (name, axis), (x,) = node.detail, node.inputs
    if name == "sum":
        return [g.of(sliced(scan("sum", sliced(g.node, axis, _BACKWARDS), axis), axis, _BACKWARDS))]
    if (derivative := operation_of(name).derivative) is None:
        return None
    # Each result combines the one before with an element, so gradients flow back by a linear recurrence.
    ones = Term(build.literal(1, x.dtype))
    parts = [
        Term(sliced(each, axis, part))
        for each, part in ((node, slice(1, None)), (node, slice(-1)), (x, slice(1, None)))
    ]
    carried, own = (each.broadcast_to(parts[0].node.shape).node for each in derivative(ones, *parts))
    factor, distance, g = Term(padded(carried, axis, 0, 1)), 1, Term(g.node, True)
    while distance < x.shape[axis]:  # it is solved by doubling
        g = g + g.of(_shifted(g.node, axis, -distance, 0)) * factor
        factor, distance = Term(_shifted(factor.node, axis, -distance, 0), True) * factor, 2 * distance
        factor.is_masked = False
    return [g * Term(padded(own, axis, 1, 0, 1))]


def of_product(how: Contraction, node: Node, g: Term) -> Sequence[Any] | None:
    rank, operands = len(how.domain), [*zip(node.inputs, how[1:3], strict=True)]
    if how.semiring == STANDARD:
        found, extents = [], dict(enumerate(how.domain))
        for (x, own), (other, labels) in (operands, operands[::-1]):
            kept = tuple([axis for axis, extent in zip(own, x.shape, strict=True) if extent == how.domain[axis]])
            product = contract_all([g.node, other], [tuple(range(rank - 1)), labels], kept, extents, STANDARD)  # type: ignore[arg-type]
            found.append(g.of(product).reshape(x.shape))
        return found
    # In another algebra it is the reduction of a broadcast, which kernels do not store.
    spread = [build.view(x, in_domain(x.shape, own, rank)) for x, own in operands]
    products, derivative = (
        helpers.record_map(how.semiring.multiply, node.dtype, *spread),
        how.semiring.multiply.derivative,
    )
    if derivative is None or (each := _of_fold(how.semiring.add, products, (rank - 1,), node, g)) is None:
        return None
    found = []
    for term, wide, (x, own) in zip(
        derivative(each, Term(products), *map(Term, spread)), spread, operands, strict=True
    ):
        summed = term.fitted(wide)
        strides = row_major(wide.shape).strides
        layout = row_major(x.shape)._replace(strides=tuple([strides[axis] for axis in own]))
        found.append(summed.of(build.view(summed.node, layout)))
    return found

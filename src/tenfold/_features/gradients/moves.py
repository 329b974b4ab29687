"""The gradients of nodes that move elements: views, updates, joins, gathers and scatters.

Each rule takes a node and the gradient of its value, and gives that of each input, or None where that is zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfold._base.dtypes import INT64
from tenfold._features.gradients.terms import Term, zeros
from tenfold._graph import build, indexed, orders
from tenfold._graph.kinds import TOP
from tenfold._graph.layout import Layout, by_axis, permute, resized, row_major, subscript
from tenfold._graph.node import Node
from tenfold._graph.recording import record
from tenfold._runtime.shards.graphs import positions


class Patch(NamedTuple):
    """The gradient of a small part of a node. It is added in place, so that n reads of elements do not cost n²."""

    region: Layout
    term: Term


def sliced(node: Node, axis: int, part: slice) -> Node:
    return build.view(node, subscript(row_major(node.shape), (*[slice(None)] * axis, part)))


def padded(node: Node, axis: int, before: int, after: int, number: float = 0) -> Node:
    ends = [build.full(resized(node.shape, axis, n), number, node.dtype) for n in (before, after)]
    return build.concat([ends[0], node, ends[1]], axis) if before or after else node


def _as_padding(g: Term, layout: Layout, base: Node) -> Term | None:
    """The gradient of a slice without gaps, padded with zeros. Unlike a patch, that fuses, as a stencil's should."""
    if (axes := by_axis(layout, base.shape)) is None:
        return None
    shape, strides, offset, firsts = [1] * len(base.shape), [0] * len(base.shape), 0, list(axes.starts)
    for target, step, extent, unit in zip(*axes[:2], layout.shape, row_major(layout.shape).strides, strict=True):
        if target is not None:
            if abs(step) != 1 or shape[target] > 1:
                return None
            shape[target], strides[target] = extent, step * unit
            offset += (extent - 1) * unit * (step < 0)
            firsts[target] -= (extent - 1) * (step < 0)
    node = build.view(g.node, Layout(tuple(shape), tuple(strides), offset))
    for axis, (first, extent, whole) in enumerate(zip(firsts, shape, base.shape, strict=True)):
        node = padded(node, axis, first, whole - first - extent)
    return Term(node, g.is_masked or node.size > g.node.size)


def of_view(node: Node, g: Term) -> Sequence[Any]:
    (base,), (shape, strides, offset) = node.inputs, node.detail
    g = g.sum(tuple([axis for axis, stride in enumerate(strides) if not stride and shape[axis] > 1]))
    layout = Layout(g.node.shape, strides, offset)
    if layout.may_repeat_elements:
        flat = build.reshape(zeros(base), (base.size,))
        return [Term(indexed.scatter(flat, (None,), [positions(layout)], g.node, "sum"), True).reshape(base.shape)]
    order = orders.memory_order(layout.shape, strides)
    if layout.size == base.size and not offset and orders.is_dense(*permute(layout, order)[:2]):
        return [g.of(build.view(g.node, permute(row_major(layout.shape), order))).reshape(base.shape)]
    whole = _as_padding(g, layout, base) if 2 * layout.size >= base.size else None
    return [Patch(layout, g) if whole is None else whole]


def of_update(node: Node, g: Term) -> Sequence[Any]:
    rest = build.update(g.node, node.detail, build.literal(0, node.dtype))
    return [Term(rest, True), g.of(build.view(g.node, node.detail))]


def of_concat(node: Node, g: Term) -> Sequence[Any]:
    stops = np.cumsum([piece.shape[node.detail] for piece in node.inputs]).tolist()
    return [g.of(sliced(g.node, node.detail, slice(*ends))) for ends in zip([0, *stops], stops, strict=False)]


def put_back(source: Node, axes: Any, indices: Sequence[Node], g: Term) -> Term:
    return Term(indexed.scatter(zeros(source), axes, indices, g.node, "sum"), True)


def of_gather(node: Node, g: Term) -> Sequence[Any]:
    return [put_back(node.inputs[0], node.detail, node.inputs[1:], g)]


def of_top(node: Node, g: Term) -> Sequence[Any]:
    winners = record(TOP, node.detail, node.inputs[:1], node.shape, node.size, INT64, node.source)
    return [None, put_back(node.inputs[1], indexed.along_axis(len(node.shape), node.detail), [winners], g)]


def of_scatter(node: Node, g: Term) -> Sequence[Any] | None:
    (target, values, *indices), (operation, axes) = node.inputs, node.detail
    old, new, z = Term(target), Term(values), Term(node)

    def taken(term: Term) -> Term:
        return term.of(indexed.gather(term.node, axes, indices, values.shape))

    def combined(how: str, start: Term, terms: Term) -> Term:
        return Term(indexed.scatter(start.node, axes, indices, terms.broadcast_to(values.shape).node, how))

    if operation is None:  # the last value for an element wins
        order = Term(positions(row_major(values.shape)))
        last = combined("set", Term(build.full(node.shape, -1, INT64)), order)
        return [g.only(last == -1), taken(g).only(taken(last) == order)]
    if operation.name in ("add", "subtract"):
        return [g, taken(g if operation.name == "add" else -g)]
    if operation.name in ("maximum", "minimum"):
        is_kept, wins = old == z, new == taken(z)
        share = g / combined("sum", is_kept.cast(node.dtype), wins.cast(node.dtype))
        return [share.only(is_kept), taken(share).only(wins)]
    if operation.name != "multiply":
        return None
    # The product of the other factors. Zeros are counted apart, since they cannot be divided out.
    ones, is_zero = Term(build.full(node.shape, 1, node.dtype)), new == 0
    safe = is_zero.choose(1, new, new)
    count = combined("sum", Term(build.full(node.shape, 0, INT64)), is_zero.cast(INT64))
    others = (taken(old * combined("prod", ones, safe)) / safe).only(taken(count) == is_zero.cast(INT64))
    return [g * combined("prod", ones, new), taken(g) * others]

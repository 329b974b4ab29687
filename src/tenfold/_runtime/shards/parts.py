"""A box of any node, from boxes of its inputs.

A node's domain is its own axes and then its inner ones: those that it reduces, scatters from or gathers from. A box of
the domain that has only some of an inner axis gives a partial result, which `mergers` completes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from tenfold._base.dtypes import INT64, Array, Shape
from tenfold._graph import boxes, build, helpers, indexed
from tenfold._graph.boxes import Box
from tenfold._graph.contractions import contract
from tenfold._graph.elementwise import CAST
from tenfold._graph.kinds import (
    CHECK,
    CONCAT,
    CONTRACT,
    GATHER,
    IOTA,
    LIBRARY,
    MAP,
    REDUCE,
    SCAN,
    SCATTER,
    TOP,
    UPDATE,
    VIEW,
)
from tenfold._graph.kinds.reductions import operation_of
from tenfold._graph.layout import resized, row_major
from tenfold._graph.node import Kind, Node
from tenfold._graph.recording import record
from tenfold._graph.reductions import reduce, scan
from tenfold._runtime.shards import views
from tenfold._runtime.shards.graphs import counting, mapped
from tenfold._runtime.shards.views import Part, broadcast_need

_MOST_INSPECTED = 1 << 16  # indices that are looked at while planning
_KEEPING_INDICES = (helpers.WRAP_INDEX, CAST)
COMBINED_BY = {operation_of(name): name for name in indexed.COMBINATIONS.values()}


def free_axes(node: Node) -> list[int]:
    """The axes of a scatter's values that run along no axis of its target."""
    bound = [axis for axis, extent in zip(node.detail.axes, node.shape, strict=True) if extent > 1]
    return [axis for axis in range(len(node.inputs[1].shape)) if axis not in bound]


def _maker(node: Node, box: Box) -> Callable[..., Node]:
    shape, size = boxes.shape_of(box), boxes.size_of(box)
    return lambda *inputs: record(node.kind, node.detail, inputs, shape, size, node.dtype, node.source)


def _map(node: Node, box: Box, inner: Box) -> Part:
    return Part([broadcast_need(operand, box) for operand in node.inputs], _maker(node, box))


def _library(node: Node, box: Box, inner: Box) -> Part:
    spans = [span if axis in node.detail.independent_axes else None for axis, span in enumerate(box)]

    def needed(x: Node) -> Box:
        """Operands broadcast along the axes that can be cut."""
        own = [*[None] * (len(x.shape) - len(box)), *spans[max(len(box) - len(x.shape), 0) :]]
        return tuple([range(n) if span is None or n == 1 else span for span, n in zip(own, x.shape, strict=True)])

    return Part([(x, needed(x)) for x in node.inputs], _maker(node, box))


def reduced_box(node: Node, box: Box, inner: Box) -> Box:
    axes, rank = node.detail.axes, len(node.inputs[0].shape)
    kept = iter([span for axis, span in enumerate(box) if len(box) < rank or axis not in axes])
    return tuple([inner[axes.index(axis)] if axis in axes else next(kept) for axis in range(rank)])


def _reduce(node: Node, box: Box, inner: Box) -> Part:
    (name, axes, strategy), (operand,) = node.detail, node.inputs
    name = "sum" if name == "mean" and boxes.shape_of(inner) != inner_shape(node) else name
    keeps = len(node.shape) == len(operand.shape)
    return Part([(operand, reduced_box(node, box, inner))], lambda part: reduce(name, part, axes, keeps, strategy))


def _contract(node: Node, box: Box, inner: Box) -> Part:
    domain, how = (*box, *inner), node.detail
    needs = [broadcast_need(x, [domain[axis] for axis in axes]) for x, axes in zip(node.inputs, how[1:3], strict=True)]
    return Part(needs, lambda left, right: contract(left, right, how._replace(domain=boxes.shape_of(domain))))


def _top(node: Node, box: Box, inner: Box) -> Part:
    return Part([(x, boxes.replaced(box, node.detail, inner[0])) for x in node.inputs], _maker(node, box))


def known_indices(index: Node) -> Array | None:
    """The indices as they were given, if they are at hand. They may be negative or out of range."""
    if index.data is not None:
        return index.data if index.dtype.kind == "i" else None
    if index.kind is VIEW and index.detail == row_major(index.shape) and index.size == index.inputs[0].size:
        return None if (found := known_indices(index.inputs[0])) is None else found.reshape(index.shape)
    is_kept = index.dtype is INT64 and (index.kind is CHECK or (index.kind is MAP and index.detail in _KEEPING_INDICES))
    return known_indices(index.inputs[0]) if is_kept else None


def _known_reach(index: Node, box: Box, span: range) -> range:
    """The part of an indexed axis that these indices name, if they are few and at hand."""
    if boxes.size_of(box) > _MOST_INSPECTED or (known := known_indices(index)) is None:
        return span
    low, high = int((values := known[boxes.key_of(box)]).min()), int(values.max())
    return range(low, high + 1) if low in span and high in span else span


def gathered_box(node: Node, box: Box, inner: Box) -> Box:
    spans = iter(inner)
    return broadcast_need(node.inputs[0], [next(spans) if axis is None else box[axis] for axis in node.detail])[1]


def _gather(node: Node, box: Box, inner: Box) -> Part:
    indices = [broadcast_need(index, box) for index in node.inputs[1:]]
    inner = tuple([_known_reach(*need, span) for need, span in zip(indices, inner, strict=True)])

    def make(source: Node, *parts: Node) -> Node:
        moved = [mapped("subtract", x, span.start) if span.start else x for x, span in zip(parts, inner, strict=True)]
        return indexed.gather(source, node.detail, moved, boxes.shape_of(box))

    return Part([(node.inputs[0], gathered_box(node, box, inner)), *indices], make)


def scattered_box(node: Node, box: Box, inner: Box) -> Box:
    """The box of a scatter's values that goes with this box of its domain."""
    spans = dict(zip(node.detail.axes, box, strict=True)) | dict(zip(free_axes(node), inner, strict=True))
    return tuple([range(spans[a].start, min(spans[a].stop, n)) for a, n in enumerate(node.inputs[1].shape)])


def scatter_into(node: Node, box: Box, target: Node, values: Node, *indices: Node) -> Node:
    """Values that belong outside the box go to a spare slice of the target, which is then dropped."""
    operation, axes = node.detail
    how, shifted = COMBINED_BY.get(operation), list(indices)
    indexed_axes = [own for own, axis in enumerate(axes) if axis is None]
    if cut := [(number, own) for number, own in enumerate(indexed_axes) if len(box[own]) < node.shape[own]]:
        tests = [mapped("greater_equal", shifted[number], box[own].start) for number, own in cut]
        tests += [mapped("less", shifted[number], box[own].stop) for number, own in cut]
        inside, spare = functools.reduce(functools.partial(mapped, "logical_and"), tests), cut[0][1]
        for number, own in cut:
            moved = mapped("subtract", shifted[number], box[own].start)
            shifted[number] = mapped("where", inside, moved, len(box[own]) if own == spare else 0)
        target = build.concat((target, build.full(resized(target.shape, spare, 1), 0, target.dtype)), spare)
    if how:
        result = indexed.scatter(target, axes, shifted, values, how)
    else:
        result = _maker(node, boxes.whole(target.shape))(target, values, *shifted)
        result.dtype = target.dtype
    return views.taken(result, boxes.whole(boxes.shape_of(box)))


def _scatter(node: Node, box: Box, inner: Box) -> Part:
    if not all(domain := scattered_box(node, box, inner)):
        return Part([(node.inputs[0], box)], lambda target: target)
    needs = [(node.inputs[0], box), *[broadcast_need(operand, domain) for operand in node.inputs[1:]]]
    return Part(needs, functools.partial(scatter_into, node, box))


def _scan(node: Node, box: Box, inner: Box) -> Part:
    return Part([(node.inputs[0], box)], lambda part: scan(node.detail.name, part, node.detail.axis))


def _from_the_start(node: Node, box: Box) -> Box:
    return boxes.replaced(box, node.detail.axis, range(box[node.detail.axis][-1] + 1))


def _without_gaps(node: Node, box: Box) -> Box:
    return tuple(map(boxes.filled, box))


def _with_whole_axes(node: Node, box: Box) -> Box:
    fixed = indivisible_axes(node)
    return tuple([range(node.shape[axis]) if axis in fixed else span for axis, span in enumerate(box)])


def _ordered_axes(node: Node) -> Shape:
    """A scatter by an operation that is no known reduction must see all its values in order."""
    is_free = node.detail.operation is None or node.detail.operation in COMBINED_BY
    return () if is_free else tuple(range(len(node.shape), len(node.shape) + len(free_axes(node))))


class Rule(NamedTuple):
    """How a kind of node is cut."""

    part: Callable[[Node, Box, Box], Part]  # from a box of the node, and one of its inner axes
    rate: float = 1  # tenths of a nanosecond for each element of the domain
    inner: Callable[[Node], Shape] | None = None  # its inner axes. A kind that has any is also in `mergers.MERGERS`.
    indivisible: Callable[[Node], Shape] = lambda node: ()  # the axes of its domain that cannot be cut
    widened: Callable[[Node, Box], Box] = lambda node, box: box  # the least that can be computed to have a box
    is_cheap: bool = False  # computing it again in each shard is usually better than storing it


# For a kind that cannot be cut at all.
WHOLE = Rule(
    lambda node, box, _: Part([(x, boxes.whole(x.shape)) for x in node.inputs], _maker(node, box)),
    rate=50,
    indivisible=lambda node: tuple(range(len(node.shape))),
    widened=_with_whole_axes,
)

RULES: dict[Kind, Rule] = {
    IOTA: Rule(lambda node, box, _: Part((), lambda: counting(box[0])), is_cheap=True),
    MAP: Rule(_map, is_cheap=True),
    CHECK: Rule(_map),
    VIEW: Rule(lambda node, box, _: views.view(node, box), rate=0, is_cheap=True),
    CONCAT: Rule(lambda node, box, _: views.concat(node, box), is_cheap=True),
    UPDATE: Rule(lambda node, box, _: views.update(node, box), widened=_without_gaps, is_cheap=True),
    REDUCE: Rule(_reduce, inner=lambda node: tuple([node.inputs[0].shape[axis] for axis in node.detail.axes])),
    CONTRACT: Rule(_contract, rate=0.2, inner=lambda node: node.detail.domain[-1:]),
    SCAN: Rule(_scan, rate=4, widened=_from_the_start),
    TOP: Rule(
        _top,
        rate=4,
        inner=lambda node: (node.inputs[0].shape[node.detail],),
        indivisible=lambda node: (node.detail,),
        widened=_with_whole_axes,
    ),
    GATHER: Rule(
        _gather,
        rate=8,
        inner=lambda node: tuple(
            [n for n, axis in zip(node.inputs[0].shape, node.detail, strict=True) if axis is None]
        ),
    ),
    SCATTER: Rule(
        _scatter,
        rate=8,
        inner=lambda node: tuple([node.inputs[1].shape[axis] for axis in free_axes(node)]),
        indivisible=_ordered_axes,
        widened=_without_gaps,
    ),
    LIBRARY: WHOLE._replace(
        part=_library,
        indivisible=lambda node: tuple([x for x in range(len(node.shape)) if x not in node.detail.independent_axes]),
    ),
}


def inner_shape(node: Node) -> Shape:
    return inner(node) if (inner := RULES[node.kind].inner) else ()


def indivisible_axes(node: Node) -> Shape:
    return RULES[node.kind].indivisible(node)


def widened(node: Node, box: Box) -> Box:
    return RULES[node.kind].widened(node, box)


def part_of(node: Node, box: Box, inner: Box | None = None) -> Part:
    return RULES[node.kind].part(node, box, boxes.whole(inner_shape(node)) if inner is None else inner)

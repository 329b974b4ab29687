"""A box of a view, a concat or an update, from boxes of its inputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tenfold._base.dtypes import Shape
from tenfold._graph import boxes, build
from tenfold._graph.boxes import Box
from tenfold._graph.layout import AxisMap, Layout, by_axis, row_major, subscript
from tenfold._graph.node import Node


class Part(NamedTuple):
    """What some of a node is made from, and how, given those boxes as nodes."""

    needs: Sequence[tuple[Node, Box]]
    make: Callable[..., Node]


def taken(node: Node, box: Box) -> Node:
    return build.view(node, subscript(row_major(node.shape), boxes.key_of(box)))


def _joined(pieces: Sequence[Node], axis: int) -> Node:
    """Join pieces without `build.concat`'s reading of many small ones, which here are only stand-ins."""
    if len(pieces) <= build.MOST_FUSED_PIECES:
        return build.concat(pieces, axis)
    return build.joined_by_updates(pieces, axis)


def broadcast_need(operand: Node, box: Sequence[range]) -> tuple[Node, Box]:
    spans = zip(box[len(box) - len(operand.shape) :], operand.shape, strict=True)
    return operand, tuple([range(1) if extent == 1 else span for span, extent in spans])


def _merges(shape: Shape) -> Iterator[list[Shape]]:
    """Ways to take neighbouring axes as one, from none to all."""
    for count in range(1, max(len(shape), 1) + 1):
        for first in range(len(shape) - count + 1 if count > 1 else 1):
            alone: list[Shape] = [(extent,) for extent in shape]
            yield [*alone[:first], shape[first : first + count], *alone[first + count :]] if count > 1 else alone


def _covering(span: range, extents: Shape) -> list[Box]:
    """Boxes that follow each other in row-major order, and cover these positions without much waste."""
    if len(extents) == 1:
        return [(span,)]
    row = math.prod(extents[1:])
    rows = range(span[0] // row, span[-1] // row + 1)
    if len(rows) > 1 and len(rows) * row <= 2 * len(span):
        return [(rows, *boxes.whole(extents[1:]))]
    return [
        (range(each, each + 1), *rest)
        for each in rows
        for rest in _covering(range(max(span.start - each * row, 0), min(span.stop - each * row, row)), extents[1:])
    ]


def _reach(layout: Layout, axes: AxisMap, axis: int) -> range:
    moves = [(step, n - 1) for target, step, n in zip(*axes[:2], layout.shape, strict=True) if target == axis]
    low, high = (axes.starts[axis] + sum([end(step, 0) * n for step, n in moves]) for end in (min, max))
    return range(low, high + 1, math.gcd(*[step for step, _ in moves]) or 1)


def view(node: Node, box: Box) -> Part:
    (base,), layout = node.inputs, subscript(node.detail, boxes.key_of(box))
    for groups in _merges(base.shape):
        if (axes := by_axis(layout, tuple(map(math.prod, groups)))) is not None:
            break
    assert axes is not None
    spans = [_reach(layout, axes, axis) for axis in range(len(groups))]
    spans = [span if len(group) == 1 else boxes.filled(span) for span, group in zip(spans, groups, strict=True)]
    pieces = list(map(_covering, spans, groups))

    def make(*parts: Node) -> Node:
        sizes = itertools.product(*[map(boxes.size_of, each) for each in pieces])
        level = list(map(build.reshape, parts, sizes))
        for axis in reversed(range(len(groups))):
            count = len(pieces[axis])
            level = [
                _joined(level[at : at + count], axis) if count > 1 else level[at] for at in range(0, len(level), count)
            ]
        units, offset = row_major(level[0].shape).strides, 0
        for axis, group in enumerate(groups):
            first = sum([span[0] * unit for span, unit in zip(pieces[axis][0], row_major(group).strides, strict=True)])
            offset += (axes.starts[axis] - first) // spans[axis].step * units[axis]
        strides = [0 if x is None else step // spans[x].step * units[x] for x, step in zip(*axes[:2], strict=True)]
        return build.view(level[0], Layout(layout.shape, tuple(strides), offset))

    return Part([(base, sum(each, ())) for each in itertools.product(*pieces)], make)


def concat(node: Node, box: Box) -> Part:
    axis, start, needs = node.detail, 0, []
    for piece in node.inputs:
        if span := boxes.picked(box[axis], boxes.overlap(box[axis], start, start + piece.shape[axis])):
            needs.append((piece, boxes.replaced(box, axis, range(span.start - start, span.stop - start, span.step))))
        start += piece.shape[axis]
    return Part(needs, lambda *parts: _joined(parts, axis))


def update(node: Node, box: Box) -> Part:
    """A box of an update. The box must have no gaps."""
    (base, value), region = node.inputs, node.detail
    axes = by_axis(region, base.shape)
    assert axes is not None
    corner = [start - span.start for start, span in zip(axes.starts, box, strict=True)]
    units, spans, strides = row_major(boxes.shape_of(box)).strides, [], []
    for target, step, extent in zip(*axes[:2], region.shape, strict=True):
        if target is None:
            spans.append(range(1))
        else:
            spans.append(
                boxes.overlap(range(corner[target], corner[target] + step * extent, step), 0, len(box[target]))
            )
            corner[target] += step * spans[-1].start
        strides.append(0 if target is None else step * units[target])
    if not all(spans) or not all([0 <= at < len(span) for at, span in zip(corner, box, strict=True)]):
        return Part([(base, box)], lambda part: part)
    shape = boxes.shape_of(box)
    written = Layout(boxes.shape_of(tuple(spans)), tuple(strides), sum(map(int.__mul__, corner, units)))
    if written.size < boxes.size_of(box):
        return Part([(base, box), broadcast_need(value, spans)], lambda old, new: build.update(old, written, new))
    return Part([broadcast_need(value, spans)], lambda new: _inverted(new, written, shape))


def _inverted(value: Node, written: Layout, shape: Shape) -> Node:
    """An array that is all written, as a view of what is written."""
    value = build.broadcast_to(value, written.shape)
    axes, strides, offset = by_axis(written, shape), [0] * len(shape), 0
    assert axes is not None
    for target, step, unit in zip(*axes[:2], row_major(written.shape).strides, strict=True):
        if target is not None:
            strides[target] = step * unit
            offset += (shape[target] - 1) * unit * (step < 0)
    return build.view(value, Layout(shape, tuple(strides), offset))

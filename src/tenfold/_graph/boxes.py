"""Boxes: parts of an array, as a rising range along each axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tenfold._base.dtypes import Shape

Box: TypeAlias = tuple[range, ...]

_COMPARED = 8  # earlier boxes that each may be merged with


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def size_of(box: Box) -> int:
    return math.prod(map(len, box))


def key_of(box: Box) -> tuple[Any, ...]:
    """The subscript that selects a box. It gives an array even if there are no axes."""
    return (*[slice(each.start, each.stop, each.step) for each in box], ...)


def filled(span: range) -> range:
    """The same range with its gaps filled."""
    return range(span[0], span[-1] + 1)


def replaced(box: Box, axis: int, span: range) -> Box:
    return (*box[:axis], span, *box[axis + 1 :])


def within(box: Box, outer: Box) -> Box:
    """A box in the coordinates of another that contains it."""
    return tuple(
        [
            range(around.index(own[0]), around.index(own[-1]) + 1, own.step // around.step if len(own) > 1 else 1)
            for own, around in zip(box, outer, strict=True)
        ]
    )


def overlap(span: range, low: int, high: int) -> range:
    """The positions in a range, which may be descending, of the numbers from `low` up to `high`."""
    if span.step < 0:
        return overlap(range(-span.start, -span.stop, -span.step), 1 - high, 1 - low)
    return range(max(-((span.start - low) // span.step), 0), min(-((span.start - high) // span.step), len(span)))


def picked(span: range, positions: range) -> range:
    return span[positions.start : positions.stop : positions.step] if positions else range(0)


def hull(first: Box, second: Box) -> Box:
    spans = []
    for pair in zip(first, second, strict=True):
        step = math.gcd(pair[0].start - pair[1].start, *[each.step for each in pair if len(each) > 1])
        spans.append(range(min(pair[0][0], pair[1][0]), max(pair[0][-1], pair[1][-1]) + 1, step or 1))
    return tuple(spans)


def merged(wanted: Sequence[Box], widen: Callable[[Box], Box] = tuple) -> tuple[list[Box], list[int]]:
    """Widened boxes that cover `wanted`, and which of them holds each. Two merge only if that adds no elements."""
    found: list[Box] = []
    owners = []
    for box in map(widen, wanted):
        for at in range(len(found) - 1, max(len(found) - _COMPARED, 0) - 1, -1):
            both = box if box == found[at] else widen(hull(box, found[at]))
            if size_of(both) <= size_of(box) + size_of(found[at]):
                found[at] = both
                break
        else:
            at = len(found)
            found.append(box)
        owners.append(at)
    return found, owners


def tiles(box: Box, edges: Shape) -> Iterator[Box]:
    """A box's parts in a grid that starts at 0, in row-major order."""
    axes = []
    for span, edge in zip(box, edges, strict=True):
        parts = []
        while span:
            count = len(overlap(span, span[0], (span[0] // edge + 1) * edge))
            parts.append(span[:count])
            span = span[count:]
        axes.append(parts)
    return itertools.product(*axes)


def tiles_met(box: Box, edges: Shape) -> int:
    return math.prod([min(len(x), x[-1] // n - x[0] // n + 1) for x, n in zip(box, edges, strict=True)])


def slab(shape: Shape, size: int, units: Shape | None = None) -> Shape:
    """The edges of a row-major stretch of at most `size` elements, or else of one unit. They are whole units."""
    edges = list(units or (1,) * len(shape))
    for axis in reversed(range(len(shape))):
        edges[axis] *= max(min(size // math.prod(edges), -(-shape[axis] // edges[axis])), 1)
    return tuple(edges)


def runs_in(box: Box, shape: Shape) -> int:
    """How many unbroken runs of elements a box has in a row-major array."""
    run = 1
    for span, extent in zip(reversed(box), reversed(shape), strict=True):
        run *= len(span) if span.step == 1 else 1
        if len(span) < extent:
            break
    return size_of(box) // run

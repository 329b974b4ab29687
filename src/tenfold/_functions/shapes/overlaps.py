"""Writable views that show an element more than once, as sliding windows do.

An update may name no element twice, so a write to such a region becomes a scatter into the span that it covers.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfold._base.dtypes import Array, Shape
from tenfold._base.errors import ArgumentError, TraceError
from tenfold._base.locks import lock
from tenfold._base.source import Source
from tenfold._functions.shapes.parts import DerivedCell
from tenfold._graph import build, indexed
from tenfold._graph.kinds.indexed import Axes
from tenfold._graph.layout import Layout, row_major
from tenfold._graph.node import Node
from tenfold._tensor.cell import Cell
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor, view, wrap


class OverlapCell(DerivedCell):
    """Another cell's value, for views whose layouts repeat elements."""

    __slots__ = ()

    def __init__(self, whole: Cell) -> None:
        self._whole = whole

    @property
    def _node(self) -> Node:  # type: ignore[override]
        return self._whole._node

    def within(self, memory: Array, layout: Layout) -> Array:
        return self._whole.within(memory, layout)

    def read(self, layout: Layout, source: Source | None = None) -> Node:
        return self._whole.read(layout, source)

    def write(self, region: Layout, value: Node) -> None:
        if not region.size or not region.may_repeat_elements:
            return self._whole.write(region, value)
        span, within = _span(region)
        values = build.update(build.full(region.shape, 0, value.dtype), row_major(region.shape), value)
        with lock:
            changed = indexed.scatter(self._whole.read(span), (None,), [_positions(span, within)], values, "set")
            # NumPy's answer would depend on the order in which it happens to visit the elements.
            given, kept = wrap(values), wrap(build.view(changed, within))
            if value.size > 1 and ((given != kept) & ((given == given) | (kept == kept))).any():
                raise ArgumentError(
                    f"this write gives different values to an element that the {region.shape} view shows more than "
                    "once. Write to one window at a time, or at arrays of indices."
                )
            return self._whole.write(span, changed)


def _span(region: Layout) -> tuple[Layout, Layout]:
    """The run of positions that a region lies in, and the region within that run."""
    reaches = [stride * (extent - 1) for extent, stride in zip(region.shape, region.strides, strict=True)]
    start = region.offset + sum([reach for reach in reaches if reach < 0])
    return Layout((sum(map(abs, reaches)) + 1,), (1,), start), region._replace(offset=region.offset - start)


def _positions(span: Layout, within: Layout) -> Node:
    return indexed.trusted(build.view(build.iota(span.size), within), span.size)


def writable_view(x: Tensor, layout: Layout) -> Tensor:
    """`x._view(layout)`, for a layout that may repeat elements."""
    result = x._view(layout)
    if not (result._writable and layout.size and layout.may_repeat_elements):
        return result
    if scope.recorder is not None:
        raise TraceError("a writable view whose elements overlap cannot be traced")
    return view(OverlapCell(result._cell), layout)


def overlaps(x: Tensor) -> bool:
    return x._node is None and x.size > 0 and x._layout.may_repeat_elements


def without_overlap(x: Tensor, axes: Axes, indices: Sequence[Node], shape: Shape) -> tuple[Tensor, Axes, list[Node]]:
    """A scatter's target, axes and indices, restated on the view's span.

    As in NumPy, every value then counts, and the last one written to an element wins.
    """
    span, within = _span(x._layout)
    positions = indexed.gather(build.view(build.iota(span.size), within), axes, indices, shape)
    return x._view(span), (None,), [indexed.trusted(positions, span.size)]

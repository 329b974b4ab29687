"""The private copy of a pending graph that shards are cut from. None of its nodes is ever computed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from tenfold._base.dtypes import INT64
from tenfold._graph import build, indexed
from tenfold._graph.elementwise import apply
from tenfold._graph.kinds import CHECK, CONCAT, GATHER, LIBRARY, SCATTER, UPDATE, VIEW
from tenfold._graph.layout import Layout, by_axis, row_major
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS
from tenfold._graph.recording import record, record_like
from tenfold._graph.reductions import reduce
from tenfold._graph.stored import file_of, stored_of


def is_given(node: Node) -> bool:
    """Whether a node needs no computing: it has data, or is a file that can be read in parts."""
    return node.data is not None or stored_of(node) is not None


def mapped(name: str, *operands: Node | int) -> Node:
    return apply(OPERATIONS[name], operands)


def counting(span: range) -> Node:
    return mapped("add", mapped("multiply", build.iota(len(span)), span.step), span.start)


def positions(layout: Layout) -> Node:
    """Where each element of a view is in its base."""
    total, rank = build.literal(layout.offset, INT64), len(layout.shape)
    for axis, (extent, stride) in enumerate(zip(layout.shape, layout.strides, strict=True)):
        steps = mapped("multiply", build.iota(extent), stride)
        total = mapped("add", total, build.reshape(steps, (extent, *[1] * (rank - axis - 1))))
    return total


def _is_a_box(region: Layout, base: Node) -> bool:
    axes = by_axis(region, base.shape)
    moving = [target for target in axes.targets if target is not None] if axes else []
    return axes is not None and len(set(moving)) == len(moving) == len([n for n in region.shape if n > 1])


def _as_scatter(region: Layout, base: Node, value: Node) -> Node:
    flat = positions(region)
    indices = [
        mapped("remainder", mapped("floor_divide", flat, stride), extent)
        for extent, stride in zip(base.shape, row_major(base.shape).strides, strict=True)
    ]
    return indexed.scatter(base, (None,) * len(indices), indices, build.broadcast_to(value, region.shape), "set")


def _joined(last: Node) -> tuple[int, list[Node]] | None:
    """The axis and pieces of a long join, which is recorded as assignments that every shard would have to walk."""
    shape, strides = last.shape, row_major(last.shape).strides
    if len(last.detail.shape) != len(shape) or last.detail.shape == shape:
        return None
    axis = next(axis for axis, extent in enumerate(shape) if last.detail.shape[axis] != extent)
    node, stop, pieces = last, shape[axis], []
    while stop and node.kind is UPDATE and node.data is None:
        piece = node.inputs[1]
        if len(piece.shape) != len(shape) or piece.dtype != last.dtype:
            return None
        start, slab = stop - piece.shape[axis], (*shape[:axis], piece.shape[axis], *shape[axis + 1 :])
        if piece.shape != slab or node.detail != Layout(slab, strides, start * strides[axis]):
            return None
        pieces.append(piece)
        node, stop = node.inputs[0], start
    # What is overwritten must have no index to check.
    is_blank = node.data is not None or (node.kind is VIEW and node.inputs[0].data is not None)
    return (axis, pieces[::-1]) if is_blank and not stop else None


def copied(nodes: Sequence[Node], rewrite: Callable[[Node], Node]) -> dict[Node, Node]:
    """A copy of each node, in forms that can be cut. Equal nodes have one copy, and so one pass.

    `rewrite` may replace a copy by another node with the same value.
    """
    copies: dict[Node, Node] = {}
    equal: dict[Hashable, Node] = {}
    for node in nodes:
        inputs = tuple([copies.get(x, x) for x in node.inputs])
        key = (node.kind, id(node.detail) if node.kind is LIBRARY else node.detail, inputs, node.shape, node.dtype)
        if key in equal:
            pass
        elif node.kind is UPDATE and (join := _joined(node)):
            pieces = tuple([copies.get(x, x) for x in join[1]])
            equal[key] = rewrite(record(CONCAT, join[0], pieces, node.shape, node.size, node.dtype, node.source))
        elif node.kind is UPDATE and not _is_a_box(node.detail, inputs[0]):
            equal[key] = _as_scatter(node.detail, *inputs)
        else:
            equal[key] = rewrite(record_like(node, inputs))
        copies[node] = equal[key]
    return copies


def wholly_needed(nodes: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    """The nodes of which some shard is certain to compute each element."""
    found = {*outputs, *[node for node in nodes if file_of(node) and not is_given(node)]}
    for node in reversed(nodes):
        if node not in found:
            continue
        if node.kind is VIEW:
            distinct = [(n, step) for n, step in zip(node.shape, node.detail.strides, strict=True) if step]
            layout = Layout(tuple([n for n, _ in distinct]), tuple([step for _, step in distinct]), 0)
            found.update(node.inputs if layout.size == node.inputs[0].size and not layout.may_repeat_elements else ())
        else:
            found.update(node.inputs[node.kind in (GATHER, SCATTER, UPDATE) :])
    return found


def remaining_checks(nodes: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """Values whose computing checks the indices that the outputs' shards might skip."""
    certain = wholly_needed(nodes, outputs)
    checks = [node for node in nodes if node.kind is CHECK and node not in certain]
    return [reduce("max", node, tuple(range(len(node.shape)))) for node in checks]

"""Recording a graph again for a whole stack of values of one slot, as the rows of a Jacobian need.

The graph is linear in that slot, so no index depends on it.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfold._base.dtypes import Shape
from tenfold._functions.linalg.contracting import contract_all
from tenfold._graph import build, indexed
from tenfold._graph.kinds import CONCAT, CONTRACT, GATHER, MAP, REDUCE, SCAN, SCATTER, UPDATE, VIEW
from tenfold._graph.layout import Layout, row_major, subscript
from tenfold._graph.node import Node
from tenfold._graph.recording import record, record_like
from tenfold._graph.reductions import reduce, scan
from tenfold._graph.walk import pending_nodes


def _one_more(axes: Sequence[int | None]) -> tuple[int | None, ...]:
    return (0, *[None if axis is None else axis + 1 for axis in axes])


def _stacked(node: Node, stacks: dict[Node, Node], count: int) -> Node:
    kind, detail, inputs, shape = node.kind, node.detail, node.inputs, (count, *node.shape)

    def whole(x: Node) -> Node:
        return stacks.get(x) or build.broadcast_to(x, (count, *x.shape))

    def broadcasting(x: Node, to: Shape) -> Node:
        return build.reshape(stacks[x], (count, *[1] * (len(to) - len(x.shape)), *x.shape)) if x in stacks else x

    if kind is MAP:
        operands = tuple([broadcasting(x, node.shape) for x in inputs])
        return record(MAP, detail, operands, shape, count * node.size, node.dtype, node.source)
    if kind is VIEW or kind is UPDATE:
        layout = Layout((count, *detail.shape), (inputs[0].size, *detail.strides), detail.offset)
        if kind is VIEW:
            return build.view(stacks[inputs[0]], layout)
        return build.update(whole(inputs[0]), layout, broadcasting(inputs[1], detail.shape))
    if kind is CONCAT:
        return build.concat([*map(whole, inputs)], detail + 1)
    if kind is REDUCE:
        return build.reshape(reduce(detail.name, stacks[inputs[0]], tuple([axis + 1 for axis in detail.axes])), shape)
    if kind is SCAN:
        return scan(detail.name, stacks[inputs[0]], detail.axis + 1)
    if kind is GATHER:
        return indexed.gather(stacks[inputs[0]], _one_more(detail), inputs[1:], shape)
    if kind is SCATTER:
        how, operands = detail._replace(axes=_one_more(detail.axes)), (*map(whole, inputs[:2]), *inputs[2:])
        return record(SCATTER, how, operands, shape, count * node.size, node.dtype, node.source)
    if kind is CONTRACT:
        labels = [(-1, *own) if x in stacks else own for x, own in zip(inputs, detail[1:3], strict=True)]
        extents, output = dict(enumerate((count, *detail.domain), -1)), tuple(range(-1, len(node.shape)))
        return contract_all([stacks.get(x, x) for x in inputs], labels, output, extents, detail.semiring)  # type: ignore[arg-type]
    rows = []
    for row in range(count):
        given = [
            build.view(stacks[x], subscript(row_major(stacks[x].shape), (row,))) if x in stacks else x for x in inputs
        ]
        rows.append(build.reshape(record_like(node, tuple(given)), (1, *node.shape)))
    return build.concat(rows, 0)


def stacked(results: Sequence[Node], slot: Node, stack: Node) -> list[Node]:
    """Each result, with a first axis that runs through the stack."""
    stacks, count = {slot: stack}, stack.shape[0]
    for node in pending_nodes(results) if count else ():
        if any([x in stacks for x in node.inputs]):
            stacks[node] = _stacked(node, stacks, count)
    return [stacks[x] if x in stacks and count else build.full((count, *x.shape), 0, x.dtype) for x in results]

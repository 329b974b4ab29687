"""The reference back end: NumPy, node by node. It runs small graphs, and is the oracle for the others."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager

from tenfold._base import buffers, counters, telemetry
from tenfold._base.dtypes import Array
from tenfold._base.float_errors import logged, logging_context, muted, note_logged
from tenfold._graph.kinds import INPUT, LIBRARY, VIEW
from tenfold._graph.kinds.moves import end_aliases
from tenfold._graph.node import TINY, Node, new_node


def run(nodes: list[Node], outputs: Sequence[Node]) -> None:
    """Settle these pending nodes, which are in recorded order, and empty their list."""
    views = [node for node in outputs if node.kind is VIEW and node.data is None]
    with telemetry.span("execute", numpy_steps=len(nodes)):
        try:
            _settle_timed(nodes) if counters.active.get() else logging_context().run(_settle_all, nodes)
        finally:
            end_aliases()
    for node in views:
        _densify(node)


def run_step(node: Node, operands: Sequence[Array]) -> Array:
    """What a node would be if its inputs had these values. The node itself stays pending."""
    inputs = tuple([new_node(INPUT, None, (), x.shape, x.size, x.dtype, None, x) for x in operands])
    return node.kind.reference(new_node(node.kind, node.detail, inputs, node.shape, node.size, node.dtype, node.source))


def note_errors(node: Node) -> None:
    """Note what NumPy has logged at the node's line, and mute the node so that it cannot report that again."""
    note_logged(node.source)
    node.source = muted(node.source)


def _densify(node: Node) -> None:
    assert node.data is not None
    if not node.data.flags.c_contiguous:
        node.data = buffers.copy_of(node.data, node.dtype)


def _settle_timed(nodes: list[Node]) -> None:
    nodes.reverse()
    while nodes:
        with _counted(nodes[-1]):
            logging_context().run(_settle_all, [nodes.pop()])


def _counted(node: Node) -> AbstractContextManager[None]:
    if node.kind is VIEW:
        return counters.NOTHING
    in_place = node.kind.writes_in_place
    moved = node.inputs[1].nbytes if in_place else node.nbytes
    moved += sum([operand.nbytes for operand in node.inputs[in_place:] if operand.shape])
    return counted_step(node, "" if node.kind is LIBRARY else " (uncompiled)", moved)


def counted_step(node: Node, remark: str, moved: int) -> AbstractContextManager[None]:
    """Count and time a node that is computed by its reference. `remark` follows its name in a profile."""
    if node.kind is LIBRARY and node.detail.is_native:
        return counters.timed(counters.RUNNING, node.name, {node.source: 1}, moved)
    is_in_place = node.kind.writes_in_place
    counters.count_numpy_step(node.name + remark, node.source, 0 if is_in_place else node.nbytes)
    return counters.timed(counters.RUNNING, f"NumPy: {node.name}", {node.source: 1}, moved)


def _settle_all(nodes: list[Node]) -> None:
    # Emptying the list as it goes frees each value after its last reader.
    nodes.reverse()
    while nodes:
        node = nodes.pop()
        if node.size > 1 << 24 and node.kind is not VIEW:
            buffers.require(node.nbytes)
        node.settle(node.kind.reference(node))
        if logged:
            note_errors(node)


def settle_tiny(node: Node) -> None:
    """Settle a node and its history without listing them first, as far as they are tiny."""
    readers = []
    while True:
        for operand in node.inputs:
            if operand.size > TINY or operand.place.accelerator is not None:
                return
            if operand.data is None:
                readers.append(node)
                node = operand
                break
        else:
            if node.data is None:
                node.settle(node.kind.reference(node))
                if logged:
                    note_errors(node)
            if not readers:
                return
            node = readers.pop()

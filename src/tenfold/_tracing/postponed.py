"""Huge local arrays that are left uncomputed between traces, since they may fit only when fused into their readers.

Such an array keeps copies of its small inputs, so nothing that Python does in between can change it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._graph import build, slots
from tenfold._graph.kinds import SLOT
from tenfold._graph.layout import permute, row_major
from tenfold._graph.node import Node, WeakNode
from tenfold._graph.walk import pending_nodes
from tenfold._tracing import arrays, reading
from tenfold._tracing.replays import Replay
from tenfold._tracing.state import Recorder
from tenfold._tracing.values import TracedArray

HUGE_BYTES = 1 << 28
_MUCH_LARGER = 16  # an array is postponed only if it is this many times the size of its inputs


class PostponedGraph:
    """The graph that computes a postponed array, on slots of its own."""

    def __init__(self, node: Node, order: tuple[int, ...], inputs: list[Node]) -> None:
        own = [slots.slot(x.shape, x.dtype, weak=type(x) is WeakNode) for x in inputs]
        copy = slots.copied(pending_nodes([node]), dict(zip(inputs, own, strict=True)))[node]
        self.replay, self.order, self.nbytes = Replay(own, [(copy, order)], []), order, node.nbytes
        self.replay.is_huge = True


def inputs_if_worth_it(node: Node) -> list[Node] | None:
    """The slots that a node depends on, or None if it is not worth postponing."""
    if node.nbytes < HUGE_BYTES:
        return None
    inputs = [each for each in pending_nodes([node]) if each.kind is SLOT]
    return inputs if _MUCH_LARGER * sum([each.nbytes for each in inputs]) <= node.nbytes else None


class Postponed:
    """An array that is yet to be computed.

    It is only ever held in a variable of a fused function, which calls `force` before Python uses that variable.
    """

    def __init__(self, graph: PostponedGraph, values: Sequence[Any]) -> None:
        self.graph, self.uses = graph, 0
        self.values = [np.array(each, order="C") if isinstance(each, np.ndarray) else each for each in values]

    def force(self) -> Any:
        return self.graph.replay.run(self.values, False, may_decline=False)[0]  # type: ignore[index]


def resume(r: Recorder, text: str, value: Postponed) -> TracedArray:
    """Record a postponed array's graph again in this trace, on its copies of the inputs."""
    postponed, graph, given = value.graph, value.graph.replay.graph, {}
    r.script.require(f"{text}.graph is {r.script.constant(postponed)}", is_brief=True)
    for at, (slot, each) in enumerate(zip(graph.inputs, value.values, strict=True)):
        found = reading.take(r, f"{text}.values[{at}]", each)
        given[slot] = (found.tensor if isinstance(found, TracedArray) else arrays.number_slot(r, found))._read()
    node = slots.copied(graph.nodes, given)[graph.outputs[0]]
    r.is_exact, r.large_operations = False, r.large_operations + 1
    logical = build.view(node, permute(row_major(node.shape), np.argsort(postponed.order).tolist()), node.source)
    return arrays.new_array(r, logical, postponed.order)

"""The first stage of an evaluation: collecting the pending nodes that some outputs need."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfold._base.devices import HOST, Place
from tenfold._base.errstate import Modes
from tenfold._base.float_errors import modes_of
from tenfold._graph.kinds import VIEW
from tenfold._graph.layout import row_major
from tenfold._graph.node import Node
from tenfold._graph.walk import pending_nodes
from tenfold._runtime import keeping


class Work:
    """Outputs, and the pending nodes that they need. Collecting them raises if any is a slot.

    Reference counts tell which nodes the user still holds, so no second list of these nodes may be kept.
    """

    __slots__ = ("effort", "nodes", "outputs", "place")

    def __init__(self, outputs: Sequence[Node], nodes: list[Node] | None = None, place: Place = HOST) -> None:
        self.outputs, self.place = outputs, place
        self.nodes = nodes or pending_nodes(outputs)  # in recorded order
        self.effort = sum([node.kind.effort(node) for node in self.nodes])
        for node in outputs:
            if node.kind is VIEW and node.data is None and node.detail != row_major(node.shape):
                self.effort += node.size  # a view that is an output is copied

    @property
    def is_strict(self) -> bool:
        """Whether any node was written where a floating-point error is more than one of NumPy's usual warnings."""
        return Modes.have_been_strict and any([modes.is_strict for modes in self._modes()])

    @property
    def reports_underflow(self) -> bool:
        return Modes.have_been_strict and any([modes.reports_underflow for modes in self._modes()])

    def _modes(self) -> set[Modes]:
        return set(filter(None, [modes_of(node.source) for node in self.nodes]))


def drop_empty(nodes: list[Node], outputs: Sequence[Node]) -> None:
    """Settle the empty nodes, which neither kernels nor shards can express, and remove them from `nodes`."""
    if not all([node.size for node in nodes]):
        for node in nodes:
            if not node.size:
                node.settle(np.empty(node.shape, node.dtype))
        del node
        nodes[:] = pending_nodes(outputs)


def results_to_plan(nodes: list[Node], outputs: Sequence[Node]) -> list[Node]:
    """What a plan should store: the outputs that are pending, and the held nodes that are worth keeping."""
    drop_empty(nodes, outputs)
    return [*[node for node in outputs if node.data is None], *keeping.worth_keeping(nodes)]

"""Finding what one shard needs of every node, and recording that as a graph."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Container, Sequence
from typing import TypeAlias

from tenfold._graph import boxes, build
from tenfold._graph.boxes import Box
from tenfold._graph.kinds import CONCAT, UPDATE
from tenfold._graph.node import Node
from tenfold._runtime.shards import parts, views
from tenfold._runtime.shards.graphs import is_given
from tenfold._runtime.shards.mergers import Contribution
from tenfold._runtime.shards.portable import ShardGraph, stand_in

# Whether to store a node rather than compute these parts of it, given how many shards need some of it.
Judge: TypeAlias = Callable[[Node, Sequence[Box], Sequence[views.Part], float], bool]


def _is_constant(node: Node) -> bool:
    return node.data is not None and not (node.shape and node.size)


class Needs:
    """What one shard reads and computes. Boxes of one node that overlap, as a stencil's do, are computed as one."""

    def __init__(
        self, partials: Sequence[Contribution], stored: Container[Node], judge: Judge | None = None, shards: float = 1
    ) -> None:
        self.partials = partials
        self.reads: list[tuple[Node, Box]] = []
        self.computed: list[tuple[Node, Box, views.Part]] = []  # readers first
        self.stops: list[Node] = []  # the nodes that the judge chose to store
        self._homes: dict[tuple[Node, Box], Box] = {}  # each box that is wanted, to the merged box that contains it
        self._wanted: dict[Node, dict[Box, None]] = {}
        self.visits: dict[Node, float] = {}  # how many shards need some of each node
        self._queue: list[tuple[int, Node]] = []
        for partial in partials:
            for need in partial.needs:
                self._want(*need, shards)
        while self._queue:
            node = heapq.heappop(self._queue)[1]
            self._visit(node, list(self._wanted.pop(node)), node in stored, judge)

    def _want(self, node: Node, box: Box, visits: float) -> None:
        if _is_constant(node):
            return
        if node not in self._wanted:
            self._wanted[node] = {}
            heapq.heappush(self._queue, (-node.serial, node))
        self._wanted[node][box] = None
        self.visits[node] = max(self.visits.get(node, 0), visits)

    def _visit(self, node: Node, wanted: list[Box], is_stored: bool, judge: Judge | None) -> None:
        is_read, visits = is_stored or is_given(node), self.visits[node]
        found, owners = (
            boxes.merged(wanted) if is_read else boxes.merged(wanted, functools.partial(parts.widened, node))
        )
        made = [] if is_read else [parts.part_of(node, box) for box in found]
        if judge and not is_stored and node.data is None and judge(node, found, made, visits):
            self.stops.append(node)
            (found, owners), is_read = boxes.merged(wanted), True
        self._homes.update({(node, box): found[owner] for box, owner in zip(wanted, owners, strict=True)})
        if is_read:
            self.reads += [(node, box) for box in found]
            return
        for box, part in zip(found, made, strict=True):
            self.computed.append((node, box, part))
            for operand, needed in part.needs:
                # Only the shards that meet a piece need it.
                is_piece = node.kind is CONCAT or (node.kind is UPDATE and operand is node.inputs[1])
                size = (operand if node.kind is CONCAT else node.detail).size if is_piece else node.size
                self._want(operand, needed, visits * max(size, boxes.size_of(box)) / node.size)

    @property
    def read_bytes(self) -> int:
        return sum([boxes.size_of(box) * node.dtype.itemsize for node, box in self.reads])

    def portable(self, keeps_lines: bool = True) -> tuple[ShardGraph, list[int]]:
        """The shard's graph, which reads the boxes of `reads` by number, and how many outputs each partial has."""
        made = {(node, box): stand_in(boxes.shape_of(box), node.dtype) for node, box in self.reads}
        numbers = {made[read]: number for number, read in enumerate(self.reads)}

        def find(node: Node, box: Box) -> Node:
            if _is_constant(node):
                return node
            home = self._homes[node, box]
            return made[node, home] if home == box else views.taken(made[node, home], boxes.within(box, home))

        for node, box, (needs, make) in reversed(self.computed):
            made[node, box] = result = make(*[find(*need) for need in needs])
            result.source = node.source if result.data is None else result.source
        outputs = [make(*[find(*need) for need in needs]) for needs, make in self.partials]
        return ShardGraph([node for each in outputs for node in each], numbers, keeps_lines), list(map(len, outputs))

    def stand_in(self, number: int) -> Node:
        node, box = self.reads[number]
        return stand_in(boxes.shape_of(box), node.dtype) if box else build.borrow(stand_in((), node.dtype).data)  # type: ignore[arg-type]

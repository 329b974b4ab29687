"""Passes: values that are computed together, over one grid of shards."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

import numpy as np

from tenfold._base.dtypes import Shape
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.node import Node
from tenfold._graph.stored import file_of, stored_of
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.shards import mergers, parts
from tenfold._runtime.shards.graphs import is_given
from tenfold._runtime.shards.needs import Judge, Needs
from tenfold._runtime.shards.portable import stand_in
from tenfold._runtime.shards.runner import Runner

_MOST_SAMPLED = 512  # shards of a pass that planning looks at


def domain_of(node: Node) -> Shape:
    return node.shape if is_given(node) else node.shape + parts.inner_shape(node)


class CutValue:
    """A value and the edges of its shards.

    Shards form independent groups. Within a group, their states are merged or carried along, one step at a time.
    """

    def __init__(self, node: Node, edges: Shape) -> None:
        self.node, self.edges, self.domain, rank = node, edges, domain_of(node), len(node.shape)
        self._counts = [-(-extent // edge) for extent, edge in zip(self.domain, edges, strict=True)]
        cuts = [count > 1 for count in self._counts]
        self.merger = mergers.merger_for(node, any(cuts[rank:]), cuts[:rank])
        self.carries = isinstance(self.merger, mergers.Carry)
        stepped = [node.detail.axis] if self.carries else range(rank, len(edges))
        self.group_axes = [axis for axis, cut in enumerate(cuts) if cut and axis not in stepped]
        self.step_axes = [axis for axis, cut in enumerate(cuts) if cut and axis in stepped]
        self.groups, self.steps = (math.prod([self._counts[a] for a in x]) for x in (self.group_axes, self.step_axes))

    def boxes(self, shard: int) -> tuple[Box, Box]:
        """A shard's box of the value, and its box of the inner axes."""
        spans = list(boxes.whole(self.domain))
        for axis in reversed([*self.group_axes, *self.step_axes]):
            shard, index = divmod(shard, self._counts[axis])
            spans[axis] = spans[axis][index * self.edges[axis] : (index + 1) * self.edges[axis]]
        return tuple(spans[: len(self.node.shape)]), tuple(spans[len(self.node.shape) :])

    @property
    def typical(self) -> int:
        """A shard in the middle of each axis. The last may be ragged."""
        shard = 0
        for axis in (*self.group_axes, *self.step_axes):
            shard = shard * self._counts[axis] + (self._counts[axis] - 1) // 2
        return shard

    @property
    def block(self) -> Shape:
        return self.edges[: len(self.node.shape)]

    @property
    def waiting_bytes(self) -> int:
        """The memory of the states that wait to be merged in pairs, and of a merge's result."""
        is_paired = not self.carries and not isinstance(self.merger, mergers.Gathering)
        count = 0 if self.steps == 1 else (self.steps - 1).bit_length() + 1 if is_paired else 2
        return count * self.merger.state_bytes(math.prod(self.block))


@dataclass(eq=False)
class ShardPass:
    """Values that are computed together, a shard at a time."""

    targets: list[CutValue]
    stops: set[Node] = field(default_factory=set)  # values from earlier passes, which it reads rather than computes
    peak_bytes: int = 0
    heaviest: int = 0  # the shard that holds `peak_bytes`

    @property
    def steps(self) -> int:
        return self.targets[0].steps

    @property
    def shards(self) -> int:
        return self.targets[0].groups * self.steps

    @property
    def full_shards(self) -> float:
        """How many whole shards the pass amounts to, as the last along each axis may be short."""
        return math.prod(self.targets[0].domain) / math.prod(self.targets[0].edges)

    @property
    def typical(self) -> int:
        return self.targets[0].typical

    def needs(self, shard: int, stored: Container[Node] | None = None, judge: Judge | None = None) -> Needs:
        partials = [each.merger.partial(each.node, *each.boxes(shard)) for each in self.targets]
        return Needs(partials, self.stops if stored is None else stored, judge, self.full_shards)

    def sampled_shards(self) -> Iterator[int]:
        yield from np.unique(
            np.linspace(0, self.shards - 1, min(self.shards, _MOST_SAMPLED)).round().astype(int)
        ).tolist()

    def reads_ahead(self, node: Node) -> bool:
        """Whether the next shard's part of a node is read while this shard is computed."""
        is_certain = self.shards > 1 and not isinstance(self.targets[0].merger, mergers.Gathering)
        return is_certain and node not in self.stops and (file := stored_of(node)) is not None and file.reads_ahead

    def copies_read(self, node: Node) -> int:
        return 1 + self.reads_ahead(node)

    def held_bytes(self, needs: Needs, runner: Runner) -> int:
        """The memory that one shard holds. What it reads from the user's memory is no copy, and is not counted."""
        outputs = needs.portable()[0].graph(needs.stand_in)
        reads = [(node, box) for node, box in needs.reads if is_copied(node)]
        copies = sum([boxes.size_of(box) * node.dtype.itemsize * self.copies_read(node) for node, box in reads])
        for node in filter(file_of, pending_nodes(outputs)):  # what can only be read whole is read first
            copies += node.nbytes
            node.settle(np.asarray(stand_in(node.shape, node.dtype).data))
        return (
            copies + runner.held_bytes(pending_nodes(outputs), outputs) + sum([x.waiting_bytes for x in self.targets])
        )


def is_copied(node: Node) -> bool:
    """Whether reading a box of the node takes memory, as it does unless the node is in memory already."""
    return node.data is None or stored_of(node) is not None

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

_MOST_SURVEYED = 512  # shards of a pass that planning looks at


def domain_of(node: Node) -> Shape:
    return node.shape if is_given(node) else node.shape + parts.inner_shape(node)


class CutValue:
    """A value and the edges of its shards. Those of a group are folded or carried along, a step at a time."""

    def __init__(self, node: Node, edges: Shape) -> None:
        self.node, self.edges, self.domain, rank = node, edges, domain_of(node), len(node.shape)
        self._counts = [-(-extent // edge) for extent, edge in zip(self.domain, edges, strict=True)]
        cuts = [count > 1 for count in self._counts]
        self.fold = mergers.merger_for(node, any(cuts[rank:]), cuts[:rank])
        self.carries = isinstance(self.fold, mergers.Carry)
        stepped = [node.detail.axis] if self.carries else range(rank, len(edges))
        self.group_axes = [axis for axis, cut in enumerate(cuts) if cut and axis not in stepped]
        self.step_axes = [axis for axis, cut in enumerate(cuts) if cut and axis in stepped]
        self.groups, self.steps = (math.prod([self._counts[a] for a in x]) for x in (self.group_axes, self.step_axes))

    def boxes(self, shard: int) -> tuple[Box, Box]:
        """Of the value, and of its inner axes."""
        spans = list(boxes.whole(self.domain))
        for axis in reversed([*self.group_axes, *self.step_axes]):
            shard, place = divmod(shard, self._counts[axis])
            spans[axis] = spans[axis][place * self.edges[axis] : (place + 1) * self.edges[axis]]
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
        """Of the states that wait to be merged in pairs, and of a merge's result."""
        is_paired = not self.carries and not isinstance(self.fold, mergers.Gathering)
        count = 0 if self.steps == 1 else (self.steps - 1).bit_length() + 1 if is_paired else 2
        return count * self.fold.state_bytes(math.prod(self.block))


@dataclass(eq=False)
class ShardPass:
    targets: list[CutValue]
    stops: set[Node] = field(default_factory=set)  # it reads these rather than computing them
    peak_bytes: int = 0
    heaviest: int = 0  # a shard

    @property
    def steps(self) -> int:
        return self.targets[0].steps

    @property
    def shards(self) -> int:
        return self.targets[0].groups * self.steps

    @property
    def typical(self) -> int:
        return self.targets[0].typical

    def sweep(self, shard: int, stored: Container[Node] | None = None, judge: Judge | None = None) -> Needs:
        partials = [each.fold.partial(each.node, *each.boxes(shard)) for each in self.targets]
        return Needs(partials, self.stops if stored is None else stored, judge, self.shards)

    def surveyed(self) -> Iterator[int]:
        yield from np.unique(
            np.linspace(0, self.shards - 1, min(self.shards, _MOST_SURVEYED)).round().astype(int)
        ).tolist()

    def held_bytes(self, sweep: Needs, runner: Runner) -> int:
        """By one shard. What it reads from memory that the user gave is no copy."""
        outputs = sweep.recipe()[0].graph(sweep.stand_in)
        reads = [(node, box) for node, box in sweep.reads if is_copied(node)]
        copies = sum([boxes.size_of(box) * node.dtype.itemsize for node, box in reads])
        for node in filter(file_of, pending_nodes(outputs)):  # what can only be read whole is read first
            copies += node.nbytes
            node.settle(np.asarray(stand_in(node.shape, node.dtype).data))
        return (
            copies + runner.held_bytes(pending_nodes(outputs), outputs) + sum([x.waiting_bytes for x in self.targets])
        )


def is_copied(node: Node) -> bool:
    return node.data is None or stored_of(node) is not None

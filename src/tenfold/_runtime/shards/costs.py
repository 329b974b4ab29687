"""Rough costs of shards, in tenths of a nanosecond. They steer where a plan is cut, and never what it means."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.kinds import GATHER, MAP, REDUCE, SCATTER, TOP, UPDATE, VIEW
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored, stored_of
from tenfold._runtime.shards import parts
from tenfold._runtime.shards.graphs import is_given

# The cost for each byte, and for each unbroken run of bytes.
MEMORY, READING, WRITING = (1, 64), (4, 16_000), (8, 40_000)
SPILLING = READING[0] + WRITING[0]
SHARD, TASK, PASS = 4e6, 4e7, 1e7  # the fixed cost of each; a Dask task takes milliseconds
_UNSEEN = 1.2  # an estimate lacks side branches and overheads, which a pass that has been cut is charged for
ROOMY = 1 << 30  # bytes; a shard costs more as it nears this, since less of it stays in the caches


def of_moving(node: Node, box: Box, rates: tuple[int, int]) -> float:
    return rates[0] * boxes.size_of(box) * node.dtype.itemsize + rates[1] * boxes.runs_in(box, node.shape)


def of_reading(node: Node, box: Box, is_in_memory: bool) -> float:
    if (stored := stored_of(node)) is None or stored.chunks is None:
        return of_moving(node, box, MEMORY if is_in_memory else READING)
    return stored.decoded_size(box) * _element_cost(stored)


def _element_cost(file: Stored) -> float:
    if file.chunks is None:
        return READING[0] * file.dtype.itemsize
    rate = max(2 * READING[0], file.decoding_cost)
    return rate * file.dtype.itemsize + SHARD / math.prod(map(min, file.chunks, file.shape))


def of_rewriting(file: Stored, box: Box) -> float:
    """The cost of the chunks that a write fills only in part, which are read and written whole."""
    if file.chunks is None:
        return 0
    axes = zip(box, file.chunks, file.shape, strict=True)
    if all([not x.start % n and (x.stop == extent or not x.stop % n) for x, n, extent in axes]):
        return 0
    return boxes.tiles_met(box, file.chunks) * (2 * SPILLING * math.prod(file.chunks) * file.dtype.itemsize + SHARD)


def of_computing(node: Node, box: Box, inner: Box | None = None) -> float:
    size, depth = boxes.size_of(box), math.prod(parts.inner_shape(node)) if inner is None else boxes.size_of(inner)
    if node.kind is SCATTER:
        domain = parts.scattered_box(node, box, boxes.whole(parts.inner_shape(node)) if inner is None else inner)
        return size + parts.RULES[SCATTER].rate * boxes.size_of(domain)
    if node.kind is UPDATE:  # the rest is passed on as it is
        return float(size * node.detail.size / node.size)
    if node.kind is TOP:
        size //= node.shape[node.detail]
    rate: float = node.detail.cost / 2 if node.kind is MAP else parts.RULES[node.kind].rate
    return rate * size * (1 if node.kind is GATHER else depth)


def _share(node: Node) -> float:
    """How much of its first operand a node needs."""
    if node.kind is GATHER and len(node.inputs) == 2 and (known := parts.known_indices(node.inputs[1])) is not None:
        return min((int(known.max()) - int(known.min()) + 1) / parts.inner_shape(node)[0], 1)  # all between is read
    return min(node.size / node.inputs[0].size, 1) if node.kind in (VIEW, GATHER) else 1


class Estimates(dict[Node, float]):
    """What each whole node costs, along its dearest history. A sum would count shared work over and over."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        # The same without reading, for nodes that are cheap steps away from a file: their readers mostly need it too.
        self.of_repeating: dict[Node, float] = {}
        self._origins: dict[Node, Node] = {}  # the file, or the part of one, that a node's dearest history reads
        for node in nodes:
            if is_given(node):
                continue
            # What a broadcast repeats is judged on its own.
            operands, share = [x for x in node.inputs if 16 * x.size > node.size], _share(node)
            own = of_computing(node, boxes.whole(node.shape))
            self[node] = self.of_repeating[node] = own + share * max(map(self.__getitem__, operands), default=0)
            dearest = max(operands, key=self.__getitem__, default=node)
            self._origins[node] = node if share < 1 else self._origins.get(dearest, dearest)
            if parts.RULES[node.kind].is_cheap:
                self.of_repeating[node] = own + share * max([self.of_repeating.get(x, 0) for x in operands], default=0)

    def of_passes(self, nodes: Sequence[Node]) -> float:
        """The cost of computing these in passes of their own. Reductions of one value's history will share a pass."""
        alike: dict[Hashable, list[Node]] = {}
        for node in nodes:
            is_reduction = node.kind is REDUCE and node.inputs[0].size > 16 * node.size
            alike.setdefault(self._origins.get(node.inputs[0], node.inputs[0]) if is_reduction else node, []).append(
                node
            )
        own = sum([of_computing(x, boxes.whole(x.shape)) for group in alike.values() for x in group[1:]])
        return _UNSEEN * (own + sum([max(map(self.__getitem__, group)) for group in alike.values()]))

    def __missing__(self, node: Node) -> float:
        return node.size * _element_cost(file) if (file := stored_of(node)) else node.nbytes * MEMORY[0]

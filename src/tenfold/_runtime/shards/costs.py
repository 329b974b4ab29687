"""Rough costs of shards, in tenths of a nanosecond. They steer where a plan is cut, and never what it means."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfold._base.dtypes import Shape
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.kinds import GATHER, MAP, SCATTER, TOP, UPDATE, VIEW
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored, stored_of
from tenfold._runtime.shards import parts
from tenfold._runtime.shards.graphs import is_given

# The cost for each byte, and for each unbroken run of bytes.
MEMORY, READING, WRITING = (1, 64), (4, 16_000), (8, 40_000)
SPILLING = READING[0] + WRITING[0]
SHARD, TASK, PASS = 4e6, 4e7, 1e7  # the fixed cost of each; a Dask task takes milliseconds
ROOMY = 1 << 30  # bytes; a shard costs more as it nears this, since less of it stays in the caches


def of_moving(node: Node, box: Box, rates: tuple[int, int]) -> float:
    return rates[0] * boxes.size_of(box) * node.dtype.itemsize + rates[1] * boxes.runs_in(box, node.shape)


def of_reading(node: Node, box: Box, is_in_memory: bool) -> float:
    if (stored := stored_of(node)) is None or stored.chunks is None:
        return of_moving(node, box, MEMORY if is_in_memory else READING)
    return _chunks_met(box, stored.chunks) * (2 * READING[0] * math.prod(stored.chunks) * node.dtype.itemsize + SHARD)


def _chunks_met(box: Box, chunks: Shape) -> int:
    return math.prod([min(len(x), x[-1] // n - x[0] // n + 1) for x, n in zip(box, chunks, strict=True)])


def of_rewriting(file: Stored, box: Box) -> float:
    """The cost of the chunks that a write fills only in part, which are read and written whole."""
    if file.chunks is None:
        return 0
    axes = zip(box, file.chunks, file.shape, strict=True)
    if all([not x.start % n and (x.stop == extent or not x.stop % n) for x, n, extent in axes]):
        return 0
    return _chunks_met(box, file.chunks) * (2 * SPILLING * math.prod(file.chunks) * file.dtype.itemsize + SHARD)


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


class Estimates(dict[Node, float]):
    """What each whole node costs, along its dearest history. A sum would count shared work over and over."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if is_given(node):
                continue
            # What a broadcast repeats is judged on its own.
            operands = [x for x in node.inputs if 16 * x.size > node.size]
            share = min(node.size / node.inputs[0].size, 1) if node.kind in (VIEW, GATHER) else 1
            self[node] = of_computing(node, boxes.whole(node.shape)) + share * max(
                map(self.__getitem__, operands), default=0
            )

    def __missing__(self, node: Node) -> float:
        return node.nbytes * (MEMORY if stored_of(node) is None else READING)[0]

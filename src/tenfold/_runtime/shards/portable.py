"""A shard's graph as plain data, which any process can run on the boxes that it reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenfold._base.dtypes import DType, Shape
from tenfold._graph import build
from tenfold._graph.kinds import CHECK, INPUT
from tenfold._graph.layout import row_major_bytes
from tenfold._graph.node import Node
from tenfold._graph.recording import record
from tenfold._graph.walk import pending_nodes


def stand_in(shape: Shape, dtype: DType) -> Node:
    """An input for planning, whose elements must never be read."""
    return build.adopt(np.lib.stride_tricks.as_strided(np.zeros(1, dtype), shape, row_major_bytes(shape, dtype)))


class ShardGraph:
    def __init__(self, outputs: Sequence[Node], reads: Mapping[Node, int], keeps_lines: bool) -> None:
        """`reads` numbers the stand-ins. A line's code is large to send, and only an index check must name it."""
        nodes = pending_nodes(outputs)
        leaves = [
            x for x in dict.fromkeys([*outputs, *[x for node in nodes for x in node.inputs]]) if x.data is not None
        ]
        numbers = {node: number for number, node in enumerate([*leaves, *nodes])}
        self._leaves = [(x.kind, reads.get(x, x.data)) for x in leaves]
        self._steps: list[tuple[Any, ...]] = [
            (
                x.kind,
                x.detail,
                [*map(numbers.get, x.inputs)],
                x.shape,
                x.size,
                x.dtype,
                x.source if keeps_lines or x.kind is CHECK else None,
            )
            for x in nodes
        ]
        self._outputs = [numbers[node] for node in outputs]

    def graph(self, read: Callable[[int], Node], chosen: slice = slice(None)) -> list[Node]:
        """Record the chosen outputs as nodes. Only the boxes that they need are read."""
        outputs, first = self._outputs[chosen], len(self._leaves)
        needed = set(outputs)
        for number in reversed(range(len(self._steps))):
            needed.update(self._steps[number][2] if first + number in needed else ())
        nodes: dict[Any, Node] = {}
        for number in sorted(needed):
            if number >= first:
                kind, detail, inputs, *facts = self._steps[number - first]
                nodes[number] = record(kind, detail, tuple([nodes[x] for x in inputs]), *facts)
            else:
                kind, value = self._leaves[number]
                nodes[number] = read(value) if isinstance(value, int) else build.borrow(np.asarray(value))
                nodes[number].kind = kind if not nodes[number].shape else INPUT
        return [nodes[number] for number in outputs]

"""Routines: a graph planned and compiled once, and then run on any arrays that have its inputs' shapes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tenfold._backends.planned import Run
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._graph import build
from tenfold._graph.layout import checked_size, row_major
from tenfold._graph.node import Node
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.evaluation import lock, planned_backend
from tenfold._runtime.explain import Plan, report


def placeholder(shape: Shape, dtype: DType) -> Node:
    """An input that seems row-major to the planner. It has memory for one element, and must never be evaluated."""
    checked_size(shape, dtype)
    strides = [stride * dtype.itemsize for stride in row_major(shape).strides]
    return build.adopt(np.lib.stride_tricks.as_strided(np.zeros(1, dtype), shape, strides))


class Routine:
    def __init__(self, result: Node, destination: Node) -> None:
        """No node is empty. `destination` is a placeholder for what the result replaces, and the graph may read it."""
        nodes = pending_nodes([result])
        with lock:
            self._fitted, self._instance = planned_backend().compile(nodes, result, destination)
        binding, slots = self._fitted.binding, self._instance.slots
        self._word = binding.words[slots[result]]
        self._destination = destination
        self.reads_destination = destination in slots
        self._in_place = not self.reads_destination or binding.words[slots[destination]] == self._word

    @property
    def plan(self) -> Plan:
        return report(self._fitted, self._instance)

    def run(self, arrays: Mapping[Node, Array], out: Array) -> None:
        """All are row-major and aligned, and `out` overlaps no other. Once begun, it ends even after Ctrl-C."""
        arrays = {**arrays, self._destination: out}
        with lock:
            run = Run(self._fitted, self._instance, [], arrays)
            run.memory = {self._word: out} if self._in_place else {}
            run.execute()
        if not self._in_place:
            out[...] = run.arrays[self._word]

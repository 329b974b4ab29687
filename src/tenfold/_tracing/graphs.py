"""A traced graph, and the two ways to use it: run natively on arrays, or inlined into another graph."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold._base import buffers
from tenfold._base.dtypes import Array
from tenfold._base.errors import NativeCodeError, TraceError
from tenfold._base.errstate import Modes
from tenfold._base.float_errors import Reporting
from tenfold._base.locks import lock
from tenfold._base.options import setting
from tenfold._base.source import Origin, describe
from tenfold._functions.linalg.contracting import replayed_on_tiles
from tenfold._graph import build, slots
from tenfold._graph.elementwise import cast
from tenfold._graph.kinds import INPUT, LIBRARY, SLOT, TILED
from tenfold._graph.layout import is_row_major
from tenfold._graph.node import Node
from tenfold._graph.recording import Tiles, has_tiles
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.evaluation import data_of, evaluate
from tenfold._tensor.devices import common_place
from tenfold._tensor.operands import are_traced, as_node
from tenfold._tensor.tensor import Tensor

if TYPE_CHECKING:
    from tenfold._runtime.explanations import Plan
    from tenfold._runtime.routines import Routine

_SMALLEST_USED_AT_ONCE = 1 << 16  # bytes; copying smaller inputs costs less than an evaluation
_reporting = Reporting()


class TracedGraph:
    """A private copy of a graph from slots to outputs."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        outputs = [Tiles.dense(node) if node.kind is TILED else node for node in outputs]
        with lock:
            nodes = pending_nodes(outputs)
            for stray in {node for node in nodes if node.kind is SLOT}.difference(inputs):
                raise TraceError(
                    f"the result depends on {stray.detail.label}, made at {describe(stray.source)}, "
                    "which is not an input of this skeleton"
                )
            # The graph is copied, since the user may yet compute the parts that depend on no slot.
            known = {x for node in nodes for x in node.inputs}.union(outputs)
            fixed = {x: _constant(x) for x in known if x.data is not None or (not x.size and x.kind is not SLOT)}
            copies = slots.copied(nodes, fixed | {slot: slot for slot in inputs})
        self.inputs, self.outputs = list(inputs), [copies[node] for node in outputs]
        self.nodes = pending_nodes(self.outputs)
        # A routine has no empty values, and no way to tell that an index into nothing is bad.
        self.is_runnable = bool(outputs) and all([node.size for node in (*self.nodes, *self.outputs)])
        self.has_library_calls = any([node.kind is LIBRARY for node in self.nodes])
        self.is_on_gpu = any([node.place.accelerator is not None for node in (*self.nodes, *self.outputs)])

    @functools.cached_property
    def routine(self) -> Routine:
        from tenfold._runtime.routines import Routine  # this loads the compiler

        return Routine(self.inputs, self.outputs, reports_errors=not self.has_library_calls)

    def run_routine(self, arrays: Sequence[Any], destinations: Mapping[int, Array] = {}) -> list[Array]:
        with _reporting:
            if self.has_library_calls:
                return self.routine.run(arrays, destinations)
            try:
                results, errors = self.routine.run_reporting(arrays, destinations)
            except NativeCodeError:
                results, errors = [np.array(data_of(x)) for x in self.inline(arrays, at_once=True)], ()
                for number, destination in destinations.items():
                    destination[...], results[number] = results[number], destination
            if errors:
                from tenfold._backends.findings import note_errors  # which loads the planner

                note_errors(errors)
            return results

    @property
    def plan(self) -> Plan:
        from tenfold._runtime.explain import explain  # few programs get here
        from tenfold._runtime.explanations import Plan

        if not self.is_runnable:
            return Plan()
        return explain(self.outputs) if self.is_on_gpu else self.routine.plan

    def release(self) -> None:
        if "routine" in self.__dict__:
            self.routine.release()

    def can_run(self, values: Sequence[Any]) -> bool:
        """Whether it can run as one native call. On a GPU it is inlined instead, and finds its plan in the cache."""
        is_ready = all([x.is_materialized and x._is_plain for x in values if type(x) is Tensor])
        return (
            is_ready
            and not self.is_on_gpu
            and self.is_runnable
            and setting("compile") != "never"
            and setting("backend") is None
            and not Modes.current().reports_underflow
        )

    def arrays_for(self, values: Sequence[Any]) -> list[Any]:
        """The values as the routine takes them. An array whose strides differ from its slot's is copied."""
        arrays = [value._array() if type(value) is Tensor else value for value in values]
        return [_fitted(array, slot) if slot.shape else array for array, slot in zip(arrays, self.inputs, strict=False)]

    def run(self, values: Sequence[Any], at_once: bool) -> list[Node]:
        if self.can_run(values):
            place = common_place([value for value in values if type(value) is Tensor])
            return [build.adopt_at(array, place) for array in self.run_routine(self.arrays_for(values))]
        return self.inline(values, at_once)

    def inline(self, values: Sequence[Any], at_once: bool) -> list[Node]:
        """Record the graph again on these values, and return its outputs.

        The outputs are computed now if `at_once` asks for that, or if that saves copying large ndarrays.
        """
        given = sum([value.nbytes for value in values if isinstance(value, np.ndarray)])
        if not at_once and given >= max(_SMALLEST_USED_AT_ONCE, sum([node.nbytes for node in self.outputs])):
            at_once = not are_traced(values)
        nodes = {
            slot: build.borrow(np.asarray(value)) if at_once and isinstance(value, np.ndarray) else _node(value, slot)
            for slot, value in zip(self.inputs, values, strict=True)
        }
        nodes = slots.copied(self.nodes, nodes, replayed_on_tiles if has_tiles([*nodes.values()]) else None)
        for node in self.nodes:
            origin: Any = node.source
            if type(origin) is Origin and node.kind is not SLOT:  # this call's error modes apply
                nodes[node].source = origin, 0, origin.current_modes()
        outputs = list(map(nodes.get, self.outputs, self.outputs))
        del nodes
        if not at_once:
            return outputs
        evaluate(outputs)
        return [x if x.data is None else _independent(x) for x in outputs]


def _independent(node: Node) -> Node:
    """A node with the same data that shares no memory with the caller's arrays."""
    assert node.data is not None
    return build.adopt_at(node.data, node.place) if buffers.owns_memory(node.data) else _copy(node)


def _copy(node: Node) -> Node:
    return build.adopt_at(buffers.copy_of(data_of(node), node.dtype), node.place)


def _constant(node: Node) -> Node:
    if node.data is None:
        return build.adopt_at(np.empty(node.shape, node.dtype), node.place)
    copy = build.adopt_at(node.data, node.place)
    copy.kind = INPUT if node.shape else node.kind
    return copy


def _node(value: Any, slot: Node) -> Node:
    if type(value) in (float, complex, int, bool):
        return build.literal(value, slot.dtype)
    return cast(as_node(value), slot.dtype)


def _fitted(array: Array, slot: Node) -> Array:
    strides = slot.detail.strides
    if array.dtype == slot.dtype and array.flags.aligned:
        pairs = zip(array.shape, array.strides, strides, strict=True)
        if array.strides == strides or all([extent == 1 or own == wanted for extent, own, wanted in pairs]):
            return array
    assert is_row_major(slot.shape, strides, slot.dtype), "an argument's strides changed during the call"
    return buffers.copy_of(array, slot.dtype)


def fresh_array(node: Node) -> Array | np.generic:
    """A computed node's value, which nothing else can see: a NumPy scalar if it is 0-d."""
    if not node.shape:
        return data_of(node)[()]
    return data_of(node) if buffers.is_sole_owner(node) else buffers.copy_of(data_of(node), node.dtype)

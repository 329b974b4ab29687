"""The public protocol of back ends. They see a plain description of the graph, so its nodes are free to change."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tenfold._backends.reference import run as run_on_numpy
from tenfold._base import buffers, counters, telemetry
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import UnsupportedError
from tenfold._base.options import options
from tenfold._graph import build
from tenfold._graph.kinds import (
    CHECK,
    CONCAT,
    CONTRACT,
    GATHER,
    IOTA,
    LIBRARY,
    MAP,
    REDUCE,
    SCAN,
    SCATTER,
    TOP,
    UPDATE,
    VIEW,
)
from tenfold._graph.kinds.contractions import STANDARD
from tenfold._graph.node import COMPUTED_BEFORE, Kind, Node, new_node
from tenfold._graph.operations import OPERATIONS
from tenfold._graph.walk import held_elsewhere


@dataclass(frozen=True)
class Operation:
    """One value of a graph. A back end must pass any `kind` or `name` that it does not know to `reference`."""

    kind: str
    name: str
    operands: tuple[int, ...]  # numbers of earlier values: the graph's inputs, and then its operations
    shape: Shape
    dtype: DType
    parameters: tuple[Any, ...]
    _model: tuple[Any, ...] = field(repr=False, compare=False)


@dataclass(frozen=True)
class Graph:
    """It is hashable. Equal graphs compute the same, unless they have operations of the kind "other"."""

    inputs: tuple[tuple[Shape, DType], ...]
    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]


class Backend(Protocol):
    """What computes graphs in tenfold's place."""

    def run(self, graph: Graph, inputs: Sequence[Array]) -> Sequence[Any]:
        """An array for each of the graph's outputs. The inputs are read-only, and may have any strides."""


def reference(operation: Operation, operands: Sequence[Any]) -> Array:
    """The operation's meaning, computed by NumPy."""
    kind, detail, source = operation._model
    inputs = tuple([build.borrow(np.asarray(operand)) for operand in operands])
    node = new_node(kind, detail, inputs, operation.shape, int(np.prod(operation.shape)), operation.dtype, source)
    run_on_numpy([node], [node])
    return np.asarray(node.data)


# The public parameters of a node, from its detail. With None, the back end is shown an operation of the kind "other".
PARAMETERS: dict[Kind, Callable[[Any], tuple[Any, ...] | None]] = {
    IOTA: lambda _: (),
    MAP: lambda operation: () if OPERATIONS.get(operation.name) is operation else None,
    VIEW: tuple,
    CONCAT: lambda axis: (axis,),
    UPDATE: tuple,
    REDUCE: lambda detail: (detail.axes,) if isinstance(detail.name, str) else None,
    SCAN: lambda detail: (detail.axis,) if isinstance(detail.name, str) else None,
    CONTRACT: lambda how: (how.left_axes, how.right_axes) if how.semiring == STANDARD else None,
    **dict.fromkeys((TOP, CHECK, GATHER, SCATTER, LIBRARY), lambda _: None),
}


def run(backend: Backend, nodes: list[Node], outputs: Sequence[Node]) -> None:
    """Settle the outputs, which are pending."""
    held = [node for node in held_elsewhere(nodes) if node.data is None]
    leaves = [x for x in dict.fromkeys([x for node in nodes for x in node.inputs]) if x.data is not None]
    numbers, wanted = {node: number for number, node in enumerate((*leaves, *nodes))}, list(dict.fromkeys(outputs))
    operations = []
    for node in nodes:
        parameters = PARAMETERS[node.kind](node.detail)
        kind = "other" if parameters is None else node.kind.name
        operands, model = tuple([numbers[x] for x in node.inputs]), (node.kind, node.detail, node.source)
        operations.append(Operation(kind, node.name, operands, node.shape, node.dtype, parameters or (), model))
    graph = Graph(tuple([(x.shape, x.dtype) for x in leaves]), tuple(operations), tuple([numbers[x] for x in wanted]))
    inputs = [np.broadcast_to(np.asarray(leaf.data), leaf.shape) for leaf in leaves]  # which makes them read-only
    # A back end may itself compute with tensors.
    with options(backend=None), telemetry.span("execute"), counters.timed(counters.RUNNING, type(backend).__name__):
        if not isinstance(given := backend.run(graph, inputs), Iterable):
            raise UnsupportedError(f"the back end {backend!r} gave {given!r}, not an array for each output")
        results = [np.asarray(result) for result in given]
        del given  # or the results would seem to be shared
    found, expected = ([(x.shape, str(x.dtype)) for x in group] for group in (results, wanted))
    if found != expected:
        raise UnsupportedError(f"the back end {backend!r} gave {found}, but the graph's outputs are {expected}")
    for node in held:
        node.keep = max(node.keep, COMPUTED_BEFORE)
    for node in wanted:
        node.settle(results.pop(0))
        # The back end may have kept that memory, or taken it from an input.
        if not buffers.is_sole_owner(node):
            node.data = buffers.copy_of(np.asarray(node.data), node.dtype)

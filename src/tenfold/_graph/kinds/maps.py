"""The kind of node that applies an operation to each element. Its inputs broadcast."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array
from tenfold._graph import orders
from tenfold._graph.node import Kind, Node
from tenfold._graph.operations import OPERATIONS, Operation
from tenfold._kernels.faults import can_fault

CAST = OPERATIONS["cast"]

SLOW_EFFORT = 8  # for each element. NumPy has no vectors for half types, and starts a loop for each short row.
EFFORT_BY_TYPE = collections.defaultdict(lambda: 1, e=SLOW_EFFORT, E=SLOW_EFFORT, D=2)  # by `dtype.char`


def _effort(node: Node[Operation]) -> int:
    by_operation, by_type = node.detail.reference_effort, EFFORT_BY_TYPE[node.dtype.char]
    return node.size * (by_operation if by_operation > by_type else by_type)


def _reference(node: Node[Operation]) -> Array:
    inputs, operation = node.inputs, node.detail
    if len(inputs) == 2:
        result: Array = operation.reference(inputs[0].data, inputs[1].data)
    elif operation is not CAST:
        result = operation.reference(inputs[0].data) if len(inputs) == 1 else operation.reference(*node.operands())
    else:
        result = _cast(inputs[0].data, node)
    return result if len(node.shape) == 1 else np.asarray(result, None, "C")


def _cast(array: Any, node: Node) -> Any:
    # NumPy warns when it drops an imaginary part, and that warning belongs on the line that asked for the cast.
    drops = array.dtype.kind == "c" and node.dtype.kind not in "cb"
    return (array.real if drops else array).astype(node.dtype, order="C")


def strides_like_inputs(node: Node, joined: int | None = None) -> orders.Strides | None:
    return orders.of_result(node.shape, tuple([(each.shape, each.strides) for each in node.inputs]), joined)


MAP: Kind[Operation] = Kind(
    "map",
    _effort,
    _reference,
    label=lambda operation: operation.name,
    strides=strides_like_inputs,
    can_fault=lambda operation, source, dtype: can_fault(operation.name, source, dtype),
    fuses=True,
)

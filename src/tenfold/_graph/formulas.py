"""Turning a recorded element-wise formula into one operation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import FLOAT32
from tenfold._base.errors import UnsupportedError
from tenfold._graph.elementwise import CAST
from tenfold._graph.kinds import MAP, VIEW
from tenfold._graph.node import Node
from tenfold._graph.operations import Operation
from tenfold._graph.walk import pending_nodes
from tenfold._kernels.values import Complex, Number, constant


def _constant(array: Any) -> Number:
    dtype, number = dtypes.supported(array.dtype), array.item()
    if dtype.kind == "c":
        return Complex(*[constant(part, dtypes.real_dtype(dtype)) for part in (number.real, number.imag)])
    return constant(number, FLOAT32 if dtypes.is_half(dtype) else dtype)


def operation_of(name: str, parameters: Sequence[Node], result: Node) -> Operation:
    """One operation that computes `result` from the parameters.

    The parameters have data and one shape. Besides them, the formula may use only single numbers.
    """
    if result.kind is MAP and result.inputs == tuple(parameters):
        operation: Operation = result.detail
        return operation
    nodes = pending_nodes([result])
    leaves = [x for x in dict.fromkeys([result, *[x for node in nodes for x in node.inputs]]) if x.data is not None]
    numbers = [leaf for leaf in leaves if leaf not in parameters]
    strays = [node.name for node in nodes if node.kind is not MAP and (node.kind is not VIEW or node.inputs[0].shape)]
    if strays or any(number.shape for number in numbers):
        what = strays[0] if strays else "an array"
        raise UnsupportedError(f"{name} may use only element-wise operations and single numbers, but it uses {what}")
    order = [*parameters, *numbers, *nodes]
    index_of, types = {node: index for index, node in enumerate(order)}, [node.dtype for node in order]
    constants = [np.array(number.data) for number in numbers]
    steps = [
        (node.detail if node.kind is MAP else None, [index_of[x] for x in node.inputs], node.dtype) for node in nodes
    ]
    last = index_of[result]

    def reference(*arrays: Any) -> Any:
        values = [*arrays, *constants]
        for operation, operands, dtype in steps:
            given = [values[index] for index in operands]
            values.append(given[0].astype(dtype) if operation in (None, CAST) else operation.reference(*given))
        return np.array(np.broadcast_to(values[last], np.broadcast_shapes(*map(np.shape, arrays))))

    def expand(*operands: Number) -> Number:
        values = [*operands, *map(_constant, constants)]
        for operation, indices, dtype in steps:
            given = [values[index] for index in indices]
            values.append(
                given[0] if operation is None else operation.expand(given, [types[i] for i in indices], dtype)
            )
        return values[last]

    cost = sum([operation.cost for operation, _, _ in steps if operation is not None])
    return Operation(name, reference, max(cost, 1), {"biufc": expand}, exact=True, reference_effort=len(steps) + 1)

"""The kinds of node that combine elements along axes: reductions and scans."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array, DType
from tenfold._graph import orders
from tenfold._graph.kinds.maps import EFFORT_BY_TYPE, SLOW_EFFORT, strides_like_inputs
from tenfold._graph.node import Kind, Node
from tenfold._graph.operations import OPERATIONS, Operation
from tenfold._kernels.faults import is_inexact
from tenfold._kernels.kernel import SHORT, Strategy
from tenfold._kernels.monoids import Fold, Folding, finds_position

IRREGULAR_EFFORT = 4  # for each element of work that NumPy does without vectors

_OPERATIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
_UFUNCS: dict[Fold, Any] = {"sum": np.add, "mean": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_WIDER = {dtypes.FLOAT32: dtypes.FLOAT64, dtypes.COMPLEX64: dtypes.COMPLEX128}


class ReduceDetail(NamedTuple):
    name: Fold
    axes: tuple[int, ...]  # the node's shape keeps or drops them
    strategy: Strategy | None


class ScanDetail(NamedTuple):
    name: Fold
    axis: int


def operation_of(name: Fold) -> Operation:
    """The operation with which a reduction combines two values. An arg reduction has none."""
    return name.operation if isinstance(name, Folding) else OPERATIONS[_OPERATIONS[name]]


def fold(name: Fold, array: Array, axes: tuple[int, ...]) -> Any:
    """A reduction by an operation that is no ufunc. It goes by halves, and needs at least one element."""
    combine, kept = operation_of(name).reference, [axis for axis in range(array.ndim) if axis not in axes]
    array = array.transpose(*axes, *kept)
    array = array.reshape(math.prod(array.shape[: len(axes)]), *array.shape[len(axes) :])
    while len(array) > 1:
        half = len(array) // 2
        array = np.concatenate([combine(array[:half], array[half : 2 * half]), array[2 * half :]])
    return array[0].copy()


def _scan_by_doubling(name: Fold, array: Array, axis: int) -> Array:
    combine, result, distance = operation_of(name).reference, np.moveaxis(array.copy(), axis, 0), 1
    while distance < len(result):
        result[distance:] = combine(result[:-distance], result[distance:])
        distance *= 2
    return np.moveaxis(result, 0, axis)


def _reduce_effort(node: Node[ReduceDetail]) -> int:
    (operand,) = node.inputs
    has_short_rows = node.size > 1 and operand.shape[-1] <= SHORT
    return operand.size * (SLOW_EFFORT if has_short_rows else EFFORT_BY_TYPE[operand.dtype.char])


def _reduce(node: Node[ReduceDetail]) -> Array:
    name, axes, _ = node.detail
    array: Any = node.inputs[0].data
    count = array.size // (node.size or 1)
    if isinstance(name, Folding):
        result = fold(name, array, axes)
    elif name in _UFUNCS:
        # NumPy adds pairwise only along a contiguous axis, and a running float32 total soon loses digits.
        wide = _WIDER.get(node.dtype) if name in ("sum", "mean") and count > 128 else None
        result = _UFUNCS[name].reduce(array, axes, wide or node.dtype)
        if name == "mean":
            result = result / count
    elif node.size and len(axes) == 1:
        result = getattr(array, name)(axes[0])
    elif node.size:
        kept = [axis for axis in range(array.ndim) if axis not in axes]
        result = getattr(array.transpose(*kept, *axes).reshape(node.size, count), name)(axis=1)
    else:
        result = np.empty(0)
    typed = np.asarray(result, node.dtype, "C")
    return typed if typed.shape == node.shape else typed.reshape(node.shape).copy()


def _reduce_strides(node: Node[ReduceDetail]) -> orders.Strides | None:
    strides = node.inputs[0].strides
    if not strides or finds_position(node.detail.name):
        return None
    return orders.of_reduction(node.shape, node.detail.axes, strides)


def _scan(node: Node[ScanDetail]) -> Array:
    name, axis = node.detail
    (array,), ufunc = node.operands(), _UFUNCS.get(name)
    result = _scan_by_doubling(name, array, axis) if ufunc is None else ufunc.accumulate(array, axis, node.dtype)
    return np.asarray(result, order="C")


def _can_fault(detail: ReduceDetail | ScanDetail, source: DType, dtype: DType) -> bool:
    return detail.name in ("sum", "prod", "mean") and is_inexact(dtype)


REDUCE: Kind[ReduceDetail] = Kind(
    "reduce",
    _reduce_effort,
    _reduce,
    label=lambda detail: str(detail.name),
    strides=_reduce_strides,
    can_fault=_can_fault,
)
SCAN: Kind[ScanDetail] = Kind(
    "scan",
    lambda node: IRREGULAR_EFFORT * node.size,
    _scan,
    label=lambda detail: str(detail.name),
    strides=strides_like_inputs,
    can_fault=_can_fault,
    is_costly=True,
)

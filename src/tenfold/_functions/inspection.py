"""Computing tensors on request, and seeing how they would be computed and stored."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold._base.errors import DTypeError
from tenfold._functions.registry import implements
from tenfold._graph.layout import Layout
from tenfold._graph.node import Node
from tenfold._runtime.evaluation import data_of, evaluate
from tenfold._tensor.tensor import Tensor

if TYPE_CHECKING:
    from tenfold._runtime.explanations import Plan


def _check_tensors(name: str, values: tuple[Any, ...]) -> None:
    for value in values:
        if type(value) is not Tensor:
            raise DTypeError(f"{name} takes tensors as separate arguments, not a {type(value).__name__}")


def materialize(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Compute the tensors in one plan, so that they share work, and return them. A view computes its base."""
    _check_tensors("materialize", tensors)
    pending = [tensor._base_node for tensor in tensors if not (tensor.is_materialized or tensor._needs_no_storage)]
    if pending:
        evaluate(pending)
    return tensors


def _nodes_to_evaluate(tensors: Iterable[Tensor]) -> list[Node]:
    return [tensor._node or tensor._cell.node_to_evaluate(tensor._layout) for tensor in tensors]


def arrays_of(tensors: Iterable[Tensor]) -> list[Any]:
    """The elements of several tensors, computed in one plan, for tenfold's own reading."""
    tensors = list(tensors)
    if len(tensors) > 1:
        nodes = _nodes_to_evaluate(tensors)
        if any(node.data is None for node in nodes):
            evaluate(nodes)
        # A small part of a pending base is computed alone, and exists only in its node.
        return [
            tensor._array() if tensor.is_materialized else data_of(node)
            for tensor, node in zip(tensors, nodes, strict=True)
        ]
    return [tensor._array() for tensor in tensors]


def explain(*tensors: Tensor) -> Plan:
    """The plan that would compute the tensors together. Nothing runs."""
    from tenfold._runtime.explain import explain  # few programs get here

    _check_tensors("explain", tensors)
    return explain(_nodes_to_evaluate(tensors))


def _sharing(function: Any) -> None:
    @implements(function)
    def shares(a: Any, b: Any, /) -> Any:
        """A copy shares no memory in NumPy's sense, though it has the same buffer until one side is written."""
        if type(a) is not Tensor or type(b) is not Tensor:
            return NotImplemented
        are_views = a._node is None and b._node is None and a._cell.root is b._cell.root
        if (a is b or are_views) and a._place.accelerator is not None:
            return _overlap_on_gpu(function, a, b)
        return NotImplemented if a is b or are_views else False


def _overlap_on_gpu(function: Any, *views: Tensor) -> Any:
    """Ask NumPy about the same views of untouched host memory, since copies from the GPU would share nothing."""
    memory = np.empty(views[0]._base_node.shape, views[0]._base_node.dtype)
    return function(*[memory if x._node is not None else x._cell.within(memory, x._layout) for x in views])


_sharing(np.shares_memory)
_sharing(np.may_share_memory)


def buffer_layout(tensor: Tensor) -> Layout:
    """Where a tensor's elements are in its actual buffer, which need not be row-major."""
    buffer = tensor._base_node.data
    if type(buffer) is not np.ndarray or (buffer.flags.c_contiguous and buffer.dtype == tensor.dtype):
        return tensor._logical_layout
    array = tensor._array()
    offset = array.ctypes.data - np.lib.array_utils.byte_bounds(buffer)[0] if np.may_share_memory(array, buffer) else 0
    return Layout(array.shape, tuple([step // array.itemsize for step in array.strides]), offset // array.itemsize)

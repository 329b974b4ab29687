"""The reference back end: NumPy, node by node. It runs small graphs, and is the oracle for the others."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tenfold._backends import reference_algebra, reference_indexing
from tenfold._base import buffers, counters, dtypes, telemetry
from tenfold._base.dtypes import INT64, Array
from tenfold._base.float_errors import logged, logging_context, muted, note_logged
from tenfold._graph import slots
from tenfold._graph.elementwise import CAST
from tenfold._graph.layout import view_of
from tenfold._graph.node import (
    CHECK,
    CONCAT,
    CONTRACT,
    GATHER,
    INPUT,
    IOTA,
    LIBRARY,
    MAP,
    REDUCE,
    SCAN,
    SCATTER,
    SLOT,
    TOP,
    UPDATE,
    VIEW,
    Node,
)
from tenfold._kernels.monoids import Folding

TINY = 2048  # elements

_UFUNCS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_WIDER = {dtypes.FLOAT32: dtypes.FLOAT64, dtypes.COMPLEX64: dtypes.COMPLEX128}
_aliases: list[Node] = []


class ReferenceBackend:
    def run(self, nodes: list[Node], outputs: Sequence[Node]) -> None:
        views = [node for node in outputs if node.kind is VIEW and node.data is None]
        with telemetry.span("execute", numpy_steps=len(nodes)):
            try:
                _settle_timed(nodes) if counters.active.get() else logging_context().run(_settle_all, nodes)
            finally:
                _end_aliases()
        for node in views:
            _densify(node)


def _end_aliases() -> None:
    """Most views of another's memory have died with their last reader. Any other is kept, so it needs a copy."""
    while _aliases:
        holder = _leaf(_aliases.pop())
        if _references_to_base(holder) > _ONLY_READER:
            holder.inputs[0].data = buffers.copy_of(_arrays(holder)[0], holder.inputs[0].dtype)


def note_errors(node: Node) -> None:
    note_logged(node.source)
    node.source = muted(node.source)


def _densify(node: Node) -> None:
    assert node.data is not None
    if not node.data.flags.c_contiguous:
        node.data = buffers.copy_of(node.data, node.dtype)


def _settle_timed(nodes: list[Node]) -> None:
    nodes.reverse()
    while nodes:
        with _counted(nodes[-1]):
            logging_context().run(_settle_all, [nodes.pop()])


def _counted(node: Node) -> AbstractContextManager[None]:
    if node.kind is VIEW:
        return counters.NOTHING
    in_place = node.kind in (UPDATE, SCATTER)
    name = node.name if node.kind is LIBRARY else f"{node.name} (uncompiled)"
    counters.count_numpy_step(name, node.source, 0 if in_place else node.nbytes)
    moved = node.inputs[1].nbytes if in_place else node.nbytes
    moved += sum([operand.nbytes for operand in node.inputs[in_place:] if operand.shape])
    return counters.timed(counters.RUNNING, f"NumPy: {node.name}", {node.source: 1}, moved)


def _settle_all(nodes: list[Node]) -> None:
    # Emptying the list as it goes frees each value after its last reader.
    nodes.reverse()
    while nodes:
        node = nodes.pop()
        if node.size > 1 << 24 and node.kind is not VIEW:
            buffers.require(node.nbytes)
        _RULES[node.kind](node)
        if logged:
            note_errors(node)


def settle_tiny(node: Node) -> None:
    """Settle a node and its history without listing them first, as far as they are tiny."""
    readers = []
    while True:
        for operand in node.inputs:
            if operand.size > TINY or operand.place.accelerator is not None:
                return
            if operand.data is None:
                readers.append(node)
                node = operand
                break
        else:
            if node.data is None:
                _RULES[node.kind](node)
                if logged:
                    note_errors(node)
            if not readers:
                return
            node = readers.pop()


def _map(node: Node) -> None:
    inputs, operation = node.inputs, node.detail
    if len(inputs) == 2:
        result = operation.reference(inputs[0].data, inputs[1].data)
    elif operation is not CAST:
        result = operation.reference(inputs[0].data) if len(inputs) == 1 else operation.reference(*_arrays(node))
    else:
        result = _cast(inputs[0].data, node)
    node.settle(result if len(node.shape) == 1 else np.asarray(result, None, "C"))


def _cast(array: Any, node: Node) -> Any:
    # NumPy warns when it drops an imaginary part, and that belongs on the line that asked.
    drops = array.dtype.kind == "c" and node.dtype.kind not in "cb"
    return (array.real if drops else array).astype(node.dtype, order="C")


def _arrays(node: Node) -> list[Any]:
    return [operand.data for operand in node.inputs]


def _view(node: Node) -> None:
    (base,) = _arrays(node)
    result = view_of(base, node.detail)
    # A small part is cheaper to copy than to keep the whole alive for, and `zeros` has memory as in NumPy.
    is_copied = 8 * node.size <= base.size or not base.shape
    if not is_copied and not base.flags.writeable:  # it is another's, who may change it
        is_copied = node.size <= TINY
        _aliases.extend([node] * (not is_copied))
    node.settle(buffers.copy_of(result, node.dtype) if is_copied else result)


def _references_to_base(node: Node) -> int:
    return sys.getrefcount(node.inputs[0])


def _leaf(*inputs: Node) -> Node:
    return Node(INPUT, None, inputs, (), 1, INT64, None)


_ONLY_READER = _references_to_base(_leaf(_leaf()))


def _memory_to_change(node: Node) -> Array:
    """The first input's own memory if nothing else can see it, and otherwise a copy."""
    in_place = _references_to_base(node) == _ONLY_READER and buffers.is_sole_owner(node.inputs[0])
    base = _arrays(node)[0]
    return base if in_place else buffers.copy_of(base, node.dtype)


def _update(node: Node) -> None:
    base = _memory_to_change(node)
    # Safe to interrupt: the value shares no memory with the base, so writing it again gives the same result.
    view_of(base, node.detail)[...] = node.inputs[1].data
    node.settle(base)


def _scatter(node: Node) -> None:
    target = _memory_to_change(node)
    change, arguments = reference_indexing.scatter(node, target, *_arrays(node)[1:])
    try:
        change(*arguments)
        node.settle(target)
    except KeyboardInterrupt:  # it is noticed only once the change is made, which must not be made again
        node.settle(target)
        raise


def _scan(node: Node) -> None:
    name, axis = node.detail
    (array,), ufunc = _arrays(node), _UFUNCS.get(name)
    result = reference_algebra.scan(name, array, axis) if ufunc is None else ufunc.accumulate(array, axis, node.dtype)
    node.settle(np.asarray(result, order="C"))


def _top(node: Node) -> None:
    axis, (keys, *payload) = node.detail, _arrays(node)
    places = np.argsort(~keys, axis, stable=True).take(np.arange(node.shape[axis]), axis)
    node.settle(np.asarray(np.take_along_axis(payload[0], places, axis) if payload else places, node.dtype, "C"))


def _reduce(node: Node) -> None:
    name, axes, _ = node.detail
    array: Any = node.inputs[0].data
    count = array.size // (node.size or 1)
    if isinstance(name, Folding):
        result = reference_algebra.fold(name, array, axes)
    elif name in _UFUNCS:
        # NumPy adds pairwise only along a contiguous axis, and a running float32 total soon loses digits.
        wide = _WIDER.get(node.dtype) if name in ("sum", "mean") and count > 128 else None
        result = _UFUNCS[name].reduce(array, axes, wide or node.dtype)
        if name == "mean":
            result = result / count
    elif node.size:
        kept = [axis for axis in range(array.ndim) if axis not in axes]
        result = getattr(array.transpose(*kept, *axes).reshape(node.size, count), name)(axis=1)
    else:
        result = np.empty(0)
    result = np.asarray(result, node.dtype, "C")
    node.settle(result if result.shape == node.shape else result.reshape(node.shape).copy())


def call_library(node: Node, arrays: Sequence[Array]) -> Array:
    """Run a NumPy step. The result is row-major, writable and shares no memory with the operands."""
    result = np.asarray(node.detail.function(*arrays))
    assert (result.shape, result.dtype) == (node.shape, node.dtype), f"{node.detail.name} broke its promised type"
    if result.flags.carray and not any(np.may_share_memory(result, array) for array in arrays):
        return result
    return result.copy()


_RULES: dict[str, Callable[[Node], None]] = {
    MAP: _map,
    SLOT: slots.refuse_to_read,
    IOTA: lambda node: node.settle(np.arange(node.size, dtype=INT64)),
    VIEW: _view,
    CONCAT: lambda node: node.settle(np.concatenate(_arrays(node), node.detail, np.empty(node.shape, node.dtype))),
    UPDATE: _update,
    REDUCE: _reduce,
    CONTRACT: lambda node: node.settle(np.asarray(reference_algebra.contract(node.detail, *_arrays(node)), order="C")),
    SCAN: _scan,
    TOP: _top,
    CHECK: lambda node: node.settle(reference_indexing.check(node, *_arrays(node))),
    GATHER: lambda node: node.settle(reference_indexing.gather(node, *_arrays(node))),
    SCATTER: _scatter,
    LIBRARY: lambda node: node.settle(call_library(node, _arrays(node))),
}

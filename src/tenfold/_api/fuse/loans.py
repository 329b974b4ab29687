"""Nodes that read the user's memory, and taking it away from them before that memory can change."""

from __future__ import annotations

import gc
import weakref

import numpy as np

from tenfold._api import ports
from tenfold._api.devices import is_on_gpu
from tenfold._api.exports import anchor_of, anchored
from tenfold._base import buffers
from tenfold._base.dtypes import Array
from tenfold._graph import build
from tenfold._graph.node import Node
from tenfold._graph.slots import without_traced
from tenfold._graph.walk import held_elsewhere, pending_nodes
from tenfold._runtime.evaluation import data_of, evaluate, lock
from tenfold._runtime.holders import pending_roots

# Copying less than this is quicker than finding out who reads it.
_WORTH_A_SEARCH = 1 << 16


def lend(array: Array) -> Node:
    """A node over a borrowable array. tenfold never writes there."""
    return build.adopt(anchored(array))


def recall(loans: list[Node]) -> None:
    """Make whatever still uses these nodes independent of their present memory, and empty the list.

    Reference counts say what is still used, so the list should hold the caller's only references to them.
    """
    with lock:
        ports.close_borrowers()
        large = list(held_elsewhere(loans))
        is_any_held, large = bool(large), [node for node in large if node.nbytes >= _WORTH_A_SEARCH]
        try:
            if large:
                _evaluate_small_readers(large)
        finally:
            _copy_survivors(loans, is_any_held)


def _evaluate_small_readers(loans: list[Node]) -> None:
    """`losses.append(x.sum())` is cheaper to finish than to keep a copy of `x` for."""
    oldest, budget = min([node.serial for node in loans]), sum([node.nbytes for node in loans])
    roots = [node for node in pending_roots() if node.serial > oldest]
    readers = set(loans)
    loans.clear()
    for node in pending_nodes(roots):
        if not readers.isdisjoint(node.inputs):
            readers.add(node)
    roots = list(without_traced([node for node in roots if node in readers]))
    readers.clear()
    if roots and sum([node.nbytes for node in roots]) < budget:
        evaluate(roots)
        for node in roots:
            if not is_on_gpu(node) and not buffers.owns_memory(data_of(node)):
                node.data = _copy(data_of(node))


def _copy_survivors(loans: list[Node], is_any_held: bool) -> None:
    loans[:] = [node for node in loans if not is_on_gpu(node)]
    lent = [weakref.ref(node.data) for node in loans if anchor_of(data_of(node)) is node.data]
    for node in held_elsewhere(loans) if is_any_held else ():
        node.data = _copy(data_of(node))
    loans.clear()
    # A view that was evaluated is a NumPy view of the memory, and has forgotten its input. Few outlive a call, so
    # they are not tracked; the collector can list them, the youngest first.
    for generation in range(3):
        anchors = [anchor for reference in lent if (anchor := reference()) is not None]
        if not anchors:
            return
        _copy_views(gc.get_objects(generation), {id(anchor) for anchor in anchors})
        anchors.clear()


def _copy_views(objects: list[object], anchors: set[int]) -> None:
    for node in objects:
        if type(node) is Node and type(node.data) is np.ndarray and id(anchor_of(node.data)) in anchors:
            node.data = _copy(node.data)


def _copy(array: Array) -> Array:
    if array.size > 1 and 0 in array.strides:
        distinct = array[tuple([slice(None if stride else 1) for stride in array.strides])]
        return np.broadcast_to(buffers.copy_of(distinct, array.dtype), array.shape)
    return buffers.copy_of(array, array.dtype)

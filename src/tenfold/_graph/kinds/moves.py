"""The kinds of node that move elements without changing them: views, concats and updates."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tenfold._base import buffers
from tenfold._base.dtypes import INT64, Array
from tenfold._graph import orders
from tenfold._graph.kinds.leaves import INPUT
from tenfold._graph.kinds.maps import strides_like_inputs
from tenfold._graph.layout import Layout, view_of
from tenfold._graph.node import TINY, Kind, Node, new_node

_aliases: list[Node] = []  # views that were settled on the user's memory, which the user may change


def _view(node: Node[Layout]) -> Array:
    base: Any = node.inputs[0].data
    result = view_of(base, node.detail)
    # A small part is cheaper to copy than to keep the whole alive for, and `zeros` has memory as in NumPy.
    is_copied = 8 * node.size <= base.size or not base.shape
    if not is_copied and not base.flags.writeable:  # the memory is the user's
        is_copied = node.size <= TINY
        _aliases.extend([node] * (not is_copied))
    return buffers.copy_of(result, node.dtype) if is_copied else result


def end_aliases() -> None:
    """After an evaluation, copy each view of the user's memory that has outlived its readers."""
    while _aliases:
        holder = _reader(_aliases.pop())
        if _references_to_base(holder) > _ONLY_READER:
            holder.inputs[0].data = buffers.copy_of(holder.operands()[0], holder.inputs[0].dtype)


def _view_strides(node: Node[Layout]) -> orders.Strides | None:
    (base,) = node.inputs
    return orders.of_view(node.detail, base.shape, base.strides) if base.strides else None


def _references_to_base(node: Node) -> int:
    return sys.getrefcount(node.inputs[0])


def _reader(*inputs: Node) -> Node:
    return new_node(INPUT, None, inputs, (), 1, INT64, None)


_ONLY_READER = _references_to_base(_reader(_reader()))  # measured, since interpreters count temporaries differently


def memory_to_change(node: Node) -> Array:
    """The first input's own memory if nothing else can see it, and otherwise a copy."""
    in_place = _references_to_base(node) == _ONLY_READER and buffers.is_sole_owner(node.inputs[0])
    base: Array = node.operands()[0]
    return base if in_place else buffers.copy_of(base, node.dtype)


def _update(node: Node[Layout]) -> Array:
    base = memory_to_change(node)
    # Safe to interrupt: the value shares no memory with the base, so writing it again gives the same result.
    view_of(base, node.detail)[...] = node.inputs[1].data
    return base


# The layout is over the input's row-major positions. Only a view of a single number costs NumPy anything.
VIEW: Kind[Layout] = Kind(
    "view", lambda node: 0 if node.inputs[0].shape else node.size, _view, strides=_view_strides, fuses=True
)
# The detail is the axis along which the inputs are joined.
CONCAT: Kind[int] = Kind(
    "concat",
    lambda node: node.size,
    lambda node: np.concatenate(node.operands(), node.detail, np.empty(node.shape, node.dtype)),
    strides=lambda node: strides_like_inputs(node, node.detail),
    fuses=True,
)
# The first input, with the layout's region replaced by the second input, which broadcasts.
UPDATE: Kind[Layout] = Kind("update", lambda node: node.detail.size, _update, writes_in_place=True)

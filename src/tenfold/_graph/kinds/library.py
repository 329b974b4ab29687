"""The kind of node that has no kernel. NumPy runs it, as a step of a plan."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tenfold._base.dtypes import Array, Shape
from tenfold._graph.node import Kind, Node


class LibraryCall(NamedTuple):
    name: str
    function: Callable[..., Any]
    independent_axes: Shape = ()  # a slice of the operands along these gives that slice of the result
    is_native: bool = False  # the function is tenfold's own, and counts its launches itself


def _reference(node: Node[LibraryCall]) -> Array:
    result = np.asarray(node.detail.function(*(operands := node.operands())))
    assert (result.shape, result.dtype) == (node.shape, node.dtype), f"{node.detail.name} broke its promised type"
    if result.flags.carray and not any(np.may_share_memory(result, operand) for operand in operands):
        return result
    return result.copy()


# Its effort is nothing, since a plan would not run it any faster.
LIBRARY: Kind[LibraryCall] = Kind("library", lambda node: 0, _reference, label=lambda call: call.name, is_costly=True)

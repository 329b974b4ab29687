"""Printing tensors. Only the corners are computed of a large tensor that is not in memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array
from tenfold._graph import build
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import row_major, subscript
from tenfold._graph.node import Node
from tenfold._graph.stored import alive, stored_of
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.evaluation import data_of
from tenfold._runtime.sharding import is_past_memory
from tenfold._tensor.tensor import LARGEST_INCIDENTAL, Tensor

_Printed = type("Tensor", (np.ndarray,), {})  # NumPy prints a subclass under its own name


def _corners(node: Node, edge: int) -> Array:
    """What NumPy shows of a large array, with one more slice for it to leave out."""
    for axis, extent in enumerate(node.shape):
        if extent > 2 * edge + 1:
            keys = [(*[slice(None)] * axis, end) for end in (slice(edge + 1), slice(extent - edge, None))]
            node = build.concat([build.view(node, subscript(row_major(node.shape), key)) for key in keys], axis)
    return data_of(node)


def _stays_pending(tensor: Tensor) -> bool:
    base = tensor._base_node
    if base.data is not None or tensor.size <= np.get_printoptions()["threshold"]:
        return False
    reads_file = alive and base.nbytes > LARGEST_INCIDENTAL and any(map(stored_of, pending_nodes([base])))
    return bool(reads_file) or is_past_memory(base)


def text(tensor: Tensor, form: Callable[[Any], str]) -> str:
    """The tensor as NumPy would print it. `form` is `str` or `repr`."""
    tensor = tensor._for_show()
    if tensor._base_node.kind is TILED and tensor.nbytes > LARGEST_INCIDENTAL:
        return f"Tensor(shape={tensor.shape}, dtype={tensor.dtype}; {tensor.physical!r})"
    if tensor._base_node.kind is TILED or not _stays_pending(tensor):
        return form(tensor._array().view(_Printed))
    corners = _corners(tensor._read(), np.get_printoptions()["edgeitems"])
    with np.printoptions(threshold=0):
        return form(corners.view(_Printed)).replace(f"shape={corners.shape}", f"shape={tensor.shape}")

"""What every format does alike with the values that it reads and writes."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tenfold._base import buffers, dtypes
from tenfold._base.dtypes import Array, DType
from tenfold._base.errors import DTypeError, FileError, FormatError
from tenfold._graph import build
from tenfold._graph.kinds import VIEW
from tenfold._graph.layout import row_major
from tenfold._graph.node import Node
from tenfold._graph.recording import record
from tenfold._graph.stored import Stored, Unread
from tenfold._runtime.evaluation import data_of, evaluate, evaluate_into
from tenfold._tensor.operands import as_node, starts_with_tensor, to_ndarray
from tenfold._tensor.tensor import Tensor, wrap_array


def checked_dtype(name: str, dtype: DType) -> DType:
    if dtype.hasobject and dtype.kind != "T":  # NumPy counts text of any length as objects
        raise FormatError(f"{name} holds pickled Python objects, which are never loaded")
    if not dtypes.is_supported(dtype):
        raise DTypeError(f"{name} holds {dtype}, but tensors hold only booleans and numbers")
    return dtypes.supported(dtype)


def node_of(file: Unread) -> Node:
    """A pending node that reads an array from its file."""
    if 0 in file.shape:
        return build.adopt(np.empty(file.shape, file.dtype))
    return build.library(f"read {file.name}", file, (), file.shape, file.dtype)


def node_to_save(name: str, x: Any, refused: Collection[str]) -> Node:
    """The node for one tensor or array. `refused` names the dtypes that the format lacks.

    An ndarray is borrowed, since it is written before the caller goes on.
    """
    if isinstance(x, Mapping):
        raise DTypeError(f"{name} holds one tensor. Save a mapping as .zarr, .h5, .nc, .npz or .safetensors.")
    node = as_node(x) if type(x) is Tensor or starts_with_tensor(x) else build.borrow(to_ndarray(x))
    if node.dtype.name in refused:
        raise DTypeError(f"{name} cannot hold {node.dtype}. Convert it with astype, or use another format.")
    return node


def nodes_to_save(name: str, x: Any, refused: Collection[str]) -> dict[str, Node]:
    """The nodes of a mapping, by name. A lone tensor gets the name that NumPy would give it."""
    members = x if isinstance(x, Mapping) else {"arr_0": x}
    for key in members:
        if type(key) is not str or "\0" in key:
            raise DTypeError(f"the names in {name} must be text, unlike {key!r}")
    return {key: node_to_save(name, value, refused) for key, value in members.items()}


def _fresh(node: Node) -> Node:
    """A new node with the same value. Computing it leaves the user's tensor pending, and so holding no memory."""
    from tenfold._structure.reading import dense

    node = dense(node, None)
    return record(VIEW, row_major(node.shape), (node,), node.shape, node.size, node.dtype, node.source)


def array_of(node: Node) -> Array:
    is_at_hand = node.data is not None or not node.size
    return np.asarray(data_of(node if is_at_hand else _fresh(node)), order="C")


def arrays_of(nodes: Sequence[Node]) -> list[Array]:
    """New arrays with the nodes' values, from one plan. The nodes stay pending."""
    buffers.require(sum([node.nbytes for node in nodes]))
    tensors = [wrap_array(_fresh(node)) for node in nodes]
    evaluate([tensor._base_node for tensor in tensors])
    return [np.array(tensors.pop(0)) for _ in nodes]


def require_space(name: str, draft: str, nbytes: int) -> None:
    if nbytes > (free := shutil.disk_usage(os.path.dirname(draft)).free):
        raise FileError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)} ({nbytes:,} bytes wanted, {free:,} free)", name)


def write(nodes: Sequence[Node], targets: Sequence[Stored]) -> None:
    """Compute each node into its target, all in one plan."""
    filled = {}
    for node, target in zip(nodes, targets, strict=True):
        if node.size:
            filled[_fresh(node if node.place.accelerator is None else build.borrow(data_of(node)))] = target
        else:
            target.prepare(tuple([max(extent, 1) for extent in node.shape]))
    if filled:
        evaluate_into(list(filled), list(filled.values()))

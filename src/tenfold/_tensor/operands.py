"""Turning whatever users pass for an array into a node or a tensor."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array, DType
from tenfold._base.errors import DTypeError
from tenfold._graph import build
from tenfold._graph.elementwise import Operand
from tenfold._graph.node import Node
from tenfold._graph.slots import is_traced
from tenfold._runtime.liveness import note_capture
from tenfold._tensor.arguments import translated
from tenfold._tensor.tensor import Tensor, wrap_array

PYTHON_NUMBERS = frozenset((bool, int, float, complex))


def refuse_masked(value: Any) -> None:
    # NumPy imports its masked arrays only on request, and until then there can be none.
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise DTypeError("tensors cannot hold masked arrays, as the mask would be lost. Pass array.filled(value).")


def is_scipy_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def to_ndarray(value: Any, dtype: DType | None = None) -> Array:
    """Anything array-like, without a copy if it is an array. Only other things are converted to the dtype."""
    if type(value) is np.ndarray:
        return value
    refuse_masked(value)
    with translated(f"converting a {type(value).__name__} to a tensor"):
        return np.asarray(value, None if isinstance(value, np.ndarray) else dtype)


def capture(array: Array, dtype: DType | None = None) -> Node:
    """A node of an ndarray's present value. The copy's size is reported to the runtime."""
    node = build.capture(array, dtype)
    note_capture(node.nbytes)
    return node


def operand(value: Any) -> Operand:
    """Anything array-like as it is now. Python numbers stay as they are, since they promote weakly."""
    if type(value) is Tensor:
        return value._node or value._cell.read(value._layout)
    if type(value) in PYTHON_NUMBERS:
        return value  # type: ignore[no-any-return]
    return as_node(value)


def as_node(value: Any) -> Node:
    """Anything array-like as it is now."""
    if type(value) is Tensor:
        return value._node or value._cell.read(value._layout)
    if isinstance(value, np.generic):
        return build.literal(value.item(), dtypes.supported(value.dtype))
    if starts_with_tensor(value):
        return Tensor._stack(value)._read()
    return capture(to_ndarray(value))


def as_tensor(value: Any) -> Tensor:
    return value if type(value) is Tensor else wrap_array(as_node(value))


def are_traced(values: Iterable[Any]) -> bool:
    """Whether any is a tensor that depends on a slot, and so cannot be computed now."""
    return any([type(value) is Tensor and is_traced(value._base_node) for value in values])


def starts_with_tensor(nested: Any) -> bool:
    """Whether the value is a tensor, or nested lists or tuples whose first item is one."""
    for _ in range(64):  # a list may contain itself
        if isinstance(nested, (list, tuple)) and nested:
            nested = nested[0]
        else:
            break
    return type(nested) is Tensor

"""NumPy steps: calls that have no kernel, recorded lazily because their result's shape and dtype need no data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errstate import quiet_context
from tenfold._graph import build, orders
from tenfold._tensor.arguments import translated
from tenfold._tensor.operands import are_traced, as_node, starts_with_tensor, to_ndarray
from tenfold._tensor.tensor import Tensor, wrap

# A step stores its operands and its result whenever it runs, so running it at once moves no more bytes than running
# it later, and saves copying an ndarray. Below this size the copy costs less than starting an evaluation.
SMALLEST_USED_AT_ONCE = 1 << 16


def arraylike(value: Any) -> Tensor | Array:
    """The value as a tensor or an ndarray of a supported dtype. An ndarray is not copied."""
    if type(value) is Tensor:
        return value
    if starts_with_tensor(value):
        return wrap(as_node(value))
    array = to_ndarray(value)
    dtypes.supported(array.dtype)
    return array


def result_dtype(name: str, function: Callable[..., Any], operands: Sequence[Any]) -> DType:
    """Try the call on operands of one zero each, which also has NumPy check the other arguments."""
    samples = [
        np.zeros([min(extent, 1) for extent in x.shape], dtypes.supported(x.dtype)) for x in map(arraylike, operands)
    ]
    with translated(name):
        return dtypes.supported(quiet_context().run(function, *samples).dtype)


def record(
    name: str,
    function: Callable[..., Any],
    operands: Sequence[Any],
    shape: Shape,
    dtype: DType | None = None,
    *,
    along: Sequence[int] | None = None,
    is_elementwise: bool = False,
    keeps_order: bool = True,
) -> Tensor:
    """A pending `function(*operands)`. The function must be pure, and hold nothing that the user can change.

    `along` names the only axes whose elements the function combines, if the operands have the result's rank. The step
    can then be cut into shards along the other axes. `keeps_order` says that NumPy then gives its result the operand's
    order in memory.
    """
    arrays = [arraylike(x) for x in operands]
    dtype = result_dtype(name, function, arrays) if dtype is None else dtype
    borrowed = [isinstance(x, np.ndarray) and x.nbytes >= SMALLEST_USED_AT_ONCE for x in arrays]
    if any(borrowed) and are_traced(arrays):
        borrowed = [False] * len(arrays)
    inputs = [build.borrow(x) if borrows else as_node(x) for x, borrows in zip(arrays, borrowed, strict=True)]  # type: ignore[arg-type]
    along = () if is_elementwise else along
    independent = () if along is None else tuple([axis for axis in range(len(shape)) if axis not in along])
    node = build.library(name, function, inputs, shape, dtype, independent)
    keeps_order = is_elementwise or (along is not None and keeps_order and not name.startswith("arg"))
    if keeps_order and any([each.strides for each in inputs]):
        models = [(each.shape if is_elementwise else shape, each.strides) for each in inputs]
        node.strides = orders.of_result(shape, tuple(models if is_elementwise else models[:1]))
    del inputs, arrays
    result = wrap(node)
    return result.materialize() if any(borrowed) else result

"""The order in memory that NumPy gives to the axes of a new array. NumPy is asked, on tiny arrays of the same order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfold._base.errstate import quiet_context
from tenfold._compiler.native.layout import REUSED_BYTES
from tenfold._graph.layout import is_row_major
from tenfold._graph.orders import memory_order
from tenfold._tensor.tensor import Tensor
from tenfold._tracing.errors import raising_warnings
from tenfold._tracing.values import Break, Raises, TracedArray, leaves, mapped

_EXTENT = 4  # the longest axis of a tiny array


def _strides(array: TracedArray) -> Sequence[int]:
    if array.real is not None:
        return array.real.value.strides  # type: ignore[no-any-return]
    return array.tensor.strides


def order_of(array: TracedArray) -> tuple[int, ...]:
    return memory_order(array.tensor.shape, _strides(array))


def is_in_c_order(array: TracedArray) -> bool:
    repeats = any(
        [extent > 1 and not stride for extent, stride in zip(array.tensor.shape, _strides(array), strict=True)]
    )
    return not repeats and order_of(array) == tuple(range(array.tensor.ndim))


def is_dense(array: TracedArray) -> bool:
    tensor = array.tensor
    return is_row_major(tensor.shape, tuple(_strides(array)), tensor.dtype)


def _miniature(value: Any) -> Any:
    """A tiny ndarray with the same dtype, order of axes, gaps and broadcasting. Other values are unchanged."""
    if not isinstance(value, TracedArray):
        return np.ones((), value.dtype)[()] if type(value) is Tensor else value
    if value.tensor._is_scalar:
        return value.tensor.dtype.type(value.tensor.dtype.kind not in "iu")
    tensor, strides, order = value.tensor, _strides(value), order_of(value)
    shape = [min(extent, _EXTENT) for extent in tensor.shape]
    reach, has_gaps = tensor.itemsize, False
    for axis in reversed(order):
        has_gaps |= tensor.shape[axis] > 1 and strides[axis] != reach
        reach *= tensor.shape[axis]
    stored = [shape[axis] + has_gaps if strides[axis] else 1 for axis in order]
    array: Any = np.full(stored, tensor.dtype.kind not in "iu", tensor.dtype).transpose(np.argsort(order))
    part = array[(*map(slice, shape), ...)]
    return part if list(part.shape) == shape else np.broadcast_to(part, shape)


def _in_miniature(item: Any) -> Any:
    """An index that suits a tiny array."""
    if type(item) is slice:
        return slice(None, None, item.step and np.sign(item.step))
    return 0 if type(item) is int or isinstance(item, np.integer) else item


def ask_numpy(function: Callable[..., Any], arguments: Any, keywords: Any, shapes: list[tuple[int, ...]]) -> list[Any]:
    """The order of axes of each result of a call. `shapes` are the real shapes of the results."""
    if is_subscript := function is operator.getitem:
        array, key = arguments
        arguments = array, tuple(map(_in_miniature, key)) if type(key) is tuple else key
    try:
        result = quiet_context().run(function, *mapped(_miniature, arguments), **mapped(_miniature, keywords))
    except Exception:
        result = ()
    results = list(result) if isinstance(result, tuple | list) else [result]
    moving = [[n > 1 for n in np.shape(x)] for x in results]
    if is_subscript and [*map(len, moving)] == [*map(len, shapes)]:  # a slice of one element has become a whole axis
        moving = [[does and n > 1 for does, n in zip(moving[0], shapes[0], strict=True)]]
    if moving != [[n > 1 for n in shape] for shape in shapes]:
        raise Break("the order of its result's axes is not known")
    return [memory_order(shape, x.strides) for x, shape in zip(results, shapes, strict=True)]


def require_same_classes(function: Callable[..., Any], arguments: Any, keywords: Any, results: list[Tensor]) -> None:
    """Check a call against NumPy, on tiny arrays.

    Tensors accept a few calls that NumPy refuses, and may give a 0-d array where NumPy gives a scalar, or the reverse.
    """
    try:
        with raising_warnings():
            found = quiet_context().run(function, *mapped(_miniature, arguments), **mapped(_miniature, keywords))
    except TypeError:
        raise Raises("it raises TypeError") from None
    except Exception:  # which may be for the tiny shapes alone
        return
    are_scalars = [isinstance(x, np.generic) for x in leaves(found) if isinstance(x, np.ndarray | np.generic)]
    if len(are_scalars) == len(results) and are_scalars != [getattr(x, "_is_scalar", False) for x in results]:
        raise Break("NumPy gives it a result of another class")


def reusable(temporaries: Sequence[tuple[Any, bool]], result: Tensor) -> list[tuple[TracedArray, bool]]:
    """The large temporaries that NumPy may compute an operator into, each with whether it surely has no name."""
    return [
        (each, is_nameless)
        for each, is_nameless in (temporaries if result.nbytes >= REUSED_BYTES else ())
        if isinstance(each, TracedArray)
        and (each.tensor.shape, each.tensor.dtype) == (result.shape, result.dtype)
        and (each.is_owner or (each.real is not None and getattr(each.real.value, "base", each) is None))
    ]


def after_reuse(temporaries: Sequence[tuple[Any, bool]], result: Tensor, usual: tuple[int, ...]) -> tuple[int, ...]:
    """The order of a result, which is a temporary's own if NumPy computes the result into that temporary."""
    candidates = reusable(temporaries, result)
    if candidates and candidates[0][1]:
        return order_of(candidates[0][0])
    if any([order_of(each) != usual for each, _ in candidates]):
        raise Break("the order of its result's axes depends on what else refers to an operand")
    return usual

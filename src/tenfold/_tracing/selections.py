"""`x[mask]` without compacting. It stays at the full size through element-wise work, until it is summed or put back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenfold._functions.maths import arithmetic
from tenfold._graph.node import Node
from tenfold._tensor.tensor import Tensor, wrap
from tenfold._tracing import arrays, costs, orders, reading
from tenfold._tracing.arrays import Call
from tenfold._tracing.state import Recorder
from tenfold._tracing.values import Break, MaskedValue, TracedArray

_DEEPEST = 12  # how far down two masks are compared
_DIVISIONS = ("divide", "floor_divide", "remainder", "fmod")
SUMS = {np.sum: "sum", np.mean: "mean"}


def is_mask_of(array: TracedArray, key: Any) -> bool:
    return (
        isinstance(key, TracedArray) and key.tensor.dtype.kind == "b" and key.tensor.shape == array.tensor.shape != ()
    )


def _is_same(a: Node, b: Node, depth: int = 0) -> bool:
    """Whether two nodes are the same computation on the same inputs."""
    if a is b or not a.inputs or depth > _DEEPEST:
        return a is b
    first, second = [(x.kind, x.detail, x.shape, x.dtype, len(x.inputs)) for x in (a, b)]
    return first == second and all([_is_same(*pair, depth + 1) for pair in zip(a.inputs, b.inputs, strict=True)])


def _as_array(r: Recorder, tensor: Tensor) -> TracedArray:
    return arrays.new_array(r, tensor._read(), tuple(range(tensor.ndim)), tensor._is_scalar)


def _record(r: Recorder, function: Any, *arguments: Any, **facts: Any) -> Any:
    return arrays.record(r, Call(function, arguments, may_be_computed=False, order="C", **facts))


def _has_axes(value: Any) -> bool:
    return isinstance(value, MaskedValue) or (isinstance(value, TracedArray) and bool(value.tensor.ndim))


def _without_errors(r: Recorder, call: Call, count: int, mask: TracedArray) -> Call:
    """The call with a harmless number in its first `count` operands wherever the mask is false.

    NaN is harmless to all operations, but kernels watch for errors more slowly once they have met one. So 1 is used
    where it is safe.
    """
    operands, spent = call.arguments[:count], r.numpy_seconds
    divisor = operands[-1] if call.operation in _DIVISIONS and not _has_axes(operands[-1]) else 1
    is_safe = call.operation not in (None, "arctanh", "ldexp") and type(divisor) in (int, float) and abs(divisor) > 1e-4

    def filled(value: Any) -> Any:
        if not _has_axes(value):
            return value
        value = _as_array(r, value.values) if isinstance(value, MaskedValue) else value
        filler = value.tensor.dtype.type(1 if is_safe or value.tensor.dtype.kind not in "fc" else math.nan)
        return _record(r, arithmetic.where, mask, value, filler, is_exact=True)

    arguments = [*map(filled, operands), *call.arguments[count:]]
    r.numpy_seconds = spent
    if not is_safe and not any([_has_axes(x) and x.tensor.dtype.kind in "fc" for x in arguments[:count]]):
        r.may_need_numpy, call = True, call._replace(operation=None)
    return call._replace(arguments=arguments)


def select(r: Recorder, array: TracedArray, mask: TracedArray) -> MaskedValue:
    r.numpy_seconds += costs.SELECTING * array.tensor.size
    r.large_operations += array.tensor.size >= r.rules.large
    reading.touch(r, array)
    reading.touch(r, mask)
    is_dense = all([orders.is_dense(each) for each in (array, mask)])
    operands = tuple([(each, arrays.memory_node(each)) for each in (array, mask)])
    return MaskedValue(wrap(array.tensor._read()), mask.tensor._read(), operands * is_dense)


def apply(r: Recorder, call: Call) -> MaskedValue:
    """Record an element-wise call on selections that share one mask."""
    selections = [each for each in call.arguments if isinstance(each, MaskedValue)]
    are_numbers = all([not each.tensor.ndim for each in call.arguments if isinstance(each, TracedArray)])
    if call.keywords or not are_numbers or not all([_is_same(each.mask, selections[0].mask) for each in selections]):
        raise reading.needs_value(r)
    is_in_place = call.target is not None
    if (is_in_place and (call.target is not selections[0] or type(call.function) is np.ufunc)) or getattr(
        call.function, "nout", 1
    ) > 1:
        raise reading.needs_value(r)
    call = _without_errors(r, call, len(call.arguments), _as_array(r, wrap(selections[0].mask)))
    result = arrays.record(r, call._replace(may_be_computed=False, order="C", target=None))
    if is_in_place:
        selections[0].values, selections[0].operands = wrap(result.tensor._read()), ()
        return selections[0]
    return MaskedValue(result.tensor, selections[0].mask)


def masked(r: Recorder, call: Call) -> Call:
    """Adapt a call of a ufunc with `where=`, so that the elements that it leaves out report no errors."""
    mask, count = call.keywords["where"], call.function.nin  # type: ignore[attr-defined]
    is_simple = (
        call.keywords.keys() <= {"where", "out"} and isinstance(mask, TracedArray) and mask.tensor.dtype.kind == "b"
    )
    if call.target is None:
        raise Break("`where=` with no `out=` leaves elements unset")
    if is_simple and any(map(_has_axes, call.arguments[:count])):
        return _without_errors(r, call, count, mask)
    r.may_need_numpy = True
    return call._replace(operation=None)


def total(r: Recorder, name: str, selection: MaskedValue) -> Any:
    """Record the sum or the mean of a selection."""

    def reduce(values: Tensor, mask: Tensor) -> Any:
        kept = arithmetic.where(mask, values, values.dtype.type(0))
        if name == "sum":
            return kept.sum()
        mean = kept.mean()
        return (kept.sum(dtype=np.result_type(mean.dtype, np.float32)) / mask.sum()).astype(mean.dtype)

    r.may_need_numpy |= name == "mean"  # NumPy has a warning of its own for the mean of nothing
    operands = _as_array(r, selection.values), _as_array(r, wrap(selection.mask))
    return _record(r, reduce, *operands, operation="reduce" if name == "sum" else None)


def put_back(r: Recorder, array: TracedArray, mask: Any, selection: MaskedValue) -> None:
    """Record `array[mask] = selection`, where the selection was made by the same mask."""
    is_fit = is_mask_of(array, mask) and _is_same(mask.tensor._read(), selection.mask)
    if not is_fit or not np.can_cast(selection.values.dtype, array.tensor.dtype, "same_kind"):
        raise reading.needs_value(r)

    def put(target: Tensor, where: Tensor, values: Tensor) -> None:
        kept = values if values.dtype == target.dtype else arithmetic.where(where, values, values.dtype.type(0))
        target[...] = arithmetic.where(where, kept.astype(target.dtype), target)

    r.numpy_seconds += costs.SELECTING * array.tensor.size
    _record(r, put, array, mask, _as_array(r, selection.values), operation="cast", is_exact=True)

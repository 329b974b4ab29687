"""`x[mask]` without compacting. It stays at the full size through element-wise work, until it is summed or put back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenfold._api import arithmetic
from tenfold._api.recording import arrays, costs, orders, reading
from tenfold._api.recording.arrays import Call
from tenfold._api.recording.state import Recorder
from tenfold._api.recording.values import Array, Selection
from tenfold._api.tensor import Tensor, wrap
from tenfold._graph.node import Node

_DEEPEST = 12
SUMS = {np.sum: "sum", np.mean: "mean"}


def is_mask_of(array: Array, key: Any) -> bool:
    return isinstance(key, Array) and key.tensor.dtype.kind == "b" and key.tensor.shape == array.tensor.shape != ()


def _is_same(a: Node, b: Node, depth: int = 0) -> bool:
    if a is b or not a.inputs or depth > _DEEPEST:
        return a is b
    is_alike = (a.kind, a.detail, a.shape, a.dtype, len(a.inputs)) == (
        b.kind,
        b.detail,
        b.shape,
        b.dtype,
        len(b.inputs),
    )
    return is_alike and all([_is_same(*pair, depth + 1) for pair in zip(a.inputs, b.inputs, strict=True)])


def _as_array(r: Recorder, tensor: Tensor) -> Array:
    return arrays.new_array(r, tensor._read(), tuple(range(tensor.ndim)), tensor._is_scalar)


def _record(r: Recorder, function: Any, *arguments: Any, **facts: Any) -> Any:
    return arrays.record(r, Call(function, arguments, may_be_computed=False, order="C", **facts))


def _filled(r: Recorder, values: Array, mask: Array) -> Array:
    """The other elements become NaN, which no operation reports as an error. Integers have no such value."""
    dtype, spent = values.tensor.dtype, r.numpy_seconds
    filler = dtype.type(math.nan if dtype.kind in "fc" else 1)
    filled: Array = _record(r, arithmetic.where, mask, values, filler, is_exact=True)
    r.numpy_seconds = spent
    return filled


def select(r: Recorder, array: Array, mask: Array) -> Selection:
    r.numpy_seconds += costs.SELECTING * array.tensor.size
    r.large_operations += array.tensor.size >= r.rules.large
    reading.touch(r, array)
    reading.touch(r, mask)
    is_dense = all([orders.is_dense(each) for each in (array, mask)])
    operands = tuple([(each, arrays.memory_node(each)) for each in (array, mask)])
    return Selection(wrap(array.tensor._read()), mask.tensor._read(), operands * is_dense)


def apply(r: Recorder, call: Call) -> Selection:
    selections = [each for each in call.arguments if isinstance(each, Selection)]
    are_numbers = all([not each.tensor.ndim for each in call.arguments if isinstance(each, Array)])
    if call.keywords or not are_numbers or not all([_is_same(each.mask, selections[0].mask) for each in selections]):
        raise reading.needs_value(r)
    is_in_place = call.target is not None
    if (is_in_place and (call.target is not selections[0] or type(call.function) is np.ufunc)) or getattr(
        call.function, "nout", 1
    ) > 1:
        raise reading.needs_value(r)
    if any([each.values.dtype.kind not in "fc" for each in selections]):
        r.may_need_numpy, call = True, call._replace(operation=None)
    mask = _as_array(r, wrap(selections[0].mask))
    given = [_filled(r, _as_array(r, x.values), mask) if isinstance(x, Selection) else x for x in call.arguments]
    result = arrays.record(r, call._replace(arguments=given, may_be_computed=False, order="C", target=None))
    if is_in_place:
        selections[0].values, selections[0].operands = wrap(result.tensor._read()), ()
        return selections[0]
    return Selection(result.tensor, selections[0].mask)


def masked(r: Recorder, call: Call) -> Call:
    """A ufunc with `where=`. One operand gets NaN in the places that are left out, so that they have no errors."""
    mask, operands = call.keywords["where"], call.arguments[: call.function.nin]  # type: ignore[attr-defined]
    found = [at for at, x in enumerate(operands) if isinstance(x, Array) and x.tensor.dtype.kind in "fc"]
    is_simple = call.keywords.keys() <= {"where", "out"} and isinstance(mask, Array) and mask.tensor.dtype.kind == "b"
    if not found or not is_simple or call.target is None:
        r.may_need_numpy = True
        return call._replace(operation=None)
    arguments = [*call.arguments]
    arguments[found[0]] = _filled(r, arguments[found[0]], mask)
    return call._replace(arguments=arguments)


def total(r: Recorder, name: str, selection: Selection) -> Any:
    def reduce(values: Tensor, mask: Tensor) -> Any:
        kept = arithmetic.where(mask, values, values.dtype.type(0))
        if name == "sum":
            return kept.sum()
        mean = kept.mean()
        return (kept.sum(dtype=np.result_type(mean.dtype, np.float32)) / mask.sum()).astype(mean.dtype)

    r.may_need_numpy |= name == "mean"  # which has a warning of its own if nothing is selected
    operands = _as_array(r, selection.values), _as_array(r, wrap(selection.mask))
    return _record(r, reduce, *operands, operation="reduce" if name == "sum" else None)


def put_back(r: Recorder, array: Array, mask: Any, selection: Selection) -> None:
    is_fit = is_mask_of(array, mask) and _is_same(mask.tensor._read(), selection.mask)
    if not is_fit or not np.can_cast(selection.values.dtype, array.tensor.dtype, "same_kind"):
        raise reading.needs_value(r)

    def put(target: Tensor, where: Tensor, values: Tensor) -> None:
        kept = values if values.dtype == target.dtype else arithmetic.where(where, values, values.dtype.type(0))
        target[...] = arithmetic.where(where, kept.astype(target.dtype), target)

    r.numpy_seconds += costs.SELECTING * array.tensor.size
    _record(r, put, array, mask, _as_array(r, selection.values), operation="cast", is_exact=True)

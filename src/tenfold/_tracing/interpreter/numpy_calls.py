"""What is known of NumPy's operators, functions and methods, and of tenfold's own functions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy._core import umath

from tenfold._functions.dispatch import constructors
from tenfold._functions.registry import IMPLEMENTATIONS
from tenfold._tensor.tensor import Tensor
from tenfold._tracing import arrays, containers, reading, selections
from tenfold._tracing.arrays import Call
from tenfold._tracing.state import Recorder
from tenfold._tracing.values import (
    NUMBERS,
    Block,
    Break,
    Input,
    MaskedValue,
    Method,
    Ref,
    TracedArray,
    class_of,
    leaves,
)

# Each of these has NumPy's bits on real numbers.
_EXACT = frozenset(
    """add subtract multiply divide negative positive absolute fabs sqrt square reciprocal floor ceil trunc rint sign
    maximum minimum fmax fmin less less_equal greater greater_equal equal not_equal isnan isinf isfinite copysign
    logical_and logical_or logical_xor logical_not roll where copy concatenate stack hstack vstack column_stack max min
    amax amin argmax argmin any all astype clip zeros ones empty full zeros_like ones_like empty_like full_like array
    asarray ascontiguousarray reshape ravel flatten fill tile repeat take triu tril diff meshgrid count_nonzero copyto
    outer""".split()  # noqa: SIM905
)
# The name that NumPy's warnings give to each of these functions.
_OPERATIONS = {
    **dict.fromkeys(("sum", "prod", "mean"), "reduce"),
    **dict.fromkeys(("cumsum", "cumprod"), "accumulate"),
    **{"dot": "dot", "matmul": "matmul", "astype": "cast", "outer": "multiply", "diff": "subtract"},
}
_SHORT_POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal"}  # the ufuncs that `**` calls for these exponents
_IN_C_ORDER = frozenset("reshape ravel flatten repeat outer take meshgrid triu tril".split())  # noqa: SIM905
_WARNS_OF_NANS = frozenset(("nanmax", "nanmin", "nanmean", "nanvar", "nanstd"))
# These functions never give a memory map, even if they are given one.
_DROP_SUBCLASSES = frozenset(("sum", "mean", "prod", "max", "min", "any", "all", "var", "std", "where", "asarray"))
_MAY_OVERFLOW = frozenset(("add", "subtract", "multiply", "negative", "absolute"))  # on NumPy's integer scalars
_NOT_RECORDED = frozenset(("asfortranarray", "require", "broadcast_arrays"))  # they are about the flags of arrays
_METADATA = frozenset(("shape", "ndim", "size", "dtype", "itemsize", "nbytes"))
_VIEWS = frozenset(("T", "mT", "real", "imag"))
_METHODS = frozenset(
    """all any argmax argmin astype clip conj conjugate copy cumprod cumsum diagonal dot fill flatten max mean min prod
    ravel repeat reshape round squeeze std sum swapaxes take trace transpose var argsort sort searchsorted""".split()  # noqa: SIM905
)
_FILLED = (np.zeros, np.ones, np.empty)  # if such an array is never written, the commit script has NumPy make it
# Functions that tensors lack, and that the script may call itself.
_SMALL = (np.hanning, np.hamming, np.blackman, np.fft.fftfreq, np.fft.rfftfreq, np.isscalar)


def is_numpys(function: Any) -> bool:
    if type(function) is np.ufunc:
        return getattr(umath, function.__name__, None) is function or function in (np.matmul, np.vecdot)
    is_listed = id(function) in constructors.BY_ID or any([function is each for each in _SMALL])
    return is_listed or (type(function) is type(np.sum) and function.__module__.startswith("numpy"))


def _size(values: Sequence[Any]) -> int:
    try:
        return math.prod(np.broadcast_shapes(*[x.tensor.shape for x in values if isinstance(x, TracedArray)]))
    except ValueError:
        return 0


def elementwise(r: Recorder, call: Call, form: str | None = None) -> Any:
    """Record an element-wise call: on selections, in the script if it is small, or else in the graph."""
    values = [*call.arguments, *call.keywords.values()]
    if any([isinstance(each, MaskedValue) for each in leaves(values)]):
        return selections.apply(r, call)
    has_arrays = any([isinstance(each, TracedArray) for each in leaves(values)])
    if not has_arrays or (call.target is None and 0 < _size(values) < r.rules.large and reading.is_small(r, values)):
        return reading.compute(r, call.function, call.arguments, call.keywords, form)
    return arrays.record(r, selections.masked(r, call) if "where" in call.keywords else call)


def _elementwise_call(r: Recorder, function: Any, name: str, operands: list[Any], keywords: dict[str, Any]) -> Call:
    operands = [reading.compute(r, np.asarray, [x]) if type(x) in (list, tuple) else x for x in operands]
    operation: str | None = name
    if name == "power" and len(operands) > 1 and class_of(operands[0]) in (np.ndarray, np.memmap, Tensor):
        if (
            isinstance(exponent := operands[1], Ref)
            and (exponent.is_varying or r.rules.is_skeleton)
            and not exponent.is_fixed
        ):
            operation, r.may_need_numpy = None, True  # the graph computes several powers, and chooses one
        elif class_of(exponent) in NUMBERS and not isinstance(exponent, TracedArray):
            operands[1] = reading.fix(r, exponent)
            operation = _SHORT_POWERS.get(operands[1], name) if type(function) is not np.ufunc else name
    is_scalar = NUMBERS.issuperset(map(class_of, operands)) and type(function) is not np.ufunc
    spelt = f"scalar {operation}" if is_scalar and operation else operation
    return Call(function, operands, keywords, spelt, is_exact=operation in _EXACT, is_elementwise=True)


def operate(r: Recorder, function: Any, name: str, operands: list[Any], form: str, temporaries: Sequence[Any]) -> Any:
    """Record an operator with at least one array as an operand. With no `form`, the operator is in place."""
    operands = containers.opened(r, operands)
    if any([x is None or class_of(x) is str for x in operands]):
        raise Break("it compares an array with something else")
    if name == "matmul":
        return arrays.record(r, Call(function, operands, {}, name))
    are_computed = any([isinstance(each, TracedArray) for each in operands]) and not r.rules.is_skeleton
    if are_computed and name in _MAY_OVERFLOW and all([issubclass(class_of(x), np.integer | int) for x in operands]):
        raise Break("NumPy's integer scalars warn if they overflow")
    call = _elementwise_call(r, function, name, operands, {})
    return elementwise(r, call._replace(temporaries=temporaries, target=None if form else operands[0]), form)


def call_function(r: Recorder, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    arguments, keywords = containers.opened(r, [arguments, keywords])
    name, found = function.__name__, leaves([arguments, keywords])
    if type(function) is np.ufunc and function.signature is None:
        targets = [x for x in leaves([arguments[function.nin :], keywords.get("out")]) if x is not None]
        call = _elementwise_call(r, function, name, arguments, keywords)
        return elementwise(r, call._replace(target=(*targets, None)[0]))
    if function in selections.SUMS and [type(x) for x in found] == [MaskedValue]:
        return selections.total(r, name, found[0])
    if any([isinstance(each, MaskedValue) for each in found]):
        raise reading.needs_value(r)
    has_arrays, maker = any([isinstance(each, TracedArray) for each in found]), constructors.BY_ID.get(id(function))
    if function is np.isscalar and has_arrays:
        return isinstance(arguments[0], TracedArray) and arguments[0].tensor._is_scalar
    is_converted = name in constructors.CONVERTING and not isinstance((*arguments, None)[0], TracedArray)
    if (maker is None and not has_arrays) or (is_converted and reading.is_small(r, found)):
        if function not in IMPLEMENTATIONS and maker is None and function not in _SMALL:
            raise Break(f"`{name}` is not recorded")
        return reading.compute(r, function, arguments, keywords)
    if maker is None and type(function) is not np.ufunc and function not in IMPLEMENTATIONS and not r.rules.is_skeleton:
        raise Break(f"NumPy has no quicker way to do `{name}`")
    result = _record(r, _named_call(function, name, arguments, keywords)._replace(on_tensors=maker))
    if function in _FILLED and isinstance(result.memory, Block):
        result.memory.constructor = result.tensor._base_node, reading.call_text(r, function, arguments, keywords)[0]
    return result


def _named_call(function: Any, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Call:
    return Call(
        function,
        arguments,
        keywords,
        _OPERATIONS.get(name),
        is_exact=name in _EXACT,
        is_elementwise=name in ("where", "clip", "fill"),
        may_be_computed=not name.startswith("nan"),  # they warn by value, which a script might do twice
        is_checked=True,
        order="C" if name in _IN_C_ORDER else "?" if name == "einsum" else "K",
    )


def _record(r: Recorder, call: Call) -> Any:
    """Record a named function or method, unless its result may differ from NumPy's in kind.

    For example, where an input has gaps, NumPy may give a view although the graph, which has no gaps, would copy.
    """
    first: Any = (*call.arguments, None)[0]
    name = call.function.__name__
    if name == "einsum" and len([x for x in call.arguments if isinstance(x, TracedArray)]) == 1:
        raise Break("`einsum` of one array may be a view")
    is_reshaped = name in ("reshape", "ravel") and isinstance(first, TracedArray) and isinstance(first.memory, Input)
    if is_reshaped and min(first.memory.value.strides, default=0) < 0:
        raise Break("it reshapes a reversed array")
    if name in _NOT_RECORDED or class_of(call.keywords.get("axis")) is bool:
        raise Break(f"this use of `{name}` is not recorded")
    if np.memmap in map(class_of, leaves(call.arguments)) and name not in _DROP_SUBCLASSES and not r.rules.is_skeleton:
        raise Break(f"`{name}` of a memory map may give another")
    r.may_need_numpy |= "where" in call.keywords  # the graph computes the elements that it leaves out too
    result = arrays.record(r, call._replace(operation=None) if "where" in call.keywords else call)
    if name in _WARNS_OF_NANS and result.tensor.dtype.kind in "fc":
        _leave_nans_to_numpy(r, result)
    return (
        first
        if name == "squeeze" and isinstance(first, TracedArray) and result.tensor.shape == first.tensor.shape
        else result
    )


def _leave_nans_to_numpy(r: Recorder, result: TracedArray) -> None:
    """Make a NaN in the result cause an error with no name, so that the trace declines and NumPy gives its warning."""
    r.may_need_numpy = True
    arrays.record(r, Call(lambda x: 1 / (x == x), [result], may_be_computed=False, order="C"))


@functools.cache
def _method(name: str) -> Any:
    def method(array: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return getattr(array, name)(*arguments, **keywords)

    method.__name__ = name
    return method


def call_method(r: Recorder, owner: Any, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Record a call of a method of an array, a number or a ufunc."""
    arguments, keywords = containers.opened(r, [arguments, keywords])
    if isinstance(owner, MaskedValue) and name in selections.SUMS.values() and not arguments and not keywords:
        return selections.total(r, name, owner)
    if any([isinstance(each, MaskedValue) for each in leaves([owner, arguments, keywords])]):
        raise reading.needs_value(r)
    if type(owner) is np.ufunc:
        if not is_numpys(owner) or not any([isinstance(each, TracedArray) for each in arguments]):
            raise Break(f"`{name}` of this ufunc is not recorded")
        operation = owner.__name__ if name == "outer" else name
        return arrays.record(r, Call(getattr(owner, name), arguments, keywords, operation, is_elementwise=name == "at"))
    if name in ("item", "tolist") or not isinstance(owner, TracedArray):
        if not reading.is_small(r, owner):
            raise reading.needs_value(r)
        return reading.compute(r, _method(name), [owner, *arguments], keywords)
    if name == "fill" and len(arguments) == 1 and class_of(arguments[0]) in NUMBERS:
        return arrays.set_item(r, owner, ..., arguments[0])
    call = _named_call(_method(name), name, [owner, *arguments], keywords)
    return _record(r, call._replace(order="C") if name == "copy" else call)


def attribute(r: Recorder, owner: TracedArray | MaskedValue, name: str) -> Any:
    if name in _METHODS or name in ("item", "tolist"):
        return Method(owner, name)
    if isinstance(owner, MaskedValue):
        raise reading.needs_value(r)
    if name in _METADATA:
        return getattr(owner.tensor, name)
    if (
        name not in _VIEWS
        or (name in ("T", "mT") and owner.tensor._is_scalar)
        or (name == "imag" and owner.tensor.dtype.kind != "c")
    ):
        raise Break(f"an array's `{name}` is not recorded")
    return arrays.record(r, Call(getattr, [owner, name], is_exact=True)) if name != "T" else _transposed(r, owner)


def _transposed(r: Recorder, array: TracedArray) -> Any:
    return arrays.record(r, Call(_method("transpose"), [array]))


def call_tenfold(r: Recorder, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    arguments, keywords = containers.opened(r, [arguments, keywords])
    if not r.rules.is_skeleton and not any([isinstance(each, TracedArray) for each in leaves([arguments, keywords])]):
        raise Break("it makes a tensor")
    name = function.__name__
    return arrays.record(r, Call(function, arguments, keywords, name, may_be_computed=False, order="C"))


def _indices(items: list[Any]) -> Any:
    return np.asarray(items) if {*map(type, items)} <= NUMBERS else None


def _key(r: Recorder, key: Any) -> Any:
    """A key with each list of indices made into an array. An outside list may be long, so it is converted whole."""

    def item(value: Any) -> Any:
        is_outside = class_of(value) is list and containers.is_untouched(r, value)
        if is_outside and (array := _indices(value.value)) is not None:
            value = reading.take(r, f"{r.script.constant(_indices)}({value.register})", array)
        value = containers.opened(r, value)
        return reading.compute(r, np.asarray, [value]) if type(value) is list and value else value

    key = containers.contents(r, key) if class_of(key) is tuple else key
    return tuple(map(item, key)) if type(key) is tuple else item(key)


def get_item(r: Recorder, owner: TracedArray | MaskedValue, key: Any) -> Any:
    key = _key(r, key)
    if isinstance(owner, MaskedValue) or any([isinstance(each, MaskedValue) for each in leaves(key)]):
        raise reading.needs_value(r)
    if selections.is_mask_of(owner, key) and not reading.is_small(r, [owner, key]):
        return selections.select(r, owner, key)
    return arrays.get_item(r, owner, key)


def set_item(r: Recorder, owner: TracedArray | MaskedValue, key: Any, value: Any) -> None:
    key, value = _key(r, key), containers.opened(r, value)
    if isinstance(owner, MaskedValue) or any([isinstance(each, MaskedValue) for each in leaves(key)]):
        raise reading.needs_value(r)
    if isinstance(value, MaskedValue):
        return selections.put_back(r, owner, key, value)
    return arrays.set_item(r, owner, key, value)


def absolute(r: Recorder, value: Any) -> Any:
    return operate(r, operator.abs, "absolute", [value], "abs({})", ())

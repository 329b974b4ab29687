"""Element-wise functions."""

from __future__ import annotations

import builtins
import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tenfold._base.devices import resolve
from tenfold._base.dtypes import Array, DType
from tenfold._base.errors import ArgumentError, DTypeError, ScalarOverflowError, TraceError
from tenfold._base.source import LIBRARIES, Source, caller
from tenfold._functions.registry import implements
from tenfold._graph import build, elementwise
from tenfold._graph.elementwise import Operand, apply, binary, cast, unary
from tenfold._graph.node import Node
from tenfold._graph.operations import CLIP_UFUNC, OPERATIONS, Operation
from tenfold._graph.places import holds
from tenfold._graph.reductions import reduce
from tenfold._graph.slots import is_traced
from tenfold._tensor.arguments import checked_dtype, integer, translated
from tenfold._tensor.operands import PYTHON_NUMBERS, as_node, as_tensor, operand
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor, in_asked_order, wrap, wrap_array, wrap_like


class UnaryFunction(Protocol):
    def __call__(self, x: Any, /, **keywords: Any) -> Tensor: ...


class BinaryFunction(Protocol):
    def __call__(self, x1: Any, x2: Any, /, **keywords: Any) -> Tensor: ...


UFUNCS: dict[Any, Callable[..., Any]] = {}  # each of NumPy's ufuncs that is recorded without a NumPy step
UNARY: dict[Any, Operation] = {}  # the operation of each such ufunc that takes one operand


def _published(name: str, function: Any) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each element, with NumPy's broadcasting, promotion and keywords."
    if hasattr(np, name):
        UFUNCS[getattr(np, name)] = function
    return function


def _with_keywords(name: str, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Tensor:
    if not hasattr(np, name):
        if list(keywords) != ["out"]:
            raise TypeError(f"{name} takes no keyword but out, and was given {', '.join(keywords)}")
        made = wrap(apply(OPERATIONS[name], list(map(as_node, inputs))))
        if (out := keywords["out"]) is not None:
            np.copyto(out, made)
        return made if out is None else out
    with translated(name):
        result: Tensor = getattr(np, name)(
            *[x if type(x) in PYTHON_NUMBERS else as_tensor(x) for x in inputs], **keywords
        )
    return as_tensor(result) if keywords.get("out") is None else result


def _unary(name: str) -> UnaryFunction:
    operation = OPERATIONS[name]

    def function(x: Any, /, **keywords: Any) -> Tensor:
        if keywords:
            return _with_keywords(name, (x,), keywords)
        return wrap(unary(operation, (x._node or x._read()) if type(x) is Tensor else as_node(x), caller()))

    if hasattr(np, name):
        UNARY[getattr(np, name)] = operation
    _published(name, function)
    return function


def _binary(name: str, record: Callable[..., Node] = binary) -> BinaryFunction:
    operation = OPERATIONS[name]

    def function(x1: Any, x2: Any, /, **keywords: Any) -> Tensor:
        if keywords:
            return _with_keywords(name, (x1, x2), keywords)
        if type(x1) in PYTHON_NUMBERS and type(x2) in PYTHON_NUMBERS:
            return wrap(apply(operation, (x1, x2)))
        left, right = operand(x1), operand(x2)
        if type(left) is not Node and type(right) is not Node:  # unlike an operator, a ufunc gives a NumPy scalar
            left, right = (elementwise.strong(x) if isinstance(x, Node) else x for x in (left, right))
        return wrap(record(operation, left, right, caller()))

    _published(name, function)
    return function


def record_power(operation: Operation, base: Operand, exponent: Operand, source: Source | None) -> Node:
    """A power. Kernels cannot raise, so signed exponents for an integer base are checked now, or in a traced step."""
    node = apply(operation, (base, exponent), source)
    if isinstance(exponent, Node) and node.dtype.kind == exponent.dtype.kind == "i" and node.size:
        if is_traced(exponent):
            checked = build.library("exponent check", _checked_exponents, [exponent], exponent.shape, exponent.dtype)
            return apply(operation, (base, checked), source)
        _checked_exponents(wrap(reduce("min", exponent, tuple(range(len(exponent.shape)))))._array())
    return node


def _checked_exponents(exponents: Array) -> Array:
    if (lowest := exponents.min()) < 0:
        raise ArgumentError(f"{elementwise.NEGATIVE_POWER} One exponent is {lowest}.")
    return exponents


abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atanh = _unary("atanh")
bitwise_invert = _unary("bitwise_invert")
cbrt = _unary("cbrt")
ceil = _unary("ceil")
conj = _unary("conj")
cos = _unary("cos")
cosh = _unary("cosh")
deg2rad = _unary("deg2rad")
erf = _unary("erf")
erfc = _unary("erfc")
exp = _unary("exp")
exp2 = _unary("exp2")
expm1 = _unary("expm1")
fabs = _unary("fabs")
floor = _unary("floor")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
log = _unary("log")
log10 = _unary("log10")
log1p = _unary("log1p")
log2 = _unary("log2")
logical_not = _unary("logical_not")
negative = _unary("negative")
positive = _unary("positive")
rad2deg = _unary("rad2deg")
reciprocal = _unary("reciprocal")
rint = _unary("rint")
sign = _unary("sign")
signbit = _unary("signbit")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
square = _unary("square")
tan = _unary("tan")
tanh = _unary("tanh")
trunc = _unary("trunc")

add = _binary("add")
atan2 = _binary("atan2")
bitwise_and = _binary("bitwise_and")
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_or = _binary("bitwise_or")
bitwise_right_shift = _binary("bitwise_right_shift")
bitwise_xor = _binary("bitwise_xor")
copysign = _binary("copysign")
divide = _binary("divide")
equal = _binary("equal")
floor_divide = _binary("floor_divide")
fmax = _binary("fmax")
fmin = _binary("fmin")
fmod = _binary("fmod")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
hypot = _binary("hypot")
less = _binary("less")
less_equal = _binary("less_equal")
logaddexp = _binary("logaddexp")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
maximum = _binary("maximum")
minimum = _binary("minimum")
multiply = _binary("multiply")
nextafter = _binary("nextafter")
not_equal = _binary("not_equal")
pow = _binary("pow", record_power)
remainder = _binary("remainder")
subtract = _binary("subtract")

# NumPy's other names.
absolute = abs
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
bitwise_not = bitwise_invert
conjugate = conj
degrees = rad2deg
invert = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
power = pow
radians = deg2rad
right_shift = bitwise_right_shift
true_divide = divide

UFUNCS.update({np.degrees: rad2deg, np.radians: deg2rad})


def divmod(x1: Any, x2: Any, /) -> tuple[Tensor, Tensor]:
    """The floored quotient and the remainder."""
    x1, x2 = [x if type(x) in PYTHON_NUMBERS else as_tensor(x) for x in (x1, x2)]
    return floor_divide(x1, x2), remainder(x1, x2)


UFUNCS[np.divmod] = divmod


def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """Elements of `x1` where the condition holds, and of `x2` elsewhere."""
    mask, choices = as_node(condition), [operand(x1), operand(x2)]
    try:
        return wrap_array(apply(elementwise.WHERE, (mask, *choices)))
    except ScalarOverflowError:  # before NumPy 2.5, its `where` wraps a Python integer that does not fit
        samples = [np.zeros((), x.dtype) if isinstance(x, Node) else x for x in choices]
        with translated("where"):
            numbers = np.where([True, False], *samples)
        choices = [x if isinstance(x, Node) else as_node(number) for x, number in zip(choices, numbers, strict=True)]
        return wrap_array(apply(elementwise.WHERE, (mask, *choices)))


@implements(np.where)
def _where(*arguments: Any) -> Any:
    try:
        return where(*arguments) if len(arguments) == 3 else NotImplemented
    except DTypeError:  # a mask often chooses between strings or objects, which only an ndarray can hold
        return NotImplemented


def clip(x: Any, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Tensor:
    """The elements limited to a range. A bound of None does not limit, and NaN anywhere gives NaN.

    `a_min` and `a_max` are NumPy's older names for the bounds.
    """
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ArgumentError("clip was given a bound twice: use min and max, or a_min and a_max")
    min, max = a_min if min is None else min, a_max if max is None else max
    node = as_node(x)
    if node.dtype.kind in "iu":
        limits = np.iinfo(node.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    bounds = [operand(bound) for bound in (min, max) if bound is not None]
    name = "clip" if len(bounds) == 2 else "maximum" if min is not None else "minimum" if bounds else "positive"
    return wrap(apply(OPERATIONS[name], (node, *bounds)))


@implements(np.clip)
def _clip(x: Any, /, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if min is None and max is None:
        return clip(x, a_min, a_max)
    return clip(x, min, max) if a_min is None and a_max is None else NotImplemented


UFUNCS[CLIP_UFUNC] = clip


def convert(node: Node, dtype: DType) -> Node:
    """A cast that the user asked for, with NumPy's warning if it drops imaginary parts."""
    if node.dtype.kind == "c" and dtype.kind not in "cb":
        if scope.recorder is not None:
            raise TraceError("a trace cannot repeat NumPy's warning that imaginary parts are dropped")
        level = 1
        while sys._getframe(level - 1).f_code.co_filename.startswith(LIBRARIES):
            level += 1
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=level)
    return cast(node, dtype)


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """The elements converted to a dtype. With `copy=False`, a tensor that has the dtype is returned itself."""
    tensor, target = as_tensor(x), checked_dtype(dtype)
    if device is not None and (place := resolve(device)) is not tensor._place:
        # The conversion happens on whichever device supports both dtypes.
        tensor = (astype(tensor, target, copy=False) if not holds(place, tensor.dtype) else tensor).to_device(device)
    if not copy and tensor.dtype is target:
        return tensor
    node = convert(tensor._read(), target)
    return wrap(node) if tensor._is_scalar else wrap_like(node, tensor)


@implements(np.round, np.around)
def round(x: Any, /, decimals: int = 0) -> Tensor:
    """The elements rounded to a number of decimal places, with ties to even."""
    tensor, decimals = as_tensor(x), integer(decimals, "decimals")
    if tensor.dtype.kind in "iu" and decimals >= 0:
        return wrap(tensor._read())
    if not decimals:
        return rint(tensor)
    if tensor.dtype.kind == "c":
        # Arithmetic cannot put two parts together without disturbing infinities and signed zeros.
        function = functools.partial(np.round, decimals=decimals)
        node = build.library(
            "round", function, (tensor._read(),), tensor.shape, tensor.dtype, tuple(range(tensor.ndim))
        )
        return in_asked_order(wrap(node), tensor, "K")
    scale = 1.0
    for _ in range(builtins.min(builtins.abs(decimals), 309)):  # NumPy's repeated product, which rounds beyond 1e22
        scale *= 10.0
    result = rint(tensor * scale) / scale if decimals > 0 else rint(tensor / scale) * scale
    return in_asked_order(wrap(cast(result._read(), tensor.dtype)), tensor, "A")


around = round

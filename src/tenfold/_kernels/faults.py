"""Where NumPy reports a floating-point error, told from an operation's operands and result alone.

An error is a new infinity or NaN, or an integer result that does not exist. Processor flags cannot tell: idle lanes
set them, and maths that works on bits does not. Underflow is ignored.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, DType
from tenfold._kernels.maths.floats import is_infinite, is_nan
from tenfold._kernels.values import Number, Value, constant, parts_of

KINDS = DIVIDE, OVER, INVALID = ("divide", "over", "invalid")  # in the order in which NumPy reports them

_SAME_SIZE = {"positive", "negative", "conj", "fabs", "floor", "ceil", "trunc", "rint", "deg2rad"}
_CHOICES = {"where", "maximum", "minimum", "fmax", "fmin", "clip", "copysign", "real", "imag", "from parts"}
_NEVER = {*_SAME_SIZE, *_CHOICES, "abs", "sign"}
_NEVER_IF_REAL = {*_NEVER, "tanh", "atan", "atan2", "asinh", "cbrt", "erf", "erfc"}
_ON_INTEGERS = {"floor_divide", "remainder", "fmod", "reciprocal"}
_BY_PARTS = {"add", "subtract", "cast"}
_ONLY_POLES = {"log", "log2", "log10", "log1p", "atanh", "atan"}
_ONLY_INVALID = {"sqrt", "sin", "cos", "asin", "acos", "acosh", "fmod", "remainder"}
_ONLY_OVER = {"exp", "exp2", "expm1", "sinh", "cosh", "square", "cast", "hypot", "rad2deg"}

# Operations whose result is not finite if any operand is not. The last set is those for which that holds of the first
# operand.
_SPREADING = {*_SAME_SIZE, "add", "subtract", "multiply", "square"}
_SPREADING_IF_REAL = {*_SPREADING, "abs", "rad2deg", "hypot", "cbrt", "sinh", "cosh", "asinh", "tan"}
_SPREADING_FIRST_IF_REAL = {*_ONLY_INVALID, *_ONLY_POLES, "divide", "floor_divide"} - {"atan"}


def is_inexact(dtype: DType) -> bool:
    return dtypes.kind(dtype) in "fc"


def _largest(dtype: DType) -> float:
    if not is_inexact(dtype):
        return 1 if dtype is BOOL else np.iinfo(dtype).max
    return 3.38e38 if dtypes.is_bfloat16(dtype) else float(np.finfo(dtype).max)


@functools.cache
def can_fault(name: str, source: DType, dtype: DType) -> bool:
    """Whether an element-wise operation can have an error. Its last operand has the dtype `source`."""
    if dtype is BOOL:
        return False
    if name == "cast":
        return _largest(source) > _largest(dtype) if is_inexact(dtype) else is_inexact(source)
    if not is_inexact(dtype):
        return name in _ON_INTEGERS
    return name not in (_NEVER if source.kind == "c" else _NEVER_IF_REAL)


def spreads_from(value: Value) -> Sequence[Value]:
    """The operands in which any infinity or NaN also leaves one in this value, or else is an error there."""
    if not is_inexact(value.dtype):
        is_cast = value.op == "apply" and value.detail.name == "cast" and value.dtype is not BOOL
        return value.operands if is_cast and dtypes.kind(value.operands[0].dtype) == "f" else ()
    if value.op in ("reduce", "scan"):
        return value.operands if value.detail.name in ("sum", "prod") else ()
    if value.op != "apply":
        return value.operands[1:] if value.op == "choose" else ()
    name, is_real = value.detail.name, value.operands[-1].dtype.kind != "c"
    if name in (_SPREADING_IF_REAL if is_real else _SPREADING) or (is_real and name == "cast"):
        return value.operands
    return value.operands[:1] if is_real and name in _SPREADING_FIRST_IF_REAL else ()


def either(conditions: Iterable[Value]) -> Value:
    found = list(conditions)
    return functools.reduce(operator.or_, found) if found else constant(False, BOOL)


def conditions(name: str, operands: Sequence[Number], result: Number, dtype: DType) -> list[tuple[str, Value]]:
    """When each kind of error occurs, for an operation that can fault. A kind may be listed twice."""
    given, made = [parts_of(operand) for operand in operands], parts_of(result)
    if not is_inexact(dtype):
        return _without_integer_result(name, [parts[0] for parts in given], dtype)
    if name in _BY_PARTS:
        return [found for *parts, part in zip(*given, made, strict=False) for found in _new(name, parts, [part], None)]
    if name == "nextafter":
        return [(OVER, is_infinite(made[0]) & ~is_infinite(given[0][0]))]
    divides = name in ("divide", "floor_divide", "reciprocal")
    base = given[-1] if divides else given[0] if name == "pow" or name.startswith("pow -") else None
    is_pole = None if base is None else ~either([part.differs(0) for part in base])
    found = _new(name, [part for parts in given for part in parts], made, is_pole)
    # NumPy goes on to take an infinite quotient from its floor.
    return [*found, (INVALID, found[1][1])] if name == "floor_divide" and not dtypes.is_half(dtype) else found


def _new(name: str, given: Sequence[Value], made: Sequence[Value], is_pole: Value | None) -> list[tuple[str, Value]]:
    """The errors that a result's new infinities and NaNs stand for. `is_pole` tells a division from an overflow."""
    given, is_real = [part for part in given if part.dtype.kind == "f"], len(made) == 1
    had_nan, had_infinity = either(map(is_nan, given)), either(map(is_infinite, given))
    infinity = either(map(is_infinite, made)) & ~(had_infinity if is_real else had_infinity | had_nan)
    if is_pole is not None:
        found = [(DIVIDE, infinity & is_pole), (OVER, infinity & ~is_pole)]
    else:
        found = [] if is_real and name in _ONLY_INVALID else [(DIVIDE if name in _ONLY_POLES else OVER, infinity)]
    return found if is_real and name in _ONLY_OVER else [*found, (INVALID, either(map(is_nan, made)) & ~had_nan)]


def _without_integer_result(name: str, operands: Sequence[Value], dtype: DType) -> list[tuple[str, Value]]:
    x, y = operands[0], operands[-1]
    if name == "cast":
        # NumPy converts to at least 32 bits and lets the rest wrap, as it does negative numbers into unsigned types.
        half = 2.0 ** (8 * max(dtype.itemsize, 4) - 1)
        top = 2 * half if dtype.kind == "u" and dtype.itemsize >= 4 else half
        is_above = x > -half - 1 if x.dtype.itemsize > max(dtype.itemsize, 4) else x >= -half
        return [(INVALID, ~(is_above & (x < top)))]
    found = [(DIVIDE, y.equals(0))]
    if name == "reciprocal":
        found.append((INVALID, y.equals(0)))
    elif name == "floor_divide" and dtype.kind == "i":
        found.append((OVER, x.equals(np.iinfo(dtype).min) & y.equals(-1)))
    return found

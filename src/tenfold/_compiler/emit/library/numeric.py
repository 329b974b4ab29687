"""The numeric builtins, `math` and `cmath`, and conversions between kinds of number."""

from __future__ import annotations

import cmath
import functools
import math
from typing import Any

import numpy as np

from tenfold._compiler.emit.core import callouts, variables
from tenfold._compiler.emit.core.arithmetic import Lanes
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    NONE,
    Compound,
    Constant,
    Number,
    Unsupported,
    Value,
    boolean,
    integer,
    items_of,
    literal,
)
from tenfold._compiler.emit.operators import scalars, sequences, table, ufuncs
from tenfold._compiler.emit.operators.scalars import FLOAT64
from tenfold._compiler.frontend import kinds

_DOMAIN = "a mathematical function is outside its domain or range"
# CPython passes these straight to the C library.
_FROM_LIBM = "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log10 log2 sin sinh tan tanh"
# CPython has its own code for these, so native code calls the Python function. Each has the class of its result.
_FROM_PYTHON = {
    **dict.fromkeys([getattr(math, name) for name in "hypot gamma lgamma log1p fmod remainder ldexp".split()], float),  # noqa: SIM905
    **dict.fromkeys((math.gcd, math.isqrt, math.factorial, math.comb), int),
    **dict.fromkeys((cmath.isnan, cmath.isinf, cmath.isfinite, math.isclose), bool),
    **{getattr(cmath, name): complex for name in "exp log log10 sqrt rect sin cos tan sinh cosh tanh".split()},  # noqa: SIM905
    **{getattr(cmath, name): complex for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    cmath.phase: float,
}


def number(value: Value, letters: str = "biufc") -> Number:
    """The value, which must be a number whose `dtype.kind` is among the letters."""
    if not isinstance(value, Number) or value.dtype.kind not in letters:
        raise Unsupported
    return value


def as_float(e: Emitter, value: Value) -> Number:
    return scalars.convert(e, number(value, "biuf"), float)


def _from_libm(name: str, e: Emitter, x: Value, /) -> Value:
    operand = as_float(e, x)
    e.gain(2)
    root = Lanes(e.f).intrinsic("sqrt", FLOAT64, operand.x) if name == "sqrt" else None
    result = Number(float, [root or scalars.libm(e, name, FLOAT64, operand.x)])
    scalars.require_finite(e, result, operand, reason=_DOMAIN)
    return result


def _from_python(function: Any, kind: type, e: Emitter, /, *operands: Value) -> Value:
    is_complex = function.__module__ == "cmath" and function is not cmath.rect
    e.gain(1)
    return callouts.call_quietly(e, function, [number(x, "iufc" if is_complex else "iuf") for x in operands], kind)


def _classify(name: str, e: Emitter, x: Value, /) -> Value:
    return boolean(Lanes(e.f).apply(name, FLOAT64, [as_float(e, x).halves])[0])


def _rounded(name: str, e: Emitter, x: Value, /) -> Value:
    if (operand := number(x, "if")).cls is int:
        return operand
    if operand.dtype.kind == "i" or (name == "trunc" and operand.dtype != FLOAT64):
        raise Unsupported
    return scalars.convert(e, Number(float, Lanes(e.f).apply(name, FLOAT64, [as_float(e, x).halves])), int)


def _convert(cls: type, e: Emitter, x: Value, /) -> Value:
    e.gain(2)
    if cls is float and isinstance(x, Constant) and x.value in ("inf", "-inf"):
        return literal(float(x.value))
    return (
        boolean(scalars.truth(e, number(x)), cls)
        if kinds.NUMBERS[cls].kind == "b"
        else scalars.convert(e, number(x), cls)
    )


for _name in (*_FROM_LIBM.split(), "sqrt"):
    table.function(getattr(math, _name))(functools.partial(_from_libm, _name))
for _function, _kind in _FROM_PYTHON.items():
    table.function(_function)(functools.partial(_from_python, _function, _kind))
for _name in ("isnan", "isinf", "isfinite"):
    table.function(getattr(math, _name))(functools.partial(_classify, _name))
for _function, _name in ((math.floor, "floor"), (math.ceil, "ceil"), (math.trunc, "trunc"), (round, "rint")):
    table.function(_function)(functools.partial(_rounded, _name))
for _kind in kinds.NUMBERS.keys() - {complex}:
    table.function(_kind)(functools.partial(_convert, _kind))


@table.function(complex)
def _complex(e: Emitter, real: Value, imaginary: Value | None = None, /) -> Value:
    if imaginary is None:
        return scalars.convert(e, number(real), complex)
    return Number(complex, [as_float(e, real).x, as_float(e, imaginary).x])


@table.function(math.log)
def _log(e: Emitter, x: Value, base: Value | None = None, /) -> Value:
    logarithms = [number(_from_libm("log", e, each)) for each in (x, base) if each]
    return scalars.operate(e, "divide", *logarithms) if base else logarithms[0]


@table.function(math.fabs)
def _fabs(e: Emitter, x: Value, /) -> Value:
    return scalars.operate(e, "absolute", as_float(e, x))


@table.function(math.copysign)
def _copysign(e: Emitter, x: Value, sign: Value, /) -> Value:
    return scalars.real_operation(e, "copysign", float, as_float(e, x), as_float(e, sign))


@table.function(math.pow)
def _math_power(e: Emitter, x: Value, y: Value, /) -> Value:
    return scalars.operate(e, "power", as_float(e, x), as_float(e, y))


@table.function(math.atan2)
def _angle(e: Emitter, y: Value, x: Value, /) -> Value:
    return Number(float, [scalars.libm(e, "atan2", FLOAT64, as_float(e, y).x, as_float(e, x).x)])


@table.function(math.radians)
def _radians(e: Emitter, x: Value, /) -> Value:
    return scalars.operate(e, "multiply", as_float(e, x), number(literal(math.pi / 180)))


@table.function(math.degrees)
def _degrees(e: Emitter, x: Value, /) -> Value:
    return scalars.operate(e, "multiply", as_float(e, x), number(literal(180 / math.pi)))


@table.function(abs)
def _absolute(e: Emitter, x: Value, /) -> Value:
    return scalars.operate(e, "absolute", x) if isinstance(x, Number) else ufuncs.apply(e, np.absolute, x)


@table.function(pow)
def _power(e: Emitter, x: Value, y: Value, /) -> Value:
    return scalars.operate(e, "power", number(x), number(y))


@table.function(divmod)
def _divmod(e: Emitter, x: Value, y: Value, /) -> Value:
    return Compound(None, [scalars.operate(e, name, number(x), number(y)) for name in ("floor_divide", "remainder")])


def _extreme(test: str, e: Emitter, /, *operands: Value) -> Value:
    """The builtin `max` or `min`. Among equal values the first wins, and it keeps its own type."""

    def better(best: Value, other: Value) -> Value:
        return variables.choose(e, scalars.operate(e, test, number(other), number(best)).x, other, best)

    if not (candidates := items_of(operands[0]) if len(operands) == 1 else operands):
        raise Unsupported
    return functools.reduce(lambda best, other: variables.split(e, [best, other], better), candidates)


table.function(max)(functools.partial(_extreme, "greater"))
table.function(min)(functools.partial(_extreme, "less"))


@table.function(len)
def _length(e: Emitter, x: Value, /) -> Value:
    e.gain(1)
    return integer(sequences.length(e, x))


@table.function(slice)
def _slice(e: Emitter, /, *bounds: Value) -> Value:
    if not 0 < len(bounds) <= 3:
        raise Unsupported
    return Compound(slice, [NONE, *bounds, NONE] if len(bounds) == 1 else [*bounds, NONE][:3])


@table.function(range)
def _range(e: Emitter, /, *bounds: Value) -> Value:
    if not 0 < len(bounds) <= 3:
        raise Unsupported
    words = [scalars.index(e, each) for each in bounds]
    start, stop, step = ["0", *words, "1"] if len(words) == 1 else [*words, "1"][:3]
    e.check(e.f.test("ne", step, 0), "a step of zero", is_demotable=False)
    e.gain(2)
    return Compound(range, [integer(start), integer(stop), integer(step)])


@table.method("number", "conjugate", "conj")
def _conjugate(e: Emitter, x: Number) -> Value:
    return scalars.real_operation(e, "conjugate", x.cls, number(x, "iufc"))


@table.method("number", "item")
def _item(e: Emitter, x: Number) -> Value:
    return scalars.convert(e, x, type(x.cls(0).item()))

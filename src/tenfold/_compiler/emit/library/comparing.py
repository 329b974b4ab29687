"""NumPy's tests of closeness, and its assertions. An assertion that may fail exits, and NumPy then decides."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tenfold._compiler.emit.core import storage
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    NONE,
    Constant,
    Number,
    Operand,
    Unsupported,
    Value,
    boolean,
    known,
    literal,
)
from tenfold._compiler.emit.library import reductions
from tenfold._compiler.emit.operators import scalars, sequences, table, ufuncs

_FAILS = "an assertion may fail"
_RELATIVE, _ABSOLUTE, _STRICT, _ZERO = literal(1e-5), literal(1e-8), literal(1e-7), literal(0.0)
_SIX, _SEVEN = literal(6), literal(7)


def _double(e: Emitter, value: Value) -> Operand:
    """An operand as `float64`. Narrower dtypes are refused, since NumPy then rounds each tolerance by its type."""
    operand = ufuncs.operand(value)
    if operand.dtype.name not in ("float64", "int64"):
        raise Unsupported
    converted = ufuncs.cast(e, operand, scalars.FLOAT64)
    return converted if isinstance(converted, Number) else storage.force(e, converted)


def _are_close(e: Emitter, a: Value, b: Value, relative: Value, absolute: Value) -> Operand:
    x, y, scale, offset = (_double(e, each) for each in (a, b, relative, absolute))
    if not isinstance(scale, Number) or not isinstance(offset, Number):
        raise Unsupported
    e.check(e.f.all(e.is_finite(scale), e.is_finite(offset)), "a tolerance is not finite")

    def do(ufunc: np.ufunc, *operands: Value) -> Operand:
        return ufuncs.apply(e, ufunc, *operands)

    limit = do(np.add, offset, do(np.multiply, scale, do(np.absolute, y)))
    is_near = do(np.less_equal, do(np.absolute, do(np.subtract, x, y)), limit)
    e.gain(50)
    return do(np.bitwise_or, do(np.bitwise_and, is_near, do(np.isfinite, y)), do(np.equal, x, y))


def _all(e: Emitter, flags: Operand) -> str:
    found = flags if isinstance(flags, Number) else reductions.reduce(e, np.logical_and, flags, NONE, reductions.FALSE)
    return found.parts[0]


@table.function(np.isclose)
def _is_close(e: Emitter, a: Value, b: Value, rtol: Value = _RELATIVE, atol: Value = _ABSOLUTE) -> Value:
    return _are_close(e, a, b, rtol, atol)


@table.function(np.allclose)
def _all_close(e: Emitter, a: Value, b: Value, rtol: Value = _RELATIVE, atol: Value = _ABSOLUTE) -> Value:
    return boolean(_all(e, _are_close(e, a, b, rtol, atol)))


def _alike(e: Emitter, actual: Value, desired: Value, message: Value | None) -> tuple[Operand, Operand]:
    """An assertion's operands as doubles. Their shapes must match, since assertions broadcast only a number."""
    x, y = _double(e, actual), _double(e, desired)
    if (message is not None and not sequences.is_text(message)) or (x.ndim and y.ndim and x.ndim != y.ndim):
        raise Unsupported
    if x.ndim and y.ndim:
        pairs = zip(ufuncs.array(e, x).shape, ufuncs.array(e, y).shape, strict=True)
        e.check(e.f.all(*[e.f.test("eq", *pair) for pair in pairs]), _FAILS)
    return x, y


def _assert_close(
    e: Emitter,
    actual: Value,
    desired: Value,
    rtol: Value = _STRICT,
    atol: Value = _ZERO,
    *,
    err_msg: Value | None = None,
) -> Value:
    e.check(_all(e, _are_close(e, *_alike(e, actual, desired, err_msg), rtol, atol)), _FAILS)
    return Constant(None)


def _assert_almost(e: Emitter, actual: Value, desired: Value, decimal: Value, err_msg: Value | None) -> Value:
    if type(digits := known(decimal)) is not int or not 0 <= digits < 300:
        raise Unsupported
    distance = ufuncs.apply(e, np.absolute, ufuncs.apply(e, np.subtract, *_alike(e, actual, desired, err_msg)))
    e.check(_all(e, ufuncs.apply(e, np.less, distance, literal(1.4 * 10.0**-digits))), _FAILS)  # NumPy allows 1.5
    e.gain(50)
    return Constant(None)


_ASSERTIONS: dict[str, Any] = {
    "assert_allclose": _assert_close,
    "assert_almost_equal": lambda e, a, b, /, decimal=_SEVEN, err_msg=None: _assert_almost(e, a, b, decimal, err_msg),
    "assert_array_almost_equal": lambda e, a, b, /, decimal=_SIX, err_msg=None: _assert_almost(
        e, a, b, decimal, err_msg
    ),
}


def register_assertions() -> None:
    """Register the assertions' writers, if the user has imported `numpy.testing`. It is too slow to import here."""
    for name, writer in _ASSERTIONS.items():
        if function := getattr(sys.modules.get("numpy.testing"), name, None):
            table.function(function)(writer)

"""Comparing compiled operations with NumPy's."""

import math

import ml_dtypes
import numpy as np
import pytest

import tenfold as ten
from tenfold._base import dtypes
from tenfold._graph.operations import OPERATIONS
from tests.support.maths_checks import compiled, describe, differs, ulp_errors, widened
from tests.support.platforms import HAS_GLIBC, IS_X86

COMPLEX_FUNCTIONS = (
    *("abs", "sign", "multiply", "divide", "reciprocal", "sqrt", "pow", "exp", "exp2", "expm1"),
    *("log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
REAL_FUNCTIONS = (*COMPLEX_FUNCTIONS[6:], "erf", "erfc", "cbrt", "hypot", "atan2", "logaddexp", "deg2rad", "rad2deg")
NAMES = [name for name in OPERATIONS if name not in ("cast", "where")]
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
EITHER_ZERO = ("maximum", "minimum", "fmax", "fmin", "clip")
# NumPy's own error counts here too. The accuracy tests hold the real limit, against higher precision.
TOLERANCE = 8
LOOSE_IN_NUMPY = {("logaddexp", "f"), ("pow", "c"), ("exp2", "c"), ("log1p", "c")}


def arity(name):
    operation = OPERATIONS[name]
    return (operation.typed_like or operation.reference).nin


def numpy_result(name, arrays):
    if name in ("erf", "erfc"):
        dtype = np.cbrt(arrays[0]).dtype
        return np.vectorize(getattr(math, name))(arrays[0].astype(np.float64)).astype(dtype)
    return getattr(np, name)(*arrays)


def _kind(inputs, expected):
    return "c" if inputs[0].dtype.kind == "c" else dtypes.kind(dtypes.supported(expected.dtype))


def is_inexact(name, inputs, expected):
    return name in {"f": REAL_FUNCTIONS, "c": (*COMPLEX_FUNCTIONS, "square")}.get(_kind(inputs, expected), ())


def _has_the_power_s_magnitude(base, exponent, actual, expected):
    """Where no more is promised: at a huge angle, and in a part that is only rounding error, though it overflows."""
    logarithm, step = exponent * np.log(base.astype(np.clongdouble)), np.finfo(actual.dtype).eps
    excused = abs(logarithm.imag) * step > 16
    # At a large angle even long double is several ULP off. It still shows which result is the nearer.
    precise, is_rough = np.exp(logarithm), abs(logarithm.imag) * np.finfo(np.longdouble).eps > 5 * step
    excused |= is_rough & (abs(actual - precise) < abs(expected - precise) / 16)
    cosine, sine = np.cos(logarithm.imag), np.sin(logarithm.imag)
    excused |= (abs(sine) < 4 * step) & (actual.real == np.inf * cosine)
    excused |= (abs(cosine) < 4 * step) & (actual.imag == np.inf * sine)
    return excused & (ulp_errors(abs(actual), np.exp(logarithm.real)) <= 8)


def disagreement(name, inputs, actual, expected):
    if actual.dtype != expected.dtype:
        return f"dtype {actual.dtype}, not {expected.dtype}"
    if not is_inexact(name, inputs, expected):
        wrong = differs(actual, expected, signed_zeros=name not in EITHER_ZERO)
        if name == "reciprocal" and actual.dtype.kind in "iu" and not (HAS_GLIBC and IS_X86):
            wrong &= inputs[0] != 0  # NumPy converts infinity to an integer, which C leaves undefined
        return describe(wrong, inputs, actual, expected)
    wrong = ulp_errors(actual, expected) > (1 if dtypes.is_half(actual.dtype) else TOLERANCE)
    if _kind(inputs, expected) == "f":  # what underflows to zero may round up instead
        least = np.copysign(ml_dtypes.finfo(actual.dtype).smallest_subnormal, expected)
        wrong &= ~((expected == 0) & (inputs[0] != 0) & (actual == least))
    if (name, _kind(inputs, expected)) in LOOSE_IN_NUMPY:
        slack = 500 * np.finfo(widened(actual).dtype).eps
        wrong &= ~(np.isfinite(expected) & np.isclose(widened(actual), widened(expected), rtol=slack, atol=slack))
    if expected.dtype.kind == "c" and wrong.any():  # NumPy may overflow early, so higher precision decides
        precise = numpy_result(name, [x.astype(np.result_type(widened(x), np.longdouble)) for x in inputs])
        wrong &= ulp_errors(actual, precise) > 4
    if name == "pow" and expected.dtype.kind == "c":
        wrong &= ~_has_the_power_s_magnitude(*inputs, actual, expected)
    if inputs[0].dtype.kind == "c" and not HAS_GLIBC:  # C libraries differ at complex infinities and NaNs
        wrong &= np.isfinite(inputs).all(axis=0)
    if name == "expm1" and expected.dtype.kind == "c":  # NumPy's exponential overflows before it meets a zero sine
        wrong &= ~(np.isfinite(inputs[0]) & ~np.isfinite(expected) & (inputs[0].imag == 0) & (actual.imag == 0))
    return describe(wrong, inputs, actual, expected)


def assert_agree(names, arrays):
    """The operations share their inputs, so that they compile together."""
    expected = {}
    for name in names:
        try:
            expected[name] = numpy_result(name, arrays[: arity(name)])
        except TypeError:
            with pytest.raises(TypeError):
                getattr(ten, name)(*map(ten.asarray, arrays[: arity(name)]))
    # At complex infinities tenfold's own two follow the standard, and NumPy's ufuncs on tensors follow NumPy.
    modules = {name: np if name in ("expm1", "tanh") else ten for name in expected}
    results = compiled(lambda *x: [getattr(modules[name], name)(*x[: arity(name)]) for name in expected], *arrays)
    problems = [
        f"{name}: {problem}"
        for (name, wanted), actual in zip(expected.items(), results, strict=True)
        if (problem := disagreement(name, arrays[: arity(name)], actual, wanted))
    ]
    assert not problems, "\n".join(problems)

"""Every operation on every dtype compiles, and agrees with NumPy on ordinary and special values."""

import math

import numpy as np
import pytest
from every_dtype import ALL
from maths_checks import compiled, describe, differs, ulp_errors, widened
from maths_samples import operands
from measure_accuracy import COMPLEX_FUNCTIONS, REAL_FUNCTIONS

import tenfold as ten
from tenfold._base import dtypes
from tenfold._graph.operations import OPERATIONS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = [name for name in OPERATIONS if name not in ("cast", "where")]
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
EITHER_ZERO = ("maximum", "minimum", "fmax", "fmin", "clip")
# NumPy's own error counts here too. The accuracy tests hold the real limit, against higher precision.
TOLERANCE = 8
LOOSE_IN_NUMPY = {("logaddexp", "f"), ("pow", "c"), ("exp2", "c"), ("log1p", "c")}

every_dtype = pytest.mark.parametrize("dtype", ALL, ids=str)
both_sizes = pytest.mark.parametrize("size", [3, None], ids=["tiny", "large"])


def arity(name):
    operation = OPERATIONS[name]
    return (operation.typed_like or operation.reference).nin


def numpy_result(name, arrays):
    if name in ("erf", "erfc"):
        dtype = np.cbrt(arrays[0]).dtype
        return np.vectorize(getattr(math, name))(arrays[0].astype(np.float64)).astype(dtype)
    return getattr(np, name)(*arrays)


def disagreement(name, inputs, actual, expected):
    if actual.dtype != expected.dtype:
        return f"dtype {actual.dtype}, not {expected.dtype}"
    kind = "c" if inputs[0].dtype.kind == "c" else dtypes.kind(dtypes.supported(expected.dtype))
    if name not in {"f": REAL_FUNCTIONS, "c": (*COMPLEX_FUNCTIONS, "square")}.get(kind, ()):
        return describe(differs(actual, expected, signed_zeros=name not in EITHER_ZERO), inputs, actual, expected)
    wrong = ulp_errors(actual, expected) > (1 if dtypes.is_half(actual.dtype) else TOLERANCE)
    if (name, kind) in LOOSE_IN_NUMPY:
        slack = 500 * np.finfo(widened(actual).dtype).eps
        wrong &= ~(np.isfinite(expected) & np.isclose(widened(actual), widened(expected), rtol=slack, atol=slack))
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


@every_dtype
@both_sizes
def test_unary_operations(dtype, size):
    assert_agree([name for name in NAMES if arity(name) == 1], [x[:size] for x in operands(dtype)])


@every_dtype
@both_sizes
def test_binary_operations(dtype, size):
    x, y = (each[:size] for each in operands(dtype, dtype))
    names = [name for name in NAMES if arity(name) == 2]
    if dtype.kind == "i":
        names.remove("pow")
        assert_agree(["pow"], [x, y & np.iinfo(dtype).max])
    assert_agree(names, [x, y])


@every_dtype
@both_sizes
def test_where_and_clip(dtype, size):
    condition = operands(dtypes.BOOL)[0][:size]
    x, low, high = (each[:size] for each in operands(dtype, dtype, dtype))
    chosen, clipped = compiled(lambda c, *t: [ten.where(c, *t[:2]), ten.clip(*t)], condition, x, low, high)
    assert not disagreement("where", [x, low], chosen, np.where(condition, x, low))
    assert not disagreement("clip", [x, low, high], clipped, np.clip(x, low, high))


@both_sizes
@pytest.mark.parametrize("kinds", [(dtypes.INT64, dtypes.UINT64), (dtypes.UINT64, dtypes.INT64)], ids=["iu", "ui"])
def test_comparisons_of_mixed_signedness(kinds, size):
    assert_agree(COMPARISONS, [x[:size] for x in operands(*kinds)])


@every_dtype
@both_sizes
def test_casts(dtype, size):
    x = operands(dtype)[0][:size]
    results = compiled(lambda tensor: [tensor.astype(target) for target in ALL], x)
    for target, actual in zip(ALL, results, strict=True):
        expected = x.astype(target)
        wrong = differs(actual, expected)
        if target.kind in "iu" and dtypes.kind(dtype) in "fc":
            whole, limits = np.trunc(x.real.astype(np.float64)), np.iinfo(target)
            wrong &= (whole >= limits.min) & (whole < limits.max + 1.0)  # any number will do beyond the range
        assert actual.dtype == target
        assert not describe(wrong, [x], actual, expected), target

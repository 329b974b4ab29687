"""The maths functions against higher precision."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._base.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64
from tests.kernels.measure_accuracy import COMPLEX_FUNCTIONS, REAL_FUNCTIONS, worst_error
from tests.support.maths_checks import assert_same, compiled, describe, differs, evaluate, ulp_errors
from tests.support.maths_samples import join, special
from tests.support.platforms import needs_long_double

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


real_dtypes = pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)


@pytest.mark.parametrize("dtype", [FLOAT32, pytest.param(FLOAT64, marks=needs_long_double)], ids=str)
@pytest.mark.parametrize("name", REAL_FUNCTIONS)
def test_real_functions_are_within_4_ulp(name, dtype):
    error, operands = worst_error(name, dtype, 80_000)
    assert error <= 4, operands


@pytest.mark.parametrize("dtype", [COMPLEX64, pytest.param(COMPLEX128, marks=needs_long_double)], ids=str)
@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS)
def test_complex_functions_are_within_4_ulp_of_their_magnitude(name, dtype):
    error, operands = worst_error(name, dtype, 24_000)
    assert error <= 4, operands


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_float32_reduction_at_every_multiple_of_half_pi(name):
    x = (np.arange(100_000) * (np.pi / 2)).astype(np.float32)
    assert ulp_errors(evaluate(name, x), getattr(np, name)(x.astype(np.float64))).max() <= 4


@real_dtypes
def test_results_that_a_float_can_hold_are_exact(dtype):
    whole = np.arange(1, 201, dtype=dtype)
    assert_same(evaluate("cbrt", -(whole * whole * whole)), -whole)
    assert_same(evaluate("hypot", 3 * whole, 4 * whole), 5 * whole)
    assert_same(evaluate("pow", whole * whole, np.full_like(whole, 1.5)), whole * whole * whole)
    limits = np.finfo(dtype)
    octaves = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    powers = np.ldexp(dtype.type(1), octaves)
    assert_same(evaluate("exp2", octaves.astype(dtype)), powers)
    assert_same(evaluate("log2", powers), octaves.astype(dtype))
    decades = np.arange(-int(np.log10(limits.max)) + 1, int(np.log10(limits.max)) + 1)
    assert_same(evaluate("log10", np.array([f"1e{n}" for n in decades], dtype)), decades.astype(dtype))


@real_dtypes
def test_whole_powers_of_whole_numbers_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(x, n, x**n) for x in range(-60, 61) for n in range(54) if abs(x**n) <= limit]
    x, n, expected = np.array(cases, dtype).T.copy()
    assert_same(evaluate("pow", x, n), expected, [x, n])


@real_dtypes
@pytest.mark.parametrize("name", ["tanh", "erf", "sin"])
def test_bounded_odd_functions_stay_bounded_and_odd(name, dtype):
    x = np.linspace(0, 25, 200_001, dtype=dtype)
    result = evaluate(name, x)
    assert abs(result).max() <= 1
    assert_same(evaluate(name, -x), -result, [x])


@pytest.mark.parametrize("dtype", [COMPLEX64, COMPLEX128], ids=str)
def test_signed_zeros_choose_the_side_of_a_branch_cut(dtype):
    names = ["sqrt", "log", "log1p", "asin", "acos", "atan", "asinh", "acosh", "atanh", "exp", "sin", "cos", "tanh"]
    z = special(dtype)
    z = z[np.isfinite(z) & ((z.real == 0) | (z.imag == 0))]
    results = compiled(lambda tensor: [getattr(ten, name)(tensor) for name in names], z)
    for name, actual in zip(names, results, strict=True):
        expected = getattr(np, name)(z)
        signs = [join(np.copysign(1, each.real), np.copysign(1, each.imag)) for each in (actual, expected)]
        assert not describe(differs(*signs), [z], actual, expected), name


def test_whole_complex_powers_are_exact():
    z, w = np.array([1j, 1 + 2j, -2, 1 + 1j, 2j]), np.array([6, 5, 5, 40, -2], complex)
    np.testing.assert_array_equal(evaluate("pow", z, w), [-1, 41 - 38j, -32, 2**20, -0.25])


@pytest.mark.parametrize("dtype", [COMPLEX64, COMPLEX128], ids=str)
def test_powers_stay_on_the_unit_circle_at_any_angle(dtype):
    angles = np.geomspace(1, 1e18, 2001).astype(dtype)
    for turned in (evaluate("exp2", 1j * angles), evaluate("pow", np.full_like(angles, -1), angles)):
        np.testing.assert_allclose(abs(turned), 1, rtol=4 * np.finfo(dtype).eps)

"""Regrouping a product must not take it out of the range where NumPy's order stays inside."""

import numpy as np
import pytest

import tenfold as ten


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("length", [3, 41, 100_003])
def test_products_stay_in_range(dtype, length, compiled):
    limits = np.finfo(dtype)
    rows = np.ones((6, length), dtype)
    rows[0, ::2], rows[0, 1::2] = 0.5, -2
    rows[1, ::2], rows[1, 1::2] = 2.0**-60, 2.0**60
    rows[2], rows[2, 0] = 2.0**40, 0
    rows[3, [0, -1]] = limits.smallest_subnormal, limits.max
    rows[4, 1], rows[5, 1:3] = np.nan, (limits.smallest_normal, 0.25)
    x = ten.asarray(rows)
    for function in (np.prod, np.cumprod):
        expected = function(rows, 1)
        np.testing.assert_array_equal(function(x, 1), expected)
        np.testing.assert_array_equal(function(x.T.copy().materialize(), 0).T, expected)
        np.testing.assert_array_equal(function(x[2]), expected[2])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("values", [[3.0], [-0.3], [np.inf, 0.5], [np.inf, 0.0], [-0.0, 3.0]])
def test_products_that_do_leave_it(values, compiled):
    array = np.resize(values, 10_001)
    found, expected = np.asarray(ten.asarray(array).prod()), array.prod()
    np.testing.assert_array_equal(found, expected)
    assert np.isnan(expected) or np.signbit(found) == np.signbit(expected)

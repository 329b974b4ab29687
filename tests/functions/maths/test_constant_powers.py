"""Powers by small numbers, which are made of products."""

import numpy as np
import pytest

from tenfold._graph.helpers import CONSTANT_POWERS
from tests.support.maths_checks import compiled, ulp_errors
from tests.support.maths_samples import ordinary, special, whole_range


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)
@pytest.mark.parametrize("exponent", CONSTANT_POWERS)
def test_over_the_whole_range(exponent, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    with np.errstate(all="ignore"):
        ends = np.outer(
            np.array([limits.max, limits.tiny, limits.smallest_subnormal], np.longdouble) ** (1 / exponent),
            rng.uniform(0.5, 2, 2000),
        )
        x = np.concatenate(
            [special(dtype), ordinary(dtype, 9001, rng), whole_range(dtype, 9001, rng), ends.ravel().astype(dtype)]
        )
        (actual,), truth = compiled(lambda t: [t**exponent], x), x.astype(np.longdouble) ** np.longdouble(exponent)
        expected = truth.astype(dtype)
    assert actual.dtype == dtype
    assert ulp_errors(actual, truth).max() <= 4
    is_edge = (x == 0) | ~np.isfinite(x) | np.isnan(expected)
    np.testing.assert_array_equal(actual[is_edge], expected[is_edge])
    np.testing.assert_array_equal(*[np.signbit(each[~np.isnan(expected)]) for each in (actual, expected)])


def test_whole_results_are_exact():
    x = np.arange(1.0, 21)
    for actual, expected in zip(compiled(lambda t: [t**12, (t * t) ** 2.5], x), (12, 5), strict=True):
        assert actual.tolist() == [n**expected for n in range(1, 21)]

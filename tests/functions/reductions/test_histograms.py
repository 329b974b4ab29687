"""A histogram with no range is traced, and has NumPy's edges, counts and errors."""

import numpy as np
import pytest

import tenfold as ten
from tests.support.fuse_oracle import assert_same, outcome


def counted(x, bins):
    return np.histogram(x * 1, bins)


def weighted(x, bins):
    return np.histogram(x * 1, bins, weights=(x > 0) * 0.5 + 1, density=True)


def only_edges(x, bins):
    return np.histogram(x * 1, bins)[1]


def unused(x, bins):
    np.histogram(x * 1, bins)
    return x * 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bins", [1, 7, 1000])
@pytest.mark.parametrize("function", [counted, weighted])
def test_values_on_and_beside_the_edges(function, bins, dtype, traced):
    fused, rng = ten.fuse(function), np.random.default_rng(bins)
    for _ in range(20):
        low = rng.standard_normal() * 10.0 ** rng.integers(-20, 20)
        edges = np.linspace(dtype(low), dtype(low + abs(low) * 10 ** rng.uniform(-3, 3)), bins + 1)
        x = np.resize([edges, np.nextafter(edges, edges[0]), np.nextafter(edges, edges[-1])], 3011)
        with ten.profile() as profile:
            assert_same(outcome(fused, [x, bins]), outcome(function, [x, bins]))
    assert profile.launches
    assert not profile.numpy_steps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [counted, weighted, only_edges, unused])
def test_ranges_that_numpy_widens_or_refuses(function, dtype, traced):
    fused, limits = ten.fuse(function), np.finfo(dtype)
    narrow = [[1, 1 + steps * limits.eps] for steps in (1, 6, 7, 9)]
    tiny = [[0, steps * limits.smallest_subnormal] for steps in (1, 7, 11, 100)]
    odd = [[3], [0.0, -0.0], [1e30], [1, np.nan], [1, np.inf], [-np.inf], [limits.min, limits.max], [0, limits.max]]
    for values in [*narrow, *tiny, *odd]:
        for x in (np.arange(33, dtype=dtype), np.resize(np.array(values, dtype), 33)):
            assert_same(outcome(fused, [x, 7]), outcome(function, [x, 7]))


@pytest.mark.parametrize("values", [[1.0, 2.5, 4.0], [3.0, 3.0, 3.0]])
def test_a_fused_function_of_tensors(values, traced):
    fused = ten.fuse(counted)
    for _ in range(3):
        for ours, theirs in zip(fused(ten.asarray(values), 7), counted(np.array(values), 7), strict=True):
            np.testing.assert_array_equal(ours, theirs)

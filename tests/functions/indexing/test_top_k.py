import numpy as np
import pytest
from hypothesis import given, strategies as st

import tenfold as ten
from tests.support.properties import MODES, assert_equal, dtypes, on, quick, seeds, shapes_and_axes, ties


def check(x, k, axis, mode):
    # Ranks order as the values do, with NaN last, and can be negated.
    ranks = np.unique(x.astype(np.float32) if x.dtype.kind == "V" else x, return_inverse=True)[1].reshape(x.shape)
    places = np.argsort(-ranks if mode == "largest" else ranks, axis, stable=True).take(range(k), axis)
    values, indices = ten.top_k(ten.asarray(x), k, axis=axis, mode=mode)
    assert_equal(indices, places)
    assert_equal(values, np.take_along_axis(x, places, axis))


@pytest.mark.parametrize("mode", ["largest", "smallest"])
@quick
@given(
    seeds,
    shapes_and_axes(),
    dtypes.filter(lambda dtype: dtype.kind != "c"),
    st.sampled_from([1, 2, 5, 32, 33, 600, 10**6]),
)
def test_against_a_stable_sort(mode, seed, shape_and_axis, dtype, k):
    shape, axis = shape_and_axis
    for backend in MODES:
        with on(backend):
            check(ties(seed, shape, dtype), min(k, shape[axis]), axis, mode)


@pytest.mark.parametrize("k", [3, 100, 5000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint64, np.int8])
def test_long_rows_of_any_bits(k, dtype, compiled):
    x = np.random.default_rng(k).integers(0, 256, (2, 300_007 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    x[1].sort()
    check(x, k, 1, "largest")
    check(x[0, :, None], k, 0, "smallest")


@pytest.mark.parametrize("k", [2, 50])
@pytest.mark.parametrize("dtype", [np.int64, np.int8])
def test_rows_of_the_least_or_greatest_number(k, dtype, compiled):
    limits = np.iinfo(dtype)
    check(np.repeat(np.array([[limits.min], [limits.max]], dtype), 1001, axis=1), k, 1, "largest")


def test_bad_arguments():
    for k in (0, 4, -1):
        with pytest.raises(ValueError, match=f"from 1 to 3, .* not {k}"):
            ten.top_k(ten.ones(3), k)
    with pytest.raises(np.exceptions.AxisError):
        ten.top_k(ten.ones(3), 1, axis=1)
    with pytest.raises(ValueError, match="'biggest'"):
        ten.top_k(ten.ones(3), 1, mode="biggest")
    with pytest.raises(TypeError, match="complex128"):
        ten.top_k(ten.ones(3, complex), 1)

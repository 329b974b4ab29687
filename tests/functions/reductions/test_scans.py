import numpy as np
import pytest
from hypothesis import given, strategies as st

import tenfold as ten
from tests.support.every_dtype import HALF
from tests.support.platforms import needs_long_double
from tests.support.properties import MODES, assert_equal, dtypes, on, quick, seeds, shapes_and_axes, ties

SCANS = {
    np.add: ten.cumulative_sum,
    np.multiply: ten.cumulative_prod,
    np.maximum: ten.cumulative_max,
    np.minimum: ten.cumulative_min,
}


@pytest.mark.parametrize("ufunc", SCANS, ids=lambda ufunc: ufunc.__name__)
@quick
@given(seeds, shapes_and_axes(), dtypes, st.booleans())
def test_against_numpy(ufunc, seed, shape_and_axis, dtype, transposed):
    shape, axis = shape_and_axis
    x = ties(seed, shape, dtype)
    if ufunc is np.multiply and x.dtype.kind in "fcV":
        x = np.where(abs(x) < 4, np.where(x.real < 0, -1, 1), x).astype(dtype)
    for mode in MODES:
        with on(mode):
            expected = ufunc.accumulate(x.astype(np.float32) if dtype in HALF else x, axis)
            tensor = ten.asarray(x.T).T if transposed else ten.asarray(x)
            assert_equal(SCANS[ufunc](tensor, axis=axis), expected.astype(dtype) if dtype in HALF else expected)


@needs_long_double
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3_000_001,), (40_001, 67), (300_001, 3)], ids=str)
def test_a_running_sum_never_decreases_and_ignores_the_threads(shape, dtype):
    x = np.random.default_rng(0).random(shape, dtype) ** 40
    results = []
    for threads in (1, 2, 9):
        with ten.options(threads=threads):
            results.append(ten.cumsum(x, 0).numpy())
    assert (np.diff(results[0], axis=0) >= 0).all()
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()
    truth = np.cumsum(x, 0, np.longdouble)
    assert abs(results[0] - truth).max() <= abs(np.cumsum(x, 0) - truth).max()


@pytest.mark.parametrize("length", [5, 300_001])
def test_a_scan_fuses_with_what_feeds_and_follows_it(length, compiled):
    x = np.arange(length) % 7
    result = (np.cumsum(np.roll(ten.asarray(x), 2) * 3) + 1).astype(np.int32)
    plan = ten.explain(result)
    assert [len(kernel.stores) for kernel in plan.kernels] == [1]
    assert_equal(result, (np.cumsum(np.roll(x, 2) * 3) + 1).astype(np.int32))


def test_particulars(backend):
    assert np.signbit(ten.cumsum(ten.full(100, -0.0)).numpy()).all()
    assert ten.cumulative_sum([1, 2], include_initial=True).tolist() == [0, 1, 3]
    assert ten.cumulative_prod(ten.ones((0, 2)), axis=0, include_initial=True).tolist() == [[1, 1]]
    assert np.logical_or.accumulate(ten.asarray([0, 2, 0])).tolist() == [False, True, True]
    with pytest.raises(ValueError, match=r"needs an axis .* \(2, 2\)"):
        ten.cumulative_max(ten.ones((2, 2)))


@pytest.mark.parametrize("length", [1, 3, 100_001])
def test_a_complex_running_product_begins_with_its_first_element(length, backend):
    z = np.ones((2, length), complex)
    z[:, 0] = np.inf, complex(np.nan, 2)
    np.testing.assert_array_equal(ten.cumprod(z, 1).numpy()[:, :1].copy().view(float), [[np.inf, 0], [np.nan, 2]])


@pytest.mark.parametrize("dtype", HALF, ids=str)
def test_half_types_accumulate_in_float32(dtype, backend):
    ones = ten.asarray(np.ones(4096, dtype))
    counted = ten.scatter(ten.zeros(1, dtype), np.zeros(4096, int), ones, op="add")[0]
    results = [ones.sum(), ones.cumsum()[-1], ones.mean() * 4096, counted]
    assert [(result.dtype, float(result)) for result in results] == [(dtype, 4096)] * 4
    assert ten.prod(np.array([256, 256, 2**-8, 2**-8], dtype)).item() == 1

"""Operations that must match NumPy bit for bit, on inputs that cross between their fast and slow paths."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._base import dtypes
from tests.support.every_dtype import HALF
from tests.support.maths_checks import assert_same, compiled, evaluate
from tests.support.maths_samples import any_bits, ordinary, whole_range

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

half_dtypes = pytest.mark.parametrize("dtype", HALF, ids=str)


def assert_matches(names, *arrays):
    results = compiled(lambda *tensors: [getattr(ten, name)(*tensors) for name in names], *arrays)
    for name, actual in zip(names, results, strict=True):
        assert_same(actual, getattr(np, name)(*arrays), arrays)


def every_value(dtype):
    return np.arange(256**dtype.itemsize).astype(dtypes.unsigned_like(dtype)).view(dtype)


@pytest.mark.parametrize("dtype", [dtypes.INT8, dtypes.UINT8], ids=str)
def test_every_pair_of_bytes(dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(every_value(dtype), every_value(dtype)))
    assert_matches(["floor_divide", "remainder", "fmod", "bitwise_left_shift", "bitwise_right_shift"], x, y)
    assert_matches(["pow"], x, y & np.iinfo(dtype).max)


@pytest.mark.parametrize("dtype", [*dtypes.SIGNED[1:], *dtypes.UNSIGNED[1:]], ids=str)
def test_integer_division_beside_whole_quotients(dtype):
    rng = np.random.default_rng(0)
    x, y = ordinary(dtype, 100_001, rng), ordinary(dtype, 100_001, rng)
    x = x // y * y + rng.integers(-1, 2, x.size).astype(dtype)
    assert_matches(["floor_divide", "remainder", "fmod"], x, y)


@pytest.mark.parametrize("dtype", [dtypes.FLOAT32, dtypes.FLOAT64], ids=str)
def test_float_division_beside_whole_quotients(dtype):
    rng = np.random.default_rng(0)
    y = whole_range(dtype, 100_000, rng)
    multiples = y * np.round(rng.choice([-1, 1], y.size) * 2 ** rng.uniform(-1, 60, y.size)).astype(dtype)
    x = np.concatenate([multiples, np.nextafter(multiples, 0), rng.permutation(y)])
    assert_matches(["floor_divide", "remainder", "fmod", "nextafter"], x, np.tile(y, 3))


@half_dtypes
def test_arithmetic_on_every_half_number(dtype):
    x = every_value(dtype)
    y = np.random.default_rng(0).permutation(x)
    assert_matches(["add", "multiply", "divide", "floor_divide", "remainder", "nextafter"], x, y)
    assert_matches(["sqrt", "negative"], x)


@half_dtypes
@pytest.mark.parametrize("source", [dtypes.FLOAT32, dtypes.FLOAT64], ids=str)
def test_rounding_at_every_tie_between_half_numbers(source, dtype):
    x = every_value(dtype).astype(source)
    x = np.unique(x[np.isfinite(x)])
    ties = np.append(x[:-1] + np.diff(x) / 2, x[-1] + (x[-1] - x[-2]) / 2)
    below, above = np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)
    (actual,) = compiled(lambda tensor: [tensor.astype(dtype).astype(source)], np.concatenate([below, ties, above]))
    expected = np.concatenate([x, ties.astype(dtype).astype(source), np.append(x[1:], source.type(np.inf))])
    np.testing.assert_array_equal(actual, expected)


def test_float64_rounds_once_to_bfloat16(backend):
    x = ten.asarray([1 + 2**-8 + 2**-40, 1 + 2**-8])
    assert x.astype(dtypes.bfloat16()).astype(np.float64).tolist() == [1 + 2**-7, 1]


def test_wide_integers_round_once_to_bfloat16():
    tie = 2**62 + 2**54
    x = np.array([tie - 1, tie, tie + 1, -tie - 1])
    (actual,) = compiled(lambda tensor: [tensor.astype(dtypes.bfloat16()).astype(np.int64)], x)
    assert actual.tolist() == [2**62, 2**62, 2**62 + 2**55, -(2**62) - 2**55]


def test_any_byte_that_is_not_zero_is_true():
    x = any_bits(dtypes.BOOL, 1001, np.random.default_rng(0))
    assert_same(evaluate("logical_not", x), x.view(np.uint8) == 0)


@pytest.mark.parametrize("dtype", [*dtypes.SIGNED[1:], *dtypes.UNSIGNED[1:]], ids=str)
def test_integer_division_at_every_pair_of_magnitudes(dtype):
    rng, bits = np.random.default_rng(0), 8 * dtype.itemsize
    # Neighbouring lanes have the same magnitudes, so that each of the paths is taken.
    shifts = np.indices((bits, bits, 128))[:2].reshape(2, -1).astype(dtype)
    x, y = (any_bits(dtype, shifts.shape[1], rng) >> shift for shift in shifts)
    for numerators in (x, x // y * y, x // y * y - dtype.type(1), np.full_like(x, np.iinfo(dtype).min)):
        assert_matches(["floor_divide", "remainder", "fmod"], numerators, y)


@half_dtypes
def test_half_numbers_that_are_only_moved_keep_their_bits(dtype):
    x = every_value(dtype).reshape(256, 256)
    (actual,) = compiled(lambda t: [np.roll(t, 3, 1)[::-1]], x)
    assert actual.tobytes() == np.roll(x, 3, 1)[::-1].tobytes()

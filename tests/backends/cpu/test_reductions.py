"""Reductions keep their accuracy and their bits however they are split."""

import numpy as np
import pytest

import tenfold as ten

SHAPES = [((1_000_003,), None), ((3, 300_001), 1), ((30_001, 67), 0), ((300_001, 2), 0), ((131, 257, 33), (0, 2))]


@pytest.mark.parametrize(("shape", "axis"), SHAPES, ids=str)
def test_the_bits_do_not_depend_on_the_threads(shape, axis, compiled):
    x = np.random.default_rng(0).standard_normal(shape, np.float32) * 1e4
    results = []
    for threads in (1, 2, 7):
        with ten.options(threads=threads):
            results.append(ten.stack([ten.sum(x, axis), ten.var(x, axis)]).tobytes())
    assert results[0] == results[1] == results[2]
    np.testing.assert_allclose(ten.var(x, axis).numpy(), x.astype(np.float64).var(axis), rtol=1e-6)


def test_long_float32_sums(backend):
    ones = ten.asarray(np.ones((20_000_000, 2), np.float32), copy=False)
    assert ones[:, 0].sum().item() == 2e7
    assert ones.sum(axis=0).tolist() == [2e7, 2e7]


@pytest.mark.parametrize("repeats", [1, 10_001])
def test_variance_does_not_cancel(repeats, backend):
    assert ten.var(np.tile([1e8 + 1, 1e8 + 2, 1e8 + 6], repeats)).item() == pytest.approx(14 / 3, rel=1e-12)


@pytest.mark.parametrize("length", [4, 100, 700_001])
def test_the_first_nan_or_tie_wins_in_any_lane(length, backend):
    for place in {0, 1, length // 2, length - 2}:
        x = np.full(length, -5.0)
        x[[place, -1]] = -4
        assert (ten.argmax(x).item(), ten.max(x).item(), ten.max_abs(x).item()) == (place, -4, 5)
        x[[place, -1]] = np.nan
        assert ten.argmax(x).item() == ten.argmin(x).item() == place
        assert np.isnan([ten.max(x).item(), ten.min(x).item(), ten.max_abs(x).item()]).all()


@pytest.mark.parametrize("repeats", [1, 333])
def test_positions_are_logical(repeats, backend):
    m = np.tile([[1, 2, 9], [4, 9, 3]], (repeats, repeats))
    assert (ten.argmax(m).item(), ten.asarray(m).T.argmax().item()) == (m.argmax(), m.T.argmax())


@pytest.mark.parametrize("repeats", [1, 100_001])
def test_nan_sorts_last_and_stays_in_a_running_maximum(repeats, backend):
    x = np.tile([2, np.nan, 7, np.nan], repeats)
    np.testing.assert_array_equal(ten.cumulative_max(x), np.maximum.accumulate(x))
    np.testing.assert_array_equal(ten.argsort(x), np.argsort(x, stable=True))


@pytest.mark.parametrize("length", [4, 400_001])
def test_the_mean_of_integers_does_not_wrap(length, backend):
    x = ten.asarray(np.full(length, 2**62))
    assert (x.mean().item(), x.sum().item()) == (2.0**62, length % 4 * 2**62)


def test_counters_have_64_bits():
    length = 2**31 + 1
    assert ten.broadcast_to(ten.asarray([1]), (length,)).sum().item() == length
    assert ten.arange(length + 5).argmax().item() == length + 4


def test_empty_tensors(backend):
    assert ten.zeros((0, 3)).sum(axis=0).tolist() == [0, 0, 0]
    assert (ten.ones((2, 0)) @ ten.ones((0, 2)) + 1).tolist() == [[1, 1], [1, 1]]
    assert ten.all(ten.zeros(0)).item() is True
    assert (ten.ones((0, 3)).max(axis=1) + 1).shape == (0,)
    with pytest.raises(ValueError, match="empty"):
        ten.max(ten.zeros(0))


@pytest.mark.parametrize("axis", [0, ()])
def test_a_product_of_one_complex_number(axis, backend):
    z = np.array([[complex(np.nan, 0), complex(np.inf, 0), complex(1, -np.inf), 2 + 3j]])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.asarray(ten.asarray(z).prod(axis)).view(float), z.prod(axis).view(float))

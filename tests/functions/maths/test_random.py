import numpy as np
import pytest
import scipy.stats

import tenfold as ten
from tenfold._graph import build, helpers
from tenfold._runtime.evaluation import data_of
from tests.support.properties import MODES, on

# Threefry-2x32 with 20 rounds, from the kat_vectors file of D. E. Shaw Research's Random123: counter, key, result.
PUBLISHED = [
    [(0x00000000, 0x00000000), (0x00000000, 0x00000000), (0x6B200159, 0x99BA4EFE)],
    [(0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)],
    [(0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)],
]


@pytest.mark.parametrize("repeats", [1, 333])
def test_the_published_vectors(repeats, backend):
    words = np.array([[low | high << 32 for low, high in row] for row in PUBLISHED], np.uint64)
    counters, keys, results = np.tile(words, (repeats, 1)).T
    node = helpers.record_map(helpers.THREEFRY, ten.uint64, build.capture(counters), build.capture(keys))
    np.testing.assert_array_equal(data_of(node), results)


def draws(seed):
    rng = ten.random.default_rng(seed)
    return [rng.random((301, 333)), rng.random(7, ten.float32), rng.integers(-5, 2**62, 100_001), rng.integers(9)]


def test_a_stream_is_the_same_on_any_back_end_threads_or_order_of_reading():
    with on("never"):
        expected = [draw.tobytes() for draw in draws(1)]
    for threads in (1, 5):
        with on("always"), ten.options(threads=threads):
            assert [draw.tobytes() for draw in reversed(draws(1))] == expected[::-1]
    assert draws(2)[0].tobytes() != expected[0]


def test_calls_take_successive_stretches():
    whole, parts = ten.random.default_rng(3), ten.random.default_rng(3)
    assert whole.random(10).tolist() == [*parts.random(4).tolist(), *parts.random(6).tolist()]


def test_numbers_are_made_inside_their_reader():
    rng = ten.random.default_rng(0)
    x, y = rng.random((2000, 1000)), rng.standard_normal((2000, 1000))
    share = (x * x < abs(y)).mean()
    plan = ten.explain(share)
    assert len(plan.kernels) == 1
    assert plan.peak_bytes < 100_000


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distributions(mode, dtype):
    rng = ten.random.default_rng(0)
    with on(mode):
        uniform, normal = rng.random(200_001, dtype).numpy(), rng.standard_normal(200_001, dtype).numpy()
        shifted = rng.normal([0, 10], 2, (50_000, 2)).numpy() - [0, 10]
    assert abs(rng.uniform(np.int8(-100), np.int8(100), 10_000).mean()) < 3
    assert uniform.dtype == normal.dtype == dtype
    assert 0 <= uniform.min() <= uniform.max() < 1
    samples = [(uniform, "uniform"), (normal, "norm"), (shifted.ravel() / 2, "norm")]
    assert min(scipy.stats.kstest(*sample).pvalue for sample in samples) > 0.001
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 2, bool),
        (-3, 4, "int8"),
        (0, 256, "uint8"),
        (-(2**63), 2**62, "int64"),
        (0, 2**64, "uint64"),
        (5, 2**33, int),
    ],
)
def test_integers_are_uniform_in_their_range(low, high, dtype, backend):
    numbers = ten.random.default_rng(0).integers(low, high, 20_001, dtype).numpy()
    assert numbers.dtype == dtype
    offsets, bins = [int(number) - low for number in numbers], min(high - low, 16)
    assert 0 <= min(offsets) <= max(offsets) < high - low
    assert (
        scipy.stats.chisquare(np.bincount([x * bins // (high - low) for x in offsets], minlength=bins)).pvalue > 0.001
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda rng: rng.integers(3, 3), "from 3 to 3"),
        (lambda rng: rng.integers(300, dtype="uint8"), "uint8"),
        (lambda rng: rng.random(-1), "negative"),
        (lambda rng: rng.random(3, "int8"), "int8"),
        (lambda rng: rng.normal(0, -1), "-1"),
        (lambda rng: rng.uniform(1, 0), "in order"),
        (lambda rng: ten.random.default_rng(-1), "seed"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(ten.TenfoldError, match=words):
        call(ten.random.default_rng(0))

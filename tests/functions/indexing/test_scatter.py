import numpy as np
import pytest
from hypothesis import given

import tenfold as ten
from tests.support.every_dtype import HALF
from tests.support.properties import MODES, assert_equal, dtypes, on, quick, seeds, shapes_and_axes, ties

UFUNCS = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


def expected_of(x, indices, values, axis, op):
    key, result = list(np.indices(indices.shape, sparse=True)), x.copy()
    key[axis] = indices
    if op == "set":
        result[tuple(key)] = values
    else:
        UFUNCS[op].at(result, tuple(key), values)
    return result


@pytest.mark.parametrize("op", ["set", *UFUNCS])
@quick
@given(seeds, shapes_and_axes(), dtypes)
def test_against_numpy(op, seed, shape_and_axis, dtype):
    (shape, axis), rng = shape_and_axis, np.random.default_rng(seed)
    domain = list(shape)
    domain[axis] = rng.choice([1, 3, 41])
    x, values = ties(seed, shape, dtype), ties(seed + 2, domain, dtype)
    values = np.sign(values) if op == "multiply" and values.dtype.kind in "fcV" else values
    indices = rng.integers(-shape[axis], min(shape[axis], 5), domain)
    for mode in MODES:
        with on(mode):
            tensor = ten.asarray(x)
            wide = [each.astype(np.float32) if dtype in HALF else each for each in (x, values)]
            expected = expected_of(wide[0], indices, wide[1], axis, op).astype(dtype)
            assert_equal(ten.scatter(tensor, ten.asarray(indices) + 0, values, axis, op), expected)
            assert_equal(tensor, x)


@pytest.mark.parametrize("op", ["set", *UFUNCS])
@pytest.mark.parametrize(("target", "count"), [((101,), 400_003), ((200_003,), 400_003), ((5003, 40), 9001)], ids=str)
def test_threads_lose_no_update_and_change_no_bit(op, target, count):
    rng = np.random.default_rng(0)
    x, values = rng.random(target), 1 + rng.standard_normal((count, *target[1:])) / 100
    indices = rng.integers(0, target[0], (count, *[1] * len(target[1:])))
    results = []
    for threads in (1, 2, 7):
        with ten.options(threads=threads):
            results.append(ten.scatter(x, indices, values, 0, op).numpy())
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()
    np.testing.assert_allclose(results[0], expected_of(x, np.broadcast_to(indices, values.shape), values, 0, op), 1e-12)


@pytest.mark.parametrize("length", [0, 5, 300_001])
@pytest.mark.parametrize("mode", MODES)
def test_bincount(length, mode):
    x, weights = np.arange(length) * 7 % 11, np.arange(length, dtype=np.float32) % 3
    with on(mode):
        assert_equal(np.bincount(ten.asarray(x) + 1), np.bincount(x + 1))
        assert_equal(np.bincount(ten.asarray(x.astype(np.uint8)), weights, 20), np.bincount(x, weights, 20))


@pytest.mark.parametrize("mode", MODES)
def test_functions_that_change_their_argument(mode):
    x, counts = ten.zeros((2, 3)), np.zeros(2)
    with on(mode):
        np.put_along_axis(x[:, ::-1], np.array([[0], [2]]), 7, axis=1)
        np.subtract.at(x[0], [0, 0, 1], [1, 2, 4])
        np.add.at(counts, ten.asarray([0, 0, 1]), [1, 2, 4])
        assert (x.tolist(), counts.tolist()) == ([[-3, -4, 7], [7, 0, 0]], [3, 4])


def test_a_half_target_takes_values_past_its_range(backend):
    for op, start, value in (
        ("add", -60_000, 70_016.0),
        ("multiply", 2.0**-10, 2.0**17),
        ("multiply", 2.0**15, 2.0**-26),
    ):
        expected = np.full(2, start, np.float16)
        x = ten.asarray(expected)
        made = ten.scatter(x, [0], [value], op=op)
        for target in (x, expected):
            UFUNCS[op].at(target, [0], np.array([value]))
        assert_equal(x, expected)
        assert_equal(made, expected)


def test_many_factors_keep_their_order(compiled):
    x = ten.zeros(3)
    np.multiply.at(x, np.arange(140_023) % 3, np.full(140_023, 2.0))
    assert x.tolist() == [0, 0, 0]


def test_a_scatter_reads_its_operands_as_they_were(backend):
    x = ten.asarray(np.roll(np.arange(101), 1))
    x[x] = x[::-1]
    expected = np.roll(np.arange(101), 1)
    expected[expected.copy()] = expected[::-1].copy()
    assert_equal(x, expected)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: ten.scatter(ten.ones(3), [0], 1, op="sum"), ValueError, "'sum'"),
        (lambda: ten.scatter(ten.ones(3), [0.5], 1), IndexError, "float64"),
        (lambda: ten.scatter(ten.ones((3, 2)), [0], 1), ValueError, "rank"),
        (lambda: ten.scatter(ten.ones(3), [0, 1], [1, 2, 3]), ValueError, r"\(3,\) into shape \(2,\)"),
        (lambda: ten.scatter(ten.ones(0), ten.arange(2), 1), IndexError, "size 0"),
        (lambda: ten.scatter([4, 1], [0], 0.5, op="multiply"), TypeError, "float64 values into int64"),
        (lambda: ten.bincount([1, -2]), ValueError, "-2"),
        (lambda: ten.bincount([1.5]), TypeError, "float64"),
        (lambda: ten.bincount([2**60]), ValueError, "too big"),
    ],
)
def test_bad_input(call, kind, words):
    with pytest.raises(kind, match=words) as caught:
        call()
    assert isinstance(caught.value, ten.TenfoldError)


@pytest.mark.parametrize("length", [50, 3000, 15_000])
@pytest.mark.parametrize(("op", "ufunc"), [("add", np.add), ("multiply", np.multiply), ("min", np.minimum)])
def test_overlapping_chunks_count_each_value_once(length, op, ufunc, compiled):
    rng = np.random.default_rng(0)
    places, values, expected = (
        rng.integers(0, length, 140_023),
        2 * rng.integers(-9, 9, 140_023) + 1,
        np.ones(length, int),
    )
    result = ten.scatter(ten.asarray(expected), ten.asarray(places) + 0, values, op=op)
    assert max(ten.explain(result).buffer_sizes) < places.nbytes / 2
    ufunc.at(expected, places, values)
    np.testing.assert_array_equal(result, expected)

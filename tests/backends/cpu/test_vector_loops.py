"""Seams, tails, records and scans give NumPy's results at lengths on either side of a vector's."""

import itertools

import numpy as np
import pytest

import tenfold as ten
from tests.support.fuse_fixtures import unoptimised  # noqa: F401
from tests.support.fuse_oracle import numbers
from tests.support.numpy_oracle import lines

pytestmark = pytest.mark.usefixtures("compiled", "unoptimised")


def assert_agrees(line, shapes, dtype):
    for shape in shapes:
        arrays = {"x": numbers(*shape, dtype=dtype), "k": numbers(shape[1], dtype=np.int64) % shape[0] - 2}
        actual = eval(line, {"np": np} | {name: ten.asarray(each) for name, each in arrays.items()})
        np.testing.assert_array_equal(np.asarray(actual), eval(line, {"np": np} | arrays), strict=True)


@lines("""
    np.roll(x, 1, 1) + np.roll(x, -3, 1) * np.roll(x, 2, 0)
    np.roll(x, 5, 1)[:, ::-1] + np.roll(x[:, ::-1], 2, 1)
    np.roll(x, 4, 1)[:, 1::3] + np.roll(x, -1, 1)[:, :0:-3]
    np.roll(np.roll(x, 3, 1) + x, -7, 1).sum(axis=1)
    np.roll(x, 3) - x
    np.pad(x, 2, mode="reflect")[4:, 1:-3] - np.pad(x, 1, constant_values=5)[:-2, 2:]
    np.pad(x, ((1, 0), (40, 3)), mode="edge").max(axis=0)
    np.concatenate([x[:, :1], x[:, ::2] * 2, x[:, :0], x[:, ::-1]], axis=1).argmax(axis=1)
    np.cumsum(np.roll(x, 2, 1), axis=1)
""")
def test_seams(line):
    assert_agrees(line, [(5, 3), (11, 17), (11, 131), (9, 30_011)], np.float32)


@lines("""
    x[k, 0] + x[k, 1] * x[k, 2]
    x.T[:, :5][k % 3] * 2
    x[k, 1:8].sum(axis=1)
    x[:, :-2:3] + x[:, 1:-1:3] * x[:, 2::3]
    x[:, :-1:2] * x[:, 1::2] + x[:, :0:-2]
    np.stack([x[:, ::5], -x[:, ::5], x[:, ::5] * 2], axis=-1)
    np.where(x[0] > 0, x[k, 2], x[k, 3])
""")
def test_records_and_strided_tails(line):
    assert_agrees(line, [(9, 9), (9, 35), (11, 1001)], np.float32)


@lines("""
    np.cumsum(np.cumsum(x, axis=1), axis=1)
    np.cumsum(x, axis=1) - np.maximum.accumulate(x, axis=1)
    (np.maximum.accumulate(c := np.cumsum(x, axis=1), axis=1) - c).max(axis=1)
    np.cumsum(x - x.max(axis=1, keepdims=True), axis=1) - x.sum(axis=1, keepdims=True)
    (c := np.cumsum(x, axis=1)) - c[:, -1:] + c[:, ::-1]
    np.cumsum(np.cumsum(x, axis=1)[:, ::-1], axis=1)
    np.cumsum(np.cumsum(x, axis=0), axis=1).sum(axis=0)
    np.cumsum(x, axis=0).min(axis=0) + np.cumsum(x, axis=0)
    np.cumsum(x).argmax() + np.cumsum(x).sum()
""")
def test_scans_with_their_readers(line):
    assert_agrees(line, [(3, 5), (67, 131), (2, 70_001)], np.int64)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_32_bit_division_where_float32_stops_being_exact(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    signs = [1, -1] if limits.min else [1]
    edges = [sign * (2**power + step) for sign in signs for power in (0, 19, 20, 24) for step in (-1, 0, 1)]
    pairs = np.array([*itertools.product([*edges, limits.min, limits.max], repeat=2)]).T
    # One large lane sends its whole vector the slow way, so these stay small. They lie beside exact multiples.
    y = (2 ** rng.uniform(0, 20, 100_001)).astype(int) * rng.choice(signs, 100_001)
    x = (rng.integers(2**19, 2**20 - 1, y.size) // abs(y) * abs(y) + rng.integers(-1, 2, y.size)) * rng.choice(
        signs, y.size
    )
    x, y = np.hstack([pairs, pairs.repeat(32, axis=1), [x, y]]).astype(dtype)
    for function in (np.floor_divide, np.remainder, np.fmod):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(function(ten.asarray(x), ten.asarray(y)).numpy(), function(x, y), strict=True)

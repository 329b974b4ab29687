"""Seeded, quick property tests that run on both back ends."""

import contextlib

import numpy as np
from hypothesis import settings, strategies as st

import tenfold as ten
from tests.support.every_dtype import ALL

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32)
dtypes = st.sampled_from(ALL)
SHAPES = [(1,), (7,), (2, 3), (4, 1, 5), (67,), (33, 3), (5, 131), (19, 18, 17), (70_001,), (1025, 67), (3, 70_001)]


@st.composite
def shapes_and_axes(draw):
    shape = draw(st.sampled_from(SHAPES))
    return shape, draw(st.integers(-len(shape), len(shape) - 1))


def ties(seed, shape, dtype, special=True):
    """Few distinct values, and among floats now and then NaN, infinities and a negative zero."""
    rng = np.random.default_rng(seed)
    array = rng.integers(-3, 4, shape).astype(dtype)
    if special and seed % 2 and array.size and array.dtype.kind in "fV":
        array.flat[rng.integers(0, array.size, 5)] = [np.nan, np.inf, -np.inf, -0.0, np.nan]
    return array


@contextlib.contextmanager
def on(mode, numpy_steps=0):
    with ten.options(compile=mode), ten.profile() as profile, np.errstate(all="ignore"):
        yield
    assert mode == "never" or profile.numpy_steps <= numpy_steps, profile


MODES = ("never", "always")


def assert_equal(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    wide = np.float32 if expected.dtype.kind == "V" else expected.dtype
    np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide))

"""Compiled draws give the same numbers as Python's, and leave each stream where Python would."""

import random

import numpy as np
import pytest

from tests.support.loop_oracle import SIZES, at_each_size, check, check_native_on_x86
from tests.support.observations import random_states


def from_numpy_s_global_stream(out, _):
    for i in range(len(out)):
        out[i] = np.random.rand() + np.random.randn() + np.random.uniform(-1, 2) + np.random.randint(1, 7)


def from_a_generator(out, rng):
    for i in range(len(out)):
        out[i] = rng.random() + rng.normal(1, 2) + rng.exponential() + rng.integers(10) + rng.integers(2**40)


def from_python_s_stream(out, _):
    for i in range(len(out)):
        out[i] = random.random() + random.uniform(1, 3) + random.randint(1, 6) + random.randrange(1000)


def beside_draws_that_python_makes(out, rng):
    for i in range(len(out)):
        out[i] = rng.random() + rng.zipf(3) + np.random.randn() + np.random.wald(1, 1) + np.random.randn()
        out[i] += random.random() + random.betavariate(2, 2)


@pytest.fixture(autouse=True)
def restored_streams():
    states = random.getstate(), np.random.get_state()
    yield
    random.setstate(states[0])
    np.random.set_state(states[1])


def seeded(size):
    random.seed(size)
    np.random.seed(size)
    return np.zeros(size), np.random.default_rng(size)


def assert_streams_are_python_s(function, size):
    """The oracle has compared the generator's state already."""
    found = random_states()
    function(*seeded(size))
    assert found == random_states()


@pytest.mark.parametrize("function", [from_numpy_s_global_stream, from_a_generator, from_python_s_stream])
def test_draws_stay_native(function):
    check_native_on_x86(function, *at_each_size(seeded))
    assert_streams_are_python_s(function, SIZES[-1])


@pytest.mark.parametrize("mode", ["function", "exits"])
def test_no_draw_is_lost_or_repeated_between_the_tiers(mode):
    check(beside_draws_that_python_makes, lambda: seeded(101), mode=mode)
    assert_streams_are_python_s(beside_draws_that_python_makes, 101)

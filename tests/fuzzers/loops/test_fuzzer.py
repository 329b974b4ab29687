"""A seeded share of the loop fuzzer, and checks that it finds bugs in the guards and the exits."""

import pytest

from tests.fuzzers.loops import fuzz, independent
from tests.fuzzers.loops.planted_bugs import BUGS, MOST_SEEDS, caught
from tests.support import forcing

BATCH, BATCHES = 40, 5


@pytest.mark.parametrize("first", range(0, BATCH * BATCHES, BATCH))
def test_a_short_run(first):
    for seed in range(first, first + BATCH):
        fuzz.check(seed)


def test_a_short_run_on_the_default_tiers():
    for seed in range(BATCH):
        fuzz.check(seed, forcing.TIMED)


def test_a_short_run_of_loops_whose_turns_are_independent():
    for seed in range(14):
        independent.check(seed)


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name):
    """A change to the compiler can move a forced exit, so the search goes on if the recorded seed passes."""
    seed, *_ = BUGS[name]
    assert caught(name, [seed]) or caught(name, range(MOST_SEEDS))

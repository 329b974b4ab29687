"""A short seeded run of the gradient fuzzer."""

import numpy as np

from tenfold._features.gradients import composites
from tests.fuzzers.gradients import fuzz


def test_a_short_run():
    assert fuzz.fuzz(range(40)) == []


def test_it_finds_a_wrong_gradient(monkeypatch):
    program = ["a = np.polyval([s, 1], b)"]
    assert fuzz.failure(1, program) is None
    monkeypatch.setitem(composites.FUNCTIONS, np.polyval, lambda p, x: p[0] * fuzz.ten.stop_gradient(x) + p[1])
    assert "Not equal to tolerance" in fuzz.failure(1, program)

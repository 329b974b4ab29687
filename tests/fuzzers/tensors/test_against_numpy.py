"""Random programs give NumPy's answers on every back end, and on each kind of processor that this one can stand for."""

import os
import subprocess
import sys

import pytest

import tenfold as ten
from tenfold._backends.cpu import target
from tests import ROOT
from tests.fuzzers.tensors import random_programs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_on_the_reference():
    with ten.options(compile="never"), ten.profile() as profile:
        for seed in range(400):
            random_programs.run(seed)
    assert profile.launches == 0 < profile.numpy_steps


@pytest.mark.parametrize("first", range(100, 260, 40))
def test_compiled(first, compiled):
    with ten.profile() as profile:
        for seed in range(first, first + 40):
            random_programs.run(seed)
    assert profile.launches > 40


def test_repeated_programs_are_recognised(compiled):
    for seed in range(100, 130):
        random_programs.run(seed)
        with ten.profile() as profile:
            random_programs.run(seed)
            random_programs.run(seed)
        assert profile.plans == 0


@pytest.mark.parametrize(("level", "needs"), [("x86-64", "sse2"), ("x86-64-v3", "avx2")])
def test_on_a_lesser_processor(level, needs):
    if needs not in target.host().features:
        pytest.skip(f"this processor lacks {needs}")
    command = [sys.executable, "-m", random_programs.__name__, "300", "340"]
    result = subprocess.run(command, cwd=ROOT, env={**os.environ, "TENFOLD_CPU": level}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

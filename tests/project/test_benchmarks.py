"""The benchmarks run, and refuse wrong answers. Nothing here depends on a timing."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import engines
from benchmarks.checks import WrongResult, check
from benchmarks.measure import measure_size
from benchmarks.processes import merge
from benchmarks.workloads import inputs
from benchmarks.workloads.fields import WORKLOADS


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_tenfold_gives_numpy_s_answer(workload, backend, monkeypatch):
    monkeypatch.setitem(inputs.SIZES, "usual", lambda extent: min(extent, 131))
    engine = engines.load("tenfold")
    figures = measure_size(engine, engine.compile(workload.formula), workload, "usual", repeats=1)
    assert figures["warm"] > 0


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (np.float32([1, 2.1]), np.float32([1, 2])),
        (np.float32([1, np.nan]), np.float32([1, 2])),
        (np.float64([1, 2]), np.float32([1, 2])),
        (np.float32([1]), np.float32([1, 1])),
        (np.int64([1, 3]), np.int64([1, 2])),
        ((np.ones(2),), (np.ones(2), np.ones(2))),
    ],
)
def test_a_wrong_result_is_refused(result, expected):
    with pytest.raises(WrongResult):
        check(result, expected, 1e-3)


def test_rounds_keep_the_least_time_and_the_most_compilations():
    merged = merge({"a": {"warm": 1.0, "plans": 0}}, {"a": {"warm": 2.0, "plans": 1}, "b": {}})
    assert merged == {"a": {"warm": 1.0, "plans": 1}, "b": {}}


def test_the_command_prints_every_table():
    options = ["--engines", "tenfold", "numexpr", "--workloads", "softmax", "--repeats", "1", "--rounds", "1"]
    command = [sys.executable, "-m", "benchmarks", *options]
    printed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True).stdout
    assert printed.count("| softmax |") == 4
    assert "| Workload | NumPy | tenfold | numexpr |" in printed
    assert "## Fixed costs" in printed

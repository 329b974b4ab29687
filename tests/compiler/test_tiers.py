"""When code is compiled: never while it is cold, in mid loop once it is hot, and once for all processes."""

import subprocess
import sys

import numpy as np
import pytest
from loop_oracle import assert_same, fresh, outcome, reals

import tenfold as ten
from tenfold._base import disk_cache
from tenfold._compiler.native import linking

PROGRAM = """
import sys, numpy as np, tenfold as ten

@ten.fuse
def running(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1] * 0.5
    return x[-1]

with ten.options(compile=sys.argv[1]), ten.profile() as profile:
    result = running(np.arange(9.0))
print(result, profile.regions, profile.compilations, "llvmlite" in sys.modules)
"""


@pytest.fixture
def run(tmp_path):
    """Runs the program in a new process, which shares this session's disk cache."""
    (script := tmp_path / "program.py").write_text(PROGRAM)

    def run(mode):
        done = subprocess.run([sys.executable, script, mode], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


def files_in_the_cache():
    """A file that is written again has a new inode."""
    return {path: path.stat().st_ino for path in disk_cache.entries()}


def orbit(x, turns):
    for i in range(turns):
        x[i % 3] = np.sin(x[i % 3 - 1]) * 1.7 + x[:3] @ x[:3] / 99
    return i


def test_cold_code_compiles_nothing(run):
    assert run("auto")[1:] == ["0", "0", "False"]


def test_a_second_process_finds_its_region_in_the_disk_cache(run):
    first, stored = run("always"), files_in_the_cache()
    second = run("always")
    assert first[:2] == second[:2] == [first[0], "1"]
    assert stored and files_in_the_cache() == stored
    assert (int(first[2]) > 0, second[2]) == (True, "0")  # as for kernels, what is found on disk is not counted


def test_one_long_call_is_compiled_in_mid_loop():
    linking.library()  # or the call would have to be long enough to pay for that too
    fused = ten.fuse(fresh(orbit))
    with ten.profile() as profile:
        found = outcome(fused, [reals(3), 300_001])
    assert_same(found, outcome(orbit, [reals(3), 300_001]))
    assert (profile.regions, profile.exits, profile.compilations) == (1, 0, 1), profile
    lines = {
        int(line.source.rpartition(":")[2]) - orbit.__code__.co_firstlineno for line in profile.lines if line.is_native
    }
    assert 2 in lines and 3 not in lines  # the loop's body, and not the return


def test_never_compiles_nothing():
    fused = ten.fuse(fresh(orbit))
    with ten.options(compile="never"), ten.profile() as profile:
        found = outcome(fused, [reals(3), 100_001])
    assert_same(found, outcome(orbit, [reals(3), 100_001]))
    assert (profile.regions, profile.compilations) == (0, 0)


def test_never_does_not_enter_code_that_is_compiled_already():
    fused = ten.fuse(fresh(orbit))
    with ten.options(compile="always"):
        fused(reals(3), 5)
    with ten.options(compile="never"), ten.profile() as profile:
        fused(reals(3), 5)
    assert profile.regions == 0


def test_new_sizes_and_values_compile_nothing():
    fused = ten.fuse(fresh(orbit))
    with ten.options(compile="always"):
        fused(reals(3), 5)
        with ten.profile() as profile:
            fused(reals(1001), 7)
            fused(reals(18)[::2], 1001)
    assert (profile.regions, profile.compilations) == (2, 0)

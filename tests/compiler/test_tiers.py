"""When code is compiled: never while it is cold, in mid loop once it is hot, and once for all processes."""

import subprocess
import sys
import threading
import time
import types

import numpy as np
import pytest

import tenfold as ten
from tenfold._base import disk_cache
from tenfold._compiler.emit.operators import scalars
from tenfold._compiler.frontend import faults
from tenfold._compiler.native import linking
from tenfold._compiler.tiers import background, calling, clock, hooks, regions
from tenfold._compiler.tiers.calling import Caller
from tenfold._compiler.tiers.racing import Race
from tenfold._features.fuse import routes
from tests.support.forcing import forced
from tests.support.loop_oracle import assert_same, fresh, notes, outcome, reals
from tests.support.platforms import needs_full_speed, needs_native_loops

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


@needs_native_loops
def test_a_second_process_finds_its_region_in_the_disk_cache(run):
    first, stored = run("always"), files_in_the_cache()
    second = run("always")
    assert first[:2] == second[:2] == [first[0], "1"]
    assert stored and files_in_the_cache() == stored
    assert (int(first[2]) > 0, second[2]) == (True, "0")  # as for kernels, what is found on disk is not counted


@needs_full_speed
@needs_native_loops
def test_one_long_call_is_compiled_in_mid_loop():
    linking.library()  # or the call would have to be long enough to pay for that too
    fused = ten.fuse(fresh(orbit))
    with ten.profile() as profile:
        found = outcome(fused, [reals(3), 300_001])
    assert_same(found, outcome(orbit, [reals(3), 300_001]))
    assert profile.exits == 0 and {profile.regions, profile.compilations} <= {1, 2}, profile  # quick, then optimised
    lines = {
        int(line.source.rpartition(":")[2]) - orbit.__code__.co_firstlineno for line in profile.lines if line.is_native
    }
    assert {1, 2} <= lines and 3 not in lines  # the loop and its body, and not the return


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


@needs_native_loops
def test_new_sizes_and_values_compile_nothing():
    fused = ten.fuse(fresh(orbit))
    with ten.options(compile="always"):
        fused(reals(3), 5)
        with ten.profile() as profile:
            fused(reals(1001), 7)
            fused(reals(18)[::2], 1001)
    assert (profile.regions, profile.compilations) == (2, 0)


@needs_native_loops
def test_quick_code_is_optimised_when_its_function_is_called_again(monkeypatch):
    monkeypatch.setattr(clock.Clock, "has_started", True)
    monkeypatch.setattr(regions, "may_guess", lambda *_: True)
    monkeypatch.setattr(linking, "SECONDS_A_LINE", 1.0)
    monkeypatch.setattr(linking.jit, "find", lambda *_: None)
    caller, grades = Caller(fresh(orbit)), []

    def fused(*arguments):
        return caller.call(Race(), arguments, arguments, {})

    for _ in range(2):
        assert_same(outcome(fused, [reals(3), 40_001]), outcome(orbit, [reals(3), 40_001]))
        background.finish()
        grades += [compiled.linkable.is_quick for _, compiled in caller.hooks.loops[0].variants]
    assert (grades[0], grades[-1]) == (True, False)


@needs_native_loops
def test_quick_code_keeps_running_while_it_is_optimised(monkeypatch):
    may_finish, threads, optimise = threading.Event(), [], linking.jit.build

    def build(key, text, effort, *others):
        if effort != linking.llvm.QUICK:
            threads.append(threading.current_thread())
            assert may_finish.wait(60)
        return optimise(key, text, effort, *others)

    linking.library()
    monkeypatch.setattr(linking.jit, "build", build)
    monkeypatch.setattr(linking.jit, "find", lambda *_: None)
    monkeypatch.setattr(clock.Clock, "has_started", True)
    fused, expected = ten.fuse(fresh(orbit)), outcome(orbit, [reals(3), 100_001])
    for _ in range(3):
        with ten.profile() as profile:
            assert_same(outcome(fused, [reals(3), 100_001]), expected)
    may_finish.set()
    background.finish()
    assert profile.regions and threads and threading.current_thread() not in threads
    assert_same(outcome(fused, [reals(3), 100_001]), expected)


@pytest.fixture
def slow_cold_calls(monkeypatch):
    """To a race, a plain call takes 30 ms and a cold one 60 ms. Nothing pays. It gives the list of cold calls."""
    now, calls, call_cold = [0.0], [], hooks.Hooks.call_cold

    def read_clock():
        now[0] += 0.03
        return now[0]

    monkeypatch.setattr(calling, "time", types.SimpleNamespace(perf_counter=read_clock))
    monkeypatch.setattr(hooks.Hooks, "call_cold", lambda *given: calls.append(read_clock()) or call_cold(*given))
    monkeypatch.setattr(regions.Region, "pays", lambda *_: False)
    monkeypatch.setattr(routes._Router, "_new_route", lambda _: Race())
    background.finish()
    with ten.options(compile="auto"):
        yield calls


@needs_native_loops
def test_a_function_that_loses_its_race_while_cold_is_still_compiled(slow_cold_calls, monkeypatch):
    fused, before = ten.fuse(fresh(orbit)), clock.Clock.compilations
    for _ in range(7):
        fused(reals(3), 5)
    assert len(slow_cold_calls) == 2
    monkeypatch.setattr(regions.Region, "pays", lambda region, *_: not region.loop and not region.variants)
    monkeypatch.setattr(regions, "_LEEWAY", 1e9)
    for _ in range(40):
        fused(reals(3), 5)
    assert clock.Clock.compilations > before


@needs_native_loops
def test_a_function_that_keeps_losing_is_tried_less_and_less(slow_cold_calls):
    fused = ten.fuse(fresh(orbit))
    for _ in range(2000):
        fused(reals(3), 5)
    assert 2 < len(slow_cold_calls) < 100


def checksum(bits):
    crc = 0xFFFF
    for bit in bits:
        if crc & 1 != bit:
            crc = crc >> 1 ^ 0x8408
        else:
            crc >>= 1
    return crc


@needs_native_loops
@pytest.mark.parametrize("mode", ["function", "loops"])
def test_a_loop_on_its_own_may_select_in_place_of_a_branch_as_its_function_does(mode):
    caller, bits = Caller(fresh(checksum)), np.arange(99) % 3 % 2
    with forced(mode):
        assert caller.call(Race(), (bits,), (bits,), {}) == checksum(bits)
    ((_, compiled),) = (caller.hooks.whole if mode == "function" else caller.hooks.loops[0]).variants
    assert "!unpredictable" in compiled.linkable.text


@needs_native_loops
def test_brief_calls_give_way_to_the_background_thread_now_and_then(monkeypatch):
    caller, now, naps = Caller(fresh(orbit)), [1e9], []
    monkeypatch.setattr(background, "time", types.SimpleNamespace(perf_counter=lambda: now[0], sleep=naps.append))
    monkeypatch.setattr(background, "_last_nap", 0.0)

    def count_naps(has_jobs):
        monkeypatch.setattr(background, "has_jobs", lambda: has_jobs)
        for _ in range(100):
            now[0] += background._GIVING_WAY_SECONDS / 9.5
            caller.call(Race(), arguments := (reals(3), 5), arguments, {})
        return len(naps)

    with forced("function"):
        assert (count_naps(has_jobs=False), count_naps(has_jobs=True)) == (0, 10)


def test_guesses_take_a_tenth_of_the_time_at_most(monkeypatch):
    monkeypatch.setattr(clock, "_START", time.perf_counter() - 1000)
    monkeypatch.setattr(clock.Clock, "guessed", 90.0)
    assert (clock.may_guess(9), clock.may_guess(11)) == (True, False)


@needs_native_loops
def test_a_fault_in_the_compiler_leaves_the_function_to_python(monkeypatch):
    monkeypatch.setattr(scalars, "OPERATORS", None)
    with forced("function"), pytest.raises(TypeError):
        ten.fuse(fresh(orbit))(reals(3), 5)
    monkeypatch.setattr(faults, "IS_STRICT", False)
    expected = orbit(reals(3), 5)
    with forced("function"), ten.profile() as profile, pytest.warns(faults.CompilerWarning, match="report") as caught:
        for _ in range(2):
            np.testing.assert_equal(ten.fuse(fresh(orbit))(reals(3), 5), expected)
    assert (caught[0].filename, caught[0].lineno) == (__file__, orbit.__code__.co_firstlineno)
    assert len(caught) == len({each.lineno for each in caught})
    assert "bug in tenfold" in notes(profile)[0]


class Tree:
    def __init__(self, depth):
        self.children = [Tree(depth - 1) for _ in range(3 if depth else 0)]

    def names(self, found):
        found.add(repr(len(self.children)))
        for child in self.children:
            child.names(found)


def tidy(word):
    return word.title()


def with_tiny_helpers(tree, words):
    tree.names(found := set())
    for word in words:
        found.add(tidy(word))
    return found


@needs_full_speed
def test_few_calls_of_tiny_helpers_carry_hooks(monkeypatch):
    timed, call = [], hooks._Version.call
    monkeypatch.setattr(hooks._Version, "call", lambda *given: timed.append(None) or call(*given))
    tree, words = Tree(9), ["a", "b"] * 100_000
    assert ten.fuse(fresh(with_tiny_helpers))(tree, words) == with_tiny_helpers(tree, words)
    assert len(timed) < 2000  # of 230,000

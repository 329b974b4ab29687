"""Ctrl-C at any moment leaves every tensor either as it was or as it should become."""

import contextlib
import random
import sys
import warnings

import numpy as np
import pytest

import tenfold as ten
from tests.support.child_process import output_of
from tests.support.platforms import posix_only

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@contextlib.contextmanager
def interrupted_at(moment):
    """Python delivers a signal as a function starts, or as a native one returns. It yields a count of those."""
    seen = [0]

    def count(frame, event, native):
        if event == "c_return" and native.__name__ == "__enter__":  # a `with` statement holds signals back
            return
        if event in ("call", "c_return") and frame.f_code.co_filename not in (__file__, contextlib.__file__):
            seen[0] += 1
            if seen[0] == moment:
                raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(count)
        try:
            yield seen
        finally:
            sys.setprofile(None)


def shift(x):
    x[1:] = x[:-1] + 1


def add_to_a_view(x):
    x[::2].__iadd__(3)


@ten.fuse
def fused(x):
    return (x - x.max(axis=1, keepdims=True)).sum(axis=0)


@ten.skeleton
def traced(x):
    return (x * 2).cumsum(axis=0)


STEPS = {
    "in place": lambda x: x.__iadd__(1),
    "overlapping": shift,
    "through a view": add_to_a_view,
    "an item": lambda x: x.__setitem__((3, 4), -1),
    "scatter": lambda x: np.add.at(x, [0, 0, 5], 1),
    "a mask": lambda x: x.__setitem__(x > 3, 0),
    "a NumPy step": lambda x: x.__iadd__(np.sort(x * 2, axis=1)),
    "a product": lambda x: x.__iadd__(x @ x[:101].T),
    "fuse": lambda x: x.__iadd__(fused(x)),
    "a skeleton": lambda x: x.__iadd__(traced(x) if type(x) is ten.Tensor else (x * 2).cumsum(axis=0)),
}


def check_moments(step, count):
    before = np.arange(203.0 * 101).reshape(203, 101) % 7
    step(after := before.copy())

    def attempt(moment):
        x = ten.asarray(before - 1) + 1
        x = x.materialize() if moment % 2 else x
        earlier = x[0] * 2
        with interrupted_at(moment) as seen:
            step(x)
            x.materialize()
        assert np.array_equal(earlier, before[0] * 2), moment
        found = np.array(x)
        assert np.array_equal(found, after) or (moment > 0 and np.array_equal(found, before)), moment
        return seen[0]

    attempt(0), attempt(-1)
    moments = range(1, max(attempt(0), attempt(-1)) + 1)
    for moment in random.Random(0).sample(moments, min(count, len(moments))):
        attempt(moment)
    attempt(0)


@pytest.mark.parametrize("count", [60, pytest.param(5000, marks=pytest.mark.endurance)])
@pytest.mark.parametrize("name", STEPS)
def test_a_write_is_whole_or_absent(name, count, backend):
    check_moments(STEPS[name], count)


def three_statements(u, state):
    u[1:] += u[:-1]
    state["v"] = u * 2
    u *= 3


@pytest.mark.parametrize("is_warm", [False, True])
def test_an_interrupted_fused_call_leaves_whole_statements(is_warm, compiled):
    """Those of one trace may be left in any mix, as the elements of one NumPy call may."""
    start = np.arange(20_001.0) % 7
    three_statements(end := start.copy(), {})
    warm, filters = ten.fuse(three_statements), list(warnings.filters)

    def attempt(moment):
        function, u, state = warm if is_warm else ten.fuse(three_statements), start.copy(), {"v": start}
        with interrupted_at(moment) as seen:
            function(u, state)
        assert any([np.array_equal(u, each) for each in (start, end / 3, end)]), moment
        assert state["v"] is start or np.array_equal(state["v"], end / 3 * 2), moment
        function(u := start.copy(), state)
        assert np.array_equal(u, end) and type(np.zeros(3)) is type(state["v"]) is np.ndarray, moment
        assert warnings.filters == filters, moment
        return seen[0]

    attempt(0)
    moments = range(1, attempt(0) + 1)
    for moment in random.Random(0).sample(moments, min(60, len(moments))):
        attempt(moment)


@posix_only
@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 20), marks=pytest.mark.endurance)], ids=str)
def test_real_signals_while_importing_planning_compiling_and_running(seeds):
    program = """
        import random
        def interrupt(*_):
            if armed:
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        ten.configure(compile="always", threads=3)
        choose, interruptions, a = random.Random(SEED), 0, np.arange(300_300.0).reshape(300, 1001) % 9
        for _ in range(20):
            names = choose.choices(["add", "subtract", "maximum", "minimum", "multiply"], k=3)
            def compute(x):
                for name in names:
                    x = getattr(np, name)(x, x[::-1] + 1)
                return x.cumsum(axis=1) - x.max(axis=0)
            y, delay = compute(ten.asarray(a)), 0.002
            while not y.is_materialized:
                try:
                    armed, delay = True, delay * 1.5
                    signal.setitimer(signal.ITIMER_REAL, choose.uniform(0.01, 1) * delay)
                    y.materialize()
                    armed = False
                except KeyboardInterrupt:
                    armed, interruptions = False, interruptions + 1
            assert np.array_equal(y, compute(a)), names
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(interruptions)
    """
    for seed in seeds:
        assert int(output_of(program.replace("SEED", str(seed)))[0]) > 5


@posix_only
def test_signals_wait_for_the_imports_of_a_first_evaluation(monkeypatch, tmp_path):
    """An import that is cut short can leave a package half made, and Python 3.11 may turn the error into another."""
    monkeypatch.delenv("TENFOLD_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program = """
        import traceback
        class Finder:
            def find_spec(name, *_):
                signal.raise_signal(signal.SIGINT)
        def handle(*_):
            cut.append(any(frame.name == "find_spec" for frame in traceback.extract_stack()))
        ten.configure(compile="always", threads=3)
        cut, x = [], ten.exp(ten.arange(1e8)).cumsum().max()
        signal.signal(signal.SIGINT, handle)
        sys.meta_path.insert(0, Finder)
        x.materialize()
        print(len(cut) > 0, sum(cut))
    """
    assert output_of(program) == ["True", "0"]


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGUSR1"])
def test_a_signal_at_every_moment_of_a_call_to_llvm(name):
    program = f"""
        import itertools
        from tenfold._backends.cpu import jit
        signal.signal(signal.{name}, signal.default_int_handler)
        def compile(number):
            return jit.Unit(lambda: ("define i64 @{name}() {{ ret i64 %d }}" % number, ["{name}"])).code
        def count(frame, event, _):
            global left
            if "llvmlite" in frame.f_code.co_filename and event in ("call", "c_return") and not (left := left - 1):
                signal.raise_signal(signal.{name})
        kept = [compile(0)]
        for moment in itertools.count(1):
            left = moment
            try:
                sys.setprofile(count)
                kept.append(compile(moment))
                break
            except KeyboardInterrupt:
                sys.setprofile(None)
        sys.setprofile(None)
        other = threading.Thread(target=compile, args=[0], daemon=True)
        other.start(), other.join(20)
        print(moment > 100, left > 0, other.is_alive())
    """
    assert output_of(program) == ["True", "True", "False"]


@posix_only
def test_ctrl_c_stops_a_kernel_and_leaves_its_tensor_pending():
    program = """
        def total(length):
            return ten.sin(ten.arange(length) * 0.0).sum()
        total(10**7).item()
        endless = total(10**14)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        try:
            endless.item()
        except KeyboardInterrupt:
            print(endless.is_materialized, total(10**7).item(), time.monotonic() - start < 10)
    """
    assert output_of(program) == ["False", "0.0", "True"]

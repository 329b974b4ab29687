"""Fused functions beside other threads, and Ctrl-C."""

import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenfold as ten
from tests.support.child_process import output_of
from tests.support.fuse_oracle import STORAGE, numbers
from tests.support.platforms import posix_only


def on_threads(function, count):
    def work(number):
        with ten.options(compile="always"):
            return function(number)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(work, range(count)))
    finally:
        sys.setswitchinterval(interval)


def with_a_block(lock, state, x):
    with lock:
        state["total"] += x
        state["sum"] = state["sum"] + x * 2


def with_calls(lock, state, x):
    doubled = x * 2
    lock.acquire()
    state["total"] += x
    state["sum"] = state["sum"] + doubled
    lock.release()


@pytest.mark.parametrize("function", [with_a_block, with_calls])
def test_a_lock_in_the_body_protects_its_writes(function):
    lock, x, fused = threading.Lock(), np.ones(20_001), ten.fuse(function)
    state = {"total": x * 0, "sum": x * 0}
    with ten.options(compile="always"), ten.profile() as counts:
        fused(lock, state, x)
    on_threads(lambda _: fused(lock, state, x), 199)
    assert counts.launches
    assert_array_equal([state["total"], state["sum"]], [x * 200, x * 400])


@pytest.mark.parametrize("storage", ["row-major", "fortran", "reversed", "gaps"])
@pytest.mark.parametrize(
    "key",
    [
        lambda n: n,
        lambda n: (slice(None), slice(n, None, 4)),
        lambda n: [n],
        lambda n: np.broadcast_to(np.arange(4)[:, None] == n, (4, 10_004)),
    ],
    ids=["rows", "columns", "indices", "a mask"],
)
def test_threads_write_their_own_parts_of_one_array(key, storage):
    @ten.fuse
    def work(x, key):
        x[key] = x[key] * 1 + 1

    shared = STORAGE[storage](np.zeros((4, 10_004)))
    on_threads(lambda number: [work(shared, key(number)) for _ in range(50)], 4)
    assert (shared == 50).all()


def test_each_thread_has_its_own_results_and_error_state():
    @ten.fuse
    def ratio(x, c):
        t = x / c
        return t - t[::-1] * 0

    def call(number):
        with np.errstate(all="raise" if number % 2 else "ignore", under="ignore"):
            try:
                return ratio(x, float(number % 3))[0]
            except FloatingPointError:
                return None

    x = np.full(20_001, 6.0)
    expected = [6 / (n % 3) if n % 3 else None if n % 2 else np.nan for n in range(60)]
    np.testing.assert_equal(on_threads(call, 60), expected)


def test_recording_leaves_the_warnings_of_other_threads_alone(large):
    def warn_until_done():
        while not done.is_set():
            warnings.warn("not an error", stacklevel=1)

    done = threading.Event()
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as pool:
        other, interval = pool.submit(warn_until_done), sys.getswitchinterval()
        sys.setswitchinterval(1e-5)
        try:
            for _ in range(10):
                ten.fuse(lambda x: np.roll(x, 1) * 2 + x.max())(numbers(*large))
        finally:
            done.set()
            sys.setswitchinterval(interval)
        other.result()


def test_a_flag_that_another_thread_sets_is_seen(shape):
    @ten.fuse
    def work(state):
        deadline = time.monotonic() + 20
        while not state["stop"] and time.monotonic() < deadline:
            state["u"] += 1
        return state["stop"]

    state = {"u": numbers(*shape), "stop": False}
    threading.Timer(0.1, state.update, kwargs={"stop": True}).start()
    assert work(state)


@posix_only
def test_ctrl_c_ends_a_long_kernel_and_other_threads_do_not_wait_for_it(tmp_path):
    """Each call would take many minutes."""
    (tmp_path / "pairs.py").write_text(
        "import numpy as np\n"
        "def total(x):\n    return np.sin(x[:, None] * x).sum()\n"
        "def push(x):\n    x += np.sin(x[:, None] * x).sum(axis=1)\n"
        "def double(x):\n    return x * 2\n"
    )
    program = f"""
        sys.path.insert(0, {str(tmp_path)!r})
        import pairs
        x, double = np.linspace(0, 1, 1_000_000), ten.fuse(pairs.double)

        def interrupt():
            time.sleep(0.7)
            print(double(np.ones(4))[0], flush=True)
            os.kill(os.getpid(), signal.SIGINT)

        for function in map(ten.fuse, (pairs.total, pairs.push)):
            threading.Thread(target=interrupt).start()
            try:
                function(x)
            except KeyboardInterrupt:
                print((x == np.linspace(0, 1, len(x))).all(), function(np.zeros(1001)) or 0)
    """
    assert output_of(program, timeout=60) == ["2.0", "True", "0"] * 2

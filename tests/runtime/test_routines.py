"""Routines that report errors: their results, their memory, and their runs beside other threads."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenfold as ten
from tenfold._base.locks import lock
from tenfold._runtime.routines import Routine
from tests.runtime.reporting import routine_of
from tests.support.child_process import output_of
from tests.support.platforms import posix_only

HELPER = "from tests.runtime.reporting import routine_of"


def several_steps(x, y, factor):
    centred = np.tanh(x * factor) - y.mean(axis=0)
    return centred[::-1] * centred, np.cumsum(centred.T, axis=1), (centred * y).sum(), x


@pytest.mark.parametrize("shape", [(2, 3), (1001, 67), (1501, 701)])
def test_results_are_ordinary_arrays(shape):
    x, y = np.random.default_rng(0).random((2, *shape))
    routine, out = routine_of(several_steps, x, y, np.float64(1)), np.empty(shape)
    for factor, destinations in ((0.5, {}), (2.0, {0: out})):
        results, errors = routine.run_reporting([x, y, factor], destinations)
        assert errors == ()
        assert (results[0] is out) == bool(destinations)
        for actual, expected in zip(results, several_steps(x, y, factor), strict=True):
            assert actual.base is None
            assert actual.flags.owndata
            assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("given", [(), (0,), (2,), (0, 2)])
def test_equal_results_are_separate(given):
    x = np.arange(9001.0)
    destinations = {number: np.empty_like(x) for number in given}
    results, _ = routine_of(lambda x: (x + x, -x, x + x), x).run_reporting([x], destinations)
    assert_array_equal(results, [x + x, -x, x + x])
    assert not np.shares_memory(results[0], results[2])
    assert all(results[number] is array for number, array in destinations.items())


def test_a_bad_index_raises_and_spares_the_destination():
    x, index, out = np.arange(50.0), np.arange(50), np.zeros(50)
    routine = routine_of(lambda x, index: 1 / x[index], x, index)
    with pytest.raises(IndexError, match="index 50 "):
        routine.run_reporting([x, index + 1], {0: out})
    assert not out.any()
    assert routine.run_reporting([x + 1, index], {0: out})[0][0] is out
    assert_array_equal(out, 1 / (x + 1))


def growing(x):
    for _ in range(6):
        x = np.cumsum(np.concatenate([x[::-1], x[: x.size // 4]]) / x.size)
    return x.astype(np.float32)


def test_temporaries_share_memory_and_are_given_back():
    x = np.ones(1_000_003)
    routines = [routine_of(growing, x) for _ in range(3)]
    assert_allclose(routines[0].run_reporting([x])[0][0], growing(x), rtol=1e-6)
    tracemalloc.start()
    try:
        for routine in routines:
            routine.run_reporting([x])
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        growing(x)
        assert peak < 1.1 * tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert kept < x.nbytes / 10


def test_estimates_load_no_compiler():
    program = f"""
        {HELPER}
        def smooth(x):
            for _ in range(3):
                x = np.cumsum(x / 2)
            return x
        small, large = [routine_of(smooth, np.broadcast_to(0.0, size)) for size in (10_000, 1_000_000_000)]
        print(small.launches, small.kernels, small.is_brief, large.is_brief, small.seconds < 1e-4 < large.seconds)
        print(any("llvmlite" in name or "_backends.cpu" in name for name in sys.modules))
    """
    assert output_of(program) == ["3", "1", "True", "False", "True", "False"]


def test_a_run_does_not_wait_for_the_lock():
    x, slot = np.ones(100_003), ten.slot((100_003,))
    routine, plain = routine_of(np.cumsum, x), Routine([slot._read()], [(slot[ten.arange(5)] + 1)._read()])

    def run():
        return routine.run_reporting([x])[0][0][-1], plain.run([x])[0][0]

    run()
    with ThreadPoolExecutor(1) as other, lock:
        assert other.submit(run).result(timeout=20) == (x.size, 2)


def test_threads_get_the_same_bits():
    x, y = np.random.default_rng(0).random((2, 701, 301))
    routine, barrier = routine_of(several_steps, x, y, np.float64(1)), threading.Barrier(4)

    def work(factor):
        barrier.wait()
        return [routine.run_reporting([x, y, factor])[0] for _ in range(15)]

    with ten.options(threads=3), ThreadPoolExecutor(4) as threads:
        for factor, runs in enumerate(list(threads.map(work, range(4)))):
            expected = routine.run_reporting([x, y, factor])[0]
            assert all(all(map(np.array_equal, results, expected)) for results in runs)


@posix_only
def test_beside_an_endless_routine():
    program = f"""
        {HELPER}
        x = np.ones(1_000_003)
        endless = routine_of(lambda x: np.sin(x[:, None] * x).sum(axis=1), x)
        endless.compile()
        threading.Thread(target=endless.run_reporting, args=([x],), daemon=True).start()
        time.sleep(0.1)
        total = routine_of(np.sum, x)
        print(total.run_reporting([x])[0][0] == x.size, flush=True)
        if not (child := os.fork()):
            os._exit(int(total.run_reporting([x])[0][0] != x.size))
        print(os.waitpid(child, 0)[1])
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            endless.run_reporting([x])
        except KeyboardInterrupt:
            print(total.run_reporting([x])[0][0] == x.size, flush=True)
        os._exit(0)
    """
    assert output_of(program, timeout=30) == ["True", "0", "True"]

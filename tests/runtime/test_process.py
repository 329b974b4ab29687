"""Threads, other processes and exit."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenfold as ten
from tests.support.child_process import output_of
from tests.support.platforms import posix_only


def test_many_threads_read_one_pending_tensor():
    x = np.arange(500_001.0)
    with ThreadPoolExecutor(8) as threads:
        for step in range(10):
            shared = ten.asarray(x) * 2 + step

            def read(number, shared=shared):
                return float((shared + number)[-1]), float(shared.max()), shared.numpy()[1]

            expected = [(1e6 + step + number, 1e6 + step, 2 + step) for number in range(8)]
            assert list(threads.map(read, range(8))) == expected


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda a, k: a.__setitem__(k, 1),
        lambda a, k: a.__setitem__([k], 1),
        lambda a, k: np.add.at(a, (k, [0, 1]), 1),
        lambda a, k: a.__setitem__(np.arange(len(a)) == k, 1),
        lambda a, k: np.add(a, 1, out=a, where=(np.arange(len(a)) == k)[:, None]),
    ],
)
def test_threads_that_write_different_rows_lose_nothing(write, fused, traced):
    target, interval = np.zeros((200, 2001)) if fused else ten.zeros((200, 21)), sys.getswitchinterval()
    function = ten.fuse(write) if fused else write
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda k: function(target, k) is None, range(200)))
    finally:
        sys.setswitchinterval(interval)
    assert target[:, 0].tolist() == [1] * 200


def test_options_are_scoped_to_a_thread():
    default = ten.thread_count()
    with ten.options(threads=default + 1), ThreadPoolExecutor(1) as other:
        assert ten.thread_count() == default + 1
        assert other.submit(ten.thread_count).result() == default


def test_small_programs_import_no_compiler():
    program = """
        print((ten.arange(4.0) * 2 + 1).tolist()[-1], "llvmlite" in sys.modules, "ml_dtypes" in sys.modules)
    """
    assert output_of(program) == ["7.0", "False", "False"]


@posix_only
def test_a_forked_child_computes_and_compiles():
    program = """
        x = ten.asarray(np.ones(1_000_000))
        def work():
            while True:
                ten.exp(x).sum().item()
        ten.exp(x).sum().item()
        threading.Thread(target=work, daemon=True).start()
        for _ in range(3):
            if not (child := os.fork()):
                os._exit(int(ten.cos(x - 1).sum().item() != 1e6))
            print(os.waitpid(child, 0)[1])
    """
    assert output_of(program) == ["0"] * 3


@posix_only
def test_a_forked_child_reads_a_spill_that_another_thread_was_reading():
    program = """
        import signal
        from tenfold._graph.stored import stored_of
        ten.configure(memory_limit="200kB")
        x = ten.arange(200_000).cumsum().materialize()
        (reader := threading.Thread(target=stored_of(x._base_node)._lock.acquire)).start()
        reader.join()
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(int(x.max().item() != 199_999 * 100_000))
        print(os.waitpid(child, 0)[1])
    """
    assert output_of(program) == ["0"]


POOLS = """
import multiprocessing, sys
import numpy as np, tenfold as ten

def work(x):
    return ten.maximum(x, 3).cumsum()  # it returns pending, and arrives computed

if __name__ == "__main__":
    a = np.arange(500_001.0) % 7
    ten.exp(a).sum().item()  # the parent has threads and kernels already
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        for number, result in enumerate(pool.map(work, [ten.asarray(a) + number for number in range(4)])):
            print(type(result).__name__, np.array_equal(result, np.maximum(a + number, 3).cumsum()))
"""


@pytest.mark.parametrize("method", [pytest.param("fork", marks=posix_only), "spawn"])
def test_pools_of_processes(method, tmp_path):
    (script := tmp_path / "pools.py").write_text(POOLS)
    printed = subprocess.check_output([sys.executable, script, method], text=True, timeout=120)
    assert printed.split() == ["Tensor", "True"] * 4


@pytest.mark.parametrize("runs", [1, pytest.param(25, marks=pytest.mark.endurance)])
@pytest.mark.parametrize(
    "work",
    [
        "ten.sin(x[:, None] + x).sum().item()",
        "(x * 2).materialize()",
        "np.asarray(ten.asarray(np.ones((next(sizes) % 15 + 2, next(sizes) % 13 + 2, 40), 'D')) ** x[:40])",
    ],
    ids=["one long kernel", "many kernels", "compiling"],
)
def test_exit_while_another_thread_computes(work, runs, tmp_path, monkeypatch):
    program = f"""
        ten.configure(compile="always", threads=3)
        x, sizes = ten.arange(3e6).materialize(), iter(range(10**9))
        def work():
            while True:
                begun.set()
                {work}
        ten.exp(x).sum().item()
        begun = threading.Event()
        threading.Thread(target=work, daemon=True).start()
        begun.wait()
        time.sleep(0.2)
        print("done")
    """
    for run in range(runs):
        monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path / str(run)))
        assert output_of(program) == ["done"]


def test_work_at_exit():
    program = """
        import atexit
        atexit.register(lambda: print(ten.cos(ten.arange(2e6) * 0).sum().item()))
        ten.configure(threads=3)
    """
    assert output_of(program) == ["2000000.0"]


def test_the_pool_sleeps_when_idle():
    program = """
        with ten.options(threads=4):
            ten.exp(ten.arange(2e6)).materialize()
        time.sleep(0.5)
        before = time.process_time()
        time.sleep(0.5)
        print(threading.active_count(), time.process_time() - before < 0.1)
    """
    assert output_of(program) == ["4", "True"]


def test_kernels_leave_the_floating_point_mode_alone(compiled):
    assert (ten.full(100_001, 1e-310) * 2).max().item() == 2e-310
    assert np.array([1e-310]) * 2 == 2e-310

"""Threads, forks, Ctrl-C and exit."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenfold as ten

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs fork and signals")


def output_of(program):
    source = "import os, signal, sys, threading, time, numpy as np, tenfold as ten\n" + textwrap.dedent(program)
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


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
def test_threads_that_write_different_rows_lose_nothing(write, fused):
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
def test_ctrl_c_stops_a_kernel_and_leaves_its_tensor_pending():
    program = """
        def total(length):
            return ten.sin(ten.arange(length) * 0.0).sum()
        total(10**7).item()
        endless = total(10**14)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        try:
            endless.item()
        except KeyboardInterrupt:
            print(endless.is_materialized, total(10**7).item(), time.monotonic() - start < 10)
    """
    assert output_of(program) == ["False", "0.0", "True"]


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

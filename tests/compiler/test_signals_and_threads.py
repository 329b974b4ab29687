"""A long compiled loop stops for Ctrl-C, and lets other threads run."""

import contextlib
import signal
import subprocess
import sys
import threading

import numpy as np

import tenfold as ten
from tests.support.forcing import forced
from tests.support.loop_oracle import check, notes
from tests.support.platforms import needs_full_speed, needs_native_loops, posix_only

ENDLESS = """
import os, signal, threading, time, numpy as np, tenfold as ten

def scalars(x, turns):
    while x[0] != turns:
        x[0] += 1

def arrays(x, turns):
    while x[0] != turns:
        x += 1

def descend(x, depth):
    x[0] += 1
    return descend(x, depth - 1) + descend(x, depth - 1) if depth else 1

def recursion(x, turns):
    return descend(x, turns if turns > 0 else 60)

def interrupt(x):
    while x[0] < 1000:
        time.sleep(0.001)
    sent.append(time.monotonic())
    os.kill(os.getpid(), signal.SIGINT)

ten.configure(compile="always")
for function in map(ten.fuse, (scalars, arrays, recursion)):
    with ten.profile() as profile:
        function(np.zeros(1001), 3)
    x, sent = np.zeros(1001), []
    threading.Thread(target=interrupt, args=[x], daemon=True).start()
    try:
        function(x, -1)
    except KeyboardInterrupt:
        print(profile.regions, profile.exits, time.monotonic() - sent[0])
"""


@needs_native_loops
@posix_only
def test_ctrl_c_stops_an_endless_loop(tmp_path):
    """In a process of its own, since nothing else could end a loop that failed to stop."""
    (script := tmp_path / "endless.py").write_text(ENDLESS)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    assert [row[:2] for row in rows] == [["1", "0"]] * 3
    assert all(float(seconds) < 2 for *_, seconds in rows)


SIDE_BY_SIDE = """
import signal, numpy as np, tenfold as ten
from tenfold._compiler.native import layout

def rows(x, turns):
    for _ in range(turns):
        for i in range(len(x)):
            for j in range(x.shape[1]):
                x[i, j] += 1

def steps(x, turns):
    for _ in range(turns):
        x[1:-1] = np.minimum(x[2:], x[:-2]) + 1
        x[0] = x[-1] = x[1]

signal.signal(signal.SIGALRM, signal.default_int_handler)
ten.configure(threads=3)
for function in map(ten.fuse, (rows, steps)):
    x = np.zeros((1000, 1000))
    function(x, 2), function(x, 20), x.fill(0)
    signal.setitimer(signal.ITIMER_REAL, 2, 0.5)
    try:
        function(x, 10**9)
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
        done = x[1:-1].ravel()
        print(done[-1] > 0, done[0] - done[-1] <= 1, (np.diff(done) <= 0).all())
print(layout.SHARED_TURNS.value > 0)
"""


@needs_full_speed
@needs_native_loops
@posix_only
def test_ctrl_c_leaves_shared_and_joined_turns_in_a_state_that_python_could_reach(tmp_path):
    (script := tmp_path / "side_by_side.py").write_text(SIDE_BY_SIDE)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["True"] * 7, done.stderr


@needs_native_loops
def test_another_thread_makes_progress():
    @ten.fuse
    def churn(flags, turns):
        state = 1.0
        for _ in range(turns):
            flags[0] = 1
            state = state * 0.999 + 1
            if flags[1] == 100:
                break
        flags[0] = 0
        return state

    def count_while_it_runs():
        while not is_over.is_set():
            flags[1] += flags[0] and flags[1] < 100

    flags, is_over = np.zeros(2, int), threading.Event()
    thread = threading.Thread(target=count_while_it_runs)
    with forced("function"), ten.profile() as profile:
        churn(flags, 1)
        thread.start()
        try:
            churn(flags, 10**9)
        finally:
            is_over.set()
            thread.join()
    assert (profile.regions, profile.exits, notes(profile)) == (2, 0, [])
    assert flags[1] == 100


@posix_only
def test_an_interrupt_at_any_moment_leaves_the_variables_in_step_with_the_arrays():
    def count(cells):
        total = 0
        try:
            for _ in range(10**9):
                for _ in range(3):
                    cells[0] += 1
                    total += 1
                with contextlib.nullcontext():  # an exit on every turn
                    pass
        except KeyboardInterrupt:
            return total

    def interrupt(number, frame):
        while frame and frame.f_code.co_name != "count":
            frame = frame.f_back
        if frame:
            raise KeyboardInterrupt

    fused, previous = ten.fuse(count), signal.signal(signal.SIGALRM, interrupt)
    try:
        with forced("loops"):
            for trial in range(40):
                cells = np.zeros(1, np.int64)
                # The alarm repeats, since Python ignores an exception in a collector's callback or a finaliser.
                signal.setitimer(signal.ITIMER_REAL, 1.0 if trial == 0 else 0.002 + trial * 1e-5, 0.5)
                with contextlib.suppress(KeyboardInterrupt):  # it came before the `try`
                    total = fused(cells)
                    assert total in (cells[0] - 1, cells[0])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_a_helper_that_ends_without_the_gil_touches_no_object():
    def run(n, x, grid):
        for i in range(n):
            total = sum(sum([x[-1 - j] for j in range(n)], 2.0) for _ in range(n) if grid[i, -1] < 0)
            for row in range(n):  # a parallel loop releases the GIL
                for column in range(n):
                    grid[row, column] = 10
        return total

    check(run, lambda: [3, np.ones(3), np.ones((3, 3), int)])

"""The thread pool. A table of steps runs in one native call, with no Python between the steps.

Workers are Python threads inside a compiled loop, so they hold no GIL. They claim tasks from atomic counters, spin
briefly when there are none, and then return to Python to sleep. The caller works too, so a step never waits for a
worker to wake. Each thread starts on its own range of the tasks, whose data the last step left in its cache, and then
helps with the others.

The workers serve one table at a time. A caller that finds them taken runs its tasks alone, which gives the same bits.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
import time
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

from tenfold._backends.cpu import jit
from tenfold._backends.cpu.emit.turns import YIELD
from tenfold._backends.cpu.target import host

# Work is in the units of Operation.cost, of which a core does about 10 per nanosecond.
SHARED_WORK = 100_000  # less work would be done before a spinning worker had taken its part
WAKING_WORK = 400_000  # the least work for which sleeping workers are woken
SLICE_WORK = 500_000_000  # after this much, the caller returns to Python, where Ctrl-C is noticed
_MOST_RANGES = 64  # of tasks; a thread that has finished its own range looks at every other
_SPINS = 80_000  # 1 to 4 ms, which outlasts the Python between the plans of a loop
_LOOP_SECONDS = 1e-3  # calls that come this close together are taken to be a loop
_CERTAIN_WORK = 2_000_000  # this much is always worth sharing
# Brief work is timed this many times with and without the workers, once in this many calls.
_TRIALS, _CALLS_A_RACE = 6, 256
_LEAST_GAIN = 1.15  # sharing must be this much quicker, since it also slows Python's reads of the results


class TableRow(NamedTuple):
    """One step of the table: a native function, and how its tasks are shared out."""

    function: int
    arguments: int
    tasks: int
    task_work: int
    scratch_stride: int  # bytes between the scratch memory of one thread and the next
    shared_bytes: int  # of scratch memory, before any thread's own
    largest_batch: int  # tasks claimed at once; 1 also has them claimed in order, from one range


# The shared words, by byte offset. Those that different threads write often are a cache line apart.
#   0 ticket: the job's number times 65536, plus the workers that may join it; 0 when there is no job
#   8 step, 16 frame, 24 scratch, 32 ranges, 40 tasks per claim, 48 jobs so far; 256 workers inside; 320 taken
#   384 whose turn it is, 392 tasks finished; from 512, every 128 bytes, a range's next task and its end
_SOURCE = """
define internal void @claim(ptr %shared, i64 %thread) nounwind {
entry:
  %step.at = getelementptr i8, ptr %shared, i64 8
  %frame.at = getelementptr i8, ptr %shared, i64 16
  %scratch.at = getelementptr i8, ptr %shared, i64 24
  %ranges.at = getelementptr i8, ptr %shared, i64 32
  %batch.at = getelementptr i8, ptr %shared, i64 40
  %counters = getelementptr i8, ptr %shared, i64 512
  %step = load ptr, ptr %step.at
  %frame = load ptr, ptr %frame.at
  %scratch = load i64, ptr %scratch.at
  %ranges = load i64, ptr %ranges.at
  %batch = load i64, ptr %batch.at
  %function = load ptr, ptr %step
  %arguments.at = getelementptr i64, ptr %step, i64 1
  %arguments = load ptr, ptr %arguments.at
  %stride.at = getelementptr i64, ptr %step, i64 4
  %stride = load i64, ptr %stride.at
  %skip = mul i64 %stride, %thread
  %common.at = getelementptr i64, ptr %step, i64 5
  %common = load i64, ptr %common.at
  %private = add i64 %scratch, %common
  %own = add i64 %private, %skip
  %turn = getelementptr i8, ptr %shared, i64 384
  br label %choose
choose:
  %tried = phi i64 [0, %entry], [%tried.next, %move]
  %onward = add i64 %thread, %tried
  %range = urem i64 %onward, %ranges
  %next.at = getelementptr [16 x i64], ptr %counters, i64 %range
  %end.at = getelementptr i64, ptr %next.at, i64 1
  %end = load i64, ptr %end.at
  %seen = load atomic i64, ptr %next.at monotonic, align 8
  %open = icmp slt i64 %seen, %end
  br i1 %open, label %take, label %move
move:
  %tried.next = add i64 %tried, 1
  %untried = icmp slt i64 %tried.next, %ranges
  br i1 %untried, label %choose, label %done
take:
  %first = atomicrmw add ptr %next.at, i64 %batch monotonic
  %wanted = add i64 %first, %batch
  %last = call i64 @llvm.smin.i64(i64 %wanted, i64 %end)
  %some = icmp slt i64 %first, %end
  br i1 %some, label %work, label %move
work:
  %task = phi i64 [%first, %take], [%following, %work]
  call void %function(ptr %arguments, ptr %frame, i64 %task, i64 %own, i64 %scratch, ptr %turn)
  %following = add i64 %task, 1
  %more = icmp slt i64 %following, %last
  br i1 %more, label %work, label %take
done:
  ret void
}

; On a busy machine a worker may share the caller's core. Unless it gave way, a loop would then take twice as long.
define void @serve(ptr %shared, i64 %thread) nounwind {
entry:
  %inside.at = getelementptr i8, ptr %shared, i64 256
  br label %look
look:
  %served = phi i64 [0, %entry], [%served, %rested], [%ticket, %leave]
  %spins = phi i64 [0, %entry], [%spun, %rested], [0, %leave]
  %ticket = load atomic i64, ptr %shared acquire, align 8
  %places = and i64 %ticket, 65535
  %invited = icmp sge i64 %places, %thread
  %new = icmp ne i64 %ticket, %served
  %joins = and i1 %invited, %new
  br i1 %joins, label %enter, label %wait
wait:
  PAUSE
  %spun = add i64 %spins, 1
  %phase = and i64 %spun, 255
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %give.way, label %rested
give.way:
  call i32 @YIELD()
  br label %rested
rested:
  %patient = icmp slt i64 %spun, SPINS
  br i1 %patient, label %look, label %done
enter:
  %before = atomicrmw add ptr %inside.at, i64 1 seq_cst
  %still = load atomic i64, ptr %shared seq_cst, align 8
  %open = icmp eq i64 %still, %ticket
  br i1 %open, label %work, label %leave
work:
  call void @claim(ptr %shared, i64 %thread)
  br label %leave
leave:
  %after = atomicrmw sub ptr %inside.at, i64 1 seq_cst
  br label %look
done:
  ret void
}

; The cursor is the next step and its next task. It is the only record of progress, and is current on return.
define internal void @follow(
    ptr %shared, ptr %table, i64 %steps, ptr %cursor, ptr %frame, i64 %scratch, i64 %workers, i64 %allowance) nounwind {
entry:
  %step.at = getelementptr i8, ptr %shared, i64 8
  %frame.at = getelementptr i8, ptr %shared, i64 16
  %scratch.at = getelementptr i8, ptr %shared, i64 24
  %ranges.at = getelementptr i8, ptr %shared, i64 32
  %batch.at = getelementptr i8, ptr %shared, i64 40
  %jobs.at = getelementptr i8, ptr %shared, i64 48
  %counters = getelementptr i8, ptr %shared, i64 512
  %inside.at = getelementptr i8, ptr %shared, i64 256
  %turn.at = getelementptr i8, ptr %shared, i64 384
  %finished.at = getelementptr i8, ptr %shared, i64 392
  %task.at = getelementptr i64, ptr %cursor, i64 1
  store ptr %frame, ptr %frame.at
  store i64 %scratch, ptr %scratch.at
  %threads = add i64 %workers, 1
  br label %begin
begin:
  %budget = phi i64 [%allowance, %entry], [%left, %advance]
  %row = load i64, ptr %cursor
  %first = load i64, ptr %task.at
  %step = getelementptr [7 x i64], ptr %table, i64 %row
  %tasks.at = getelementptr i64, ptr %step, i64 2
  %tasks = load i64, ptr %tasks.at
  %each.at = getelementptr i64, ptr %step, i64 3
  %each = load i64, ptr %each.at
  %affordable = sdiv i64 %budget, %each
  %most = add i64 %affordable, %threads
  %remaining = sub i64 %tasks, %first
  %count = call i64 @llvm.smin.i64(i64 %most, i64 %remaining)
  %end = add i64 %first, %count
  %work = mul i64 %count, %each
  %claims = mul i64 %threads, 32
  %share = sdiv i64 %count, %claims
  %fair = add i64 %share, 1
  %largest.at = getelementptr i64, ptr %step, i64 6
  %largest = load i64, ptr %largest.at
  %batch = call i64 @llvm.smin.i64(i64 %fair, i64 %largest)
  store i64 %first, ptr %turn.at
  store i64 %first, ptr %finished.at
  store ptr %step, ptr %step.at
  store i64 %batch, ptr %batch.at
  %others = sub i64 %count, 1
  %useful = call i64 @llvm.smin.i64(i64 %others, i64 %workers)
  %large = icmp sge i64 %work, SHARED_WORK
  %places = select i1 %large, i64 %useful, i64 0
  %helpers = call i64 @llvm.smin.i64(i64 %places, i64 LAST_RANGE)
  %sharers = add i64 %helpers, 1
  %ranges = call i64 @llvm.smin.i64(i64 %sharers, i64 %largest)
  store i64 %ranges, ptr %ranges.at
  br label %divide
divide:
  %range = phi i64 [0, %begin], [%range.next, %divide]
  %low = phi i64 [%first, %begin], [%high, %divide]
  %range.next = add i64 %range, 1
  %scaled = mul i64 %count, %range.next
  %covered = udiv i64 %scaled, %ranges
  %high = add i64 %first, %covered
  %next.at = getelementptr [16 x i64], ptr %counters, i64 %range
  %end.at = getelementptr i64, ptr %next.at, i64 1
  store atomic i64 %low, ptr %next.at monotonic, align 8
  store i64 %high, ptr %end.at
  %undivided = icmp slt i64 %range.next, %ranges
  br i1 %undivided, label %divide, label %start
start:
  %alone = icmp eq i64 %places, 0
  br i1 %alone, label %solo, label %together
solo:
  call void @claim(ptr %shared, i64 0)
  br label %advance
together:
  %jobs = load i64, ptr %jobs.at
  %job = add i64 %jobs, 65536
  store i64 %job, ptr %jobs.at
  %ticket = or i64 %job, %places
  store atomic i64 %ticket, ptr %shared seq_cst, align 8
  call void @claim(ptr %shared, i64 0)
  store atomic i64 0, ptr %shared seq_cst, align 8
  br label %wait
wait:
  PAUSE
  %inside = load atomic i64, ptr %inside.at seq_cst, align 8
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %advance, label %wait
advance:
  %finished = icmp eq i64 %end, %tasks
  %moved = zext i1 %finished to i64
  %row.next = add i64 %row, %moved
  %task.next = select i1 %finished, i64 0, i64 %end
  store i64 %row.next, ptr %cursor
  store i64 %task.next, ptr %task.at
  %left = sub i64 %budget, %work
  %funded = icmp sgt i64 %left, 0
  %unfinished = icmp slt i64 %row.next, %steps
  %again = and i1 %funded, %unfinished
  br i1 %again, label %begin, label %done
done:
  ret void
}

; The workers are taken and given back within one call, so no exception can come between.
define internal void @lead(
    ptr %shared, ptr %table, i64 %steps, ptr %cursor, ptr %frame, i64 %scratch, i64 %workers, i64 %allowance) nounwind {
entry:
  %own = alloca [80 x i64]
  %taken.at = getelementptr i8, ptr %shared, i64 320
  %was = atomicrmw xchg ptr %taken.at, i64 1 acquire
  %free = icmp eq i64 %was, 0
  %words = select i1 %free, ptr %shared, ptr %own
  %helpers = select i1 %free, i64 %workers, i64 0
  call void @follow(
    ptr %words, ptr %table, i64 %steps, ptr %cursor, ptr %frame, i64 %scratch, i64 %helpers, i64 %allowance)
  br i1 %free, label %release, label %done
release:
  store atomic i64 0, ptr %taken.at release, align 8
  br label %done
done:
  ret void
}

define void @run(ptr %shared, ptr %table, i64 %steps, ptr %cursor, ptr %frame, i64 %scratch, i64 %workers) nounwind {
  call void @lead(
    ptr %shared, ptr %table, i64 %steps, ptr %cursor, ptr %frame, i64 %scratch, i64 %workers, i64 SLICE_WORK)
  ret void
}

; This runs the whole table. A call through ctypes costs 0.1 us for each argument, so
; these are the cursor's two words, and then the rest.
define void @restart(ptr %cursor) nounwind {
  store i128 0, ptr %cursor, align 8
  %rest = getelementptr i64, ptr %cursor, i64 2
  %all = load {ptr, ptr, i64, ptr, i64, i64}, ptr %rest
  %shared = extractvalue {ptr, ptr, i64, ptr, i64, i64} %all, 0
  %table = extractvalue {ptr, ptr, i64, ptr, i64, i64} %all, 1
  %steps = extractvalue {ptr, ptr, i64, ptr, i64, i64} %all, 2
  %frame = extractvalue {ptr, ptr, i64, ptr, i64, i64} %all, 3
  %scratch = extractvalue {ptr, ptr, i64, ptr, i64, i64} %all, 4
  %workers = extractvalue {ptr, ptr, i64, ptr, i64, i64} %all, 5
  call void @lead(
    ptr %shared, ptr %table, i64 %steps, ptr %cursor, ptr %frame, i64 %scratch, i64 %workers, i64 ANY_WORK)
  ret void
}

; A step's function that runs a list of other steps' tasks. Its arguments give the address of each task's list, whose
; entries are a function, its arguments and a task. A null function ends the list.
define void @walk(ptr %lists, ptr %frame, i64 %task, i64 %scratch, i64 %states, ptr %turn) nounwind {
entry:
  %list.at = getelementptr ptr, ptr %lists, i64 %task
  %list = load ptr, ptr %list.at
  br label %next
next:
  %at = phi ptr [%list, %entry], [%onward, %next]
  %all = load {ptr, ptr, i64, ptr}, ptr %at
  %function = extractvalue {ptr, ptr, i64, ptr} %all, 0
  %arguments = extractvalue {ptr, ptr, i64, ptr} %all, 1
  %own = extractvalue {ptr, ptr, i64, ptr} %all, 2
  %following = extractvalue {ptr, ptr, i64, ptr} %all, 3
  call void %function(ptr %arguments, ptr %frame, i64 %own, i64 %scratch, i64 %states, ptr %turn)
  %onward = getelementptr i64, ptr %at, i64 3
  %more = icmp ne ptr %following, null
  br i1 %more, label %next, label %done
done:
  ret void
}
declare i64 @llvm.smin.i64(i64, i64)
declare i32 @YIELD()
"""


def source(x86: bool) -> str:
    pause = "call void @llvm.x86.sse2.pause()" if x86 else "fence seq_cst"
    text = _SOURCE + ("declare void @llvm.x86.sse2.pause()\n" if x86 else "")
    limits = {"SPINS": _SPINS, "SLICE_WORK": SLICE_WORK, "SHARED_WORK": SHARED_WORK, "LAST_RANGE": _MOST_RANGES - 1}
    for name, value in {"PAUSE": pause, "YIELD": YIELD, "ANY_WORK": 1 << 62, **limits}.items():
        text = text.replace(name, str(value))
    return text


UNIT = jit.Unit(lambda: (source(host().x86), ["run", "serve", "restart", "walk"]), is_kernel=False)


@functools.cache
def load() -> tuple[Callable[..., None], Callable[..., None], jit.Code]:
    """The native `run` and `serve`, and the code that holds them."""
    code = UNIT.code
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(code.addresses[0])
    return run, ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(code.addresses[1]), code


def address(words: array[int]) -> int:
    return words.buffer_info()[0]


class _Pool:
    """The worker threads, and the words that they share with the caller."""

    def __init__(self) -> None:
        self.shared = array("q", [0] * (64 + 16 * _MOST_RANGES))
        self.alarms: list[threading.Lock] = []  # a worker sleeps on its own, and is woken by a release
        self.awake: set[threading.Lock] = set()
        self.last_call = 0.0

    def forget_threads(self) -> None:
        self.shared[:] = array("q", [0] * len(self.shared))  # in place, since prepared calls hold its address
        self.alarms.clear()

    def wake(self, workers: int) -> bool:
        """Have this many workers spin, and say whether any was asleep."""
        was_asleep = len(self.alarms) < workers
        while len(self.alarms) < workers:
            # Other threads may be doing the same, and no two workers may share a number.
            self.alarms.append(alarm := threading.Lock())
            number = self.alarms.index(alarm) + 1
            threading.Thread(target=self.serve, args=(number, alarm), name=f"tenfold-{number}", daemon=True).start()
        for alarm in self.alarms[:workers]:
            was_asleep |= alarm not in self.awake
            if alarm.locked():
                with contextlib.suppress(RuntimeError):  # another thread came first
                    alarm.release()
        return was_asleep

    def serve(self, number: int, alarm: threading.Lock) -> None:
        native = load()  # this reference keeps the code loaded while the interpreter exits
        while alarm.acquire():
            self.awake.add(alarm)
            native[1](address(self.shared), number)
            self.awake.discard(alarm)


_pool = _Pool()
wake = _pool.wake

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget_threads)


def entry() -> tuple[int, int]:
    """The addresses of the native `restart` and of the shared words."""
    return load()[2].addresses[2], address(_pool.shared)


def run(
    table: array[int], steps: int, cursor: array[int], frame: array[int], scratch: int, threads: int, work: int
) -> None:
    """Run the table from the cursor until this many steps are done."""
    native = load()[0]
    while cursor[0] < steps:
        if work >= WAKING_WORK:
            _pool.wake(threads - 1)
        native(address(_pool.shared), address(table), steps, address(cursor), address(frame), scratch, threads - 1)


def prepared_call(
    table: array[int], frame: array[int], scratch: int, threads: int, work: int, is_brief: bool
) -> Callable[[], None]:
    """The quickest way to run the whole table again and again. The caller keeps all this memory alive."""
    steps = len(table) // len(TableRow._fields)
    if work >= WAKING_WORK and not is_brief:
        return lambda: run(table, steps, array("q", (0, 0)), frame, scratch, threads, work)
    words = (ctypes.c_int64 * 8)(
        0, 0, address(_pool.shared), address(table), steps, address(frame), scratch, threads - 1
    )
    # Little work is not worth giving up the GIL for.
    kind = ctypes.PYFUNCTYPE if work < SHARED_WORK else ctypes.CFUNCTYPE
    native = functools.partial(kind(None)(load()[2].addresses[2]), ctypes.byref(words))
    if work < SHARED_WORK or threads == 1:
        return native

    def call() -> None:
        # A worker would wake too late for a little work, but then it is there for the rest of a loop.
        before, _pool.last_call = _pool.last_call, time.perf_counter()
        if work >= WAKING_WORK or _pool.last_call - before < _LOOP_SECONDS:
            _pool.wake(threads - 1)
        native()

    return call if work >= _CERTAIN_WORK else _racing(call, native, words, threads - 1)


def _racing(shared: Callable[[], None], native: Callable[[], None], words: Any, workers: int) -> Callable[[], None]:
    """Brief work goes to the workers only while that proves quicker. Distant cores can take twice as long."""
    calls, is_sharing, times = -1, True, [0.0] * (2 * _TRIALS)

    def call() -> None:
        nonlocal calls, is_sharing
        calls = (calls + 1) % _CALLS_A_RACE
        if calls >= 2 * _TRIALS:
            return shared() if is_sharing else native()
        words[7], start = workers * (calls < _TRIALS), time.perf_counter()
        shared() if calls < _TRIALS else native()
        times[calls] = time.perf_counter() - start
        if calls == 2 * _TRIALS - 1:
            together, alone = (sorted(part)[_TRIALS // 3] for part in (times[:_TRIALS], times[_TRIALS:]))
            is_sharing = _LEAST_GAIN * together < alone
            words[7] = workers * is_sharing

    return call

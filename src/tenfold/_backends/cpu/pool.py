"""The thread pool. A table of steps runs in one native call, with no Python between the steps.

Workers are Python threads inside a compiled loop, so they hold no GIL. They claim tasks from an atomic counter, spin
briefly when there are none, and then return to Python to sleep. The caller works too, so a step never waits for a
worker to wake. Only one table runs at a time: callers hold the evaluation lock.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from array import array
from collections.abc import Callable
from typing import NamedTuple

from tenfold._backends.cpu import jit
from tenfold._backends.cpu.target import host

# Work is in the units of Operation.cost, of which a core does about 10 per nanosecond.
SHARED_WORK = 100_000  # less is done before a spinning worker has taken its part
WAKING_WORK = 400_000
SLICE_WORK = 500_000_000  # the caller then returns to Python, where Ctrl-C is noticed
_SPINS = 40_000  # 0.5 to 2 ms, which outlasts the Python between the plans of a loop


class Step(NamedTuple):
    """A row of the table."""

    function: int
    arguments: int
    tasks: int
    task_work: int
    scratch_stride: int  # bytes between the scratch memory of one thread and the next
    shared_bytes: int  # of scratch memory, before any thread's own
    largest_batch: int  # tasks claimed at once


# The shared words, by byte offset. Those that different threads write often are a cache line apart.
#   0 ticket: the job's number times 65536, plus the workers that may join it; 0 when there is no job
#   8 step, 16 frame, 24 scratch, 32 end task, 40 tasks per claim, 48 jobs so far; 128 next task; 256 workers inside
#   384 whose turn it is, 392 tasks finished
_SOURCE = """
define internal void @claim(ptr %shared, i64 %thread) nounwind {
entry:
  %step.at = getelementptr i8, ptr %shared, i64 8
  %frame.at = getelementptr i8, ptr %shared, i64 16
  %scratch.at = getelementptr i8, ptr %shared, i64 24
  %end.at = getelementptr i8, ptr %shared, i64 32
  %batch.at = getelementptr i8, ptr %shared, i64 40
  %next.at = getelementptr i8, ptr %shared, i64 128
  %step = load ptr, ptr %step.at
  %frame = load ptr, ptr %frame.at
  %scratch = load i64, ptr %scratch.at
  %end = load i64, ptr %end.at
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
  br label %take
take:
  %first = atomicrmw add ptr %next.at, i64 %batch monotonic
  %wanted = add i64 %first, %batch
  %last = call i64 @llvm.smin.i64(i64 %wanted, i64 %end)
  %some = icmp slt i64 %first, %end
  br i1 %some, label %work, label %done
work:
  %task = phi i64 [%first, %take], [%following, %work]
  call void %function(ptr %arguments, ptr %frame, i64 %task, i64 %own, i64 %scratch, ptr %turn)
  %following = add i64 %task, 1
  %more = icmp slt i64 %following, %last
  br i1 %more, label %work, label %take
done:
  ret void
}

define void @serve(ptr %shared, i64 %thread) nounwind {
entry:
  %inside.at = getelementptr i8, ptr %shared, i64 256
  br label %look
look:
  %served = phi i64 [0, %entry], [%served, %wait], [%ticket, %leave]
  %spins = phi i64 [0, %entry], [%spun, %wait], [0, %leave]
  %ticket = load atomic i64, ptr %shared acquire, align 8
  %places = and i64 %ticket, 65535
  %invited = icmp sge i64 %places, %thread
  %new = icmp ne i64 %ticket, %served
  %joins = and i1 %invited, %new
  br i1 %joins, label %enter, label %wait
wait:
  PAUSE
  %spun = add i64 %spins, 1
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
define void @run(ptr %shared, ptr %table, i64 %steps, ptr %cursor, ptr %frame, i64 %scratch, i64 %workers) nounwind {
entry:
  %step.at = getelementptr i8, ptr %shared, i64 8
  %frame.at = getelementptr i8, ptr %shared, i64 16
  %scratch.at = getelementptr i8, ptr %shared, i64 24
  %end.at = getelementptr i8, ptr %shared, i64 32
  %batch.at = getelementptr i8, ptr %shared, i64 40
  %jobs.at = getelementptr i8, ptr %shared, i64 48
  %next.at = getelementptr i8, ptr %shared, i64 128
  %inside.at = getelementptr i8, ptr %shared, i64 256
  %turn.at = getelementptr i8, ptr %shared, i64 384
  %finished.at = getelementptr i8, ptr %shared, i64 392
  %task.at = getelementptr i64, ptr %cursor, i64 1
  store ptr %frame, ptr %frame.at
  store i64 %scratch, ptr %scratch.at
  %threads = add i64 %workers, 1
  br label %begin
begin:
  %budget = phi i64 [SLICE_WORK, %entry], [%left, %advance]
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
  store i64 %end, ptr %end.at
  store i64 %batch, ptr %batch.at
  store atomic i64 %first, ptr %next.at monotonic, align 8
  %others = sub i64 %count, 1
  %useful = call i64 @llvm.smin.i64(i64 %others, i64 %workers)
  %large = icmp sge i64 %work, SHARED_WORK
  %places = select i1 %large, i64 %useful, i64 0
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
declare i64 @llvm.smin.i64(i64, i64)
"""


def source(x86: bool) -> str:
    pause = "call void @llvm.x86.sse2.pause()" if x86 else "fence seq_cst"
    text = _SOURCE + ("declare void @llvm.x86.sse2.pause()\n" if x86 else "")
    for name, value in {"PAUSE": pause, "SPINS": _SPINS, "SLICE_WORK": SLICE_WORK, "SHARED_WORK": SHARED_WORK}.items():
        text = text.replace(name, str(value))
    return text


@functools.cache
def load() -> tuple[Callable[..., None], Callable[..., None], jit.Code]:
    code = jit.load(source(host().x86), ["run", "serve"])
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(code.addresses[0])
    return run, ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(code.addresses[1]), code


def address(words: array[int]) -> int:
    return words.buffer_info()[0]


class _Pool:
    def __init__(self) -> None:
        self.shared = array("q", [0] * 64)
        self.alarms: list[threading.Lock] = []  # a worker sleeps on its own, and is woken by a release

    def wake(self, workers: int) -> None:
        while len(self.alarms) < workers:
            alarm = threading.Lock()
            number = len(self.alarms) + 1
            threading.Thread(target=self.serve, args=(number, alarm), name=f"tenfold-{number}", daemon=True).start()
            self.alarms.append(alarm)
        for alarm in self.alarms[:workers]:
            if alarm.locked():
                alarm.release()

    def serve(self, number: int, alarm: threading.Lock) -> None:
        native = load()  # this reference keeps the code loaded while the interpreter exits
        while alarm.acquire():
            native[1](address(self.shared), number)


_pool = _Pool()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]  # a child has none of the threads


def run(table: array[int], cursor: array[int], frame: array[int], scratch: int, threads: int, work: int) -> None:
    """Run the table from the cursor to its end."""
    native, steps = load()[0], len(table) // len(Step._fields)
    while cursor[0] < steps:
        if work >= WAKING_WORK:
            _pool.wake(threads - 1)
        native(address(_pool.shared), address(table), steps, address(cursor), address(frame), scratch, threads - 1)

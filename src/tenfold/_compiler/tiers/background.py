"""Optimising regions on another thread, while their quick code runs. LLVM does that work without the GIL."""

from __future__ import annotations

import atexit
import collections
import contextvars
import os
import sys
import threading
from collections.abc import Callable

# Each call of LLVM ends by taking the GIL back, which by default means waiting 5 ms for a busy thread.
_SWITCH_SECONDS = 2e-4

_jobs: collections.deque[Callable[[], None]] = collections.deque()
_working = threading.RLock()  # held during a job, which stays first in the queue until it ends
_is_exiting = False


def submit(job: Callable[[], None]) -> None:
    """Run a job after those that are waiting, with the caller's settings and profiles."""
    context = contextvars.copy_context()
    _jobs.append(lambda: context.run(job))
    try:
        threading.Thread(target=finish, name="tenfold-compiler", daemon=True).start()
    except RuntimeError:  # no more threads can be started
        finish()


def is_busy() -> bool:
    return bool(_jobs)


def finish() -> None:
    """Do the jobs that are waiting, and return once there are none."""
    while True:
        with _working:
            if not _jobs or _is_exiting:
                return
            earlier = sys.getswitchinterval()
            sys.setswitchinterval(min(earlier, _SWITCH_SECONDS))
            ours = sys.getswitchinterval()
            try:
                _jobs[0]()
            finally:
                _jobs.popleft()
                if sys.getswitchinterval() == ours:
                    sys.setswitchinterval(earlier + 1e-9)  # it is rounded down to a microsecond


@atexit.register
def _abandon() -> None:
    """Drop the jobs that are waiting, and let the present one end, since LLVM must not run while it is unloaded."""
    global _is_exiting
    _is_exiting = True
    with _working:
        _jobs.clear()


def _before_fork() -> None:
    """A child has no thread for the jobs that are waiting, and must not inherit LLVM in the middle of one."""
    finish()
    _working.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_working.release, after_in_child=_working.release)

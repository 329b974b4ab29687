"""Compiling on another thread, while the program goes on. LLVM does its work without the GIL."""

from __future__ import annotations

import atexit
import collections
import contextvars
import functools
import os
import sys
import threading
import time
from collections.abc import Callable

# Each call of LLVM ends by taking the GIL back. A waiting thread asks for it only after a whole interval in which it
# has not been released, so a program that releases it briefly and often, as NumPy does, could hold up a job for ever.
_SWITCH_SECONDS = 1e-5
# That interval is in force only during a job, and brief calls can release the GIL more often still. So a program that
# is waiting for better code also sleeps this often, and for long enough that the thread can wake and take the GIL.
_GIVING_WAY_SECONDS, _NAP_SECONDS = 2e-3, 2e-5
_QUIET_SECONDS = 0.1  # a long job waits for this long a lull, since regions are often compiled in quick succession

_short: collections.deque[Callable[[], None]] = collections.deque()
_long: collections.deque[Callable[[], None]] = collections.deque()
_working = threading.RLock()  # held during a job
_news = threading.Event()  # that a job has come, or that the process is ending
_is_running = _is_exiting = False
_last_nap = 0.0


def submit(job: Callable[[], None], is_long: bool = False) -> None:
    """Have a job done, with the caller's settings and profiles."""
    (_long if is_long else _short).append(functools.partial(contextvars.copy_context().run, job))
    _news.set()
    try:
        threading.Thread(target=finish, args=[True], name="tenfold-compiler", daemon=True).start()
    except RuntimeError:  # no more threads can be started
        finish()


def has_jobs() -> bool:
    return bool(_is_running or _short or _long)


def give_way() -> None:
    """Let the thread have the GIL, unless it was offered a moment ago."""
    global _last_nap
    if time.perf_counter() - _last_nap >= _GIVING_WAY_SECONDS:
        time.sleep(_NAP_SECONDS)
        _last_nap = time.perf_counter()


def finish(is_patient: bool = False) -> None:
    """Do the jobs that are waiting, and return once there are none."""
    global _is_running
    while True:
        is_quiet = not is_patient
        if is_patient and _long and not _short:
            _news.clear()
            is_quiet = not _news.wait(_QUIET_SECONDS)
        with _working:
            if _is_exiting or not (_short or _long):
                return
            if not _short and not is_quiet:
                continue
            earlier, _is_running = sys.getswitchinterval(), True
            sys.setswitchinterval(min(earlier, _SWITCH_SECONDS))
            ours = sys.getswitchinterval()
            try:
                (_short or _long).popleft()()
            finally:
                _is_running = False
                if sys.getswitchinterval() == ours:
                    sys.setswitchinterval(earlier + 1e-9)  # it is rounded down to a microsecond


@atexit.register
def _abandon() -> None:
    """Drop the jobs that are waiting, and let the present one end, since LLVM must not run while it is unloaded."""
    global _is_exiting
    _is_exiting = True
    with _working:
        _short.clear()
        _long.clear()


def _before_fork() -> None:
    """A child has no thread for the jobs that are waiting, and must not inherit LLVM in the middle of one."""
    finish()
    _working.acquire()


def _in_child() -> None:
    global _news
    _news = threading.Event()  # another thread may have held the old one's lock
    _working.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_working.release, after_in_child=_in_child)

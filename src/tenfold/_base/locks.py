"""Locks that a forked child never inherits in the middle of another thread's work."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def fork_safe_lock() -> threading.RLock:
    made = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=made.acquire, after_in_parent=made.release, after_in_child=made.release)
    return made


lock = fork_safe_lock()  # serialises evaluation, planning and compiling


def unlocked(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function with `lock` released, however often this thread has taken it.

    Another library's I/O runs this way, since it may wait for a thread that is itself reading a tensor. Any pending
    node may be settled meanwhile.
    """
    held: Any = lock  # these are the methods by which a `threading.Condition` waits
    states: list[Any] = []
    try:
        # A single C call releases the lock and records its state, so that no signal handler can run between the two.
        states.extend(map(type(held)._release_save, [held] * held._is_owned()))
        return function(*arguments)
    finally:
        for state in states:
            held._acquire_restore(state)

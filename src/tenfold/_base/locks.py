"""Locks that a forked child never inherits in the middle of another thread's work."""

from __future__ import annotations

import os
import threading


def fork_safe_lock() -> threading.RLock:
    made = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=made.acquire, after_in_parent=made.release, after_in_child=made.release)
    return made


lock = fork_safe_lock()  # on evaluation, planning and compiling

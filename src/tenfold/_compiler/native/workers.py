"""The thread pool as native loops use it."""

from __future__ import annotations

import sys
import threading
import time
from array import array

from tenfold._backends.cpu import pool
from tenfold._base.options import thread_count

# A thread whose innermost frame is in one of these modules is waiting, as Jupyter's threads are.
_WAITING = ("threading", "selectors", "zmq")
_WAKING_SECONDS = 5e-5

_words = threading.local()


def _other_modules() -> list[str]:
    """The module that each other thread is in, apart from tenfold's own threads."""
    own = {threading.get_ident(), *[each.ident for each in threading.enumerate() if each.name.startswith("tenfold-")]}
    return [str(frame.f_globals.get("__name__")) for at, frame in sys._current_frames().items() if at not in own]


def find_pool() -> int:
    """The address of the words that `sharing` reads, or 0 if the loop must stay on one thread.

    Undoing a task would also undo what another thread had written beside its elements, so none may be at work.
    """
    if (threads := thread_count()) == 1:
        return 0
    entry = pool.entry()
    if pool.wake(threads - 1) and _other_modules():
        time.sleep(_WAKING_SECONDS)  # workers need the GIL to wake, and it will not be released
    modules = _other_modules()
    if not all([name.partition(".")[0] in _WAITING for name in modules]):
        return 0
    _words.array = array("q", (*entry, threads, not modules, pool.SHARED_WORK))
    return pool.address(_words.array)

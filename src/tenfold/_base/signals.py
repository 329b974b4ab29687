"""Keeping signals, and the garbage collector, out of short stretches."""

from __future__ import annotations

import contextlib
import gc
import signal
import threading
from collections.abc import Iterator
from typing import Any

# Any handler may raise. A profiler's does not, and its samples must not move.
_VALID = signal.valid_signals()  # on Windows, `Signals` also has console events, which take no handler
_RAISING = [number for number in signal.Signals if number.name != "SIGPROF" and number in _VALID]


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off the handlers of signals, such as that of Ctrl-C, until the end of the block."""
    caught: dict[int, Any] = {}
    handlers: dict[int, Any] = {}
    is_open = True

    def put_off(number: int, frame: Any) -> None:
        if is_open:
            caught[number] = frame
        else:  # another handler raised before this one was put back
            handlers[number](number, frame)

    try:
        for number in _RAISING if threading.current_thread() is threading.main_thread() else ():
            if callable(handler := signal.getsignal(number)):
                handlers[number] = handler
                signal.signal(number, put_off)
        yield
    finally:
        is_open = False
        for each, handler in handlers.items():
            signal.signal(each, handler)
        while caught:
            each, frame = caught.popitem()
            handlers[each](each, frame)


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Turn off the garbage collector, for work that makes so many objects that it would walk the heap several times."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()

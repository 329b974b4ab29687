"""The process's accounts of time, and the one budget for compiling on a guess."""

from __future__ import annotations

import atexit
import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from tenfold._base.options import setting
from tenfold._compiler import Program
from tenfold._compiler.native import layout

GUESSING_SHARE = 0.1  # of the time so far, which is all that may be spent in the foreground on guesses
_START = time.perf_counter() - time.thread_time()  # about when the process started


class Reading(NamedTuple):
    """The clock's totals at one moment."""

    native: float
    compilations: int
    boxes: int


class Clock:
    """The totals for this process, on which the decisions to compile rest."""

    native = 0.0  # seconds that this process has spent in regions, or compiling them
    guessed = 0.0  # seconds spent compiling on a guess
    compilations = 0  # how many have given new code
    hooks = 0  # about how many have been called for nothing, at short loops and helpers
    has_started = False  # whether anything has been compiled, so that `SECONDS_TO_START` is paid
    gained = 0.0  # seconds spent in compiled code, each of which has saved at least as much
    probes = 0  # how many probes are running now
    is_repeat = False  # whether the fused function that is running has been called before
    # The innermost region that Python is running. It only guides estimates, so threads share it.
    current: Any = None

    @classmethod
    def reading(cls) -> Reading:
        return Reading(cls.native, cls.compilations, layout.BOXES.value)


atexit.register(setattr, Clock, "current", None)  # see `emptied_at_exit`


def may_guess(seconds: float = 0.0) -> bool:
    """Whether the budget for compiling on a guess has room for a compilation that takes `seconds`."""
    return Clock.guessed + seconds < GUESSING_SHARE * (time.perf_counter() - _START)


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    """Count the time in this block as native, so that our own work does not pass for the time of a turn."""
    start = time.perf_counter() - Clock.native
    yield
    Clock.native = time.perf_counter() - start


def is_rationed() -> bool:
    """Whether this is a large program that is compiled unasked. Most of its code gains nothing, so all is a guess."""
    return Program.is_automatic and not Program.has_allowance()


def may_read() -> bool:
    """Whether there is time to read another helper."""
    return not is_rationed() or may_guess() or setting("compile") == "always"


@contextlib.contextmanager
def guessing() -> Iterator[None]:
    """Like `uncounted`, for reading a function. Once that is rationed, it is charged to the budget for guesses."""
    start = time.perf_counter()
    with uncounted():
        yield
    if is_rationed():
        Clock.guessed += time.perf_counter() - start

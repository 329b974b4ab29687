"""Sampling a program's stacks from another thread.

Each sample is charged to the user's innermost frame, and the frames beneath that one tell how the line was running.
Nothing is added to the program's own code, so it is compiled as it would be without the profiler.
"""

from __future__ import annotations

import _thread
import contextlib
import dis
import os
import sys
import threading
import time
from collections import defaultdict
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tenfold._compiler import ownership
from tenfold._compiler.ownership import OURS

NATIVE, FUSED, COMPILING, PYTHON, IMPORTING = "native", "fused", "compiling", "Python", "importing"

_INTERVAL = 0.01  # seconds between samples, on average; at 0.004, sampling took up to a tenth of a run
_MOST_SHARE = 0.02  # of the time, which reading deep stacks may take
# A sample waits for the GIL. The longer it may wait, the more samples go to the lines that release it.
_SWITCH_SECONDS = 5e-5
_GOLDEN = 0.6180339887  # steps of this size vary the interval, so that it cannot keep time with a loop
_COMPILERS = tuple(
    OURS + part.replace("/", os.sep)
    for part in (
        *("_compiler/emit/", "_compiler/frontend/", "_compiler/native/", "_planner/", "_tracing/interpreter/"),
        *("_backends/cpu/emit/", "_backends/cpu/jit", "_features/fuse/versions", "_features/fuse/statements"),
    )
)
_COMPILING_NAMES = ("Region.compile", "TraceStart.record", "Routine.prepare_reporting", "TopLevelLoops.")
_RUNNERS = tuple(OURS + part + os.sep for part in ("_runtime", "_backends"))
_SPREADER = OURS + os.path.join("_backends", "spreading.py")  # it only passes a call on to NumPy
_CHECKER = OURS + os.path.join("_features", "checking", "")
_RESUME = dis.opmap["RESUME"]


class Place(NamedTuple):
    """Where samples fell, and what was running there."""

    code: CodeType
    filename: str  # equal code objects can come from different files
    offset: int
    state: str
    owner: Any = None  # the region or the trace's decision that was running
    callee: str = ""  # the library function that the line had called, as "module:name"
    spot: tuple[CodeType, int] | None = None  # the innermost instruction beneath that callee


def _entry_lines(code: CodeType) -> frozenset[int | None]:
    """The lines at which a function of ours calls a region's native code."""
    if "entry" not in code.co_names:
        return frozenset()
    found = [x for x in dis.get_instructions(code) if x.argval == "entry" and x.opname in ("LOAD_ATTR", "LOAD_METHOD")]
    return frozenset([each.positions.lineno for each in found if each.positions])


def _region_of(frame: FrameType) -> Any:
    """The region that a frame has entered: a `Region` itself, a helper's version, or a fused function."""
    names = frame.f_locals
    owner = names.get("self") or getattr(names.get("router"), "caller", None)
    owner = getattr(getattr(owner, "hooks", None), "whole", owner)
    return owner if hasattr(owner, "variants") else None


def _cpu_seconds(thread: threading.Thread) -> float:
    """A thread's processor time, or the wall clock where that is unknown."""
    if sys.platform == "linux" and thread.native_id:
        with contextlib.suppress(OSError):  # `pthread_getcpuclockid` can crash if the thread has just ended
            return time.clock_gettime(~thread.native_id << 3 | 6)
    return time.perf_counter()


class Sampler:
    """Adds up the seconds at each `Place`. Its thread is unknown to `threading`, so a program cannot wait for it."""

    def __init__(self) -> None:
        self.seconds: dict[Place | None, float] = defaultdict(float)  # with None for time under no line of the user's
        self.globals: dict[str, dict[str, Any]] = {}  # of each of the user's files
        self._are_users: dict[str, bool] = {}
        self._entries: dict[CodeType, frozenset[int | None]] = {}
        self._clocks: dict[int | None, float] = {}
        self._main = threading.get_ident()
        self._stopping, self._running = threading.Lock(), threading.Lock()
        self._usual_switch, self._has_short_switch = sys.getswitchinterval(), False

    def start(self) -> None:
        frame: FrameType | None = sys._getframe()
        while frame is not None:  # the script that launches the command is not the user's
            self._are_users[frame.f_code.co_filename], frame = False, frame.f_back
        self._stopping.acquire()
        self._running.acquire()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._shorten_switch(False))
        _thread.start_new_thread(self._run, (time.perf_counter(),))

    def stop(self) -> None:
        self._stopping.release()
        with self._running:
            self._shorten_switch(False)

    def _shorten_switch(self, is_short: bool) -> None:
        if is_short != self._has_short_switch:
            self._has_short_switch = is_short
            sys.setswitchinterval(_SWITCH_SECONDS if is_short else self._usual_switch + 1e-9)

    def _run(self, last: float) -> None:
        phase = cost = 0.0
        try:
            while not self._stopping.acquire(timeout=max(_INTERVAL * (0.5 + phase), cost / _MOST_SHARE)):
                now, start = time.perf_counter(), time.thread_time()
                self._sample(now - last)
                last, phase, cost = now, (phase + _GOLDEN) % 1, min(time.thread_time() - start, 0.002)
        finally:
            self._running.release()

    def _sample(self, seconds: float) -> None:
        """Share some seconds between the threads that are in the user's code, by the processor time of each."""
        frames = sys._current_frames()
        del frames[threading.get_ident()]  # this frame would otherwise keep itself, and so the user's frames, alive
        places = {ident: self._place(frame) for ident, frame in frames.items()}
        del frames
        threads = [each for each in threading.enumerate() if not each.name.startswith("tenfold-")]
        self._shorten_switch(len(threads) == 1)  # the program's own threads would lose by switching so often
        weights: dict[Any, float] = {}
        if len(threads) > 1:
            earlier, self._clocks = self._clocks, {each.ident: _cpu_seconds(each) for each in threads}
            weights = {x: now - earlier.get(x, now) for x, now in self._clocks.items() if places.get(x or 0)}
            weights = {ident: weight for ident, weight in weights.items() if weight > 0}
        weights = weights or {self._main: 1.0}
        for ident, weight in weights.items():
            self.seconds[places.get(ident)] += seconds * weight / sum(weights.values())

    def _is_users(self, frame: FrameType) -> bool:
        filename = frame.f_code.co_filename
        if (known := self._are_users.get(filename)) is None:
            module = str(frame.f_globals.get("__name__"))
            is_main = module == "__main__" and not filename.startswith(OURS)
            known = not filename.startswith("<") and (is_main or ownership.is_users(filename, module))
            self._are_users[filename] = known
            if known:
                self.globals[filename] = frame.f_globals
        return known

    def _is_entering(self, frame: FrameType) -> bool:
        code = frame.f_code
        if "entry" not in code.co_names or not code.co_filename.startswith(OURS):
            return False
        if code not in self._entries:
            self._entries[code] = _entry_lines(code)
        return frame.f_lineno in self._entries[code]

    def _place(self, leaf: FrameType) -> Place | None:
        frame: FrameType | None = leaf
        # Native code gives up the GIL as it starts a callout, so such a sample is the native code's.
        if leaf.f_back and self._is_entering(leaf.f_back) and leaf.f_code.co_code[max(leaf.f_lasti, 0)] == _RESUME:
            frame = leaf.f_back
        beneath: list[FrameType] = []
        while frame is not None and not self._is_users(frame):
            beneath.append(frame)
            frame = frame.f_back
        if frame is None:
            return None
        state, owner, callee = self._state(beneath[::-1])
        spot = (leaf.f_code, leaf.f_lasti) if callee else None
        return Place(frame.f_code, frame.f_code.co_filename, frame.f_lasti, state, owner, callee, spot)

    def _state(self, frames: list[FrameType]) -> tuple[str, Any, str]:
        """The state, owner and callee of a sample, from the frames beneath the user's, outermost first."""
        state, owner, has_ours = PYTHON, None, False
        for frame in frames:
            filename, name = frame.f_code.co_filename, frame.f_code.co_qualname
            if filename.startswith("<frozen importlib"):
                return COMPILING if has_ours else IMPORTING, None, ""
            if not filename.startswith(OURS):
                if not has_ours and (not filename.startswith("<") or filename.startswith("<frozen")):
                    if any([each.f_code.co_filename.startswith("<frozen importlib") for each in frames]):
                        return IMPORTING, None, ""  # as on the first use of `np.random`
                    return PYTHON, None, f"{frame.f_globals.get('__name__')}:{name}"
                continue
            if filename == _SPREADER and name == "_call" and state != FUSED:
                routine = frame.f_locals["function"]
                return PYTHON, None, f"{routine.__module__}:{routine.__name__}"
            has_ours = True
            if name == "_poll":
                continue
            if name.startswith(_COMPILING_NAMES) or filename.startswith(_COMPILERS):
                return COMPILING, None, ""
            if self._is_entering(frame):
                state, owner, has_ours = NATIVE, _region_of(frame), False  # it may call a library directly
            elif name == "Decision.run":
                state, owner = FUSED, frame.f_locals.get("self")
            elif filename.startswith(_RUNNERS):
                state = FUSED
            elif filename.startswith(_CHECKER):
                state = COMPILING  # under --check, waiting for NumPy's run is tenfold's own work
        return state, owner, ""

"""How a call through a trampoline runs: on traces, through the compiler, or as it was written.

Most functions of a program take no time, so a function is read only once it is given large arrays, or has a loop, or
has been called often. As with `fuse`, whether a call uses traces rests on sizes and counts, and never on timings.
"""

from __future__ import annotations

import dis
import sys
import time
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tenfold._base.options import setting
from tenfold._compiler import Program
from tenfold._features.fuse.signatures import LARGE, holds_array, signature

if TYPE_CHECKING:
    from tenfold._features.fuse.dispatching import Route

_EXAMINED_CALLS = 16  # a function that has no use for traces in this many calls is left to the compiler
_MOST_ROUTES = 64
_HUGE = 200_000  # elements
_UNREAD_CALLS, _UNREAD_CALLS_WITH_LOOPS = 256, 2  # before the compiler is offered a function that was not searched
_REVIEWED_CALLS = 512  # how often a trampoline's overhead is weighed
_SECONDS_A_TRAMPOLINE = 1.5e-6
_MOST_SHARE = 0.03  # of the time, which a trampoline may take if it gains nothing
_PATIENCE = 1.0  # the seconds that a short function may run in Python, with its trampoline, before it is compiled
_JUMP_BACKWARD = [code for name, code in dis.opmap.items() if "BACKWARD" in name]


class Chooser:
    """What is known of one function that has a trampoline."""

    def __init__(self, plain: FunctionType) -> None:
        self.plain = plain  # a copy of the function, as it was written
        self.has_loops = any([each in plain.__code__.co_code[::2] for each in _JUMP_BACKWARD])
        self.routes: dict[Any, Route | None] = {}  # with None for a kind of call that has no use for traces
        self.has_traces = False
        self.adopt: Any = None  # the compiler's hook, once the function has been read
        self.start = time.perf_counter()

    def choose(self, arguments: tuple[Any, ...], calls: int) -> Any:
        """What is to take a call, or None if the trampoline costs more than it gains."""
        mode = setting("compile")
        if mode == "never":
            return self.plain
        is_examined = calls <= _EXAMINED_CALLS + 1 or self.has_traces
        may_trace = is_examined and (self.routes or mode == "always" or self._may_matter(arguments))
        if may_trace and (version := self._with_traces(arguments)):
            return version
        if self.adopt is None:
            if not (self.routes or mode == "always"):
                if calls < (_UNREAD_CALLS_WITH_LOOPS if self.has_loops else _UNREAD_CALLS):
                    return self.plain
                if time.perf_counter() - self.start < 3 * _SECONDS_A_TRAMPOLINE * calls:
                    return None
            from tenfold._compiler.ownership import package_of
            from tenfold._compiler.tiers.hooks import adopter

            self.adopt = adopter(package_of(self.plain))
        if not calls % _REVIEWED_CALLS and not self.has_traces and mode == "auto" and not self._pays():
            return None
        return self.adopt(self.plain)

    def _may_matter(self, arguments: tuple[Any, ...]) -> bool:
        """Whether a call is worth searching for traces. The bar rises once many functions have been searched."""
        if self.has_loops and Program.has_allowance():
            return True
        least, names = LARGE if Program.has_allowance() else _HUGE, self.plain.__globals__
        named = [names[name] for name in self.plain.__code__.co_names if name in names]
        has_size = any([type(each) is int and each >= 10 * least for each in arguments])
        return has_size or holds_array(arguments, least) or any([holds_array(each, least, 0) for each in named])

    def _with_traces(self, arguments: tuple[Any, ...]) -> FunctionType | None:
        """The version of the function that looks for traces, unless this kind of call has no use for any."""
        from tenfold._compiler.frontend.source import is_known
        from tenfold._features.fuse.dispatching import Route
        from tenfold._features.fuse.versions import ENTER

        self.has_traces = self.has_traces or any([x and (x.uses or x.roundings) for x in self.routes.values()])
        # If the compiler's code calls a function as written, timings have decided that.
        caller = sys._getframe(3).f_back
        if caller is not None and ENTER not in caller.f_code.co_freevars and is_known(caller.f_code):
            return None
        key = (*map(signature, arguments), setting("compile"), setting("device"), setting("backend"))
        if key not in self.routes and len(self.routes) < _MOST_ROUTES:
            self.routes[key] = Route(is_asked_for=False)
        route = self.routes.get(key)
        dispatcher = route and route.dispatcher(self.plain, "")
        if not route or not dispatcher:
            return None
        if dispatcher.calls and not (route.uses or route.roundings) and route.recordings == route.earlier_recordings:
            self.routes[key] = None
            return None
        dispatcher.calls, route.earlier_recordings = dispatcher.calls + 1, route.recordings
        dispatcher.turns, dispatcher.is_among_loops = 1.0, False
        return dispatcher.version(self.plain)

    def _pays(self) -> bool:
        """Whether the function's calls are long enough to hide the trampoline, or native code makes up for it."""
        from tenfold._compiler.frontend.source import Unreadable, is_known, source_of

        try:
            regions = source_of(self.plain).regions if is_known(self.plain.__code__) else None
        except Unreadable:
            return False
        if regions is None or regions.whole.duration < 5 * _SECONDS_A_TRAMPOLINE:
            return False
        whole = regions.whole
        if _MOST_SHARE * max(whole.duration, whole.last_seconds) > _SECONDS_A_TRAMPOLINE:
            return True
        if whole.variants:
            return bool(whole.last_seconds + 2 * _SECONDS_A_TRAMPOLINE < whole.pace)
        is_hopeful = not whole.refusal and whole.spent < _PATIENCE
        return is_hopeful or any([loop.variants for loop in regions.loops])

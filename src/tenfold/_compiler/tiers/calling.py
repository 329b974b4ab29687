"""Calls of a fused function: on its cold version at first, and on its own region once calls have been repeated."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from tenfold._base import counters
from tenfold._base.options import setting
from tenfold._compiler.frontend import rewriting
from tenfold._compiler.frontend.exits import Compiled
from tenfold._compiler.frontend.source import Unreadable
from tenfold._compiler.tiers import background, resuming
from tenfold._compiler.tiers.clock import Clock, Reading
from tenfold._compiler.tiers.hooks import Hooks
from tenfold._compiler.tiers.racing import LONG_SECONDS, Race
from tenfold._compiler.tiers.regions import SECONDS_TO_START

__all__ = ["Caller", "Unreadable"]

SECONDS_A_BOX = 5e-8  # to box a value, with its share of the callout that it is made for
SECONDS_A_CALL = 5e-6  # the overhead of `Caller.call`, which a warm call skips
SECONDS_TO_ROUTE = 2e-5  # the overhead of a whole cold call, once a kernel has emptied the processor's caches


class Caller:
    """Runs the calls of one fused function that go to the compiler."""

    def __init__(self, function: FunctionType) -> None:
        self.function, self.hooks = function, Hooks(function)
        source = self.hooks.source
        try:
            self.cold = self.hooks.version(rewriting.cold_code(source))
        except SyntaxError:
            raise Unreadable("its loops are nested too deeply") from None
        self.binding = self.hooks.version(rewriting.binding_code(source))
        self.names = source.parameters
        self.count, self.finish = source.simple_count, self.hooks.finish

    @property
    def ready(self) -> Compiled | None:
        return self.hooks.regions.ready

    def _with_defaults(self, version: FunctionType) -> FunctionType:
        function = self.function
        if version.__defaults__ is not function.__defaults__ or version.__kwdefaults__ is not function.__kwdefaults__:
            version.__defaults__, version.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return version

    def bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> tuple[Any, ...]:
        if len(arguments) == self.count and not keywords:
            return arguments
        parameters: tuple[Any, ...] = self._with_defaults(self.binding)(*arguments, **keywords or {})
        return parameters

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """Count a call, whatever its route. From the second on, regions are optimised, and compiled on a guess."""
        self.hooks.whole.calls += 1
        was_repeat, Clock.is_repeat = Clock.is_repeat, self.hooks.whole.calls > 1
        try:
            yield
        finally:
            Clock.is_repeat = was_repeat

    def call(
        self, race: Race, parameters: tuple[Any, ...], arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """Run one call: natively, in cold code, or as it was written if `race`, the race for these sizes, says so."""
        hooks, whole = self.hooks, self.hooks.whole
        is_watched = bool(counters.active.get()) or setting("compile") != "auto"
        before, probed, start = Clock.reading(), whole.probed, time.perf_counter()
        if race.rests <= 0:
            race.restart()
        if race.is_plain_next and not is_watched and not hooks.source.substitutes:
            race.rests -= 1
            result = self.function(*arguments, **keywords)
            self._judge_plain(race, time.perf_counter() - start)
            return result
        try:
            with self.counting():
                is_due = not whole.refusal and whole.pays()
                if (result := hooks.call(parameters, is_due)) is hooks:
                    if whole.refusal and counters.active.get():
                        counters.note(f"this function is not compiled as a whole: {whole.refusal}", whole.line)
                    whole.spent += SECONDS_TO_ROUTE
                    result = hooks.call_cold(self._with_defaults(self.cold), arguments, keywords, is_due)
        except BaseException as error:
            resuming.hide_own_frames(error)
            raise
        if whole.probed > probed:  # it is about to be compiled, and a probe is slow
            race.restart()
        elif not is_watched:
            self._judge(race, time.perf_counter() - start, before)
        return result

    def _judge_plain(self, race: Race, seconds: float) -> None:
        """Enter a plain call's time in the race.

        A loss by cold code says nothing of native code, and cold code must run for anything to be compiled. So such a
        loss stands only until the plain function has taken as long as compiling would.
        """
        whole, was_open = self.hooks.whole, race.is_won is None
        race.record(seconds, is_plain=True)
        if was_open and race.is_won is False and not self.ready and (not whole.refusal or whole.has_inner_regions):
            race.limit_loss(SECONDS_TO_START + whole.cost)

    def _judge(self, race: Race, seconds: float, before: Reading) -> None:
        """Enter a call's time in the race, once the compiled code has stopped changing.

        Code that spends little of its time in Python or on making objects wins without a race.
        """
        whole, now = self.hooks.whole, Clock.reading()
        is_settled = whole.refusal or (self.ready and not self.ready.observer.is_busy)
        is_long = seconds > LONG_SECONDS and whole.calls > 1  # then whatever pays so far has been compiled
        is_changing = now.compilations != before.compilations or background.has_jobs()
        if is_changing or (self.ready and self.ready.may_improve) or not (is_settled or is_long):
            race.restart()
            return
        python = seconds - (now.native - before.native) + SECONDS_A_BOX * (now.boxes - before.boxes)
        has_cold_loops = any([not loop.refusal and 10 * loop.spent > whole.spent for loop in self.hooks.loops])
        if whole.source.substitutes or 4 * (python - SECONDS_A_CALL * bool(self.ready)) < seconds:
            race.is_won = True
        elif self.ready or is_long or not has_cold_loops:
            race.record(seconds, is_plain=False)

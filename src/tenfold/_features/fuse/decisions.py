"""What is decided for a run of statements: to replay a trace, or to leave them to Python."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import CellType
from typing import TYPE_CHECKING, Any, NamedTuple

from tenfold._base import counters
from tenfold._compiler import Program
from tenfold._compiler.frontend import faults
from tenfold._compiler.tiers import clock, regions
from tenfold._features.fuse.statements import Statements

if TYPE_CHECKING:
    from tenfold._features.fuse.choosing import Choice
    from tenfold._tracing.traces import Trace

WORTH_RECORDING = 2e-3  # seconds that a trace must save to be recorded for one use
_MOST_DECLINED = 16  # a trace that declines this many times in a row is dropped


class Arrival(NamedTuple):
    """What a recording needs to know of the call that has reached a statement."""

    statements: Statements
    cells: tuple[CellType, ...]
    function: Any
    turns: float  # how often the call is expected to reach the statement
    is_among_loops: bool  # whether any of its callers has a loop
    is_asked_for: bool  # see `Route`
    has_postponed: bool = False  # whether a variable may hold a `Postponed`


class Decision:
    """What to do with the statements before `end`, for the values that pass `check`.

    With a trace, that is replayed. With none, Python runs those statements, and looks for no other trace among them.
    """

    def __init__(
        self, check: Callable[..., Any], end: int, trace: Trace | None = None, choice: Choice | None = None
    ) -> None:
        self.check, self.end, self.trace = check, end, trace
        self.saving, self.price = choice or (0.0, 0.0)
        self.missed = 0.0  # seconds that it would have saved so far
        self.uses = self.declined = 0
        self.is_compiled = False
        self.line = ""  # the "file:line" of its first statement
        self.turns = 1  # how many turns of its loop the trace reaches into
        self.joined: Decision | None = None  # the same for several turns, or this one if there is none
        self.most_turns = math.inf  # doing without a trace is right for up to this many turns

    def is_due(self) -> bool:
        """Count one more missed saving, and say whether the trace is now worth compiling."""
        self.missed += self.saving
        if self.missed >= self.price or (
            self.uses > 1 and regions.GUESS * self.missed >= self.price and clock.may_guess(self.price)
        ):
            clock.Clock.guessed += self.price * (self.missed < self.price)
            self.price = 0.0
        return not self.price

    def run(self, cells: tuple[CellType, ...], values: list[Any], is_shared: Any, kept: Any) -> bool:
        """Run the trace, and say whether its statements are done. If it declines, Python must run them."""
        assert self.trace is not None
        made: Any = ()
        if (replay := self.trace.replay) is not None:
            if not self.is_compiled and replay.is_native:
                try:
                    replay.routine.prepare_reporting()
                except Exception as error:
                    counters.note(faults.report(error, self.line), self.line)
                    self.trace = None
                    return False
                self.is_compiled = True
            if Program.checker:
                Program.checker.entering(self, None, values)
            made = replay.run(values, is_shared) if replay.is_native else replay.run_anywhere(values, False)
        if made is None:
            self.declined += 1
            self.trace = self.trace if self.declined < _MOST_DECLINED else None
            return False
        self.declined = 0
        self.trace.commit(cells, kept, made)
        return True

"""One run of a loop in cold code. Python takes its turns in chunks, and native code may take any number in between."""

from __future__ import annotations

import ast
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType
from typing import Any, NamedTuple

from tenfold._base.options import setting
from tenfold._compiler import Program, cursors, has_tracer
from tenfold._compiler.cursors import FOREVER, UNBOUND, Outcome
from tenfold._compiler.frontend import probing, rewriting
from tenfold._compiler.frontend.exits import Compiled
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._compiler.tiers import resuming
from tenfold._compiler.tiers.clock import Clock, uncounted
from tenfold._compiler.tiers.regions import Attempt, Region
from tenfold._compiler.tiers.resuming import BREAK, NEXT, contents

CHUNK_SECONDS = 1e-3  # between looks at the clock
SHORT_SECONDS = 50e-6  # a run of a loop that takes less is short
SAMPLING = 64  # a short loop is timed once in this many runs, since timing it costs several turns
_SECONDS_A_BOX, _MOST_LOSS = 2e-7, 0.02
_EARLY_OUTLOOK = 3  # a loop that may stop early is expected to run at most this many times as long again
_CAUTION = 0.7  # scales the estimate of the time left, since later turns may be shorter
# Where hooks take a tenth of a loop's time and find nothing to run natively, most of its turns run without them.
_SECONDS_A_HOOK, _MOST_HOOK_SHARE = 2e-7, 0.1
_WEIGHING_SECONDS, _PLAIN_SECONDS = 0.003, 0.06
PETTY_SECONDS = 5e-7  # a loop that native code finishes sooner does not gain what it costs to enter


class Leave(BaseException):
    """Ends a cold function from inside the iterator of one of its loops."""

    def __init__(self, value: Any, error: StopIteration | None = None) -> None:
        self.value, self.error = value, error

    def result(self) -> Any:
        if self.error is not None:
            with resuming.SavedValues(self.error):
                raise self.error
        return self.value


class Tiers(NamedTuple):
    """The functions of `hooks` that a run needs. They are passed in because that module imports this one."""

    hooks_of: Callable[[FunctionType], CellType]
    new_round: Callable[[FunctionType], probing.Round]


class Chunk(NamedTuple):
    """Some turns of a loop that Python runs between two looks at the clock."""

    start: float
    earlier_seconds: float  # the time that its run of the loop had taken before it
    turns: int  # the turns of that run so far, including its own
    weight: int  # how many runs it stands for, since short runs are sampled
    may_skip: bool  # whether later runs may go untimed if this one is short


class Loop(Region):
    """The region of a loop, with what keeps the timing of its cold runs cheap."""

    def __init__(self, source: FunctionSource, loop: ast.For, adopter: Callable[[Any], Any]) -> None:
        super().__init__(source, loop, adopter)
        self.has_run = False
        self.chunk: Chunk | None = None  # the chunk that Python is running
        self.skips = 0  # how many more runs are to start untimed
        self.untimed_turns = 0  # such a run is timed after all, once it has taken this many turns
        self.losses = 0.0  # the seconds of its latest native runs, if they were all slow
        self.hooked_seconds, self.hooks = 0.0, 0  # the time taken and the hooks called since they were last weighed
        self.plain_seconds = 0.0  # how much longer its turns are to run with no hooks inside them

    @property
    def is_hopeless(self) -> bool:
        """Whether timing it is useless, since it can neither be compiled nor be spared any hooks."""
        return bool(self.refusal) and (not self.has_inner_regions or self.is_forced())

    def weigh_hooks(self, seconds: float, hooks: int, has_gained: bool) -> None:
        """Count a chunk's time and hooks. If hooks cost too much and gain nothing, do without them for a while."""
        self.hooked_seconds, self.hooks = (
            (0.0, 0) if has_gained else (self.hooked_seconds + seconds, self.hooks + hooks)
        )
        if self.hooked_seconds > _WEIGHING_SECONDS:
            if self.hooks * _SECONDS_A_HOOK > _MOST_HOOK_SHARE * self.hooked_seconds:
                self.plain_seconds = _PLAIN_SECONDS * self.hooked_seconds / _WEIGHING_SECONDS
            self.hooked_seconds, self.hooks = 0.0, 0

    def judge(self, compiled: Compiled, turns: int, boxes: int) -> None:
        """Drop native code that mostly calls Python, if its turns keep proving slower than Python's own."""
        seconds = self.last_seconds
        if turns and seconds > CHUNK_SECONDS / 4 and not self.is_forced():
            is_loss = (
                boxes * _SECONDS_A_BOX > seconds
                and seconds / turns > self.duration * (1 + compiled.linkable.is_quick / 2) > 0
            )
            self.losses = (self.losses + seconds) * is_loss
            if self.losses > _MOST_LOSS:
                self.refusal, self.variants = "it was slower than Python, which it called too often", []

    def end_chunk(self) -> None:
        """Add the present chunk's time to `spent`, and decide whether the next runs are timed."""
        chunk, self.chunk = self.chunk, None
        if chunk:
            Clock.current = self.parent
            elapsed = time.perf_counter() - Clock.native - chunk.start
            is_short = chunk.may_skip and chunk.earlier_seconds + elapsed < SHORT_SECONDS and not self.variants
            self.spent += elapsed * (chunk.weight if is_short else 1)
            Clock.hooks += 2 * SAMPLING * is_short
            self.skips, self.untimed_turns = (SAMPLING - 1, 64 + 2 * chunk.turns) if is_short else (0, 0)


class LoopRun:
    """One run of a cold loop. It reaches the function's variables through their cells."""

    def __init__(self, loop: Loop, walk: Any, closure: FunctionType, function: FunctionType, tiers: Tiers) -> None:
        self.loop, self.walk, self.function, self.tiers = loop, walk, function, tiers
        self.cells = dict(zip(loop.source.variables, closure.__closure__ or (), strict=True))

    def chunks(self, turn: int) -> Iterator[Iterable[Any]]:
        """Yield the chunks of items for Python to run, from `turn` on. In between, probe, compile or run natively."""
        loop, walk, mode = self.loop, self.walk, setting("compile")
        is_sized, is_iterator = cursors.is_sized(walk), not cursors.is_sized(walk) and walk is not FOREVER
        weight = SAMPLING if loop.untimed_turns and not loop.variants and not turn else 1
        size, turns = 4 if weight > 1 else 1, 0
        seconds = latest = 0.0  # the time of this run so far, and of one turn in its last chunk
        loop.calls += 1
        loop.chunk = None  # an exception may have ended the last run in the middle of one
        if not loop.has_run:  # so that later runs can enter at the first turn
            loop.has_run = True
            loop.note_kinds([None, *map(contents, self.cells.values())])
        loop.parent = loop.parent if Clock.current is loop else Clock.current
        while not loop.is_hopeless and mode != "never" and not has_tracer():
            left = cursors.length(walk) - turn if is_sized else 0
            if is_sized and left <= 0:
                return
            # The first turns are often the slowest, or the longest.
            is_measured = turns >= 3 and seconds > 2 * CHUNK_SECONDS
            remaining = min(seconds / turns, latest) * left * _CAUTION if is_measured else 0.0
            loop.outlook = (left - 1) / (turn + 1 + (loop.calls - 1) * (turn + left)) if is_sized else None
            if loop.may_stop_early and loop.outlook:
                remaining, loop.outlook = min(remaining, _EARLY_OUTLOOK * seconds), min(loop.outlook, _EARLY_OUTLOOK)
            is_forced = loop.is_forced(turn)
            is_due = not loop.refusal and (is_forced or loop.pays(remaining))
            is_probing = is_due and not is_forced and loop.needs_probing
            is_due = is_due and not is_probing
            if loop.variants or is_due:
                try:
                    enter = Program.checker.loop if Program.checker else LoopRun._enter
                    reached, is_stuck = enter(self, turn, is_due)
                except StopIteration as error:  # which must not pass through this generator
                    raise Leave(None, error) from None
                if reached is None:
                    if not turn and loop.last_seconds < PETTY_SECONDS and not is_due:
                        loop.skips, loop.untimed_turns = SAMPLING - 1, 16
                    return
                size, turn = 1 if reached != turn else size, reached
                if not is_stuck:
                    continue
            taken = itertools.count(1)
            chunk: Iterator[Any] = itertools.islice(cursors.iterator_at(walk, turn), size)
            start, gained, hooks = time.perf_counter() - Clock.native, Clock.gained, Clock.hooks
            is_plain = loop.plain_seconds > 0 and not (loop.source.substitutes or is_probing or Clock.probes)
            loop.chunk = Chunk(start, seconds, turns + size, weight, may_skip=mode != "always")
            chunk = itertools.compress(chunk, taken) if is_iterator else chunk
            loop.begin()
            if not is_probing and not is_plain:
                yield chunk
            elif not (self._probe(chunk) if is_probing else self._run_turns(chunk, rewriting.Plain, {})):
                return loop.end_chunk()
            elapsed = time.perf_counter() - Clock.native - start
            loop.end_chunk()
            if is_iterator and next(taken) <= size:
                return
            count, turn, pace = min(size, left or size), turn + size, max(elapsed, 1e-7) / size
            if not is_probing:
                seconds, turns, latest = seconds + elapsed, turns + count, pace
                loop.note_pace(elapsed, Clock.gained - gained, count)
            if is_plain:
                loop.plain_seconds -= elapsed
            elif not is_probing and not Clock.probes:
                loop.weigh_hooks(elapsed, Clock.hooks - hooks, gained != Clock.gained)
            size = max(1, min(16 * size, int(CHUNK_SECONDS / pace)))
        yield cursors.iterator_at(walk, turn)

    def _enter(self, turn: int, may_compile: bool) -> tuple[int | None, bool]:
        """Run the loop natively from `turn`, and finish in Python any turn that exits.

        It gives the next turn, or None if the loop is over, and whether Python must run that turn.
        """
        loop, shared, is_forced = self.loop, self.loop.source.shared, self.loop.is_forced(turn)
        variables = [x if name in loop.assigned or name in shared else contents(x) for name, x in self.cells.items()]
        inputs = [self.function, *variables, turn]
        first, boxes = turn, Clock.reading().boxes
        structure, attempt = cursors.flatten(self.walk, inputs), Attempt()
        try:
            if not loop.enter(attempt, inputs, self.walk, structure) and (may_compile or (loop.is_due and is_forced)):
                loop.compile(inputs, self.walk, structure, is_forced)
                loop.enter(attempt, inputs, self.walk, structure)
            self._write_back(attempt)
        except BaseException:  # Ctrl-C can arrive just as native code returns, and its work must not be lost
            self._write_back(attempt)
            raise
        if not attempt.has_run:
            return turn, True
        del inputs, variables
        start = time.perf_counter() - Clock.native
        activations = loop.open(attempt.compiled, attempt.results[0], is_forced, self.tiers.new_round)
        own = activations[-1]
        own.state.values.clear()
        turn = own.state.turns[loop.source.loops.index(loop.loop)]  # type: ignore[arg-type]
        loop.judge(attempt.compiled, turn - first, Clock.reading().boxes - boxes)
        if own.point.statement is loop.loop and own.state.error is None:
            return (None if own.point.moment == "done" else turn), True
        try:
            loop.begin()
            own = resuming.finish_helpers(activations, self.tiers.hooks_of)
            result = self._carry_on(own.prepare(loop.loop, self._free_cells()), own.state)
        finally:
            loop.spent += time.perf_counter() - Clock.native - start
            Clock.current = loop.parent
        if result is not NEXT and result is not BREAK:
            raise Leave(result)
        return (turn + 1 if result is NEXT else None), False

    def _write_back(self, attempt: Attempt) -> None:
        """Copy the variables from the slots of a native run to the function's cells."""
        if attempt.has_run:
            outcome: Outcome = attempt.results[0]
            number, slots = outcome.outermost
            for name, at in attempt.compiled.exits[number].points[-1].scope.slots.items():
                if type(name) is str and slots[at] is not UNBOUND:
                    self.cells[name].cell_contents = slots[at]

    def _free_cells(self) -> dict[str, CellType]:
        return {**self.cells, rewriting.HOOKS: self.tiers.hooks_of(self.function)}

    def _probe(self, chunk: Iterable[Any]) -> bool:
        loop, start = self.loop, time.perf_counter() - Clock.native
        loop.round, loop.source.is_probed = loop.round or self.tiers.new_round(self.function), True
        Clock.probes += 1
        try:
            return self._run_turns(chunk, probing.Prober, loop.round.cells(loop.source))
        finally:
            Clock.probes -= 1
            loop.note_probing(time.perf_counter() - Clock.native - start)

    def _run_turns(self, chunk: Iterable[Any], rewriter: type[rewriting.Rewriter], cells: dict[str, CellType]) -> bool:
        """Run a chunk in another version of the loop's body, and say whether the loop goes on."""
        loop, state = self.loop, resuming.SavedValues()
        assert loop.loop is not None
        with uncounted():
            code = rewriting.turns_code(loop.source, loop.loop, rewriter)
        state.saved[0] = chunk
        try:
            result = self._carry_on(rewriting.instantiate(code, self.function, self._free_cells() | cells), state)
        except StopIteration as error:
            raise Leave(None, error) from None
        if result is not NEXT and result is not BREAK:
            raise Leave(result)
        return result is NEXT

    def _carry_on(self, continuation: FunctionType, state: resuming.SavedValues) -> Any:
        """Call a continuation. It has variables of its own, so the values move there and back."""
        cells = self.cells
        try:
            for name, cell in cells.items():
                if name not in self.loop.source.shared and contents(cell) is not UNBOUND:
                    state.values[name] = cell.cell_contents
                    del cell.cell_contents
            return resuming.carry_on(continuation, state, self.loop.source.shared)
        finally:
            try:
                self._move_back(state)
            except BaseException:  # Ctrl-C must not leave the variables half moved
                self._move_back(state)
                raise

    def _move_back(self, state: resuming.SavedValues) -> None:
        for (name, cell), newer in zip(self.cells.items(), state.cells or self.cells.values(), strict=True):
            resuming.fill(cell, state.values.get(name, contents(newer)))

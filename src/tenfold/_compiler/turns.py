"""One run of a loop in cold code. Python takes its turns in chunks, and native code may take any number in between."""

from __future__ import annotations

import ast
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType
from typing import Any, NamedTuple

from tenfold._base.options import setting
from tenfold._compiler import cursors, resuming, rewriting
from tenfold._compiler.cursors import FOREVER, UNBOUND, Outcome
from tenfold._compiler.regions import Clock, Entry, Region
from tenfold._compiler.resuming import BREAK, NEXT, Activation, contents
from tenfold._compiler.source import Source

CHUNK_SECONDS = 1e-3  # between looks at the clock
SHORT_SECONDS = 50e-6
SAMPLING = 64  # a short loop is timed once in this many runs, since timing it costs several turns
PETTY_SECONDS = 5e-7  # a loop that native code finishes sooner does not gain what it costs to enter
_PATIENCE = 3  # an inner loop waits this many times as long, so that the loop around it is compiled in its place


class Leave(BaseException):
    """Ends a cold function from inside the iterator of one of its loops."""

    def __init__(self, value: Any, error: StopIteration | None = None) -> None:
        self.value, self.error = value, error

    def result(self) -> Any:
        if self.error is not None:
            with resuming.State(self.error):
                raise self.error
        return self.value


class Chunk(NamedTuple):
    start: float
    earlier_seconds: float  # of its run
    turns: int  # of its run, with its own
    weight: int  # the runs that it stands for
    may_skip: bool


class Loop(Region):
    def __init__(self, source: Source, loop: ast.For, whole: Region) -> None:
        super().__init__(source, loop, whole.adopter)
        self.whole = whole  # the region of its function
        self.outer: list[Loop] = []
        self.has_run = False
        self.chunk: Chunk | None = None  # that Python is running
        self.skips = 0  # the runs that are to start untimed
        self.untimed_turns = 0  # after which such a run is timed after all

    def end_chunk(self) -> None:
        chunk, self.chunk = self.chunk, None
        if chunk:
            elapsed = time.perf_counter() - Clock.native - chunk.start
            is_short = chunk.may_skip and chunk.earlier_seconds + elapsed < SHORT_SECONDS and not self.variants
            self.spent += elapsed * (chunk.weight if is_short else 1)
            self.skips, self.untimed_turns = (SAMPLING - 1, 64 + 2 * chunk.turns) if is_short else (0, 0)

    def is_worth_compiling(self, seconds: float, remaining: float) -> bool:
        """`seconds` and `remaining` are those of the present run."""
        if self.is_due or any([not outer.refusal for outer in self.outer]):
            return self.pays(min(seconds + remaining, self.spent / _PATIENCE + remaining) - self.spent)
        may_guess = self.whole.calls > 1 and bool(self.whole.refusal)
        return self.pays(remaining) or (may_guess and self.is_promising())


class Run:
    def __init__(
        self, loop: Loop, walk: Any, closure: FunctionType, function: FunctionType, hooks_of: Callable[[Any], CellType]
    ) -> None:
        self.loop, self.walk, self.function, self.hooks_of = loop, walk, function, hooks_of
        self.cells = dict(zip(loop.source.variables, closure.__closure__ or (), strict=True))

    def chunks(self, turn: int) -> Iterator[Iterable[Any]]:
        loop, walk, mode = self.loop, self.walk, setting("compile")
        is_sized, is_iterator = cursors.is_sized(walk), not cursors.is_sized(walk) and walk is not FOREVER
        weight = SAMPLING if loop.untimed_turns and not loop.variants and not turn else 1
        size, turns = 4 if weight > 1 else 1, 0
        seconds = latest = 0.0  # in all, and for a turn of the last chunk
        loop.chunk = None  # of a run that an exception ended
        if not loop.has_run:  # so that later runs can enter at the first turn
            loop.has_run = True
            loop.note_kinds([None, *map(contents, self.cells.values())])
        while not loop.refusal and mode != "never":
            left = cursors.length(walk) - turn if is_sized else 0
            if is_sized and left <= 0:
                return
            # The first turns are often the slowest, or the longest.
            is_measured = turns >= 3 and seconds > 2 * CHUNK_SECONDS and not loop.may_stop_early
            remaining = min(seconds / turns, latest) * left / 2 if is_measured else 0.0
            is_due = loop.is_forced(turn) or loop.is_worth_compiling(seconds, remaining)
            if loop.variants or is_due:
                try:
                    reached, is_stuck = self._enter(turn, is_due)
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
            start = time.perf_counter() - Clock.native
            loop.chunk = Chunk(start, seconds, turns + size, weight, may_skip=mode != "always")
            yield itertools.compress(chunk, taken) if is_iterator else chunk
            elapsed = time.perf_counter() - Clock.native - start
            loop.end_chunk()
            if is_iterator and next(taken) <= size:
                return
            seconds, turns, turn = seconds + elapsed, turns + min(size, left or size), turn + size
            latest = max(elapsed, 1e-7) / size
            size = max(1, min(16 * size, int(CHUNK_SECONDS / latest)))
        yield cursors.iterator_at(walk, turn)

    def _enter(self, turn: int, may_compile: bool) -> tuple[int | None, bool]:
        """The next turn, or None if the loop is over, and whether Python must run that turn."""
        loop, shared, is_forced = self.loop, self.loop.source.shared, self.loop.is_forced(turn)
        inputs = [
            self.function,
            *[cell if name in shared else contents(cell) for name, cell in self.cells.items()],
            turn,
        ]
        structure, entry = cursors.flatten(self.walk, inputs), Entry()
        try:
            if not loop.enter(entry, inputs, structure) and (may_compile or loop.is_due):
                loop.compile(inputs, self.walk, structure, is_forced)
                loop.enter(entry, inputs, structure)
            self._write_back(entry)
        except BaseException:  # Ctrl-C can arrive just as native code returns, and its work must not be lost
            self._write_back(entry)
            raise
        if not entry.has_run:
            return turn, True
        del inputs
        start = time.perf_counter() - Clock.native
        activations = loop.open(entry.compiled, entry.results[0], is_forced)
        own = activations[-1]
        own.state.values.clear()
        turn = own.state.turns[loop.source.loops.index(loop.loop)]  # type: ignore[arg-type]
        if own.place.statement is loop.loop and own.state.error is None:
            return (None if own.place.phase == "done" else turn), True
        try:
            result = self._finish_turn(resuming.finish_helpers(activations, self.hooks_of))
        finally:
            loop.spent += time.perf_counter() - Clock.native - start
        if result is not NEXT and result is not BREAK:
            raise Leave(result)
        return (turn + 1 if result is NEXT else None), False

    def _write_back(self, entry: Entry) -> None:
        if entry.has_run:
            outcome: Outcome = entry.results[0]
            number, slots = outcome.outermost
            for name, at in entry.compiled.exits[number].places[-1].scope.slots.items():
                if type(name) is str and slots[at] is not UNBOUND:
                    self.cells[name].cell_contents = slots[at]

    def _finish_turn(self, own: Activation) -> Any:
        """The continuation has variables of its own, so the values move there and back."""
        state, cells = own.state, self.cells
        continuation = own.prepare(self.loop.loop, {**cells, rewriting.HOOKS: self.hooks_of(self.function)})
        try:
            for name, cell in cells.items():
                if name not in self.loop.source.shared and contents(cell) is not UNBOUND:
                    state.values[name] = cell.cell_contents
                    del cell.cell_contents
            return continuation(state)
        finally:
            try:
                self._move_back(state)
            except BaseException:
                self._move_back(state)
                raise

    def _move_back(self, state: resuming.State) -> None:
        for (name, cell), newer in zip(self.cells.items(), state.cells or self.cells.values(), strict=True):
            resuming.fill(cell, state.values.get(name, contents(newer)))

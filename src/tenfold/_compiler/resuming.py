"""Carrying on in Python after an exit.

An exit inside a helper has a place in each caller too. The innermost is finished first, and its result, or its
exception, becomes that of the call in the next.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Mapping, Sequence
from types import CellType, FunctionType, TracebackType
from typing import Any

from tenfold._compiler import rewriting
from tenfold._compiler.cursors import UNBOUND, Marker
from tenfold._compiler.exits import Place

NEXT, BREAK = Marker("NEXT"), Marker("BREAK")  # how a continuation ends the turn of a region's loop
_OWN_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep


class State:
    """What a continuation reads, other than its variables."""

    UNBOUND, NEXT, BREAK = UNBOUND, NEXT, BREAK

    def __init__(self, error: BaseException | None) -> None:
        self.error = error
        self.saved: list[Any] = []
        self.walks: dict[int, Any] = {}
        self.turns: dict[int, int] = {}
        self.cells: tuple[CellType, ...] = ()

    def open(self, closure: FunctionType) -> None:
        self.cells = closure.__closure__ or ()

    def take_error(self) -> BaseException | None:
        error, self.error = self.error, None
        return error


def contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def copy_cell(source: CellType, target: CellType) -> None:
    if (value := contents(source)) is not UNBOUND:
        target.cell_contents = value
    else:
        del target.cell_contents


def _user_frames(error: BaseException, is_from_piece: bool) -> BaseException:
    """Drop our own frames from the top of a traceback, and a piece's, whose line the continuation adds again."""
    entry: TracebackType | None = error.__traceback__
    while entry is not None and entry.tb_frame.f_code.co_filename.startswith(_OWN_FILES):
        entry = entry.tb_next
    return error.with_traceback(entry.tb_next if entry and is_from_piece else entry)


class Activation:
    """A place, with the values of its slots."""

    def __init__(self, place: Place, slots: Sequence[Any], function: FunctionType) -> None:
        self.place, self.slots, self.function = place, slots, function

    def variables(self) -> dict[str, Any]:
        """Those that native code has assigned."""
        found = {name: self.slots[at] for name, at in self.place.scope.slots.items() if type(name) is str}
        return {name: value for name, value in found.items() if value is not UNBOUND}

    def turn(self, loop: ast.For) -> int:
        turn: int = self.slots[self.place.scope.slots[loop, "turn"]]
        return turn

    def prepare(
        self, root: ast.For | None, result: Any, error: BaseException | None, cells: Mapping[str, CellType]
    ) -> tuple[FunctionType, State]:
        """`result` is that of the call at hand, or UNBOUND."""
        place, state = self.place, State(error)
        source, slots = place.scope.source, place.scope.slots
        saved = {node: self.slots[at] for node, at in place.saved if self.slots[at] is not UNBOUND}
        if result is not UNBOUND and place.node is not None:
            saved[place.node] = result
        state.saved = list(saved.values())
        for number, loop in enumerate(source.loops):
            if (loop, "walk") in slots:
                state.walks[number], state.turns[number] = self.slots[slots[loop, "walk"]], self.turn(loop)
        raising = None if error is None else place.node or place.statement
        code = rewriting.continuation_code(source, root, place.statement, place.phase, tuple(saved), raising)
        return rewriting.instantiate(code, self.function, cells), state


def finish_helpers(
    activations: Sequence[Activation], error: BaseException | None, hooks_of: Callable[[FunctionType], CellType]
) -> tuple[Any, BaseException | None]:
    """Run each to its end, and give the last one's result or exception."""
    result: Any = UNBOUND
    if error is not None:
        error = _user_frames(error, is_from_piece=True)
    for each in activations:
        continuation, state = each.prepare(None, result, error, {rewriting.HOOKS: hooks_of(each.function)})
        values = each.variables()
        try:
            result, error = (
                continuation(state, *[values.get(n, UNBOUND) for n in each.place.scope.source.variables]),
                None,
            )
        except BaseException as raised:
            result, error = UNBOUND, _user_frames(raised, is_from_piece=False)
    try:
        return result, error
    finally:
        del error  # its traceback may hold this frame

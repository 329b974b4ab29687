"""Carrying on in Python after an exit.

An exit inside a helper has a resume point in each caller too. The innermost function is finished first, and its result,
or its exception, becomes that of the call in the next.
"""

from __future__ import annotations

import ast
import ctypes
import functools
import itertools
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from types import CellType, FunctionType, TracebackType
from typing import Any

from tenfold._compiler import PIECE
from tenfold._compiler.cursors import UNBOUND, Marker
from tenfold._compiler.frontend import probing, rewriting
from tenfold._compiler.frontend.exits import ResumePoint

NEXT, BREAK = Marker("NEXT"), Marker("BREAK")  # how a continuation ends the turn of a region's loop
# The unrolled functions for which Python would have had a frame too.
_UNROLLED_FRAMES = ("<genexpr>", *["<listcomp>"] * (sys.version_info < (3, 12)))
_OWN_FILES = os.path.dirname(os.path.dirname(__file__)) + os.sep


class SavedValues:
    """What a continuation reads. It takes each value out, so that none lives longer than it would have."""

    NEXT, BREAK = NEXT, BREAK

    def __init__(self, error: BaseException | None = None) -> None:
        self.error = error
        self.values: dict[str, Any] = {}  # the value of each variable that has one
        self.saved: dict[int, Any] = {}  # the results of operations that must not be done again
        self.walks: dict[int, Any] = {}  # this and `turns` give each loop's cursor, by the loop's number
        self.turns: dict[int, int] = {}
        self.cells: tuple[CellType, ...] = ()

    def open(self, closure: FunctionType) -> None:
        self.cells = closure.__closure__ or ()

    def drop(self, loop: int) -> None:
        self.walks.pop(loop, None)

    def __enter__(self) -> None:
        """Remember the error's context, which raising it again must not change."""
        self.context = self.error.__context__ if self.error is not None else None

    def __exit__(self, kind: Any, error: BaseException, traceback: Any) -> None:
        if error is self.error:
            error.__context__ = self.context
        self.error = self.context = None


def contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def fill(cell: CellType, value: Any) -> None:
    if value is UNBOUND:
        del cell.cell_contents
    else:
        cell.cell_contents = value


def _first_user_entry(entry: TracebackType | None) -> TracebackType | None:
    while entry is not None and entry.tb_frame.f_code.co_filename.startswith(_OWN_FILES):
        entry = entry.tb_next
    return entry


@functools.cache  # continuations are cached by the identity of this node
def _node_at(line: int, end_line: int | None, column: int | None, end_column: int | None) -> ast.AST:
    return ast.Pass(lineno=line, end_lineno=end_line or line, col_offset=column or 0, end_col_offset=end_column or 0)


def _place_of(entry: TracebackType) -> ast.AST | None:
    """An empty node with the lines and columns that a traceback's entry points to."""
    line, *others = next(itertools.islice(entry.tb_frame.f_code.co_positions(), entry.tb_lasti // 2, None))
    return None if line is None else _node_at(line, *others)


def hide_own_frames(error: BaseException) -> None:
    """Drop our own frames from the top of a traceback. Follow this with a bare `raise`, which adds no entry."""
    error.__traceback__ = _first_user_entry(error.__traceback__) or error.__traceback__


def trim_traceback() -> None:
    """Drop a cold function's frame from the present traceback, if a continuation's frame already stands for it."""
    error = sys.exc_info()[1]
    assert error is not None
    own = error.__traceback__
    if own and own.tb_next and own.tb_next.tb_frame.f_code.co_qualname in ("Hooks._chunks", "Leave.result"):
        entry = _first_user_entry(own.tb_next)
        if entry and entry.tb_frame.f_code.co_qualname == own.tb_frame.f_code.co_qualname:
            error.__traceback__ = entry


def _as_local(error: BaseException | None, entry: TracebackType | None, shared: Collection[str]) -> Exception | None:
    """Python's own error, if the continuation at `entry` failed on a variable that is free only to it."""
    if type(error) is not NameError or error.name not in shared or entry is None or entry.tb_next:  # from a callee
        return None
    made = UnboundLocalError(f"cannot access local variable {error.name!r} where it is not associated with a value")
    made.__context__, made.__traceback__ = error.__context__, entry
    return made if str(error).startswith("cannot access free variable") else None


def localise_error(shared: Collection[str]) -> None:
    """Correct the error that the caller is handling. Follow this with a bare `raise`, which keeps its context."""
    error = sys.exception()
    if error is not None and (made := _as_local(error, error.__traceback__, shared)):
        ctypes.pythonapi.PyErr_SetHandledException(ctypes.py_object(made))


def carry_on(continuation: FunctionType, state: SavedValues, shared: Collection[str]) -> Any:
    """Call a continuation. The `shared` local variables are free ones to it, so it raises the wrong error for them."""
    try:
        return continuation(state)
    except NameError as error:
        if not (made := _as_local(error, error.__traceback__ and error.__traceback__.tb_next, shared)):
            raise
    raise made


class Activation:
    """One function's resume point, with the values that its slots held at the exit."""

    def __init__(self, point: ResumePoint, slots: Sequence[Any], function: FunctionType) -> None:
        scope, self.point, self.state = point.scope, point, SavedValues()
        self.function: FunctionType = function if scope.callee is None else slots[scope.callee]
        self.instance = None if scope.instance is None else slots[scope.instance]
        self.round: probing.Round | None = None  # set if what follows the exit is to be probed
        self.place: ast.AST | None = None  # where in the operation at hand its error arose, if that is known
        self.saved = {node: slots[at] for node, at in point.saved if slots[at] is not UNBOUND}
        loops = point.scope.source.loops
        for key, at in point.scope.slots.items():
            if slots[at] is UNBOUND:
                continue
            if type(key) is str:
                self.state.values[key] = slots[at]
            else:
                (self.state.walks if key[1] == "walk" else self.state.turns)[loops.index(key[0])] = slots[at]

    def fail(self, error: BaseException, has_no_frame: bool = False) -> None:
        """Make the operation at hand raise an error, whose traceback loses the frames that Python would not have had.

        A piece, or an unrolled function that `has_no_frame`, ran a part of this function. The continuation's entry
        replaces its entry, and takes its place in the source, since a comprehension can span many lines.
        """
        entry = _first_user_entry(error.__traceback__)
        if entry and (has_no_frame or PIECE in entry.tb_frame.f_code.co_names):
            self.place, entry = _place_of(entry), entry.tb_next
        self.state.error = error.with_traceback(entry)

    def _is_taken(self, node: ast.AST) -> bool:
        """Whether the continuation reads a saved value, as it does unless a saved expression was made from it."""
        parents, statement = self.point.scope.source.parents, self.point.statement
        target = statement.target if isinstance(statement, ast.AugAssign) else None  # its parts serve the store too
        while isinstance(node := parents.get(node, statement), ast.expr | ast.keyword):
            if node in self.saved and node is not target:
                return False
        return True

    def prepare(self, root: ast.For | None, cells: Mapping[str, CellType]) -> FunctionType:
        """The continuation that carries on from here, which is to be called with `self.state`."""
        point, error = self.point, self.state.error
        # A value that is never taken would live to the end of the turn, and a file among them would be flushed late.
        nodes = tuple([node for node in self.saved if error is None and self._is_taken(node)])
        self.state.saved, self.saved = dict(enumerate([self.saved[node] for node in nodes])), {}
        raising = None if error is None else self.place or point.node or point.statement
        source, rewriter = point.scope.source, probing.Prober if self.round else rewriting.Rewriter
        code = rewriting.continuation_code(source, root, point.statement, point.moment, nodes, raising, rewriter)
        return rewriting.instantiate(code, self.function, {**cells, **(self.round.cells(source) if self.round else {})})


def finish_helpers(activations: list[Activation], hooks_of: Callable[[FunctionType], CellType]) -> Activation:
    """Run every activation but the outermost to its end, and give the outermost."""
    if (error := activations[0].state.error) is not None:
        activations[0].fail(error)
    del error  # its traceback will hold this frame
    while len(activations) > 1:
        inner, outer = activations.pop(0), activations[0]
        assert outer.point.node is not None
        try:
            continuation = inner.prepare(None, {rewriting.HOOKS: hooks_of(inner.function)})
            result = carry_on(continuation, inner.state, inner.point.scope.source.shared)
            outer.saved[outer.point.node] = result if inner.instance is None else inner.instance
        except BaseException as raised:
            name = inner.function.__code__.co_name
            outer.fail(raised, has_no_frame=bool(inner.point.scope.source.origins) and name not in _UNROLLED_FRAMES)
            if isinstance(raised, StopIteration) and name == "<genexpr>":
                outer.state.error = RuntimeError("generator raised StopIteration")
                outer.state.error.__cause__ = outer.state.error.__context__ = raised
    return activations.pop()

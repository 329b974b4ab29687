"""Cutting a vectorised loop where it passes from one piece of a concat to the next, so that all lanes agree.

Pads and rolls have one long piece. The stretch of a row that reads only such pieces gets a loop with no branches.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from tenfold._backends.cpu.emit.function import Function, Register, literal
from tenfold._backends.cpu.emit.instructions import convert
from tenfold._base.dtypes import BOOL, UINT8
from tenfold._kernels.maths.floats import at_most
from tenfold._kernels.values import Value, constant, in_order, select

# A table has a record for each segment: its end, whether every seam has its usual side, and then each seam's side.
_IS_USUAL, _SIDES = 8, 9


class _Emitter(Protocol):
    function: Function
    known: dict[Value, Register]
    tables: dict[tuple[Value, ...], Register]

    def scope(self) -> AbstractContextManager[None]: ...
    def given(self, register: Register) -> Value: ...
    def compute(self, values: Sequence[Value]) -> list[Register]: ...
    def range_of(self, axis: int) -> tuple[Register, Register]: ...


class _Seams(NamedTuple):
    """The seams along an axis, and what each condition is where only long pieces are read, if that settles them all."""

    found: tuple[Value, ...]
    usual: dict[Value, bool]

    @property
    def record_bytes(self) -> int:
        return (_SIDES + len(self.found) + 7) // 8 * 8


def _find(emitter: _Emitter, axis: int, roots: Sequence[Value]) -> _Seams:
    def taken(value: Value) -> tuple[Value, ...]:
        is_settled = value.op == "choose" and value.detail is not None
        return (value.operands[0], value.operands[2 - value.detail]) if is_settled else value.operands

    found = tuple([x for x in in_order(roots, known=emitter.known) if x.op == "seam" and x.detail == axis])
    usual: dict[Value, bool] = {}
    for value in in_order(roots, taken, emitter.known) if found else ():
        if value.op == "choose" and value.axes >> axis & 1:
            side = value.detail
            if side is None or usual.setdefault(value.operands[0], side) != side:
                return _Seams(found, {})
    return _Seams(found, usual)


def _side(seam: Value, first: Value, stop: Value) -> tuple[Value, Value]:
    """Whether the loop is below a seam at `first`, and the index at which that changes."""
    start, step = seam.operands
    position = start + step * first
    below = position < 0
    if step.op == "constant" and step.detail == 1:
        return below, select(below, -start, stop)
    approaches = below.equals(step > 0) & step.differs(0)
    steps = select(below, -1 - position, position) / select(step.equals(0), 1, abs(step)) + 1
    return below, select(approaches, first + steps, stop)


def _table(emitter: _Emitter, axis: int, seams: _Seams) -> Register:
    function, (start, stop) = emitter.function, emitter.range_of(axis)

    def fill(first: Register, carried: list[Register]) -> list[Register]:
        with emitter.scope():
            (record,), end, is_usual = carried, emitter.given(stop), constant(True, BOOL)
            for at, seam in enumerate(seams.found, _SIDES):
                below, change = _side(seam, emitter.given(first), emitter.given(stop))
                end = at_most(end, change)
                is_usual &= below.equals(seams.usual[seam]) if seam in seams.usual else True
                (side,) = emitter.compute([below])
                function.store(convert(function, side, UINT8), function.integer("add", record, at))
            following, flag = emitter.compute([end, is_usual.to(UINT8)])
            function.store(following, record)
            function.store(flag, function.integer("add", record, _IS_USUAL))
            return [following, function.integer("add", record, seams.record_bytes)]

    if seams.found not in emitter.tables:
        table = function.stack(seams.record_bytes * (len(seams.found) + 1))
        function.loop(start, stop, None, [table], fill, may_be_empty=False)
        emitter.tables = {**emitter.tables, seams.found: table}
    return emitter.tables[seams.found]


def hoist(emitter: _Emitter, axis: int, roots: Sequence[Value]) -> None:
    """Find the segments now if they are the same for all the rows to come. Short rows could not afford it."""
    seams = _find(emitter, axis, roots)
    if seams.found and all([operand in emitter.known for seam in seams.found for operand in seam.operands]):
        _table(emitter, axis, seams)


def in_segments(
    emitter: _Emitter, axis: int, roots: Sequence[Value], carried: list[Register], cover: Callable[..., list[Register]]
) -> list[Register]:
    """Call `cover(start, stop, carried, is_edge)` for each stretch of the axis that has no seam inside it."""
    function, (start, stop), seams = emitter.function, emitter.range_of(axis), _find(emitter, axis, roots)
    if not seams.found:
        return cover(start, stop, carried)
    others = {condition: side for condition, side in seams.usual.items() if condition not in seams.found}
    has_interior = bool(seams.usual) and all([condition in emitter.known for condition in others])
    is_usual_row = constant(True, BOOL)
    for condition, side in others.items() if has_interior else ():
        is_usual_row &= condition if side else ~condition
    emitter.compute([is_usual_row])

    def segment(first: Register, carried: list[Register]) -> list[Register]:
        record, *own = carried
        end = function.load(record)

        def flag(at: int) -> Register:
            return function.integer("ne", function.load(function.integer("add", record, at), UINT8), 0)

        def edge() -> list[Register]:
            with emitter.scope():
                emitter.known.update({seam: flag(at) for at, seam in enumerate(seams.found, _SIDES)})
                return cover(first, end, own, has_interior)

        def interior() -> list[Register]:
            with emitter.scope():
                emitter.known.update({condition: literal(side, BOOL) for condition, side in seams.usual.items()})
                return cover(first, end, own)

        is_interior = has_interior and function.integer("and", emitter.known[is_usual_row], flag(_IS_USUAL))
        results = function.branch(is_interior, interior, edge) if is_interior else edge()
        return [end, function.integer("add", record, seams.record_bytes), *results]

    return function.loop(start, stop, None, [_table(emitter, axis, seams), *carried], segment, may_be_empty=False)[1:]

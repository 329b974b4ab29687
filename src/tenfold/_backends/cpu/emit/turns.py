"""Emitting the little that one task may know of the others: whose turn it is, and how many have finished.

The pool sets both words to the first task's number. Tasks are claimed in order, so one that waits for an earlier task
waits for a running thread.
"""

from __future__ import annotations

import sys

from tenfold._backends.cpu.emit.function import Function, Register, literal
from tenfold._backends.cpu.emit.instructions import convert
from tenfold._base.dtypes import INT32, INT64

YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_PATIENCE = 4000  # spins before yielding, since by then the earlier task's thread probably needs this core


def wait_for(function: Function, turn: Register) -> None:
    def look(_: Register, carried: list[Register]) -> list[Register]:
        def give_way() -> list[Register]:
            function.call(YIELD, INT32, 1)
            return []

        function.branch(function.integer("sgt", carried[0], _PATIENCE), give_way, list, unlikely=True)
        current = function.let("load atomic i64, ptr %turn acquire, align 8", INT64)
        return [
            convert(function, function.integer("sge", current, turn), INT64),
            function.integer("add", carried[0], 1),
        ]

    function.loop(literal(0), literal(1), None, [literal(0)], look, may_be_empty=False)


def pass_to(function: Function, turn: Register) -> None:
    function.do(f"store atomic {turn}, ptr %turn release, align 8")


def finish(function: Function) -> Register:
    """Count this task as finished, and return how many had finished before."""
    word = function.name("getelementptr i64, ptr %turn, i64 1")
    return function.let(f"atomicrmw add ptr {word}, i64 1 acq_rel", INT64)

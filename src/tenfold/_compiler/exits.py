"""What Python needs to know about a compiled region in order to carry on from its exits."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tenfold._compiler.observing import Observer
from tenfold._compiler.rewriting import Phase
from tenfold._compiler.source import Source


@dataclass(eq=False)
class Scope:
    """One activation of a function in native code: the region's own, or a helper's."""

    source: Source
    function: int  # the number of the watch that holds the function
    slots: dict[Any, int] = field(default_factory=dict)  # by a variable's name, or by a loop and "walk" or "turn"


@dataclass(eq=False)
class Place:
    scope: Scope
    statement: ast.stmt
    phase: Phase
    saved: list[tuple[ast.AST, int]]  # the slots of the statement's operations that must not be done again
    node: ast.AST | None  # the operation at hand, which in all but the innermost place is a call


@dataclass(eq=False)
class Exit:
    places: list[Place]  # the innermost first
    reason: str | None  # None where the region simply ends, and "" where the run-time library knows
    feedback: tuple[Any, int] | None = None  # the kinds that were expected, and the slot that had another
    is_demotable: bool = True  # whether leaving the operation to Python would avoid the exit
    count: int = 0


@dataclass(eq=False)
class Compiled:
    entry: Callable[..., Any]
    exits: list[Exit]
    watch_names: list[str]
    lines: dict[str, set[str]]  # each "file:line" in the region, and what it leaves to Python
    observer: Observer

"""What Python needs to know about a compiled region in order to carry on from its exits."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tenfold._compiler.frontend.kinds import exact_kind
from tenfold._compiler.frontend.observing import Observer
from tenfold._compiler.frontend.rewriting import Moment
from tenfold._compiler.frontend.source import FunctionSource

if TYPE_CHECKING:
    from tenfold._compiler.native.linking import Linkable


@dataclass(eq=False)
class Scope:
    """One activation of a function in native code: the region's own, or a helper's."""

    source: FunctionSource
    function: int  # the number of the watch that holds the function
    # The number of each variable slot, keyed by a variable's name, or by a loop and "walk" or "turn".
    slots: dict[Any, int] = field(default_factory=dict)
    callee: int | None = None  # the slot of the function, if the watch holds only another with the same code
    instance: int | None = None  # the slot of the object that an `__init__` is given, which is its call's result


@dataclass(eq=False)
class ResumePoint:
    """Where Python carries on in one activation, after an exit."""

    scope: Scope
    statement: ast.stmt
    moment: Moment
    saved: list[tuple[ast.AST, int]]  # the slots of the statement's operations that must not be done again
    node: ast.AST | None  # the operation at hand, which is a call in all but the innermost activation


class Feedback(NamedTuple):
    """Where an exit that meets an unexpected kind finds the value, and the set that its kind is added to."""

    seen: set[Any]
    slot: int
    kind_of: Callable[[Any], Any] = exact_kind  # it may give None, for a value that has no kind


@dataclass(eq=False)
class Exit:
    """One way out of a compiled region, with what has been learnt from taking it."""

    points: list[ResumePoint]  # one for each activation, the innermost first
    reason: str | None  # None where the region simply ends, and "" where the run-time library gives the reason
    feedback: Feedback | None = None
    is_demotable: bool = True  # whether leaving the operation to Python would avoid the exit
    count: int = 0
    last_reason: str = ""  # why it was last taken, in words for the user
    is_untried: bool = False  # whether its statement was left out because it had never run
    has_taught: bool = False  # whether compiling again would now avoid it


@dataclass(eq=False)
class Compiled:
    """A region's native code, with the tables that explain its exits."""

    entry: Callable[..., Any]
    exits: list[Exit]
    watch_names: list[str]
    lines: dict[str, set[str]]  # each "file:line" in the region, and what it leaves to Python
    observer: Observer
    linkable: Linkable
    sources: set[FunctionSource]  # the region's own source, and those that it has inlined
    may_improve: bool = False  # whether thorough code may be faster, and has not been tried
    is_probed: bool = False  # whether it was written after a probe
    seconds: float = 0.0  # how long it has run in all
    is_offered: bool = False  # whether it has been given to the background thread to optimise

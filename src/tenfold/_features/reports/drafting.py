"""Asking the emitter what a region would be. Its text is written and thrown away, so LLVM never sees it."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Sequence
from typing import Any

from tenfold._compiler.emit import regions
from tenfold._compiler.emit.core.state import Draft, TooCostly, Unprofitable
from tenfold._compiler.emit.library import comparing
from tenfold._compiler.frontend.observing import Observer
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._compiler.tiers import hooks
from tenfold._compiler.tiers.regions import Region as LiveRegion
from tenfold._features.reports.explanations import LOOP, Region

# The reasons of exits that are taken whenever their statement is reached, unlike those of checks.
_ALWAYS = re.compile(r"is not compiled|closure|inside `with`|with a star|it deletes|too many operands")


def line_of(source: FunctionSource, node: Any) -> str:
    return f"{source.code.co_filename}:{node.lineno}"


def _left_to_python(draft: Draft) -> tuple[tuple[str, str], ...]:
    found = [(line, note) for line, notes in draft.lines.items() for note in sorted(notes)]
    for each in draft.exits:
        if each.reason and _ALWAYS.search(each.reason):
            line = line_of(each.points[0].scope.source, each.points[0].statement)
            found.append((line, f"Python carries on from here, since {each.reason}"))
    return tuple(dict.fromkeys(found))


def drafted(
    source: FunctionSource, loop: ast.For | None, inputs: Sequence[Any], walk: Any = None
) -> tuple[Region, bool]:
    """What a region would be for these inputs, and whether it has values whose types only running would show."""
    live = LiveRegion(source, loop, hooks.adopter)  # a new one, so that the function's own learns nothing from this
    name = LOOP if loop else source.code.co_qualname
    if live.refusal:
        return Region(live.line, name, False, live.refusal), False
    live.note_kinds(inputs)
    request = regions.Request(
        source,
        loop,
        inputs,
        walk,
        live.entry_kinds,
        set(),
        hooks.adopter,
        may_observe=True,
        is_forced=False,
        is_probed=False,
        seconds=math.inf,
    )
    comparing.register_assertions()
    try:
        draft = regions._write_to_fixed_point(request, Observer())
    except (Unprofitable, RecursionError) as why:
        return Region(live.line, name, False, str(why)), False
    except TooCostly:
        return Region(live.line, name, None, "it would take long to compile"), False
    left = _left_to_python(draft)
    if draft.gain <= 0:
        if draft.is_observing:
            return Region(live.line, name, None, "that depends on the types of its values", left_to_python=left), True
        return Region(live.line, name, False, "most of its work would be left to Python", left_to_python=left), False
    sources = sorted({source, *draft.sources}, key=lambda each: (each is not source, line_of(each, each.node)))
    loops = [line for each in sources for x in each.loops if (line := line_of(each, x)) in draft.lines]
    helpers = [each.code.co_qualname for each in sources[1:] if not each.origins]
    region = Region(live.line, name, True, "", tuple(dict.fromkeys(loops)), tuple(helpers), left)
    return region, draft.is_observing and bool(left)

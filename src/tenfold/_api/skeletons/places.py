"""The variables and attributes that a function names."""

from __future__ import annotations

import dis
import functools
import weakref
from collections.abc import Callable
from types import CellType, CodeType
from typing import Any, NamedTuple

MISSING = object()


class Place(NamedTuple):
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], None]


def in_dictionary(variables: dict[str, Any], name: str) -> Place:
    return Place(name, functools.partial(variables.get, name, MISSING), functools.partial(variables.__setitem__, name))


def in_cell(cell: CellType, name: str) -> Place:
    def read() -> Any:
        try:
            return cell.cell_contents
        except ValueError:  # a variable that is not assigned yet
            return MISSING

    return Place(name, read, functools.partial(setattr, cell, "cell_contents"))


def in_object(owner: Any, name: str) -> Place:
    """A trace must not keep a model alive. The write gets past a frozen dataclass."""
    find = weakref.ref(owner) if type(owner).__weakrefoffset__ else lambda: owner
    return Place(name, lambda: getattr(find(), name, MISSING), lambda value: object.__setattr__(find(), name, value))


class Uses(NamedTuple):
    globals: frozenset[str]
    read: frozenset[str]  # of any kind, but for those that are read only to have a constant added


@functools.lru_cache(1024)
def uses(code: CodeType) -> Uses:
    """In the code and the functions nested in it."""
    global_names, read, codes = set(), set(), [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        steps = list(dis.get_instructions(each))
        for place, step in enumerate(steps):
            if step.opname.endswith(("_GLOBAL", "_NAME")) and not step.opname.startswith("IMPORT"):
                global_names.add(step.argval)
            if step.opname.startswith("LOAD_") and step.opcode in (*dis.hasname, *dis.hasfree):
                after = [later for later in steps[place + 1 : place + 5] if later.opname != "SWAP"]
                if not _adds_a_constant(step, after):
                    read.add(step.argval)
    return Uses(frozenset(global_names), frozenset(read))


def _adds_a_constant(load: dis.Instruction, after: list[dis.Instruction]) -> bool:
    if len(after) < 3 or after[0].opname not in ("LOAD_CONST", "LOAD_SMALL_INT") or after[1].argrepr != "+=":
        return False
    return after[2].opname.startswith("STORE_") and after[2].argval == load.argval

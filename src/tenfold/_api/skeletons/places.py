"""The variables and attributes that a function names."""

from __future__ import annotations

import dis
import functools
import weakref
from collections.abc import Callable
from types import CellType, CodeType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

MISSING = object()

_DEFINED_IN_PYTHON = 1 << 9  # among a type's flags
_VALUED = ("LOAD_CONST", "LOAD_SMALL_INT")


class Place(NamedTuple):
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], None]


def _writer(assign: Callable[[Any], None], delete: Callable[[], Any]) -> Callable[[Any], None]:
    return lambda value: delete() if value is MISSING else assign(value)


def in_dictionary(variables: dict[str, Any], name: str) -> Place:
    write = _writer(functools.partial(variables.__setitem__, name), functools.partial(variables.pop, name, None))
    return Place(name, functools.partial(variables.get, name, MISSING), write)


def in_cell(cell: CellType, name: str) -> Place:
    def read() -> Any:
        try:
            return cell.cell_contents
        except ValueError:  # a variable that is not assigned yet
            return MISSING

    return Place(
        name, read, _writer(functools.partial(setattr, cell, "cell_contents"), lambda: delattr(cell, "cell_contents"))
    )


def weakly(value: Any) -> Callable[[], Any]:
    """A trace must not keep a model alive."""
    return weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value


def in_object(owner: Any, name: str) -> Place:
    """The write gets past a frozen dataclass."""
    find = weakly(owner)
    write = _writer(lambda value: object.__setattr__(find(), name, value), lambda: object.__delattr__(find(), name))
    return Place(name, lambda: getattr(find(), name, MISSING), write)


def fields_of(value: Any) -> list[str]:
    """The names of an instance's own attributes."""
    if isinstance(value, (type, ModuleType)) or (
        not type(value).__flags__ & _DEFINED_IN_PYTHON and type(value) is not SimpleNamespace
    ):
        return []
    members = [pair for base in type(value).__mro__ for pair in vars(base).items()]
    slots = [name for name, member in members if type(member) is MemberDescriptorType and hasattr(value, name)]
    return [name for name in (*getattr(value, "__dict__", ()), *slots) if not name.startswith("__")]


class Uses(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    tallied: frozenset[str]  # names of any kind that have 1 added to them or to an item, or are appended to
    used: frozenset[str]  # names of any kind that are used in any other way


@functools.lru_cache(1024)
def uses(code: CodeType) -> Uses:
    """In the code and the functions nested in it."""
    global_names, attributes, tallied, used = (set[str]() for _ in range(4))
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        steps, end = [step for step in dis.get_instructions(each) if step.opname not in ("SWAP", "COPY")], 0
        for place, step in enumerate(steps):
            if step.opcode in dis.hasname and not step.opname.startswith("IMPORT"):
                (global_names if step.opname.endswith(("_GLOBAL", "_NAME")) else attributes).add(step.argval)
            is_named = step.opcode in dis.hasname or step.opname.endswith("DEREF")  # `hasfree` lacks some of those
            if place >= end and is_named and step.opname.startswith(("LOAD_", "STORE_", "DELETE_")):
                end = place + _tally_length(steps[place : place + 6])
                (tallied if end > place else used).add(step.argval)
    return Uses(*map(frozenset, (global_names, attributes, tallied, used)))


def _tally_length(steps: list[dis.Instruction]) -> int:
    """How many of these instructions make a tally of what the first loads, if they do."""
    first, words = steps[0], [step.argval if step.opname in _VALUED else step.argrepr for step in steps[1:]]
    kinds = [step.opname.partition("_")[0] for step in steps[1:]]
    if repr(words[:2]) == "[1, '+=']" and kinds[2:3] == ["STORE"] and steps[3].argval == first.argval:
        return 4
    if (
        len(steps) == 6
        and steps[1].opname in _VALUED
        and repr(words[2:4]) == "[1, '+=']"
        and steps[5].opname == "STORE_SUBSCR"
    ):
        return 6
    return 2 if kinds[:1] == ["LOAD"] and steps[1].opcode in dis.hasname and steps[1].argval == "append" else 0

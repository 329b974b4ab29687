"""The arrays that a function can reach by name, other than its arguments.

The search follows the globals and attributes that the code mentions, closures, defaults, small containers, and helper
functions and methods of the function's own package. It reads dictionaries and slots, and runs none of the user's code.
"""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterable
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from tenfold._api.fuse.containers import ATOMS
from tenfold._api.tensor import Tensor
from tenfold._base.source import LIBRARIES

MOST_STEPS = 6
MOST_ITEMS = 256
READ_BUFFERS = frozenset(("bytearray", "memoryview"))

_Lead = tuple[Any, frozenset[str]]  # an object, and the attribute names that the code which can see it mentions
_NO_NAMES: frozenset[str] = frozenset()
_LEAVES = ATOMS | {np.ufunc, type(np.sum), type(len)}


class Decorated:
    """The base of tenfold's own callable objects, which the search looks through."""

    _function: Any


@functools.lru_cache(1024)
def _mentions(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The global names and the attribute names in the code and the functions nested in it."""
    global_names: set[str] = set()
    attributes: set[str] = set()
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        for instruction in dis.get_instructions(each):
            if instruction.opcode in dis.hasname:
                is_global = instruction.opname.endswith(("_GLOBAL", "_NAME", "_GLOBALS"))
                (global_names if is_global else attributes).add(instruction.argval)
    return frozenset(global_names), frozenset(attributes | (global_names & READ_BUFFERS))


def module_of(function: Any) -> str | None:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__module__", "")


def package_of(function: Any) -> str:
    return str(module_of(function)).partition(".")[0]


def search(function: Any, package: str, objects: Iterable[Any]) -> tuple[list[Any], set[str], set[str]]:
    """The ndarrays and tensors, the attribute names that the code on the way mentions, and the modules that it uses.

    `objects` are the arguments whose attributes the function may read, such as `self`.
    """
    found = []
    mentioned: set[frozenset[str]] = set()
    seen, modules = set(), set()
    if not isinstance(function, FunctionType | MethodType | functools.partial):
        function = function.__call__
    leads = _from_call(function, tuple(objects), package)
    for _ in range(MOST_STEPS):
        current, leads = leads, []
        for value, names in current:
            kind = type(value)
            mentioned.add(names)
            if kind in _LEAVES or value is np or (key := (id(value), names)) in seen:
                continue
            seen.add(key)
            owner = value if issubclass(kind, FunctionType | type) else kind
            modules.add(value.__name__ if kind is ModuleType else str(owner.__module__))
            if issubclass(kind, np.ndarray | Tensor):
                found.append(value)
            elif issubclass(kind, FunctionType | MethodType | functools.partial | Decorated):
                leads += _from_call(value, (), package)
            else:
                leads += _from_object(value, names, package)
        if not leads:
            break
    return found, set().union(*mentioned), modules


def _from_call(function: Any, objects: tuple[Any, ...], package: str) -> list[_Lead]:
    if isinstance(function, Decorated):
        return _from_call(function._function, objects, package)
    if type(function) is MethodType:
        return _from_call(function.__func__, (function.__self__, *objects), package)
    if isinstance(function, functools.partial):
        return _from_call(function.func, (*function.args, *function.keywords.values(), *objects), package)
    if type(function) is not FunctionType or str(function.__module__).partition(".")[0] != package:
        return [(value, _NO_NAMES) for value in objects]
    if function.__code__.co_filename.startswith(LIBRARIES) and "__wrapped__" in function.__dict__:
        return _from_call(function.__dict__["__wrapped__"], objects, package)
    global_names, attributes = _mentions(function.__code__)
    values = [*objects, *map(function.__globals__.get, global_names), *(function.__defaults__ or ())]
    values += (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # a variable that is not assigned yet
            continue
    leads = [(value, attributes) for value in values or [None]]
    wrapped = function.__dict__.get("__wrapped__")
    return leads if wrapped is None else leads + _from_call(wrapped, objects, package)


def _from_object(value: Any, names: frozenset[str], package: str) -> list[_Lead]:
    kind = type(value)
    leads: list[_Lead] = []
    if issubclass(kind, list | tuple | dict):
        items = dict.values(value) if issubclass(kind, dict) else value
        leads += [(item, names) for item in list(itertools.islice(items, MOST_ITEMS))]
        if kind in (list, tuple, dict):
            return leads
    is_class = issubclass(kind, type)
    if kind.__dictoffset__ and not is_class:
        own = object.__getattribute__(value, "__dict__")
        leads += [(own.get(name), names) for name in names if name in own]
    if kind is ModuleType:
        return leads
    for base in (value if is_class else kind).__mro__[:-1]:
        members = vars(base)
        for member in [members[name] for name in (*names, "__call__") if name in members]:
            if type(member) is MemberDescriptorType and not is_class:
                leads.append((getattr(value, member.__name__, None), names))
            elif isinstance(member, FunctionType | property | classmethod | staticmethod | Decorated):
                body = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
                leads += _from_call(body, (value,), package)
            else:
                leads.append((member, names))
    return leads

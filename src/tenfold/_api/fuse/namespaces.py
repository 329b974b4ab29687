"""Running a function so that the names of NumPy's constructors, in it and in its helpers, lead to tensors.

The function is copied with globals of its own, which read through to the real ones. Nothing shared is changed.
"""

from __future__ import annotations

import builtins
import dis
import functools
import itertools
from collections.abc import Callable
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tenfold._api.fuse.constructors import NUMPY, stand_in_for
from tenfold._api.fuse.lookalikes import lookalike
from tenfold._api.scope import scope

# Python reads these straight from a frame's globals.
_READ_DIRECTLY = ("__name__", "__package__", "__spec__", "__file__", "__loader__", "__builtins__")
# Such code writes or lists its globals in ways that bypass a stand-in.
_NEEDS_REAL_GLOBALS = frozenset(("STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_BUILD_CLASS", "globals", "eval", "exec"))
_SETTLED = (ModuleType, BuiltinFunctionType, type, np.ufunc, type(np.sum))


class _Facts(NamedTuple):
    obstacle: str | None
    imports: bool
    indexes_in_a_loop: bool
    assigned: frozenset[str]  # variables of enclosing functions


@functools.lru_cache(1024)
def _facts(code: CodeType) -> _Facts:
    steps, codes = list[dis.Instruction](), [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        steps += dis.get_instructions(each)
    words = {step.argval if step.opname == "LOAD_GLOBAL" else step.opname for step in steps}
    assigned = frozenset([step.argval for step in steps if step.opname in ("STORE_DEREF", "DELETE_DEREF")])
    return _Facts(
        min(words & _NEEDS_REAL_GLOBALS, default=None), "IMPORT_NAME" in words, _indexes_in_a_loop(steps), assigned
    )


def _indexes_in_a_loop(steps: list[dis.Instruction]) -> bool:
    """Whether the variable of some `for` is, by itself, the last index of something that is read."""
    pairs = list(itertools.pairwise([step for step in steps if step.opname not in ("BUILD_TUPLE", "EXTENDED_ARG")]))

    def names(step: dis.Instruction) -> tuple[Any, ...]:
        return step.argval if isinstance(step.argval, tuple) else (step.argval,)  # newer Pythons join two steps

    counters = {names(step)[0] for before, step in pairs if before.opname == "FOR_ITER"}
    indices = [step for step, after in pairs if after.opname == "BINARY_SUBSCR" or after.argrepr == "[]"]
    return any([step.opname.startswith("LOAD_FAST") and names(step)[-1] in counters for step in indices])


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is not assigned yet
        return None


def _import(*arguments: Any, **keywords: Any) -> Any:
    module = builtins.__import__(*arguments, **keywords)
    return NUMPY if module is np else module


class _Globals(dict[str, Any]):
    __slots__ = ("copies", "real")

    copies: Copies
    real: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        value = self.real[name] if name in self.real else vars(builtins)[name]
        if not isinstance(value, _SETTLED):
            return self.copies.stand_in(value) if type(value) is FunctionType else stand_in_for(value)
        # Anything that the program might assign is read afresh each time, and the rest once in a call.
        self[name] = found = self.copies.stand_in(value)
        return found

    def __contains__(self, name: object) -> bool:
        return name in self.real


class Copies:
    """Those of one call."""

    def __init__(self, module: str | None, notify: Callable[[Any, str], None] | None = None) -> None:
        """`notify` is told of each function that cannot be copied, and why."""
        self._module, self._notify = module, notify
        self._globals: dict[int, _Globals] = {}
        self._helpers: dict[FunctionType, Any] = {}

    def of_callable(self, function: Any) -> Any:
        if type(function) is FunctionType:
            return self._copy(function)
        if type(function) is MethodType:
            return MethodType(self.of_callable(function.__func__), function.__self__)
        if type(function) is functools.partial:
            return functools.partial(self.of_callable(function.func), *function.args, **function.keywords)
        call = None if isinstance(function, type) else type(function).__call__
        return MethodType(self._copy(call), function) if type(call) is FunctionType else function

    def stand_in(self, value: Any) -> Any:
        if type(value) is not FunctionType or not self._is_own(value):
            return stand_in_for(value)
        return self._helpers[value] if value in self._helpers or self._copy(value) is not value else value

    def end(self) -> None:
        """Break the cycles. A closure that outlives the call goes on reading through."""
        for variables in self._globals.values():
            kept = {name: variables[name] for name in _READ_DIRECTLY if name in variables}
            variables.clear()
            variables.update(kept)
            variables.copies = _NO_HELPERS
        self._helpers.clear()

    def _copy(self, function: FunctionType) -> FunctionType:
        code, real = function.__code__, function.__globals__
        if type(real) is not dict or real.get("__name__", "").startswith("tenfold."):
            return function
        facts = _facts(code)
        scope.wants_scalars |= facts.indexes_in_a_loop and self._notify is not None
        if facts.obstacle is not None:
            if self._notify is not None:
                self._notify(function, facts.obstacle)
            return function
        if (variables := self._globals.get(id(real))) is None:
            variables = self._globals[id(real)] = _Globals(
                {name: real[name] for name in _READ_DIRECTLY if name in real}
            )
            variables.real, variables.copies = real, self
        if facts.imports:
            variables["__builtins__"] = {**vars(builtins), "__import__": _import}
        cells, replaced = list(function.__closure__ or ()), []
        siblings = [value for value in map(_contents, cells) if type(value) is FunctionType]
        assigned = facts.assigned.union(*[_facts(sibling.__code__).assigned for sibling in siblings])
        for place, name in enumerate(code.co_freevars):
            if name not in assigned and self._replaces(value := _contents(cells[place])):
                cells[place] = CellType()
                replaced.append((cells[place], value))
        made = FunctionType(code, variables, function.__name__, function.__defaults__, tuple(cells))
        made.__kwdefaults__ = function.__kwdefaults__
        self._helpers[function] = lookalike(made, function)
        for cell, value in replaced:
            cell.cell_contents = self.stand_in(value)
        return made

    def _is_own(self, function: FunctionType) -> bool:
        return self._module in (function.__module__, function.__globals__.get("__name__"))

    def _replaces(self, value: Any) -> bool:
        return (type(value) is FunctionType and self._is_own(value)) or stand_in_for(value) is not value


_NO_HELPERS = Copies("")

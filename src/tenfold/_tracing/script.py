"""Straight-line Python that is written while recording. Its text holds only our own names, and attributes' names."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

_REGISTER = re.compile(r"(?<![.\w])r\d+\b")


class ScriptLine(NamedTuple):
    register: str  # the register that it sets, or "" for a guard
    text: str
    is_needed: bool  # whether it must run even if nothing reads its register, since it may raise


def registers_in(texts: Iterable[str]) -> set[str]:
    return {register for text in texts for register in _REGISTER.findall(text)}


class Script:
    """The lines of a check script, and the constants that both scripts of a trace refer to."""

    def __init__(self) -> None:
        self.lines: list[ScriptLine] = []
        # The few guards that tell whether a decision to do without a trace still holds.
        self.brief_guards: list[ScriptLine] = []
        self.uses_numpy = False  # whether a line can meet a floating-point error
        self._names: dict[str, Any] = {"ndarray": np.ndarray}
        self._constants: dict[int, str] = {}
        self._guards: set[str] = set()

    def constant(self, value: Any) -> str:
        """The text by which a script refers to this very object."""
        if value is None or type(value) is bool or (type(value) is int and abs(value) < 2**63):
            return f"({value})"
        name = self._constants.setdefault(id(value), f"k{len(self._constants)}")
        self._names[name] = value
        return name

    def attribute(self, owner: str, name: str) -> str:
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return f"{owner}.{name}"
        return f"getattr({owner}, {self.constant(name)})"

    def let(self, text: str, is_needed: bool = True) -> str:
        """Add a line that computes an expression, and return its register."""
        self.lines.append(ScriptLine(f"r{len(self.lines)}", text, is_needed))
        return self.lines[-1].register

    def require(self, condition: str, is_brief: bool = False) -> None:
        """Add a guard, unless the script has it already."""
        if condition not in self._guards:
            self._guards.add(condition)
            self.lines.append(ScriptLine("", condition, True))
            self.brief_guards += self.lines[-1:] * is_brief

    def function(self, parameters: str, body: Iterable[str]) -> Callable[..., Any]:
        names = dict(self._names)
        exec(compile("\n ".join([f"def replay({parameters}):", *body]), __file__, "exec"), names)
        return names.pop("replay")  # type: ignore[no-any-return]

    def checker(self, result: str, is_brief: bool = False) -> Callable[..., Any]:
        """Compile the check, a function of `given` and `function`, leaving out the lines that it does not need.

        The check returns `result`, or None if a guard fails or a line raises. With `is_brief`, it tests only the brief
        guards.
        """
        wanted, body, brief_guards = registers_in([result]), list[str](), set(self.brief_guards)
        for line in reversed(self.lines):
            if line.register in wanted or (line in brief_guards if is_brief else line.is_needed):
                wanted |= registers_in([line.text])
                body.append(f" {line.register} = {line.text}" if line.register else f" if not ({line.text}): return")
        return self.function("given, function", ["try:", *body[::-1], f" return {result}", "except Exception: pass"])

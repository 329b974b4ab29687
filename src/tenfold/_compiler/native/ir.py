"""A small builder of LLVM text. Values are strings, and addresses are 64-bit words.

Outside addresses enter only as imported symbols, so the text is the same in every process and can key the disk cache.
"""

from __future__ import annotations

import contextlib
import operator
import struct
from collections.abc import Iterator
from typing import Any

Word = str | int
WORD = "i64"

_FOLDS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_, "or": operator.or_}
_TESTS = {
    **{"eq": operator.eq, "ne": operator.ne},
    **{"slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge},
}


def literal(value: Word) -> int | None:
    """The integer that a value is known to be, or None."""
    if isinstance(value, int):
        return value
    return int(value) if value.lstrip("-").isdigit() else None


def real(value: float) -> str:
    """A double as an LLVM constant."""
    return f"0x{struct.unpack('Q', struct.pack('d', value))[0]:016X}"


class Module:
    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}
        self.imports: dict[str, int] = {}
        self.kept: list[Any] = []  # objects whose addresses the code holds
        self._symbols: dict[int, str] = {}

    def address(self, address: int, name: str | None = None) -> str:
        """A word that holds an outside address, which is imported as a symbol."""
        if (known := self._symbols.get(address)) is None:
            known = self._symbols[address] = name or f"data{len(self._symbols)}"
            self.imports[known] = address
            self.declarations[known] = f"@{known} = external global i8"
        return f"ptrtoint (ptr @{known} to i64)"

    def object(self, value: Any) -> str:
        self.kept.append(value)
        return self.address(id(value))

    def text(self) -> str:
        defined = {function.name for function in self.functions}
        declarations = [text for name, text in self.declarations.items() if name not in defined]
        return "\n".join([*declarations, *[function.text() for function in self.functions]])


class Function:
    """One function that is being written.

    A pure instruction is written once, and reused for as long as the block that has it is known to dominate.
    """

    def __init__(self, module: Module, name: str, count: int, attributes: str = "") -> None:
        self.module, self.name, self.attributes = module, name, attributes
        self.parameters = [f"%p{index}" for index in range(count)]
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.known: dict[str, str] = {}  # the result of each pure instruction that can be reused, by its text
        self.block = "start"
        self.is_open = True  # whether the present block can be reached and has no terminator yet
        self._count = 0
        module.functions.append(self)

    def text(self) -> str:
        parameters = ", ".join([f"i64 {name}" for name in self.parameters])
        head = f"define i64 @{self.name}({parameters}) nounwind {self.attributes} {{\nstart:"
        return "\n".join([head, *self.prologue, *self.lines, "unreachable" * self.is_open, "}"])

    @property
    def address(self) -> str:
        return f"ptrtoint (ptr @{self.name} to i64)"

    def fresh(self, prefix: str = "b") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, text: str) -> None:
        self.lines.append(text)

    def value(self, text: str) -> str:
        name = self.fresh("%v")
        self.lines.append(f"{name} = {text}")
        return name

    def pure(self, text: str) -> str:
        if (name := self.known.get(text)) is None:
            name = self.known[text] = self.value(text)
        return name

    # Arithmetic

    def op(self, name: str, a: Word, b: Word, kind: str = WORD) -> str:
        if kind == WORD:
            x, y = literal(a), literal(b)
            if x is not None and y is not None and name in _FOLDS:
                return str((_FOLDS[name](x, y) + 2**63) % 2**64 - 2**63)
            if (y == 0 and name in ("add", "sub", "or")) or (y == 1 and name == "mul"):
                return str(a)
            if (x == 0 and name in ("add", "or")) or (x == 1 and name == "mul"):
                return str(b)
            if name == "mul" and 0 in (x, y):
                return "0"
        return self.pure(f"{name} {kind} {a}, {b}")

    def add(self, a: Word, b: Word) -> str:
        return self.op("add", a, b)

    def sub(self, a: Word, b: Word) -> str:
        return self.op("sub", a, b)

    def mul(self, a: Word, b: Word) -> str:
        return self.op("mul", a, b)

    def product(self, values: list[str]) -> str:
        result = "1"
        for value in values:
            result = self.mul(result, value)
        return result

    def test(self, predicate: str, a: Word, b: Word, kind: str = WORD) -> str:
        x, y = literal(a), literal(b)
        if x is not None and y is not None and predicate in _TESTS and kind == WORD:
            return "true" if _TESTS[predicate](x, y) else "false"
        if a == b and predicate == "eq" and kind == WORD:
            return "true"
        return self.pure(f"icmp {predicate} {kind} {a}, {b}")

    def all(self, *conditions: str) -> str:
        return self._join("and", "true", "false", conditions)

    def any(self, *conditions: str) -> str:
        return self._join("or", "false", "true", conditions)

    def _join(self, name: str, neutral: str, decisive: str, conditions: tuple[str, ...]) -> str:
        if decisive in conditions:
            return decisive
        result = neutral
        for condition in conditions:
            if condition != neutral:
                result = condition if result == neutral else self.pure(f"{name} i1 {result}, {condition}")
        return result

    def negate(self, condition: str) -> str:
        return {"true": "false", "false": "true"}.get(condition) or self.pure(f"xor i1 {condition}, true")

    def select(self, condition: str, a: Word, b: Word, kind: str = WORD) -> str:
        if condition in ("true", "false") or a == b:
            return str(a if condition == "true" else b)
        return self.pure(f"select i1 {condition}, {kind} {a}, {kind} {b}")

    def least(self, a: Word, b: Word) -> str:
        return self.select(self.test("slt", a, b), a, b)

    def most(self, a: Word, b: Word) -> str:
        return self.select(self.test("sgt", a, b), a, b)

    def convert(self, name: str, value: Word, source: str, target: str) -> str:
        return str(value) if source == target else self.pure(f"{name} {source} {value} to {target}")

    def intrinsic(self, name: str, result: str, *arguments: tuple[str, Word]) -> str:
        kinds = ", ".join([kind for kind, _ in arguments])
        self.module.declarations[f"llvm.{name}"] = f"declare {result} @llvm.{name}({kinds})"
        return self.pure(f"call {result} @llvm.{name}({', '.join([f'{kind} {x}' for kind, x in arguments])})")

    # Memory

    def variable(self, kind: str = WORD) -> str:
        """A pointer to a local that LLVM keeps in a register."""
        name = self.fresh("%a")
        self.prologue.append(f"{name} = alloca {kind}")
        return name

    def get(self, variable: str, kind: str = WORD) -> str:
        return self.value(f"load {kind}, ptr {variable}")

    def set(self, variable: str, value: Word, kind: str = WORD) -> None:
        self.do(f"store {kind} {value}, ptr {variable}")

    def stack(self, words: Word) -> str:
        name = self.fresh("%s")
        self.prologue += [f"{name}.p = alloca i64, i64 {words}, align 16", f"{name} = ptrtoint ptr {name}.p to i64"]
        return name

    def pointer(self, address: Word, offset: Word = 0) -> str:
        base = f"{address}.p" if str(address).startswith("%s") else self.pure(f"inttoptr i64 {address} to ptr")
        return base if literal(offset) == 0 else self.pure(f"getelementptr i8, ptr {base}, i64 {offset}")

    def load(self, address: Word, offset: Word = 0, kind: str = WORD) -> str:
        return self.value(f"load {kind}, ptr {self.pointer(address, offset)}, align 1")

    def store(self, address: Word, offset: Word, value: Word, kind: str = WORD) -> None:
        self.do(f"store {kind} {value}, ptr {self.pointer(address, offset)}, align 1")

    def fill(self, address: Word, words: list[Any]) -> None:
        for index, word in enumerate(words):
            self.store(address, 8 * index, word)

    # Calls. An argument is a word, or a pair of a type and a value.

    def call(self, name: str, *arguments: Word | tuple[str, str], result: str = WORD, attributes: str = "") -> str:
        typed = [each if isinstance(each, tuple) else (WORD, each) for each in arguments]
        kinds = ", ".join([kind for kind, _ in typed])
        self.module.declarations.setdefault(name, f"declare {result} @{name}({kinds}) nounwind nobuiltin {attributes}")
        return self.value(f"call {result} @{name}({', '.join([f'{kind} {x}' for kind, x in typed])})")

    def call_address(self, address: Word, *arguments: Word | tuple[str, str], result: str = WORD) -> str:
        typed = [each if isinstance(each, tuple) else (WORD, each) for each in arguments]
        return self.value(f"call {result} {self.pointer(address)}({', '.join([f'{kind} {x}' for kind, x in typed])})")

    # Control

    def end(self, terminator: str) -> None:
        if self.is_open:
            self.do(terminator)
        self.is_open = False

    def jump(self, label: str) -> None:
        self.end(f"br label %{label}")

    def branch(self, condition: str, yes: str, no: str, is_erratic: bool = False) -> None:
        """LLVM replaces an erratic branch by a selection where it can."""
        self.end(f"br i1 {condition}, label %{yes}, label %{no}" + ", !unpredictable !{}" * is_erratic)

    def expect(self, condition: str, yes: str, no: str) -> None:
        """Branch on a condition that is almost always true."""
        self.end(f'br i1 {condition}, label %{yes}, label %{no}, !prof !{{!"branch_weights", i32 100000, i32 1}}')

    def start(self, label: str, known: dict[str, str] | None = None) -> None:
        """Begin a block, into which an open one falls. `known` is what a dominating block had computed."""
        self.jump(label)
        self.do(f"{label}:")
        self.block, self.is_open, self.known = label, True, {} if known is None else known

    @contextlib.contextmanager
    def when(self, condition: str, is_rare: bool = False) -> Iterator[None]:
        """Write code that runs only if the condition holds."""
        inside, after, known = self.fresh(), self.fresh(), self.known
        if is_rare:
            self.expect(self.negate(condition), after, inside)
        else:
            self.branch(condition, inside, after)
        self.start(inside, dict(known))
        yield
        self.start(after, known)

    @contextlib.contextmanager
    def count(self, start: Word, stop: Word, step: int = 1) -> Iterator[str]:
        """Write a loop over `range(start, stop, step)`, and give its index."""
        counter, known = self.variable(), self.known
        head, body, after = self.fresh(), self.fresh(), self.fresh()
        self.set(counter, start)
        self.start(head, dict(known))
        index = self.get(counter)
        self.branch(self.test("slt", index, stop), body, after)
        self.start(body, self.known)
        yield index
        self.set(counter, self.add(index, step))
        self.jump(head)
        self.start(after, known)

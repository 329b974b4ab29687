"""Writing one thread's statements, in the braces that CUDA C and WGSL share. A dialect spells the rest."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from tenfold._backends.gpu.jobs import THREADS, AccessKey, Limits
from tenfold._base.dtypes import INT32, DType
from tenfold._kernels.monoids import State
from tenfold._kernels.values import Value, constant, eager_operands, in_order

READ, WRITE, ATOMIC = 1, 2, 4


class LocalArray(NamedTuple):
    """An array in a group's shared memory, or in a thread's own."""

    name: str
    dtype: DType
    length: int
    is_atomic: bool = False


class Dialect(Protocol):
    """How a language spells each construct. Each method gives text, and its operands are names."""

    def barrier(self, threads: int) -> str: ...
    def expansion(self, value: Value) -> Value | None:
        """Other primitives that stand for one which the language lacks."""

    def primitive(self, value: Value, operands: Sequence[str]) -> str: ...
    def declaration(self, name: str, dtype: DType, text: str, is_mutable: bool) -> str: ...
    def own_table(self, table: LocalArray) -> str: ...
    def word(self, number: int, dtype: DType) -> str: ...
    def load(self, access: AccessKey, dtype: DType, index: str) -> str: ...
    def store(self, access: AccessKey, dtype: DType, index: str, value: str) -> str: ...
    def add(self, access: AccessKey, dtype: DType, index: str, value: str) -> str:
        """An atomic addition. For uint32 it gives what was there."""

    def get(self, table: LocalArray, index: str) -> str: ...
    def put(self, table: LocalArray, index: str, value: str) -> str: ...
    def shuffle(self, dtype: DType, value: str, distance: int) -> str: ...


class KernelText(NamedTuple):
    """A kernel's statements, and what the printer must declare around them."""

    body: str
    words: tuple[tuple[Any, ...], ...]  # what each 64-bit word of its arguments is
    uses: tuple[tuple[AccessKey, int], ...]
    shared: tuple[LocalArray, ...]


def named(name: str, dtype: DType) -> Value:
    return Value("name", dtype, (), name)


class Writer:
    """Writes a kernel's statements. Pure primitives are written where first needed, and all else when it is called."""

    def __init__(self, dialect: Dialect, limits: Limits, index: DType, given: frozenset[int]) -> None:
        self.dialect, self.limits, self.index = dialect, limits, index
        self.given = given  # scalar accesses whose numbers are among the arguments
        self.thread, self.group = named("thread", INT32).to(index), named("group", INT32).to(index)
        self.known: dict[Any, Any] = {}  # in the present block and those around it
        self._lines: list[str] = []
        self._depth = 1
        self.fresh_name = (f"v{number}" for number in itertools.count()).__next__
        self._words: dict[tuple[Any, ...], int] = {}
        self._uses: dict[AccessKey, int] = {}
        self._shared: dict[Hashable, LocalArray] = {}

    def finish(self) -> KernelText:
        words, uses, shared = tuple(self._words), tuple(self._uses.items()), tuple(self._shared.values())
        return KernelText("\n".join(self._lines), words, uses, shared)

    @property
    def position_in_grid(self) -> Value:
        return self.group * THREADS + self.thread

    def number(self, number: int) -> Value:
        return constant(number, self.index)

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def declare(self, text: str, dtype: DType, is_mutable: bool = False) -> Value:
        self.line(f"{self.dialect.declaration(name := self.fresh_name(), dtype, text, is_mutable)};")
        return named(name, dtype)

    def name(self, root: Value) -> str:
        known = self.known
        for value in in_order([root], eager_operands, known):
            known[value] = self._write(value)
        return str(known[root])

    def _write(self, value: Value) -> str:
        if value.op == "name":
            return str(value.detail)
        if value.op == "rarely":
            condition, fast, slow = value.operands
            result = self.variables((fast,))
            with self.when(condition):
                self.assign(result, (slow,))
            return str(result[0].detail)
        if (expansion := self.dialect.expansion(value)) is not None:
            return self.name(expansion)
        if value.op == "word":
            text = self.dialect.word(self._words.setdefault(value.detail, len(self._words)), value.dtype)
        else:
            text = self.dialect.primitive(value, [self.known[operand] for operand in value.operands])
        if (key := (text, value.dtype)) not in self.known:
            self.known[key] = self.declare(text, value.dtype).detail
        return str(self.known[key])

    def computed(self, state: Sequence[Value]) -> State:
        """The same values, written now."""
        return tuple([named(self.name(value), value.dtype) for value in state])

    def word(self, *meaning: Hashable, dtype: DType | None = None) -> Value:
        return Value("word", self.index if dtype is None else dtype, (), meaning)

    def size(self, name: str) -> Value:
        return self.word("size", name)

    # Variables. Only `read` may look at one.

    def variables(self, state: Sequence[Value]) -> State:
        return tuple([self.declare(self.name(value), value.dtype, is_mutable=True) for value in state])

    def read(self, variables: State) -> State:
        return tuple([self.declare(each.detail, each.dtype) for each in variables])

    def assign(self, variables: State, state: Sequence[Value]) -> None:
        for variable, value in zip(variables, self.computed(state), strict=True):
            self.line(f"{variable.detail} = {value.detail};")

    # Blocks.

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        count, self._depth = len(self.known), self._depth + 1
        yield
        while len(self.known) > count:
            self.known.popitem()
        self._depth -= 1
        self.line("}")

    def when(self, condition: Value) -> contextlib.AbstractContextManager[None]:
        return self.block(f"if ({self.name(condition)})")

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1, doubles: bool = False) -> Iterator[Value]:
        first, last = (self.name(each if isinstance(each, Value) else self.number(each)) for each in (start, stop))
        counter = self.fresh_name()
        head = self.dialect.declaration(counter, self.index, first, is_mutable=True)
        with self.block(f"for ({head}; {counter} < {last}; {counter} += {counter if doubles else step})"):
            yield named(counter, self.index)

    def forever(self) -> contextlib.AbstractContextManager[None]:
        return self.block("while (true)")

    def leave_if(self, condition: Value) -> None:
        with self.when(condition):
            self.line("break;")

    def barrier(self, threads: int = THREADS) -> None:
        """Wait for this many neighbouring threads, or more. Every thread of the group must get here."""
        self.line(self.dialect.barrier(threads))

    # The device's memory. An index counts elements of the dtype from the start of the buffer.

    def use(self, access: AccessKey, how: int) -> None:
        self._uses[access] = self._uses.get(access, 0) | how

    def load(self, access: AccessKey, dtype: DType, index: Value) -> Value:
        self.use(access, READ)
        return self.declare(self.dialect.load(access, dtype, self.name(index)), dtype)

    def store(self, access: AccessKey, index: Value, value: Value) -> None:
        # Some devices address whole words, which neighbouring threads then share.
        self.use(access, WRITE | ATOMIC * (value.dtype.itemsize < 4))
        self.line(f"{self.dialect.store(access, value.dtype, self.name(index), self.name(value))};")

    def add(self, access: AccessKey, index: Value, value: Value) -> Value:
        self.use(access, WRITE | ATOMIC)
        return self.declare(self.dialect.add(access, value.dtype, self.name(index), self.name(value)), value.dtype)

    # Tables.

    def shared(self, purpose: Hashable, dtype: DType, length: int, is_atomic: bool = False) -> LocalArray:
        return self._shared.setdefault(
            (purpose, dtype), LocalArray(f"shared{len(self._shared)}", dtype, length, is_atomic)
        )

    def own(self, dtype: DType, length: int) -> LocalArray:
        self.line(self.dialect.own_table(table := LocalArray(self.fresh_name(), dtype, length)))
        return table

    def get(self, tables: Sequence[LocalArray], index: Value) -> State:
        return tuple([self.declare(self.dialect.get(table, self.name(index)), table.dtype) for table in tables])

    def put(self, tables: Sequence[LocalArray], index: Value, state: Sequence[Value]) -> None:
        for table, value in zip(tables, state, strict=True):
            self.line(f"{self.dialect.put(table, self.name(index), self.name(value))};")

    def count(self, table: LocalArray, index: Value, amount: Value | None = None) -> Value:
        """Add atomically, by default 1, and give what was there. Both languages spell this alike."""
        addend = "1u" if amount is None else self.name(amount)
        return self.declare(f"atomicAdd(&{table.name}[{self.name(index)}], {addend})", table.dtype)

"""What the native tasks for blocks share. They read every extent and stride from a table."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tenfold._backends.cpu.emit.function import Function, Register, literal, type_of
from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, INT64, DType

_PARAMETERS = ("arguments", "frame", "task", "scratch", "states", "turn")  # as the pool calls a task


class Task:
    """Emits a task that works on numbers of one primitive dtype."""

    def __init__(self, dtype: DType) -> None:
        self.function, self.is_half, self.size = Function(), dtypes.is_half(dtype), dtype.itemsize
        self.dtype = dtypes.INT16 if self.is_half else dtypes.UINT8 if dtype is BOOL else dtype
        self.arguments, self.frame, self.task, self.scratch = [Register(f"%{x}", INT64) for x in _PARAMETERS[:4]]

    def text(self) -> tuple[str, list[str]]:
        signature = f"@task({', '.join([f'i64 %{name}' for name in _PARAMETERS])})"
        return "\n".join([self.function.text(signature), *sorted(self.function.declarations)]), ["task"]

    def at(self, base: Register, index: Register, stride: Register | int) -> Register:
        return base if stride == 0 else self.function.integer("add", base, self.function.integer("mul", index, stride))

    def words(self, address: Register, count: int) -> list[Register]:
        return [self.function.load(self.function.integer("add", address, 8 * each)) for each in range(count)]

    def row(self, table: Register, number: Register, count: int) -> list[Register]:
        return self.words(self.at(table, number, 8 * count), count)

    def all_of(self, *tests: tuple[str, Register, Register | int]) -> Register:
        found = [self.function.integer(*each) for each in tests]
        return functools.reduce(functools.partial(self.function.integer, "and"), found)

    def repeat(self, start: Register, stop: Register, step: int, body: Callable[[Register], object]) -> list[Register]:
        def turn(index: Register, _: list[Register]) -> list[Register]:
            body(index)
            return []

        return self.function.loop(start, stop, step, [], turn, may_be_empty=False)

    def scaler(self, factor: Register, lanes: int) -> Callable[[Register], Register]:
        """What multiplies values by a whole factor. A factor of 1 keeps a zero's sign, and any other clears it."""
        function, dtype, kind = self.function, self.dtype, type_of(self.dtype)

        def binary(op: str, left: Register, right: Register) -> Register:
            return function.let(f"{op} {left}, {right.name}", dtype, lanes)

        def unless_one(usual: float, other: float) -> Register:
            choices = f"{function.integer('eq', factor, 1)}, {literal(usual, dtype)}, {literal(other, dtype)}"
            return function.widen(function.let(f"select {choices}", dtype), lanes)

        if self.is_half:  # only ever negated, which its bits can say
            sign, kept = unless_one(0, 1 << 15), unless_one(-1, (1 << 15) - 1)

            def negated(x: Register) -> Register:
                is_zero = function.let(f"icmp eq {binary('and', x, kept)}, zeroinitializer", BOOL, lanes)
                return function.let(
                    f"select {is_zero}, {x.type} zeroinitializer, {binary('xor', x, sign)}", dtype, lanes
                )

            return negated
        conversion = "sitofp" if dtype.kind == "f" else "bitcast" if self.size == 8 else "trunc"
        times = function.widen(function.let(f"{conversion} {factor} to {kind}", dtype), lanes)
        if dtype.kind != "f":
            return lambda x: binary("mul", x, times)
        zero = unless_one(-0.0, 0.0)
        return lambda x: binary("fadd", binary("fmul", x, times), zero)

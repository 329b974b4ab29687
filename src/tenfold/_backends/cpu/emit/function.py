"""One LLVM function, built as text.

Text is several times quicker to make than llvmlite's IR objects, and no optimiser runs over it afterwards.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, INT64, DType

_ELEMENT_TYPES = {
    BOOL: "i1",
    dtypes.FLOAT32: "float",
    dtypes.FLOAT64: "double",
    **{dtype: f"i{8 * dtype.itemsize}" for dtype in (*dtypes.SIGNED, *dtypes.UNSIGNED)},
}


def type_of(dtype: DType, lanes: int = 1) -> str:
    element = _ELEMENT_TYPES[dtype]
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix_of(dtype: DType, lanes: int) -> str:
    """The type as it is spelt in an intrinsic's name."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else _ELEMENT_TYPES[dtype]
    return element if lanes == 1 else f"v{lanes}{element}"


class Register(NamedTuple):
    """An LLVM value. One lane means a scalar, which stands for the same number in every lane."""

    name: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def literal(number: float, dtype: DType = INT64) -> Register:
    if dtype is BOOL:
        return Register("true" if number else "false", dtype)
    if dtype.kind == "f":
        # LLVM spells a float as the bits of the equal double.
        rounded = number if dtype.itemsize == 8 else float(np.float32(number))
        return Register("0x" + struct.pack(">d", rounded).hex(), dtype)
    half = 1 << (8 * dtype.itemsize - 1)
    return Register(str((int(number) + half) % (2 * half) - half), dtype)


class Function:
    """The text of one LLVM function, with helpers that write its loops and branches in SSA form."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.stack_slots: list[str] = []
        self.block = "entry"
        self.tally: list[Register] = []  # the running tests for errors, which every loop and branch carries along
        self._count = 0

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def name(self, instruction: str) -> str:
        """Emit an instruction, and return the name of its result."""
        result = self.fresh()
        self.lines.append(f"{result} = {instruction}")
        return result

    def let(self, instruction: str, dtype: DType, lanes: int = 1) -> Register:
        return Register(self.name(instruction), dtype, lanes)

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def stack(self, nbytes: int) -> Register:
        """The address of memory that lasts until the function returns."""
        slot = self.fresh()
        self.stack_slots.append(f"{slot} = alloca i8, i64 {nbytes}, align 16")
        return self.let(f"ptrtoint ptr {slot} to i64", INT64)

    def pointer(self, address: Register) -> str:
        return f"ptr {self.name(f'inttoptr {address} to ptr')}"

    def load(self, address: Register, dtype: DType = INT64, lanes: int = 1) -> Register:
        return self.let(f"load {type_of(dtype, lanes)}, {self.pointer(address)}, align {dtype.itemsize}", dtype, lanes)

    def store(self, value: Register, address: Register) -> None:
        self.do(f"store {value}, {self.pointer(address)}, align {value.dtype.itemsize}")

    def lane_bits(self, condition: Register) -> Register:
        """A bit for each of at most 64 lanes."""
        bits = self.name(f"bitcast {condition} to i{condition.lanes}")
        return self.let(f"{'bitcast' if condition.lanes == 64 else 'zext'} i{condition.lanes} {bits} to i64", INT64)

    def call(self, name: str, dtype: DType, lanes: int, *arguments: Register) -> Register:
        result = type_of(dtype, lanes)
        self.declarations.add(f"declare {result} @{name}({', '.join(argument.type for argument in arguments)})")
        return self.let(f"call {result} @{name}({', '.join(map(str, arguments))})", dtype, lanes)

    def integer(self, op: str, left: Register, right: Register | int) -> Register:
        """Scalar index arithmetic: an LLVM instruction, a signed comparison, or smin or smax."""
        other = right if isinstance(right, Register) else literal(right, left.dtype)
        if op in ("smin", "smax"):
            return self.call(f"llvm.{op}.{left.type}", left.dtype, 1, left, other)
        if op in ("eq", "ne", "slt", "sle", "sgt", "sge"):
            return self.let(f"icmp {op} {left}, {other.name}", BOOL)
        return self.let(f"{op} {left}, {other.name}", left.dtype)

    def widen(self, register: Register, lanes: int) -> Register:
        """The register with a scalar repeated in every lane."""
        if register.lanes == lanes:
            return register
        assert register.lanes == 1
        if register.name[0] != "%":
            return Register(f"splat ({register})", register.dtype, lanes)
        vector = type_of(register.dtype, lanes)
        first = self.name(f"insertelement {vector} poison, {register}, i32 0")
        return self.let(
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer", register.dtype, lanes
        )

    def shuffle(self, first: Register, second: Register | None, picks: Sequence[int]) -> Register:
        if len(picks) == 1:
            return self.let(f"extractelement {first}, i32 {picks[0]}", first.dtype)
        other = second.name if second else "poison"
        mask = ", ".join([f"i32 {pick}" for pick in picks])
        return self.let(
            f"shufflevector {first}, {first.type} {other}, <{len(picks)} x i32> <{mask}>", first.dtype, len(picks)
        )

    def loop(
        self,
        start: Register,
        stop: Register,
        step: int | None,
        carried: Sequence[Register],
        body: Callable[[Register, list[Register]], Sequence[Register]],
        may_be_empty: bool = True,
    ) -> list[Register]:
        """Run `body(index, carried)` while `index < stop`, and return what it last carried.

        With no `step`, the body returns the next index before the carried values.
        """
        before, head, after = self.block, self.fresh("loop"), self.fresh("after")
        if may_be_empty:
            self.do(f"br {self.integer('slt', start, stop)}, label %{head}, label %{after}")
        else:
            self.do(f"br label %{head}")
        self.start(head)
        entering, own = [start, *carried, *self.tally], len(carried) + 1
        current = [Register(self.fresh(), register.dtype, register.lanes) for register in entering]
        position = len(self.lines)
        self.lines.extend([""] * len(current))
        self.tally = current[own:]
        following = [*body(current[0], current[1:own]), *self.tally]
        if step is not None:
            # The freeze hides the counter from LLVM's strength reduction, which takes a quarter of the compile time.
            following.insert(0, self.let(f"freeze {self.integer('add', current[0], step)}", INT64))
        self.do(f"br {self.integer('slt', following[0], stop)}, label %{head}, label %{after}")
        last = self.block
        merges = [
            f"phi {first.type} [{first.name}, %{before}], [{later.name}, %{last}]"
            for first, later in zip(entering, following, strict=True)
        ]
        for offset, (register, merge) in enumerate(zip(current, merges, strict=True)):
            self.lines[position + offset] = f"{register.name} = {merge}"
        self.start(after)
        if may_be_empty:
            following[1:] = [
                x._replace(name=self.name(merge)) for x, merge in zip(entering[1:], merges[1:], strict=True)
            ]
        self.tally = following[own:]
        return following[1:own]

    def branch(
        self,
        condition: Register,
        when_true: Callable[[], Sequence[Register]],
        when_false: Callable[[], Sequence[Register]],
        unlikely: bool = False,
    ) -> list[Register]:
        """Emit an if and an else, and return the registers that the two sides give, merged."""
        yes, no, after = self.fresh("yes"), self.fresh("no"), self.fresh("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if unlikely else ""
        self.do(f"br {condition}, label %{yes}, label %{no}{weights}")
        sides, tally = [], self.tally
        for block, side in ((yes, when_true), (no, when_false)):
            self.start(block)
            self.tally = tally
            sides.append(([*side(), *self.tally], self.block))
            self.do(f"br label %{after}")
        self.start(after)
        (firsts, first_block), (seconds, second_block) = sides
        merged = [
            self.let(f"phi {a.type} [{a.name}, %{first_block}], [{b.name}, %{second_block}]", a.dtype, a.lanes)
            for a, b in zip(firsts, seconds, strict=True)
        ]
        own = len(merged) - len(tally)
        self.tally = merged[own:]
        return merged[:own]

    def text(self, signature: str, internal: bool = False) -> str:
        head = f"define {'internal ' if internal else ''}void {signature} nounwind {{"
        return "\n".join([head, "entry:", *self.stack_slots, *self.lines, "ret void", "}"])

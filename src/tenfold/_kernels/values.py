"""Scalar values: the expressions of the kernel IR.

A value is immutable and pure, and names no loop, lane or thread. It knows only which of the kernel's axes it varies
along, and a scheduler places it from that. The functions here make the primitives, which every back end prints.
Primitives take bool, integer, float32 and float64 operands of one dtype, and are never contracted or reordered.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._base.dtypes import BOOL, DType, unsigned_like


class Value:
    """One operation on earlier values. Equality is identity; compare contents with `equals` and `differs`."""

    __slots__ = ("axes", "detail", "dtype", "op", "operands")

    def __init__(
        self, op: str, dtype: DType, operands: tuple[Value, ...] = (), detail: Any = None, axes: int | None = None
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.operands = operands
        self.detail = detail
        if axes is None:
            axes = 0
            for operand in operands:
                axes |= operand.axes
        self.axes: int = axes  # bit i is set if the value varies along axis i

    def like(self, other: Operand) -> Value:
        """`other` as a value of this dtype, if it is a Python number."""
        if not isinstance(other, Value):
            return constant(other, self.dtype)
        assert other.dtype is self.dtype, f"primitives do not promote: {self.dtype} and {other.dtype}"
        return other

    def _with(self, op: str, other: Operand, dtype: DType | None = None) -> Value:
        return Value(op, self.dtype if dtype is None else dtype, (self, self.like(other)))

    def __add__(self, other: Operand) -> Value:
        return self._with("add", other)

    def __radd__(self, other: float) -> Value:
        return self.like(other) + self

    def __sub__(self, other: Operand) -> Value:
        return self._with("subtract", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._with("multiply", other)

    def __rmul__(self, other: float) -> Value:
        return self.like(other) * self

    def __truediv__(self, other: Operand) -> Value:
        """Integers round towards zero, and trap on a zero divisor or on overflow."""
        return self._with("divide", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return Value("negate", self.dtype, (self,))

    def __abs__(self) -> Value:
        return Value("absolute", self.dtype, (self,))

    def __and__(self, other: Operand) -> Value:
        return self._with("and", other)

    def __or__(self, other: Operand) -> Value:
        return self._with("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self._with("xor", other)

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype is BOOL else -1)

    def __lshift__(self, other: Operand) -> Value:
        """Undefined unless the count is less than the width."""
        return self._with("shift_left", other)

    def __rshift__(self, other: Operand) -> Value:
        """Arithmetic for a signed dtype. Undefined unless the count is less than the width."""
        return self._with("shift_right", other)

    def __lt__(self, other: Operand) -> Value:
        return self._with("less", other, BOOL)

    def __le__(self, other: Operand) -> Value:
        return self._with("less_equal", other, BOOL)

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def equals(self, other: Operand) -> Value:
        return self._with("equal", other, BOOL)

    def differs(self, other: Operand) -> Value:
        """True if either side is NaN, unlike the other comparisons."""
        return self._with("not_equal", other, BOOL)

    def to(self, dtype: DType) -> Value:
        """The same number in another dtype other than bool. A float out of an integer's range gives any number."""
        return self if dtype is self.dtype else Value("convert", dtype, (self,))

    def bits_as(self, dtype: DType) -> Value:
        return self if dtype is self.dtype else Value("reinterpret", dtype, (self,))

    def __bool__(self) -> bool:
        raise TypeError("an IR value is not known until the kernel runs: use select")


Operand: TypeAlias = Value | float


class Complex(NamedTuple):
    real: Value
    imaginary: Value


# A half-precision number is carried as the float32 value that equals it.
Number: TypeAlias = Value | Complex


IN_A_SUM, IN_A_POLYNOMIAL = "in a sum", "in a polynomial"  # the purposes that `multiply_add` takes


def parts_of(number: Number) -> tuple[Value, ...]:
    return tuple(number) if isinstance(number, Complex) else (number,)


def number_of(parts: Sequence[Value]) -> Number:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def bits_of_constant(value: Value) -> int:
    if value.dtype.kind != "f":
        return int(value.detail) % (1 << 8 * value.dtype.itemsize)
    with np.errstate(over="ignore"):
        return int(np.array(value.detail, value.dtype).view(unsigned_like(value.dtype)))


def constant(number: float, dtype: DType) -> Value:
    """Floats round to the dtype, and integers wrap."""
    return Value("constant", dtype, (), number)


def select(condition: Value, when_true: Operand, when_false: Operand) -> Value:
    """Both sides are computed. At least one of them must be a value."""
    model = when_true if isinstance(when_true, Value) else when_false
    assert isinstance(model, Value) and condition.dtype is BOOL
    return Value("select", model.dtype, (condition, model.like(when_true), model.like(when_false)))


def fma(left: Value, right: Operand, addend: Operand) -> Value:
    """`left * right + addend`, rounded once."""
    return Value("fma", left.dtype, (left, left.like(right), left.like(addend)))


def multiply_add(left: Value, right: Operand, addend: Operand, purpose: str) -> Value:
    """`fma`, where rounding twice will do on a device that has no fused one. In a sum, any order will do too."""
    return Value("fma", left.dtype, (left, left.like(right), left.like(addend)), purpose)


def copysign(magnitude: Operand, sign: Value) -> Value:
    return Value("copysign", sign.dtype, (sign.like(magnitude), sign))


def _unary(op: str) -> Callable[[Value], Value]:
    return lambda x: Value(op, x.dtype, (x,))


sqrt, floor, ceil, trunc, rint = map(_unary, ("sqrt", "floor", "ceil", "trunc", "rint"))


def call(name: str, *operands: Value) -> Value:
    """The C maths library's double-precision function of this name, one element at a time."""
    return Value("call", operands[0].dtype, operands, name)


def rarely(condition: Value, slow: Value, fast: Value) -> Value:
    """As `select`, but `slow` is skipped unless some element nearby needs it."""
    return Value("rarely", fast.dtype, (condition, fast, fast.like(slow)))


def eager_operands(value: Value) -> tuple[Value, ...]:
    """The operands that are computed whenever the value is."""
    if value.op == "rarely":
        return value.operands[:2]
    return value.operands[:1] if value.op == "choose" else value.operands


def all_operands(value: Value) -> tuple[Value, ...]:
    return value.operands


def in_order(
    roots: Iterable[Value],
    operands: Callable[[Value], tuple[Value, ...]] = all_operands,
    known: Container[Value] = (),
) -> list[Value]:
    """Each value that the roots need and that is not known yet, after its operands."""
    order: list[Value] = []
    seen: set[Value] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        value, ready = stack.pop()
        if ready:
            order.append(value)
        elif value not in seen and value not in known:
            seen.add(value)
            stack.append((value, True))
            stack.extend([(operand, False) for operand in reversed(operands(value))])
    return order

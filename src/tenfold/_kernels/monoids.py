"""How reductions combine values, written once in the IR's primitives.

A state is a tuple: one real part, or a complex number's two, and for an arg reduction then a position. `merge` is
associative and commutative up to rounding, so a scheduler may combine states in any fixed order.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, INT64, DType
from tenfold._kernels import scaled
from tenfold._kernels.values import Complex, Value, constant, select

State: TypeAlias = tuple[Value, ...]


class Folding(NamedTuple):
    """A reduction by any associative and commutative operation."""

    operation: Any
    identity: complex
    dtype: DType

    @property
    def cost(self) -> int:
        return int(self.operation.cost)

    def __str__(self) -> str:
        return f"reduction by {self.operation.name}"


Fold: TypeAlias = str | Folding  # what a reduction combines with: a built-in one's name, or a custom operation
_SCALED = "scaled prod"  # its state ends with a power of two


def finds_position(name: Fold) -> bool:
    return name in ("argmax", "argmin")


class Monoid(NamedTuple):
    """A reduction's identity and merge, for one dtype."""

    name: Fold  # if a string: sum, prod, max, min, argmax or argmin
    dtype: DType  # of one part
    parts: int

    @property
    def finds_position(self) -> bool:
        return finds_position(self.name)

    @property
    def rounds(self) -> bool:
        """Whether a long run of merges piles up errors that another order would avoid."""
        return self.name == "sum" and self.dtype.kind == "f"

    @property
    def step_dtype(self) -> DType:
        """A count of steps in this dtype fills the same lanes as the values do."""
        return dtypes.unsigned_like(self.dtype)

    @property
    def _is_maximum(self) -> bool:
        return self.name in ("max", "argmax")

    def regrouped(self) -> Monoid:
        """The monoid to use in any order but NumPy's. Values must `enter` it and `leave` it."""
        return Monoid(_SCALED, self.dtype, self.parts + 1) if self.name == "prod" and self.dtype.kind == "f" else self

    def enter(self, element: State) -> State:
        return scaled.normalised(element) if self.name == _SCALED else element

    def leave(self, state: State) -> State:
        return scaled.plain(state) if self.name == _SCALED else state

    def identity(self) -> State:
        if isinstance(self.name, Folding):
            number = self.name.identity
            return tuple([constant(part, self.dtype) for part in (number.real, number.imag)[: self.parts]])
        if self.name in ("sum", "prod", _SCALED):
            return (constant(self.name != "sum", self.dtype), *[constant(0, self.dtype)] * (self.parts - 1))
        if self.dtype.kind == "f":
            limits: tuple[float, float] = (-math.inf, math.inf)
        else:
            limits = (False, True) if self.dtype is BOOL else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        parts = (constant(limits[not self._is_maximum], self.dtype),) * self.parts
        return (*parts, constant(2**63 - 1, INT64)) if self.finds_position else parts

    def scan_identity(self) -> State:
        """The identity for a scan. A sum's is -0.0, so that a running sum of negative zeros stays negative."""
        return (constant(-0.0, self.dtype),) * self.parts if self.rounds else self.identity()

    def merge_few(self, left: State, right: State) -> State:
        """`merge` for the values of one vector, whose scaled product is in range without being normalised."""
        if self.name != _SCALED:
            return self.merge(left, right)
        return (*Monoid("prod", self.dtype, self.parts - 1).merge(left[:-1], right[:-1]), left[-1] + right[-1])

    def merge(self, left: State, right: State) -> State:
        if isinstance(self.name, Folding):
            operands = [Complex(*state) if self.parts == 2 else state[0] for state in (left, right)]
            result = self.name.operation.expand(operands, [self.name.dtype] * 2, self.name.dtype)
            return tuple(result) if self.parts == 2 else (result,)
        if self.name == "sum":
            return tuple([a + b for a, b in zip(left, right, strict=True)])
        if self.name == _SCALED:
            *product, exponent = self.merge_few(left, right)
            return scaled.normalised(product, exponent)
        if self.name == "prod" and self.parts == 1:
            return (left[0] * right[0],)
        if self.name == "prod":
            return left[0] * right[0] - left[1] * right[1], left[0] * right[1] + left[1] * right[0]
        if self.finds_position:
            takes = self._beats(right, left) | (~self._beats(left, right) & (right[-1] < left[-1]))
        elif self.parts == 2:
            takes = self._beats(right, left)
        elif self.dtype is BOOL:
            return (left[0] | right[0] if self.name == "max" else left[0] & right[0],)
        else:
            # In this form the first selection is one instruction, and it keeps a NaN that is on the left.
            best = select(self._exceeds(right[0], left[0]), right[0], left[0])
            return (select(right[0].differs(right[0]), right[0], best) if self.dtype.kind == "f" else best,)
        return pick(takes, right, left)

    def append(self, left: State, right: State) -> State:
        """`merge`, for a right state that comes later than the left, so that ties need no look at positions."""
        return pick(self._beats(right, left), right, left) if self.finds_position else self.merge(left, right)

    def fold(self, states: Sequence[State]) -> State:
        """Merge a few states, in order. A sum takes NumPy's own order, and so gives its bits."""
        if not self.rounds:
            return functools.reduce(self.append, states)
        whole = len(states) // 8 * 8
        level = [functools.reduce(self.merge, states[start:whole:8]) for start in range(min(whole, 8))]
        while len(level) > 1:
            level = list(map(self.merge, level[::2], level[1::2]))
        return self.merge(self.identity(), functools.reduce(self.merge, [*level, *states[whole:]]))

    def _exceeds(self, a: Value, b: Value) -> Value:
        return a > b if self._is_maximum else a < b

    def _beats(self, a: State, b: State) -> Value:
        """NaN beats every number, and nothing beats NaN."""
        if self.dtype.kind != "f":
            return self._exceeds(a[0], b[0])
        if self.parts == 1:
            return ~(a[0] <= b[0] if self._is_maximum else a[0] >= b[0]) & b[0].equals(b[0])
        a_nan, b_nan = (functools.reduce(operator.or_, [part.differs(part) for part in z[:2]]) for z in (a, b))
        return ~b_nan & (a_nan | self._exceeds(a[0], b[0]) | (a[0].equals(b[0]) & self._exceeds(a[1], b[1])))


def pick(condition: Value, when_true: State, when_false: State) -> State:
    return tuple([select(condition, a, b) for a, b in zip(when_true, when_false, strict=True)])


def add_compensated(total: Value, error: Value, addend: Value) -> tuple[Value, Value]:
    """A new total, and the rounding errors so far (Knuth's two-sum)."""
    result = total + addend
    added = result - total
    return result, error + ((total - (result - added)) + (addend - added))


def corrected(total: Value, error: Value) -> Value:
    # Once the total is infinite, the error is NaN and means nothing.
    return select(abs(error) < math.inf, total + error, total)

"""What a product does with each pair of elements, and the tile of results that fits the registers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tenfold._backends.cpu.emit.passes import SUM_BLOCK
from tenfold._backends.cpu.target import Target
from tenfold._base import dtypes
from tenfold._base.dtypes import FLOAT32, DType
from tenfold._graph.operations import OPERATIONS, Operation
from tenfold._kernels.monoids import Fold, Monoid, State, add_compensated, corrected
from tenfold._kernels.values import Value, fma, in_order, number_of, parts_of, select

_MOST_TILED_PRIMITIVES = 16  # a longer step is limited by arithmetic, not by loads
_ADD, _MULTIPLY = OPERATIONS["add"], OPERATIONS["multiply"]
_NAN_ONLY_FROM_NON_FINITE = {OPERATIONS[name] for name in ("add", "subtract", "multiply", "maximum", "minimum")}


def planes_of(dtype: DType) -> tuple[DType, ...]:
    """The primitive dtypes that a number is carried as. Each is packed in a plane of its own."""
    return (FLOAT32,) if dtypes.is_half(dtype) else (dtypes.real_dtype(dtype),) * (1 + (dtype.kind == "c"))


class Formula(NamedTuple):
    """What a product computes from each pair of elements, and how it reduces the results.

    Each step of `body` is an operation, its dtype and its operands. Those are numbered through the left operands, the
    right ones, and then the body's own results.
    """

    left: tuple[DType, ...]
    right: tuple[DType, ...]
    body: tuple[tuple[Operation, DType, tuple[int, ...]], ...]
    reducer: Fold
    contracts: bool  # products need not round before they are added
    is_low: bool = False  # its product has so few rows that lower tiles waste less

    @property
    def monoid(self) -> Monoid:
        planes = planes_of(self.body[-1][1])
        return Monoid(self.reducer, planes[0], len(planes))

    @property
    def dtype(self) -> DType:
        """The dtype of the totals. Every plane is as wide as this."""
        return self.monoid.dtype

    @property
    def compensated(self) -> bool:
        """Whether sums are compensated. One that the user wrote must be as accurate as NumPy's pairwise sum."""
        return self.monoid.rounds and not self.contracts

    @property
    def run_length(self) -> int | None:
        """The most steps that are taken before the result joins the total."""
        return SUM_BLOCK if self.compensated else None

    @property
    def total_planes(self) -> int:
        return self.monoid.parts * (1 + self.compensated)

    @property
    def screens(self) -> bool:
        """Whether a block whose operands pass `screen` can be compared without looking for NaN."""
        simple = len(self.body) == 1 and self.body[0][0] in _NAN_ONLY_FROM_NON_FINITE
        return simple and self.reducer in ("max", "min") and self.body[0][1].kind == "f"

    def screen(self, sum_of_operands: Value) -> Value:
        """Whether a block can give no NaN, from the sum of all its operands.

        A sum of two numbers is NaN only if the sum of all of them is. Other operations need that sum to be finite.
        """
        witness = sum_of_operands if self.body[0][0] is _ADD else sum_of_operands * 0.0
        return witness.equals(witness)

    def step(self, state: State, planes: Sequence[Value], screened: bool) -> State:
        """The state after one more pair of elements."""
        following, types = iter(planes), [*self.left, *self.right]
        numbers = [number_of([next(following) for _ in planes_of(dtype)]) for dtype in types]
        if self.contracts and self.monoid.rounds and self.body[-1][0] is _MULTIPLY and len(self.body) == 1:
            a, b = (parts_of(numbers[operand]) for operand in self.body[0][2])
            if len(state) == 1:
                return (fma(a[0], b[0], state[0]),)
            return fma(-a[1], b[1], fma(a[0], b[0], state[0])), fma(a[1], b[0], fma(a[0], b[1], state[1]))
        for operation, dtype, operands in self.body:
            numbers.append(operation.expand([numbers[i] for i in operands], [types[i] for i in operands], dtype))
            types.append(dtype)
        element = parts_of(numbers[-1])
        if screened:
            return (
                select(state[0] > element[0] if self.reducer == "max" else state[0] < element[0], state[0], element[0]),
            )
        return self.monoid.merge(state, element)

    def new_total(self) -> State:
        return self.monoid.identity() * (1 + self.compensated)

    def absorb(self, total: State, state: State) -> State:
        if not self.compensated:
            return self.monoid.merge(total, state)
        pairs = list(map(add_compensated, total[: len(state)], total[len(state) :], state))
        return (*[pair[0] for pair in pairs], *[pair[1] for pair in pairs])

    def result(self, total: State) -> State:
        return tuple(map(corrected, total, total[len(total) // 2 :])) if self.compensated else total


def all_planes(types: Sequence[DType]) -> list[DType]:
    return [plane for dtype in types for plane in planes_of(dtype)]


class Tile(NamedTuple):
    """The block of results that stays in registers: some rows of some vectors."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


@functools.lru_cache(256)
def tile_for(formula: Formula, target: Target) -> Tile:
    lanes, planes = target.vector_bytes // formula.dtype.itemsize, all_planes((*formula.left, *formula.right))
    state = tuple([Value("given", formula.dtype) for _ in range(formula.monoid.parts)])
    primitives = in_order(formula.step(state, [Value("given", dtype) for dtype in planes], formula.screens))
    if len([value for value in primitives if value.operands]) > _MOST_TILED_PRIMITIVES:
        return Tile(2, 1, lanes)
    vectors = (4 if target.vector_bytes == 64 or not target.x86 else 2) // formula.monoid.parts
    return Tile(4 if formula.is_low or (target.vector_bytes == 16 and target.x86) else 6, vectors, lanes)

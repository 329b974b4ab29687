"""The native task that multiplies blocks. The routine for tiles of dense products does its arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tenfold._backends.blocks.tasks import Task
from tenfold._backends.blocks.vectors import ByVector
from tenfold._backends.cpu import jit
from tenfold._backends.cpu.emit.function import Register, literal
from tenfold._backends.cpu.products.formulas import Formula, tile_for
from tenfold._backends.cpu.target import Target, host
from tenfold._base.dtypes import INT64

DEEPEST = 256  # steps of a product's depth that are packed at once


class _Multiplier(Task):
    """Sums the products for one box of a result. It packs the right matrices, and reads the left ones where they are.

    Complex totals are kept in two planes of scratch memory, after the packed panels, and are then interleaved.
    """

    def __init__(self, formula: Formula, target: Target) -> None:
        super().__init__(formula.dtype)
        function, self.tile, self.parts = self.function, tile_for(formula, target), formula.monoid.parts
        self.element = element = self.size * self.parts
        boxes, pairs, *numbers, self.multiply, packed = self.words(self.arguments, 7)
        self.left, self.right, results = [self.row(self.frame, each, 1)[0] for each in numbers]
        corner, pitch, self.rows, self.columns, self.top, self.first_column, self.first, last = self.row(
            boxes, self.task, 8
        )
        result, pitch = self.at(results, corner, element), function.integer("mul", pitch, element)
        self.totals = [result, pitch, literal(0)]
        if self.parts > 1:
            own = function.integer("mul", self.columns, self.size)
            self.totals = [function.integer("add", self.scratch, packed), own, function.integer("mul", own, self.rows)]
        self.repeat(self.first, last, 1, lambda number: self.pair(number, self.row(pairs, number, 9)))
        if self.parts > 1:
            self.repeat(literal(0), self.rows, 1, lambda row: self.interleave(row, self.at(result, row, pitch)))

    def interleave(self, row: Register, result: Register) -> None:
        function, (totals, pitch, plane) = self.function, self.totals

        def number(column: Register) -> None:
            real, there = self.at(self.at(totals, row, pitch), column, self.size), self.at(result, column, self.element)
            function.store(function.load(real, self.dtype), there)
            function.store(
                function.load(function.integer("add", real, plane), self.dtype),
                function.integer("add", there, self.size),
            )

        self.repeat(literal(0), self.columns, 1, number)

    def pair(self, number: Register, row: list[Register]) -> None:
        function, (depth, *factors) = self.function, row[6:]
        left, left_row, left_step, right, right_step, right_column = [
            function.integer("mul", x, self.element) for x in row[:6]
        ]
        left = self.at(function.integer("add", self.left, left), self.top, left_row)
        right = self.at(function.integer("add", self.right, right), self.first_column, right_column)
        panels = function.integer(
            "udiv", function.integer("add", self.columns, self.tile.columns - 1), self.tile.columns
        )

        def block(start: Register) -> None:
            steps = function.integer("smin", function.integer("sub", depth, start), DEEPEST)
            earlier = function.integer("add", function.integer("sub", number, self.first), start)
            fresh, matrix, source = (
                function.integer("eq", earlier, 0),
                self.at(left, start, left_step),
                self.at(right, start, right_step),
            )

            def in_tiles() -> list[Register]:
                panel = function.integer("mul", steps, self.tile.columns * self.size)
                plane = function.integer("mul", panel, panels)
                for part, factor in enumerate(factors[: self.parts]):
                    own = function.integer("add", source, part * self.size)
                    self.pack(own, (right_step, right_column), self.at(self.scratch, plane, part), steps, factor)
                operands = matrix, left_row, left_step, literal(self.size), self.scratch, panel, plane
                sizes = self.rows, self.columns, steps, function.let(f"zext {fresh} to i64", INT64)
                arguments = ", ".join(map(str, (*operands, *self.totals, *sizes)))
                function.do(f"call void {function.pointer(self.multiply)[4:]}({arguments})")
                return []

            if self.parts > 1 or self.dtype.kind != "f":
                in_tiles()
                return
            vector = ByVector(self, (matrix, left_row, left_step), self.rows, steps, self.totals[0], fresh)
            function.branch(
                vector.suits(self.totals[1]),
                lambda: vector.emit(source, right_step, factors[0], self.tile.lanes),
                in_tiles,
            )

        self.repeat(literal(0), depth, DEEPEST, block)

    def pack(
        self, source: Register, strides: tuple[Register, Register], target: Register, steps: Register, factor: Register
    ) -> None:
        """Copy a block into panels. Lanes past the last column repeat it, so that nothing beyond the block is read."""
        function, tile, scale = self.function, self.tile, self.scaler(factor, self.tile.lanes)
        pitch, last = tile.columns * self.size, function.integer("sub", self.columns, 1)
        is_contiguous = function.integer("eq", strides[1], self.size)

        def some_columns(column: Register, vectors: int, read: Callable[[Register, int], Register]) -> list[Register]:
            panel = self.at(
                target, function.integer("udiv", column, tile.columns), function.integer("mul", steps, pitch)
            )
            first = self.at(panel, function.integer("urem", column, tile.columns), self.size)

            def step(index: Register) -> None:
                here, there = self.at(source, index, strides[0]), self.at(first, index, pitch)
                for vector in range(vectors):
                    function.store(
                        scale(read(here, vector)), function.integer("add", there, vector * tile.lanes * self.size)
                    )

            return self.repeat(literal(0), steps, 1, step)

        def in_vectors(column: Register, vectors: int) -> list[Register]:
            def read(row: Register, vector: int) -> Register:
                return function.load(
                    self.at(row, function.integer("add", column, vector * tile.lanes), self.size),
                    self.dtype,
                    tile.lanes,
                )

            return some_columns(column, vectors, read)

        def by_lanes(column: Register) -> list[Register]:
            places = [function.integer("smin", function.integer("add", column, x), last) for x in range(tile.lanes)]
            offsets = [function.integer("mul", place, strides[1]) for place in places]

            def read(row: Register, _: int) -> Register:
                vector = Register("poison", self.dtype, tile.lanes)
                for lane, offset in enumerate(offsets):
                    number = function.load(function.integer("add", row, offset), self.dtype)
                    vector = function.let(f"insertelement {vector}, {number}, i32 {lane}", self.dtype, tile.lanes)
                return vector

            return some_columns(column, 1, read)

        def turn(column: Register, _: list[Register]) -> list[Register]:
            def widest(vectors: list[int]) -> list[Register]:
                end = function.integer("add", column, (vectors[0] if vectors else 1) * tile.lanes)
                if not vectors:
                    return [*by_lanes(column), end]
                fits = function.integer("and", is_contiguous, function.integer("sle", end, self.columns))
                return function.branch(
                    fits, lambda: [*in_vectors(column, vectors[0]), end], lambda: widest(vectors[1:])
                )

            return widest([*dict.fromkeys((tile.vectors, 1))] if self.parts == 1 else [])

        function.loop(literal(0), self.columns, None, [], turn, may_be_empty=False)


@functools.cache
def unit(formula: Formula) -> jit.Unit:
    return jit.Unit(lambda: _Multiplier(formula, host()).text())

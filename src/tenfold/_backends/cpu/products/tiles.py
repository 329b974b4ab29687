"""The routines that every product with one formula shares: multiplying packed blocks, and transposing into one.

The right operand is packed in panels of one tile's columns, each row of a panel after the last. A few rows of the left
operand stay in the first cache while the panels stream past from the second.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tenfold._backends.cpu import jit
from tenfold._backends.cpu.emit import memory
from tenfold._backends.cpu.emit.emitter import Carried, Emitter, Span
from tenfold._backends.cpu.emit.function import Function, Register, literal
from tenfold._backends.cpu.emit.memory import Lanes
from tenfold._backends.cpu.emit.transposing import transposed
from tenfold._backends.cpu.lowering import Address, Phase
from tenfold._backends.cpu.products.formulas import Formula, Tile, all_planes, tile_for
from tenfold._backends.cpu.target import Target, host
from tenfold._base.dtypes import INT64, DType
from tenfold._kernels.monoids import State, pick
from tenfold._kernels.values import Value

# Strides and planes are distances in bytes. `fresh` says that the totals hold nothing yet.
MULTIPLY_PARAMETERS: tuple[str, ...] = (
    *("left", "left_row", "left_step", "left_plane", "right", "right_panel", "right_plane"),
    *("totals", "totals_row", "totals_plane", "rows", "columns", "depth", "fresh"),
)
TRANSPOSE_PARAMETERS: tuple[str, ...] = ("source", "source_row", "target", "depth")

SMALLEST_TRANSPOSED = 4  # bytes; narrower elements would take hundreds of shuffles

_PANEL_AHEAD = 1024  # bytes


def _signature(name: str, parameters: Sequence[str]) -> str:
    return f"@{name}({', '.join([f'i64 %{parameter}' for parameter in parameters])})"


class _Multiplier:
    """Emits the routine that multiplies a band of rows by the packed panels, a tile at a time."""

    def __init__(self, formula: Formula, tile: Tile, target: Target, screened: bool) -> None:
        self.formula, self.tile, self.screened = formula, tile, screened
        self.emitter = Emitter(Phase([], (), 0, 1), target, lambda *_: None, {})
        self.emitter.counters[0], self.emitter.lanes = literal(0), Lanes(0, literal(0), tile.lanes)
        self.function = self.emitter.function
        self.given = {name: Register(f"%{name}", INT64) for name in MULTIPLY_PARAMETERS}
        self.size = formula.dtype.itemsize

    def at(self, base: Register, index: Register | int, stride: Register | int) -> Register:
        if isinstance(index, int) and isinstance(stride, int):
            return self.function.integer("add", base, index * stride) if index else base
        distance = self.function.integer("mul", literal(index) if isinstance(index, int) else index, stride)
        return self.function.integer("add", base, distance) if index != 0 else base

    def values(self, registers: Sequence[Register]) -> State:
        values = tuple([self.emitter.given(self.function.widen(register, self.tile.lanes)) for register in registers])
        for value in values:
            value.axes = 1
        return values

    def registers(self, values: Sequence[Value]) -> Carried:
        return [self.function.widen(register, self.tile.lanes) for register in self.emitter.compute(values)]

    def repeat(self, stop: Register, step: int, body: Callable[[Register], object]) -> Carried:
        def iteration(index: Register, _: Carried) -> Carried:
            with self.emitter.scope():
                body(index)
            return []

        return self.function.loop(literal(0), stop, step, [], iteration, may_be_empty=False)

    def emit(self) -> Function:
        self.repeat(self.given["rows"], self.tile.rows, self.rows)
        return self.function

    def rows(self, first: Register) -> None:
        function, given, tile = self.function, self.given, self.tile
        # A row past the end repeats the last, and is not stored.
        last = function.integer("sub", given["rows"], 1)
        numbers = [function.integer("smin", function.integer("add", first, row), last) for row in range(tile.rows)]
        starts = [self.at(given["left"], number, given["left_row"]) for number in numbers]
        # The careful loop of a screened product is seldom taken, so it is kept quick to compile.
        widest = 1 if self.formula.screens and not self.screened else tile.vectors

        def choose(column: Register, vectors: int) -> Carried:
            def run() -> Carried:
                return self.one_tile(first, starts, column, vectors)

            if vectors == 1:
                return run()
            needed = function.integer(
                "slt", function.integer("add", column, (vectors - 1) * tile.lanes), given["columns"]
            )
            return function.branch(needed, run, lambda: choose(column, vectors - 1))

        self.repeat(given["columns"], widest * tile.lanes, lambda column: choose(column, widest))

    def one_tile(self, row: Register, starts: list[Register], column: Register, vectors: int) -> Carried:
        function, given, tile = self.function, self.given, self.tile
        panel = self.at(given["right"], function.integer("udiv", column, tile.columns), given["right_panel"])
        panel = self.at(panel, function.integer("urem", column, tile.columns), self.size)
        corner = self.at(self.at(given["totals"], row, given["totals_row"]), column, self.size)
        totals = [self.at(corner, each, given["totals_row"]) for each in range(tile.rows)]
        for address in totals:
            pointer = function.name(f"inttoptr {address} to ptr")
            memory.prefetch_lines(function, pointer, 0, vectors * tile.lanes * self.size)

        def run(start: Register) -> None:
            stop = given["depth"]
            if self.formula.run_length:
                stop = function.integer("smin", function.integer("add", start, self.formula.run_length), stop)
            identity = self.registers(self.formula.monoid.identity())
            carried = [self.at(literal(0), start, given["left_step"]), *identity * (tile.rows * vectors)]

            def step(index: Register, carried: Carried) -> Carried:
                with self.emitter.scope():
                    return self.step(starts, self.at(panel, index, tile.columns * self.size), vectors, carried)

            states = function.loop(start, stop, 1, carried, step, may_be_empty=False)[1:]
            fresh = function.integer("sgt", given["fresh"], start)
            self.absorb(row, function.integer("add", column, (vectors - 1) * tile.lanes), totals, states, fresh)

        if self.formula.run_length:
            return self.repeat(given["depth"], self.formula.run_length, run)
        with self.emitter.scope():
            run(literal(0))
        return []

    def step(self, starts: list[Register], panel_row: Register, vectors: int, carried: Carried) -> Carried:
        function, given, formula, lanes = self.function, self.given, self.formula, self.tile.lanes
        offset, states, parts = carried[0], iter(self.values(carried[1:])), formula.monoid.parts
        planes = [
            (self.at(panel_row, i, given["right_plane"]), dtype) for i, dtype in enumerate(all_planes(formula.right))
        ]
        for address, _ in planes:
            pointer = function.name(f"inttoptr {address} to ptr")
            memory.prefetch_lines(function, pointer, _PANEL_AHEAD, vectors * lanes * self.size)
        rights = [
            self.values(
                [function.load(self.at(address, vector, lanes * self.size), dtype, lanes) for address, dtype in planes]
            )
            for vector in range(vectors)
        ]
        following = [function.let(f"freeze {function.integer('add', offset, given['left_step'])}", INT64)]
        for start in starts:
            address = function.integer("add", start, offset)
            lefts = self.values(
                [
                    function.load(self.at(address, i, given["left_plane"]), dtype)
                    for i, dtype in enumerate(all_planes(formula.left))
                ]
            )
            for right in rights:
                state = tuple([next(states) for _ in range(parts)])
                following += self.registers(formula.step(state, (*lefts, *right), self.screened))
        return following

    def absorb(
        self, row: Register, last_column: Register, totals: list[Register], states: Carried, fresh: Register
    ) -> None:
        function, given, formula, tile = self.function, self.given, self.formula, self.tile
        parts, addressing, zero = formula.monoid.parts, Address((0,), 0, 1), literal(0)
        vectors = len(states) // parts // tile.rows
        mask = self.emitter.mask(last_column, Span(zero, given["columns"], tile.lanes))

        def absorb_row(number: int) -> Carried:
            with self.emitter.scope():
                for vector in range(vectors):
                    lanes = Lanes(0, literal(vector * tile.lanes), tile.lanes, mask if vector == vectors - 1 else None)
                    planes = [
                        self.at(totals[number], plane, given["totals_plane"]) for plane in range(formula.total_planes)
                    ]
                    old = self.values(
                        [memory.load(function, each, zero, addressing, formula.dtype, lanes) for each in planes]
                    )
                    state = self.values(states[(number * vectors + vector) * parts :][:parts])
                    new = formula.absorb(pick(self.emitter.given(fresh), formula.new_total(), old), state)
                    for address, register in zip(planes, self.registers(new), strict=True):
                        memory.store(function, address, zero, addressing, [register], lanes)
            return []

        absorb_row(0)
        for number in range(1, tile.rows):
            exists = function.integer("slt", function.integer("add", row, number), given["rows"])
            function.branch(exists, functools.partial(absorb_row, number), list)


def _transposer(dtype: DType, tile: Tile) -> Function:
    """Transpose a vector's worth of rows into part of a panel, in squares. The last square may go past `depth`."""
    function, lanes = Function(), tile.lanes
    source, source_row, target, depth = (Register(f"%{name}", INT64) for name in TRANSPOSE_PARAMETERS)

    def square(first: Register, _: Carried) -> Carried:
        corner = function.integer("add", source, function.integer("mul", first, dtype.itemsize))
        rows = []
        for _row in range(lanes):
            rows.append(function.load(corner, dtype, lanes))
            corner = function.integer("add", corner, source_row)
        panel = function.integer("add", target, function.integer("mul", first, tile.columns * dtype.itemsize))
        for number, row in enumerate(transposed(function, rows)):
            function.store(row, function.integer("add", panel, number * tile.columns * dtype.itemsize))
        return []

    function.loop(literal(0), depth, lanes, [], square, may_be_empty=False)
    return function


def source(formula: Formula, target: Target, name: str) -> str:
    tile = tile_for(formula, target)
    if name == "transpose":
        function, parameters = _transposer(formula.dtype, tile), TRANSPOSE_PARAMETERS
    else:
        function, parameters = (
            _Multiplier(formula, tile, target, name == "multiply_screened").emit(),
            MULTIPLY_PARAMETERS,
        )
    return "\n".join([function.text(_signature(name, parameters)), *sorted(function.declarations)])


@functools.lru_cache(256)
def routine(formula: Formula, name: str) -> jit.Unit:
    """The routine "multiply", "multiply_screened" or "transpose" for a formula."""
    return jit.Unit(lambda: (source(formula, host(), name), [name]))

"""Transposing in registers. A map stages a transposed operand's tile in scratch memory, and reads it in order."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tenfold._backends.cpu import jit
from tenfold._backends.cpu.emit.emitter import Carried, Emitter
from tenfold._backends.cpu.emit.function import Function, Register, literal
from tenfold._backends.cpu.emit.splitting import SCRATCH
from tenfold._backends.cpu.lowering import parameter
from tenfold._backends.cpu.target import Target, host
from tenfold._base import dtypes
from tenfold._base.dtypes import INT64
from tenfold._kernels.kernel import SHORT
from tenfold._kernels.values import Value

_PARAMETERS = ("source", "source_row", "rows", "columns", "target", "target_row")


def transposed(function: Function, rows: Sequence[Register]) -> list[Register]:
    """Transpose a square of registers, by interleaving its halves once for each bit of its edge."""
    lanes, half = len(rows), len(rows) // 2
    zips = [[start + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [function.shuffle(rows[i], rows[i + half], picks) for i in range(half) for picks in zips]
    return list(rows)


def source(size: int, target: Target) -> str:
    """LLVM text that transposes at least `SHORT` rows and columns of elements of this size.

    It works in squares, and the last ones overlap the others.
    """
    function, lanes = Function(), min(SHORT, target.vector_bytes // size)
    dtype = next(each for each in dtypes.UNSIGNED if each.itemsize == size)
    start, source_row, rows, columns, goal, target_row = (Register(f"%{name}", INT64) for name in _PARAMETERS)

    def corner(base: Register, pitch: Register, row: Register, column: Register) -> Register:
        down, across = function.integer("mul", row, pitch), function.integer("mul", column, size)
        return function.integer("add", base, function.integer("add", down, across))

    def band(row: Register, _: Carried) -> Carried:
        row = function.integer("smin", row, function.integer("sub", rows, lanes))

        def square(column: Register, _: Carried) -> Carried:
            column = function.integer("smin", column, function.integer("sub", columns, lanes))
            address, vectors = corner(start, source_row, row, column), []
            for _lane in range(lanes):
                vectors.append(function.load(address, dtype, lanes))
                address = function.integer("add", address, source_row)
            address = corner(goal, target_row, column, row)
            for vector in transposed(function, vectors):
                function.store(vector, address)
                address = function.integer("add", address, target_row)
            return []

        return function.loop(literal(0), columns, lanes, [], square, may_be_empty=False)

    function.loop(literal(0), rows, lanes, [], band, may_be_empty=False)
    signature = f"@transpose({', '.join([f'i64 %{name}' for name in _PARAMETERS])})"
    return "\n".join([function.text(signature), *sorted(function.declarations)])


@functools.cache
def routine(size: int) -> jit.Unit:
    return jit.Unit(lambda: (source(size, host()), ["transpose"]), is_kernel=False)


def stage(emitter: Emitter, value: Value) -> Register:
    """Emit a call that transposes a tile into scratch memory, and return its address there."""
    size, pitch = value.detail
    (tile,) = emitter.compute([SCRATCH + parameter("row") * emitter.row_bytes])
    emitter.row_bytes += pitch
    arguments = [*[emitter.known[operand] for operand in value.operands], tile, literal(pitch)]
    pointer = emitter.function.name(f"inttoptr {emitter.argument(f'transpose {size}')} to ptr")
    emitter.function.do(f"call void {pointer}({', '.join(map(str, arguments))})")
    return tile

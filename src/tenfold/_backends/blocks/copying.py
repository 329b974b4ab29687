"""The native task that copies blocks: in vectors, in transposed squares of them, or an element at a time."""

from __future__ import annotations

import functools

from tenfold._backends.blocks.tasks import Task
from tenfold._backends.cpu import jit
from tenfold._backends.cpu.emit.function import Register, literal
from tenfold._backends.cpu.emit.transposing import transposed
from tenfold._base.dtypes import DType

_VECTOR_BYTES = 32  # many blocks have rows that a wider vector would not fit in
_MOST_SQUARE_LANES = 8


class _Copier(Task):
    """Its arguments are the rows of a `Copies`, the first row of each task, and the numbers of its two buffers."""

    def __init__(self, dtype: DType, rank: int) -> None:
        super().__init__(dtype)
        rows, starts, *numbers = self.words(self.arguments, 4)
        self.buffers = [self.row(self.frame, each, 1)[0] for each in numbers]
        first, last = self.words(self.at(starts, self.task, 8), 2)
        self.repeat(first, last, 1, lambda number: self.block(self.row(rows, number, 3 + 3 * rank)))

    def block(self, row: list[Register]) -> None:
        function, lanes = self.function, _VECTOR_BYTES // self.size
        edge = min(lanes, _MOST_SQUARE_LANES)
        in_vectors = self.all_of(("eq", row[4], 1), ("eq", row[5], 1), ("sge", row[3], lanes))
        in_squares = self.all_of(("eq", row[7], 1), ("eq", row[5], 1), ("sge", row[3], edge), ("sge", row[6], edge))

        def otherwise() -> list[Register]:
            return function.branch(in_squares, lambda: self.loops(row, edge, edge), lambda: self.loops(row, 1, 1))

        function.branch(in_vectors, lambda: self.loops(row, lanes, 1), otherwise)

    def loops(self, row: list[Register], lanes: int, height: int) -> list[Register]:
        """Copy a block, this many elements of its first two axes at a time. The last step overlaps the one before."""
        function, scale, extents = self.function, self.scaler(row[2], lanes), row[3::3]
        reads, writes = ([function.integer("mul", x, self.size) for x in row[at::3]] for at in (4, 5))

        def nest(axis: int, source: Register, target: Register) -> list[Register]:
            if axis < 0:
                vectors = [function.load(self.at(source, reads[0], x), self.dtype, lanes) for x in range(height)]
                for number, vector in enumerate(transposed(function, vectors)):
                    function.store(scale(vector), self.at(target, writes[1], number))
                return []
            step = (lanes, height, 1)[min(axis, 2)]
            last = function.integer("sub", extents[axis], step)

            def turn(index: Register) -> None:
                index = function.integer("smin", index, last) if step > 1 else index
                nest(axis - 1, self.at(source, index, reads[axis]), self.at(target, index, writes[axis]))

            return self.repeat(literal(0), extents[axis], step, turn)

        corners = [self.at(buffer, offset, self.size) for buffer, offset in zip(self.buffers, row, strict=False)]
        return nest(len(extents) - 1, *corners)


@functools.cache
def unit(dtype: DType, rank: int) -> jit.Unit:
    return jit.Unit(lambda: _Copier(dtype, rank).text())

"""Multiplying a block of real numbers by a vector. Tiles of a product would use only one lane of each register."""

from __future__ import annotations

from tenfold._backends.blocks.tasks import Task
from tenfold._backends.cpu.emit.function import Register, literal, suffix_of, type_of
from tenfold._base.dtypes import BOOL

_STREAMS = 4  # sums that are kept side by side, which hides the latency of adding


class ByVector:
    """Emits the product of a matrix that is contiguous along one axis, and adds it to contiguous totals."""

    def __init__(
        self,
        task: Task,
        matrix: tuple[Register, ...],
        rows: Register,
        steps: Register,
        totals: Register,
        fresh: Register,
    ) -> None:
        self.task, self.function, self.dtype, self.size = task, task.function, task.dtype, task.size
        (self.matrix, self.row, self.step), self.rows, self.steps = matrix, rows, steps
        self.totals, self.fresh = totals, fresh

    def suits(self, pitch: Register) -> Register:
        """Whether the result has one column, and the matrix is contiguous."""
        integer = self.function.integer
        is_contiguous = integer("or", integer("eq", self.row, self.size), self.has_contiguous_rows())
        return integer("and", is_contiguous, integer("eq", pitch, self.size))

    def has_contiguous_rows(self) -> Register:
        return self.task.all_of(("eq", self.step, self.size), ("sgt", self.steps, 1))

    def emit(self, vector: Register, stride: Register, factor: Register, lanes: int) -> list[Register]:
        function, task, scale = self.function, self.task, self.task.scaler(factor, 1)
        self.lanes, self.zero = lanes, function.widen(literal(0, self.dtype), lanes)

        def pack(index: Register) -> None:
            value = function.load(task.at(vector, index, stride), self.dtype)
            function.store(scale(value), task.at(task.scratch, index, self.size))

        task.repeat(literal(0), self.steps, 1, pack)
        return function.branch(
            self.has_contiguous_rows(),
            lambda: task.repeat(literal(0), self.rows, _STREAMS, self.along_rows),
            lambda: task.repeat(literal(0), self.rows, _STREAMS * lanes, self.along_columns),
        )

    def mask(self, start: Register, stop: Register) -> Register:
        function, counting = self.function, ", ".join([f"i64 {lane}" for lane in range(self.lanes)])
        left = function.widen(function.integer("sub", stop, start), self.lanes)
        return function.let(f"icmp sgt {left}, <{counting}>", BOOL, self.lanes)

    def load(self, address: Register, mask: Register) -> Register:
        name, kind = f"@llvm.masked.load.{suffix_of(self.dtype, self.lanes)}.p0", type_of(self.dtype, self.lanes)
        self.function.declarations.add(f"declare {kind} {name}(ptr, i32, {mask.type}, {kind})")
        call = f"call {kind} {name}({self.function.pointer(address)}, i32 {self.size}, {mask}, {self.zero})"
        return self.function.let(call, self.dtype, self.lanes)

    def fma(self, *operands: Register) -> Register:
        return self.function.call(
            f"llvm.fmuladd.{suffix_of(self.dtype, self.lanes)}", self.dtype, self.lanes, *operands
        )

    def added(self, old: Register, new: Register) -> Register:
        old = self.function.let(f"select {self.fresh}, {old.type} zeroinitializer, {old}", self.dtype, old.lanes)
        return self.function.let(f"fadd {old}, {new.name}", self.dtype, old.lanes)

    def along_rows(self, first: Register) -> None:
        """Some dot products. A row past the end repeats the last, and all totals are read before any is stored."""
        function, at, last = self.function, self.task.at, self.function.integer("sub", self.rows, 1)
        numbers = [function.integer("smin", function.integer("add", first, x), last) for x in range(_STREAMS)]
        rows = [at(self.matrix, number, self.row) for number in numbers]

        def step(index: Register, sums: list[Register]) -> list[Register]:
            mask = self.mask(index, self.steps)
            vector, *values = [self.load(at(each, index, self.size), mask) for each in (self.task.scratch, *rows)]
            return [self.fma(x, vector, total) for x, total in zip(values, sums, strict=True)]

        sums = function.loop(literal(0), self.steps, self.lanes, [self.zero] * _STREAMS, step, may_be_empty=False)
        places, totals = [at(self.totals, number, self.size) for number in numbers], []
        for place, total in zip(places, sums, strict=True):
            while total.lanes > 1:
                low, high = (
                    function.shuffle(total, None, range(x, x + total.lanes // 2)) for x in (0, total.lanes // 2)
                )
                total = function.let(f"fadd {low}, {high.name}", self.dtype, low.lanes)
            totals.append(self.added(function.load(place, self.dtype), total))
        for place, total in zip(places, totals, strict=True):
            function.store(total, place)

    def along_columns(self, first: Register) -> None:
        """Some vectors of totals, as a sum of columns."""
        function, at = self.function, self.task.at
        starts = [function.integer("add", first, each * self.lanes) for each in range(_STREAMS)]
        masks = [self.mask(start, self.rows) for start in starts]

        def step(index: Register, sums: list[Register]) -> list[Register]:
            column = at(self.matrix, index, self.step)
            number = function.widen(function.load(at(self.task.scratch, index, self.size), self.dtype), self.lanes)
            values = [self.load(at(column, start, self.size), mask) for start, mask in zip(starts, masks, strict=True)]
            return [self.fma(x, number, total) for x, total in zip(values, sums, strict=True)]

        sums = function.loop(literal(0), self.steps, 1, [self.zero] * _STREAMS, step, may_be_empty=False)
        name = f"@llvm.masked.store.{suffix_of(self.dtype, self.lanes)}.p0"
        function.declarations.add(f"declare void {name}({self.zero.type}, ptr, i32, {masks[0].type})")
        for start, mask, total in zip(starts, masks, sums, strict=True):
            total = self.added(self.load(place := at(self.totals, start, self.size), mask), total)
            function.do(f"call void {name}({total}, {function.pointer(place)}, i32 {self.size}, {mask})")

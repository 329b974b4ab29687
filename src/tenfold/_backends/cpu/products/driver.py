"""A product's task: for each block of the depth, pack the box's columns, and then multiply its rows a band at a time.

Whatever feeds the operands is computed while packing, and whatever follows the reduction as each band is finished.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tenfold._backends.cpu.emit.codegen import Module, assemble, new_emitter
from tenfold._backends.cpu.emit.emitter import Carried
from tenfold._backends.cpu.emit.function import Register, literal
from tenfold._backends.cpu.emit.instructions import convert
from tenfold._backends.cpu.emit.splitting import SCRATCH
from tenfold._backends.cpu.lowering import Address, Lowering, Pass, Phase, bound, fields, index, reduce, rewrite
from tenfold._backends.cpu.products import screening
from tenfold._backends.cpu.products.formulas import all_planes, tile_for
from tenfold._backends.cpu.products.recognition import Product
from tenfold._backends.cpu.schedule import Schedule
from tenfold._backends.cpu.sharing import WHOLE
from tenfold._backends.cpu.target import Target
from tenfold._base.dtypes import BOOL, INT64, DType
from tenfold._kernels.kernel import LARGE_OPERANDS, SUSPECT, Kernel, Watch, members
from tenfold._kernels.monoids import Monoid
from tenfold._kernels.values import Value, constant, number_of, parts_of

BAND_TILES = 16  # tiles of rows that are packed, and then finished, at a time
_PACKED_ROWS = 8  # of the right operand, read side by side

# Where the stage being emitted finds its block: the first element, and the bytes between rows and between planes.
_BLOCK, _PITCH, _PLANE = (Value(name, INT64) for name in ("block", "pitch", "plane"))


def _in_block(op: str, dtype: DType, plane: int, across: int, along: int, *values: Value) -> Value:
    address = _BLOCK + _PLANE * plane - bound(along, 0) * dtype.itemsize + (index(across) - bound(across, 0)) * _PITCH
    value = Value(op, dtype, (address, constant(0, INT64), *values), Address((0,), along, 1))
    value.axes |= 1 << along
    return value


class _Driver:
    """Emits a product's task, which packs operands, calls the routines of `tiles`, and finishes the results."""

    def __init__(self, kernel: Kernel, product: Product, target: Target, watch: Watch | None) -> None:
        self.watch, self.total = watch, kernel.values[product.reduction]
        self.kernel, self.product, self.formula = kernel, product, product.formula
        self.tile, self.size = tile_for(product.formula, target), product.formula.dtype.itemsize
        self.batch = [
            axis for axis in members(kernel.outer & product.live) if axis not in (product.rows, product.columns)
        ]
        loops = (*self.batch, product.rows, product.columns)
        self.emitter = new_emitter(Phase([], loops, kernel.outer & product.live, 0), target, watch)
        self.function, self.argument = self.emitter.function, self.emitter.argument
        # While screening: the sums of the packed right and left operands.
        self.sums = [self.function.stack(8) for _ in range(2 * self.formula.screens)]
        self.is_precise = bool(watch and watch.is_precise)
        # Tiles test nothing, so errors in them show only in a sum's result, or else are ruled out beforehand.
        in_tiles = screening.sites_in_tiles(kernel, product, watch)
        self.screens_sizes = any([self.is_precise or site.heir is None for site in in_tiles])
        if self.emitter.notes and self.screens_sizes:
            self.emitter.notes.trusts_heirs = False

    def at(self, base: Register, count: Register, stride: Register | int) -> Register:
        return self.function.integer("add", base, self.function.integer("mul", count, stride))

    def region(self, name: str) -> Register:
        return self.function.integer("add", self.emitter.supplied[SCRATCH.op], self.argument(name))

    def length(self, axis: int) -> Register:
        return self.function.integer("sub", *reversed(self.emitter.bounds[axis]))

    def in_blocks(self, axis: int, step: Register | int, body: Callable[[Register], object]) -> None:
        """Narrow an axis to each block in turn. The body is given the block's distance from the first."""
        function, emitter = self.function, self.emitter
        whole = start, stop = emitter.bounds[axis]

        def block(first: Register, _: Carried) -> Carried:
            following = function.let(f"freeze {function.integer('add', first, step)}", INT64)
            emitter.bounds[axis] = first, function.integer("smin", following, stop)
            with emitter.scope():
                body(function.integer("sub", first, start))
            return [following]

        function.loop(start, stop, None, [], block, may_be_empty=False)
        emitter.bounds[axis] = whole

    def when(self, condition: Register, action: Callable[[], object], otherwise: Callable[[], object] = list) -> None:
        def side(run: Callable[[], object]) -> Carried:
            with self.emitter.scope():
                run()
            return []

        self.function.branch(condition, functools.partial(side, action), functools.partial(side, otherwise))

    def lowering(self, across: int, along: int, prefetched: int = 0) -> Lowering:
        """Begin a stage over two axes, with vectors along the second."""
        others = [axis for axis in members(self.product.live) if axis not in (across, along)]
        loops, offsets = (*others, across, along), (None,) * len(self.kernel.accesses)
        self.emitter.phase = self.emitter.phase._replace(loops=loops, vectorised=1 << along)
        return Lowering(
            self.kernel,
            Schedule(loops, (), 1 << along, self.product.strides, offsets, WHOLE, prefetched),
            self.emitter.target,
            self.watch,
        )

    def run_stage(self, roots: Sequence[Value], block: Register, pitch: Register, plane: Register) -> Carried:
        self.emitter.supplied.update({_BLOCK.op: block, _PITCH.op: pitch, _PLANE.op: plane})
        with self.emitter.scope():
            return self.emitter.compute(rewrite(roots))

    def operands(self, side: int, across: int, along: int) -> tuple[list[Value], list[Value]]:
        """The parts of one side's values, and their tests for errors. Side 0 is the right, and side 1 the left."""
        values = [self.kernel.values[each] for each in (self.product.right, self.product.left)[side]]
        lowering = self.lowering(across, along)
        parts = [part for number in lowering.numbers_of(values) for part in parts_of(number)]
        floats, tests = tuple([part for part in parts if part.dtype.kind == "f"]), list[Value]()
        if self.screens_sizes:
            flags = (SUSPECT, LARGE_OPERANDS) if self.is_precise else (SUSPECT,)
            tests.append(Value("flag", BOOL, (screening.is_large(self.formula, floats),), flags))
        if self.is_precise and floats and self.total in lowering.sites:
            tests += parts_of(lowering.note_operand(self.total, floats[0], floats))
        return parts, tests

    def examine_tiles(self) -> None:
        """Compute the band's elements again, one vector at a time, to test them for floating-point errors."""
        rows, columns, depth, *_ = self.product
        lowering = self.lowering(depth, columns)
        lowering.numbers_of(self.total.operands)
        with self.emitter.scope():
            axes = 1 << rows | 1 << columns | 1 << depth
            self.emitter.compute(rewrite([reduce(Pass(None, axes), lowering.element(self.total, ()))]))

    def pack(self, side: int, across: int, along: int, block: Register, pitch: Register, plane: Register) -> None:
        (parts, tests), axes = self.operands(side, across, along), 1 << across | 1 << along
        stores = [_in_block("store", part.dtype, number, across, along, part) for number, part in enumerate(parts)]
        roots = [reduce(Pass(None, axes), [*stores, *tests])]
        if self.sums:
            roots += fields(reduce(Pass(Monoid("sum", parts[0].dtype, 1), axes), parts))
        results = self.run_stage(roots, block, pitch, plane)
        if self.sums:
            earlier = self.emitter.given(self.function.load(self.sums[side], self.formula.dtype))
            self.function.store(self.emitter.compute([earlier + self.emitter.given(results[1])])[0], self.sums[side])

    def clear(self, address: Register, count: Register, pitch: int, plane: Register) -> None:
        """Zero `count` vectors in each plane, since spare lanes must not hold subnormals, which are slow."""
        function, zero = self.function, self.function.widen(literal(0, self.formula.dtype), self.tile.lanes)

        def row(number: Register, _: Carried) -> Carried:
            for each in range(len(all_planes(self.formula.right))):
                function.store(zero, self.at(self.at(address, number, pitch), plane, each))
            return []

        function.loop(literal(0), count, 1, [], row, may_be_empty=False)

    def call(self, name: str, *arguments: Register) -> None:
        self.function.do(
            f"call void {self.function.pointer(self.argument(name))[4:]}({', '.join(map(str, arguments))})"
        )

    def in_panel(self, column: Register) -> Register:
        panel = self.at(
            self.region("right"), self.function.integer("udiv", column, self.tile.columns), self.argument("right panel")
        )
        return self.at(panel, self.function.integer("urem", column, self.tile.columns), self.size)

    def pack_right(self) -> None:
        function, (_, columns, depth, *_), tile = self.function, self.product, self.tile
        pitch, plane, width = tile.columns * self.size, self.argument("right plane"), self.length(columns)
        is_ragged = function.integer("ne", function.integer("urem", width, tile.lanes), 0)
        if self.product.right_along == columns:
            last = self.in_panel(function.integer("and", width, -tile.lanes))
            self.when(is_ragged, lambda: self.clear(last, self.length(depth), pitch, plane))

            def some_rows(row: Register) -> None:
                def panel(column: Register) -> None:
                    self.pack(0, depth, columns, self.at(self.in_panel(column), row, pitch), literal(pitch), plane)

                self.in_blocks(columns, tile.columns, panel)

            most, self.emitter.most_lanes = self.emitter.most_lanes, tile.columns  # or a panel would be all tail
            self.in_blocks(depth, _PACKED_ROWS, some_rows)
            self.emitter.most_lanes = most
            return

        def some_columns(column: Register) -> None:
            staging, row, staged_plane = (
                self.region("staging"),
                self.argument("staged row"),
                self.argument("staged plane"),
            )
            vectors = function.integer("udiv", row, self.size)
            is_last = function.integer("slt", self.length(columns), tile.lanes)
            self.when(is_last, lambda: self.clear(staging, vectors, tile.lanes * self.size, staged_plane))
            self.pack(0, columns, depth, staging, row, staged_plane)
            for each in range(len(all_planes(self.formula.right))):
                source, target = self.at(staging, staged_plane, each), self.at(self.in_panel(column), plane, each)
                self.call("transpose", source, row, target, self.length(depth))

        self.in_blocks(columns, tile.lanes, some_columns)

    def corner(self, access: int, first: int, second: int) -> Carried:
        """An access's address at the start of the current block, and its strides along two axes."""
        lowering, element = self.lowering(first, second), self.formula.dtype.itemsize
        with self.emitter.scope():
            self.emitter.counters.update({axis: self.emitter.bounds[axis][0] for axis in (first, second)})
            strides = [lowering.stride(access, axis) * element for axis in (first, second)]
            return self.emitter.compute([lowering.address(access, (), None), *strides])

    def left_operand(self) -> Carried:
        """The left operand's address, and its row, step and plane strides. It is packed first if need be."""
        rows, _, depth, *_ = self.product
        if self.product.left_along is None:
            if tests := self.operands(1, rows, depth)[1]:
                with self.emitter.scope():
                    self.emitter.compute(rewrite([reduce(Pass(None, 1 << rows | 1 << depth), tests)]))
            return [*self.corner(self.kernel.values[self.product.left[0]].detail, rows, depth), literal(0)]
        block, pitch, plane = self.region("left"), self.argument("left row"), self.argument("left plane")
        along_depth = self.product.left_along == depth
        self.pack(1, *((rows, depth) if along_depth else (depth, rows)), block, pitch, plane)
        return [block, pitch, literal(self.size), plane] if along_depth else [block, literal(self.size), pitch, plane]

    def totals(self, row: Register) -> Carried:
        if self.product.totals_in_result:
            return [*self.corner(self.kernel.stores[0].access, self.product.rows, self.product.columns)[:2], literal(0)]
        # With one block of depth, every band uses the same memory.
        start = self.at(self.region("totals"), row, self.argument("kept totals row"))
        return [start, self.argument("totals row"), self.argument("totals plane")]

    def finish(self, totals: Carried, is_stored: bool) -> None:
        """Compute and store what follows the reduction, from a band's totals."""
        (rows, columns, *_), reduction, stores = self.product, self.total, self.kernel.stores
        planes = [
            _in_block("load", self.formula.dtype, plane, rows, columns) for plane in range(self.formula.total_planes)
        ]
        lowering = self.lowering(rows, columns)
        result = lowering.noted(reduction, (), number_of(self.formula.result(tuple(planes))))
        lowering.numbers[reduction, ()] = result
        lowering.numbers_of([store.value for store in stores], known={reduction})
        lowered = parts_of(result) if is_stored else [each for store in stores for each in lowering.store(store)]
        self.run_stage([reduce(Pass(None, 1 << rows | 1 << columns), lowered)], *totals)

    def reset_sum(self, side: int) -> None:
        if self.sums:
            self.function.store(literal(0, self.formula.dtype), self.sums[side])

    def band(self, row: Register, fresh: Register, is_last: Register) -> None:
        (rows, columns, depth, *_), emitter = self.product, self.emitter
        self.reset_sum(1)
        right = [self.region("right"), self.argument("right panel"), self.argument("right plane")]
        totals = self.totals(row)
        arguments = [*self.left_operand(), *right, *totals, *map(self.length, (rows, columns, depth)), fresh]
        if self.sums:
            first, second = (emitter.given(self.function.load(each, self.formula.dtype)) for each in self.sums)
            (is_clean,) = emitter.compute([self.formula.screen(first + second)])
            self.when(
                is_clean, lambda: self.call("multiply_screened", *arguments), lambda: self.call("multiply", *arguments)
            )
        else:
            self.call("multiply", *arguments)
        if emitter.notes and self.is_precise and self.screens_sizes:
            self.when(emitter.notes.read(LARGE_OPERANDS), self.examine_tiles)
        is_stored = self.product.totals_in_result and [store.value for store in self.kernel.stores] == [self.total]
        if not is_stored or (self.watch and any([site.place == self.product.reduction for site in self.watch.sites])):
            self.when(is_last, lambda: self.finish(totals, is_stored))

    def one_matrix(self, carried: Carried) -> Carried:
        function, (rows, _, depth, *_) = self.function, self.product
        self.emitter.bounds[depth] = literal(0), (extent := self.argument("extent", depth))

        def block(distance: Register) -> None:
            fresh = convert(function, function.integer("eq", distance, 0), INT64)
            is_last = function.integer("eq", self.emitter.bounds[depth][1], extent)
            self.reset_sum(0)
            self.pack_right()
            self.in_blocks(rows, BAND_TILES * self.tile.rows, lambda row: self.band(row, fresh, is_last))

        self.in_blocks(depth, self.argument("depth block"), block)
        return carried


def generate(kernel: Kernel, product: Product, target: Target, watch: Watch | None = None) -> Module:
    driver = _Driver(kernel, product, target, watch)
    driver.emitter.nest(driver.batch, [], [], driver.one_matrix)
    return assemble([driver.emitter], 0, 0)

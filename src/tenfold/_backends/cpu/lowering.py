"""Rewriting a scheduled kernel in primitives: short axes unrolled, complex numbers in parts and addresses explicit.

Besides the primitives, the result has these values:

    parameter   a word of the launch's arguments, named by `detail`
    frame       the word of the run's frame that its operand numbers
    index       the loop counter of an axis, lane by lane if that is vectorised
    load        (address, step) with `Address` detail
    store       (address, step, *values) likewise
    seam        (start, step): whether `start + step * index` is negative; a loop is cut so that all lanes agree
    choose      (condition, when true, when false), computing only one side
    reduce      a loop with `Pass` detail, and `field` for each part of its state
    scan        a running state of its operands, likewise, inside a pass
    bound       the start or stop of the task's box on an axis
    report      (index, length, address): the index counted from the front, or 0 if it is bad
    from half, to half   between the bits of a float16 and a float32, rounding to the nearest
    stage       (address, bytes between rows, rows, columns): the address of their transpose in scratch memory
    scatter     (address, step, whether this task owns it, *values) with `Address` detail
    note        its first operand. With `Note` detail, the others are to be tested for floating-point errors
    flag        raises the flags in `detail` where its operand is true
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from tenfold._backends.cpu.schedule import Schedule
from tenfold._backends.cpu.sharing import COLUMNS, RANGES, WHOLE
from tenfold._backends.cpu.target import Target
from tenfold._base.dtypes import BOOL, FLOAT16, FLOAT32, INT64, UINT16, UINT64, DType, is_half
from tenfold._graph.operations import Operation
from tenfold._kernels import faults
from tenfold._kernels.kernel import OF_OPERAND, SHORT, SUSPECT, Kernel, Store, Watch, first_flag, members
from tenfold._kernels.maths.floats import at_most, format_of
from tenfold._kernels.maths.storage import from_storage, storage_dtype, to_storage
from tenfold._kernels.monoids import Monoid, State
from tenfold._kernels.values import Number, Value, constant, in_order, number_of, parts_of


class Note(NamedTuple):
    """What to test for errors. With no operation, two flags tell whether any value is infinite, and any NaN."""

    flag: int
    heir: int | None  # the flag of a note that will meet any infinity or NaN that this one does
    dtype: DType
    operation: str | None
    counts: tuple[int, ...]  # the parts of the result, and then of each operand


class Address(NamedTuple):
    """How an access finds its elements, from an address that leaves out the vectorised axis. It counts real parts."""

    shifts: tuple[int, ...]
    axis: int | None
    step: int | None  # along that axis; if None, the value's second operand has it in bytes
    readable: bool = False  # it is safe to load even where no `choose` has selected it
    indexed: bool = False  # the address has a lane for each element instead
    combination: tuple[Operation | None, DType] | None = None  # of a scatter
    note: Note | None = None  # for that combination
    ahead: int = 0  # bytes further on that are worth prefetching
    of_gathered_row: bool = False  # what follows the row is not needed, so only its own next vector is prefetched
    bypasses: bool = False  # a store may go past the caches, if the launch asks for that


# The processor's own prefetcher stops at each page. Many rows read side by side each need less of a lead.
PAGE_GROUP_BYTES, _PREFETCH_BYTES_ACROSS = 4 * 4096, 512
TILE_ROWS, TILE_COLUMNS = 64, 256  # of a task with a transposed operand
PAIR_BYTES = 16  # a ranking pass leaves a key and a position for each winner
CHUNK = Value("chunk", INT64)  # which chunk of its rows a task has, or which range of a scatter's target


class Pass(NamedTuple):
    """A reduce's detail. With no monoid, the operands are stores, or a key and k.

    The operands of an arg reduction end with the start and the step of its positions.
    """

    monoid: Monoid | None
    axes: int
    of_states: bool = False  # the operands are whole states, as from an earlier phase
    ranks: bool = False


class Phase(NamedTuple):
    """One native function."""

    roots: list[Value]
    loops: tuple[int, ...]
    outer: int
    vectorised: int
    chunked: int = 0  # inner axes of which a task takes only a part
    sharing: str = WHOLE
    in_turn: Sequence[Value] = ()  # roots that only one task runs at a time
    closing: Sequence[Value] = ()  # roots that run after a task's turn, or in the last task to finish

    @property
    def in_steps(self) -> bool:
        """Whether the task walks its chunk a few rows at a time, outside its outer loops."""
        return self.sharing is COLUMNS


_Point: TypeAlias = tuple[tuple[int, int], ...]  # an index on each of some unrolled axes


def parameter(*name: Hashable) -> Value:
    return Value("parameter", INT64, (), name)


def index(axis: int) -> Value:
    return Value("index", INT64, (), axis, 1 << axis)


def bound(axis: int, end: int) -> Value:
    return Value("bound", INT64, (), (axis, end))


def reduce(detail: Pass, operands: Sequence[Value]) -> Value:
    value = Value("reduce", BOOL, tuple(operands), detail)
    value.axes &= ~detail.axes
    return value


def fields(value: Value) -> State:
    return tuple([Value("field", part.dtype, (value,), i) for i, part in enumerate(value.detail.monoid.identity())])


def note_on(passed: Number, note: Note | None, tested: Sequence[Value]) -> Number:
    """The same number, such that using any part of it brings the test along."""
    first, *others = parts_of(passed)
    first = Value("note", first.dtype, (first, *tested), note)
    return number_of([first, *[Value("note", part.dtype, (part, first)) for part in others]])


class Lowering:
    """Lowers a kernel's values, once for each point of the unrolled axes. Each op has a method of its name."""

    def __init__(self, kernel: Kernel, schedule: Schedule, target: Target, watch: Watch | None = None) -> None:
        sites = list(enumerate(watch.sites if watch else ()))
        self.sites = {kernel.values[site.place]: (number, site) for number, site in sites}
        self.target = target
        self.kernel = kernel
        self.schedule = schedule
        self.unrolled = dict(schedule.unrolled)
        self.looped = sum([1 << axis for axis in schedule.loops])
        self.numbers: dict[tuple[Value, _Point], Number] = {}
        self.undecoded: dict[tuple[Value, DType], Value] = {}  # the bits of half numbers that are only moved
        self.addresses: dict[tuple[int, int | None, _Point], Value] = {}

    def points(self, axes: int) -> Iterator[_Point]:
        chosen = [axis for axis in members(axes) if axis in self.unrolled]
        return itertools.product(*[[(axis, i) for i in range(self.unrolled[axis])] for axis in chosen])

    def at(self, value: Value, point: _Point) -> Number:
        return self.numbers[value, tuple(sorted([pair for pair in point if value.axes >> pair[0] & 1]))]

    def lower(self, values: Sequence[Value]) -> None:
        for value in values:
            for point in self.points(value.axes):
                number = getattr(self, value.op)(value, point)
                self.numbers[value, point] = self.noted(value, point, number) if self.sites else number

    def note(self, value: Value, operation: str | None, numbers: Sequence[Number]) -> Note:
        number, (_, heir, _) = self.sites[value]
        counts = tuple([len(parts_of(each)) for each in numbers])
        return Note(first_flag(number), None if heir is None else first_flag(heir), value.dtype, operation, counts)

    def noted(self, value: Value, point: _Point, result: Number) -> Number:
        if value not in self.sites:
            # A test such as an integer's `isnan` ignores its operand, whose errors still count.
            ignores = value.op == "apply" and type(result) is Value and result.op == "constant"
            return note_on(result, None, self.reals(value.operands, point)) if ignores else result
        if value.op == "scatter":
            return note_on(result, None, [Value("flag", BOOL, (_may_spoil(value, result),), (SUSPECT,))])
        is_total = value.op != "apply"
        numbers = [result] if is_total else [result, *[self.at(operand, point) for operand in value.operands]]
        note = self.note(value, None if is_total else value.detail.name, numbers)
        noted = note_on(result, note, [part for number in numbers for part in parts_of(number)])
        if type(result) is Value and (result, value.dtype) in self.undecoded:
            bits = self.undecoded[result, value.dtype]
            self.undecoded[parts_of(noted)[0], value.dtype] = Value("note", bits.dtype, (bits, *parts_of(noted)))
        return noted

    def note_operand(self, total: Value, passed: Number, tested: State) -> Number:
        """Test a reduction's operand too, since the total is at fault only if that had no infinity or NaN."""
        flag = first_flag(self.sites[total][0])
        return note_on(passed, Note(flag + OF_OPERAND, flag, total.dtype, None, (len(tested),)), tested)

    def element(self, total: Value, point: _Point) -> State:
        """What a reduction or a scan takes in."""
        operand = total.operands[0]
        if total not in self.sites:
            return parts_of(self.at(operand, point))
        tested = self.reals(operand.operands if self.sites[total][1].is_contraction else [operand], point)
        return parts_of(self.note_operand(total, self.at(operand, point), tested))

    def numbers_of(self, roots: Sequence[Value], known: Container[Value] = ()) -> list[Number]:
        """Lower only these values, under a schedule that unrolls nothing."""
        self.lower(in_order(roots, known=known))
        return [self.at(root, ()) for root in roots]

    def run(self) -> list[Value]:
        self.lower(self.kernel.values)
        stores = [
            lowered
            for store in self.kernel.stores
            for lowered in (self.scatters if store.value.op == "scatter" else self.store)(store)
        ]
        ops = {value.op for value in self.kernel.values}
        inner = 1 << self.kernel.rank - 1 if "top" in ops else self.kernel.inner & self.looped
        along_rows = [reduce(Pass(None, inner), [store]) for store in stores if store.axes & inner]
        return [*along_rows, *[store for store in stores if not store.axes & inner]]

    def stride(self, access: int, axis: int) -> Value:
        known = self.schedule.strides[access][axis]
        return parameter("stride", access, axis) if known is None else constant(known, INT64)

    def vector_axis(self, access: int) -> int | None:
        return next(
            (axis for axis in members(self.schedule.vectorised) if self.schedule.strides[access][axis] != 0), None
        )

    def shift(self, access: int, point: _Point) -> int:
        return sum([(self.schedule.strides[access][axis] or 0) * i for axis, i in point])

    def start(self, access: int, point: _Point, base: Value, size: int, without: int | None) -> Value:
        """`base` plus each term that is neither in `shift` nor along `without`, outermost first so that sums hoist."""
        strides = self.schedule.strides[access]
        for axis, i in point:
            if strides[axis] is None and i:
                base = base + self.stride(access, axis) * (size * i)
        depth = {
            axis: (not self.kernel.outer >> axis & 1, not self.kernel.inner >> axis & 1) for axis in self.schedule.loops
        }
        for axis in sorted(depth, key=depth.__getitem__):
            if axis != without and strides[axis] != 0:
                base = base + index(axis) * (self.stride(access, axis) * size)
        return base

    def position_start(self, access: int, point: _Point, without: int | None) -> Value:
        known, shift = self.schedule.offsets[access], self.shift(access, point)
        base = _frame("offset", access) + shift if known is None else constant(known + shift, INT64)
        return self.start(access, point, base, 1, without)

    def address(self, access: int, point: _Point, without: int | None) -> Value:
        element = self.kernel.accesses[access].dtype
        assert element is not None
        key = (access, without, tuple([pair for pair in point if self.schedule.strides[access][pair[0]] is None]))
        if key not in self.addresses:
            base = _frame("address", access) + _frame("offset", access) * element.itemsize
            self.addresses[key] = self.start(access, point, base, element.itemsize, without)
        return self.addresses[key]

    def memory(
        self, op: str, access: int, point: _Point, detail: Address, dtype: DType, *values: Value, indices: State = ()
    ) -> Value:
        element = self.kernel.accesses[access].dtype
        assert element is not None
        address = self.address(access, point, None if detail.indexed else detail.axis)
        for axis, each in enumerate(indices, self.kernel.rank):
            address = address + each * (self.stride(access, axis) * element.itemsize)
        moves = detail.axis is not None and detail.step is None
        step = self.stride(access, detail.axis or 0) * element.itemsize if moves else constant(0, INT64)
        value = Value(op, dtype, (address, step, *values), detail)
        value.axes |= 0 if detail.axis is None else 1 << detail.axis
        return value

    def layout(
        self, access: int, parts: int, shifts: Sequence[int], readable: bool = False, indexed: int = 0
    ) -> Address:
        """An access's `Address`. `indexed` has the axes along which neighbouring elements may be anywhere."""
        if indexed & self.schedule.vectorised:
            return Address(tuple(shifts), next(members(indexed & self.schedule.vectorised)), 0, indexed=True)
        axis = self.vector_axis(access)
        step = None if axis is None else self.schedule.strides[access][axis]
        across = self.kernel.inner & self.looped and self.kernel.outer & self.schedule.vectorised
        lead = _PREFETCH_BYTES_ACROSS if across else PAGE_GROUP_BYTES
        ahead = lead if self.schedule.prefetched >> access & 1 and shifts[0] == 0 else 0
        return Address(tuple(shifts), axis, None if step is None else step * parts, readable, ahead=ahead)

    def load(self, value: Value, point: _Point) -> Number:
        access, count = value.detail, 1 + (value.dtype.kind == "c")
        first = self.shift(access, point) * count
        indices = self.reals(value.operands, point)
        layouts = [
            self.layout(access, count, [first + part], value.op == "scalar", _axes(indices)) for part in range(count)
        ]
        layouts = [layout._replace(of_gathered_row=bool(indices) and layout.step == 1) for layout in layouts]
        stored = [
            self.memory("load", access, point, layout, storage_dtype(value.dtype), indices=indices)
            for layout in layouts
        ]
        if step := dict(self.schedule.staged).get(access):
            stored = self.staged(access, step, value.dtype, count)
        parts = [self.decoded(part, value.dtype) for part in stored]
        if is_half(value.dtype):
            self.undecoded[parts[0], value.dtype] = stored[0]
        return number_of(parts)

    def staged(self, access: int, step: int, dtype: DType, parts: int) -> list[Value]:
        """Loads from a transposed tile. A box at an axis's end is widened backwards to a square, the least tile."""
        *others, across, along = self.schedule.loops
        size, pitch = dtype.itemsize, TILE_COLUMNS * dtype.itemsize + 64
        row, column = (at_most(bound(axis, 0), parameter("extent", axis) - SHORT) for axis in (along, across))
        lowest = column if step > 0 else bound(across, 1) - 1  # in memory
        start = _frame("offset", access) + row * self.stride(access, along) + lowest * step
        for axis in [each for each in others if self.schedule.strides[access][each] != 0]:
            start = start + index(axis) * self.stride(access, axis)
        source = _frame("address", access) + start * size, self.stride(access, along) * size
        tile = Value("stage", INT64, (*source, bound(along, 1) - row, bound(across, 1) - column), (size, pitch))
        operands = tile - row * size + (index(across) - lowest) * (step * pitch), constant(0, INT64)
        axes = operands[0].axes | 1 << along
        return [
            Value("load", storage_dtype(dtype), operands, Address((part,), along, parts), axes) for part in range(parts)
        ]

    scalar = gather = load

    def reals(self, values: Sequence[Value], point: _Point) -> State:
        return tuple([part for value in values for part in parts_of(self.at(value, point))])

    def check(self, value: Value, point: _Point) -> Number:
        return Value("report", INT64, (*self.reals(value.operands, point), _frame("address", value.detail) + 8))

    def scatter(self, value: Value, point: _Point) -> Number:
        return self.at(value.operands[0], point)

    def scatters(self, store: Store) -> Iterator[Value]:
        access, value = store
        for point in self.points(value.axes):
            parts, (length, *rest) = parts_of(self.at(value, point)), self.reals(value.operands[1:], point)
            indices, owned, first = tuple(rest), constant(True, BOOL), self.shift(access, point) * len(parts)
            if self.schedule.sharing is RANGES:
                span = (length - 1) / parameter("ranges") + 1
                owned = (indices[0] - CHUNK * span).bits_as(UINT64) < span.bits_as(UINT64)
            shifts, indexed = range(first, first + len(parts)), _axes(indices) | self.kernel.ordered
            note = self.note(value, value.detail.name, [number_of(parts)] * 3) if value in self.sites else None
            layout = self.layout(access, len(parts), shifts, indexed=indexed)._replace(
                combination=(value.detail, value.dtype), note=note
            )
            result = self.memory(
                "scatter", access, point, layout, storage_dtype(value.dtype), owned, *parts, indices=indices
            )
            result.axes |= self.kernel.outer & self.looped
            yield result

    def scan(self, value: Value, point: _Point) -> Number:
        name, along = value.detail
        element = self.element(value, point)
        monoid = Monoid(name, element[0].dtype, len(element))
        if along & self.looped:
            axes = _axes(element) | (self.kernel.outer | along) & self.looped
            is_in_order = self.schedule.sharing is WHOLE and not along & self.schedule.vectorised
            monoid = monoid if is_in_order else monoid.regrouped()
            running = Value("scan", BOOL, monoid.enter(element), Pass(monoid, along), axes)
            return number_of(monoid.leave(fields(running)))
        before = tuple([(axis, i - (along >> axis & 1)) for axis, i in point])
        return number_of(
            element if min(i for _, i in before) < 0 else monoid.merge(parts_of(self.at(value, before)), element)
        )

    def top(self, value: Value, point: _Point) -> Number:
        ranks = self.kernel.rank - 1
        operands = (*self.reals(value.operands, point), parameter("extent", ranks))
        pairs = Value("field", INT64, (reduce(Pass(None, value.detail.axes, ranks=True), operands),), 0)
        return Value("load", INT64, (pairs + index(ranks) * PAIR_BYTES, constant(0, INT64)), Address((1,), None, None))

    def store(self, store: Store) -> Iterator[Value]:
        """One store for all the elements at fixed distances from an address, so that they can be interleaved."""
        access, dtype = store.access, store.value.dtype
        count = 1 + (dtype.kind == "c")
        together: dict[_Point, dict[int, Value]] = {}
        for point in self.points(self.kernel.accesses[access].axes):
            apart = tuple([pair for pair in point if self.schedule.strides[access][pair[0]] is None])
            for shift, part in enumerate(parts_of(self.at(store.value, point)), self.shift(access, point) * count):
                together.setdefault(apart, {})[shift] = self.encoded(part, dtype)
        for point, parts in together.items():
            is_largest = self.kernel.accesses[access].axes == self.kernel.outer | self.kernel.inner
            layout = self.layout(access, count, sorted(parts))._replace(
                bypasses=self.target.gains_from_bypass and is_largest
            )
            yield self.memory("store", access, point, layout, storage_dtype(dtype), *[parts[s] for s in layout.shifts])

    def decoded(self, bits: Value, dtype: DType) -> Value:
        if dtype is FLOAT16 and self.target.converts_halves:
            return Value("from half", FLOAT32, (bits,))
        return from_storage(bits, dtype)

    def encoded(self, part: Value, dtype: DType) -> Value:
        if (part, dtype) in self.undecoded:
            return self.undecoded[part, dtype]
        if dtype is FLOAT16 and self.target.converts_halves:
            return Value("to half", UINT16, (part,))
        return to_storage(part, dtype)

    def position(self, value: Value, point: _Point) -> Number:
        axis = self.vector_axis(value.detail)
        start = self.position_start(value.detail, point, axis)
        return start if axis is None else start + index(axis) * self.stride(value.detail, axis)

    def apply(self, value: Value, point: _Point) -> Number:
        operands, given = [self.at(operand, point) for operand in value.operands], [x.dtype for x in value.operands]
        if value.dtype is FLOAT16 and self.target.converts_halves and not value.detail.exact:
            bits = self.encoded(value.detail.expand(operands, given, FLOAT16, rounds=False), FLOAT16)
            self.undecoded[(rounded := self.decoded(bits, FLOAT16)), FLOAT16] = bits
            return rounded
        result: Number = value.detail.expand(operands, given, value.dtype)
        return result

    def choose(self, value: Value, point: _Point) -> Number:
        position, below, above = value.operands
        axis = self.vector_axis(position.detail)
        start = self.position_start(position.detail, point, axis)
        if axis is not None:
            condition = Value("seam", BOOL, (start, self.stride(position.detail, axis)), axis, start.axes | 1 << axis)
        elif start.op == "constant":
            return self.at(below if start.detail < 0 else above, point)
        else:
            condition = start < 0
        sides = zip(parts_of(self.at(below, point)), parts_of(self.at(above, point)), strict=True)
        parts = [Value("choose", a.dtype, (condition, a, b), value.detail) for a, b in sides]
        if is_half(value.dtype):
            bits = [self.encoded(side, value.dtype) for side in parts[0].operands[1:]]
            self.undecoded[parts[0], value.dtype] = Value("choose", bits[0].dtype, (condition, *bits), value.detail)
        return number_of(parts)

    def reduce(self, value: Value, point: _Point) -> Number:
        name, axes = value.detail
        points = [(*point, *within) for within in self.points(axes)]
        states = [self.element(value, each) for each in points]
        monoid = Monoid(name, states[0][0].dtype, len(states[0]))
        if not axes & self.looped:
            if not monoid.finds_position:
                return number_of(monoid.fold(states))
            # Merged axes keep their order, so counting the points gives the position.
            return monoid.fold([(*s, constant(i, monoid.step_dtype)) for i, s in enumerate(states)])[-1].to(INT64)
        if monoid.finds_position:
            access, last = value.operands[1].detail, [axis for axis in self.schedule.loops if axes >> axis & 1][-1]
            starts = [self.position_start(access, each, last) for each in points]
            states = [(*state, start, self.stride(access, last)) for state, start in zip(states, starts, strict=True)]
        monoid = monoid.regrouped()
        totals = [fields(reduce(Pass(monoid, axes & self.looped), monoid.enter(state))) for state in states]
        result = functools.reduce(monoid.merge, totals)
        return result[-1] if monoid.finds_position else number_of(monoid.leave(result))


def _may_spoil(scatter: Value, addend: Number) -> Value:
    """Whether an addend could make a scatter's target overflow. One below half the largest last digit cannot.

    Testing each target instead would cost as much as the scatter.
    """
    parts = parts_of(addend)
    if scatter.detail.name != "add" or is_half(scatter.dtype):
        return constant(True, BOOL)
    layout = format_of(parts[0])
    return faults.either([abs(part) >= 2.0 ** (layout.bias - layout.fraction_bits - 1) for part in parts])


def _axes(values: State) -> int:
    return functools.reduce(operator.or_, [value.axes for value in values], 0)


def _frame(name: str, access: int) -> Value:
    return Value("frame", INT64, (parameter(name, access),))


def rewrite(
    roots: Sequence[Value], change: Callable[[Value], Value] = lambda value: value, known: Container[Value] = ()
) -> list[Value]:
    """Rebuild the values from the bottom up through `change`, with equal ones shared. Known ones stay as they are."""
    shared: dict[Hashable, Value] = {}
    results: dict[Value, Value] = {}
    for value in in_order(roots, known=known):
        operands = tuple([results.get(operand, operand) for operand in value.operands])
        # Python equates the two zeros.
        key = (value.op, value.dtype, operands, repr(value.detail) if value.op == "constant" else value.detail)
        if key not in shared:
            rebuilt = Value(value.op, value.dtype, operands, value.detail)
            rebuilt.axes = (rebuilt.axes | value.axes) & ~(value.detail.axes if value.op == "reduce" else 0)
            shared[key] = change(rebuilt)
        results[value] = shared[key]
    return [results[root] for root in roots]


def lower(kernel: Kernel, schedule: Schedule, target: Target, watch: Watch | None) -> Phase:
    looped = sum([1 << axis for axis in schedule.loops])
    roots = rewrite(Lowering(kernel, schedule, target, watch).run())
    return Phase(roots, schedule.loops, kernel.outer & looped, schedule.vectorised, sharing=schedule.sharing)

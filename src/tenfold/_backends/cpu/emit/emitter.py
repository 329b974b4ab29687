"""Emitting lowered values, each in the outermost loop that binds its axes. No optimiser will move them afterwards.

A vectorised loop has a main part, several registers wide, and a tail that is masked where it can be and else scalar.
No axis is ever empty.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from tenfold._backends.cpu.emit import memory, seams
from tenfold._backends.cpu.emit.function import Function, Register, literal
from tenfold._backends.cpu.emit.instructions import any_lane, convert, primitive
from tenfold._backends.cpu.emit.memory import Lanes
from tenfold._backends.cpu.lowering import Address, Phase, parameter
from tenfold._backends.cpu.target import Target
from tenfold._base.dtypes import BOOL, INT32, INT64, DType
from tenfold._kernels.values import Value, eager_operands, in_order

Carried: TypeAlias = list[Register]  # the values that a loop passes from one iteration to the next

# With this many primitives a mask on every iteration costs nothing measurable, and saves compiling a tail.
_LEAST_ALWAYS_MASKED = 24
_MOST_LANES = 64  # a mask fits a word


class Span(NamedTuple):
    """Iterations `start, start + lanes, ...` below `stop`. If masked, the last may reach past `stop`."""

    start: Register
    stop: Register
    lanes: int = 1
    masked: bool = False
    may_be_empty: bool = False


class Widths(NamedTuple):
    """The lanes of a vectorised axis: in its main loop, in one register, and in its tail."""

    main: int
    register: int
    tail: int  # 0 if the main part is masked instead


class ErrorTests(Protocol):
    """What an emitter asks of `notes.Notes`, which itself emits through it."""

    is_precise: bool
    trusts_heirs: bool

    def add(self, pending: list[Value], value: Value) -> None: ...
    def test(self, pending: Sequence[Value], is_active: Value | None = None) -> None: ...
    def flag(self, flag: int, condition: Register) -> None: ...
    def read(self, flag: int) -> Register: ...
    def publish(self) -> None: ...


class Emitter:
    """Emits one phase's values and loops into an LLVM function."""

    most_lanes = _MOST_LANES  # in one step of a loop

    def __init__(
        self,
        phase: Phase,
        target: Target,
        run_passes: Callable[[Emitter, list[list[Value]]], None],
        effects: Mapping[str, Callable[[Emitter, Value], Register]],
    ) -> None:
        self.phase = phase
        self.target = target
        self.run_passes = run_passes
        self.effects = effects
        self.function = Function()
        self.parameters: dict[tuple[Any, ...], int] = {}  # the index of each named argument
        self.supplied: dict[str, Register] = {}  # by op, the values that the caller provides
        self.bounds: dict[int, tuple[Register, Register]] = {}  # the start and stop of each axis of the task's box
        self.states: dict[Value, list[Register]] = {}  # the parts of each reduction's or scan's state
        self.reloads: dict[Value, Value] = {}  # costly values that an earlier pass left in scratch memory
        self.row_bytes = 0  # scratch memory for each element of a row
        # These are restored when a loop or branch ends.
        self.known: dict[Value, Register] = {}
        self.counters: dict[int, Register] = {}
        self.lanes: Lanes | None = None
        self.tables: dict[tuple[Value, ...], Register] = {}  # see `seams`
        self.notes: ErrorTests | None = None  # set before anything is emitted, if the kernel is watched

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        saved = self.known, self.counters, self.lanes, self.tables
        self.known, self.counters = dict(self.known), dict(self.counters)
        yield
        self.known, self.counters, self.lanes, self.tables = saved

    def given(self, register: Register) -> Value:
        """A register as a value, so that IR can be written on top of it."""
        value = Value("given", register.dtype)
        self.known[value] = register
        return value

    def compute(self, values: Sequence[Value]) -> list[Register]:
        self.advance(values)
        return [self.known[value] for value in values]

    def argument(self, *name: Hashable) -> Register:
        return self.compute([parameter(*name)])[0]

    def advance(self, roots: Sequence[Value]) -> None:
        """Emit whatever the roots need that varies along no axis but those of the open loops."""
        unbound = ~sum([1 << axis for axis in self.counters])
        needed = in_order(roots, eager_operands, self.known)
        # Work inside a branch may be done early too, unless it could fault or is slow.
        lazy = [operand for value in needed if value.op in ("choose", "rarely") for operand in value.operands]
        ready = {value for value in needed if not value.axes & unbound}
        if lazy and any(value.axes & unbound for value in roots):
            needed = in_order(roots, known=self.known)
            for value in needed:
                harmless = value.op not in _CONDITIONAL or (value.op == "load" and value.detail.readable)
                harmless |= value.op == "note" and not value.axes  # with axes, it might meet no real element
                if harmless and not value.axes & unbound and all(x in ready or x in self.known for x in value.operands):
                    ready.add(value)
        # Passes that do not depend on one another share a loop.
        depths: dict[Value, int] = {}
        stages: dict[int, list[Value]] = {}
        passes: dict[int, dict[int, list[Value]]] = {}
        for value in needed:
            depth = max([depths.get(operand, 0) for operand in value.operands], default=0)
            if value in ready and value.op == "reduce":
                depth += 1
                passes.setdefault(depth, {}).setdefault(value.detail.axes, []).append(value)
            elif value in ready and value.op not in _WRITES:
                stages.setdefault(depth, []).append(value)
            depths[value] = depth
        untested: list[Value] = []
        for depth in range(max(depths.values(), default=0) + 1):
            for axes, group in passes.get(depth, {}).items():
                later = [each[axes] for level, each in passes.items() if level > depth and axes in each]
                self.run_passes(self, [group, *later])
            records = _records(stages.get(depth, ()), self.lanes)
            for value in stages.get(depth, ()):
                if value in records and value not in self.known:
                    self.load_record(records[value])
                elif value not in self.known:
                    self.known[value] = self.emit(value)
                    if self.notes and value.op == "note" and value.detail:
                        self.notes.add(untested, value)
        if self.notes and untested:
            self.notes.test(untested)
        # Stores come last, since an output may be in the memory of an input.
        for value in needed:
            if value in ready and value.op == "store":
                self.known[value] = self.store(value)
            elif value in ready and value.op in _WRITES:
                self.known[value] = self.emit(value)

    def emit(self, value: Value) -> Register:
        function, op = self.function, value.op
        if op in ("choose", "rarely"):
            return self.branch(value)
        if op in self.effects:
            return self.effects[op](self, value)
        operands = [self.known[operand] for operand in value.operands]
        if op == "flag" and self.notes:
            for flag in value.detail:
                self.notes.flag(flag, operands[0])
        if op in _TESTS:
            return operands[0]
        if op == "bound":
            return self.bounds[value.detail[0]][int(value.detail[1])]
        if op == "load":
            if value.detail.of_gathered_row and self.lanes and self.lanes.width > 1 and not self.lanes.mask:
                extent = self.word("%arguments", self.parameter_number("extent", self.lanes.axis))
                memory.prefetch_next(function, operands[0], value.dtype, self.lanes, extent)
            return memory.load(function, operands[0], operands[1], value.detail, value.dtype, self.lanes)
        if op == "parameter":
            return self.word("%arguments", self.parameter_number(*value.detail))
        if op == "frame":
            return self.word("%frame", operands[0])
        if op == "index":
            return (
                self.lane_indices() if self.lanes and self.lanes.axis == value.detail else self.counters[value.detail]
            )
        if op == "field":
            return self.states[value.operands[0]][int(value.detail)]
        return self.supplied[op] if op in self.supplied else primitive(function, value, operands)

    def load_record(self, loads: list[Value]) -> None:
        first = loads[0]
        address, step = [self.known[operand] for operand in first.operands]
        addressing = first.detail._replace(shifts=tuple([each.detail.shifts[0] for each in loads]))
        vectors = memory.load_records(self.function, address, step, addressing, first.dtype, self.lanes)
        self.known.update(zip(loads, vectors, strict=True))

    def store(self, value: Value) -> Register:
        addressing, lanes = value.detail, self.lanes
        address, step, *parts = [self.known[operand] for operand in value.operands]
        whole_lines = lanes and lanes.width * value.dtype.itemsize >= 64
        if addressing.bypasses and lanes and whole_lines and (addressing.step, addressing.shifts) == (1, (0,)):
            memory.store_or_bypass(self.function, address, addressing, parts[0], lanes, self.argument("fits cache"))
        else:
            memory.store(self.function, address, step, addressing, parts, lanes)
        return address

    def parameter_number(self, *name: Hashable) -> Register:
        return literal(self.parameters.setdefault(name, len(self.parameters)))

    def word(self, array: str, index: Register) -> Register:
        pointer = self.function.name(f"getelementptr i64, ptr {array}, {index}")
        return self.function.let(f"load i64, ptr {pointer}", INT64)

    def lane_indices(self) -> Register:
        assert self.lanes is not None
        return self.plus_lane_numbers(self.lanes.first, self.lanes.width)

    def plus_lane_numbers(self, first: Register, count: int) -> Register:
        if count == 1:
            return first
        return self.function.let(
            f"add {self.function.widen(first, count)}, {lane_numbers(INT64, count).name}", INT64, count
        )

    def branch(self, value: Value) -> Register:
        function, condition = self.function, self.known[value.operands[0]]
        count = self.lanes.width if self.lanes and value.axes >> self.lanes.axis & 1 else 1
        if value.op == "rarely":  # a reduction's state has lanes but no axes
            count = max(count, condition.lanes, self.known[value.operands[1]].lanes)

        def side(result: Value) -> Callable[[], Carried]:
            def emit() -> Carried:
                with self.scope():
                    return [function.widen(self.compute([result])[0], count)]

            return emit

        if value.op == "choose" and condition.name in ("true", "false"):
            return side(value.operands[1 + (condition.name == "false")])()[0]
        if value.op == "choose":
            return function.branch(condition, side(value.operands[1]), side(value.operands[2]))[0]
        _, fast, slow = value.operands
        patched = Value("select", value.dtype, (value.operands[0], slow, fast))
        return function.branch(any_lane(function, condition), side(patched), side(fast), unlikely=True)[0]

    def range_of(self, axis: int) -> tuple[Register, Register]:
        return self.bounds.get(axis) or (literal(0), self.argument("extent", axis))

    def widths(self, axis: int, roots: Sequence[Value]) -> Widths:
        """Lanes for a vectorised axis, from what most of the work along it is done in."""
        usual = in_order(roots, lambda value: value.operands[: 2 if value.op == "rarely" else None], self.known)
        varying = [value for value in usual if value.axes >> axis & 1 and value.op not in _TESTS]
        sizes = Counter([v.dtype.itemsize for v in varying if v.dtype is not BOOL and v.op not in ("field", "store")])
        sizes = sizes or Counter([value.dtype.itemsize for value in varying] or [8])
        # A type that much of the work uses sets the width, since wider lanes would spill it.
        size = max([each for each, times in sizes.items() if 4 * times >= sizes.total()])
        register = self.target.vector_bytes // size
        accesses = [value for value in varying if isinstance(value.detail, Address) and value.detail.axis == axis]
        narrowest = self.target.narrowest_masked or 16
        # An access that is hoisted out of the busiest loop is made so seldom that it may go lane by lane.
        busiest = max([value.axes.bit_count() for value in varying], default=0)
        uneven = [value for value in accesses if value.detail.step != 1 and value.axes.bit_count() == busiest]
        masks = all(value.dtype.itemsize >= narrowest for value in accesses if value.detail.step == 1)
        masks &= all(value.detail.indexed for value in uneven) and narrowest < 16
        chains = sum([value.op == "reduce" for value in {*roots, *varying}])
        gathers = any(value.detail.step != -1 for value in uneven)
        # More registers hide the latency of a chain of dependent steps, but compile more slowly.
        copies = 1 if gathers or len(varying) > 250 or (not masks and size < 4) else 2
        copies *= 2 if copies == 2 and masks and chains and len(varying) + 4 * chains <= 20 else 1
        is_slow = any(value.op in ("divide", "sqrt") and value.axes.bit_count() == busiest > 1 for value in varying)
        copies *= 2 if copies == 2 and is_slow and chains and len(varying) <= 100 and narrowest == 1 else 1
        copies = min(copies, max(self.most_lanes // register, 1))
        scatters = any(value.op == "scatter" and value.detail.indexed for value in accesses)
        if masks and narrowest == 1 and not scatters and len(varying) >= _LEAST_ALWAYS_MASKED:
            return Widths(register * copies, register, 0)
        return Widths(register * copies, register, register if masks else 1)

    def spans(
        self, axis: int, roots: Sequence[Value], carried: Carried, run: Callable[[Span, Carried], Carried]
    ) -> Carried:
        """Cover an axis with spans, in order, and pass `carried` through `run` for each."""
        function = self.function
        if not self.phase.vectorised >> axis & 1:
            return run(Span(*self.range_of(axis)), carried)
        widths = self.widths(axis, roots)

        def cover(start: Register, stop: Register, carried: Carried, is_edge: bool = False) -> Carried:
            if is_edge and widths.tail != 1:
                return run(Span(start, stop, widths.register, masked=True), carried)
            if not widths.tail:
                return run(Span(start, stop, widths.main, masked=True), carried)
            middle = function.integer(
                "add", start, function.integer("and", function.integer("sub", stop, start), -widths.main)
            )
            carried = run(Span(start, middle, widths.main, may_be_empty=True), carried)
            return run(Span(middle, stop, widths.tail, widths.tail > 1, may_be_empty=True), carried)

        return seams.in_segments(self, axis, roots, carried, cover)

    def iterate(self, axis: int, span: Span, carried: Carried, body: Callable[[Carried], Carried]) -> Carried:
        function = self.function

        def iteration(counter: Register, carried: Carried) -> Carried:
            with self.scope():
                self.counters[axis] = counter
                if self.phase.vectorised >> axis & 1:
                    mask = self.mask(counter, span) if span.masked else None
                    self.lanes = Lanes(axis, counter, span.lanes, mask)
                return body(carried)

        return function.loop(span.start, span.stop, span.lanes, carried, iteration, span.may_be_empty)

    def mask(self, first: Register, span: Span) -> Register:
        """Which lanes are below the end of the span."""
        function, count = self.function, span.lanes
        left = function.integer("smin", function.integer("sub", span.stop, first), count)
        if self.target.narrowest_masked != 1:
            limit = function.widen(convert(function, left, INT32), count)
            return function.let(f"icmp slt {lane_numbers(INT32, count)}, {limit.name}", BOOL, count)
        bits = function.integer("lshr", literal(-1), function.integer("sub", literal(64), left)).name
        bits = bits if count == 64 else function.name(f"trunc i64 {bits} to i{count}")
        return function.let(f"bitcast i{count} {bits} to <{count} x i1>", BOOL, count)

    def nest(
        self, axes: Sequence[int], roots: Sequence[Value], carried: Carried, body: Callable[[Carried], Carried]
    ) -> Carried:
        """Loop over the axes around `body`, hoisting what the roots need to each level."""
        self.advance(roots)
        if not axes:
            return body(carried)
        if len(axes) > 1 and self.phase.vectorised >> axes[-1] & 1:
            seams.hoist(self, axes[-1], roots)

        def run(span: Span, carried: Carried) -> Carried:
            return self.iterate(axes[0], span, carried, lambda inside: self.nest(axes[1:], roots, inside, body))

        return self.spans(axes[0], roots, carried, run)

    def loops_of(self, axes: int) -> list[int]:
        return [axis for axis in self.phase.loops if axes >> axis & 1]


_WRITES = frozenset({"store", "scatter", "atomic add"})
_TESTS = frozenset({"note", "flag"})
_CONDITIONAL = _WRITES | _TESTS | {"load", "reduce", "scan", "report", "call", "choose", "rarely", "seam", "stage"}


def _records(values: Sequence[Value], lanes: Lanes | None) -> dict[Value, list[Value]]:
    """For each load that is best made along with those of its neighbours in memory, all of them in order."""
    by_address: dict[Hashable, dict[int, Value]] = {}
    for value in values if lanes and lanes.width > 1 else ():
        if value.op == "load" and value.detail.axis is not None and value.detail.step not in (1, -1):
            by_address.setdefault((value.operands, value.dtype, value.detail.step), {})[value.detail.shifts[0]] = value
    found = {}
    for loads in by_address.values():
        for _, run in itertools.groupby(enumerate(sorted(loads)), lambda pair: pair[1] - pair[0]):
            record = [loads[shift] for _, shift in run]
            if len(record) == record[0].detail.step or memory.is_by_lane(record[0].detail, lanes):
                found.update(dict.fromkeys(record, record))
    return found


def lane_numbers(dtype: DType, count: int) -> Register:
    element = f"i{8 * dtype.itemsize}"
    return Register(f"<{', '.join([f'{element} {lane}' for lane in range(count)])}>", dtype, count)

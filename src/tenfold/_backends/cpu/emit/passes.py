"""Emitting reductions, scans and stores that share a loop.

The innermost axis is taken in blocks. Within a block each lane keeps a cheap state: a plain sum, or a best value with a
narrow count of steps. After each block that state joins an exact one: a compensated sum, or a 64-bit position.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from tenfold._backends.cpu.emit import scans
from tenfold._backends.cpu.emit.emitter import Carried, Emitter, Span, lane_numbers
from tenfold._backends.cpu.emit.function import Register
from tenfold._backends.cpu.emit.instructions import convert
from tenfold._backends.cpu.emit.splitting import SCRATCH
from tenfold._backends.cpu.lowering import Address, parameter
from tenfold._base.dtypes import BOOL, INT32, INT64
from tenfold._kernels.monoids import Monoid, State, add_compensated, corrected
from tenfold._kernels.values import Value, constant, in_order, select

SUM_BLOCK = 16  # the longest run of plain additions in NumPy's pairwise sum
_RELOADED_COST = 10  # primitives; a row that fits in cache is stored and loaded for about this much
_COSTS = {"divide": 5, "sqrt": 5, "note": 0}


class _Accumulator:
    """One reduction's two states, as tuples of values: the cheap one of a block, and the exact total."""

    def __init__(self, value: Value, compensated: bool) -> None:
        self.value = value
        self.monoid: Monoid = value.detail.monoid
        self.counts_steps = self.monoid.finds_position and not value.detail.of_states
        self.compensated = compensated and self.monoid.rounds
        self.element = value.operands[: self.monoid.parts] if self.counts_steps else value.operands

    @property
    def longest_block(self) -> int | None:
        if self.counts_steps:
            return 1 << min(8 * self.monoid.step_dtype.itemsize, 30)
        return SUM_BLOCK if self.compensated else None

    def new_block(self) -> State:
        identity = self.monoid.identity()
        return (*identity[:-1], constant(0, self.monoid.step_dtype)) if self.counts_steps else identity

    def new_total(self) -> State:
        return self.monoid.identity() * (2 if self.compensated else 1)

    def step(self, block: State, active: Value | None, count: Callable[[Monoid], Value]) -> State:
        element = self.element
        if active is not None:
            element = tuple([select(active, a, b) for a, b in zip(element, self.monoid.identity(), strict=False)])
        if self.counts_steps:
            return self.monoid.append(block, (*element, count(self.monoid)))
        return self.monoid.merge(block, element)

    def close(self, block: State, first: Value, lanes: int) -> State:
        if not self.counts_steps:
            return block
        start, step = self.value.operands[-2:]
        return (*block[:-1], start + (first + block[-1].to(INT64) * lanes) * step)

    def absorb(self, total: State, block: State) -> State:
        if not self.compensated:
            return self.monoid.merge(total, block)
        pairs = list(map(add_compensated, total[: len(block)], total[len(block) :], block))
        return (*[pair[0] for pair in pairs], *[pair[1] for pair in pairs])

    def result(self, total: State) -> State:
        return tuple(map(corrected, total, total[len(total) // 2 :])) if self.compensated else total


class _Pass:
    """Emits one loop nest for a group of reductions and stores over the same axes."""

    def __init__(self, emitter: Emitter, group: Sequence[Value], saves: Sequence[Value]) -> None:
        self.emitter = emitter
        self.axes = emitter.loops_of(group[0].detail.axes)
        self.axis = self.axes[-1]
        self.vectorised = bool(emitter.phase.vectorised >> self.axis & 1)
        in_steps = emitter.phase.in_steps and group[0].detail.axes == emitter.phase.chunked
        self.accumulators = [_Accumulator(value, not in_steps) for value in group if value.detail.monoid]
        self.stores = [*saves, *[store for value in group if not value.detail.monoid for store in value.operands]]
        self.roots = [*self.stores, *[operand for each in self.accumulators for operand in each.value.operands]]
        self.sized_by = [*group, *saves]

        def within(value: Value) -> tuple[Value, ...]:
            return () if value in emitter.reloads or value.op == "reduce" else value.operands

        needed = in_order(self.roots, within, emitter.known)
        self.scans = [value for value in needed if value.op == "scan" and value.detail.axes >> self.axis & 1]
        self.scanned = [part for scan in self.scans for part in scan.detail.monoid.scan_identity()]
        if self.vectorised:
            self.lanes = emitter.widths(self.axis, self.sized_by).register
        else:
            self.lanes = emitter.lanes.width if emitter.lanes else 1

    def registers(self, states: Sequence[State], lanes: int, stores: Sequence[Value] = ()) -> Carried:
        values = [part for state in states for part in state]
        return [self.emitter.function.widen(r, lanes) for r in self.emitter.compute([*values, *stores])[: len(values)]]

    def states(self, registers: Carried, like: Callable[[_Accumulator], State]) -> Iterator[tuple[_Accumulator, State]]:
        """Each accumulator's state, from what a loop carries. The scans' states come first there."""
        values = map(self.emitter.given, registers[len(self.scanned) :])
        return ((each, tuple([next(values) for _ in like(each)])) for each in self.accumulators)

    def narrowed(self, monoid: Monoid, state: State, lanes: int, wanted: int) -> State:
        """Merge a state's upper half into its lower until it has the lanes wanted."""
        emitter = self.emitter
        while lanes > wanted:
            registers, lanes = self.registers([state], lanes), lanes // 2
            low, high = (
                tuple(
                    [emitter.given(emitter.function.shuffle(r, None, range(start, start + lanes))) for r in registers]
                )
                for start in (0, lanes)
            )
            state = monoid.merge(low, high)
        return state

    def emit(self) -> None:
        emitter = self.emitter
        totals = self.registers([tuple(self.scanned)], 1 if self.vectorised else self.lanes)
        totals += self.registers([each.new_total() for each in self.accumulators], self.lanes)
        totals = emitter.nest(
            self.axes[:-1],
            self.roots,
            totals,
            lambda inside: emitter.spans(self.axis, self.sized_by, inside, self.span),
        )
        for each, total in self.states(totals, _Accumulator.new_total):
            state, lanes = each.result(total), 1 if self.vectorised else self.lanes
            emitter.states[each.value] = self.registers([self.narrowed(each.monoid, state, self.lanes, lanes)], lanes)

    def span(self, span: Span, totals: Carried) -> Carried:
        function = self.emitter.function
        steps = min([each.longest_block for each in self.accumulators if each.longest_block], default=None)
        if self.accumulators and span.may_be_empty and (span.masked or span.lanes == 1):
            # Most rows have no tail, and then its merges would be wasted.
            some = function.integer("slt", span.start, span.stop)
            return function.branch(some, lambda: self.block(span._replace(may_be_empty=False), totals), lambda: totals)
        if steps is None:
            return self.block(span, totals)

        def block(start: Register, totals: Carried) -> Carried:
            stop = function.integer("smin", function.integer("add", start, steps * span.lanes), span.stop)
            return self.block(span._replace(start=start, stop=stop, may_be_empty=False), totals)

        return function.loop(span.start, span.stop, steps * span.lanes, totals, block, span.may_be_empty)

    def block(self, span: Span, totals: Carried) -> Carried:
        emitter, function = self.emitter, self.emitter.function
        lanes = span.lanes if self.vectorised else self.lanes

        def count(monoid: Monoid) -> Value:
            distance = function.integer("sub", emitter.counters[self.axis], span.start)
            steps = function.integer("lshr", distance, span.lanes.bit_length() - 1)
            return emitter.given(convert(function, steps, monoid.step_dtype))

        def step(blocks: Carried) -> Carried:
            for value, reload in emitter.reloads.items():
                if value in needed:
                    emitter.known[value] = emitter.compute([reload])[0]
            scanned = scans.advance(emitter, self.scans, blocks)
            active = emitter.given(emitter.lanes.mask) if span.masked and emitter.lanes and emitter.lanes.mask else None
            states = [each.step(state, active, count) for each, state in self.states(blocks, _Accumulator.new_block)]
            return scanned + self.registers(states, lanes, self.stores)

        needed = set(in_order(self.roots, lambda v: () if v in emitter.reloads else v.operands, emitter.known))
        with emitter.scope():
            blocks = self.registers([each.new_block() for each in self.accumulators], lanes)
            blocks = emitter.iterate(self.axis, span, totals[: len(self.scanned)] + blocks, step)
            counted = any(each.counts_steps for each in self.accumulators)
            first = emitter.given(emitter.plus_lane_numbers(span.start, span.lanes if counted else 1))
            results = []
            for (each, state), (_, total) in zip(
                self.states(blocks, _Accumulator.new_block), self.states(totals, _Accumulator.new_total), strict=True
            ):
                state = self.narrowed(each.monoid, each.close(state, first, span.lanes), lanes, self.lanes)
                if lanes < self.lanes:
                    lowest = emitter.given(lane_numbers(INT32, self.lanes)).equals(0)
                    state = tuple([select(lowest, a, b) for a, b in zip(state, each.monoid.identity(), strict=True)])
                results.append(each.absorb(total, state))
            return blocks[: len(self.scanned)] + self.registers(results, self.lanes)


def _worth_saving(emitter: Emitter, group: Sequence[Value], later: Sequence[Sequence[Value]], axis: int) -> list[Value]:
    """Costly values of this pass that a later pass over the same row would compute again."""

    def along_row(value: Value) -> tuple[Value, ...]:
        eager = value.operands[: {"choose": 1, "rarely": 2}.get(value.op)]
        return () if value in emitter.reloads else tuple([x for x in eager if x.axes >> axis & 1])

    here = set(in_order(group, along_row)) - set(group)
    wanted = in_order([value for each in later for value in each], lambda v: () if v in here else along_row(v))
    return [
        value
        for value in wanted
        if value in here
        and value.dtype is not BOOL
        and sum([_COSTS.get(x.op, 1) for x in in_order([value], along_row)]) >= _RELOADED_COST
    ]


def run_passes(emitter: Emitter, groups: list[list[Value]]) -> None:
    """Emit the first group of reductions, saving costly values for the later groups over the same axes."""
    group, *later = groups
    axes = emitter.loops_of(group[0].detail.axes)
    saves, reloads = [], {}
    if later and len(axes) == 1 and emitter.phase.vectorised >> axes[0] & 1:
        addressing, no_step = Address((0,), axes[0], 1), constant(0, INT64)
        for value in _worth_saving(emitter, group, later, axes[0]):
            address = emitter.given(emitter.compute([SCRATCH + parameter("row") * emitter.row_bytes])[0])
            emitter.row_bytes += value.dtype.itemsize
            saves.append(Value("store", value.dtype, (address, no_step, value), addressing))
            reloads[value] = Value("load", value.dtype, (address, no_step), addressing, value.axes)
    _Pass(emitter, group, saves).emit()
    emitter.reloads = {**emitter.reloads, **reloads} if later else {}

"""Emitting the tests for floating-point errors.

The notes of one iteration are tested together. A coarse kernel only keeps a tally of whether their values were finite.
A precise one takes a rare branch that finds the operations at fault. Flags stay on the task's stack until it ends, or
threads would fight over their cache line.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfold._backends.cpu.emit import suspicions
from tenfold._backends.cpu.emit.emitter import Carried, Emitter
from tenfold._backends.cpu.emit.function import Register, literal, suffix_of, type_of
from tenfold._backends.cpu.emit.instructions import any_lane, convert
from tenfold._backends.cpu.lowering import rewrite
from tenfold._base.dtypes import BOOL, INT32, INT64, UINT8
from tenfold._kernels import faults
from tenfold._kernels.kernel import SUSPECT, Watch
from tenfold._kernels.maths.floats import is_finite
from tenfold._kernels.values import Value, select

# Notes that are tested at once. Their values stay in registers until then: with 16, stencils were a quarter slower.
_MOST_TOGETHER = 10


class Notes:
    """Emits a watched kernel's tests, and keeps its flags. `lowering.Note` says what a note and its heir are."""

    def __init__(self, emitter: Emitter, watch: Watch) -> None:
        self.emitter, self.function, self.watch = emitter, emitter.function, watch
        self.is_precise = watch.is_precise
        self.trusts_heirs = True  # skip a note that has an heir, even one that is tested elsewhere in the kernel
        self.count = watch.flags if watch.is_precise else 1
        self.flags = self.function.stack(8 * self.count)
        self.function.store(self.function.widen(literal(0), self.count), self.flags)
        if watch.expects_nans or not watch.is_precise:
            # The suspect flag is any bit in either register. Keeping it in memory made scatters a fifth slower.
            self.function.tally = [self.function.widen(literal(0, INT32), emitter.target.vector_bytes // 4), literal(0)]

    def add(self, pending: list[Value], value: Value) -> None:
        pending.append(value)
        if self.is_precise and len(pending) == _MOST_TOGETHER:
            self.test(pending)
            pending.clear()

    def _mask_for(self, register: Register) -> Register | None:
        return self.emitter.lanes.mask if self.emitter.lanes and register.lanes > 1 else None

    def _in_active_lanes(self, condition: Register) -> Register:
        mask = self._mask_for(condition)
        return self.function.let(f"and {condition}, {mask.name}", BOOL, condition.lanes) if mask else condition

    def read(self, flag: int | Register) -> Register:
        return self.function.integer("ne", self.function.load(self._address(flag)), 0)

    def _address(self, flag: int | Register) -> Register:
        distance = 8 * flag if isinstance(flag, int) else self.function.integer("mul", flag, 8)
        return self.function.integer("add", self.flags, distance)

    def flag(self, flag: int, condition: Register) -> None:
        function, condition = self.function, self._in_active_lanes(condition)
        bits = function.lane_bits(condition) if condition.lanes > 1 else convert(function, condition, INT64)
        if flag == SUSPECT and function.tally:
            function.tally = [function.tally[0], function.integer("or", function.tally[1], bits)]
        else:
            address = self._address(flag)
            function.store(function.integer("or", function.load(address), bits), address)

    def _tally(self, total: Value) -> None:
        """OR `total - total`, which has no bit set if finite, into the tally. That is half the work of comparing."""
        emitter, function, (tally, word) = self.emitter, self.function, self.function.tally
        (residue,) = emitter.compute([difference := total - total])
        words = residue.lanes * residue.dtype.itemsize // 4
        if words < tally.lanes:
            self.flag(SUSPECT, emitter.compute([difference.differs(0)])[0])
            return
        if mask := self._mask_for(residue):
            (residue,) = emitter.compute([select(emitter.given(mask), difference, 0)])
        bits = function.let(f"bitcast {residue} to {type_of(INT32, words)}", INT32, words)
        for start in range(0, words, tally.lanes):
            piece = function.shuffle(bits, None, range(start, start + tally.lanes))
            tally = function.let(f"or {tally}, {piece.name}", INT32, tally.lanes)
        function.tally = [tally, word]

    def test(self, pending: Sequence[Value], is_active: Value | None = None) -> None:
        """Emit the tests for some "note" values, whose operands have been emitted."""
        emitter, function = self.emitter, self.function
        conditions = suspicions.on_integers(pending)
        if not function.tally or is_active is not None:
            conditions += [~is_finite(total) for total in suspicions.totals(pending, False)]
        else:
            for total in suspicions.totals(pending, self.trusts_heirs):
                self._tally(total)
            if self.is_precise:
                conditions += suspicions.despite_nans(pending)
                for value in [value for value in pending if value.detail.operation is None]:
                    _, (flag, has_nan) = suspicions.findings(value)
                    self.flag(flag, emitter.compute([has_nan])[0])
        if not conditions:
            return
        suspicion = faults.either(conditions)
        (is_suspect,) = emitter.compute([suspicion if is_active is None else suspicion & is_active])
        if not self.is_precise:
            self.flag(SUSPECT, is_suspect)
            return

        def examine() -> Carried:
            function.store(literal(1), self._address(SUSPECT))
            flags, found = zip(*[each for value in pending for each in suspicions.findings(value)], strict=True)
            with emitter.scope():
                for flag, condition in zip(flags, rewrite(found, known=emitter.known), strict=True):
                    self.flag(flag, emitter.compute([condition])[0])
            return []

        function.branch(any_lane(function, self._in_active_lanes(is_suspect)), examine, list, unlikely=True)

    def publish(self) -> None:
        """End a task by setting the launch's byte for each flag that is up."""
        function = self.function
        if function.tally:
            (tally, word), function.tally = function.tally, []
            bits = function.call(f"llvm.vector.reduce.or.{suffix_of(INT32, tally.lanes)}", INT32, 1, tally)
            word = function.integer("or", word, convert(function, bits, INT64))
            self.flag(SUSPECT, function.integer("ne", word, 0))

        def one(flag: Register, _: Carried) -> Carried:
            def write() -> Carried:
                report = self.emitter.word("%frame", self.emitter.argument("report"))
                function.store(literal(1, UINT8), function.integer("add", report, flag))
                return []

            with self.emitter.scope():
                return function.branch(self.read(flag), write, list, unlikely=True)

        if self.is_precise:
            function.loop(literal(0), literal(self.count), 1, [], one, may_be_empty=False)
        else:
            one(literal(SUSPECT), [])

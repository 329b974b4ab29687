"""Emitting a search for the k greatest keys of a row.

Vectors are compared with a threshold, and the few keys that reach it are offered to a list of (key, position) pairs in
the thread's scratch memory. The list is kept in order by insertion, or radix sorted when it fills. Both ways keep equal
keys in their order, and take linear time for a given k.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tenfold._backends.cpu.emit.emitter import Carried, Emitter, Span
from tenfold._backends.cpu.emit.function import Function, Register, literal
from tenfold._backends.cpu.emit.instructions import any_lane, convert
from tenfold._backends.cpu.emit.splitting import SCRATCH
from tenfold._backends.cpu.lowering import PAIR_BYTES, parameter
from tenfold._backends.cpu.sharing import RADIX
from tenfold._base.dtypes import INT64
from tenfold._kernels.values import Value

# The words of a list's state. A key below the threshold cannot win.
_COUNT, _THRESHOLD, _WANTED, _CAPACITY, _PAIRS, _SPARE = range(6)
_LEAST = -(2**63)
_STATE, _KEY, _POSITION = (Register(name, INT64) for name in ("%state", "%key", "%place"))
_OFFER = "@offer(i64 %state, i64 %key, i64 %place)"


class _List:
    """Emits code that works on the list of candidates, given the address of its state."""

    def __init__(self, function: Function, state: Register) -> None:
        self.function = function
        self.state = state

    def get(self, word: int) -> Register:
        return self.function.load(self.function.integer("add", self.state, 8 * word))

    def put(self, word: int, value: Register) -> None:
        self.function.store(value, self.function.integer("add", self.state, 8 * word))

    def at(self, base: Register, index: Register, size: int = PAIR_BYTES) -> Register:
        return self.function.integer("add", base, self.function.integer("mul", index, size))

    def when(self, condition: Register, action: Callable[[], object]) -> None:
        def side() -> Carried:
            action()
            return []

        self.function.branch(condition, side, list)

    def repeat(self, count: Register, action: Callable[[Register], object]) -> None:
        def body(index: Register, _: Carried) -> Carried:
            action(index)
            return []

        self.function.loop(literal(0), count, 1, [], body, may_be_empty=False)

    def move(self, source: Register, target: Register) -> None:
        self.function.store(self.function.load(source, lanes=2), target)

    def write_offer(self, address: Register) -> None:
        self.function.store(_KEY, address)
        self.function.store(_POSITION, self.function.integer("add", address, 8))

    def keep_wanted(self) -> None:
        """Cut the list to the pairs wanted, and raise the threshold. It must be in order, and have that many."""
        function, wanted = self.function, self.get(_WANTED)
        last = function.load(self.at(self.get(_PAIRS), function.integer("sub", wanted, 1)))
        self.put(_COUNT, wanted)
        self.put(_THRESHOLD, function.call("llvm.sadd.sat.i64", INT64, 1, last, literal(1)))

    def insert(self) -> None:
        """Insert the offered pair in order. The list has room for one pair more than is wanted."""
        function, count, pairs = self.function, self.get(_COUNT), self.get(_PAIRS)

        def shift(_: Register, carried: Carried) -> Carried:
            above = function.integer("sub", carried[0], PAIR_BYTES)

            def move() -> Carried:
                self.move(above, carried[0])
                return [convert(function, function.integer("eq", above, pairs), INT64), above]

            return function.branch(
                function.integer("slt", function.load(above), _KEY), move, lambda: [literal(1), *carried]
            )

        is_empty = convert(function, function.integer("eq", count, 0), INT64)
        self.write_offer(function.loop(is_empty, literal(1), None, [self.at(pairs, count)], shift)[0])
        self.put(_COUNT, count := function.integer("add", count, 1))
        self.when(function.integer("sge", count, self.get(_WANTED)), self.keep_wanted)

    def append(self) -> None:
        function, count = self.function, self.get(_COUNT)
        self.write_offer(self.at(self.get(_PAIRS), count))
        self.put(_COUNT, count := function.integer("add", count, 1))
        self.when(function.integer("eq", count, self.get(_CAPACITY)), self.call_sort)

    def call_sort(self) -> None:
        self.function.do(f"call void @sort({self.state})")

    def sort(self, key_bytes: int) -> None:
        """Radix sort the list, greatest first, with a stable pass for each byte in which the keys differ."""
        function, count, starts = self.function, self.get(_COUNT), self.function.stack(256 * 8)

        def by_byte(byte: Register) -> None:
            pairs, spare, shift = self.get(_PAIRS), self.get(_SPARE), function.integer("mul", byte, 8)

            def bucket(pair: Register) -> Register:
                reversed_key = function.integer("xor", function.load(pair), (1 << 8 * key_bytes - 1) - 1)
                return self.at(starts, function.integer("and", function.integer("lshr", reversed_key, shift), 255), 8)

            def advance(index: Register) -> Register:
                start = function.load(word := bucket(self.at(pairs, index)))
                function.store(function.integer("add", start, 1), word)
                return start

            def accumulate(digit: Register, carried: Carried) -> Carried:
                size = function.load(word := self.at(starts, digit, 8))
                function.store(carried[0], word)
                return [function.integer("add", carried[0], size)]

            def distribute() -> None:
                function.loop(literal(0), literal(256), 1, [literal(0)], accumulate, may_be_empty=False)
                self.repeat(count, lambda index: self.move(self.at(pairs, index), self.at(spare, advance(index))))
                self.put(_PAIRS, spare)
                self.put(_SPARE, pairs)

            self.repeat(
                literal(32), lambda row: function.store(function.widen(literal(0), 8), self.at(starts, row, 64))
            )
            self.repeat(count, advance)
            self.when(function.integer("ne", function.load(bucket(pairs)), count), distribute)

        self.repeat(literal(key_bytes), by_byte)
        self.keep_wanted()


def _define(emitter: Emitter, signature: str, write: Callable[[_List], None]) -> None:
    function = Function()
    write(_List(function, _STATE))
    emitter.function.declarations |= {function.text(signature, internal=True), *function.declarations}


def run_top(emitter: Emitter, value: Value) -> None:
    """Emit a ranking pass. Its one field is the address of the winners' pairs."""
    function, (axis,), (key, wanted) = emitter.function, emitter.loops_of(value.detail.axes), value.operands
    sorts, limits = emitter.phase.sharing is RADIX, np.iinfo(key.dtype)
    if sorts:
        _define(emitter, "@sort(i64 %state)", lambda pairs: pairs.sort(key.dtype.itemsize))
    _define(emitter, _OFFER, _List.append if sorts else _List.insert)
    emitter.row_bytes = (1 + sorts) * PAIR_BYTES
    pairs, capacity = _List(function, function.stack(6 * 8)), parameter("row")
    words = emitter.compute([wanted, capacity, SCRATCH, SCRATCH + capacity * PAIR_BYTES])
    for word, register in enumerate([literal(0), literal(_LEAST), *words]):
        pairs.put(word, register)

    def step(carried: Carried) -> Carried:
        assert emitter.lanes is not None
        first, count, mask = emitter.lanes.first, emitter.lanes.width, emitter.lanes.mask
        reaches = key >= emitter.given(carried[0])
        keys, reaching = emitter.compute([key, reaches & emitter.given(mask) if mask else reaches])
        keys, reaching = function.widen(keys, count), function.widen(reaching, count)

        def offer_all() -> Carried:
            spilled = function.stack(count * key.dtype.itemsize)
            function.store(keys, spilled)

            def offer(_: Register, left: Carried) -> Carried:
                lane = function.call("llvm.cttz.i64", INT64, 1, left[0], literal(True, reaching.dtype))
                wide = convert(function, function.load(pairs.at(spilled, lane, key.dtype.itemsize), key.dtype), INT64)
                call = f"call void @offer({pairs.state}, {wide}, {function.integer('add', first, lane)})"
                pairs.when(function.integer("sge", wide, pairs.get(_THRESHOLD)), lambda: function.do(call))
                rest = function.integer("and", left[0], function.integer("sub", left[0], 1))
                return [convert(function, function.integer("eq", rest, 0), INT64), rest]

            function.loop(literal(0), literal(1), None, [function.lane_bits(reaching)], offer, may_be_empty=False)
            clamped = function.integer("smin", function.integer("smax", pairs.get(_THRESHOLD), limits.min), limits.max)
            return [convert(function, clamped, key.dtype)]

        return function.branch(any_lane(function, reaching), offer_all, lambda: carried, unlikely=True)

    def run(span: Span, carried: Carried) -> Carried:
        return emitter.iterate(axis, span, carried, step)

    emitter.advance([key])
    emitter.spans(axis, [value, key], [literal(limits.min, key.dtype)], run)
    if sorts:
        pairs.call_sort()
    emitter.states[value] = [pairs.get(_PAIRS)]

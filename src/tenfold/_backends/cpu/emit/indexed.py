"""Emitting index checks, scatters and atomic additions."""

from __future__ import annotations

from collections.abc import Sequence

from tenfold._backends.cpu.emit import memory
from tenfold._backends.cpu.emit.emitter import Carried, Emitter, lane_numbers
from tenfold._backends.cpu.emit.function import Register, literal, suffix_of
from tenfold._backends.cpu.emit.instructions import any_lane
from tenfold._backends.cpu.emit.memory import Lanes
from tenfold._backends.cpu.lowering import Address, note_on
from tenfold._base.dtypes import INT64, UINT64
from tenfold._kernels.maths.storage import from_storage, to_storage
from tenfold._kernels.values import Value, number_of, parts_of, select

_LARGEST_ELEMENT = 16  # bytes


def _active(emitter: Emitter, value: Value, condition: Value) -> Value:
    lanes = emitter.lanes
    return condition & emitter.given(lanes.mask) if lanes and lanes.mask and value.axes >> lanes.axis & 1 else condition


def report(emitter: Emitter, value: Value) -> Register:
    """Count a negative index from the end. Write a bad one to its word, and go on with 0 so that no access strays."""
    function, (index, length, address) = emitter.function, value.operands
    wrapped = select(index < 0, index + length, index)
    is_unusual, bad = (each.bits_as(UINT64) >= length.bits_as(UINT64) for each in (index, wrapped))

    def write() -> Carried:
        with emitter.scope():
            word, target = emitter.compute([select(_active(emitter, value, bad), index, 0), address])
        if word.lanes > 1:
            word = function.call(f"llvm.vector.reduce.umax.{suffix_of(INT64, word.lanes)}", INT64, 1, word)
        function.store(word, target)
        return []

    def mend() -> Carried:
        with emitter.scope():
            counts, result = emitter.compute([_active(emitter, value, bad), select(bad, 0, wrapped)])
            function.branch(any_lane(function, counts), write, list, unlikely=True)
        return [result]

    (condition,), usual = emitter.compute([is_unusual]), emitter.known[index]
    usual = function.widen(usual, condition.lanes)
    return function.branch(any_lane(function, condition), mend, lambda: [usual], unlikely=True)[0]


def _combine(
    emitter: Emitter,
    value: Value,
    address: Register,
    addressing: Address,
    parts: Sequence[Register],
    lanes: Lanes | None,
    is_active: Value | None = None,
) -> None:
    """Store a scatter's value at one address, after combining it with what is there if it has an operation."""
    function, (operation, dtype) = emitter.function, value.detail.combination
    step, by_part = (
        emitter.known[value.operands[1]],
        [addressing._replace(shifts=(shift,)) for shift in addressing.shifts],
    )
    number = number_of(list(map(emitter.given, parts)))
    if operation is not None:
        loaded = [emitter.given(memory.load(function, address, step, each, value.dtype, lanes)) for each in by_part]
        operands = [number_of([from_storage(x, dtype) for x in loaded]), number]
        number = operation.expand(operands, [dtype] * 2, dtype)
        if value.detail.note and emitter.notes and emitter.notes.is_precise:
            tested = [part for each in (number, *operands) for part in parts_of(each)]
            emitter.advance(tested)
            emitter.notes.test(parts_of(note_on(number, value.detail.note, tested))[:1], is_active)
    results = emitter.compute([to_storage(part, dtype) for part in parts_of(number)])
    memory.store(function, address, step, addressing, results, lanes)


def scatter(emitter: Emitter, value: Value) -> Register:
    function, addressing, lanes = emitter.function, value.detail, emitter.lanes
    address, _, owned, *operands = value.operands
    parts = [emitter.known[operand] for operand in operands]
    if not addressing.indexed:

        def write() -> Carried:
            with emitter.scope():
                _combine(emitter, value, emitter.known[address], addressing, parts, lanes)
            return []

        function.branch(emitter.known[owned], write, list)
        return emitter.known[address]
    # Lanes may share a target, so they take effect one by one. Idle ones write to the stack, which needs no branch.
    assert lanes is not None
    count, first = lanes.width, addressing.shifts[0]
    address, owned = address + first * value.dtype.itemsize, _active(emitter, value, owned)
    if owned.op != "constant":
        own = emitter.given(lane_numbers(INT64, count)) * _LARGEST_ELEMENT if count > 1 else 0
        address = select(owned, address, emitter.given(function.stack(count * _LARGEST_ELEMENT)) + own)
    element = Address(tuple([shift - first for shift in addressing.shifts]), None, None)
    vectors = [*emitter.compute([address]), *parts]
    is_examined = addressing.note and emitter.notes and emitter.notes.is_precise
    vectors += emitter.compute([owned] if is_examined else [])
    for lane in range(count):
        at, *scalars = [function.shuffle(each, None, [lane]) if each.lanes > 1 else each for each in vectors]
        is_active = emitter.given(scalars.pop()) if is_examined else None
        _combine(emitter, value, at, element, scalars, None, is_active)
    return at


def add_atomically(emitter: Emitter, value: Value) -> Register:
    function, lanes = emitter.function, emitter.lanes
    address, step, addend = [emitter.known[operand] for operand in value.operands]
    first, count = (lanes.first, lanes.width) if lanes else (literal(0), 1)

    def add(lane: Register, _: Carried) -> Carried:
        part = function.let(f"extractelement {addend}, {lane}", addend.dtype) if addend.lanes > 1 else addend
        at = function.integer("add", address, function.integer("mul", function.integer("add", first, lane), step))
        function.name(
            f"atomicrmw {'fadd' if part.dtype.kind == 'f' else 'add'} {function.pointer(at)}, {part} monotonic"
        )
        return []

    function.loop(literal(0), literal(count), 1, [], add, may_be_empty=False)
    return address

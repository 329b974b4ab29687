"""Emitting scans.

Within a vector, each level adds the last value of a lower half to all of the upper half (Sklansky's tree). Vectors, and
then chunks, are offset by exactly the last value before them. So a running sum of non-negative numbers never decreases.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfold._backends.cpu.emit.emitter import Carried, Emitter
from tenfold._backends.cpu.emit.function import Register, literal
from tenfold._backends.cpu.emit.splitting import SCRATCH, state_access
from tenfold._backends.cpu.lowering import (
    CHUNK,
    Address,
    Pass,
    Phase,
    bound,
    fields,
    index,
    parameter,
    reduce,
    rewrite,
)
from tenfold._base.dtypes import BOOL, INT64, DType
from tenfold._kernels.maths.storage import from_storage, storage_dtype, to_storage
from tenfold._kernels.monoids import Monoid, State, pick
from tenfold._kernels.values import Value, constant, select


def _across_lanes(emitter: Emitter, monoid: Monoid, state: State, lanes: int) -> State:
    """The scan of one vector's lanes."""
    function, half = emitter.function, 1
    while half < lanes:
        registers = [function.widen(register, lanes) for register in emitter.compute(state)]
        picks = [(lane & -2 * half) + half - 1 for lane in range(lanes)]
        lower = tuple([emitter.given(function.shuffle(register, None, picks)) for register in registers])
        upper = Register(f"<{', '.join([f'i1 {int(lane & half > 0)}' for lane in range(lanes)])}>", BOOL, lanes)
        state, half = pick(emitter.given(upper), monoid.merge_few(lower, state), state), 2 * half
    return state


def advance(emitter: Emitter, scans: Sequence[Value], carried: Carried) -> Carried:
    """Emit one step of each scan, given their states before it, and return their states for the next."""
    function, earlier, following = emitter.function, map(emitter.given, carried), []
    lanes = emitter.lanes.width if emitter.lanes else 1
    for scan in scans:
        monoid, element, along = scan.detail.monoid, scan.operands, scan.detail.axes & emitter.phase.vectorised
        if along and emitter.lanes and emitter.lanes.mask:
            element = pick(emitter.given(emitter.lanes.mask), element, monoid.scan_identity())
        element = _across_lanes(emitter, monoid, element, lanes) if along else element
        state = emitter.compute(monoid.merge(tuple([next(earlier) for _ in element]), element))
        emitter.states[scan] = state = [function.widen(register, lanes) for register in state]
        emitter.known[scan] = literal(True, BOOL)
        following += [function.shuffle(r, None, [lanes - 1]) if along and lanes > 1 else r for r in state]
    return following


def _tile(phase: Phase, op: str, dtype: DType, bytes_before: int, *values: Value, last_of: int | None = None) -> Value:
    """A load or store of an element of the task's box, in the thread's scratch memory.

    With `last_of`, it is the last element along that axis.
    """
    axes = [axis for axis in phase.loops if (phase.outer | phase.chunked) >> axis & 1]
    vector = axes[-1] if phase.vectorised >> axes[-1] & 1 and axes[-1] != last_of else None
    position = constant(0, INT64)
    for axis in axes:
        position = position * parameter("block", axis) - bound(axis, 0)
        position = (
            position + (bound(axis, 1) - 1)
            if axis == last_of
            else position
            if axis == vector
            else position + index(axis)
        )
    address = SCRATCH + parameter("row") * bytes_before + position * dtype.itemsize
    value = Value(op, storage_dtype(dtype), (address, constant(0, INT64), *values), Address((0,), vector, 1))
    value.axes |= 0 if vector is None else 1 << vector
    return value


def chain(phase: Phase, inner: int) -> tuple[Phase, int]:
    """A phase of scans cut into chunks, and the bytes of scratch memory for each state and each element of a box."""
    phase, used = phase._replace(chunked=inner), 0
    local: list[Value] = []
    totals: list[Value] = []
    results: dict[Value, State] = {}
    is_first = CHUNK.equals(0)

    def replace(value: Value) -> Value:
        nonlocal used
        if value.op == "scan":
            monoid, size = value.detail.monoid, value.detail.monoid.dtype.itemsize
            dtype, offsets = monoid.dtype, range(used, used + size * monoid.parts, size)
            used = offsets.stop
            parts = zip(fields(value), offsets, strict=True)
            local.extend([_tile(phase, "store", dtype, at, to_storage(part, dtype)) for part, at in parts])
            stored = [state_access(phase, "load", dtype, at, select(is_first, CHUNK, CHUNK - 1)) for at in offsets]
            offset = pick(is_first, monoid.scan_identity(), tuple([from_storage(part, dtype) for part in stored]))
            results[value], total = (
                monoid.merge(
                    offset,
                    tuple([from_storage(_tile(phase, "load", dtype, at, last_of=axis), dtype) for at in offsets]),
                )
                for axis in (None, inner.bit_length() - 1)
            )
            parts = zip(total, offsets, strict=True)
            totals.extend(
                [state_access(phase, "store", dtype, at, CHUNK, to_storage(part, dtype)) for part, at in parts]
            )
        elif value.op == "field" and value.operands[0] in results:
            return results[value.operands[0]][int(value.detail)]
        elif value.op == "store":
            # These stores come in a burst with no loads to overlap, so reading their lines first would cost in full.
            value.detail = value.detail._replace(bypasses=True)
        return value

    closing = rewrite(rewrite(phase.roots, replace))
    roots = rewrite([reduce(Pass(None, inner), local)])
    return phase._replace(roots=roots, in_turn=rewrite(totals), closing=closing), used

"""Cutting a kernel's passes into chunks that different threads take, and merging their states.

Chunks depend on sizes alone and are merged in order, so the bits do not depend on the number of threads. The exception
is atomic addition, which only the user can choose. Each part of each state has its own (chunk, *outer axes) array.
"""

from __future__ import annotations

from collections.abc import Callable

from tenfold._backends.cpu.lowering import CHUNK, Address, Pass, Phase, fields, index, parameter, reduce, rewrite
from tenfold._base.dtypes import BOOL, INT64, DType
from tenfold._kernels.maths.storage import from_storage, storage_dtype, to_storage
from tenfold._kernels.monoids import pick
from tenfold._kernels.values import Value, constant

# Values that the loop nest supplies.
STATES = Value("states", INT64)  # the address of memory that all threads share
SCRATCH = Value("scratch", INT64)  # and of this thread's own
FIRST_STEP = Value("first step", BOOL)

_StateParts = list[tuple[DType, int]]  # for each part of a state, its dtype and the bytes of the parts before it


def state_access(phase: Phase, op: str, dtype: DType, bytes_before: int, chunk: Value, *values: Value) -> Value:
    """A load, store or atomic addition of one part of a chunk's state, in the memory that threads share."""
    outer = [axis for axis in phase.loops if phase.outer >> axis & 1]
    vector = outer[-1] if phase.outer & phase.vectorised else None
    position = chunk
    for axis in outer:
        position = position * parameter("extent", axis)
        position = position if axis == vector else position + index(axis)
    address = STATES + parameter("states") * bytes_before + position * dtype.itemsize
    # An atomic addition takes no mask, and a step that is not known to be 1 is never given one.
    layout = Address((0,), vector, None if op == "atomic add" else 1)
    value = Value(op, storage_dtype(dtype), (address, constant(dtype.itemsize, INT64), *values), layout)
    value.axes |= phase.outer
    return value


def _replace_passes(
    phase: Phase, inner: int, replace: Callable[[Value, _StateParts], Value]
) -> tuple[list[Value], int]:
    """The roots that follow the passes, with each pass replaced, and the bytes of all their states."""
    used = 0

    def change(value: Value) -> Value:
        nonlocal used
        if value.op == "field" and value.operands[0].op == "state":
            return value.operands[0].operands[int(value.detail)]
        if value.op != "reduce" or value.detail.axes != inner:
            return value
        parts = []
        for part in fields(value):
            parts.append((part.dtype, used))
            used += part.dtype.itemsize
        return replace(value, parts)

    return rewrite(rewrite([root for root in phase.roots if root.op != "reduce"], change)), used


def _read(phase: Phase, parts: _StateParts, chunk: Value) -> tuple[Value, ...]:
    return tuple([from_storage(state_access(phase, "load", dtype, before, chunk), dtype) for dtype, before in parts])


def split(phase: Phase, inner: int, chunk_axis: int) -> tuple[Phase, Phase, int]:
    """A phase that reduces each chunk, a phase that merges the chunks, and the bytes of each chunk's state."""
    first, phase = [root for root in phase.roots if root.op == "reduce"], phase._replace(chunked=inner)

    def replace(value: Value, parts: _StateParts) -> Value:
        monoid, state = value.detail.monoid, fields(value)
        if phase.in_steps:
            state = monoid.merge(pick(FIRST_STEP, monoid.identity(), _read(phase, parts, CHUNK)), state)
        for part, (dtype, before) in zip(state, parts, strict=True):
            first.append(state_access(phase, "store", dtype, before, CHUNK, to_storage(part, dtype)))
        return reduce(Pass(monoid, 1 << chunk_axis, of_states=True), _read(phase, parts, index(chunk_axis)))

    second, used = _replace_passes(phase, inner, replace)
    merging = Phase(second, (*phase.loops, chunk_axis), phase.outer, phase.vectorised & phase.outer)
    return phase._replace(roots=rewrite(first)), merging, used


def add_atomically(phase: Phase, inner: int) -> tuple[Phase, int]:
    """One phase for sums: the first task clears them, all add to them, and the last goes on from them."""
    adding, clearing, only = [root for root in phase.roots if root.op == "reduce"], [], constant(0, INT64)

    def replace(value: Value, parts: _StateParts) -> Value:
        for part, (dtype, before) in zip(fields(value), parts, strict=True):
            clearing.append(state_access(phase, "store", dtype, before, only, constant(0, dtype)))
            adding.append(state_access(phase, "atomic add", dtype, before, only, part))
        return Value("state", BOOL, _read(phase, parts, only))

    closing, used = _replace_passes(phase, inner, replace)
    return phase._replace(roots=rewrite(adding), chunked=inner, in_turn=rewrite(clearing), closing=closing), used

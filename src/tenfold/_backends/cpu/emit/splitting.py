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

_Places = list[tuple[DType, int]]  # for each part of a state, its dtype and the bytes of the parts before it


def slot(phase: Phase, op: str, dtype: DType, bytes_before: int, chunk: Value, *values: Value) -> Value:
    outer = [axis for axis in phase.loops if phase.outer >> axis & 1]
    vector = outer[-1] if phase.outer & phase.vectorised else None
    place = chunk
    for axis in outer:
        place = place * parameter("extent", axis)
        place = place if axis == vector else place + index(axis)
    address = STATES + parameter("states") * bytes_before + place * dtype.itemsize
    # An atomic addition takes no mask, and a step that is not known to be 1 is never given one.
    layout = Address((0,), vector, None if op == "atomic add" else 1)
    value = Value(op, storage_dtype(dtype), (address, constant(dtype.itemsize, INT64), *values), layout)
    value.axes |= phase.outer
    return value


def _replace_passes(phase: Phase, inner: int, replace: Callable[[Value, _Places], Value]) -> tuple[list[Value], int]:
    """The roots that follow the passes, with each pass replaced, and the bytes of all their states."""
    used = 0

    def change(value: Value) -> Value:
        nonlocal used
        if value.op == "field" and value.operands[0].op == "state":
            return value.operands[0].operands[int(value.detail)]
        if value.op != "reduce" or value.detail.axes != inner:
            return value
        places = []
        for part in fields(value):
            places.append((part.dtype, used))
            used += part.dtype.itemsize
        return replace(value, places)

    return rewrite(rewrite([root for root in phase.roots if root.op != "reduce"], change)), used


def _read(phase: Phase, places: _Places, chunk: Value) -> tuple[Value, ...]:
    return tuple([from_storage(slot(phase, "load", dtype, before, chunk), dtype) for dtype, before in places])


def split(phase: Phase, inner: int, chunk_axis: int) -> tuple[Phase, Phase, int]:
    """Two phases, and the bytes of scratch memory that they need for each chunk of each row."""
    first, phase = [root for root in phase.roots if root.op == "reduce"], phase._replace(chunked=inner)

    def replace(value: Value, places: _Places) -> Value:
        monoid, state = value.detail.monoid, fields(value)
        if phase.in_steps:
            state = monoid.merge(pick(FIRST_STEP, monoid.identity(), _read(phase, places, CHUNK)), state)
        for part, (dtype, before) in zip(state, places, strict=True):
            first.append(slot(phase, "store", dtype, before, CHUNK, to_storage(part, dtype)))
        return reduce(Pass(monoid, 1 << chunk_axis, of_states=True), _read(phase, places, index(chunk_axis)))

    second, used = _replace_passes(phase, inner, replace)
    merging = Phase(second, (*phase.loops, chunk_axis), phase.outer, phase.vectorised & phase.outer)
    return phase._replace(roots=rewrite(first)), merging, used


def add_atomically(phase: Phase, inner: int) -> tuple[Phase, int]:
    """One phase for sums: the first task clears them, all add to them, and the last goes on from them."""
    adding, clearing, only = [root for root in phase.roots if root.op == "reduce"], [], constant(0, INT64)

    def replace(value: Value, places: _Places) -> Value:
        for part, (dtype, before) in zip(fields(value), places, strict=True):
            clearing.append(slot(phase, "store", dtype, before, only, constant(0, dtype)))
            adding.append(slot(phase, "atomic add", dtype, before, only, part))
        return Value("state", BOOL, _read(phase, places, only))

    closing, used = _replace_passes(phase, inner, replace)
    return phase._replace(roots=rewrite(adding), chunked=inner, in_turn=rewrite(clearing), closing=closing), used

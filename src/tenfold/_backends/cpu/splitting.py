"""Cutting a kernel's passes into chunks that different threads take, and a second phase that merges their states.

Chunks depend on sizes alone and are merged in order, so the bits do not depend on the number of threads.
Each part of each state has its own (chunk, *outer axes) array in scratch memory.
"""

from __future__ import annotations

from tenfold._backends.cpu.lowering import Memory, Pass, Phase, fields, index, parameter, reduce, rewrite
from tenfold._base.dtypes import BOOL, INT64, DType
from tenfold._kernels.maths.storage import from_storage, storage_dtype, to_storage
from tenfold._kernels.values import Value, constant, select

# Values that the loop nest supplies.
SCRATCH = Value("scratch", INT64)
CHUNK = Value("chunk", INT64)
FIRST_STEP = Value("first step", BOOL)


def _slot(phase: Phase, op: str, dtype: DType, bytes_before: int, chunk: Value, *values: Value) -> Value:
    outer = [axis for axis in phase.loops if phase.outer >> axis & 1]
    vector = outer[-1] if phase.outer & phase.vectorised else None
    place = chunk
    for axis in outer:
        place = place * parameter("extent", axis)
        place = place if axis == vector else place + index(axis)
    address = SCRATCH + parameter("states") * bytes_before + place * dtype.itemsize
    value = Value(op, storage_dtype(dtype), (address, constant(0, INT64), *values), Memory((0,), vector, 1))
    value.axes |= phase.outer
    return value


def split(phase: Phase, inner: int, chunk_axis: int, in_steps: bool) -> tuple[Phase, Phase, int]:
    """The two phases, and the bytes of scratch memory that they need for each chunk of each row."""
    first = [root for root in phase.roots if root.op == "reduce"]
    used = 0
    roots = [root for root in phase.roots if root.op != "reduce"]

    def replace(value: Value) -> Value:
        nonlocal used
        if value.op != "reduce" or value.detail.axes != inner:
            return value
        monoid, state = value.detail.monoid, fields(value)
        places = []
        for part in state:
            places.append((part.dtype, used))
            used += part.dtype.itemsize

        def read(chunk: Value) -> list[Value]:
            return [from_storage(_slot(phase, "load", dtype, before, chunk), dtype) for dtype, before in places]

        if in_steps:
            earlier = [select(FIRST_STEP, a, b) for a, b in zip(monoid.identity(), read(CHUNK), strict=True)]
            state = monoid.merge(tuple(earlier), state)
        for part, (dtype, before) in zip(state, places, strict=True):
            first.append(_slot(phase, "store", dtype, before, CHUNK, to_storage(part, dtype)))
        return reduce(Pass(monoid, 1 << chunk_axis, of_states=True), read(index(chunk_axis)))

    second = rewrite(roots, replace)
    return (
        phase._replace(roots=rewrite(first), chunked=inner, in_steps=in_steps),
        Phase(rewrite(second), (*phase.loops, chunk_axis), phase.outer, phase.vectorised & phase.outer),
        used,
    )

"""A scheduled kernel as an LLVM module, with a function for each phase.

A function runs one task: a box of the outer axes, and of the inner ones too if they are chunked.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tenfold._backends.cpu.emitter import Carried, Emitter
from tenfold._backends.cpu.function import Register, literal
from tenfold._backends.cpu.lowering import Phase, lower
from tenfold._backends.cpu.passes import SUM_BLOCK, run_passes
from tenfold._backends.cpu.schedule import COLUMNS, WHOLE, Schedule
from tenfold._backends.cpu.splitting import CHUNK, FIRST_STEP, SCRATCH, split
from tenfold._backends.cpu.target import Target
from tenfold._base.dtypes import BOOL, INT64
from tenfold._kernels.kernel import Kernel


class Module(NamedTuple):
    text: str
    parameters: list[list[tuple[Any, ...]]]  # for each phase, the names of its arguments
    state_bytes: int  # scratch memory for each chunk of each row
    row_bytes: int  # each thread's scratch memory for each element of a row


def _emit(phase: Phase, target: Target) -> Emitter:
    emitter = Emitter(phase, target, run_passes)
    function = emitter.function
    outer, chunked = emitter.loops_of(phase.outer), emitter.loops_of(phase.chunked)
    rest = chunk = Register("%task", INT64)
    for axis in reversed([*chunked, *outer]):
        count, block = emitter.argument("count", axis), emitter.argument("block", axis)
        start = function.integer("mul", function.integer("urem", rest, count), block)
        stop = function.integer("smin", function.integer("add", start, block), emitter.argument("extent", axis))
        emitter.bounds[axis] = start, stop
        rest = function.integer("udiv", rest, count)
        chunk = rest if axis in outer else chunk
    emitter.supplied.update({SCRATCH.op: Register("%scratch", INT64), CHUNK.op: chunk})

    def walk(axes: list[int], first: Register) -> Carried:
        if not axes:
            emitter.supplied[FIRST_STEP.op] = first
            with emitter.scope():
                return emitter.nest(outer, phase.roots, [], lambda carried: carried)
        start, stop = emitter.bounds[axes[0]]
        rows = SUM_BLOCK if len(axes) == 1 else 1

        def step(row: Register, _: Carried) -> Carried:
            emitter.bounds[axes[0]] = row, function.integer("smin", function.integer("add", row, rows), stop)
            return walk(axes[1:], function.integer("and", first, function.integer("eq", row, start)))

        return function.loop(start, stop, rows, [], step, may_be_empty=False)

    walk(chunked if phase.in_steps else [], literal(True, BOOL))
    return emitter


def generate(kernel: Kernel, schedule: Schedule, target: Target) -> Module:
    phases, state_bytes = [lower(kernel, schedule)], 0
    if schedule.sharing is not WHOLE:
        inner = kernel.inner & sum([1 << axis for axis in schedule.loops])
        *phases, state_bytes = split(phases[0], inner, kernel.rank, schedule.sharing is COLUMNS)
    emitters = [_emit(phase, target) for phase in phases]
    texts = [
        emitter.function.text(f"@phase{number}(ptr %arguments, ptr %frame, i64 %task, i64 %scratch)")
        for number, emitter in enumerate(emitters)
    ]
    declarations = sorted(set().union(*[emitter.function.declarations for emitter in emitters]))
    parameters = [list(emitter.parameters) for emitter in emitters]
    return Module("\n".join([*texts, *declarations]), parameters, state_bytes, emitters[0].row_bytes)

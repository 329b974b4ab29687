"""A scheduled kernel as an LLVM module, with a function for each phase.

A function runs one task: a box of the outer axes, and of the inner ones too if they are chunked.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tenfold._backends.cpu.emit import indexed, transposing, turns
from tenfold._backends.cpu.emit.emitter import Carried, Emitter
from tenfold._backends.cpu.emit.function import Register, literal
from tenfold._backends.cpu.emit.notes import Notes
from tenfold._backends.cpu.emit.passes import SUM_BLOCK, run_passes
from tenfold._backends.cpu.emit.ranking import run_top
from tenfold._backends.cpu.emit.scans import chain
from tenfold._backends.cpu.emit.splitting import FIRST_STEP, SCRATCH, STATES, add_atomically, split
from tenfold._backends.cpu.lowering import CHUNK, Phase, lower
from tenfold._backends.cpu.schedule import Schedule
from tenfold._backends.cpu.sharing import ATOMIC, CHAINED, COLUMNS, PARTS
from tenfold._backends.cpu.target import Target
from tenfold._base.dtypes import BOOL, INT64
from tenfold._kernels.kernel import Kernel, Watch
from tenfold._kernels.values import Value

_TASK = Register("%task", INT64)
_SIGNATURE = "(ptr %arguments, ptr %frame, i64 %task, i64 %scratch, i64 %states, ptr %turn)"
_EFFECTS = {
    "report": indexed.report,
    "scatter": indexed.scatter,
    "atomic add": indexed.add_atomically,
    "stage": transposing.stage,
}


class Module(NamedTuple):
    text: str
    parameters: list[list[tuple[Any, ...]]]  # for each phase, the names of its arguments
    state_bytes: int  # scratch memory for each chunk of each row
    row_bytes: int  # each thread's scratch memory for each element of a row


def _run_loop(emitter: Emitter, groups: list[list[Value]]) -> None:
    group = groups[0]
    if group[0].detail.ranks:
        run_top(emitter, *group)
    else:
        run_passes(emitter, groups)
    emitter.known.update(dict.fromkeys(group, literal(True, BOOL)))


def _find_box(emitter: Emitter) -> None:
    """Turn the task's number into its bounds on each axis."""
    function, phase = emitter.function, emitter.phase
    rest = chunk = _TASK
    for axis in reversed([*emitter.loops_of(phase.chunked), *emitter.loops_of(phase.outer)]):
        count, block = emitter.argument("count", axis), emitter.argument("block", axis)
        start = function.integer("mul", function.integer("urem", rest, count), block)
        stop = function.integer("smin", function.integer("add", start, block), emitter.argument("extent", axis))
        emitter.bounds[axis] = start, stop
        rest = function.integer("udiv", rest, count)
        chunk = rest if phase.outer >> axis & 1 else chunk
    given = {SCRATCH: Register("%scratch", INT64), STATES: Register("%states", INT64), CHUNK: chunk}
    emitter.supplied.update({value.op: register for value, register in given.items()})


def _cover(emitter: Emitter, roots: Sequence[Value]) -> Carried:
    """Emit the roots in loops over the outer axes of the task's box."""
    with emitter.scope():
        return emitter.nest(emitter.loops_of(emitter.phase.outer), roots, [], lambda carried: carried)


def _cover_in_steps(emitter: Emitter, axes: list[int], first: Register) -> Carried:
    """As `_cover`, inside loops that take the chunked axes a few rows at a time."""
    function = emitter.function
    if not axes:
        emitter.supplied[FIRST_STEP.op] = first
        return _cover(emitter, emitter.phase.roots)
    start, stop = emitter.bounds[axes[0]]
    # With no prefetching, 8 rows at once were a quarter faster than 16.
    rows = 1 if len(axes) > 1 else SUM_BLOCK if emitter.target.gains_from_prefetch else SUM_BLOCK // 2

    def step(row: Register, _: Carried) -> Carried:
        emitter.bounds[axes[0]] = row, function.integer("smin", function.integer("add", row, rows), stop)
        return _cover_in_steps(emitter, axes[1:], function.integer("and", first, function.integer("eq", row, start)))

    return function.loop(start, stop, rows, [], step, may_be_empty=False)


def new_emitter(phase: Phase, target: Target, watch: Watch | None) -> Emitter:
    """An emitter for a phase, whose bounds are the task's box."""
    emitter = Emitter(phase, target, _run_loop, _EFFECTS)
    emitter.notes = None if watch is None else Notes(emitter, watch)
    _find_box(emitter)
    return emitter


def _emit(phase: Phase, target: Target, watch: Watch | None) -> Emitter:
    emitter = new_emitter(phase, target, watch)
    function = emitter.function

    def take_turn() -> Carried:
        _cover(emitter, phase.in_turn)
        turns.pass_to(function, function.integer("add", _TASK, 1))
        return []

    def fence() -> Carried:
        function.do("fence seq_cst")  # stores that bypass the caches are not otherwise ordered
        return []

    if phase.sharing is CHAINED:
        _cover(emitter, phase.roots)
        turns.wait_for(function, _TASK)
        take_turn()
        _cover(emitter, phase.closing)
    elif phase.sharing is ATOMIC:
        function.branch(function.integer("eq", _TASK, 0), take_turn, list)
        turns.wait_for(function, literal(1))
        _cover(emitter, phase.roots)
        is_last = function.integer("eq", function.integer("add", turns.finish(function), 1), emitter.argument("tasks"))
        function.branch(is_last, lambda: _cover(emitter, phase.closing), list)
    else:
        _cover_in_steps(emitter, emitter.loops_of(phase.chunked) if phase.in_steps else [], literal(True, BOOL))
    if ("fits cache",) in emitter.parameters:
        function.branch(function.integer("eq", emitter.argument("fits cache"), 0), fence, list)
    return emitter


def generate(kernel: Kernel, schedule: Schedule, target: Target, watch: Watch | None = None) -> Module:
    """Lower a kernel, split it into phases as its schedule says, and emit them."""
    phases, state_bytes = [lower(kernel, schedule, target, watch)], 0
    inner = kernel.inner & sum([1 << axis for axis in schedule.loops])
    if schedule.sharing in (PARTS, COLUMNS):
        *phases, state_bytes = split(phases[0], inner, kernel.rank)
    elif schedule.sharing in (CHAINED, ATOMIC):
        phases[0], state_bytes = (chain if schedule.sharing is CHAINED else add_atomically)(phases[0], inner)
    emitters = [_emit(phase, target, watch) for phase in phases]
    return assemble(emitters, state_bytes, state_bytes if schedule.sharing is CHAINED else emitters[0].row_bytes)


def assemble(emitters: Sequence[Emitter], state_bytes: int, row_bytes: int) -> Module:
    for notes in filter(None, [emitter.notes for emitter in emitters]):
        notes.publish()
    texts = [emitter.function.text(f"@phase{number}{_SIGNATURE}") for number, emitter in enumerate(emitters)]
    declarations = sorted(set().union(*[emitter.function.declarations for emitter in emitters]))
    parameters = [list(emitter.parameters) for emitter in emitters]
    return Module("\n".join([*texts, *declarations]), parameters, state_bytes, row_bytes)

"""What CUDA and WebGPU share: turning a stretch's launches into commands for a queue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._backends.gpu import scheduling
from tenfold._backends.gpu.jobs import (
    REPORTS,
    AccessKey,
    BoundAccess,
    BufferKey,
    Dispatch,
    Job,
    Limits,
    Scratch,
    job_of,
)
from tenfold._backends.gpu.points import Point
from tenfold._backends.gpu.writer import Dialect, KernelText, Writer
from tenfold._base import counters
from tenfold._base.accelerators import Accelerator, DeviceArray
from tenfold._base.dtypes import INT32, Array, DType
from tenfold._kernels import maths
from tenfold._kernels.kernel import Kernel, Launch

MOST_KERNELS = 1024
NARROW = 1 << 30  # counts and offsets below this leave room in an int32

Command: TypeAlias = Callable[[Any], None]  # its argument is WebGPU's command encoder, or None on CUDA


class Arguments(NamedTuple):
    """One run's arrays and offsets, by their words. A 0-d ndarray is passed to kernels by value."""

    words: Sequence[Any]
    report_bytes: int
    has_reports: bool = False

    def offset(self, bound: BoundAccess) -> int:
        return bound.offset + (0 if bound.offset_word is None else int(self.words[bound.offset_word]))

    def nbytes(self, key: BufferKey | None) -> int:
        if isinstance(key, int):
            return int(self.words[key].reach if type(self.words[key]) is DeviceArray else 0)
        return key.nbytes if isinstance(key, Scratch) else self.report_bytes * (key == REPORTS)


class CompiledDispatch(NamedTuple):
    """A dispatch that is compiled, and needs only its memory."""

    buffers: tuple[BufferKey, ...]
    bind: Callable[[Mapping[BufferKey, Any], Arguments], Command]


class Gpu(Accelerator):
    """The base of the CUDA and WebGPU devices."""

    limits: Limits
    dialect: Dialect
    has_exact_floats: bool
    may_cut_loops = False  # whether the driver may silently end a long loop, as Mesa's software driver does

    def steps(self, job: Job, dispatches: Sequence[Dispatch], frame: Arguments) -> list[CompiledDispatch]:
        """Compile a job's dispatches for the arrays of this run."""
        raise NotImplementedError

    def traits(self, job: Job, frame: Arguments) -> Hashable:
        """All that a job's compiled dispatches depend on, of the arrays and offsets of a run."""
        return tuple([(frame.nbytes(bound.buffer), frame.offset(bound)) for bound in job.bound_accesses])

    def clear(self, memory: Any, nbytes: int) -> Command:
        raise NotImplementedError

    def submit(self, commands: Sequence[Command]) -> None:
        raise NotImplementedError

    def prepare(self, launches: Sequence[Launch], hosts: object = None) -> Queue:
        return Queue(self, launches)

    def load(self, executables: object) -> None:
        """Each kernel is compiled when it is first launched."""

    def generate(self, dispatch: Dispatch, frame: Arguments, index: DType = INT32) -> KernelText:
        """A dispatch's text, with indices of this dtype."""
        job = dispatch.job
        given = [
            number
            for number, bound in enumerate(job.bound_accesses if job else ())
            if isinstance(bound.buffer, int) and type(frame.words[bound.buffer]) is np.ndarray
        ]
        kernel, live = (job.kernel, job.live) if job else (None, 0)
        return _generate(self, dispatch.template, kernel, live, dispatch.form, index, frozenset(given))


@functools.lru_cache(MOST_KERNELS)
def _generate(
    gpu: Gpu, template: Any, kernel: Kernel | None, live: int, form: Any, index: DType, given: frozenset[int]
) -> KernelText:
    writer, token = Writer(gpu.dialect, gpu.limits, index, given), maths.has_exact_floats.set(gpu.has_exact_floats)
    try:
        with counters.timed(counters.COMPILING, "generate code"):
            template(writer if kernel is None else Point(writer, kernel, live), form)
    finally:
        maths.has_exact_floats.reset(token)
    return writer.finish()


class Words:
    """The words that some code takes, as unsigned numbers. `moved` is added to the offsets of some accesses."""

    def __init__(self, code: KernelText, dispatch: Dispatch, moved: Mapping[AccessKey, int] = {}) -> None:
        self._fixed: list[int] = []
        self._offsets: list[tuple[int, int]] = []  # each word that gains an offset, and the frame's word for that
        self._numbers: list[tuple[int, Any, int]] = []  # each that is a part of a number in the frame
        for place, (kind, key, *rest) in enumerate(code.words):
            if kind in ("size", "extent"):
                word = dispatch.sizes[key] if kind == "size" else dispatch.job.extents[key]  # type: ignore[union-attr]
            elif kind == "offset":
                bound = dispatch.bound_access(key)
                word = bound.offset + moved.get(key, 0)
                self._offsets += [] if bound.offset_word is None else [(place, bound.offset_word)]
            elif kind in ("stride", "step"):
                bound = dispatch.bound_access(key)
                word = (bound.strides if kind == "stride" else bound.steps)[rest[0]]
            else:
                buffer: Any = dispatch.bound_access(key).buffer
                word = buffer + 1
                self._numbers += [(place, buffer, rest[0])] if kind == "number" else []
            self._fixed.append(word % (1 << 64))

    def of(self, frame: Arguments) -> list[int]:
        words = self._fixed.copy()
        for place, word in self._offsets:
            words[place] = (words[place] + int(frame.words[word])) % (1 << 64)
        for place, word, part in self._numbers:
            words[place] = _bits(frame.words[word], part)
        return words


def _bits(number: Array, part: int) -> int:
    size = number.itemsize >> (number.dtype.kind == "c")
    return int.from_bytes(number.tobytes()[part * size : (part + 1) * size], "little")


def is_narrow(dispatch: Dispatch) -> bool:
    """Whether a dispatch's counts fit an int32. Its offsets are checked separately."""
    job = dispatch.job
    # A sort's loop doubles its counter once more after it reaches a size.
    counts = [dispatch.groups << 10, *[2 * size for size in dispatch.sizes.values()]]
    if job:
        loops = {value.detail.axes for value in job.kernel.values if value.op == "reduce"}
        counts += map(job.count, (job.kernel.outer, job.kernel.inner, *loops))
    return max(counts) < 2 * NARROW - (1 << 20)


class Queue:
    """A stretch's launches. Whatever can fail is done before the first command is given."""

    def __init__(self, gpu: Gpu, launches: Sequence[Launch]) -> None:
        self.gpu, self.jobs = gpu, list(map(job_of, launches))
        scheduled = [scheduling.schedule(job, gpu.limits) for job in self.jobs]
        self.schedules, self.dispatches = [name for name, _ in scheduled], [each for _, each in scheduled]
        loops = any([v.op in ("reduce", "scan", "top", "scatter") for x in launches for v in x.kernel.values])
        self.may_be_cut = loops and gpu.may_cut_loops
        # By launch: its latest steps, with the traits that they suit.
        self._latest: dict[int, tuple[Hashable, list[CompiledDispatch]]] = {}
        self.is_brief = not self.may_be_cut  # giving the commands is brief, however long they take

    def scratch_bytes(self) -> int:
        keys = [{bound.buffer for dispatch in each for bound in dispatch.all_accesses()} for each in self.dispatches]
        return max([sum([key.nbytes for key in each if isinstance(key, Scratch)]) for each in keys])

    def steps(self, launch: int, frame: Arguments) -> list[CompiledDispatch]:
        traits = self.gpu.traits(self.jobs[launch], frame)
        if (latest := self._latest.get(launch)) is None or latest[0] != traits:
            latest = self._latest[launch] = traits, self.gpu.steps(self.jobs[launch], self.dispatches[launch], frame)
        return latest[1]

    def commands(self, launch: int, frame: Arguments, memories: dict[BufferKey, Any], idle: list[Any]) -> list[Command]:
        """The commands for a launch. Scratch memory is taken from `idle`, and returned after its last use."""
        steps, commands = self.steps(launch, frame), []
        last_use = {key: step for step in steps for key in step.buffers if type(key) is Scratch}
        for step in steps:
            scratch = [key for key in dict.fromkeys(step.buffers) if type(key) is Scratch]
            for key in scratch:
                if key not in memories:
                    fitting = [each for each in idle if each.nbytes >= key.nbytes]
                    memory = min(fitting, key=lambda each: each.nbytes, default=None) or self.gpu.scratch(key.nbytes)
                    memories[key], idle[:] = memory, [each for each in idle if each is not memory]
                    commands += [self.gpu.clear(memory, key.nbytes)] if key.starts_as_zeros else []
            commands.append(step.bind(memories, frame))
            idle += [memories.pop(key) for key in scratch if last_use[key] is step]
        return commands

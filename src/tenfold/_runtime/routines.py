"""Routines: a graph on slots, planned and compiled once, and then run on any arrays that are like its slots."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold._backends import estimates
from tenfold._backends.attribution import shares_of
from tenfold._backends.findings import Findings, repeatable_launches
from tenfold._backends.planned import plan_routine
from tenfold._backends.running import Fitted, Run
from tenfold._backends.watched import WatchedFitted, WatchedRun
from tenfold._base import buffers, counters, telemetry
from tenfold._base.accelerators import DeviceArray
from tenfold._base.buffers import address_of
from tenfold._base.dtypes import UINT8, Array
from tenfold._base.errors import NativeCodeError
from tenfold._base.locks import lock
from tenfold._base.options import all_settings, options
from tenfold._base.signals import uninterrupted
from tenfold._graph import build
from tenfold._graph.node import Node
from tenfold._graph.places import common
from tenfold._graph.slots import copied
from tenfold._graph.walk import pending_nodes
from tenfold._planner.binding import Buffer
from tenfold._planner.packing import pack
from tenfold._runtime.evaluation import evaluate
from tenfold._runtime.planning import backend_at

if TYPE_CHECKING:
    from tenfold._runtime.explanations import Plan
    from tenfold._runtime.reporting import ReportingRun

# A routine is brief within this time, or within this time for each byte that it replaces. One of NumPy's own passes
# holds Ctrl-C up about as long.
_BRIEF_SECONDS = 0.1
_BRIEF_SECONDS_A_BYTE = 3e-10
_NO_DESTINATIONS: Mapping[int, Array] = {}
_profiles = counters.active.get


class Routine:
    """A graph on slots with its plan. It owns the graph, so nothing else may evaluate those nodes.

    No result may be empty, nor any pending node. Any threads may run it at once, since it takes the lock only to plan
    and to compile.
    """

    def __init__(
        self,
        slots: Sequence[Node],
        results: Sequence[Node],
        replaced: Mapping[int, Node] = {},
        reports_errors: bool = False,
    ) -> None:
        """`replaced` gives, by a result's number, a row-major slot in whose memory that result may be made.

        A routine that `reports_errors` is for the CPU, has no NumPy steps, and is run by `run_reporting` alone. A CPU
        routine that has NumPy steps notes its errors as tensors do.
        """
        self.slots, self._replaced = slots, list(replaced)
        results = [build.copy_of(x) if not x.inputs else x for x in results]
        nodes, given_up = pending_nodes(results), {slot: number for number, slot in replaced.items() if slot.shape}
        self._results, self._place = results, common([result.place for result in results])
        with lock:
            while True:
                binding, self._instance = plan_routine(nodes, results, given_up, reports_errors)
                words, entry_ids = binding.words, self._instance.entry_ids
                self._words = [words[entry_ids[result]] for result in results]
                taken = {
                    x: at for x, at in given_up.items() if x in entry_ids and words[entry_ids[x]] == self._words[at]
                }
                # Nothing but its own result may be put in the caller's memory.
                if not binding.overwrites_inputs or taken.keys() >= given_up.keys() & entry_ids.keys():
                    break
                given_up = taken
        self.reads = {slot for slot in slots if slot in entry_ids}
        self._homes = {given_up[slot]: list(slots).index(slot) for slot in taken}
        self.in_place = set(self._homes)
        # Equal results share a buffer, which goes to one that is made in place if there is one.
        order = sorted(range(len(results)), key=lambda number: number not in self.in_place)
        owners = {self._words[number]: number for number in reversed(order)}
        self._copied = {number: owners[word] for number, word in enumerate(self._words) if owners[word] != number}
        self._owners = {number: word for word, number in owners.items() if number not in self.in_place}
        self._binding = binding
        self.can_fail = bool(binding.checks) or any([stretch.library for stretch in binding.stretches])
        self._is_watched = self._place.accelerator is None and any([each.library for each in binding.stretches])
        self._nodes = nodes
        self._loaded: Fitted | None = None
        self._spare: list[_Workspace] = []
        self._runners: list[ReportingRun] = []
        self._findings = Findings(binding, repeatable_launches(binding, self._words)) if reports_errors else None
        self.launches = sum([len(stretch.launches) for stretch in binding.stretches])

    @functools.cached_property
    def seconds(self) -> float:
        """An estimate of one run's kernels, the same on every machine."""
        return estimates.seconds(self._binding)

    @property
    def kernels(self) -> int:
        """How many distinct kernels it needs."""
        return estimates.kernels(self._binding)

    @functools.cached_property
    def is_brief(self) -> bool:
        """Whether Ctrl-C waits for `run_reporting`'s kernels, once they have begun to write what the caller sees."""
        nbytes = sum([self._results[number].nbytes for number in self._replaced])
        return self.seconds <= max(_BRIEF_SECONDS, _BRIEF_SECONDS_A_BYTE * nbytes)

    @property
    def temporary_bytes(self) -> int:
        own, _ = pack(self._binding.stretches[0], self._words, not self._binding.overwrites_inputs)
        return sum([buffer.nbytes for buffer in own])

    @property
    def _fitted(self) -> Fitted:
        """The plan on its device. It is made on first use, since loading the device takes longer than planning."""
        if self._loaded is None:
            with lock, counters.timed(counters.PLANNING, "plan", shares_of(self._instance.nodes)):
                self._loaded = self._loaded or (WatchedFitted if self._is_watched else Fitted)(
                    self._binding, backend_at(self._place).device
                )
        return self._loaded

    @property
    def plan(self) -> Plan:
        from tenfold._runtime.explain import report  # few programs get here

        return report(self._fitted, self._instance)

    def compile(self) -> None:
        with lock, contextlib.suppress(NativeCodeError):  # then it runs on NumPy
            self._fitted.load()
            for executable in filter(None, self._fitted.executables):
                executable.compile()

    def release(self) -> None:
        """Give up the scratch memory, unless it is too small to matter."""
        if self._spare and self._fitted.buffer_bytes >= buffers.SMALLEST_POOLED:
            self._spare.clear()

    def run(
        self, values: Sequence[Any], destinations: Mapping[int, Array] = _NO_DESTINATIONS, must_end: bool = False
    ) -> list[Array]:
        """The results, given an aligned array with each slot's strides, or a number for a 0-d one.

        A destination is row-major memory for the result with that number, and overlaps nothing that is read. With
        `must_end`, a run that has begun goes on after Ctrl-C.
        """
        # The workspace is taken out of the list, since another thread or a signal handler may call during a run.
        try:
            space = self._spare.pop()
        except IndexError:
            space = None
        try:
            if space is None or space.settings != all_settings():
                space = _Workspace(self)
            is_observed = _profiles() or (telemetry.API in sys.modules and telemetry.tracer() is not None)
            if space.call is None or must_end or is_observed:
                return self._run_in_steps(space, values, destinations, must_end)
            frame = space.frame
            for number, word in space.arrays:
                frame[word] = address_of(values[number])
            for number, memory in space.numbers:
                memory[()] = values[number]
            results = []
            for number, word, make, shape, dtype in space.results:
                results.append(made := destinations[number] if number in destinations else make(shape, dtype))
                frame[word] = address_of(made)
            space.call()
            return results
        except NativeCodeError:
            return self._run_on_numpy(values, destinations)
        finally:
            self._spare[:] = (space,) if space else ()

    def _run_on_numpy(self, values: Sequence[Any], destinations: Mapping[int, Array]) -> list[Array]:
        given = {
            x: build.adopt(np.array(value, x.dtype, order="C")) for x, value in zip(self.slots, values, strict=True)
        }
        copies = copied(self._nodes, given)
        outputs: list[Any] = [copies[x] for x in self._results]
        with options(compile="never"):
            evaluate(outputs)
        for number, destination in destinations.items():
            destination[...] = outputs[number].data
        return [destinations[at] if at in destinations else np.array(x.data) for at, x in enumerate(outputs)]

    def run_reporting(
        self, values: Sequence[Any], destinations: Mapping[int, Array] = _NO_DESTINATIONS
    ) -> tuple[list[Array], Sequence[tuple[Node, str]]]:
        """As `run`, with each node at which NumPy would report "divide", "over" or "invalid", in recorded order.

        The results own their memory, except destinations and those that are made in place. Unlike `run`, it raises
        `NativeCodeError`, since only its caller knows how errors are to be reported.
        """
        try:
            runner = self._runners.pop()
        except IndexError:
            runner = None
        runner = runner or self._new_runner()
        outcome = runner.run(values, destinations)
        self._runners.append(runner)
        return outcome

    def prepare_reporting(self) -> None:
        """Compile what `run_reporting` needs, so that a failure to do so comes before any write."""
        self._runners.append(self._new_runner())

    def _new_runner(self) -> ReportingRun:
        assert self._findings is not None
        fitted = self._fitted
        with lock, uninterrupted():  # an import that is cut short can leave a package half made
            from tenfold._runtime.reporting import Outputs, ReportingRun

        outputs = Outputs(self._results, self._words, self._homes, self._copied)
        return ReportingRun(
            fitted, self._instance, self._findings, slots=self.slots, outputs=outputs, is_brief=self.is_brief
        )

    def _run_in_steps(
        self, space: _Workspace, values: Sequence[Any], destinations: Mapping[int, Array], must_end: bool
    ) -> list[Array]:
        given = {
            slot: value if slot.shape else np.asarray(value, slot.dtype)
            for slot, value in zip(self.slots, values, strict=True)
        }
        run = (WatchedRun if self._is_watched else Run)(self._fitted, self._instance, [], given)
        run.nodes = self._nodes
        direct = {self._owners[n]: each for n, each in destinations.items() if n in self._owners and not self.can_fail}
        run.memory, run.must_end = space.temporaries | direct, must_end
        if not space.is_compiled or _profiles():
            with lock:
                run.compile()
            space.is_compiled = True
        run.execute()
        results = [run.arrays[word] for word in self._words]
        for number in self._copied:
            results[number] = buffers.copy_of(results[number], results[number].dtype)
        for number, destination in destinations.items():
            if results[number] is not destination:
                destination[...], results[number] = results[number], destination
        return results


class GpuRoutine(Routine):
    """A routine on a GPU's arrays, though 0-d ones are the host's. Its scratch memory comes from the device's pool."""

    def compile(self) -> None:
        gpu: Any = self._fitted.device
        models: Any = [
            DeviceArray(gpu, None, x.shape, x.dtype) if x.shape else np.zeros((), x.dtype) for x in self.slots
        ]
        with lock:
            self._run_on(models).compile()

    def _run_on(self, values: Sequence[Any]) -> Run:
        given = dict(zip(self.slots, values, strict=True))
        return backend_at(self._place).run_type(self._fitted, self._instance, [], given)

    def run(
        self, values: Sequence[Any], destinations: Mapping[int, Array] = _NO_DESTINATIONS, must_end: bool = False
    ) -> list[Array]:
        run = self._run_on(values)
        run.memory = {self._owners[number]: each for number, each in destinations.items() if number in self._owners}
        run.must_end = must_end
        with lock:
            run.execute()
        return [run.arrays[word] for word in self._words]


class _Workspace:
    """A routine's scratch memory, and if one native call can run it, that call with its frame."""

    def __init__(self, routine: Routine) -> None:
        assert routine._findings is None, "its kernels need the frame that run_reporting makes"
        fitted, binding = routine._fitted, routine._fitted.binding
        buffers.require(fitted.buffer_bytes)
        self.settings = all_settings()
        self.temporaries = _temporaries(routine)
        self.call: Callable[[], None] | None = None
        self.is_compiled = False
        if routine.can_fail or routine._copied:
            return
        (stretch,), (executable,) = binding.stretches, fitted.executables
        assert executable is not None
        self._run = Run.without_arrays(fitted, routine._instance, routine.slots)
        self.frame = self._run.frame
        for word, memory in self.temporaries.items():
            self.frame[word] = address_of(memory)
        self.arrays, self.numbers = self._run.slot_inputs(routine.slots)
        made = {buffer.word: buffer for buffer in stretch.allocates}
        self.results: list[tuple[Any, ...]] = [
            (number, word, *_maker(made[word])) if word in made else (number, word, None, None, None)
            for number, word in enumerate(routine._words)
        ]
        with lock, counters.timed(counters.PLANNING, "prepare a routine", shares_of(routine._instance.nodes)):
            self._scratch = buffers.empty((executable.scratch_bytes(),), UINT8)
            self.call = executable.prepared_call(self.frame, address_of(self._scratch))
        self.is_compiled = True


def _maker(buffer: Buffer) -> tuple[Any, ...]:
    return np.empty if buffer.nbytes < buffers.SMALLEST_POOLED else buffers.empty, buffer.shape, buffer.dtype


def _temporaries(routine: Routine) -> dict[int, Array]:
    """An array for each temporary buffer, by word.

    Stretches share blocks, which come in few sizes so that the total stays near the peak.
    """
    stretches = routine._fitted.binding.stretches
    found: dict[int, Array] = {}
    blocks: dict[int, Array] = {}
    idle: dict[int, list[Array]] = {}
    for stretch in stretches:
        for buffer in () if stretch.library else stretch.allocates:
            if buffer.word not in routine._words:
                size = buffer.nbytes if len(stretches) == 1 else 1 << (buffer.nbytes - 1).bit_length()
                blocks[buffer.word] = block = idle[size].pop() if idle.get(size) else buffers.empty((size,), UINT8)
                found[buffer.word] = block[: buffer.nbytes].view(buffer.dtype).reshape(buffer.shape)
        for buffer in stretch.frees:
            if buffer.word in blocks:
                idle.setdefault(blocks[buffer.word].size, []).append(blocks[buffer.word])
    return found

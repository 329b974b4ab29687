"""Routines: a graph on slots, planned and compiled once, and then run on any arrays that are like its slots."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenfold._backends.attribution import shares_of
from tenfold._backends.running import SCALAR_BYTES, Run
from tenfold._base import buffers, counters, telemetry
from tenfold._base.buffers import address_of
from tenfold._base.device_arrays import DeviceArray
from tenfold._base.dtypes import UINT8, Array
from tenfold._base.options import all_settings
from tenfold._graph.layout import row_major
from tenfold._graph.node import VIEW, Node
from tenfold._graph.places import common
from tenfold._graph.walk import pending_nodes
from tenfold._planner.binding import Buffer
from tenfold._runtime.evaluation import backend_at, lock
from tenfold._runtime.explain import Plan, report

_NO_DESTINATIONS: Mapping[int, Array] = {}
_profiles = counters.active.get


class Routine:
    """It owns its graph, so nothing else may evaluate those nodes. No result is empty, nor any pending node."""

    def __init__(
        self,
        slots: Sequence[Node],
        results: Sequence[Node],
        replaced: Mapping[int, Node] = {},
        reports_errors: bool = False,
    ) -> None:
        """`replaced` gives, by a result's number, a row-major slot in whose memory that result may be made."""
        self.slots = slots
        results = [
            Node(VIEW, row_major(x.shape), (x,), x.shape, x.size, x.dtype, x.source) if not x.inputs else x
            for x in results
        ]
        nodes, given_up = pending_nodes(results), {slot: number for number, slot in replaced.items() if slot.shape}
        backend = backend_at(common([result.place for result in results]))
        self._run_type = backend.run_type
        with lock:
            while True:
                self._fitted, self._instance = backend.fit_routine(nodes, results, given_up)
                words, places = self._fitted.binding.words, self._instance.slots
                self._words = [words[places[result]] for result in results]
                taken = [slot for slot in given_up if slot in places and words[places[slot]] in self._words]
                # Another result must not be left in the caller's memory.
                if not (wrong := [slot for slot in taken if self._words[given_up[slot]] != words[places[slot]]]):
                    break
                given_up = {slot: number for slot, number in given_up.items() if slot not in wrong}
        self.reads = {slot for slot in slots if slot in places}
        self.in_place = {given_up[slot] for slot in taken}
        # Equal results share a buffer, which goes to one that is made in place if there is one.
        order = sorted(range(len(results)), key=lambda number: number not in self.in_place)
        owners = {self._words[number]: number for number in reversed(order)}
        self._copied = [number for number, word in enumerate(self._words) if owners[word] != number]
        self._owners = {number: word for word, number in owners.items() if number not in self.in_place}
        binding = self._fitted.binding
        self.can_fail = bool(binding.checks) or any([stretch.library for stretch in binding.stretches])
        self._spare: list[_Workspace] = []
        self.launches = self.kernels = self._fitted.launches
        self.is_brief = all([each.is_brief for each in self._fitted.executables if each])
        self.seconds = sum([getattr(each, "work", 0) for each in self._fitted.executables]) / 2e10

    @property
    def plan(self) -> Plan:
        return report(self._fitted, self._instance)

    def compile(self) -> None:
        with lock:
            for executable in filter(None, self._fitted.executables):
                executable.compile()

    def release(self) -> None:
        """Give up the scratch memory, unless it is too small to matter."""
        if self._fitted.buffer_bytes >= buffers.SMALLEST_POOLED:
            self._spare.clear()

    def run(
        self, values: Sequence[Any], destinations: Mapping[int, Array] = _NO_DESTINATIONS, must_end: bool = False
    ) -> list[Array]:
        """The results, given an aligned array with each slot's strides, or a number for a 0-d one.

        A destination is row-major memory for the result with that number, and overlaps nothing that is read. With
        `must_end`, a run that has begun goes on after Ctrl-C.
        """
        with lock:
            # It is taken, not shared, since a signal handler may call in the middle of a run.
            space = self._spare.pop() if self._spare else None
            if space is None or space.settings != all_settings():
                space = _Workspace(self)
            try:
                is_watched = _profiles() or (telemetry.API in sys.modules and telemetry.tracer() is not None)
                if space.call is None or must_end or is_watched:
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
            finally:
                self._spare[:] = (space,)

    def run_reporting(
        self, values: Sequence[Any], destinations: Mapping[int, Array] = _NO_DESTINATIONS
    ) -> tuple[list[Array], Sequence[tuple[Node, str]]]:
        """As `run`, with each node at which NumPy would report "divide", "over" or "invalid", in recorded order."""
        results = self.run(values, destinations)
        return [x if number in destinations or x.base is None else x.copy() for number, x in enumerate(results)], ()

    def _run_in_steps(
        self, space: _Workspace, values: Sequence[Any], destinations: Mapping[int, Array], must_end: bool
    ) -> list[Array]:
        given = {
            slot: value if slot.shape else np.asarray(value, slot.dtype)
            for slot, value in zip(self.slots, values, strict=True)
        }
        run = Run(self._fitted, self._instance, [], given)
        direct = {self._owners[n]: each for n, each in destinations.items() if n in self._owners and not self.can_fail}
        run.memory, run.must_end = space.temporaries | direct, must_end
        run.execute()
        results = [run.arrays[word] for word in self._words]
        for number in self._copied:
            results[number] = buffers.copy_of(results[number], results[number].dtype)
        for number, destination in destinations.items():
            if results[number] is not destination:
                destination[...], results[number] = results[number], destination
        return results


class GpuRoutine(Routine):
    """Its arrays are a GPU's, but for 0-d ones. Its scratch memory comes from the device's pool."""

    def compile(self) -> None:
        gpu: Any = self._fitted.device
        models: Any = [
            DeviceArray(gpu, None, x.shape, x.dtype) if x.shape else np.zeros((), x.dtype) for x in self.slots
        ]
        run: Any = self._run_type(self._fitted, self._instance, [], dict(zip(self.slots, models, strict=True)))
        with lock:
            run.compile()

    def run(
        self, values: Sequence[Any], destinations: Mapping[int, Array] = _NO_DESTINATIONS, must_end: bool = False
    ) -> list[Array]:
        run = self._run_type(self._fitted, self._instance, [], dict(zip(self.slots, values, strict=True)))
        run.memory = {self._owners[number]: each for number, each in destinations.items() if number in self._owners}
        run.must_end = must_end
        with lock:
            run.execute()
        return [run.arrays[word] for word in self._words]


class _Workspace:
    """A routine's scratch memory, and if one native call can run it, that call with its frame."""

    def __init__(self, routine: Routine) -> None:
        fitted, binding = routine._fitted, routine._fitted.binding
        buffers.require(fitted.buffer_bytes)
        self.settings = all_settings()
        self.temporaries = _temporaries(routine)
        self.call: Callable[[], None] | None = None
        if routine.can_fail or routine._copied:
            return
        (stretch,), (executable,) = binding.stretches, fitted.executables
        assert executable is not None
        self._run = Run(fitted, routine._instance, [], {slot: np.zeros((), slot.dtype) for slot in routine.reads})
        self.frame = self._run.frame
        for word, memory in self.temporaries.items():
            self.frame[word] = address_of(memory)
        words = {slot: binding.words[routine._instance.slots[slot]] for slot in routine.reads}
        used = [(number, slot, words[slot]) for number, slot in enumerate(routine.slots) if slot in words]
        self.arrays = [(number, word) for number, slot, word in used if slot.shape]
        self.numbers = [
            (number, np.ndarray((), slot.dtype, self._run.scalars, (word - len(binding.inputs)) * SCALAR_BYTES))
            for number, slot, word in used
            if not slot.shape
        ]
        made = {buffer.word: buffer for buffer in stretch.allocates}
        self.results: list[tuple[Any, ...]] = [
            (number, word, *_maker(made[word])) if word in made else (number, word, None, None, None)
            for number, word in enumerate(routine._words)
        ]
        self._scratch = buffers.empty((executable.scratch_bytes(),), UINT8)
        with counters.timed(counters.PLANNING, "prepare a routine", shares_of(routine._instance.nodes)):
            self.call = executable.prepared_call(self.frame, address_of(self._scratch))


def _maker(buffer: Buffer) -> tuple[Any, ...]:
    return np.empty if buffer.nbytes < buffers.SMALLEST_POOLED else buffers.empty, buffer.shape, buffer.dtype


def _temporaries(routine: Routine) -> dict[int, Array]:
    """By word. Stretches share blocks, which come in few sizes so that the total stays near the peak."""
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

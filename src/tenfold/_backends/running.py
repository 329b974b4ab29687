"""A plan at one set of sizes, and one run of it."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tenfold._backends import attribution
from tenfold._backends.protocol import Executable, KernelDevice
from tenfold._backends.reference import counted_step, run_step
from tenfold._base import buffers, counters, float_errors, telemetry
from tenfold._base.dtypes import Array
from tenfold._graph.kinds import VIEW
from tenfold._graph.kinds.indexed import index_error
from tenfold._graph.layout import view_of
from tenfold._graph.node import COMPUTED_BEFORE, Node
from tenfold._planner.binding import Binding, Stretch
from tenfold._planner.program import Instance
from tenfold._planner.translation import LibraryStep

SCALAR_BYTES = 16  # the room for each scalar in a run's memory, which is enough for a complex128


class Fitted:
    """A plan at one set of sizes."""

    is_loaded = False

    def __init__(self, binding: Binding, device: KernelDevice) -> None:
        self.binding = binding
        self.device = device
        self.executables = [device.prepare(each.launches) if each.launches else None for each in binding.stretches]
        self.launches = sum([len(stretch.launches) for stretch in binding.stretches])
        self.buffer_bytes = binding.peak_bytes([0] * len(binding.stretches))
        lengths = [binding.words[binding.template.entries[entry_id].inputs[1]] for entry_id in binding.checks]
        self.checks = [  # each check's entry, and the word of its length among the scalars
            (entry_id, (word - len(binding.inputs)) * SCALAR_BYTES // 8)
            for entry_id, word in zip(binding.checks, lengths, strict=True)
        ]

    def load(self) -> None:
        """Compile the kernels of all stretches at once. A profile has them compiled one by one, to time each."""
        if not self.is_loaded and not counters.active.get():
            self.device.load(self.executables)
            self.is_loaded = True

    @property
    def peak_bytes(self) -> int:
        return self.binding.peak_bytes([each.scratch_bytes() if each else 0 for each in self.executables])


class Run:
    """One run of a fitted plan: its arrays, and the frame of addresses and offsets that its kernels read."""

    is_compiled = False
    nodes: Sequence[Node] = ()  # the pending nodes, for a run that must name those that have errors

    def __init__(
        self, fitted: Fitted, instance: Instance, held: list[Node], substitutes: Mapping[Node, Array] = {}
    ) -> None:
        self.fitted = fitted
        self.instance = instance
        self.held = held
        self.memory: Mapping[int, Array] = {}  # the caller's arrays, by the words of the buffers that they replace
        self.must_end = fitted.binding.overwrites_inputs  # once begun, it goes on even after Ctrl-C
        binding, nodes = fitted.binding, instance.nodes
        self.arrays: list[Any] = [
            substitutes.get(nodes[entry_id], nodes[entry_id].data) for entry_id in (*binding.inputs, *binding.scalars)
        ]
        given, inputs = len(self.arrays), len(binding.inputs)
        self.scalars = array("q", b"".join([x.tobytes().ljust(SCALAR_BYTES, b"\0") for x in self.arrays[inputs:]]))
        start = self.scalars.buffer_info()[0]
        addresses = [*map(buffers.address_of, self.arrays[:inputs])]
        addresses += range(start, start + SCALAR_BYTES * (given - inputs), SCALAR_BYTES)
        self.arrays += [None] * (binding.address_count - given)
        self.frame = array("q", [*addresses, *[0] * (binding.address_count - given), *binding.offsets(instance.starts)])

    @classmethod
    def without_arrays(cls, fitted: Fitted, instance: Instance, slots: Sequence[Node]) -> Run:
        """A run whose frame and scalars the caller fills in anew for each call."""
        return cls(fitted, instance, [], {slot: np.zeros((), slot.dtype) for slot in slots})

    def slot_inputs(self, slots: Sequence[Node]) -> tuple[list[tuple[int, int]], list[tuple[int, Array]]]:
        """By a slot's number: the frame's word for each array that is read, and the memory for each scalar."""
        binding, entry_ids = self.fitted.binding, self.instance.entry_ids
        used = [
            (number, slot, binding.words[entry_ids[slot]]) for number, slot in enumerate(slots) if slot in entry_ids
        ]
        return [(number, word) for number, slot, word in used if slot.shape], [
            (number, np.ndarray((), slot.dtype, self.scalars, (word - len(binding.inputs)) * SCALAR_BYTES))
            for number, slot, word in used
            if not slot.shape
        ]

    def require_memory(self) -> None:
        buffers.require(self.fitted.buffer_bytes)

    def execute(self) -> None:
        with telemetry.span("execute", launches=self.fitted.launches, bytes=self.fitted.buffer_bytes):
            self._run_stretches()

    def _run_stretches(self) -> None:
        binding, arrays = self.fitted.binding, self.arrays
        self.fitted.load()
        for stretch, executable in zip(binding.stretches, self.fitted.executables, strict=True):
            for buffer in stretch.allocates:
                if (made := self.memory.get(buffer.word)) is None:
                    made = self.call(stretch.library) if stretch.library else buffers.empty(buffer.shape, buffer.dtype)
                arrays[buffer.word], self.frame[buffer.word] = made, buffers.address_of(made)
                del made
            if executable:
                self.launch(stretch, executable)
                self.raise_bad_index()
            for buffer in stretch.frees:
                arrays[buffer.word] = None
        self.settle()
        counters.count("launches", self.fitted.launches)

    def launch(self, stretch: Stretch, executable: Executable) -> None:
        progress = array("q", (0, 0))
        run = partial(self._run_timed, stretch, executable) if counters.active.get() else executable.run
        if not self.must_end:
            run(self.frame, progress)
            return
        # Such a plan is one stretch. Once begun it must end with its results kept, since what it replaces is gone.
        try:
            run(self.frame, progress)
            self.settle()
        except BaseException:
            if any(progress):
                executable.run(self.frame, progress, len(stretch.launches) if counters.active.get() else None)
                self.settle()
            raise

    def labels(self, stretch: Stretch) -> list[tuple[str, counters.Shares, int]]:
        """For a profile: each launch's name, its lines and the bytes that it moves."""
        binding, found = self.fitted.binding, []
        for step, launch in zip(stretch.steps, stretch.launches, strict=True):
            fused = attribution.fused_nodes(binding, step, self.instance.nodes)
            name = ", ".join(dict.fromkeys([node.name for node in fused if node.kind is not VIEW])) or "copy"
            found.append((name, attribution.shares_of(fused), attribution.bytes_moved(binding, step, launch)))
        return found

    def compile(self) -> None:
        """Do now all that needs the lock."""
        self.fitted.load()
        for stretch, executable in zip(self.fitted.binding.stretches, self.fitted.executables, strict=True):
            if executable:
                self._compile_timed(stretch, executable) if counters.active.get() else executable.compile()
        self.is_compiled = True

    def _compile_timed(self, stretch: Stretch, executable: Executable) -> None:
        for count, (_, share, _) in enumerate(self.labels(stretch), 1):
            with counters.timed(counters.PLANNING, "prepare a launch", share):
                executable.compile(count)

    def _run_timed(self, stretch: Stretch, executable: Executable, frame: array[int], progress: array[int]) -> None:
        # Everything is compiled first, since a run that has begun may have to end.
        if not self.is_compiled:
            self._compile_timed(stretch, executable)
        for count, label in enumerate(self.labels(stretch), 1):
            with counters.timed(counters.RUNNING, *label):
                executable.run(frame, progress, count)

    def raise_bad_index(self) -> None:
        """Raise for the earliest bad index, which may have caused any others. It is in the word after the length."""
        for entry_id, word in self.fitted.checks:
            if index := self.scalars[word + 1]:
                node = self.instance.nodes[entry_id]
                raise index_error(index, node.detail, self.scalars[word], node.source)

    def call(self, step: LibraryStep, remark: str = "") -> Array:
        """Run a NumPy step. `remark` follows its name in a profile."""
        words, node = self.fitted.binding.words, self.instance.nodes[step.entry_id]
        whole = {stored: np.asarray(self.arrays[words[stored]]) for stored in dict.fromkeys(step.reads)}
        operands = [
            whole[stored] if view is None else view_of(whole[stored], self.instance.layouts[view])
            for stored, view in step.operands
        ]
        with counted_step(node, remark, node.nbytes + sum([operand.nbytes for operand in operands])):
            result: Array = float_errors.logging_context().run(run_step, node, operands)
        float_errors.note_logged(node.source)
        return result

    def settle(self) -> None:
        """Give the kept nodes their data, and mark the held nodes as computed before."""
        binding = self.fitted.binding
        for node in self.held:
            node.keep = max(node.keep, COMPUTED_BEFORE)
        kept = binding.template.kept
        for node, entry_id in self.instance.entry_ids.items() if self.held else ():
            if entry_id in kept:
                node.settle(self.arrays[binding.words[entry_id]])

"""The back end that plans a graph and runs it as kernels on a device."""

from __future__ import annotations

import functools
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

from tenfold._backends.protocol import Executable, KernelDevice
from tenfold._backends.reference import call_library
from tenfold._base import buffers, counters
from tenfold._base.dtypes import Array
from tenfold._base.quiet import quiet_context
from tenfold._graph.indexed import index_error
from tenfold._graph.layout import view_of
from tenfold._graph.node import COMPUTED_BEFORE, Node
from tenfold._graph.walk import held_elsewhere
from tenfold._planner.binding import Binding
from tenfold._planner.program import Geometry, Instance, Program, describe
from tenfold._planner.template import LibraryStep, Template, make_template

MOST_PLANS = 256
MOST_SIZES = 8  # for each plan
_SCALAR_BYTES = 16


class Fitted:
    """A plan at one set of sizes."""

    def __init__(self, template: Template, geometry: Geometry, device: KernelDevice) -> None:
        self.binding = binding = Binding(template, geometry)
        self.executables = [device.prepare(each.launches) if each.launches else None for each in binding.stretches]
        self.launches = sum([len(stretch.launches) for stretch in binding.stretches])
        self.buffer_bytes = binding.peak_bytes([0] * len(binding.stretches))

    @property
    def peak_bytes(self) -> int:
        return self.binding.peak_bytes([each.scratch_bytes() if each else 0 for each in self.executables])


class _CachedPlan:
    def __init__(self, device: KernelDevice, program: Program) -> None:
        counters.count("plans")
        template = functools.cache(functools.partial(make_template, program))
        self.fit = functools.lru_cache(MOST_SIZES)(functools.partial(_fit, device, template))


def _fit(device: KernelDevice, template: Any, geometry: Geometry) -> Fitted:
    fitted = Fitted(template(True), geometry, device)
    # Once an input is overwritten there is no way back, so a run that may be interrupted leaves its inputs alone.
    if fitted.binding.overwrites_inputs and not all(each and each.is_brief for each in fitted.executables):
        return Fitted(template(False), geometry, device)
    return fitted


class PlannedBackend:
    def __init__(self, device: KernelDevice) -> None:
        self._device = device
        self._plan = functools.lru_cache(MOST_PLANS)(functools.partial(_CachedPlan, device))

    def fit(self, nodes: list[Node], outputs: Sequence[Node]) -> tuple[Fitted, Instance, list[Node]]:
        """The plan for these nodes, none of them empty; what to run it on; and the nodes that others hold."""
        held = held_elsewhere(nodes)
        pending = [node for node in held if node.data is None]
        program, instance = describe(nodes, outputs, held)
        return self._plan(program).fit(instance.geometry), instance, pending

    def run(self, nodes: list[Node], outputs: Sequence[Node]) -> None:
        fitted, instance, held = self.fit(nodes, outputs)
        buffers.require(fitted.buffer_bytes)
        Run(fitted, instance, held).execute()

    def compile(self, nodes: list[Node], result: Node, destination: Node) -> tuple[Fitted, Instance]:
        """A plan of its own, ready to run, that may work in the memory of one input."""
        counters.count("plans")
        program, instance = describe(nodes, [result], (), destination)
        fitted = Fitted(make_template(program, overwrite_inputs=True), instance.geometry, self._device)
        for executable in filter(None, fitted.executables):
            executable.compile()
        return fitted, instance


class Run:
    def __init__(
        self, fitted: Fitted, instance: Instance, held: list[Node], substitutes: Mapping[Node, Array] = {}
    ) -> None:
        self.fitted = fitted
        self.instance = instance
        self.held = held
        self.memory: Mapping[int, Array] = {}  # the caller's, in place of the buffers that have these words
        binding, nodes = fitted.binding, instance.nodes
        self.arrays: list[Any] = [
            substitutes.get(nodes[slot], nodes[slot].data) for slot in (*binding.inputs, *binding.scalars)
        ]
        given, inputs = len(self.arrays), len(binding.inputs)
        self.scalars = array("q", b"".join([x.tobytes().ljust(_SCALAR_BYTES, b"\0") for x in self.arrays[inputs:]]))
        start = self.scalars.buffer_info()[0]
        addresses = [*map(buffers.address_of, self.arrays[:inputs])]
        addresses += range(start, start + _SCALAR_BYTES * (given - inputs), _SCALAR_BYTES)
        self.arrays += [None] * (binding.address_count - given)
        self.frame = array("q", [*addresses, *[0] * (binding.address_count - given), *binding.offsets(instance.starts)])

    def execute(self) -> None:
        binding, arrays = self.fitted.binding, self.arrays
        for stretch, executable in zip(binding.stretches, self.fitted.executables, strict=True):
            for buffer in stretch.allocates:
                if (made := self.memory.get(buffer.word)) is None:
                    made = self.call(stretch.library) if stretch.library else buffers.empty(buffer.shape, buffer.dtype)
                arrays[buffer.word], self.frame[buffer.word] = made, buffers.address_of(made)
                del made
            if executable:
                self.launch(executable)
                self.raise_bad_index()
            for buffer in stretch.frees:
                arrays[buffer.word] = None
        self.settle()
        counters.count("launches", self.fitted.launches)

    def launch(self, executable: Executable) -> None:
        progress = array("q", (0, 0))
        if not (self.fitted.binding.overwrites_inputs or self.memory):
            executable.run(self.frame, progress)
            return
        # Such a plan is one stretch. Once begun it must end with its results kept, since what it replaces is gone.
        try:
            executable.run(self.frame, progress)
            self.settle()
        except BaseException:
            if any(progress):
                executable.run(self.frame, progress)
                self.settle()
            raise

    def raise_bad_index(self) -> None:
        """A kernel reports one in the word after the length. The earliest may have caused any others."""
        binding = self.fitted.binding
        for slot in binding.checks:
            word = (binding.words[binding.template.entries[slot].inputs[1]] - len(binding.inputs)) * _SCALAR_BYTES // 8
            length, index = self.scalars[word : word + 2]
            if index:
                node = self.instance.nodes[slot]
                raise index_error(index, node.detail, length, node.source)

    def call(self, step: LibraryStep) -> Array:
        nodes, words = self.instance.nodes, self.fitted.binding.words
        operands = [
            self.arrays[words[stored]]
            if view is None
            else view_of(self.arrays[words[stored]], self.instance.layouts[view])
            for stored, view in step.operands
        ]
        node = nodes[step.slot]
        counters.count_numpy_step(node.name, node.source, node.nbytes)
        result: Array = quiet_context().run(call_library, node, operands)
        return result

    def settle(self) -> None:
        binding = self.fitted.binding
        for node in self.held:
            node.keep = max(node.keep, COMPUTED_BEFORE)
        kept = binding.template.kept
        for node, slot in self.instance.slots.items() if self.held else ():
            if slot in kept:
                node.settle(self.arrays[binding.words[slot]])

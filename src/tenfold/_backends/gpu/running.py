"""One run of a plan on a GPU. It returns once the commands are queued, unless an index may be bad."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tenfold._backends.gpu.device import Arguments, Gpu, Queue
from tenfold._backends.gpu.jobs import REPORTS, BufferKey
from tenfold._backends.running import Fitted, Run
from tenfold._base import counters
from tenfold._base.accelerators import DeviceArray
from tenfold._base.devices import THROUGH_THE_HOST, gpus
from tenfold._base.dtypes import INT64
from tenfold._base.errors import UnsupportedError
from tenfold._base.signals import uninterrupted
from tenfold._graph.kinds.indexed import index_error
from tenfold._graph.node import Node
from tenfold._planner.binding import Stretch
from tenfold._planner.program import Instance


class GpuRun(Run):
    """A run whose buffers are on a GPU."""

    def __init__(
        self, fitted: Fitted, instance: Instance, held: list[Node], substitutes: Mapping[Node, Any] = {}
    ) -> None:
        self.fitted, self.instance, self.held, self.memory = fitted, instance, held, {}
        self.gpu: Gpu = fitted.device  # type: ignore[assignment]
        binding, nodes = fitted.binding, instance.nodes
        self.must_end = binding.overwrites_inputs
        given = [substitutes.get(nodes[slot], nodes[slot].data) for slot in (*binding.inputs, *binding.scalars)]
        self.arrays = [*given, *[None] * (binding.address_count - len(given)), *binding.offsets(instance.starts)]

    def require_memory(self) -> None:
        """Check nothing. A GPU does not overcommit, so allocating fails if memory is short."""

    def settle(self) -> None:
        super().settle()
        for node in self.instance.entry_ids:
            if isinstance(node.data, DeviceArray) and node.place.accelerator is not self.gpu:
                node.place = gpus[self.gpu.device].loose

    def _queues(self) -> Iterator[tuple[Stretch, Queue | None]]:
        queues: Any = self.fitted.executables
        return zip(self.fitted.binding.stretches, queues, strict=True)

    def compile(self) -> None:
        """Compile every launch for arrays like the given ones, which need have no memory."""
        for stretch, queue in self._queues():
            for buffer in stretch.allocates:
                self.arrays[buffer.word] = DeviceArray(self.gpu, None, buffer.shape, buffer.dtype)
            if queue:
                for launch in range(len(stretch.launches)):
                    queue.steps(launch, self._frame(queue))

    def _frame(self, queue: Queue) -> Arguments:
        binding = self.fitted.binding
        given = len(binding.inputs) + len(binding.scalars)
        return Arguments(self.arrays, 16 * (given + 1), bool(binding.checks) or queue.may_be_cut)

    def _run_stretches(self) -> None:
        for stretch, queue in self._queues():
            for buffer in stretch.allocates:
                made: Any = self.memory.get(buffer.word)
                if made is None and stretch.library:
                    made = self.gpu.upload(self.call(stretch.library, THROUGH_THE_HOST))
                self.arrays[buffer.word] = self.gpu.empty(buffer.shape, buffer.dtype) if made is None else made
            if queue:
                self._launch(stretch, queue)
            for buffer in stretch.frees:
                self.arrays[buffer.word] = None
        self.settle()
        counters.count("launches", self.fitted.launches)

    def _launch(self, stretch: Stretch, queue: Queue) -> None:
        gpu, frame, binding = self.gpu, self._frame(queue), self.fitted.binding
        labels = self.labels(stretch) if counters.active.get() else None
        arrays = enumerate(self.arrays[: binding.address_count])
        memories: dict[BufferKey, Any] = {word: x for word, x in arrays if type(x) is DeviceArray}
        reports = gpu.empty((frame.report_bytes // 16, 2), INT64) if frame.has_reports else None
        memories[REPORTS], idle, batches = reports, list[Any](), []
        for launch in range(len(stretch.launches)):
            with counters.timed(counters.PLANNING, "prepare a launch", labels[launch][1] if labels else None):
                batches.append(queue.commands(launch, frame, memories, idle))
        if reports is not None:
            batches[0].insert(0, gpu.clear(reports, reports.nbytes))
        with uninterrupted() if self.must_end else counters.NOTHING:
            if labels is None:
                gpu.submit([command for batch in batches for command in batch])
            for label, batch in zip(labels or (), batches, strict=False):
                with counters.timed(counters.RUNNING, *label):
                    gpu.submit(batch)
                    gpu.synchronize()
            if self.must_end:
                self.settle()
        if reports is not None:
            self._raise_reported(np.asarray(reports).tolist())

    def _raise_reported(self, reports: list[list[int]]) -> None:
        """Raise any error that kernels reported. The first report is of a loop cut short, and the rest are by word."""
        if reports[0][0]:
            raise UnsupportedError(
                f"the driver of {self.gpu.device} ends a thread's loops after 65,535 turns, and this needs more. "
                "Use a newer Mesa or another device."
            )
        binding = self.fitted.binding
        for slot in binding.checks:
            word = binding.words[binding.template.entries[slot].inputs[1]]
            if reports[word + 1][0]:
                node = self.instance.nodes[slot]
                raise index_error(reports[word + 1][1], node.detail, int(self.arrays[word]), node.source)

"""Plans as users see them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tenfold._base.devices import CPU
from tenfold._base.dtypes import DType, Shape
from tenfold._base.source import describe
from tenfold._graph import places
from tenfold._graph.node import SLOT, VIEW, Node
from tenfold._graph.stored import is_unread, stored_of
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.evaluation import backend_at, lock, needs_shards, results_to_plan

if TYPE_CHECKING:
    from tenfold._backends.running import Fitted
    from tenfold._planner.program import Instance

_MOST_SHOWN = 12  # names, lines or sizes in one list


@dataclass(frozen=True, eq=False)
class StoredValue:
    """A value in memory: an input, or what a step writes."""

    name: str
    shape: Shape
    dtype: DType
    reason: str
    source: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def _type(self) -> str:
        return f"{self.name} {self.dtype}{list(self.shape)}"

    def __str__(self) -> str:
        return f"{self._type}, {self.nbytes:,} bytes, because {self.reason}"


@dataclass(frozen=True)
class Step:
    """A kernel launch, or a call that NumPy runs."""

    is_kernel: bool
    operations: tuple[str, ...]
    reads: tuple[StoredValue, ...]
    stores: tuple[StoredValue, ...]
    sources: tuple[str, ...]  # "file:line" for each line that wrote one of the operations
    schedule: str | None  # how threads share a kernel

    def _lines(self) -> list[str]:
        names = [name if times == 1 else f"{name} x {times}" for name, times in Counter(self.operations).items()]
        lines = [f"{f'kernel ({self.schedule})' if self.is_kernel else 'NumPy'}: {_listed(names) or 'copy'}"]
        lines += [f"reads {_listed([value._type for value in self.reads])}"] * bool(self.reads)
        return [*lines, *[f"stores {value}" for value in self.stores], f"from {_listed(self.sources)}"]

    def __str__(self) -> str:
        return "\n     ".join(self._lines())


@dataclass(frozen=True)
class Pass:
    """Values that are computed together, a shard at a time."""

    names: tuple[str, ...]
    sources: tuple[str, ...]
    places: tuple[str, ...]  # where each is put: "memory", "disk", "cluster" or a file's name
    shards: int
    shard_shape: Shape  # along the first value's axes, and then those that it reduces
    bytes_read: int  # from files and spills
    bytes_written: int
    peak_bytes: int  # of one shard

    def __str__(self) -> str:
        stores = _listed([f"{name} to {place}" for name, place in zip(self.names, self.places, strict=True)])
        return (
            f"{stores}, in {_counted(self.shards, 'shard')} of {list(self.shard_shape)} and {self.peak_bytes:,} bytes; "
            f"reads {self.bytes_read:,} bytes and writes {self.bytes_written:,}; from {_listed(self.sources)}"
        )


@dataclass(frozen=True, repr=False)
class Plan:
    """What computing some tensors would do, in order, and the memory that it would take.

    If it has passes, its steps, inputs and buffers are those of one shard of each.
    """

    steps: tuple[Step, ...] = ()
    inputs: tuple[StoredValue, ...] = ()  # but for single numbers
    peak_bytes: int = 0  # the most that it holds at once beyond its inputs, with its threads' scratch memory
    buffer_sizes: tuple[int, ...] = ()  # the bytes of each buffer that it allocates; one may serve several values
    output_bytes: int = 0  # of the values that outlive it
    device: str = CPU
    passes: tuple[Pass, ...] = ()  # none if it runs whole

    @property
    def shards(self) -> int:
        return sum([each.shards for each in self.passes])

    @property
    def kernels(self) -> list[Step]:
        return [step for step in self.steps if step.is_kernel]

    @property
    def numpy_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.is_kernel]

    @property
    def allocations(self) -> int:
        return len(self.buffer_sizes)

    def to_dot(self) -> str:
        """The plan in Graphviz's language."""
        from tenfold._runtime import drawing  # few programs get here

        return drawing.to_dot(self)

    def _repr_html_(self) -> str:
        from tenfold._runtime import drawing

        return drawing.to_html(self)

    def _summary(self) -> list[str]:
        title = "Plan" if self.device == CPU else f"Plan on {self.device}"
        counts = sorted(Counter(self.buffer_sizes).items(), reverse=True)
        sizes = _listed([f"{size:,} bytes" if times == 1 else f"{times} x {size:,} bytes" for size, times in counts])
        return [
            f"{title}: {_counted(len(self.kernels), 'kernel')}, {_counted(len(self.numpy_steps), 'NumPy step')}",
            f"Memory: a peak of {self.peak_bytes:,} bytes beyond its inputs, an output of {self.output_bytes:,} bytes, "
            f"{_counted(self.allocations, 'allocation')}{f' ({sizes})' if sizes else ''}",
            *[f"Pass {number}: {each}" for number, each in enumerate(self.passes, 1)],
            *["One shard of each pass runs:"] * bool(self.passes and self.steps),
        ]

    def __repr__(self) -> str:
        return "\n".join([*self._summary(), *[f"{number:>3}. {step}" for number, step in enumerate(self.steps, 1)]])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _listed(items: Sequence[str]) -> str:
    rest = f" and {len(items) - _MOST_SHOWN} more" if len(items) > _MOST_SHOWN else ""
    return ", ".join(items[:_MOST_SHOWN]) + rest


def would_shard(nodes: list[Node], outputs: Sequence[Node]) -> bool:
    is_plain = not any([node.kind is SLOT or node.place.accelerator for node in nodes])
    return is_plain and needs_shards(nodes, outputs)


def explain(outputs: Sequence[Node]) -> Plan:
    outputs = [node.stored for node in outputs]
    with lock:
        nodes = pending_nodes(outputs)
        if would_shard(nodes, outputs):
            from tenfold._runtime.shards import jobs, reports

            return reports.report(jobs.schedule_for(nodes, jobs.with_kept(nodes, outputs))[0])
        if not (results := [node for node in results_to_plan(nodes, outputs) if node.kind is not SLOT]):
            return Plan()
        return report(*backend_at(places.common([node.place for node in results])).fit(nodes, results)[:2])


def shards_of(node: Node) -> tuple[Shape, str]:
    """The edges of a node's shards, and where they are or would be made."""
    with lock:
        nodes = pending_nodes([node])
        if nodes and would_shard(nodes, [node]):
            from tenfold._runtime.shards import jobs

            schedule, _ = jobs.schedule_for(nodes, [node])
            (target,) = [x for each in schedule.passes for x in each.targets if x.node is schedule.copies[node]]
            file = stored_of(node.inputs[0] if node.kind is VIEW else node)
            place = "cluster" if schedule.workers else schedule.place_of(target.node)
            return target.block, file.name if file and is_unread(node) else place
    return node.shape, "disk" if stored_of(node) else str(node.place.device) if node.place.accelerator else "memory"


def report(fitted: Fitted, instance: Instance) -> Plan:
    from tenfold._backends.attribution import fused_nodes
    from tenfold._planner.inlining import IN_PLACE
    from tenfold._planner.translation import KernelStep

    binding, nodes, template = fitted.binding, instance.nodes, fitted.binding.template
    schedules = iter([name for each in fitted.executables if each for name in each.schedules])

    def stored(slot: int) -> StoredValue:
        node, reason = nodes[template.spares.get(slot, slot)], template.reasons.get(slot)
        name = "input" if reason is None else node.name
        return StoredValue(name, binding.shape_of(slot), node.dtype, reason or "it is given", describe(node.source))

    values = {slot: stored(slot) for slot in binding.inputs}
    inputs, steps = tuple(values.values()), []
    for step in template.steps:
        # An update reads nothing of the value that it changes, but comes after whatever made that.
        changed = [
            slot if slot in values else template.entries[slot].inputs[0]
            for slot in step.writes
            if slot not in template.spares and template.entries[slot].kind in IN_PLACE
        ]
        reads = tuple([values[slot] for slot in dict.fromkeys([*step.reads, *changed]) if slot in values])
        values.update({slot: stored(slot) for slot in step.writes})
        fused, stores = fused_nodes(binding, step, nodes), tuple([values[slot] for slot in step.writes])
        sources = dict.fromkeys([*[describe(node.source) for node in fused], *[value.source for value in stores]])
        schedule = next(schedules) if isinstance(step, KernelStep) else None
        is_copy = isinstance(step, KernelStep) and not step.computes
        names = tuple([node.name for node in fused if node.kind is not VIEW and not is_copy])
        steps.append(Step(schedule is not None, names, reads, stores, tuple(sources), schedule))
    sizes = tuple([buffer.nbytes for stretch in binding.stretches for buffer in stretch.allocates])
    output_bytes = sum([values[slot].nbytes for slot in template.kept])
    return Plan(tuple(steps), inputs, fitted.peak_bytes, sizes, output_bytes, fitted.device.device)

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
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.evaluation import backend_at, lock, results_to_plan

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


@dataclass(frozen=True, repr=False)
class Plan:
    """What computing some tensors would do, in order, and the memory that it would take."""

    steps: tuple[Step, ...] = ()
    inputs: tuple[StoredValue, ...] = ()  # but for single numbers
    peak_bytes: int = 0  # the most that it holds at once beyond its inputs, with its threads' scratch memory
    buffer_sizes: tuple[int, ...] = ()  # the bytes of each buffer that it allocates; one may serve several values
    output_bytes: int = 0  # of the values that outlive it
    device: str = CPU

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
        ]

    def __repr__(self) -> str:
        return "\n".join([*self._summary(), *[f"{number:>3}. {step}" for number, step in enumerate(self.steps, 1)]])


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _listed(items: Sequence[str]) -> str:
    rest = f" and {len(items) - _MOST_SHOWN} more" if len(items) > _MOST_SHOWN else ""
    return ", ".join(items[:_MOST_SHOWN]) + rest


def explain(outputs: Sequence[Node]) -> Plan:
    outputs = [node.stored for node in outputs]
    with lock:
        nodes = pending_nodes(outputs)
        if not (results := [node for node in results_to_plan(nodes, outputs) if node.kind is not SLOT]):
            return Plan()
        return report(*backend_at(places.common([node.place for node in results])).fit(nodes, results)[:2])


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

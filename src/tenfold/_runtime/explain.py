"""Plans as users see them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tenfold._base.dtypes import DType, Shape
from tenfold._base.source import describe
from tenfold._graph.node import VIEW, Node
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.evaluation import lock, planned_backend, results_to_plan

if TYPE_CHECKING:
    from tenfold._backends.planned import Fitted
    from tenfold._planner.binding import Binding
    from tenfold._planner.program import Instance

_MOST_SHOWN = 12  # names or lines in one list


@dataclass(frozen=True)
class StoredValue:
    """A value that a step writes to memory."""

    name: str
    shape: Shape
    dtype: DType
    reason: str
    source: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.name} {self.dtype}{list(self.shape)}, {self.nbytes:,} bytes, because {self.reason}"


@dataclass(frozen=True)
class Step:
    """A kernel launch, or a call that NumPy runs."""

    is_kernel: bool
    operations: tuple[str, ...]
    stores: tuple[StoredValue, ...]
    sources: tuple[str, ...]  # "file:line" for each line that wrote one of the operations
    schedule: str | None  # how threads share a kernel

    def __str__(self) -> str:
        names = [name if times == 1 else f"{name} x {times}" for name, times in Counter(self.operations).items()]
        lines = [f"{f'kernel ({self.schedule})' if self.is_kernel else 'NumPy'}: {_listed(names) or 'copy'}"]
        lines += [f"stores {value}" for value in self.stores]
        return "\n     ".join([*lines, f"from {_listed(self.sources)}"])


@dataclass(frozen=True, repr=False)
class Plan:
    """What computing some tensors would do, in order."""

    steps: tuple[Step, ...]
    peak_bytes: int  # the most that it holds at once, beyond its inputs

    @property
    def kernels(self) -> list[Step]:
        return [step for step in self.steps if step.is_kernel]

    @property
    def numpy_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.is_kernel]

    def __repr__(self) -> str:
        counts = [_counted(len(self.kernels), "kernel"), _counted(len(self.numpy_steps), "NumPy step")]
        head = f"Plan: {', '.join(counts)}, at most {self.peak_bytes:,} bytes beyond its inputs"
        return "\n".join([head, *[f"{number:>3}. {step}" for number, step in enumerate(self.steps, 1)]])


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _listed(items: Sequence[str]) -> str:
    rest = f" and {len(items) - _MOST_SHOWN} more" if len(items) > _MOST_SHOWN else ""
    return ", ".join(items[:_MOST_SHOWN]) + rest


def explain(outputs: Sequence[Node]) -> Plan:
    with lock:
        nodes = pending_nodes(outputs)
        if not (results := results_to_plan(nodes, outputs)):
            return Plan((), 0)
        return report(*planned_backend().fit(nodes, results)[:2])


def report(fitted: Fitted, instance: Instance) -> Plan:
    schedules = iter([name for each in fitted.executables if each for name in each.schedules])
    return Plan(tuple(_steps(fitted.binding, instance.nodes, schedules)), fitted.peak_bytes)


def _steps(binding: Binding, nodes: Sequence[Node], schedules: Iterator[str]) -> Iterable[Step]:
    from tenfold._planner.translation import KernelStep

    template = binding.template
    for step in template.steps:
        slots = step.computes if isinstance(step, KernelStep) else step.writes
        fused = list(dict.fromkeys([nodes[slot] for slot in slots]))
        stores = []
        for slot in step.writes:
            node = nodes[template.spares.get(slot, slot)]
            shape, reason = binding.shape_of(slot), template.reasons[slot]
            stores.append(StoredValue(node.name, shape, node.dtype, reason, describe(node.source)))
        sources = [*[describe(node.source) for node in fused], *[value.source for value in stores]]
        names = tuple([node.name for node in fused if node.kind is not VIEW])
        schedule = next(schedules) if isinstance(step, KernelStep) else None
        yield Step(schedule is not None, names, tuple(stores), tuple(dict.fromkeys(sources)), schedule)

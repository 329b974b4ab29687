"""Which source lines a plan's work belongs to, and how many bytes it moves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tenfold._base.counters import Shares
from tenfold._base.source import Source
from tenfold._graph.kinds import MAP, SLOT, VIEW
from tenfold._graph.node import Node
from tenfold._kernels.kernel import Launch, members
from tenfold._planner.binding import Binding
from tenfold._planner.translation import KernelStep, Step

_OTHER_COST = 10  # of a reduction, a gather or the like, in the units of Operation.cost


def fused_nodes(binding: Binding, step: Step, nodes: Sequence[Node]) -> list[Node]:
    """The operations that a step computes. A copy counts as the operation that needs it."""
    entry_ids = (step.computes if isinstance(step, KernelStep) else None) or step.writes
    return list(dict.fromkeys([nodes[binding.template.spares.get(entry_id, entry_id)] for entry_id in entry_ids]))


def shares_of(nodes: Iterable[Node]) -> Shares:
    """A fused kernel cannot be timed in parts, so its lines share it by the estimated cost of their operations."""
    shares: dict[Source | None, float] = {}
    for node in nodes:
        if node.data is not None or node.kind is SLOT:
            continue
        cost = node.detail.cost if node.kind is MAP else 0.01 if node.kind is VIEW else _OTHER_COST
        shares[node.source] = shares.get(node.source, 0) + max(cost, 0.01)
    return shares


def bytes_moved(binding: Binding, step: KernelStep, launch: Launch) -> int:
    """The bytes read and written, each counted once however often the kernel returns to it."""
    kernel, total = step.kernel, 0
    reads = [(value.detail, value.axes) for value in kernel.values if value.op in ("load", "gather")]
    writes = [(store.access, kernel.accesses[store.access].axes | store.value.axes) for store in kernel.stores]
    for accesses in (reads, writes):
        elements: dict[int, int] = {}
        for access, axes in accesses:
            if (entry_id := step.references[access].entry_id) is not None:
                elements[entry_id] = elements.get(entry_id, 0) + math.prod(
                    [launch.extents[axis] for axis in members(axes)]
                )
        for entry_id, count in elements.items():
            total += min(count, math.prod(binding.shape_of(entry_id))) * binding.dtype_of(entry_id).itemsize
    return total

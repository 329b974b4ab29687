"""Grouping, which walks a program forwards to merge groups into kernels.

An edge that cannot fuse raises the stage, and only groups of one stage merge. So kernels never form a cycle, and one
walk is enough. Two groups merge only if they span a common value, which proves that their extents are equal.
"""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tenfold._graph.kinds import SCAN
from tenfold._kernels.kernel import members
from tenfold._planner.fusion import KERNEL_COST, is_sealed
from tenfold._planner.indices import identity, moving_axes
from tenfold._planner.inlining import Group, runs_along_rows
from tenfold._planner.program import LONG, Entry

_MOST_STORES = 6  # arrays that one kernel makes are all in memory at once


@dataclass(eq=False, slots=True)
class KernelGroups:
    """The groups of one kernel. A row root has one value for each point of the outer axes; the others span them all."""

    groups: list[Group]
    stage: int
    rank: int
    inner: int | None  # a bit set of the inner axes, unknown until a reduction joins
    revisits_rows: bool  # per-row values may flow back into a later pass
    sealed: bool  # it is one group that nothing may join
    cost: int
    spans: set[int]  # the values that it needs exactly once at each point, as in `Group.spans`
    row_roots: set[int]
    method: Hashable = None  # kernels with passes merge only if this agrees: their strategy, or how their scans run

    @property
    def stores(self) -> int:
        return len([group for group in self.groups if group.escapes and group.root not in self.row_roots])

    @property
    def outer_axes(self) -> tuple[int, ...]:
        return tuple(members((1 << self.rank) - 1 & ~(self.inner or 0)))


class _Grouper:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.kernel_of: dict[int, KernelGroups] = {}
        self.standing_alone: set[int] = set()
        self.scans_before: dict[int, int] = {}  # by root, the longest chain of scans that leads to it or ends in it
        self.spanning: dict[tuple[int, int], int] = {}  # (stage, value) to the latest root that spans the value

    def add(self, group: Group) -> None:
        """Put a group in the kernel of its producers or of a sibling if it can join one, and otherwise in its own."""
        earlier = max([self.scans_before.get(entry_id, 0) for entry_id, _ in group.reads], default=0)
        self.scans_before[group.root] = earlier + (self.entries[group.root].kind is SCAN)
        own = self.alone(group)
        producers = list(dict.fromkeys([self.kernel_of[s] for s, _ in group.reads if s in self.kernel_of]))
        own.stage = max([producer.stage for producer in producers], default=0)
        latest = [producer for producer in producers if producer.stage == own.stage]
        self.kernel_of[group.root] = own
        self.standing_alone.update([group.root] * group.stands_alone)
        if len(latest) == 1 and self.follows_rows(group, own, latest[0]):
            own.row_roots, own.spans = {group.root}, set()
            self.merge(latest[0], own)
            return
        if self.can_merge([own, *latest]) and all(self.reads_in_step(group, kernel) for kernel in latest):
            for kernel in latest:
                own = self.merge(kernel, own)
        elif latest:
            own.stage += 1
        for value in sorted(group.spans) if group.rank and not own.sealed else ():
            sibling = self.kernel_of.get(self.spanning.get((own.stage, value), -1), own)
            if sibling is not own and self.can_merge([own, sibling]):
                own = self.merge(sibling, own)
            self.spanning[own.stage, value] = group.root

    def alone(self, group: Group) -> KernelGroups:
        """A kernel of just this group."""
        entry = self.entries[group.root]
        if not group.reduces:
            inner, method, revisits = None, None, False
            if entry.kind is SCAN:
                inner, revisits = group.inner, entry.detail.has_whole_rows
                # Scans that threads share can be in one kernel only if neither needs the other.
                method = None if revisits else group.root if entry.detail.is_alone else -self.scans_before[group.root]
            spans = {group.root, *group.spans}
            return KernelGroups(
                [group], 0, group.rank, inner, revisits, is_sealed(entry), group.cost, spans, set(), method
            )
        moving = moving_axes(group.domain)
        short = all(group.domain[moving[axis]] != LONG for axis in members(group.inner))
        revisits = runs_along_rows(self.entries, group.root) or (short and group.inner.bit_count() < group.rank)
        strategy = entry.detail.strategy
        revisits &= strategy is None
        return KernelGroups(
            [group], 0, group.rank, group.inner, revisits, False, group.cost, {*group.spans}, {group.root}, strategy
        )

    @staticmethod
    def can_merge(kernels: list[KernelGroups]) -> bool:
        return (
            not any(kernel.sealed for kernel in kernels)
            and len({(kernel.inner, kernel.method) for kernel in kernels} - {(None, None)}) <= 1
            and sum([kernel.cost for kernel in kernels]) <= KERNEL_COST
            and sum([kernel.stores for kernel in kernels]) <= _MOST_STORES
        )

    def follows_rows(self, group: Group, own: KernelGroups, kernel: KernelGroups) -> bool:
        """Whether the group only turns the kernel's per-row values into another per-row value."""
        return (
            own.inner is None
            and group.rank == len(kernel.outer_axes)
            and self.can_merge([own, kernel])
            and all(
                entry_id in kernel.row_roots and index == identity(self.entries[entry_id].shape)
                for entry_id, index in group.reads
                if self.kernel_of.get(entry_id) is kernel
            )
        )

    def reads_in_step(self, group: Group, kernel: KernelGroups) -> bool:
        """Whether the group needs only what the kernel computes at the same point, or for the same row."""
        if group.rank != kernel.rank or group.spans.isdisjoint(kernel.spans):
            return False
        for entry_id, index in group.reads:
            if self.kernel_of.get(entry_id) is kernel:
                if entry_id in self.standing_alone:
                    return False
                by_row = entry_id in kernel.row_roots
                if by_row and not kernel.revisits_rows:
                    return False
                if index != identity(self.entries[entry_id].shape, kernel.outer_axes if by_row else None):
                    return False
        return True

    def merge(self, kernel: KernelGroups, other: KernelGroups) -> KernelGroups:
        kernel.groups += other.groups
        kernel.cost += other.cost
        kernel.spans |= other.spans
        kernel.row_roots |= other.row_roots
        if kernel.inner is None:
            kernel.inner, kernel.revisits_rows, kernel.method = other.inner, other.revisits_rows, other.method
        for group in other.groups:
            self.kernel_of[group.root] = kernel
        return kernel


def merge_groups(entries: Sequence[Entry], groups: dict[int, Group]) -> list[KernelGroups]:
    """The kernels and NumPy steps, as near to program order as they allow, so that values die no later for it."""
    grouper = _Grouper(entries)
    for group in groups.values():
        grouper.add(group)
    kernels = {max([group.root for group in c.groups]): c for c in dict.fromkeys(grouper.kernel_of.values())}
    readers: dict[KernelGroups, list[int]] = {kernel: [] for kernel in kernels.values()}
    waiting = {}
    for last, kernel in kernels.items():
        kernel.groups.sort(key=lambda group: group.root)
        needed = {grouper.kernel_of.get(entry_id, kernel) for group in kernel.groups for entry_id, _ in group.reads}
        needed.discard(kernel)
        waiting[last] = len(needed)
        for producer in needed:
            readers[producer].append(last)
    ready = sorted([last for last, count in waiting.items() if not count])
    order = []
    while ready:
        order.append(kernels[heapq.heappop(ready)])
        for last in readers[order[-1]]:
            waiting[last] -= 1
            if not waiting[last]:
                heapq.heappush(ready, last)
    return order

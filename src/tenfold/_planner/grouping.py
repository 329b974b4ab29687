"""The forward sweep: merge groups into kernels.

An edge that cannot fuse raises the stage, and only groups of one stage merge. So kernels never form a cycle, and one
sweep is enough. Two groups merge only if they span a common value, which proves that their extents are equal.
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
    inner: int | None  # unknown until a reduction joins
    revisits_rows: bool  # per-row values may flow back into a later pass
    sealed: bool
    cost: int
    spans: set[int]
    row_roots: set[int]
    method: Hashable = None  # clusters with passes merge only if this agrees: their strategy, or their one scan

    @property
    def stores(self) -> int:
        return len([group for group in self.groups if group.escapes and group.root not in self.row_roots])

    @property
    def outer_axes(self) -> tuple[int, ...]:
        return tuple(members((1 << self.rank) - 1 & ~(self.inner or 0)))


class _Sweep:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.cluster_of: dict[int, KernelGroups] = {}
        self.standing_alone: set[int] = set()
        self.spanning: dict[tuple[int, int], int] = {}  # (stage, value) to the latest root that spans the value

    def place(self, group: Group) -> None:
        own = self.alone(group)
        producers = list(dict.fromkeys([self.cluster_of[s] for s, _ in group.reads if s in self.cluster_of]))
        own.stage = max([producer.stage for producer in producers], default=0)
        latest = [producer for producer in producers if producer.stage == own.stage]
        self.cluster_of[group.root] = own
        self.standing_alone.update([group.root] * group.stands_alone)
        if len(latest) == 1 and self.follows_rows(group, own, latest[0]):
            own.row_roots, own.spans = {group.root}, set()
            self.merge(latest[0], own)
            return
        if self.can_merge([own, *latest]) and all(self.reads_in_step(group, cluster) for cluster in latest):
            for cluster in latest:
                own = self.merge(cluster, own)
        elif latest:
            own.stage += 1
        for value in sorted(group.spans) if group.rank and not own.sealed else ():
            sibling = self.cluster_of.get(self.spanning.get((own.stage, value), -1), own)
            if sibling is not own and self.can_merge([own, sibling]):
                own = self.merge(sibling, own)
            self.spanning[own.stage, value] = group.root

    def alone(self, group: Group) -> KernelGroups:
        entry = self.entries[group.root]
        if not group.reduces:
            inner, method = (group.inner, group.root) if entry.kind is SCAN else (None, None)
            spans = {group.root, *group.spans}
            return KernelGroups(
                [group], 0, group.rank, inner, False, is_sealed(entry), group.cost, spans, set(), method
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
    def can_merge(clusters: list[KernelGroups]) -> bool:
        return (
            not any(cluster.sealed for cluster in clusters)
            and len({(cluster.inner, cluster.method) for cluster in clusters} - {(None, None)}) <= 1
            and sum([cluster.cost for cluster in clusters]) <= KERNEL_COST
            and sum([cluster.stores for cluster in clusters]) <= _MOST_STORES
        )

    def follows_rows(self, group: Group, own: KernelGroups, cluster: KernelGroups) -> bool:
        """Whether the group only turns the cluster's per-row values into another."""
        return (
            own.inner is None
            and group.rank == len(cluster.outer_axes)
            and self.can_merge([own, cluster])
            and all(
                slot in cluster.row_roots and index == identity(self.entries[slot].shape)
                for slot, index in group.reads
                if self.cluster_of.get(slot) is cluster
            )
        )

    def reads_in_step(self, group: Group, cluster: KernelGroups) -> bool:
        """Whether the group needs only what the cluster computes at the same point, or for the same row."""
        if group.rank != cluster.rank or group.spans.isdisjoint(cluster.spans):
            return False
        for slot, index in group.reads:
            if self.cluster_of.get(slot) is cluster:
                if slot in self.standing_alone:
                    return False
                by_row = slot in cluster.row_roots
                if by_row and not cluster.revisits_rows:
                    return False
                if index != identity(self.entries[slot].shape, cluster.outer_axes if by_row else None):
                    return False
        return True

    def merge(self, cluster: KernelGroups, other: KernelGroups) -> KernelGroups:
        cluster.groups += other.groups
        cluster.cost += other.cost
        cluster.spans |= other.spans
        cluster.row_roots |= other.row_roots
        if cluster.inner is None:
            cluster.inner, cluster.revisits_rows, cluster.method = other.inner, other.revisits_rows, other.method
        for group in other.groups:
            self.cluster_of[group.root] = cluster
        return cluster


def find_clusters(entries: Sequence[Entry], groups: dict[int, Group]) -> list[KernelGroups]:
    """The kernels and NumPy steps, as near to program order as they allow, so that values die when they would in it."""
    sweep = _Sweep(entries)
    for group in groups.values():
        sweep.place(group)
    clusters = {max([group.root for group in c.groups]): c for c in dict.fromkeys(sweep.cluster_of.values())}
    readers: dict[KernelGroups, list[int]] = {cluster: [] for cluster in clusters.values()}
    waiting = {}
    for last, cluster in clusters.items():
        cluster.groups.sort(key=lambda group: group.root)
        needed = {sweep.cluster_of.get(slot, cluster) for group in cluster.groups for slot, _ in group.reads}
        needed.discard(cluster)
        waiting[last] = len(needed)
        for producer in needed:
            readers[producer].append(last)
    ready = sorted([last for last, count in waiting.items() if not count])
    order = []
    while ready:
        order.append(clusters[heapq.heappop(ready)])
        for last in readers[order[-1]]:
            waiting[last] -= 1
            if not waiting[last]:
                heapq.heappush(ready, last)
    return order

"""The backward sweep: decide which values are computed where they are needed, and which start a group of their own.

Readers come later than what they read, so each value is reached with all its uses known. A value that starts a group
is not always stored, since the forward sweep may put that group in one kernel with its readers.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tenfold._base.dtypes import Shape
from tenfold._graph.kinds import (
    CHECK,
    CONCAT,
    GATHER,
    INPUT,
    IOTA,
    LIBRARY,
    MAP,
    REDUCE,
    SCAN,
    TOP,
    UPDATE,
    VIEW,
)
from tenfold._graph.operations import HEAVY
from tenfold._kernels.kernel import CONTRACTION, MOST_SHARING, members
from tenfold._planner import indices
from tenfold._planner.fusion import FUSION, KERNEL_COST, facts_of, is_sealed, operand_indices
from tenfold._planner.indices import Index, axes_in, identity, moving_axes
from tenfold._planner.program import LONG, SCALAR, Entry

# In the units of Operation.cost, with a load costing 1.
RECOMPUTED_COST = 4  # about what storing a value and loading it again would cost
MOST_COPIES = 9  # a 3 x 3 stencil
_LONGEST_WAIT = 24  # values recorded
_MOST_PACKED_COST = 60  # an operand is packed again for every few hundred columns
_LONGEST_FUSED_CHAIN = 8  # costly operations, each on the last one's result

_ANYWHERE = Index((), flat=True)  # it is no value's own index, not even that of one with no axes


@dataclass(eq=False, slots=True)
class Group:
    """A value with everything that is inlined into it. Its axes are those of `domain` that are longer than 1."""

    root: int
    reason: str
    domain: Shape
    inner: int = 0
    reduces: bool = False  # the root is a pass over `inner`, rather than a value at each point of the domain
    escapes: bool = False  # the root must be stored, whatever kernel it joins
    stands_alone: bool = False  # its readers stay out of its kernel
    cost: int = 0
    rank: int = 0
    next_axis: int = 0
    reads: list[tuple[int, Index]] = field(default_factory=list)  # of other groups' roots
    spans: set[int] = field(default_factory=set)  # values that it needs exactly once at each point of its domain


class _Context(NamedTuple):
    loops: tuple[int, ...]  # the axes that are bound at each depth around a use
    in_reduction: bool
    packed: bool = False  # it feeds a blocked product, which computes each operand once for many uses


_Uses = dict[tuple[Group, Index], _Context]


def _links_of_chains(entries: Sequence[Entry]) -> set[int]:
    """Where to cut long chains of costly element-wise work, such as a recurrence leaves.

    A kernel for several links waits on each in turn and is slow to compile. Cutting where the work forks, if it does,
    makes all the links of a loop one kernel.
    """
    costly = [entry.kind is MAP and entry.detail.cost >= HEAVY for entry in entries]
    if sum(costly) <= _LONGEST_FUSED_CHAIN:
        return set()
    before, after, uncut, readers = ([0] * len(entries) for _ in range(4))
    maps = [slot for slot, entry in enumerate(entries) if entry.kind is MAP]
    for slot in maps:
        before[slot] = costly[slot] + max([before[operand] for operand in entries[slot].inputs])
    links = set()
    for slot in reversed(maps):
        ends_link = uncut[slot] > 1 or (uncut[slot] and readers[slot] > 1)
        if ends_link and before[slot] + after[slot] > _LONGEST_FUSED_CHAIN and before[slot]:
            links.add(slot)
        for operand in set(entries[slot].inputs):
            if entries[operand].shape == entries[slot].shape and LONG in entries[slot].shape:
                after[operand] = max(after[operand], after[slot] + costly[slot])
                uncut[operand] = max(uncut[operand], uncut[slot] * (slot not in links) + costly[slot])
                readers[operand] += 1
    return links


def _is_transposed(view: Entry) -> bool:
    """Whether a long axis other than the last runs along its base's rows."""
    moving, last = moving_axes(view.shape), len(view.detail.whole) - 1
    targets = view.detail.targets or (last,) * len(view.shape)
    along = [axis for axis in moving if (targets[axis], view.detail.steps[axis], view.shape[axis]) == (last, 1, LONG)]
    return (
        bool(along)
        and along[-1] != moving[-1]
        and view.shape[moving[-1]] == LONG
        and view.detail.steps[moving[-1]] != 0
    )


def passed_as_view(entries: Sequence[Entry], slot: int) -> bool:
    """Whether a NumPy step or a gather reads this operand as a view of its base, rather than as a copy."""
    entry = entries[slot]
    if entry.kind is not VIEW:
        return False
    base = entries[entry.inputs[0]]
    in_memory = base.kind in (INPUT, SCALAR) or is_sealed(base)
    return bool(in_memory or entry.detail.reshapes or all(entry.detail.whole))


class _Sweep:
    def __init__(self, entries: Sequence[Entry], required: Mapping[int, str]) -> None:
        self.entries = entries
        self.facts = facts_of(entries)
        self.required = dict(required)
        self.links = {slot for slot in _links_of_chains(entries) if not self.facts[slot].expands}
        self.whole: set[int] = set()  # values of which every element is certain to be computed
        self.uses: dict[int, _Uses] = {}
        self.groups: dict[int, Group] = {}

    def run(self) -> None:
        for slot in range(len(self.entries) - 1, -1, -1):
            uses = self.uses.pop(slot, {})
            kind = self.entries[slot].kind
            if kind is INPUT or kind is SCALAR or not (uses or slot in self.required):
                continue
            reason = self.required.get(slot) or self.reason_to_start(slot, uses)
            entry = self.entries[slot]
            if (reason or slot in self.whole) and (kind is not VIEW or entry.detail.covers):
                self.whole.update(entry.inputs)
            if reason:
                self.start_group(slot, reason, uses)
                own = identity(entry.shape)
                self.groups[slot].stands_alone = slot in self.links
                self.groups[slot].escapes = slot in self.required or any(index != own for _, index in uses)
            for (group, index), context in uses.items():
                if reason:
                    group.reads.append((slot, index))
                else:
                    self.inline(slot, group, index, context)

    def use(self, slot: int, group: Group, index: Index, context: _Context) -> None:
        uses, entry = self.uses.setdefault(slot, {}), self.entries[slot]
        if (group, index) not in uses:
            uses[group, index] = context
            group.cost += 3 if entry.kind is INPUT else 1
            if len(moving_axes(entry.shape)) == group.rank and index == identity(entry.shape):
                group.spans.add(slot)

    def inline(self, slot: int, group: Group, index: Index, context: _Context) -> None:
        entry = self.entries[slot]
        if entry.kind is REDUCE:
            first, group.next_axis = group.next_axis, group.next_axis + len(indices.reduced_axes(self.entries, slot))
            loops = (*context.loops, axes_in(*index.coordinates) | (1 << group.next_axis) - (1 << first))
            inside = indices.into_reduction(self.entries, slot, index, range(first, group.next_axis))
            group.cost += 20
            self.use(entry.inputs[0], group, inside, _Context(loops, True))
            return
        if entry.kind is MAP:
            group.cost += entry.detail.cost - 1
        elif entry.kind is GATHER:
            group.cost += 10
            self.read_from_memory(entry.inputs[0], group, "it is read at indices")
        for operand, operand_index in operand_indices(self.entries, slot, index):
            self.use(operand, group, operand_index, context)

    def read_from_memory(self, operand: int, group: Group, reason: str) -> None:
        stored = self.entries[operand].inputs[0] if passed_as_view(self.entries, operand) else operand
        self.required.setdefault(stored, reason)
        group.reads.append((stored, _ANYWHERE))

    def start_group(self, slot: int, reason: str, uses: _Uses) -> None:
        entries, entry = self.entries, self.entries[slot]
        if entry.kind is LIBRARY:
            group = self.groups[slot] = Group(slot, reason, ())
            for operand in entry.inputs:
                self.read_from_memory(operand, group, "a NumPy step reads it")
            return
        feeds = bool(uses) and all(self.covers(i, c) and c.in_reduction for (_, i), c in uses.items())
        # A reduction whose readers all reduce it further is nested, so that they can share a kernel with it.
        reduces = entry.kind is REDUCE and not (feeds and slot not in self.required and self.nests(slot))
        spanned = 0 if reduces else FUSION[entry.kind].domain
        domain = entry.shape if spanned is None else entries[entry.inputs[spanned]].shape
        moving = moving_axes(domain)
        group = self.groups[slot] = Group(slot, reason, domain, rank=len(moving), next_axis=len(moving))
        everything = (1 << group.rank) - 1
        if reduces:
            group.reduces, group.cost, packed = True, 20, self.is_large_product(slot)
            group.inner = sum([1 << moving.index(axis) for axis in indices.reduced_axes(entries, slot)])
            self.use(
                entry.inputs[0],
                group,
                identity(domain),
                _Context((everything ^ group.inner, everything), not packed, packed),
            )
        elif entry.kind.writes_in_place:
            self.required.setdefault(entry.inputs[0], "part of it is assigned to")
            group.reads.append((entry.inputs[0], _ANYWHERE))
            for value in entry.inputs[1 : 2 if entry.kind is UPDATE else None]:
                index = indices.broadcast(identity(domain), entries[value].shape)
                self.use(value, group, index, _Context((everything,), False))
        elif entry.kind is SCAN or entry.kind is TOP:
            group.inner, group.cost = 1 << moving.index(entry.detail.axis if entry.kind is SCAN else entry.detail), 30
            self.use(entry.inputs[0], group, identity(domain), _Context((everything ^ group.inner, everything), False))
            for payload in entry.inputs[1:]:
                self.read_from_memory(payload, group, "it is read at indices")
        else:
            self.inline(slot, group, identity(domain), _Context((everything,), feeds))

    @staticmethod
    def covers(index: Index, context: _Context) -> bool:
        return axes_in(*index.coordinates) == context.loops[-1] and not (index.flat or index.guards)

    def is_large_product(self, slot: int) -> bool:
        if self.entries[slot].detail.strategy != CONTRACTION:
            return False
        left, right = (self.entries[operand].shape for operand in self.entries[self.entries[slot].inputs[0]].inputs)
        pairs = list(zip(left, right, strict=True))
        return pairs[-1] == (LONG, LONG) and (LONG, 1) in pairs and (1, LONG) in pairs

    def is_short(self, slot: int) -> bool:
        shape = self.entries[self.entries[slot].inputs[0]].shape
        return all(shape[axis] != LONG for axis in self.entries[slot].detail.axes)

    def nests(self, slot: int) -> bool:
        free = self.entries[slot].detail.strategy is None
        return free and (self.is_short(slot) or runs_along_rows(self.entries, slot))

    @staticmethod
    def repeats_briefly(group: Group, axes: int, context: _Context) -> bool:
        """Whether only a few results of a reduction share a value, such as a force's components, which are unrolled."""
        extents, others = [extent for extent in group.domain if extent != 1], context.loops[-1] & ~axes
        repeated = [extents[axis] if axis < len(extents) else LONG for axis in members(others)]
        is_outside = group.reduces and not (others & group.inner or context.packed)
        return is_outside and LONG not in repeated and math.prod(repeated) <= MOST_SHARING

    def joins_stored_values(self, slot: int) -> bool:
        """Whether a concat's costly pieces have other readers, so that storing it would store them twice."""
        waiting = [slot]
        while waiting:
            for piece in self.entries[waiting.pop()].inputs:
                if self.facts[piece].cost > RECOMPUTED_COST and piece not in self.uses and piece not in self.required:
                    if self.entries[piece].kind not in (CONCAT, VIEW):
                        return False
                    waiting.append(piece)
        return True

    def reason_to_start(self, slot: int, uses: _Uses) -> str | None:
        entry, facts = self.entries[slot], self.facts[slot]
        if is_sealed(entry):
            return "it is made in memory"
        if entry.kind is SCAN:
            return "it is a scan"
        if slot in self.links:
            return "it is a link in a long chain of costly work"
        if entry.kind is CHECK and slot not in self.whole:
            return "every index must be checked, though only some are used"
        if entry.kind is REDUCE:
            (group, index), context = next(iter(uses.items()))
            axes = axes_in(*index.coordinates)
            is_hoisted = axes in context.loops or (self.is_short(slot) and self.repeats_briefly(group, axes, context))
            once = len(uses) == 1 and not (index.flat or index.guards) and is_hoisted
            fits = group.cost < KERNEL_COST and (self.is_short(slot) or (context.in_reduction and self.nests(slot)))
            return None if once and fits and entry.detail.strategy is None else "it is a reduction"
        if not facts.dense and any(index.flat for _, index in uses):
            return "a reshape reads across its axes"
        if entry.kind is VIEW and any(group.root - slot > _LONGEST_WAIT for group, _ in uses):
            base = self.entries[entry.inputs[0]]
            if not facts.only_moves and entry.shape.count(LONG) < base.shape.count(LONG):
                return "it is a small part that is needed long after the rest"
        if entry.kind is VIEW and any(index.guards for _, index in uses) and _is_transposed(entry):
            return "it is transposed before it is joined"
        if entry.kind is IOTA or (entry.kind is VIEW and len(uses) <= KERNEL_COST):
            return None
        if entry.kind is CONCAT and any(axes_in(i.coordinates[entry.detail]).bit_count() > 1 for _, i in uses):
            return "a reshape splits the joined axis"
        if facts.cost <= RECOMPUTED_COST and len(uses) <= MOST_COPIES:
            return None
        if entry.kind is CONCAT and 2 < len(uses) <= MOST_COPIES and self.joins_stored_values(slot):
            return None
        if any(group.cost >= KERNEL_COST * (1 + facts.expands) for group, _ in uses):
            return "the kernel that reads it is full"
        if facts.expands and len(uses) <= 2 * MOST_COPIES:
            return None
        # The two sides of a seam share the work between them.
        if len(uses) > (2 if all(index.guards for _, index in uses) else 1):
            return "it is needed more than once"
        for (group, index), context in uses.items():
            axes = axes_in(*index.coordinates)
            is_packed = context.packed and facts.cost <= _MOST_PACKED_COST and not facts.follows_product
            hoisted = axes in context.loops or (axes & (axes + 1) == 0 and axes & ~context.loops[0] == 0)
            if not hoisted and not index.guards and not is_packed and not self.repeats_briefly(group, axes, context):
                return "it is costly and read through a broadcast"
        return None


def runs_along_rows(entries: Sequence[Entry], slot: int) -> bool:
    """Whether a reduction runs over trailing axes, with enough rows for each thread to take whole ones."""
    moving = moving_axes(entries[entries[slot].inputs[0]].shape)
    reduced = indices.reduced_axes(entries, slot)
    return not entries[slot].detail.shared_rows and moving[len(moving) - len(reduced) :] == reduced


def find_groups(entries: Sequence[Entry], required: Mapping[int, str]) -> tuple[dict[int, Group], set[int]]:
    """The groups by root, in program order, and the roots that must be in memory. Dead values are in no group."""
    sweep = _Sweep(entries, required)
    sweep.run()
    return dict(reversed(sweep.groups.items())), set(sweep.required)

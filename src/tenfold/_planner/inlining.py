"""Inlining, which walks a program backwards to decide which values are computed in line and which start a group.

Readers come later than what they read, so each value is reached with all its uses known. A value that starts a group
is not always stored, since `grouping` may put that group in one kernel with its readers.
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
MOST_COPIES = 9  # how often a cheap value may be recomputed; enough for a 3 x 3 stencil
_LONGEST_WAIT = 24  # entries between a small view and its reader, beyond which the view is stored
_MOST_PACKED_COST = 60  # an operand is packed again for every few hundred columns
_MOST_UNROLLED_PRODUCTS = 64  # enough for matrices of 4 x 4
_LONGEST_FUSED_CHAIN = 8  # costly operations, each on the last one's result

_ANYWHERE = Index((), flat=True)  # a read of any element; it equals no value's own index, even with no axes


@dataclass(eq=False, slots=True)
class Group:
    """A value with everything that is inlined into it. Its axes are those of `domain` that are longer than 1."""

    root: int
    reason: str  # why it is not inlined, as `explain` shows it
    domain: Shape
    inner: int = 0  # a bit set of the axes that it reduces, scans or ranks along
    reduces: bool = False  # the root is a pass over `inner`, rather than a value at each point of the domain
    escapes: bool = False  # the root must be stored, whatever kernel it joins
    stands_alone: bool = False  # its readers stay out of its kernel
    cost: int = 0
    rank: int = 0
    next_axis: int = 0  # the number to give to the next loop of a nested reduction
    reads: list[tuple[int, Index]] = field(default_factory=list)  # of other groups' roots
    spans: set[int] = field(default_factory=set)  # values that it needs exactly once at each point of its domain


class _Context(NamedTuple):
    """The loops around one use of a value."""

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
    maps = [entry_id for entry_id, entry in enumerate(entries) if entry.kind is MAP]
    for entry_id in maps:
        before[entry_id] = costly[entry_id] + max([before[operand] for operand in entries[entry_id].inputs])
    links = set()
    for entry_id in reversed(maps):
        ends_link = uncut[entry_id] > 1 or (uncut[entry_id] and readers[entry_id] > 1)
        if ends_link and before[entry_id] + after[entry_id] > _LONGEST_FUSED_CHAIN and before[entry_id]:
            links.add(entry_id)
        for operand in set(entries[entry_id].inputs):
            if entries[operand].shape == entries[entry_id].shape and LONG in entries[entry_id].shape:
                after[operand] = max(after[operand], after[entry_id] + costly[entry_id])
                uncut[operand] = max(uncut[operand], uncut[entry_id] * (entry_id not in links) + costly[entry_id])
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


def passed_as_view(entries: Sequence[Entry], entry_id: int) -> bool:
    """Whether a NumPy step or a gather reads this operand as a view of its base, rather than as a copy."""
    entry = entries[entry_id]
    if entry.kind is not VIEW:
        return False
    base = entries[entry.inputs[0]]
    in_memory = base.kind in (INPUT, SCALAR) or is_sealed(base)
    return bool(in_memory or entry.detail.reshapes or all(entry.detail.whole))


class _Inliner:
    def __init__(self, entries: Sequence[Entry], required: Mapping[int, str]) -> None:
        self.entries = entries
        self.facts = facts_of(entries)
        self.required = dict(required)
        self.links = {entry_id for entry_id in _links_of_chains(entries) if not self.facts[entry_id].expands}
        self.whole: set[int] = set()  # values of which every element is certain to be computed
        self.uses: dict[int, _Uses] = {}
        self.groups: dict[int, Group] = {}

    def run(self) -> None:
        for entry_id in range(len(self.entries) - 1, -1, -1):
            uses = self.uses.pop(entry_id, {})
            kind = self.entries[entry_id].kind
            if kind is INPUT or kind is SCALAR or not (uses or entry_id in self.required):
                continue
            reason = self.required.get(entry_id) or self.reason_to_start(entry_id, uses)
            entry = self.entries[entry_id]
            if (reason or entry_id in self.whole) and (kind is not VIEW or entry.detail.covers):
                self.whole.update(entry.inputs)
            if reason:
                self.start_group(entry_id, reason, uses)
                own = identity(entry.shape)
                self.groups[entry_id].stands_alone = entry_id in self.links
                self.groups[entry_id].escapes = entry_id in self.required or any(index != own for _, index in uses)
            for (group, index), context in uses.items():
                if reason:
                    group.reads.append((entry_id, index))
                else:
                    self.inline(entry_id, group, index, context)

    def use(self, entry_id: int, group: Group, index: Index, context: _Context) -> None:
        """Note that a group needs this element of a value."""
        uses, entry = self.uses.setdefault(entry_id, {}), self.entries[entry_id]
        if (group, index) not in uses:
            uses[group, index] = context
            group.cost += 3 if entry.kind is INPUT else 1
            if len(moving_axes(entry.shape)) == group.rank and index == identity(entry.shape):
                group.spans.add(entry_id)

    def inline(self, entry_id: int, group: Group, index: Index, context: _Context) -> None:
        """Compute an element inside the group, which then uses the element's operands."""
        entry = self.entries[entry_id]
        if entry.kind is REDUCE:
            first, group.next_axis = (
                group.next_axis,
                group.next_axis + len(indices.reduced_axes(self.entries, entry_id)),
            )
            loops = (*context.loops, axes_in(*index.coordinates) | (1 << group.next_axis) - (1 << first))
            inside = indices.into_reduction(self.entries, entry_id, index, range(first, group.next_axis))
            group.cost += 20
            self.use(entry.inputs[0], group, inside, _Context(loops, True))
            return
        if entry.kind is MAP:
            group.cost += entry.detail.cost - 1
        elif entry.kind is GATHER:
            group.cost += 10
            self.read_from_memory(entry.inputs[0], group, "it is read at indices")
        for operand, operand_index in operand_indices(self.entries, entry_id, index):
            self.use(operand, group, operand_index, context)

    def read_from_memory(self, operand: int, group: Group, reason: str) -> None:
        stored = self.entries[operand].inputs[0] if passed_as_view(self.entries, operand) else operand
        self.required.setdefault(stored, reason)
        group.reads.append((stored, _ANYWHERE))

    def start_group(self, entry_id: int, reason: str, uses: _Uses) -> None:
        entries, entry = self.entries, self.entries[entry_id]
        if entry.kind is LIBRARY:
            group = self.groups[entry_id] = Group(entry_id, reason, ())
            for operand in entry.inputs:
                self.read_from_memory(operand, group, "a NumPy step reads it")
            return
        feeds = bool(uses) and all(self.covers(i, c) and c.in_reduction for (_, i), c in uses.items())
        # A reduction whose readers all reduce it further is nested, so that they can share a kernel with it.
        reduces = entry.kind is REDUCE and not (feeds and entry_id not in self.required and self.nests(entry_id))
        spanned = 0 if reduces else FUSION[entry.kind].domain
        domain = entry.shape if spanned is None else entries[entry.inputs[spanned]].shape
        moving = moving_axes(domain)
        group = self.groups[entry_id] = Group(entry_id, reason, domain, rank=len(moving), next_axis=len(moving))
        everything = (1 << group.rank) - 1
        if reduces:
            group.reduces, group.cost, packed = True, 20, self.is_large_product(entry_id)
            group.inner = sum([1 << moving.index(axis) for axis in indices.reduced_axes(entries, entry_id)])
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
            self.inline(entry_id, group, identity(domain), _Context((everything,), feeds))

    @staticmethod
    def covers(index: Index, context: _Context) -> bool:
        """Whether the index runs over all of the enclosing loops, so that no element is computed twice."""
        return axes_in(*index.coordinates) == context.loops[-1] and not (index.flat or index.guards)

    def is_large_product(self, entry_id: int) -> bool:
        if self.entries[entry_id].detail.strategy != CONTRACTION:
            return False
        left, right = (self.entries[operand].shape for operand in self.entries[self.entries[entry_id].inputs[0]].inputs)
        pairs = list(zip(left, right, strict=True))
        return pairs[-1] == (LONG, LONG) and (LONG, 1) in pairs and (1, LONG) in pairs

    def is_tiny_product(self, entry_id: int) -> bool:
        """Whether it is a contraction that is unrolled, with vectors across a stack of matrices or vectors."""
        if self.entries[entry_id].detail.strategy != CONTRACTION:
            return False
        domain = self.entries[self.entries[entry_id].inputs[0]].shape
        return domain.count(LONG) == 1 and math.prod([x for x in domain if x != LONG]) <= _MOST_UNROLLED_PRODUCTS

    def is_short(self, entry_id: int) -> bool:
        """Whether a reduction runs only over short axes."""
        shape = self.entries[self.entries[entry_id].inputs[0]].shape
        return all(shape[axis] != LONG for axis in self.entries[entry_id].detail.axes)

    def nests(self, entry_id: int) -> bool:
        """Whether a reduction may run as a loop inside its reader."""
        free = self.entries[entry_id].detail.strategy is None
        return free and (self.is_short(entry_id) or runs_along_rows(self.entries, entry_id))

    @staticmethod
    def repeats_briefly(group: Group, axes: int, context: _Context) -> bool:
        """Whether only a few results of a reduction share a value, such as a force's components, which are unrolled."""
        extents, others = [extent for extent in group.domain if extent != 1], context.loops[-1] & ~axes
        repeated = [extents[axis] if axis < len(extents) else LONG for axis in members(others)]
        is_outside = group.reduces and not (others & group.inner or context.packed)
        return is_outside and LONG not in repeated and math.prod(repeated) <= MOST_SHARING

    def joins_stored_values(self, entry_id: int) -> bool:
        """Whether a concat's costly pieces have other readers, so that storing it would store them twice."""
        waiting = [entry_id]
        while waiting:
            for piece in self.entries[waiting.pop()].inputs:
                if self.facts[piece].cost > RECOMPUTED_COST and piece not in self.uses and piece not in self.required:
                    if self.entries[piece].kind not in (CONCAT, VIEW):
                        return False
                    waiting.append(piece)
        return True

    def reason_to_start(self, entry_id: int, uses: _Uses) -> str | None:
        """Why a value must start a group of its own, or None if it is computed at each of its uses."""
        entry, facts = self.entries[entry_id], self.facts[entry_id]
        if is_sealed(entry):
            return "it is made in memory"
        if entry.kind is SCAN:
            return "it is a scan"
        if entry_id in self.links:
            return "it is a link in a long chain of costly work"
        if entry.kind is CHECK and entry_id not in self.whole:
            return "every index must be checked, though only some are used"
        if entry.kind is REDUCE:
            (group, index), context = next(iter(uses.items()))
            axes = axes_in(*index.coordinates)
            is_hoisted = axes in context.loops or (
                self.is_short(entry_id) and self.repeats_briefly(group, axes, context)
            )
            once = len(uses) == 1 and not (index.flat or index.guards) and is_hoisted
            fits = group.cost < KERNEL_COST and (
                self.is_short(entry_id) or (context.in_reduction and self.nests(entry_id))
            )
            is_free = entry.detail.strategy is None or self.is_tiny_product(entry_id)
            return None if once and fits and is_free else "it is a reduction"
        if not facts.dense and any(index.flat for _, index in uses):
            return "a reshape reads across its axes"
        if entry.kind is VIEW and any(group.root - entry_id > _LONGEST_WAIT for group, _ in uses):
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
        if entry.kind is CONCAT and 2 < len(uses) <= MOST_COPIES and self.joins_stored_values(entry_id):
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


def runs_along_rows(entries: Sequence[Entry], entry_id: int) -> bool:
    """Whether a reduction runs over trailing axes, with enough rows for each thread to take whole ones."""
    moving = moving_axes(entries[entries[entry_id].inputs[0]].shape)
    reduced = indices.reduced_axes(entries, entry_id)
    return not entries[entry_id].detail.shared_rows and moving[len(moving) - len(reduced) :] == reduced


def find_groups(entries: Sequence[Entry], required: Mapping[int, str]) -> tuple[dict[int, Group], set[int]]:
    """The groups by root, in program order, and the roots that must be in memory. Dead values are in no group."""
    inliner = _Inliner(entries, required)
    inliner.run()
    return dict(reversed(inliner.groups.items())), set(inliner.required)

"""Choosing a kernel's loops from the strides of a launch: their order, which is vectorised and which are unrolled.

A schedule selects compiled code, so it holds only coarse facts. It treats every long axis as equally long.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tenfold._backends.cpu import sharing
from tenfold._backends.cpu.target import Target, host
from tenfold._base.dtypes import FLOAT64
from tenfold._kernels.kernel import MOST_SHARING, SHORT, Kernel, Launch, Store, members
from tenfold._kernels.values import Value, eager_operands, in_order

_NOMINAL_EXTENT, _NOMINAL_LANES = 1000, 8
_MOST_UNROLLED_COST = 600  # about 25 ms to compile
_SCANNING_A_PRODUCT, _MANY_ROWS = 60, 1024  # a cost, and enough rows for tasks that have vectors across them
_MOST_PREFETCHED = 4  # with more streams than this, the processor's own prefetcher keeps memory busy


class Schedule(NamedTuple):
    """The loops that are chosen for a launch."""

    loops: tuple[int, ...]  # outermost first within each of the outer axes, the inner axes and a nested reduction's
    unrolled: tuple[tuple[int, int], ...]  # (axis, extent)
    vectorised: int  # axes, as a bit set; none of them is inside another
    strides: tuple[tuple[int | None, ...], ...]  # by access and axis; None if it is an argument
    offsets: tuple[int | None, ...]
    sharing: str  # how tasks share the kernel: a constant of the module `sharing`
    prefetched: int  # accesses, as a bit set
    staged: tuple[tuple[int, int], ...] = ()  # accesses, with their stride of 1 or -1 along the last loop but one


class Scheduled(NamedTuple):
    """A schedule, with the facts about its launch that cutting tasks needs."""

    schedule: Schedule
    extents: list[int]  # after merging, which leaves some axes with extent 1
    work: int  # in the units of Operation.cost
    transposed: int | None  # an outer axis along which some operand is contiguous when the vectorised one is not


class _Item(NamedTuple):
    """Something that the kernel does at each point of some axes."""

    axes: int
    cost: int
    access: int | None = None
    by_lane: int = 0  # vectors along these axes do it one lane at a time
    scanned: int = 0  # vectors along this axis must be scanned within themselves, which for a product is costly


@functools.lru_cache(2048)
def _vector_axes(*key: Hashable) -> list[int]:
    """A cache entry, in which `_Scheduler.vector_axes` puts its answer for this key."""
    return []


class _Scheduler:
    def __init__(self, launch: Launch, target: Target) -> None:
        self.target = target
        self.kernel = kernel = launch.kernel
        self.launch = launch
        self.extents = list(launch.extents)
        self.strides = [list(placement.strides[: kernel.rank]) for placement in launch.placements]
        self.memory = [index for index, access in enumerate(kernel.accesses) if access.dtype is not None]
        reductions = [value for value in kernel.values if value.op == "reduce" and value.detail.axes]
        # Scopes are sets of axes, each inside its parent. The outer axes are the root.
        self.parents = {kernel.inner: kernel.outer} if kernel.inner else {}
        self.ranks = 1 << kernel.rank - 1 if any(value.op == "top" for value in kernel.values) else 0
        self.parents |= {self.ranks: kernel.outer} if self.ranks else {}
        for value in reversed(reductions):
            self.parents.setdefault(value.detail.axes, self.home(value.axes))
        for scope in (kernel.outer, *self.parents):
            self.merge_axes(scope)
        live = [axis for axis, extent in enumerate(self.extents) if extent > 1]
        self.live = sum([1 << axis for axis in live])
        # With no long axis there is nothing to gain, and the code for long axes serves.
        any_long = any(self.extents[axis] > SHORT for axis in live)
        self.short = sum([1 << axis for axis in live if any_long and self.extents[axis] <= SHORT])
        self.nominal = [
            e if self.short >> axis & 1 or e == 1 else _NOMINAL_EXTENT for axis, e in enumerate(self.extents)
        ]
        self.has_many_rows = math.prod([self.extents[axis] for axis in members(kernel.outer)]) >= _MANY_ROWS
        self.items = [item for value in kernel.values if (item := _item(value))]
        self.items += [_store_item(kernel, store) for store in kernel.stores]
        dtypes = [access.dtype for access in kernel.accesses if access.dtype is not None and access.axes]
        is_map = not (kernel.inner or kernel.ordered or reductions)
        certain = in_order([store.value for store in kernel.stores], eager_operands) if is_map else ()
        self.stageable = {x.detail for x in certain if x.op == "load" and x.dtype.itemsize <= 8}
        self.stageable -= {store.access for store in kernel.stores}
        self.maskable = all(d.kind != "c" and d.itemsize >= (target.narrowest_masked or math.inf) for d in dtypes)

    def home(self, axes: int) -> int:
        """The deepest scope that binds any of the axes."""
        return next((scope for scope in reversed(self.parents) if scope & axes), self.kernel.outer)

    def enclosing(self, scope: int) -> int:
        axes = 0
        while scope in self.parents:
            scope = self.parents[scope]
            axes |= scope
        return axes

    def merge_axes(self, scope: int) -> None:
        for outside, inside in itertools.permutations(members(scope), 2):
            length = self.extents[inside]
            if self.kernel.ordered >> inside & 1 and not self.adjoin(outside, inside):
                continue
            if min(length, self.extents[outside]) > 1 and all(s[outside] == s[inside] * length for s in self.strides):
                self.extents[inside] *= self.extents[outside]
                self.extents[outside] = 1

    def adjoin(self, outside: int, inside: int) -> bool:
        between = [axis for axis in members(self.kernel.ordered) if outside < axis < inside and self.extents[axis] > 1]
        return outside < inside and not between

    def runs_over(self, item: _Item) -> int:
        """The axes whose loops repeat an item. Short reductions will be unrolled, so they trap nothing inside."""
        return (item.axes | self.enclosing(self.home(item.axes & self.live & ~self.short))) & self.live

    def is_staged(self, access: int | None, vector: int, across: int) -> bool:
        """Whether a load's tiles are transposed, since it is contiguous along a long axis that is not `vector`."""
        if access is None or access not in self.stageable or abs((strides := self.strides[access])[vector]) <= SHORT:
            return False
        is_long = [extent > SHORT for extent in self.extents]
        return is_long[vector] and any([abs(strides[axis]) == 1 and is_long[axis] for axis in members(across)])

    def cost(self, items: Sequence[_Item], vector: int | None) -> float:
        """Estimated instructions, with vectors along this axis."""
        total = 0.0
        for item in items:
            axes, each = self.runs_over(item), float(item.cost)
            if vector is not None and axes >> vector & 1:
                each += _SCANNING_A_PRODUCT * (item.scanned >> vector & 1) * self.has_many_rows
                each *= -(-self.nominal[vector] // _NOMINAL_LANES) / self.nominal[vector]
                stride = 1 if item.access is None else abs(self.strides[item.access][vector])
                stride = _NOMINAL_EXTENT if item.by_lane >> vector & 1 else stride
                stride = 2 if self.is_staged(item.access, vector, self.live) else stride
                each = max(each, 0 if stride <= 1 else 0.4 if stride <= 4 else 1 if stride <= SHORT else 2)
            total += each * math.prod([self.nominal[axis] for axis in members(axes)])
        return total

    def vectorise(self, scope: int) -> tuple[float, int]:
        """The cheapest way to run a scope and all inside it: its cost, and the vectorised axes."""
        children = [self.vectorise(child) for child, parent in self.parents.items() if parent == scope]
        homes = [self.home(item.axes) for item in self.items]
        own = [item for item, home in zip(self.items, homes, strict=True) if home == scope]
        within = [item for item, home in zip(self.items, homes, strict=True) if (home | self.enclosing(home)) & scope]
        options = [(self.cost(own, None) + sum([cost for cost, _ in children]), sum([axes for _, axes in children]))]
        ordered = self.kernel.ordered & self.live
        too_early = ordered & ~(1 << ordered.bit_length() >> 1)
        for axis in reversed(list(members(scope & self.live & ~too_early))):
            if not self.short >> axis & 1 or (self.maskable and self.extents[axis] >= 4):
                starts = math.prod([self.nominal[a] for a in members((scope | self.enclosing(scope)) ^ 1 << axis)])
                options.append((self.cost(within, axis) + starts * (25 if scope in self.parents else 12), 1 << axis))
        return min(options, key=lambda option: option[0])

    def shares_work(self, axis: int) -> bool:
        """Whether a loop over this short axis would repeat costly work that is the same at each of its points."""
        repeated = [x.cost for x in self.items if (self.runs_over(x) & ~x.axes) >> axis & 1 and x.axes & ~self.short]
        return self.extents[axis] <= MOST_SHARING and sum(repeated) > 4

    def unroll(self, vectorised: int) -> int:
        """The short axes to unroll, as a bit set."""
        kernel, unrolled = self.kernel, 0
        rolled = (
            kernel.ordered
            | (kernel.inner if kernel.chosen_strategy else 0)
            | (kernel.outer | self.ranks if self.ranks else 0)
        )
        for axis in members(self.short & ~vectorised & ~rolled):
            scope = self.home(1 << axis)
            brief = scope in self.parents and not scope & self.live & (~self.short | vectorised)
            interleaves = any(0 < abs(s[axis]) < abs(s[v]) <= SHORT for s in self.strides for v in members(vectorised))
            unrolled |= (brief or interleaves or self.shares_work(axis)) << axis
        while unrolled:
            copies = [math.prod([self.extents[a] for a in members(item.axes & unrolled)]) for item in self.items]
            cost = sum([item.cost * count for item, count in zip(self.items, copies, strict=True)])
            if cost <= _MOST_UNROLLED_COST and math.prod([self.extents[axis] for axis in members(unrolled)]) <= 256:
                break
            unrolled &= unrolled - 1
        return unrolled

    def sharing(self, looped: int, vectorised: int) -> str:
        kernel = self.kernel
        if self.ranks:
            return sharing.choose_for_top(self.launch)
        beside = [scope for scope, parent in self.parents.items() if parent == kernel.outer and scope != kernel.inner]
        if kernel.inner and any(scope & looped for scope in beside):
            return sharing.WHOLE
        descends = bool(kernel.inner & looped & ~self.short) and any(
            0 < abs(self.strides[access][vector]) < abs(self.strides[access][axis])
            for access in self.memory
            for vector in members(kernel.outer & vectorised)
            for axis in members(kernel.inner & looped)
        )
        return sharing.choose(self.launch, self.extents, looped, vectorised, descends)

    def streams(self, vectorised: int) -> int:
        """The accesses to prefetch: one for each buffer that vectors go through in order, unless there are many."""
        if not self.target.gains_from_prefetch and not any([value.op == "scan" for value in self.kernel.values]):
            return 0
        # Reading and writing count apart, so that working in place needs no other kernel.
        stored = {store.access for store in self.kernel.stores}
        by_buffer = {
            (placement.address_word, access in stored): access
            for access, placement in enumerate(self.launch.placements)
            if access in self.memory
            and len(placement.strides) == self.kernel.rank
            and any(0 < placement.strides[axis] <= 4 for axis in members(vectorised))
        }
        return sum([1 << access for access in by_buffer.values()]) if len(by_buffer) <= _MOST_PREFETCHED else 0

    def vector_axes(self) -> int:
        kernel = self.kernel
        if self.ranks:
            return kernel.inner
        if kernel.chosen_strategy and kernel.chosen_strategy.schedule == sharing.COLUMNS and kernel.outer & self.live:
            return 1 << min(members(kernel.outer & self.live), key=lambda axis: self.cost(self.items, axis))
        # The estimate reads no more than this, and is the slow part of fitting a new size.
        classes = tuple([tuple([min(abs(stride), SHORT + 1) for stride in each]) for each in self.strides])
        known = _vector_axes(kernel, tuple(self.nominal), classes, self.has_many_rows)
        if not known:
            known.append(self.vectorise(kernel.outer)[1])
        return known[0]

    def run(self) -> Scheduled:
        vectorised = self.vector_axes()
        unrolled = self.unroll(vectorised)
        looped = self.live & ~unrolled
        strides = [self.strides[access] for access in self.memory]
        crossed = [
            axis
            for vector in members(vectorised & self.kernel.outer)
            for axis in members(looped & self.kernel.outer)
            if not self.kernel.ordered and any(abs(s[axis]) == 1 and abs(s[vector]) > SHORT for s in strides)
        ][:1]
        loops = sorted(
            members(looped), key=lambda a: (vectorised >> a & 1, a in crossed, -sum([abs(s[a]) for s in strides]))
        )
        in_order = members(self.kernel.ordered & looped)
        loops = [next(in_order) if self.kernel.ordered >> axis & 1 else axis for axis in loops]
        known = tuple(
            tuple(
                0 if not stride or self.extents[axis] == 1
                else stride if (vectorised | unrolled) >> axis & 1 and abs(stride) <= SHORT
                else None
                for axis, stride in enumerate(each)
            )
            + tuple(stride if abs(stride) <= SHORT else None for stride in placement.strides[self.kernel.rank :])
            for each, placement in zip(self.strides, self.launch.placements, strict=True)
        )  # fmt: skip
        # Seams on an unrolled axis are settled when compiling.
        offsets = tuple(
            placement.fixed_offset if access.dtype is None and access.axes and not access.axes & ~unrolled else None
            for access, placement in zip(self.kernel.accesses, self.launch.placements, strict=True)
        )
        lengths = tuple([(axis, self.extents[axis]) for axis in members(unrolled)])
        staged = sorted(self.stageable) if crossed and not unrolled else []
        staged = [access for access in staged if self.is_staged(access, loops[-1], 1 << crossed[0])]
        schedule = Schedule(
            tuple(loops),
            lengths,
            vectorised,
            known,
            offsets,
            self.sharing(looped, vectorised),
            0 if crossed else self.streams(vectorised),
            tuple([(access, self.strides[access][crossed[0]]) for access in staged]),
        )
        work = sum([i.cost * math.prod([self.extents[a] for a in members(self.runs_over(i))]) for i in self.items])
        return Scheduled(schedule, self.extents, work, crossed[0] if crossed else None)


def _varying(values: Sequence[Value]) -> int:
    return functools.reduce(operator.or_, [value.axes for value in values])


def _store_item(kernel: Kernel, store: Store) -> _Item:
    if store.value.op == "scatter":
        return _Item(kernel.outer, 8, store.access, kernel.ordered | _varying(store.value.operands[2:]))
    return _Item(kernel.accesses[store.access].axes, 1, store.access)


def _item(value: Value) -> _Item | None:
    if value.op == "load":
        return _Item(value.axes, 1, value.detail)
    if value.op == "gather":
        return _Item(value.axes, 3, value.detail, _varying(value.operands))
    if value.op in ("scan", "top"):
        is_product = value.op == "scan" and value.detail.name == "prod" and value.dtype == FLOAT64
        return _Item(value.operands[0].axes | value.detail.axes, 4, scanned=value.detail.axes * is_product)
    if value.op == "reduce":
        return _Item(
            value.axes | value.detail.axes, 4 if len(value.operands) > 1 else getattr(value.detail.name, "cost", 1)
        )
    if value.op == "scalar":
        return None
    return _Item(value.axes, (value.detail.cost if value.op == "apply" else 1) * (3 if value.dtype.kind == "c" else 1))


def merged_extents(launch: Launch) -> list[int]:
    """The extents after merging. Axes that every access steps through as one merge into the last, leaving extent 1."""
    return _Scheduler(launch, host()).extents


def schedule(launch: Launch, target: Target) -> Scheduled:
    return _Scheduler(launch, target).run()

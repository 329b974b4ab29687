"""Jobs: launches as the GPU scheduler rewrites them, and the dispatches that they end as."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tenfold._base.dtypes import COMPLEX128, DType
from tenfold._kernels.kernel import Kernel, Launch, members
from tenfold._kernels.values import Value

THREADS = 256  # in a group; the most that every WebGPU device allows
REPORTS = "reports"  # four 32-bit words for each scalar of the frame, where kernels note bad indices
_SECTOR = 32  # bytes that the smallest access to memory costs


class Limits(NamedTuple):
    """What the scheduler knows of a device."""

    subgroup: int  # neighbouring threads that can exchange values without a barrier
    pack_bytes: int  # of the widest load, or 0 if only single elements are loaded
    held_items: int  # elements of a row that a thread may keep in registers between passes
    widest_index: DType
    atomic_dtypes: frozenset[DType]
    has_blas: bool


@dataclass(eq=False)
class Scratch:
    """Memory that the dispatches of one launch pass values in."""

    nbytes: int
    starts_as_zeros: bool = False


BufferKey: TypeAlias = int | str | Scratch  # a word of the frame, REPORTS, or scratch memory
AccessKey: TypeAlias = int | str  # one of a kernel's accesses, or one that a template adds


class BoundAccess(NamedTuple):
    """An access at one size, in elements."""

    buffer: BufferKey | None  # None for a bare position
    dtype: DType | None
    strides: tuple[int, ...]
    offset: int = 0
    offset_word: int | None = None  # of the frame, which is added to the offset
    steps: tuple[int, ...] = ()  # of each indexed coordinate
    roams: bool = False  # it may reach any part of its buffer


class Job(NamedTuple):
    kernel: Kernel
    extents: tuple[int, ...]
    sites: tuple[BoundAccess, ...]
    live: int  # the other axes stay at 0, since they were merged away
    nominal: tuple[int, ...]  # the extents that choose the code, so that a ragged part shares it with the rest

    def axes(self, among: int) -> tuple[int, ...]:
        """The live ones, ending with that along which memory is nearest to contiguous."""
        return tuple(sorted(members(among & self.live), key=lambda axis: -self.cost(axis)))

    def cost(self, axis: int, among: int = -1) -> int:
        """The bytes that one step along an axis moves, in the accesses that have one of some axes."""
        stored = {store.access for store in self.kernel.stores}
        return sum(
            [
                min(abs(site.strides[axis]) * site.dtype.itemsize, _SECTOR) * (2 + (number in stored))
                for number, (site, access) in enumerate(zip(self.sites, self.kernel.accesses, strict=True))
                if site.dtype is not None and access.axes & among
            ]
        )

    def count(self, axes: int) -> int:
        return math.prod([self.extents[axis] for axis in members(axes & self.live)])

    def nominal_count(self, axes: int) -> int:
        return math.prod([self.nominal[axis] for axis in members(axes & self.live)])

    def part(self, axis: int, start: int, extent: int) -> Job:
        sites = [site._replace(offset=site.offset + start * site.strides[axis]) for site in self.sites]
        return self._replace(extents=replaced(self.extents, axis, extent), sites=tuple(sites))


class Dispatch(NamedTuple):
    """One grid of groups. The template, the kernel and the form decide its code."""

    template: Callable[..., None] | None  # None for a call to BLAS
    form: Hashable
    job: Job | None
    groups: int
    extras: Mapping[str, BoundAccess] = {}
    sizes: Mapping[str, int] = {}

    def site(self, access: AccessKey) -> BoundAccess:
        if access == REPORTS:
            return BoundAccess(REPORTS, COMPLEX128, (), roams=True)  # whose elements have the size of one report
        return self.job.sites[access] if self.job and isinstance(access, int) else self.extras[str(access)]


def replaced(items: tuple[Any, ...], place: int, item: Any) -> tuple[Any, ...]:
    return (*items[:place], item, *items[place + 1 :])


def divided_up(count: int, size: int) -> int:
    return -(-count // size)


def whole(dtype: DType, count: int) -> BoundAccess:
    return BoundAccess(Scratch(count * dtype.itemsize), dtype, (), roams=True)


def is_pass(kernel: Kernel, value: Value) -> bool:
    return value.op in ("reduce", "total") and bool(value.detail.axes & kernel.inner)


def depths(kernel: Kernel) -> dict[Value, int]:
    """How many passes must end, one after another, before each value is known."""
    found: dict[Value, int] = {}
    for value in kernel.values:
        found[value] = max([found[operand] for operand in value.operands], default=0) + is_pass(kernel, value)
    return found


def find(kernel: Kernel, op: str) -> Value | None:
    return next((value for value in kernel.values if value.op == op), None)


def job_of(launch: Launch) -> Job:
    kernel, rank = launch.kernel, launch.kernel.rank
    sites = [
        BoundAccess(
            None if access.dtype is None else word, access.dtype, strides[:rank], 0, offset_word, strides[rank:]
        )
        for access, (word, offset_word, strides, _) in zip(kernel.accesses, launch.placements, strict=True)
    ]
    extents, live = list(launch.extents), (1 << rank) - 1
    nested = {value.detail.axes for value in kernel.values if value.op == "reduce"}
    for group in {kernel.outer & ~kernel.ordered, kernel.ordered, kernel.inner, *nested}:
        pairs = itertools.pairwise(members(group)) if group == kernel.ordered else _pairs(group)
        for slow, fast in pairs:
            if live >> slow & live >> fast & 1 and _continues(kernel, sites, slow, fast, extents[fast]):
                extents[fast], extents[slow], live = extents[fast] * extents[slow], 1, live & ~(1 << slow)
    sites = [site._replace(roams=bool(site.steps)) for site in sites]
    return Job(kernel, tuple(extents), tuple(sites), live, tuple(extents))


def _pairs(axes: int) -> list[tuple[int, int]]:
    return list(itertools.permutations(members(axes), 2))


def _continues(kernel: Kernel, sites: Sequence[BoundAccess], slow: int, fast: int, extent: int) -> bool:
    return all(
        access.axes >> slow & 1 == access.axes >> fast & 1 and site.strides[slow] == site.strides[fast] * extent
        for access, site in zip(kernel.accesses, sites, strict=True)
    )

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
    roams: bool = False  # the access may reach any part of its buffer


class Job(NamedTuple):
    """A kernel with its extents and bound accesses. The scheduler turns it into dispatches, or into more jobs."""

    kernel: Kernel
    extents: tuple[int, ...]
    bound_accesses: tuple[BoundAccess, ...]
    live: int  # axes, as a bit set; the others were merged away, and stay at 0
    nominal: tuple[int, ...]  # the extents that choose the code, so that a ragged part shares it with the rest

    def axes(self, among: int) -> tuple[int, ...]:
        """The live axes among these, ending with the one along which memory is nearest to contiguous."""
        return tuple(sorted(members(among & self.live), key=lambda axis: -self.cost(axis)))

    def cost(self, axis: int, among: int = -1) -> int:
        """The bytes that one step along an axis moves, in the accesses that have one of some axes."""
        stored = {store.access for store in self.kernel.stores}
        return sum(
            [
                min(abs(bound.strides[axis]) * bound.dtype.itemsize, _SECTOR) * (2 + (number in stored))
                for number, (bound, access) in enumerate(zip(self.bound_accesses, self.kernel.accesses, strict=True))
                if bound.dtype is not None and access.axes & among
            ]
        )

    def count(self, axes: int) -> int:
        return math.prod([self.extents[axis] for axis in members(axes & self.live)])

    def nominal_count(self, axes: int) -> int:
        return math.prod([self.nominal[axis] for axis in members(axes & self.live)])

    def part(self, axis: int, start: int, extent: int) -> Job:
        """The job for a range of one axis."""
        bound_accesses = [
            bound._replace(offset=bound.offset + start * bound.strides[axis]) for bound in self.bound_accesses
        ]
        return self._replace(extents=replaced(self.extents, axis, extent), bound_accesses=tuple(bound_accesses))


class Dispatch(NamedTuple):
    """One grid of groups. The template, the kernel and the form decide its code."""

    template: Callable[..., None] | None  # None for a call to BLAS
    form: Hashable  # the template's own parameters
    job: Job | None
    groups: int
    extras: Mapping[str, BoundAccess] = {}  # accesses that the template adds to the kernel's
    sizes: Mapping[str, int] = {}  # numbers that the template passes as arguments

    def all_accesses(self) -> tuple[BoundAccess, ...]:
        return (*(self.job.bound_accesses if self.job else ()), *self.extras.values())

    def bound_access(self, access: AccessKey) -> BoundAccess:
        if access == REPORTS:
            return BoundAccess(REPORTS, COMPLEX128, (), roams=True)  # whose elements have the size of one report
        return self.job.bound_accesses[access] if self.job and isinstance(access, int) else self.extras[str(access)]


def replaced(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])


def divided_up(count: int, size: int) -> int:
    return -(-count // size)


def whole(dtype: DType, count: int) -> BoundAccess:
    """An access to all of a new scratch buffer of `count` elements."""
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
    """A launch as a job, with its contiguous axes merged."""
    kernel, rank = launch.kernel, launch.kernel.rank
    bound_accesses = [
        BoundAccess(
            *(None if access.dtype is None else word, access.dtype, strides[:rank]),
            *(fixed or 0, offset_word if fixed is None else None, strides[rank:]),
        )
        for access, (word, offset_word, strides, fixed) in zip(kernel.accesses, launch.placements, strict=True)
    ]
    extents, live = list(launch.extents), (1 << rank) - 1
    nested = {value.detail.axes for value in kernel.values if value.op == "reduce"}
    for group in {kernel.outer & ~kernel.ordered, kernel.ordered, kernel.inner, *nested}:
        pairs = itertools.pairwise(members(group)) if group == kernel.ordered else _pairs(group)
        for slow, fast in pairs:
            if live >> slow & live >> fast & 1 and _continues(kernel, bound_accesses, slow, fast, extents[fast]):
                extents[fast], extents[slow], live = extents[fast] * extents[slow], 1, live & ~(1 << slow)
    bound_accesses = [bound._replace(roams=bool(bound.steps)) for bound in bound_accesses]
    return Job(kernel, tuple(extents), tuple(bound_accesses), live, tuple(extents))


def _pairs(axes: int) -> list[tuple[int, int]]:
    return list(itertools.permutations(members(axes), 2))


def _continues(kernel: Kernel, bound_accesses: Sequence[BoundAccess], slow: int, fast: int, extent: int) -> bool:
    return all(
        access.axes >> slow & 1 == access.axes >> fast & 1 and bound.strides[slow] == bound.strides[fast] * extent
        for access, bound in zip(kernel.accesses, bound_accesses, strict=True)
    )

"""Cutting a job into several that pass values through scratch memory. Each is an ordinary kernel again.

Beyond the planner's values, these kernels may have:

    total        `reduce`, but starting as a scan does
    start        what a scan starts from, for the reduction in `detail`; a scan's second operand replaces it
    accumulate   only as a store's value: its operand is added atomically
    place        what the operands and the axes add to the offset of the access in `detail`
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

from tenfold._backends.gpu.jobs import BoundAccess, Job, Scratch, depths, find, is_pass, replaced
from tenfold._base.dtypes import BOOL, INT64, UINT32, DType
from tenfold._graph.elementwise import CAST
from tenfold._kernels.kernel import COLUMNS, CONTRACTION, ONE_SHOT, Access, Kernel, Reduction, Store, Strategy
from tenfold._kernels.monoids import finds_position
from tenfold._kernels.values import Value, in_order


class Stages:
    """A job's axes and accesses, with room for more, from which other jobs are made."""

    def __init__(self, job: Job) -> None:
        self.extents, self.nominal, self.live = job.extents, job.nominal, job.live
        self.accesses, self.bound_accesses = list(job.kernel.accesses), list(job.bound_accesses)

    def add(self, bound: BoundAccess, axes: int) -> int:
        self.accesses.append(Access(bound.dtype, axes))
        self.bound_accesses.append(bound)
        return len(self.bound_accesses) - 1

    def row_major(self, axes: Sequence[int]) -> tuple[int, ...]:
        strides, stride = [0] * len(self.extents), 1
        for axis in reversed(axes):
            strides[axis], stride = stride, stride * self.extents[axis]
        return tuple(strides)

    def scratch(self, dtype: DType, axes: Sequence[int], starts_as_zeros: bool = False) -> int:
        memory = Scratch(math.prod([self.extents[axis] for axis in axes]) * dtype.itemsize, starts_as_zeros)
        return self.add(BoundAccess(memory, dtype, self.row_major(axes)), mask(axes))

    def position(self, axes: Sequence[int], offset: int = 0) -> Value:
        return Value(
            "position",
            INT64,
            (),
            self.add(BoundAccess(None, None, self.row_major(axes), offset), mask(axes)),
            mask(axes),
        )

    def load(self, access: int) -> Value:
        dtype, axes = self.accesses[access]
        assert dtype is not None
        return Value("load", dtype, (), access, axes)

    def job(self, stores: Sequence[Store], outer: int, inner: int = 0, strategy: Strategy | None = None) -> Job:
        """A new job with these stores. Accesses that it does not use lose their axes, so they steer no decision."""
        values = in_order([store.value for store in stores])
        used = {store.access for store in stores} | {value.detail for value in values if type(value.detail) is int}
        accesses = [each if number in used else Access(None, 0) for number, each in enumerate(self.accesses)]
        kernel = Kernel(len(self.extents), outer, inner, tuple(accesses), tuple(stores), 0, strategy)
        return Job(kernel, self.extents, tuple(self.bound_accesses), self.live, self.nominal)


def mask(axes: Sequence[int]) -> int:
    return sum([1 << axis for axis in axes])


def converted(value: Value, dtype: DType) -> Value:
    return value if value.dtype is dtype else Value("apply", dtype, (value,), CAST)


def substituted(stores: Sequence[Store], replacements: Mapping[Value, Value]) -> list[Store]:
    """The stores, rebuilt with some of their values replaced."""
    made = dict(replacements)
    for value in in_order([store.value for store in stores], known=replacements):
        made[value] = copy = Value(value.op, value.dtype, tuple([made[x] for x in value.operands]), value.detail)
        copy.axes = (copy.axes | value.axes) & ~(value.detail.axes if value.op in ("reduce", "total") else 0)
    return [Store(access, made[value]) for access, value in stores]


def on_integers(job: Job) -> Job:
    """The same job, with each reduction or scan of booleans made on integers.

    NVIDIA's Vulkan driver gave wrong results for `any` and `all`. The cause is unknown, so this keeps booleans out of
    the totals altogether. No such fault is known for integers.
    """
    made: dict[Value, Value] = {}
    for value in job.kernel.values:
        operands, dtype = tuple([made[operand] for operand in value.operands]), value.dtype
        if value.op in ("reduce", "total", "scan") and operands[0].dtype is BOOL and type(value.detail.name) is str:
            operands = tuple([converted(x, UINT32) if x.dtype is BOOL else x for x in operands])
            dtype = UINT32 if dtype is BOOL else dtype
        made[value] = converted(Value(value.op, dtype, operands, value.detail, value.axes), value.dtype)
    stores = tuple([Store(access, made[value]) for access, value in job.kernel.stores])
    return job._replace(kernel=dataclasses.replace(job.kernel, stores=stores))


class _Chunks(Stages):
    """Stages with a new axis, which counts the chunks of an inner one."""

    def __init__(self, job: Job, axis: int, span: int) -> None:
        super().__init__(job)
        self.kernel, self.axis, self.span, self.chunk = job.kernel, axis, span, job.kernel.rank
        self.bit = 1 << self.chunk
        self.whole, self.rest = divmod(job.extents[axis], span)
        count = self.whole + bool(self.rest)
        self.extents, self.nominal, self.live = (*job.extents, count), (*job.nominal, count), job.live | self.bit
        self.accesses = [Access(dtype, self.grown(axes)) for dtype, axes in self.accesses]
        self.bound_accesses = [
            bound._replace(strides=(*bound.strides, bound.strides[axis] * span)) for bound in self.bound_accesses
        ]
        self.values: dict[Value, Value] = {}
        for value in job.kernel.values:
            operands = tuple([self.values[operand] for operand in value.operands])
            axes = self.grown(value.axes) | self.bit * is_pass(job.kernel, value)
            self.values[value] = Value(value.op, value.dtype, operands, value.detail, axes)
        self.outer = job.axes(job.kernel.outer)
        strategy = job.kernel.strategy
        self.strategy = strategy if strategy in (CONTRACTION, Strategy(COLUMNS)) else None
        # The states are laid out so that neighbouring threads write neighbouring elements.
        along = job.cost(axis, job.kernel.inner)
        is_across = bool(self.outer) and job.cost(self.outer[-1], job.kernel.inner) < along
        self.order = (self.chunk, *self.outer) if is_across or strategy == CONTRACTION else (*self.outer, self.chunk)

    def grown(self, axes: int) -> int:
        return axes | self.bit * (axes >> self.axis & 1)

    def in_chunks(self, stores: Sequence[Store]) -> list[Job]:
        job = self.job(stores, self.kernel.outer | self.bit, self.kernel.inner, self.strategy)
        job = job._replace(nominal=replaced(job.nominal, self.axis, self.span))
        parts = [(0, self.whole, self.span), (self.whole, 1, self.rest)]
        return [job.part(self.chunk, *part).part(self.axis, 0, span) for *part, span in parts if part[1] and span]

    def keep(self, value: Value, stores: list[Store]) -> Value:
        """Have each chunk store a value, and give what loads it."""
        stores.append(Store(self.scratch(value.dtype, self.order), value))
        return self.load(stores[-1].access)


def in_chunks(job: Job, axis: int, span: int) -> list[Job]:
    """The same work, with the first passes or the scan cut into chunks of an inner axis that run side by side."""
    chunks = _Chunks(job, axis, span)
    return _reduce(job, chunks) if (scan := find(job.kernel, "scan")) is None else _scan(chunks, scan)


def _reduce(job: Job, chunks: _Chunks) -> list[Job]:
    """Reduce each chunk, merge the chunks' results, and then do whatever follows the reductions."""
    kernel, depth = job.kernel, depths(job.kernel)
    early = [store for store in kernel.stores if not depth[store.value] and _spans_rows(kernel, store)]
    late = [store for store in kernel.stores if store not in early]
    partial = [Store(access, chunks.values[value]) for access, value in early]
    is_atomic = kernel.strategy is not None and kernel.strategy.schedule == ONE_SHOT
    results: dict[Value, Value] = {}
    for value in [each for each in kernel.values if is_pass(kernel, each) and depth[each] == 1]:
        own, name = chunks.values[value], value.detail.name
        if is_atomic:
            total = chunks.scratch(value.dtype, chunks.outer, starts_as_zeros=True)
            partial.append(Store(total, Value("accumulate", value.dtype, (own,))))
            results[value] = chunks.load(total)
            continue
        operands = [chunks.keep(own, partial)]
        if finds_position(name):
            best = Reduction(str(name).removeprefix("arg"), kernel.inner)
            operands.insert(
                0, chunks.keep(Value("reduce", own.operands[0].dtype, own.operands[:1], best, own.axes), partial)
            )
        results[value] = Value(value.op, value.dtype, tuple(operands), Reduction(name, chunks.bit), kernel.outer)
    jobs = chunks.in_chunks(partial)
    goes_on = any([depth[store.value] > 1 or _spans_rows(kernel, store) for store in late])
    if goes_on and not is_atomic:
        finished = [Store(chunks.scratch(value.dtype, chunks.outer), value) for value in results.values()]
        jobs.append(chunks.job(finished, kernel.outer, chunks.bit))
        results = {value: chunks.load(store.access) for value, store in zip(results, finished, strict=True)}
    if not goes_on:
        return [*jobs, chunks.job(substituted(late, results), kernel.outer, 0 if is_atomic else chunks.bit)]
    chunks.live &= ~chunks.bit
    by_row = [store for store in late if not _spans_rows(kernel, store)]
    if by_row and max(depth.values()) == 1:
        # What is left is a map, whose every thread would store these. Stores of part of a word then race.
        jobs.append(chunks.job(substituted(by_row, results), kernel.outer))
        late = [store for store in late if store not in by_row]
    return [*jobs, chunks.job(substituted(late, results), kernel.outer, kernel.inner)]


def _spans_rows(kernel: Kernel, store: Store) -> bool:
    return bool(kernel.accesses[store.access].axes & kernel.inner)


def _scan(chunks: _Chunks, original: Value) -> list[Job]:
    """Reduce each chunk, scan those totals, and then scan each chunk from the total before it."""
    kernel, scan, (name, along) = chunks.kernel, chunks.values[original], original.detail
    dtype, everywhere = scan.dtype, kernel.outer | chunks.bit
    start = scan.operands[1] if len(scan.operands) > 1 else Value("start", dtype, (), name)
    partial: list[Store] = []
    totals = chunks.keep(Value("total", dtype, scan.operands[:1], scan.detail, everywhere), partial)
    running = chunks.scratch(dtype, chunks.order)
    middle = Store(running, Value("scan", dtype, (totals, start), Reduction(name, chunks.bit), everywhere))
    bound = chunks.bound_accesses[running]
    before = chunks.load(chunks.add(bound._replace(offset=-bound.strides[chunks.chunk]), everywhere))
    carried = Value("choose", dtype, (chunks.position((chunks.chunk,), -1), start, before))
    resumed = Value("scan", dtype, (scan.operands[0], carried), scan.detail, everywhere | along)
    final = substituted([Store(access, chunks.values[value]) for access, value in kernel.stores], {scan: resumed})
    return [*chunks.in_chunks(partial), chunks.job([middle], kernel.outer, chunks.bit), *chunks.in_chunks(final)]

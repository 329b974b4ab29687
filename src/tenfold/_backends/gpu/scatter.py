"""Repeatable scatters for any operation: sort the entries by their target, and give each run to one thread.

A long run skips over aligned blocks of 32, 32² or more entries, whose totals were found first.
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

from tenfold._backends.gpu import radix, sorting
from tenfold._backends.gpu.items import Items, Packing, packing
from tenfold._backends.gpu.jobs import THREADS, BoundAccess, Dispatch, Job, Limits, divided_up, whole
from tenfold._backends.gpu.points import Point, quotient_and_rest, zeros_of
from tenfold._backends.gpu.staging import Stages, converted, mask
from tenfold._base.dtypes import INT32, INT64, DType
from tenfold._graph.operations import OPERATIONS
from tenfold._kernels.kernel import Store, members
from tenfold._kernels.maths.floats import at_most
from tenfold._kernels.monoids import State
from tenfold._kernels.values import Value, number_of, parts_of

_FAN_BITS = 5
_FAN = 1 << _FAN_BITS  # the entries of the least block, and the blocks in the next larger one
_MOST_BITONIC = 2048  # so few entries take fewer dispatches that way


class _Runs(NamedTuple):
    entries: tuple[int, ...]  # the axes that are sorted
    slices: Packing  # the others, along which each entry is a slice of the target
    pair: tuple[DType, DType]  # the dtypes of the sorted keys and positions
    target: int  # an access that takes a key as its coordinate
    totals: int  # an access that takes a block's number


def is_atomic(scatter: Value, limits: Limits) -> bool:
    """Whether a scatter can use atomics: it is an integer sum, so its order is free, in a dtype that has them."""
    return scatter.detail is OPERATIONS["add"] and scatter.dtype.kind in "iu" and scatter.dtype in limits.atomic_dtypes


def stages(job: Job, limits: Limits) -> list[Job | Dispatch]:
    kernel, ((target, scatter),) = job.kernel, job.kernel.stores
    _, length, *indices = scatter.operands
    axes = kernel.ordered | Value("place", INT64, tuple(indices)).axes
    entries, slices = tuple(members(axes & job.live)), job.axes(kernel.outer & ~axes)
    count, parts, bound = job.count(axes), Stages(job), job.bound_accesses[target]
    # A key counts slices rather than elements, so that it has fewer bits to sort.
    strides = [stride * (axis in entries) for axis, stride in enumerate(bound.strides)]
    unit = math.gcd(*strides, *bound.steps) or 1
    scaled = BoundAccess(None, None, tuple([x // unit for x in strides]), steps=tuple([x // unit for x in bound.steps]))
    # The target is row-major, so its first indexed axis bounds the keys. An axis of length 1 has no step to do so by.
    span = job.bound_accesses[length.detail].offset * scaled.steps[0] or (2**62 if any(scaled.steps) else 1)
    span += sum([(job.extents[axis] - 1) * scaled.strides[axis] for axis in entries])
    pair = limits.widest_index if span >> 31 else INT32, INT64 if count >> 31 else INT32
    key = Value("place", pair[0], tuple(indices), parts.add(scaled, axes), axes)
    found, extras = _sorted(parts, key, entries, pair, (span - 1).bit_length() if kernel.ordered else None)

    width = job.count(mask(slices))
    has_totals = scatter.detail is not None and bool(kernel.ordered) and count >= _FAN
    target_slices = bound._replace(steps=(unit,))
    totals = whole(scatter.dtype, (2 * count // _FAN + 1) * width)
    totals = totals._replace(strides=parts.row_major(slices), steps=(width,))
    by_key = parts.add(target_slices, mask(slices))
    by_block = parts.add(totals if has_totals else target_slices, mask(slices))  # if never read, it needs no memory
    kernel = dataclasses.replace(kernel, accesses=tuple(parts.accesses))
    job = job._replace(kernel=kernel, bound_accesses=tuple(parts.bound_accesses))
    form = _Runs(entries, packing(job, limits, slices), pair, by_key, by_block)
    block = _FAN
    while has_totals and block <= count:
        sizes = {"count": count, "block": block, "blocks": count // block}
        groups = divided_up(count // block * form.slices.count(job), THREADS)
        found.append(Dispatch(_write_totals, form, job, groups, extras, sizes))
        block *= _FAN
    write, groups = _write_runs if scatter.detail else _write_last, divided_up(count * form.slices.count(job), THREADS)
    return [*found, Dispatch(write, form, job, groups, extras, {"count": count})]


def _sorted(
    parts: Stages, key: Value, entries: tuple[int, ...], pair: tuple[DType, DType], bits: int | None
) -> tuple[list[Job | Dispatch], dict[str, BoundAccess]]:
    """The stages that bring equal keys together, and the columns that they leave. Without `bits`, no two are equal."""
    count = math.prod([parts.extents[axis] for axis in entries])
    is_radix = bits is not None and count > _MOST_BITONIC and pair == (INT32, INT32)
    values = [key] if is_radix else [key, converted(parts.position(entries), pair[1])]
    stores = [Store(parts.scratch(value.dtype, entries), value) for value in values]
    columns = [parts.bound_accesses[store.access]._replace(roams=True) for store in stores]
    found: list[Job | Dispatch] = [parts.job(stores, key.axes)]
    if bits is not None and is_radix:
        passes, *columns = radix.stages(columns[0], count, bits)
        found += passes
    elif bits is not None:
        found += sorting.dispatches(columns[0], columns[1], 1, count)
    return found, dict(zip(sorting.COLUMNS, columns, strict=True))


class _Thread:
    """One thread's work: one unit of the slices, and one entry or block."""

    def __init__(self, origin: Point, form: _Runs) -> None:
        self.writer, self.form, self.scatter = origin.writer, form, origin.kernel.stores[0].value
        units = form.slices.units(origin)[0]
        self.own, across = self.writer.computed(quotient_and_rest(self.writer.position_in_grid, units))
        self.items, self.count = form.slices.items(origin, across), self.writer.size("count")

    def key(self, entry: Value) -> Value:
        index = at_most(entry, self.count - 1) + self.writer.word("offset", sorting.KEYS)
        return self.writer.load(sorting.KEYS, self.form.pair[0], index)

    def values(self, entry: Value) -> list[State]:
        index, value = entry + self.writer.word("offset", sorting.POSITIONS), self.scatter.operands[0]
        position = self.writer.load(sorting.POSITIONS, self.form.pair[1], index).to(self.writer.index)
        points = [point.at(self.form.entries, position) for point in self.items.points]
        Items(self.form.slices, points, self.items.remaining).preload([value])
        return [point[value] for point in points]

    def part(self, first: Value, size: Value) -> list[State]:
        """The total of a block, or with a size of 1 an entry's own values."""
        writer, dtype = self.writer, self.scatter.dtype
        found = [writer.variables(zeros_of(dtype)) for _ in self.items.points]
        with writer.when(size.equals(1)):
            list(map(writer.assign, found, self.values(first)))
        with writer.block("else"):
            list(map(writer.assign, found, self.items.load(self.form.totals, dtype, _block_number(first, size))))
        return list(map(writer.read, found))

    def combine(self, totals: list[State], states: list[State]) -> None:
        for total, state in zip(totals, states, strict=True):
            dtype, operands = self.scatter.dtype, [number_of(self.writer.read(total)), number_of(state)]
            self.writer.assign(total, parts_of(self.scatter.detail.expand(operands, [dtype] * 2, dtype)))


def _block_number(first: Value, size: Value) -> State:
    """Blocks of every size share one array, since no two have the same middle."""
    return ((first + (size >> 1)) >> _FAN_BITS - 1,)


def _write_last(origin: Point, form: _Runs) -> None:
    """The template for assignment, in which the last entry of each run wins."""
    writer, thread = origin.writer, _Thread(origin, form)
    with writer.when(thread.own < thread.count):
        # Every value is computed, since each may have an index to check.
        key, values, following = thread.key(thread.own), thread.values(thread.own), thread.own + 1
        with writer.when(following.equals(thread.count) | thread.key(following).differs(key)):
            thread.items.store(form.target, thread.scatter.dtype, values, (key,))


def _write_totals(origin: Point, form: _Runs) -> None:
    """The template that totals each block of one size whose entries all have one target."""
    writer, thread = origin.writer, _Thread(origin, form)
    with writer.when(thread.own < writer.size("blocks")):
        first, size = writer.computed([thread.own * writer.size("block"), writer.size("block")])
        with writer.when(thread.key(first).equals(thread.key(first + size - 1))):
            totals = list(map(writer.variables, thread.part(first, lesser := size >> _FAN_BITS)))
            with writer.loop(1, _FAN) as number:
                thread.combine(totals, thread.part(first + number * lesser, lesser))
            states = list(map(writer.read, totals))
            thread.items.store(form.totals, thread.scatter.dtype, states, _block_number(first, size))


def _write_runs(origin: Point, form: _Runs) -> None:
    """The template in which the first thread of each run combines the whole run into its target."""
    writer, thread = origin.writer, _Thread(origin, form)
    dtype, count = thread.scatter.dtype, thread.count
    with writer.when(thread.own < count):
        key, is_first = thread.key(thread.own), thread.own.equals(0)
        with writer.when(is_first | thread.key(thread.own - (~is_first).to(writer.index)).differs(key)):
            totals = list(map(writer.variables, thread.items.load(form.target, dtype, (key,))))
            cursor = writer.variables((thread.own,))
            with writer.forever():
                (entry,), largest = writer.read(cursor), writer.variables((writer.number(1),))
                with writer.forever():
                    (size,) = writer.read(largest)
                    writer.leave_if((size > (count - entry) >> _FAN_BITS) | (entry & size * _FAN - 1).differs(0))
                    writer.leave_if(thread.key(entry + size * _FAN - 1).differs(key))
                    writer.assign(largest, (size * _FAN,))
                (size,) = writer.read(largest)
                following = thread.key(entry + size)
                thread.combine(totals, thread.part(entry, size))
                writer.leave_if((entry + size >= count) | following.differs(key))
                writer.assign(cursor, (entry + size,))
            thread.items.store(form.target, dtype, list(map(writer.read, totals)), (key,))

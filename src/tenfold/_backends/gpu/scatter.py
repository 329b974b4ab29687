"""Repeatable scatters for any operation: sort the entries by their target, and give each run to one thread.

Long runs skip over blocks whose totals were found first, so no thread takes more than a few times sqrt(n) steps.
"""

from __future__ import annotations

from typing import NamedTuple

from tenfold._backends.gpu import points, sorting
from tenfold._backends.gpu.jobs import THREADS, Dispatch, Job, Limits, divided_up, whole
from tenfold._backends.gpu.points import Point, quotient_and_rest
from tenfold._backends.gpu.staging import Stages, converted, mask
from tenfold._base.dtypes import INT32, INT64, DType
from tenfold._graph.operations import OPERATIONS
from tenfold._kernels.kernel import Store, members
from tenfold._kernels.maths.floats import at_most
from tenfold._kernels.monoids import State
from tenfold._kernels.values import Value, number_of, parts_of

_TOTALS = "totals"
_SHORTEST_BLOCK = 256


class _Runs(NamedTuple):
    entries: tuple[int, ...]  # the axes that are sorted
    slices: tuple[int, ...]  # the others, along which each entry is a slice of the target
    pair: tuple[DType, DType]  # the dtypes of the sorted keys and positions


def is_atomic(scatter: Value, limits: Limits) -> bool:
    """Whether a scatter can use atomics: it is an integer sum, so its order is free, in a dtype that has them."""
    return scatter.detail is OPERATIONS["add"] and scatter.dtype.kind in "iu" and scatter.dtype in limits.atomic_dtypes


def stages(job: Job, limits: Limits) -> list[Job | Dispatch]:
    kernel, ((target, scatter),) = job.kernel, job.kernel.stores
    key = Value("place", limits.widest_index, scatter.operands[2:], target)
    key.axes |= kernel.ordered
    entries, slices = tuple(members(key.axes & job.live)), job.axes(kernel.outer & ~key.axes)
    count, width = job.count(key.axes), job.count(mask(slices))
    parts, form = Stages(job), _Runs(entries, slices, (key.dtype, INT64 if count >> 31 else INT32))
    columns = [parts.scratch(dtype, entries) for dtype in form.pair]
    fill = parts.job(list(map(Store, columns, (key, converted(parts.position(entries), form.pair[1])))), key.axes)
    keys, positions = (parts.bound_accesses[access]._replace(roams=True) for access in columns)
    found = [fill, *(sorting.dispatches(keys, positions, 1, count) if kernel.ordered else ())]
    extras = {sorting.KEYS: keys, sorting.POSITIONS: positions}
    block = max(_SHORTEST_BLOCK, 1 << count.bit_length() // 2)
    if scatter.detail is not None:
        extras[_TOTALS] = whole(scatter.dtype, max(count // block, 1) * width)
    sizes = {"count": count, "block": block, "blocks": count // block}
    if scatter.detail is not None and count >= block:
        found.append(Dispatch(_write_totals, form, job, divided_up(count // block * width, THREADS), extras, sizes))
    write = _write_last if scatter.detail is None else _write_runs
    return [*found, Dispatch(write, form, job, divided_up(count * width, THREADS), extras, sizes)]


class _Thread:
    """One thread's work: one point of the slices, and one entry or block."""

    def __init__(self, origin: Point, form: _Runs) -> None:
        self.writer, self.form = origin.writer, form
        ((self.target, self.scatter),) = origin.kernel.stores
        (self.width,) = self.writer.computed([origin.count(form.slices)])
        self.own, self.across = self.writer.computed(quotient_and_rest(self.writer.position_in_grid, self.width))
        self.point, self.count = origin.at(form.slices, self.across), self.writer.size("count")

    def key(self, entry: Value) -> Value:
        return self.writer.load(sorting.KEYS, self.form.pair[0], entry + self.writer.word("offset", sorting.KEYS))

    def value(self, entry: Value) -> State:
        position = self.writer.load(
            sorting.POSITIONS, self.form.pair[1], entry + self.writer.word("offset", sorting.POSITIONS)
        )
        return self.point.at(self.form.entries, position.to(self.writer.index))[self.scatter.operands[0]]

    def index(self, key: Value) -> Value:
        along = self.point.shift(self.target, among=mask(self.form.slices))
        return key.to(self.writer.index) + along + self.writer.word("offset", self.target)

    def total_index(self, block: Value) -> Value:
        return block * self.width + self.across + self.writer.word("offset", _TOTALS)

    def combine(self, total: State, state: State) -> None:
        dtype, operands = self.scatter.dtype, [number_of(self.writer.read(total)), number_of(state)]
        self.writer.assign(total, parts_of(self.scatter.detail.expand(operands, [dtype] * 2, dtype)))


def _write_last(origin: Point, form: _Runs) -> None:
    """The template for assignment, in which the last entry of each run wins."""
    writer, thread = origin.writer, _Thread(origin, form)
    with writer.when(thread.own < thread.count):
        # Every value is computed, since each may have an index to check.
        key, value, following = thread.key(thread.own), thread.value(thread.own), thread.own + 1
        with writer.when(
            following.equals(thread.count) | thread.key(at_most(following, thread.count - 1)).differs(key)
        ):
            points.store(writer, thread.target, thread.scatter.dtype, thread.index(key), value)


def _write_totals(origin: Point, form: _Runs) -> None:
    """The template that totals each block whose entries all have one target."""
    writer, thread = origin.writer, _Thread(origin, form)
    with writer.when(thread.own < writer.size("blocks")):
        first, end = thread.own * writer.size("block"), (thread.own + 1) * writer.size("block")
        with writer.when(thread.key(first).equals(thread.key(end - 1))):
            total = writer.variables(thread.value(first))
            with writer.loop(first + 1, end) as entry:
                thread.combine(total, thread.value(entry))
            points.store(writer, _TOTALS, thread.scatter.dtype, thread.total_index(thread.own), writer.read(total))


def _write_runs(origin: Point, form: _Runs) -> None:
    """The template in which the first thread of each run combines the whole run into its target."""
    writer, thread = origin.writer, _Thread(origin, form)
    dtype, block, last = thread.scatter.dtype, writer.size("block"), thread.count - 1
    with writer.when(thread.own < thread.count):
        key, is_first = thread.key(thread.own), thread.own.equals(0)
        with writer.when(is_first | thread.key(thread.own - (~is_first).to(writer.index)).differs(key)):
            total = writer.variables(points.load(writer, thread.target, dtype, thread.index(key)))
            cursor = writer.variables((thread.own,))
            with writer.forever():
                (entry,) = writer.read(cursor)
                writer.leave_if((entry > last) | thread.key(at_most(entry, last)).differs(key))
                found = writer.variables(points.zeros_of(dtype))
                starts_block = (entry & block - 1).equals(0) & (entry + block <= thread.count)
                with writer.when(starts_block & thread.key(at_most(entry + block - 1, last)).equals(key)):
                    index = thread.total_index(quotient_and_rest(entry, block)[0])
                    writer.assign((*found, *cursor), (*points.load(writer, _TOTALS, dtype, index), entry + block))
                with writer.block("else"):
                    writer.assign((*found, *cursor), (*thread.value(entry), entry + 1))
                thread.combine(total, writer.read(found))
            points.store(writer, thread.target, dtype, thread.index(key), writer.read(total))

"""Tiled products over any algebra. A group stages a slab of each operand in shared memory for 64 x 64 results."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from tenfold._backends.gpu.jobs import THREADS, Dispatch, Job, divided_up, is_pass
from tenfold._backends.gpu.points import Point, monoid_of, quotient_and_rest, zeros_of
from tenfold._backends.gpu.staging import mask
from tenfold._graph.operations import OPERATIONS
from tenfold._kernels.kernel import CONTRACTION, SHORT, Kernel, members
from tenfold._kernels.maths.floats import at_most
from tenfold._kernels.monoids import State, finds_position
from tenfold._kernels.values import IN_A_SUM, Value, multiply_add, number_of, parts_of

_SIDE, _OWN = 16, 4  # threads along each edge of a tile, and the results that each has along it
_EDGE = _SIDE * _OWN
_SLAB_BYTES = 64  # of depth; both slabs then take half of the least shared memory that a device has
_PITCH = _EDGE + 1  # so that a column of a slab lies in different banks


class Product(NamedTuple):
    """A job seen as a product, by the part that each axis plays."""

    batch: tuple[int, ...]
    edges: tuple[int, int]  # each operand's own axis
    depth: int
    runs_deep: tuple[bool, bool]  # whether an operand is nearest to contiguous along the depth
    fast: int  # the operand whose axis neighbouring threads store along


def total_of(kernel: Kernel) -> Value:
    return next(value for value in kernel.values if is_pass(kernel, value))


def recognise(job: Job) -> Product | None:
    """The job as a product, if it is one that is large enough for tiles."""
    kernel, passes = job.kernel, [value for value in job.kernel.values if is_pass(job.kernel, value)]
    if len(passes) != 1 or kernel.chosen_strategy or (kernel.inner & job.live).bit_count() != 1:
        return None
    (total,), (depth,) = passes, job.axes(kernel.inner)
    term = total.operands[0]
    if total.op != "reduce" or finds_position(total.detail.name) or term.op != "apply" or len(term.operands) != 2:
        return None
    left, right = term.operands
    own = [list(members(a.axes & ~b.axes & kernel.outer & job.live)) for a, b in ((left, right), (right, left))]
    if not all(own) or any([kernel.accesses[store.access].axes & kernel.inner for store in kernel.stores]):
        return None
    rows, columns = (max(axes, key=job.nominal.__getitem__) for axes in own)
    if min(job.nominal[rows], job.nominal[columns]) <= SHORT:
        return None
    deep = [_along(job, x, depth) <= _along(job, x, edge) for x, edge in ((left, rows), (right, columns))]
    strides = job.bound_accesses[kernel.stores[0].access].strides
    batch = job.axes(kernel.outer & ~mask((rows, columns)))
    return Product(batch, (rows, columns), depth, (deep[0], deep[1]), int(abs(strides[columns]) < abs(strides[rows])))


def _along(job: Job, operand: Value, axis: int) -> int:
    loads = [value for value in job.kernel.values if value.op == "load" and value.axes == operand.axes]
    return sum([abs(job.bound_accesses[value.detail].strides[axis]) for value in loads])


def is_standard(kernel: Kernel) -> bool:
    """Whether it sums products, which need not round before they are added."""
    total = total_of(kernel)
    is_sum = total.detail.name == "sum" and total.operands[0].detail is OPERATIONS["multiply"]
    return is_sum and kernel.strategy == CONTRACTION and total.dtype.kind in "fc"


def dispatch(job: Job, form: Product) -> Dispatch:
    rows, columns = (divided_up(job.extents[axis], _EDGE) for axis in form.edges)
    return Dispatch(_write, form, job, job.count(mask(form.batch)) * rows * columns)


def _write(origin: Point, form: Product) -> None:
    """The template for a tiled product."""
    writer, total = origin.writer, total_of(origin.kernel)
    term, monoid = total.operands[0], monoid_of(total.detail.name, total.dtype)
    slab = _SLAB_BYTES // max(4, *[operand.dtype.itemsize for operand in term.operands])
    rest, corners = writer.group, list[Value]()
    for axis in form.edges:
        rest, tile = quotient_and_rest(rest, (origin.extent(axis) + (_EDGE - 1)) >> _EDGE.bit_length() - 1)
        corners += writer.computed([tile * _EDGE])
    point, depth = origin.at(form.batch, rest), origin.extent(form.depth)
    point.hoist(term.operands)
    seats = writer.computed([writer.thread >> 4, writer.thread & _SIDE - 1][:: 1 if form.fast else -1])
    slabs = [
        [writer.shared((side, part), x.dtype, slab * _PITCH) for part, x in enumerate(zeros_of(operand.dtype))]
        for side, operand in enumerate(term.operands)
    ]
    cells = list(itertools.product(range(_OWN), repeat=2))
    sums = [writer.variables(monoid.identity()) for _ in cells]

    def accumulated(state: State, left: State, right: State) -> State:
        if len(state) == 1 and is_standard(origin.kernel):
            return (multiply_add(left[0], right[0], state[0], IN_A_SUM),)
        types = [operand.dtype for operand in term.operands]
        return monoid.merge(state, parts_of(term.detail.expand([number_of(left), number_of(right)], types, term.dtype)))

    with writer.loop(0, depth, slab) as first:
        for operand, tables, axis, corner, deep in zip(
            term.operands, slabs, form.edges, corners, form.runs_deep, strict=True
        ):
            with writer.loop(writer.thread, slab * _EDGE, THREADS) as position:
                slow, fast = quotient_and_rest(position, writer.number(slab if deep else _EDGE))
                level, along = (fast, slow) if deep else (slow, fast)
                coordinates = {axis: corner + along, form.depth: first + level}
                inside = point.moved({key: at_most(x, point.extent(key) - 1) for key, x in coordinates.items()})
                writer.put(tables, level * _PITCH + along, inside[operand])
        writer.barrier()
        # The last slab stops short rather than being padded, since padding would have to suit the algebra.
        with writer.loop(0, at_most(depth - first, slab)) as level:
            lefts, rights = (
                [writer.get(tables, level * _PITCH + seat + own * _SIDE) for own in range(_OWN)]
                for tables, seat in zip(slabs, seats, strict=True)
            )
            for (row, column), variables in zip(cells, sums, strict=True):
                writer.assign(variables, accumulated(writer.read(variables), lefts[row], rights[column]))
        writer.barrier()
    # The results go through a table, so that what follows the product is written once.
    results = [writer.own(part.dtype, len(cells)) for part in monoid.identity()]
    for cell, variables in enumerate(sums):
        writer.put(results, writer.number(cell), writer.read(variables))
    with writer.loop(0, len(cells)) as which:
        steps = quotient_and_rest(which, writer.number(_OWN))
        positions = [corner + seat + step * _SIDE for corner, seat, step in zip(corners, seats, steps, strict=True)]
        with writer.when((positions[0] < point.extent(form.edges[0])) & (positions[1] < point.extent(form.edges[1]))):
            result = point.moved(dict(zip(form.edges, positions, strict=True)))
            result[total] = writer.get(results, which)
            for store, state in [(store, result[store.value]) for store in origin.kernel.stores]:
                result.write(store, state)

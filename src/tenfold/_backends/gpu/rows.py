"""The template for maps, reductions and scans: a team for each row, and a few neighbouring items for each thread."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenfold._backends.gpu.items import Items, Packing, packing
from tenfold._backends.gpu.jobs import THREADS, Dispatch, Job, Limits, depths, divided_up, find, is_pass
from tenfold._backends.gpu.points import Point, monoid_of, result_of
from tenfold._backends.gpu.teams import Team
from tenfold._kernels.kernel import COLUMNS, SCHEDULES, SHORT, Kernel, Store
from tenfold._kernels.maths.floats import at_most
from tenfold._kernels.monoids import Monoid, State, pick
from tenfold._kernels.values import Value

_WARP, _LONGEST_WARP_ROW = 32, 1024
_COLUMN_LANES = 8
_SCANNED_ITEMS = 4  # at least, to spread the cost of the team's rounds


class Rows(NamedTuple):
    """How this template runs a job: its outer and inner axes, its team, and each thread's items."""

    outer: tuple[int, ...]
    inner: tuple[int, ...]
    team: Team
    packing: Packing  # of the inner axes, or else of the outer ones
    held: int  # steps that cover a row and stay in registers, or 0 for a loop in each pass


def schedule(job: Job, limits: Limits) -> Rows:
    """Choose the team for each row, and the items for each thread."""
    kernel, depth = job.kernel, depths(job.kernel)
    is_scan = find(kernel, "scan") is not None
    inner_axes = kernel.inner if is_scan or any(depth.values()) else 0
    outer, inner = job.axes(kernel.outer | kernel.inner & ~inner_axes), job.axes(inner_axes)
    length = job.nominal_count(inner_axes)
    is_across = bool(inner and outer) and (
        kernel.strategy.schedule == COLUMNS
        if kernel.strategy is not None and kernel.strategy.schedule in SCHEDULES
        else job.nominal[outer[-1]] > SHORT and job.cost(outer[-1], inner_axes) < job.cost(inner[-1], inner_axes)
    )
    lanes = 1 if length <= SHORT else _COLUMN_LANES if is_across else _WARP if length <= _LONGEST_WARP_ROW else THREADS
    units = Packing(inner) if is_across else packing(job, limits, inner or outer, _SCANNED_ITEMS if is_scan else 1)
    held = 0
    if revisits(kernel) and len(inner) == 1 and units.width > 1:
        steps = 1 << (divided_up(length, lanes * units.width) - 1).bit_length()
        held = steps * (steps * units.width <= limits.held_items)
    return Rows(outer, inner, Team(lanes, is_across), units, held)


def revisits(kernel: Kernel) -> bool:
    """Whether a row is read again after a pass, for a later pass or for a store along it."""
    depth = depths(kernel)
    return any([depth[value] > (not kernel.accesses[access].axes & kernel.inner) for access, value in kernel.stores])


def dispatch(job: Job, form: Rows) -> Dispatch:
    count = Packing(form.outer).count(job) if form.inner else form.packing.count(job)
    return Dispatch(write, form, job, divided_up(count, form.team.rows))


def _steps(form: Rows, row: Point, lane: Value, held: list[Items], is_uniform: bool = False) -> Iterator[Items]:
    """The thread's share of its row. With `is_uniform`, every thread takes as many steps."""
    if held:
        yield from held
        return
    with row.writer.loop(0 if is_uniform else lane, form.packing.units(row)[0], form.team.lanes) as unit:
        yield form.packing.items(row, unit + lane if is_uniform else unit)


def _merged_pairwise(monoid: Monoid, states: list[State]) -> State:
    while len(states) > 1:
        states = list(map(monoid.merge, states[::2], states[1::2]))
    return states[0]


def _run_passes(
    form: Rows, row: Point, lane: Value, held: list[Items], passes: Sequence[Value], stores: Sequence[Store]
) -> None:
    writer = row.writer
    roots = [*[operand for value in passes for operand in value.operands], *[store.value for store in stores]]
    row.hoist(roots)
    monoids = [monoid_of(value.detail.name, value.operands[0].dtype) for value in passes]
    starts = [m.scan_identity() if v.op == "total" else m.identity() for v, m in zip(passes, monoids, strict=True)]
    totals = list(map(writer.variables, starts))
    for items in held:
        items.preload(roots)
    for items in _steps(form, row, lane, held):
        items.preload(roots)
        for value, monoid, start, total in zip(passes, monoids, starts, totals, strict=True):
            found = [pick(point.active, point.operands(value.operands), start) for point in items.points]
            writer.assign(total, monoid.merge(writer.read(total), _merged_pairwise(monoid, found)))
        items.write(stores)
    for value, monoid, total in zip(passes, monoids, totals, strict=True):
        row[value] = result_of(monoid, form.team.reduce(writer, monoid, writer.read(total)))


def _run_scan(form: Rows, row: Point, lane: Value, scan: Value) -> None:
    writer, monoid, stores = row.writer, monoid_of(scan.detail.name, scan.dtype), row.kernel.stores
    row.hoist(roots := [store.value for store in stores])
    start = monoid.scan_identity()
    carried = writer.variables(row[scan.operands[1]] if len(scan.operands) > 1 else start)
    for items in _steps(form, row, lane, [], is_uniform=True):
        items.preload(roots)
        own = [pick(point.active, point[scan.operands[0]], start) for point in items.points]
        running = list(map(writer.computed, itertools.accumulate(own, monoid.merge)))
        before, total = form.team.scan(writer, monoid, running[-1])
        base = monoid.merge(earlier := writer.read(carried), before)
        for point, state in zip(items.points, running, strict=True):
            point[scan] = monoid.merge(base, state)
        writer.assign(carried, monoid.merge(earlier, total))
        items.write(stores)


def write(origin: Point, form: Rows) -> None:
    writer, kernel = origin.writer, origin.kernel
    position, lane = form.team.row_and_lane(writer)
    if not form.inner:
        with writer.when(position < form.packing.units(origin)[0]):
            items = form.packing.items(origin, position)
            items.preload([store.value for store in kernel.stores])
            items.write(kernel.stores)
        return
    rows = origin.count(form.outer)
    row = origin.at(form.outer, at_most(position, rows - 1), position < rows)
    if (scan := find(kernel, "scan")) is not None:
        return _run_scan(form, row, lane, scan)
    held = [form.packing.items(row, lane + step * form.team.lanes) for step in range(form.held)]
    depth = depths(kernel)
    spanning = [store for store in kernel.stores if kernel.accesses[store.access].axes & kernel.inner]
    for level in range(max(depth.values()) + 1):
        passes = [value for value in kernel.values if is_pass(kernel, value) and depth[value] == level + 1]
        stores = [store for store in spanning if depth[store.value] == level]
        if passes or stores:
            _run_passes(form, row, lane, held, passes, stores)
    if by_row := [store for store in kernel.stores if store not in spanning]:
        with writer.when(row.active & lane.equals(0)):
            for store, state in [(store, row[store.value]) for store in by_row]:
                row.write(store, state)

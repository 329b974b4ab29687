"""The template for maps, reductions and scans: a team for each row, and a few neighbouring items for each thread."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenfold._backends.gpu.jobs import THREADS, Dispatch, Job, Limits, depths, divided_up, find, is_pass
from tenfold._backends.gpu.points import Point, monoid_of, part_count, quotient_and_rest, result_of
from tenfold._backends.gpu.teams import Team
from tenfold._backends.gpu.writer import READ, WRITE, Writer, named
from tenfold._base.dtypes import DType
from tenfold._kernels.kernel import COLUMNS, SCHEDULES, SHORT, Kernel, Store
from tenfold._kernels.maths.floats import at_most
from tenfold._kernels.maths.storage import from_storage, storage_dtype, to_storage
from tenfold._kernels.monoids import Monoid, State, pick
from tenfold._kernels.values import Value, select

_WARP, _LONGEST_WARP_ROW = 32, 1024
_COLUMN_LANES = 8
_MOST_ITEMS, _MOST_ITEM_COST = 8, 160  # each item has its own copy of the code
_SCANNED_ITEMS = 4  # at least, to spread the cost of the team's rounds


class Rows(NamedTuple):
    """How this template runs a job: its outer and inner axes, its team, and each thread's items."""

    outer: tuple[int, ...]
    inner: tuple[int, ...]
    team: Team
    width: int  # items that a thread takes at once, along the last inner axis or else the last outer one
    packed: frozenset[int]  # accesses whose items are neighbours in memory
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
    width, last = 1, (inner or outer)[-1:]
    cost = sum([value.detail.cost if value.op == "apply" else 1 for value in kernel.values])
    nests = any([value.op == "reduce" and not is_pass(kernel, value) for value in kernel.values])
    if last and job.nominal[last[0]] > SHORT and cost <= _MOST_ITEM_COST and not nests and not is_across:
        sizes = [dtype.itemsize for dtype, axes in kernel.accesses if dtype is not None and axes >> last[0] & 1]
        width = max(min(limits.pack_bytes // min(sizes, default=4), _MOST_ITEMS), _SCANNED_ITEMS if is_scan else 1)
    packed = [
        number
        for number, (bound, access) in enumerate(zip(job.bound_accesses, kernel.accesses, strict=True))
        if width > 1 and limits.pack_bytes and access.dtype is not None and bound.strides[last[0]] == 1
    ]
    held = 0
    if revisits(kernel) and len(inner) == 1 and width > 1:
        steps = 1 << (divided_up(length, lanes * width) - 1).bit_length()
        held = steps * (steps * width <= limits.held_items)
    return Rows(outer, inner, Team(lanes, is_across), width, frozenset(packed), held)


def revisits(kernel: Kernel) -> bool:
    """Whether a row is read again after a pass, for a later pass or for a store along it."""
    depth = depths(kernel)
    return any([depth[value] > (not kernel.accesses[access].axes & kernel.inner) for access, value in kernel.stores])


def dispatch(job: Job, form: Rows) -> Dispatch:
    count = job.count(sum([1 << axis for axis in form.outer]))
    if form.outer and not form.inner:
        count = count // job.extents[form.outer[-1]] * divided_up(job.extents[form.outer[-1]], form.width)
    return Dispatch(write, form, job, divided_up(count, form.team.rows))


class _Items(NamedTuple):
    """The neighbouring elements that a thread takes at once."""

    points: list[Point]
    remaining: Value  # how many are active, or more if all are


def _units(point: Point, axes: Sequence[int], width: int) -> tuple[Value, Value]:
    """How many runs of items some axes have in all, and along the last."""
    along = (point.extent(axes[-1]) + (width - 1)) >> width.bit_length() - 1
    units, along = point.writer.computed([point.count(axes[:-1]) * along, along])
    return units, along


def _items(point: Point, axes: Sequence[int], width: int, unit: Value) -> _Items:
    units, along = _units(point, axes, width)
    is_inside, unit = unit < units, at_most(unit, units - 1)
    if len(axes) > 1:
        leading, unit = quotient_and_rest(unit, along)
        point = point.at(axes[:-1], leading)
    extent = point.extent(axes[-1])
    (count,) = point.writer.computed([select(is_inside & point.active, extent - unit * width, 0)])
    indices = [at_most(unit * width + item, extent - 1) if item else unit * width for item in range(width)]
    return _Items([point.moved({axes[-1]: position}, count > item) for item, position in enumerate(indices)], count)


def _packs(writer: Writer, items: _Items, access: int, dtype: DType, indices: State) -> Iterator[tuple[int, int, str]]:
    """For each wide access: its first real part, how many it has, and the arguments that find it."""
    parts, stored = part_count(dtype), storage_dtype(dtype)
    total = len(items.points) * parts
    length = min(total, writer.limits.pack_bytes // stored.itemsize)
    for first in range(0, total, length):
        index, count = (
            items.points[0].index(access, indices) * parts + first,
            at_most(items.remaining, total) * parts - first,
        )
        yield first, length, f"&{writer.dialect.load(access, stored, writer.name(index))}, {writer.name(count)}"


def _preload(writer: Writer, form: Rows, items: _Items, roots: Sequence[Value]) -> None:
    """Load the items of each packed access that the roots need, with wide loads."""
    for value in items.points[0].unguarded(roots):
        if value.op in ("load", "gather") and value.detail in form.packed and _is_steady(value, form):
            indices = items.points[0].operands(value.operands)
            writer.use(value.detail, READ)
            stored, parts = [], part_count(value.dtype)
            for _, length, where in _packs(writer, items, value.detail, value.dtype, indices):
                writer.line(f"const auto {(name := writer.fresh_name())} = load_pack<{length}>({where});")
                stored += [named(f"{name}.at[{part}]", storage_dtype(value.dtype)) for part in range(length)]
            for item, point in enumerate(items.points):
                point[value] = tuple([from_storage(x, value.dtype) for x in stored[item * parts : (item + 1) * parts]])


def _is_steady(value: Value, form: Rows) -> bool:
    """Whether all the items have the same indices, as they do along a gathered row."""
    return not any([position.axes >> (form.inner or form.outer)[-1] & 1 for position in value.operands])


def _store(writer: Writer, form: Rows, items: _Items, stores: Sequence[Store]) -> None:
    # Everything is read first, since a store may overwrite what a load reads.
    states = [[point[store.value] for point in items.points] for store in stores]
    for store, own in zip(stores, states, strict=True):
        access, dtype = store.access, store.value.dtype
        if access in form.packed and store.value.op != "scatter":
            writer.use(access, WRITE)
            names = [writer.name(to_storage(part, dtype)) for state in own for part in state]
            for first, length, where in _packs(writer, items, access, dtype, ()):
                writer.line(f"store_pack<{length}>({where}, {{{{{', '.join(names[first : first + length])}}}}});")
            continue
        for point, state in zip(items.points, own, strict=True):
            with writer.when(point.active):
                point.write(store, state)


def _steps(form: Rows, row: Point, lane: Value, held: list[_Items], is_uniform: bool = False) -> Iterator[_Items]:
    """The thread's share of its row. With `is_uniform`, every thread takes as many steps."""
    if held:
        yield from held
        return
    with row.writer.loop(0 if is_uniform else lane, _units(row, form.inner, form.width)[0], form.team.lanes) as unit:
        yield _items(row, form.inner, form.width, unit + lane if is_uniform else unit)


def _merged_pairwise(monoid: Monoid, states: list[State]) -> State:
    while len(states) > 1:
        states = list(map(monoid.merge, states[::2], states[1::2]))
    return states[0]


def _run_passes(
    form: Rows, row: Point, lane: Value, held: list[_Items], passes: Sequence[Value], stores: Sequence[Store]
) -> None:
    writer = row.writer
    roots = [*[operand for value in passes for operand in value.operands], *[store.value for store in stores]]
    row.hoist(roots)
    monoids = [monoid_of(value.detail.name, value.operands[0].dtype) for value in passes]
    starts = [m.scan_identity() if v.op == "total" else m.identity() for v, m in zip(passes, monoids, strict=True)]
    totals = list(map(writer.variables, starts))
    for items in held:
        _preload(writer, form, items, roots)
    for items in _steps(form, row, lane, held):
        _preload(writer, form, items, roots)
        for value, monoid, start, total in zip(passes, monoids, starts, totals, strict=True):
            found = [pick(point.active, point.operands(value.operands), start) for point in items.points]
            writer.assign(total, monoid.merge(writer.read(total), _merged_pairwise(monoid, found)))
        _store(writer, form, items, stores)
    for value, monoid, total in zip(passes, monoids, totals, strict=True):
        row[value] = result_of(monoid, form.team.reduce(writer, monoid, writer.read(total)))


def _run_scan(form: Rows, row: Point, lane: Value, scan: Value) -> None:
    writer, monoid, stores = row.writer, monoid_of(scan.detail.name, scan.dtype), row.kernel.stores
    row.hoist(roots := [store.value for store in stores])
    start = monoid.scan_identity()
    carried = writer.variables(row[scan.operands[1]] if len(scan.operands) > 1 else start)
    for items in _steps(form, row, lane, [], is_uniform=True):
        _preload(writer, form, items, roots)
        own = [pick(point.active, point[scan.operands[0]], start) for point in items.points]
        running = list(map(writer.computed, itertools.accumulate(own, monoid.merge)))
        before, total = form.team.scan(writer, monoid, running[-1])
        base = monoid.merge(earlier := writer.read(carried), before)
        for point, state in zip(items.points, running, strict=True):
            point[scan] = monoid.merge(base, state)
        writer.assign(carried, monoid.merge(earlier, total))
        _store(writer, form, items, stores)


def write(origin: Point, form: Rows) -> None:
    writer, kernel = origin.writer, origin.kernel
    position, lane = form.team.row_and_lane(writer)
    if not form.inner:
        with writer.when(position < (_units(origin, form.outer, form.width)[0] if form.outer else 1)):
            items = _items(origin, form.outer, form.width, position) if form.outer else _Items([origin], position)
            _preload(writer, form, items, [store.value for store in kernel.stores])
            _store(writer, form, items, kernel.stores)
        return
    rows = origin.count(form.outer)
    row = origin.at(form.outer, at_most(position, rows - 1), position < rows)
    if (scan := find(kernel, "scan")) is not None:
        return _run_scan(form, row, lane, scan)
    held = [_items(row, form.inner, form.width, lane + step * form.team.lanes) for step in range(form.held)]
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

"""Items: the neighbouring elements that one thread takes at once, so that it can load and store them in wide packs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenfold._backends.gpu import points
from tenfold._backends.gpu.jobs import Job, Limits, divided_up, is_pass
from tenfold._backends.gpu.points import Point, part_count, quotient_and_rest
from tenfold._backends.gpu.writer import READ, WRITE, named
from tenfold._base.dtypes import DType
from tenfold._kernels.kernel import SHORT, Kernel, Store
from tenfold._kernels.maths.floats import at_most
from tenfold._kernels.maths.storage import from_storage, storage_dtype, to_storage
from tenfold._kernels.monoids import State
from tenfold._kernels.values import Value, select

_MOST_ITEMS, _MOST_ITEM_COST = 8, 160  # each item has its own copy of the code


class Packing(NamedTuple):
    """How some axes are cut into units, each of which is one thread's items."""

    axes: tuple[int, ...]
    width: int = 1  # items in a unit, along the last axis
    packed: frozenset[int] = frozenset()  # accesses whose items are neighbours in memory

    def count(self, job: Job) -> int:
        """How many units a job has."""
        if not self.axes:
            return 1
        return job.count(sum([1 << x for x in self.axes[:-1]])) * divided_up(job.extents[self.axes[-1]], self.width)

    def units(self, point: Point) -> tuple[Value, Value]:
        """How many units there are in all, and along the last axis."""
        if not self.axes:
            return point.writer.number(1), point.writer.number(1)
        along = (point.extent(self.axes[-1]) + (self.width - 1)) >> self.width.bit_length() - 1
        units, along = point.writer.computed([point.count(self.axes[:-1]) * along, along])
        return units, along

    def items(self, point: Point, unit: Value) -> Items:
        """The items of a unit. If there are axes, a unit past the last has no active item."""
        axes, width = self.axes, self.width
        if not axes:
            return Items(self, [point], point.writer.number(1))
        units, along = self.units(point)
        is_inside, unit = unit < units, at_most(unit, units - 1)
        if len(axes) > 1:
            leading, unit = quotient_and_rest(unit, along)
            point = point.at(axes[:-1], leading)
        extent = point.extent(axes[-1])
        (count,) = point.writer.computed([select(is_inside & point.active, extent - unit * width, 0)])
        indices = [at_most(unit * width + item, extent - 1) if item else unit * width for item in range(width)]
        return Items(self, [point.moved({axes[-1]: index}, count > item) for item, index in enumerate(indices)], count)


def is_cheap(kernel: Kernel) -> bool:
    """Whether a kernel's code is short enough to be written out for several items."""
    cost = sum([value.detail.cost if value.op == "apply" else 1 for value in kernel.values])
    return cost <= _MOST_ITEM_COST and not any([x.op == "reduce" and not is_pass(kernel, x) for x in kernel.values])


def packing(job: Job, limits: Limits, axes: tuple[int, ...], least: int = 1) -> Packing:
    """As many items as fill a pack, and at least `least`, unless the last axis is short or the code is long."""
    kernel = job.kernel
    if not axes or job.nominal[axes[-1]] <= SHORT or not is_cheap(kernel):
        return Packing(axes)
    sizes = [dtype.itemsize for dtype, along in kernel.accesses if dtype is not None and along >> axes[-1] & 1]
    width = max(min(limits.pack_bytes // min(sizes, default=4), _MOST_ITEMS), least)
    packed = [
        number
        for number, (bound, access) in enumerate(zip(job.bound_accesses, kernel.accesses, strict=True))
        if width > 1 and limits.pack_bytes and access.dtype is not None and bound.strides[axes[-1]] == 1
    ]
    return Packing(axes, width, frozenset(packed))


class Items(NamedTuple):
    """One unit. Where a method takes `indices`, all the items share them, as they do along a gathered row."""

    packing: Packing
    points: list[Point]
    remaining: Value  # how many are active, or more if all are

    def _packs(self, access: int, dtype: DType, indices: State) -> Iterator[tuple[int, int, str]]:
        """For each wide access: its first real part, how many it has, and the arguments that find it."""
        writer, parts, stored = self.points[0].writer, part_count(dtype), storage_dtype(dtype)
        total = len(self.points) * parts
        length = min(total, writer.limits.pack_bytes // stored.itemsize)
        for first in range(0, total, length):
            index = writer.name(self.points[0].index(access, indices) * parts + first)
            count = writer.name(at_most(self.remaining, total) * parts - first)
            yield first, length, f"&{writer.dialect.load(access, stored, index)}, {count}"

    def load(self, access: int, dtype: DType, indices: State = ()) -> list[State]:
        writer, parts = self.points[0].writer, part_count(dtype)
        if access not in self.packing.packed:
            return [points.load(writer, access, dtype, point.index(access, indices)) for point in self.points]
        writer.use(access, READ)
        found = []
        for _, length, where in self._packs(access, dtype, indices):
            writer.line(f"const auto {(name := writer.fresh_name())} = load_pack<{length}>({where});")
            found += [from_storage(named(f"{name}.at[{part}]", storage_dtype(dtype)), dtype) for part in range(length)]
        return [tuple(found[first : first + parts]) for first in range(0, len(found), parts)]

    def store(self, access: int, dtype: DType, states: Sequence[State], indices: State = ()) -> None:
        writer = self.points[0].writer
        if access not in self.packing.packed:
            for point, state in zip(self.points, states, strict=True):
                with writer.when(point.active):
                    points.store(writer, access, dtype, point.index(access, indices), state)
            return
        writer.use(access, WRITE)
        names = [writer.name(to_storage(part, dtype)) for state in states for part in state]
        for first, length, where in self._packs(access, dtype, indices):
            writer.line(f"store_pack<{length}>({where}, {{{{{', '.join(names[first : first + length])}}}}});")

    def preload(self, roots: Sequence[Value]) -> None:
        """Load the items of each packed access that the roots need, with wide loads."""
        first, packed = self.points[0], self.packing.packed
        for value in first.unguarded(roots):
            is_packed = value.op in ("load", "gather") and value.detail in packed
            if is_packed and not any([index.axes >> self.packing.axes[-1] & 1 for index in value.operands]):
                states = self.load(value.detail, value.dtype, first.operands(value.operands))
                for point, state in zip(self.points, states, strict=True):
                    point[value] = state

    def write(self, stores: Sequence[Store]) -> None:
        """Do some of the kernel's stores."""
        # Everything is read first, since a store may overwrite what a load reads.
        states = [[point[store.value] for point in self.points] for store in stores]
        for store, own in zip(stores, states, strict=True):
            if store.value.op not in ("scatter", "accumulate"):
                self.store(store.access, store.value.dtype, own)
                continue
            for point, state in zip(self.points, own, strict=True):
                with point.writer.when(point.active):
                    point.write(store, state)

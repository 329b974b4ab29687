"""Writing merged groups as a kernel, along with what a binding needs to find its extents and accesses."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tenfold._base import dtypes
from tenfold._base.dtypes import INT64, DType
from tenfold._graph.elementwise import CAST
from tenfold._graph.indexed import along_axis
from tenfold._graph.kinds import (
    CHECK,
    CONCAT,
    GATHER,
    INPUT,
    IOTA,
    LIBRARY,
    MAP,
    REDUCE,
    SCAN,
    SCATTER,
    TOP,
    UPDATE,
    VIEW,
)
from tenfold._graph.node import Kind
from tenfold._graph.operations import OPERATIONS
from tenfold._kernels.kernel import Access, Kernel, Reduction, Store, Strategy, members
from tenfold._kernels.monoids import finds_position
from tenfold._kernels.values import Value
from tenfold._planner import indices
from tenfold._planner.fusion import operand_indices
from tenfold._planner.grouping import KernelGroups
from tenfold._planner.indices import Index, Polynomial, axes_in, identity, moving_axes
from tenfold._planner.inlining import passed_as_view
from tenfold._planner.program import LONG, SCALAR, Entry


class Reference(NamedTuple):
    """What an access means: an element of an entry's buffer, or with no entry, the one coordinate itself."""

    entry_id: int | None
    coordinates: tuple[Polynomial, ...]
    flat: bool
    indices: int = 0  # how many coordinates the kernel computes


@dataclass(slots=True)
class KernelStep:
    """A kernel, with the entries that it reads and writes."""

    kernel: Kernel
    extents: list[tuple[int, int]]  # for each axis, an (entry id, axis) that has its extent
    references: list[Reference]
    reads: list[int]
    guarded_reads: set[int]  # the entries that are read inside a piece of a concat, or at indices
    writes: list[int]
    computes: list[int]  # the entries fused into it, for explanations
    origins: dict[Value, list[int]]  # the entries that each operation, reduction, scan or scatter computes


class LibraryStep(NamedTuple):
    """A call that a plan leaves to NumPy."""

    entry_id: int
    operands: tuple[tuple[int, int | None], ...]  # a stored entry, and the view to take of it, if any
    reads: list[int]
    writes: list[int]


Step: TypeAlias = KernelStep | LibraryStep


class _Writer:
    """Builds one kernel, over the axes of the entry `domain`."""

    def __init__(self, entries: Sequence[Entry], in_memory: Container[int], domain: int) -> None:
        self.entries = entries
        self.in_memory = in_memory
        self.extents = [(domain, axis) for axis in moving_axes(entries[domain].shape)]
        self.rank = len(self.extents)
        self.accesses: dict[Reference, int] = {}
        self.forms: list[Access] = []
        self.values: dict[tuple[int, Index], Value] = {}
        self.reductions: dict[tuple[Reduction, Value], Value] = {}
        self.stores: list[Store] = []
        self.reads: dict[int, None] = {}
        self.guarded_reads: set[int] = set()
        self.writes: list[int] = []
        self.computes: set[int] = set()
        self.origins: dict[Value, list[int]] = {}

    def access(self, entry_id: int | None, index: Index, dtype: DType | None, count: int = 0) -> int:
        reference = Reference(entry_id, index.coordinates, index.flat, count)
        if reference not in self.accesses:
            self.accesses[reference] = len(self.forms)
            self.forms.append(Access(dtype, axes_in(*index.coordinates)))
        return self.accesses[reference]

    def position(self, coordinate: Polynomial) -> Value:
        return Value("position", INT64, (), self.access(None, Index((coordinate,)), None), axes_in(coordinate))

    def load(self, entry_id: int, index: Index, dtype: DType, op: str = "load") -> Value:
        self.reads[entry_id] = None
        if index.guards:
            self.guarded_reads.add(entry_id)
        return Value(op, dtype, (), self.access(entry_id, index, dtype), axes_in(*index.coordinates))

    def gather(self, entry_id: int, axes: Sequence[int | None], index: Index, coordinates: Sequence[Value]) -> Value:
        entry = self.entries[entry_id]
        index = indices.indexed(axes, index, entry.shape)
        if passed_as_view(self.entries, entry_id):
            entry_id = entry.inputs[0]
            index = indices.through_view(entry.detail, index, self.entries[entry_id].shape)
        self.reads[entry_id] = None
        self.guarded_reads.add(entry_id)
        value = Value(
            "gather", entry.dtype, tuple(coordinates), self.access(entry_id, index, entry.dtype, len(coordinates))
        )
        value.axes |= axes_in(*index.coordinates)
        return value

    def made_for(self, entry_id: int, value: Value) -> Value:
        self.origins.setdefault(value, []).append(entry_id)
        return value

    def store(self, entry_id: int, index: Index, value: Value, count: int = 0) -> None:
        self.writes.append(entry_id)
        self.stores.append(Store(self.access(entry_id, index, value.dtype, count), value))

    def value(self, entry_id: int, index: Index, root: bool = False, loops: Sequence[int] | None = None) -> Value:
        """An entry's element. A root is computed although it is in memory, over these loops if it is a pass."""
        stack: list[tuple[int, Index, list[tuple[int, Index]] | None, Sequence[int]]] = [(entry_id, index, None, ())]
        while stack:
            current, at, operands, own_loops = stack.pop()
            entry = self.entries[current]
            if operands is not None:
                self.computes.add(current)
                given = [self.values[operand] for operand in operands]
                self.values[current, at] = ELEMENTS[entry.kind](self, _Element(current, entry, at, given, own_loops))
            elif (current, at) in self.values:
                continue
            elif entry.kind is SCALAR:
                self.values[current, at] = self.load(current, at, entry.dtype, "scalar")
            elif entry.kind is INPUT or (current in self.in_memory and not (root and current == entry_id)):
                self.values[current, at] = self.load(current, at, entry.dtype)
            else:
                if entry.kind is REDUCE:
                    own_loops = loops if current == entry_id and loops is not None else self.new_loops(current)
                    operands = [(entry.inputs[0], indices.into_reduction(self.entries, current, at, own_loops))]
                else:
                    operands = operand_indices(self.entries, current, at)
                stack.append((current, at, operands, own_loops))
                stack += [(*operand, None, ()) for operand in reversed(operands)]
        return self.values[entry_id, index]

    def new_loops(self, entry_id: int) -> range:
        first, operand = len(self.extents), self.entries[entry_id].inputs[0]
        self.extents += [(operand, axis) for axis in indices.reduced_axes(self.entries, entry_id)]
        return range(first, len(self.extents))

    def reduction(self, entry_id: int, operand: Value, loops: Sequence[int]) -> Value:
        entry, count, coordinate = self.entries[entry_id], indices.number(1), indices.ZERO
        for loop in reversed(loops):
            coordinate = indices.total([coordinate, indices.product(indices.symbol(indices.AXIS, loop), count)])
            count = indices.product(count, indices.extent(self.entries, *self.extents[loop]))
        name = entry.detail.name
        reduction = Reduction("sum" if name == "mean" else name, sum([1 << loop for loop in loops]))
        if (reduction, operand) not in self.reductions:
            operands = (operand, self.position(coordinate)) if finds_position(name) else (operand,)
            free = operand.axes & ~reduction.axes
            self.reductions[reduction, operand] = Value("reduce", entry.dtype, operands, reduction, free)
        result = self.made_for(entry_id, self.reductions[reduction, operand])
        if name != "mean":
            return result
        divisor = Value("apply", dtypes.real_dtype(entry.dtype), (self.position(count),), CAST)
        if divisor.dtype is not entry.dtype:
            divisor = Value("apply", entry.dtype, (divisor,), CAST)
        return Value("apply", entry.dtype, (result, divisor), OPERATIONS["divide"])

    def finish(self, inner: int = 0, ordered: int = 0, strategy: Strategy | None = None) -> KernelStep:
        outer = (1 << self.rank) - 1 & ~inner
        kernel = Kernel(len(self.extents), outer, inner, tuple(self.forms), tuple(self.stores), ordered, strategy)
        return KernelStep(
            kernel,
            self.extents,
            [*self.accesses],
            [*self.reads],
            self.guarded_reads,
            self.writes,
            sorted(self.computes),
            self.origins,
        )


class _Element(NamedTuple):
    """One element of an entry, whose operands have been written."""

    entry_id: int
    entry: Entry
    at: Index
    operands: list[Value]
    loops: Sequence[int]  # a reduction's own


def _map(writer: _Writer, x: _Element) -> Value:
    return writer.made_for(x.entry_id, Value("apply", x.entry.dtype, tuple(x.operands), x.entry.detail))


def _scan(writer: _Writer, x: _Element) -> Value:
    (operand,), along = x.operands, axes_in(x.at.coordinates[x.entry.detail.axis])
    running = Reduction(x.entry.detail.name, along)
    return writer.made_for(x.entry_id, Value("scan", x.entry.dtype, (operand,), running, operand.axes | along))


def _concat(writer: _Writer, x: _Element) -> Value:
    result, coordinates = x.operands[-1], indices.coordinates_in_pieces(writer.entries, x.entry_id, x.at)
    are_long = [writer.entries[piece].shape[x.entry.detail] == LONG for piece in x.entry.inputs]
    for order in reversed(range(len(are_long) - 1)):
        operands = writer.position(coordinates[order + 1]), x.operands[order], result
        result = Value("choose", x.entry.dtype, operands, are_long[order] if sum(are_long) == 1 else None)
    return result


# The kinds that are not sealed, as values of the kernel IR.
ELEMENTS: dict[Kind, Callable[[_Writer, _Element], Value]] = {
    IOTA: lambda writer, x: writer.position(x.at.coordinates[0]),
    MAP: _map,
    VIEW: lambda writer, x: x.operands[0],
    CONCAT: _concat,
    CHECK: lambda writer, x: Value("check", INT64, tuple(x.operands), x.operands[1].detail),
    GATHER: lambda writer, x: writer.gather(x.entry.inputs[0], x.entry.detail, x.at, x.operands),
    REDUCE: lambda writer, x: writer.reduction(x.entry_id, x.operands[0], x.loops),
    SCAN: _scan,
}


def translate(
    entries: Sequence[Entry], kernel_groups: KernelGroups, roots: Container[int], stored: Container[int]
) -> KernelStep:
    """Write groups that are not sealed as one kernel."""
    spanning = next(
        group for group in kernel_groups.groups if group.reduces or group.root not in kernel_groups.row_roots
    )
    writer = _Writer(entries, roots, entries[spanning.root].inputs[0] if spanning.reduces else spanning.root)
    for group in kernel_groups.groups:
        index = identity(
            entries[group.root].shape, kernel_groups.outer_axes if group.root in kernel_groups.row_roots else None
        )
        value = writer.value(group.root, index, True, list(members(group.inner)) if group.reduces else None)
        if group.root in stored:
            writer.store(group.root, index, value)
    return writer.finish(
        kernel_groups.inner or 0, strategy=kernel_groups.method if isinstance(kernel_groups.method, Strategy) else None
    )


def region_of(entries: Sequence[Entry], update: int) -> Index:
    region = entries[entries[update].inputs[2]]
    return indices.through_view(region.detail, identity(region.shape), entries[update].shape)


def translate_update(
    entries: Sequence[Entry], entry_id: int, roots: Container[int], through: int | None = None
) -> KernelStep:
    """Write an update's value into its region, or else into the spare buffer `through`, of the region's shape."""
    assert entries[entry_id].kind is UPDATE
    _, value, region = entries[entry_id].inputs
    writer, index = _Writer(entries, roots, region), identity(entries[region].shape)
    result = writer.value(value, indices.broadcast(index, entries[value].shape))
    writer.store(*((entry_id, region_of(entries, entry_id)) if through is None else (through, index)), result)
    writer.computes.add(entry_id)
    return writer.finish()


def _translate_scatter(entries: Sequence[Entry], entry_id: int, roots: Container[int]) -> KernelStep:
    (operation, axes), (_, *operands), shape, dtype = entries[entry_id][1:]
    writer, index = _Writer(entries, roots, operands[0]), identity(entries[operands[0]].shape)
    value, *coordinates = [writer.value(each, indices.broadcast(index, entries[each].shape)) for each in operands]
    target, everything = indices.indexed(axes, index, shape), (1 << writer.rank) - 1
    length = writer.position(indices.extent(entries, entry_id, axes.index(None)))
    scattered = writer.made_for(entry_id, Value("scatter", dtype, (value, length, *coordinates), operation, everything))
    writer.store(entry_id, target, scattered, len(coordinates))
    writer.computes.add(entry_id)
    return writer.finish(ordered=everything & ~axes_in(*target.coordinates))


def _translate_top(entries: Sequence[Entry], entry_id: int, roots: Container[int]) -> KernelStep:
    axis, (keys, *payload), shape, dtype = entries[entry_id][1:]
    writer, index = _Writer(entries, roots, keys), identity(entries[keys].shape)
    key, inner, ranks = writer.value(keys, index), axes_in(index.coordinates[axis]), len(writer.extents)
    writer.extents.append((entry_id, axis))
    index = Index((*index.coordinates[:axis], indices.symbol(indices.AXIS, ranks), *index.coordinates[axis + 1 :]))
    result = Value("top", INT64, (key,), Reduction("top", inner), key.axes & ~inner | 1 << ranks)
    if payload:
        result = writer.gather(payload[0], along_axis(len(shape), axis), index, [result])
    writer.store(entry_id, index, result if result.dtype is dtype else Value("apply", dtype, (result,), CAST))
    writer.computes.add(entry_id)
    return writer.finish(inner)


def translate_copy(entries: Sequence[Entry], domain: int, source: int, target: int, at: Index) -> KernelStep:
    """Copy a buffer with the shape of `domain` to the index `at` of another."""
    writer = _Writer(entries, (), domain)
    writer.store(target, at, writer.load(source, identity(entries[domain].shape), entries[domain].dtype))
    return writer.finish()


def _library_step(entries: Sequence[Entry], entry_id: int, roots: Container[int]) -> LibraryStep:
    operands = tuple(
        [(entries[i].inputs[0], i) if passed_as_view(entries, i) else (i, None) for i in entries[entry_id].inputs]
    )
    return LibraryStep(entry_id, operands, [stored for stored, _ in operands], [entry_id])


# The kinds that are sealed, as steps of their own.
STEPS: dict[Kind, Callable[[Sequence[Entry], int, Container[int]], Step]] = {
    UPDATE: translate_update,
    SCATTER: _translate_scatter,
    TOP: _translate_top,
    LIBRARY: _library_step,
}

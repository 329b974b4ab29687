"""Writing a kernel's values at one point of its axes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Mapping, Sequence

from tenfold._backends.gpu.jobs import REPORTS, AccessKey
from tenfold._backends.gpu.writer import Writer
from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, FLOAT32, INT64, UINT32, UINT64, DType
from tenfold._kernels.kernel import Kernel, Store, members
from tenfold._kernels.maths.storage import from_storage, storage_dtype, to_storage
from tenfold._kernels.monoids import Fold, Monoid, State
from tenfold._kernels.values import Value, constant, eager_operands, in_order, number_of, parts_of, select

TRUE = constant(True, BOOL)


def part_count(dtype: DType) -> int:
    return 1 + (dtype.kind == "c")


def monoid_of(name: Fold, dtype: DType) -> Monoid:
    return Monoid(name, FLOAT32 if dtypes.is_half(dtype) else dtypes.real_dtype(dtype), part_count(dtype))


def zeros_of(dtype: DType) -> State:
    return monoid_of("sum", dtype).identity()


def load(writer: Writer, access: AccessKey, dtype: DType, index: Value) -> State:
    parts = part_count(dtype)
    stored = [writer.load(access, storage_dtype(dtype), index * parts + part) for part in range(parts)]
    return tuple([from_storage(part, dtype) for part in stored])


def store(writer: Writer, access: AccessKey, dtype: DType, index: Value, state: State) -> None:
    for part, value in enumerate(state):
        writer.store(access, index * len(state) + part, to_storage(value, dtype))


def quotient_and_rest(count: Value, extent: Value) -> tuple[Value, Value]:
    """For numbers that are not negative, whose division is cheaper."""
    unsigned = dtypes.unsigned_like(count.dtype)
    quotient = (count.bits_as(unsigned) / extent.bits_as(unsigned)).bits_as(count.dtype)
    return quotient, count - quotient * extent


def _followed(value: Value) -> tuple[Value, ...]:
    return () if value.op in ("reduce", "total", "scan") else eager_operands(value)


class Point:
    """A kernel at some coordinates. Indexing it by a value writes that value's code, and gives its parts.

    The coordinates are always in range. A spare thread repeats another's, and is not active.
    """

    def __init__(
        self, writer: Writer, kernel: Kernel, live: int, coordinates: Mapping[int, Value] = {}, active: Value = TRUE
    ) -> None:
        self.writer, self.kernel, self.live = writer, kernel, live
        self.coordinates, self.active = coordinates, active

    def moved(self, coordinates: Mapping[int, Value], active: Value | None = None) -> Point:
        fixed = dict(zip(coordinates, self.writer.computed(list(coordinates.values())), strict=True))
        (both,) = (self.active,) if active is None else self.writer.computed([self.active & active])
        return Point(self.writer, self.kernel, self.live, {**self.coordinates, **fixed}, both)

    def extent(self, axis: int) -> Value:
        return self.writer.word("extent", axis)

    def count(self, axes: Sequence[int]) -> Value:
        return functools.reduce(operator.mul, map(self.extent, axes), self.writer.number(1))

    def at(self, axes: Sequence[int], position: Value, active: Value | None = None) -> Point:
        """The point with this row-major position among some more axes."""
        coordinates = {}
        for axis in reversed(axes[1:]):
            position, coordinates[axis] = quotient_and_rest(position, self.extent(axis))
        return self.moved({**dict.fromkeys(axes[:1], position), **coordinates}, active)

    def _key(self, value: Value) -> Hashable:
        return value, *map(self.coordinates.get, members(value.axes & self.live))

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and self._key(value) in self.writer.known

    def __setitem__(self, value: Value, state: State) -> None:
        self.writer.known[self._key(value)] = self.writer.computed(state)

    def __getitem__(self, root: Value) -> State:
        for value in in_order([root], _followed, self):
            self[value] = getattr(self, f"_{value.op}")(value)
        state: State = self.writer.known[self._key(root)]
        return state

    def operands(self, values: Sequence[Value]) -> State:
        return tuple([part for value in values for part in self[value]])

    def unguarded(self, roots: Sequence[Value]) -> list[Value]:
        """The values that are not yet known, and that the roots need outside any branch."""
        return in_order(roots, eager_operands, self)

    def hoist(self, roots: Sequence[Value]) -> None:
        """Write now whatever the roots need that no further axis changes."""
        free = self.live & ~sum([1 << axis for axis in self.coordinates])
        for value in self.unguarded(roots):
            if not value.axes & free:
                self[value]

    def shift(self, access: int, indices: State = (), dtype: DType | None = None, among: int = -1) -> Value:
        """An element's distance from its access's offset."""
        word = functools.partial(self.writer.word, dtype=dtype)
        axes = members(self.kernel.accesses[access].axes & self.live & among)
        terms = [(self.coordinates[axis], word("stride", access, axis)) for axis in axes]
        terms += [(position, word("step", access, number)) for number, position in enumerate(indices)]
        zero = constant(0, self.writer.index if dtype is None else dtype)
        return sum([factor.to(stride.dtype) * stride for factor, stride in terms], zero)

    def index(self, access: int, indices: State = ()) -> Value:
        return self.shift(access, indices) + self.writer.word("offset", access)

    def write(self, target: Store, state: State) -> None:
        access, value = target
        if value.op not in ("accumulate", "scatter"):
            return store(self.writer, access, value.dtype, self.index(access), state)
        index = self.index(access, self.operands(value.operands[2:]))
        for part, addend in enumerate(state):
            self.writer.add(access, index * len(state) + part, addend)

    # The kinds of value.

    def _load(self, value: Value) -> State:
        if value.detail not in self.writer.given:
            return load(self.writer, value.detail, value.dtype, self.index(value.detail, self.operands(value.operands)))
        stored, parts = storage_dtype(value.dtype), range(part_count(value.dtype))
        words = [self.writer.word("number", value.detail, part, dtype=stored) for part in parts]
        return tuple([from_storage(word, value.dtype) for word in words])

    _scalar = _gather = _load

    def _position(self, value: Value) -> State:
        return (self.shift(value.detail, dtype=INT64) + self.writer.word("offset", value.detail, dtype=INT64),)

    def _place(self, value: Value) -> State:
        return (self.shift(value.detail, self.operands(value.operands), among=value.axes).to(value.dtype),)

    def _apply(self, value: Value) -> State:
        operands = [number_of(self[operand]) for operand in value.operands]
        return parts_of(value.detail.expand(operands, [operand.dtype for operand in value.operands], value.dtype))

    def _accumulate(self, value: Value) -> State:
        return self[value.operands[0]]

    _scatter = _accumulate

    def _start(self, value: Value) -> State:
        return monoid_of(value.detail, value.dtype).scan_identity()

    def _choose(self, value: Value) -> State:
        writer, (position, below, above) = self.writer, value.operands
        result = writer.variables(zeros_of(value.dtype))
        with writer.when(self[position][0] < 0):
            writer.assign(result, self[below])
        with writer.block("else"):
            writer.assign(result, self[above])
        return writer.read(result)

    def _check(self, value: Value) -> State:
        writer, (index, length) = self.writer, self.operands(value.operands)
        wrapped = select(index < 0, index + length, index)
        (is_bad,) = writer.computed([wrapped.bits_as(UINT64) >= length.bits_as(UINT64)])
        with writer.when(is_bad & self.active):
            report = writer.word("report", value.detail) + writer.word("offset", REPORTS)
            # Only the first thread writes, since the index's halves may be stored apart.
            with writer.when(writer.add(REPORTS, report * 4, constant(1, UINT32)).equals(0)):
                writer.store(REPORTS, report * 2 + 1, index)
        return (select(is_bad, 0, wrapped),)

    def _reduce(self, value: Value) -> State:
        """A nested reduction, which a single thread runs."""
        writer, monoid = self.writer, monoid_of(value.detail.name, value.operands[0].dtype)
        self.hoist(value.operands)
        axes, total = list(members(value.detail.axes & self.live)), writer.variables(monoid.identity())
        # Totals of blocks keep a long sum's rounding errors from piling up.
        with writer.loop(0, count := self.count(axes), _NESTED_BLOCK) as first:
            block = writer.variables(monoid.identity())
            with writer.loop(first, select(count - first < _NESTED_BLOCK, count, first + _NESTED_BLOCK)) as position:
                writer.assign(block, monoid.merge(writer.read(block), self.at(axes, position).operands(value.operands)))
            writer.assign(total, monoid.merge(writer.read(total), writer.read(block)))
        return result_of(monoid, writer.read(total))


_NESTED_BLOCK = 128


def result_of(monoid: Monoid, state: State) -> State:
    return state[-1:] if monoid.finds_position else state

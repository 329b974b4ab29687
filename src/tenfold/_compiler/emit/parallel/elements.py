"""The elements of arrays, as a vector of turns reads and writes them.

Writes wait in registers until all the turns have ended well. So each must go to neighbouring elements that are known
from the start, and any other access must keep clear of those.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenfold._compiler.emit.core import storage
from tenfold._compiler.emit.core.values import ArrayValue, Compound, Number, Unsupported, Value, register_type
from tenfold._compiler.emit.operators import indexing
from tenfold._compiler.emit.operators.scalars import INT64
from tenfold._compiler.emit.parallel.lanes import Group, Vector, class_of

_CONFLICT = "turns may touch the same element"


@dataclass(eq=False)
class _Write:
    """The elements that a vector of turns may write, with the variables that hold their values and which are set."""

    row: ArrayValue
    values: str
    mask: str


class Elements:
    def __init__(self, group: Group) -> None:
        self.group, self.e, self.f = group, group.e, group.f
        self.writes: dict[tuple[object, ...], _Write] = {}

    def _split(self, array: ArrayValue, indices: Sequence[Value]) -> tuple[ArrayValue, list[Vector]]:
        """The view that the indices leave which all lanes share, and the others."""
        if len(indices) != array.ndim or any([x.dtype.kind not in "iu" for x in map(self.group.spread, indices)]):
            raise Unsupported
        data, shape, strides = array.data, list[str](), list[str]()
        vectors: list[Any] = []
        for index, extent, stride in zip(indices, array.shape, array.strides, strict=True):
            if isinstance(index, Vector):
                shape, strides, vectors = [*shape, extent], [*strides, stride], [*vectors, index]
            else:
                data = self.f.add(data, self.f.mul(indexing.position(self.e, index, extent), stride))
        return array.view(shape, strides, data), vectors

    def _row(self, view: ArrayValue, vectors: Sequence[Vector]) -> tuple[ArrayValue, str] | None:
        """For an index that counts up: its elements, and the condition that they are all within bounds."""
        f, width = self.f, self.group.width
        if len(vectors) > 1 or not (first := vectors[0].first):
            return None
        row = view.view([str(width)], view.strides, f.add(view.data, f.mul(first, view.strides[0])))
        return row, f.all(f.test("sge", first, 0), f.test("sle", first, f.sub(view.shape[0], width)))

    @staticmethod
    def _key(row: ArrayValue) -> tuple[object, ...]:
        return row.dtype, row.data, *row.strides

    def _require_clear(self, view: ArrayValue) -> None:
        """Check that a view has no element that may be written. Rows may interleave, as an image's channels do."""
        f = self.f
        for write in self.writes.values():
            is_clear, row = storage.are_apart(self.e, view, write.row), write.row
            if view.ndim == 1:
                step, distance = row.strides[0], f.sub(view.data, row.data)
                distance, size = f.most(distance, f.sub(0, distance)), max(view.dtype.itemsize, row.dtype.itemsize)
                is_between = f.all(f.test("sge", distance, size), f.test("sle", distance, f.sub(step, size)))
                is_clear = f.any(is_clear, f.all(f.test("eq", view.strides[0], step), is_between))
            self.e.check(is_clear, _CONFLICT)

    def declare(self, array: ArrayValue, indices: Sequence[Value]) -> None:
        """Note a subscript that will be written. This comes before any access."""
        f, group, (view, vectors) = self.f, self.group, self._split(array, indices)
        if not vectors or (found := self._row(view, vectors)) is None:
            raise Unsupported
        (row, is_inside), kind = found, group.lanes.type(array.dtype)
        class_of(Number(array.dtype.type, []))
        if self._key(row) not in self.writes:
            is_spread = f.test("sge", f.most(row.strides[0], f.sub(0, row.strides[0])), array.dtype.itemsize)
            self.e.check(f.all(is_inside, is_spread, f.test("ne", array.writable, 0)), _CONFLICT)
            self._require_clear(row)
            write = self.writes[self._key(row)] = _Write(row, f.variable(kind), f.variable(group.flags))
            f.set(write.values, "zeroinitializer", kind)
            f.set(write.mask, "zeroinitializer", group.flags)

    def _write_at(self, view: ArrayValue, vectors: Sequence[Vector]) -> _Write | None:
        found = self._row(view, vectors) if vectors else None
        return self.writes.get(self._key(found[0])) if found else None

    def put(self, array: ArrayValue, indices: Sequence[Value], value: Value) -> None:
        f, group, kind = self.f, self.group, self.group.lanes.type(array.dtype)
        if (write := self._write_at(*self._split(array, indices))) is None:
            raise Unsupported
        class_of(value)
        x = group.finite(group.convert(value, array.dtype.type)).x
        f.set(write.values, group.lanes.select(group.mask, array.dtype, x, f.get(write.values, kind)), kind)
        group.update(write.mask, "or", group.mask)

    def get(self, array: ArrayValue, indices: Sequence[Value]) -> Value:
        e, f, group = self.e, self.f, self.group
        if len(indices) < array.ndim and all([isinstance(each, Number) for each in indices]):
            return indexing.get(e, array, Compound(None, list(indices)))
        view, vectors = self._split(array, indices)
        cls, kind = class_of(Number(array.dtype.type, [])), group.lanes.type(array.dtype)
        if not vectors:
            self._require_clear(view)
            return indexing.element(e, view)
        found, write, result = self._row(view, vectors), self._write_at(view, vectors), f.variable(kind)
        is_packed = f.all(found[1], f.test("eq", view.strides[0], array.dtype.itemsize)) if found else "false"
        if found:
            with f.when(is_packed):
                if not write:
                    self._require_clear(found[0])
                f.set(result, group.lanes.load(f.pointer(found[0].data), array.dtype)[0], kind)
        with f.when(f.negate(is_packed)):
            if not write and found:  # a negative index would wrap to elsewhere in the view
                parts = [f.select(found[1], *pair) for pair in zip(found[0].parts[2:], view.parts[2:], strict=True)]
                self._require_clear(view.view(parts[1:2], parts[2:], parts[0]))
            elif not write:
                self._require_clear(view)
            f.set(result, self._gather(view, vectors), kind)
        x = f.get(result, kind)
        if write:
            x = group.lanes.select(f.get(write.mask, group.flags), array.dtype, f.get(write.values, kind), x)
        group.operations += 1
        return Vector(cls, x)

    def _pointers(self, view: ArrayValue, positions: Sequence[str]) -> str:
        f, lanes, kind = self.f, self.group.lanes, self.group.lanes.type(INT64)
        addresses = lanes.splat(INT64, view.data)
        for position, stride in zip(positions, view.strides, strict=True):
            addresses = f.op("add", addresses, f.op("mul", position, lanes.splat(INT64, stride), kind), kind)
        return f.convert("inttoptr", addresses, kind, lanes.widen("ptr"))

    def _stored_type(self, view: ArrayValue) -> tuple[str, str]:
        """The type of a vector in memory, and its spelling in an intrinsic's name."""
        element, width = "i8" if view.dtype.kind == "b" else register_type(view.dtype), self.group.width
        return self.group.lanes.widen(element), f"v{width}{dict(float='f32', double='f64').get(element, element)}"

    def _gather(self, view: ArrayValue, vectors: Sequence[Vector]) -> str:
        f, group, lanes, mask, positions = self.f, self.group, self.group.lanes, self.group.mask, []
        for vector, extent in zip(vectors, view.shape, strict=True):
            index, extent, kind = group.convert(vector, int).x, lanes.splat(INT64, extent), lanes.type(INT64)
            is_negative = lanes.compare("lt", INT64, index, "zeroinitializer")
            positions.append(lanes.select(is_negative, INT64, f.op("add", index, extent, kind), index))
            group.spoil(group.opposite(is_inside := f.test("ult", positions[-1], extent, kind)))
            mask = group.both(mask, is_inside)
        (kind, suffix), pointers = self._stored_type(view), (lanes.widen("ptr"), self._pointers(view, positions))
        arguments = pointers, ("i32", "1"), (group.flags, mask), (kind, "zeroinitializer")
        x = f.call(f"llvm.masked.gather.{suffix}.v{group.width}p0", *arguments, result=kind)
        return f.test("ne", x, "zeroinitializer", kind) if view.dtype.kind == "b" else x

    def commit(self) -> None:
        """Make the writes."""
        f, group = self.f, self.group
        self.e.forget_store()
        for write in self.writes.values():
            row, mask = write.row, f.get(write.mask, group.flags)
            x, size = f.get(write.values, group.lanes.type(row.dtype)), row.dtype.itemsize
            is_whole = f.all(f.test("eq", row.strides[0], size), f.negate(group.has_any(group.opposite(mask))))
            with f.when(is_whole):
                group.lanes.store(f.pointer(row.data), row.dtype, [x])
            with f.when(f.negate(is_whole)):
                spare, bits = f.stack(group.width), group.bits(mask)
                group.lanes.store(f.pointer(spare), row.dtype, [x])
                with f.count(0, group.width) as lane, f.when(f.test("ne", f.op("and", f.op("lshr", bits, lane), 1), 0)):
                    item = f.load(spare, f.mul(lane, size), f"i{8 * size}")
                    f.store(row.data, f.mul(lane, row.strides[0]), item, f"i{8 * size}")

"""Subscripts of arrays: elements, views, gathers and masks."""

from __future__ import annotations

import ast
from typing import NamedTuple

import numpy as np

from tenfold._compiler.emit.core import storage
from tenfold._compiler.emit.core.state import LAST_STORE, Emitter
from tenfold._compiler.emit.core.values import (
    ArrayValue,
    Compound,
    Constant,
    Lazy,
    Number,
    Unsupported,
    Value,
    integer,
    is_none,
)
from tenfold._compiler.emit.operators import scalars, ufuncs
from tenfold._compiler.native import elementwise, ir, layout

OUT_OF_BOUNDS = "an index is out of bounds"
_LAYOUT = "an array is laid out in a way that NumPy treats specially"
_INDEX_TYPES = (np.int64, np.int32, np.uint32)


class Selection(NamedTuple):
    """The blocks of an array that an advanced index picks, given by a mask or by a list of their offsets."""

    header: str  # the header of the mask or of the offsets
    strides: str | None  # the address of the array's strides on the axes that a mask covers, or None for offsets
    block: ArrayValue  # the block at offset 0

    def size(self, e: Emitter) -> str:
        return e.call("apply_mask", 0, self.header, 0, self.strides) if self.strides else e.field(self.header, "shape")

    def move(self, e: Emitter, packed: str, is_repeated: bool, count: str, is_store: bool) -> None:
        """Copy the blocks to the contiguous memory at `packed`, or for a store, from it."""
        nbytes = e.f.product([str(self.block.dtype.itemsize), *self.block.shape])
        job = storage.words(e, [packed, 0 if is_repeated else nbytes, nbytes, count, int(is_store)])
        if self.strides:
            e.call("apply_mask", job, self.header, self.block.data, self.strides)
        else:
            e.call("apply_offsets", job, self.header, self.block.data)


def position(e: Emitter, value: Value, extent: str) -> str:
    """An index as a position from 0, with negative ones wrapped. One that is out of bounds exits."""
    f, index = e.f, scalars.index(e, value)
    index = f.select(e.is_negative(index), f.add(index, extent), index)
    e.check(f.test("ult", index, extent), OUT_OF_BOUNDS, is_demotable=False)
    return index


def _slice(e: Emitter, bounds: list[Value], extent: str) -> tuple[str, str, str]:
    """The start, step and length of a slice of an axis with this extent."""
    f = e.f
    step = "1" if is_none(bounds[2]) else scalars.index(e, bounds[2])
    e.check(f.all(f.test("ne", step, 0), f.test("sgt", step, -(2**62)), f.test("slt", step, 2**62)), "a step of zero")
    is_backward = f.test("slt", step, 0)
    low, high = f.select(is_backward, -1, 0), f.select(is_backward, f.sub(extent, 1), extent)

    def clamp(bound: Value, forward: str, backward: str) -> str:
        if is_none(bound):
            return f.select(is_backward, backward, forward)
        index = scalars.index(e, bound)
        if (known := ir.literal(index)) is not None:
            return f.most(f.add(index, extent), low) if known < 0 else low if index == low else f.least(index, high)
        return f.select(e.is_negative(index), f.most(f.add(index, extent), low), f.least(index, high))

    start, stop = clamp(bounds[0], low, high), clamp(bounds[1], high, low)
    span = f.sub(stop, start) if step == "1" else f.select(is_backward, f.sub(start, stop), f.sub(stop, start))
    span = span if start == "0" and step == "1" else f.most(span, 0)
    if step in ("1", "-1"):
        return start, step, span
    pace = f.most(step, f.sub(0, step))
    return start, step, f.op("udiv", f.add(span, f.sub(pace, 1)), pace)


def _is_slice(item: Value) -> bool:
    return isinstance(item, Compound) and item.maker is slice


def _locate(e: Emitter, array: ArrayValue, key: Value) -> tuple[ArrayValue, bool] | Selection:
    """What a subscript refers to: a view and whether it is a single element, or a selection for an advanced index."""
    f = e.f
    items = list(key.items) if isinstance(key, Compound) and key.maker is None else [key]
    ellipses = [item for item in items if isinstance(item, Constant) and item.value is ...]
    fancy = [item for item in items if isinstance(item, ArrayValue | Lazy)]
    used = len([item for item in items if not isinstance(item, Constant)])
    used += sum([item.ndim - 1 for item in fancy if item.dtype.kind == "b"])
    if used > array.ndim or len(ellipses) > 1:
        raise Unsupported
    e.gain(2)
    if fancy and any([isinstance(item, Constant) for item in items]):  # `...` or None
        raise Unsupported
    if fancy:
        return _select(e, array, items)
    offset, shape, strides, axis = "0", list[str](), list[str](), 0
    for item in items:
        if is_none(item):
            shape, strides = [*shape, "1"], [*strides, "0"]
        elif item in ellipses:
            skipped = slice(axis, axis := axis + array.ndim - used)
            shape, strides = shape + array.shape[skipped], strides + array.strides[skipped]
        else:
            if isinstance(item, Compound) and item.maker is slice:
                start, step, length = _slice(e, item.items, array.shape[axis])
                shape, strides = [*shape, length], [*strides, f.mul(array.strides[axis], step)]
            else:
                start = position(e, item, array.shape[axis])
            offset, axis = f.add(offset, f.mul(start, array.strides[axis])), axis + 1
    view = array.view(shape + array.shape[axis:], strides + array.strides[axis:], f.add(array.data, offset))
    if view.ndim > layout.MOST_DIMENSIONS or (ellipses and not view.ndim):
        raise Unsupported
    return view, not view.ndim


def _select(e: Emitter, array: ArrayValue, items: list[Value]) -> Selection:
    """The selection for integers with vectors of indices or one mask, on the leading axes. Other axes are whole."""
    f, data, header, strides, axis = e.f, array.data, "0", None, 0
    while _is_slice(items[-1]) and all(map(is_none, items[-1].items)):  # type: ignore[attr-defined]
        items = items[:-1]
    for item in items:
        if not isinstance(item, ArrayValue | Lazy):
            start = position(e, item, array.shape[axis])
            data, axis = f.add(data, f.mul(start, array.strides[axis])), axis + 1
        elif item.dtype.kind == "b" and len([each for each in items if isinstance(each, ArrayValue | Lazy)]) == 1:
            mask, covered = storage.whole(e, item), slice(axis, axis := axis + item.ndim)
            pairs = zip(mask.shape, array.shape[covered], strict=True)
            e.check(f.all(*[f.test("eq", *pair) for pair in pairs]), "a mask has the wrong shape", is_demotable=False)
            mask = (
                storage.copy(e, mask) if array.dtype.kind == "b" and not mask.is_fresh else mask
            )  # it may overlap the array
            header, strides = mask.header, storage.words(e, array.strides[covered])
            e.spend(f.product(mask.shape))
        elif item.dtype.kind in "iu" and item.ndim == 1 and item.dtype.type is not np.uint64:
            wide = item if item.dtype.type in _INDEX_TYPES else ufuncs.cast(e, item, scalars.INT64)
            indices = storage.whole(e, ufuncs.array(e, wide))
            header = e.make("index_offsets", header, indices.header, array.shape[axis], array.strides[axis])
            e.spend(indices.shape[0])
            axis += 1
        else:
            raise Unsupported
    block = array.view(array.shape[axis:], array.strides[axis:], data)
    e.check(storage.is_contiguous(e, array.dtype, block.shape, block.strides), _LAYOUT)
    e.gain(8)
    return Selection(header, strides, block)


def element(e: Emitter, view: ArrayValue) -> Number:
    """Load the first element of a view. One that was just stored is at hand, which shortens a recurrence."""
    last = e.current.get(LAST_STORE)
    if isinstance(last, Compound) and last.items[0].parts == [view.data] and last.items[1].kind is view.dtype.type:
        return Number(view.dtype.type, last.items[1].parts)
    if not (e.last_double and view.dtype == scalars.FLOAT64 and _is_previous(e)):
        return Number(view.dtype.type, storage.load_number(e.f, view.data, 0, view.dtype))
    f, (address, value), result = e.f, e.last_double, e.f.variable("double")
    f.set(result, f.get(value, "double"), "double")
    with f.when(f.test("ne", f.get(address), view.data), is_rare=True):
        f.set(result, f.load(view.data, 0, "double"), "double")
    return Number(view.dtype.type, [f.get(result, "double")])


def _is_previous(e: Emitter) -> bool:
    """Whether the subscript at hand is like `x[i - 1]`, in a statement that stores to `x[i]`."""
    node, statement = e.frame.node, e.frame.statement
    target = getattr(statement, "target", None) or getattr(statement, "targets", [None])[0]
    if not isinstance(node, ast.Subscript) or not isinstance(target, ast.Subscript):
        return False
    read, written = ast.unparse(node), ast.unparse(target)
    return read != written and written in (read.replace(" - 1", ""), read.replace("]", " + 1]"))


def element_at(e: Emitter, vector: ArrayValue, at: ir.Word) -> Number:
    """Load a vector's element at a position that is known to be in bounds."""
    return element(e, vector.view([], [], e.f.add(vector.data, e.f.mul(at, vector.strides[0]))))


def _take(e: Emitter, vector: ArrayValue, indices: ArrayValue) -> ArrayValue:
    """`vector[indices]`, the commonest gather, as one loop in line. Its result is new, so it can exit halfway."""
    f, result = e.f, storage.allocate(e, vector.dtype, indices.shape)
    kind = f"i{8 * vector.dtype.itemsize}"
    with f.count(0, indices.shape[0]) as at:
        index = element_at(e, indices, at)
        item = f.load(vector.data, f.mul(position(e, index, vector.shape[0]), vector.strides[0]), kind)
        f.store(result.data, f.mul(at, vector.dtype.itemsize), item, kind)
    e.gain(8)
    return result


def _take_blocks(e: Emitter, array: ArrayValue, indices: ArrayValue) -> ArrayValue:
    """`array[indices]` for indices with several axes. They must be in C order, since NumPy's result follows theirs."""
    flat = get(e, array, reshaped(e, indices, ["-1"]))
    assert isinstance(flat, ArrayValue)
    result = storage.allocate(e, array.dtype, [*indices.shape, *array.shape[1:]])
    storage.store(e, reshaped(e, result, flat.shape), flat)
    return result


def get(e: Emitter, array: ArrayValue, key: Value) -> Value:
    """`array[key]`"""
    if array.ndim == 1 and isinstance(key, ArrayValue | Lazy) and key.ndim == 1 and key.dtype.kind in "iu":
        return _take(e, array, storage.force(e, key))
    if isinstance(key, ArrayValue | Lazy) and key.ndim > 1 and key.dtype.kind in "iu":
        return _take_blocks(e, array, storage.force(e, key))
    found = _locate(e, array, key)
    if not isinstance(found, Selection):
        return element(e, found[0]) if found[1] else found[0]
    result = storage.allocate(e, array.dtype, [found.size(e), *found.block.shape])
    found.move(e, result.data, False, result.shape[0], is_store=False)
    return result


def put(e: Emitter, array: ArrayValue, key: Value, value: Value) -> None:
    """`array[key] = value`"""
    f, found = e.f, _locate(e, array, key)
    e.check(f.test("ne", array.writable, 0), "the array is read-only", is_demotable=False)
    if isinstance(found, Selection):
        return _scatter(e, found, value)
    view, is_element = found
    if not is_element:
        return ufuncs.fill(e, view, value)
    if not isinstance(value, Number):
        raise Unsupported
    halves = scalars.convert(e, value, array.dtype.type).halves
    e.check_risks()
    storage.store_number(f, view.data, 0, array.dtype, halves)
    e.forget_store()
    if e.last_double and array.dtype == scalars.FLOAT64:
        f.set(e.last_double[0], view.data)
        f.set(e.last_double[1], halves[0], "double")
    e.current[LAST_STORE] = Compound(None, [integer(view.data), Number(array.dtype.type, halves)])


def _scatter(e: Emitter, selection: Selection, value: Value) -> None:
    block = selection.block
    source = ufuncs.cast(e, ufuncs.operand(value), block.dtype)
    is_repeated = isinstance(source, Number) and not block.ndim
    count = str(2**62) if is_repeated and selection.strides else selection.size(e)
    if isinstance(source, Number) and is_repeated:
        packed = storage.on_stack(e, source)
    elif source.ndim == 1 and not block.ndim and (packed := ufuncs.array(e, source)).is_fresh:
        e.check(e.f.test("eq", packed.shape[0], count), "the values are broadcast")
    else:  # a copy cannot overlap the target
        packed = storage.allocate(e, block.dtype, [count, *block.shape])
        ufuncs.fill(e, packed, source)
    e.check_risks()
    selection.move(e, packed.data, is_repeated, count, is_store=True)


def reshaped(e: Emitter, array: ArrayValue, shape: list[str]) -> ArrayValue:
    """A view with a new shape, in which one extent may be -1. An array that is not in C order exits."""
    f, size = e.f, e.f.product(array.shape)
    if not 0 < len(shape) <= layout.MOST_DIMENSIONS or shape.count("-1") > 1:
        raise Unsupported
    e.check(f.all(storage.is_contiguous(e, array.dtype, array.shape, array.strides), f.test("ne", size, 0)), _LAYOUT)
    given, rest = [extent for extent in shape if extent != "-1"], size
    for extent in given:  # dividing cannot overflow, as multiplying could
        e.check(f.test("sgt", extent, 0), "an extent is not positive")
        e.check(f.test("eq", f.op("urem", rest, extent), 0), "the shape does not fit", is_demotable=False)
        rest = f.op("udiv", rest, extent)
    if len(given) == len(shape):
        e.check(f.test("eq", rest, 1), "the shape does not fit", is_demotable=False)
    shape = [rest if extent == "-1" else extent for extent in shape]
    e.gain(3)
    return array.view(shape, storage.c_strides(e, array.dtype, shape))


def flattened(e: Emitter, value: ArrayValue | Lazy) -> ArrayValue:
    """The elements as a vector, in C order. It may be a copy or the array itself, so it must only be read."""
    array = storage.force(e, value)
    if array.ndim == 1:
        return array
    array = storage.copy(e, array, elementwise.C_ORDER)
    return array.view([e.f.product(array.shape)], [str(array.dtype.itemsize)])

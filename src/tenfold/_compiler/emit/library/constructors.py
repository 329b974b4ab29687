"""NumPy's functions that make arrays, join them, and give views of them."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from numpy._core import umath

from tenfold._compiler.emit.core import callouts, storage
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    NONE,
    ArrayValue,
    Compound,
    Constant,
    Lazy,
    Number,
    Unsupported,
    Value,
    integer,
    is_none,
    items_of,
    known,
    literal,
)
from tenfold._compiler.emit.operators import indexing, scalars, sequences, table, ufuncs
from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.kinds import Dtype
from tenfold._compiler.native import elementwise, layout

ZERO, ONE = literal(0), literal(1)
_DTYPE_NAMES = {
    *kinds.NUMBERS,
    *[name for each in layout.DTYPES for name in (each.name, each.str[1:])],
    "float",
    "int",
    *"ifd",
}


def dtype_of(value: Value, default: Dtype) -> Dtype:
    """The dtype that a `dtype` argument names. It must be known when compiling."""
    if is_none(value):
        return default
    given = known(value)
    if not isinstance(given, np.dtype) and not (type(given) in (type, str) and given in _DTYPE_NAMES):
        raise Unsupported
    if not kinds.is_native(dtype := np.dtype(given)):
        raise Unsupported
    return kinds.NUMBERS[dtype.type]


def axis_of(value: Value, ndim: int) -> int:
    if type(axis := known(value)) is not int or not -ndim <= axis < ndim:
        raise Unsupported
    return axis % ndim


def axes_of(value: Value, ndim: int) -> list[int]:
    items = value.items if isinstance(value, Compound) and value.maker is None else [value]
    axes = list(range(ndim)) if is_none(value) else [axis_of(each, ndim) for each in items]
    if len(set(axes)) < len(axes):
        raise Unsupported
    return axes


def _filled(e: Emitter, shape: list[str], dtype: Dtype, value: Value | None) -> ArrayValue:
    """A new array that is filled with a value, or left uninitialised for None."""
    result = storage.allocate(e, dtype, shape, is_zeroed=value is ZERO)
    if value is not None and value is not ZERO:
        ufuncs.fill(e, result, value)
    return result


def _new(value: Value | None, e: Emitter, /, shape: Value, dtype: Value = NONE) -> Value:
    return _filled(e, sequences.extents(e, shape), dtype_of(dtype, scalars.FLOAT64), value)


def _like(value: Value | None, e: Emitter, a: Value, /, dtype: Value = NONE) -> Value:
    f, model = e.f, ufuncs.array(e, a)
    sizes = [f.most(stride, f.sub(0, stride)) for stride in model.strides]
    is_descending = f.all(*[f.test("sge", *pair) for pair in itertools.pairwise(sizes)])
    e.check(is_descending, "the model is not in C order")
    return _filled(e, model.shape, dtype_of(dtype, model.dtype), value)


for _value, _plain, _other in (
    (None, np.empty, np.empty_like),
    (ZERO, np.zeros, np.zeros_like),
    (ONE, np.ones, np.ones_like),
):
    table.function(_plain, *[np.ndarray] * (_value is None))(functools.partial(_new, _value))
    table.function(_other)(functools.partial(_like, _value))


@table.function(np.full)
def _full(e: Emitter, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    if not isinstance(fill_value, Number):
        raise Unsupported
    return _filled(e, sequences.extents(e, shape), dtype_of(dtype, fill_value.dtype), fill_value)


@table.function(np.eye, np.identity)
def _identity(e: Emitter, n: Value, /, *, dtype: Value = NONE) -> Value:
    extent = scalars.index(e, n)
    result = _filled(e, [extent, extent], dtype_of(dtype, scalars.FLOAT64), ZERO)
    ufuncs.fill(e, result.view([extent], [e.f.add(*result.strides)]), ONE)
    return result


@table.function(np.arange)
def _arange(e: Emitter, /, *bounds: Value) -> Value:
    if not all([each.kind in (int, np.int64) for each in bounds]):
        raise Unsupported
    f, found = e.f, table.call(e, range, list(bounds), {})
    assert isinstance(found, Compound)
    start, stop, step = (each.parts[0] for each in found.items)
    # NumPy finds the length in floating point.
    e.check(f.all(*[f.test("ult", f.add(each, 2**40), 2**41) for each in (start, stop, step)]), scalars.OVERFLOW)
    result = storage.allocate(e, scalars.INT64, [sequences.range_length(e, start, stop, step)])
    with f.count(0, result.shape[0]) as at:
        f.store(result.data, f.mul(at, 8), f.add(start, f.mul(at, step)))
    return result


def _nested(value: Value) -> tuple[list[int], list[Any]]:
    """The shape of nested displays, and their leaves."""
    if (items := items_of(value)) is None:
        return [], [ufuncs.operand(value)]
    parts = [_nested(item) for item in items]
    if not parts or any([shape != parts[0][0] for shape, _ in parts]):
        raise Unsupported
    return [len(items), *parts[0][0]], [leaf for _, leaves in parts for leaf in leaves]


def _common_dtype(operands: list[Any]) -> Dtype:
    return functools.reduce(np.promote_types, [each.dtype for each in operands])


@table.function(np.array)
def array(e: Emitter, value: Value, /, dtype: Value = NONE) -> ArrayValue:
    if isinstance(value, ArrayValue | Lazy):
        return ufuncs.array(e, _astype(e, value, Constant(dtype_of(dtype, value.dtype))))
    shape, leaves = _nested(value)
    if not shape or len({leaf.ndim for leaf in leaves}) > 1:
        raise Unsupported
    target, outer = dtype_of(dtype, _common_dtype(leaves)), [*map(str, shape)]
    if not leaves[0].ndim:
        return ufuncs.vector(e, [ufuncs.cast(e, leaf, target) for leaf in leaves], target, outer)
    rows = [ufuncs.array(e, leaf) for leaf in leaves]
    for row in rows[1:]:
        e.check(e.f.all(*[e.f.test("eq", *pair) for pair in zip(row.shape, rows[0].shape, strict=True)]), "ragged rows")
    result = storage.allocate(e, target, [*outer, *rows[0].shape])
    for at, row in enumerate(rows):
        data = e.f.add(result.data, e.f.mul(at, result.strides[len(outer) - 1]))
        ufuncs.fill(e, result.view(row.shape, result.strides[len(outer) :], data), row)
    return result


@table.function(np.asarray, np.asanyarray)
def as_array(e: Emitter, value: Value, /, dtype: Value = NONE) -> ArrayValue | Lazy:
    is_ready = isinstance(value, ArrayValue | Lazy) and dtype_of(dtype, value.dtype) == value.dtype
    return value if is_ready else array(e, value, dtype)  # type: ignore[return-value]


def _at_least(ndim: int, e: Emitter, x: Value, /) -> Value:
    value = ufuncs.operand(x)
    if isinstance(value, Number):
        return ufuncs.vector(e, [value], value.dtype, ["1"] * ndim)
    if value.ndim >= ndim:
        return value
    row = storage.force(e, value)
    return row.view(["1", *row.shape], ["0", *row.strides])


table.function(np.atleast_1d)(functools.partial(_at_least, 1))
table.function(np.atleast_2d)(functools.partial(_at_least, 2))


@table.function(method="astype")
def _astype(e: Emitter, a: ArrayValue | Lazy, /, dtype: Value) -> Value:
    target = dtype_of(dtype, scalars.FLOAT64)
    if isinstance(a, ArrayValue) and a.ndim > 1:  # `astype` and a ufunc order axes with zero strides differently
        e.check(e.f.all(*[e.f.test("ne", stride, 0) for stride in a.strides]), "an array is broadcast")
    return storage.copy(e, a) if isinstance(a, ArrayValue) and a.dtype == target else ufuncs.cast(e, a, target)


@table.function(np.copy)
def _copy_in_order(e: Emitter, a: Value, /) -> Value:
    return array(e, a)


@table.function(method="copy")
def _copy(e: Emitter, a: Value, /) -> Value:
    return storage.copy(e, ufuncs.array(e, a), elementwise.C_ORDER)


def join(e: Emitter, parts: list[ArrayValue], axis: int) -> ArrayValue:
    """Concatenate arrays along an axis."""
    f, first = e.f, parts[0]
    if any([part.ndim != first.ndim for part in parts]):
        raise Unsupported
    for part in parts:
        pairs = [pair for at, pair in enumerate(zip(part.shape, first.shape, strict=True)) if at != axis]
        e.check(f.all(*[f.test("eq", *pair) for pair in pairs]), "the shapes do not match", is_demotable=False)
        for outer in range(part.ndim):  # NumPy's result follows the order of its operands
            for inner in range(outer + 1, part.ndim):
                lone = [f.test("eq", part.shape[at], 1) for at in (outer, inner)]
                sizes = [f.most(part.strides[at], f.sub(0, part.strides[at])) for at in (outer, inner)]
                e.check(f.any(*lone, f.test("sge", *sizes)), "an operand is not in C order")
    shape = [*first.shape]
    shape[axis] = functools.reduce(f.add, [part.shape[axis] for part in parts])
    result = storage.allocate(e, _common_dtype(parts), shape)
    data = result.data
    for part in parts:
        ufuncs.fill(e, result.view(part.shape, result.strides, data), part)
        data = f.add(data, f.mul(part.shape[axis], result.strides[axis]))
    return result


def parts_of(e: Emitter, arrays: Value, ndim: int = 0) -> list[ArrayValue]:
    """The arrays in a tuple or a list display. Given an `ndim`, each is made to have at least that many axes."""
    if not (items := items_of(arrays)):
        raise Unsupported
    found = [Compound(None, [item]) if ndim and isinstance(item, Number) else item for item in items]
    parts = [ufuncs.array(e, as_array(e, item)) for item in found]
    return [part.view(["1", *part.shape], ["0", *part.strides]) if part.ndim < ndim else part for part in parts]


@table.function(np.concatenate)
def _concatenate(e: Emitter, arrays: Value, /, axis: Value = ZERO) -> Value:
    parts = parts_of(e, arrays)
    return join(e, parts, axis_of(axis, parts[0].ndim))


@table.function(np.hstack)
def _hstack(e: Emitter, arrays: Value, /) -> Value:
    parts = parts_of(e, arrays, 1)
    return join(e, parts, int(parts[0].ndim > 1))


@table.function(np.vstack)
def _vstack(e: Emitter, arrays: Value, /) -> Value:
    return join(e, parts_of(e, arrays, 2), 0)


@table.function(np.roll)
def _roll(e: Emitter, a: Value, shift: Value, axis: Value = NONE) -> Value:
    f, source = e.f, ufuncs.array(e, a)
    if is_none(axis) and source.ndim > 1:
        raise Unsupported
    at = 0 if is_none(axis) else axis_of(axis, source.ndim)
    extent, result = source.shape[at], ufuncs.array(e, _like(None, e, source))
    e.check(f.test("ne", extent, 0), "the array is empty")
    moved = scalars.operate(e, "remainder", integer(scalars.index(e, shift)), integer(extent)).x
    kept = f.sub(extent, moved)

    def part(array: ArrayValue, start: str, length: str) -> ArrayValue:
        shape = [length if each == at else n for each, n in enumerate(array.shape)]
        return array.view(shape, array.strides, f.add(array.data, f.mul(start, array.strides[at])))

    storage.store(e, part(result, moved, kept), part(source, "0", kept))
    storage.store(e, part(result, "0", moved), part(source, kept, moved))
    return result


@table.function(np.where)
def _where(e: Emitter, condition: Value, x: Value | None = None, y: Value | None = None, /) -> Value:
    if x is None or y is None:
        return table.call(e, np.nonzero, [each for each in (condition, x) if each], {})
    test, options = ufuncs.operand(condition), [ufuncs.operand(x), ufuncs.operand(y)]
    if not max([each.ndim for each in (test, *options)]):
        raise Unsupported
    dtype = np.result_type(*[key(0) if type(key := ufuncs.promotion_key(each)) is type else key for each in options])
    # A kernel might skip the side that is not chosen, and with it an error that NumPy reports.
    options = [
        storage.force(e, each) if isinstance(each, Lazy) and storage.may_fail(each) else each for each in options
    ]
    operands = [ufuncs.cast(e, test, np.dtype(bool)), *[ufuncs.cast(e, each, dtype) for each in options]]
    return ufuncs.lazy(e, "where", operands, dtype)


@table.function(method="clip")
def _clipped(e: Emitter, a: Value, /, min: Value = NONE, max: Value = NONE) -> Value:
    return _clip(e, a, min, max)


@table.function(np.clip)
def _clip(e: Emitter, a: Value, a_min: Value, a_max: Value) -> Value:
    low, high, value = a_min, a_max, ufuncs.operand(a)  # even a Python number is made an array first
    value = ufuncs.cast(e, value, value.dtype)
    if is_none(low) != is_none(high) and value.dtype.kind == "f":
        return ufuncs.apply(e, np.minimum, value, high) if is_none(low) else ufuncs.apply(e, np.maximum, value, low)
    result = ufuncs.apply(e, umath.clip, value, low, high)  # type: ignore[attr-defined]
    # NumPy's loop picks differently between 0.0 and -0.0 when both bounds are constant along it.
    for bound in (low, high):
        if isinstance(result, ArrayValue) and not isinstance(bound, Number):
            own = ufuncs.array(e, bound)
            e.check(
                e.f.all(e.f.test("sgt", own.shape[-1], 1), e.f.test("ne", own.strides[-1], 0)), "a bound is broadcast"
            )
            if result.ndim > 1:
                e.check(storage.is_contiguous(e, result.dtype, result.shape, result.strides), "a bound is broadcast")
    return result


@table.function(np.round, np.around, method="round")
def _round(e: Emitter, a: Value, /, decimals: Value = ZERO) -> Value:
    value, digits = ufuncs.operand(a), known(decimals)
    if value.dtype != scalars.FLOAT64 or value.ndim > 1 or type(digits) is not int or not 0 <= digits <= 15:
        raise Unsupported
    if not digits:
        return ufuncs.apply(e, np.rint, value)
    scale = literal(10.0**digits)
    return ufuncs.apply(e, np.divide, ufuncs.apply(e, np.rint, ufuncs.apply(e, np.multiply, value, scale)), scale)


@table.function(np.transpose)
def _transpose(e: Emitter, a: Value, axes: Value = NONE) -> Value:
    source = ufuncs.array(e, a)
    order = axes_of(axes, source.ndim)[:: -1 if is_none(axes) else 1]
    if len(order) != source.ndim:
        raise Unsupported
    e.gain(2)
    return source.view([source.shape[at] for at in order], [source.strides[at] for at in order])


@table.function(method="transpose")
def _transposed(e: Emitter, a: Value, /, *axes: Value) -> Value:
    return _transpose(e, a, axes[0] if len(axes) == 1 else Compound(None, list(axes)) if axes else NONE)


@table.function(np.flip)
def _flip(e: Emitter, m: Value, axis: Value = NONE) -> Value:
    source = ufuncs.array(e, m)
    flipped = axes_of(axis, source.ndim)
    slices = [Compound(slice, [NONE, NONE, literal(-1 if at in flipped else 1)]) for at in range(source.ndim)]
    return indexing.get(e, source, Compound(None, [*slices]))


@table.function(np.reshape)
def _reshape(e: Emitter, a: Value, /, shape: Value) -> Value:
    return indexing.reshaped(e, ufuncs.array(e, a), sequences.extents(e, shape))


@table.function(method="reshape")
def _reshaped(e: Emitter, a: Value, /, *shape: Value) -> Value:
    return _reshape(e, a, shape[0] if len(shape) == 1 else Compound(None, list(shape)))


@table.function(np.ravel, method="ravel")
def _ravel(e: Emitter, a: Value, /) -> Value:
    return indexing.reshaped(e, ufuncs.array(e, a), ["-1"])


@table.function(method="fill")
def _fill(e: Emitter, a: ArrayValue | Lazy, value: Value, /) -> Value:
    if not isinstance(value, Number) or a.dtype.kind != "f" or value.dtype.kind == "c":
        raise Unsupported

    def action() -> Value:
        ufuncs.fill(e, storage.force(e, a), value)
        return NONE

    return callouts.effect(e, action)


@table.function(method="flatten")
def _flatten(e: Emitter, a: Value, /) -> Value:
    source = ufuncs.array(e, a)
    result = storage.allocate(e, source.dtype, [e.f.product(source.shape)])
    storage.store(e, result.view(source.shape, storage.c_strides(e, source.dtype, source.shape)), source)
    return result


def _half(index: int, e: Emitter, x: Value, /) -> Value:
    """The real part of a value for an `index` of 0, or its imaginary part for 1."""
    value = ufuncs.operand(x)
    if value.dtype.kind != "c":
        if index or value.kind is bool:
            raise Unsupported
        return value
    dtype = kinds.NUMBERS[np.finfo(value.dtype).dtype.type]
    if isinstance(value, Number):
        return Number(float if value.is_python else dtype.type, [value.halves[index]])
    source = storage.force(e, value)
    data = e.f.add(source.data, index * dtype.itemsize)
    return ArrayValue(dtype, source.header, source.writable, data, source.shape, source.strides)


for _index, _name in enumerate(("real", "imag")):
    table.attribute_writer(_name)(table.function(getattr(np, _name))(functools.partial(_half, _index)))
table.attribute_writer("T")(lambda e, a: _transpose(e, a))
table.attribute_writer("dtype")(lambda e, a: Constant((a if isinstance(a, Number) else ufuncs.array(e, a)).dtype))
table.function(np.ndim)(table.attribute_writer("ndim")(lambda e, a, /: literal(ufuncs.array(e, a).ndim)))
table.function(np.shape)(table.attribute_writer("shape")(lambda e, a, /: sequences.shape_of(ufuncs.array(e, a))))
table.function(np.size)(table.attribute_writer("size")(lambda e, a, /: integer(e.f.product(ufuncs.array(e, a).shape))))


@table.function(method="conj conjugate")
def _conjugate(e: Emitter, a: ArrayValue | Lazy, /) -> Value:
    if a.dtype.kind != "c":  # NumPy's versions differ on whether a real array gives itself or a copy
        raise Unsupported
    return ufuncs.apply(e, np.conjugate, a)

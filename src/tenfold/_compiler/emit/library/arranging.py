"""NumPy's functions that stack, repeat or rearrange arrays."""

from __future__ import annotations

import copy

import numpy as np

from tenfold._compiler.emit.core import storage
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    NONE,
    ArrayValue,
    Compound,
    Number,
    Unsupported,
    Value,
    is_none,
    known,
    literal,
)
from tenfold._compiler.emit.library import constructors, reductions
from tenfold._compiler.emit.library.constructors import ONE, ZERO
from tenfold._compiler.emit.operators import indexing, scalars, sequences, table, ufuncs
from tenfold._compiler.native import layout

_LAST = literal(-1)


def _with_axis(array: ArrayValue, at: int) -> ArrayValue:
    return array.view([*array.shape[:at], "1", *array.shape[at:]], [*array.strides[:at], "0", *array.strides[at:]])


def _require_c_order(e: Emitter, array: ArrayValue) -> None:
    e.check(storage.is_contiguous(e, array.dtype, array.shape, array.strides), "an operand is not in C order")


@table.function(np.stack)
def _stack(e: Emitter, arrays: Value, /, axis: Value = ZERO) -> Value:
    parts = constructors.parts_of(e, arrays)
    at = constructors.axis_of(axis, parts[0].ndim + 1)
    for part in parts:
        e.check(e.f.all(*[e.f.test("sgt", extent, 1) for extent in part.shape]), "an operand has a short axis")
        if part.ndim > 1:
            _require_c_order(e, part)
    return constructors.join(e, [_with_axis(part, at) for part in parts], at)


@table.function(np.column_stack)
def _column_stack(e: Emitter, arrays: Value, /) -> Value:
    parts = constructors.parts_of(e, arrays)
    return constructors.join(e, [_with_axis(part, 1) if part.ndim == 1 else part for part in parts], 1)


@table.function(np.append)
def _append(e: Emitter, arr: Value, values: Value, axis: Value = NONE) -> Value:
    if not is_none(axis):
        return table.call(e, np.concatenate, [Compound(None, [arr, values]), axis], {})
    parts = constructors.parts_of(e, Compound(None, [arr, values]), 1)
    return constructors.join(e, [indexing.flattened(e, part) for part in parts], 0)


@table.function(np.expand_dims)
def _expand(e: Emitter, a: Value, axis: Value) -> Value:
    source = ufuncs.array(e, a)
    return indexing.reshaped(e, source, _with_axis(source, constructors.axis_of(axis, source.ndim + 1)).shape)


@table.function(np.swapaxes, method="swapaxes")
def _swap(e: Emitter, a: Value, first: Value, second: Value, /) -> Value:
    source = ufuncs.array(e, a)
    order, (i, j) = [*range(source.ndim)], (constructors.axis_of(each, source.ndim) for each in (first, second))
    order[i], order[j] = j, i
    return table.call(e, np.transpose, [source, literal(tuple(order))], {})


@table.function(np.tile)
def _tile(e: Emitter, a: Value, /, reps: Value) -> Value:
    f, source, counts = e.f, ufuncs.array(e, constructors.as_array(e, a)), sequences.extents(e, reps)
    ndim = max(source.ndim, len(counts))
    if 2 * ndim > layout.MOST_DIMENSIONS:
        raise Unsupported
    counts = ["1"] * (ndim - len(counts)) + counts
    while source.ndim < ndim:
        source = _with_axis(source, 0)
    sizes = [*counts, *source.shape]
    are_usual = [f.test("ult", f.sub(each, 1), 2**24) for each in sizes]
    e.check(f.all(*are_usual, f.any(*[f.test("ne", each, 1) for each in counts])), "a tiling is empty, or a copy")
    pairs = list(zip(counts, source.shape, strict=True))
    result = storage.allocate(e, source.dtype, [extent for pair in pairs for extent in pair])
    for at in range(ndim):
        source = _with_axis(source, 2 * at)
    storage.store(e, result, source)
    shape = [f.mul(*pair) for pair in pairs]
    return result.view(shape, storage.c_strides(e, source.dtype, shape))


def _diagonal(e: Emitter, matrix: ArrayValue) -> ArrayValue:
    return matrix.view([e.f.least(*matrix.shape)], [e.f.add(*matrix.strides)])


@table.function(np.diag)
def _diag(e: Emitter, v: Value, /) -> Value:
    source = ufuncs.array(e, v)
    if source.ndim > 2:
        raise Unsupported
    if source.ndim == 2:
        return table.call(e, np.diagonal, [source], {})
    result = storage.allocate(e, source.dtype, source.shape * 2, is_zeroed=True)
    storage.store(e, _diagonal(e, result), source)
    return result


@table.function(np.trace, method="trace")
def _trace(e: Emitter, a: Value, /) -> Value:
    if (source := ufuncs.array(e, a)).ndim != 2:
        raise Unsupported
    return reductions.reduce(e, np.add, _diagonal(e, source), NONE, reductions.FALSE)


@table.function(np.diff)
def _difference(e: Emitter, a: Value, /, n: Value = ONE, axis: Value = _LAST) -> Value:
    source = ufuncs.array(e, a)
    if known(n) != 1 or n.kind is not int:
        raise Unsupported
    before = [Compound(slice, [NONE] * 3)] * constructors.axis_of(axis, source.ndim)
    later, earlier = (
        indexing.get(e, source, Compound(None, [*before, Compound(slice, [*bounds, NONE])]))
        for bounds in ((ONE, NONE), (NONE, _LAST))
    )
    return ufuncs.apply(e, np.not_equal if source.dtype.kind == "b" else np.subtract, later, earlier)


@table.function(np.full_like)
def _full_like(e: Emitter, a: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    result = ufuncs.array(e, table.call(e, np.empty_like, [a, dtype], {}))
    if not isinstance(fill_value, Number) or result.dtype.kind != "f" or fill_value.dtype.kind == "c":
        raise Unsupported
    ufuncs.fill(e, result, scalars.convert(e, fill_value, result.dtype.type))
    return result


@table.function(copy.copy, copy.deepcopy)
def _copy(e: Emitter, x: Value, /) -> Value:
    e.gain(10)
    return x if isinstance(x, Number) and x.is_python else table.call(e, np.copy, [ufuncs.array(e, x)], {})

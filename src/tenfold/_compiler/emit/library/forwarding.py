"""NumPy's functions whose work is already one call of C. Native code makes that call, without the Python around it.

None of them warns, has an effect or runs the user's code, given only numbers, text and plain arrays.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy._core import multiarray

from tenfold._compiler.emit.core import callouts, storage
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    NONE,
    ArrayValue,
    Compound,
    Lazy,
    Number,
    Unsupported,
    Value,
    integer,
    is_none,
    known,
    literal,
)
from tenfold._compiler.emit.operators import indexing, scalars, sequences, table, ufuncs
from tenfold._compiler.frontend import kinds

_ZERO, _LAST = literal(0), literal(-1)


def _is_plain(value: Value) -> bool:
    if isinstance(value, Compound):
        return value.maker in (None, list) and all([isinstance(each, Number) for each in value.items])
    return isinstance(value, Number | ArrayValue | Lazy) or is_none(value) or sequences.is_text(value)


def _forward(target: Any, most: int, allowed: str, e: Emitter, /, *arguments: Value, **keywords: Value) -> Value:
    """Call `target` with at most `most` positional arguments and the `allowed` keywords. Both limits exclude `out`."""
    if (
        not 0 < len(arguments) <= most
        or not keywords.keys() <= {*allowed.split()}
        or not all(map(_is_plain, arguments))
    ):
        raise Unsupported
    if target is not multiarray.c_einsum and not isinstance(arguments[0], ArrayValue | Lazy):
        raise Unsupported
    if any([isinstance(each, ArrayValue | Lazy) and each.dtype.kind == "c" for each in arguments[1:]]) and most < 9:
        raise Unsupported  # casting a complex argument may warn, except in `einsum`
    options = {name: known(value) for name, value in keywords.items()}
    e.gain(6)
    return callouts.call_quietly(e, functools.partial(target, **options) if options else target, arguments, None)


_METHODS = [
    *(("argsort", 3, "axis kind"), ("searchsorted", 3, "side"), ("repeat", 3, "axis"), ("take", 3, "axis mode")),
    *(("nonzero", 1, ""), ("squeeze", 2, "axis"), ("diagonal", 4, "offset axis1 axis2")),
]
for _name, _most, _allowed in _METHODS:
    _writer = functools.partial(_forward, getattr(np.ndarray, _name), _most, _allowed)
    table.function(getattr(np, _name), method=_name)(_writer)
table.function(method="tolist")(functools.partial(_forward, np.ndarray.tolist, 1, ""))
table.function(method="item")(functools.partial(_forward, np.ndarray.item, 4, ""))
table.function(np.einsum)(functools.partial(_forward, multiarray.c_einsum, 9, ""))


@table.function(np.flatnonzero)
def _flat_positions(e: Emitter, a: Value, /) -> Value:
    flat = indexing.flattened(e, ufuncs.array(e, a))
    found = callouts.call_quietly(e, np.ndarray.nonzero, [flat], kinds.TUPLE)
    e.frame.source.seen[e.frame.node, "positions"] = {kinds.ArrayKind(np.int64, 1)}
    e.gain(6)
    return sequences.item_at(e, found, "0", (e.frame.node, "positions"))


@table.function(np.bincount)
def _count_bins(e: Emitter, x: Value, /, weights: Value = NONE, minlength: Value = _ZERO) -> Value:
    values = ufuncs.array(e, x)
    if values.dtype.kind != "i" or not (is_none(weights) or ufuncs.operand(weights).dtype.kind in "if"):
        raise Unsupported
    kind = kinds.ArrayKind(np.int64 if is_none(weights) else np.float64, 1)
    e.check(e.f.test("ne", e.f.product(values.shape), 0), "the array is empty")
    return callouts.call_quietly(e, np.bincount, [values, weights, integer(scalars.index(e, minlength))], kind)


@table.function(np.sort)
def _sorted(e: Emitter, a: Value, /, axis: Value = _LAST) -> Value:
    result = ufuncs.array(e, table.call(e, np.copy, [ufuncs.array(e, a)], {}))
    callouts.call_quietly(e, np.ndarray.sort, [result, integer(scalars.index(e, axis))], kinds.NONE)
    return result


@table.function(np.unique)
def _distinct(e: Emitter, ar: Value, /) -> Value:
    given = ufuncs.array(e, ar)
    if given.dtype.kind not in "iu":  # among floats, which zero and which NaN is kept depends on NumPy's method
        raise Unsupported
    f, items = e.f, ufuncs.array(e, _sorted(e, indexing.flattened(e, given)))
    e.check(f.test("sgt", items.shape[0], 0), "the array is empty")
    is_first, rest = storage.allocate(e, kinds.NUMBERS[np.bool_], items.shape), [f.sub(items.shape[0], 1)]
    later = items.view(rest, items.strides, f.add(items.data, items.strides[0]))
    ufuncs.fill(e, is_first.view(["1"], is_first.strides), literal(True))
    changes = ufuncs.apply(e, np.not_equal, later, items.view(rest, items.strides))
    ufuncs.fill(e, is_first.view(rest, is_first.strides, f.add(is_first.data, 1)), changes)
    e.gain(10)
    return indexing.get(e, items, is_first)

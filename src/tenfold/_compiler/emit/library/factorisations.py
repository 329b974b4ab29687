"""The solvers and factorisations of `np.linalg`, by direct calls of its inner loops."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from tenfold._compiler.emit.core import storage
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    ArrayValue,
    Compound,
    Unsupported,
    Value,
    integer,
    literal,
    named_tuple,
)
from tenfold._compiler.emit.library.products import MISMATCH
from tenfold._compiler.emit.operators import indexing, table, ufuncs
from tenfold._compiler.native import elementwise, linking

_INVALID_FLAG = 8  # the floating-point flag that makes `np.linalg` raise its error
_SIGN_AND_LOGARITHM = named_tuple(np.linalg._linalg.SlogdetResult)
_FACTORS = named_tuple(np.linalg._linalg.QRResult)


def _run(
    e: Emitter, ufunc: Any, inputs: list[ArrayValue], results: list[ArrayValue], extents: list[str], strides: list[str]
) -> None:
    """Run a generalised ufunc's inner loop once. `extents` and `strides` are those of its core dimensions."""
    if (loop := linking.inner_loop(ufunc, tuple([each.dtype for each in inputs]))) is None:
        raise Unsupported
    n, work = len(inputs) + len(results), e.f.product([*extents, *extents, *extents][:3])
    addresses = storage.words(e, [each.data for each in (*inputs, *results)])
    tables = storage.words(e, [1, *extents]), storage.words(e, [*[0] * n, *strides])
    e.check_risks()
    e.check(
        e.f.test(
            "ne",
            e.call("call_loop", e.run, storage.loop_address(e, loop), n, addresses, *tables, work, _INVALID_FLAG),
            0,
        ),
        "",
    )
    e.spend(100)
    e.spend(work)
    e.gain(10)


def _square_system(e: Emitter, a: Value, *others: Value) -> list[ArrayValue]:
    """A square matrix and any right-hand sides, cast to double precision for `np.linalg`."""
    arrays = [ufuncs.array(e, each) for each in (a, *others)]
    if arrays[0].ndim != 2 or any([each.dtype.char in "efF" or each.ndim > 2 for each in arrays]):
        raise Unsupported
    extent = arrays[0].shape[1]
    e.check(e.f.all(e.f.test("sgt", extent, 0), *[e.f.test("eq", each.shape[0], extent) for each in arrays]), MISMATCH)
    dtype = np.result_type(float, *[each.dtype for each in arrays])
    return [ufuncs.array(e, ufuncs.cast(e, each, dtype)) for each in arrays]


@table.function(np.linalg.solve)
def _solve(e: Emitter, a: Value, b: Value, /) -> Value:
    matrix, right = _square_system(e, a, b)
    result = storage.allocate(e, matrix.dtype, right.shape)
    ufunc = _umath_linalg.solve1 if right.ndim == 1 else _umath_linalg.solve
    _run(e, ufunc, [matrix, right], [result], right.shape, [*matrix.strides, *right.strides, *result.strides])
    return result


def _matrix_function(ufunc: Any, e: Emitter, a: Value, /) -> Value:
    (matrix,) = _square_system(e, a)
    result = storage.allocate(e, matrix.dtype, matrix.shape)
    _run(e, ufunc, [matrix], [result], matrix.shape[:1], [*matrix.strides, *result.strides])
    return result


table.function(np.linalg.inv)(functools.partial(_matrix_function, _umath_linalg.inv))
table.function(np.linalg.cholesky)(functools.partial(_matrix_function, _umath_linalg.cholesky_lo))


@table.function(np.linalg.det)
def _determinant(e: Emitter, a: Value, /) -> Value:
    (matrix,) = _square_system(e, a)
    result = ArrayValue(matrix.dtype, "0", "0", e.f.stack(2), [], [])
    _run(e, _umath_linalg.det, [matrix], [result], matrix.shape[:1], matrix.strides)
    return indexing.element(e, result)


@table.function(np.linalg.slogdet)
def _log_determinant(e: Emitter, a: Value, /) -> Value:
    (matrix,) = _square_system(e, a)
    if matrix.dtype.kind == "c":
        raise Unsupported
    results = [ArrayValue(matrix.dtype, "0", "0", e.f.stack(1), [], []) for _ in range(2)]
    _run(e, _umath_linalg.slogdet, [matrix], results, matrix.shape[:1], matrix.strides)
    return Compound(_SIGN_AND_LOGARITHM, [Compound(None, [indexing.element(e, each) for each in results])])


@table.function(np.linalg.qr)
def _qr(e: Emitter, a: Value, /) -> Value:
    f, given = e.f, ufuncs.array(e, a)
    if given.ndim != 2 or given.dtype.char != "d":
        raise Unsupported
    (rows, columns), rank = given.shape, f.least(*given.shape)
    is_plain = storage.is_contiguous(e, given.dtype, given.shape, given.strides)
    e.check(f.all(is_plain, f.test("sgt", rank, 0)), "the matrix is empty, or is not in C order")
    packed = storage.copy(e, given, elementwise.C_ORDER)  # LAPACK leaves R and the reflections in this
    scales, q = storage.allocate(e, given.dtype, [rank]), storage.allocate(e, given.dtype, [rows, rank])
    strides = [*packed.strides, *scales.strides]
    _run(e, _umath_linalg.qr_r_raw, [packed], [scales], [rows, columns, rank], strides)
    _run(e, _umath_linalg.qr_reduced, [packed, scales], [q], [rows, columns, rank], [*strides, *q.strides])
    row, column = (ufuncs.array(e, table.call(e, np.arange, [integer(each)], {})) for each in (rank, columns))
    is_below = ufuncs.apply(e, np.greater, row.view([rank, "1"], [*row.strides, "0"]), column)
    r = table.call(e, np.where, [is_below, literal(0.0), packed.view([rank, columns], packed.strides)], {})
    return Compound(_FACTORS, [Compound(None, [q, storage.force(e, r, elementwise.C_ORDER)])])  # type: ignore[arg-type]

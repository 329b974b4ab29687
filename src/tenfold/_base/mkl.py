"""Matrix products by Intel MKL."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from tenfold._base import buffers
from tenfold._base.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, Array
from tenfold._base.errors import UnsupportedError

LETTERS = {FLOAT32: "s", FLOAT64: "d", COMPLEX64: "c", COMPLEX128: "z"}  # the prefixes of BLAS's routines
_ROW_MAJOR, _AS_IS, _TRANSPOSED = 101, 111, 112


@functools.cache
def library() -> ctypes.CDLL:
    import importlib.metadata  # slow to import

    # The wheel puts its libraries where the loader does not look.
    try:
        files = importlib.metadata.files("mkl") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    for file in files:
        if file.name.startswith(("libmkl_rt.so", "mkl_rt.")):
            return ctypes.CDLL(str(file.locate()))
    raise UnsupportedError('matmul="mkl" needs Intel MKL, on x86-64 Linux or Windows: pip install "tenfold[mkl]"')


def _operand(matrix: Array) -> tuple[Array, int, int]:
    """A matrix that BLAS can read, how it is stored, and the distance between its lines."""
    for stored, lines in ((_AS_IS, matrix), (_TRANSPOSED, matrix.T)):
        distance, step = (stride // matrix.itemsize for stride in lines.strides)
        if step == 1 and distance >= lines.shape[1]:
            return matrix, stored, distance
    return matrix.copy(), _AS_IS, matrix.shape[1]


def matmul(threads: int, left: Array, right: Array) -> Array:
    """Multiply two stacks of matrices. The stacks have the same shape, are not empty, and have a dtype in `LETTERS`."""
    mkl, dtype = library(), left.dtype
    result = buffers.empty((*left.shape[:-1], right.shape[-1]), dtype)
    factors = np.array([1, 0], dtype)
    real: Any = np.ctypeslib.as_ctypes_type(factors.real.dtype)
    one, zero = (ctypes.c_void_p(factors[i:].ctypes.data) if dtype.kind == "c" else real(factors[i]) for i in (0, 1))
    gemm, sizes = mkl[f"cblas_{LETTERS[dtype]}gemm_64"], [*map(ctypes.c_int64, (*result.shape[-2:], left.shape[-1]))]
    earlier = mkl.MKL_Set_Num_Threads_Local(threads)
    try:
        for index in np.ndindex(result.shape[:-2]):
            a, b, c = _operand(left[index]), _operand(right[index]), (result[index], _AS_IS, result.shape[-1])
            memory = [
                (ctypes.c_void_p(matrix.ctypes.data), ctypes.c_int64(distance)) for matrix, _, distance in (a, b, c)
            ]
            gemm(_ROW_MAJOR, a[1], b[1], *sizes, one, *memory[0], *memory[1], zero, *memory[2])
    finally:
        mkl.MKL_Set_Num_Threads_Local(earlier)
    return result

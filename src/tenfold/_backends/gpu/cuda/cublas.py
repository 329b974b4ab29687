"""cuBLAS, through its one general product. Its default mode never rounds operands to TF32."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_void_p

import numpy as np
from cuda import pathfinder

from tenfold._backends.gpu.blas import BlasCall
from tenfold._base import dtypes
from tenfold._base.dtypes import FLOAT64, DType
from tenfold._base.errors import DeviceError

_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_64F, _DEFAULT_ALGORITHM = 68, 70, -1


def _check(name: str, status: int) -> None:
    if status:
        raise DeviceError(f"{name} failed with cuBLAS status {status}. Status 3 means that memory ran out.")


class Cublas:
    """A cuBLAS handle. It must be made and used in its device's context."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
        except RuntimeError as error:
            raise DeviceError('a product on CUDA needs cuBLAS. Run: pip install "tenfold[cuda]"') from error
        self._handle = c_void_p()
        _check("cublasCreate", self._library.cublasCreate_v2(ctypes.byref(self._handle)))

    def multiply(self, call: BlasCall, addresses: Sequence[int], types: Sequence[DType]) -> None:
        one, zero = (np.array(number, types[2]).tobytes() for number in (1, 0))
        first, second, result = (
            (c_void_p(address), _DATA_TYPES[dtype.name], c_int(matrix.leading), c_int64(matrix.batch_stride))
            for address, dtype, matrix in zip(addresses, types, call.matrices, strict=True)
        )
        transposes = [int(matrix.is_transposed) for matrix in call.matrices[:2]]
        compute = _COMPUTE_64F if dtypes.real_dtype(types[2]) is FLOAT64 else _COMPUTE_32F
        status = self._library.cublasGemmStridedBatchedEx(
            *(self._handle, *transposes, call.rows, call.columns, call.depth, one, *first, *second, zero, *result),
            *(call.batch, compute, _DEFAULT_ALGORITHM),
        )
        _check("cublasGemmStridedBatchedEx", status)

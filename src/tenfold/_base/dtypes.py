"""The dtypes that tensors may have. They are NumPy's own objects."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from tenfold._base.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype("bool")
INT8: DType = np.dtype("int8")
INT16: DType = np.dtype("int16")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT8: DType = np.dtype("uint8")
UINT16: DType = np.dtype("uint16")
UINT32: DType = np.dtype("uint32")
UINT64: DType = np.dtype("uint64")
FLOAT16: DType = np.dtype("float16")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
COMPLEX64: DType = np.dtype("complex64")
COMPLEX128: DType = np.dtype("complex128")

SIGNED = (INT8, INT16, INT32, INT64)
UNSIGNED = (UINT8, UINT16, UINT32, UINT64)
HALF = (FLOAT16, BFLOAT16)
ALL = (BOOL, *SIGNED, *UNSIGNED, *HALF, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)

_CANONICAL = {dtype: dtype for dtype in ALL}


def supported(dtype: Any) -> DType:
    """The one native-order object for a dtype-like, so that dtypes can be compared with `is`."""
    given = np.dtype(dtype)
    found = _CANONICAL.get(given if given.isnative else given.newbyteorder("="))
    if found is None:
        raise DTypeError(f"dtype {given} is not supported. Tensors hold {', '.join(map(str, ALL))}.")
    return found


def is_supported(dtype: DType) -> bool:
    return (dtype if dtype.isnative else dtype.newbyteorder("=")) in _CANONICAL


def kind(dtype: DType) -> str:
    """NumPy's kind letter, but "f" for bfloat16 too."""
    return "f" if dtype is BFLOAT16 else dtype.kind


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex number's parts. Any other dtype is its own."""
    return FLOAT32 if dtype is COMPLEX64 else FLOAT64 if dtype is COMPLEX128 else dtype


def signed_like(dtype: DType) -> DType:
    return SIGNED[dtype.itemsize.bit_length() - 1]


def unsigned_like(dtype: DType) -> DType:
    return UNSIGNED[dtype.itemsize.bit_length() - 1]

"""The dtypes that tensors may have. They are NumPy's own objects."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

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
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
COMPLEX64: DType = np.dtype("complex64")
COMPLEX128: DType = np.dtype("complex128")

SIGNED = (INT8, INT16, INT32, INT64)
UNSIGNED = (UINT8, UINT16, UINT32, UINT64)
STANDARD = (BOOL, *SIGNED, *UNSIGNED, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)  # the Array API's

_CANONICAL = {dtype: dtype for dtype in (*STANDARD, FLOAT16)}


@functools.cache
def bfloat16() -> DType:
    import ml_dtypes  # this takes several times as long as importing NumPy, so it waits until it is needed

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def _canonical(dtype: DType) -> DType | None:
    found = _CANONICAL.get(dtype if dtype.isnative else dtype.newbyteorder("="))
    return bfloat16() if found is None and dtype.name == "bfloat16" else found


def supported(dtype: Any) -> DType:
    """The one native-order object for a dtype-like, so that dtypes can be compared with `is`."""
    given = bfloat16() if type(dtype) is str and dtype == "bfloat16" else np.dtype(dtype)
    found = _canonical(given)
    if found is None:
        raise DTypeError(f"dtype {given} is not supported. Tensors hold {', '.join(map(str, _CANONICAL))}, bfloat16.")
    return found


def is_supported(dtype: DType) -> bool:
    return _canonical(dtype) is not None


def is_native(dtype: Any) -> bool:
    """Whether a tensor of this dtype-like would be just like an ndarray of it."""
    return (type(dtype) is str and dtype == "bfloat16") or (is_supported(found := np.dtype(dtype)) and found.isnative)


def is_swapped(dtype: Any) -> bool:
    """Whether a dtype-like is in the other byte order."""
    try:
        return isinstance(dtype, (str, np.dtype)) and not np.dtype(dtype).isnative
    except TypeError:
        return False


def is_bfloat16(dtype: DType) -> bool:
    """Whether a supported dtype is bfloat16, which is the only one whose kind is "V"."""
    return dtype.kind == "V"


def is_half(dtype: DType) -> bool:
    return dtype is FLOAT16 or is_bfloat16(dtype)


def kind(dtype: DType) -> str:
    """NumPy's kind letter, but "f" for bfloat16 too."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex number's parts. Any other dtype is its own."""
    return FLOAT32 if dtype is COMPLEX64 else FLOAT64 if dtype is COMPLEX128 else dtype


def signed_like(dtype: DType) -> DType:
    return SIGNED[dtype.itemsize.bit_length() - 1]


def unsigned_like(dtype: DType) -> DType:
    return UNSIGNED[dtype.itemsize.bit_length() - 1]

"""How each dtype lies in memory, one real component at a time."""

from __future__ import annotations

from tenfold._base.dtypes import BOOL, UINT8, UINT16, DType, is_half, real_dtype
from tenfold._kernels.maths import halves
from tenfold._kernels.values import Value


def storage_dtype(dtype: DType) -> DType:
    """The primitive dtype that is loaded and stored."""
    return UINT8 if dtype is BOOL else UINT16 if is_half(dtype) else real_dtype(dtype)


def from_storage(value: Value, dtype: DType) -> Value:
    if dtype is BOOL:
        return value.differs(0)
    return halves.decode(value, dtype) if is_half(dtype) else value


def to_storage(value: Value, dtype: DType) -> Value:
    """A float32 that a half type cannot hold is rounded."""
    if dtype is BOOL:
        return value.to(UINT8)
    return halves.encode(value, dtype) if is_half(dtype) else value

"""Ordinary ndarrays whose memory is recycled."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfold._base.dtypes import Array, DType, Shape


def owned(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Array:
    """As `np.empty`. `order` lists the axes from the outermost in memory to the innermost."""
    if order is None:
        return np.empty(shape, dtype)
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return np.ndarray(shape, dtype, strides=strides)

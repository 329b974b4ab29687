"""How xarray marks missing values in Zarr."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np


def fill_value_masks(array: Any) -> bool:
    """Whether the fill value marks missing elements.

    xarray reads it so in version 2. In an array without dimension names, which xarray cannot open, it is an ordinary
    number.
    """
    return array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs


def _fill_value(array: Any) -> Any:
    if fill_value_masks(array) and array.metadata.fill_value is not None:
        return array.metadata.fill_value
    value, kind = array.attrs.get("_FillValue"), array.dtype.kind
    parts = value if isinstance(value, list) else [value]
    if array.metadata.zarr_format == 2 or kind not in "fc" or not all([isinstance(x, str) for x in parts]):
        return value
    if value in ("NaN", "Infinity", "-Infinity"):
        return float(value)
    return np.frombuffer(b"".join(map(base64.b64decode, parts)), "<f8" if kind == "f" else "<c16")


def attributes_of(array: Any) -> dict[str, Any]:
    """The array's attributes, with `_FillValue` as a number."""
    return {**array.attrs, "_FillValue": _fill_value(array)}

"""Packed and missing values, as the CF conventions describe them and xarray decodes them."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array, DType

_SCALING = ("scale_factor", "add_offset")
_MASKING = ("_FillValue", "missing_value", "_Unsigned")
_LIMITS = ("valid_min", "valid_max", "valid_range")  # they are in packed units, and netCDF's readers mask by them


@dataclass(frozen=True)
class Packing:
    """How an array's stored numbers are decoded into its values."""

    integers: DType  # how the stored bits are meant, if they are integers
    missing: tuple[Any, ...]
    scale: float | None
    offset: float | None
    dtype: DType  # the dtype of the decoded values

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.offset is not None

    def decoded(self, stored: Array) -> Array:
        values = stored.astype(self.integers, copy=False).astype(self.dtype)
        for each in self.missing:
            values[values == each] = np.nan
        with np.errstate(all="ignore"):
            if self.scale is not None:
                values *= self.scale
            if self.offset is not None:
                values += self.offset
        return values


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


def packing_of(array: Any) -> Packing | None:
    """A Zarr array's packing, or None if it stores its values as they are."""
    attributes, stored = array.attrs, array.dtype.newbyteorder("=")
    if stored.kind not in "iufc":
        return None
    given = [np.ravel(each) for each in (_fill_value(array), attributes.get("missing_value"))]
    fills, others = ([x for x in each if x == x] if each.dtype.kind in "iufc" else [] for each in given)
    integers = stored
    if stored.kind in "iu" and (kind := {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")))):
        integers = np.dtype(f"{kind}{stored.itemsize}")
        fills = [each.astype(integers) for each in fills]
    scale, offset = (None if (x := attributes.get(key)) is None else float(np.asarray(x).item()) for key in _SCALING)
    if scale is not None or offset is not None:
        # xarray scales floats in their own precision if NaN alone is declared to be missing.
        is_kept = stored.kind in "fc" and not (fills or others) and any([x.dtype.kind in "fc" for x in given])
        dtype = stored if is_kept else np.result_type(stored, np.float64)
    elif fills or others:
        dtype = stored if stored.kind in "fc" else np.result_type(stored, np.float32)
    elif stored.kind in "iu" and attributes.get("dtype") == "bool":
        dtype = np.dtype(bool)
    elif (dtype := integers) == stored:
        return None
    return Packing(integers, (*fills, *others), scale, offset, dtype)


def without_packing(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that are still true of an array that stores its values as they are."""
    is_recoded = any([key in attributes for key in (*_SCALING, "_Unsigned")])
    dropped = {*_SCALING, *_MASKING, *_LIMITS * is_recoded, *["dtype"] * (attributes.get("dtype") == "bool")}
    return {key: value for key, value in attributes.items() if key not in dropped}

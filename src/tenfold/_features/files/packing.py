"""Packed and missing values, as the CF conventions describe them and xarray decodes them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array, DType
from tenfold._base.errors import FormatError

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


def _scaled_dtype(stored: DType, scale: Any, offset: Any) -> DType:
    """Single precision serves if the scale and the offset have it, as they can in NetCDF and HDF5."""
    is_single = scale is not None and all([np.asarray(x).dtype == np.float32 for x in (scale, offset) if x is not None])
    if is_single and stored.kind != "c" and (offset is None or stored.kind == "f" or stored.itemsize != 4):
        return np.dtype(np.float32)
    return np.result_type(stored, np.float64)


def packing_of(attributes: Mapping[str, Any], stored: DType) -> Packing | None:
    """An array's packing, or None if it stores its values as they are."""
    stored = stored.newbyteorder("=")
    if stored.kind not in "iufc":
        return None
    given = [np.asarray(attributes.get(key)).ravel() for key in ("_FillValue", "missing_value")]
    fills, others = ([x for x in each if x == x] if each.dtype.kind in "iufc" else [] for each in given)
    integers = stored
    if stored.kind in "iu" and (kind := {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")))):
        integers = np.dtype(f"{kind}{stored.itemsize}")
        fills = [each.astype(integers) for each in fills]
    scale, offset = (None if (x := attributes.get(key)) is None else float(np.asarray(x).item()) for key in _SCALING)
    if scale is not None or offset is not None:
        # xarray scales floats in their own precision if NaN alone is declared to be missing.
        is_kept = stored.kind in "fc" and not (fills or others) and any([x.dtype.kind in "fc" for x in given])
        dtype = stored if is_kept else _scaled_dtype(stored, *map(attributes.get, _SCALING))
    elif fills or others:
        dtype = stored if stored.kind in "fc" else np.result_type(stored, np.float32)
    elif stored.kind in "iu" and attributes.get("dtype") == "bool":
        dtype = np.dtype(bool)
    elif (dtype := integers) == stored:
        return None
    return Packing(integers, (*fills, *others), scale, offset, dtype)


def checked_packing(name: str, attributes: Callable[[], Mapping[str, Any]], stored: DType) -> Packing | None:
    try:
        return packing_of(attributes(), stored)
    except (ValueError, TypeError) as error:
        why = f"{name} has attributes for packed or missing values that make no sense ({error})"
        raise FormatError(f"{why}. Load it with decode=False.") from error


def without_packing(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that are still true of an array that stores its values as they are."""
    is_recoded = any([key in attributes for key in (*_SCALING, "_Unsigned")])
    dropped = {*_SCALING, *_MASKING, *_LIMITS * is_recoded, *["dtype"] * (attributes.get("dtype") == "bool")}
    return {key: value for key, value in attributes.items() if key not in dropped}

"""NetCDF files, classic and version 4, through netCDF4. Each read opens the file anew, as for HDF5."""

from __future__ import annotations

import contextlib
import errno
import functools
import math
import mmap
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import cftime
import netCDF4
import numpy as np

from tenfold._base import buffers, dtypes
from tenfold._base.dtypes import INT8, Array, DType
from tenfold._base.errors import DTypeError, FormatError
from tenfold._features.files import contents, members, sliced
from tenfold._features.files.loaded import Loaded
from tenfold._features.files.members import Group, Member
from tenfold._features.files.packing import checked_packing
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.elementwise import cast
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored

OPTIONS = ("chunks", "compressors", "dimension_names", "attributes")
_MALFORMED = (KeyError, IndexError, RuntimeError, ValueError, AttributeError)
_MASKING = {"_FillValue", "missing_value", "valid_min", "valid_max", "valid_range"}
_UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds", "ms": "milliseconds", "us": "microseconds"}
_UNITS["ns"] = "nanoseconds"
_CHUNK_CACHE = 1 << 20  # bytes; by default each variable of each open file may keep 64 MB


def decoding_cost(variable: Any) -> int:
    filters = variable.filters() or {}
    return sliced.DEFLATE_COST * any([filters.get(name) for name in ("zlib", "szip", "zstd", "bzip2", "blosc")])


def shrink_cache(variable: Any) -> None:
    """Shards read and write whole chunks, once each."""
    if isinstance(variable.chunking(), list) and variable.get_var_chunk_cache()[0] > _CHUNK_CACHE:
        variable.set_var_chunk_cache(_CHUNK_CACHE)


def require_whole(name: str, root: Any) -> None:
    """Raise if a classic file is shorter than its header and data. The library would give zeros for the rest."""
    if not root.data_model.startswith("NETCDF3"):
        return
    count, offset = {"NETCDF3_CLASSIC": (4, 4), "NETCDF3_64BIT_OFFSET": (4, 8)}.get(root.data_model, (8, 8))

    def padded(value: Any) -> int:
        return count + -(-(len(value.encode()) if isinstance(value, str) else np.asarray(value).nbytes) // 4) * 4

    def attributes(owner: Any) -> int:
        found = {key: owner.getncattr(key, "ascii") for key in owner.ncattrs()}
        # Text is counted in characters, which take a byte or more.
        return (
            4
            + count
            + sum([padded(k) + 4 + padded("x" * len(x) if isinstance(x, str) else x) for k, x in found.items()])
        )

    least = 12 + 3 * count + attributes(root) + sum([padded(key) + count for key in root.dimensions])
    for key, each in root.variables.items():
        least += padded(key) + count * (2 + each.ndim) + attributes(each) + 4 + offset
        least += math.prod(each.shape) * each.dtype.itemsize
    if least > (size := os.path.getsize(root.filepath())):
        raise FormatError(f"{name} is truncated: its variables need {least:,} bytes, and it has {size:,}")


@contextlib.contextmanager
def _opened(name: str, path: str) -> Iterator[Any]:
    try:
        with sliced.one_at_a_time, netCDF4.Dataset(path, auto_complex=True) as root:
            yield root
    except OSError as error:
        if (error.errno or 0) < 0 or error.errno == errno.EINVAL:  # the library's own codes are negative
            sliced.require_unlocked(name, path)
            raise FormatError(f"{name} is damaged or in another format: {error.strerror}") from error
        raise


def _mapped(path: str) -> Any:
    """The file, opened so that HDF5 shares nothing with the process's other handles on it.

    Once a second handle has read a coordinate of text and been closed, netCDF crashes at the next opening of the file.
    """
    with open(path, "rb") as file:
        return netCDF4.Dataset(path, memory=mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _key_of(variable: Any) -> str:
    return f"{variable.group().path}/{variable.name}".lstrip("/")


def dtype_as_sliced(variable: Any) -> DType:
    """The dtype of what slicing a variable gives, or a floating one if integers may be masked."""
    with sliced.one_at_a_time:
        dtype: DType = np.asarray(variable[(slice(1),) * variable.ndim]).dtype if variable.ndim else variable.dtype
        scaling = [getattr(variable, key) for key in ("scale_factor", "add_offset") if key in variable.ncattrs()]
        if variable.scale and scaling and not variable.ndim:
            dtype = np.result_type(dtype, *scaling)
        may_mask = variable.mask and not _MASKING.isdisjoint(variable.ncattrs())
    return np.result_type(dtype, np.float32) if may_mask and dtype.kind in "iu" else dtype


class LoadedVariable(Stored):
    reads_ahead = True

    def __init__(self, file: Loaded, variable: Any, decode: bool) -> None:
        """netCDF4 masks and scales the values if the variable is set to. `decode` does that as xarray does."""
        self._key = _key_of(variable)
        name, self._settings = f"{self._key} in {file.name}", (variable.mask, variable.scale)
        self._packing = checked_packing(name, lambda: variable.__dict__, variable.dtype) if decode else None
        dtype = dtype_as_sliced(variable) if any(self._settings) else variable.dtype
        super().__init__(name, variable.shape, self._packing.dtype if self._packing else dtype)
        self.file, self.chunks, self.decoding_cost = file, sliced.chunks_of(variable), decoding_cost(variable)

    def window(self, box: Box) -> Array:
        def read(path: str) -> Any:
            with _opened(self.file.name, path) as root:
                shrink_cache(variable := root[self._key])
                variable.set_auto_mask(self._settings[0])
                variable.set_auto_scale(self._settings[1])
                return variable[sliced.key_of(tuple(map(boxes.filled, box))) or ...]

        found = sliced.unmasked(self.name, self.file.read(read, *_MALFORMED), self.dtype)
        return self.decoded(sliced.thinned(found, box))

    def decoded(self, found: Array) -> Array:
        return self._packing.decoded(found) if self._packing else found


def _dates(numbers: Array, units: str, calendar: str) -> Array:
    """Times as datetime64 if the calendar is the real one, and otherwise as cftime's objects."""
    unit, _, start = units.partition(" since ")
    is_missing = (numbers != numbers) | (numbers == np.iinfo(np.int64).min)
    if code := next((code for code, word in _UNITS.items() if word == unit and numbers.dtype.kind in "iu"), None):
        origin = cftime.num2date(0, f"seconds since {start}", calendar, only_use_cftime_datetimes=False)
        if not isinstance(origin, cftime.datetime) and (
            calendar == "proleptic_gregorian" or numbers.min(initial=0) >= 0
        ):
            first = np.datetime64(origin, "s" if not origin.microsecond else "us")
            return np.asarray(first + numbers.astype(f"m8[{code}]"))
    dates = np.asarray(cftime.num2date(np.where(is_missing, 0, numbers), units, calendar, False), object)
    if any([isinstance(each, cftime.datetime) for each in dates.flat]):
        return np.where(is_missing, None, dates)  # type: ignore[call-overload, no-any-return]
    return np.where(is_missing, np.datetime64("NaT", "us"), dates.astype("M8[us]"))


def _value(file: Loaded, variable: Any, decode: bool, timing: dict[str, Any]) -> Node | Array:
    """`timing` has the attributes that say whether it holds times."""
    variable.set_auto_maskandscale(False)
    is_number = variable.dtype is not str and not isinstance(variable.datatype, netCDF4.VLType)
    if not is_number or not dtypes.is_supported(variable.dtype):
        buffers.require(math.prod(variable.shape) * np.dtype(variable.dtype).itemsize)
        found = np.asarray(variable[...], np.dtypes.StringDType() if variable.dtype is str else None)
        is_letters = found.dtype == "S1" and found.ndim and found.shape[-1] and decode
        return np.ascontiguousarray(found).view(f"S{found.shape[-1]}")[..., 0] if is_letters else found
    stored = LoadedVariable(file, variable, decode)
    if decode and re.match(r"\w+ since ", units := str(timing.get("units"))):
        buffers.require(8 * math.prod(variable.shape))
        with contextlib.suppress(ValueError, OverflowError):  # such as months, which are no fixed time
            return _dates(stored.decoded(np.asarray(variable[...])), units, timing.get("calendar", "standard").lower())
    if (
        decode
        and (match := re.fullmatch(r"timedelta64\[\w+\]", str(timing.get("dtype"))))
        and variable.dtype.kind == "i"
    ):
        code = {word: code for code, word in _UNITS.items()}[timing["units"]]
        return np.asarray(variable[...]).astype(f"m8[{code}]").astype(match[0])
    return contents.node_of(stored)


def load(name: str, decode: bool) -> dict[str, Any]:
    def found_in(group: Any, apart: Callable[[], Any]) -> dict[str, Any]:
        # The bounds of a time coordinate have its units.
        owners = {str(x.bounds): x.__dict__ for x in group.variables.values() if "bounds" in x.ncattrs()}
        found = {
            key: _value(file, apart()[_key_of(x)] if x.dtype is str else x, decode, owners.get(key, {}) | x.__dict__)
            for key, x in group.variables.items()
        }
        return found | {key: found_in(each, apart) for key, each in group.groups.items()}

    def read(path: str) -> dict[str, Any]:
        with _opened(name, path) as root, contextlib.ExitStack() as stack:
            require_whole(name, root)
            return found_in(root, functools.cache(lambda: stack.enter_context(_mapped(path))))

    return (file := Loaded(name, needs_name=True)).read(read, *_MALFORMED)


def _encoded(member: Member) -> tuple[Node | Array, Any, dict[str, Any]]:
    """The value to write, its NetCDF type, and the attributes from which xarray restores it."""
    if isinstance(value := member.value, Node):
        return (cast(value, INT8), INT8, {"dtype": "bool"}) if value.dtype == bool else (value, value.dtype, {})
    if value.dtype.kind in "ST":
        return value.astype(np.dtypes.StringDType()).astype(object), str, {}
    code = np.datetime_data(value.dtype)[0]
    if value.dtype.kind == "m" and code in ("Y", "M"):
        raise DTypeError(f"NetCDF cannot hold {value.dtype}, since months and years are no fixed time. Save integers.")
    code = code if code in _UNITS else "D" if code in "YMW" else "ns"
    numbers = value.astype(f"{value.dtype.kind}8[{code}]").view(np.int64)
    if value.dtype.kind == "m":
        return numbers, np.int64, {"units": _UNITS[code], "dtype": f"timedelta64[{code if 's' in code else 's'}]"}
    return numbers, np.int64, {"units": f"{_UNITS[code]} since 1970-01-01", "calendar": "proleptic_gregorian"}


def _add(name: str, parent: Any, group: Group, nodes: list[Node], targets: list[Stored]) -> None:
    parent.setncatts(group.attributes)
    for dimension, length in members.name_dimensions(name, group).items():
        parent.createDimension(dimension, length)
    for key, member in group.members.items():
        if isinstance(member, Group):
            _add(name, parent.createGroup(key), member, nodes, targets)
            continue
        (value, kind, coding), attributes = _encoded(member), dict(member.attributes)
        compression = {...: None, "gzip": "zlib"}.get(member.compressors, member.compressors)
        layout = {"chunksizes": member.chunks, "compression": compression} if kind is not str and value.size else {}
        fill = attributes.pop("_FillValue", None if kind is str else False)
        variable = parent.createVariable(key, kind, member.dimension_names, fill_value=fill, **layout)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes | coding)
        shrink_cache(variable)
        if isinstance(value, Node):
            nodes.append(value)
            targets.append(sliced.Target(name, variable, value.shape, value.dtype))
        elif value.size:
            variable[...] = value


def writer(name: str, x: Any, decode: bool, **options: Any) -> Callable[[str], None]:
    group = members.whole_file(name, x, ("bfloat16", "float16"), decode, options)
    create = functools.partial(netCDF4.Dataset, mode="x", auto_complex=True)
    return lambda draft: sliced.write_group(name, draft, group, create, _add, "NetCDF")

"""What is to be saved in a format that has groups: each array, with the options of `save` that apply to it."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array, Shape
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._features.files import contents
from tenfold._graph.node import Node
from tenfold._tensor.operands import starts_with_tensor, to_ndarray

Names = tuple[str, ...]


@dataclass
class Member:
    value: Node | Array  # an ndarray holds text or dates
    chunks: Shape | None = None
    dimension_names: Names | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    compressors: Any = ...  # for the format's default


@dataclass
class Group:
    members: dict[str, Member | Group]
    attributes: dict[str, Any]

    def arrays(self) -> Iterator[Member]:
        for member in self.members.values():
            yield from member.arrays() if isinstance(member, Group) else [member]

    @property
    def plain_bytes(self) -> int:
        """The bytes of the arrays for which no compressor was named."""
        return sum([each.value.nbytes for each in self.arrays() if each.compressors in (..., None)])


def _counted(x: Any) -> tuple[Any, dict[str, str]]:
    """cftime's dates as numbers, with the attributes from which xarray restores them. None is a missing date."""
    if "cftime" not in sys.modules or type(x) is not np.ndarray or x.dtype != object:
        return x, {}
    cftime, is_known = sys.modules["cftime"], np.not_equal(x, np.array(None))
    if not (dates := x[is_known].tolist()) or not all([isinstance(each, cftime.datetime) for each in dates]):
        return x, {}
    if len(calendars := {each.calendar for each in dates}) > 1:
        raise DTypeError(f"an array of dates must have one calendar, and this has {sorted(calendars)}")
    units = f"{'micro' * any([each.microsecond for each in dates])}seconds since 1970-01-01"
    numbers = np.zeros(x.shape, np.int64) if is_known.all() else np.full(x.shape, np.nan)
    numbers[is_known] = cftime.date2num(dates, units, dates[0].calendar)
    return numbers, {"units": units, "calendar": dates[0].calendar}


def _value(name: str, x: Any, refused: Collection[str]) -> Node | Array:
    if not starts_with_tensor(x):
        x = to_ndarray(x)
        if x.dtype.kind in "UT" or (x.dtype.kind == "O" and all([isinstance(each, str) for each in x.flat])):
            return np.asarray(x.astype(np.dtypes.StringDType()))
        if x.dtype.kind in "SMm":
            return np.asarray(x)
    return contents.node_to_save(name, x, refused)


def _chunks(name: str, given: Any, shape: Shape) -> Shape:
    try:
        edges = [*map(operator.index, given)] if np.ndim(given) else [operator.index(given)] * len(shape)
    except (TypeError, ValueError):
        edges = [0]
    if len(edges) != len(shape) or any([edge < 1 and edge != -1 for edge in edges]):
        raise ArgumentError(f"chunks needs a positive length or -1 for each axis of {name}, {shape}, but is {given!r}")
    return tuple([max(n if edge == -1 else min(edge, n), 1) for edge, n in zip(edges, shape, strict=True)])


def _member(name: str, x: Any, refused: Collection[str], options: Mapping[str, Any]) -> Member:
    x, coding = _counted(x)
    member = Member(_value(name, x, refused), compressors=options.get("compressors", ...))
    shape, member.attributes = member.value.shape, {**options.get("attributes", {}), **coding}
    if "chunks" in options:
        member.chunks = _chunks(name, options["chunks"], shape)
    if (names := options.get("dimension_names")) is not None:
        member.dimension_names = names = (names,) if isinstance(names, str) else tuple(names)
        if len(names) != len(shape) or not all([isinstance(each, str) and each for each in names]):
            raise ArgumentError(f"dimension_names needs a name for each axis of {name}, {shape}, but is {names!r}")
    return member


def _options_for(key: str, x: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """An option is a dict by the members' names, or one value for all the members that it suits."""
    found = {}
    for option, value in options.items():
        is_by_name = isinstance(value, Mapping) and not (option == "compressors" and {"name", "id"} & set(value))
        if is_by_name and key in value and (option != "attributes" or isinstance(value[key], Mapping)):
            found[option] = value[key]
        elif (not is_by_name and (option == "compressors" or isinstance(x, Mapping) or np.ndim(value) == 0)) or (
            not is_by_name and len(value) == np.ndim(x)
        ):
            found[option] = value
        elif not is_by_name and option == "dimension_names" and key in value and np.ndim(x) == 1:
            found[option] = (key,)
    return found


def described(
    name: str, x: Any, refused: Collection[str], options: Mapping[str, Any], is_inner: bool = False
) -> Member | Group:
    """Check what is to be saved. `refused` names the dtypes that the format lacks."""
    if not isinstance(attributes := options.get("attributes", {}), Mapping):
        raise ArgumentError(f"attributes must be a dict, not a {type(attributes).__name__}")
    if not isinstance(x, Mapping):
        return _member(name, x, refused, options)
    for key in x:
        if not isinstance(key, str) or key.strip(".") == "" or any([each in key for each in "/\\\0"]):
            raise DTypeError(f"the names in {name} must be text without slashes, unlike {key!r}. A dict makes a group.")
    for option in ("chunks", "dimension_names"):
        if isinstance(given := options.get(option), Mapping) and (unknown := [key for key in given if key not in x]):
            raise ArgumentError(f"{option} names {unknown[0]!r}, which is no member of {name}")
        ranks = {np.ndim(each) for each in x.values() if not isinstance(each, Mapping)}
        is_flat = not any([isinstance(each, Mapping) for each in x.values()])
        if isinstance(given, (tuple, list)) and is_flat and ranks and len(given) not in ranks and not is_inner:
            raise ArgumentError(f"{option} is {given!r}, which suits no member of {name}")
    members = {key: described(f"{name}/{key}", x[key], refused, _options_for(key, x[key], options), True) for key in x}
    return Group(members, {key: v for key, v in attributes.items() if key not in x or not isinstance(v, Mapping)})


def whole_file(name: str, x: Any, refused: Collection[str], decode: bool, options: Mapping[str, Any]) -> Group:
    """For a format whose new file takes nothing from the old one. A lone array gets the name that NumPy gives it."""
    if not decode and "attributes" not in options and os.path.exists(name):
        raise ArgumentError(
            f"{name} would be replaced whole, and lose the attributes that say what its stored numbers mean. "
            "Pass them as attributes, or save decoded values."
        )
    new = described(name, x, refused, options)
    return new if isinstance(new, Group) else Group({"arr_0": new}, {})


def inferred_names(own: str, shape: Shape, lengths: Mapping[str, int], alike: set[Names]) -> Names:
    """Name a new array's axes, from the group's `lengths` and the names of arrays that are `alike` in shape."""
    if shape == (lengths.get(own),):  # a coordinate
        return (own,)
    if len(alike) == 1:
        return alike.pop()
    names = []
    for axis, extent in enumerate(shape):
        fitting, fresh = [name for name, length in lengths.items() if length == extent], f"{own}_dim_{axis}"
        while fresh in lengths:
            fresh += "_"
        names.append(fitting[0] if len(fitting) == shape.count(extent) == 1 else fresh)
    return tuple(names)


def name_dimensions(name: str, group: Group) -> dict[str, int]:
    """Name the axes of a group's own arrays, as xarray requires, and give the length for each name.

    A vector names the axes of its length in the other arrays, unless another vector has that length too.
    """
    arrays = {key: each for key, each in group.members.items() if isinstance(each, Member)}
    shapes, lengths = [each.value.shape for each in arrays.values()], dict[str, int]()

    def note(key: str) -> None:
        for axis, extent in zip(arrays[key].dimension_names or (), arrays[key].value.shape, strict=True):
            if lengths.setdefault(axis, extent) != extent:
                raise ShapeError(f"the dimension {axis!r} has length {extent} in {key}, and {lengths[axis]} in {name}")

    for key in sorted(arrays, key=lambda key: (arrays[key].dimension_names is None, len(arrays[key].value.shape))):
        if (member := arrays[key]).dimension_names is None:
            shape = member.value.shape
            is_coordinate = len(shape) == 1 == shapes.count(shape) and shape[0] not in lengths.values()
            alike = {x.dimension_names for x in arrays.values() if x.dimension_names and x.value.shape == shape}
            is_coordinate = is_coordinate and key not in lengths and any([shape[0] in x for x in shapes if len(x) > 1])
            member.dimension_names = (key,) if is_coordinate else inferred_names(key, shape, lengths, alike)
        note(key)
    return lengths

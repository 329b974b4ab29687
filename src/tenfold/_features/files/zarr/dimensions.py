"""Naming a member's axes. xarray opens a group only if every array has names, and each name has one length."""

from __future__ import annotations

import os

from tenfold._base.dtypes import Shape
from tenfold._base.errors import ShapeError
from tenfold._features.files.zarr import folders
from tenfold._features.files.zarr.folders import Document

KEY = "_ARRAY_DIMENSIONS"  # the attribute that holds the names in version 2


def names_in(array: Document) -> tuple[str, ...] | None:
    names = array.get("dimension_names") or array.get("attributes", {}).get(KEY)
    return None if names is None else tuple(names)


def _siblings(path: str) -> list[Document]:
    group, own = os.path.split(path)
    if not folders.is_group(folders.readable_document(group)):
        return []
    found = [folders.readable_document(os.path.join(group, name)) for name in folders.members(group) if name != own]
    return [each for each in found if each.get("node_type") == "array"]


def _inferred(own: str, shape: Shape, lengths: dict[str, int], alike: set[tuple[str, ...]]) -> tuple[str, ...]:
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


def names_for(name: str, old: Document, shape: Shape) -> tuple[str, ...] | None:
    """The names of a saved array's axes.

    They are the old array's if it had any. Otherwise an axis takes the name that its length leaves no doubt of, or a
    new one.
    """
    siblings = _siblings(path := os.path.realpath(name))
    named = [(names, tuple(each["shape"])) for each in siblings if (names := names_in(each)) is not None]
    lengths = {axis: extent for names, extents in named for axis, extent in zip(names, extents, strict=False)}
    if (kept := names_in(old)) is None or len(kept) != len(shape):
        alike = {names for names, extents in named if extents == shape}
        return _inferred(os.path.basename(path), shape, lengths, alike) if named or kept is not None else None
    is_dataset = all([names_in(each) is not None or not each["shape"] for each in siblings])
    for axis, extent, before in zip(kept, shape, old.get("shape", ()), strict=False):
        if is_dataset and axis is not None and extent != before == lengths.get(axis):
            raise ShapeError(
                f"{name} cannot take the shape {shape}, since its dimension {axis!r} has length {before} in the rest "
                "of the group, which xarray could then not open. Save it under a new name, or in another group."
            )
    return kept

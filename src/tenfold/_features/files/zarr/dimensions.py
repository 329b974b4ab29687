"""Naming a member's axes. xarray opens a group only if every array has names, and each name has one length."""

from __future__ import annotations

import os

from tenfold._base.dtypes import Shape
from tenfold._base.errors import ShapeError
from tenfold._features.files.members import Names, inferred_names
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


def names_for(name: str, old: Document, shape: Shape, given: Names | None) -> Names | None:
    """The names of a saved array's axes.

    They are the `given` ones, or the old array's if it had any. Otherwise an axis takes the name that its length leaves
    no doubt of, or a new one.
    """
    siblings = _siblings(path := os.path.realpath(name))
    named = [(names, tuple(each["shape"])) for each in siblings if (names := names_in(each)) is not None]
    lengths = {axis: extent for names, extents in named for axis, extent in zip(names, extents, strict=False)}
    if (kept := given or names_in(old)) is None or len(kept) != len(shape):
        alike = {names for names, extents in named if extents == shape}
        return inferred_names(os.path.basename(path), shape, lengths, alike) if named or kept is not None else None
    is_dataset = all([names_in(each) is not None or not each["shape"] for each in siblings])
    for axis, extent, before in zip(
        kept, shape, map(lengths.get, kept) if given else old.get("shape", ()), strict=False
    ):
        if is_dataset and axis in lengths and extent != before == lengths[axis]:
            raise ShapeError(
                f"{name} cannot take the shape {shape}, since its dimension {axis!r} has length {before} in the rest "
                "of the group, which xarray could then not open. Save it under a new name, or in another group."
            )
    return kept

"""What lies in a Zarr folder: its metadata, its members or chunks, and files that are none of Zarr's."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

from tenfold._base.errors import FileError
from tenfold._features.files.drafts import finish_renames, is_temporary, require_writable, sync
from tenfold._structure import saved

Document: TypeAlias = dict[str, Any]

METADATA = ("zarr.json", ".zarray", ".zgroup")
_OWN = (*METADATA, ".zattrs", ".zmetadata")


def metadata_file(folder: str) -> str | None:
    """The name of the file that makes a folder a Zarr array or group, if it has one."""
    return next((each for each in METADATA if os.path.isfile(os.path.join(folder, each))), None)


def read_json(path: str) -> Document:
    with open(path, "rb") as file:
        return dict(json.load(file))


def document(folder: str) -> Document:
    """A folder's metadata, with `node_type` and `attributes` in both versions. It is empty if the folder has none."""
    if (file := metadata_file(folder)) is None:
        return {}
    found = read_json(os.path.join(folder, file))
    if file != "zarr.json":
        attributes = read_json(path) if os.path.isfile(path := os.path.join(folder, ".zattrs")) else {}
        found |= {"node_type": "array" if file == ".zarray" else "group", "attributes": attributes}
    return found | {"attributes": found.get("attributes") or {}}


def is_group(found: Document) -> bool:
    return found.get("node_type") == "group"


def is_tiled(found: Document) -> bool:
    return is_group(found) and saved.KEY in found["attributes"]


def members(group: str) -> list[str]:
    """The names of a group's members. A group does not see a member of the other version of Zarr."""
    finish_renames(group)
    is_new = metadata_file(group) == "zarr.json"
    files = {name: metadata_file(os.path.join(group, name)) for name in os.listdir(group) if not is_temporary(name)}
    return sorted([name for name, file in files.items() if file and (file == "zarr.json") is is_new])


def _is_chunk(array: Document, key: str) -> bool:
    if not re.fullmatch(r"(c|\d+)([./]\d+)*", key):
        return False
    try:
        if array["zarr_format"] == 2:
            edges, start, separator = array["chunks"], [], array.get("dimension_separator") or "."
        else:
            edges, coding = array["chunk_grid"]["configuration"]["chunk_shape"], array["chunk_key_encoding"]
            start = ["c"] * (coding["name"] == "default")
            separator = coding.get("configuration", {}).get("separator", "/" if start else ".")
        coords, shape = [int(each) for each in re.findall(r"\d+", key)], array["shape"]
        if not shape:
            return key == ("c" if start else "0")
        is_inside = len(coords) == len(shape) and all([x * edge < n for x, edge, n in zip(coords, edges, shape)])  # noqa: B905
        return is_inside and key == separator.join([*start, *map(str, coords)])
    except (KeyError, TypeError):  # with damaged metadata, the name is all that there is to go by
        return not is_group(array)


def readable_document(folder: str) -> Document:
    """Like `document`, but empty if the metadata is damaged, so that a damaged array can still be saved over."""
    try:
        return document(folder)
    except (ValueError, TypeError):
        return {}


def other_files(folder: str) -> list[str]:
    """Relative paths of the files that are no part of an array or a group. It raises if a part is read-only."""
    found = readable_document(folder)
    own = members(folder) if is_group(found) and not is_tiled(found) else []

    def among(inner: str) -> Iterator[str]:
        require_writable(os.path.join(folder, inner))
        for entry in list(os.scandir(os.path.join(folder, inner))):
            key = inner + entry.name
            if is_temporary(entry.name) or re.search(r"\.[0-9a-f]{32}\.partial$", key):  # what killed writers left
                continue
            if key in own or (entry.is_dir() and is_tiled(found) and re.fullmatch(r"tiles|keys|bounds_\d+", key)):
                yield from [f"{key}/{each}" for each in other_files(entry.path)]
            elif entry.is_dir() and not is_group(found) and re.fullmatch(r"(c|\d+)(/\d+)*", key):
                yield from among(f"{key}/")
            elif entry.is_file() and (key in _OWN or _is_chunk(found, key)):
                require_writable(entry.path)
            else:
                yield key

    return list(among(""))


def keep_other_files(folder: str, draft: str) -> None:
    """Link a folder's other files into the draft, so that they are at their paths both before and after the swap."""
    link = partial(os.link, follow_symlinks=False)
    for key in other_files(folder):
        old, new = os.path.join(folder, key), os.path.join(draft, key)
        try:
            os.makedirs(os.path.dirname(new), exist_ok=True)
            if os.path.isdir(old) and not os.path.islink(old):
                shutil.copytree(old, new, symlinks=True, copy_function=link, dirs_exist_ok=True)
            else:
                link(old, new)
        except OSError as error:
            why = f"It holds {key}, which is no part of the array and cannot be kept. Move that away first"
            raise FileError(error.errno or errno.EPERM, why, folder) from error
        for inner, _, _ in () if os.path.islink(new) else os.walk(new):
            sync(inner)
        while new != draft:
            sync(new := os.path.dirname(new))

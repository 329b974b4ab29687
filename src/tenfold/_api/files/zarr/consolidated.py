"""Keeping the consolidated metadata of the groups above an array true.

A reader that trusts it would decode new chunks by the old description, and it cannot change in one step with them. So
it is withdrawn while they differ, and readers go to the array's own. A marker tells the next save that it is owed.
Zarr's own function is not used, since it does not wait for the disk, and a power cut could empty a group's metadata.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator

from tenfold._api.files.replacing import replacing, require_writable, sync
from tenfold._api.files.zarr import folders
from tenfold._api.files.zarr.folders import Document

_MARKER, _FIELD = ".unconsolidated", "consolidated_metadata"


def _text(found: object) -> str:
    """For comparing too, since NaN does not equal itself."""
    return json.dumps(found, indent=2)


def _write(path: str, found: Document) -> None:
    with replacing(path) as draft, open(draft, "x") as file:
        file.write(_text(found))


def _hierarchy(folder: str) -> dict[str, Document]:
    """It and all below it, by their paths from it. Zarr expects each level before the next."""
    keys, found = [""], {}
    for key in keys:
        found[key] = folders.document(path := os.path.join(folder, key))
        keys += [f"{key}/{name}".lstrip("/") for name in folders.members(path)] if folders.is_group(found[key]) else []
    return found


def _inline(members: dict[str, Document]) -> Document:
    return {_FIELD: {"kind": "inline", "must_understand": False, "metadata": members}}


def _file(group: str) -> str:
    return os.path.join(group, "zarr.json" if folders.witness(group) == "zarr.json" else ".zmetadata")


def _renewed(group: str) -> Document:
    found = _hierarchy(group)
    if found[""]["zarr_format"] == 3:
        own = found.pop("")
        return own | _inline({key: x | _inline({}) if folders.is_group(x) else x for key, x in found.items()})
    files: Document = {}
    for key, each in found.items():
        start, kind = key and f"{key}/", each.pop("node_type")
        files |= {f"{start}.zattrs": each.pop("attributes"), f"{start}.z{kind}": each}
    return {"metadata": files, "zarr_consolidated_format": 1}


def _is_consolidated(group: str) -> bool:
    file = _file(group)
    return bool(folders.read_json(file).get(_FIELD)) if file.endswith("zarr.json") else os.path.exists(file)


def _groups_above(paths: list[str]) -> list[str]:
    """Those that have consolidated metadata, or are owed it."""
    found = []
    for path in paths:
        while path != (path := os.path.dirname(path)) and folders.is_group(folders.document(path)):
            if _is_consolidated(path) or os.path.exists(os.path.join(path, _MARKER)):
                found.append(os.path.realpath(path))
    return list(dict.fromkeys(found))


def _withdraw(group: str) -> None:
    with open(os.path.join(group, _MARKER), "w"):
        sync(group)
    if (file := _file(group)).endswith("zarr.json"):
        _write(file, {key: value for key, value in folders.read_json(file).items() if key != _FIELD})
    elif os.path.exists(file):
        os.remove(file)
        sync(group)


def _renew(group: str) -> None:
    # Looking again after writing finds what another process saved into the group meanwhile.
    file = _file(group)
    while _text(wanted := _renewed(group)) != _text(os.path.exists(file) and folders.read_json(file)):
        _write(file, wanted)
    with contextlib.suppress(FileNotFoundError):
        os.remove(os.path.join(group, _MARKER))


@contextlib.contextmanager
def kept_true(name: str, draft: str, path: str) -> Iterator[None]:
    """The block puts the draft at the path. If the name is a link to it, both may be in groups."""
    groups = _groups_above(paths := [path, os.path.abspath(name)])
    for group in groups:  # what would stop the renewal must stop the save
        require_writable(group)
        require_writable(_file(group))
        _renewed(group)
    try:
        if groups and folders.witness(path) and _text(_hierarchy(path)) != _text(_hierarchy(draft)):
            for group in groups:
                _withdraw(group)
        yield
    finally:
        for group in dict.fromkeys([*groups, *_groups_above(paths)]):
            _renew(group)

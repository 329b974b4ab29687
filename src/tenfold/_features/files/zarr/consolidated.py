"""Keeping the consolidated metadata of the groups above an array true.

Consolidated metadata cannot change in one step with an array, and a reader that trusts it would decode new chunks by
the old description. So it is withdrawn while the two differ, and readers use the array's own metadata. A marker file
tells the next save to restore it, should this one be killed.

Zarr's own function is not used, since it does not wait for the disk, and a power cut could empty a group's metadata.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tenfold._features.files.drafts import replacing, require_writable, sync
from tenfold._features.files.zarr import folders
from tenfold._features.files.zarr.folders import Document

_MARKER, _FIELD = ".unconsolidated", "consolidated_metadata"


def _is_same(first: Document, second: Document) -> bool:
    """Compare two documents as text, since NaN does not equal itself."""
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


def _write(path: str, found: Document) -> None:
    with replacing(path) as draft, open(draft, "x") as file:
        json.dump(found, file, indent=2)


def _inline(entries: Document) -> Document:
    return {_FIELD: {"kind": "inline", "must_understand": False, "metadata": entries}}


def _entries(folder: str, key: str) -> Document:
    """The entries for a folder and all below it, if it has this key in a group. Zarr expects them level by level."""
    waiting, entries = [(folder, key)], dict[str, Any]()
    for path, own in waiting:
        found, start = folders.document(path), own and f"{own}/"
        if is_group := folders.is_group(found):
            waiting += [(os.path.join(path, name), start + name) for name in folders.members(path)]
        if found["zarr_format"] == 3:
            entries[own] = found | _inline({}) if is_group else found
        else:
            entries[f"{start}.zattrs"] = found.pop("attributes")
            entries[f"{start}.z{found.pop('node_type')}"] = found
    return entries


def _file(group: str) -> str:
    """The file that holds a group's consolidated metadata."""
    return os.path.join(group, "zarr.json" if folders.metadata_file(group) == "zarr.json" else ".zmetadata")


def _present(group: str) -> Document:
    try:
        return folders.read_json(_file(group))
    except FileNotFoundError:
        return {}


def _renewed(group: str) -> Document:
    """What that file should hold, given the group's present members."""
    entries = _entries(group, "")
    return entries.pop("") | _inline(entries) if "" in entries else {"metadata": entries, "zarr_consolidated_format": 1}


def _listed(group: str) -> Document | None:
    """The entries in a group's consolidated metadata, or None if it has none."""
    found = _present(group)
    return (found.get(_FIELD) or found).get("metadata")


def _groups_above(paths: list[str]) -> dict[str, str]:
    """The groups above these paths that have consolidated metadata or a marker, each with the path's key in it."""
    found = {}
    for path in paths:
        group = path
        while group != (group := os.path.dirname(group)) and folders.is_group(folders.document(group)):
            if _listed(group) is not None or os.path.exists(os.path.join(group, _MARKER)):
                found[os.path.realpath(group)] = os.path.relpath(path, group).replace(os.sep, "/")
    return found


def _withdraw(group: str) -> None:
    Path(group, _MARKER).write_bytes(b"")
    sync(group)
    if (file := _file(group)).endswith("zarr.json"):
        _write(file, {key: value for key, value in folders.read_json(file).items() if key != _FIELD})
    else:
        Path(file).unlink(missing_ok=True)
        sync(group)


def renew(group: str) -> None:
    """Write a group's consolidated metadata."""
    # Looking again after writing finds what another process saved into the group meanwhile.
    while not _is_same(wanted := _renewed(group), _present(group)):
        _write(_file(group), wanted)
    Path(group, _MARKER).unlink(missing_ok=True)


@contextlib.contextmanager
def kept_true(name: str, draft: str, path: str) -> Iterator[Callable[[], None]]:
    """Keep the metadata true while the block puts the draft at `path`, to which `name` may be a link.

    It yields a function that withdraws the consolidated metadata of all the groups above.
    """
    groups = _groups_above(paths := [path, os.path.abspath(name)])
    for group in groups:  # what would stop the renewal must stop the save
        require_writable(group)
        require_writable(_file(group))
        _renewed(group)

    def withdraw_all() -> None:
        for group in groups:
            _withdraw(group)

    try:
        for group, key in groups.items():
            listed = {own: entry for own, entry in (_listed(group) or {}).items() if f"{own}/".startswith(f"{key}/")}
            if listed and not _is_same(listed, _entries(draft, key)):
                _withdraw(group)
        yield withdraw_all
    finally:
        for group in groups | _groups_above(paths):
            renew(group)

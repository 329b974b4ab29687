"""HDF5 files, through h5py. Each read opens the file anew, so that none stays open and any process can read."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from tenfold._base import buffers, dtypes
from tenfold._base.dtypes import Array
from tenfold._base.errors import FormatError
from tenfold._features.files import contents, members, sliced
from tenfold._features.files.loaded import Loaded
from tenfold._features.files.members import Group
from tenfold._features.files.packing import checked_packing
from tenfold._graph.boxes import Box
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored

OPTIONS = ("chunks", "compressors", "dimension_names", "attributes")
_MALFORMED = (KeyError, RuntimeError, ValueError, TypeError)


def decoding_cost(dataset: Any) -> int:
    return sliced.DEFLATE_COST * bool(dataset.id.get_create_plist().get_nfilters())


def _other_files(dataset: Any) -> list[str]:
    """The files that hold a virtual or external dataset's elements. HDF5 would give zeros for a missing one."""
    folder = os.path.dirname(dataset.file.filename)
    virtual = [os.path.join(folder, x.file_name) for x in dataset.virtual_sources()] if dataset.is_virtual else []
    return sorted({*[x for x in virtual if os.path.basename(x) != "."], *[x[0] for x in dataset.external or ()]})


class LoadedDataset(Stored):
    reads_ahead = True

    def __init__(self, file: Loaded, dataset: Any, decode: bool) -> None:
        name, attributes = f"{dataset.name} in {file.name}", dataset.attrs
        self._packing = checked_packing(name, lambda: _texts(attributes), dataset.dtype) if decode else None
        super().__init__(name, dataset.shape, self._packing.dtype if self._packing else dataset.dtype)
        self.file, self._key, self._others = file, dataset.name, [*map(Loaded, _other_files(dataset))]
        self.chunks, self.decoding_cost = dataset.chunks, decoding_cost(dataset)

    def window(self, box: Box) -> Array:
        def read(path: str) -> Array:
            with sliced.one_at_a_time, h5py.File(path, "r", rdcc_nbytes=0) as file:
                if file.mode != "r":
                    raise FormatError(f"{self.file.name} is open for writing. Close it, and load it again.")
                return np.asarray(file[self._key][sliced.key_of(box)])

        found = self.file.read(read, *_MALFORMED)
        for other in self._others:
            other.read(str)
        return self._packing.decoded(found) if self._packing else found


def _texts(attributes: Any) -> dict[str, Any]:
    keys = [
        key for key in ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned") if key in attributes
    ]
    return {key: x.decode() if isinstance(x := attributes[key], bytes) else x for key in keys}


def _value(file: Loaded, dataset: Any, decode: bool) -> Node | Array:
    if dataset.shape is None:  # it has a type and no elements
        return np.empty(0, dataset.dtype)
    if dtypes.is_supported(dataset.dtype):
        return contents.node_of(LoadedDataset(file, dataset, decode))
    buffers.require(dataset.nbytes)
    if h5py.check_string_dtype(dataset.dtype) and dataset.dtype.kind == "O":
        return np.asarray(dataset.asstr("utf-8", "replace")[...], np.dtypes.StringDType())
    return np.asarray(dataset[...])


def load(name: str, decode: bool) -> dict[str, Any]:
    def found_in(group: Any, above: list[Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key in group:
            if isinstance(each := group.get(key), h5py.Dataset):
                if (path := each.file.filename) not in files:  # a link leads to another file
                    files[path] = Loaded(path, needs_name=True)
                found[key] = _value(files[path], each, decode)
            elif isinstance(each, h5py.Group) and each not in above:
                found[key] = found_in(each, [*above, each])
            elif each is None and isinstance(group.get(key, getlink=True), h5py.HardLink):
                group[key]  # it is damaged, and the error says how
        return found

    def read(path: str) -> dict[str, Any]:
        with sliced.one_at_a_time, h5py.File(path, "r") as root:
            files[root.filename] = file
            return found_in(root, [root])

    files: dict[str, Loaded] = {}
    return (file := Loaded(name, needs_name=True)).read(read, *_MALFORMED)


def _add(name: str, parent: Any, group: Group, nodes: list[Node], targets: list[Stored]) -> None:
    parent.attrs.update(group.attributes)
    for key, member in group.members.items():
        if isinstance(member, Group):
            _add(name, parent.create_group(key, track_order=True), member, nodes, targets)
            continue
        value, compression = member.value, None if member.compressors is ... else member.compressors
        layout = {"chunks": member.chunks, "compression": compression} if value.shape and value.size else {}
        if isinstance(value, Node):
            dataset = parent.create_dataset(key, value.shape, value.dtype, **layout)
            nodes.append(value)
            targets.append(sliced.Target(name, dataset, value.shape, value.dtype))
        elif value.dtype.kind == "T":
            dataset = parent.create_dataset(key, data=value.astype(object), dtype=h5py.string_dtype(), **layout)
        else:
            dtype = h5py.opaque_dtype(value.dtype) if value.dtype.kind in "Mm" else value.dtype
            dataset = parent.create_dataset(key, data=value.astype(dtype), **layout)
        dataset.attrs.update(member.attributes)
        for axis, label in zip(dataset.dims, member.dimension_names or (), strict=False):
            axis.label = label


def writer(name: str, x: Any, decode: bool, **options: Any) -> Callable[[str], None]:
    group = members.whole_file(name, x, ("bfloat16",), decode, options)
    create = functools.partial(h5py.File, mode="x", track_order=True)
    return lambda draft: sliced.write_group(name, draft, group, create, _add, "HDF5")

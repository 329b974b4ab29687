"""safetensors files."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy

from tenfold._base import buffers, dtypes
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import ArgumentError, DTypeError
from tenfold._features.files import contents
from tenfold._features.files.loaded import Loaded
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored

_DTYPES = {
    **{"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"},
    **{f"{name[0].upper()}{bits}": f"{name}{bits}" for name in ("int", "uint", "float") for bits in (8, 16, 32, 64)},
}


class _Member(Stored):
    def __init__(self, file: Loaded, key: str, shape: Shape, dtype: DType) -> None:
        super().__init__(f"{key!r} in {file.name}", shape, dtype)
        self.file, self.key = file, key

    @property
    def is_shared(self) -> bool:
        return self.file.is_shared

    def window(self, box: Box) -> Array:
        filled = tuple(map(boxes.filled, box))

        def read(path: str) -> Any:
            # The library maps the file, so it is closed again to release the pages.
            with safetensors.safe_open(path, "numpy") as opened:
                return opened.get_slice(self.key)[boxes.key_of(filled)[:-1]] if box else opened.get_tensor(self.key)

        return np.asarray(self.file.read(read, safetensors.SafetensorError)[boxes.key_of(boxes.within(box, filled))])


def load(name: str, decode: bool) -> dict[str, Node]:
    def read(path: str) -> dict[str, Node]:
        found = {}
        with safetensors.safe_open(path, "numpy") as opened:
            for key in opened.offset_keys():
                part = opened.get_slice(key)
                if part.get_dtype() not in _DTYPES:
                    raise DTypeError(f"{key!r} in {name} holds {part.get_dtype()}, which tensors do not")
                member = _Member(file, key, tuple(part.get_shape()), dtypes.supported(_DTYPES[part.get_dtype()]))
                found[key] = contents.node_of(member)
        return found

    return (file := Loaded(name)).read(read, safetensors.SafetensorError)


def writer(name: str, x: Any, decode: bool) -> Callable[[str], None]:
    members = contents.nodes_to_save(name, x, ("complex128",))
    if "__metadata__" in members:
        raise ArgumentError(f"{name} cannot hold a tensor named __metadata__, which the format keeps for itself")

    def write(draft: str) -> None:
        metadata = None  # the old file's, since loaders of models look for "format" there
        with contextlib.suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(name, "numpy") as opened:
            metadata = opened.metadata()
        contents.require_space(name, draft, sum([node.nbytes for node in members.values()]))
        buffers.require(sum([node.nbytes for node in members.values() if node.data is None]))
        with open(draft, "xb") as file:  # to learn the usual mode, since the library's file is private
            mode = os.fstat(file.fileno()).st_mode
        try:
            # The library ignores strides, so each array must be row-major.
            arrays = {key: contents.array_of(node) for key, node in members.items()}
            safetensors.numpy.save_file(arrays, draft, metadata)
        except safetensors.SafetensorError as error:
            number = int(found[1]) if (found := re.search(r"os error (\d+)", str(error))) else errno.EIO
            raise OSError(number, os.strerror(number) if found else str(error)) from error
        os.chmod(draft, mode)

    return write

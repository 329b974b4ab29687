"""`load` and `save`. Each format has a module, which is imported when a file of it is first met.

Such a module has `load(name, decode)`, which gives nodes, and `writer(name, x, decode)`, which checks `x` and gives a
function that writes the draft. It may also have `swapping`, a context manager around the draft's renaming.
"""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Mapping
from typing import Any

from tenfold._base.errors import DTypeError, FormatError, UnsupportedError, file_errors
from tenfold._features.files.drafts import finish_renames, replacing
from tenfold._features.files.loaded import renaming
from tenfold._graph.node import Node
from tenfold._tensor.devices import placed
from tenfold._tensor.tensor import Tensor, wrap_array

_FORMATS = {".npy": "npy", ".npz": "npz", ".safetensors": "safetensors", ".zarr": "zarr"}


def _is_for_zarr(name: str) -> bool:
    """Whether a path is a folder, or would be a new member of a Zarr group."""
    parent = os.path.dirname(os.path.abspath(name))
    return os.path.isdir(name) or any([os.path.isfile(os.path.join(parent, x)) for x in ("zarr.json", ".zgroup")])


def _format(name: str) -> Any:
    """The module for a path's format."""
    suffix = os.path.splitext(name.rstrip(os.sep))[1].lower()
    if (kind := _FORMATS.get(suffix, "zarr" if _is_for_zarr(name) else None)) is None:
        raise FormatError(f"{name} must end in one of {', '.join(_FORMATS)}, which tell its format")
    try:
        return importlib.import_module(f"{__name__}.{kind}")
    except ImportError as error:
        raise UnsupportedError(f'{name} needs an extra ({error}). Run: pip install "tenfold[{kind}]"') from None


def _name_of(path: Any) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise DTypeError(f"the first argument must be a path, not a {type(path).__name__}")
    return os.fsdecode(path)


def load(path: str | os.PathLike[str], /, *, device: Any = None, decode: bool = True) -> Any:
    """A tensor from `.npy` or a Zarr array, or a dict of them from `.npz`, `.safetensors` or a Zarr group.

    Only headers are read now. Writing to a tensor leaves its file alone. A Zarr array's packed and missing values are
    decoded as xarray does it, and `decode=False` gives the stored numbers.
    """
    with file_errors(name := _name_of(path)), renaming:
        if not os.path.exists(name):
            finish_renames(os.path.dirname(os.path.realpath(name)))
        os.stat(name)
    nodes = _format(name).load(name, decode)

    def tensors(found: Node | Mapping[str, Any]) -> Any:
        if isinstance(found, Node):
            return wrap_array(placed(found, device))
        return {key: tensors(value) for key, value in found.items()}

    return tensors(nodes)


def save(path: str | os.PathLike[str], x: Tensor | Mapping[str, Any] | Any, /, *, decode: bool = True) -> None:
    """Compute a tensor into `.npy` or `.zarr`, a shard at a time, or a mapping of them into `.npz` or `.safetensors`.

    What was at the path stays whole until the new file is on the disk, and tensors loaded from it keep their values.
    `load` with the same `decode` gives `x` back: with `decode=False`, a packed Zarr array takes `x` as stored numbers.
    """
    write = (kind := _format(name := _name_of(path))).writer(name, x, decode)
    with replacing(name, functools.partial(kind.swapping, name) if hasattr(kind, "swapping") else None) as draft:
        write(draft)

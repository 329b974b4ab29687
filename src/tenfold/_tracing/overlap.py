"""Which arrays may share memory."""

from __future__ import annotations

import mmap
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tenfold._tensor.tensor import Tensor

_EFFORT = 1000  # enough for NumPy to tell rows, columns and channels apart


def _root(array: Any) -> Any:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array.obj if type(array) is memoryview else array


def do_overlap(a: Any, b: Any) -> bool:
    if type(a) is Tensor or type(b) is Tensor:
        return a is b or (type(a) is type(b) and a._node is b._node is None and a._cell.root is b._cell.root)
    if np.may_share_memory(a, b, _EFFORT):  # type: ignore[arg-type]
        return True
    first, second = _root(a), _root(b)  # two maps of one file have different addresses
    return first is not second and isinstance(first, mmap.mmap) and isinstance(second, mmap.mmap)


def is_private(array: Any) -> bool:
    """Whether no other thread or process can be writing to an array."""
    root = _root(array)
    others = [each for each in threading.enumerate() if not each.name.startswith("tenfold-")]
    return type(root) is np.ndarray and root.flags.owndata and len(others) == 1


def overlapping_pairs(arrays: Sequence[Any], written: Iterable[int]) -> set[frozenset[int]]:
    """The pairs of positions whose arrays may overlap, where at least one position is among the `written`."""
    owners = [0 if type(x) is not np.ndarray else id(x) if x.base is None else _owner(x.base) for x in arrays]
    if len(set(owners)) == len(owners) and 0 not in owners:
        return set()
    return {
        frozenset((at, other))
        for at in written
        for other, owner in enumerate(owners)
        if other != at
        and (owner == owners[at] or not owner or not owners[at])
        and do_overlap(arrays[at], arrays[other])
    }


def _owner(base: Any) -> int:
    """The id of the ndarray that owns a view's memory, or 0 if that is not known."""
    return id(base) if type(base) is np.ndarray and base.base is None else 0

"""What tells one kind of call from another: the classes of its arguments, and their sizes, roughly."""

from __future__ import annotations

import itertools
from types import GetSetDescriptorType
from typing import Any

import numpy as np

from tenfold._compiler import HEAP_TYPE, rounded

# The fewest elements in a large array. Below this, regions are quicker, as they run no Python between their kernels.
LARGE = 8000
MEDIUM = 64  # the fewest from which broadcasting is likely to make a large array
_MOST_ITEMS, _DEEPEST = 8, 3  # how many items of a container, and levels of nesting, a signature describes
_MOST_SEARCHED = 256  # the most items that are searched for tensors, or attributes for arrays


def signature(value: Any, depth: int = 0) -> Any:
    """What a route depends on in one argument. Sizes are rounded, so that a new one seldom needs a new route."""
    cls = type(value)
    if cls is int or (issubclass(cls, np.generic) and value.dtype.kind in "iu"):
        return rounded(int(value))
    if issubclass(cls, np.ndarray):
        return (id(cls), *map(rounded, _shape(value)))
    if not issubclass(cls, tuple | list | dict):
        if depth or not cls.__dictoffset__ or not cls.__flags__ & HEAP_TYPE or issubclass(cls, type):
            return id(cls)  # a class need not be hashable
        return id(cls), rounded(max([x.size for x in _attributes(value) if type(x) is np.ndarray], default=0))
    items = _items(value)
    seen = [signature(item, depth + 1) for item in items[:_MOST_ITEMS]] if depth < _DEEPEST else []
    return (id(cls), rounded(_builtin(cls).__len__(value)), frozenset(map(id, map(type, items))), *seen)


# A subclass's own methods are never called, since the function itself might not call them.
_shape = vars(np.ndarray)["shape"].__get__


def _builtin(cls: type) -> Any:
    return dict if issubclass(cls, dict) else list if issubclass(cls, list) else tuple


def _items(value: Any, most: int = _MOST_SEARCHED) -> list[Any]:
    builtin = _builtin(type(value))
    return [*itertools.islice(dict.values(value) if builtin is dict else builtin.__iter__(value), most)]


def _attributes(value: Any) -> list[Any]:
    found = next((vars(cls)["__dict__"] for cls in type(value).__mro__ if "__dict__" in vars(cls)), None)
    own = found.__get__(value) if type(found) is GetSetDescriptorType else {}
    return list(own.values()) if len(own) <= _MOST_SEARCHED else []


def holds_array(value: Any, least: int, depth: int = 3) -> bool:
    """Whether a value is an array of at least this size, or has one among its first items or its attributes."""
    cls = type(value)
    if cls is np.ndarray:
        return bool(value.size >= least)
    if not depth or issubclass(cls, type):
        return False
    if issubclass(cls, tuple | list | dict):
        return any(holds_array(each, least, depth - 1) for each in _items(value, _MOST_ITEMS * depth))
    return bool(cls.__flags__ & HEAP_TYPE) and any(holds_array(x, least, depth - 1) for x in _attributes(value))

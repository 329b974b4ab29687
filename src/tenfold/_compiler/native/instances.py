"""Where CPython keeps an instance's attributes, so that native code can read them without a look-up.

The instances of a class share one table of names, which only grows, and each has an array of values in that order. An
attribute's *place* is its position there, counted from 1, or minus its offset if it is in `__slots__`. 0 is no place.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from types import MemberDescriptorType
from typing import Any

from tenfold._compiler.native.layout import PYTHON, peek

# From 3.13, the array follows the object. Before that, a word in front of the object points to it, and in 3.12 that
# word may be the dict instead.
ARE_INLINE, IS_TAGGED = int(sys.version_info >= (3, 13)), int(sys.version_info[:2] == (3, 12))
_SHARING_FLAG = 1 << 2 if ARE_INLINE else 1 << 4


class _Sample:
    def __init__(self) -> None:
        self.first, self.second = [0], [1]


def _offset_of_names() -> int:
    """Where a class points to its table of names, which differs between versions."""
    sample = _Sample()
    names = peek(id(vars(sample)) + PYTHON["dict_keys"])
    return next((at for at in range(0, type.__basicsize__, 8) if peek(id(_Sample) + at) == names), 0)


NAMES = _offset_of_names()


def _names_in(table: int) -> list[int]:
    """The address of each name in a table."""
    entries = table + 32 + (1 << ctypes.c_uint8.from_address(table + 9).value)
    return [peek(entries + 16 * at) for at in range(peek(table + PYTHON["key_count"]))]


def _offset_of_slot(member: Any) -> int:
    return peek(peek(id(member) + 40) + 16)


@functools.cache
def _are_as_expected() -> bool:
    sample, slotted = _Sample(), type("Slotted", (), {"__slots__": ("first", "second")})
    if not NAMES or peek((table := peek(id(_Sample) + NAMES)) + PYTHON["key_count"]) != 2:
        return False
    if _names_in(table) != [*map(id, vars(_Sample()))] or _offset_of_slot(vars(slotted)["second"]) != 24:
        return False
    values = id(sample) + 24 if ARE_INLINE else peek(id(sample) - 24) + 1 if IS_TAGGED else peek(id(sample) - 32)
    is_found = peek(values + 8) == id(sample.second) and (not ARE_INLINE or peek(values - 8) >> 24 & 255 == 1)
    names = vars(sample)
    values = peek(id(names) + PYTHON["dict_values"]) + 8 * ARE_INLINE
    return is_found and peek(id(sample) - 24) == id(names) and peek(values + 8) == id(sample.second)


def shared_names(cls: type) -> list[str] | None:
    """The names that instances of the class have had so far, or None if they share no table."""
    is_sharing = cls.__flags__ & _SHARING_FLAG and not (ARE_INLINE and cls.__basicsize__ != 16)
    if not is_sharing or not _are_as_expected() or not (table := peek(id(cls) + NAMES)):
        return None
    return [ctypes.cast(address, ctypes.py_object).value for address in _names_in(table)]


def place_of(cls: type, name: str, member: Any) -> int:
    """`member` is what the class has under that name."""
    if type(member) is MemberDescriptorType:
        return -_offset_of_slot(member) if _are_as_expected() and member.__objclass__ in cls.__mro__ else 0
    names = [] if hasattr(type(member), "__set__") else shared_names(cls) or []  # a data descriptor hides the dict
    return names.index(name) + 1 if name in names else 0

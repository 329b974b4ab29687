"""The compiler behind `fuse`. User code runs on real NumPy objects, and its hot regions become native functions.

A region is a loop or a whole function. Native code leaves a region by an exit, just before a statement that it cannot
finish, and Python carries on from there. So errors, warnings and rare cases are always NumPy's own.
"""

import weakref
from collections.abc import Callable
from typing import Any

# Functions that `fuse` has returned, and whose `__wrapped__` the compiler may inline in their place.
FUSED: weakref.WeakSet[Any] = weakref.WeakSet()
# What fused code calls instead of a callable, keyed by that callable's `id`. Code that has called a substitute always
# keeps its hooks, since as it was written it would call the original.
SUBSTITUTES: dict[int, Callable[..., Any]] = {}
HEAP_TYPE = 1 << 9  # the bit of a type's `__flags__` that every class made by a `class` statement has


def rounded(size: int) -> int:
    """A size rounded to midway between two powers of two, so that similar sizes can share an estimate."""
    return size if -8 <= size <= 8 else 3 << (min(size.bit_length(), 62) - 2)

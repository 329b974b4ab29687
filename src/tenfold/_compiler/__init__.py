"""The compiler behind `fuse`. User code runs on real NumPy objects, and its hot regions become native functions.

A region is a loop or a whole function. Native code leaves a region by an exit, just before a statement that it cannot
finish, and Python carries on from there. So errors, warnings and rare cases are always NumPy's own.
"""

import weakref
from collections.abc import Callable
from typing import Any

# Functions that `fuse` has returned, and whose `__wrapped__` the compiler may inline in their place.
FUSED: weakref.WeakSet[Any] = weakref.WeakSet()
# By the `id` of a callable, what fused code calls in its place. Code that has done so never runs as it was written.
SUBSTITUTES: dict[int, Callable[..., Any]] = {}


def rounded(size: int) -> int:
    """The middle of the octave that holds a size. Estimates see only that, so they can be shared."""
    return size if -8 <= size <= 8 else 3 << (min(size.bit_length(), 62) - 2)

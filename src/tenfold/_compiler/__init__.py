"""The compiler behind `fuse`. User code runs on real NumPy objects, and its hot regions become native functions.

A region is a loop or a whole function. Native code leaves a region by an exit, just before a statement that it cannot
finish, and Python carries on from there. So errors, warnings and rare cases are always NumPy's own.
"""

import atexit
import sys
import weakref
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeVar

Cache = TypeVar("Cache")

# Functions that `fuse` has returned, and whose `__wrapped__` the compiler may inline in their place.
FUSED: weakref.WeakSet[Any] = weakref.WeakSet()
# What fused code calls instead of a callable, keyed by that callable's `id`. Code that has called a substitute always
# keeps its hooks, since as it was written it would call the original.
SUBSTITUTES: dict[int, Callable[..., Any]] = {}
HEAP_TYPE = 1 << 9  # the bit of a type's `__flags__` that every class made by a `class` statement has
_NODES_READ_ON_A_CHANCE = 6000  # about 0.15 s
_STACK_READERS = {"_getframe", "currentframe", "print_stack", "format_stack", "extract_stack", "walk_stack"}
INLINED = "_tenfold_inlined"  # among the names of a callout's code, once for each inlined call that it is inside
PIECE = "_tenfold_piece"  # among the names of the code of every callout that has a piece
TRAMPOLINE = "_tenfold_trampoline"  # the last of a trampoline's names. Its last constant is the function's own code.


class Program:
    """What is known of the whole program."""

    is_automatic = False  # whether code that is not fused is compiled too, as under `tenfold run`
    nodes_read = 0  # of the trees that have been searched for traces
    checker: Any = None  # under `tenfold run --check`, the `Checker` that each run of compiled code goes through

    @classmethod
    def has_allowance(cls) -> bool:
        """Whether functions are still read on the mere chance that they matter, which a script can afford.

        It is a count and not a time, since it can decide whether an inexact trace is used.
        """
        return cls.nodes_read < _NODES_READ_ON_A_CHANCE


def is_unasked() -> bool:
    """Whether the running code is compiled without `fuse`, and so must not get the substitutes or skip a `fuse`."""
    frame: FrameType | None = sys._getframe(1) if Program.is_automatic else None
    while frame is not None and frame.f_code.co_qualname != "_fuse_function.<locals>.fused":
        frame = frame.f_back
    return Program.is_automatic and frame is None


def emptied_at_exit(cache: Cache) -> Cache:
    """Have a dict or a cached function emptied at exit. Any that can lead to the user's globals needs this.

    Otherwise those globals would outlive their module, and a file that one of them holds would never be flushed.
    """
    atexit.register(cache.clear if isinstance(cache, dict) else cache.cache_clear)  # type: ignore[attr-defined]
    return cache


def has_tracer() -> bool:
    """Whether a debugger or a coverage tool is following the lines that run."""
    if sys.version_info >= (3, 12) and any(map(sys.monitoring.get_tool, (0, 1))):  # their reserved numbers
        return True
    return sys.gettrace() is not None


def looks_at_the_stack(code: CodeType) -> bool:
    """Whether code may look at its callers' frames, so that nothing of ours may come between it and its caller."""
    return not _STACK_READERS.isdisjoint(code.co_names) or {"inspect", "stack"}.issubset(code.co_names)


def written_code(function: FunctionType) -> CodeType:
    """A function's code as it was written, even if a trampoline has taken its place."""
    code = function.__code__
    return code.co_consts[-1] if code.co_names[-1:] == (TRAMPOLINE,) else code


def as_written(function: FunctionType) -> FunctionType:
    """A copy of a function, without its trampoline if it has one."""
    parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
    copy = FunctionType(written_code(function), *parts)
    copy.__kwdefaults__, copy.__module__ = function.__kwdefaults__, function.__module__
    copy.__qualname__ = function.__qualname__
    return copy


def rounded(size: int) -> int:
    """A size rounded to midway between two powers of two, so that similar sizes can share an estimate."""
    return size if -8 <= size <= 8 else 3 << (min(size.bit_length(), 62) - 2)

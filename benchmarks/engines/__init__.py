"""The engines under test. Each has a module here that defines `ENGINE`, imported only in that engine's process."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.workloads.core import Function

NAMES = ("numpy", "tenfold", "jax", "torch", "numexpr", "numba", "fast_numba")
APART = ("fast_numba",)  # these do other arithmetic, so they are shown but do not count as peers


@dataclass(frozen=True)
class Engine:
    # From a formula to a function that returns only when its work is finished, or None if there is no spelling of it.
    compile: Callable[[Function], Function | None]
    # From an ndarray to what that function takes. It is not timed.
    place: Callable[[np.ndarray], Any] = np.asarray
    # From an ndarray to an array whose operators run one by one, for engines that have such a type.
    array: Callable[[np.ndarray], Any] | None = None
    # Gives an object with `plans` and `compilations`, or None.
    profile: Callable[[], AbstractContextManager[Any]] = contextlib.nullcontext
    # Has the first call compile, for an engine that might put that off.
    forced: Callable[[], AbstractContextManager[Any]] = contextlib.nullcontext


class Namespace:
    """A module's functions, with some added or replaced."""

    def __init__(self, module: Any, **changes: Function) -> None:
        vars(self).update(vars(module), **changes)

    def bind(self, formula: Function) -> Function:
        return functools.partial(formula, self)


def package(name: str) -> str:
    return name.removeprefix("fast_")


def installed() -> list[str]:
    return [name for name in NAMES if importlib.util.find_spec(package(name))]


def load(name: str) -> Engine:
    return importlib.import_module(f"{__name__}.with_{name}").ENGINE

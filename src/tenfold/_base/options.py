"""Settings: process-wide defaults, and overrides scoped to a thread or task."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from tenfold._base import devices, machine, mkl, plugins
from tenfold._base.errors import ArgumentError

MAX_THREADS = 1024

_defaults: dict[str, Any] = {
    "threads": None,
    "backend": None,
    "compile": "auto",
    "device": "cpu",
    "matmul": "tenfold",
    "reduction": None,
}
_overrides: ContextVar[Mapping[str, Any]] = ContextVar("tenfold options", default={})  # noqa: B039
_current_overrides = _overrides.get


class ReductionStrategy:
    """The base of the strategies in `tenfold.prims`."""


def setting(name: str) -> Any:
    overrides = _current_overrides()
    return overrides[name] if name in overrides else _defaults[name]


def allows_numpy() -> bool:
    """Whether a tiny graph may simply run on NumPy. It is one call since it is asked so often."""
    settings = {**_defaults, **overrides} if (overrides := _current_overrides()) else _defaults
    return settings["compile"] != "always" and settings["backend"] is None


def all_settings() -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Something that is quick to compare, and differs if any setting does."""
    return _current_overrides(), _defaults


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    for name, value in settings.items():
        if name not in _defaults:
            raise TypeError(f"unknown option {name!r}. The options are {', '.join(_defaults)}.")
        if name == "compile" and value not in ("auto", "always", "never"):
            raise ArgumentError(f'compile must be "auto", "always" or "never", not {value!r}')
        if name == "device":
            devices.resolve(value)
        if name == "matmul" and value not in ("tenfold", "numpy", "mkl"):
            raise ArgumentError(f'matmul must be "tenfold", "numpy" or "mkl", not {value!r}')
        if name == "matmul" and value == "mkl":
            mkl.library()
        if name == "backend" and value is not None:
            plugins.resolve(value)
        if name == "reduction" and value is not None and not isinstance(value, ReductionStrategy):
            raise ArgumentError(f"reduction must be None or a strategy from tenfold.prims, not {value!r}")
        counts = isinstance(value, numbers.Integral) and not isinstance(value, bool) and 1 <= int(value) <= MAX_THREADS
        if name == "threads" and value is not None and not counts:
            raise ArgumentError(f"threads must be None or a whole number from 1 to {MAX_THREADS}, not {value!r}")
    return settings


@contextlib.contextmanager
def options(**settings: Any) -> Iterator[None]:
    """Override settings in this thread or task.

    `threads`, `compile` and `backend` apply to what is evaluated in the block, and the others to what is recorded.
    """
    token = _overrides.set({**_overrides.get(), **_checked(settings)})
    try:
        yield
    finally:
        _overrides.reset(token)


def configure(**settings: Any) -> None:
    """Set the defaults of the settings that `options` takes."""
    global _defaults
    _defaults = {**_defaults, **_checked(settings)}


def thread_count() -> int:
    """The most threads that a kernel would use here."""
    return int(setting("threads") or machine.usable_cores())

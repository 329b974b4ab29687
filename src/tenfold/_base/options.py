"""Settings: process-wide defaults, and overrides scoped to a thread or task."""

from __future__ import annotations

import contextlib
import math
import numbers
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from tenfold._base import devices, machine, mkl, plugins
from tenfold._base.errors import ArgumentError

COMPILE_MODES = ("auto", "always", "never")
MAX_THREADS = 1024
MEMORY_SHARE = 0.5  # the default memory limit, as a share of the machine's memory

_defaults: dict[str, Any] = {
    "threads": None,
    "backend": None,
    "compile": os.environ.get("TENFOLD_COMPILE") or "auto",
    "device": "cpu",
    "matmul": "tenfold",
    "memory_limit": None,
    "cluster": None,
    "progress": "auto",
    "reduction": None,
}
if _defaults["compile"] not in COMPILE_MODES:
    raise ArgumentError(f'TENFOLD_COMPILE must be "auto", "always" or "never", not {_defaults["compile"]!r}')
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
    """A snapshot of the settings that is quick to compare, and differs if any setting does."""
    return _current_overrides(), _defaults


def memory_limit() -> int:
    return setting("memory_limit") or int(MEMORY_SHARE * machine.total_memory())


def _as_bytes(value: Any) -> int:
    amount = value
    if isinstance(value, str) and (
        found := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgtp])(i?))?b?\s*", value.lower())
    ):
        amount = float(found[1]) * (1024 if found[3] else 1000) ** " kmgtp".index(found[2] or " ")
    if not isinstance(amount, numbers.Real) or isinstance(amount, bool) or not 1 <= float(amount) < math.inf:
        raise ArgumentError(
            f'memory_limit must be None, a positive number of bytes or a size such as "2GB", not {value!r}'
        )
    return int(float(amount))


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    for name, value in settings.items():
        if name not in _defaults:
            raise TypeError(f"unknown option {name!r}. The options are {', '.join(_defaults)}.")
        if name == "compile" and value not in COMPILE_MODES:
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
        if name == "memory_limit" and value is not None:
            settings[name] = _as_bytes(value)
        if (
            name == "cluster"
            and value is not None
            and not isinstance(value, getattr(sys.modules.get("distributed"), "Client", ()))
        ):
            raise ArgumentError(f"cluster must be None or a dask.distributed.Client, not {value!r}")
        if name == "progress" and type(value) is not bool and not (type(value) is str and value == "auto"):
            raise ArgumentError(f'progress must be "auto", True or False, not {value!r}')
        counts = isinstance(value, numbers.Integral) and not isinstance(value, bool) and 1 <= int(value) <= MAX_THREADS
        if name == "threads" and value is not None and not counts:
            raise ArgumentError(f"threads must be None or a whole number from 1 to {MAX_THREADS}, not {value!r}")
    return settings


@contextlib.contextmanager
def options(**settings: Any) -> Iterator[None]:
    """Override settings in this thread or task.

    `device`, `matmul` and `reduction` apply to what is recorded in the block, and the others to what is evaluated.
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

"""Finding the back ends that other packages provide."""

from __future__ import annotations

import functools
from typing import Any

from tenfold._base.errors import ArgumentError, UnsupportedError

GROUP = "tenfold.backends"


def _entry_points() -> Any:
    import importlib.metadata  # slow to import

    return importlib.metadata.entry_points(group=GROUP)


def names() -> list[str]:
    """The back ends that are installed."""
    return sorted(_entry_points().names)


@functools.cache
def _load(name: str) -> Any:
    if name not in names():
        raise ArgumentError(f"no back end is named {name!r}. Those installed under {GROUP!r} are {names()}.")
    try:
        return _entry_points()[name].load()()
    except Exception as error:
        raise UnsupportedError(f"the back end {name!r} cannot be loaded: {error!r}") from error


def resolve(choice: Any) -> Any:
    """The back end that an option chooses, whether as an object or by name."""
    backend = _load(choice) if isinstance(choice, str) else choice
    if isinstance(backend, type) or not callable(getattr(backend, "run", None)):
        raise ArgumentError(f"backend must be None, a name, or an object with a run method, not {backend!r}")
    return backend

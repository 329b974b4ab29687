"""Floating-point errors in a trace's graph, reported as NumPy would have reported them."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from tenfold._graph.node import CHECK, CONTRACT, MAP, REDUCE, SCAN, SCATTER, Node
from tenfold._kernels.faults import can_fault

_WORDS = {"divide": "divide by zero", "over": "overflow", "invalid": "invalid value"}
_QUIET = frozenset(("ignore", "warn"))
_numpy_state = _multiarray_umath._extobj_contextvar.get


class Origin(str):
    """The "file:line" of an operation. It is the source of that operation's nodes."""

    first_serial: int  # of those nodes
    operation: str | None  # as NumPy's warnings name it, unless NumPy does it in several steps
    globals: dict[str, Any]
    modes: Mapping[str, str]


class Modes:
    """NumPy's error state. Reading it takes a microsecond, so the last is kept."""

    _last: Modes

    def __init__(self) -> None:
        self.state = _numpy_state()
        self.by_kind: dict[str, Any] = dict(np.geterr())
        self.only_warn = _QUIET.issuperset(self.by_kind.values())
        self.reports_underflow = self.by_kind["under"] != "ignore"
        # For a script, which leaves any error to Python.
        self.raising: Any = {kind: "ignore" if mode == "ignore" else "raise" for kind, mode in self.by_kind.items()}

    @classmethod
    def current(cls) -> Modes:
        if (modes := cls._last).state is not _numpy_state():
            modes = cls._last = cls()
        return modes

    @property
    def may_raise(self) -> bool:
        filters: Any = warnings.filters
        return not self.only_warn or any(
            [each[0] == "error" and issubclass(RuntimeWarning, each[2]) for each in filters]
        )


Modes._last = Modes()


class _ThisThread:
    """In a warning filter, in place of a pattern. `catch_warnings` would change what other threads see."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return self.thread == threading.get_ident()


@contextlib.contextmanager
def raising_warnings() -> Iterator[None]:
    filters: Any = warnings.filters
    filters.insert(0, entry := ("error", _ThisThread(), Warning, None, 0))
    try:
        yield
    finally:
        entry[1].thread = None  # another thread may have copied the list
        with contextlib.suppress(ValueError):
            filters.remove(entry)


def is_risky(node: Node) -> bool:
    if node.kind is MAP and node.data is None:
        return can_fault(node.detail.name, node.inputs[-1].dtype, node.dtype)
    adds = node.kind in (REDUCE, SCAN) and node.detail[0] in ("sum", "prod", "mean")
    computes = adds or node.kind is CONTRACT or (node.kind is SCATTER and node.detail[0] is not None)
    return node.kind is CHECK or (computes and node.dtype.kind in "fc")


def reported(errors: Sequence[tuple[Node, str]], modes: Modes) -> list[tuple[Origin, str, str]]:
    """The origin, the mode and the message of each error that is not ignored."""
    found = {}
    for node, kind in errors:
        origin: Any = node.source
        if (mode := origin.modes.get(kind, modes.by_kind[kind])) != "ignore":
            is_cast = node.kind is MAP and node.name == "cast" and origin.operation not in ("reduce", "accumulate")
            name = "cast" if is_cast else origin.operation or node.name
            key = origin.first_serial, name != "cast", [*_WORDS].index(kind)
            found[key] = origin, mode, f"{_WORDS[kind]} encountered in {name}"
    return [found[key] for key in sorted(found)]


def warn(origin: Origin, message: str) -> None:
    filename, _, line = origin.rpartition(":")
    registry = origin.globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, RuntimeWarning, filename, int(line), origin.globals.get("__name__"), registry)

"""Floating-point errors in a trace's graph, reported as NumPy would have reported them."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from tenfold._base.errstate import WORDS, Modes
from tenfold._base.source import Origin
from tenfold._graph.kinds import CHECK, MAP
from tenfold._graph.node import Node


class _ThisThread:
    """A warning filter's message pattern that matches on one thread only. `catch_warnings` would affect them all."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return self.thread == threading.get_ident()


@contextlib.contextmanager
def raising_warnings() -> Iterator[None]:
    """Turn the warnings of this thread into exceptions."""
    filters: Any = warnings.filters
    entry = ("error", _ThisThread(), Warning, None, 0)
    try:
        filters.insert(0, entry)  # inside, since Ctrl-C can come straight after it
        yield
    finally:
        entry[1].thread = None  # another thread may have copied the list
        with contextlib.suppress(ValueError):
            filters.remove(entry)


def is_risky(node: Node) -> bool:
    """Whether computing a node can raise or warn."""
    if node.data is not None or not node.inputs:
        return False
    return node.kind is CHECK or node.kind.can_fault(node.detail, node.inputs[-1].dtype, node.dtype)


def reported(errors: Sequence[tuple[Node, str]], modes: Modes) -> list[tuple[Origin, str, str]]:
    """The origin, mode and message of each error that is not ignored, in the order that NumPy would report them."""
    found = {}
    for node, kind in errors:
        origin: Any = node.source
        if (mode := origin.modes.get(kind, modes.by_kind[kind])) != "ignore":
            is_cast = node.kind is MAP and node.name == "cast" and origin.operation not in ("reduce", "accumulate")
            # A ufunc gives its own name to an error in the cast of its result.
            is_cast = is_cast and not (node.inputs[0].kind is MAP and node.inputs[0].source is origin)
            name = "cast" if is_cast else origin.operation or node.name
            key = origin.first_serial, name != "cast", [*WORDS].index(kind)
            found[key] = origin, mode, f"{WORDS[kind]} encountered in {name}"
    return [found[key] for key in sorted(found)]


def warn(origin: Origin, message: str) -> None:
    filename, _, line = origin.rpartition(":")
    registry = origin.globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, RuntimeWarning, filename, int(line), origin.globals.get("__name__"), registry)

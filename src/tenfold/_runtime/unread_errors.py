"""Floating-point errors that must raise, in work that nobody asked for. Each is raised when its result is read."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tenfold._base import float_errors
from tenfold._base.dtypes import Array
from tenfold._base.source import describe
from tenfold._graph import build
from tenfold._graph.kinds import LIBRARY
from tenfold._graph.kinds.library import LibraryCall
from tenfold._graph.node import Node


def raising_lines(nodes: Sequence[Node], roots: Sequence[Node]) -> list[frozenset[str]]:
    """For each root, the lines in its history at which an error would raise."""
    lines: dict[Node, frozenset[str]] = {}
    name = functools.cache(describe)
    for node in nodes:
        modes = float_errors.modes_of(node.source)
        own = [name(node.source)] if modes and "raise" in modes.by_kind.values() else []
        lines[node] = frozenset(own).union(*[lines.get(operand, ()) for operand in node.inputs])
    return [lines.get(root, frozenset()) for root in roots]


def leave_for_readers(roots: Sequence[Node], lines: Sequence[frozenset[str]]) -> None:
    """Make each root whose history had an error pending again, as a step that logs the error and returns the value."""
    errors = float_errors.take_raising()
    for root, own in zip(roots, lines, strict=True):
        if (error := next((each for each in errors if each.line in own), None)) is None:
            continue
        if type(root.data) is not np.ndarray:  # it is on disk
            float_errors.noted.append(error)
            continue
        root.kind, root.inputs = LIBRARY, (build.adopt_at(root.data, root.place),)
        root.detail = LibraryCall("error", functools.partial(_log_and_return, error.message))
        root.source, root.data = (error.line, 0, error.modes), None


def _log_and_return(message: str, value: Array) -> Array:
    float_errors.log(message)
    return value

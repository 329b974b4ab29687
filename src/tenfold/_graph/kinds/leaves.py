"""The kinds of node that no operation on other nodes gives."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from tenfold._base.dtypes import INT64
from tenfold._base.errors import TraceError
from tenfold._base.source import caller, describe
from tenfold._graph.node import Kind, Node


class SlotDetail:
    def __init__(self, strides: tuple[int, ...], label: str) -> None:
        self.strides = strides  # in bytes, of the arrays that the slot stands for
        self.label = label


def _never_computed(node: Node) -> NoReturn:
    raise AssertionError(f"a node of the kind {node.kind} is never computed")


def _refuse_to_read(node: Node[SlotDetail]) -> NoReturn:
    static = "name it in static=, or " if not node.shape and node.detail.label != "a slot" else ""
    raise TraceError(
        f"{describe(caller())} needs a value that depends on {node.detail.label}, which has none while it is traced. "
        f"To branch on it, print it or pass it to other code, {static}use @ten.fuse, which runs the body on every call."
    )


# A node that was made with its data.
INPUT: Kind[None] = Kind("input", _never_computed, _never_computed)
# A Python number. Everything that uses that number shares the node.
LITERAL: Kind[None] = Kind("literal", _never_computed, _never_computed)
# A stand-in for data that is given later. An evaluation first asks each node's cost, so that is where a slot raises.
SLOT: Kind[SlotDetail] = Kind("slot", _refuse_to_read, _refuse_to_read)
# 0, 1, 2, ... in int64.
IOTA: Kind[None] = Kind("iota", lambda node: node.size, lambda node: np.arange(node.size, dtype=INT64))
# The detail is a `Structure`, and the input is the stack of tiles. No other node reads it: each is rewritten instead.
TILED: Kind[Any] = Kind("tiled", _never_computed, _never_computed, is_virtual=True)

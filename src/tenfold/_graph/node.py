"""Nodes: the values of the graph.

A node's value never changes. Its only change of state is `settle`, when it trades its inputs for its data, so that
history is freed as soon as it has been computed. Only `_runtime/unread_errors` ever undoes that. Inputs are older than
their readers: there are no cycles, and sorting by `serial` is both a topological order and the order in which the
program was written.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from tenfold._base.devices import HOST, gpus
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.source import Source
from tenfold._graph import orders
from tenfold._graph.orders import have_been_unusual
from tenfold._graph.places import place_of

# The kinds of node, with what `detail` holds for each.
INPUT = "input"  # nothing: it was made with its data
LITERAL = "literal"  # nothing: a Python number, shared by all who write that number
SLOT = "slot"  # its Details; it stands for data that is given later
IOTA = "iota"  # nothing: 0, 1, 2, ... in int64
MAP = "map"  # an Operation; the inputs broadcast
VIEW = "view"  # a Layout over the input's row-major positions
CONCAT = "concat"  # the axis
UPDATE = "update"  # a Layout: the first input, with that region replaced by the second, which broadcasts
REDUCE = "reduce"  # (name, axes, a Strategy or None); the shape keeps or drops those axes
CONTRACT = "contraction"  # a Contraction
SCAN = "scan"  # (name, axis)
TOP = "top k"  # the axis: the places of the first input's greatest keys, or the second input's elements there
CHECK = "check index"  # the indexed axis, for the message; the inputs are an index and a length
GATHER = "gather"  # Axes; the inputs are the source and the indices
SCATTER = "scatter"  # (an Operation or None, Axes); the inputs are the target, the values and the indices
LIBRARY = "library"  # a LibraryCall
TILED = "tiled"  # a Structure; the input is the stack of tiles. It never has data, and no other node reads it

# Kinds are compared by identity, which a copy from another process lacks.
KINDS = {
    kind: kind
    for kind in (
        INPUT,
        LITERAL,
        IOTA,
        MAP,
        VIEW,
        CONCAT,
        UPDATE,
        REDUCE,
        CONTRACT,
        SCAN,
        TOP,
        CHECK,
        GATHER,
        SCATTER,
        LIBRARY,
    )
}

# Empty until a tiled node exists. Then it has the function that rewrites each new reader of one.
rewriters: list[Callable[[Node], None]] = []

_serials = itertools.count().__next__


class Node:
    __slots__ = (
        "data",
        "detail",
        "dtype",
        "inputs",
        "keep",
        "kind",
        "place",
        "serial",
        "shape",
        "size",
        "source",
        "strides",
    )

    def __init__(
        self,
        kind: str,
        detail: Any,
        inputs: tuple[Node, ...],
        shape: Shape,
        size: int,
        dtype: DType,
        source: Source | None,
        data: Array | None = None,
    ) -> None:
        self.kind = kind
        self.detail = detail
        self.inputs = inputs
        self.shape = shape
        self.size = size
        self.dtype = dtype
        self.source = source
        self.data = data
        self.keep = FRESH
        self.place = place_of(inputs, shape, dtype) if gpus else HOST
        if rewriters and TILED in [operand.kind for operand in inputs]:
            rewriters[0](self)
        self.serial = _serials()
        self.strides: orders.Strides | None = None  # those that NumPy would give it, if they are unusual
        if have_been_unusual:
            for operand in inputs:
                if operand.strides:
                    self.strides = self._inherited_strides()
                    break

    def _inherited_strides(self) -> orders.Strides | None:
        if self.kind is MAP or self.kind is CONCAT or self.kind is SCAN:
            operands = tuple([(each.shape, each.strides) for each in self.inputs])
            return orders.of_result(self.shape, operands, self.detail if self.kind is CONCAT else None)
        first = self.inputs[0]
        if self.kind is VIEW and first.strides:
            return orders.of_view(self.detail, first.shape, first.strides)
        if self.kind is REDUCE and first.strides and self.detail[0] not in ("argmax", "argmin"):
            return orders.of_reduction(self.shape, self.detail[1], first.strides)
        return None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def name(self) -> str:
        """What a pending node does, in the user's words."""
        if self.kind is MAP or self.kind is LIBRARY:
            return str(self.detail.name)
        return str(self.detail[0]) if self.kind is REDUCE or self.kind is SCAN else self.kind

    @property
    def stored(self) -> Node:
        """The node whose data it would be computed into."""
        return self.inputs[0] if self.kind is TILED else self

    def settle(self, data: Array) -> None:
        self.data = data
        self.inputs = ()
        self.detail = None


class WeakNode(Node):
    """A Python number that is known only at run time. It takes its precision from other operands."""

    __slots__ = ()


# How much reason there is to keep a pending node's value when a plan passes through it.
FRESH = 0
COMPUTED_BEFORE = 1
CACHED = 2
TRACED = 3  # it is known to depend on a slot, so it can never be computed

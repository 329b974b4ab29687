"""Nodes, which are the values of the graph, and the record that describes each kind of them.

A node's value never changes. Its only change of state is `settle`, when it trades its inputs for its data, so that
history is freed as soon as it has been computed. Only `_runtime/unread_errors` ever undoes that. Inputs are older than
their readers: there are no cycles, and sorting by `serial` is both a topological order and the order in which the
program was written.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

from tenfold._base.devices import HOST, Place
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.source import Source
from tenfold._graph.orders import Strides

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Detail = TypeVar("Detail", default=Any)
else:  # a default needs Python 3.13
    from typing import TypeVar

    Detail = TypeVar("Detail")

TINY = 2048  # elements; NumPy computes a node of this size in less time than planning takes

# How much reason there is to keep a pending node's value when a plan passes through it.
FRESH = 0
COMPUTED_BEFORE = 1
CACHED = 2
TRACED = 3  # it is known to depend on a slot, so it can never be computed

_serials = itertools.count().__next__


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Kind(Generic[Detail]):
    """What all nodes of one kind have in common. `Detail` is the type of their `detail`. The kinds are in `kinds`."""

    name: str
    # NumPy's time for a node, in elements of a ufunc. A graph with little effort is not worth a plan.
    effort: Callable[[Node[Detail]], int]
    # The node's value by NumPy, once its inputs have data. It must be row-major and new, except for a view's.
    reference: Callable[[Node[Detail]], Array]
    # What to call a node in plans and profiles, if not by the kind's name.
    label: Callable[[Detail], str] | None = None
    # The strides that NumPy would give a node that has an input in an unusual order, if not row-major ones.
    strides: Callable[[Node[Detail]], Strides | None] | None = None
    # Whether a node can meet a floating-point error, given its last input's dtype and its own.
    can_fault: Callable[[Detail, DType, DType], bool] = lambda detail, source, dtype: False
    fuses: bool = False  # a kernel usually computes it where it is read, and stores nothing
    is_costly: bool = False  # it is always stored, and takes far longer than a search of the graph does
    writes_in_place: bool = False  # it changes its first input's buffer, or a copy of that
    is_virtual: bool = False  # it never has data, and its only input holds its elements

    def __repr__(self) -> str:
        return self.name


class Node(Generic[Detail]):
    """An immutable value in the graph. Make one with `recording.record`, which gives it its place and memory order."""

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

    kind: Kind[Detail]
    detail: Detail
    inputs: tuple[Node, ...]
    shape: Shape
    size: int
    dtype: DType
    source: Source | None  # the user's line
    data: Array | None  # None while it is pending
    keep: int  # FRESH, COMPUTED_BEFORE, CACHED or TRACED
    place: Place
    serial: int
    strides: Strides | None  # the strides that NumPy would give it, if they are unusual (see `orders`)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def name(self) -> str:
        """What a pending node does, in the user's words."""
        return self.kind.label(self.detail) if self.kind.label else self.kind.name

    @property
    def stored(self) -> Node:
        """The node whose data it would be computed into."""
        return self.inputs[0] if self.kind.is_virtual else self

    def operands(self) -> list[Any]:
        """The data of its inputs."""
        return [operand.data for operand in self.inputs]

    def settle(self, data: Array) -> None:
        self.data = data
        self.inputs = ()
        self.detail = None  # type: ignore[assignment]


class WeakNode(Node):
    """A Python number that is known only at run time. It takes its precision from other operands."""

    __slots__ = ()


def new_node(
    kind: Kind[Detail],
    detail: Detail,
    inputs: tuple[Node, ...],
    shape: Shape,
    size: int,
    dtype: DType,
    source: Source | None,
    data: Array | None = None,
) -> Node:
    """A row-major node on the host. This is no `__init__` because Python calls a plain function in half the time."""
    node: Node = Node()
    node.kind = kind
    node.detail = detail
    node.inputs = inputs
    node.shape = shape
    node.size = size
    node.dtype = dtype
    node.source = source
    node.data = data
    node.keep = FRESH
    node.place = HOST
    node.serial = _serials()
    node.strides = None
    return node

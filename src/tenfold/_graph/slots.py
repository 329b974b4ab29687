"""Slots: inputs that have a shape and a dtype but no value, and the graphs that are traced on them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Protocol

from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.source import caller
from tenfold._graph.kinds import SLOT
from tenfold._graph.kinds.leaves import SlotDetail
from tenfold._graph.layout import checked_size, row_major_bytes
from tenfold._graph.node import TRACED, Node, WeakNode
from tenfold._graph.recording import record, record_like
from tenfold._graph.walk import pending_nodes

_alive: weakref.WeakSet[SlotDetail] = weakref.WeakSet()


class Tape(Protocol):
    """What the lower layers ask of a call that is being differentiated, whose arguments are slots."""

    def read(self, node: Node) -> Array:
        """The value of a node that depends on a slot. It raises if a gradient would be lost that way."""

    def call(self, function: Any, arguments: Any, keywords: Any) -> Any:
        """One of NumPy's functions in a form that can be differentiated, or else NotImplemented."""

    def call_at_once(self, name: str, run: Callable[..., Any], arguments: Any, keywords: Any, written: Any) -> Any:
        """`run(arguments, keywords)` for a function that only NumPy has, or NotImplemented to go on as usual."""


class _Thread(threading.local):
    tape: Tape | None = None  # the innermost one


taping = _Thread()
open_tapes: list[Tape] = []  # of all threads; testing it is far quicker than reading `taping`


def slot(
    shape: Shape, dtype: DType, strides: tuple[int, ...] | None = None, label: str = "a slot", weak: bool = False
) -> Node:
    size = checked_size(shape, dtype)
    _alive.add(details := SlotDetail(row_major_bytes(shape, dtype) if strides is None else strides, label))
    node = record(SLOT, details, (), shape, size, dtype, caller())
    if weak:
        node.__class__ = WeakNode
    node.keep = TRACED
    return node


def is_traced(node: Node) -> bool:
    """Whether a node depends on a slot. The answer is remembered, so asking all along a trace takes linear time."""
    if not _alive:
        return False
    waiting, seen = [node], {node}
    for each in waiting:
        if each.keep == TRACED:
            node.keep = TRACED
            return True
        waiting += (fresh := [x for x in each.inputs if x not in seen])
        seen.update(fresh)
    return False


def without_traced(roots: Sequence[Node], nodes: list[Node] | None = None) -> Sequence[Node]:
    """The roots that depend on no slot. `nodes` are the roots' pending nodes, if they are at hand."""
    nodes = (nodes or pending_nodes(roots)) if _alive else []
    if SLOT not in map(attrgetter("kind"), nodes):
        return roots
    for node in nodes:
        if any([x.keep == TRACED for x in node.inputs]):
            node.keep = TRACED
    return [root for root in roots if root.keep != TRACED]


def copied(
    nodes: Iterable[Node],
    replacements: Mapping[Node, Node],
    remake: Callable[[Node, tuple[Node, ...]], Node | None] | None = None,
) -> dict[Node, Node]:
    """The same operations, which are in order, on other inputs. Each node's copy is also its readers' input.

    `remake` may give a node's copy itself, from the node and its new inputs.
    """
    copies = dict(replacements)
    find = copies.get
    for node in nodes:
        if node not in copies:
            inputs = tuple([find(x, x) for x in node.inputs])
            if remake and (made := remake(node, inputs)):
                copies[node] = made
                continue
            copies[node] = copy = record_like(node, inputs)
            if copy.place is not copy.place.firm and node.place is node.place.firm:
                copy.place = node.place
    return copies

"""Slots: inputs that have a shape and a dtype but no value, and the graphs that are traced on them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NoReturn

from tenfold._base.dtypes import DType, Shape
from tenfold._base.errors import TraceError
from tenfold._base.source import caller, describe
from tenfold._graph.layout import checked_size, row_major_bytes
from tenfold._graph.node import SLOT, TRACED, Node, WeakNode
from tenfold._graph.walk import pending_nodes


class Details:
    """A slot's `detail`."""

    def __init__(self, strides: tuple[int, ...], label: str) -> None:
        self.strides = strides  # in bytes, of the arrays that it stands for
        self.label = label


_alive: weakref.WeakSet[Details] = weakref.WeakSet()


def slot(
    shape: Shape, dtype: DType, strides: tuple[int, ...] | None = None, label: str = "a slot", weak: bool = False
) -> Node:
    size = checked_size(shape, dtype)
    _alive.add(details := Details(row_major_bytes(shape, dtype) if strides is None else strides, label))
    node = (WeakNode if weak else Node)(SLOT, details, (), shape, size, dtype, caller())
    node.keep = TRACED
    return node


def refuse_to_read(node: Node) -> NoReturn:
    static = "name it in static=, or " if not node.shape and node.detail.label != "a slot" else ""
    raise TraceError(
        f"{describe(caller())} needs a value that depends on {node.detail.label}, which has none while it is traced. "
        f"To branch on it, print it or pass it to other code, {static}use @ten.fuse, which runs the body on every call."
    )


def is_traced(node: Node) -> bool:
    """Whether it depends on a slot. The answer is remembered, so asking all along a trace takes linear time."""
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
    """`nodes` are the roots' pending nodes, if they are at hand."""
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
            copies[node] = copy = Node(node.kind, node.detail, inputs, node.shape, node.size, node.dtype, node.source)
            if copy.place is not copy.place.firm and node.place is node.place.firm:
                copy.place = node.place
    return copies

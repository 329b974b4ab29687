"""Finding the pending part of a graph, and who else depends on it."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable

from tenfold._base.dtypes import BOOL
from tenfold._graph.kinds import INPUT
from tenfold._graph.node import Node, new_node

_serial = operator.attrgetter("serial")


def pending_nodes(roots: Iterable[Node]) -> list[Node]:
    """Every node without data that the roots need, in the order in which they were recorded."""
    nodes = [root for root in dict.fromkeys(roots) if root.data is None]
    seen = set(nodes)
    for node in nodes:
        for operand in node.inputs:
            if operand.data is None and operand not in seen:
                seen.add(operand)
                nodes.append(operand)
    nodes.sort(key=_serial)
    return nodes


def _references_beyond(known: dict[Node, int]) -> list[int]:
    return [sys.getrefcount(node) - count for node, count in known.items()]


# Measured, since interpreters count their own temporaries differently.
_OVERHEAD = _references_beyond({new_node(INPUT, None, (), (), 1, BOOL, None): 0})[0]


def _known_references(nodes: list[Node]) -> dict[Node, int]:
    known = dict.fromkeys(nodes, 1)
    for node in nodes:
        for operand in node.inputs:
            known[operand] = known.get(operand, 0) + 1
    return known


def held_elsewhere(nodes: list[Node]) -> set[Node]:
    """Those of these nodes and their inputs that a tensor, or a node outside the list, refers to.

    Python's reference counts answer this at no cost to recording. A stray reference, such as one in a caller's local
    variable, can only make a node seem held, which is the safe side.
    """
    known = _known_references(nodes)
    return {node for count, node in zip(_references_beyond(known), known, strict=True) if count > _OVERHEAD}

"""Evaluating what nobody has read yet, so that a loop that never reads keeps neither a long history nor old arrays."""

from __future__ import annotations

import heapq
from operator import attrgetter
from weakref import ref

from tenfold._base.locks import lock
from tenfold._base.options import setting
from tenfold._base.source import Source
from tenfold._graph.kinds import MAP, UPDATE, VIEW
from tenfold._graph.node import Node
from tenfold._graph.slots import without_traced
from tenfold._graph.stored import any_is_file
from tenfold._graph.walk import pending_nodes
from tenfold._runtime import keeping
from tenfold._runtime.evaluation import evaluate_unasked
from tenfold._runtime.holders import Holder, Review, pending_roots, references
from tenfold._runtime.sharding import is_past_memory

_REVIEW_INTERVAL = 256  # tensors recorded
_DEEPEST = 128  # operations in a row, at which an unread tensor is evaluated
# A graph is a loop if its lines come this often on average. Any other graph is left until it has this many nodes.
_FEWEST_REPEATS, _MOST_UNREPEATED = 10, 1024
_FEW, _SHORTEST_HISTORY = 8, 24  # the limits of `_without_temporaries`, in tensors and in operations

_SMALLEST_HOARDED = 1 << 15  # elements; the ordinary reviews come before smaller arrays add up to much
_MOST_LINES = 1024

_cut_line: Source | None = None  # the line at which the last review evaluated something
# For each line: how often it has run since it last searched for `keeping.hoarders`, and how many nodes that search went
# through in vain.
_waits: dict[tuple[int, int] | None, tuple[int, int]] = {}


def track(holder: Holder) -> None:
    """Note that the holder has just been given a node. This may evaluate whatever has grown too deep."""
    references.append(ref(holder))
    if holder._node is not None and holder._node.size >= _SMALLEST_HOARDED and _wait_is_over(holder._node):
        _relieve_hoarders(holder._node.source)
    if len(references) > Review.limit:
        _review(None if holder._node is None else holder._node.source)


def note_capture(nbytes: int) -> None:
    """Note that an array was copied into the graph. This may evaluate whatever pins too many such copies."""
    if keeping.search_is_due(nbytes):
        with lock:
            if readers := keeping.pinning_readers(()):
                evaluate_unasked(readers, "unread results that kept old arrays")


def _key(line: Source | None) -> tuple[int, int] | None:
    return line and (id(line[0]), line[1])  # hashing code goes through all of its constants


def _wait_is_over(node: Node) -> bool:
    """Whether the node's line is due to search for hoarders.

    Only a line that makes a costly array, or that adds to its own last result, ever searches.
    """
    if node.kind is VIEW and node.inputs and node.inputs[0].size == node.size:  # a result in another order of axes
        node = node.inputs[0]
    if node.data is not None:
        return False
    if node.kind is MAP:
        if not any([x.source == node.source and x.kind is MAP and x.data is None for x in node.inputs]):
            return False
    elif not node.kind.is_costly:
        return False
    if len(_waits) > _MOST_LINES:
        _waits.clear()
    steps, pending = _waits.get(key := _key(node.source), (-1, 0))
    _waits[key] = steps + 1, pending
    return keeping.may_be_hoarding(steps + 1, node.nbytes, pending)


def _relieve_hoarders(line: Source | None) -> None:
    """Evaluate any hoarders. Searching from one line, at even intervals, keeps a loop's pieces alike."""
    with lock:
        roots = pending_roots()
        nodes = pending_nodes(roots)
        found = without_traced([] if setting("cluster") else keeping.hoarders(roots, nodes, is_past_memory))
        _waits[_key(line)] = 0, 0 if found else len(nodes)
        del roots, nodes
        if found:
            evaluate_unasked(found, "a loop that would keep an array from every step")


def _review(line: Source | None) -> None:
    """Evaluate the unread tensors whose histories have grown too long, and set when the next review is due."""
    global _cut_line
    # Cutting a loop at the same line each time makes its pieces equal, so that they share one plan.
    if _cut_line is not None and line != _cut_line and 0 < Review.limit > len(references) - _REVIEW_INTERVAL:
        return
    with lock:
        roots, nodes = _deep_roots()
        _cut_line = line if roots else None
        if roots:
            evaluate_unasked(roots, "a long unread history", nodes)
        del roots, nodes
        # The interval grows with what stays pending, which keeps reviews linear in the operations recorded.
        left = len(pending_nodes(pending_roots()))
        Review.limit = len(references) + max(_REVIEW_INTERVAL, left)


def _without_temporaries(roots: list[Node]) -> list[Node]:
    """Drop the newest roots that are a few operations past other roots.

    They may be only part of a loop's step. They are cheap to leave for later, which keeps that step in one piece.
    """
    left = set(roots)
    for root in heapq.nlargest(_FEW, roots, key=attrgetter("serial")):
        history, bases = [root], list[Node]()
        for node in history:
            if len(history) > _SHORTEST_HISTORY:
                break
            for operand in node.inputs:
                if operand.data is None:
                    (bases if operand in left else history).append(operand)
        if len(history) <= _SHORTEST_HISTORY and bases and all([base.size <= 2 * root.size for base in bases]):
            left.remove(root)
    return [root for root in roots if root in left]


def _is_a_loop(nodes: list[Node]) -> bool:
    """Whether the nodes repeat a few lines. A loop's pieces are alike and quick to plan; other code loses by a cut."""
    return len({node.source and node.source[1] for node in nodes}) * _FEWEST_REPEATS <= len(nodes)


def _deep_roots() -> tuple[list[Node], list[Node] | None]:
    """The roots that are too deep, with others that share their history, and their pending nodes if those are known."""
    roots = _without_temporaries(pending_roots())
    nodes = pending_nodes(roots)
    if len(nodes) < _DEEPEST or (len(nodes) < _MOST_UNREPEATED and not _is_a_loop(nodes)):
        return [], None
    # Small arrays cost less to store than their graph does to study.
    sizes, streams = [root.nbytes for root in roots], any_is_file(nodes)
    if not streams and (max(sizes) if len(roots) <= _FEW else sum(sizes)) <= keeping.ALWAYS_AFFORDABLE:
        return roots, nodes
    depths: dict[Node, int] = {}
    for node in nodes:
        # A long join is a chain of updates, which shards take as one step. An early read would repeat their pass.
        is_join = streams and node.kind is UPDATE and node.inputs[0].serial == node.serial - 1
        depths[node] = (not is_join) + max([depths.get(x, 0) for x in node.inputs], default=0)
    deep = [root for root in roots if depths[root] >= _DEEPEST]
    if not deep:
        return [], None
    history = set(pending_nodes(deep))
    for node in nodes:
        if not history.isdisjoint(node.inputs):
            history.add(node)
    history -= keeping.too_large_to_store(nodes)
    return [root for root in roots if root in history and depths[root] > 1], None

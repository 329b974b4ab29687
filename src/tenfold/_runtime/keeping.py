"""What to compute besides what was asked for, so that a loop neither repeats its history nor keeps it in memory."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence

from tenfold._graph.kinds import GATHER, MAP, VIEW
from tenfold._graph.node import CACHED, FRESH, Node
from tenfold._graph.stored import is_unread
from tenfold._graph.walk import held_elsewhere, pending_nodes
from tenfold._runtime.holders import pending_roots, references

ALWAYS_AFFORDABLE = 1 << 18  # bytes; a value up to this size is never too large to store
_LARGEST_GENERATED = 1 << 28  # bytes, for a value that is larger than any array that the graph reads
_LONGEST_EXPANSION = 64  # operations; a longer run of broadcast values is a loop's state, not an intermediate

# NumPy's own temporaries come to this much, so less is not worth changing a plan for.
_FEWEST_PINNED, _LEAST_PINNED_BYTES = 3, 1 << 23
_MUCH_SMALLER = 4
# A search costs about as much for each node as moving this many bytes, and waits until that many have been moved.
_BYTES_PER_NODE, _BYTES_PER_SEARCH = 1 << 15, 1 << 22
_SMALLEST_UNBLOCKED, _BYTES_PER_HOLDER = 1 << 17, 128  # a smaller array costs less to copy than to search for


def too_large_to_store(nodes: Sequence[Node]) -> set[Node]:
    """The pending nodes that are stored only on request: broadcast intermediates, and huge element-wise results."""
    largest = max([_LARGEST_GENERATED, *[2 * x.nbytes for node in nodes for x in node.inputs if x.data is not None]])
    runs: dict[Node, int] = {}
    for node in nodes:
        if node.nbytes <= ALWAYS_AFFORDABLE or node.kind not in (MAP, VIEW, GATHER):
            continue
        if all(x.size < node.size or x in runs for x in node.inputs) and any(x.shape for x in node.inputs):
            runs[node] = 1 + max([runs.get(x, 0) for x in node.inputs])
    return {
        node
        for node in nodes
        if 0 < runs.get(node, 0) < _LONGEST_EXPANSION or (node.nbytes > largest and node.kind in (MAP, VIEW))
    }


def worth_keeping(nodes: list[Node]) -> list[Node]:
    """The held nodes that were cached, or whose work is being done for the second time."""
    if not any([node.keep for node in nodes]):
        return []
    held = held_elsewhere(nodes)
    repeated: set[Node] = set()
    for node in nodes:
        # A view of memory or of a number is no work.
        is_work = node.kind is not VIEW or node.inputs[0].data is None
        if (node.keep != FRESH and node.keep != CACHED and is_work) or not repeated.isdisjoint(node.inputs):
            repeated.add(node)
    repeated -= too_large_to_store(nodes)
    return [node for node in nodes if node in held and (node.keep == CACHED or node in repeated)]


class _Searches:
    """The budget for `pinning_readers`, in bytes moved: how much has been earned, and what the next search costs."""

    credit = 0
    price = _BYTES_PER_SEARCH


def search_is_due(moved_bytes: int) -> bool:
    """Add these bytes to the budget, and tell whether it now pays for a search."""
    _Searches.credit += moved_bytes
    return _Searches.credit >= _Searches.price


def pinning_readers(planned: Sequence[Node]) -> list[Node]:
    """Unread tensors that alone keep much larger arrays alive: arrays that exist, or that a plan is about to make."""
    roots, inside = pending_roots(), set(planned)
    nodes = [] if inside.issuperset(roots) else pending_nodes(roots)
    _Searches.credit, _Searches.price = 0, _BYTES_PER_SEARCH + _BYTES_PER_NODE * len(nodes)
    if not nodes:
        return []
    held, named = held_elsewhere(nodes), set(roots)
    pins: dict[Node, set[Node]] = {}  # each reader outside the plan, to a few of the arrays that it keeps alive
    for node in nodes:
        if node in inside:
            continue
        found = set()
        for x in node.inputs:
            if x in inside or x.data is not None:
                found |= set() if x in (named if x.data is None else held) or not x.shape else {x}
            elif x not in named:
                found |= pins.get(x, set())
        if found:
            pins[node] = set(sorted(found, key=_bulk)[-4 * _MUCH_SMALLER :])
    readers = [root for root in roots if _MUCH_SMALLER * root.nbytes < sum([x.nbytes for x in pins.get(root, ())])]
    pinned = set().union(*[pins[reader] for reader in readers])
    if len(pinned) < _FEWEST_PINNED or sum([x.nbytes for x in pinned]) < _LEAST_PINNED_BYTES:
        return []
    return readers


def may_be_hoarding(steps: int, nbytes: int, searched: int) -> bool:
    """Whether a loop has made enough arrays to pay for another search. They may be fused, and so very cheap."""
    return steps >= _FEWEST_PINNED and steps * nbytes >= _LEAST_PINNED_BYTES + 8 * _BYTES_PER_NODE * searched


def hoarders(roots: list[Node], nodes: list[Node], is_too_large: Callable[[Node], bool]) -> list[Node]:
    """Unread tensors whose kernels would need an array from each step of a loop, all at once.

    `total = total + np.sort(x * k)` fuses into one sum of every sorted array, which NumPy would have freed in turn.
    """
    stored = {node for node in nodes if node.kind.is_costly or node.kind.writes_in_place}
    for node in nodes:
        if node.kind.is_costly or node.kind.writes_in_place:
            stored.update([x for x in node.inputs if x.kind is MAP])
        elif node.kind is GATHER or (node.kind is VIEW and node.size < node.inputs[0].size):
            stored.update([x for x in node.inputs[:1] if x.kind is MAP])
    if len(stored) < _FEWEST_PINNED:
        return []
    unaffordable = too_large_to_store(nodes)
    seen, needs = set(roots), dict[Node, list[Node]]()
    for root in roots:
        if not root.kind.fuses or root in unaffordable or is_too_large(root):
            continue
        fused = [root]
        for node in fused:
            for x in node.inputs:
                if x.data is not None or x in seen:
                    continue
                seen.add(x)
                if x not in stored:
                    fused += [x] * x.kind.fuses
                elif not (x in unaffordable or is_unread(x) or is_too_large(x)):
                    needs.setdefault(root, []).append(x)
    sizes = collections.defaultdict(list)
    for x in itertools.chain.from_iterable(needs.values()):
        sizes[x.source].append(x.nbytes)
    lines = {line for line, each in sizes.items() if len(each) >= _FEWEST_PINNED and sum(each) >= _LEAST_PINNED_BYTES}
    return [root for root, needed in needs.items() if any([x.source in lines for x in needed])]


def blocking_readers(planned: list[Node]) -> list[Node]:
    """Small unread tensors that would make a write copy the large array which they read."""
    least = _SMALLEST_UNBLOCKED + _BYTES_PER_HOLDER * len(references)
    writes = [node for node in planned if node.kind.writes_in_place and node.nbytes >= least]
    if not writes:
        return []
    held = held_elsewhere(planned)
    sizes = {node.inputs[0]: node.nbytes for node in writes if node.inputs[0] in held}
    if not sizes:
        return []
    roots, inside = pending_roots(), set(planned)
    for node in pending_nodes(roots):
        if node not in inside and (read := [sizes[x] for x in node.inputs if x in sizes]):
            sizes[node] = max(read)
    return [root for root in roots if root not in inside and _MUCH_SMALLER * root.nbytes < sizes.get(root, 0)]


def _bulk(node: Node) -> tuple[int, int]:
    return node.nbytes, node.serial

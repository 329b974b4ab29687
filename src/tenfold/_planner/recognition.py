"""Recognising a graph that was described before at the same sizes, in a quarter of the time that describing takes.

A fingerprint's key holds every fact that `describe` reads, except the offsets of views, which a shortcut checks itself.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from itertools import count, islice

from tenfold._base import buffers
from tenfold._base.dtypes import BOOL
from tenfold._graph.kinds import INPUT, LITERAL, UPDATE, VIEW
from tenfold._graph.kinds.library import LibraryCall
from tenfold._graph.layout import Layout, axes_of
from tenfold._graph.node import Node, new_node
from tenfold._planner.program import Instance


class _Key(tuple[object, ...]):
    """A tuple that hashes only its first part.

    Comparing its long parts is far quicker than hashing them, since their items are mostly the same objects.
    """

    __slots__ = ()

    def __hash__(self) -> int:
        return hash(self[0])


class Fingerprint:
    """A cheap summary of pending nodes in recorded order. They are numbered first, then their inputs that have data."""

    def __init__(self, nodes: list[Node], outputs: Sequence[Node]) -> None:
        inputs = [node.inputs for node in nodes]
        self.numbers = numbers = dict(zip(nodes, count()))
        self.pending = pending = len(nodes)
        self._wiring = [
            numbers[x] if x in numbers else numbers.setdefault(x, len(numbers)) for own in inputs for x in own
        ]
        self.nodes = list(numbers)
        # Python's reference counts tell what else holds a node, at no cost to recording.
        self._counts = list(map(sys.getrefcount, self.nodes))
        details = [node.detail for node in nodes]
        self.layouts = layouts = [detail for detail in details if type(detail) is Layout]
        equal = dict(zip(layouts, count()))
        self._leaves = tuple(
            [
                (leaf.shape, leaf.dtype, leaf.data.strides, buffers.is_sole_owner(leaf), references)  # type: ignore[union-attr]
                if leaf.shape
                else (leaf.kind is LITERAL, leaf.dtype)
                for leaf, references in zip(islice(self.nodes, pending, None), self._counts[pending:], strict=True)
            ]
        )
        self.key = _Key(
            (
                (self._leaves, pending, nodes[-1].shape, *map(numbers.__getitem__, outputs)),
                self._wiring,
                self._counts[:pending],
                [x[:2] if type(x) is Layout else None if type(x) is LibraryCall else x for x in details],
                [node.kind for node in nodes],
                [node.shape for node in nodes],
                [node.dtype for node in nodes],
                list(map(len, inputs)),
                list(map(equal.__getitem__, layouts)),
            )
        )

    def held_and_disposable(self) -> tuple[list[Node], set[Node]]:
        """The pending nodes that something else refers to, and the inputs whose memory nothing else can see."""
        uses, pending = Counter(self._wiring), self.pending
        held = [self.nodes[n] for n in range(pending) if self._counts[n] - uses[n] > _OVERHEAD]
        leaves = enumerate(self._leaves, pending)
        return held, {self.nodes[n] for n, x in leaves if x[3:4] == (True,) and self._counts[n] - uses[n] < _OVERHEAD}


# The references to a pending node that only its list holds. Interpreters count their own temporaries differently.
_OVERHEAD = Fingerprint([new_node(INPUT, None, (), (), 1, BOOL, None)], ())._counts[0]


class Shortcut:
    """Makes the instance of any graph that has the same fingerprint key as the one that it was built from."""

    def __init__(self, fingerprint: Fingerprint, instance: Instance, held: list[Node], kept: set[int]) -> None:
        numbers = fingerprint.numbers
        self._nodes = [numbers[node] for node in instance.nodes]
        self._held = [numbers[node] for node in held]
        self._kept = [(numbers[node], entry_id) for node, entry_id in instance.entry_ids.items() if entry_id in kept]
        self._geometry, self._starts, self._layouts = instance.geometry, instance.starts, instance.layouts
        self._given = fingerprint.layouts
        self._views = []
        views = [node for node in fingerprint.nodes[: fingerprint.pending] if node.kind is VIEW or node.kind is UPDATE]
        for node, layout in zip(views, fingerprint.layouts, strict=True):
            axes = axes_of(layout.shape, layout.strides, node.inputs[0].shape)
            is_flat = axes is None or axes.starts(layout.offset) is None
            entry_id = instance.entry_ids[node] if node.kind is VIEW else instance.regions[node]
            self._views.append((entry_id, axes and axes.starts, is_flat))

    def follow(self, fingerprint: Fingerprint) -> tuple[Instance, list[Node]] | None:
        """The instance, which maps only the kept nodes to entries, and the held nodes.

        The result is None if a new offset changes whether some view runs across its base's axes.
        """
        nodes, starts, layouts = fingerprint.nodes, self._starts, self._layouts
        if fingerprint.layouts != self._given:
            starts, layouts = starts.copy(), layouts.copy()
            for layout, (entry_id, find_starts, is_flat) in zip(fingerprint.layouts, self._views, strict=True):
                found = find_starts(layout.offset) if find_starts else None
                if (found is None) is not is_flat:
                    return None
                starts[entry_id], layouts[entry_id] = (layout.offset,) if found is None else found, layout
        kept = {nodes[number]: entry_id for number, entry_id in self._kept}
        instance = Instance(list(map(nodes.__getitem__, self._nodes)), self._geometry, starts, layouts, kept, {})
        return instance, list(map(nodes.__getitem__, self._held))

"""Recognising a graph that was described before at the same sizes, in a quarter of the time that describing takes.

A survey's key holds every fact that `describe` reads, but for the offsets of views, which a recipe checks itself.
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
    """Comparing its long parts is far quicker than hashing them, since their items are mostly the same objects."""

    __slots__ = ()

    def __hash__(self) -> int:
        return hash(self[0])


class Fingerprint:
    """Of pending nodes in recorded order. They are numbered first, and then their inputs that have data."""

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
    """How to get the instance of a graph that has one survey's key."""

    def __init__(self, survey: Fingerprint, instance: Instance, held: list[Node], kept: set[int]) -> None:
        numbers = survey.numbers
        self._nodes = [numbers[node] for node in instance.nodes]
        self._held = [numbers[node] for node in held]
        self._kept = [(numbers[node], slot) for node, slot in instance.slots.items() if slot in kept]
        self._geometry, self._starts, self._layouts = instance.geometry, instance.starts, instance.layouts
        self._given = survey.layouts
        self._views = []
        views = [node for node in survey.nodes[: survey.pending] if node.kind is VIEW or node.kind is UPDATE]
        for node, layout in zip(views, survey.layouts, strict=True):
            axes = axes_of(layout.shape, layout.strides, node.inputs[0].shape)
            is_flat = axes is None or axes.starts(layout.offset) is None
            slot = instance.slots[node] if node.kind is VIEW else instance.regions[node]
            self._views.append((slot, axes and axes.starts, is_flat))

    def follow(self, survey: Fingerprint) -> tuple[Instance, list[Node]] | None:
        """The instance, whose slots are only the kept ones, and the held nodes. None if a view has left its axes."""
        nodes, starts, layouts = survey.nodes, self._starts, self._layouts
        if survey.layouts != self._given:
            starts, layouts = starts.copy(), layouts.copy()
            for layout, (slot, find_starts, is_flat) in zip(survey.layouts, self._views, strict=True):
                found = find_starts(layout.offset) if find_starts else None
                if (found is None) is not is_flat:
                    return None
                starts[slot], layouts[slot] = (layout.offset,) if found is None else found, layout
        kept = {nodes[number]: slot for number, slot in self._kept}
        instance = Instance(list(map(nodes.__getitem__, self._nodes)), self._geometry, starts, layouts, kept, {})
        return instance, list(map(nodes.__getitem__, self._held))

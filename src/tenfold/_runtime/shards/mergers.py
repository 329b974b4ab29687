"""Completing a value whose domain is cut: what each shard gives, how two of those merge, and the result.

A state is a list of arrays. The left one of a merge comes from earlier shards. A merger holds no node, so it can be
sent to a worker.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._base import buffers
from tenfold._base.dtypes import INT64, Array, Shape
from tenfold._graph import boxes, build, ranking
from tenfold._graph.boxes import Box
from tenfold._graph.elementwise import cast
from tenfold._graph.indexed import along_axis, gather
from tenfold._graph.kinds import CONTRACT, GATHER, REDUCE, SCAN, SCATTER, TOP
from tenfold._graph.kinds.indexed import subscript_of
from tenfold._graph.layout import row_major, subscript
from tenfold._graph.node import Kind, Node
from tenfold._graph.reductions import combine, reduce
from tenfold._kernels.monoids import finds_position
from tenfold._runtime.shards import parts, views
from tenfold._runtime.shards.graphs import is_given, mapped, positions
from tenfold._runtime.shards.runner import Runner

State: TypeAlias = list[Any]


class Contribution(NamedTuple):
    """The boxes that one shard needs, and a function from them to the nodes of its state."""

    needs: Sequence[tuple[Node, Box]]
    make: Callable[..., Sequence[Node]]


class Merger:
    """The base class, which serves a value whose shards each give a finished box of it."""

    def __init__(self, node: Node) -> None:
        self.dtype = node.dtype

    def partial(self, node: Node, box: Box, inner: Box) -> Contribution:
        needs, make = (
            views.Part([(node, box)], lambda part: part) if is_given(node) else parts.part_of(node, box, inner)
        )
        return Contribution(needs, lambda *inputs: [make(*inputs)])

    def state_bytes(self, size: int) -> int:
        return size * self.dtype.itemsize

    def merged(self, left: list[Node], right: list[Node]) -> Sequence[Node]:
        raise NotImplementedError

    def merge(self, runner: Runner, left: State, right: State) -> State:
        return runner.compute(self.merged([*map(build.borrow, left)], [*map(build.borrow, right)]))

    def finish(self, runner: Runner, state: State) -> Array:
        return np.asarray(state[0], self.dtype)


class Combination(Merger):
    """Reductions to values, and contractions."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        name = node.detail.semiring.add if node.kind is CONTRACT else node.detail.name
        self.name: Any = "sum" if name == "mean" else name
        self.divisor = node.inputs[0].size // node.size if name == "mean" else None

    def merged(self, left: list[Node], right: list[Node]) -> Sequence[Node]:
        return [combine(self.name, left[0], right[0])]

    def finish(self, runner: Runner, state: State) -> Array:
        return runner.compute([mapped("divide", build.borrow(state[0]), self.divisor)])[0] if self.divisor else state[0]


class Carry(Combination):
    """A scan along a cut axis. Each shard is scanned alone, and then merged with the last slice before it."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.axis = node.detail.axis

    def last(self, state: State) -> State:
        return [state[0].take([-1], self.axis)]


class ArgMerger(Merger):
    """`argmax` and `argmin`. The state is the position and the value there."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.name = node.detail.name

    def partial(self, node: Node, box: Box, inner: Box) -> Contribution:
        (needs, find), axes, extents = parts.part_of(node, box, inner), node.detail.axes, parts.inner_shape(node)
        shape, lengths = boxes.shape_of(box), boxes.shape_of(inner)

        def make(values: Node) -> Sequence[Node]:
            found, total = find(values), build.literal(0, INT64)
            for span, own, unit in zip(inner, row_major(lengths).strides, row_major(extents).strides, strict=True):
                index = mapped("remainder", mapped("floor_divide", found, own), len(span))
                total = mapped("add", total, mapped("multiply", mapped("add", index, span.start), unit))
            return [total, build.reshape(reduce(self.name.removeprefix("arg"), values, axes), shape)]

        return Contribution(needs, make)

    def state_bytes(self, size: int) -> int:
        return 24 * size

    def merged(self, left: list[Node], right: list[Node]) -> Sequence[Node]:
        # Shards of several axes are not in row-major order, and the first of equals must win.
        is_first = mapped("less", left[0], right[0])
        first, second = (
            [mapped("where", is_first, *x) for x in zip(*pair, strict=True)] for pair in ((left, right), (right, left))
        )
        both = build.concat([build.reshape(each[1], (1, *each[1].shape)) for each in (first, second)], 0)
        takes_second = reduce(self.name, both, (0,))
        return [mapped("where", takes_second, *pair) for pair in zip(second, first, strict=True)]


class Ranking(Merger):
    """Top-k. The state is the winners' positions or elements, and their keys."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.axis, self.k = node.detail, node.shape[node.detail]

    def _best(self, keys: Node) -> tuple[Node, Node]:
        ranked = ranking.top_indices(keys, min(self.k, keys.shape[self.axis]), self.axis, largest=True)
        return ranked, ranking.take_along(keys, ranked, self.axis)

    def partial(self, node: Node, box: Box, inner: Box) -> Contribution:
        def make(keys: Node, *payload: Node) -> Sequence[Node]:
            ranked, best = self._best(keys)
            return [self._at(payload[0], ranked) if payload else mapped("add", ranked, inner[0].start), best]

        return Contribution(parts.part_of(node, box, inner).needs, make)

    def _at(self, node: Node, ranked: Node) -> Node:
        return gather(node, along_axis(len(node.shape), self.axis), (ranked,), ranked.shape)

    def state_bytes(self, size: int) -> int:
        return 32 * size

    def merged(self, left: list[Node], right: list[Node]) -> Sequence[Node]:
        winners, keys = (build.concat(pair, self.axis) for pair in zip(left, right, strict=True))
        ranked, best = self._best(keys)
        return [self._at(winners, ranked), best]


class Scattering(Merger):
    """Each shard scatters into a copy of its own. Where the last value wins, the state also has its position."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.name = parts.COMBINED_BY.get(node.detail.operation)

    def partial(self, node: Node, box: Box, inner: Box) -> Contribution:
        needs, scatter = parts.part_of(node, box, inner)
        domain, shape = parts.scattered_box(node, box, inner), boxes.shape_of(box)

        def make(target: Node, *others: Node) -> Sequence[Node]:
            if self.name in ("sum", "prod") and any([span.start for span in inner]):
                nothing = complex(-0.0, -0.0) if self.dtype.kind == "c" else -0.0
                target = build.full(shape, 1 if self.name == "prod" else nothing, self.dtype)
            if self.name:
                return [scatter(target, *others)]
            order = build.full(shape, -1, INT64)
            if others:
                ranks = positions(subscript(row_major(node.inputs[1].shape), boxes.key_of(domain)))
                order = scatter(order, build.broadcast_to(ranks, others[0].shape), *others[1:])
            return [scatter(target, *others), order]

        return Contribution(needs, make)

    def state_bytes(self, size: int) -> int:
        return size * (self.dtype.itemsize + 8 * (self.name is None))

    def merged(self, left: list[Node], right: list[Node]) -> Sequence[Node]:
        if self.name:
            return [combine(self.name, left[0], right[0])]
        return [mapped("where", mapped("greater", right[1], left[1]), *pair) for pair in zip(right, left, strict=True)]


class Requests(NamedTuple):
    """The indices of one box of a gather, by the window of the source that they name."""

    shape: Shape
    order: list[int]  # of the box's axes
    own: list[int]  # the order of the source's axes
    key: list[Array]
    by_window: Array  # positions in the key, sorted by window
    starts: Array  # where each window starts in `by_window`


class Gathering(Merger):
    """A gather from a source that is cut. The state lists what each window supplies, so nothing moves twice."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.axes, self.extents = node.detail, node.inputs[0].shape

    def partial(self, node: Node, box: Box, inner: Box) -> Contribution:
        def make(source: Node, *indices: Node) -> Sequence[Node]:
            return [source, *[cast(index, INT64) for index in indices]]

        needs = [views.broadcast_need(index, box) for index in node.inputs[1:]]
        return Contribution([(node.inputs[0], parts.gathered_box(node, box, inner)), *needs], make)

    def state_bytes(self, size: int) -> int:
        return size * (self.dtype.itemsize + 8 + 4 * len(self.axes))

    def requests(self, box: Box, edges: Shape, indices: Sequence[Array]) -> Requests:
        shape = boxes.shape_of(box)
        extents = [n if axis is None else min(n, shape[axis]) for n, axis in zip(self.extents, self.axes, strict=True)]
        own, key, order = subscript_of(extents, self.axes, indices, shape)
        key, windows, count = [x.ravel() for x in key], np.zeros((), INT64), 1
        indexed = [(x, extents[axis]) for x, axis in zip(key, own, strict=False) if self.axes[axis] is None]
        for (index, extent), edge in zip(indexed, edges, strict=True):
            if (across := -(-extent // edge)) > 1:
                windows, count = windows * across + index // edge, count * across
        starts = np.append(0, np.bincount(windows, minlength=count).cumsum())
        by_window = np.argsort(windows.astype(np.min_scalar_type(count)), stable=True)  # narrow keys sort by radix
        return Requests(shape, order, own, key, by_window, starts)

    def supplied(self, requests: Requests, window: int, inner: Box, source: Callable[[], Array]) -> State:
        """What one window of the source gives to the result. A window that no index names is not read."""
        shape, order, own, key, by_window, starts = requests
        if not len(chosen := by_window[starts[window] : starts[window + 1]]):
            return []
        spans = iter(inner)
        corner = [next(spans).start if axis is None else 0 for axis in self.axes]
        moved = [index[chosen] - corner[axis] for index, axis in zip(key, own, strict=False)]
        return [(shape, order, chosen, source().transpose(own)[tuple(moved)])]

    def merge(self, runner: Runner, left: State, right: State) -> State:
        return left + right

    def finish(self, runner: Runner, state: State) -> Array:
        shape, order, _, sample = state[0]
        result = buffers.empty(tuple([shape[axis] for axis in order]), self.dtype)
        rows = result.reshape(-1, *result.shape[result.ndim + 1 - sample.ndim :])
        for _, _, chosen, values in state:
            rows[chosen] = values
        return np.asarray(result.transpose(np.argsort(order)), order="C")


# For the kinds that have inner axes.
MERGERS: dict[Kind, Callable[[Node], Merger]] = {
    REDUCE: lambda node: ArgMerger(node) if finds_position(node.detail.name) else Combination(node),
    CONTRACT: Combination,
    TOP: Ranking,
    GATHER: Gathering,
    SCATTER: Scattering,
}


def merger_for(node: Node, cuts_inner: bool, cuts: Sequence[bool]) -> Merger:
    """`cuts` says which of the node's own axes are cut."""
    if node.kind is SCAN and node.data is None and cuts[node.detail.axis]:
        return Carry(node)
    return MERGERS[node.kind](node) if cuts_inner else Merger(node)

"""Choosing the shards of one value, and which of the values before it need passes of their own."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tenfold._base.dtypes import Shape
from tenfold._base.errors import OverLimit
from tenfold._base.source import describe
from tenfold._graph import boxes
from tenfold._graph.boxes import Box
from tenfold._graph.kinds import IOTA, LIBRARY, UPDATE, VIEW
from tenfold._graph.node import Node
from tenfold._graph.stored import Stored, stored_of
from tenfold._runtime.shards import costs, parts
from tenfold._runtime.shards.graphs import is_given
from tenfold._runtime.shards.needs import Needs
from tenfold._runtime.shards.passes import CutValue, ShardPass, domain_of, is_copied
from tenfold._runtime.shards.runner import Runner
from tenfold._runtime.shards.views import Part

MOST_SHARDS = 1 << 22  # of one pass
_MOST_BOXES = 256  # of one node in one shard
# A join of hundreds of groups takes seconds to try in every way. Past this many nodes, the first ways must do.
_LARGE_GRAPH, _MOST_VISITS = 256, 4096
_SMALL_SHARD = 1 << 23  # bytes, below which nothing is gained by cutting

# How readily a value is stored: only to save work, also when a shard would need too much to compute it, or always.
THRIFTY, CAUTIOUS, EAGER = range(3)


_Order: TypeAlias = Callable[[list[int], list[int]], int]  # which of the axes to halve next, given the edges


def _longest(axes: list[int], edges: list[int]) -> int:
    return max(axes, key=edges.__getitem__)


def _outermost(axes: list[int], edges: list[int]) -> int:
    return axes[0]


def _starting_with(first: int, then: _Order, axes: list[int], edges: list[int]) -> int:
    return first if first in axes else then(axes, edges)


def _larger_side(rank: int, axes: list[int], edges: list[int]) -> int:
    """Keep a value's own axes and its inner ones in balance, for when each shard of one meets all of the other."""
    is_inner = math.prod(edges[rank:]) > math.prod(edges[:rank])
    return next((axis for axis in axes if (axis >= rank) is is_inner), axes[0])


def _orders(node: Node) -> list[_Order]:
    firsts = [axis for axis, extent in enumerate(domain_of(node)) if extent > 1]
    starts = [functools.partial(_starting_with, first, then) for first in firsts for then in (_outermost, _longest)]
    return [_outermost, _longest, functools.partial(_larger_side, len(node.shape)), *starts]


def _halvings(node: Node, chunks: Mapping[int, int], order: _Order) -> Iterator[Shape]:
    """Ever smaller edges. Each is a file's chunk or 1, times a power of two, so that grids nest."""
    domain, fixed = domain_of(node), () if is_given(node) else parts.indivisible_axes(node)
    edges = list(domain)
    while True:
        yield tuple(edges)
        if not (axes := [axis for axis, edge in enumerate(edges) if edge > 1 and axis not in fixed]):
            return
        axis = order(axes, edges)
        unit = chunk if edges[axis] > (chunk := chunks.get(domain[axis], 1)) else 1
        edges[axis] = unit << (-(-edges[axis] // unit) - 1).bit_length() - 1


@dataclass
class Cutter:
    """Searches for the cheapest pass that computes a value within the memory limit."""

    runner: Runner
    estimates: costs.Estimates
    limit: int
    workers: int  # of a cluster, or 0
    chunks: dict[int, int]  # by the length of an axis, the edge of the chunks that a file has along it
    files: Mapping[Node, Stored]  # the files that outputs are saved in
    stored: set[Node] = field(default_factory=set)
    repeats: Counter[Node] = field(default_factory=Counter)  # passes so far that compute each node

    def is_small(self, node: Node) -> bool:
        """Whether a value is small enough to be kept in memory between passes."""
        return 32 * node.nbytes <= self.limit

    def _judge(
        self, room: int, level: int, node: Node, found: Sequence[Box], made: Sequence[Part], visits: float
    ) -> bool:
        """Whether to store a node in an earlier pass, rather than compute it in each shard. See `needs.Judge`."""
        times = visits * sum(map(boxes.size_of, found)) / node.size
        if is_given(node):  # a small file that every shard reads is read once
            return self.is_small(node) and (times - 1) * self.estimates[node] > costs.PASS + times * node.nbytes
        is_made = node.kind is IOTA or (
            node.kind is VIEW and (node.inputs[0] in self.stored or is_given(node.inputs[0]))
        )
        if is_made:
            return False
        if level == EAGER or len(found) > _MOST_BOXES:
            return True
        if parts.RULES[node.kind].is_cheap and (node.kind is VIEW or node.nbytes * 64 <= min(room, _SMALL_SHARD)):
            return False
        if level == CAUTIOUS and not parts.RULES[node.kind].is_cheap:
            copied = [need for part in made for need in part.needs if is_copied(need[0])]
            own = sum(map(boxes.size_of, found)) * node.dtype.itemsize * (node.kind is LIBRARY)
            if own + sum([boxes.size_of(box) * x.dtype.itemsize for x, box in copied]) > room // 2:
                return True
        storing = node.nbytes * (times + 1 if self.is_small(node) else costs.SPILLING + (times - 1) * costs.READING[0])
        repeating = self.estimates.of_repeating[node]  # shards that only overlap read their margins in any case
        again = (times - 1) * (repeating if times < 2 else self.estimates[node]) + self.repeats[node] * repeating
        return again > storing + costs.PASS

    def _needs(self, each: ShardPass, shard: int, room: int, level: int) -> Needs:
        """What one shard needs. The nodes that the judge chooses to store are added to the pass's stops."""
        known = self.stored | each.stops
        needs = each.needs(shard, known - {each.targets[0].node}, functools.partial(self._judge, room, level))
        each.stops.update([node for node, _ in needs.reads if node in known], needs.stops)
        each.stops.discard(each.targets[0].node)
        return needs

    def _cost(self, each: ShardPass, needs: Needs, to_disk: bool) -> tuple[float, int]:
        """The cost of the pass and of the new ones that it needs, and the bytes that a shard certainly holds."""
        (target,), (box, inner) = each.targets, each.targets[0].boxes(each.typical)
        node, held = target.node, target.waiting_bytes + boxes.size_of(box) * target.node.dtype.itemsize
        shard = sum([costs.of_computing(x, part) for x, part, _ in needs.computed])
        shard += 0 if is_given(node) else costs.of_computing(node, box, inner)
        for source, part in needs.reads:
            in_memory = not is_copied(source) or (source in each.stops and self.is_small(source))
            shard += costs.of_reading(source, part, in_memory)
            held += boxes.size_of(part) * source.dtype.itemsize * (not in_memory) * each.copies_read(source)
        writing = costs.of_moving(node, box, costs.WRITING if to_disk else costs.MEMORY)
        writing += costs.of_rewriting(self.files[node], box) if node in self.files else 0
        merging = 3 * target.waiting_bytes / (target.steps.bit_length() + 1)
        shard += writing if target.carries else writing / target.steps + merging
        shard += (costs.TASK if self.workers else costs.SHARD) + held * min(held / costs.ROOMY, 1)
        others = self.estimates.of_passes(needs.stops) + costs.PASS * len(needs.stops)
        others += sum([x.nbytes * costs.WRITING[0] for x in needs.stops if not self.is_small(x)])
        # Where a stop belongs to one piece of a join, the other shards have such stops of their own.
        others *= each.full_shards / max([needs.visits[x] for x in needs.stops], default=1)
        # On a cluster some worker is left with the last shard. Here, nothing overlaps the first one's read.
        is_slow = any([(file := stored_of(source)) and file.reads_ahead for source, _ in needs.reads])
        return shard * (each.shards + max(self.workers - 1, is_slow, 0) / 2) + others, held

    def _candidates(self, node: Node, room: int, to_disk: bool, levels: Sequence[int]) -> list[tuple[ShardPass, int]]:
        """The passes that may fit, each with its level, best first."""
        found: list[tuple[bool, float, int, ShardPass, int]] = []
        is_last, visited = dict[Shape, bool](), 0
        for order in _orders(node):
            if found and visited > _MOST_VISITS:
                break
            most = math.inf
            for edges in _halvings(node, self.chunks, order):
                if edges not in is_last and math.prod(edges) <= most:
                    is_last[edges], seen = True, list[set[Node]]()
                    for level in (
                        levels if (target := CutValue(node, edges)).groups * target.steps <= MOST_SHARDS else ()
                    ):
                        needs = self._needs(each := ShardPass([target]), each.typical, room, level)
                        cost, held = self._cost(each, needs, to_disk)
                        visited += len(needs.computed)
                        if len(needs.computed) > _LARGE_GRAPH and level == levels[0]:
                            most = 2 * math.prod(edges) * room / held  # larger shards cannot fit
                        if held <= room and each.stops not in seen:
                            found.append((each.shards < self.workers, cost, len(found), each, level))
                        seen.append(each.stops)
                        work = sum(
                            [costs.of_computing(x, box) for x, box, _ in needs.computed if parts.RULES[x.kind].is_cheap]
                        )
                        is_fine = 16 * held <= room and held <= _SMALL_SHARD and work <= 16 * room
                        # The estimate omits copies, such as a reshape's, so the last resort asks the planner.
                        is_fine = is_fine and (level != EAGER or each.held_bytes(needs, self.runner) <= room)
                        is_last[edges] &= is_fine and each.shards >= 8 * self.workers
                if is_last.get(edges):
                    break
        return [(each, level) for *_, each, level in sorted(found)]

    def measure(self, each: ShardPass, room: int, level: int | None) -> bool:
        """Find the pass's peak, and whether it fits. With a level, add the stops that any shard calls for."""
        while True:
            count, weights = len(each.stops), dict[Hashable, tuple[int, int]]()
            for shard in each.sampled_shards():
                needs = each.needs(shard) if level is None else self._needs(each, shard, room, level)
                made = sum([boxes.size_of(box) * node.dtype.itemsize for node, box, _ in needs.computed])
                # Shards of one form differ only in size, so the planner need see only the largest of each.
                nodes = [node for node, _ in needs.reads] + [node for node, _, _ in needs.computed]
                form = (len(needs.reads), *[node for node in nodes if node.kind is not UPDATE and node.inputs])
                weights[form] = max(weights.get(form, (0, 0)), (needs.read_bytes + made, -shard))
            if len(each.stops) == count:
                break
        each.peak_bytes = 0
        for _, shard in sorted(weights.values(), reverse=True)[:8]:
            if (held := each.held_bytes(each.needs(-shard), self.runner)) > each.peak_bytes:
                each.peak_bytes, each.heaviest = held, -shard
            if held > room:
                return False
        return True

    def cut(self, node: Node, room: int, to_disk: bool) -> ShardPass:
        """The best pass for a node.

        `room` is the memory for a shard, and for the result if it is not `to_disk` and is made in pieces.
        """
        whole = ShardPass([CutValue(node, domain_of(node))])
        needs = self._needs(whole, 0, room, THRIFTY)
        is_slight = (
            max(needs.read_bytes, node.nbytes) <= _SMALL_SHARD and self._cost(whole, needs, to_disk)[0] < 4 * costs.TASK
        )
        if is_slight and self.measure(whole, room, THRIFTY):
            return whole
        for levels in ((THRIFTY, CAUTIOUS), (EAGER,)):
            for each, level in self._candidates(node, room, to_disk, levels):
                left = room - node.nbytes * (not to_disk and (each.targets[0].groups > 1 or each.targets[0].carries))
                fits = each.held_bytes(each.needs(each.typical), self.runner) <= left
                if fits and self.measure(each, left, level):
                    return each
        *_, edges = _halvings(node, {}, _outermost)
        finest = ShardPass([CutValue(node, edges)])
        least = finest.held_bytes(self._needs(finest, 0, room, EAGER), self.runner)
        name = stored.name if (stored := stored_of(node)) else node.name
        raise OverLimit(f"{name} at {describe(node.source)}", least if least > room else None, self.limit)


def chunks_among(nodes: Sequence[Node], written: Iterable[Stored]) -> dict[int, int]:
    files = [stored for stored in (*map(stored_of, nodes), *written) if stored and stored.chunks]
    return {
        extent: edge
        for each in files
        for extent, edge in zip(each.shape, each.chunks or (), strict=True)
        if edge < extent
    }

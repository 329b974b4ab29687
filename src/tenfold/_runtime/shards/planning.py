"""The passes of a plan, their order, and where each value is kept between them."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tenfold._base.errors import OverLimit
from tenfold._graph.kinds import REDUCE
from tenfold._graph.node import Node
from tenfold._graph.recording import record_like
from tenfold._graph.stored import Stored
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.shards import costs, graphs, mergers
from tenfold._runtime.shards.cutting import Cutter, chunks_among
from tenfold._runtime.shards.passes import CutValue, ShardPass
from tenfold._runtime.shards.runner import Runner

_RESULTS, _BETWEEN = 0.75, 0.125  # the most of the limit for results, and for values between passes
_ALWAYS_IN_MEMORY = 64  # bytes


@dataclass
class ShardPlan:
    """The passes in order, and where their values are kept."""

    passes: list[ShardPass]
    copies: dict[Node, Node]  # each pending node's private copy
    outputs: list[Node]  # these and the nodes below are copies
    files: dict[Node, Stored]  # the files that outputs are saved in
    in_memory: set[Node]
    workers: int
    peak_bytes: int
    runner: Runner
    cached_bytes: int = 0  # of compressed files, which are kept on the disk once they are decoded
    uses_codecs: bool = False  # whether another library decodes or encodes its files

    def location_of(self, node: Node) -> str:
        if node in self.files:
            return self.files[node].name
        return (
            "cluster" if self.workers and node not in self.outputs else "memory" if node in self.in_memory else "disk"
        )


def _cut_alike(targets: Sequence[CutValue], finer: int) -> list[CutValue] | None:
    """The values on grids with the same numbers of shards, if there are any. The first edge is divided by `finer`."""
    axes = [[*x.group_axes, *x.step_axes] for x in targets]
    edges = [list(x.edges) for x in targets]
    for number, cut in enumerate(zip(*axes, strict=True)):
        parts = 1 if number else finer
        pairs = [(x.domain[axis], -(-x.edges[axis] // parts)) for x, axis in zip(targets, cut, strict=True)]
        count, is_one_length = max([-(-n // edge) for n, edge in pairs]), len({n for n, _ in pairs}) == 1
        chosen = [min([edge for _, edge in pairs]) if is_one_length else -(-n // count) for n, _ in pairs]
        if any([-(-n // edge) != count for (n, _), edge in zip(pairs, chosen, strict=True)]):
            return None
        for own, axis, edge in zip(edges, cut, chosen, strict=True):
            own[axis] = edge
    return [CutValue(x.node, tuple(own)) for x, own in zip(targets, edges, strict=True)]


def _common_grids(targets: Sequence[CutValue]) -> Iterator[list[CutValue]]:
    """Ways to cut the values so that they have the same shards, groups and steps."""
    first, last = targets[0], targets[-1]
    if len({(len(x.group_axes), len(x.step_axes)) for x in targets}) == 1:
        yield from filter(None, [_cut_alike(targets, 1), _cut_alike(targets, 2)])
    if first.edges != last.edges and len({(x.node.kind, x.domain, x.node.shape) for x in targets}) == 1:
        for model in (first, last) if first.node.kind is REDUCE else ():
            yield [CutValue(x.node, model.edges) for x in targets]


class _Planner:
    def __init__(
        self, outputs: Sequence[Node], files: Mapping[Node, Stored], limit: int, room: int, workers: int, runner: Runner
    ) -> None:
        nodes = pending_nodes(outputs)
        self.outputs, self.files, self.limit, self.room = outputs, files, limit, room
        self.cutter = Cutter(runner, costs.Estimates(nodes), limit, workers, chunks_among(nodes, files.values()), files)
        self.in_memory: set[Node] = set()
        self.held = 0  # the bytes of the results that are in memory

    def keep_results(self, share: float) -> None:
        self.in_memory, self.held = set(), 0
        for node in sorted(self.outputs, key=lambda node: node.nbytes):
            if node not in self.files and (
                self.held + node.nbytes <= share * self.limit or node.nbytes <= _ALWAYS_IN_MEMORY
            ):
                self.in_memory.add(node)
                self.held += node.nbytes

    def room_for(self, nodes: Sequence[Node], between: int) -> int:
        own = sum([node.nbytes for node in nodes if node in self.in_memory and node in self.outputs])
        return self.room if self.cutter.workers else self.limit - between - self.held + own

    def find(self) -> dict[Node, ShardPass]:
        """Cut a pass for each stored value, last first. A pass that computed what is later stored is cut again."""
        cutter, between = self.cutter, int(_BETWEEN * self.limit)
        cutter.stored = {node for node in self.outputs if node not in self.files and not graphs.is_given(node)}
        while True:
            found: dict[Node, ShardPass] = {}
            cutter.repeats, known = Counter(), set(cutter.stored)
            waiting = [(-node.serial, node) for node in self.outputs]
            heapq.heapify(waiting)
            while waiting:
                if (node := heapq.heappop(waiting)[1]) in found:
                    continue
                to_disk = node not in self.in_memory if node in self.outputs else not cutter.is_small(node)
                room = self.room_for([node], between) + node.nbytes * (node not in self.outputs and not to_disk)
                found[node] = each = cutter.cut(
                    node, room + node.nbytes * bool(cutter.workers and not to_disk), to_disk
                )
                cutter.stored |= each.stops
                cutter.repeats.update({x for x, _, _ in each.needs(each.heaviest).computed})
                for stop in each.stops:
                    heapq.heappush(waiting, (-stop.serial, stop))
            if not any([cutter.repeats[node] for node in cutter.stored - known]):
                return found

    def joined(self, first: ShardPass, second: ShardPass) -> ShardPass | None:
        """One pass for two that cut alike and read the same large value."""
        targets = [*first.targets, *second.targets]
        if any([x.carries or isinstance(x.merger, mergers.Gathering) for x in targets]):
            return None
        needs = [each.needs(each.typical) for each in (first, second)]
        reads = [{x for x, _ in each.reads if not self.cutter.is_small(x)} for each in needs]
        if not reads[0] & reads[1]:
            return None
        apart = [needs[0].read_bytes * first.shards, needs[1].read_bytes * second.shards]
        for alike in _common_grids(targets):
            both = ShardPass(alike, first.stops | second.stops)
            is_less = both.needs(both.typical).read_bytes * both.shards <= sum(apart) - min(apart) / 4
            if is_less and self.cutter.measure(both, self.room_for([], int(_BETWEEN * self.limit)), None):
                return both
        return None

    def ordered(self, found: dict[Node, ShardPass]) -> list[ShardPass]:
        stages: dict[Node, int] = {}
        passes: dict[int, list[ShardPass]] = {}
        for node in sorted(found, key=lambda node: node.serial):
            stages[node] = 1 + max([stages[stop] for stop in found[node].stops], default=0)
            peers = passes.setdefault(stages[node], [])
            for at in range(max(len(peers) - 4, 0), len(peers)):
                if both := self.joined(peers[at], found[node]):
                    peers[at] = both
                    break
            else:
                peers.append(found[node])
        return [each for stage in sorted(passes) for each in passes[stage]]

    def keep_between(self, passes: Sequence[ShardPass]) -> int:
        """Choose the values that stay in memory until their last reader, and give the plan's peak."""
        last = {stop: number for number, each in enumerate(passes) for stop in each.stops}
        live: dict[Node, int] = {}
        peak = results = 0
        for number, each in enumerate(passes):
            pieced = whole = 0
            for target in each.targets:
                node, is_pieced = target.node, target.groups > 1 or target.carries
                fits = self.cutter.is_small(node) and sum(live.values()) + node.nbytes <= _BETWEEN * self.limit
                if node not in self.outputs and (fits or node.nbytes <= _ALWAYS_IN_MEMORY):
                    self.in_memory.add(node)
                    live[node] = node.nbytes
                elif node in self.in_memory:
                    pieced += node.nbytes * is_pieced
                    whole += node.nbytes * (not is_pieced)  # its shard's peak has it
            peak = max(peak, results + pieced + sum(live.values()) + each.peak_bytes)
            results += pieced + whole
            live = {node: size for node, size in live.items() if last.get(node, 0) > number}
        return peak


def plan(
    copies: dict[Node, Node],
    results: Sequence[Node],
    targets: Sequence[Stored],
    limit: int,
    room: int,
    workers: int,
    runner: Runner,
) -> ShardPlan:
    """The first results are plain views of what goes to the `targets`. `room` is the memory of a task on a cluster."""
    views = [record_like(copies[node], copies[node].inputs) for node in results[: len(targets)]]  # no two are one
    others = list(dict.fromkeys([copies.get(node, node) for node in results[len(targets) :]]))
    readers = Counter([*others, *[x for node in pending_nodes([*views, *others]) for x in node.inputs]])
    # Without its view a scan, say, can be carried straight into the file. But no pass can read it back from there.
    saved = [x if graphs.is_given(x.inputs[0]) or readers[x.inputs[0]] > 1 else x.inputs[0] for x in views]
    wanted, files = [*saved, *others], dict(zip(saved, targets, strict=True))
    outputs = [*wanted, *graphs.remaining_checks(pending_nodes(wanted), wanted)]
    planner = _Planner(outputs, files, limit, room, workers, runner)
    planner.keep_results(_RESULTS)
    try:
        found = planner.find()
    except OverLimit:
        if planner.held <= _ALWAYS_IN_MEMORY:
            raise
        planner.keep_results(0)
        found = planner.find()
    passes = planner.ordered(found)
    peak = planner.keep_between(passes)
    return ShardPlan(passes, copies, outputs, files, planner.in_memory, workers, peak, runner)

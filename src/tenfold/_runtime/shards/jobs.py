"""Deciding that a graph needs shards, and seeing its plan through.

A plan runs on a private copy of the graph and without the lock, which each shard takes only for its kernels.
"""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from tenfold._base import counters, telemetry
from tenfold._base.dtypes import Array
from tenfold._base.errors import OverLimit
from tenfold._base.locks import unlocked
from tenfold._base.options import memory_limit, options, setting
from tenfold._base.source import describe
from tenfold._graph import boxes
from tenfold._graph.kinds import CONTRACT, REDUCE, VIEW
from tenfold._graph.node import CACHED, COMPUTED_BEFORE, Node
from tenfold._graph.stored import RowMajorFile, Stored, file_of, stored_of, window_bytes
from tenfold._graph.walk import held_elsewhere
from tenfold._runtime import keeping
from tenfold._runtime.shards import graphs, planning, rewriting, spills
from tenfold._runtime.shards.local import Local
from tenfold._runtime.shards.planning import ShardPlan
from tenfold._runtime.shards.runner import Runner

SMALLEST_DISTRIBUTED = 10**8  # bytes
_ALWAYS_KEPT = 1 << 16  # bytes of a value between passes
_SMALLEST_WATCHED = 1 << 28  # bytes that shards hold in all, below which no progress bar appears unasked
_SMALLEST_RESERVING = 200 * 10**6  # bytes of a limit
_PATIENCE = 2  # seconds before a progress bar appears unasked


def _is_for_cluster(nodes: Sequence[Node]) -> bool:
    if setting("cluster") is None:
        return False
    if any([(file := file_of(node)) and not file.is_shared and not isinstance(file, RowMajorFile) for node in nodes]):
        return False  # only this process can read it, and it is slow to send in parts
    given = {x for node in nodes for x in (node, *node.inputs) if graphs.is_given(x)}
    # Of a file, only what is taken counts.
    sliced = {x for node in nodes if node.kind is VIEW for x in node.inputs}
    sliced -= {x for node in nodes if node.kind is not VIEW for x in node.inputs}
    largest = max([node.nbytes for node in nodes if node not in sliced], default=0)
    return max(sum([x.nbytes for x in given - sliced]), largest) > SMALLEST_DISTRIBUTED


def needs_shards(nodes: list[Node], outputs: Sequence[Node], runner: Runner) -> bool:
    if any([file_of(x) or stored_of(x) for node in nodes for x in (node, *node.inputs)]) or _is_for_cluster(nodes):
        return True
    limit = memory_limit()
    return sum([node.nbytes for node in nodes]) > limit and runner.held_bytes(nodes, outputs) > limit


def plan_shards(
    nodes: list[Node], results: Sequence[Node], runner: Runner, files: Sequence[Stored] = ()
) -> tuple[ShardPlan, int]:
    """The plan, and the memory that a shard may use."""
    limit, workers, room = memory_limit(), 0, memory_limit()
    with options(device="cpu"):
        copies = graphs.copied(nodes, functools.partial(rewriting.rewritten, cache := spills.Cache()))
    if _is_for_cluster(nodes):
        from tenfold._runtime.shards import cluster  # it imports Dask

        sent = sum([x.nbytes for x in {x for node in nodes for x in node.inputs} if x.data is not None])
        workers, room = unlocked(cluster.capacity, setting("cluster"), limit, sent)
    with (
        options(device="cpu"),
        counters.timed(counters.PLANNING, "cut into shards"),
        telemetry.span("shard", nodes=len(nodes)),
    ):
        uses_codecs = bool(cache.files) or any([file.writes_behind for file in files])
        # A library holds several copies of each window. Under a small limit those are slight beside its own memory.
        reserved = 5 * window_bytes() if uses_codecs and limit >= _SMALLEST_RESERVING else 0
        shard_plan = planning.plan(copies, results, files, limit - reserved, room, workers, runner)
        if not workers:
            cache.decide(shard_plan.passes)
    shard_plan.cached_bytes, shard_plan.uses_codecs = cache.nbytes * cache.is_on, uses_codecs
    return shard_plan, room


def _require_disk(shard_plan: ShardPlan, limit: int) -> None:
    """Raise if the spills do not fit on the disk, and announce large ones."""
    last = {stop: each for each in shard_plan.passes for stop in each.stops}
    live: list[Node] = []
    written: list[Node] = []
    for each in shard_plan.passes:
        if spilled := [target.node for target in each.targets if shard_plan.location_of(target.node) == "disk"]:
            live, written = live + spilled, written + spilled
            if (wanted := sum([x.nbytes for x in live])) > (free := spills.free_bytes() - shard_plan.cached_bytes):
                where = tempfile.gettempdir(), free
                raise OverLimit(f"{spilled[0].name} at {describe(spilled[0].source)}", wanted, limit, where)
        live = [node for node in live if node in shard_plan.outputs or last[node] is not each]
    spills.announce(shard_plan.cached_bytes, "so as to decode its files only once")
    if largest := max(written, key=lambda node: node.nbytes, default=None):
        why = f"since {largest.name} at {describe(largest.source)} does not fit in memory_limit"
        spills.announce(sum([node.nbytes for node in written]), why)


def with_kept(nodes: list[Node], outputs: Sequence[Node]) -> list[Node]:
    """The outputs, what was cached, and what is done for the second time and is not large."""
    again = [x for x in keeping.worth_keeping(nodes) if x.keep == CACHED or 8 * x.nbytes <= memory_limit()]
    certain = graphs.wholly_needed(nodes, outputs)
    again = [x for x in again if x.keep == CACHED or x in certain]
    again += [x for x in nodes if x.keep == COMPUTED_BEFORE and _is_summary(x) and x not in certain and x not in again]
    return [*[node for node in outputs if node.data is None], *again]


def _is_summary(node: Node) -> bool:
    """Whether a node is a small reduction of much more data, and so is cheap to keep and costly to repeat."""
    is_small = node.kind in (REDUCE, CONTRACT) and node.nbytes <= min(_ALWAYS_KEPT, memory_limit() // 256)
    return is_small and max([x.nbytes for x in node.inputs]) > _ALWAYS_KEPT


def _note_summaries(nodes: Sequence[Node], shard_plan: ShardPlan) -> None:
    """Mark the summaries that shards computed in passing, or each row of `x / x.std(axis=0)` would read all of `x`."""
    if summaries := {shard_plan.copies[x]: x for x in nodes if x.data is None and not x.keep and _is_summary(x)}:
        for each in shard_plan.passes:
            for copy, box, _ in each.needs(each.heaviest).computed:
                if copy in summaries and boxes.size_of(box) * each.shards >= copy.size:
                    summaries[copy].keep = COMPUTED_BEFORE


@contextlib.contextmanager
def _progress(shard_plan: ShardPlan) -> Iterator[Any]:
    wanted, total = setting("progress"), sum([each.shards for each in shard_plan.passes])
    if not wanted or (
        wanted == "auto" and sum([x.shards * x.peak_bytes for x in shard_plan.passes]) < _SMALLEST_WATCHED
    ):
        yield None
        return
    from tqdm.auto import tqdm

    timing = {"disable": None, "delay": _PATIENCE, "leave": False} if wanted == "auto" else {}
    with tqdm(total=total, desc="tenfold", unit="shard", **timing) as bar:
        yield None if bar.disable else bar


def _execute(shard_plan: ShardPlan, room: int) -> dict[Node, Array]:
    _require_disk(shard_plan, memory_limit())
    for each in shard_plan.passes:
        for target in each.targets:
            if target.node in shard_plan.files:
                shard_plan.files[target.node].prepare(target.block)
    small = [x for x in shard_plan.in_memory if x.nbytes <= min(_ALWAYS_KEPT, room // 256) and not graphs.is_given(x)]
    kept = {*shard_plan.outputs, *small}
    with options(device="cpu"), _progress(shard_plan) as bar:
        if shard_plan.workers:
            from tenfold._runtime.shards.cluster import Cluster

            found = Cluster(setting("cluster"), shard_plan, kept, room, bar).run()
        else:
            found = Local(shard_plan, room // 4, bar).run(kept)
    for stored in filter(None, map(stored_of, shard_plan.copies.values())):
        stored.require_unchanged()
    return found


def run(nodes: list[Node], outputs: Sequence[Node], runner: Runner, files: Sequence[Stored] = ()) -> None:
    """Settle the outputs, or else write each to its file. After an error no node has changed."""
    held = held_elsewhere(nodes)
    results = list(dict.fromkeys([*outputs[: len(files)], *with_kept(nodes, outputs)]))
    certain = graphs.wholly_needed(nodes, outputs)
    shard_plan, room = plan_shards(nodes, results, runner, files)
    found = unlocked(_execute, shard_plan, room)
    for node in held & certain:
        node.keep = max(node.keep, COMPUTED_BEFORE) if node.data is None else node.keep
    for node in nodes:
        if node.data is None and (data := found.get(shard_plan.copies[node])) is not None:
            node.settle(data)
    if not held <= certain:
        _note_summaries(nodes, shard_plan)

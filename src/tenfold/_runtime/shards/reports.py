"""A plan of shards as users see it."""

from __future__ import annotations

from tenfold._base.source import describe
from tenfold._graph import boxes
from tenfold._graph.stored import stored_of
from tenfold._graph.walk import pending_nodes
from tenfold._runtime import evaluation, explain
from tenfold._runtime.shards import passes
from tenfold._runtime.shards.graphs import is_given
from tenfold._runtime.shards.planning import ShardPlan


def _one_shard(each: passes.ShardPass) -> explain.Plan:
    sweep = each.sweep(each.heaviest)
    outputs = [node for node in sweep.recipe()[0].graph(sweep.stand_in) if node.data is None]
    return (
        explain.report(*evaluation.planned_backend().fit(pending_nodes(outputs), outputs)[:2])
        if outputs
        else explain.Plan()
    )


def _pass(schedule: ShardPlan, each: passes.ShardPass) -> explain.Pass:
    nodes, sampled = [target.node for target in each.targets], list(each.surveyed())
    reads = [read for shard in sampled for read in each.sweep(shard).reads]
    from_disk = [
        boxes.size_of(box) * node.dtype.itemsize
        for node, box in reads
        if (schedule.place_of(node) == "disk" if node in each.stops else stored_of(node))
    ]
    places = tuple(map(schedule.place_of, nodes))
    return explain.Pass(
        tuple(["copy" if is_given(node) else node.name for node in nodes]),
        tuple(dict.fromkeys([describe(node.source) for node in nodes])),
        places,
        each.shards,
        each.targets[0].edges,
        sum(from_disk) * each.shards // len(sampled),
        sum([node.nbytes for node, place in zip(nodes, places, strict=True) if place not in ("memory", "cluster")]),
        each.peak_bytes,
    )


def report(schedule: ShardPlan) -> explain.Plan:
    shards = list(map(_one_shard, schedule.passes))
    return explain.Plan(
        tuple([step for plan in shards for step in plan.steps]),
        tuple([value for plan in shards for value in plan.inputs]),
        schedule.peak_bytes,
        tuple([size for plan in shards for size in plan.buffer_sizes]),
        sum([node.nbytes for node in schedule.outputs]),
        passes=tuple([_pass(schedule, each) for each in schedule.passes]),
    )

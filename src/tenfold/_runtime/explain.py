"""Telling what an evaluation would do, without running it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tenfold._base.dtypes import Shape
from tenfold._base.locks import lock
from tenfold._base.source import describe
from tenfold._graph import boxes, places
from tenfold._graph.kinds import LIBRARY, SLOT, VIEW
from tenfold._graph.node import Node
from tenfold._graph.stored import is_unread, stored_of
from tenfold._graph.walk import pending_nodes
from tenfold._runtime import sharding
from tenfold._runtime.explanations import Pass, Plan, Step, StoredValue
from tenfold._runtime.planning import backend_at, cpu_backend
from tenfold._runtime.work import results_to_plan

if TYPE_CHECKING:
    from tenfold._backends.running import Fitted
    from tenfold._planner.program import Instance
    from tenfold._runtime.shards.passes import ShardPass
    from tenfold._runtime.shards.planning import ShardPlan


def would_shard(nodes: list[Node], outputs: Sequence[Node]) -> bool:
    is_plain = not any([node.kind is SLOT or node.place.accelerator for node in nodes])
    return is_plain and sharding.is_needed(nodes, outputs)


def explain(outputs: Sequence[Node]) -> Plan:
    """The plan that evaluating these nodes would follow."""
    outputs = [node.stored for node in outputs]
    with lock:
        nodes = pending_nodes(outputs)
        if would_shard(nodes, outputs):
            from tenfold._runtime.shards import jobs

            return _report_shards(jobs.plan_shards(nodes, jobs.with_kept(nodes, outputs), sharding.ShardRunner())[0])
        if not (results := [node for node in results_to_plan(nodes, outputs) if node.kind is not SLOT]):
            return Plan()
        return report(*backend_at(places.common([node.place for node in results])).fit(nodes, results)[:2])


def shards_of(node: Node) -> tuple[Shape, str]:
    """The edges of a node's shards, and where they are or would be made."""
    with lock:
        nodes = pending_nodes([node])
        if nodes and would_shard(nodes, [node]):
            from tenfold._runtime.shards import jobs

            shard_plan, _ = jobs.plan_shards(nodes, [node], sharding.ShardRunner())
            (target,) = [x for each in shard_plan.passes for x in each.targets if x.node is shard_plan.copies[node]]
            file = stored_of(node.inputs[0] if node.kind is VIEW else node)
            location = "cluster" if shard_plan.workers else shard_plan.location_of(target.node)
            return target.block, file.name if file and is_unread(node) else location
    return node.shape, "disk" if stored_of(node) else str(node.place.device) if node.place.accelerator else "memory"


def report(fitted: Fitted, instance: Instance) -> Plan:
    """Describe a fitted plan in the records that users see."""
    from tenfold._backends.attribution import fused_nodes
    from tenfold._planner.translation import KernelStep

    binding, nodes, template = fitted.binding, instance.nodes, fitted.binding.template
    schedules = iter([name for each in fitted.executables if each for name in each.schedules])

    def stored(entry_id: int) -> StoredValue:
        node, reason = nodes[template.spares.get(entry_id, entry_id)], template.reasons.get(entry_id)
        name = "input" if reason is None else node.name
        return StoredValue(name, binding.shape_of(entry_id), node.dtype, reason or "it is given", describe(node.source))

    values = {entry_id: stored(entry_id) for entry_id in binding.inputs}
    inputs, steps = tuple(values.values()), []
    for step in template.steps:
        # An update reads nothing of the value that it changes, but comes after whatever made that.
        changed = [
            entry_id if entry_id in values else template.entries[entry_id].inputs[0]
            for entry_id in step.writes
            if entry_id not in template.spares and template.entries[entry_id].kind.writes_in_place
        ]
        reads = tuple([values[entry_id] for entry_id in dict.fromkeys([*step.reads, *changed]) if entry_id in values])
        values.update({entry_id: stored(entry_id) for entry_id in step.writes})
        fused, stores = fused_nodes(binding, step, nodes), tuple([values[entry_id] for entry_id in step.writes])
        sources = dict.fromkeys([*[describe(node.source) for node in fused], *[value.source for value in stores]])
        schedule = next(schedules) if isinstance(step, KernelStep) else None
        if schedule is None and (node := nodes[step.writes[0]]).kind is LIBRARY and node.detail.is_native:
            schedule = "blocks"
        is_copy = isinstance(step, KernelStep) and not step.computes
        names = tuple([node.name for node in fused if node.kind is not VIEW and not is_copy])
        steps.append(Step(schedule is not None, names, reads, stores, tuple(sources), schedule))
    sizes = tuple([buffer.nbytes for stretch in binding.stretches for buffer in stretch.allocates])
    output_bytes = sum([values[entry_id].nbytes for entry_id in template.kept])
    return Plan(tuple(steps), inputs, fitted.peak_bytes, sizes, output_bytes, fitted.device.device)


def _one_shard(each: ShardPass) -> Plan:
    needs = each.needs(each.heaviest)
    outputs = [node for node in needs.portable()[0].graph(needs.stand_in) if node.data is None]
    return report(*cpu_backend().fit(pending_nodes(outputs), outputs)[:2]) if outputs else Plan()


def _pass(shard_plan: ShardPlan, each: ShardPass) -> Pass:
    from tenfold._runtime.shards.graphs import is_given

    nodes, sampled = [target.node for target in each.targets], list(each.sampled_shards())
    reads = [read for shard in sampled for read in each.needs(shard).reads]
    from_disk = [
        boxes.size_of(box) * node.dtype.itemsize
        for node, box in reads
        if (shard_plan.location_of(node) == "disk" if node in each.stops else stored_of(node))
    ]
    locations = tuple(map(shard_plan.location_of, nodes))
    return Pass(
        tuple(["copy" if is_given(node) else node.name for node in nodes]),
        tuple(dict.fromkeys([describe(node.source) for node in nodes])),
        locations,
        each.shards,
        each.targets[0].edges,
        sum(from_disk) * each.shards // len(sampled),
        sum(
            [
                node.nbytes
                for node, location in zip(nodes, locations, strict=True)
                if location not in ("memory", "cluster")
            ]
        ),
        each.peak_bytes,
    )


def _report_shards(shard_plan: ShardPlan) -> Plan:
    shards = list(map(_one_shard, shard_plan.passes))
    return Plan(
        tuple([step for plan in shards for step in plan.steps]),
        tuple([value for plan in shards for value in plan.inputs]),
        shard_plan.peak_bytes,
        tuple([size for plan in shards for size in plan.buffer_sizes]),
        sum([node.nbytes for node in shard_plan.outputs]),
        passes=tuple([_pass(shard_plan, each) for each in shard_plan.passes]),
    )

"""Telling what an evaluation would do, without running it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tenfold._base.dtypes import Shape
from tenfold._base.locks import lock
from tenfold._base.source import describe
from tenfold._graph import boxes, places
from tenfold._graph.kinds import SLOT, VIEW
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
    outputs = [node.stored for node in outputs]
    with lock:
        nodes = pending_nodes(outputs)
        if would_shard(nodes, outputs):
            from tenfold._runtime.shards import jobs

            return _report_shards(jobs.schedule_for(nodes, jobs.with_kept(nodes, outputs), sharding.ShardRunner())[0])
        if not (results := [node for node in results_to_plan(nodes, outputs) if node.kind is not SLOT]):
            return Plan()
        return report(*backend_at(places.common([node.place for node in results])).fit(nodes, results)[:2])


def shards_of(node: Node) -> tuple[Shape, str]:
    """The edges of a node's shards, and where they are or would be made."""
    with lock:
        nodes = pending_nodes([node])
        if nodes and would_shard(nodes, [node]):
            from tenfold._runtime.shards import jobs

            schedule, _ = jobs.schedule_for(nodes, [node], sharding.ShardRunner())
            (target,) = [x for each in schedule.passes for x in each.targets if x.node is schedule.copies[node]]
            file = stored_of(node.inputs[0] if node.kind is VIEW else node)
            place = "cluster" if schedule.workers else schedule.place_of(target.node)
            return target.block, file.name if file and is_unread(node) else place
    return node.shape, "disk" if stored_of(node) else str(node.place.device) if node.place.accelerator else "memory"


def report(fitted: Fitted, instance: Instance) -> Plan:
    from tenfold._backends.attribution import fused_nodes
    from tenfold._planner.translation import KernelStep

    binding, nodes, template = fitted.binding, instance.nodes, fitted.binding.template
    schedules = iter([name for each in fitted.executables if each for name in each.schedules])

    def stored(slot: int) -> StoredValue:
        node, reason = nodes[template.spares.get(slot, slot)], template.reasons.get(slot)
        name = "input" if reason is None else node.name
        return StoredValue(name, binding.shape_of(slot), node.dtype, reason or "it is given", describe(node.source))

    values = {slot: stored(slot) for slot in binding.inputs}
    inputs, steps = tuple(values.values()), []
    for step in template.steps:
        # An update reads nothing of the value that it changes, but comes after whatever made that.
        changed = [
            slot if slot in values else template.entries[slot].inputs[0]
            for slot in step.writes
            if slot not in template.spares and template.entries[slot].kind.writes_in_place
        ]
        reads = tuple([values[slot] for slot in dict.fromkeys([*step.reads, *changed]) if slot in values])
        values.update({slot: stored(slot) for slot in step.writes})
        fused, stores = fused_nodes(binding, step, nodes), tuple([values[slot] for slot in step.writes])
        sources = dict.fromkeys([*[describe(node.source) for node in fused], *[value.source for value in stores]])
        schedule = next(schedules) if isinstance(step, KernelStep) else None
        is_copy = isinstance(step, KernelStep) and not step.computes
        names = tuple([node.name for node in fused if node.kind is not VIEW and not is_copy])
        steps.append(Step(schedule is not None, names, reads, stores, tuple(sources), schedule))
    sizes = tuple([buffer.nbytes for stretch in binding.stretches for buffer in stretch.allocates])
    output_bytes = sum([values[slot].nbytes for slot in template.kept])
    return Plan(tuple(steps), inputs, fitted.peak_bytes, sizes, output_bytes, fitted.device.device)


def _one_shard(each: ShardPass) -> Plan:
    sweep = each.sweep(each.heaviest)
    outputs = [node for node in sweep.recipe()[0].graph(sweep.stand_in) if node.data is None]
    return report(*cpu_backend().fit(pending_nodes(outputs), outputs)[:2]) if outputs else Plan()


def _pass(schedule: ShardPlan, each: ShardPass) -> Pass:
    from tenfold._runtime.shards.graphs import is_given

    nodes, sampled = [target.node for target in each.targets], list(each.surveyed())
    reads = [read for shard in sampled for read in each.sweep(shard).reads]
    from_disk = [
        boxes.size_of(box) * node.dtype.itemsize
        for node, box in reads
        if (schedule.place_of(node) == "disk" if node in each.stops else stored_of(node))
    ]
    places = tuple(map(schedule.place_of, nodes))
    return Pass(
        tuple(["copy" if is_given(node) else node.name for node in nodes]),
        tuple(dict.fromkeys([describe(node.source) for node in nodes])),
        places,
        each.shards,
        each.targets[0].edges,
        sum(from_disk) * each.shards // len(sampled),
        sum([node.nbytes for node, place in zip(nodes, places, strict=True) if place not in ("memory", "cluster")]),
        each.peak_bytes,
    )


def _report_shards(schedule: ShardPlan) -> Plan:
    shards = list(map(_one_shard, schedule.passes))
    return Plan(
        tuple([step for plan in shards for step in plan.steps]),
        tuple([value for plan in shards for value in plan.inputs]),
        schedule.peak_bytes,
        tuple([size for plan in shards for size in plan.buffer_sizes]),
        sum([node.nbytes for node in schedule.outputs]),
        passes=tuple([_pass(schedule, each) for each in schedule.passes]),
    )

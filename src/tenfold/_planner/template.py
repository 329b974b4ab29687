"""Templates: a program's steps, and which values share memory. Aliasing is decided here and nowhere else.

A step may overwrite a buffer only if no later step reads it, nothing that outlives the plan needs it, and the step
reads each of its elements only where it writes that element.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tenfold._graph.kinds import CHECK, INPUT, LIBRARY, SCATTER
from tenfold._planner import translation
from tenfold._planner.grouping import find_clusters
from tenfold._planner.indices import identity
from tenfold._planner.inlining import Group, find_groups
from tenfold._planner.program import SCALAR, Entry, Program
from tenfold._planner.translation import KernelStep, LibraryStep, Reference, Step


@dataclass(slots=True)
class Template:
    entries: list[Entry]
    reasons: dict[int, str]
    kept: set[int]  # slots whose buffers outlive the plan
    steps: list[Step] = field(default_factory=list)
    homes: dict[int, int] = field(default_factory=dict)  # a slot, to the earlier one whose buffer it takes over
    spares: dict[int, int] = field(default_factory=dict)  # a buffer that is no slot, to a slot with its shape

    def home(self, slot: int) -> int:
        return self.homes.get(slot, slot)


def make_template(program: Program, overwrite_inputs: bool, tested_whole: Sequence[int] = ()) -> Template:
    entries = [Entry(*entry) for entry in program.entries]
    required = dict.fromkeys(tested_whole, "every element is tested for errors, though only some are used")
    required |= dict.fromkeys(program.outputs, "it is a result")
    at_first = len(required)
    steps, groups, stored = _find_steps(entries, required)
    # A scatter cannot work in place while it reads its target, and its operands are usually far smaller than that.
    for step in steps:
        if (entry := entries[step.writes[0]]).kind is SCATTER and entry.inputs[0] in step.reads:
            required.update(
                {each: "the scatter reads what it writes" for each in entry.inputs[1:] if each not in required}
            )
    if len(required) > at_first:
        steps, groups, stored = _find_steps(entries, required)
    needed = _needed_later(entries, program.held, stored)
    kept = {*program.outputs, *needed.intersection(stored, groups)}
    template = Template(entries, {slot: group.reason for slot, group in groups.items()}, kept)
    # A NumPy step or an index check may raise, and the inputs are then needed to try again.
    overwrite_inputs &= not any(entry.kind is LIBRARY or entry.kind is CHECK for entry in entries)
    disposable = {slot for slot, entry in enumerate(entries) if entry.kind is INPUT and entry.detail.disposable}
    _share_buffers(template, steps, disposable - needed if overwrite_inputs else set())
    return template


def _find_steps(entries: list[Entry], required: dict[int, str]) -> tuple[list[Step], dict[int, Group], set[int]]:
    groups, stored = find_groups(entries, required)
    clusters = find_clusters(entries, groups)
    for cluster in clusters:
        own = {group.root for group in cluster.groups}
        stored.update([slot for group in cluster.groups for slot, _ in group.reads if slot not in own])
    steps: list[Step] = []
    for cluster in clusters:
        slot = cluster.groups[0].root
        if cluster.sealed:
            steps.append(translation.STEPS[entries[slot].kind](entries, slot, groups))
        else:
            steps.append(translation.translate(entries, cluster, groups, stored))
    return steps, groups, stored


def _needed_later(entries: Sequence[Entry], held: Sequence[int], stored: set[int]) -> set[int]:
    """What something outside the plan holds, and for one that stays pending, its history back to values in memory."""
    needed = set(held)
    for slot in range(len(entries) - 1, -1, -1):
        if slot in needed and slot not in stored:
            needed.update(entries[slot].inputs)
    return needed


def _share_buffers(template: Template, steps: list[Step], disposable: set[int]) -> None:
    entries = template.entries
    reads = [
        [*step.reads, *[entries[slot].inputs[0] for slot in step.writes if entries[slot].kind.writes_in_place]]
        for step in steps
    ]
    last_read = {slot: order for order, slots in enumerate(reads) for slot in slots}
    for order, step in enumerate(steps):
        dying = [
            slot
            for slot in dict.fromkeys(reads[order])
            if last_read[slot] == order
            and slot not in template.kept
            and (slot in disposable or entries[slot].kind not in (INPUT, SCALAR))
        ]
        if isinstance(step, LibraryStep):
            template.steps.append(step)
        elif entries[step.writes[0]].kind.writes_in_place:
            _place_update(template, step, entries[step.writes[0]].inputs[0] in dying)
        else:
            _place_map(template, step, dying)


def _reads_only_where_written(step: KernelStep, source: int, target: int) -> bool:
    written = next(reference for reference in step.references if reference.slot == target)
    same = Reference(source, written.coordinates, written.flat)
    return all(reference == same for reference in step.references if reference.slot == source)


def _place_map(template: Template, step: KernelStep, dying: list[int]) -> None:
    template.steps.append(step)
    has_passes = any(value.op in ("reduce", "scan", "top") for value in step.kernel.values)
    for target, store in zip(step.writes, step.kernel.stores, strict=True):
        # A row may be read again after some of it is stored, but a value for the whole row is stored last.
        if has_passes and (len(step.writes) > 1 or step.kernel.accesses[store.access].axes != step.kernel.outer):
            continue
        for source in dying:
            # A concat's first piece is read where it is written, but is shorter: its guard tells.
            alike = template.entries[source][3:] == template.entries[target][3:] and source not in step.guarded_reads
            if alike and _reads_only_where_written(step, source, target):
                template.homes[target] = template.home(source)
                dying.remove(source)
                break


def _place_update(template: Template, step: KernelStep, base_dies: bool) -> None:
    entries, (slot,) = template.entries, step.writes
    base, _, region, *_ = entries[slot].inputs
    if not base_dies or (entries[slot].kind is SCATTER and base in step.reads):
        template.steps += [translation.translate_copy(entries, slot, base, slot, identity(entries[slot].shape)), step]
        return
    template.homes[slot] = template.home(base)
    if _reads_only_where_written(step, base, slot):
        template.steps.append(step)
        return
    # The right side is read whole before anything is written. That moves the region twice, but never the whole base.
    spare = len(entries) + len(template.spares)
    template.spares[spare] = region
    template.reasons[spare] = "the assignment overlaps what it reads"
    template.steps += [
        translation.translate_update(entries, slot, template.reasons, spare),
        translation.translate_copy(entries, region, spare, slot, translation.region_of(entries, slot)),
    ]

"""Templates: a program's steps, and which values share memory. Aliasing is decided here and nowhere else.

A step may overwrite a buffer only if no later step reads it, nothing that outlives the plan needs it, and the step
reads each of its elements only where it writes that element.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from tenfold._graph.kinds import CHECK, INPUT, LIBRARY, SCATTER
from tenfold._graph.node import Kind
from tenfold._kernels.kernel import Site
from tenfold._planner import translation, watching
from tenfold._planner.grouping import merge_groups
from tenfold._planner.indices import identity
from tenfold._planner.inlining import Group, find_groups
from tenfold._planner.program import SCALAR, Entry, Program
from tenfold._planner.sizing import Sizing, sizings
from tenfold._planner.translation import KernelStep, LibraryStep, Reference, Step


@dataclass(eq=False)
class Template:
    """A program's steps, and which of their values share a buffer. It holds for every size."""

    entries: list[Entry]
    reasons: dict[int, str]  # why each group's root is not inlined
    kept: set[int]  # entries whose buffers outlive the plan
    steps: list[Step] = field(default_factory=list)
    homes: dict[int, int] = field(default_factory=dict)  # an entry, to the earlier one whose buffer it takes over
    spares: dict[int, int] = field(default_factory=dict)  # an extra buffer's id, to an entry with its shape

    @functools.cached_property
    def sizings(self) -> list[Sizing | None]:
        """For each step that is a kernel, how its launch follows from the sizes."""
        return sizings(self.entries, self.steps, self.spares)

    @functools.cached_property
    def lifetimes(self) -> list[tuple[list[tuple[int, int, bool]], list[int]]]:
        """For each step, what it writes and the homes that die with it.

        Each write is an entry, its home, and whether that needs an array of its own shape, as results and the operands
        of NumPy steps do.
        """
        last_use = {self.home(s): order for order, step in enumerate(self.steps) for s in (*step.reads, *step.writes)}
        kept = {self.home(entry_id) for entry_id in self.kept}
        shaped = kept | {self.home(s) for step in self.steps if type(step) is LibraryStep for s in step.reads}
        return [
            (
                [(entry_id, self.home(entry_id), self.home(entry_id) in shaped) for entry_id in step.writes],
                [
                    home
                    for home in dict.fromkeys(map(self.home, (*step.reads, *step.writes)))
                    if last_use[home] == order and home not in kept
                ],
            )
            for order, step in enumerate(self.steps)
        ]

    @functools.cached_property
    def sites(self) -> list[tuple[tuple[Site, ...], list[list[int]]]]:
        """For each kernel, its risky values and the entries that each stands for."""
        risky, kernels = watching.risky_entries(self.entries), [x for x in self.steps if type(x) is KernelStep]
        found = [watching.sites_of(step, self.entries, risky) for step in kernels]
        return [(tuple(each), list(each.values())) for each in found]

    @functools.cached_property
    def ids_by_kind(self) -> dict[Kind, list[int]]:
        found = collections.defaultdict(list)
        for entry_id, entry in enumerate(self.entries):
            found[entry.kind].append(entry_id)
        return found

    def home(self, entry_id: int) -> int:
        return self.homes.get(entry_id, entry_id)


def make_template(program: Program, overwrite_inputs: bool, tested_whole: Sequence[int] = ()) -> Template:
    """Plan a program. The entries in `tested_whole` are stored, so that every element is tested for errors."""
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
    template = Template(entries, {entry_id: group.reason for entry_id, group in groups.items()}, kept)
    # A NumPy step or an index check may raise, and the inputs are then needed to try again.
    overwrite_inputs &= not any(entry.kind is LIBRARY or entry.kind is CHECK for entry in entries)
    disposable = {entry_id for entry_id, entry in enumerate(entries) if entry.kind is INPUT and entry.detail.disposable}
    _share_buffers(template, steps, disposable - needed if overwrite_inputs else set())
    return template


def _find_steps(entries: list[Entry], required: dict[int, str]) -> tuple[list[Step], dict[int, Group], set[int]]:
    groups, stored = find_groups(entries, required)
    kernels = merge_groups(entries, groups)
    for kernel_groups in kernels:
        own = {group.root for group in kernel_groups.groups}
        stored.update(
            [entry_id for group in kernel_groups.groups for entry_id, _ in group.reads if entry_id not in own]
        )
    steps: list[Step] = []
    for kernel_groups in kernels:
        entry_id = kernel_groups.groups[0].root
        if kernel_groups.sealed:
            steps.append(translation.STEPS[entries[entry_id].kind](entries, entry_id, groups))
        else:
            steps.append(translation.translate(entries, kernel_groups, groups, stored))
    return steps, groups, stored


def _needed_later(entries: Sequence[Entry], held: Sequence[int], stored: set[int]) -> set[int]:
    """The entries that something outside the plan holds, and the history of any that stay pending, back to memory."""
    needed = set(held)
    for entry_id in range(len(entries) - 1, -1, -1):
        if entry_id in needed and entry_id not in stored:
            needed.update(entries[entry_id].inputs)
    return needed


def _share_buffers(template: Template, steps: list[Step], disposable: set[int]) -> None:
    entries = template.entries
    reads = [
        [
            *step.reads,
            *[entries[entry_id].inputs[0] for entry_id in step.writes if entries[entry_id].kind.writes_in_place],
        ]
        for step in steps
    ]
    last_read = {entry_id: order for order, entry_ids in enumerate(reads) for entry_id in entry_ids}
    for order, step in enumerate(steps):
        dying = [
            entry_id
            for entry_id in dict.fromkeys(reads[order])
            if last_read[entry_id] == order
            and entry_id not in template.kept
            and (entry_id in disposable or entries[entry_id].kind not in (INPUT, SCALAR))
        ]
        if isinstance(step, LibraryStep):
            template.steps.append(step)
        elif entries[step.writes[0]].kind.writes_in_place:
            _add_update(template, step, entries[step.writes[0]].inputs[0] in dying)
        else:
            _add_map(template, step, dying)


def _reads_only_where_written(step: KernelStep, source: int, target: int) -> bool:
    written = next(reference for reference in step.references if reference.entry_id == target)
    same = Reference(source, written.coordinates, written.flat)
    return all(reference == same for reference in step.references if reference.entry_id == source)


def _add_map(template: Template, step: KernelStep, dying: list[int]) -> None:
    """Add a step that makes new arrays. Each takes over the buffer of a dying operand where that is safe."""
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


def _add_update(template: Template, step: KernelStep, base_dies: bool) -> None:
    """Add an update or a scatter: in place if its base dies here, and otherwise on a copy of the base."""
    entries, (entry_id,) = template.entries, step.writes
    base, _, region, *_ = entries[entry_id].inputs
    if not base_dies or (entries[entry_id].kind is SCATTER and base in step.reads):
        template.steps += [
            translation.translate_copy(entries, entry_id, base, entry_id, identity(entries[entry_id].shape)),
            step,
        ]
        return
    template.homes[entry_id] = template.home(base)
    if _reads_only_where_written(step, base, entry_id):
        template.steps.append(step)
        return
    # The right side is read whole before anything is written. That moves the region twice, but never the whole base.
    spare = len(entries) + len(template.spares)
    template.spares[spare] = region
    template.reasons[spare] = "the assignment overlaps what it reads"
    template.steps += [
        translation.translate_update(entries, entry_id, template.reasons, spare),
        translation.translate_copy(entries, region, spare, entry_id, translation.region_of(entries, entry_id)),
    ]

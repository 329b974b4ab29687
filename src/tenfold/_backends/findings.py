"""Watching a plan's launches for floating-point errors, and reading the flags that they raise."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tenfold._graph.node import REDUCE, SCAN, Node
from tenfold._kernels.faults import INVALID, KINDS, OVER
from tenfold._kernels.kernel import OF_OPERAND, SITE_FLAGS, SUSPECT, Watch, first_flag
from tenfold._planner import watching
from tenfold._planner.binding import Binding
from tenfold._planner.program import Instance


class Watched(NamedTuple):
    launch: int
    start: int  # of its flags in the report
    slots: list[list[int]]  # for each site


class Findings:
    """It gives the binding's launches their watches. A run's report is a byte for each of their flags."""

    def __init__(self, binding: Binding, instance: Instance, results: list[int]) -> None:
        (stretch,), entries = binding.stretches, binding.template.entries
        self._nodes = instance.slots
        risky, lasting = watching.risky_slots(entries), {*results, *range(len(binding.inputs))}
        writes = [{binding.words[slot] for slot in step.writes} for step in stretch.steps]
        # Launches that may be run again. A plan that works in place changes all that the caller sees in one call.
        self.repeatable = len(writes)
        if binding.overwrites_inputs:
            self.repeatable = next(order for order, words in enumerate(writes) if not lasting.isdisjoint(words))
        self.watched: list[Watched] = []
        self.size, word = 0, binding.address_count + len(binding.offsets(instance.starts))
        for order, step in enumerate(stretch.steps):
            if sites := watching.sites_of(step, entries, risky):
                watch = Watch(tuple(sites), order >= self.repeatable, word=word + len(self.watched))
                stretch.launches[order] = stretch.launches[order]._replace(watch=watch)
                self.watched.append(Watched(order, self.size, list(sites.values())))
                self.size += watch.flags
        self._totals = {slot for slot in risky if entries[slot].kind in (REDUCE, SCAN)}

    def suspects(self, report: bytes) -> set[int]:
        """The launches that met an infinity or a NaN."""
        return {each.launch for each in self.watched if report[each.start + SUSPECT]}

    def errors(self, report: bytes) -> tuple[tuple[Node, str], ...]:
        raised: dict[int, set[int]] = defaultdict(set)
        for _, start, sites in self.watched:
            for site, slots in enumerate(sites):
                for flag in [x for x in range(SITE_FLAGS) if report[start + first_flag(site) + x]]:
                    for slot in slots:
                        raised[slot].add(flag)
        nodes = sorted([node for node, slot in self._nodes.items() if slot in raised], key=lambda node: node.serial)
        return tuple([(node, kind) for node in nodes for kind in self._kinds(self._nodes[node], raised)])

    def _kinds(self, slot: int, raised: dict[int, set[int]]) -> list[str]:
        flags = raised[slot]
        if slot not in self._totals:
            return [KINDS[flag] for flag in sorted(flags)]
        return [kind for flag, kind in enumerate((OVER, INVALID)) if flag in flags and flag + OF_OPERAND not in flags]

"""Watching a plan's launches for floating-point errors, and reading the flags that they raise."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from tenfold._base import float_errors
from tenfold._base.errstate import WORDS
from tenfold._graph.kinds import CONTRACT, MAP, REDUCE, SCAN, SCATTER
from tenfold._graph.node import Node
from tenfold._kernels.faults import INVALID, KINDS, OVER
from tenfold._kernels.kernel import OF_OPERAND, SITE_FLAGS, SUSPECT, Launch, Watch, first_flag
from tenfold._planner.binding import Binding

PATIENCE = 16  # runs without a suspect, after which watches are coarse again
_NAMES = {REDUCE: "reduce", SCAN: "accumulate", CONTRACT: "matmul", SCATTER: "at"}  # in NumPy's warnings


class WatchedLaunch(NamedTuple):
    """A launch that has a watch."""

    launch: int  # its number in the plan
    start: int  # of its flags in the report
    entry_ids: list[list[int]]  # the entries that each site stands for


def repeatable_launches(binding: Binding, results: list[int]) -> int:
    """How many of the first launches may be run again.

    If the plan works in place, they end at the first that changes what the caller sees. The rest run in one call.
    """
    (stretch,), lasting = binding.stretches, {*results, *range(len(binding.inputs))}
    writes = [{binding.words[entry_id] for entry_id in step.writes} for step in stretch.steps]
    if not binding.overwrites_inputs:
        return len(writes)
    return next(order for order, words in enumerate(writes) if not lasting.isdisjoint(words))


class Findings:
    """Gives a binding's launches their watches, and reads a run's report, which has a byte for each of their flags."""

    def __init__(self, binding: Binding, first_precise: int | None) -> None:
        self._stretches, self._entries = binding.stretches, binding.template.entries
        self.watched: list[WatchedLaunch] = []
        self.size, first_word = 0, binding.frame_size
        places = [(each.launches, at) for each in binding.stretches for at in range(len(each.launches))]
        for order, ((launches, at), (sites, entry_ids)) in enumerate(zip(places, binding.template.sites, strict=True)):
            if sites:
                is_precise = first_precise is not None and order >= first_precise
                watch = Watch(sites, is_precise, False, first_word + len(self.watched))
                launches[at] = Launch(*launches[at][:3], watch)
                self.watched.append(WatchedLaunch(order, self.size, entry_ids))
                self.size += watch.flags

    def launches_by_stretch(self, expecting_nans: Collection[int]) -> list[list[Launch]]:
        """The launches, where those whose numbers are given have a precise watch that expects NaNs."""
        found, order = [stretch.launches.copy() for stretch in self._stretches], 0
        for launches in found:
            for at, launch in enumerate(launches):
                if order + at in expecting_nans and launch.watch:
                    launches[at] = launch._replace(watch=launch.watch._replace(is_precise=True, expects_nans=True))
            order += len(launches)
        return found

    def suspects(self, report: bytes) -> set[int]:
        """The launches that met an infinity or a NaN."""
        return {each.launch for each in self.watched if report[each.start + SUSPECT]}

    def has_errors(self, report: bytes) -> bool:
        return any([self._kinds(entry_id, flags) for entry_id, flags in self._raised(report).items()])

    def errors(self, report: bytes, entry_ids: Mapping[Node, int]) -> tuple[tuple[Node, str], ...]:
        raised = self._raised(report)
        nodes = sorted(
            [node for node, entry_id in entry_ids.items() if entry_id in raised], key=lambda node: node.serial
        )
        return tuple([(node, kind) for node in nodes for kind in self._kinds(entry_ids[node], raised[entry_ids[node]])])

    def _raised(self, report: bytes) -> dict[int, set[int]]:
        raised: dict[int, set[int]] = defaultdict(set)
        for _, start, sites in self.watched:
            for site, entry_ids in enumerate(sites):
                for flag in [x for x in range(SITE_FLAGS) if report[start + first_flag(site) + x]]:
                    for entry_id in entry_ids:
                        raised[entry_id].add(flag)
        return raised

    def _kinds(self, entry_id: int, flags: set[int]) -> list[str]:
        if self._entries[entry_id].kind not in (REDUCE, SCAN):
            return [KINDS[flag] for flag in sorted(flags)]
        return [kind for flag, kind in enumerate((OVER, INVALID)) if flag in flags and flag + OF_OPERAND not in flags]


def note_errors(errors: Iterable[tuple[Node, str]]) -> None:
    """Note each error in NumPy's words. The nodes must still be pending."""
    for node, kind in errors:
        name = _NAMES.get(node.kind, node.name)
        if node.kind is MAP and name != "cast":
            name = "power" if name.startswith("pow") else node.detail.reference.__name__
        float_errors.note(node.source, f"{WORDS[kind]} encountered in {name}")

"""Deciding whether what compiled code left behind is what NumPy leaves.

A difference counts as a fault only once NumPy has given the same answer twice, with nothing read from outside.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any

from tenfold._features.checking import differences
from tenfold._features.checking.differences import Bound, Difference
from tenfold._features.checking.findings import Unchecked, Verdict
from tenfold._features.checking.reruns import Order, Summary, Way
from tenfold._features.checking.snapshots import Snapshot
from tenfold._features.checking.states import Named, Text

_WATCHING = 4  # a watched run may take this many times as long
_NUDGES = 2
_ABSENT = Text("missing")


class Judge:
    """Compares `ours`, the state after a run of compiled code, with the states after NumPy's runs in a snapshot."""

    def __init__(self, snapshot: Snapshot, ours: list[Named], turns: int | None, seconds: float) -> None:
        self.snapshot, self.ours, self.turns, self.seconds = snapshot, ours, turns, seconds
        self.numpy_seconds = 0.0

    def _rerun(self, order: Order, seconds: float) -> tuple[Summary, Iterator[tuple[int, str, Any]]]:
        messages = self.snapshot.ask(order, seconds)
        return next(messages), (each for batch in messages for each in batch)

    def _values(self, way: Way, names: dict[int, str], seed: int = 0) -> tuple[Summary, dict[int, Any]]:
        summary, values = self._rerun(Order(way, self.turns, frozenset(names), seed), _WATCHING * self.seconds)
        return summary, {at: value for at, name, value in values if name == names[at]}

    def verdict(self, bound: Bound | None, minds_zeros: bool) -> Verdict:
        summary, values = self._rerun(Order(Way.PLAIN, self.turns), self.seconds)
        self.numpy_seconds = summary.seconds
        names: dict[int, str] = {}
        pairs: dict[int, tuple[Any, Any]] = {}  # our value and NumPy's, where they differ by more than rounding
        found = [Difference()]
        is_aligned = True  # once the names differ, so do the structures, and the rest cannot be paired
        for at, name, theirs in values:
            own_name, ours = self.ours[at] if at < len(self.ours) else ("", None)
            if is_aligned and own_name != name:
                is_aligned, names[at], pairs[at] = False, name, (_ABSENT, theirs)
            elif is_aligned and not differences.is_same(ours, theirs, minds_zeros):
                if (difference := differences.measure(name, ours, theirs, bound)).fault:
                    names[at], pairs[at] = name, (ours, theirs)
                else:
                    found.append(difference)
        if is_aligned and summary.count < len(self.ours):
            (name, ours), at = self.ours[summary.count], summary.count
            names[at], pairs[at] = name, (ours, _ABSENT)
        unrepeatable = self._look_again(names, pairs, bound, found) if pairs else []
        if unrepeatable and not is_aligned:
            raise Unchecked(f"{unrepeatable[0]} is not repeatable")
        worst = max(found, key=lambda each: (bool(each.fault), each.size < math.inf, each.size, bool(each.remark)))
        if unrepeatable:
            remark = f"{worst.remark or 'same bits'}, apart from {unrepeatable[0]}"
            return Verdict(worst.size, "", f"{remark}{' and others' * (len(unrepeatable) > 1)} (not repeatable)")
        return Verdict(*worst)

    def _look_again(
        self, names: dict[int, str], pairs: dict[int, tuple[Any, Any]], bound: Bound | None, found: list[Difference]
    ) -> list[str]:
        """Add these pairs' differences to `found`, and give the names of those that NumPy itself does not repeat."""
        summary, again = self._values(Way.WATCHED, names)
        nudged = []
        for seed in range(_NUDGES if bound else 0):
            nudged.append(self._values(Way.NUDGED, names, 101 * seed)[1])
        if bound and bound.epsilon > sys.float_info.epsilon:
            nudged.append(self._values(Way.WIDENED, names)[1])
        unrepeatable = []
        for at, (ours, theirs) in pairs.items():
            second = again.get(at, _ABSENT)
            if differences.is_same(theirs, second) or differences.is_only_uninitialised(theirs, second):
                others = [each[at] for each in nudged if at in each]
                found.append(differences.measure(names[at], ours, theirs, bound, second, others))
            else:
                unrepeatable.append(names[at])
        if (summary.influence or unrepeatable) and any([each.fault for each in found]):
            raise Unchecked(summary.influence or f"{unrepeatable[0]} is not repeatable")
        return unrepeatable

"""What a plan must compute and test so that it meets every floating-point error that NumPy would."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tenfold._base.dtypes import BOOL
from tenfold._graph.kinds import REDUCE, SCAN, SCATTER, UPDATE, VIEW
from tenfold._graph.layout import Layout
from tenfold._kernels import faults
from tenfold._kernels.kernel import CONTRACTION, Site
from tenfold._kernels.values import Value
from tenfold._planner.program import Entry, Instance
from tenfold._planner.translation import KernelStep


def _is_contraction(entry: Entry) -> bool:
    return entry.kind is REDUCE and entry.detail.strategy == CONTRACTION


def risky_slots(entries: Sequence[Entry]) -> set[int]:
    """Those that can have errors. The products of a contraction count as part of it."""

    def is_risky(entry: Entry) -> bool:
        if _is_contraction(entry):
            return faults.is_inexact(entry.dtype)
        return bool(entry.inputs) and entry.kind.can_fault(entry.detail, entries[entry.inputs[-1]].dtype, entry.dtype)

    products = {entry.inputs[0] for entry in entries if _is_contraction(entry)}
    return {slot for slot, entry in enumerate(entries) if is_risky(entry)} - products


def _cover(layouts: Sequence[Layout], size: int) -> bool:
    """The marks take an eighth of the memory that NumPy would need for the value itself."""
    if sum([math.prod(layout.shape) for layout in layouts]) < size:
        return False
    is_read = np.zeros(size, BOOL)
    for shape, strides, offset in layouts:
        distinct = [extent if stride else 1 for extent, stride in zip(shape, strides, strict=True)]
        np.ndarray(distinct, BOOL, is_read, offset, strides)[...] = True
    return bool(is_read.all())


def partly_used(entries: Sequence[Entry], outputs: Sequence[int], instance: Instance) -> list[int]:
    """The slots to store, since an error could otherwise hide in an element that nothing reads."""
    risky, whole, found = risky_slots(entries), set(outputs), []
    follows_risk: list[bool] = []
    for slot, entry in enumerate(entries):
        follows_risk.append(slot in risky or any([follows_risk[operand] for operand in entry.inputs]))
    views: dict[int, list[Layout]] = {}
    for slot, entry in reversed(list(enumerate(entries))):
        is_region = entry.kind is VIEW and slot not in whole and slot not in views
        if is_region or not follows_risk[slot]:
            continue
        if slot not in whole and not _cover(views.get(slot, ()), math.prod(instance.geometry[slot][0])):
            if slot not in risky and entry.kind not in (REDUCE, SCAN, UPDATE, SCATTER):
                continue
            found.append(slot)
        if entry.kind is VIEW and not entry.detail.covers:
            views.setdefault(entry.inputs[0], []).append(instance.layouts[slot])
        else:
            whole.update(entry.inputs[:2] if entry.kind is UPDATE else entry.inputs)
    return found


def sites_of(step: KernelStep, entries: Sequence[Entry], risky: set[int]) -> dict[Site, list[int]]:
    """A kernel's risky values, each with the slots that it stands for."""
    sites: dict[Site, list[int]] = {}
    heirs: dict[Value, int] = {}
    for place, value in reversed(list(enumerate(step.kernel.values))):
        # One with no axes costs nothing to test, and its heir might be in a piece of a concat that is never read.
        heir = heirs.get(value) if value.axes else None
        if slots := [slot for slot in step.origins.get(value, ()) if slot in risky]:
            site, heir = Site(place, heir, _is_contraction(entries[slots[0]])), len(sites)
            sites[site] = slots
        if heir is not None:
            heirs.update(dict.fromkeys(faults.spreads_from(value), heir))
    return sites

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


def risky_entries(entries: Sequence[Entry]) -> set[int]:
    """The entries that can have floating-point errors. The products of a contraction count as part of it."""

    def is_risky(entry: Entry) -> bool:
        if _is_contraction(entry):
            return faults.is_inexact(entry.dtype)
        return bool(entry.inputs) and entry.kind.can_fault(entry.detail, entries[entry.inputs[-1]].dtype, entry.dtype)

    products = {entry.inputs[0] for entry in entries if _is_contraction(entry)}
    return {entry_id for entry_id, entry in enumerate(entries) if is_risky(entry)} - products


def _cover(layouts: Sequence[Layout], size: int) -> bool:
    """Whether these views read every element. The marks take an eighth of the memory that NumPy's value would."""
    if sum([math.prod(layout.shape) for layout in layouts]) < size:
        return False
    is_read = np.zeros(size, BOOL)
    for shape, strides, offset in layouts:
        distinct = [extent if stride else 1 for extent, stride in zip(shape, strides, strict=True)]
        np.ndarray(distinct, BOOL, is_read, offset, strides)[...] = True
    return bool(is_read.all())


def partly_used(entries: Sequence[Entry], outputs: Sequence[int], instance: Instance) -> list[int]:
    """The entries to store, since an error could otherwise hide in an element that nothing reads."""
    risky, whole, found = risky_entries(entries), set(outputs), []
    follows_risk: list[bool] = []
    for entry_id, entry in enumerate(entries):
        follows_risk.append(entry_id in risky or any([follows_risk[operand] for operand in entry.inputs]))
    views: dict[int, list[Layout]] = {}
    for entry_id, entry in reversed(list(enumerate(entries))):
        is_region = entry.kind is VIEW and entry_id not in whole and entry_id not in views
        if is_region or not follows_risk[entry_id]:
            continue
        if entry_id not in whole and not _cover(views.get(entry_id, ()), math.prod(instance.geometry[entry_id][0])):
            if entry_id not in risky and entry.kind not in (REDUCE, SCAN, UPDATE, SCATTER):
                continue
            found.append(entry_id)
        if entry.kind is VIEW and not entry.detail.covers:
            views.setdefault(entry.inputs[0], []).append(instance.layouts[entry_id])
        else:
            whole.update(entry.inputs[:2] if entry.kind is UPDATE else entry.inputs)
    return found


def sites_of(step: KernelStep, entries: Sequence[Entry], risky: set[int]) -> dict[Site, list[int]]:
    """A kernel's risky values, each with the entries that it stands for."""
    sites: dict[Site, list[int]] = {}
    heirs: dict[Value, int] = {}
    for number, value in reversed(list(enumerate(step.kernel.values))):
        # A value with no axes is free to test, and its heir might be in a piece of a concat that is never read.
        heir = heirs.get(value) if value.axes else None
        if entry_ids := [entry_id for entry_id in step.origins.get(value, ()) if entry_id in risky]:
            site, heir = Site(number, heir, _is_contraction(entries[entry_ids[0]])), len(sites)
            sites[site] = entry_ids
        if heir is not None:
            heirs.update(dict.fromkeys(faults.spreads_from(value), heir))
    return sites

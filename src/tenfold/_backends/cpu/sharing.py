"""The ways in which tasks share a kernel, and the choice between them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfold._kernels import kernel as kernels
from tenfold._kernels.kernel import SHORT, Kernel, Launch, members
from tenfold._kernels.values import Value, in_order

WHOLE = kernels.ROWS  # a task runs all the passes for its own rows
PARTS = kernels.CHUNKS  # rows are cut into chunks, and a second phase merges the chunks' states
COLUMNS = kernels.COLUMNS  # likewise, but vectors run across the rows, a few steps at a time, to read memory in order
ATOMIC = kernels.ONE_SHOT  # each chunk adds its sums to shared ones, and the last to finish stores the results
CHAINED = "chained scan"  # a task scans a chunk into its cache, takes its turn to learn the offset, and stores
RANGES = "target ranges"  # each thread goes through all of a scatter, and writes only its own part of the target
INSERTION = "insertion"  # as WHOLE, with the winners so far kept in order
RADIX = "radix sort"  # as WHOLE, with candidates collected and sorted whenever they fill a buffer

_FEW_ROWS, _LONG_ROW = 128, 1 << 16
_LONGEST_ROW = 1 << 26  # a task that took a longer one would keep Ctrl-C waiting
_MOST_INSERTED = 32
_SMALLEST_SHARED_TARGET = 1 << 18  # bytes; within the cache a write costs less than skipping one
_FEW_SLICES, _WIDE_SLICE = 16, 2048


def choose(launch: Launch, extents: Sequence[int], looped: int, vectorised: int, descends: bool) -> str:
    """How tasks share a kernel that has no reduction beside its passes.

    `descends` says that vectors run across the rows, because neighbouring rows are closer in memory than a row's
    elements.
    """
    kernel = launch.kernel
    outer, inner = kernel.outer & looped, kernel.inner & looped
    rows, length = (math.prod([extents[axis] for axis in members(axes)]) for axes in (outer, inner))
    long = not outer or length > (_LONG_ROW if rows < _FEW_ROWS else _LONGEST_ROW)
    if kernel.ordered:
        return RANGES if _needs_ranges(launch, extents, outer & ~kernel.ordered, vectorised) else WHOLE
    if not inner:
        return WHOLE
    if any(value.op == "scan" for value in kernel.values):
        return CHAINED if (long or descends) and _has_only_first_scans(kernel) else WHOLE
    if _revisits_rows(kernel):
        return WHOLE
    if kernel.chosen_strategy is not None:
        wanted = next(each for each in (WHOLE, PARTS, COLUMNS, ATOMIC) if each == kernel.chosen_strategy.schedule)
        return PARTS if wanted == COLUMNS and not outer & vectorised else wanted
    return COLUMNS if descends else PARTS if long else WHOLE


def choose_for_top(launch: Launch) -> str:
    return INSERTION if launch.extents[-1] <= _MOST_INSERTED else RADIX


def _needs_ranges(launch: Launch, extents: Sequence[int], independent: int, vectorised: int) -> bool:
    """Whether a scatter has too few independent slices for the threads, and a target large enough to divide."""
    (store,) = launch.kernel.stores
    slices = math.prod(
        [-(-extents[a] // _WIDE_SLICE) if vectorised >> a & 1 else extents[a] for a in members(independent)]
    )
    length = launch.placements[store.value.operands[1].detail].fixed_offset or 0
    stride = launch.placements[store.access].strides[launch.kernel.rank]
    return (
        slices < _FEW_SLICES
        and length > SHORT
        and length * stride * store.value.dtype.itemsize >= _SMALLEST_SHARED_TARGET
    )


def _has_only_first_scans(kernel: Kernel) -> bool:
    """Whether it has no pass, and no scan of another's result. Only then can chunks be scanned apart."""
    scans = [value for value in kernel.values if value.op == "scan"]
    has_pass = any(value.op == "reduce" and value.detail.axes == kernel.inner for value in kernel.values)
    return not has_pass and all(value.op != "scan" for value in in_order([scan.operands[0] for scan in scans]))


def _revisits_rows(kernel: Kernel) -> bool:
    """Whether any pass, or any store along the inner axes, needs the result of a pass."""
    after_pass: set[Value] = set()
    for value in kernel.values:
        follows = not after_pass.isdisjoint(value.operands)
        is_pass = value.op == "reduce" and value.detail.axes == kernel.inner
        if follows and is_pass:
            return True
        if follows or is_pass:
            after_pass.add(value)
    return any(
        store.value in after_pass and kernel.accesses[store.access].axes & kernel.inner for store in kernel.stores
    )

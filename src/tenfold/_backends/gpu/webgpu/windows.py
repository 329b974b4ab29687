"""Fitting a dispatch into a device's bindings, which are few and of limited size.

It binds only the window of each buffer that it touches, page by page. If that takes too many bindings, the windows are
copied into one buffer. If they are too large for that, the job is cut in half.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import NamedTuple

from tenfold._backends.gpu import staging
from tenfold._backends.gpu.device import NARROW, Arguments
from tenfold._backends.gpu.jobs import AccessKey, BufferKey, Dispatch, Job, depths, divided_up, find
from tenfold._kernels.kernel import members

ALIGNMENT = 256  # bytes; no device asks for more of a binding's offset


class Window(NamedTuple):
    """A range of a buffer's bytes, the accesses that touch it, and how they use it."""

    buffer: BufferKey
    start: int
    end: int
    accesses: tuple[AccessKey, ...]
    use: int

    @property
    def nbytes(self) -> int:
        return self.end - self.start


class Bindings(NamedTuple):
    """A device's limits on what one dispatch may bind."""

    most_pages: int
    page_bytes: int  # a power of two
    largest_buffer: int

    def pages(self, nbytes: int) -> int:
        return divided_up(nbytes, self.page_bytes)

    def hold(self, windows: list[Window]) -> bool:
        """Whether the windows can be bound where they are."""
        sizes = [window.nbytes for window in windows]
        return sum(map(self.pages, sizes)) <= self.most_pages and max(sizes) < 2 * NARROW

    def hold_together(self, windows: list[Window]) -> bool:
        """Whether the windows can be bound after they are copied into one buffer."""
        total = sum([rounded_up(window.nbytes) for window in windows])
        return self.pages(total) <= self.most_pages and total <= min(self.largest_buffer, NARROW)


def rounded_up(nbytes: int, unit: int = ALIGNMENT) -> int:
    return divided_up(nbytes, unit) * unit


def _window_of(dispatch: Dispatch, access: AccessKey, use: int, frame: Arguments) -> Window:
    bound, job = dispatch.bound_access(access), dispatch.job
    assert bound.buffer is not None and bound.dtype is not None
    start, end = 0, frame.nbytes(bound.buffer)
    if job and not bound.roams:
        offset, size = frame.offset(bound), bound.dtype.itemsize
        reaches = [(job.extents[axis] - 1) * bound.strides[axis] for axis in members(job.live)]
        # A piece of a concat has offsets beyond its buffer, where it is not read.
        start = min(max((offset + sum([x for x in reaches if x < 0])) * size, 0), end - 1)
        end = max(min((offset + sum([x for x in reaches if x > 0]) + 1) * size, end), start + 1)
    return Window(bound.buffer, start // ALIGNMENT * ALIGNMENT, rounded_up(end, 4), (access,), use)


def windows_of(dispatch: Dispatch, uses: Mapping[AccessKey, int], frame: Arguments, bindings: Bindings) -> list[Window]:
    """The windows that a dispatch touches.

    The windows of one buffer are merged unless they are far apart. They never overlap, and are all used alike.
    """
    by_buffer: dict[BufferKey, list[Window]] = {}
    for access, use in uses.items():
        window = _window_of(dispatch, access, use, frame)
        by_buffer.setdefault(window.buffer, []).append(window)
    found: list[Window] = []
    for windows in by_buffer.values():
        use, merged = functools.reduce(operator.or_, [window.use for window in windows]), list[Window]()
        for window in sorted(windows, key=lambda each: each.start):
            last = merged[-1] if merged else window
            if merged and (window.start < last.end or window.end - last.start <= bindings.page_bytes):
                merged[-1] = last._replace(end=max(last.end, window.end), accesses=(*last.accesses, *window.accesses))
            else:
                merged.append(window)
        found += [each._replace(accesses=tuple([x for x in uses if x in each.accesses]), use=use) for each in merged]
    return found


def halves(job: Job) -> list[Job] | None:
    """The same work in smaller jobs, cut along the axis that reaches furthest."""
    kernel = job.kernel
    ordered = [axis for axis in members(kernel.ordered & job.live) if job.extents[axis] > 1]
    has_passes = any(depths(kernel).values()) or find(kernel, "scan") is not None
    free = kernel.outer & ~kernel.ordered | kernel.inner * (find(kernel, "top") is None)
    # Only along its first axis do the halves of a scatter follow one another.
    axes = [axis for axis in (*members(free & job.live), *ordered[:1]) if job.extents[axis] > 1]
    in_memory = [
        bound for bound, access in zip(job.bound_accesses, kernel.accesses, strict=True) if access.dtype is not None
    ]

    def reach(axis: int) -> int:
        return (job.extents[axis] - 1) * (1 + sum([abs(bound.strides[axis]) for bound in in_memory if not bound.roams]))

    if (axis := max(axes, key=reach, default=None)) is None:
        return None
    half = divided_up(job.extents[axis], 2)
    if has_passes and kernel.inner >> axis & 1:
        return staging.in_chunks(job, axis, half) if half > 1 else None
    return [job.part(axis, 0, half), job.part(axis, half, job.extents[axis] - half)]

"""Choosing the templates and stages for a job. The choice rests on sizes and limits alone, so results repeat."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tenfold._backends.gpu import blas, products, ranking, rows, scatter, staging
from tenfold._backends.gpu.jobs import Dispatch, Job, Limits, divided_up, find, is_pass
from tenfold._kernels.kernel import CHUNKS, COLUMNS, ONE_SHOT, ROWS

# None of these has been tuned on hardware.
_CHUNK_STEPS = 32  # that each thread takes through a chunk
_MOST_CHUNKS_UNCUT = 4  # longer runs of additions would lose digits
_BUSY_THREADS = 1 << 16
_DEEPEST_PRODUCT = 1 << 14


def schedule(job: Job, limits: Limits) -> tuple[str, list[Dispatch]]:
    """The name that `explain` gives to a job's arrangement, and its dispatches."""
    name, stages = _stages(job, limits)
    return name, [each for x in stages for each in (schedule(x, limits)[1] if isinstance(x, Job) else (x,))]


def _stages(job: Job, limits: Limits) -> tuple[str, Sequence[Job | Dispatch]]:
    kernel = job.kernel
    is_atomic = kernel.strategy is not None and kernel.strategy.schedule == ONE_SHOT
    # Work with a loose place gets its strategy before its device, which may turn out to lack the atomics.
    if is_atomic and any([is_pass(kernel, x) and x.dtype not in limits.atomic_dtypes for x in kernel.values]):
        return _stages(job._replace(kernel=dataclasses.replace(kernel, strategy=None)), limits)
    if (top := find(kernel, "top")) is not None:
        return "selection and sort", ranking.stages(job, top)
    if (scattered := find(kernel, "scatter")) is not None:
        if scatter.is_atomic(scattered, limits):
            return "atomic additions", [rows.dispatch(job, rows.schedule(job, limits))]
        return "sorted by target", scatter.stages(job, limits)
    if product := products.recognise(job):
        if limits.has_blas and (stages := blas.stages(job, product)):
            return "cuBLAS", stages
        if job.extents[product.depth] > _DEEPEST_PRODUCT:
            return "tiled product, in chunks", staging.in_chunks(job, product.depth, _DEEPEST_PRODUCT)
        return "tiled product", [products.dispatch(job, product)]
    form = rows.schedule(job := staging.on_integers(job), limits)
    if form.inner and (cut := _cut(job, form)):
        return ONE_SHOT if is_atomic else COLUMNS if form.team.is_across else CHUNKS, staging.in_chunks(job, *cut)
    return "map" if not form.inner else COLUMNS if form.team.is_across else ROWS, [rows.dispatch(job, form)]


def _cut(job: Job, form: rows.Rows) -> tuple[int, int] | None:
    """The inner axis to cut into chunks, if any, and their length along it."""
    kernel, (chosen, groups) = job.kernel, job.kernel.chosen_strategy or (None, 0)
    # A step that runs a nested reduction is as much work as that has elements.
    nested = [job.count(x.detail.axes) for x in kernel.values if x.op == "reduce" and not is_pass(kernel, x)]
    steps = divided_up(_CHUNK_STEPS, max([1, *nested]))
    length, chunk = job.count(kernel.inner), form.team.lanes * form.packing.width * steps
    if chosen == ONE_SHOT:
        axis = max(form.inner, key=job.extents.__getitem__)
        return axis, divided_up(job.extents[axis], groups)
    is_idle = job.count(kernel.outer) * form.team.lanes < _BUSY_THREADS and not rows.revisits(kernel)
    if chosen == ROWS or (chosen != CHUNKS and length <= chunk * (1 if is_idle else _MOST_CHUNKS_UNCUT)):
        return None
    count = max(divided_up(length, chunk), 2)
    axis = next((x for x in form.inner if job.extents[x] >= count), max(form.inner, key=job.extents.__getitem__))
    extent = job.extents[axis]
    return axis, max(min(chunk * extent // length, divided_up(extent, 2) if chosen == CHUNKS else extent - 1), 1)

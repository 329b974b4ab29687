"""Handing a standard product to a device's BLAS. Work before and after it becomes maps through scratch memory."""

from __future__ import annotations

from typing import NamedTuple

from tenfold._backends.gpu import products
from tenfold._backends.gpu.jobs import BoundAccess, Dispatch, Job
from tenfold._backends.gpu.products import Product
from tenfold._backends.gpu.staging import Stages, mask, substituted
from tenfold._base import dtypes
from tenfold._graph.elementwise import CAST
from tenfold._kernels.kernel import Store
from tenfold._kernels.values import Value

OPERANDS = ("first", "second", "result")
_LARGEST = 2**31 - 1


class Matrix(NamedTuple):
    """How a matrix lies in memory, in BLAS's column-major terms."""

    is_transposed: bool
    leading: int
    batch_stride: int


class BlasCall(NamedTuple):
    """`result = first @ second`. The three matrices' accesses are the dispatch's extras."""

    rows: int
    columns: int
    depth: int
    batch: int
    matrices: tuple[Matrix, ...]


def _matrix(job: Job, bound: BoundAccess, rows: int, columns: int, batch: tuple[int, ...]) -> Matrix | None:
    step = sum([bound.strides[axis] for axis in batch])
    for is_transposed, (fast, slow) in enumerate(((rows, columns), (columns, rows))):
        if bound.strides[fast] == 1 and job.extents[fast] <= bound.strides[slow] <= _LARGEST and step >= 0:
            return Matrix(bool(is_transposed), bound.strides[slow], step)
    return None


def _widened_half(value: Value) -> Value | None:
    is_cast = value.op == "apply" and value.detail is CAST and value.dtype is dtypes.FLOAT32
    return value.operands[0] if is_cast and dtypes.is_half(value.operands[0].dtype) else None


def stages(job: Job, form: Product) -> list[Job | Dispatch] | None:
    """The call to BLAS with any maps before and after it, or None if BLAS cannot do this product."""
    kernel, batch, total = job.kernel, form.batch, products.total_of(job.kernel)
    if not products.is_standard(kernel) or len(batch) > 1 or max(job.extents) > _LARGEST:
        return None
    order = (form.fast, 1 - form.fast)
    rows, columns = (form.edges[side] for side in order)
    operands = [total.operands[0].operands[side] for side in order]
    first, second = map(_widened_half, operands)
    if first is not None and second is not None and first.dtype is second.dtype:
        operands = [first, second]
    parts, before, after = Stages(job), list[Job](), list[Job]()
    shapes, accesses = ((rows, form.depth), (form.depth, columns), (rows, columns)), []
    for value, shape in zip(operands, shapes, strict=False):
        if value.op == "load" and _matrix(job, job.bound_accesses[value.detail], *shape, batch):
            accesses.append(value.detail)
        else:
            axes = (*[axis for axis in batch if value.axes >> axis & 1], *sorted(shape))
            accesses.append(parts.scratch(value.dtype, axes))
            before.append(parts.job([Store(accesses[-1], value)], mask(axes)))
    (access, stored), *others = kernel.stores
    direct = _matrix(job, job.bound_accesses[access], rows, columns, batch)
    if stored is total and not others and direct and not direct.is_transposed:
        accesses.append(access)
    else:
        accesses.append(parts.scratch(total.dtype, (*batch, columns, rows)))
        after.append(parts.job(substituted(kernel.stores, {total: parts.load(accesses[-1])}), kernel.outer))
    bound_accesses = [parts.bound_accesses[access] for access in accesses]
    matrices = [_matrix(job, bound, *shape, batch) for bound, shape in zip(bound_accesses, shapes, strict=True)]
    sizes = [job.extents[axis] for axis in (rows, columns, form.depth)]
    call = BlasCall(sizes[0], sizes[1], sizes[2], job.count(mask(batch)), tuple(filter(None, matrices)))
    return [*before, Dispatch(None, call, None, 0, dict(zip(OPERANDS, bound_accesses, strict=True))), *after]

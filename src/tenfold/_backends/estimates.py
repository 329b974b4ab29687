"""What a plan will cost, known before any device is loaded.

The rates are for one core, fitted to the benchmarks at four sizes on an AMD EPYC with AVX-512.
"""

from __future__ import annotations

import math

from tenfold._backends.attribution import bytes_moved
from tenfold._kernels.kernel import CONTRACTION, SHORT, Launch, members
from tenfold._kernels.values import Value
from tenfold._planner.binding import Binding
from tenfold._planner.translation import KernelStep

# Picoseconds for each byte of the elements: of an operation of cost 1, a product's step, a load and a scan.
_OPERATION, _PRODUCT, _LOAD, _SCAN = 3.8, 6.5, 5.3, 57
# Picoseconds for each index of a gather, each element of a scatter, and each result of a reduction.
_GATHERED, _SCATTERED, _REDUCED = 1000, 1500, 400
# Picoseconds for each byte moved, and the size from which a launch's data no longer fits in the caches.
_FROM_CACHE, _FROM_MEMORY, _CACHE_BYTES = 8, 22, 16_000_000
SMALLEST_CHAINED = 1 << 22  # bytes that a launch stores. The next launch would find fewer in the cache anyway.
# The cores assumed. Then, in picoseconds: the shortest launch that they share, the cost of sharing, and of a call.
_CORES, _LEAST_SHARED, _SHARING, _CALL = 2, 8e6, 1e6, 2e6


def _picoseconds(value: Value, launch: Launch) -> float:
    def points(axes: int) -> int:
        return math.prod([launch.extents[axis] for axis in members(axes)])

    op, count, first = value.op, points(value.axes), (*value.operands, value)[0]
    if op == "apply":
        width = max([each.dtype.itemsize for each in (value, *value.operands)]) * (1 + (value.dtype.kind == "c"))
        return float(_OPERATION * value.detail.cost * width * count)
    if op == "reduce":
        is_product = launch.kernel.strategy == CONTRACTION and value.detail.axes == launch.kernel.inner
        each = _PRODUCT - _OPERATION if is_product else _OPERATION * (1 if len(value.operands) == 1 else 5)
        return each * first.dtype.itemsize * points(value.axes | value.detail.axes) + _REDUCED * count
    if op == "gather":
        return _GATHERED * points(first.axes) + 8 * _LOAD * value.dtype.itemsize * count
    if op in ("scan", "top"):
        return _SCAN * first.dtype.itemsize * points(first.axes)
    return _SCATTERED * count if op == "scatter" else _LOAD * value.dtype.itemsize * count


def seconds(binding: Binding) -> float:
    """The estimated time of one run's kernels, on two cores."""
    launches: list[tuple[KernelStep, Launch]] = [
        pair for stretch in binding.stretches for pair in zip(stretch.steps, stretch.launches, strict=True)
    ]
    moved = [bytes_moved(binding, *pair) for pair in launches]
    total, rate = _CALL, _FROM_CACHE if max(moved, default=0) < _CACHE_BYTES else _FROM_MEMORY
    for (_, launch), nbytes in zip(launches, moved, strict=True):
        alone = rate * nbytes + sum([_picoseconds(value, launch) for value in launch.kernel.values])
        total += alone if alone < _LEAST_SHARED else alone / _CORES + _SHARING
    return total * 1e-12


def kernels(binding: Binding) -> int:
    """How many distinct kernels need compiling. Code depends on short extents and strides, but not on long ones."""

    def coarsely(numbers: tuple[int, ...]) -> tuple[int | None, ...]:
        return tuple([number if abs(number) <= SHORT else None for number in numbers])

    return len(
        {
            (kernel, coarsely(extents), *[coarsely(each.strides) for each in placements], watch and watch[:2])
            for stretch in binding.stretches
            for kernel, extents, placements, watch in stretch.launches
        }
    )

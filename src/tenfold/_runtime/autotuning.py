"""Finding the fastest schedule for a kind of reduction by timing each."""

from __future__ import annotations

import functools
import math
import time

import numpy as np

from tenfold._backends.cpu.target import host
from tenfold._base import disk_cache
from tenfold._base.devices import Place
from tenfold._base.dtypes import DType, Shape
from tenfold._base.locks import lock
from tenfold._base.options import thread_count
from tenfold._graph import build
from tenfold._graph.node import Node
from tenfold._graph.reductions import reduce
from tenfold._graph.walk import pending_nodes
from tenfold._kernels.kernel import SCHEDULES, SHORT, Strategy
from tenfold._kernels.monoids import Fold
from tenfold._runtime import placement
from tenfold._runtime.planning import backend_at

_MOST_TIMED_ELEMENTS = 1 << 24  # far beyond the caches, so more would rank the schedules no differently
_REPEATS = 5


def fastest_schedule(name: Fold, node: Node, axes: tuple[int, ...]) -> str:
    """The fastest schedule for a reduction. Shapes share a result if their long extents have the same bit lengths."""
    shape = [extent if extent <= SHORT else 3 << extent.bit_length() - 2 for extent in node.shape]
    while math.prod(shape) > _MOST_TIMED_ELEMENTS:
        shape[shape.index(max(shape))] //= 2
    return _fastest(name, tuple(shape), node.dtype, axes, thread_count(), node.place.firm)


@functools.lru_cache(1024)
def _fastest(name: Fold, shape: Shape, dtype: DType, axes: tuple[int, ...], threads: int, place: Place) -> str:
    where = place.accelerator.description if place.accelerator else f"{threads} threads of {host().name} {host().flags}"
    key = f"schedule of {name} over {axes} of {dtype}{shape} on {where}"
    known = (disk_cache.read(key) or b"").decode()
    if known in SCHEDULES:
        return known
    sample = build.adopt_at(placement.moved(np.ones(shape, dtype), place), place)
    winner = min(SCHEDULES, key=lambda schedule: min([_time(name, sample, axes, schedule) for _ in range(_REPEATS)]))
    disk_cache.write(key, winner.encode())
    return winner


def _time(name: Fold, sample: Node, axes: tuple[int, ...], schedule: str) -> float:
    result = reduce(name, sample, axes, strategy=Strategy(schedule))
    with lock:
        start = time.perf_counter()
        backend_at(sample.place).plan(pending_nodes([result]), [result])()
        if sample.place.accelerator is not None:
            sample.place.accelerator.synchronize()
        return time.perf_counter() - start

"""Work that only waits for memory, beside the bandwidth that bare Numba loops reach with a reused output."""

from __future__ import annotations

import numpy as np

from benchmarks.measure import least_time

SHAPE = (65_536, 1024)  # 268 MB of float32, far beyond the caches

# Each has the arrays that it reads and writes.
CASES = {
    "a.sum()": (lambda a, b: a.sum(), 1, 0),
    "a.max(axis=1)": (lambda a, b: a.max(axis=1), 1, 0),
    "a.sum(axis=0)": (lambda a, b: a.sum(axis=0), 1, 0),
    "(a * b).sum()": (lambda a, b: (a * b).sum(), 2, 0),
    "2 * a": (lambda a, b: 2 * a, 1, 1),
    "a + 2 * b": (lambda a, b: a + 2 * b, 2, 1),
}


def _limits(a: np.ndarray, b: np.ndarray) -> dict[str, float]:
    from numba import prange

    from benchmarks.engines.numba_tools import PARTS, kernel, plus, single

    @kernel
    def read(a):
        totals = np.zeros(PARTS, single)
        for at in prange(PARTS):
            part, total = a[at * len(a) // PARTS : (at + 1) * len(a) // PARTS], single(0)
            for i in range(len(part)):
                total = plus(total, part[i])
            totals[at] = total
        return totals

    @kernel
    def triad(a, b, result):
        for i in prange(len(a)):
            result[i] = a[i] + single(2) * b[i]

    result = np.empty_like(a)
    return {
        "read": least_time(lambda: read(a), 15) / a.nbytes,
        "triad": least_time(lambda: triad(a, b, result), 15) / (3 * a.nbytes),
    }


def measure(engine: str) -> dict[str, float]:
    """Seconds for each byte."""
    a, b = (np.random.default_rng(seed).random(SHAPE, np.float32) for seed in range(2))
    if engine == "numba":
        return _limits(a.ravel(), b.ravel())
    import tenfold as ten

    found = {}
    for name, (function, reads, writes) in CASES.items():
        fused = ten.fuse(function)
        np.testing.assert_allclose(fused(a, b), function(a, b), rtol=1e-3)
        found[name] = least_time(lambda fused=fused: fused(a, b), 15) / ((reads + writes) * a.nbytes)
    return found

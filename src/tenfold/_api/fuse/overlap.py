"""Which arrays may share memory."""

from __future__ import annotations

from collections.abc import Collection

from numpy.lib.array_utils import byte_bounds

from tenfold._base.buffers import owns_memory
from tenfold._base.dtypes import Array


def overlapping_groups(arrays: Collection[Array]) -> list[list[Array]]:
    """Groups of two or more of these distinct objects whose stretches of memory meet, directly or through another."""
    if len(arrays) < 2 or all([array.base is None or owns_memory(array) for array in arrays]):
        return []
    groups: list[list[Array]] = []
    reach = 0
    for (low, high), array in sorted([(byte_bounds(a), a) for a in arrays if a.size], key=lambda pair: pair[0]):
        if low >= reach:
            groups.append([])
        groups[-1].append(array)
        reach = max(reach, high)
    return [group for group in groups if len(group) > 1]

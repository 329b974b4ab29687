"""The cores and memory that this process may use."""

from __future__ import annotations

import functools
import math
import os


def _container_numbers(*names: str) -> list[int]:
    """The numbers in these control-group files, or nothing if one is missing or says "unlimited"."""
    from pathlib import Path  # it would add a tenth to the time of importing tenfold

    try:
        numbers = [int(word) for name in names for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number >= 0 for number in numbers) else []


@functools.cache
def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _container_numbers("cpu.max") or _container_numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def _memory_quota() -> list[int]:
    return _container_numbers("memory.max") or _container_numbers("memory/memory.limit_in_bytes")


@functools.cache
def total_memory() -> int:
    import psutil

    return int(min([psutil.virtual_memory().total, *_memory_quota()]))


def available_memory() -> int:
    import psutil  # only large allocations ask, so most programs never pay for the import

    available: int = psutil.virtual_memory().available + psutil.swap_memory().free
    quota = _memory_quota()
    # The group's own usage figure includes file pages that the kernel would give back.
    return min(available, max(quota[0] - psutil.Process().memory_info().rss, 0)) if quota else available

"""The cores and memory that this process may use."""

from __future__ import annotations

import functools
import math
import os
import sys
from types import ModuleType

from tenfold._base.signals import uninterrupted

_ROOT = "/"
_MOST_SWAP = 3  # times the memory, which is as far as Windows lets its page file grow


def _words(path: str) -> list[str]:
    try:
        with open(os.path.join(_ROOT, path)) as file:
            return file.read().split()
    except OSError:
        return []


@functools.cache
def _folders(controller: str) -> list[str]:
    """The folders of this process's control group and its ancestors, in v1 or v2. Any may hold a batch job's quota."""
    found = ["sys/fs/cgroup", f"sys/fs/cgroup/{controller}"]
    for line in _words("proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            names = group.split("/")
            found += [found[bool(controllers)] + "/".join(names[: count + 1]) for count in range(1, len(names))]
    return found


def _quotas(controller: str, *files: str) -> list[list[int]]:
    """The numbers in these files, for each group that sets a limit."""
    groups = [[word for file in files for word in _words(f"{folder}/{file}")] for folder in _folders(controller)]
    return [list(map(int, words)) for words in groups if words and all(map(str.isdigit, words))]


@functools.cache
def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _quotas("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *[math.ceil(quota[0] / quota[-1]) for quota in quotas]])


def _memory_quota() -> list[int]:
    return sorted([quota[0] for quota in _quotas("memory", "memory.max", "memory.limit_in_bytes")])


@functools.cache
@uninterrupted()  # an import that is cut short can leave a package half made
def _psutil() -> ModuleType:
    import psutil  # only large allocations ask, so most programs never pay for the import

    return psutil


@functools.cache
def total_memory() -> int:
    return int(min([_psutil().virtual_memory().total, *_memory_quota()]))


def _free_swap() -> int:
    if sys.platform in ("darwin", "win32"):  # their swap files grow on demand
        free = _psutil().disk_usage(os.environ.get("SYSTEMDRIVE", "") + os.sep).free
        return int(min(free, _MOST_SWAP * total_memory()))
    return int(_psutil().swap_memory().free)


def available_memory() -> int:
    psutil = _psutil()
    available: int = psutil.virtual_memory().available + _free_swap()
    quota = _memory_quota()
    # The group's own usage figure includes file pages that the kernel would give back.
    return min(available, max(quota[0] - psutil.Process().memory_info().rss, 0)) if quota else available

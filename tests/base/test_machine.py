"""The quotas of a container bound the threads and the memory."""

import os
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import tenfold as ten
from tenfold._base import machine


@pytest.fixture
def control_group(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(machine, "_ROOT", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for cached in (caches := (machine.usable_cores, machine.total_memory, machine._folders)):
        cached.cache_clear()
    yield write
    for cached in caches:
        cached.cache_clear()


V1, V2 = "sys/fs/cgroup/cpu/cpu.cfs_", "sys/fs/cgroup/"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({V2 + "cpu.max": "max 100000"}, 64),
        ({V2 + "cpu.max": "250000 100000"}, 3),
        ({V2 + "cpu.max": "1000 100000"}, 1),
        ({V1 + "quota_us": "-1", V1 + "period_us": "100000"}, 64),
        ({V1 + "quota_us": "200000", V1 + "period_us": "50000"}, 4),
        ({"proc/self/cgroup": "0::/job/step", V2 + "job/cpu.max": "5 1", V2 + "job/step/cpu.max": "7 1"}, 5),
    ],
)
def test_a_processor_quota(files, cores, control_group):
    control_group(files)
    assert ten.thread_count() == cores


@pytest.mark.parametrize(
    ("group", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/elsewhere", "memory/memory.limit_in_bytes"),
        ("5:cpu,cpuacct:/\n4:memory:/slurm/job", "memory/slurm/job/memory.limit_in_bytes"),
    ],
)
def test_a_memory_quota(group, file, control_group):
    control_group({"proc/self/cgroup": group, V2 + file: str(1 << 28)})
    assert machine.total_memory() == 1 << 28
    with pytest.raises(ten.OutOfMemory):
        np.asarray(ten.arange(2.0**26))


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_swap_that_grows_on_demand(system, control_group, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8, total=8 * 10**9))
    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform=system))
    for free, expected in [(10**9, 11 * 10**8), (10**12, 241 * 10**8)]:
        monkeypatch.setattr(psutil, "disk_usage", lambda _, free=free: SimpleNamespace(free=free))
        assert machine.available_memory() == expected

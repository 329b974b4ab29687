import os
import subprocess
import sys

import pytest

from tenfold._base import disk_cache

PROGRAM = """
import numpy as np, tenfold as ten
with ten.options(compile="always"), ten.profile() as counts:
    x = ten.asarray(np.ones((100, 100)))
    assert float(ten.exp(x @ x - 100).sum()) == 10_000
print(counts.compilations)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compilations(processes=1):
    running = [subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE) for _ in range(processes)]
    return max([int(each.communicate()[0]) for each in running])


def command(*words):
    return subprocess.check_output([sys.executable, "-m", "tenfold", "cache", *words], text=True)


def test_a_second_process_compiles_nothing_even_after_a_race(folder):
    assert compilations(processes=3) > 0 == compilations()
    assert f"{len(disk_cache.entries())} entries" in command() and str(folder) in command("show")
    (notes := disk_cache.location() / "notes.txt").write_text("mine")
    assert " 0 entries" in command("clear") and notes.exists() and compilations() > 0


def test_damage_costs_a_compile():
    count = compilations()
    first, second, *others = disk_cache.entries()
    first.write_bytes(second.read_bytes())
    second.write_bytes(second.read_bytes()[:-9])
    for entry in others:
        entry.write_bytes(b"")
    assert (compilations(), compilations()) == (count, 0)


def test_an_unwritable_cache_costs_a_compile(folder):
    folder.write_text("a file")
    assert compilations() == compilations() > 0 and " 0 entries" in command("clear")


def test_another_processor_has_its_own_entries(monkeypatch):
    if "sse2" not in subprocess.check_output([sys.executable, "-m", "tenfold"], text=True):
        pytest.skip("the lesser processors are x86-64")
    monkeypatch.delenv("TENFOLD_CPU", raising=False)
    compilations()
    monkeypatch.setenv("TENFOLD_CPU", "x86-64")
    assert compilations() > 0


@pytest.mark.skipif(os.name != "posix", reason="it needs POSIX permissions")
def test_it_is_private(folder, monkeypatch):
    disk_cache.write("key", b"code")
    assert [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077] == []
    for path in (disk_cache.location(), *disk_cache.entries()):
        mode = path.stat().st_mode
        path.chmod(0o777)
        assert disk_cache.read("key") is None
        path.chmod(mode)
    assert disk_cache.read("key") == b"code"
    mine = disk_cache.location()
    monkeypatch.setattr(disk_cache, "_USER", os.getuid() + 1)
    mine.rename(disk_cache.location())
    disk_cache.write("other", b"code")
    assert disk_cache.read("key") is None and len(disk_cache.entries()) == 1


def test_it_is_bounded_and_keeps_what_is_used(monkeypatch):
    monkeypatch.setattr(disk_cache, "FOLDERS", 1)
    for number in range(3):
        disk_cache.write(str(number), bytes(300_000))
        os.utime(disk_cache._path(str(number)), (number, number))
    disk_cache.read("0")
    disk_cache.write("3", bytes(300_000))
    assert [number for number in "0123" if disk_cache.read(number)] == ["0", "2", "3"]
    for number in range(100):
        disk_cache.write(f"small {number}", b"")
    assert len(disk_cache.entries()) == disk_cache.MOST_FOLDER_ENTRIES


def test_importing_loads_no_compiler():
    heavy = "{'llvmlite', 'ml_dtypes', 'opt_einsum', 'psutil', 'platformdirs', 'opentelemetry', 'tenfold._planner'}"
    subprocess.run([sys.executable, "-c", f"import sys, tenfold; assert not {heavy} & set(sys.modules)"], check=True)

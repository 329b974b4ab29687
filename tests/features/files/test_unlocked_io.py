"""No lock is held while another library reads or writes, so any thread of it may read a tensor."""

import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors
import zarr

import tenfold as ten
from tenfold._base.locks import lock, unlocked
from tenfold._features.files.loaded import renaming

THROUGH_XARRAY = """
import threading, numpy as np, tenfold as ten, xarray, zarr
for size in (10, 5000):
    ten.save("a.zarr", values := np.arange(float(size)))
    other = threading.Thread(target=lambda: [float(ten.load("a.zarr").sum()) for _ in range(10)])
    other.start()
    xarray.DataArray(ten.load("a.zarr") * 2, dims="x", name="v").to_zarr("b.zarr", mode="w")
    zarr.create_array("c.zarr", shape=(size,), chunks=(size // 2,), dtype=float, overwrite=True)[:] = ten.load("a.zarr")
    other.join()
    assert (np.asarray(ten.load("b.zarr/v")) == 2 * values).all() and (np.asarray(ten.load("c.zarr")) == values).all()
"""


def test_zarr_stores_a_tensor_that_is_read_from_zarr(tmp_path):
    subprocess.run([sys.executable, "-W", "ignore", "-c", THROUGH_XARRAY], cwd=tmp_path, check=True, timeout=120)


def are_free():
    def try_each():
        return [each.acquire(timeout=5) and not each.release() for each in (lock, renaming)]

    with ThreadPoolExecutor(1) as pool:
        return all(pool.submit(try_each).result())


@pytest.mark.parametrize("size", [10, 5000])
@pytest.mark.parametrize(
    ("suffix", "owner", "functions"),
    [
        (".npy", np, ["memmap"]),
        (".npz", zipfile.ZipFile, ["open"]),
        (".safetensors", safetensors, ["safe_open"]),
        (".zarr", zarr.storage.LocalStore, ["get", "set"]),
    ],
)
def test_locks_are_free_during_io(tmp_path, monkeypatch, size, suffix, owner, functions):
    seen = []
    for name in functions:

        def watched(*arguments, real=getattr(owner, name), **keywords):  # noqa: B008
            seen.append(are_free())
            return real(*arguments, **keywords)

        monkeypatch.setattr(owner, name, watched)

    def loaded():
        return found["arr_0"] if isinstance(found := ten.load(path), dict) else found

    ten.save(path := tmp_path / f"a{suffix}", np.ones(size))
    ten.save(path, loaded() + 1)
    assert float((loaded() * 2).sum()) == 4 * size
    assert np.from_dlpack(loaded())[0] == 2
    assert seen
    assert all(seen)


def test_threads_read_the_same_pending_tensors(tmp_path):
    np.save(tmp_path / "a.npy", table := np.arange(6000.0).reshape(60, 100))
    barrier = threading.Barrier(3)

    def work(number, steps):
        barrier.wait()
        return np.asarray(steps[number])

    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            x = ten.load(tmp_path / "a.npy")
            steps = [x.T, x.T + 1, (x.T + 1).sum(axis=0)]
            for found, wanted in zip(
                pool.map(work, range(3), [steps] * 3), [table.T, table.T + 1, table.sum(axis=1) + 100], strict=True
            ):
                np.testing.assert_array_equal(found, wanted)


def test_the_lock_comes_back_as_it_was_held():
    with lock, lock:
        assert unlocked(are_free)
        with pytest.raises(ZeroDivisionError):
            unlocked(divmod, 1, 0)
    assert are_free()


def test_rows_of_an_npz_member_do_not_each_read_it(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", table := np.arange(6000.0).reshape(60, 100))
    x, reads, read = ten.load(tmp_path / "a.npz")["arr_0"], [], np.lib.format.read_array
    monkeypatch.setattr(np.lib.format, "read_array", lambda *a, **k: reads.append(1) or read(*a, **k))
    assert [float((x[row] * 2).sum()) for row in range(60)] == (2 * table.sum(axis=1)).tolist()
    assert len(reads) <= 2


def test_npz_members_that_fit_only_in_turn(tmp_path):
    np.savez(tmp_path / "a.npz", *[np.full(10_000, float(number)) for number in range(8)])
    with ten.options(memory_limit="300kB"):
        total = sum(ten.load(tmp_path / "a.npz").values())
        assert ten.explain(total).peak_bytes <= 300_000
        np.testing.assert_array_equal(total, np.full(10_000, 28.0))

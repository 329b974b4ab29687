"""The same shards on Dask workers."""

import errno
import os
import signal
import threading
import time

import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, get_task_stream

import tenfold as ten
from tenfold._runtime.shards import cluster as scheduling, cutting, jobs
from tests.runtime.shards.sharded_programs import PROGRAMS, TABLE


def started(**settings):
    return LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0", **settings)


@pytest.fixture(scope="module")
def workers():
    with started() as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def scaled_down(monkeypatch):
    monkeypatch.setattr(jobs, "SMALLEST_DISTRIBUTED", 100_000)
    monkeypatch.setattr(cutting, "_SMALL_SHARD", 8000)


@pytest.fixture
def client(workers, scaled_down):
    with ten.options(cluster=workers):
        yield workers


@pytest.fixture
def table(tmp_path):
    np.save(tmp_path / "table.npy", TABLE)
    return ten.load(tmp_path / "table.npy")


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_kind_of_plan(client, table, name):
    for x, limit in ((table, "300kB"), (ten.asarray(TABLE), None)):
        with ten.options(memory_limit=limit), ten.profile() as report:
            result = PROGRAMS[name](x)
            assert ten.explain(result).shards >= 2
            np.testing.assert_array_equal(np.asarray(result), PROGRAMS[name](TABLE), strict=True)
        assert report.bytes_read <= TABLE[:, 0].nbytes


def test_only_plans_past_a_hundred_megabytes_go_and_each_worker_gets_a_shard(workers):
    with ten.options(cluster=workers):
        assert not ten.explain(ten.arange(1e7).sum()).passes
        x = ten.arange(2e7) % 7
        assert {shard.place for shard in x.physical.shards} == {"cluster"}
        with get_task_stream(workers) as stream:
            assert float(x.sum()) == (np.arange(2e7) % 7).sum()
    assert len({task["worker"] for task in stream.data}) == 2


def test_only_the_result_comes_back_and_nothing_stays(client, table):
    result = np.cumsum(np.cumsum(table, axis=0)[::-1], axis=0).max(axis=0)
    with ten.options(memory_limit="300kB"), ten.profile() as report:
        assert "cluster" in {place for each in ten.explain(result).passes for place in each.places}
        result.materialize()
    assert report.bytes_allocated + report.bytes_written < TABLE.nbytes / 20
    np.testing.assert_array_equal(result, np.cumsum(np.cumsum(TABLE, axis=0)[::-1], axis=0).max(axis=0))
    deadline = time.monotonic() + 20
    while any(client.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.has_what().values())


@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
def test_workers_write_their_own_parts(client, tmp_path, suffix):
    ten.save(path := tmp_path / f"result{suffix}", TABLE)
    old = ten.load(path)
    with ten.options(memory_limit="300kB"), ten.profile() as report:
        ten.save(path, old.T + 1)
    assert report.bytes_written == report.bytes_read == 0
    np.testing.assert_array_equal(np.load(path) if suffix == ".npy" else zarr.open_array(path)[...], TABLE.T + 1)
    assert float(old.sum()) == TABLE.sum()


@pytest.mark.parametrize(
    "layout", [{"chunks": (70, 33)}, {"chunks": TABLE.shape}, {"chunks": (7, 9), "shards": (70, 90)}]
)
def test_workers_never_share_a_chunk_that_a_save_inherits(client, table, tmp_path, layout):
    zarr.create_array(path := tmp_path / "result.zarr", shape=TABLE.shape, dtype=float, **layout)
    with ten.options(memory_limit="300kB"), ten.profile() as report:
        ten.save(path, table + 1)
    assert report.bytes_written == (TABLE.nbytes if layout["chunks"] == TABLE.shape else 0)
    assert zarr.open_array(path).chunks == layout["chunks"]
    np.testing.assert_array_equal(zarr.open_array(path)[...], TABLE + 1)


def test_workers_notice_a_changed_chunk(client, tmp_path):
    zarr.create_array(path := tmp_path / "table.zarr", data=TABLE, chunks=(100, 100))
    x = ten.load(path)
    zarr.open_array(path)[-1, -1] = -1
    with pytest.raises(ten.FormatError, match="has changed"):
        float(x.sum())


@pytest.mark.parametrize("has_locks", [True, False])
def test_workers_write_npy_only_under_a_lock_on_their_part(table, scaled_down, tmp_path, monkeypatch, has_locks):
    """Without one, Linux's NFS client extends a write to the whole page."""
    fcntl = pytest.importorskip("fcntl")
    ranges, lockf = [], fcntl.lockf

    def watched(file, kind, length, start):
        if not has_locks:
            raise OSError(errno.ENOLCK, "No locks available")
        lockf(file, kind, length, start)
        ranges.append((start, length))

    monkeypatch.setattr(fcntl, "lockf", watched)
    with (
        started(processes=False) as cluster,
        Client(cluster) as client,
        ten.profile() as report,
        ten.options(cluster=client),
    ):
        ten.save(path := tmp_path / "result.npy", table + 1)
    np.testing.assert_array_equal(np.load(path), TABLE + 1)
    assert report.bytes_written == (0 if has_locks else TABLE.nbytes)
    if has_locks:
        starts, lengths = np.array(sorted([each for each in ranges if each[0]])).T
        assert len(starts) > 1
        assert [*starts, path.stat().st_size] == [path.stat().st_size - TABLE.nbytes, *(starts + lengths)]


def test_an_archive_that_was_saved_over_keeps_its_values(client, tmp_path):
    ten.save(path := tmp_path / "table.npz", TABLE)
    old = ten.load(path)["arr_0"]
    ten.save(path, TABLE + 1)
    assert float(old.sum()) == TABLE.sum()


def test_other_formats(client, tmp_path):
    for suffix in (".npz", ".safetensors"):
        ten.save(path := tmp_path / f"table{suffix}", {"x": ten.asarray(TABLE) + 1})
        np.testing.assert_array_equal(ten.load(path)["x"].sum(axis=0), (TABLE + 1).sum(axis=0))


@pytest.mark.parametrize("compile", ["never", "always"])
def test_algebras_half_types_random_numbers_and_tiles_travel(client, table, compile):
    widest = ten.algebra.Algebra(add=ten.maximum, multiply=ten.minimum, zero=-np.inf, one=np.inf)

    def results():
        symmetric = ten.asarray(TABLE[:400] @ TABLE[:400].T, symmetry=ten.Symmetric(0, 1))
        return [
            np.asarray(each)
            for each in (
                ten.matmul(table.T, table, algebra=widest),
                table.astype(ten.bfloat16) * 3,
                ten.random.default_rng(0).integers(0, 9, TABLE.shape) + table,
                (symmetric * 2) @ table[:400],
            )
        ]

    with ten.options(compile=compile):
        found = results()
    with ten.options(cluster=None):
        for actual, expected in zip(found, results(), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_errors_come_back_as_themselves(client, table, tmp_path):
    with pytest.raises(ten.IndexingError, match=r"out of bounds.*test_cluster\.py:\d+"):
        np.asarray(table[ten.arange(2000) + 0])
    (tmp_path / "table.npy").unlink()
    with pytest.raises(FileNotFoundError, match=r"table\.npy"):
        float(table.sum())


def test_progress(client, table, capsys):
    with ten.options(progress=True):
        float(table.sum())
    assert "100%" in capsys.readouterr().err


def test_a_killed_worker_changes_no_bit(client, table):
    def job():
        x = table + ten.asarray(TABLE / 7)
        return np.asarray(np.cumsum(ten.sin(x - x.mean(axis=0)), axis=0).sum(axis=0))

    def kill():
        while not (busy := [worker for worker, keys in client.has_what().items() if len(keys) > 20]):
            time.sleep(0.01)
        os.kill(processes[busy[0]], signal.SIGKILL)

    with ten.options(memory_limit="100kB"):
        processes, expected = client.run(os.getpid), job()
        (killer := threading.Thread(target=kill, daemon=True)).start()
        assert job().tobytes() == expected.tobytes()
    assert not killer.is_alive()
    client.wait_for_workers(2)
    assert client.run(os.getpid) != processes


def test_workers_that_are_threads_of_this_process(table, scaled_down):
    with started(processes=False) as cluster, Client(cluster) as client, ten.options(cluster=client, compile="always"):
        np.testing.assert_array_equal(table.T @ table, TABLE.T @ TABLE)
    with ten.options(cluster=client), pytest.raises(ValueError, match="client that is running"):
        float(table.sum())


def test_the_option_takes_only_a_client():
    with pytest.raises(ValueError, match=r"dask\.distributed\.Client"), ten.options(cluster="scheduler"):
        pass


def test_small_workers_keep_room_for_their_libraries_and_are_sent_no_more_than_they_hold():
    class Small:
        status, asynchronous = "running", False

        def wait_for_workers(self, count):
            pass

        def scheduler_info(self, n_workers):
            return {"workers": {name: {"memory_limit": 700 * 10**6, "nthreads": 1} for name in "ab"}}

    assert scheduling.capacity(Small(), 10**10, 10**8) == (2, 120 * 10**6)
    assert scheduling.capacity(Small(), 10**10, 10**9) == (0, 10**10)

"""Gathers, order statistics and constants past the memory limit."""

import threading
import time

import numpy as np
import pytest

import tenfold as ten
from tenfold._features.files.zarr import reading
from tenfold._graph.stored import Spill, stored_of
from tenfold._runtime.shards import spills

RANDOM = np.random.default_rng(0)


def groups(kind, count):
    if kind == "shuffled":
        return np.array_split(RANDOM.permutation(count), 12)
    labels = {"months": np.arange(count) % 365 * 12 // 365, "scattered": RANDOM.integers(0, 12, count)}[kind]
    return [np.flatnonzero(labels == label) for label in range(12)]


def saved(path, array):
    ten.save(path, array)
    return ten.load(path)


@pytest.mark.parametrize("kind", ["months", "scattered", "shuffled"])
@pytest.mark.parametrize("shape", [(730, 2, 300), (21_900, 20)])
def test_twelve_gathers_read_a_file_once(tmp_path, kind, shape):
    array, rows = RANDOM.random(shape), groups(kind, shape[0])
    x = saved(tmp_path / "x.npy", array)
    with ten.options(memory_limit="1MB"), ten.profile() as report:
        found = np.asarray(np.stack([x[each].mean(axis=0) for each in rows]))
    np.testing.assert_allclose(found, [array[each].mean(axis=0) for each in rows])
    assert report.bytes_read - report.bytes_written <= 1.5 * array.nbytes  # shards of scattered rows overlap


@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
@pytest.mark.parametrize(
    "program",
    [
        lambda x, y, rows: np.concatenate([x, y] * 9)[rows * 17 - 1800],
        lambda x, y, rows: (x * y[:1] + np.arange(101)[:, None, None])[rows],
        lambda x, y, rows: x[::-1, 1:].transpose(1, 2, 0)[:, :, rows],
        lambda x, y, rows: np.concatenate([x, y], axis=1)[:, [5, 0, 3, -1]],
        lambda x, y, rows: (x - np.ones((4, 3, 200)).cumsum(0)[np.arange(101) % 4])[rows][::2, :, 5::7],
        lambda x, y, rows: np.broadcast_to(x[0], x.shape)[rows] + x.cumsum(axis=0)[rows],
        lambda x, y, rows: np.take(x.reshape(303, 200), rows, axis=0) + np.take(y, rows, axis=2).sum(),
    ],
)
def test_gathers_through_other_operations(tmp_path, backend, suffix, program):
    arrays, rows = RANDOM.integers(0, 99, (2, 101, 3, 200)), np.r_[RANDOM.permutation(60), 70:101]
    x, y = (saved(tmp_path / f"{number}{suffix}", array) for number, array in enumerate(arrays))
    with ten.options(memory_limit="200kB"):
        np.testing.assert_array_equal(np.asarray(program(x, y, rows)), program(*arrays, rows), strict=True)
        with pytest.raises(IndexError):
            np.asarray(x[np.r_[5, 3, 101]])


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("axis", [0, -1, (0, 2)])
@pytest.mark.parametrize(
    "name, levels",
    [
        ("median", ()),
        ("nanmedian", ()),
        ("percentile", ([[5, 50, 95]],)),
        ("nanpercentile", (30,)),
        ("nanquantile", ([0, 1],)),
    ],
)
def test_order_statistics_stream(tmp_path, name, levels, axis):
    array = RANDOM.random((61, 23, 30))
    array[:, 3] = array[7, :, 2] = np.nan
    x, function = saved(tmp_path / "x.npy", array), getattr(np, name)
    for keepdims in (False, True):
        with ten.options(memory_limit="100kB"):
            found = function(x, *levels, axis=axis, keepdims=keepdims)
            assert ten.explain(found).shards > 3
            np.testing.assert_array_equal(
                np.asarray(found), function(array, *levels, axis, keepdims=keepdims), strict=True
            )


def test_constants_need_no_storage():
    with ten.options(memory_limit="1GB"), ten.profile() as report:
        zeros, twos = ten.zeros((50_000, 100_000)).materialize(), ten.materialize(ten.ones(5 * 10**9) * 2)[0]
        zeros[3, 4] = 1
        assert zeros[3, 3:5].tolist() == [0, 1] and float(twos[-1]) == 2
    assert not report.bytes_written


def test_a_large_spill_is_announced(monkeypatch, caplog):
    monkeypatch.setattr(spills, "SMALLEST_ANNOUNCED", 10**6)
    with ten.options(memory_limit="200kB"):
        ten.arange(100_000).materialize()
        assert not caplog.text
        ten.arange(200_000).cumsum().materialize()
    assert "temporary files" in caplog.text and "test_selections.py" in caplog.text


def test_a_mask_of_rows_reads_only_those(tmp_path):
    array = RANDOM.random((730, 600))
    x, mask = saved(tmp_path / "x.npy", array), np.arange(730) % 365 < 31
    with ten.options(memory_limit="1MB"), ten.profile() as report:
        np.testing.assert_array_equal(np.asarray(x[mask]), array[mask])
    assert report.bytes_read == array[mask].nbytes


def test_a_cached_block_is_read_while_another_is_being_written(tmp_path, monkeypatch):
    def slowly(spill, file, box, array):
        file.seek(box[0].start)
        has_moved.set()
        time.sleep(0.02)
        file.write(array.data)
        file.flush()

    monkeypatch.setattr(Spill, "write_in", slowly)
    ten.save(path := str(tmp_path / "x.zarr"), np.arange(30.0))
    file, has_moved = stored_of(reading.load(path, decode=True)), threading.Event()
    (cache := spills.Cache()).around(file)
    for start in (0, 10, 0, 20, 10):
        has_moved.clear()
        assert np.array_equal(cache.block(file, (range(start, start + 10),)), np.arange(start, start + 10))
        has_moved.wait(0.01)


def test_an_interrupted_read_does_not_block_the_writer():
    spill = Spill((4,), np.dtype(float))
    (abandoned := spill.opened("rb")).__enter__()  # as Ctrl-C within contextlib leaves it, held by the traceback
    (writer := threading.Thread(target=spill.write, args=((range(4),), np.ones(4)), daemon=True)).start()
    writer.join(5)
    assert not writer.is_alive()
    abandoned.__exit__(None, None, None)

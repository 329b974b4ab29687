"""Files that something else changes, protects or puts in the way."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

import tenfold as ten
from tenfold._features.files import drafts
from tenfold._runtime.sharding import ShardRunner
from tests.support.platforms import IS_WINDOWS, posix_only

SUFFIXES = [".npy", ".npz", ".safetensors", ".zarr"]
ONES = np.ones(5000)


def loaded(path):
    return found["arr_0"] if isinstance(found := ten.load(path), dict) else found


def files_in(path):
    return sorted([each for each in (path, *path.rglob("*")) if each.is_file()])


def refuses(tensor):
    with pytest.raises(ten.FormatError, match="has changed"):
        np.asarray(tensor)


@pytest.mark.parametrize("is_in_place", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_replacement_with_the_same_size_and_time(tmp_path, suffix, is_in_place):
    if is_in_place and IS_WINDOWS:
        pytest.skip("Python on Windows has no time of change that a program cannot set back")
    ten.save(path := tmp_path / f"a{suffix}", ONES)
    ten.save(other := tmp_path / f"b{suffix}", ONES * 7)
    for file in files_in(tmp_path):
        os.utime(file, (10**9, 10**9))
    x = loaded(path)
    if is_in_place:
        list(map(shutil.copy2, files_in(other), files_in(path)))
    else:
        path.rename(tmp_path / "gone")
        other.rename(path)
    refuses(x)


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {}, {"shards": (20, 20)}])
@pytest.mark.parametrize(("place", "value"), [(np.s_[5, 5], 7), (np.s_[:20], 0), (np.s_[25, 5], 7)])
def test_chunks_that_are_rewritten_removed_or_added(tmp_path, layout, place, value):
    array = zarr.create_array(path := tmp_path / "a.zarr", shape=(600, 20), dtype=int, chunks=(10, 10), **layout)
    array[:20] = array[40:60] = 1
    x = ten.load(path)
    array[place] = value
    refuses(x * 2)
    refuses(x[5::20, 5])
    assert int(x[40:60].sum()) == 400


def test_a_tiled_tensors_chunks(tmp_path):
    ten.save(path := tmp_path / "a.zarr", ten.retile(ten.asarray(np.ones((8, 8)), symmetry=ten.Symmetric(0, 1)), 4))
    x = ten.load(path)
    zarr.open_array(path / "tiles")[0] = 7
    refuses(x)


@posix_only
def test_a_write_through_a_map_that_was_already_open(tmp_path):
    mapped = np.lib.format.open_memmap(path := tmp_path / "a.npy", "w+", float, ONES.shape)
    mapped[:] = 1
    x = ten.load(path)
    mapped[:] = 7
    refuses(x)


def test_a_write_while_the_last_shard_has_the_file_mapped(tmp_path, monkeypatch):
    np.save(path := tmp_path / "a.npy", ONES)
    x, compute = ten.load(path), ShardRunner.compute

    def disturbed(runner, outputs):
        with open(path, "r+b") as file:
            file.seek(-8, os.SEEK_END)
            file.write(bytes(8))
        return compute(runner, outputs)

    monkeypatch.setattr(ShardRunner, "compute", disturbed)
    refuses(x * 2)


def test_saving_over_a_changed_file_does_not_make_it_trusted(tmp_path):
    np.save(path := tmp_path / "a.npy", ONES)
    x = ten.load(path)
    np.save(path, ONES * 7)
    ten.save(path, ONES * 8)
    refuses(x)


@contextlib.contextmanager
def as_owner_of(folder):
    """Root may write anything."""
    if os.geteuid():
        yield
        return
    for each in (folder, *folder.rglob("*")):
        os.chown(each, 65534, -1)
    os.seteuid(65534)
    try:
        yield
    finally:
        os.seteuid(0)


@posix_only
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    ("target", "protected"),
    [
        *[(f"a{suffix}", f"a{suffix}") for suffix in SUFFIXES],
        *[("a.zarr", f"a.zarr/{inner}") for inner in ("zarr.json", "c", "c/0")],
        ("g.zarr/a", "g.zarr/zarr.json"),
    ],
)
def test_what_is_read_only_is_not_replaced(target, protected):
    with tempfile.TemporaryDirectory() as name:  # only root may enter those that pytest makes for it
        zarr.create_group((folder := Path(name)) / "g.zarr")
        zarr.consolidate_metadata(folder / "g.zarr")
        ten.save(folder / target, ONES)
        before = files_in(folder)
        (folder / protected).chmod(0o555)
        with as_owner_of(folder), pytest.raises(PermissionError, match=target.split("/")[0]) as caught:
            ten.save(folder / target, ONES + 1)
        assert isinstance(caught.value, ten.FileError)
        assert files_in(folder) == before
        np.testing.assert_array_equal(loaded(folder / target), ONES)
        (folder / protected).chmod(0o755)
        with as_owner_of(folder):
            ten.save(folder / target, ONES + 1)


@posix_only
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "a.npy")
    with pytest.raises(ten.FileError, match="no ordinary file"):
        ten.save(path, ONES)
    assert path.is_fifo()


@pytest.mark.parametrize("kind", ["version 2", "version 3", "group", "tiled", "damaged"])
def test_other_files_in_a_zarr_folder_stay(tmp_path, kind):
    path = tmp_path / "a.zarr"
    if kind == "tiled":
        ten.save(path, ten.retile(ten.asarray(np.ones((8, 8)), symmetry=ten.Symmetric(0, 1)), 4))
    elif kind == "group":
        zarr.create_group(path)
    else:
        zarr.create_array(path, data=ONES, chunks=(1000,), zarr_format=2 if kind == "version 2" else 3)
    zarr.open(path).attrs["title"] = "results"
    if kind == "damaged":
        (path / "zarr.json").write_text("{")
    others = {"README", "notes/2024/log.txt", "c/notes.txt", "tiles/notes.txt", *["2024"] * (kind != "damaged")}
    for name in others:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(name)
    if not IS_WINDOWS:
        (path / "link").symlink_to("notes")
    ten.save(path, np.arange(3))
    own = {".zarray", ".zattrs", "0"} if kind == "version 2" else {"zarr.json", "c/0"}
    assert {file.relative_to(path).as_posix() for file in files_in(path)} == own | others
    assert all([(path / name).read_text() == name for name in others])
    assert IS_WINDOWS or os.readlink(path / "link") == "notes"
    assert dict(zarr.open_array(path).attrs) == ({} if kind == "damaged" else {"title": "results"})
    np.testing.assert_array_equal(ten.load(path), np.arange(3))


def test_a_file_that_is_in_a_new_chunks_way_stops_the_save(tmp_path):
    ten.save(path := tmp_path / "a.zarr", ONES)
    (path / "c" / "notes.txt").write_text("mine")
    with pytest.raises(ten.FileError, match=r"c/notes\.txt.*Move that away"):
        ten.save(path, np.float64(2))
    assert (path / "c" / "notes.txt").read_text() == "mine"
    np.testing.assert_array_equal(ten.load(path), ONES)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_saving_where_a_loaded_file_was_deleted(suffix, tmp_path):
    ten.save(path := tmp_path / f"x{suffix}", data := ONES if suffix in (".npy", ".zarr") else {"arr_0": ONES})
    old = loaded(path)
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    ten.save(path, data)
    assert np.array_equal(loaded(path), ONES)
    refuses(old)


def test_a_file_never_replaces_a_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "x.npy").mkdir()
    np.save(folder / "inner.npy", ONES)
    inner = ten.load(folder / "inner.npy")
    monkeypatch.setattr(drafts, "os", SimpleNamespace(**{**vars(os), "name": "nt"}))
    monkeypatch.setattr(drafts, "_SECONDS_FOR_READERS", 0)
    with pytest.raises(OSError, match=r"x\.npy"):
        ten.save(folder, ONES)
    assert np.array_equal(np.load(folder / "inner.npy"), inner)

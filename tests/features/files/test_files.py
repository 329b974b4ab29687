"""Each format is checked against its own library, both ways."""

import contextlib
import errno
import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import xarray
import zarr

import tenfold as ten
from tests.support.every_dtype import ALL
from tests.support.platforms import posix_only

SUFFIXES = [".npy", ".npz", ".safetensors", ".zarr"]
REFUSED = {".npy": "bfloat16", ".npz": "bfloat16", ".zarr": "bfloat16", ".safetensors": "complex128"}
TABLE = np.arange(301 * 203.0).reshape(301, 203)


@pytest.fixture(params=SUFFIXES)
def path(request, tmp_path):
    return tmp_path / f"table{request.param}"


def own_write(path, array):
    {
        ".npy": lambda: np.save(path, array),
        ".npz": lambda: np.savez(path, array),
        ".safetensors": lambda: safetensors.numpy.save_file({"arr_0": array}, path),
        ".zarr": lambda: zarr.create_array(path, data=array, chunks=(50,) * array.ndim, overwrite=True),
    }[path.suffix]()


def own_read(path):
    if path.suffix == ".zarr":
        return np.asarray(zarr.open_array(path)[...])
    return only(safetensors.numpy.load_file(path) if path.suffix == ".safetensors" else np.load(path))


def only(loaded):
    return loaded["arr_0"] if hasattr(loaded, "keys") else loaded


def assert_same(actual, expected):
    actual = np.asarray(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_dtype_both_ways(path, dtype):
    array = (TABLE[:7, :5] % 11).astype(dtype)
    if np.dtype(dtype).name == REFUSED[path.suffix]:
        with pytest.raises(ten.DTypeError, match=f"{path.name} cannot hold {array.dtype}"):
            ten.save(path, array)
        assert os.listdir(path.parent) == []
        return
    ten.save(path, ten.asarray(array))
    assert_same(own_read(path), array)
    own_write(path, array)
    assert_same(only(ten.load(path)), array)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1), (2, 3, 4, 5)])
def test_odd_shapes(path, shape):
    array = np.random.default_rng(0).random(shape)
    ten.save(path, ten.asarray(array) + 1)
    assert_same(own_read(path), np.asarray(array + 1))
    assert_same(only(ten.load(path)), np.asarray(array + 1))


@pytest.mark.parametrize("wrap", [np.asarray, ten.asarray])
@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[::-2, 5::3], lambda x: np.broadcast_to(x[0], (4, 203))])
def test_views_are_saved_by_value(path, view, wrap):
    ten.save(path, view(wrap(TABLE)))
    assert_same(own_read(path), view(TABLE))


def test_signed_zeros_and_nans_keep_their_bits(path):
    for array in (np.full(9, -0.0), np.full(9, -np.nan)):
        ten.save(path, array)
        assert_same(own_read(path), array)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_mappings(tmp_path, suffix):
    members = {"file": TABLE, "allow_pickle": TABLE[0], "layer/0.weight é": TABLE.T}
    ten.save(path := tmp_path / f"weights{suffix}", {key: ten.asarray(x) * 1 for key, x in members.items()})
    for found in (ten.load(path), np.load(path) if suffix == ".npz" else safetensors.numpy.load_file(path)):
        assert set(found) == set(members)
        for key, array in members.items():
            assert_same(found[key], array)


def test_zarr_groups_of_both_versions(tmp_path):
    for version in (2, 3):
        group = zarr.create_group(path := tmp_path / f"group {version}", zarr_format=version)
        group.create_group("inner").create_array("table", data=TABLE, chunks=(64, 64))
        assert_same(ten.load(path)["inner"]["table"][5:200:3, ::-1], TABLE[5:200:3, ::-1])


def test_loading_reads_nothing_and_a_slice_only_itself(path):
    own_write(path, TABLE)
    with ten.profile() as report:
        x = only(ten.load(path))
        y = x[10:12, 3:8] + 1
        assert (x.shape, x.dtype, report.bytes_read, report.numpy_steps) == (TABLE.shape, TABLE.dtype, 0, 0)
        assert_same(y, TABLE[10:12, 3:8] + 1)
    assert report.bytes_read == 80 or path.suffix == ".npz"


def test_a_slice_of_zarr_opens_only_its_chunks(tmp_path):
    own_write(path := tmp_path / "table.zarr", TABLE)
    (path / "c" / "3" / "2").write_bytes(b"damaged")
    assert_same(ten.load(path)[:150], TABLE[:150])
    with pytest.raises(ten.FormatError, match=r"table\.zarr is damaged"):
        np.asarray(ten.load(path)[:151])


@pytest.mark.parametrize("limit", [None, "100kB"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [">f8", ">i2", "<f4", ">c8"])
def test_files_as_users_save_them(tmp_path, dtype, order, limit):
    array = np.asarray(TABLE % 100, dtype, order)
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", array)
    zarr.create_array(tmp_path / "a.zarr", data=array, chunks=(32, 50), order=order, zarr_format=2)
    zarr.create_array(tmp_path / "b.zarr", data=array, chunks=(16, 25), shards=(64, 100))
    for name in ("a.npy", "a.zarr", "b.zarr", *["a.npz"] * (limit is None)):
        with ten.options(memory_limit=limit):
            x = only(ten.load(tmp_path / name))
            assert_same(x.sum(axis=0), array.sum(axis=0))
            assert_same(x[::-7, 1::2], array[::-7, 1::2].astype(array.dtype.newbyteorder("=")))


@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
@pytest.mark.parametrize("function", [lambda x: x * 2, lambda x: x.T, lambda x: np.cumsum(x, axis=0)])
def test_saving_streams(tmp_path, suffix, function):
    own_write(source := tmp_path / "source.npy", TABLE)
    with ten.options(memory_limit="100kB"), ten.profile() as report:
        ten.save(path := tmp_path / f"result{suffix}", result := function(ten.load(source)))
    assert_same(own_read(path), function(TABLE))
    assert report.bytes_written == report.bytes_read == TABLE.nbytes
    assert report.shards > 4
    assert not result.is_materialized


def test_writing_to_a_tensor_leaves_its_file(path):
    own_write(path, TABLE)
    x, expected = only(ten.load(path)), TABLE.copy()
    for each in (x, expected):
        each[3] = -1
        each += 1
    assert_same(x, expected)
    assert_same(own_read(path), TABLE)


def test_saving_over_the_file_being_read(path, request):
    gc.disable()  # the old contents must go with their last tensor
    request.addfinalizer(gc.enable)
    own_write(path, TABLE)
    first = only(ten.load(path))
    with ten.options(memory_limit="100kB" if path.suffix in (".npy", ".zarr") else None):
        ten.save(path, first[::-1] + 1)
        second = only(ten.load(path))
        ten.save(path, second + first)
    assert_same(own_read(path), TABLE[::-1] + 1 + TABLE)
    assert_same(first, TABLE)
    assert_same(second, TABLE[::-1] + 1)
    del first, second
    assert os.listdir(path.parent) == [path.name]


@posix_only
def test_saving_keeps_links_and_permissions(path):
    own_write(path, TABLE)
    path.chmod(0o750)
    (link := path.with_stem("link")).symlink_to(path)
    ten.save(link, TABLE + 1)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o750)
    assert_same(own_read(path), TABLE + 1)


def test_a_new_file_is_as_open_as_any_other(path):
    ten.save(path, TABLE)
    plain = path.with_stem("plain")
    plain.mkdir() if path.is_dir() else plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode


def test_a_file_that_changes_after_loading(path):
    own_write(path, TABLE)
    x = only(ten.load(path))
    own_write(path, TABLE[:100])
    with pytest.raises(ten.FormatError, match=f"{path.name} has changed"):
        np.asarray(x)


def test_a_last_byte_that_ends_text_on_windows(path):
    ten.save(path, values := np.full(9, 26, np.uint8))
    assert_same(own_read(path), values)


def test_missing_files(path):
    with pytest.raises(FileNotFoundError, match=path.name) as caught:
        ten.load(path)
    assert isinstance(caught.value, ten.FileError)
    with pytest.raises(FileNotFoundError, match=f"nowhere.+{path.name}"):
        ten.save(path.parent / "nowhere" / path.name, TABLE)


@pytest.mark.parametrize("size", [0, 3, 40, 5000])
@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_truncated_files(tmp_path, suffix, size):
    own_write(path := tmp_path / f"table{suffix}", TABLE)
    os.truncate(path, size)
    with pytest.raises(ten.FormatError, match=f"{path.name} is (truncated|damaged)"):
        ten.load(path)


def test_files_of_another_format(path):
    own_write(other := path.with_suffix(".npz" if path.suffix == ".npy" else ".npy"), TABLE)
    other.rename(path)
    with pytest.raises(ten.FormatError, match=path.name):
        ten.load(path)


def test_unknown_suffixes_and_arguments(tmp_path):
    (tmp_path / "table.csv").write_text("1,2")
    for call in (lambda: ten.load(tmp_path / "table.csv"), lambda: ten.save(tmp_path / "table.csv", TABLE)):
        with pytest.raises(ten.FormatError, match=r"table\.csv must end in one of"):
            call()
    with pytest.raises(TypeError, match="must be a path, not a ndarray"):
        ten.save(TABLE, "table.npy")
    with pytest.raises(TypeError, match="holds one tensor"):
        ten.save(tmp_path / "table.npy", {"a": TABLE})


def test_a_folder_of_other_things_is_not_replaced(path):
    path.mkdir()
    (path / "notes").write_text("mine")
    with pytest.raises(ten.FileError, match=path.name):
        ten.save(path, TABLE)
    assert (os.listdir(path.parent), os.listdir(path)) == ([path.name], ["notes"])


def test_newer_versions(tmp_path):
    np.save(path := tmp_path / "table.npy", TABLE)
    path.write_bytes(b"\x93NUMPY\x04" + path.read_bytes()[7:])
    with pytest.raises(ten.FormatError, match=r"table\.npy has version 4\.0"):
        ten.load(path)
    own_write(path := tmp_path / "table.zarr", TABLE)
    (path / "zarr.json").write_text(json.dumps({**json.loads((path / "zarr.json").read_text()), "zarr_format": 4}))
    with pytest.raises(ten.FormatError, match=r"table\.zarr.*4"):
        ten.load(path)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_pickles_are_never_loaded(tmp_path):
    objects = np.array([Trap(tmp_path / "unpickled")])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", objects)
    zarr.create_array(tmp_path / "a.zarr", data=TABLE, zarr_format=2, compressors=None)
    description = json.loads((file := tmp_path / "a.zarr" / ".zarray").read_text())
    file.write_text(json.dumps({**description, "compressor": {"id": "pickle", "protocol": 5}}))
    for name in ("a.npy", "a.npz", "a.zarr"):
        with pytest.raises(ten.FormatError, match=f"{name} .*pickle"):
            ten.load(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


def test_text_and_records_are_refused(tmp_path):
    for array in (np.array(["a"]), np.zeros(2, "f4,i4"), np.zeros(2, "M8[s]")):
        np.save(tmp_path / "a.npy", array)
        with pytest.raises(ten.DTypeError, match=r"a\.npy holds"):
            ten.load(tmp_path / "a.npy")


def test_a_damaged_member(tmp_path):
    np.savez_compressed(path := tmp_path / "table.npz", TABLE)
    whole = path.read_bytes()
    path.write_bytes(whole[:50_000] + bytes(100) + whole[50_100:])
    with pytest.raises(ten.FormatError, match=r"table\.npz is damaged"):
        np.asarray(only(ten.load(path)))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "")
    with pytest.raises(ten.FormatError, match=r"no \.npy member"):
        ten.load(path)


@contextlib.contextmanager
def small_files():
    """To a writer this is a disk that fills up."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_failed_save_leaves_the_old_file(path):
    ten.save(path, TABLE)
    with small_files(), pytest.raises(ten.FileError, match=f"File too large.*{path.name}"):
        ten.save(path, np.random.default_rng(0).random(TABLE.shape))  # it must not compress
    with pytest.raises(IndexError):
        ten.save(path, ten.asarray(TABLE)[ten.arange(400) + 1])
    assert_same(own_read(path), TABLE)
    assert os.listdir(path.parent) == [path.name]


def test_a_save_larger_than_the_disk_is_refused_at_once(path):
    with pytest.raises(ten.FileError, match=f"No space left.*{path.name}") as caught:
        keywords = {"compressors": None} if path.suffix == ".zarr" else {}
        ten.save(path, ten.ones(shutil.disk_usage(path.parent).free), **keywords)
    assert caught.value.errno == errno.ENOSPC


@posix_only
@pytest.mark.parametrize("ending", [9, signal.SIGINT], ids=["killed", "interrupted"])
@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
def test_a_killed_save_leaves_the_old_file(tmp_path, suffix, ending):
    own_write(path := tmp_path / f"table{suffix}", TABLE)
    program = "import sys, tenfold as t; t.configure(memory_limit=10**4); t.save(sys.argv[1], t.arange(1e7))"
    with subprocess.Popen([sys.executable, "-c", program, path], stderr=subprocess.DEVNULL) as child:
        while len(os.listdir(tmp_path)) < 2 and child.poll() is None:
            time.sleep(0.01)
        time.sleep(0.2)
        child.send_signal(ending)
    assert child.returncode == -ending
    assert_same(own_read(path), TABLE)
    assert len(os.listdir(tmp_path)) == 1 + (ending == signal.SIGKILL)
    ten.save(path, TABLE)
    assert os.listdir(tmp_path) == [path.name]


def test_a_thousand_files_need_no_descriptors(tmp_path):
    for number in range(1000):
        np.save(tmp_path / f"{number}.npy", TABLE[number % 301])
    before = len(os.listdir("/dev/fd"))
    rows = [ten.load(tmp_path / f"{number}.npy") for number in range(1000)]
    assert len(os.listdir("/dev/fd")) <= before
    with ten.options(memory_limit="400kB"):
        assert_same(ten.stack(rows).sum(axis=0), TABLE[np.arange(1000) % 301].sum(axis=0))


def test_threads_save_and_load_one_path(path):
    def work(number):
        for _ in range(30):
            ten.save(path, np.full(100 + number, number))
            found = np.asarray(only(ten.load(path)))
            assert (found == len(found) - 100).all()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_saving_over_a_member_of_a_zarr_group(tmp_path, version):
    group = zarr.create_group(path := tmp_path / "group.zarr", zarr_format=version)
    group.create_array("table", data=TABLE, chunks=TABLE.shape, compressors=None)
    zarr.consolidate_metadata(path)
    old = ten.load(path)["table"]
    ten.save(path / "table", old.T + 1)
    new = ten.load(path)
    assert list(new) == ["table"]
    assert list(zarr.open_group(path)) == ["table"]
    assert_same(zarr.open_group(path, use_consolidated=True)["table"][...], TABLE.T + 1)
    with pytest.raises(OSError, match="members would be lost"):
        ten.save(path, np.zeros(3))
    assert_same(old, TABLE)
    assert_same(new["table"], TABLE.T + 1)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("group", ["", "inner"])
def test_xarray_opens_a_dataset_after_its_members_are_saved_over(tmp_path, version, group):
    dataset = xarray.Dataset({"x": ("t", np.arange(4.0), {"units": "m"}), "n": ("t", np.arange(4))})
    dataset.to_zarr(path := tmp_path / "dataset.zarr", group=group, zarr_format=version)
    old = ten.load(path / group)
    ten.save(path / group / "x", old["x"] - 1)
    ten.save(path / group / "n", old["n"] / 2)
    found = xarray.open_zarr(path, group=group, chunks=None)
    assert (sorted(found), found.x.dims, found.x.attrs) == (["n", "x"], ("t",), {"units": "m"})
    assert (found.x.values.tolist(), found.n.values.tolist()) == ([-1, 0, 1, 2], [0, 0.5, 1, 1.5])


def test_safetensors_keep_their_metadata(tmp_path):
    safetensors.numpy.save_file({"w": TABLE}, path := tmp_path / "model.safetensors", {"format": "pt"})
    ten.save(path, {"w": ten.load(path)["w"] + 1})
    with safetensors.safe_open(path, "numpy") as opened:
        assert opened.metadata() == {"format": "pt"}


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_a_replaced_folder_to_its_parent(tmp_path):
    ten.save(path := tmp_path / "table.zarr", TABLE)
    old = [ten.load(path)]
    ten.save(path, TABLE + 1)
    if not (child := os.fork()):
        old.clear()
        gc.collect()
        os._exit(0)
    os.waitpid(child, 0)
    assert_same(old[0], TABLE)


def test_text_in_zarr_is_not_called_pickled(tmp_path):
    zarr.create_array(tmp_path / "names.zarr", shape=(3,), dtype=str)
    assert ten.load(tmp_path / "names.zarr").tolist() == ["", "", ""]


def test_a_long_name_in_wide_characters(path):
    ten.save(path := path.with_stem("\u5b57" * 80), TABLE)
    assert_same(only(ten.load(path)), TABLE)

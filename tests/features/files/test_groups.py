"""Dicts as groups in Zarr, HDF5 and NetCDF, and those files as other programs save them."""

import gc
import os
import shutil
import signal
import subprocess
import sys

import cftime
import h5py
import netCDF4
import numpy as np
import psutil
import pytest
import xarray as xr
import zarr

import tenfold as ten

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

FIELD = np.random.default_rng(0).random((203, 31, 7))
DATES = np.arange("2000-01", "2000-08", dtype="M8[D]")[:203].astype("M8[s]")
NAMES = np.array([f"städtchen {number}" for number in range(7)])
SUFFIXES = [".zarr", ".h5", ".nc"]


def assert_same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def opened(path):
    return xr.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else None)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_dict_comes_back(tmp_path, suffix, backend):
    numbers = {"wet": FIELD > 0.5, "wave": FIELD[0] * 1j, "one": np.array(3, "u2"), "none": np.ones((0, 2), "f4")}
    others = {"time": np.where(FIELD[:, 0, 0] < 0.1, np.datetime64("NaT"), DATES), "lag": np.diff(DATES)}
    with ten.options(memory_limit="100kB"):
        field = {"field": ten.asarray(FIELD) + 1}
        ten.save(path := tmp_path / f"a{suffix}", {**numbers, **others, "inner": field, "name": NAMES})
        found = ten.load(path)
        assert_same(found["inner"]["field"][::-3, 2::5].max(axis=0), (FIELD + 1)[::-3, 2::5].max(axis=0))
    for key, expected in (numbers | others).items():
        assert type(found[key]) is (ten.Tensor if key in numbers else np.ndarray)
        assert_same(found[key], expected)
    assert found["name"].tolist() == NAMES.tolist()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_members_are_computed_in_one_plan(tmp_path, suffix):
    np.save(tmp_path / "x.npy", FIELD)
    x = ten.load(tmp_path / "x.npy")
    with ten.options(memory_limit="200kB"), ten.profile() as report:
        ten.save(path := tmp_path / f"a{suffix}", {"a": (y := x + 1), "b": y * 2, "c": y})
    assert report.bytes_read == FIELD.nbytes
    for key, factor in {"a": 1, "b": 2, "c": 1}.items():
        assert_same(ten.load(path)[key], (FIELD + 1) * factor)


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_xarray_opens_what_is_saved(tmp_path, suffix):
    members = {"t": FIELD, "time": DATES, "name": NAMES, "mean": FIELD.mean(axis=0)}
    ten.save(path := tmp_path / f"a{suffix}", members)
    assert opened(path).t.dims == ("time", "mean_dim_0", "name") and opened(path)["mean"].dims == ("mean_dim_0", "name")
    attributes = {"title": "A test", "t": {"units": "K", "levels": np.arange(2)}}
    ten.save(path, members, dimension_names=("time", "y", "name"), attributes=attributes, chunks={"t": (10, -1, 4)})
    found = opened(path)
    assert found.t.dims == ("time", "y", "name") and found.t.units == "K" and found.attrs == {"title": "A test"}
    assert tuple(found.t.encoding["preferred_chunks"].values()) == (10, 31, 4)
    assert np.array_equal(found.t.sel(time="2000-02", name="städtchen 2"), FIELD[31:60, :, 2])


def test_zarr_is_compressed_unless_asked(tmp_path):
    for name, keywords in {"a": {}, "b": {"compressors": None}, "c": {"compressors": zarr.codecs.GzipCodec()}}.items():
        ten.save(tmp_path / "g.zarr" / name, FIELD, **keywords)
    found = zarr.open(tmp_path / "g.zarr")
    codecs = [[type(codec).__name__ for codec in found[name].compressors] for name in "abc"]
    assert codecs == [["ZstdCodec"], [], ["GzipCodec"]]
    assert opened(tmp_path / "g.zarr").c.dims == opened(tmp_path / "g.zarr").a.dims


def test_a_group_is_replaced_only_if_no_member_is_lost(tmp_path):
    xr.Dataset({"t": (("a", "b", "c"), FIELD, {"units": "K"}), "u": ("c", FIELD[0, 0])}).to_zarr(
        path := tmp_path / "g.zarr"
    )
    (path / "notes.txt").write_text("mine")
    old = ten.load(path)
    with pytest.raises(OSError, match=r"members would be lost: \['u'\]"):
        ten.save(path, {"t": FIELD})
    ten.save(path, {key: value[..., :3] * 2 for key, value in old.items()})
    found = opened(path)
    assert found.t.dims == ("a", "b", "c") and found.t.units == "K" and (path / "notes.txt").read_text() == "mine"
    assert_same(found.t, FIELD[..., :3] * 2)
    assert_same(old["t"], FIELD)


def test_structured_members_keep_their_tiles(tmp_path):
    x = ten.asarray(np.eye(300), sparsity="auto")
    ten.save(tmp_path / "g.zarr", {"x": x, "y": FIELD})
    assert ten.load(tmp_path / "g.zarr")["x"].physical.nbytes < x.nbytes / 8


@pytest.mark.parametrize("suffix", [".h5", ".nc"])
def test_tensors_keep_their_values_when_their_file_is_saved_over(tmp_path, suffix):
    ten.save(path := tmp_path / f"a{suffix}", FIELD, compressors="gzip")
    old = ten.load(path)["arr_0"]
    ten.save(path, old * 2)
    assert_same(old, FIELD)
    assert_same(ten.load(path)["arr_0"], FIELD * 2)
    del old
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": np.float32(0.01), "add_offset": np.float32(1), "_FillValue": -99},
        {"dtype": "i4", "scale_factor": np.float32(0.01), "add_offset": np.float32(1), "missing_value": -9},
        {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -1, "zlib": True, "shuffle": True},
        {"dtype": "i1", "_Unsigned": "true", "scale_factor": np.float32(0.005), "_FillValue": -1},
        {"dtype": "f4", "_FillValue": 1e20},
    ],
)
def test_netcdf_is_decoded_as_xarray_does(tmp_path, form, encoding):
    values = np.where(FIELD < 0.1, np.nan, FIELD)
    data = xr.Dataset({"t": (("time", "y", "name"), values), "label": ("name", list("abcdefg"))}, {"time": DATES})
    data.to_netcdf(path := tmp_path / "a.nc", format=form, encoding={"t": encoding}, unlimited_dims=["time"])
    found, expected = ten.load(path), xr.load_dataset(path)
    with ten.options(memory_limit="100kB"):
        assert_same(found["t"][::2] + 0, expected.t.values[::2])
    assert np.array_equal(found["time"], DATES) and found["label"].astype("U1").tolist() == list("abcdefg")
    assert ten.load(path, decode=False)["t"].dtype == encoding["dtype"]


def test_calendars_and_bounds(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("n", 2)
        for name, units, calendar in [
            ("model", "days since 2000-02-01", "360_day"),
            ("real", "hours since 1-1-1 00:00:0.0", "standard"),
            ("vague", "months since 2000-01-01", "standard"),
        ]:
            file.createVariable(name, ">f8", ["n"], endian="big").setncatts({"units": units, "calendar": calendar})
            file[name][:] = [29, 30] if name != "real" else [17522904, 17522910.5]
        file.createVariable("edges", "i4", ["n"])[:] = [0, 29]
        file["model"].bounds = "edges"
    found = ten.load(path)
    assert found["model"][0] == found["edges"][1] == cftime.Datetime360Day(2000, 2, 30)
    assert found["real"][1] == np.datetime64("2000-01-01T06:30")
    assert_same(found["vague"], np.array([29.0, 30]))


def test_hdf5_as_others_save_it(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["far"] = FIELD
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("g/big", data=FIELD.astype(">f4"), compression="gzip", shuffle=True, maxshape=(None, 31, 7))
        file["g/loop"], file["gone"], file["linked"] = (
            file["g"],
            h5py.SoftLink("/no"),
            h5py.ExternalLink("other.h5", "far"),
        )
        file["table"], file["empty"], file["text"] = np.ones(2, "i4,f8"), h5py.Empty("f4"), "hello"
        (layout := h5py.VirtualLayout(FIELD.shape, "f8"))[:] = h5py.VirtualSource("other.h5", "far", FIELD.shape)
        file.create_virtual_dataset("virtual", layout)
    found = ten.load(path)
    assert found.keys() == {"g", "linked", "table", "empty", "text", "virtual"} and found["text"] == "hello"
    assert_same(found["g"]["big"], FIELD.astype("f4"))
    assert_same(found["linked"][3] + found["virtual"][3], 2 * FIELD[3])
    with h5py.File(tmp_path / "other.h5", "r+") as file:
        file["far"][5] = 0
    for key in ("linked", "virtual"):
        with pytest.raises(ten.FormatError, match=r"other\.h5 has changed"):
            np.asarray(found[key])


@pytest.mark.parametrize("suffix", [".h5", ".nc"])
def test_damaged_files_are_named(tmp_path, suffix):
    ten.save(path := tmp_path / f"a{suffix}", FIELD, compressors="gzip")
    whole = path.read_bytes()
    for damaged in (b"", b"no such format" * 99, whole[:-5000], whole[:-90_000] + bytes(50_000) + whole[-40_000:]):
        path.write_bytes(damaged)
        with pytest.raises(ten.FormatError, match=rf"a\{suffix} is damaged"):
            np.asarray(ten.load(path)["arr_0"])


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
def test_a_classic_file_that_lacks_one_value_is_refused(tmp_path, form):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format=form) as file:
        file.setncatts({"title": "Odd", "levels": np.arange(3, dtype="i2")})
        file.createDimension("time", None)
        file.createVariable("t", "f4", ["time"], fill_value=-1)[:] = FIELD[0, 0]
    assert_same(ten.load(path)["t"], FIELD[0, 0].astype("f4"))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ten.FormatError, match="is truncated"):
        ten.load(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "x, keywords, words",
    [
        ({"a/b": FIELD}, {}, "without slashes"),
        ({"..": FIELD}, {}, "without slashes"),
        (FIELD, {"chunks": (1, 2)}, "chunks needs a positive length"),
        ({"a": FIELD}, {"chunks": {"b": 2}}, "no member"),
        ({"a": FIELD}, {"chunks": (2, 2)}, "suits no member"),
        (FIELD, {"dimension_names": "xy"}, "a name for each axis"),
        (FIELD, {"compressors": "nonsense"}, "options"),
        (FIELD, {"attributes": {"a": object()}}, "attributes|options"),
    ],
)
def test_bad_options_lose_nothing(tmp_path, suffix, x, keywords, words):
    ten.save(path := tmp_path / f"a{suffix}", FIELD[0])
    with pytest.raises(ten.TenfoldError, match=words):
        ten.save(path, x, **keywords)
    found = ten.load(path)
    assert_same(found if suffix == ".zarr" else found["arr_0"], FIELD[0])
    assert list(tmp_path.iterdir()) == [path]


def test_options_that_a_format_lacks_and_missing_extras(tmp_path, monkeypatch):
    with pytest.raises(ten.ArgumentError, match="has no chunks"):
        ten.save(tmp_path / "a.npy", FIELD, chunks=5)
    for library, extra, suffix in (("h5py", "hdf5", ".h5"), ("netCDF4", "netcdf", ".nc")):
        monkeypatch.setitem(sys.modules, library, None)
        monkeypatch.delitem(sys.modules, f"tenfold._features.files.{extra}", raising=False)
        with pytest.raises(ten.UnsupportedError, match=rf"tenfold\[{extra}\]"):
            ten.save(tmp_path / f"a{suffix}", FIELD)


def test_text_is_loaded_from_a_file_that_is_open_elsewhere(tmp_path):
    ten.save(path := tmp_path / "a.nc", {"name": NAMES, "field": FIELD})
    with netCDF4.Dataset(path):
        for _ in range(3):
            assert ten.load(path)["name"].tolist() == NAMES.tolist()


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_models_dates_are_saved(tmp_path, suffix):
    days = np.array([cftime.Datetime360Day(1950, 2, 30, 12), cftime.Datetime360Day(2100, 1, 1, 0, 0, 0, 1)])
    ten.save(path := tmp_path / f"a{suffix}", {"days": days})
    assert opened(path).days.values.tolist() == days.tolist()
    ten.save(path := tmp_path / "b.nc", {"days": days, "some": np.array([days[0], None])})
    assert [each.tolist() for each in ten.load(path).values()] == [days.tolist(), [days[0], None]]


@pytest.mark.parametrize("suffix", [".nc", ".h5"])
def test_stored_numbers_never_lose_their_packing(tmp_path, suffix):
    packing = {"decode": False, "attributes": {"x": {"scale_factor": 0.5}}}
    ten.save(path := tmp_path / f"a{suffix}", {"x": np.array([1, 2], "i2")}, **packing)
    with pytest.raises(ten.ArgumentError, match="Pass them as attributes"):
        ten.save(path, ten.load(path, decode=False), decode=False)
    ten.save(path, {"x": ten.load(path, decode=False)["x"][::-1]}, **packing)
    assert ten.load(path)["x"].tolist() == [1, 0.5]


@pytest.mark.skipif(os.name == "nt", reason="it has no fork")
@pytest.mark.parametrize("suffix", [".nc", ".h5"])
def test_a_child_that_starts_during_a_save_leaves_the_file_readable(tmp_path, suffix):
    class Forking:
        shape, dtype = (3,), np.dtype(float)

        def __getitem__(self, key):
            children.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=descriptors()))
            return np.ones(3)

    def descriptors():
        return [each.fd for each in psutil.Process().open_files() if each.path.endswith(path.name)]

    children = []
    ten.save(path := tmp_path / f"a{suffix}", {"x": ten.from_array(Forking(), copy=False)})
    with children[0]:
        assert ten.load(path)["x"].tolist() == [1, 1, 1]


def test_a_file_that_another_library_is_writing_is_not_called_damaged(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    ten.save(path := tmp_path / "a.nc", {"x": FIELD})
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(ten.FormatError, match="is open for writing"):
            ten.load(path)


def test_an_interrupt_leaves_no_part_of_what_was_replaced(tmp_path, monkeypatch):
    ten.save(path := tmp_path / "a.zarr", {"x": FIELD})
    remove = shutil.rmtree
    monkeypatch.setattr(shutil, "rmtree", lambda *x, **y: (signal.raise_signal(signal.SIGINT), remove(*x, **y)))
    with pytest.raises(KeyboardInterrupt):
        ten.save(path, {"x": FIELD})
    assert os.listdir(tmp_path) == ["a.zarr"]


def test_netcdf_does_not_round_months_to_days(tmp_path):
    with pytest.raises(ten.DTypeError, match="no fixed time"):
        ten.save(tmp_path / "a.nc", {"lead": np.array([1], "m8[M]")})

"""Opening and saving through xarray."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client

import tenfold as ten
from tenfold._runtime.shards import jobs, spills
from tests.features.xarray.conftest import LAZY, PACKED
from tests.support.platforms import IS_WINDOWS

pytestmark = [
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("ignore:The data type"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def anomalies(data):
    usual = data.t.groupby("time.month").mean()
    return xr.Dataset({"usual": usual, "anomaly": (data.t.groupby("time.month") - usual).drop_vars("month")})


def save(data, path, **keywords):
    (data.to_zarr if path.suffix == ".zarr" else data.to_netcdf)(path, **keywords)
    return xr.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else None)


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_a_climatology_streams_and_decodes_each_file_once(lazy, eager, tmp_path, monkeypatch, name):
    from tenfold._features.xarray.files import Source

    decoded, window = [], Source.window
    monkeypatch.setattr(Source, "window", lambda self, box: decoded.append(found := window(self, box)) or found)
    monkeypatch.setattr(spills, "_is_in_memory", lambda folder: False)
    with ten.options(memory_limit="200kB"):
        found = save(anomalies(lazy), tmp_path / name)
    xr.testing.assert_allclose(found, anomalies(eager))
    assert sum(each.nbytes for each in decoded) == eager.t.nbytes
    if name == "out.zarr":
        assert np.prod(zarr.open(tmp_path / name)["anomaly"].chunks) * 8 <= 50_000


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_variables_share_one_read(lazy, eager, tmp_path, name):
    def both(data):
        return xr.Dataset({"double": data.p * 2, "root": np.sqrt(data.p), "same": data.p * 2})

    with ten.options(memory_limit="300kB"), ten.profile() as report:
        xr.testing.assert_allclose(save(both(lazy), tmp_path / name), both(eager))
    assert report.bytes_read == eager.p.nbytes


@pytest.mark.parametrize(
    "name, keywords",
    [
        ("out.zarr", {"zarr_format": 2}),
        ("out.zarr", {"encoding": {"p": {"chunks": (50, 4, 5), "shards": (100, 8, 10)}}}),
        ("out.nc", {"engine": "h5netcdf"}),
        ("out.nc", {"engine": "scipy"}),
        ("out.nc", {"format": "NETCDF3_CLASSIC"}),
        ("out.nc", {"encoding": {"p": {"endian": "native", "zlib": True, "chunksizes": (1096, 2, 2)}}}),
    ],
)
def test_each_engine_writes_and_reads(lazy, eager, tmp_path, name, keywords):
    with ten.options(memory_limit="300kB"):
        xr.testing.assert_allclose(saved := save(lazy, tmp_path / name, **keywords), eager)
        assert saved.t.encoding["dtype"] == PACKED["dtype"] and saved.t.attrs == {"units": "K"}
        engine = "zarr" if name == "out.zarr" else keywords.get("engine")
        with xr.open_dataset(tmp_path / name, engine=engine, **LAZY) as again:
            xr.testing.assert_identical(again.compute(), saved)


def test_appending_regions_and_saving_later(lazy, eager, tmp_path):
    data, path = lazy[["p"]], tmp_path / "out.zarr"
    with ten.options(memory_limit="100kB"):
        later = data.isel(time=slice(700)).to_zarr(path, compute=False)
        assert not zarr.open(path)["p"].nchunks_initialized
        later.compute()
        (data.isel(time=slice(700, None)) * 0).to_zarr(path, append_dim="time")
        part = data.isel(time=slice(700, None)).drop_vars(["lat", "lon"])
        part.to_zarr(path, region={"time": slice(700, None)}, mode="a")
    xr.testing.assert_identical(xr.load_dataset(path, engine="zarr").p, eager.p)


def test_saving_into_the_store_that_is_read(weather, tmp_path):
    weather[["p"]].to_zarr(path := tmp_path / "own.zarr", encoding={"p": {"chunks": (100, 9, 12)}})
    with ten.options(memory_limit="200kB"):
        data = xr.open_zarr(path, **LAZY)
        data["p"].data = data.p.data[::-1]
        data.assign(q=data.p + 1).to_zarr(path, mode="a")
    found = xr.load_dataset(path, engine="zarr")
    assert np.array_equal(found.p, weather.p[::-1]) and np.array_equal(found.q, weather.p[::-1] + 1)


@pytest.mark.skipif(IS_WINDOWS, reason="a file that xarray holds open cannot be replaced")
def test_changed_files_are_noticed(weather, years, tmp_path):
    weather[["p"]].to_zarr(store := tmp_path / "a.zarr", encoding={"p": {"chunks": (100, 9, 12)}})
    data = xr.open_zarr(store, **LAZY)
    zarr.open(store)["p"][:5] = 0
    assert np.array_equal(data.p[-3:], weather.p[-3:])
    with pytest.raises(ten.FormatError, match="has changed"):
        data.p.sum().compute()
    for replace in (lambda path: shutil.copy(years[1], path), lambda path: ten.save(path, {"p": np.ones(3)})):
        with xr.open_dataset(path := shutil.copy(years[0], tmp_path / "a.nc"), **LAZY) as data:
            replace(path)
            with pytest.raises(ten.FormatError, match=r"a\.nc has (changed|been saved over)"):
                data.p.compute()


def test_a_truncated_classic_file_is_refused(weather, tmp_path):
    weather[["p"]].to_netcdf(path := tmp_path / "a.nc", format="NETCDF3_64BIT")
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ten.FormatError, match=r"a\.nc is truncated"):
        xr.open_dataset(path, **LAZY)


def test_two_workers_read_and_write(lazy, eager, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "SMALLEST_DISTRIBUTED", 100_000)
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(**settings) as client, ten.options(cluster=client, memory_limit="400kB", compile="never"):
        for name in ("out.zarr", "out.nc"):
            with ten.profile() as report:
                xr.testing.assert_allclose(save(anomalies(lazy), tmp_path / name), anomalies(eager))
            assert not report.bytes_read and (name == "out.nc" or report.bytes_written < eager.t.nbytes / 10)
        with (tmp_path / "out.nc").open("rb") as file, xr.open_dataset(file, **LAZY) as unsent:
            assert np.isclose(unsent.anomaly.max(), anomalies(eager).anomaly.max())
        later = lazy[["p"]].to_zarr(tmp_path / "later.zarr", compute=False)
        with pytest.raises(ten.UnsupportedError, match='scheduler="sync"'):
            client.compute(later).result()
        later.compute(scheduler="sync")
        assert np.array_equal(zarr.open(tmp_path / "later.zarr")["p"], eager.p)
        with ten.profile() as report:
            total = float(np.nansum(ten.load(tmp_path / "out.nc")["anomaly"] ** 2))
        assert not report.bytes_read and np.isclose(total, (anomalies(eager).anomaly ** 2).sum())


@pytest.mark.parametrize("name, mode", [("a.zarr", "w"), ("a.nc", "w"), ("a.nc", "a")])
@pytest.mark.parametrize("kind", [xr.Dataset.copy, xr.DataTree])
def test_replacing_the_file_that_is_read_loses_nothing(weather, tmp_path, name, mode, kind):
    save(weather[["p"]], path := tmp_path / name)
    with xr.open_dataset(path, engine="zarr" if name == "a.zarr" else None, **LAZY) as data:
        doubled = kind(data * 2)
    with ten.options(memory_limit="200kB"):
        assert np.array_equal(save(doubled, path, mode=mode).p, weather.p * 2)


def test_overwriting_a_variable_that_tenfold_loaded(weather, tmp_path):
    weather[["p"]].to_zarr(path := tmp_path / "a.zarr", encoding={"p": {"chunks": (100, 9, 12)}})
    data = xr.open_zarr(path, **LAZY)
    data["p"].data = ten.load(path / "p")[::-1]
    with ten.options(memory_limit="200kB"):
        assert np.array_equal(save(data, path, mode="a").p, weather.p[::-1])


def test_a_save_that_is_put_off_ignores_later_writes(lazy, eager, tmp_path):
    data = lazy[["p"]] * 2
    later = data.to_zarr(tmp_path / "a.zarr", compute=False)
    data["p"] += 1
    later.compute()
    assert np.array_equal(zarr.open(tmp_path / "a.zarr")["p"], eager.p * 2)


@pytest.mark.parametrize("mode", ["w", "a"])
@pytest.mark.parametrize("kind", ["url", "store", "loaded"])
def test_saving_over_a_remote_store_that_is_read(weather, tmp_path, mode, kind):
    store = zarr.storage.MemoryStore() if kind == "store" else f"memory://{tmp_path.name}.zarr"
    weather[["p"]].to_zarr(store, encoding={"p": {"chunks": (100, 9, 12)}})
    with ten.options(memory_limit="200kB"):
        data = xr.open_zarr(store, **LAZY)
        data["p"].data = (ten.load(store)["p"] if kind == "loaded" else data.p.data)[::-1]
        data.to_zarr(store, mode=mode)
    assert np.array_equal(xr.load_dataset(store, engine="zarr").p, weather.p[::-1])

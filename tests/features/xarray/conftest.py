import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tenfold._features.xarray import adapting
from tenfold._tensor.tensor import Tensor

DAYS = pd.date_range("2000-01-01", "2002-12-31")
PACKED = {"zlib": True, "chunksizes": (10, 9, 12), "dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0}
JOINING = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
LAZY = {"chunks": {}, "chunked_array_type": "tenfold"}


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    """Undo what the back end's first use does, which other tests must not see."""
    for owner, name, _ in adapting._WRAPPED:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    yield
    adapting.install.cache_clear()
    for name in set(adapting._MEMBERS) & set(vars(Tensor)):
        delattr(Tensor, name)


@pytest.fixture(scope="session")
def weather():
    random, axes = np.random.default_rng(0), ("time", "lat", "lon")
    t = (280 + 10 * random.random((len(DAYS), 9, 12))).round(2)
    t[:, 3, 4] = t[5:9, 7] = np.nan
    variables = {"t": (axes, t, {"units": "K"}), "p": (axes, random.random(t.shape, np.float32))}
    variables |= {"name": ("lat", list("abcdefghi")), "land": (axes[1:], random.integers(0, 3, (9, 12)))}
    return xr.Dataset(variables, {"time": DAYS, "lat": np.linspace(-80, 80, 9), "lon": np.arange(12.0) * 30})


@pytest.fixture(scope="session")
def years(weather, tmp_path_factory):
    folder = tmp_path_factory.mktemp("years")
    for year, part in weather.groupby("time.year"):
        part.to_netcdf(folder / f"{year}.nc", encoding={"t": PACKED | {"_FillValue": -9999}}, unlimited_dims=["time"])
    return sorted(folder.iterdir())


@pytest.fixture(scope="session")
def eager(years):
    return xr.concat([xr.load_dataset(each) for each in years], "time", **JOINING)


@pytest.fixture
def lazy(years):
    with xr.open_mfdataset(years, **LAZY, **JOINING) as found:
        yield found

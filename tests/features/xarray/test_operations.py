"""xarray's own operations on the back end's tensors, beside the same on ndarrays."""

import subprocess
import sys

import dask.array
import numpy as np
import pytest
import xarray as xr

import tenfold as ten
from tests.features.xarray.conftest import LAZY

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MONTHS = 'ds.t.groupby("time.month")'
STAYING_LAZY = [
    f"{MONTHS}.mean()",
    f"{MONTHS} - {MONTHS}.mean()",
    f"{MONTHS}.median()",
    f"{MONTHS}.first()",
    'ds.p.groupby("time.season").quantile(0.9)',
    '(ds.t - 273).sel(time=slice("2000-03", "2002-02")).T.groupby("time.season").std()',
    f'({MONTHS} - {MONTHS}.mean()).groupby("time.season").max()',
    'ds.p.groupby("time.day").sum()',
    'ds.t.groupby_bins("lat", [-91, 0, 91]).count()',
    'ds.p.resample(time="7D").max()',
    'ds.t.isel(time=slice(9)).resample(time="12h").asfreq()',
    "ds.t.rolling(time=7, center=True).mean()",
    "ds.t.rolling(lat=3, min_periods=1).std()",
    "ds.t.coarsen(lon=2).mean()",
    'ds.t.weighted(np.cos(np.deg2rad(ds.lat))).mean(("lat", "lon"))',
    'ds.t.median("time")',
    'ds.p.quantile([0.1, 0.9], ["lat", "lon"], skipna=False)',
    'ds.t.isel(lat=xr.DataArray([1, 2], dims="k"), lon=xr.DataArray([3, 4], dims="k"))',
    'ds.t.where(ds.p > 0.5).shift(time=2).cumsum("time")',
    'ds.t.roll(lon=5, roll_coords=True).sortby("lon")',
    "ds.t.interp(lat=[1.5, 22.0])",
    "ds.t.reindex(lat=[0, 20, 21])",
    'xr.corr(ds.t, ds.p, "time")',
    "xr.zeros_like(ds.t) + 1",
    'ds.t.chunk(time=-1).mean("time")',
    'xr.apply_ufunc(np.sort, ds.p, input_core_dims=[["time"]], output_core_dims=[["time"]], dask="parallelized")',
    'xr.apply_ufunc(lambda a, b: (a.max(), a.sum() * b), ds.p, ds.lat, input_core_dims=[["time"], []], '
    'output_core_dims=[[], []], dask="parallelized", vectorize=True, output_dtypes=["f4", "f8"])[1]',
]
COMPUTING_A_PART = [
    f"{MONTHS} - {MONTHS}.mean().compute()",
    'ds.p.idxmax("time")',
    'ds.p.idxmax("lat")',
    'ds.p.astype(float).polyfit("lat", 1).polyfit_coefficients',
]


@pytest.mark.parametrize("line", STAYING_LAZY + COMPUTING_A_PART)
def test_operations_give_xarrays_answer(lazy, eager, line):
    with xr.set_options(use_flox=False):
        expected = eval(line.replace(".chunk(time=-1)", ""), {"ds": eager, "xr": xr, "np": np})
    with ten.options(memory_limit="600kB" if "polyfit" not in line else None, compile="never"):
        with ten.profile() as report:
            found = eval(line, {"ds": lazy, "xr": xr, "np": np})
        assert line in COMPUTING_A_PART or (type(found.data) is ten.Tensor and not report.bytes_read)
        found = found.compute()
    assert type(found.data) is np.ndarray and found.dtype == expected.dtype
    xr.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_numbers_are_tensors_and_the_rest_ndarrays(lazy, eager):
    with ten.profile() as report:
        assert "tenfold.Tensor" in repr(lazy)
    assert not report.bytes_read and type(lazy.t.data) is ten.Tensor and type(lazy.name.data) is np.ndarray
    xr.testing.assert_identical(lazy.compute(), eager)


def test_computed_arrays_are_the_callers_own(lazy):
    first, kept = lazy.compute(), lazy.persist()
    second = kept.compute()
    second.p[:] = 0
    assert kept.p.data.is_materialized and np.array_equal(kept.p, first.p)


def test_dask_keeps_flox_and_stays_the_default(lazy, years, monkeypatch):
    import flox.xarray

    calls = []
    monkeypatch.setattr(
        flox.xarray, "xarray_reduce", lambda *x, real=flox.xarray.xarray_reduce, **y: calls.append(1) or real(*x, **y)
    )
    lazy.t.groupby("time.month").mean()
    assert not calls
    with xr.open_dataset(years[0], chunks={}) as other:
        assert isinstance(other.t.chunk(time=5).groupby("time.month").mean().data, dask.array.Array) and calls


def test_a_program_need_not_import_tenfold(years):
    program = f"import xarray; print(float((xarray.open_dataset({str(years[0])!r}, **{LAZY}).p * 0 + 2).mean()))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b"2.0"

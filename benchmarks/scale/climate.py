"""A monthly climatology and its anomalies in xarray, on tenfold and on Dask: `python -m benchmarks.scale.climate`.

It needs the `xarray` and `dask` extras and flox, and prints Markdown. Each run has a process of its own.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import resource
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import in_process

YEARS, DAYS, LATITUDES = 12, 365, 181
DASK_CHUNKS = (8, 31, 92, 365)  # days


def write(folder: str, nbytes: float) -> None:
    """Daily temperatures to a hundredth of a degree, a year to a file and a day to a chunk, as models write them."""
    import xarray as xr

    shape = DAYS, LATITUDES, round(nbytes / (4 * YEARS * DAYS * LATITUDES))
    latitudes, random = np.linspace(-90, 90, LATITUDES), np.random.default_rng(0)
    season = np.cos(np.arange(DAYS) / 58.1)[:, None, None] * np.sin(np.deg2rad(latitudes))[:, None]
    usual = (288 - 30 * np.sin(np.deg2rad(latitudes))[:, None] ** 2 - 12 * season).astype(np.float32)
    for year in range(2001, 2001 + YEARS):
        values = (usual + 3 * random.standard_normal(shape, np.float32)).round(2)
        values[:, :10, :20] = np.nan
        coords = {"time": xr.date_range(str(year), periods=DAYS), "lat": latitudes, "lon": np.arange(shape[2])}
        encoding = {"tas": {"zlib": True, "complevel": 1, "chunksizes": (1, *shape[1:])}}
        xr.Dataset({"tas": (tuple(coords), values)}, coords).to_netcdf(f"{folder}/{year}.nc", encoding=encoding)


def job(files: list[Path], target: Path, **opening: Any) -> None:
    import xarray as xr

    with xr.open_mfdataset(files, **opening) as data:
        climatology = data.tas.groupby("time.month").mean()
        anomaly = data.tas.groupby("time.month") - climatology
        result = xr.Dataset({"climatology": climatology, "anomaly": anomaly.drop_vars("month")})
        if opening["chunked_array_type"] == "dask":  # Zarr refuses its uneven chunks
            result = result.chunk(time=opening["chunks"]["time"], month=1)
        result.to_zarr(target, consolidated=False)


def copy(files: list[Path], target: Path) -> None:
    """Only read the files and write their values, with each library's defaults."""
    import netCDF4
    import zarr

    for number, file in enumerate(files):
        with netCDF4.Dataset(file) as data:
            (variable := data["tas"]).set_auto_mask(False)
            shape, days = variable.shape, max(2**22 // (4 * variable[0].size), 1)
            copied = zarr.create_array(target / str(number), shape=shape, dtype="f4", chunks=(days, *shape[1:]))
            for start in range(0, DAYS, 4 * days):
                copied[start : start + 4 * days] = variable[start : start + 4 * days]


def run(engine: str, folder: str, limit: int, days: int) -> dict[str, Any]:
    import dask.array  # noqa: F401
    import netCDF4  # noqa: F401
    import xarray as xr
    import zarr  # noqa: F401

    files, target = sorted(Path(folder).glob("*.nc")), Path(folder, "result.zarr")
    with contextlib.ExitStack() as stack:
        client = None
        if "workers" in engine:
            from distributed import Client

            client = stack.enter_context(Client(n_workers=2, threads_per_worker=1, dashboard_address=None))
        start = time.perf_counter()
        if engine.startswith("tenfold"):
            import tenfold as ten

            with ten.options(memory_limit=limit, cluster=client):
                job(files, target, chunks={}, chunked_array_type="tenfold")
        elif engine.startswith("Dask"):
            job(files, target, chunks={"time": days}, chunked_array_type="dask")
        else:
            copy(files, target)
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    sample = None
    if engine.startswith(("tenfold", "Dask")):
        found = xr.open_zarr(target, consolidated=False, chunks=None)
        sample = [
            found[name][::step, ::20, ::20].values.tolist() for name, step in (("climatology", 1), ("anomaly", 500))
        ]
    shutil.rmtree(target)
    return {"seconds": seconds, "peak": peak, "sample": sample}


def main() -> None:
    engines = ["tenfold", "Reading and writing alone", "Dask", "tenfold on two workers", "Dask on two workers"]
    parser = argparse.ArgumentParser("python -m benchmarks.scale.climate", description=__doc__)
    parser.add_argument("--megabytes", type=float, default=2048)
    parser.add_argument("--limit", type=float, default=256, help="in megabytes")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--engines", nargs="+", default=engines, choices=engines)
    options, results = parser.parse_args(), dict[tuple[str, int], list[Any]]()
    cases = [(name, days) for name in options.engines for days in (DASK_CHUNKS if name.startswith("Dask") else (0,))]
    with tempfile.TemporaryDirectory() as folder:
        in_process("scale.climate.write", folder, options.megabytes * 1e6)
        for name, days in cases * options.rounds:
            os.sync()
            results.setdefault((name, days), []).append(
                in_process("scale.climate.run", name, folder, int(options.limit * 1e6), days)
            )
    samples = [each["sample"] for runs in results.values() for each in runs if each["sample"]]
    for sample in samples:
        for found, expected in zip(sample, samples[-1], strict=True):
            np.testing.assert_allclose(found, expected, atol=2e-3)
    print("| Engine | Best chunks (days) | Seconds | Peak resident MB |\n| --- | --: | --: | --: |")
    for name in options.engines:
        seconds, days = min((x["seconds"], case[1]) for case in cases if case[0] == name for x in results[case])
        peak = "-" if "workers" in name else f"{max(x['peak'] for x in results[name, days]) / 1e6:,.0f}"
        print(f"| {name} | {days or '-'} | {seconds:.1f} | {peak} |")


if __name__ == "__main__":
    main()

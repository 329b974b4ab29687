"""Streaming and clusters beside dask.array: `python -m benchmarks.scale`. It prints Markdown.

It needs the `dask` extra, and twice `--gigabytes` of room in the temporary folder. Each run has a process of its own.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

import tenfold as ten

COLUMNS, LIMIT = 100, "512MB"
CHUNK_MEGABYTES = (8, 16, 32, 64, 128)


def write_table(path: Path, rows: int) -> None:
    scales = ten.arange(1.0, COLUMNS + 1)
    ten.save(path, ten.random.default_rng(0).standard_normal((rows, COLUMNS)) * scales + scales**2)


def with_tenfold(source: str, target: str, megabytes: int) -> Any:
    with ten.options(memory_limit=LIMIT):
        x = ten.load(source)
        z = (x - x.mean(axis=0)) / x.std(axis=0)
        ten.save(target, z)
        return np.asarray(z.T @ z)


def read_block(source: str, block_info: Any) -> Any:
    return np.asarray(np.load(source, mmap_mode="r")[slice(*block_info[None]["array-location"][0])])


def write_block(block: Any, target: str, offset: int, block_info: Any) -> Any:
    with open(target, "r+b") as file:
        file.seek(offset + block_info[0]["array-location"][0][0] * block.strides[0])
        file.write(block)
    return np.empty((0, 0))


def with_dask(source: str, target: str, megabytes: int) -> Any:
    """As dask's manual would have it."""
    import dask
    import dask.array as da

    x = da.from_array(np.load(source, mmap_mode="r"), (megabytes * 10**6 // (8 * COLUMNS), COLUMNS), name=False)
    mean, deviation = dask.compute(x.mean(axis=0), x.std(axis=0))
    z = (x - mean) / deviation
    stored = da.store(z, np.lib.format.open_memmap(target, "w+", z.dtype, z.shape), lock=False, compute=False)
    return dask.compute(stored, z.T @ z)[1]


def with_dask_by_hand(source: str, target: str, megabytes: int) -> Any:
    """With its own reader and writer of blocks, which copy nothing and release each map."""
    import dask
    import dask.array as da

    chunks = da.core.normalize_chunks(
        (megabytes * 10**6 // (8 * COLUMNS), COLUMNS), np.load(source, mmap_mode="r").shape
    )
    x = da.map_blocks(read_block, source, chunks=chunks, meta=np.empty((0, 0)))
    mean, deviation = dask.compute(x.mean(axis=0), x.std(axis=0))
    z = (x - mean) / deviation
    offset = np.lib.format.open_memmap(target, "w+", z.dtype, z.shape).offset
    return dask.compute(z.map_blocks(write_block, target, offset, chunks=(0, 0), meta=np.empty((0, 0))), z.T @ z)[1]


ENGINES = {"tenfold": with_tenfold, "dask.array": with_dask, "dask.array, with I/O by hand": with_dask_by_hand}


def standardise(source: str, target: str, engine: str, megabytes: str) -> dict[str, Any]:
    if engine != "tenfold":
        import dask.array  # noqa: F401
    start = time.perf_counter()
    gram = ENGINES[engine](source, target, int(megabytes))
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    sample = np.load(target, mmap_mode="r")[::100_003]
    return {"seconds": seconds, "peak": peak, "gram": gram.tolist(), "sample": sample.tolist()}


def measured(*arguments: Any) -> Any:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    # Dask's threads each call BLAS, and are quicker if that starts none of its own.
    environment["OPENBLAS_NUM_THREADS"] = "1"
    command = [sys.executable, "-m", "benchmarks.scale", "--one", *map(str, arguments)]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def streaming(source: Path, rounds: int) -> None:
    target, results = source.with_name("standardised.npy"), dict[tuple[str, int], list[Any]]()
    cases = [(name, size) for name in ENGINES for size in ((0,) if name == "tenfold" else CHUNK_MEGABYTES)]
    for case in cases * rounds:
        os.sync()
        results.setdefault(case, []).append(found := measured(source, target, *case))
        target.unlink()
        for name in ("gram", "sample"):
            np.testing.assert_allclose(found[name], results[cases[0]][0][name], rtol=1e-9, atol=1e-6)
    print("| Engine | Best chunks (MB) | Seconds | Peak resident MB |\n| --- | --: | --: | --: |")
    for name in ENGINES:
        seconds, size = min((x["seconds"], case[1]) for case in cases if case[0] == name for x in results[case])
        print(f"| {name} | {size or '-'} | {seconds:.1f} | {max(x['peak'] for x in results[name, size]) / 1e6:,.0f} |")


def long_job(source: Path) -> Any:
    x = ten.load(source)
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    return np.asarray(sum(ten.sin(z * k) * ten.exp(-z * z / k) for k in range(1, 25)).mean(axis=0))


def timed(function: Any, *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def cluster(source: Path) -> None:
    from distributed import Client, LocalCluster

    local, expected = timed(long_job, source)
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as workers, Client(workers) as client:
        with ten.options(cluster=client):
            spread, found = timed(long_job, source)
            victim = next(iter(client.run(os.getpid).values()))
            threading.Timer(spread / 2, os.kill, (victim, 9)).start()
            recovered, again = timed(long_job, source)
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
        assert np.array_equal(found, again)
        print("\n| Local threads (s) | Two workers | With one killed halfway |\n| --: | --: | --: |")
        print(
            f"| {local:.1f} | {spread:.1f} ({spread / local:.2f} times as long) | {recovered:.1f}, with the same bits |"
        )
        client.wait_for_workers(2)
        costs(client, source)


def costs(client: Any, source: Path) -> None:
    """What the manual's model of larger clusters rests on."""
    from distributed import wait

    first, second = client.scheduler_info()["workers"]
    wait(block := client.submit(np.ones, 25_000_000, workers=[first]))
    moving = timed(lambda: client.submit(len, block, workers=[second]).result())[0]
    with ten.options(cluster=client, memory_limit="200kB"):
        total = (ten.load(source)[:150_000] * 2).sum(axis=0)
        shards, before = ten.explain(total).shards, time.process_time()
        total.materialize()
    serial = (time.process_time() - before) / shards
    print("\n| Client and scheduler, for each shard (ms) | Between workers (MB/s) |\n| --: | --: |")
    print(f"| {serial * 1e3:.1f} | {200 / moving:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--one", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return print(json.dumps(standardise(*options.one)))
    with tempfile.TemporaryDirectory() as folder:
        write_table(source := Path(folder, "table.npy"), int(options.gigabytes * 1e9 / (8 * COLUMNS)))
        if options.rounds:
            streaming(source, options.rounds)
        cluster(source)


if __name__ == "__main__":
    main()

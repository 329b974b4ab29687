"""The device tests, and then kernels beside torch, CuPy and a device copy: `python -m benchmarks.gpu`.

It needs no network and installs nothing. Each time is the least for a batch of calls with one wait at its end, so that
Python's share overlaps the device's, and each byte counts once.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import tenfold as ten

ROW, WIDTH, K = 4096, 256, 64


def _softmax(xp, x):
    shares = xp.exp(x - xp.max(x, axis=1, keepdims=True))
    return shares / xp.sum(shares, axis=1, keepdims=True)


def _cupy_scatter(x, rows):
    import cupy

    result = cupy.zeros_like(x)
    cupy.add.at(result, rows, x)
    return result


def _numpy_top(xp, x):
    return -xp.sort(xp.partition(-x, K, axis=1)[:, :K], axis=1)


def _numpy_scatter(x, rows):
    result = np.zeros_like(x)
    np.add.at(result, rows, x)
    return result


def cases(count):
    """By name: the inputs, the passes over `count` floats, the target share of a copy's speed, and the forms."""
    random = np.random.default_rng(0)
    flat = random.standard_normal(count, np.float32)
    wide, narrow, edge = flat.reshape(-1, ROW), flat.reshape(-1, WIDTH), int((count // 16) ** 0.5)
    rows, places = random.integers(0, len(narrow), len(narrow)), random.integers(0, count, count // 16)
    square = flat[: edge * edge].reshape(edge, edge)
    return {
        "fused map": ([flat], 2, 0.9, {"any": lambda xp, x: x * x * 0.5 + x}),
        "full sum": ([flat], 1, 0.9, {"any": lambda xp, x: x.sum()}),
        "row softmax": ([wide], 2, 0.8, {"any": _softmax, "torch": lambda xp, x: xp.softmax(x, 1)}),
        "long scan": ([flat], 2, 0.55, {"any": lambda xp, x: xp.cumsum(x, 0)}),
        "top 64 of rows": (
            *([flat.reshape(-1, 8 * ROW)], 1, None),
            {"any": _numpy_top, "tenfold": lambda xp, x: xp.top_k(x, K)[0], "torch": lambda xp, x: xp.topk(x, K)[0]},
        ),
        "row gather": ([narrow, rows], 2, 0.75, {"any": lambda xp, x, rows: x[rows]}),
        "row scatter-add": (
            *([narrow, rows], 3, 0.6),
            {
                "any": lambda xp, x, rows: _numpy_scatter(x, rows),
                "tenfold": lambda xp, x, rows: xp.scatter(xp.zeros_like(x), rows[:, None], x, op="add"),
                "torch": lambda xp, x, rows: xp.zeros_like(x).index_add_(0, rows, x),
                "cupy": lambda xp, x, rows: _cupy_scatter(x, rows),
            },
        ),
        "element gather": ([flat, places], None, None, {"any": lambda xp, x, places: x[places]}),
        "element scatter-add": (
            *([flat[: len(places)], places % len(places)], None, None),
            {
                "any": lambda xp, x, places: _numpy_scatter(x, places),
                "tenfold": lambda xp, x, places: xp.scatter(xp.zeros_like(x), places, x, op="add"),
                "torch": lambda xp, x, places: xp.zeros_like(x).index_add_(0, places, x),
                "cupy": lambda xp, x, places: _cupy_scatter(x, places),
            },
        ),
        "matrix product": ([square], None, None, {"any": lambda xp, x: x @ x}),
    }


class Tenfold:
    name, xp = "tenfold", ten

    def __init__(self, device):
        self.device, self._probe = device, ten.zeros(1, ten.float32, device=device).materialize()

    def place(self, array):
        return ten.asarray(array, device=self.device)

    def launch(self, result):
        return result.materialize()

    def wait(self):
        self._probe.tolist()

    def fetch(self, result):
        return np.asarray(result)


class Peer:
    def __init__(self, name):
        self.name, self.xp = name, importlib.import_module(name)
        self.wait = self.xp.cuda.synchronize if name == "torch" else self.xp.cuda.runtime.deviceSynchronize

    def place(self, array):
        return self.xp.asarray(array, **({"device": "cuda"} if self.name == "torch" else {}))

    def launch(self, result):
        return result

    def fetch(self, result):
        return result.cpu().numpy() if self.name == "torch" else result.get()


def least_time(engine, call, batch):
    times = []
    for _ in range(3):
        engine.wait()
        start = time.perf_counter()
        for _ in range(batch):
            engine.launch(call())
        engine.wait()
        times.append((time.perf_counter() - start) / batch)
    return min(times)


def measure(engine, forms, arrays, expected, batch):
    function, placed = forms.get(engine.name, forms["any"]), list(map(engine.place, arrays))
    error = abs(engine.fetch(function(engine.xp, *placed)) - expected).max()
    if not error <= 1e-3 * abs(expected).max():
        sys.exit(f"{engine.name} is off by {error}")
    return least_time(engine, lambda: function(engine.xp, *placed), batch)


def copy_time(engine, count, batch):
    source = engine.place(np.ones(count + (engine.name == "tenfold") * 4, np.float32))
    copies = {"tenfold": lambda: source[4:].copy(), "torch": lambda: source.clone(), "cupy": lambda: source.copy()}
    return least_time(engine, copies[engine.name], batch)


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="auto", help="by default the best, which must not be the CPU")
    parser.add_argument("--megabytes", type=int, default=1024, help="of an input (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=10, help="calls between waits (default: %(default)s)")
    parser.add_argument("--no-tests", action="store_true", help="only time")
    options = parser.parse_args(arguments)
    device, status = ten.empty(0, ten.float32, device=options.device).device, 0
    if device == "cpu":
        sys.exit(f"This needs a GPU, and the devices are {ten.devices()}.")
    kind = device.partition(":")[0]
    if not options.no_tests:
        workers = ["--numprocesses", "auto"] * bool(importlib.util.find_spec("xdist"))
        command = [sys.executable, "-m", "pytest", "tests/backends/gpu", "-q", "-k", kind, *workers]
        environment = {**os.environ, "TENFOLD_REQUIRED_DEVICES": kind}
        status = subprocess.call(command, cwd=Path(__file__).parent.parent, env=environment)
    peers = [Peer(name) for name in ("torch", "cupy") if kind == "cuda" and importlib.util.find_spec(name)]
    engines, count = [Tenfold(device), *peers], options.megabytes << 18
    copy, copier = min([(copy_time(engine, count, options.batch), engine.name) for engine in engines])
    print(f"\n{device}: a copy of {options.megabytes} MiB by {copier} moves {8e-9 * count / copy:.1f} GB/s.\n")
    print(f"| Operation | {' (ms) | '.join([each.name for each in engines])} (ms) | tenfold's share of copy | Target |")
    print(f"| --- |{' --: |' * (len(engines) + 2)}")
    for name, (arrays, passes, target, forms) in cases(count).items():
        expected = forms["any"](np, *[x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays])
        times = [measure(engine, forms, arrays, expected, options.batch) for engine in engines]
        shares = [f"{x:.0%}" if x else "-" for x in (passes and passes / 2 * copy / times[0], target)]
        print(f"| {name} | {' | '.join([*[f'{each * 1e3:.3g}' for each in times], *shares])} |", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())

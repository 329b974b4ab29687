"""Other people's programs, with `fuse` on the entry point: `python -m benchmarks.outside FOLDER...`.

Each folder holds one program and a `driver.py`. Its `setup()` seeds and returns `(entry, arguments)`, and its
`result(returned, arguments)` lists the arrays to compare, within its `TOLERANCE` or else 1e-6. Each process starts
with an empty disk cache, and each figure is the least of any round.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import json
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.processes import KEEP_HEAP, UNSET


def run(engine: str, folder: Path, repeats: int, answers: Path) -> dict:
    """In a process of its own. NumPy's run writes the answers, and tenfold's checks each of its runs against them."""
    sys.path.insert(0, str(folder))
    os.chdir(folder)
    driver, times, error = importlib.import_module("driver"), [], 0.0
    fuse = importlib.import_module("tenfold").fuse if engine == "tenfold" else lambda function: function
    fused = {}
    for _ in range(1 + repeats):
        with contextlib.redirect_stdout(io.StringIO()):
            entry, arguments = driver.setup()
            start = time.perf_counter()
            function, owner = getattr(entry, "__func__", entry), getattr(entry, "__self__", None)
            function = fused.get(function) or fused.setdefault(function, fuse(function))
            returned = function(*arguments) if owner is None else function(owner, *arguments)
            times.append(time.perf_counter() - start)
        results = [np.asarray(each, complex) for each in driver.result(returned, arguments)]
        del returned, arguments, entry, owner
        if engine == "numpy":
            answers.write_bytes(pickle.dumps(results))
        for got, wanted in zip(results, pickle.loads(answers.read_bytes()), strict=True):
            error = np.maximum(np.max(abs(got - wanted)) / (np.max(abs(wanted)) or 1), error)  # a NaN stays
    return {
        "first": times[0],
        "warm": min(times[1:] or times),
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "is right": bool(error <= getattr(driver, "TOLERANCE", 1e-6)),
    }


def race(folder: Path, repeats: int, keeps_heap: bool) -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        environment = {name: value for name, value in os.environ.items() if name not in UNSET}
        environment |= {"TENFOLD_CACHE_DIR": scratch, **(KEEP_HEAP if keeps_heap else {})}
        command = [sys.executable, "-m", "benchmarks.outside", folder, f"--repeats={repeats}", f"--answers={scratch}/a"]
        return [
            json.loads(subprocess.check_output([*command, f"--engine={engine}"], env=environment).splitlines()[-1])
            for engine in ("numpy", "tenfold")
        ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.outside", description=__doc__)
    parser.add_argument("folders", nargs="+", type=lambda path: Path(path).resolve())
    parser.add_argument("--repeats", type=int, default=4, help="runs after the first (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="processes for an engine (default: %(default)s)")
    parser.add_argument("--keep-heap", action="store_true", help="spare both engines most of their page faults")
    parser.add_argument("--engine", choices=("numpy", "tenfold"), help="time only this, and print JSON")
    parser.add_argument("--answers", type=Path, help="the file through which the engines compare results")
    options = parser.parse_args()
    if options.engine:
        print(json.dumps(run(options.engine, options.folders[0], options.repeats, options.answers)))
        return
    print("| Program | NumPy (ms) | Under `fuse` | First run | Peak MB: NumPy | `fuse` |\n| --- |" + " --: |" * 5)
    gains = []
    for folder in [each for each in options.folders if each.is_dir()]:
        rounds = [race(folder, options.repeats, options.keep_heap) for _ in range(options.rounds)]
        plain, fused = ({key: min(each[key] for each in runs) for key in runs[0]} for runs in zip(*rounds, strict=True))
        gains.append([plain[which] / fused[which] for which in ("warm", "first")])
        cells = [folder.name + " (WRONG)" * (not fused["is right"]), f"{plain['warm'] * 1e3:.0f}"]
        cells += [*[f"{gain:.2f}x" for gain in gains[-1]], f"{plain['peak']:.0f}", f"{fused['peak']:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    warm, first = np.exp(np.log(gains).mean(axis=0))
    print(f"| **Geometric mean** | | **{warm:.2f}x** | **{first:.2f}x** | | |")


if __name__ == "__main__":
    main()

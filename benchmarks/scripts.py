"""Other people's scripts as whole processes, under `python` and `tenfold run`: `python -m benchmarks.scripts LIST`.

LIST is a JSON file with an object for each script: its `name`, its working `folder`, its `command` after `python`, and
optionally its `stdin`, the `outputs` that it writes, and a regular expression for the lines to `ignore`, such as
timings. Each time is the least of any round.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.processes import UNSET

_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


def run(script: dict, launcher: list[str], cache: str) -> tuple[float, str]:
    """The seconds that one process takes, and all that it prints or writes."""
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    environment |= {"TENFOLD_CACHE_DIR": cache, "MPLBACKEND": "Agg", "PYTHONHASHSEED": "0"}
    outputs = [Path(script["folder"], name) for name in script.get("outputs", ())]
    for path in outputs:
        path.unlink(missing_ok=True)
    command, given = [sys.executable, *launcher, *script["command"]], script.get("stdin", "")
    start = time.perf_counter()
    done = subprocess.run(command, cwd=script["folder"], env=environment, input=given, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode or "tenfold could not" in done.stderr:
        sys.exit(f"{script['name']} failed:\n{done.stderr}")
    lines = "\n".join([done.stdout, *map(_as_text, outputs)]).splitlines()
    return seconds, "\n".join([line for line in lines if not re.search(script.get("ignore") or "(?!)", line)])


def _as_text(path: Path) -> str:
    if path.suffix not in (".npy", ".npz"):
        return path.read_text("latin-1")
    arrays = [np.load(path)] if path.suffix == ".npy" else np.load(path).values()
    return "\n".join([" ".join(map(repr, each.ravel().tolist())) for each in arrays])


def difference(found: str, expected: str) -> float:
    """The largest difference between the numbers of two texts, as a share of the largest number on its line."""
    if found == expected:
        return 0.0
    largest = 0.0
    for ours, theirs in zip(
        *[map(_NUMBER.split, f"{each}\n\0".splitlines()) for each in (found, expected)], strict=False
    ):
        if "".join(ours[::2]).split() != "".join(theirs[::2]).split() or len(ours) != len(theirs):
            return np.inf
        x, y = np.array(ours[1::2], float), np.array(theirs[1::2], float)
        largest = max(largest, abs(x - y).max(initial=0) / abs(y).max(initial=1e-300))
    return largest


def race(script: dict) -> tuple[float, float, float, float]:
    """The seconds under `python`, with an empty cache and with a warm one, and the largest difference."""
    with tempfile.TemporaryDirectory() as cache:
        plain, expected = run(script, [], cache)
        (cold, first), (warm, second) = [run(script, ["-m", "tenfold", "run"], cache) for _ in range(2)]
    return plain, cold, warm, max(difference(first, expected), difference(second, expected))


def chart(times: dict[str, tuple[float, float, float]], path: Path) -> None:
    """Draw each script's gain, from its seconds under `python`, with an empty cache and with a warm one."""
    import matplotlib
    from matplotlib.figure import Figure

    names = sorted(times, key=lambda name: times[name][0] / times[name][2])
    cold, warm = [[times[name][0] / times[name][column] for name in names] for column in (1, 2)]
    axes = Figure(figsize=(7.5, 3.6), layout="constrained").subplots()
    colours = ["tab:blue" if gain >= 1 else "tab:red" for gain in warm]
    axes.barh(names, [gain - 1 for gain in warm], left=1, color=colours, height=0.7)
    axes.plot(cold, names, "k|", markersize=9, label="first run, which compiles")
    axes.set(xscale="log", xlabel="Speed of tenfold run over python, for the whole process", ymargin=0.02)
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5x", "1x", "2x", "4x", "8x"])
    axes.minorticks_off()
    axes.grid(alpha=0.3, axis="x")
    axes.legend(loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tenfold"}):
        axes.figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scripts", description=__doc__)
    parser.add_argument("list", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the names")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--chart", type=Path, help="where to draw the gains, such as docs/images/scripts.svg")
    options = parser.parse_args()
    print("| Script | `python` (s) | Empty cache (s) | Warm cache (s) | Gain | Difference |\n| --- |" + " --: |" * 5)
    gains, best = [], {}
    for script in [each for each in json.loads(options.list.read_text()) if re.search(options.only, each["name"])]:
        *times, errors = zip(*[race(script) for _ in range(options.rounds)], strict=True)
        plain, cold, warm = best[script["name"]] = tuple(map(min, times))
        gains.append(plain / warm)
        name = f"[{script['name']}]({script['url']})" if "url" in script else script["name"]
        print(f"| {name} | {plain:.2f} | {cold:.2f} | {warm:.2f} | {gains[-1]:.1f}x | {max(errors):.0g} |", flush=True)
    print(f"| **Geometric mean** | | | | **{statistics.geometric_mean(gains):.1f}x** | |")
    if options.chart:
        chart(best, options.chart)


if __name__ == "__main__":
    main()

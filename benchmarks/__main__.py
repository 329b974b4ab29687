"""Time tenfold beside NumPy and whichever peers are installed, check every result, and print Markdown tables.

`pip install ".[benchmark]"` is enough for tenfold and NumPy; `pip install ".[peers]"` adds the rest.
Run it on an idle machine, from the repository's root.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import engines
from benchmarks.report import report
from benchmarks.workloads import WORKLOADS

# Page faults on temporaries can triple NumPy's time. With these, glibc keeps the heap instead of returning it.
KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 34), "MALLOC_MMAP_THRESHOLD_": str(1 << 34)}
# Some machines preset these, which ties OpenBLAS to slower kernels.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", *KEEP_HEAP)


def run(engine: str, workloads: list[str], repeats: int, keep_heap: bool) -> dict[str, Any]:
    print(f"timing {engine}{', keeping the heap' if keep_heap else ''}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        environment = {name: value for name, value in os.environ.items() if name not in UNSET}
        # An empty disk cache makes first calls really compile.
        environment.update(KEEP_HEAP if keep_heap else {}, TORCHINDUCTOR_CACHE_DIR=folder, TENFOLD_CACHE_DIR=folder)
        output = Path(folder, "figures.json")
        command = [sys.executable, "-m", "benchmarks.measure", str(output), engine, str(repeats), *workloads]
        subprocess.run(command, env=environment, cwd=Path(__file__).parent.parent, stdout=sys.stderr, check=True)
        return json.loads(output.read_text())


def merge(old: Any, new: Any) -> Any:
    """Two rounds as one: the least of each time, and the most of each count."""
    if isinstance(old, dict):
        return {**old, **{key: merge(old[key], value) if key in old else value for key, value in new.items()}}
    return min(old, new) if isinstance(old, float) else max(old, new)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    available = engines.installed()
    parser.add_argument("--engines", nargs="+", choices=available, default=available, help="NumPy always runs")
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--repeats", type=positive, default=15, help="warm calls in a round (default: %(default)s)")
    parser.add_argument("--rounds", type=positive, default=2, help="processes for an engine (default: %(default)s)")
    options = parser.parse_args()
    workloads = list(dict.fromkeys(options.workloads))

    results: dict[str, Any] = {}
    for number in range(max(options.rounds, 2)):
        # NumPy runs both ways, however few the rounds. tenfold gets only the heap that its users have.
        for engine in dict.fromkeys(["numpy", *(options.engines if number < options.rounds else ())]):
            figures = run(engine, workloads, options.repeats, keep_heap=number % 2 == 1 and engine != "tenfold")
            results[engine] = merge(results.get(engine, {}), figures)
    for figures in results.values():
        for name in figures["wrong"]:
            figures["workloads"].pop(name, None)
    print(report(results, workloads))
    return int(any(figures["wrong"] for figures in results.values()))


if __name__ == "__main__":
    sys.exit(main())

"""Running a measurement in a process of its own, so that thread pools do not compete and first calls compile."""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

# Page faults on temporaries can triple NumPy's time. With these, glibc keeps the heap instead of returning it.
KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 34), "MALLOC_MMAP_THRESHOLD_": str(1 << 34)}
# Some machines preset these, which ties OpenBLAS to slower kernels, or has Python compile each import afresh.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE", *KEEP_HEAP)


def in_process(function: str, *arguments: Any, **variables: str) -> Any:
    """`function` is `module.name` within this package. Its arguments and its result are JSON."""
    print(function, *[x for x in arguments if isinstance(x, str)], *variables, file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        environment = {name: value for name, value in os.environ.items() if name not in UNSET}
        environment |= {"TORCHINDUCTOR_CACHE_DIR": folder, "TENFOLD_CACHE_DIR": folder, **variables}
        output = Path(folder, "figures.json")
        command = [sys.executable, "-m", "benchmarks.processes", str(output), function, json.dumps(arguments)]
        subprocess.run(command, env=environment, cwd=Path(__file__).parent.parent, stdout=sys.stderr, check=True)
        return json.loads(output.read_text())


def merge(old: Any, new: Any) -> Any:
    """Two rounds as one: the least of each time, and the most of each count."""
    if isinstance(old, dict):
        return {**old, **{key: merge(old[key], value) if key in old else value for key, value in new.items()}}
    return min(old, new) if isinstance(old, float) else max(old, new)


def in_rounds(function: str, engines: list[str], rounds: int, *arguments: Any, **variables: str) -> dict[str, Any]:
    """By engine. NumPy runs on both heaps, however few the rounds. tenfold gets only the heap that its users have."""
    results: dict[str, Any] = {}
    for number in range(max(rounds, 2)):
        for engine in [each for each in engines if number < rounds or each == "numpy"]:
            heap = KEEP_HEAP if number % 2 and engine != "tenfold" else {}
            found = in_process(function, engine, *arguments, **heap, **variables)
            results[engine] = merge(results.get(engine, {}), found)
    return results


if __name__ == "__main__":
    module, _, name = sys.argv[2].rpartition(".")
    result = getattr(importlib.import_module(f"benchmarks.{module}"), name)(*json.loads(sys.argv[3]))
    Path(sys.argv[1]).write_text(json.dumps(result))

"""NPBench's unmodified NumPy kernels under `ten.fuse`: `python -m benchmarks.npbench CHECKOUT`. It prints Markdown.

CHECKOUT is a checkout of spcl/npbench, which is only read. Some of its kernels need SciPy. Each kernel and engine
runs in a process of its own, with an empty disk cache. A time counts only if the results and the array arguments
agree with NumPy's, by NPBench's tolerances.
"""

# Numba's interpreter imports this module and may lack tenfold, so whatever needs tenfold is imported where it is used.
from __future__ import annotations

import argparse
import ast
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.checks import WrongResult
from benchmarks.processes import UNSET

WARM_SECONDS, WARM_CALLS = 1.0, 2  # the least of each
WARMING_SECONDS = 1.5  # more for tenfold, whose best code arrives while it runs
# NPBench's suffixes for its ports in nopython mode: serial, parallel, and parallel with `prange`.
SERIAL_PORT, PARALLEL_PORTS = "numba_n", ("numba_npr", "numba_np")

Figures = dict[str, Any]  # "first" and "warm" in seconds, or else "failure" and "why"


class Kernel:
    """One benchmark of a checkout, as its file in `bench_info` describes it."""

    def __init__(self, checkout: Path, name: str) -> None:
        self.checkout, self.name = checkout, name
        self.info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]

    def path(self, version: str = "") -> Path:
        """With no version, the file that makes the inputs."""
        stem = self.info["module_name"] + (f"_{version}" if version else "")
        return self.checkout / "npbench" / "benchmarks" / self.info["relative_path"] / f"{stem}.py"

    def function(self, version: str) -> Callable[..., Any]:
        return getattr(_load(self.path(version)), self.info["func_name"])

    def has_loop(self) -> bool:
        nodes = ast.walk(ast.parse(self.path("numpy").read_bytes()))
        return any(isinstance(node, ast.For | ast.While | ast.comprehension) for node in nodes)

    def ports(self) -> list[str]:
        parallel = [port for port in PARALLEL_PORTS if self.path(port).exists()]
        return [SERIAL_PORT, *parallel[:1]]

    def inputs(self, preset: str) -> dict[str, Any]:
        values = dict(self.info["parameters"][preset])
        if recipe := self.info.get("init"):
            np.random.seed(0)  # some kernels draw their inputs from the global generator
            made = getattr(_load(self.path()), recipe["func_name"])(*[values[name] for name in recipe["input_args"]])
            names = recipe["output_args"]
            values.update(zip(names, made if len(names) > 1 else [made], strict=False))
        return values

    def call(self, function: Callable[..., Any], inputs: dict[str, Any]) -> tuple[float, list[np.ndarray]]:
        """The time of a call on fresh copies of the arrays, and its results followed by those arrays."""
        arrays = {name: np.array(inputs[name]) for name in self.info["array_args"]}
        arguments = [arrays.get(name, inputs[name]) for name in self.info["input_args"]]
        start = perf_counter()
        returned = function(*arguments)
        results = returned if isinstance(returned, tuple | list) else [returned]
        outputs = [np.asarray(result) for result in results if result is not None]  # timed, as a result may be lazy
        return perf_counter() - start, [*outputs, *arrays.values()]

    def check(self, outputs: list[np.ndarray], expected: list[np.ndarray], same_dtypes: bool) -> None:
        """NPBench's rule: close in every element, or failing that in norm."""
        if len(outputs) != len(expected):
            raise WrongResult(f"{len(outputs)} outputs instead of {len(expected)}")
        for got, wanted in zip(outputs, expected, strict=True):
            if got.shape != wanted.shape or (same_dtypes and got.dtype != wanted.dtype):
                raise WrongResult(f"{got.dtype}{list(got.shape)} instead of {wanted.dtype}{list(wanted.shape)}")
            if np.allclose(got, wanted, self.info.get("rtol", 1e-5), self.info.get("atol", 1e-8), equal_nan=True):
                continue
            error = np.linalg.norm(np.subtract(got, wanted, dtype=complex)) / np.linalg.norm(wanted)
            if not error < (tolerance := self.info.get("norm_error", 1e-5)):  # so that NaN fails too
                raise WrongResult(f"an error of {error:.2g}, and the tolerance is {tolerance:.2g}")


def _load(path: Path) -> ModuleType:
    """An ordinary import would write bytecode into the checkout."""
    module = sys.modules[f"npbench_{path.stem}"] = ModuleType(f"npbench_{path.stem}")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def measure(checkout: str, name: str, engine: str, presets: list[str]) -> list[Figures]:
    """`engine` is `numpy`, `tenfold` or the suffix of a port."""
    kernel = Kernel(Path(checkout), name)
    function = kernel.function("numpy" if engine == "tenfold" else engine)
    if engine == "tenfold":
        import tenfold as ten

        function = ten.fuse(function)
    return [_measure_preset(kernel, function, engine, kernel.inputs(preset)) for preset in presets]


def _measure_preset(kernel: Kernel, function: Callable[..., Any], engine: str, inputs: dict[str, Any]) -> Figures:
    first, first_outputs = kernel.call(function, inputs)
    times, deadline = [], perf_counter() + WARM_SECONDS + WARMING_SECONDS * (engine == "tenfold")
    while len(times) < WARM_CALLS or perf_counter() < deadline:
        seconds, last_outputs = kernel.call(function, inputs)
        times.append(seconds)
    if engine != "numpy":
        _, expected = kernel.call(kernel.function("numpy"), inputs)
        try:
            for outputs in (first_outputs, last_outputs):  # the two calls may have run different code
                kernel.check(outputs, expected, same_dtypes=engine == "tenfold")
        except WrongResult as error:
            return {"failure": "wrong", "why": str(error)}
    return {"first": first, "warm": min(times)}


def _in_process(python: str, kernel: Kernel, engine: str, presets: list[str], timeout: float) -> list[Figures]:
    """As `processes.in_process`, but under any interpreter, and a kernel that fails does not end the race."""
    print(kernel.name, engine, file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        environment = {name: value for name, value in os.environ.items() if name not in UNSET}
        environment |= {"TENFOLD_CACHE_DIR": folder, "NUMBA_CACHE_DIR": folder}
        output, arguments = Path(folder, "figures.json"), [str(kernel.checkout), kernel.name, engine, presets]
        command = [python, "-m", "benchmarks.processes", str(output), "npbench.measure", json.dumps(arguments)]
        try:
            done = subprocess.run(
                command, env=environment, cwd=Path(__file__).parent.parent, capture_output=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return [{"failure": "timeout", "why": f"no result in {timeout:g} s"}] * len(presets)
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            return [{"failure": "error", "why": last_line or f"exit status {done.returncode}"}] * len(presets)
        return json.loads(output.read_text())


@dataclass
class Race:
    kernel: Kernel
    engines: dict[str, Figures]  # NumPy, tenfold, and Numba if it was asked for

    def gain(self, engine: str, call: str, over: str = "NumPy") -> float | None:
        theirs, other = self.engines[over], self.engines[engine]
        return theirs[call] / other[call] if call in theirs and call in other else None


def race(kernel: Kernel, presets: list[str], numba_python: str | None, timeout: float) -> list[Race]:
    """A race for each preset. A port runs them all in one process, since it is slow to compile."""
    races = [Race(kernel, {}) for _ in presets]
    for each, preset in zip(races, presets, strict=True):
        for name in ("NumPy", "tenfold"):
            (each.engines[name],) = _in_process(sys.executable, kernel, name.lower(), [preset], timeout)
    if numba_python:
        ports = [_in_process(numba_python, kernel, port, presets, timeout) for port in kernel.ports()]
        for each, *found in zip(races, *ports, strict=True):
            each.engines["Numba"] = min(found, key=lambda figures: figures.get("warm", float("inf")))
    return races


def report(races: list[Race], preset: str) -> str:
    from benchmarks.report import table

    gains: dict[str, tuple[str, ...]] = {"First call": ("tenfold", "first"), "Warm": ("tenfold", "warm")}
    note = (
        "Gains are speeds over NumPy's. A first call starts with an empty cache and is set against NumPy's first call. "
        "Other times are the least of the later calls."
    )
    if "Numba" in races[0].engines:
        gains |= {"Numba": ("Numba", "warm"), "Over Numba": ("tenfold", "warm", "Numba")}
        note += " Numba's gain is that of the faster of NPBench's serial and parallel ports, which were edited by hand."

    def cell(each: Race, engine: str, *how: str) -> str:
        gain = each.gain(engine, *how)
        return each.engines[engine].get("failure", "-") if gain is None else f"{gain:.2f}x"

    def row(each: Race) -> list[str]:
        plain = each.engines["NumPy"]
        time = plain.get("failure") or f"{plain['warm'] * 1e3:.2f}"
        loop = "yes" if each.kernel.has_loop() else "no"
        return [each.kernel.name, loop, time, *[cell(each, *column) for column in gains.values()]]

    def mean(group: list[Race], *how: str) -> str:
        found = [gain for each in group if (gain := each.gain(*how)) is not None]
        partial = "" if len(found) == len(group) else f" over {len(found)}"
        return f"**{statistics.geometric_mean(found):.2f}x**{partial}" if found else "-"

    rows, looping = list(map(row, races)), [each for each in races if each.kernel.has_loop()]
    for label, group in {"those with a loop": looping, "all": races}.items():
        rows.append([f"**Geometric mean, {label}**", "", "", *[mean(group, *column) for column in gains.values()]])
    failures = [
        f"{engine} failed on {each.kernel.name}: {figures['why']}"
        for each in races
        for engine, figures in each.engines.items()
        if "failure" in figures
    ]
    columns = ["Kernel", "Python loop", "NumPy (ms)", *gains]
    return "\n\n".join([table(f"NPBench, preset {preset}", note, columns, rows), *failures])


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.npbench", description=__doc__)
    parser.add_argument("checkout", type=Path, metavar="CHECKOUT", help="a checkout of spcl/npbench")
    parser.add_argument("--only", metavar="A,B", help="kernels to run, separated by commas (default: all)")
    parser.add_argument(
        "--numba",
        nargs="?",
        const=sys.executable,
        metavar="PYTHON",
        help="also time NPBench's Numba ports, under this interpreter or the one given",
    )
    parser.add_argument(
        "--preset", nargs="+", choices=["S", "M", "L", "paper"], default=["S"], help="sizes (default: S)"
    )
    parser.add_argument("--timeout", type=float, default=300, help="seconds for a process (default: %(default)s)")
    options = parser.parse_args()

    known = sorted(path.stem for path in (options.checkout / "bench_info").glob("*.json"))
    if not known:
        parser.error(f"{options.checkout} has no bench_info/*.json, so it is not a checkout of spcl/npbench")
    names = list(dict.fromkeys(options.only.split(","))) if options.only else known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no kernel is named {' or '.join(map(repr, unknown))}. Choose from {', '.join(known)}")
    numba_python = None
    if options.numba:
        found = shutil.which(options.numba)
        if not found or subprocess.run([found, "-c", "import numba"], capture_output=True).returncode:
            parser.error(f"{options.numba} cannot import numba. Give --numba an interpreter that can")
        numba_python = os.path.abspath(found)  # following its link would leave a virtual environment

    kernels = [Kernel(options.checkout.resolve(), name) for name in names]
    races = [race(kernel, options.preset, numba_python, options.timeout) for kernel in kernels]
    for preset, own in zip(options.preset, zip(*races, strict=True), strict=True):
        print(report(list(own), preset), end="\n\n")
    return int(any(each.gain("tenfold", "warm") is None for own in races for each in own))


if __name__ == "__main__":
    sys.exit(main())

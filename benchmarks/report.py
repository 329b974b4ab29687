"""The figures as Markdown tables. `results` maps each engine's name to what `measure` gave for it."""

from __future__ import annotations

import platform
import statistics
from collections.abc import Callable, Iterable
from typing import Any

import cpuinfo
import numpy as np

from benchmarks.measure import CHAIN_LENGTH
from benchmarks.workloads.fields import CORE
from tenfold._base.options import thread_count

Results = dict[str, dict[str, Any]]
Figure = Callable[[dict[str, Any]], float]  # from one workload's figures at every size

TITLES = {
    "numpy": "NumPy",
    "jax": "jax.jit",
    "torch": "torch.compile",
    "numba": "Numba",
    "fast_numba": "Numba, fast maths",
}


def _title(engine: str) -> str:
    return TITLES.get(engine, engine)


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def table(heading: str, note: str, columns: list[str], rows: Iterable[list[str]]) -> str:
    lines = [columns, ["---", *["--:"] * (len(columns) - 1)], *rows]
    return f"## {heading}\n\n{note}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _missing(figures: dict[str, Any], workload: str) -> str:
    return "wrong" if workload in figures["wrong"] else "-"


def _extra(size: str) -> Figure:
    return lambda sizes: sizes[size]["first"] - sizes[size]["warm"]


def machine(results: Results) -> str:
    cpu = cpuinfo.get_cpu_info()
    vectors = next((name for name in ("avx512f", "avx2", "asimd", "neon") if name in cpu.get("flags", ())), "baseline")
    versions = ", ".join(f"{name} {figures['version']}" for name, figures in results.items())
    return (
        f"{cpu.get('brand_raw', cpu['arch'])} ({vectors}), {thread_count()} threads. "
        f"Python {platform.python_version()}, {versions}."
    )


def warm(results: Results, workloads: list[str], heading: str = "Warm calls") -> str:
    times = {
        engine: {name: sizes["usual"]["warm"] for name, sizes in figures["workloads"].items() if name in workloads}
        for engine, figures in results.items()
    }
    ratios = {
        engine: {name: times["numpy"][name] / time for name, time in row.items()} for engine, row in times.items()
    }

    def cell(engine: str, name: str) -> str:
        if name not in times[engine]:
            return _missing(results[engine], name)
        return _number(times[engine][name] * 1e3) + ("" if engine == "numpy" else f" ({ratios[engine][name]:.1f}x)")

    def mean(row: dict[str, float]) -> str:
        partial = "" if len(row) == len(workloads) else f" over {len(row)}"
        return f"**{statistics.geometric_mean(row.values()):.2f}x**{partial}" if row else "-"

    rows = [[name, *[cell(engine, name) for engine in results]] for name in workloads]
    rows.append(["**Geometric mean**", *map(mean, ratios.values())])
    note = "Milliseconds, the least of all runs, and in brackets the speed over NumPy's."
    return table(heading, note, ["Workload", *map(_title, results)], rows)


def _pairs(results: Results, workloads: list[str], heading: str, note: str, left: Figure, right: Figure) -> str:
    def both(sizes: dict[str, Any]) -> list[float]:
        return [left(sizes), right(sizes)]

    def cell(pair: Iterable[float]) -> str:
        return " / ".join(_number(seconds * 1e3) for seconds in pair)

    columns = []
    for figures in results.values():
        pairs = {name: both(sizes) for name, sizes in figures["workloads"].items() if name in workloads}
        cells = [cell(pairs[name]) if name in pairs else _missing(figures, name) for name in workloads]
        columns.append([*cells, cell(np.median(list(pairs.values()), axis=0)) if pairs else "-"])
    rows = map(list, zip([*workloads, "**Median**"], *columns, strict=True))
    return table(heading, note, ["Workload", *map(_title, results)], rows)


def _counts(figures: dict[str, Any]) -> str:
    rows = [
        [name, *[f"{counts['plans']} / {counts['compilations']}" for counts in sizes.values()]]
        for name, sizes in figures["workloads"].items()
        if name in CORE
    ]
    note = "Plans / compilations that `ten.profile()` counted in the first call at each size."
    return table("tenfold's plans and compilations", note, ["Workload", "Usual size", "Smaller", "Larger"], rows)


def fixed_costs(results: Results) -> str:
    def row(label: str, values: Iterable[float | None], unit: float) -> list[str]:
        return [label, *["-" if value is None else _number(value / unit) for value in values]]

    def tiny(key: str) -> list[float | None]:
        return [figures["tiny"].get(key) for figures in results.values()]

    def once(key: str) -> list[float | None]:
        return [None if engine == "numpy" else figures[key] for engine, figures in results.items()]

    def typical(figure: Figure) -> list[float | None]:
        found = [
            [figure(sizes) for name, sizes in each["workloads"].items() if name in CORE] for each in results.values()
        ]
        return [statistics.median(each) if each else None for each in found]

    rows = [
        row(f"Extra in a first call, median of the {len(CORE)} (ms)", typical(_extra("usual")), 1e-3),
        row("Extra at a smaller size, likewise (ms)", typical(_extra("smaller")), 1e-3),
        row("Import, after NumPy's (ms)", once("import"), 1e-3),
        row("Compiler start-up, with one small kernel (ms)", once("start_up"), 1e-3),
        row("One operation, then a read (us)", tiny("single"), 1e-6),
        row(f"Each of {CHAIN_LENGTH} chained operations, then a read (us)", tiny("chain"), 1e-6),
        row("A decorated call of five operations (us)", tiny("call"), 1e-6),
    ]
    note = "Operations are on arrays of 8 elements, undecorated except in the last row. A read is `np.asarray`."
    return table("Fixed costs", note, ["Cost", *map(_title, results)], rows)


def wrong(results: Results) -> list[str]:
    return [f"Wrong: {_title(x)} on {name} gave {why}." for x in results for name, why in results[x]["wrong"].items()]


def report(results: Results, workloads: list[str]) -> str:
    first = "Milliseconds for the first call / for compiling, which is that less a warm call. Start-up is apart, below."
    resized = "Extra milliseconds in the first call at a smaller / a larger size, over a warm call at that size."
    sections = [
        machine(results),
        warm(results, workloads),
        _pairs(results, workloads, "First calls", first, lambda sizes: sizes["usual"]["first"], _extra("usual")),
        _pairs(
            results,
            [x for x in workloads if x in CORE],
            "A known graph at a new size",
            resized,
            _extra("smaller"),
            _extra("larger"),
        ),
        *([_counts(results["tenfold"])] if "tenfold" in results else []),
        fixed_costs(results),
    ]
    return "\n\n".join(sections + wrong(results))

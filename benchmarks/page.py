"""Write the last section of `docs/performance.md`, and its chart: `python -m benchmarks.page`.

It needs the `peers` extra, an idle machine and about twenty minutes.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks import engines, report, sweep
from benchmarks.measure import measure_all
from benchmarks.processes import in_process, in_rounds
from benchmarks.report import table
from benchmarks.workloads import bandwidth
from benchmarks.workloads.applications import APPLICATIONS
from benchmarks.workloads.fields import ADDED, CORE

DOCS = Path(__file__).parent.parent / "docs"
TIE = 1.5  # one cell's ratio below this may be noise
SMALLEST_JUDGED = 99_000  # elements

HEADING = "## Array expressions"
METHOD = """\
These benchmarks are our own. They time formulas on large arrays beside other engines, here called peers.
`python -m benchmarks.page` wrote this section in one run on {machine}

Each engine has a process of its own, and every result is checked against NumPy's before it is timed. A timed call
allocates, finishes and frees its result, and a time is the least of all its calls in {rounds} rounds. tenfold runs
the NumPy code under `fuse`, on ndarrays. JAX and torch get arrays of their own. Numba runs hand-written parallel loops
that do NumPy's arithmetic, though they may reorder sums. With fast maths, some of Numba's loops also have a better
algorithm, so that column is shown but is not counted as a peer. The other engines also get a round in which the C
library keeps its freed memory, which helps them. Take a ratio under {tie} for a tie.

`python -m benchmarks` times chosen workloads and engines, and `python -m benchmarks.sweep` times part of the sweep.

![Each workload's speed over NumPy's, for tenfold and for its best peer](images/performance.svg)"""


def measure(rounds: int) -> dict[str, Any]:
    figures = {"workloads": measure_all(engines.installed(), CORE + ADDED, 15, rounds), "rounds": rounds}
    figures["machine"] = report.machine(figures["workloads"])
    if "avx512f" in figures["machine"]:
        figures["avx2"] = in_rounds("measure.measure", ["tenfold"], rounds, CORE, 15, TENFOLD_CPU="x86-64-v3")[
            "tenfold"
        ]
    figures["bandwidth"] = in_rounds("workloads.bandwidth.measure", ["numba", "tenfold"], rounds)
    figures["programs"] = {
        x: in_rounds("workloads.applications.measure", ["numpy", "tenfold"], rounds, x) for x in APPLICATIONS
    }
    return {**figures, "sweep": in_process("sweep.everything")}


def _time(figures: dict[str, Any], name: str) -> float:
    return figures["workloads"][name]["usual"]["warm"] if name in figures["workloads"] else float("inf")


def gains(results: dict[str, Any], names: list[str], over: tuple[str, ...]) -> dict[str, float]:
    """tenfold's speed over the best of some engines."""
    return {x: min(_time(results[each], x) for each in over) / _time(results["tenfold"], x) for x in names}


def _peers(results: dict[str, Any]) -> tuple[str, ...]:
    return tuple(engine for engine in results if engine not in ("tenfold", *engines.APART))


def _shares(figures: dict[str, Any]) -> dict[str, float]:
    limits, ours = figures["numba"], figures["tenfold"]
    return {x: limits["triad" if writes else "read"] / ours[x] for x, (_, _, writes) in bandwidth.CASES.items()}


def _targets(figures: dict[str, Any], cells: list[sweep.Cell]) -> str:
    results = figures["workloads"]

    def mean(names: list[str], over: tuple[str, ...]) -> float:
        return geometric_mean(gain for gain in gains(results, names, over).values() if gain < float("inf"))

    def programs(kind: str) -> list[float]:
        return [each["numpy"][kind] / each["tenfold"][kind] for each in figures["programs"].values()]

    behind = {x: gain for x, gain in gains(results, CORE + ADDED, _peers(results)).items() if gain < 0.8}
    losses = ", ".join(f"{name} {gain:.2f}" for name, gain in sorted(behind.items(), key=lambda pair: pair[1]))
    judged = [cell for cell in cells if cell.size >= SMALLEST_JUDGED]
    compiles = [x["usual"]["first"] - x["usual"]["warm"] for x in results["tenfold"]["workloads"].values()]
    shares = _shares(figures["bandwidth"]).values()
    rows = [
        [f"The {len(CORE)} workloads over NumPy", "8x", f"{mean(CORE, ('numpy',)):.1f}x"],
        ["Those over the best peer of each", "1.6x", f"{mean(CORE, _peers(results)):.2f}x"],
        [f"The {len(ADDED)} others over Numba, where it has a loop", "1.4x", f"{mean(ADDED, ('numba',)):.2f}x"],
        ["Those over Numba with fast maths", "", f"{mean(ADDED, ('fast_numba',)):.2f}x"],
        [
            "Those over the better of jax.jit and torch.compile",
            "2x",
            f"{mean(ADDED, ('jax', 'torch')):.2f}x",
        ],
        ["Workloads below 0.8 of their best peer", "None", f"{len(behind)}: {losses}" if behind else "None"],
        ["The worst workload over NumPy", "1x", f"{min(gains(results, CORE + ADDED, ('numpy',)).values()):.2f}x"],
        [
            "Cells of the sweep that lose, from 100,000 elements",
            "None",
            f"{sum(map(_loses, judged)):,} of {len(judged):,}",
        ],
        ["Share of the bandwidth", "85%", f"{min(shares):.0%} to {max(shares):.0%}"],
        ["Whole programs over NumPy, warm", "3x", f"{geometric_mean(programs('warm')):.1f}x"],
        ["Their first run, with an empty cache", "1x", f"{geometric_mean(programs('first')):.1f}x"],
        ["Start-up", "40 ms", f"{results['tenfold']['start_up'] * 1e3:.0f} ms"],
        [
            "First compile, median and worst",
            "15 and 200 ms",
            f"{median(compiles) * 1e3:.0f} and {max(compiles) * 1e3:.0f} ms",
        ],
    ]
    return table("Targets", "Means are geometric.", ["Measure", "Target", "Measured"], rows)


def _loses(cell: sweep.Cell) -> bool:
    return cell.tenfold > TIE * cell.numpy


def _sweep(cells: list[sweep.Cell]) -> str:
    def summary(chosen: list[sweep.Cell]) -> str:
        lost = sum(map(_loses, chosen))
        return f"{geometric_mean(cell.numpy / cell.tenfold for cell in chosen):.1f}x" + f" ({lost})" * bool(lost)

    bands = {"10": (10,), "1,000": (1000,), "100,000": (100_000,), "2¹⁸ ± 1": sweep.SIZES[3:6], "10⁶": (10**6,)}
    bands |= {"2²², + 1": sweep.SIZES[7:9], "10⁷": (10**7,), "10⁸": (10**8,)}
    groups = [("kind", kind) for kind in sweep.KINDS] + [("layout", layout) for layout in sweep.LAYOUTS]
    rows = [
        [name if field == "kind" else f"*{name}*"]
        + [summary([x for x in cells if getattr(x, field) == name and x.size in sizes]) for sizes in bands.values()]
        for field, name in groups
    ]
    note = (
        f"The sweep times one operation on a tensor, with no decorator, in {len(sweep.DTYPES)} dtypes (two from 10⁷ "
        f"elements) and {len(sweep.LAYOUTS)} memory layouts. Each combination is a cell. The table gives the mean "
        f"speed over NumPy's, and in brackets the number of cells that take over {TIE} times as long as NumPy."
        "\n\nMost losses are calls that NumPy finishes in less time than tenfold needs to record and "
        "[launch a kernel](#small-steps). The rest have two causes. NumPy stops at the first true value in a bool "
        "product or `argmax`, and BLAS is quicker for a matrix by a vector."
    )
    return table("The sweep", note, ["Elements", *bands], rows)


def _programs(programs: dict[str, Any]) -> str:
    def cells(times: dict[str, Any], kind: str) -> list[str]:
        theirs, ours = times["numpy"][kind], times["tenfold"][kind]
        return [f"{theirs * 1e3:.0f}", f"{ours * 1e3:.0f} ({theirs / ours:.1f}x)"]

    rows = [[name, *cells(times, "warm"), *cells(times, "first")] for name, times in programs.items()]
    note = (
        "These use tensors and no decorator, on real data. Times are in milliseconds. A first run has an empty cache."
    )
    return table("Programs on tensors", note, ["Program", "NumPy", "tenfold", "NumPy, first run", "tenfold"], rows)


def _bandwidth(figures: dict[str, Any]) -> str:
    rows = [[f"`{x}`", f"{1e-9 / figures['tenfold'][x]:.0f}", f"{share:.0%}"] for x, share in _shares(figures).items()]
    read, triad = (1e-9 / figures["numba"][name] for name in ("read", "triad"))
    note = f"On arrays of 268 MB. Bare Numba loops read {read:.0f} GB/s, and move {triad:.0f} in a triad."
    return table("Bandwidth", note, ["Expression", "GB/s", "Share"], rows)


def _avx2(figures: dict[str, Any]) -> str:
    ratios = {x: _time(figures["avx2"], x) / _time(figures["workloads"]["tenfold"], x) for x in CORE}
    worst = ", ".join(f"{name} {ratios[name]:.1f}" for name in sorted(ratios, key=ratios.get, reverse=True)[:4])
    return (
        f"## With AVX2 only\n\nUnder `TENFOLD_CPU=x86-64-v3` the {len(CORE)} workloads take "
        f"{geometric_mean(ratios.values()):.2f} times as long in the mean. The most are {worst}."
    )


def chart(results: dict[str, Any], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    ours, over_best = (gains(results, CORE + ADDED, over) for over in (("numpy",), _peers(results)))
    names = sorted(ours, key=ours.get)
    axes = Figure(figsize=(7, 9), layout="constrained").subplots()
    axes.plot([ours[x] / over_best[x] for x in names], names, "x", color="grey", label="the best peer")
    axes.plot([ours[x] for x in names], names, "o", label="tenfold")
    axes.set(xscale="log", xlabel="Speed over NumPy's", ymargin=0.02)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tenfold"}):
        axes.figure.savefig(path, metadata={"Date": None, "Creator": None})


def page(figures: dict[str, Any]) -> str:
    results, cells = figures["workloads"], [sweep.Cell(*cell) for cell in figures["sweep"]]
    sections = [
        METHOD.format(tie=TIE, **figures),
        _targets(figures, cells),
        report.warm(results, CORE, "Workloads"),
        report.warm(results, ADDED, "Workloads from six fields"),
        _programs(figures["programs"]),
        _bandwidth(figures["bandwidth"]),
        *([_avx2(figures)] if "avx2" in figures else []),
        _sweep(cells),
        report.fixed_costs(results),
        *report.wrong(results),
    ]
    return "\n\n".join([HEADING, *[f"#{each}" if each.startswith("#") else each for each in sections]]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.page", description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--figures", type=Path, default=Path("out/figures.json"), help="where the raw figures go")
    parser.add_argument("--again", action="store_true", help="write the page from those figures, and time nothing")
    options = parser.parse_args()
    if not options.again:
        options.figures.parent.mkdir(exist_ok=True)
        options.figures.write_text(json.dumps(measure(options.rounds)))
    figures = json.loads(options.figures.read_text())
    chart(figures["workloads"], DOCS / "images/performance.svg")
    before = (path := DOCS / "performance.md").read_text(encoding="utf-8").partition(HEADING)[0]
    path.write_text(before + page(figures), encoding="utf-8")


if __name__ == "__main__":
    main()

"""Time tenfold beside NumPy and whichever peers are installed, check every result, and print Markdown tables.

`pip install ".[benchmark]"` is enough for tenfold and NumPy; `pip install ".[peers]"` adds the rest.
Run it on an idle machine, from the repository's root.
"""

from __future__ import annotations

import argparse
import sys

from benchmarks import engines
from benchmarks.measure import measure_all
from benchmarks.report import report
from benchmarks.workloads.fields import WORKLOADS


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

    results = measure_all(options.engines, workloads, options.repeats, options.rounds)
    print(report(results, workloads))
    return int(any(figures["wrong"] for figures in results.values()))


if __name__ == "__main__":
    sys.exit(main())

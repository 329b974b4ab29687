"""A package's own tests, with and without `tenfold run --include`: `python -m benchmarks.suites PACKAGE ARGUMENTS...`.

The arguments are pytest's, as in `scipy --pyargs scipy.signal`. It lists each test whose outcome differs, by default
or with compilation forced, and each failure of the compiler itself.
"""

from __future__ import annotations

import argparse
import collections
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree


def outcomes(launcher: list[str], mode: str, arguments: list[str]) -> dict[str, tuple[str, str]]:
    """Each test's outcome and message."""
    with tempfile.TemporaryDirectory() as scratch:
        report, start = Path(scratch, "report.xml"), time.perf_counter()
        options = ["-q", "-p", "no:cacheprovider", f"--junitxml={report}", "-W", "error:tenfold could not compile"]
        environment = os.environ | {"TENFOLD_COMPILE": mode, "MPLBACKEND": "Agg", "PYTHONHASHSEED": "0"}
        command = [sys.executable, *launcher, "-m", "pytest", *options, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if not report.exists():
            sys.exit(f"pytest ended with {done.returncode}:\n{done.stdout[-2000:]}\n{done.stderr[:4000]}")
        found = {}
        for case in ElementTree.parse(report).iter("testcase"):
            ends = [(x.tag, x.get("message", "")) for x in case if x.tag in ("failure", "error", "skipped")]
            found[f"{case.get('classname')}::{case.get('name')}"] = ends[0] if ends else ("passed", "")
    counts = collections.Counter([outcome for outcome, _ in found.values()])
    print(f"{mode if launcher else 'python'}: {dict(counts)} in {time.perf_counter() - start:.0f} s", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.suites", description=__doc__)
    parser.add_argument("--modes", default="auto,always", help="values of TENFOLD_COMPILE (default: %(default)s)")
    parser.add_argument("package")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    expected, differences = outcomes([], "never", options.arguments), 0
    for mode in options.modes.split(","):
        found = outcomes(["-m", "tenfold", "run", "--include", options.package], mode, options.arguments)
        for name in sorted(expected.keys() | found.keys()):
            (ours, message), (theirs, _) = (each.get(name, ("missing", "")) for each in (found, expected))
            if ours != theirs:
                differences += 1
                print(f"  {name}: {theirs} -> {ours}: {' '.join(message.split())[:300]}", flush=True)
    sys.exit(bool(differences))


if __name__ == "__main__":
    main()

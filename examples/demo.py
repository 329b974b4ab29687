"""Run `crystal.py`, unchanged, under `python` and under `tenfold run`, and compare what they print and draw."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

SCRIPT = Path(__file__).with_name("crystal.py")
RUNS = {"python": [], "tenfold run": ["-m", "tenfold", "run"], "tenfold run, again": ["-m", "tenfold", "run"]}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=320, help="of the picture, in pixels (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder to write to (default: %(default)s)")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    picture, times, results = options.out / "crystal.png", [], set()
    print(f"{SCRIPT.name} is plain NumPy, with a class and loops. Each time is that of a whole process.\n")
    for name, launcher in RUNS.items():
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, *launcher, SCRIPT, picture, str(options.size)], text=True)
        times.append(time.perf_counter() - start)
        results.add((printed, picture.read_bytes()))
        print(f"{name:<19}{times[-1]:6.2f} s{times[0] / times[-1]:6.1f}x   {printed.strip()}", flush=True)
    if len(results) > 1:
        sys.exit("The runs disagree.")
    print(f"\nAll three drew the same picture: {picture}")


if __name__ == "__main__":
    main()

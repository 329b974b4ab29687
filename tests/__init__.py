"""A folder for each layer of `src/tenfold`. See docs/internals/testing.md."""

from pathlib import Path

ROOT = Path(__file__).parents[1]  # a child process that starts here can import `tests` and `benchmarks`

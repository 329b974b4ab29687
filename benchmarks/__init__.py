"""Timings of tenfold beside NumPy and its peers. Run `python -m benchmarks --help` in the repository's root."""

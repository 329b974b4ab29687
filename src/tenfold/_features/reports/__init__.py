"""Telling users what tenfold does with their code: `tenfold run --profile`, and `explain` of a function.

The profiler's modules do not import NumPy, since that would change how a program without it runs.
"""

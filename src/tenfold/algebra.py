"""Semirings for `matmul`, `einsum` and `prims`."""

from tenfold._functions.linalg.algebra import BOOLEAN, LOG, MAX_PLUS, MAX_TIMES, MIN_PLUS, STANDARD, Algebra
from tenfold._functions.methods import attaching as _attaching  # noqa: F401

__all__ = ["BOOLEAN", "LOG", "MAX_PLUS", "MAX_TIMES", "MIN_PLUS", "STANDARD", "Algebra"]

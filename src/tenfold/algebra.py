"""Semirings for `matmul`, `einsum` and `prims`."""

from tenfold._api.algebra import BOOLEAN, LOG, MAX_PLUS, MAX_TIMES, MIN_PLUS, STANDARD, Algebra

__all__ = ["BOOLEAN", "LOG", "MAX_PLUS", "MAX_TIMES", "MIN_PLUS", "STANDARD", "Algebra"]

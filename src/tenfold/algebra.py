"""Semirings for `matmul`, `einsum` and `prims`."""

from tenfold._functions.linalg.algebra import BOOLEAN, LOG, MAX_PLUS, MAX_TIMES, MIN_PLUS, STANDARD, Algebra
from tenfold._functions.methods.attaching import publish as _publish

__all__ = ["BOOLEAN", "LOG", "MAX_PLUS", "MAX_TIMES", "MIN_PLUS", "STANDARD", "Algebra"]

_publish(__name__, __all__, Algebra)

"""What the loops for Numba are written with."""

import numpy as np
from numba import njit

OPTIONS = {"parallel": True, "fastmath": False, "error_model": "numpy"}
PARTS = 16  # of a reduction that threads share
single = np.float32


def kernel(function):
    return njit(**OPTIONS)(function)


@njit(fastmath={"reassoc", "nsz"})
def plus(total, term):
    """A step of one of NumPy's sums. Those may be reordered, as tenfold's are, so that they can be vectorised."""
    return total + term

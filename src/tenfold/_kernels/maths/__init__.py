"""Every element-wise operation, written once in the IR's primitives so that all back ends share it.

No expansion may trap or be undefined for any input, because spare vector lanes hold arbitrary values and both sides
of a `select` are computed.
"""

from contextvars import ContextVar

# False while writing for a device that may lack float64, and whose exact divisions may be emulated.
has_exact_floats: ContextVar[bool] = ContextVar("tenfold exact floats", default=True)

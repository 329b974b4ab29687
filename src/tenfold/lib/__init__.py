"""Where NumPy keeps some of its functions."""

from tenfold.lib import stride_tricks

__all__ = ["stride_tricks"]

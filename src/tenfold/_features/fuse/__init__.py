"""`ten.fuse`: running a NumPy function on real arrays, with its small work compiled and its large work planned."""

from tenfold._features.fuse.routes import fuse

__all__ = ["fuse"]

"""`ten.fuse`: compiling a NumPy function, or running it on tensors that borrow its arguments."""

from tenfold._api.fuse.routes import fuse

__all__ = ["fuse"]

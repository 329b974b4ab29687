"""`ten.fuse`: running a NumPy function on tensors that borrow its arguments."""

from tenfold._api.fuse.call import fuse

__all__ = ["fuse"]

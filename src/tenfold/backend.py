"""What another package needs to be a back end. `tenfold.options(backend=name)` selects one."""

from tenfold._backends.plugged import Backend, Graph, Operation, reference
from tenfold._base.plugins import GROUP, names

__all__ = ["GROUP", "Backend", "Graph", "Operation", "names", "reference"]

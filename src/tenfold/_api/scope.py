"""Whether this thread is inside a fused call, a trace or a composed function."""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenfold._api.cell import Cell
    from tenfold._api.skeletons.tracing import Trace


class _Scope(threading.local):
    # The cells exported since this thread's outermost fused call began, or None outside one.
    cells: dict[int, weakref.ref[Cell]] | None = None
    makes_tensors = False  # whether the stand-ins for NumPy's constructors are at work
    wants_scalars = False  # the fused code loops over elements or calls other libraries, so 0-d tensors would not do
    package: str | None = None  # of the function
    trace: Trace | None = None


scope = _Scope()

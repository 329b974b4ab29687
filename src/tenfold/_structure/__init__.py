"""Symmetric and sparse tensors, as tiles in one buffer.

Which tiles exist is worked out by NumPy when an operation is recorded, and remembered. Their values are ordinary
pending nodes: kernels over the whole buffer, and block programs that copy and multiply tiles. So the planner knows
nothing of tiles. Whatever has no rule here reads the dense form instead.

Those lists of tiles rest on the operands' values, so no tiled node may depend on memory that the user can change.
"""

from __future__ import annotations

import weakref
from typing import Any

# By id, the arrays through which nodes read such memory. It is here so that noting one loads nothing else.
shared_arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

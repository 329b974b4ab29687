"""Whether this thread is running NumPy's code on tensors, or recording a trace."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Protocol

from tenfold._base.dtypes import DType


class Recorder(Protocol):
    """What the functions of tensors ask of whatever is recording a trace."""

    @property
    def is_skeleton(self) -> bool:
        """Whether the whole call must become one trace, as a skeleton's must."""

    def draw(self, take: Callable[[], int], dtype: DType) -> Any:
        """A 0-d tensor for the number that `take` gives each time that the trace runs."""


class _Scope(threading.local):
    makes_tensors = False  # whether the stand-ins for NumPy's constructors are at work
    recorder: Recorder | None = None


scope = _Scope()

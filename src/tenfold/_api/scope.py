"""Whether this thread is running NumPy's code on tensors, or recording a trace."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenfold._api.recording.state import Recorder


class _Scope(threading.local):
    makes_tensors = False  # whether the stand-ins for NumPy's constructors are at work
    recorder: Recorder | None = None


scope = _Scope()

"""Where in the user's program something was written."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Mapping
from types import CodeType, FrameType
from typing import Any, TypeAlias

import numpy as np

from tenfold._base.errstate import IGNORING, Modes, changed, numpy_state

# The code, the bytecode offset, and the error modes there. The line is looked up from the offset only when it is shown,
# since that is the slow part.
Source: TypeAlias = tuple[CodeType | str, int, Modes]

# Frames in these files are not the user's. NumPy's own Python may be what calls tenfold, and a context manager that
# decorates a function adds a frame.
LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    contextlib.contextmanager.__code__.co_filename,
)
_last_file = ""  # the user's file that was last seen; testing its identity is far quicker than testing prefixes
_last_modes = Modes.current()


class Origin(str):
    """The "file:line" of an operation in a trace. It is the source of that operation's nodes."""

    first_serial: int  # the operation's nodes all have later serial numbers than this
    operation: str | None  # its name in NumPy's warnings, or None if NumPy does it in several steps
    globals: dict[str, Any]
    modes: Mapping[str, str]  # the modes that an `np.errstate` in the trace has set

    def current_modes(self) -> Modes:
        """An operation of several steps ignores errors, since our steps may have some that NumPy's do not."""
        return IGNORING if self.operation is None else changed(self.modes) if self.modes else Modes.current()


def caller(skip: int = 2) -> Source | None:
    """The nearest frame outside tenfold and NumPy. `skip` frames, counting this one, are known to be inside."""
    global _last_file, _last_modes
    frame: FrameType | None = sys._getframe(skip)
    if (modes := _last_modes).state is not numpy_state() or modes.filters is not warnings.filters:
        modes = _last_modes = Modes.current()
    while frame is not None:
        code = frame.f_code
        if code.co_filename is _last_file:
            return code, frame.f_lasti, modes
        if not code.co_filename.startswith(LIBRARIES):
            _last_file = code.co_filename
            return code, frame.f_lasti, modes
        frame = frame.f_back
    return None


def describe(source: Source | tuple[CodeType, int] | str | None) -> str:
    """The source as "file:line"."""
    if source is None or isinstance(source, str):
        return source or "unknown line"
    code, offset = source[:2]
    if isinstance(code, str):
        return code
    line = next((line for start, stop, line in code.co_lines() if start <= offset < stop), None)
    return f"{code.co_filename}:{line or code.co_firstlineno}"

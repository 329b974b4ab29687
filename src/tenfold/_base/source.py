"""Where in the user's program something was written."""

from __future__ import annotations

import contextlib
import os
import sys
from types import CodeType, FrameType
from typing import TypeAlias

import numpy as np

# The line is looked up from the bytecode offset only when it is shown, since that is the slow part.
Source: TypeAlias = tuple[CodeType, int]

# NumPy's own Python may be what calls tenfold, and a context manager that decorates a function adds a frame.
LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    contextlib.contextmanager.__code__.co_filename,
)
_last_file = ""  # outside those, and far quicker to recognise than by its name


def caller(skip: int = 2) -> Source | None:
    """The nearest frame outside tenfold and NumPy. `skip` frames, counting this one, are known to be inside."""
    global _last_file
    frame: FrameType | None = sys._getframe(skip)
    while frame is not None:
        code = frame.f_code
        if code.co_filename is _last_file:
            return code, frame.f_lasti
        if not code.co_filename.startswith(LIBRARIES):
            _last_file = code.co_filename
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def describe(source: Source | str | None) -> str:
    if source is None or isinstance(source, str):
        return source or "unknown line"
    code, offset = source
    line = next((line for start, stop, line in code.co_lines() if start <= offset < stop), None)
    return f"{code.co_filename}:{line or code.co_firstlineno}"

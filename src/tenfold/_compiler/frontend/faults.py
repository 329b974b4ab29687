"""A fault in the compiler must cost only speed: the code concerned stays in Python, and a profile says why."""

from __future__ import annotations

import os
import traceback

import numpy as np

from tenfold._base.source import LIBRARIES

IS_STRICT = False  # whether faults are raised, as tests want
_TRUSTED = (*LIBRARIES, os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(np.__file__)), "<")


def describe(error: Exception) -> str:
    """What a profile says of a fault. Any other exception, such as one from a signal's handler, is raised again."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    if IS_STRICT or isinstance(error, MemoryError) or not all([each.startswith(_TRUSTED) for each in files]):
        raise error
    return f"the compiler failed, which is a bug in tenfold: {error!r}"

"""Calling NumPy with its floating-point warnings off, for work that the user did not write."""

from __future__ import annotations

import contextvars
from collections.abc import Callable

import numpy as np

_context = contextvars.Context()
_context.run(np.seterr, all="ignore")

# `quiet_context().run(function, *arguments)` costs a tenth of `np.errstate`. The function sees no options or profile.
quiet_context: Callable[[], contextvars.Context] = _context.copy

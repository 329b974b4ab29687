"""Learning the kinds of values that cannot be inferred, such as the result of an unknown call.

A region first treats such a value as any object, and notes its kind. Once that has gone on for about as long as
compiling takes, the region is stale, and is compiled again for the kinds that it has seen.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from tenfold._compiler.frontend.kinds import ValueKind, exact_kind

CURRENT = "is current"
_FEWEST_OBSERVATIONS = 3
_BUSY = 8  # new observations that make an observer busy
_OBSERVATION_SECONDS = 1e-6  # lost for each observation, counting the generic operations that follow it


class Observer:
    """Counts one region's observations, and marks the region stale once compiling it again would pay."""

    def __init__(self) -> None:
        self.state = {CURRENT: True}  # the region watches this, as it does a global
        self.patience = math.inf  # how many seconds to observe before the region goes stale
        self._count = self._asked = 0
        self._start = 0.0

    @property
    def is_stale(self) -> bool:
        return not self.state[CURRENT]

    @property
    def is_busy(self) -> bool:
        """Whether so many observations have come since this was last asked that the region may yet go stale."""
        seen, self._asked = self._count - self._asked, self._count
        return seen >= _BUSY

    def recording(self, function: Callable[..., Any], seen: set[ValueKind]) -> Callable[..., Any]:
        """Wrap a function so that it adds the kind of each result to `seen`."""

        def record(*operands: Any) -> Any:
            result = function(*operands)
            seen.add(exact_kind(result))
            self._count += 1
            if self._count == 1:
                self._start = time.perf_counter()
            elif self._count >= _FEWEST_OBSERVATIONS and self._has_waited():
                self.state[CURRENT] = False
            return result

        return record

    def _has_waited(self) -> bool:
        lost = self._count * _OBSERVATION_SECONDS
        return 20 * lost > self.patience and time.perf_counter() - self._start > self.patience

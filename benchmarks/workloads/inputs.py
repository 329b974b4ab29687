"""Seeded inputs, at a workload's usual size and at two that an engine has not seen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

# The other two give extents that no vector width divides.
SIZES: dict[str, Callable[[int], int]] = {
    "usual": lambda extent: extent,
    "smaller": lambda extent: extent // 2 + 3,
    "larger": lambda extent: extent + extent // 4 + 3,
}


class Inputs:
    def __init__(self, size: str) -> None:
        self.scaled = SIZES[size]
        self._random = np.random.default_rng(1 + list(SIZES).index(size))

    def shape(self, *extents: int) -> tuple[int, ...]:
        return tuple(map(self.scaled, extents))

    def normal(self, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
        return self._random.standard_normal(shape, dtype)

    def uniform(self, low: float, high: float, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
        return low + (high - low) * self._random.random(shape, dtype)

    def integers(self, stop: int, shape: tuple[int, ...]) -> np.ndarray:
        return self._random.integers(0, stop, shape)

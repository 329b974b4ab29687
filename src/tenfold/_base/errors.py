"""Every error is also an instance of the class that NumPy would raise, so existing handlers keep working."""

from __future__ import annotations

import builtins

import numpy as np


class TenfoldError(Exception):
    """The base of every error that tenfold raises."""


class ShapeError(TenfoldError, ValueError):
    """Shapes that do not suit the operation."""


class AxisError(TenfoldError, np.exceptions.AxisError):
    """An axis that the tensor does not have."""


class IndexingError(TenfoldError, IndexError):
    """An index that is out of range or malformed."""


class DTypeError(TenfoldError, TypeError):
    """A dtype that does not suit the operation."""


class ArgumentError(TenfoldError, ValueError):
    """An argument whose value is not allowed."""


class ScalarOverflowError(TenfoldError, builtins.OverflowError):
    """A Python number that the tensor's dtype cannot hold."""


class DeviceError(TenfoldError, ValueError):
    """A device that is unknown, unavailable or unsuitable, or operands on different devices."""


class TraceError(TenfoldError, RuntimeError):
    """A use of a slot that needs its value."""


class UnsupportedError(TenfoldError, NotImplementedError):
    """Something that NumPy can do and tenfold cannot."""


class MissingAtomicAdd(UnsupportedError):
    """A reduction that `OneShot` cannot do on this device."""


class LinAlgError(TenfoldError, np.linalg.LinAlgError):
    """A matrix that does not suit a function of `numpy.linalg`."""


class ZeroStepError(TenfoldError, ZeroDivisionError):
    """A range whose step is zero."""


class OutOfMemory(TenfoldError, MemoryError):
    """A computation that needs more memory than is available."""

    def __init__(self, wanted: int, available: int | None, device: str | None = None) -> None:
        super().__init__(wanted, available, device)
        self.device = device
        self.wanted = wanted
        self.available = available

    def __str__(self) -> str:
        available = "fewer" if self.available is None else f"{self.available:,}"
        return (
            f"this computation wants {self.wanted:,} bytes and {available} are available"
            f"{f' on {self.device}' if self.device else ''}. "
            "Reduce or slice the result before reading it, or use a smaller dtype."
            f"{' Deleting other tensors there frees their memory.' if self.device else ''}"
        )

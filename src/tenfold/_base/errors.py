"""Every error is also an instance of the class that NumPy would raise, so existing handlers keep working."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Iterator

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


class NativeCodeError(TenfoldError, RuntimeError):
    """Machine code that cannot be made or loaded here. Whoever can do the work on NumPy catches it."""


class TraceError(TenfoldError, RuntimeError):
    """A use of a slot that needs its value."""


class GradientError(TraceError):
    """A value that depends on what is being differentiated has gone where its derivative is unknown."""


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


class OverLimit(OutOfMemory):
    """A plan that no shards fit into `memory_limit`. It is refused before it starts."""

    def __init__(self, step: str, wanted: int | None, limit: int, disk: tuple[str, int] | None = None) -> None:
        super().__init__(wanted or limit, limit)
        self.args = step, wanted, limit, disk

    def __str__(self) -> str:
        step, wanted, limit, disk = self.args
        if disk:
            return (
                f"{step} wants {wanted:,} bytes, which pass the memory_limit of {limit:,} and the {disk[1]:,} that can "
                f"be spilled to {disk[0]}. Reduce or slice the result, save it, or point TMPDIR at a larger disk."
            )
        need = f"needs {wanted:,} bytes at once" if wanted else "cannot be cut into few enough shards"
        return (
            f"{step} {need}, and does not fit the memory_limit of {limit:,} bytes. Raise that, or apply it to slices."
        )


class FormatError(TenfoldError, ValueError):
    """A file whose contents are not what its name says, or a value that a format cannot hold."""


class FileError(TenfoldError, OSError):
    """A file that the system could not read or write."""


class MissingFile(FileError, FileNotFoundError):
    """A file or folder that does not exist."""


class ForbiddenFile(FileError, PermissionError):
    """A file or folder that this user may not read or write."""


@contextlib.contextmanager
def file_errors(name: str, *malformed: type[BaseException]) -> Iterator[None]:
    """Turn I/O errors into tenfold's own, which name the user's file even if another, such as a draft, failed.

    `malformed` are the errors that a library raises for bad contents.
    """
    caught: tuple[type[BaseException], ...] = (OSError, *malformed)
    try:
        yield
    except (TenfoldError, MemoryError):
        raise
    except caught as error:
        if not isinstance(error, OSError) or error.errno is None:
            raise FormatError(f"{name} is damaged or in another format: {error or type(error).__name__}") from error
        kind = {FileNotFoundError: MissingFile, PermissionError: ForbiddenFile}.get(type(error), FileError)
        raise kind(error.errno, error.strerror, name) from error

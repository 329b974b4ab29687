"""Where machine code cannot be made or loaded, tenfold warns once, and leaves all further work to NumPy."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator

from tenfold._base import options
from tenfold._base.errors import NativeCodeError, TenfoldError

reasons: list[str] = []  # empty until there has been a failure


class NativeCodeWarning(UserWarning):
    """Machine code cannot be made or loaded here, so tenfold runs on NumPy."""


@contextlib.contextmanager
def noticed() -> Iterator[None]:
    """Turn a failure of LLVM's into `NativeCodeError`. After the first, nothing more is tried.

    Signals must be put off around the block, or an error from a handler would be taken for such a failure.
    """
    if reasons:
        raise NativeCodeError(f"native code cannot be made or loaded here: {reasons[0]}")
    try:
        yield
    except (ImportError, OSError, RuntimeError) as error:
        if isinstance(error, TenfoldError | RecursionError):
            raise
        reasons.append(reason := f"{type(error).__name__}: {error}")
        if reasons[0] is reason:  # several threads may fail at once
            options.configure(compile="never")
            message = (
                f"tenfold could not compile or load native code, so it runs on NumPy from now on: {reason}. "
                "Set TENFOLD_COMPILE=never to do that without this warning."
            )
            warnings.warn(message, NativeCodeWarning, stacklevel=3)
        raise NativeCodeError(f"native code cannot be made or loaded here: {reasons[0]}") from error

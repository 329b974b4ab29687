"""A fault in the compiler must cost only speed: the code concerned stays in Python, and a warning names it."""

from __future__ import annotations

import os
import warnings

from tenfold._compiler import ownership

IS_STRICT = False  # whether faults are raised, as tests want

_reported: set[str] = set()


class CompilerWarning(UserWarning):
    """tenfold's compiler failed, and the code ran on NumPy."""


def report(error: Exception, line: str) -> str:
    """Warn of a fault, once for each "file:line", and give what a profile says of it.

    Any other exception, such as one from a signal's handler, is raised again.
    """
    import traceback  # `tenfold run` imports this module into every program

    from tenfold._base.errors import NativeCodeError

    frames = [*traceback.walk_tb(error.__traceback__)]
    files = [frame.f_code.co_filename for frame, _ in frames]
    is_ours = not any([ownership.is_users(each, "") and not each.startswith("<") for each in files])
    if isinstance(error, NativeCodeError) and not IS_STRICT:  # which has had its one warning
        return str(error)
    if IS_STRICT or isinstance(error, MemoryError) or not is_ours:
        raise error
    if line not in _reported:
        _reported.add(line)
        (filename, _, number), (frame, own_number) = line.rpartition(":"), frames[-1]
        message = (
            f"tenfold could not compile this, so it runs on NumPy. That is a bug in tenfold: {error!r} at "
            f"{os.path.basename(frame.f_code.co_filename)}:{own_number}. Please report it where you got tenfold, with "
            "this warning, the code that it names, and the output of `python -m tenfold`."
        )
        warnings.warn_explicit(message, CompilerWarning, filename, int(number))
    return f"the compiler failed, which is a bug in tenfold: {error!r}"

"""Making `warnings.warn` count only the frames that the program would have had without tenfold.

The frame that a warning is charged to decides whether it is shown, as well as the line that it names.
"""

from __future__ import annotations

import functools
import sys
import warnings
from types import FrameType
from typing import Any

from tenfold._compiler import INLINED, TRAMPOLINE
from tenfold._compiler.ownership import OURS

_STANDS_IN = ("Region.enter", "LoopRun._carry_on", "_run")  # these call code in place of a frame further out
_warn = warnings.warn


def _is_added(frame: FrameType, inner: FrameType, is_standing_in: bool) -> bool:
    code = frame.f_code
    if code.co_filename.startswith(OURS) or code.co_names[-1:] == (TRAMPOLINE,):
        return True
    return is_standing_in and (code.co_filename, code.co_qualname) == (
        inner.f_code.co_filename,
        inner.f_code.co_qualname,
    )


@functools.wraps(_warn)
def warn(message: Any, category: Any = None, stacklevel: int = 1, *arguments: Any, **keywords: Any) -> None:
    frame = inner = sys._getframe(1)
    left, level, is_standing_in = stacklevel - 1, 1, False
    while left > 0 and frame.f_back and not inner.f_code.co_filename.startswith(OURS):
        frame = frame.f_back
        is_import = "importlib._bootstrap" in frame.f_code.co_filename  # Python skips these itself
        level += not is_import
        if not _is_added(frame, inner, is_standing_in):
            # Calls that native code has inlined have no frames. One of those is best named by the line inside it.
            inner, is_standing_in = frame, False
            left -= (not is_import) + frame.f_code.co_names.count(INLINED)
        else:
            left += frame.f_code.co_qualname == "LoopRun._enter" and INLINED in inner.f_code.co_names  # it has one
            is_ours = frame.f_code.co_filename.startswith(OURS)
            is_standing_in = is_ours and (is_standing_in or frame.f_code.co_qualname in _STANDS_IN)
    if keywords.get("skip_file_prefixes"):  # Python then skips the caller's frame, as it must ours
        keywords["skip_file_prefixes"], level = (*keywords["skip_file_prefixes"], OURS), max(stacklevel, 2) - 1
    try:
        _warn(message, category, level + 1, *arguments, **keywords)
    except BaseException as error:  # a warning that is an error
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        raise


def install() -> None:
    warnings.warn = warn


def uninstall() -> None:
    if warnings.warn is warn:
        warnings.warn = _warn

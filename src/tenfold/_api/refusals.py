"""Refusing the callers in C that would silently misread a tensor. They leave no frame, so the calling line is asked."""

from __future__ import annotations

import opcode
import sys
from types import FrameType

from tenfold._base.errors import ArgumentError, DTypeError
from tenfold._base.source import LIBRARIES

_STORE = opcode.opmap["STORE_SUBSCR"]


def _users_frame(depth: int) -> FrameType | None:
    frame = sys._getframe(depth + 1)
    return None if frame.f_code.co_filename.startswith(LIBRARIES[0]) else frame


def refuse_shuffle() -> None:
    """For `Tensor.__setitem__`, when one row is assigned to another.

    NumPy's shuffles swap the rows of anything but an ndarray as `x[i], x[j] = x[j], x[i]`, which duplicates views.
    """
    frame = _users_frame(2)
    if frame is None or frame.f_code.co_code[frame.f_lasti] == _STORE:
        return
    if {"setitem", "__setitem__"}.isdisjoint(frame.f_code.co_names):
        raise DTypeError(
            "NumPy's shuffle would duplicate a tensor's rows, since they are views. "
            "Write t[...] = t[rng.permutation(len(t))]."
        )


def refuse_bytearray() -> None:
    """For `Tensor.__index__`. After a TypeError there, `bytearray` would take each element for one byte."""
    names = frame.f_code.co_names if (frame := _users_frame(2)) else ()
    if "bytearray" in names and "index" not in names:
        raise ArgumentError("a tensor has no buffer. Give bytearray its tobytes() or its numpy().")

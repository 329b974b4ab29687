"""Refusing C functions that would silently misread a tensor.

A C function has no frame, so it is recognised from the Python frame that called it.
"""

from __future__ import annotations

import sys
import threading

from tenfold._base.errors import ArgumentError, DTypeError

_lengths = threading.local()


def note_length(tensor: object) -> None:
    """Remember which instruction called `Tensor.__len__`, for `refuse_shuffle`."""
    frame = sys._getframe(2)
    _lengths.last = id(tensor), frame.f_lasti, id(frame.f_code)


def refuse_shuffle(tensor: object) -> None:
    """Raise in `Tensor.__setitem__` if a row is assigned by the same call that has asked for the length.

    NumPy's shuffles swap the rows of anything but an ndarray as `x[i], x[j] = x[j], x[i]`, which duplicates views.
    """
    frame = sys._getframe(2)
    if getattr(_lengths, "last", None) == (id(tensor), frame.f_lasti, id(frame.f_code)):
        raise DTypeError(
            "NumPy's shuffle would duplicate a tensor's rows, since they are views. "
            "Write t[...] = t[rng.permutation(len(t))]."
        )


def refuse_bytearray() -> None:
    """Raise in `Tensor.__index__` for `bytearray`, which after a TypeError would take each element for one byte."""
    names = sys._getframe(2).f_code.co_names
    if "bytearray" in names and "index" not in names:
        raise ArgumentError("a tensor has no buffer. Give bytearray its tobytes() or its numpy().")

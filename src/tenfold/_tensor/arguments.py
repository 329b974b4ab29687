"""Checking the arguments that many functions share: axes, shapes, dtypes and devices."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import DType, Shape
from tenfold._base.errors import (
    ArgumentError,
    AxisError,
    DTypeError,
    IndexingError,
    LinAlgError,
    ScalarOverflowError,
    ShapeError,
    TenfoldError,
)
from tenfold._graph.layout import check_rank

Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

_CASTING_RULES = ("same_kind", "unsafe", "safe", "equiv", "no")


class ByteOrderError(DTypeError):
    """Only an ndarray can have this dtype, so NumPy's own functions and methods leave the call to NumPy."""


def integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise DTypeError(f"{what} must be an integer, not {value!r}") from None


def integers(values: Any, what: str) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    if isinstance(values, (tuple, list, range)) or getattr(values, "ndim", False):
        return tuple([value if type(value) is int else integer(value, what) for value in values])
    return (integer(values, what),)


def checked_shape(shape: Any) -> Shape:
    extents = integers(shape, "an extent")
    check_rank(extents)
    if extents and min(extents) < 0:
        raise ShapeError(f"negative dimensions are not allowed: {extents}")
    return extents


def checked_axis(axis: Any, rank: int) -> int:
    """The axis, counted from the front."""
    number = axis if type(axis) is int else integer(axis, "an axis")
    if not -rank <= number < rank:
        raise AxisError(number, rank)
    return number % rank


def checked_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """Distinct axes, counted from the front, in the order given. None means all."""
    if axes is None:
        return tuple(range(rank))
    if type(axes) is int:
        return (checked_axis(axes, rank),)
    found = tuple([checked_axis(axis, rank) for axis in integers(axes, "an axis")])
    if len(set(found)) < len(found):
        raise ArgumentError(f"repeated axis in {axes}")
    return found


def checked_dtype(dtype: Any, default: DType = dtypes.FLOAT64) -> DType:
    if dtype is None:
        return default
    try:
        found = dtypes.supported(dtype)
    except TypeError as error:
        raise DTypeError(str(error)) from None
    if found is not dtype and dtypes.is_swapped(dtype):
        raise ByteOrderError(
            f"tensors are in this machine's byte order, so they cannot have dtype {np.dtype(dtype)}. Ask for {found}, "
            "and use astype to get an ndarray in the other order."
        )
    return found


def checked_order(order: Any, allowed: str = "CFAK") -> str:
    letter = "C" if order is None else str(order).upper()
    if letter not in tuple(allowed):
        raise ArgumentError(f"order must be one of {', '.join(map(repr, allowed))}, not {order!r}")
    return letter


def check_cast(source: DType, target: DType, casting: Any, what: str) -> None:
    if casting not in _CASTING_RULES:
        raise ArgumentError(f"casting must be one of {', '.join(map(repr, _CASTING_RULES))}, not {casting!r}")
    if source is not target and not np.can_cast(source, target, casting):
        raise DTypeError(f"cannot cast {what} from {source} to {target} with casting rule {casting!r}")


@contextlib.contextmanager
def translated(what: str) -> Iterator[None]:
    """Raise NumPy's complaints about arguments as tenfold's errors of the same class."""
    try:
        yield
    except TenfoldError:
        raise
    except np.exceptions.AxisError as error:
        if error.axis is None or error.ndim is None:
            raise AxisError(f"{what}: {error}") from None
        raise AxisError(error.axis, error.ndim, what) from None
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"{what}: {error}") from None
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        if type(error).__module__.partition(".")[0] not in ("builtins", "numpy"):
            raise  # someone else's class, which their handlers expect
        kinds = (IndexingError, DTypeError, ArgumentError, ScalarOverflowError)
        raise next(kind for kind in kinds if isinstance(error, kind.__bases__[1]))(f"{what}: {error}") from None

"""Comparing one value with NumPy's, and the bound on rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfold._features.checking.states import Text

Array = np.ndarray[Any, Any]
POISON = 0x7B  # the byte that fills uninitialised memory in NumPy's second run
_BLOCK = 1 << 16  # elements are compared this many at a time, so that comparing needs little memory
_CANCELLATION = 64  # roundings of the largest input, for each square root of the number of terms
_SENSITIVITY = 64  # times the change in NumPy's own result when its inputs change in their last bits
_ELEMENTS_A_FLIP = 10_000
_EPSILONS = {"bfloat16": 2.0**-7}


class Bound(NamedTuple):
    """What is known of an inexact trace, from which the bound on each of its results follows."""

    epsilon: float  # of its coarsest floating dtype
    magnitude: float  # the largest among its floating inputs
    size: int  # of its largest array
    has_steps: bool  # whether it compares or rounds, so that a last bit can flip a result


class Difference(NamedTuple):
    size: float = 0.0  # as a share of the largest magnitude in NumPy's value
    fault: str = ""
    remark: str = ""


def epsilon_of(dtype: np.dtype[Any]) -> float:
    """The spacing of a dtype's numbers at 1, or 0 if it is not floating."""
    return float(np.finfo(dtype).eps) if dtype.kind in "fc" else _EPSILONS.get(dtype.name, 0.0)


def _blocks(*arrays: Array) -> Iterator[tuple[int, list[Array]]]:
    """The same stretches of some arrays of one shape, each with its position."""
    flat = [each.reshape(-1) if each.flags.c_contiguous else each.flat for each in arrays]
    for start in range(0, arrays[0].size, _BLOCK):
        yield start, [each[start : start + _BLOCK] for each in flat]


def _widened(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def magnitude_of(values: Array) -> float:
    """The largest finite magnitude."""
    sizes = (np.abs(_widened(block)) for _, [block] in _blocks(values))
    return max([float(each.max(where=np.isfinite(each), initial=0.0)) for each in sizes], default=0.0)


def _unequal(ours: Array, theirs: Array, minds_zeros: bool) -> Any:
    """Where the bits differ, apart from a NaN's."""
    if ours.dtype.kind == "c":
        return _unequal(ours.real, theirs.real, minds_zeros) | _unequal(ours.imag, theirs.imag, minds_zeros)
    if (found := ours != theirs).any():
        found &= (ours == ours) | (theirs == theirs)
    if minds_zeros and ours.dtype.kind == "f":
        found |= (ours == 0) & (np.signbit(ours) != np.signbit(theirs))
    return found


def _is_poison(values: Array) -> Any:
    return (np.ascontiguousarray(values).view(np.uint8).reshape(len(values), -1) == POISON).all(axis=1)


def _form(value: Any) -> Any:
    return (value.dtype, value.shape) if type(value) is np.ndarray else type(value)


def _is_numeric(value: Any) -> bool:
    is_number = type(value) in (bool, float, complex) or (type(value) is int and value.bit_length() < 63)
    return is_number or isinstance(value, np.ndarray | np.generic)


def _shown(value: Any, with_class: bool = False) -> str:
    if type(value) is np.ndarray:
        return f"a {value.dtype} array of shape {value.shape}"
    if type(value) is int and value.bit_length() > 128:
        return f"an int of {value.bit_length()} bits"
    text = repr(value) if with_class and type(value) is not Text else str(value)
    return text if len(text) <= 50 else f"{text[:47]}..."


def is_same(ours: Any, theirs: Any, minds_zeros: bool = True) -> bool:
    if _form(ours) != _form(theirs):
        return False
    if not _is_numeric(ours) or not _is_numeric(theirs):
        return bool(ours == theirs)
    if type(ours) is not np.ndarray and ours == theirs and ours:
        return True
    return not any(_unequal(x, y, minds_zeros).any() for _, [x, y] in _blocks(np.asarray(ours), np.asarray(theirs)))


def is_only_uninitialised(first: Any, second: Any) -> bool:
    """Whether NumPy's two runs differ only in elements that the second never wrote."""
    if type(first) is not np.ndarray or _form(first) != _form(second):
        return False
    return not any((_unequal(x, y, True) & ~_is_poison(y)).any() for _, [x, y] in _blocks(first, second))


def _changes(theirs: Array, nudged: Sequence[Any]) -> Iterator[Array]:
    """How far each element moves in each of the nudged runs, a block at a time."""
    for other in [np.asarray(each) for each in nudged if _is_numeric(each) and np.shape(each) == theirs.shape]:
        for _, [x, y] in _blocks(theirs, other):
            yield np.abs(_widened(x) - _widened(y))


def _tolerance(theirs: Array, scale: float, bound: Bound, nudged: Sequence[Any]) -> float:
    """How far any element may be from NumPy's, whose largest magnitude is `scale`."""
    terms = max(1.0, bound.size / max(theirs.size, 1))  # how many numbers may have gone into each element
    # With steps, the largest change may be a flip, which says nothing of the other elements.
    typical = (np.quantile(x, 0.99, method="lower") if bound.has_steps else x for x in _changes(theirs, nudged))
    sensitivity = _SENSITIVITY * max([magnitude_of(np.asarray(each)) for each in typical], default=0.0)
    if not epsilon_of(theirs.dtype):  # a count of comparisons may be off by those that flip
        is_count = bound.has_steps and terms > 1 and theirs.dtype.kind != "b"
        return max(math.ceil(terms / _ELEMENTS_A_FLIP), sensitivity) if is_count else 0.0
    epsilon = max(bound.epsilon, epsilon_of(theirs.dtype))
    share = max(math.sqrt(epsilon), terms * epsilon * (theirs.size > 1))  # NumPy adds down a column one by one
    share = max(share, bound.has_steps * (terms >= _ELEMENTS_A_FLIP) / _ELEMENTS_A_FLIP)
    return max(share * scale, _CANCELLATION * epsilon * math.sqrt(terms) * bound.magnitude, sensitivity)


def _most_flips(theirs: Array, tolerance: float, nudged: Sequence[Any]) -> int:
    """How many elements may pass the tolerance, in a trace that compares or rounds."""
    flips = sum([int(np.count_nonzero(each > tolerance)) for each in _changes(theirs, nudged)])
    return max(theirs.size // _ELEMENTS_A_FLIP, 2 * flips)


def measure(
    name: str, ours: Any, theirs: Any, bound: Bound | None, second: Any = None, nudged: Sequence[Any] = ()
) -> Difference:
    """Compare a value with NumPy's. With no `bound`, they must have the same bits.

    `second` is the value from NumPy's second run, whose uninitialised elements are ignored. `nudged` has those from
    runs that were made to round differently.
    """
    if _form(ours) != _form(theirs) or not _is_numeric(ours) or not _is_numeric(theirs):
        return Difference(math.inf, f"{name} is {_shown(ours, True)}, but NumPy gives {_shown(theirs, True)}")
    has_second = type(ours) is np.ndarray and _form(second) == _form(ours)
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    is_number = ours.dtype.kind in "biu" or bool(epsilon_of(ours.dtype))
    scale = magnitude_of(theirs) if is_number and not has_second else 0.0
    for _, [y, z] in _blocks(theirs, second) if is_number and has_second else ():
        scale = max(scale, magnitude_of(y[~_is_poison(z)]))
    tolerance = _tolerance(theirs, scale, bound, nudged) if bound and is_number else -1.0
    largest, worst, beyond = -1.0, 0, 0
    for start, [x, y, z] in _blocks(ours, theirs, second if has_second else theirs):
        unequal = _unequal(x, y, not bound)
        at = np.flatnonzero(unequal & ~_is_poison(z) if has_second else unequal)
        if len(at):
            gaps = np.abs(_widened(x[at]) - _widened(y[at])) if is_number else np.full(len(at), math.inf)
            gaps[np.isnan(gaps)] = math.inf
            beyond += int(np.count_nonzero(gaps > tolerance))
            if gaps.max() > largest:
                largest, worst = float(gaps.max()), start + int(at[gaps.argmax()])
    if largest < 0:
        return Difference(remark="same bits, where they are initialised")
    size = largest / (scale or largest or 1.0) if largest < math.inf else math.inf
    if not beyond:
        is_small = bound and size <= math.sqrt(max(bound.epsilon, epsilon_of(ours.dtype)))
        return Difference(size, remark="rounding" if is_small else f"rounding, to which {name} is sensitive")
    if bound and bound.has_steps and is_number and beyond <= _most_flips(theirs, tolerance, nudged):
        return Difference(size, remark=f"rounding, which flips {beyond} of {ours.size:,} elements of {name}")
    index = f"[{', '.join(map(str, np.unravel_index(worst, ours.shape)))}]" * bool(ours.ndim)
    return Difference(size, f"{name}{index} is {ours.flat[worst]!s}, but NumPy gives {theirs.flat[worst]!s}")

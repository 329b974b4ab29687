"""Fourier transforms. Their shapes follow from their arguments, so they are recorded lazily."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfold._backends import spreading
from tenfold._base.errors import ArgumentError
from tenfold._functions.fallbacks import steps
from tenfold._functions.registry import implements
from tenfold._functions.shapes import creation, joining
from tenfold._tensor.arguments import Integers, checked_axis, checked_dtype, integer, integers, translated
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor


def _transform(
    name: str, x: Any, lengths: Sequence[int | None], axes: Sequence[int], norm: Any, several: bool
) -> Tensor:
    """Record NumPy's transform of this name. A length of None is the default for its axis."""
    operand, points = steps.arraylike(x), []
    for order, (length, axis) in enumerate(zip(lengths, axes, strict=True), 1):
        is_last = order == len(axes)
        default = (
            2 * (operand.shape[axis] - 1) if is_last and name.startswith(("irfft", "hfft")) else operand.shape[axis]
        )
        points.append(default if length is None else length)
        if points[-1] < 1:
            raise ArgumentError(f"{name} needs at least one point along axis {axis}, not {points[-1]}")
    # A repeated axis keeps the length of its last transform. NumPy takes the axes backwards, except in `irfftn`.
    lengths = [*points[:-1], points[-1] // 2 + 1] if axes and name.startswith(("rfft", "ihfft")) else points
    passes = list(zip(axes, lengths, strict=True))
    final = dict(passes if name.startswith("irfft") else passes[::-1])
    shape = [final.get(axis, extent) for axis, extent in enumerate(operand.shape)]

    def with_points(points: list[int]) -> Callable[..., Any]:
        keywords = {"s": points, "axes": axes} if several else {"n": points[0], "axis": axes[0]}
        return functools.partial(spreading.version(getattr(np.fft, name)), norm=norm, **keywords)

    dtype = steps.result_dtype(name, with_points([2] * len(axes)), (operand,))
    return steps.record(f"fft.{name}", with_points(points), (operand,), tuple(shape), dtype, along=axes)


def _published(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `numpy.fft.{name}`."
    return implements(getattr(np.fft, name))(function)


def _along_one_axis(name: str) -> Callable[..., Tensor]:
    def transform(x: Any, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
        length = None if n is None else integer(n, "n")
        return _transform(name, x, [length], [checked_axis(axis, np.ndim(x))], norm, several=False)

    return _published(name, transform)


def _along_axes(name: str, usual: tuple[int, ...] | None) -> Callable[..., Tensor]:
    def transform(
        x: Any, /, s: Integers | None = None, axes: Integers | None = usual, norm: str | None = None
    ) -> Tensor:
        rank, given = np.ndim(x), None if s is None else integers(s, "a length")
        axes = range(-(rank if given is None else len(given)), 0) if axes is None else axes
        chosen_axes = [checked_axis(axis, rank) for axis in integers(axes, "an axis")]
        if given is not None and len(given) != len(chosen_axes):
            raise ArgumentError(f"{name}: s, {given}, and axes, {tuple(chosen_axes)}, differ in length")
        lengths = [
            np.shape(x)[axis] if n == -1 else n
            for n, axis in zip(given or [None] * len(chosen_axes), chosen_axes, strict=True)
        ]
        return _transform(name, x, lengths, chosen_axes, norm, several=True)

    return _published(name, transform)


def _shifted(x: Any, axes: Integers | None, sign: int) -> Tensor:
    tensor = as_tensor(x)
    given = range(tensor.ndim) if axes is None else integers(axes, "an axis")
    chosen_axes = [checked_axis(axis, tensor.ndim) for axis in given]
    return joining.roll(tensor, [sign * (tensor.shape[axis] // 2) for axis in chosen_axes], chosen_axes)


@implements(np.fft.fftshift)
def fftshift(x: Any, /, axes: Integers | None = None) -> Tensor:
    """The zero frequency moved to the centre."""
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Any, /, axes: Integers | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)


def _frequencies(function: Any, n: int, d: float, dtype: Any, device: Any) -> Tensor:
    if integer(n, "n") < 1 or d == 0:
        raise ArgumentError(f"{function.__name__} needs at least one point and some spacing, not n={n} and d={d}")
    with translated(function.__name__):
        return creation.asarray(function(integer(n, "n"), float(d)), checked_dtype(dtype), device=device)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequencies of a transform of `n` points that are `d` apart."""
    return _frequencies(np.fft.fftfreq, n, d, dtype, device)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequencies of a real transform of `n` points that are `d` apart."""
    return _frequencies(np.fft.rfftfreq, n, d, dtype, device)


fft = _along_one_axis("fft")
ifft = _along_one_axis("ifft")
rfft = _along_one_axis("rfft")
irfft = _along_one_axis("irfft")
hfft = _along_one_axis("hfft")
ihfft = _along_one_axis("ihfft")
fftn = _along_axes("fftn", None)
ifftn = _along_axes("ifftn", None)
rfftn = _along_axes("rfftn", None)
irfftn = _along_axes("irfftn", None)
fft2 = _along_axes("fft2", (-2, -1))
ifft2 = _along_axes("ifft2", (-2, -1))
rfft2 = _along_axes("rfft2", (-2, -1))
irfft2 = _along_axes("irfft2", (-2, -1))

"""Counter-based random numbers. Element `i` of a stream is a cipher of `i`, so any thread can make any element."""

from __future__ import annotations

import functools
import math
from typing import Any
from weakref import ref

import numpy as np

from tenfold._base.devices import resolve
from tenfold._base.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType, Shape
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._base.locks import lock
from tenfold._functions.indexing import searching, selection
from tenfold._functions.maths import arithmetic
from tenfold._graph import build, helpers
from tenfold._graph.layout import broadcast_shapes, checked_size
from tenfold._tensor.arguments import Integers, checked_axis, checked_dtype, checked_shape, integer, translated
from tenfold._tensor.devices import placed
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor, wrap

_LOW_HALF = 2**32 - 1


def _float_dtype(dtype: Any) -> DType:
    found = checked_dtype(dtype)
    if found is not FLOAT32 and found is not FLOAT64:
        raise DTypeError(f"random floats are float32 or float64, not {found}. Convert them with astype.")
    return found


def _shape(size: Integers | None, *parameters: Any) -> Shape:
    natural = broadcast_shapes(*map(np.shape, parameters))
    shape = natural if size is None else checked_shape(size)
    if broadcast_shapes(natural, shape) != shape:
        raise ShapeError(f"parameters of shape {natural} do not broadcast to size {shape}")
    return shape


def _fraction(word: Tensor, dtype: DType) -> Tensor:
    """A multiple of the dtype's precision in [0, 1)."""
    digits = 24 if dtype is FLOAT32 else 53
    return (word >> 64 - digits).astype(INT32 if dtype is FLOAT32 else INT64).astype(dtype) * 2.0**-digits


def _high_product(word: Tensor, factor: int) -> Tensor:
    """The upper 64 bits of a 128-bit product."""
    high, low, factor_high, factor_low = word >> 32, word & _LOW_HALF, factor >> 32, factor & _LOW_HALF
    middle = high * factor_low + (low * factor_low >> 32)
    if not factor_high:
        return middle >> 32
    return high * factor_high + (middle >> 32) + ((middle & _LOW_HALF) + low * factor_high >> 32)


class Generator:
    """A stream of random numbers. Each call takes the next stretch of it, whenever its result is computed."""

    __module__ = "tenfold.random"

    def __init__(self, seed: Any = None, *, device: Any = None) -> None:
        self._device = None if device is None else resolve(device).device
        with translated("the seed"):
            sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
        self._keys: list[int] = sequence.generate_state(2, np.uint64).tolist()
        self._position = 0
        # A generator that is seeded in a skeleton's body restarts on every call. Any other continues its stream.
        self._seeded_in: Any = type(None) if seed is None or scope.recorder is None else ref(scope.recorder)

    def _take(self, size: int) -> int:
        """Reserve the next `size` counters of the stream, and return the first."""
        with lock:
            start, self._position = self._position, (self._position + size) % 2**64
        return start

    def _words(self, shape: Shape, count: int = 1) -> list[Tensor]:
        """One or two tensors of independent 64-bit words."""
        size = checked_size(shape, UINT64)
        trace, take = scope.recorder, functools.partial(self._take, size)
        start = take() if trace is None or trace is self._seeded_in() else trace.draw(take, UINT64)
        counters = (wrap(build.reshape(build.iota(size), shape)).astype(UINT64) + start)._read()
        keys = [build.literal(key, UINT64) for key in self._keys[:count]]
        return [wrap(placed(helpers.record_map(helpers.THREEFRY, UINT64, counters, key), self._device)) for key in keys]

    def random(self, size: Integers | None = None, dtype: Any = FLOAT64) -> Tensor:
        """Uniform in [0, 1)."""
        found = _float_dtype(dtype)
        return _fraction(self._words(_shape(size))[0], found)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Integers | None = None) -> Tensor:
        """Uniform between two bounds."""
        low, high = (as_tensor(bound).astype(FLOAT64) for bound in (low, high))
        if not ((high - low >= 0) & (high - low < math.inf)).all():
            raise ArgumentError(f"a uniform distribution needs finite bounds in order, not {low} and {high}")
        return arithmetic.add(self.random(_shape(size, low, high)) * (high - low), low)

    def standard_normal(self, size: Integers | None = None, dtype: Any = FLOAT64) -> Tensor:
        """Normal with mean 0 and variance 1, by the Box-Muller transform."""
        found = _float_dtype(dtype)
        if found is FLOAT64:
            radial, angular = (_fraction(word, found) for word in self._words(_shape(size), 2))
            radial, angle = 1 - radial, (angular - 0.5) * math.tau
        else:
            # Forty bits reach 7.4 standard deviations.
            (word,) = self._words(_shape(size))
            radial = ((word & 2**40 - 1) + 1).astype(INT64).astype(found) * 2.0**-40
            angle = (_fraction(word, found) - 0.5) * math.tau
        return arithmetic.sqrt(-2 * arithmetic.log(radial)) * arithmetic.cos(angle)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Integers | None = None) -> Tensor:
        """Normal with mean `loc` and standard deviation `scale`."""
        if np.any(np.less(scale, 0)):
            raise ArgumentError(f"the scale of a normal distribution must not be negative, but it is {scale}")
        return arithmetic.add(self.standard_normal(_shape(size, loc, scale)) * scale, loc)

    def integers(
        self,
        low: int,
        high: int | None = None,
        size: Integers | None = None,
        dtype: Any = INT64,
        endpoint: bool = False,
    ) -> Tensor:
        """Uniform from `low` up to `high`, or from 0 up to `low`. No value is favoured by more than 1 part in 2**32."""
        found = checked_dtype(dtype)
        if found.kind not in "biu":
            raise DTypeError(f"random integers need an integer dtype, not {found}")
        first, stop = (integer(end, "a bound") for end in ((0, low) if high is None else (low, high)))
        span = stop + bool(endpoint) - first
        least, most = (0, 1) if found is BOOL else (np.iinfo(found).min, np.iinfo(found).max)
        if span < 1 or first < least or first + span - 1 > most:
            raise ArgumentError(f"the range from {first} to {stop} must be neither empty nor beyond {found}")
        word, *finer = self._words(_shape(size), 1 + (_LOW_HALF < span < 2**64))
        offset = word if span == 2**64 else _high_product(word, span)
        if finer:
            low_product = word * span
            offset = offset + (low_product + _high_product(finer[0], span) < low_product)
        return (offset + first % 2**64).astype(found)

    def permutation(self, x: Any, axis: int = 0) -> Tensor:
        """A tensor's slices along an axis in a random order, or the numbers below an integer."""
        pool, count = _population(x, axis)
        order = searching.argsort(self._words((count,))[0])
        return order if pool is None else selection.take(pool, order, axis=axis)

    def choice(
        self, a: Any, size: Integers | None = None, replace: bool = True, p: Any = None, axis: int = 0
    ) -> Tensor:
        """Random slices of a tensor along an axis, or numbers below an integer. `p` gives their probabilities."""
        (pool, count), shape = _population(a, axis), _shape(size)
        wanted, weights = math.prod(shape), None if p is None else as_tensor(p).astype(FLOAT64)
        if weights is not None:
            tolerance = math.sqrt(np.finfo(np.result_type(as_tensor(p).dtype, FLOAT32)).eps)
            if weights.shape != (count,) or not ((weights >= 0).all() & (abs(weights.sum() - 1) <= tolerance)):
                raise ArgumentError(f"p needs {count} probabilities that are not negative and that add up to 1")
        available = count if weights is None or replace else int((weights > 0).sum())
        if wanted and (not count or (not replace and wanted > available)):
            raise ArgumentError(f"{wanted} cannot be chosen from {available}{' without replacement' * (not replace)}")
        if not replace:  # the first to finish, of exponential clocks that run at these rates
            times = -arithmetic.log1p(-self.random(count))
            times = (
                times if weights is None else arithmetic.where(weights > 0, times / (weights + (weights == 0)), np.inf)
            )
            chosen = searching.argsort(times)[:wanted].reshape(shape)
        elif weights is None:
            chosen = self.integers(max(count, 1), size=shape)
        else:
            ends = weights.cumsum()
            chosen = searching.searchsorted(ends / ends[-1], self.random(shape), "right")
        return chosen if pool is None else selection.take(pool, chosen, axis=axis)


def _population(x: Any, axis: int) -> tuple[Tensor | None, int]:
    """What to draw from, or None for the numbers below an integer, and how many there are."""
    if np.ndim(x):
        return (pool := as_tensor(x)), pool.shape[checked_axis(axis, pool.ndim)]
    if (count := integer(x, "the number of choices")) < 0:
        raise ArgumentError(f"the number of choices must not be negative, but it is {count}")
    return None, count


def default_rng(seed: Any = None, *, device: Any = None) -> Generator:
    """A generator for anything that NumPy takes as a seed, or else the system's. Every device gives the same stream."""
    return seed if isinstance(seed, Generator) else Generator(seed, device=device)

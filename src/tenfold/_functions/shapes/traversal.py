"""Going through a tensor in order: by element, by nesting or by block."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfold._base.dtypes import Array
from tenfold._base.errors import ArgumentError, IndexingError
from tenfold._functions.fallbacks import eager
from tenfold._functions.shapes import views
from tenfold._graph.slots import open_tapes
from tenfold._tensor.arguments import checked_axis, integer
from tenfold._tensor.operands import are_traced, as_tensor
from tenfold._tensor.tensor import Tensor


@dataclass(frozen=True, slots=True)
class Enter:
    """The start of a sub-array that runs along this axis. The whole tensor runs along axis 0."""

    __module__ = "tenfold"

    axis: int


@dataclass(frozen=True, slots=True)
class Exit:
    """The end of a sub-array that runs along this axis."""

    __module__ = "tenfold"

    axis: int


@dataclass(frozen=True, slots=True)
class Value:
    """One element, as a NumPy scalar."""

    __module__ = "tenfold"

    value: Any


def walk(array: Array, axis: int = 0) -> Iterator[Enter | Exit | Value]:
    if not array.ndim:
        yield Value(array[()])
        return
    yield Enter(axis)
    if array.ndim == 1:
        yield from map(Value, array)
    else:
        for part in array:
            yield from walk(part, axis + 1)
    yield Exit(axis)


def blocks(x: Any, size: int, /, axis: int = 0) -> Iterator[Tensor]:
    """Consecutive views of `size` positions along an axis. The last may be shorter."""
    tensor, size = as_tensor(x), integer(size, "the size of a block")
    axis = checked_axis(axis, tensor.ndim)
    if size < 1:
        raise ArgumentError(f"the size of a block must be at least 1, not {size}")
    return (views.along(tensor, axis, slice(start, start + size)) for start in range(0, tensor.shape[axis], size))


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    return lambda flat, other: compare(flat.copy(), other)


class Flat:
    """A tensor's elements in row-major order, as `ndarray.flat` gives them."""

    __slots__ = ("_positions", "_tensor")

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._positions: Iterator[Any] | None = None

    def __len__(self) -> int:
        return self._tensor.size

    def __iter__(self) -> Flat:
        return self

    def __next__(self) -> Any:
        if self._positions is None:
            self._positions = itertools.product(*map(range, self._tensor.materialize().shape))
        # Holding no array between steps shows the loop its own writes, and lets them happen in place.
        position = next(self._positions)
        return (self._tensor if open_tapes and are_traced([self._tensor]) else self._tensor._array())[position]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._tensor.flatten().__array__(dtype, copy)

    def copy(self) -> Tensor:
        return self._tensor.flatten()

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def _unravel(self, index: Any) -> tuple[Any, ...]:
        if not -len(self) <= index < len(self):
            raise IndexingError(f"index {index} is out of bounds for size {len(self)}")
        return np.unravel_index(index % len(self), self._tensor.shape)

    def __getitem__(self, key: Any) -> Tensor:
        if isinstance(key, (int, np.integer)):
            return self._tensor[self._unravel(key)]
        return self._tensor.flatten()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        tensor = self._tensor
        if isinstance(key, (int, np.integer)):
            tensor[self._unravel(key)] = value
        elif not np.ndim(value) and views.is_contiguous(tensor._deciding_layout) and tensor.ndim:
            views.ravel(tensor)[key] = value
        elif open_tapes and are_traced([tensor, value]) and tensor.ndim and np.size(value):  # it needs a derivative
            places = np.arange(tensor.size)[key].ravel()
            values = views.ravel(as_tensor(value))[np.arange(places.size) % np.size(value)]
            tensor[np.unravel_index(places, tensor.shape)] = values
        else:  # NumPy repeats or cuts short an array of values to fit
            eager.run_on_numpy("flat", _assign_flat, (tensor, key, value), {}, written=(tensor,))


def _assign_flat(array: Array, key: Any, value: Any) -> None:
    array.flat[key] = value

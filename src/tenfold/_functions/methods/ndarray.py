"""The methods and attributes that a tensor shares with NumPy's arrays, and those that tell its layout."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.errors import DTypeError, ShapeError
from tenfold._base.options import setting
from tenfold._base.source import caller
from tenfold._functions import inspection
from tenfold._functions.dispatch import calls
from tenfold._functions.fallbacks import eager
from tenfold._functions.indexing import searching
from tenfold._functions.maths import arithmetic
from tenfold._functions.shapes import joining, parts, traversal, views
from tenfold._graph.kinds import REDUCE
from tenfold._graph.layout import Layout
from tenfold._graph.recording import record
from tenfold._tensor.arguments import check_cast, checked_dtype, checked_order
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor, in_asked_order, read_only, wrap

if TYPE_CHECKING:
    from tenfold._tensor import layouts


_PLAIN_ARGUMENTS, _MOST_KNOWN = frozenset((int, bool, type(None))), 256


def _method(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """The method that does what NumPy's function of the same name does."""

    def method(self: Tensor, /, *arguments: Any, **keywords: Any) -> Any:
        return calls.call_function(function, (self, *arguments), keywords)

    method.__name__ = method.__qualname__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


def _reduction(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """As `_method`. A call that has given one plain node is remembered, and is then recorded directly."""
    known: dict[Any, tuple[Any, ...]] = {}

    def method(self: Tensor, /, *arguments: Any, **keywords: Any) -> Any:
        given = (*arguments, *keywords.values())
        if not _PLAIN_ARGUMENTS.issuperset(types := tuple(map(type, given))) or setting("reduction"):
            return calls.call_function(function, (self, *arguments), keywords)
        source = caller()
        node = self._node or self._cell.read(self._layout, source)
        if fields := known.get(key := (node.shape, node.dtype, type(node), given, types, *keywords)):
            node = record(REDUCE, fields[0], (node,), fields[1], fields[2], fields[3], source)
            return wrap(node)
        del node  # recording may evaluate, and this reference would keep its buffer from reuse
        result = calls.call_function(function, (self, *arguments), keywords)
        made = result._node if type(result) is Tensor else None
        if made and made.kind is REDUCE and made.inputs and made.inputs[0] is self._node:
            if len(known) >= _MOST_KNOWN:
                known.clear()
            known[key] = made.detail, made.shape, made.size, made.dtype
        return result

    return functools.wraps(_method(function))(method)


class Methods(Tensor):
    _stack = staticmethod(joining.stack)

    @property
    def layout(self) -> Layout:
        """Where the elements are in the buffer, counted in elements. A pending tensor reports a row-major buffer."""
        return inspection.buffer_layout(self)

    @property
    def strides(self) -> tuple[int, ...]:
        """The layout's strides in bytes, as NumPy counts them."""
        step = self.itemsize * (self._cell.spacing if self._node is None else 1)
        return tuple([stride * step for stride in self.layout.strides])

    @property
    def logical(self) -> layouts.Logical:
        """The shape, symmetry and sparsity that were declared or derived."""
        from tenfold._tensor import layouts  # few programs get here

        return layouts.logical_of(self._read())

    @property
    def physical(self) -> layouts.Physical:
        """The tiles that it is stored in. A dense tensor is one tile."""
        from tenfold._tensor import layouts

        return layouts.Physical(self)

    @property
    def flat(self) -> traversal.Flat:
        """The elements in row-major order, to iterate over, index or assign to."""
        return traversal.Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = value

    def walk(self) -> Iterator[traversal.Enter | traversal.Exit | traversal.Value]:
        """Each element as a `Value`, with `Enter(axis)` and `Exit(axis)` around the whole and each sub-array."""
        return traversal.walk(read_only(self._array()))

    @property
    def T(self) -> Tensor:
        return views.transpose(self)

    @property
    def mT(self) -> Tensor:
        return views.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        return parts.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        parts.real(self)[...] = value

    @property
    def imag(self) -> Tensor:
        return parts.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise DTypeError(f"a {self.dtype} tensor has no imaginary part to set")
        parts.imag(self)[...] = value

    # NumPy's methods, first those whose arguments or effects differ from its functions'.

    def reshape(self, first: Any, /, *rest: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        return views.reshape(self, (first, *rest) if rest else first, order, copy=copy)

    def transpose(self, *axes: Any) -> Tensor:
        return views.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Tensor:
        return views.ravel(self.copy() if order == "C" else self, order).copy()

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> Tensor:
        letter = checked_order(order or "K")
        if dtypes.is_swapped(dtype):  # only an ndarray can have it
            return self._array().astype(dtype, order, casting)  # type: ignore[call-overload,no-any-return]
        if casting == "same_value":  # only the data can tell
            return as_tensor(eager.run_on_numpy("astype", lambda x: x.astype(dtype, casting=casting), (self,), {}))
        check_cast(self.dtype, checked_dtype(dtype), casting, "the tensor")
        result = arithmetic.astype(self, dtype, copy=copy)
        return result if letter == "K" or self._is_scalar else in_asked_order(result, self, letter)

    def view(self, dtype: Any = None, **keywords: Any) -> Any:
        """A view of the same elements, or of their bytes as another dtype."""
        if keywords and keywords != {"type": np.ndarray}:
            return self.numpy().view(self.dtype if dtype is None else dtype, **keywords)
        dtype = None if dtype is np.ndarray else dtype
        if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
            return self.numpy().view(dtype)
        if dtypes.is_swapped(dtype):
            return self.numpy().view(dtype)
        if dtype is None or checked_dtype(dtype) is self.dtype:
            return self._view(self._logical_layout)
        return parts.as_dtype(self, checked_dtype(dtype))

    def conj(self) -> Tensor:
        return arithmetic.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def choose(self, *choices: Any, out: Any = None, mode: str = "raise") -> Any:
        return calls.call_function(np.choose, (self, choices[0] if len(choices) == 1 else choices, out, mode), {})

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        return calls.call_function(np.compress, (condition, self, axis, out), {})

    def nonzero(self) -> tuple[Tensor, ...]:
        return searching.nonzero(self)

    def fill(self, value: Any) -> None:
        if np.ndim(value):
            raise ShapeError(f"fill takes one number, not an array of shape {np.shape(value)}")
        self[...] = value

    def sort(self, axis: int = -1, *arguments: Any, **keywords: Any) -> None:
        self[...] = calls.call_function(np.sort, (self, operator.index(axis), *arguments), keywords)

    def partition(self, kth: Any, axis: int = -1, *arguments: Any, **keywords: Any) -> None:
        self[...] = calls.call_function(np.partition, (self, kth, operator.index(axis), *arguments), keywords)

    def put(self, indices: Any, values: Any, mode: str = "raise") -> None:
        calls.call_function(np.put, (self, indices, values, mode), {})

    all = _method(np.all)
    any = _method(np.any)
    argmax = _reduction(np.argmax)
    argmin = _reduction(np.argmin)
    argpartition = _method(np.argpartition)
    argsort = _method(np.argsort)
    clip = _method(np.clip)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    max = _reduction(np.max)
    mean = _reduction(np.mean)
    min = _reduction(np.min)
    prod = _reduction(np.prod)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _reduction(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)

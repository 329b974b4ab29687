"""Stand-ins for NumPy's constructors, which make tensors. They call NumPy for anything that a tensor cannot hold."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.errors import TraceError
from tenfold._functions.shapes import creation, views
from tenfold._graph import build
from tenfold._graph.orders import is_column_major
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor, in_asked_order, wrap_array

# NumPy runs these constructors, and the new array then becomes a tensor without a copy.
_ADOPTED = (
    *("asarray_chkfinite", "require", "copy", "tri", "indices", "logspace", "geomspace", "meshgrid"),
    *("fromfunction", "fromiter", "loadtxt", "genfromtxt", "bartlett", "blackman", "hamming", "hanning", "kaiser"),
)
_AN_ARRAY = np.zeros(1)
CONVERTING = frozenset(("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray"))


def _references(holder: list[Any]) -> int:
    return sys.getrefcount(holder[0])


_ONE_REFERENCE = _references([object()])  # measured, since interpreters count their own temporaries differently


def adopted(holder: list[Any]) -> Any:
    """Pop the list's one item, as a tensor if it is a new array. Any other array must go on sharing its memory.

    The item comes in a list so that its reference count shows whether anything else holds it.
    """
    if type(holder[0]) is tuple:
        parts = list(holder.pop())
        return tuple([adopted([parts.pop(0)]) for _ in range(len(parts))])
    is_new, array = _references(holder) == _ONE_REFERENCE, holder.pop()
    if not is_new or type(array) is not np.ndarray or not array.flags.owndata or not array.flags.writeable:
        return array
    if not _is_numeric(array.dtype) or not array.flags.forc:
        return array
    return wrap_array(build.adopt(array)) if array.flags.c_contiguous else wrap_array(build.adopt(array.T)).T


def _is_numeric(dtype: Any) -> bool:
    return dtype is None or dtypes.is_native(dtype)


def _constructor(original: Any, ours: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """The stand-in for `original`. It tries `ours` first, and otherwise adopts the array that NumPy makes."""

    def construct(*arguments: Any, **keywords: Any) -> Any:
        if not scope.makes_tensors:
            return original(*arguments, **keywords)
        try:
            if ours is not None and (made := ours(*arguments, **keywords)) is not NotImplemented:
                return made
        except (TraceError, MemoryError):
            raise
        except (TypeError, ValueError):  # NumPy can do this, or will say why not
            pass
        if arguments and type(arguments[0]) in (list, tuple):
            arguments = (_without_scalar_tensors(arguments[0]), *arguments[1:])
        return adopted([original(*arguments, **keywords)])

    return construct


def _filled(make: Callable[..., Tensor], values: int) -> Callable[..., Any]:
    """Adapt a constructor such as `zeros` or `full`, which takes a shape and then `values` fill values (0 or 1)."""

    def fill(shape: Any, *rest: Any, **keywords: Any) -> Any:
        given = dict(zip(("fill_value", "dtype", "order")[1 - values :], rest, strict=False)) | keywords
        if len(given) < len(rest) + len(keywords) or not _is_numeric(given.get("dtype")):
            return NotImplemented
        return make(shape, **given) if given.get("order", "C") == "C" else NotImplemented

    return fill


def _like(make: Callable[..., Tensor], values: int) -> Callable[..., Any]:
    """As `_filled`, for a constructor such as `zeros_like`."""

    def fill(model: Any, *rest: Any, **keywords: Any) -> Any:
        is_plain = type(model) is Tensor or (type(model) is np.ndarray and model.flags.c_contiguous)
        dtype = rest[values] if len(rest) > values else keywords.get("dtype")
        if not is_plain or not _is_numeric(model.dtype if dtype is None else dtype) or len(rest) > values + 1:
            return NotImplemented
        return make(model, *rest, **keywords) if keywords.get("order") != "F" else NotImplemented

    return fill


def _ranging(make: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        is_plain = len(arguments) < 4 and _is_numeric(keywords.get("dtype")) and "order" not in keywords
        return make(*arguments, **keywords) if is_plain else NotImplemented

    return call


def _holds_tensors(value: Any, depth: int = 3) -> bool:
    if type(value) not in (list, tuple):
        return type(value) is Tensor
    kinds = set(map(type, value))
    is_nested = depth and not kinds.isdisjoint((list, tuple))
    return Tensor in kinds or bool(is_nested and any(_holds_tensors(item, depth - 1) for item in value[:16]))


def _stacked(value: Any) -> Any:
    """The nested lists with a tensor first in each, which is how `asarray` knows to stack lazily."""
    if type(value) not in (list, tuple) or not _holds_tensors(value):
        return value
    first, *rest = map(_stacked, value)
    return [creation.asarray(first), *rest]


def _without_scalar_tensors(value: Any) -> Any:
    if type(value) is Tensor:
        return value._array()[()] if value._is_scalar else value
    return type(value)(map(_without_scalar_tensors, value)) if _holds_tensors(value) else value


def _array(
    source: Any, /, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Any:
    if not _holds_tensors(source) or not _is_numeric(dtype) or order not in (None, "C", "F", "K", "A"):
        return NotImplemented
    if type(source) is Tensor and order == "A" and copy and dtype in (None, source.dtype):
        order = "F" if is_column_major(*source._deciding_layout[:2]) else "C"
    if type(source) is Tensor and order in ("C", "F"):
        in_order = source if order == "C" else source.T
        if copy is not False and (copy or not views.is_contiguous(in_order._deciding_layout)):
            return creation.array(in_asked_order(creation.array(source, dtype), source, order), copy=None, ndmin=ndmin)
        if not views.is_contiguous(in_order._deciding_layout):
            return NotImplemented
    result = creation.array(_stacked(source), dtype, copy=copy, ndmin=ndmin)
    result = in_asked_order(result, result, "F") if order == "F" else result
    return wrap_array(result._read()) if result._is_scalar else result


def _asarray(source: Any, /, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _array(source, dtype, copy=copy, order=order)


def _contiguous(order: str) -> Callable[..., Any]:
    return lambda source, /, dtype=None: _array(source, dtype, copy=None, order=order, ndmin=1)


def _isinstance(value: Any, kinds: Any, /) -> bool:
    """A tensor answers for the ndarray or the NumPy scalar that would have been in its place."""
    if isinstance(value, kinds) or type(value) is not Tensor:
        return isinstance(value, kinds)
    return isinstance(value.dtype.type(0) if value._is_scalar else _AN_ARRAY, kinds)


def _isscalar(value: Any) -> bool:
    return value._is_scalar if type(value) is Tensor else np.isscalar(value)


_OURS: dict[str, Any] = {
    **dict.fromkeys(_ADOPTED),
    **{name: _filled(getattr(creation, name), name == "full") for name in ("zeros", "ones", "empty", "full")},
    **{f"{n}_like": _like(getattr(creation, f"{n}_like"), n == "full") for n in ("zeros", "ones", "empty", "full")},
    **{name: _ranging(getattr(creation, name)) for name in ("arange", "linspace", "eye", "identity")},
    "array": _array,
    "asarray": _asarray,
    "asanyarray": _asarray,
    "ascontiguousarray": _contiguous("C"),
    "asfortranarray": _contiguous("F"),
}
# These tables are keyed by id, since a callable may be unhashable.
BY_ID = {id(getattr(np, name)): ours for name, ours in _OURS.items() if ours}
_STAND_INS = {id(getattr(np, name)): _constructor(getattr(np, name), ours) for name, ours in _OURS.items()}
_STAND_INS |= {id(isinstance): _isinstance, id(np.isscalar): _isscalar}


def stand_in_for(value: Any) -> Any:
    """The stand-in for one of NumPy's constructors, `isinstance` or `isscalar`. Any other value is returned itself."""
    return _STAND_INS.get(id(value), value)

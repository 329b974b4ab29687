"""Dtypes, and the questions about a tensor that need none of its data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.devices import Device, devices, resolve
from tenfold._base.dtypes import DType
from tenfold._base.errors import ArgumentError
from tenfold._functions.registry import implements
from tenfold._graph.layout import MAX_RANK
from tenfold._graph.places import default_place, holds
from tenfold._tensor.arguments import translated
from tenfold._tensor.tensor import Tensor

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype_of(value: Any) -> Any:
    return value.dtype if isinstance(value, (Tensor, np.ndarray)) else value


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that NumPy's promotion gives to these tensors, dtypes and Python numbers."""
    with translated("result_type"):
        return np.result_type(*map(_dtype_of, arrays_and_dtypes))


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    """Whether the casting rule allows the conversion. The default allows those that keep every value."""
    with translated("can_cast"):
        return np.can_cast(_dtype_of(from_), to, casting)


class _Limits:
    """NumPy's `finfo`, with the Python floats that the standard asks for."""

    def __init__(self, limits: Any) -> None:
        for name in ("eps", "epsneg", "max", "min", "resolution", "smallest_normal", "smallest_subnormal", "tiny"):
            setattr(self, name, float(getattr(limits, name)))
        for name in ("bits", "dtype", "iexp", "machep", "maxexp", "minexp", "negep", "nexp", "nmant", "precision"):
            setattr(self, name, getattr(limits, name))

    def __repr__(self) -> str:
        return f"finfo({', '.join([f'{name}={value}' for name, value in vars(self).items()])})"


def finfo(type: Any, /) -> Any:
    """The limits of a floating dtype, or of a tensor's."""
    with translated("finfo"):
        if not dtypes.is_bfloat16(dtype := dtypes.supported(_dtype_of(type))):
            return _Limits(np.finfo(dtype))
    import ml_dtypes

    return _Limits(ml_dtypes.finfo(dtype))  # type: ignore[no-untyped-call]


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype, or of a tensor's."""
    with translated("iinfo"):
        return np.iinfo(_dtype_of(type))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether the dtype is a given one, is of a kind that the Array API standard names, or is any of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    with translated("isdtype"):
        found = dtypes.supported(dtype)
        if not isinstance(kind, str):
            return found is dtypes.supported(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"{kind!r} is not a kind of dtype. The kinds are {', '.join(map(repr, _KINDS))}.")
    return dtypes.kind(found) in _KINDS[kind]


@implements(np.shape)
def _shape(x: Any, /) -> tuple[int, ...]:
    return x.shape if type(x) is Tensor else np.shape(x)


@implements(np.ndim)
def _ndim(x: Any, /) -> int:
    return len(_shape(x))


def _answer_from_stand_ins(function: Callable[..., Any]) -> None:
    @implements(function)
    def answer(*arguments: Any, **keywords: Any) -> Any:
        with translated(function.__name__):
            return function(*map(_stand_in, arguments), **{name: _stand_in(value) for name, value in keywords.items()})


def _stand_in(value: Any) -> Any:
    return np.broadcast_to(np.zeros((), value.dtype), value.shape) if type(value) is Tensor else value


for _function in (np.size, np.iscomplexobj, np.isrealobj, np.common_type):
    _answer_from_stand_ins(_function)


class NamespaceInfo:
    """The Array API standard's inspection functions."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        return default_place().device

    def devices(self) -> tuple[Device, ...]:
        return tuple(devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        resolve(self.default_device() if device is None else device)
        floating = {"real floating": dtypes.FLOAT64, "complex floating": dtypes.COMPLEX128}
        return {**floating, "integral": dtypes.INT64, "indexing": dtypes.INT64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        place = default_place() if device is None else resolve(device)
        return {x.name: x for x in dtypes.STANDARD if holds(place, x) and (kind is None or isdtype(x, kind))}


__array_namespace_info__ = NamespaceInfo

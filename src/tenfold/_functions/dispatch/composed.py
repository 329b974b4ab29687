"""Functions that NumPy writes in Python, in terms of other functions. Running that Python on tensors records them.

This keeps their many rules exactly NumPy's. None of them changes an argument, so one that cannot finish on tensors is
simply run again on ndarrays, which also raises NumPy's own errors.
"""

from __future__ import annotations

import functools
import sys
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from tenfold._base.devices import gpus
from tenfold._base.dtypes import is_native
from tenfold._functions.dispatch.constructors import stand_in_for
from tenfold._functions.registry import implements
from tenfold._functions.shapes.creation import asarray
from tenfold._tensor.devices import common_place
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor

_MAIN = """
    allclose angle array_equal array_equiv average corrcoef cov cross dsplit gradient isclose iscomplex isneginf
    isposinf isreal ix_ logspace resize rollaxis select sinc trapezoid unwrap
"""
_LINEAR_ALGEBRA = "cross matrix_norm norm vector_norm"


def _as_tensors(result: Any, given: tuple[Any, ...]) -> Any:
    """The result with its new ndarrays as tensors, or NotImplemented if one of them may be sharing its memory."""
    if type(result) in (tuple, list):
        parts = [_as_tensors(part, given) for part in result]
        return NotImplemented if any([part is NotImplemented for part in parts]) else type(result)(parts)
    if not isinstance(result, np.ndarray):
        return result
    is_new = type(result) is np.ndarray and result.base is None and not any([result is each for each in given])
    return as_tensor(result) if is_new and is_native(result.dtype) else NotImplemented


class _StandIns:
    """One of NumPy's modules, with stand-ins for its constructors."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _stand_in(getattr(self._module, name))


def _stand_in(value: Any) -> Any:
    return _StandIns(value) if type(value) is ModuleType and value.__name__.startswith("numpy") else stand_in_for(value)


def _copied(function: FunctionType, variables: dict[str, Any]) -> FunctionType:
    copy = FunctionType(function.__code__, variables, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@functools.cache
def _globals_on_tensors(module: str) -> dict[str, Any]:
    """A copy of a module's globals, in which its own functions see that copy too."""
    real = vars(sys.modules[module])
    variables = {"isinstance": stand_in_for(isinstance), **{name: _stand_in(value) for name, value in real.items()}}
    own = {name: x for name, x in variables.items() if type(x) is FunctionType and x.__globals__ is real}
    variables.update({name: _copied(function, variables) for name, function in own.items()})
    if "_unwrap_fallback" in variables:  # in newer releases, `unwrap` tries a private ufunc before its Python
        variables["_unwrap"] = lambda p, discont, period, axis, signature: variables["_unwrap_fallback"](
            p, discont, period, axis
        )
    return variables


def on_tensors(function: FunctionType) -> FunctionType:
    """A function of NumPy's that is written in Python, with stand-in constructors."""
    return _copied(function, _globals_on_tensors(function.__globals__["__name__"]))


def _has_ndarray_subclass(values: tuple[Any, ...]) -> bool:
    return any([type(x) is not np.ndarray and isinstance(x, np.ndarray) for x in values])


def _compose(function: Any) -> None:
    """Register an implementation that runs NumPy's own Python for the function, with stand-in constructors."""

    @implements(function)
    def composed(*arguments: Any, **keywords: Any) -> Any:
        if keywords.get("out") is not None or _has_ndarray_subclass(arguments):
            return NotImplemented
        body = on_tensors(function._implementation)
        earlier, scope.makes_tensors = scope.makes_tensors, True
        try:
            result = body(*arguments, **keywords)
        except (AttributeError, IndexError, TypeError, ValueError):
            return NotImplemented
        finally:
            scope.makes_tensors = earlier
        result = _as_tensors(result, (*arguments, *keywords.values()))
        if gpus and type(result) is Tensor and result._place is not result._place.firm:  # it reads no operand
            return asarray(result, device=common_place([x for x in arguments if type(x) is Tensor]))
        return result


for _module, _names in ((np, _MAIN), (np.linalg, _LINEAR_ALGEBRA)):
    for _name in _names.split():
        _compose(getattr(_module, _name))


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    """NumPy's own `kron` cannot run on tensors, because it reads the arrays' flags."""
    if _has_ndarray_subclass((a, b)):
        return NotImplemented
    rank = max(np.ndim(a), np.ndim(b))
    if not min(np.ndim(a), np.ndim(b)):
        return np.multiply(np.asarray(a) if np.isscalar(a) else a, np.asarray(b) if np.isscalar(b) else b)
    left, right = ((1,) * (rank - np.ndim(x)) + np.shape(x) for x in (a, b))
    outer = np.reshape(a, [n for extent in left for n in (extent, 1)])
    inner = np.reshape(b, [n for extent in right for n in (1, extent)])
    return np.multiply(outer, inner).reshape([m * n for m, n in zip(left, right, strict=True)])

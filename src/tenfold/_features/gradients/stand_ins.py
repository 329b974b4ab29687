"""What differentiated code calls in place of a function that would turn its tensors into plain numbers.

NumPy hands a call to tenfold only if a tensor is itself an argument, and `math` and SciPy never do.
"""

from __future__ import annotations

import cmath
import functools
import math
import sys
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType
from typing import Any

import numpy as np

from tenfold._features.gradients import linalg
from tenfold._features.gradients.composites import accepts
from tenfold._features.gradients.terms import is_inexact
from tenfold._functions.dispatch import composed, constructors
from tenfold._functions.maths import arithmetic
from tenfold._functions.reductions import special
from tenfold._tensor.operands import are_traced, as_tensor
from tenfold._tensor.tensor import Tensor
from tenfold._tracing.values import leaves

_ARRAY, _DISPATCHER = constructors.stand_in_for(np.array), type(np.sum)
# The first argument of these is a list of arrays, and that of the others is nested in its own way.
_JOINS = (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.linalg.multi_dot)
_TAKE_NESTS = (np.block, np.choose, np.select, np.piecewise, np.lexsort, np.histogramdd, np.apply_along_axis)


def _varies(nest: Any) -> bool:
    return are_traced([x for x in leaves(nest) if type(x) is Tensor and is_inexact(x.dtype)])


def _stacked(value: Any) -> Any:
    """A list that holds what is being differentiated, as one tensor."""
    return _ARRAY(value) if type(value) in (list, tuple) and _varies(value) else value


def _taking_lists(function: Any) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        if arguments and type(arguments[0]) in (list, tuple) and function in _JOINS:
            return function([*map(_stacked, arguments[0])], *arguments[1:], **keywords)
        keywords = {name: x if name == "out" else _stacked(x) for name, x in keywords.items()}
        return function(*map(_stacked, arguments), **keywords)

    return call


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    counts = np.arange(num, dtype=np.result_type(start, stop, 1.0)).reshape(-1, *[1] * np.ndim(stop - start))
    found = counts * ((stop - start) / max(num - endpoint, 1)) + start
    return np.where(counts == num - 1, stop, found) if endpoint and num > 1 else found


def _in_complex(function: np.ufunc) -> Callable[..., Any]:
    return lambda x, /: function(x.astype(complex))


_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod hypot isfinite isinf
    isnan log log10 log1p log2 pow radians sin sinh sqrt tan tanh
"""
_FOR_TENSORS: dict[int, Callable[..., Any]] = {
    **{id(getattr(math, name)): getattr(np, name) for name in _MATH.split()},
    **{
        id(kind): lambda x, kind=kind, /: _stacked(x).astype(kind)
        for kind in (np.int32, np.int64, np.float16, np.float32, np.float64, np.complex64, np.complex128)
    },
    id(math.log): lambda x, *base: np.log(x) / np.log(*base) if base else np.log(x),
    id(math.hypot): lambda *sides: np.hypot(*sides) if len(sides) == 2 else np.sqrt(sum([x * x for x in sides])),
    **{id(getattr(cmath, name)): _in_complex(getattr(np, name)) for name in ("exp", "log", "sqrt", "sin", "cos")},
    id(math.erf): arithmetic.erf,
    id(math.erfc): arithmetic.erfc,
    id(np.linspace): _linspace,
    id(math.floor): lambda x: int(np.floor(x)),
    id(math.ceil): lambda x: int(np.ceil(x)),
}


def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    if b is None:
        return special.logsumexp(a, axis, keepdims=keepdims)
    a = np.where(b == 0, -np.inf, as_tensor(a))
    shift = np.nan_to_num(np.max(a.real, axis, keepdims=True), posinf=0, neginf=0)
    found = np.log(np.sum(b * np.exp(a - shift), axis, keepdims=True)) + shift
    return found if keepdims else np.squeeze(found, axis)[()]


def _cholesky(a: Any, lower: bool = False, *, check_finite: bool = True) -> Any:
    return linalg.cholesky(a, upper=not lower)


def _solve_triangular(a: Any, b: Any, trans: Any = 0, lower: bool = False, *, check_finite: bool = True) -> Any:
    x: Any = (np.tril if lower else np.triu)(as_tensor(a))
    return linalg.solve({0: x, "N": x, 1: x.mT, "T": x.mT, 2: x.mT.conj(), "C": x.mT.conj()}[trans], b)


def _cho_solve(c_and_lower: Any, b: Any, *, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower
    return _solve_triangular(factor, _solve_triangular(factor, b, 0 if lower else 2, lower), 2 if lower else 0, lower)


def _unwrapped(name: str, *operands: Any) -> Any:
    return getattr(sys.modules["scipy.special._ufuncs"], name)(*map(_stacked, operands))


_UFUNCS = "erf erfc expit gamma gammaln log_expit logit ndtr psi xlogy"
# By name: the module that has the function, and its form for tensors.
_SCIPYS: dict[str, tuple[str, Callable[..., Any]]] = {
    "logsumexp": ("special", lambda a, axis=None, b=None, keepdims=False: _logsumexp(_stacked(a), axis, b, keepdims)),
    "softmax": ("special", lambda x, axis=None: special.softmax(_stacked(x), axis)),
    "log_softmax": ("special", lambda x, axis=None: special.log_softmax(_stacked(x), axis)),
    # With SCIPY_ARRAY_API set, these are wrappers that convert a tensor.
    **{name: ("special", functools.partial(_unwrapped, name)) for name in _UFUNCS.split()},
    "rosen": ("optimize", lambda x: np.sum(100 * ((y := _ARRAY(x))[1:] - y[:-1] ** 2) ** 2 + (1 - y[:-1]) ** 2, 0)),
    "solve": ("linalg", lambda a, b, *, check_finite=True: linalg.solve(a, b)),
    "inv": ("linalg", lambda a, *, check_finite=True: linalg.inv(a)),
    "det": ("linalg", lambda a, *, check_finite=True: linalg.det(a)),
    "cholesky": ("linalg", _cholesky),
    "cho_factor": ("linalg", lambda a, lower=False, *, check_finite=True: (_cholesky(a, lower), lower)),
    "cho_solve": ("linalg", _cho_solve),
    "solve_triangular": ("linalg", _solve_triangular),
}


def _normal(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    x, loc, scale = [each if type(each) in (int, float) else _ARRAY(each) for each in (x, loc, scale)]
    return -0.5 * ((x - loc) / scale) ** 2 - np.log(scale) - _LOG_ROOT_OF_TAU


def _multivariate_normal(x: Any, mean: Any, cov: Any) -> Any:
    x, mean, cov = _ARRAY(x), _ARRAY(mean).ravel(), _ARRAY(cov)
    low = linalg.cholesky(cov if cov.ndim == 2 else np.eye(mean.size) * cov)
    points = x[..., None] if x.ndim < 2 and mean.size == 1 else x
    squares = np.sum(((points - mean) @ linalg.inv(low).T) ** 2, -1)
    return np.squeeze(-0.5 * squares - np.log(np.diagonal(low)).sum() - mean.size * _LOG_ROOT_OF_TAU)[()]


_LOG_ROOT_OF_TAU = math.log(math.tau) / 2
_LOG_DENSITIES: dict[str, Callable[..., Any]] = {"norm": _normal, "multivariate_normal": _multivariate_normal}


def _density(method: Any) -> Callable[..., Any]:
    """The stand-in for `pdf` or `logpdf`, which SciPy's distributions share."""

    def call(owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        for name, ours in _LOG_DENSITIES.items():
            is_known = owner is getattr(sys.modules["scipy.stats"], name) and accepts(ours, arguments, keywords)
            if is_known and _varies([arguments, keywords]):
                return ours(*arguments, **keywords) if is_log else np.exp(ours(*arguments, **keywords))
        return method(owner, *arguments, **keywords)

    is_log = method.__name__ == "logpdf"
    return call


def of_scipys(function: Any) -> Callable[..., Any] | None:
    """The stand-in for a function of SciPy's, if it has one."""
    module, ours = _SCIPYS.get(name := str(getattr(function, "__name__", "")), ("", None))
    if (
        name in ("pdf", "logpdf")
        and type(function) is FunctionType
        and str(function.__module__).startswith("scipy.stats.")
    ):
        return _density(function)
    is_scipys = ours is not None and getattr(sys.modules.get(f"scipy.{module}"), name, None) is function
    return _either(ours, function) if is_scipys else None


def _either(ours: Any, usual: Any) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        suits = _varies([arguments, keywords]) and (type(ours) is np.ufunc or accepts(ours, arguments, keywords))
        return (ours if suits else usual)(*arguments, **keywords)

    return call


def vectorized(original: np.vectorize, function: Callable[..., Any]) -> Callable[..., Any]:
    """The stand-in for what `np.vectorize` has made of a function of numbers."""

    def call(*arguments: Any) -> Any:
        arrays = np.broadcast_arrays(*[as_tensor(_stacked(x)) for x in arguments])
        found = [function(*[x[at] for x in arrays]) for at in np.ndindex(arrays[0].shape)]
        if not found or isinstance(found[0], tuple):
            return original(*arguments)
        dtype = original.otypes[0] if original.otypes else as_tensor(found[0]).dtype
        return _ARRAY(found).astype(dtype).reshape(arrays[0].shape)

    return original if original.signature or original.excluded else _either(call, original)


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        if not _varies(key):
            return self._original[key]
        parts = tuple(map(_stacked, key if type(key) is tuple else [key]))
        return composed.on_tensors(type(self._original).__getitem__)(self._original, parts)


def stand_in_for(function: Any) -> Any:
    if (ours := _FOR_TENSORS.get(id(function))) is not None:
        return _either(ours, constructors.stand_in_for(function))
    if (made := constructors.stand_in_for(function)) is not function:
        return made
    if type(function) in (np.ufunc, _DISPATCHER) and function not in _TAKE_NESTS:
        return _taking_lists(function)
    if type(function) is BuiltinMethodType and type(function.__self__) is np.ndarray and function.__name__ == "dot":
        return _either(functools.partial(_taking_lists(np.dot), function.__self__), function)
    if function is math.fsum:
        return lambda terms, /: _either(lambda listed: sum(listed), function)([*terms])
    if function is np.r_ or function is np.c_:
        return _Joiner(function)
    return of_scipys(function) or function

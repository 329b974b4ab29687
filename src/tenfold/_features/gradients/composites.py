"""Functions that NumPy or another library would run whole, written with operations that have derivatives."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._features.gradients import linalg
from tenfold._functions.reductions import special
from tenfold._tensor.arguments import checked_axes
from tenfold._tensor.operands import as_tensor, to_ndarray
from tenfold._tensor.tensor import Tensor


def _quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    x, levels = as_tensor(a), to_ndarray(q)
    if method != "linear" or not x.size or not ((levels >= 0) & (levels <= 1)).all():
        return NotImplemented
    axes = checked_axes(axis, x.ndim)
    kept = [1 if each in axes else n for each, n in enumerate(x.shape) if keepdims or each not in axes]
    ordered = np.sort(np.moveaxis(x, axes, range(len(axes))).reshape(-1, *kept), 0)  # type: ignore[type-var]
    places = levels * (len(ordered) - 1.0)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    weights = (places % 1).reshape(levels.shape + (1,) * len(kept)).astype(np.result_type(x.dtype, q))
    return np.where(np.isnan(ordered[-1]), np.nan, below + (above - below) * weights)[()]


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (as_tensor(each) * np.float64(1) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or len(xp) < 2:
        return NotImplemented
    at = np.clip(np.searchsorted(xp, x, "right"), 1, len(xp) - 1)
    width = xp[at] - xp[at - 1]
    inside = fp[at - 1] + (x - xp[at - 1]) / np.where(width == 0, 1, width) * (fp[at] - fp[at - 1])
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, np.where(width == 0, fp[at], inside))
    return np.where(x < xp[0], fp[0] if left is None else left, inside)[()]


def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    kernel, signal = sorted(map(as_tensor, (v, a)), key=lambda each: each.size)
    margins = {"full": (kernel.size - 1,) * 2, "same": (kernel.size // 2, (kernel.size - 1) // 2)}
    if mode not in margins or not kernel.size or (kernel.ndim, signal.ndim) != (1, 1):
        return NotImplemented
    return np.convolve(np.pad(signal, margins[mode]), kernel, "valid")


def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    if np.ndim(a) != 1 or np.ndim(v) != 1:
        return NotImplemented
    if np.size(a) < np.size(v):
        return np.convolve(np.conj(v), as_tensor(a)[::-1], mode)[::-1]  # type: ignore[call-overload]
    return np.convolve(a, as_tensor(v)[::-1].conj(), mode)  # type: ignore[call-overload]


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **linalg.FUNCTIONS,
    np.quantile: _quantile,
    np.percentile: lambda a, q, axis=None, *, method="linear", keepdims=False: _quantile(
        a, q / 100 if type(q) in (int, float) else to_ndarray(q) / 100, axis, method=method, keepdims=keepdims
    ),
    np.median: lambda a, axis=None, *, keepdims=False: _quantile(a, 0.5, axis, keepdims=keepdims),
    np.interp: _interp,
    np.convolve: _convolve,
    np.correlate: _correlate,
    "logaddexp.reduce": lambda x, axis=0, *, keepdims=False: special.logsumexp(x, axis, keepdims=keepdims),
}

_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod hypot isfinite isinf
    isnan log log10 log1p log2 pow radians sin sinh sqrt tan tanh
"""
_FOR_TENSORS: dict[int, Callable[..., Any]] = {
    **{id(getattr(math, name)): getattr(np, name) for name in _MATH.split()},
    **{
        id(kind): functools.partial(Tensor.astype, dtype=kind)
        for kind in (np.float32, np.float64, np.complex64, np.complex128)
    },
    id(math.log): lambda x, *base: np.log(x) / np.log(*base) if base else np.log(x),
    id(math.hypot): lambda *sides: np.hypot(*sides) if len(sides) == 2 else np.sqrt(sum([x * x for x in sides])),
    id(math.floor): lambda x: int(np.floor(x)),
    id(math.ceil): lambda x: int(np.ceil(x)),
}
_SPECIAL: dict[str, Any] = {
    "logsumexp": lambda a, axis=None, keepdims=False: special.logsumexp(a, axis, keepdims=keepdims),
    "softmax": lambda x, axis=None: special.softmax(x, axis),
    "log_softmax": lambda x, axis=None: special.log_softmax(x, axis),
}


def _is_scipys(function: Any, name: str) -> bool:
    return name in _SPECIAL and getattr(sys.modules.get("scipy.special"), name, None) is function


def accepts(function: Callable[..., Any], arguments: Any, keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def stand_in_for(function: Any) -> Any:
    """What to call in place of a function of `math` or SciPy, which would convert a tensor."""
    name = getattr(function, "__name__", "")
    if (ours := _SPECIAL[name] if _is_scipys(function, name) else _FOR_TENSORS.get(id(function))) is None:
        return function

    def call(*arguments: Any, **keywords: Any) -> Any:
        suits = Tensor in map(type, arguments) and (type(ours) is np.ufunc or accepts(ours, arguments, keywords))
        return (ours if suits else function)(*arguments, **keywords)

    return call

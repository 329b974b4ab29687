"""Functions that NumPy would run whole, written with operations that have derivatives."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._features.gradients import linalg, steps
from tenfold._functions.reductions import special
from tenfold._functions.registry import IMPLEMENTATIONS
from tenfold._tensor.arguments import checked_axes
from tenfold._tensor.operands import are_traced, as_tensor, to_ndarray
from tenfold._tensor.tensor import Tensor, wrap
from tenfold._tracing.values import mapped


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


def _polyval(p: Any, x: Any) -> Any:
    if isinstance(p, np.poly1d) or isinstance(x, np.poly1d):
        return NotImplemented
    result = np.zeros_like(x := as_tensor(x))
    for coefficient in as_tensor(p):
        result = result * x + coefficient
    return result


def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    (axis,) = checked_axes(axis, (x := as_tensor(arr)).ndim)
    if not x.size:
        return NotImplemented
    rows: Any = np.moveaxis(x, axis, -1)  # type: ignore[type-var]
    found = [as_tensor(func1d(rows[at], *args, **kwargs)).copy() for at in np.ndindex(rows.shape[:-1])]
    whole: Any = np.stack(found).astype(found[0].dtype).reshape(rows.shape[:-1] + found[0].shape)
    return np.moveaxis(whole, range(x.ndim - 1, whole.ndim), range(axis, axis + found[0].ndim))


def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> Any:
    if type(a) is not Tensor or a.ndim != 2 or wrap or not np.size(val):
        return NotImplemented
    at = np.arange(min(a.shape))
    a[at, at] = as_tensor(val).ravel()[at % np.size(val)]
    return None


def _put(a: Any, ind: Any, v: Any) -> Any:
    found = IMPLEMENTATIONS[np.put].function(a, ind, v)  # which leaves the indices unread
    if found is not NotImplemented or type(a) is not Tensor:
        return found
    # NumPy takes booleans as 0 and 1, and truncates floats unless they are in an array.
    casting = "same_kind" if isinstance(ind, np.ndarray | Tensor) else "unsafe"
    positions = to_ndarray(ind).astype(np.intp, casting=casting).ravel()  # type: ignore[call-overload]
    if np.size(v):
        a.flat[positions] = v
    return None


def _choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Any:
    if out is not None:
        return NotImplemented
    which, *options = np.broadcast_arrays(*map(as_tensor, [a, *choices]))
    picked = np.choose(to_ndarray(which), range(len(options)), mode=mode)  # type: ignore[call-overload]
    dtype = np.result_type(*[x if np.isscalar(x) else as_tensor(x) for x in choices])
    return np.take_along_axis(np.stack(options), picked[None], 0)[0].astype(dtype)


def _cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    """NumPy's own Python reads its operands, to broadcast them."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if x.shape[-1] != 3 or y.shape[-1] != 3:
        return NotImplemented
    return np.stack([x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


def _gradient(f: Any, *spacings: Any, **keywords: Any) -> Any:
    """NumPy reads only the first step of evenly spaced coordinates, which would give the others no gradient."""

    def guarded(x: Any) -> Any:
        is_even = are_traced([x]) and x.ndim == 1 and len(x) > 2 and (np.diff(x) == x[1] - x[0]).all()
        return wrap(steps.opaque("gradient on evenly spaced coordinates", x._read(), [x._read()])) if is_even else x

    return IMPLEMENTATIONS[np.gradient].function(f, *map(guarded, spacings), **keywords)


def _broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    """Each ndarray stays one, so that a write to its result reaches it."""
    given = [x if isinstance(x, np.ndarray) else as_tensor(x) for x in arrays]
    shape = np.broadcast_shapes(*[x.shape for x in given])
    return tuple([x if x.shape == shape else np.broadcast_to(x, shape) for x in given])


def _block(arrays: Any) -> Any:
    def depth(nest: Any) -> int:
        return 1 + depth(nest[0]) if type(nest) is list else 0

    def joined(nest: Any) -> Any:
        if type(nest) is not list:
            return (x := as_tensor(nest)).reshape((1,) * (rank - x.ndim) + x.shape).copy()
        return np.concatenate([*map(joined, nest)], -depth(nest))

    # NumPy checks the nesting and the shapes.
    rank = np.block(mapped(lambda x: np.broadcast_to(False, np.shape(x)), arrays)).ndim
    return joined(arrays)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **linalg.FUNCTIONS,
    np.quantile: _quantile,
    np.percentile: lambda a, q, axis=None, *, method="linear", keepdims=False: _quantile(
        a, q / 100 if type(q) in (int, float) else to_ndarray(q) / 100, axis, method=method, keepdims=keepdims
    ),
    np.median: lambda a, axis=None, *, keepdims=False: _quantile(a, 0.5, axis, keepdims=keepdims),
    np.interp: _interp,
    np.polyval: _polyval,
    np.cross: _cross,
    np.linalg.cross: lambda x1, x2, /, *, axis=-1: _cross(x1, x2, axis=axis),
    np.gradient: _gradient,
    np.block: _block,
    np.broadcast_arrays: _broadcast_arrays,
    np.apply_along_axis: _apply_along_axis,
    np.fill_diagonal: _fill_diagonal,
    np.put: _put,
    np.choose: _choose,
    np.convolve: _convolve,
    np.correlate: _correlate,
    "logaddexp.reduce": lambda x, axis=0, *, keepdims=False: special.logsumexp(x, axis, keepdims=keepdims),
}


def accepts(function: Callable[..., Any], arguments: Any, keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True

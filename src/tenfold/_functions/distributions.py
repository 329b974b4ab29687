"""Histograms and convolutions as kernels, and order statistics and interpolation as lazy NumPy steps."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tenfold._backends import spreading
from tenfold._base.dtypes import FLOAT32, FLOAT64, INT64, DType
from tenfold._functions.fallbacks import steps
from tenfold._functions.indexing import scattering, searching, selection
from tenfold._functions.inspection import arrays_of
from tenfold._functions.linalg import products
from tenfold._functions.maths import arithmetic
from tenfold._functions.registry import implements
from tenfold._functions.shapes import creation, padding, views
from tenfold._graph import build
from tenfold._graph.layout import permute, row_major
from tenfold._graph.places import holds
from tenfold._runtime.sharding import may_stream
from tenfold._tensor.arguments import Integers, checked_axes, checked_axis, translated
from tenfold._tensor.devices import common_place
from tenfold._tensor.operands import are_traced, as_tensor, to_ndarray
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor, wrap

_MOST_TRACED_BINS = 1 << 24  # float32 counts exactly up to here


@implements(np.histogram)
def _histogram(x: Any, /, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    values = views.ravel(x)
    added = 1 if weights is None else as_tensor(weights)
    fits = weights is None or (np.shape(weights) == np.shape(x) and as_tensor(weights).dtype in (FLOAT32, FLOAT64))
    if type(bins) is not int or not fits or not values.size or values.dtype not in (FLOAT32, FLOAT64):
        return NotImplemented
    if weights is not None and not holds(common_place((values, as_tensor(weights))), FLOAT64):
        return NotImplemented
    if range is None and scope.recorder is not None and not scope.recorder.is_skeleton:
        if not 0 < bins <= _MOST_TRACED_BINS:
            return NotImplemented
        first, last, table = _traced_edges(values, bins)
    else:
        ends = arrays_of([values.min(), values.max()]) if range is None else []
        with translated("histogram"):
            given = None if range is None else np.asarray(range).tolist()
            edges = np.histogram_bin_edges(np.array(ends, values.dtype), bins, given)
        if edges.dtype != values.dtype or not np.isfinite(edges[-1] - edges[0]):
            return NotImplemented
        first, last, table = edges[0], edges[-1], as_tensor(edges)
    # The estimate may be one bin out, so the edges themselves decide.
    is_inside, estimate = (values >= first) & (values <= last), (values - first) / (last - first) * bins
    guess = arithmetic.where(is_inside, arithmetic.minimum(estimate, bins - 1), 0).astype(INT64)
    below, above = (selection.take(table[start:], guess, mode="clip") for start in (0, 1))
    bin_numbers = arithmetic.where(
        is_inside, arithmetic.minimum(guess + (values >= above) - (values < below), bins - 1), bins
    )
    totals = creation.zeros(bins + 1, INT64 if weights is None else FLOAT64, device=bin_numbers._place)
    counts = scattering.scatter(totals, bin_numbers, added if weights is None else views.ravel(added), op="add")[:-1]
    counts = counts.astype(INT64 if weights is None else as_tensor(weights).dtype)
    table = creation.asarray(table, device=counts._place)
    return counts / (table[1:] - table[:-1]).astype(FLOAT64) / counts.sum() if density else counts, table


def _traced_edges(values: Tensor, bins: int) -> tuple[Tensor, Tensor, Tensor]:
    """The first and last edges and all of them, as `linspace` rounds them, without reading the values.

    Where they do not increase, an index goes out of range. The trace then declines, and NumPy deals with the call.
    """
    first, last, numbers = values.min(), values.max(), creation.arange(bins + 1)
    edges = arithmetic.where(numbers == bins, last, numbers.astype(values.dtype) * ((last - first) / bins) + first)
    is_valid = (edges[1:] > edges[:-1]).all() & arithmetic.isfinite(last - first)
    return first, last, selection.take(edges, arithmetic.where(is_valid, numbers, bins + 1))


def _correlated(signal: Tensor, kernel: Tensor, mode: Any) -> Any:
    """The correlation, as a product of sliding windows with a kernel that is no longer than the signal."""
    margins = {"valid": (0, 0), "full": (len(kernel) - 1,) * 2, "same": (len(kernel) // 2, (len(kernel) - 1) // 2)}
    # The margins are zeros, which an infinite weight would turn into NaN.
    if mode not in margins or (mode != "valid" and (are_traced([kernel]) or not arithmetic.isfinite(kernel).all())):
        return NotImplemented
    windows = views.sliding_window_view(padding.pad(signal, margins[mode]), len(kernel))
    return products.matmul(windows, kernel)


def _are_signals(*tensors: Tensor) -> bool:
    return all([tensor.ndim == 1 and tensor.size for tensor in tensors])


@implements(np.convolve)
def _convolve(a: Any, /, v: Any, mode: Any = "full") -> Any:
    kernel, signal = sorted(map(as_tensor, (v, a)), key=lambda tensor: tensor.size)
    return _correlated(signal, kernel[::-1], mode) if _are_signals(signal, kernel) else NotImplemented


@implements(np.correlate)
def _correlate(a: Any, /, v: Any, mode: Any = "valid") -> Any:
    signal, kernel = as_tensor(a), as_tensor(v)
    fits = _are_signals(signal, kernel) and kernel.size <= signal.size
    return _correlated(signal, kernel.conj(), mode) if fits else NotImplemented


def _order_statistic(
    function: Any, x: Any, levels: tuple[Any, ...], axis: Integers | None, keepdims: bool, **keywords: Any
) -> Any:
    """Record a median or a quantile as a NumPy step. `levels` holds its `q` argument, if it has one."""
    operand = steps.arraylike(x)
    if not operand.size or are_traced(levels):
        return NotImplemented
    # NumPy's forms that skip NaN warn, and take their dtype from their first result, so they wait only if they must.
    if not spreading.is_spread(function) and not (type(operand) is Tensor and may_stream(operand._base_node)):
        return NotImplemented
    axes, levels = (
        checked_axes(axis, operand.ndim),
        tuple([q if np.isscalar(q) else to_ndarray(q).copy() for q in levels]),
    )
    leading = tuple([n for q in levels for n in np.shape(q)])
    ones = [1 if each in axes else n for each, n in enumerate(operand.shape)]
    shape = (*leading, *[n for each, n in enumerate(ones) if keepdims or each not in axes])
    keywords["axis"] = None if axis is None else axes
    call = functools.partial(_at_levels, function, levels, {**keywords, "keepdims": keepdims})
    dtype = steps.result_dtype(function.__name__, call, (operand,))
    if len(axes) in (0, operand.ndim) or not math.prod(leading):
        return steps.record(function.__name__, lambda array: call(array).astype(dtype), (operand,), shape, dtype)
    # With the levels in place of the first axis that is reduced, the step can be cut along the axes that are left.
    call = functools.partial(_in_place_of, axes[0], dtype, function, levels, {**keywords, "keepdims": True})
    ones[axes[0]] = math.prod(leading)
    found = steps.record(function.__name__, call, (operand,), tuple(ones), dtype, along=axes, keeps_order=False)._read()
    order = (axes[0], *[each for each in range(operand.ndim) if each != axes[0]]) if leading else range(operand.ndim)
    return wrap(build.reshape(build.view(found, permute(row_major(found.shape), order)), shape))


def _at_levels(function: Any, levels: tuple[Any, ...], keywords: dict[str, Any], array: Any) -> Any:
    return (spreading.version(function) if spreading.is_spread(function) else function)(array, *levels, **keywords)


def _in_place_of(axis: int, dtype: DType, *arguments: Any) -> Any:
    found, rank = _at_levels(*arguments), arguments[-1].ndim
    return np.swapaxes(found.reshape(-1, *found.shape[-rank:]), 0, axis + 1)[0].astype(dtype, copy=False)


def _medians(function: Any) -> None:
    @implements(function)
    def median(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Any:
        return _order_statistic(function, x, (), axis, keepdims)


def _quantiles(function: Any) -> None:
    @implements(function)
    def quantile(
        x: Any, /, q: Any, axis: Integers | None = None, *, method: str = "linear", keepdims: bool = False
    ) -> Any:
        is_plain = steps.arraylike(x).dtype.kind in "iuf"
        return _order_statistic(function, x, (q,), axis, keepdims, method=method) if is_plain else NotImplemented


def _partitioning(function: Any) -> None:
    @implements(function)
    def partition(x: Any, /, kth: Any, axis: int = -1) -> Any:
        operand = steps.arraylike(x)
        if type(kth) is not int or axis is None or not operand.ndim:
            return NotImplemented
        if not -(length := operand.shape[checked_axis(axis, operand.ndim)]) <= kth < length:
            return NotImplemented
        call, dtype = functools.partial(spreading.version(function), kth=kth, axis=axis), operand.dtype
        dtype = dtype if function is np.partition else INT64
        return steps.record(function.__name__, call, (operand,), operand.shape, dtype, along=(axis % operand.ndim,))


_medians(np.median)
_medians(np.nanmedian)
_quantiles(np.quantile)
_quantiles(np.nanquantile)
_quantiles(np.percentile)
_quantiles(np.nanpercentile)
_partitioning(np.partition)
_partitioning(np.argpartition)


@implements(np.lexsort)
def _lexsort(keys: Any, /) -> Any:
    operands = [steps.arraylike(key) for key in keys] if type(keys) in (tuple, list) else []
    if len({key.shape for key in operands}) != 1 or not operands[0].ndim:
        return NotImplemented
    return steps.record("lexsort", lambda *arrays: np.lexsort(arrays), operands, operands[0].shape, INT64)


@implements(np.interp)
def _interp(x: Any, /, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    operands, numbers = list(map(steps.arraylike, (x, xp, fp))), (left, right, period)
    if operands[1].shape != operands[2].shape or not all([each is None or np.isscalar(each) for each in numbers]):
        return NotImplemented
    return steps.record("interp", lambda *arrays: np.interp(*arrays, *numbers), operands, operands[0].shape)  # type: ignore[call-overload]


@implements(np.isin)
def _isin(x: Any, /, test_elements: Any, *, invert: bool = False) -> Any:
    operands = [each if type(each) is Tensor else np.asarray(each) for each in (x, test_elements)]
    is_plain = all([each.dtype.kind in "biufc" for each in operands])
    return searching.isin(x, test_elements, invert=invert) if is_plain else NotImplemented

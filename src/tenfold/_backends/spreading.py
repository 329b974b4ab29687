"""NumPy's own FFTs, sorts, order statistics and stacks of small matrices, on several cores.

Each core calls NumPy on some of the independent rows, which gives the same bits. If any call has an error or would
warn, the whole is run again in the usual way, so that NumPy reports it.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
import sys
import time
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from tenfold._backends.threads import side_by_side
from tenfold._base.dtypes import Array
from tenfold._base.options import setting, thread_count
from tenfold._base.signals import uninterrupted
from tenfold._base.source import LIBRARIES

SMALLEST_SPREAD, SMALLEST_STACK = 1 << 15, 1 << 12  # elements
_HUGE = 32  # times as many are spread from the first call
_SHORTEST_SECONDS, _CALLS_A_RACE = 3e-4, 128
_LARGEST_MATRIX = 64  # BLAS has threads of its own for larger ones
_PIECES_A_THREAD = 2
_TRANSFORMS_AT_ONCE = 4  # in the lanes of NumPy's vectors, so pieces are multiples of this
_DISPATCHER = type(np.sort)
_PLAIN = (np.ndarray, int, float, str, bool, type(None), tuple, list)
_WARNING_AT_CALLER = ("rfftn", "irfftn", "qr")  # these charge their deprecations to the frame that calls them


class _Declined(Exception):
    """This call is left to NumPy as it is."""


# What a piece may raise. Anything else, such as a signal handler's `TimeoutError`, would not come a second time.
_OWN_ERRORS = (_Declined, ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError, Warning)


def is_spread(function: Any) -> bool:
    return type(function) is _DISPATCHER and (function.__module__, function.__name__) in _WAYS


@functools.cache
def version(function: Any) -> Callable[..., Any]:
    """What to call instead of one of the functions that are spread."""
    way = _WAYS[function.__module__, function.__name__]
    whole = functools.partial(_call_as_user, function) if function.__name__ in _WARNING_AT_CALLER else function
    return functools.partial(_call, function, whole, way, SMALLEST_STACK if way is _by_matrices else SMALLEST_SPREAD)


class _Timings:
    """The least seconds of one kind of call, whole and in pieces. Both give the same bits, so the quicker is used.

    Sizes cannot tell: a sort takes from 0.3 to 30 ns an element, and tiny matrices all wait for one lock in OpenBLAS.
    """

    def __init__(self, *kind: Any) -> None:
        self.calls, self.seconds = 0, {False: math.inf, True: math.inf}

    def is_spread_next(self, is_huge: bool) -> bool:
        turn, self.calls = self.calls % _CALLS_A_RACE, self.calls + 1
        if self.seconds[False] < _SHORTEST_SECONDS:
            return False
        if turn < 4:
            return bool(turn % 2) != is_huge
        return self.seconds[True] < self.seconds[False]


_signature = functools.cache(inspect.signature)
_timings = functools.lru_cache(256)(_Timings)
_FORWARD = (lambda function, arguments, keywords: function(*arguments, **keywords)).__code__


def _call(function: Any, whole: Any, way: Any, smallest: int, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        if not arguments or type(x := arguments[0]) is not np.ndarray or x.size < smallest or thread_count() == 1:
            return whole(*arguments, **keywords)
        axes = [each for each in (*arguments, *keywords.values()) if type(each) is int]
        timings, start, result = _timings(function, x.shape, x.strides, x.dtype, *axes), time.perf_counter(), None
        if in_pieces := (timings.is_spread_next(x.size >= _HUGE * smallest) or setting("compile") == "always"):
            with uninterrupted(), contextlib.suppress(*_OWN_ERRORS):  # a handler's exception must not pass for ours
                result = _spread(function, way, _signature(function).bind(*arguments, **keywords).arguments)
        result = whole(*arguments, **keywords) if result is None else result
        timings.seconds[in_pieces] = min(timings.seconds[in_pieces], time.perf_counter() - start)
        return result
    except BaseException as error:
        _drop_frames(error, 1)
        raise


def _call_as_user(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Call from a frame with the file, line and globals of the user's, which decide whether a warning is shown."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(LIBRARIES):
        frame = frame.f_back
    code = _FORWARD.replace(co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno or 1)
    forward = FunctionType(code, frame.f_globals)
    del frame  # it may be this one
    try:
        return forward(function, arguments, keywords)
    except BaseException as error:
        _drop_frames(error, 2)
        raise


def _drop_frames(error: BaseException, count: int) -> None:
    """Drop frames from the top of a traceback. Follow this with a bare `raise`, which adds no entry."""
    for _ in range(count):
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def _spread(function: Any, way: Any, given: dict[str, Any]) -> Any:
    is_plain = all([type(each) in _PLAIN or isinstance(each, np.generic) for each in given.values()])
    is_written = given.get("out") is not None or given.get("overwrite_input")
    if not is_plain or is_written or given["a"].dtype.kind not in "biufc" or setting("compile") == "never":
        raise _Declined
    modes: dict[str, Any] = {kind: "raise" for kind, mode in np.geterr().items() if mode != "ignore"}
    with np.errstate(**modes):
        return way(function, given)


def _side_by_side(job: Callable[[slice], object], start: int, stop: int, multiple: int = 1) -> None:
    count = _PIECES_A_THREAD * thread_count()
    edges = sorted({start + (stop - start) * each // count // multiple * multiple for each in range(count)} | {stop})
    side_by_side([functools.partial(job, slice(*pair)) for pair in itertools.pairwise(edges)])


def _assembled(compute: Callable[[slice], Any], length: int, axis: int) -> Any:
    """The results for all the rows, joined along an axis. The first row shows what to allocate."""
    first = compute(slice(1))
    models = first if isinstance(first, tuple) else (first,)
    results = [np.empty((*x.shape[:axis], length, *x.shape[axis:][1:]), x.dtype) for x in models]

    def store(rows: slice, found: Any = None) -> None:
        found = compute(rows) if found is None else found
        for result, part in zip(results, found if isinstance(found, tuple) else (found,), strict=True):
            np.copyto(result[(*[slice(None)] * (axis % result.ndim), rows)], part, "no")

    store(slice(1), first)
    _side_by_side(store, 1, length)
    return type(first)(*results) if isinstance(first, tuple) else results[0]


def _by_rows(function: Any, given: dict[str, Any]) -> Any:
    """A sort, a partition or an order statistic, cut along the longest of the axes that it does not work along."""
    array, is_statistic = given["a"], function.__name__ in _STATISTICS
    axis = given.get("axis", None if is_statistic else -1)
    if axis is None or not array.flags.c_contiguous or given.get("weights") is not None:
        raise _Declined
    axes = np.lib.array_utils.normalize_axis_tuple(axis, array.ndim)
    others = [each for each in range(array.ndim) if each not in axes]
    cut = max(others, key=lambda each: min(array.shape[each], 64))
    if array.shape[cut] < 4:
        raise _Declined
    drops_axes = is_statistic and not given.get("keepdims")
    place = others.index(cut) - len(others) if drops_axes else cut - array.ndim
    before = (slice(None),) * cut
    return _assembled(lambda rows: function(**given | {"a": array[(*before, rows)]}), array.shape[cut], place)


def _by_matrices(function: Any, given: dict[str, Any]) -> Any:
    """A function of `linalg`, cut along the first axis of a stack."""
    array = given["a"]
    stacks = {name: x for name, x in given.items() if name in ("a", "b") and np.ndim(x) > 1}
    is_even = all([x.flags.c_contiguous and x.shape[:-2] == array.shape[:-2] for x in stacks.values()])
    has_options = any([np.ndim(given.get(name, 0)) for name in ("rcond", "rtol")])
    has_options |= given.get("mode", "r") not in ("reduced", "complete", "r")
    has_options |= function is np.linalg.svd and bool(given.get("hermitian"))  # its results are not row-major
    if array.ndim < 3 or len(array) < 4 or max(array.shape[-2:]) > _LARGEST_MATRIX or not is_even or has_options:
        raise _Declined

    def compute(rows: slice) -> Any:
        return function(*[x[rows] if name in stacks else x for name, x in given.items() if name in ("a", "b")], **rest)

    rest = {name: x for name, x in given.items() if name not in ("a", "b")}
    return _assembled(compute, len(array), 0)


def _by_transforms(function: Any, given: dict[str, Any]) -> Any:
    """An FFT. NumPy's own Python takes it apart into passes along one axis, and each of those is cut."""
    lengths, axes = given.get("s"), given.get("axes", None if function.__name__.endswith("n") else ())
    is_deprecated = lengths is not None and (axes is None or None in lengths)
    if given["a"].ndim < 2 or is_deprecated:
        raise _Declined
    return _fft_module()[function.__name__](**given)


@functools.cache
def _fft_module() -> dict[str, Any]:
    """A copy of the module of NumPy's FFTs, whose ufuncs spread their work."""
    real = vars(sys.modules["numpy.fft._pocketfft"])
    ufuncs = {name: functools.partial(_transform, x) for name, x in vars(real["pfu"]).items() if type(x) is np.ufunc}
    names = real | {"pfu": SimpleNamespace(**ufuncs)}
    for name, value in real.items():
        if type(own := getattr(value, "_implementation", value)) is FunctionType and own.__globals__ is real:
            names[name] = FunctionType(own.__code__, names, name, own.__defaults__)
    return names


def _transform(ufunc: np.ufunc, array: Array, factor: Any, axes: Any, out: Array) -> Array:
    cut = max([each for each in range(array.ndim) if (each,) != axes[0]], key=lambda each: min(array.shape[each], 64))

    def job(rows: slice) -> None:
        key = (*[slice(None)] * cut, rows)
        ufunc(array[key], factor, axes=axes, out=out[key])

    _side_by_side(job, 0, array.shape[cut], _TRANSFORMS_AT_ONCE)
    return out


_STATISTICS = ("median", "percentile", "quantile")
_TRANSFORMS = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
_OF_MATRICES = "inv solve det slogdet cholesky eigh eigvalsh svd qr pinv"
_WAYS: dict[tuple[str, str], Callable[[Any, dict[str, Any]], Any]] = {
    **{("numpy", name): _by_rows for name in ("sort", "argsort", "partition", "argpartition", *_STATISTICS)},
    **{("numpy.fft", name): _by_transforms for name in _TRANSFORMS.split()},
    **{("numpy.linalg", name): _by_matrices for name in _OF_MATRICES.split()},
}
NAMES = frozenset([name for _, name in _WAYS])

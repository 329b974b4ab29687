"""Running a call on NumPy at once: evaluate the operands, call, and wrap the results.

No write can be lost. Operands that the call is known to write are copied and written back, and the rest are
read-only, so that NumPy raises. A result that is a view of an operand is a view of that tensor, or read-only.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenfold._base import buffers, counters, dtypes, float_errors
from tenfold._base.devices import THROUGH_THE_HOST, Place
from tenfold._base.dtypes import Array
from tenfold._base.errors import TraceError
from tenfold._base.source import caller
from tenfold._functions.fallbacks import trials
from tenfold._functions.inspection import arrays_of
from tenfold._graph import build
from tenfold._graph.layout import Layout
from tenfold._graph.slots import taping
from tenfold._tensor.arguments import translated
from tenfold._tensor.devices import common_place, placed
from tenfold._tensor.operands import are_traced, capture, refuse_masked
from tenfold._tensor.scope import scope
from tenfold._tensor.sharing import is_shared
from tenfold._tensor.tensor import Tensor, read_only, wrap, wrap_array


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The same nest of containers, with the function applied to everything else."""
    if type(value) in (list, tuple):
        return type(value)([_mapped(function, item) for item in value])
    if type(value) is dict:
        return {key: _mapped(function, item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make([_mapped(function, item) for item in value])
    if isinstance(value, Sequence) and len(value) and type(next(iter(value))) is Tensor:
        return [_mapped(function, item) for item in value]
    return function(value)


def run_on_numpy(
    name: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    written: Sequence[Any] = (),
) -> Any:
    """Call the function with ndarrays in place of tensors. `written` lists the arguments that it changes."""
    if scope.recorder is not None and not scope.recorder.is_skeleton:
        raise TraceError(f"{name} runs on NumPy")
    if tape := taping.tape:
        run = functools.partial(run_on_numpy, name, function, written=written)
        if (recorded := tape.call_at_once(name, run, arguments, keywords, written)) is not NotImplemented:
            return recorded
    call = (tuple(arguments), dict(keywords))
    leaves: list[Any] = []
    _mapped(leaves.append, call)
    tensors = {id(leaf): leaf for leaf in leaves if type(leaf) is Tensor}
    given = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
    targets = {id(target): target for target in written if type(target) is Tensor}
    place = common_place(tensors.values())
    for array in given:
        refuse_masked(array)
    for target in targets.values():
        target._check_writable()
    calls_back = any(callable(leaf) and not isinstance(leaf, type) for leaf in leaves)  # its errors are the user's own
    is_pure = not calls_back and all([each is None for each in written]) and not name.startswith("save")
    if is_pure and are_traced(leaves) and (recorded := _record(name, function, call)) is not NotImplemented:
        return recorded
    arrays = dict(zip(tensors, map(read_only, arrays_of(tensors.values())), strict=True))
    copied = {}
    for key, target in targets.items():
        memory = target._cell.memory_to_write(target._layout) if is_shared(target) else None  # type: ignore[attr-defined]
        if memory is None:
            memory, copied[key] = buffers.copy_of(arrays[key], target.dtype), target
        arrays[key] = memory
    # NumPy tells its scalars from 0-d arrays, as `piecewise` does its conditions.
    passed = {key: x[()] if tensors[key]._is_scalar and key not in targets else x for key, x in arrays.items()}
    arguments, keywords = _mapped(lambda leaf: passed[id(leaf)] if type(leaf) is Tensor else leaf, call)
    counters.count_numpy_step(name + THROUGH_THE_HOST * (place.accelerator is not None), caller())
    timing = counters.timed(
        counters.RUNNING, f"NumPy: {name}", None, sum([x.nbytes for x in (*arrays.values(), *given)])
    )
    bound = functools.partial(function, *arguments, **keywords)
    with timing, contextlib.nullcontext() if calls_back else translated(name):
        result = bound() if calls_back else float_errors.at_callers_line(bound)
    for key, target in copied.items():
        target._write(placed(build.adopt(arrays[key]), place))
    operands = [(arrays[key], tensor) for key, tensor in tensors.items()]
    return _mapped(lambda value: _wrapped(value, operands, given, place), result)


def _record(name: str, function: Callable[..., Any], call: Any) -> Any:
    """Record a call with traced operands as NumPy steps, or return NotImplemented."""
    operands: list[Any] = []

    def take_out(leaf: Any) -> Any:
        if type(leaf) is not Tensor and not (type(leaf) is np.ndarray and dtypes.is_supported(leaf.dtype)):
            return leaf
        operands.append(leaf)
        return ...

    blank = _mapped(take_out, call)

    def with_arrays(*arrays: Array) -> Any:
        given = iter(arrays)
        arguments, keywords = _mapped(lambda leaf: next(given) if leaf is ... else leaf, blank)
        return function(*arguments, **keywords)

    return trials.record(name, with_arrays, operands)


def _wrapped(value: Any, operands: list[tuple[Array, Tensor]], given: list[Array], place: Place) -> Any:
    """One of NumPy's results as a tensor, where that keeps its aliasing. `given` are the caller's own ndarrays."""
    if not (type(value) is np.ndarray or isinstance(value, np.generic)) or not dtypes.is_supported(value.dtype):
        return value
    if isinstance(value, np.generic):
        return wrap(placed(build.adopt(np.asarray(value)), place))
    for array, tensor in operands:
        if value is array:
            return tensor
    if any(value is array or np.may_share_memory(value, array) for array in given):
        return value  # the caller's own array, or a view that must keep writing to it
    for array, tensor in operands:
        if np.may_share_memory(value, array):
            return _as_view(value, array, tensor)
    if not value.dtype.isnative:
        return value  # its bytes are what was asked for, and a tensor would swap them
    is_own = build.is_borrowable(value) and value.flags.writeable
    return wrap_array(placed(build.keeping_order(value, build.adopt) if is_own else capture(value), place))


def _as_view(value: Array, array: Array, tensor: Tensor) -> Tensor:
    """The view of `tensor` that matches `value`, or a read-only copy. `value` is a view of `array`, its elements."""
    layout, size = tensor._logical_layout, array.itemsize
    steps = zip(layout.shape, layout.strides, array.strides, strict=True)
    same_strides = all(extent == 1 or logical * size == actual for extent, logical, actual in steps)
    if value.dtype == array.dtype and same_strides and build.is_borrowable(value):
        offset = layout.offset + (value.ctypes.data - array.ctypes.data) // size
        found = Layout(value.shape, tuple([stride // size for stride in value.strides]), offset)
        return tensor._view(found, writable=not found.may_repeat_elements)
    copy = wrap_array(placed(capture(value), tensor._place))
    return copy._view(copy._logical_layout, writable=False)

"""Making tensors. Only converting an existing array touches memory; everything else is a formula in the graph."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenfold._base import dtypes, float_errors
from tenfold._base.devices import CPU, resolve
from tenfold._base.dtypes import BOOL, FLOAT32, INT64, Array, DType
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError, ZeroStepError
from tenfold._functions.maths import arithmetic
from tenfold._functions.registry import implements
from tenfold._functions.shapes import joining, views
from tenfold._graph import build
from tenfold._graph.elementwise import cast, strong
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import checked_size
from tenfold._graph.node import Node, WeakNode
from tenfold._graph.orders import order_of_copy
from tenfold._graph.places import holds
from tenfold._tensor.arguments import Integers, checked_dtype, checked_order, checked_shape, integer, translated
from tenfold._tensor.devices import common_place, fresh_on_gpu, placed, wanted
from tenfold._tensor.exports import DLPACK_KINDS, with_cuda_imported
from tenfold._tensor.operands import (
    PYTHON_NUMBERS,
    are_traced,
    as_node,
    as_tensor,
    capture,
    is_scipy_sparse,
    starts_with_tensor,
    to_ndarray,
)
from tenfold._tensor.scope import scope
from tenfold._tensor.sharing import shared
from tenfold._tensor.tensor import Tensor, in_asked_order, wrap, wrap_array, wrap_in_order, wrap_like


def converted(value: Any, dtype: DType | None) -> Node:
    """Anything array-like as it is now, converted as assignment to an array of this dtype would convert it."""
    if dtype is None:
        return as_node(value)
    if type(value) in PYTHON_NUMBERS:
        try:
            return build.literal(value, dtype)
        except (TypeError, ValueError):
            with translated(f"converting {value} to {dtype}"):
                raise
    if type(value) is Tensor:
        return arithmetic.convert(value._read(), dtype)
    if starts_with_tensor(value):  # promoting the items first could round them
        return joining.stack([wrap(converted(item, dtype)) for item in value])._read()
    array = to_ndarray(value, dtype)
    dtypes.supported(array.dtype)
    return capture(array, dtype)


def stored(value: Any, dtype: DType) -> Node:
    """As `converted`, but a scalar that an integer dtype cannot hold is refused, as in NumPy.

    To check that, a scalar tensor is computed now.
    """
    if type(value) is Tensor and value._is_scalar and dtype.kind in "iu" and not np.can_cast(value.dtype, dtype):
        value = value if scope.recorder or are_traced([value]) else value._array()[()]
    if not isinstance(value, np.generic) or dtype.kind not in "iu" or value.dtype.kind not in "iuf":
        return converted(value, dtype)
    element = np.empty(1, dtype)
    with translated(f"storing {value} as {dtype}"):
        float_errors.at_callers_line(element.__setitem__, 0, value)
    return build.literal(element.item(), dtype)


_PLAIN = (Tensor, np.ndarray)


def asarray(
    obj: Any,
    /,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    symmetry: Any = None,
    sparsity: Any = None,
    tolerance: float | None = None,
) -> Tensor:
    """A tensor of anything array-like. A tensor is returned itself, and an ndarray is copied as it is now.

    With `copy=False`, the tensor shares the array's own memory, and each sees the other's writes.
    With a `symmetry`, which is checked, a `sparsity` or a SciPy sparse array, it is stored in tiles. `tolerance` is the
    most that mirrored elements may differ by. The default allows for rounding.
    """
    if order is not None and (letter := checked_order(order)) != "K":
        keywords = {"device": device, "copy": copy, "symmetry": symmetry, "sparsity": sparsity, "tolerance": tolerance}
        made = asarray(obj, dtype, **keywords)
        is_kept = made._base_node.kind is TILED or (letter == "A" and not copy)
        ordered = made if is_kept else in_asked_order(made, made, letter)
        if copy is False and ordered is not made:
            raise ArgumentError(f"putting this {type(obj).__name__} in order {letter!r} needs a copy")
        return ordered
    obj, copy = (obj, copy) if type(obj) in _PLAIN else with_cuda_imported(obj, copy)
    is_declared = symmetry is not None or sparsity is not None or tolerance is not None
    if is_declared or (type(obj) not in _PLAIN and is_scipy_sparse(obj)):
        if copy is False:
            raise ArgumentError("storing a tensor in tiles needs a copy")
        from tenfold._functions.shapes.structured import declared  # few programs get here

        return declared(obj, None if dtype is None else checked_dtype(dtype), symmetry, sparsity, tolerance, device)
    place = None if device is None and type(obj) is Tensor else wanted(device)
    target = None if dtype is None else checked_dtype(dtype)
    if type(obj) is Tensor:
        if type(obj._node) is WeakNode:
            obj = wrap(strong(obj._node))
        if place is not None and place is not obj._place and place is place.firm:
            if copy is False and place is not obj._place.firm:
                raise ArgumentError(f"moving a tensor from {obj.device} to {place.device} needs a copy")
            node = converted(obj, target) if target is not None and holds(obj._place, target) else obj._read()
            return wrap_array(cast(placed(node, place), node.dtype if target is None else target))
        if target is None or target is obj.dtype:
            return _copied(obj, "K") if copy else obj
        if copy is False:
            raise ArgumentError(f"converting {obj.dtype} to {target} needs a copy")
    elif place is not None and place.accelerator is not None:
        if copy is False:
            raise ArgumentError(f"putting this {type(obj).__name__} on {place.device} needs a copy")
        # The array is only borrowed, since the upload copies it.
        if type(obj) is np.ndarray and obj.ndim and place is place.firm and (target is None or target is obj.dtype):
            return wrap(placed(build.keeping_order(obj, build.borrow), place))
    elif copy is False:
        array = to_ndarray(obj)
        found = dtypes.supported(array.dtype)
        if not build.is_borrowable(array):
            raise ArgumentError("a tensor of a byte-swapped or unaligned array needs a copy")
        if (target is not None and target is not found) or (array is not obj and array.flags.owndata):
            raise ArgumentError(f"making a {target or found} tensor from this {type(obj).__name__} needs a copy")
        return shared(array, device)
    node = converted(obj, target)
    return wrap_like(node, obj) if type(obj) is Tensor else wrap_array(placed(node, device))


def _copied(x: Tensor, order: str) -> Tensor:
    return wrap_array(x._read()) if x._is_scalar else x.copy(order)


def array(
    obj: Any,
    /,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = None,
    ndmin: int = 0,
    device: Any = None,
) -> Tensor:
    """An independent tensor of anything array-like, with at least `ndmin` axes."""
    tensor = asarray(obj, dtype, order, device=device, copy=copy)
    return tensor if tensor.ndim >= ndmin else tensor[(None,) * (ndmin - tensor.ndim)]


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor of another library's array, which is copied or shared as by `asarray`."""
    kind, number = (0, 0) if type(x) is Tensor or not hasattr(x, "__dlpack_device__") else x.__dlpack_device__()
    if kind != DLPACK_KINDS["cuda"]:
        own = x if type(x) is Tensor else np.from_dlpack(x)
        return asarray(own, device=CPU if device is None and own is not x else device, copy=copy)
    place = resolve(f"cuda:{number}")
    from tenfold._backends.gpu.cuda import dlpack  # it needs the extra

    node = build.adopt_at(dlpack.borrow(place.accelerator, x), place)  # type: ignore[arg-type]
    if copy is not False and node.size:
        node = build.adopt_at(fresh_on_gpu(node), place)  # this ends the loan, and so waits for the copy
    return asarray(wrap_array(node), device=device, copy=copy and None)


@implements(np.copy)
def copy(x: Any, /, order: str | None = "K") -> Tensor:
    """An independent tensor. Copying a tensor costs nothing until one side is written."""
    return _copied(as_tensor(x), checked_order(order or "K"))


@implements(np.full)
def full(
    shape: Integers,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    symmetry: Any = None,
    sparsity: Any = None,
) -> Tensor:
    """A tensor filled with one value, or with an array that broadcasts to the shape.

    `symmetry` and `sparsity` are as for `asarray`. Blocks that sectors forbid stay zero.
    """
    if symmetry is not None or sparsity is not None:
        from tenfold._functions.shapes.structured import filled  # few programs get here

        value = converted(fill_value, None if dtype is None else checked_dtype(dtype))
        return wrap_array(placed(filled(checked_shape(shape), value, symmetry, sparsity), device))
    letter, node = checked_order(order, "CF"), _filled(shape, fill_value, dtype, device)
    return wrap_in_order(node, tuple(range(len(node.shape)))[::-1]) if letter == "F" else wrap_array(node)


def _filled(shape: Integers, fill_value: Any, dtype: Any, device: Any) -> Node:
    value = converted(fill_value, None if dtype is None else checked_dtype(dtype))
    node = placed(build.broadcast_to(value, checked_shape(shape)), device)
    node.strides = None
    return node


@implements(np.zeros, np.empty)
def zeros(
    shape: Integers,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    symmetry: Any = None,
    sparsity: Any = None,
) -> Tensor:
    """A tensor of zeros, by default float64."""
    return full(shape, 0, checked_dtype(dtype), order, device=device, symmetry=symmetry, sparsity=sparsity)


@implements(np.ones)
def ones(
    shape: Integers,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    symmetry: Any = None,
    sparsity: Any = None,
) -> Tensor:
    """A tensor of ones, by default float64."""
    return full(shape, 1, checked_dtype(dtype), order, device=device, symmetry=symmetry, sparsity=sparsity)


def empty(
    shape: Integers,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    symmetry: Any = None,
    sparsity: Any = None,
) -> Tensor:
    """A tensor whose elements are unspecified until they are written."""
    return zeros(shape, dtype, order, device=device, symmetry=symmetry, sparsity=sparsity)


@implements(np.full_like)
def full_like(
    x: Any,
    /,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Integers | None = None,
    device: Any = None,
    symmetry: Any = None,
    sparsity: Any = None,
) -> Tensor:
    """`full`, with the shape and dtype of `x` unless others are given."""
    model = x if type(x) is Tensor else to_ndarray(x)
    shape = model.shape if shape is None else shape
    dtype = dtypes.supported(model.dtype) if dtype is None else dtype
    letter = checked_order(order or "K")
    if symmetry is not None or sparsity is not None:
        return full(shape, fill_value, dtype, device=device, symmetry=symmetry, sparsity=sparsity)
    node = _filled(shape, fill_value, dtype, x._place if device is None and type(x) is Tensor else device)
    if len(node.shape) < 2 or (type(x) is Tensor and x._node is not None and letter != "F"):
        return wrap_array(node)
    strides = x._logical_layout.strides if type(x) is Tensor else tuple([n // model.itemsize for n in model.strides])
    found = order_of_copy(model.shape, strides, letter)
    if len(found) != len(node.shape):
        is_reversed = letter == "F" or (letter == "A" and found[:1] > found[-1:])
        found = tuple(range(len(node.shape)))[:: -1 if is_reversed else 1]
    return wrap_in_order(node, found)


@implements(np.zeros_like, np.empty_like)
def zeros_like(
    x: Any,
    /,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Integers | None = None,
    device: Any = None,
    symmetry: Any = None,
    sparsity: Any = None,
) -> Tensor:
    """`zeros`, with the shape, dtype and structure of `x` unless others are given."""
    is_alike = shape is None and device is None and symmetry is None and sparsity is None
    if is_alike and type(x) is Tensor and x._base_node.kind is TILED and (model := x._read()).kind is TILED:
        from tenfold._functions.shapes import structured

        return wrap(structured.zeros_like(model, checked_dtype(dtype, x.dtype)))
    return full_like(x, 0, dtype, order, shape=shape, device=device, symmetry=symmetry, sparsity=sparsity)


@implements(np.ones_like)
def ones_like(
    x: Any,
    /,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Integers | None = None,
    device: Any = None,
    symmetry: Any = None,
    sparsity: Any = None,
) -> Tensor:
    """`ones`, with the shape and dtype of `x` unless others are given."""
    return full_like(x, 1, dtype, order, shape=shape, device=device, symmetry=symmetry, sparsity=sparsity)


def empty_like(
    x: Any,
    /,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Integers | None = None,
    device: Any = None,
    symmetry: Any = None,
    sparsity: Any = None,
) -> Tensor:
    """`empty`, with the shape and dtype of `x` unless others are given."""
    return zeros_like(x, dtype, order, shape=shape, device=device, symmetry=symmetry, sparsity=sparsity)


def _on_host(value: Any) -> Any:
    return value._array()[()] if type(value) is Tensor else value


def _ramp(length: int, dtype: DType) -> Tensor:
    return wrap(cast(build.iota(length), dtype))


def _at(made: Tensor, device: Any) -> Tensor:
    node = placed(own := made._read(), device)
    return made if node is own else wrap(node)


def _range_length(start: Any, stop: Any, step: Any) -> int:
    if step == 0:
        raise ZeroStepError(f"arange from {start} to {stop}: the step is zero")
    with np.errstate(all="ignore"):
        span = stop - start
        ratio = span / step
    steps = min(ratio.real, ratio.imag) if np.iscomplexobj(ratio) else float(ratio)
    if not math.isfinite(steps):
        raise ShapeError(f"arange cannot compute the length from {start} to {stop} in steps of {step}")
    if ratio == 0 and span != 0:  # the quotient underflowed
        return int(math.copysign(1, steps) > 0)
    return max(math.ceil(steps), 0)


@implements(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Tensor:
    """Evenly spaced values from `start` up to but not including `stop`, or from 0 if only one end is given."""
    if start is None and stop is None:
        raise DTypeError("arange needs a stop")
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    start, stop, step = _on_host(start), _on_host(stop), 1 if step is None else _on_host(step)
    with translated("arange"):
        found = [dtypes.supported(np.asarray(number).dtype) for number in (start, stop, step)] if dtype is None else []
        target = checked_dtype(np.result_type(INT64, *found) if dtype is None else dtype)
        length = _range_length(start, stop, step)
        checked_size((length,), target)
        head = np.array([start, start + step][:length], target)
    if target is BOOL:
        with translated("arange"):
            return asarray(np.arange(start, stop, step, dtype=BOOL), device=device)
    if length < 2:
        return wrap(placed(build.broadcast_to(capture(head), (length,)), device))
    # NumPy stores the first two values, and then steps from the first by their difference.
    working = head.astype(FLOAT32) if dtypes.is_half(target) else head
    with np.errstate(all="ignore"):
        first, difference = working[0], np.diff(working)[0]
        repeated: Array = (np.arange(2, dtype=working.dtype) * difference + first).astype(target)
    result = _ramp(length, working.dtype)
    if first != 0 or difference != 1:
        result = result * difference + first
    result = arithmetic.astype(result, target, copy=False)
    if repeated.tobytes() != head.tobytes():
        result[:2] = head
    return _at(result, device)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` the spacing too."""
    count = integer(num, "num")
    if count < 0:
        raise ArgumentError(f"the number of samples must not be negative, but it is {count}")
    place = common_place([end for end in (start, stop) if type(end) is Tensor])
    device = place if device is None and place is place.firm else device
    ends = [end if type(end) in PYTHON_NUMBERS else to_ndarray(_on_host(end)) for end in (start, stop)]
    with translated("linspace"), np.errstate(all="ignore"):
        working = dtypes.supported(np.result_type(*ends, 1.0))
        first, last = np.asarray(ends[0], working), np.asarray(ends[1], working)
        span, intervals = last - first, count - 1 if endpoint else count
        step = span / intervals if intervals > 0 else math.nan
    ramp = views.reshape(_ramp(count, working), (count, *[1] * span.ndim))
    if intervals <= 0:
        result = ramp * span + first
    else:
        result = (ramp / intervals * span if np.any(step == 0) else ramp * step) + first
    if endpoint and count > 1:
        result = arithmetic.where(views.reshape(_ramp(count, INT64), ramp.shape) == count - 1, last, result)
    target = checked_dtype(dtype, working)
    result = arithmetic.astype(arithmetic.floor(result) if target.kind in "iu" else result, target, copy=False)
    result = _at(views.moveaxis(result, 0, axis) if axis else result, device)
    return (result, wrap(placed(as_node(step), device))) if retstep else result


def _diagonal_numbers(rows: int, columns: int) -> Tensor:
    """Which diagonal each element is on: 0 for the main one, and positive above it."""
    return _ramp(columns, INT64) - _ramp(rows, INT64)[:, None]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: Any = None,
    order: str = "C",
    *,
    M: int | None = None,
    device: Any = None,
    symmetry: Any = None,
    sparsity: Any = None,
) -> Tensor:
    """A matrix with ones on diagonal `k` and zeros elsewhere. `M` is NumPy's name for the number of columns."""
    checked_order(order, "CF")
    shape = checked_shape((n_rows, next(extent for extent in (n_cols, M, n_rows) if extent is not None)))
    if symmetry is not None or sparsity is not None:
        from tenfold._functions.shapes.structured import diagonal_ones  # few programs get here

        return wrap(placed(diagonal_ones(shape, integer(k, "k"), checked_dtype(dtype), symmetry, sparsity), device))
    return _at((_diagonal_numbers(*shape) == integer(k, "k")).astype(checked_dtype(dtype), order), device)


def identity(n: int, dtype: Any = None) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def _triangle(x: Any, k: int, keeps: arithmetic.BinaryFunction) -> Tensor:
    tensor = as_tensor(x)
    if not tensor.ndim:
        raise ShapeError("a 0-d tensor has no triangle")
    rows, columns = tensor.shape[-2:] if tensor.ndim > 1 else tensor.shape * 2
    return arithmetic.where(keeps(_diagonal_numbers(rows, columns), integer(k, "k")), tensor, False)


@implements(np.tril)
def tril(x: Any, /, k: int = 0) -> Tensor:
    """The matrices with zeros above diagonal `k`."""
    return _triangle(x, k, arithmetic.less_equal)


@implements(np.triu)
def triu(x: Any, /, k: int = 0) -> Tensor:
    """The matrices with zeros below diagonal `k`."""
    return _triangle(x, k, arithmetic.greater_equal)


@implements(np.meshgrid)
def meshgrid(*arrays: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Coordinate grids from coordinate vectors."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f'indexing must be "xy" or "ij", not {indexing!r}')
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shapes = [[-1 if axis == own else 1 for axis in range(len(axes))] for own in axes]
    grids = tuple(map(views.reshape, arrays, shapes))
    grids = grids if sparse else views.broadcast_arrays(*grids)
    return tuple([grid.copy() for grid in grids]) if copy else grids

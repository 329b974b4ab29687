"""Reductions, with NumPy's rules for the dtype that each accumulates in."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType
from tenfold._base.errors import ArgumentError, DTypeError
from tenfold._base.options import setting
from tenfold._functions.maths import arithmetic
from tenfold._functions.reductions.strategies import resolve
from tenfold._functions.registry import implements
from tenfold._functions.shapes import creation
from tenfold._graph import build, helpers
from tenfold._graph.elementwise import WHERE, apply, cast
from tenfold._graph.kinds import LITERAL
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS
from tenfold._graph.places import holds
from tenfold._graph.reductions import combine, reduce
from tenfold._tensor.arguments import Integers, checked_axes, checked_dtype, integer
from tenfold._tensor.operands import as_node
from tenfold._tensor.tensor import Tensor, wrap

_ACCUMULATORS = {"b": INT64, "i": INT64, "u": UINT64}
_NEGATIVE_ZEROS = {"f": -0.0, "c": complex(-0.0, -0.0)}


def _axes(node: Node, axis: Integers | None) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(len(node.shape)))
    if not node.shape and axis in (0, -1):  # NumPy lets a scalar pass for a vector here
        return ()
    return tuple(sorted(checked_axes(axis, len(node.shape))))


def _reduced_where(name: str, node: Node, axis: Integers | None, keepdims: bool, initial: Any, where: Any) -> Tensor:
    """A reduction with NumPy's `initial` and `where` arguments."""
    if initial is None and where is True:
        return wrap(_reduced(name, node, axis, keepdims))
    has_identity = name in ("sum", "prod")
    if initial is None and not has_identity:
        raise ArgumentError(f"{name} has no identity, so to use a where mask one has to specify 'initial'")
    if np.ndim(initial):
        raise ArgumentError(f"initial must be one number, not an array of shape {np.shape(initial)}")
    start = creation.stored(int(name == "prod") if initial is None else initial, node.dtype)
    keeps_sign = name == "sum" and dtypes.kind(node.dtype) in "fc" and _may_have_negative_zero(start)
    identity = (_NEGATIVE_ZEROS[dtypes.kind(node.dtype)] if keeps_sign else 0) if name == "sum" else 1
    neutral = creation.converted(identity, node.dtype) if has_identity else start
    node = apply(WHERE, (_mask(where, node), node, neutral))
    if not _count(node, axis):
        return wrap(build.beside(build.broadcast_to(start, _reduced("sum", node, axis, keepdims).shape), (node,)))
    total = _signed_sum(node, axis, keepdims) if keeps_sign else _reduced(name, node, axis, keepdims)
    return wrap(combine(name, start, total))


def _may_have_negative_zero(start: Node) -> bool:
    if start.kind is not LITERAL:
        return True
    number = complex(start.data)  # type: ignore[arg-type]
    return builtins.any([part == 0 and math.copysign(1, part) < 0 for part in (number.real, number.imag)])


def _signed_sum(node: Node, axis: Integers | None, keepdims: bool) -> Node:
    """A sum that starts from -0. An ordinary reduction starts from +0, so it would sum negative zeros to +0."""
    if node.dtype.kind == "c":
        parts = [_signed_sum(apply(OPERATIONS[part], (node,)), axis, keepdims) for part in ("real", "imag")]
        return helpers.record_map(helpers.FROM_PARTS, node.dtype, *parts)
    total = wrap(_reduced("sum", node, axis, keepdims))
    are_negative = all(arithmetic.signbit(wrap(node)), axis, keepdims=keepdims)
    return arithmetic.where(are_negative, -abs(total), total)._read()


def _mask(where: Any, node: Node) -> Node:
    if (mask := creation.converted(where, None if hasattr(where, "dtype") else BOOL)).dtype is not BOOL:
        raise DTypeError(f"where must be bool, not {mask.dtype}")
    return build.broadcast_to(mask, node.shape)


def _reduced(name: str, node: Node, axis: Integers | None, keepdims: bool) -> Node:
    axes, strategy = _axes(node, axis), setting("reduction")
    return reduce(name, node, axes, bool(keepdims), strategy and resolve(strategy, name, node, axes))


def accumulated(x: Any, dtype: Any) -> Node:
    """The operand, converted to the dtype that NumPy would accumulate it in."""
    node = as_node(x)
    if dtype is None and node.dtype.kind not in _ACCUMULATORS:
        return node
    return arithmetic.convert(node, checked_dtype(dtype, _ACCUMULATORS.get(node.dtype.kind, node.dtype)))


def _inexact(node: Node, dtype: Any) -> DType:
    return checked_dtype(dtype, FLOAT64 if node.dtype.kind in "biu" else node.dtype)


def _count(node: Node, axis: Integers | None) -> int:
    return math.prod([node.shape[each] for each in _axes(node, axis)])


def sum(
    x: Any,
    /,
    axis: Integers | None = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    """The sum over axes. Bool and small integers are added in 64 bits."""
    return _reduced_where("sum", accumulated(x, dtype), axis, keepdims, initial, where)


def prod(
    x: Any,
    /,
    axis: Integers | None = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tensor:
    """The product over axes. Bool and small integers are multiplied in 64 bits."""
    return _reduced_where("prod", accumulated(x, dtype), axis, keepdims, initial, where)


def _for_numpy(original: Any, ours: Callable[..., Tensor]) -> None:
    @implements(original)
    def total(
        x: Any,
        /,
        axis: Integers | None = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = ...,
        where: Any = True,
    ) -> Any:
        if initial is None:  # to NumPy this means starting from the first element, which there must then be
            return NotImplemented
        return ours(x, axis, dtype, keepdims=keepdims, initial=None if initial is ... else initial, where=where)


_for_numpy(np.sum, sum)
_for_numpy(np.prod, prod)


def as_divisor(count: Tensor, total: Tensor) -> Tensor:
    """The count, as float32 if the total's device lacks float64, to which an int64 would promote the quotient."""
    return count if holds(total._place, FLOAT64) else count.astype(FLOAT32)


def _mean(node: Node, axis: Integers | None, dtype: DType, keepdims: bool) -> Node:
    if dtype.kind in "biu":
        return cast(
            (wrap(_reduced("sum", arithmetic.convert(node, dtype), axis, keepdims)) / _count(node, axis))._read(), dtype
        )
    return _reduced("mean", arithmetic.convert(node, dtype), axis, keepdims)


@implements(np.mean)
def mean(
    x: Any, /, axis: Integers | None = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Tensor:
    """The mean over axes, in float64 for integers."""
    x = as_node(x)
    if where is not True:
        target = _inexact(x, dtype)
        total = sum(wrap(x), axis, FLOAT32 if dtypes.is_half(target) else target, keepdims=keepdims, where=where)
        return (total / as_divisor(sum(wrap(_mask(where, x)), axis, keepdims=keepdims), total)).astype(target)
    x = _mean(x, axis, _inexact(x, dtype), keepdims)
    return wrap(x)


def _spread(
    x: Any, axis: Integers | None, dtype: Any, ddof: float, correction: float | None, keepdims: bool, root: bool
) -> Tensor:
    """The variance, or its root. It takes two passes, since `mean(x**2) - mean(x)**2` cancels badly."""
    if correction is not None and ddof != 0:
        raise ArgumentError(f"give ddof or correction, not both: they are {ddof} and {correction}")
    values = wrap(as_node(x))
    target = _inexact(values._read(), dtype)
    working = FLOAT32 if dtypes.is_half(target) else target
    values = values - wrap(_mean(values._read(), axis, working, True))
    values = values.real * values.real + values.imag * values.imag if values.dtype.kind == "c" else values * values
    if dtype is None:
        working, target = dtypes.real_dtype(working), dtypes.real_dtype(target)
    freedom = builtins.max(_count(values._read(), axis) - float(ddof if correction is None else correction), 0.0)
    values = sum(values, axis, working, keepdims=keepdims) / freedom
    if root and values.shape and target.kind in "biu":
        raise DTypeError(f"std along an axis needs a floating dtype for its square roots, not {target}")
    return arithmetic.astype(arithmetic.sqrt(values) if root else values, target, copy=False)


@implements(np.var)
def var(
    x: Any,
    /,
    axis: Integers | None = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Tensor:
    """The variance over axes. The divisor is the count less `correction`, which NumPy also calls `ddof`."""
    return _spread(x, axis, dtype, ddof, correction, keepdims, root=False)


@implements(np.std)
def std(
    x: Any,
    /,
    axis: Integers | None = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _spread(x, axis, dtype, ddof, correction, keepdims, root=True)


@implements(np.max, np.amax)
def max(
    x: Any, /, axis: Integers | None = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """The largest element over axes, or NaN if there is one."""
    return _reduced_where("max", as_node(x), axis, keepdims, initial, where)


@implements(np.min, np.amin)
def min(
    x: Any, /, axis: Integers | None = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    """The smallest element over axes, or NaN if there is one."""
    return _reduced_where("min", as_node(x), axis, keepdims, initial, where)


amax = max
amin = min


def max_abs(x: Any, /, axis: Integers | None = None, keepdims: bool = False) -> Tensor:
    """The largest magnitude over axes: `max(abs(x))`."""
    return max(arithmetic.abs(x), axis, keepdims=keepdims)


@implements(np.ptp)
def ptp(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The largest element less the smallest, over axes."""
    values = wrap(as_node(x))
    return max(values, axis, keepdims=keepdims) - min(values, axis, keepdims=keepdims)


@implements(np.argmax)
def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest element or first NaN, along an axis or in row-major order."""
    return wrap(_reduced("argmax", as_node(x), None if axis is None else integer(axis, "axis"), keepdims))


@implements(np.argmin)
def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element or first NaN, along an axis or in row-major order."""
    return wrap(_reduced("argmin", as_node(x), None if axis is None else integer(axis, "axis"), keepdims))


@implements(np.any)
def any(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """Whether some element is nonzero, over axes."""
    return _reduced_where("sum", cast(as_node(x), BOOL), axis, keepdims, None, where)


@implements(np.all)
def all(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    """Whether every element is nonzero, over axes."""
    return _reduced_where("prod", cast(as_node(x), BOOL), axis, keepdims, None, where)


@implements(np.count_nonzero)
def count_nonzero(x: Any, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The number of nonzero elements, over axes."""
    return wrap(_reduced("sum", cast(cast(as_node(x), BOOL), INT64), axis, keepdims))

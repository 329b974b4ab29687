"""Ufuncs, and the operators of arrays. Exact operations fuse. The others run NumPy's own inner loops, for its bits."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy._core import umath

from tenfold._compiler.emit.core import arithmetic, storage
from tenfold._compiler.emit.core.arithmetic import Lanes
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import ArrayValue, Lazy, Number, Operand, Unsupported, Value, items_of, literal
from tenfold._compiler.emit.operators import scalars
from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.kinds import Dtype
from tenfold._compiler.native import elementwise, layout, linking

# The exponents for which NumPy's `**` calls another ufunc.
_SHORT_POWERS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}
_BUFFERED = "an operand is reversed or broadcast, and NumPy may buffer it"
_SPECIAL_OUTPUT = "the output is reversed, has one element, or lies among the operands"


def operand(value: Value) -> Operand:
    if not isinstance(value, Number | ArrayValue | Lazy):
        raise Unsupported
    return value


def array(e: Emitter, value: Value) -> ArrayValue:
    if not isinstance(value, ArrayValue | Lazy):
        raise Unsupported
    return storage.force(e, value)


def lazy(e: Emitter, operation: str, operands: list[Operand], dtype: Dtype) -> Lazy:
    """A lazy operation. Its operands are computed first if one kernel would otherwise have too many leaves."""
    if sum(map(storage.count_leaves, operands)) > storage.MOST_LEAVES:
        operands = [each if isinstance(each, Number) else storage.force(e, each) for each in operands]
    e.gain(14)
    return Lazy(operation, operands, dtype, max([each.ndim for each in operands]), e.frame.node)


def cast(e: Emitter, value: Operand, dtype: Dtype) -> Operand:
    if isinstance(value, Number):
        return scalars.convert(e, value, dtype.type)
    if value.dtype == dtype:
        return value
    if not arithmetic.can_cast(value.dtype, dtype):
        raise Unsupported
    return lazy(e, "cast", [value], dtype)


def promotion_key(value: Operand) -> Any:
    """A value's dtype, or its class if it is a Python number, which takes the dtype of the other operands."""
    return value.cls if isinstance(value, Number) and value.cls in (int, float, complex) else value.dtype


@functools.cache
def _resolve(ufunc: np.ufunc, keys: tuple[Any, ...]) -> tuple[Dtype, ...] | None:
    try:
        dtypes = ufunc.resolve_dtypes((*keys, None))
    except TypeError:
        return None
    return dtypes if all(map(kinds.is_native, dtypes)) else None


def apply(e: Emitter, ufunc: Any, *values: Value) -> Operand:
    """Apply a ufunc. An exact operation on arrays is lazy, and any other is computed now."""
    operands = [operand(each) for each in values]
    if len(operands) != ufunc.nin or ufunc.nout != 1 or ufunc.signature or ufunc.nargs > 4:
        raise Unsupported
    if (dtypes := _resolve(ufunc, tuple(map(promotion_key, operands)))) is None:
        raise Unsupported
    name, inputs, result = ufunc.__name__, dtypes[:-1], dtypes[-1]
    is_numpys = getattr(umath, name, None) is ufunc
    if name.startswith("logical") and any([each.dtype != dtype for each, dtype in zip(operands, inputs, strict=True)]):
        inputs = (result,) * len(inputs)
    given, operands = operands, [cast(e, each, dtype) for each, dtype in zip(operands, inputs, strict=True)]
    numbers = [each for each in operands if isinstance(each, Number)]
    is_scalar = len(numbers) == len(operands)
    if is_numpys and len(set(inputs)) == 1 and arithmetic.has(name, inputs[0]):
        if not is_scalar:
            return lazy(e, name, operands, result)
        e.gain(12)
        number = scalars.real_operation(e, name, result.type, *numbers)
        if result.kind == "c":
            scalars.require_finite(e, number)
        return number
    # Other packages' ufuncs may raise warnings of their own.
    if not is_numpys or (loop := linking.inner_loop(ufunc, inputs)) is None:
        raise Unsupported
    if ufunc is np.power and result.kind == "i":  # the loop itself would raise
        if not isinstance(exponent := operands[1], Number):
            raise Unsupported
        e.check(Lanes(e.f).compare("ge", result, exponent.x, "0"), "a negative power of an integer")
    e.gain(12)
    e.check_risks()
    if is_scalar:
        return _on_numbers(e, loop, numbers)
    arrays = [storage.on_stack(e, each) if isinstance(each, Number) else storage.force(e, each) for each in operands]
    kernel = storage.function_address(e, "numpy_rows"), storage.loop_address(e, loop)
    computed = storage.evaluate(e, arrays, result, max([each.ndim for each in arrays]), kernel, elementwise.MAY_FAIL)
    size = e.f.product(computed.shape)
    e.spend(e.f.mul(size, 10))
    # These loops take other paths for negative and zero strides, which NumPy may or may not have buffered away.
    # It keeps a vector's stride even if there is only one element, and `evaluate` does not.
    if inputs[0].kind in "fc":
        are_forward = e.f.all(*[e.f.test("sge", stride, 0) for each in arrays for stride in each.strides])
        e.check(are_forward if computed.ndim > 1 else e.f.any(are_forward, e.f.test("ne", size, 1)), _BUFFERED)
        # To broadcast or convert, NumPy uses its general iterator, which gives a single element no strides at all.
        are_changed = [x.ndim and (x.ndim, x.dtype) != (computed.ndim, t) for x, t in zip(given, inputs, strict=True)]
        if computed.ndim > 1 and any(are_changed):
            e.check(e.f.test("ne", size, 1), _BUFFERED)
    if ufunc is np.power and result.kind == "f" and arrays[1].ndim:
        are_nonzero = [e.f.test("ne", stride, 0) for stride in arrays[1].strides]
        e.check(
            e.f.all(e.f.test("eq", e.f.product(arrays[1].shape), size), e.f.test("ne", size, 1), *are_nonzero),
            _BUFFERED,
        )
    is_left_reused = isinstance(values[0], Lazy) and values[0].dtype == result
    # To reuse a temporary on the right, NumPy swaps the operands, which can change the bits of a complex product.
    if ufunc is np.multiply and _is_temporary(values[1]) and not is_left_reused:
        e.check(e.f.test("slt", size, layout.REUSED_BYTES // result.itemsize), "NumPy reuses a large temporary")
    return computed


def _is_temporary(value: Value) -> bool:
    return isinstance(value, Lazy) or (isinstance(value, ArrayValue) and value.is_whole and not value.is_named)


def _on_numbers(e: Emitter, loop: linking.InnerLoop, numbers: list[Number]) -> Number:
    """Run one of NumPy's inner loops on single numbers."""
    f, dtype, out, record = e.f, loop.dtypes[-1], e.f.stack(2), storage.loop_address(e, loop)
    addresses = storage.words(e, [*[storage.on_stack(e, each).data for each in numbers], out])
    # NumPy has a short cut for a single number, with no strides at all. A complex square then rounds differently.
    strides = [*[0] * len(numbers), dtype.itemsize * (len(numbers) > 1)]
    tables = addresses, storage.words(e, [1]), storage.words(e, strides)

    def result() -> Number:
        return Number(dtype.type, storage.load_number(f, out, 0, dtype))

    # Reading the flags takes as long as most functions do. A real function of one operand sets them only if a value is
    # not finite, so it runs unchecked first, and again with the check only in that case.
    is_suspect = "true"
    if dtype.kind == "f" and len(numbers) == 1 and numbers[0].dtype == dtype:
        f.call_address(f.load(record), f.load(record, 8), *tables, f.load(record, 16))
        is_suspect = f.negate(f.all(e.is_finite(result()), e.is_finite(numbers[0])))
    with f.when(is_suspect, is_rare=is_suspect != "true"):
        e.check(f.test("ne", e.call("call_loop", e.run, record, len(numbers) + 1, *tables, 0, 0), 0), "")
    e.spend(30)
    return result()


def operate(e: Emitter, name: str, *values: Value) -> Operand:
    """Apply an operator, given by its ufunc's name, where at least one operand is an array."""
    base, exponent = operand(values[0]), values[-1]
    if name == "power" and not isinstance(base, Number) and isinstance(exponent, Number):
        for (cls, value), ufunc in _SHORT_POWERS.items():
            if exponent.cls is not cls or (ufunc is not np.square and base.dtype.kind not in "fc"):
                continue
            if exponent.literal == value:
                return apply(e, ufunc, base)
            if exponent.literal is None and (base.dtype.kind in "cb" or ufunc is np.sqrt):
                differs = scalars.operate(e, "not_equal", exponent, literal(value))  # type: ignore[arg-type]
                e.check(differs.x, "NumPy has a short cut for this power")
    return apply(e, getattr(np, name), *values)


def _is_same(e: Emitter, a: ArrayValue, b: ArrayValue) -> str:
    pairs = zip(a.parts[2:], b.parts[2:], strict=False)
    return e.f.all(*[e.f.test("eq", *pair) for pair in pairs]) if a.kind == b.kind else "false"


def store_result(e: Emitter, target: ArrayValue, result: Operand, operands: Sequence[Value]) -> None:
    """Store a ufunc's result in `target`, by the rules of its `out` argument."""
    if isinstance(result, ArrayValue) and result.dtype.kind in "fc":
        # NumPy's inexact loops round differently where they cannot use vectors, which depends on their output too.
        is_long = e.f.test("ne", e.f.product(target.shape), 1)
        e.check(e.f.all(is_long, *[e.f.test("sgt", stride, 0) for stride in target.strides]), _SPECIAL_OUTPUT)
        for each in operands:
            if isinstance(each, ArrayValue) and not each.is_fresh:
                e.check(e.f.any(_is_same(e, each, target), storage.are_apart(e, each, target)), _SPECIAL_OUTPUT)
    if result.ndim > target.ndim or not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise Unsupported
    if isinstance(result, Number) and result.dtype != target.dtype:
        raise Unsupported
    storage.store(e, target, cast(e, result, target.dtype))


def fill(e: Emitter, target: ArrayValue, value: Value) -> None:
    """`target[...] = value`"""
    if (items := items_of(value)) is not None and target.ndim == 1:
        numbers = [cast(e, each, target.dtype) if isinstance(each, Number) else operand(value) for each in items]
        value = vector(e, numbers, target.dtype)
    source = operand(value)
    if source.ndim > target.ndim:
        raise Unsupported
    storage.store(e, target, cast(e, source, target.dtype))


def vector(e: Emitter, numbers: list[Any], dtype: Dtype, shape: list[str] | None = None) -> ArrayValue:
    """A new array of these numbers, which already have its dtype. It is a vector unless a `shape` is given."""
    result = storage.allocate(e, dtype, shape or [str(len(numbers))])
    for position, number in enumerate(numbers):
        storage.store_number(e.f, result.data, position * dtype.itemsize, dtype, number.halves)
    return result

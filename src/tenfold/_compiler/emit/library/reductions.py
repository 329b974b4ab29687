"""Reductions. NumPy's own loops do the work, in NumPy's order, so sums have its bits."""

from __future__ import annotations

import functools

import numpy as np

from tenfold._compiler.emit.core import arithmetic, kernels, storage
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    NONE,
    ArrayValue,
    Constant,
    Lazy,
    Number,
    Unsupported,
    Value,
    integer,
    is_none,
    known,
    literal,
    register_type,
)
from tenfold._compiler.emit.library import constructors
from tenfold._compiler.emit.operators import indexing, scalars, table, ufuncs
from tenfold._compiler.frontend import kinds
from tenfold._compiler.frontend.kinds import Dtype
from tenfold._compiler.native import elementwise, layout, linking

FALSE = literal(False)
_DOUBLE_MODES: dict[np.ufunc, int] = {
    np.add: elementwise.ADDS_DOUBLES,
    np.maximum: elementwise.PICKS_DOUBLE,
    np.minimum: elementwise.PICKS_DOUBLE,
}
_IDENTITIES = {np.add: 0, np.multiply: 1, np.logical_or: 0, np.logical_and: 1}


@functools.cache
def _accumulator(ufunc: np.ufunc, dtype: Dtype) -> Dtype:
    """The dtype in which NumPy reduces an array of this dtype."""
    return kinds.NUMBERS[type(ufunc.reduce(np.ones(1, dtype)))]


def reduce(e: Emitter, ufunc: np.ufunc, a: Value, axis: Value, keepdims: Value, dtype: Dtype | None = None) -> Value:
    value = constructors.as_array(e, a)
    axes, keeps = constructors.axes_of(axis, value.ndim), known(keepdims)
    dtype = dtype or _accumulator(ufunc, value.dtype)
    if not axes or type(keeps) is not bool or (loop := linking.inner_loop(ufunc, (dtype, dtype))) is None:
        raise Unsupported
    is_ordered = dtype.kind in "fc"
    converted = ufuncs.cast(e, value, dtype)
    assert isinstance(converted, ArrayValue | Lazy)
    is_free = not is_ordered and len(axes) >= value.ndim - 1 and not keeps
    source = storage.whole(e, storage.force(e, converted, elementwise.ANY_ORDER * is_free))
    size = e.f.product(source.shape)
    if is_ordered and dtype != value.dtype:  # NumPy converts, and sums, a buffer at a time
        e.check(e.f.test("sle", size, layout.BUFFER_SIZE), "NumPy sums a large array of integers in pieces")
    identity = "0"
    if ufunc in _IDENTITIES:
        number = literal(dtype.type(_IDENTITIES[ufunc]))
        assert isinstance(number, Number)
        identity = storage.on_stack(e, number).data
    e.check_risks()
    mask = sum([1 << each for each in axes])
    dropped, address = 0 if keeps else mask, storage.loop_address(e, loop)
    mode = elementwise.IS_ORDERED * is_ordered | _DOUBLE_MODES.get(ufunc, 0) * (dtype == scalars.FLOAT64)
    has_columns = e.knowledge.is_thorough and source.ndim - 1 not in axes and dtype.char in "fd"
    has_columns &= arithmetic.has(ufunc.__name__, dtype)
    columns = storage.kernel_address(e, kernels.write_column_kernel, ufunc.__name__, dtype) if has_columns else 0
    header = e.make("reduce", source.header, mask, dropped, address, identity, mode, columns)
    e.spend(size)
    e.gain(50)
    result = e.array_in(header, dtype, source.ndim - dropped.bit_count(), is_fresh=True)
    return result if result.ndim else indexing.element(e, result)


def _reduction(ufunc: np.ufunc, e: Emitter, a: Value, /, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:
    if isinstance(a, Number) and is_none(axis) and keepdims is FALSE:
        a = ufuncs.vector(e, [a], a.dtype)
    return reduce(e, ufunc, a, axis, keepdims)


_REDUCTIONS: list[tuple[np.ufunc, str]] = [
    *((np.add, "sum"), (np.multiply, "prod"), (np.maximum, "max amax"), (np.minimum, "min amin")),
    *((np.logical_or, "any"), (np.logical_and, "all")),
]
for _ufunc, _names in _REDUCTIONS:
    _functions = [getattr(np, name) for name in _names.split()]
    table.function(*_functions, method=_names.split()[0])(functools.partial(_reduction, _ufunc))


@table.function(np.mean, method="mean")
def _mean(e: Emitter, a: Value, /, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:
    source = ufuncs.array(e, constructors.as_array(e, a))
    if source.dtype.char == "e":  # NumPy sums it in single precision
        raise Unsupported
    count = e.f.product([source.shape[each] for each in constructors.axes_of(axis, source.ndim)])
    e.check(e.f.test("ne", count, 0), "the mean of an empty array", is_demotable=False)
    dtype = source.dtype if source.dtype.kind in "fc" else scalars.FLOAT64
    total = ufuncs.operand(reduce(e, np.add, source, axis, keepdims, dtype))
    # The count is a NumPy integer, so single precision divides in double.
    if isinstance(total, Number):
        return scalars.convert(e, scalars.operate(e, "divide", total, Number(np.int64, [count])), dtype.type)
    return ufuncs.cast(e, ufuncs.apply(e, np.divide, total, Number(np.int64, [count])), dtype)


@table.function(np.var, method="var")
def _variance(e: Emitter, a: Value, /, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:
    source = ufuncs.array(e, a)
    if source.dtype.kind != "f":
        raise Unsupported
    deviations = ufuncs.apply(e, np.subtract, source, _mean(e, source, axis, keepdims=literal(True)))
    return _mean(e, ufuncs.apply(e, np.square, ufuncs.array(e, deviations)), axis, keepdims=keepdims)


@table.function(np.std, method="std")
def _deviation(e: Emitter, a: Value, /, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:
    return ufuncs.apply(e, np.sqrt, _variance(e, a, axis, keepdims=keepdims))


def _arg_extreme_along(e: Emitter, name: str, array: ArrayValue, axis: int) -> Value:
    """`argmax` or `argmin` along one axis of an array that has several."""
    f, order = e.f, [*[each for each in range(array.ndim) if each != axis], axis]
    moved = array.view([array.shape[at] for at in order], [array.strides[at] for at in order])
    rows, extent = storage.copy(e, moved, elementwise.C_ORDER), array.shape[axis]
    e.check(f.test("ne", extent, 0), "the array is empty", is_demotable=False)
    result = storage.allocate(e, scalars.INT64, moved.shape[:-1])
    function = e.draft.module.address(linking.dtype_function(array.dtype, name))
    with f.count(0, f.product(result.shape)) as at:
        row = f.add(rows.data, f.mul(at, f.mul(extent, array.dtype.itemsize)))
        f.call_address(function, row, extent, f.add(result.data, f.mul(at, 8)), 0)
    return result


def _arg_extreme(name: str, e: Emitter, a: Value, /, axis: Value = NONE) -> Value:
    """`argmax` or `argmin`, as `name` says."""
    value = constructors.as_array(e, a)
    if not is_none(axis) and value.ndim > 1:
        return _arg_extreme_along(e, name, storage.force(e, value), constructors.axis_of(axis, value.ndim))
    if not is_none(axis):
        constructors.axis_of(axis, 1)
    is_packed = isinstance(value, Lazy) and value.ndim == 1
    source = storage.force(e, value) if is_packed else storage.copy(e, storage.force(e, value), elementwise.C_ORDER)
    size, found = e.f.product(source.shape), e.f.stack(1)
    e.check(e.f.test("ne", size, 0), "the array is empty", is_demotable=False)
    e.f.call_address(e.draft.module.address(linking.dtype_function(source.dtype, name)), source.data, size, found, 0)
    e.spend(size)
    return Number(np.int64, [e.f.load(found)])


for _name in ("argmax", "argmin"):
    table.function(getattr(np, _name), method=_name)(functools.partial(_arg_extreme, _name))


def _accumulate(ufunc: np.ufunc, e: Emitter, a: Value, /, axis: Value = NONE) -> Value:
    value = constructors.as_array(e, a)
    dtype = _accumulator(ufunc, value.dtype)
    if dtype.kind == "c" or dtype.char == "e" or (loop := linking.inner_loop(ufunc, (dtype, dtype))) is None:
        raise Unsupported
    source = storage.force(e, value)
    if is_none(axis):
        source, at = indexing.flattened(e, source), 0
    else:
        at = constructors.axis_of(axis, source.ndim)
        if source.ndim > 1:
            e.check(storage.is_contiguous(e, source.dtype, source.shape, source.strides), "it is not in C order")
    result = storage.copy(e, ufuncs.array(e, ufuncs.cast(e, source, dtype)), elementwise.C_ORDER)
    e.check_risks()
    e.make("accumulate", result.header, at, storage.loop_address(e, loop))
    e.gain(10)
    return result


table.function(np.cumsum, method="cumsum")(functools.partial(_accumulate, np.add))
table.function(np.cumprod, method="cumprod")(functools.partial(_accumulate, np.multiply))


@table.function(np.count_nonzero)
def _count(e: Emitter, a: Value, /) -> Value:
    flags = ufuncs.cast(e, ufuncs.array(e, a), np.dtype(bool))
    total = reduce(e, np.add, flags, NONE, FALSE)
    return Number(type(np.count_nonzero(np.ones(1))), total.parts)


@table.method("ufunc", "reduce")
def _ufunc_reduction(e: Emitter, ufunc: Constant, a: Value, /, axis: Value = constructors.ZERO) -> Value:
    if not any([ufunc.value is each for each, _ in _REDUCTIONS]):
        raise Unsupported
    return reduce(e, ufunc.value, a, axis, FALSE)


@table.function(sum)
def _builtin_sum(e: Emitter, a: Value, /) -> Value:
    """The builtin `sum` of a vector, which adds the elements one by one, starting from the integer 0."""
    source = ufuncs.array(e, a)
    if source.ndim > 1:
        raise Unsupported
    f, zero = e.f, integer("0")
    e.check(f.test("ne", source.shape[0], 0), "the array is empty")
    total = scalars.operate(e, "add", zero, indexing.element(e, source))
    e.check_risks()
    kind = register_type(total.dtype)
    registers = [f.variable(kind) for _ in total.halves]

    def keep(number: Number) -> None:
        for register, half in zip(registers, number.halves, strict=True):
            f.set(register, half, kind)

    def so_far() -> Number:
        return Number(total.cls, [f.get(register, kind) for register in registers])

    keep(total)
    with f.count(1, source.shape[0]) as at:
        item = indexing.element_at(e, source, at)
        keep(scalars.operate(e, "add", so_far(), item))
        e.check_risks()
    e.spend(source.shape[0])
    return so_far()

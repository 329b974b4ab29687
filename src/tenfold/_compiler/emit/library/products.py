"""Products and linear algebra, through the routines that NumPy itself calls."""

from __future__ import annotations

import functools

import numpy as np

from tenfold._compiler.emit.core import storage
from tenfold._compiler.emit.core.arithmetic import Lanes
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    NONE,
    ArrayValue,
    Constant,
    Lazy,
    Number,
    Unsupported,
    Value,
    is_none,
    known,
    literal,
    register_type,
)
from tenfold._compiler.emit.library import constructors, reductions
from tenfold._compiler.emit.library.reductions import FALSE
from tenfold._compiler.emit.operators import indexing, scalars, table, ufuncs
from tenfold._compiler.frontend import kinds
from tenfold._compiler.native import elementwise, ir, linking
from tenfold._compiler.native.layout import FLOATING_POINT_ERROR

MISMATCH = "the shapes do not match"
_LAYOUT = "an operand of `dot` has a shape or a layout that NumPy treats specially"


def _operands(e: Emitter, a: Value, b: Value, is_dot: bool = False) -> tuple[ArrayValue, ArrayValue]:
    """The operands of a product, as vectors or matrices of one dtype whose inner extents match."""
    left, right = (ufuncs.array(e, constructors.as_array(e, each)) for each in (a, b))
    if max(left.ndim, right.ndim) > 2:
        raise Unsupported
    e.check(e.f.test("eq", left.shape[-1], right.shape[0]), MISMATCH, is_demotable=False)
    dtype = kinds.NUMBERS[np.promote_types(left.dtype, right.dtype).type]
    for each in (left, right):
        if each.dtype != dtype and each.ndim > 1:  # the order of NumPy's copy decides how BLAS is called
            orders = [storage.is_contiguous(e, each.dtype, each.shape[::by], each.strides[::by]) for by in (1, -1)]
            is_wide = e.f.all(*[e.f.test("sgt", extent, 1) for extent in each.shape])
            e.check(e.f.any(orders[0], e.f.all(orders[1], is_wide) if is_dot else "false"), _LAYOUT)
    return ufuncs.array(e, ufuncs.cast(e, left, dtype)), ufuncs.array(e, ufuncs.cast(e, right, dtype))


def _inner(e: Emitter, left: ArrayValue, right: ArrayValue) -> Number:
    """The inner product of two vectors, by their dtype's own `dot`.

    The floating-point flags are read only if the result is not finite, by computing it again.
    """
    f, dtype, out = e.f, left.dtype, e.f.stack(2)
    function = e.draft.module.address(linking.dtype_function(dtype, "dot"))

    def compute() -> None:
        f.call_address(function, left.data, left.strides[0], right.data, right.strides[0], out, left.shape[0], 0)

    compute()
    result = Number(dtype.type, storage.load_number(f, out, 0, dtype))
    if dtype.kind in "fc":
        with f.when(f.negate(e.is_finite(result)), is_rare=True):
            e.call("has_errors", e.run)  # which clears the flags
            compute()
            e.check(f.test("eq", e.call("has_errors", e.run), 0), FLOATING_POINT_ERROR, is_demotable=False)
    e.spend(20)
    e.spend(left.shape[0])
    e.gain(10)
    return result


def _multiply(e: Emitter, left: ArrayValue, right: ArrayValue, is_dot: bool = False) -> Value:
    """The product of two vectors or matrices, as `matmul` or `dot` computes it."""
    f, dtype = e.f, left.dtype
    if left.ndim == right.ndim == 1:
        return _inner(e, left, right)
    if (loop := linking.inner_loop(np.matmul, (dtype, dtype))) is None:
        raise Unsupported
    outer = ("0", "0")  # a kernel for when the inner extent turns out to be 1, and its context
    if left.ndim == right.ndim == 2 and dtype.char in "fd":
        column, row = ArrayValue(dtype, "", "", "", ["", "1"], []), ArrayValue(dtype, "", "", "", ["1", ""], [])
        terms = [Lazy("multiply", [column, row], dtype, 2, None), ufuncs.operand(literal(dtype.type(0)))]
        outer = storage.kernel_of(e, Lazy("add", terms, dtype, 2, None))
    dot = e.draft.module.object(np.dot) if is_dot else 0
    how = storage.words(e, [storage.loop_address(e, loop), dot, *outer, int(dtype.kind == "c")])
    e.check_risks()
    header = e.make("multiply", how, storage.whole(e, left).header, storage.whole(e, right).header)
    result = e.array_in(header, dtype, left.ndim + right.ndim - 2, is_fresh=True)
    result.shape = left.shape[:-1] + right.shape[1:]
    e.spend(100)
    e.spend(f.product([*result.shape, right.shape[0]]))
    e.gain(14)
    return result


@table.function(np.matmul)
def matmul(e: Emitter, a: Value, b: Value, /) -> Value:
    return _multiply(e, *_operands(e, a, b))


def _for_blas(e: Emitter, vector: ArrayValue) -> ArrayValue:
    """The vector, copied if BLAS cannot take its stride. `dot` makes that copy, where `matmul` sums in another way."""
    f, size = e.f, vector.dtype.itemsize
    data, stride = f.variable(), f.variable()
    f.set(data, vector.data)
    f.set(stride, vector.strides[0])
    is_misaligned = f.test("ne", f.op("and", f.op("or", vector.data, vector.strides[0]), size - 1), 0)
    with f.when(f.any(f.test("sle", vector.strides[0], 0), is_misaligned), is_rare=True):
        f.set(data, storage.copy(e, vector).data)
        f.set(stride, size)
    return vector.view(vector.shape, [f.get(stride)], f.get(data))


@table.function(np.dot, method="dot")
def dot(e: Emitter, a: Value, b: Value, /) -> Value:
    f, operands = e.f, list(_operands(e, a, b, is_dot=True))
    if (dtype := operands[0].dtype).kind not in "fc":
        return _multiply(e, operands[0], operands[1])
    if dtype.char == "e":  # BLAS has no `float16`
        raise Unsupported
    e.check_risks()
    if operands[0].ndim == operands[1].ndim == 1:
        total = _inner(e, *[_for_blas(e, each) for each in operands])
        is_lone = f.test("eq", operands[0].shape[0], 1)  # then it is a plain product, which may be -0.0
        if dtype.kind == "c":
            e.check(f.negate(is_lone), _LAYOUT)
            return total
        kind, register = register_type(dtype), f.variable(register_type(dtype))
        f.set(register, total.x, kind)
        with f.when(is_lone, is_rare=True):
            f.set(register, f.op("fmul", *[indexing.element(e, each).x for each in operands], kind), kind)  # type: ignore[call-arg]
        return Number(dtype.type, [f.get(register, kind)])
    return _multiply(e, operands[0], operands[1], is_dot=True)


@table.method("ufunc", "outer")
def _outer(e: Emitter, ufunc: Constant, a: Value, b: Value, /) -> Value:
    left, right = ufuncs.array(e, a), ufuncs.array(e, b)
    if left.ndim + right.ndim > 4:
        raise Unsupported
    return ufuncs.apply(
        e, ufunc.value, left.view(left.shape + ["1"] * right.ndim, left.strides + ["0"] * right.ndim), right
    )


@table.function(np.outer)
def _outer_product(e: Emitter, a: Value, b: Value, /) -> Value:
    vectors = [indexing.flattened(e, constructors.as_array(e, each)) for each in (a, b)]
    return _outer(e, Constant(np.multiply), *vectors)


@table.function(np.cross)
def _cross(e: Emitter, a: Value, b: Value, /) -> Value:
    vectors = [ufuncs.array(e, constructors.as_array(e, each)) for each in (a, b)]
    dtype = np.promote_types(vectors[0].dtype, vectors[1].dtype)
    if dtype.kind not in "if" or any([each.ndim > 1 for each in vectors]):
        raise Unsupported
    e.check(e.f.all(*[e.f.test("eq", each.shape[0], 3) for each in vectors]), "the vectors do not have 3 elements")
    u, v = ([indexing.element_at(e, each, at) for at in range(3)] for each in vectors)
    times = functools.partial(ufuncs.apply, e, np.multiply)
    terms = [ufuncs.apply(e, np.subtract, times(u[i], v[j]), times(u[j], v[i])) for i, j in ((1, 2), (2, 0), (0, 1))]
    return ufuncs.vector(e, terms, dtype)


@table.function(np.linalg.norm)
def _norm(e: Emitter, x: Value, /, ord: Value = NONE, axis: Value = NONE, keepdims: Value = FALSE) -> Value:
    value = constructors.as_array(e, x)
    if value.dtype.kind == "c":
        raise Unsupported
    source = ufuncs.array(e, value if value.dtype.kind == "f" else ufuncs.cast(e, value, scalars.FLOAT64))
    if isinstance(ord, Constant) and ord.value == "fro" and source.ndim == 2 and is_none(axis):
        ord = NONE
    order = known(ord) if isinstance(ord, Constant) or getattr(ord, "literal", None) is not None else None
    if order is None and ord.kind is float:  # `np.inf` is read from its module like any other number
        e.check(Lanes(e.f).compare("eq", scalars.FLOAT64, ord.parts[0], ir.real(np.inf)), "the norm is unusual")
        order = np.inf
    is_of_vectors = len(constructors.axes_of(axis, source.ndim)) == 1
    if order not in (None, 1, 2, np.inf) or not (is_none(ord) or order) or not (is_of_vectors or is_none(ord)):
        raise Unsupported
    if order in (1, np.inf):
        return reductions.reduce(
            e, np.add if order == 1 else np.maximum, ufuncs.apply(e, np.abs, source), axis, keepdims
        )
    if not is_none(axis) and is_of_vectors:
        return ufuncs.apply(
            e, np.sqrt, reductions.reduce(e, np.add, ufuncs.apply(e, np.square, source), axis, keepdims)
        )
    if not is_none(axis) or known(keepdims):
        raise Unsupported
    if source.ndim > 1:
        e.check(storage.is_contiguous(e, source.dtype, source.shape, source.strides), "the matrix is not in C order")
    elif not source.is_fresh:
        source = storage.copy(e, source, elementwise.C_ORDER)
    flat = source.view([e.f.product(source.shape)], [str(source.dtype.itemsize)])
    return ufuncs.apply(e, np.sqrt, _inner(e, flat, flat))


@table.function(np.inner, np.vdot)
def _inner_or_vdot(e: Emitter, a: Value, b: Value, /) -> Value:
    vectors = _operands(e, a, b)
    if any([each.ndim > 1 or each.dtype.char not in "fd" for each in vectors]):
        raise Unsupported
    is_packed = [e.f.test("eq", each.strides[0], each.dtype.itemsize) for each in vectors]
    e.check(e.f.all(*is_packed, e.f.test("sgt", vectors[0].shape[0], 1)), _LAYOUT)
    return dot(e, *vectors)

"""Executing a planned primitive. Everything is checked before anything is written."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._base import buffers, dtypes
from tenfold._base.accelerators import DeviceArray
from tenfold._base.dtypes import INT32, INT64, Array, DType, Shape
from tenfold._base.errors import ArgumentError, DeviceError, DTypeError, ShapeError
from tenfold._base.locks import lock
from tenfold._base.source import caller
from tenfold._features.prims.descriptors import Indexing
from tenfold._features.prims.planning import BLENDED, SCALED, STORED, Context, Plan, check_types
from tenfold._graph import build
from tenfold._graph.elementwise import NEGATIVE_POWER
from tenfold._graph.kinds.indexed import index_error
from tenfold._runtime.evaluation import data_of, evaluate
from tenfold._tensor.cell import renew
from tenfold._tensor.devices import fresh_on_gpu, is_on_gpu
from tenfold._tensor.operands import refuse_masked
from tenfold._tensor.tensor import Tensor


def _check_operand(plan: Plan, name: str, value: Any, shape: Shape, allowed: Sequence[DType]) -> None:
    refuse_masked(value)
    if not isinstance(value, (Tensor, np.ndarray)):
        raise DTypeError(f"{name} must be a tensor or an ndarray, not a {type(value).__name__}")
    if value.shape != shape:
        raise ShapeError(f"{name} has shape {value.shape}, but the plan is for shape {shape}")
    if dtypes.supported(value.dtype) not in allowed:
        raise DTypeError(f"{name} has dtype {value.dtype}, but the plan is for {' or '.join(map(str, allowed))}")
    if value.device != plan.device:
        cure = f'Move it with tenfold.asarray(x, device="{plan.device}").'
        raise DeviceError(f"{name} is on {value.device}, but the plan is for {plan.device}. {cure}")


def _is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and build.is_borrowable(array)


def _dense(value: Tensor | Array) -> Array:
    array = value._array() if isinstance(value, Tensor) else np.asarray(value)
    return array if _is_dense(array) else buffers.copy_of(array, dtypes.supported(array.dtype))


def _factor(name: str, value: Any, dtype: DType) -> Array:
    """`alpha` or `beta` as a 0-d array of this dtype."""
    kinds = {"c": numbers.Complex, "f": numbers.Real}.get(dtypes.kind(dtype), numbers.Integral)
    value = value.item() if isinstance(value, (Tensor, np.generic)) else value
    if not isinstance(value, kinds) and not (isinstance(value, float) and value.is_integer()):
        raise DTypeError(f"{name} must be a number that {dtype} can hold, not {value!r}")
    return data_of(build.literal(value, dtype))  # type: ignore[arg-type]


def _check_values(plan: Plan, last: Array) -> None:
    """Check that indices are in range, or that integer exponents are not negative.

    `last` is the last operand, or an array of its least and greatest elements.
    """
    desc = plan.descriptor
    if isinstance(desc, Indexing) and last.size:
        axis, length = desc._indexed_axis(plan.shapes)
        # Taken as unsigned, a negative index is too large.
        if last.view(dtypes.unsigned_like(last.dtype)).max() >= min(length, np.iinfo(last.dtype).max + 1):
            raise index_error(int(last.min() if last.min() < 0 else last.max()), axis, length, caller())
    elif not desc._takes_indices and desc._limits_values(plan.dtype) and last.min(initial=0) < 0:
        raise ArgumentError(f"{NEGATIVE_POWER} One exponent is {last.min()}.")


def _memory_to_overwrite(out: Tensor, kind: type) -> Any:
    if (memory := out._unshared_memory(kind)) is not None:
        renew(out._cell if out._node is None else out)
    return memory


def _own_memory(out: Tensor | Array, arrays: Sequence[Array]) -> Array | None:
    """The destination's memory, if it is dense and nothing else could notice that it changes."""
    if isinstance(out, Tensor):
        memory = _memory_to_overwrite(out, np.ndarray)
    else:
        memory = None if any(np.may_share_memory(out, array) for array in arrays) else np.asarray(out)
    return memory if memory is not None and _is_dense(memory) else None


def execute(
    ctx: Context,
    plan: Plan,
    inputs: Sequence[Any],
    *,
    indices: Any = None,
    out: Any,
    alpha: Any = 1,
    beta: Any = 0,
) -> None:
    """Run a plan now, and write `out`. Where the descriptor allows, `out = alpha * result + beta * out`."""
    check_types(ctx=(ctx, Context), plan=(plan, Plan))
    desc = plan.descriptor
    if ctx.device != plan.device:
        raise DeviceError(f"the context is for {ctx.device}, but the plan is for {plan.device}")
    if not isinstance(inputs, (list, tuple)) or len(inputs) != len(plan._input_dtypes):
        given = len(inputs) if isinstance(inputs, (list, tuple)) else f"a {type(inputs).__name__}"
        raise ArgumentError(f"{desc} takes a list of {len(plan._input_dtypes)} inputs, not {given}")
    for number, (value, shape, dtype) in enumerate(zip(inputs, plan.shapes, plan._input_dtypes, strict=False)):
        _check_operand(plan, f"input {number}", value, shape, (dtype,))
    if desc._takes_indices:
        _check_operand(plan, "indices", indices, plan.shapes[-2], (INT64, INT32))
    elif indices is not None:
        raise ArgumentError(f"{desc} takes no indices")
    _check_operand(plan, "out", out, plan.shapes[-1], (plan.out_dtype,))
    if isinstance(out, Tensor):
        out._check_writable()
    elif not out.flags.writeable:
        raise ArgumentError("out is read-only")
    factors = [_factor(name, value, plan.out_dtype) for name, value in (("alpha", alpha), ("beta", beta))]
    variant: Any = BLENDED if beta != 0 else SCALED if alpha != 1 else STORED
    if variant is not STORED and not plan._scales:
        raise ArgumentError(f"{desc} takes neither alpha nor beta, but was given {alpha} and {beta}")
    with lock, ctx._applied():
        operands = (*inputs, *[indices] * desc._takes_indices)
        variant = dtypes.supported(indices.dtype) if desc._takes_indices else variant
        if plan._place.accelerator is not None and plan._variants:
            return _run_on_gpu(plan, variant, operands, out, factors)
        arrays = list(map(_dense, operands))
        _check_values(plan, arrays[-1])
        _run(plan, variant, arrays, out, factors)


def _dense_on_gpu(tensor: Tensor, shape: Shape) -> Any:
    if not shape:
        return tensor._array().reshape(())
    evaluate([node := tensor._read()])
    data: Any = node.data
    return (data if is_on_gpu(node) and data.flags.c_contiguous else fresh_on_gpu(node)).reshape(shape)


def _run_on_gpu(plan: Plan, variant: Any, operands: Sequence[Tensor], out: Tensor, factors: list[Array]) -> None:
    routine, shape = plan._variants[variant], plan._out_shape
    arrays = [_dense_on_gpu(tensor, tensor.shape) for tensor in operands]
    if extremes := plan._extremes.get(operands[-1].dtype):
        _check_values(plan, np.array(list(map(np.asarray, extremes.run(arrays[-1:])))))
    reads_out = routine.slots[-3] in routine.reads
    if shape and (routine.in_place or not reads_out) and (own := _memory_to_overwrite(out, DeviceArray)) is not None:
        routine.run([*arrays, own.reshape(shape), *factors], {0: own.reshape(shape)}, must_end=True)
        return
    before = fresh_on_gpu(out._read()).reshape(shape) if routine.in_place else reads_out and _dense_on_gpu(out, shape)
    result: Any = routine.run([*arrays, before, *factors])[0]
    out._write(build.adopt_at(DeviceArray(result.accelerator, result.memory, out.shape, out.dtype), plan._place))


def _run(plan: Plan, variant: Any, arrays: list[Array], out: Tensor | Array, factors: list[Array]) -> None:
    if not plan._variants:  # something is empty, or the result is the input
        nodes = [build.adopt(array) for array in (*arrays, _dense(out).reshape(plan._out_shape), *factors)]
        memory = data_of(plan._record(nodes, variant)).copy().reshape(out.shape)
    else:
        routine, own = plan._variants[variant], _own_memory(out, arrays)
        memory = buffers.empty(out.shape, plan.out_dtype) if own is None else own
        reads_out = routine.slots[-3] in routine.reads
        if reads_out and own is None:
            memory[...] = out._array() if isinstance(out, Tensor) else out
        target = memory.reshape(plan._out_shape)
        direct = {0: target} if routine.in_place or not reads_out else {}
        (result,) = routine.run([*arrays, target, *factors], direct, must_end=True)
        if result is not target:
            target[...] = result
        if own is not None:
            return
    if isinstance(out, Tensor):
        out._write(build.adopt(memory))
    else:
        out[...] = memory

"""NumPy's functions and ufuncs, when they meet a tensor: fused if possible, else a lazy step, else run at once."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from tenfold._backends import spreading
from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL
from tenfold._base.errors import ArgumentError, DTypeError, ScalarOverflowError
from tenfold._functions.fallbacks import eager, steps
from tenfold._functions.indexing import scattering, subscripts
from tenfold._functions.linalg import products, sectored  # noqa: F401, which registers its functions
from tenfold._functions.maths import arithmetic
from tenfold._functions.reductions import scans
from tenfold._functions.registry import IMPLEMENTATIONS, ON_TILES, Implementation, implements
from tenfold._functions.shapes import creation
from tenfold._graph import build
from tenfold._graph.elementwise import promoted_as
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import broadcast_shapes
from tenfold._graph.recording import tiles_exist
from tenfold._graph.slots import open_tapes, taping
from tenfold._tensor.arguments import ByteOrderError, check_cast, checked_axis, checked_dtype, translated
from tenfold._tensor.operands import PYTHON_NUMBERS, as_tensor, refuse_masked
from tenfold._tensor.scope import scope
from tenfold._tensor.sharing import is_shared
from tenfold._tensor.tensor import Tensor, fitted, wrap

_REDUCTIONS: dict[Any, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_or: np.any,
    np.logical_and: np.all,
}
_PRODUCTS: dict[Any, str] = {np.matmul: "matmul", np.vecdot: "vecdot"}
WRITE_FIRST_ARGUMENT = {np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal}
# Functions that return views, and how many of their leading arguments they view. None means all of them.
_VIEWS: dict[Any, int | None] = {
    **dict.fromkeys((np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit), 1),
    **dict.fromkeys((np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays)),
}
_OUT_OR_DTYPE = {np.concatenate, np.stack}  # these refuse to take both `out` and `dtype`
_PLAIN = frozenset((Tensor, *PYTHON_NUMBERS))  # operand types that need no checks
_NO_VALUE = np._NoValue


@functools.lru_cache(1024)
def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _bound(function: Any, arguments: Any, keywords: Any) -> inspect.BoundArguments | None:
    signature = _signature(function)
    try:
        return None if signature is None else signature.bind(*arguments, **keywords)
    except TypeError:
        return None  # NumPy will say what is wrong


def _respelt(bound: inspect.BoundArguments, implementation: Implementation) -> tuple[list[Any], dict[str, Any]]:
    """The call with all but its leading arguments named, and without those that only repeat a default."""
    arguments: list[Any] = []
    keywords: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            arguments += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            keywords |= value
        elif len(arguments) < implementation.positional_only:
            arguments.append(value)
        elif value is not _NO_VALUE and (name in implementation.keywords or value is not parameter.default):
            keywords[name] = value
    return arguments, keywords


def _deliver(name: str, result: Tensor, out: Any, casting: str) -> Any:
    """Write the result into `out`, which is a tensor or an ndarray, and return `out`."""
    if type(out) is Tensor:
        out._write(fitted(result._read(), out, name, casting))
    elif isinstance(out, np.ndarray):
        refuse_masked(out)
        if not out.flags.writeable:
            raise ArgumentError(f"{name}: the output array of shape {out.shape} is read-only")
        np.copyto(out, wrap(fitted(result._read(), out, name, casting))._array())
    else:
        raise DTypeError(f"{name}: out must be a tensor or an ndarray, not a {type(out).__name__}")
    return out


def call_for_numpy(function: Any, arguments: Any, keywords: Any) -> Any:
    """The entry point for `__array_function__`.

    A function that returns views of an ndarray runs on NumPy, even if a tensor is among its other arguments, so that
    writes through those views reach that ndarray.
    """
    if function in _VIEWS and any([isinstance(x, np.ndarray) for x in arguments[: _VIEWS[function]]]):
        return _call_function(function, None, arguments, keywords)
    return call_function(function, arguments, keywords)


def call_function(function: Any, arguments: Any, keywords: Any) -> Any:
    """Call one of NumPy's functions on tensors: record it if it has an implementation, or else run it at once."""
    return _call_function(function, IMPLEMENTATIONS.get(function), arguments, keywords)


def _call_function(function: Any, implementation: Implementation | None, arguments: Any, keywords: Any) -> Any:
    if function in WRITE_FIRST_ARGUMENT and arguments and is_shared(arguments[0]):
        implementation = None
    try:
        return _record_or_run(function, implementation, arguments, keywords)
    except ByteOrderError:
        return _record_or_run(function, None, arguments, keywords)


def _on_tiles(function: Any, arguments: Any, keywords: Any) -> Any:
    if function not in ON_TILES or (bound := _bound(function, arguments, keywords)) is None:
        return NotImplemented
    is_tiled = type(x := bound.args[0]) is Tensor and x._base_node.kind is TILED
    return ON_TILES[function](*bound.args, **bound.kwargs) if is_tiled else NotImplemented


def _record_or_run(function: Any, implementation: Implementation | None, arguments: Any, keywords: Any) -> Any:
    if open_tapes and taping.tape and (result := taping.tape.call(function, arguments, keywords)) is not NotImplemented:
        return result
    if tiles_exist and (result := _on_tiles(function, arguments, keywords)) is not NotImplemented:
        return result
    direct = implementation is not None and implementation.accepts(arguments, keywords)
    if implementation is not None and direct:
        result = implementation.function(*arguments, **keywords)
        if result is not NotImplemented:
            return result
    name, bound = function.__name__, _bound(function, arguments, keywords)
    if implementation is not None and bound is not None and not direct:
        leading, named = _respelt(bound, implementation)
        out = named.pop("out", None)
        has_both = out is not None and function in _OUT_OR_DTYPE and named.get("dtype") is not None
        if not has_both and implementation.accepts(leading, named):
            result = implementation.function(*leading, **named)
            if result is not NotImplemented and out is None:
                return result
            # With another dtype or shape of output, each function has its own rules for accumulating and casting.
            if type(result) is Tensor and (result.dtype, result.shape) == (getattr(out, "dtype", 0), np.shape(out)):
                return _deliver(name, result, out, "no")
    given = keywords if bound is None else bound.arguments
    out = given.get("out", keywords.get("out"))
    written = list(out) if isinstance(out, tuple) else [out]
    overwrites = given.get("overwrite_input") or (function is np.nan_to_num and not given.get("copy", True))
    if function in WRITE_FIRST_ARGUMENT or overwrites:
        written += arguments[:1] or list(given.values())[:1]
    if spreading.is_spread(function) and all([type(x) in (*_PLAIN, str) for x in (*arguments, *keywords.values())]):
        return eager.run_on_numpy(name, spreading.version(function), arguments, keywords, written)
    # The undecorated function cannot dispatch back here, even if a tensor hides in some unknown container.
    return eager.run_on_numpy(name, getattr(function, "_implementation", function), arguments, keywords, written)


@implements(np.copyto)
def _copyto(destination: Any, source: Any, /, casting: str = "same_kind", where: Any = True) -> Any:
    if type(destination) is not Tensor or np.result_type(as_tensor(where).dtype) != BOOL:
        return NotImplemented
    dtype = destination.dtype
    if type(source) in PYTHON_NUMBERS:
        check_cast(np.result_type(source, dtype), dtype, casting, repr(source))
    else:
        source = as_tensor(source)
        check_cast(source.dtype, dtype, casting, "the source")
    if where is True:
        destination[...] = source
    else:
        destination._write_where(as_tensor(where)._read(), creation.converted(source, dtype))
    return None


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The entry point for `__array_ufunc__`: record the ufunc's method if possible, or else run it at once."""
    if not keywords and method == "__call__" and _PLAIN.issuperset(map(type, inputs)) and ufunc in arithmetic.UFUNCS:
        return arithmetic.UFUNCS[ufunc](*inputs)
    outputs = keywords.get("out", ())
    for value in (*inputs, *outputs):
        if type(value) is not Tensor and hasattr(value, "__array_ufunc__") and not isinstance(value, np.ndarray):
            return NotImplemented
    if method == "__call__" and not keywords and (function := arithmetic.UFUNCS.get(ufunc)) is not None:
        return function(*inputs)
    result: Any = NotImplemented
    is_native = keywords.get("dtype") is None or dtypes.is_native(keywords["dtype"])
    writes_some = (method == "at" and is_shared(inputs[0])) or ("where" in keywords and any(map(is_shared, outputs)))
    if is_native and not writes_some and all(map(_is_numeric, (*inputs, *outputs))) and ufunc.nout == 1:
        if method == "__call__":
            result = _call(ufunc, inputs, **keywords)
        elif method == "outer" and ufunc.signature is None:
            left, right = map(as_tensor, inputs)
            result = _call(ufunc, (left[(..., *[None] * right.ndim)], right), **keywords)
        elif method == "reduce" and ufunc in _REDUCTIONS:
            named = {"axis": 0, **keywords, "out": outputs[0] if outputs else None}
            is_logical = ufunc in (np.logical_or, np.logical_and)  # `any` and `all` take no initial value
            has_dtype = named.get("dtype") is not None
            if ufunc in (np.add, np.multiply) or not (has_dtype or (is_logical and "initial" in named)):
                named = {name: x for name, x in named.items() if x is not None or name in ("axis", "initial")}
                result = call_function(_REDUCTIONS[ufunc], inputs, named)
        elif method == "accumulate" and keywords.keys() <= {"axis", "dtype"} and np.ndim(inputs[0]):
            shape, axis = np.shape(inputs[0]), keywords.get("axis", 0)
            if (
                isinstance(axis, int)
                and (scan := scans.accumulate(ufunc, inputs[0], axis, keywords.get("dtype"))) is not None
            ):
                result = scan
            elif isinstance(axis, int):
                accumulate = functools.partial(ufunc.accumulate, **{**keywords, "axis": checked_axis(axis, len(shape))})
                result = steps.record(f"{ufunc.__name__}.accumulate", accumulate, inputs, shape)
        elif method == "at" and len(inputs) == 3 and isinstance(inputs[0], (Tensor, np.ndarray)):
            refuse_masked(inputs[0])
            if scattering.apply_at(ufunc, inputs[0], subscripts.simplified_key(inputs[1]), inputs[2]):
                return None
    if result is not NotImplemented:
        return result
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    written = inputs[:1] if method == "at" else outputs
    return eager.run_on_numpy(name, getattr(ufunc, method), inputs, keywords, written)


def _is_numeric(value: Any) -> bool:
    return not isinstance(value, (np.ndarray, np.generic)) or dtypes.is_supported(value.dtype)


def _call(
    ufunc: Any,
    inputs: tuple[Any, ...],
    out: tuple[Any, ...] = (None,),
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    subok: bool = True,
    **others: Any,
) -> Any:
    """Record a ufunc with one output, or return NotImplemented if it must run at once."""
    name, (target,) = ufunc.__name__, out
    if casting in ("equiv", "same_value"):  # NumPy's `resolve_dtypes` crashes on the first, given a Python number
        return NotImplemented
    if ufunc.signature is not None:
        if ufunc not in _PRODUCTS or dtype is not None or others.keys() - ({"axis"} if ufunc is np.vecdot else set()):
            return NotImplemented
        result = getattr(products, _PRODUCTS[ufunc])(*inputs, **others)
        return result if target is None else _deliver(name, result, target, casting)
    # Elements that `where` leaves out must not be able to raise, as a negative integer exponent would.
    if others or (where is not True and (ufunc is np.power or ufunc not in arithmetic.UFUNCS)):
        return NotImplemented
    if type(target) is np.ndarray:  # the result is computed before returning, so operands need no copy
        inputs = tuple([wrap(build.borrow(x)) if type(x) is np.ndarray else x for x in inputs])
    recorded = arithmetic.UFUNCS.get(ufunc)
    is_masked = where is not True and scope.recorder is None  # a recorder protects the masked elements itself
    if recorded is None or dtype is not None or is_masked or casting not in ("same_kind", "unsafe"):
        inputs = tuple([x if type(x) in PYTHON_NUMBERS else steps.arraylike(x) for x in inputs])
        given = list(map(_promoted_as, inputs))
        signature = {} if dtype is None else {"signature": (*[None] * len(inputs), checked_dtype(dtype))}
        with translated(name):
            loop = ufunc.resolve_dtypes((*given, None), casting=casting, **signature)
        if not all(map(dtypes.is_supported, loop)):
            return NotImplemented
        try:
            inputs = tuple([_as_input(x, dtypes.supported(each)) for x, each in zip(inputs, loop, strict=False)])
        except ScalarOverflowError:  # a comparison accepts any Python integer
            return NotImplemented
    if is_masked and loop[-1] != BOOL:  # masked elements must not cause floating-point errors
        harmless = 0 if ufunc is np.arctanh else 1
        inputs = tuple([arithmetic.where(where, x, x.dtype.type(harmless)) for x in inputs])
    if recorded is None:
        shape = broadcast_shapes(*[x.shape for x in inputs])
        result = steps.record(
            name, functools.partial(ufunc, signature=loop), inputs, shape, loop[-1], is_elementwise=True
        )
    else:
        result = recorded(*inputs)
        if dtype is not None and result.dtype is not checked_dtype(dtype):
            return NotImplemented
    if where is not True:
        mask = as_tensor(where)
        if mask.dtype is not BOOL:
            return NotImplemented
        if target is None:
            return arithmetic.where(mask, result, False)
        if type(target) is Tensor:
            target._write_where(mask._read(), fitted(result._read(), target, name, casting))
            return target
        result = arithmetic.where(mask, wrap(fitted(result._read(), target, name, casting)), target)
    return result if target is None else _deliver(name, result, target, casting)


def _promoted_as(value: Any) -> Any:
    if type(value) in PYTHON_NUMBERS:
        return BOOL if type(value) is bool else type(value)
    return promoted_as(value._read()) if type(value) is Tensor and value._is_scalar else value.dtype


def _as_input(value: Any, dtype: dtypes.DType) -> Any:
    return value if getattr(value, "dtype", None) is dtype else wrap(creation.converted(value, dtype))

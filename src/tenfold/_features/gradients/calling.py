"""Running a function on tensors in order to differentiate it. Any code may be run this way, once for each call."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.errors import DTypeError, TraceError
from tenfold._compiler.ownership import is_helper, package_of
from tenfold._features.fuse.on_tensors import OnTensors
from tenfold._features.gradients import stand_ins, tapes
from tenfold._features.gradients.terms import is_inexact
from tenfold._functions.dispatch import constructors
from tenfold._graph import build, orders
from tenfold._graph.kinds import LIBRARY
from tenfold._graph.node import Node
from tenfold._runtime.evaluation import data_of, evaluate
from tenfold._tensor.operands import are_traced, as_node
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor, wrap, wrap_in_order
from tenfold._tracing.values import leaves, mapped


def _number(original: Callable[..., Any]) -> Callable[..., Any]:
    def convert(*arguments: Any) -> Any:
        if original is complex and len(arguments) == 2 and are_traced(arguments):
            return np.complex128(1j) * arguments[1] + arguments[0]
        x, tape = arguments[0] if len(arguments) == 1 else None, tapes.current()
        is_smooth = tape and are_traced([x]) and x.size == 1 and tape.look(x._read())[1]  # type: ignore[union-attr]
        return tape.number(x) if tape and is_smooth else original(*arguments)  # type: ignore[arg-type]

    return convert


_NUMBERS = {id(each): _number(each) for each in (float, complex, Tensor.item)}


def _stand_in(callee: Any) -> Any:
    if hasattr(type(callee), "_is_skeleton"):
        return version(callee._function)
    if callee is map:
        return lambda function, *rest, **keywords: map(_helper(function), *rest, **keywords)
    if type(callee) is np.vectorize and callable(callee.pyfunc):
        return stand_ins.vectorized(callee, _helper(callee.pyfunc))
    if _is_plain_class(callee):
        return functools.partial(_instance, callee)
    return _NUMBERS.get(id(callee)) or stand_ins.stand_in_for(callee)


def _is_plain_class(cls: Any) -> bool:
    """Whether calling it only runs an `__init__` of the user's."""
    is_plain = type(cls).__call__ is type.__call__ and cls.__new__ is object.__new__
    return is_plain and type(cls.__init__) is FunctionType and is_helper(cls.__init__, "")


def _helper(function: Any) -> Any:
    return _ON_TENSORS.adopt("", function)


def _instance(cls: Any, /, *arguments: Any, **keywords: Any) -> Any:
    _helper(cls.__init__)(made := object.__new__(cls), *arguments, **keywords)
    return made


def _kept(holder: list[Any]) -> Any:
    """A new floating ndarray becomes a tensor, so that what is being differentiated can be written to it."""
    if type(holder[0]) is tuple:
        parts = list(holder.pop())
        return tuple([_kept([parts.pop(0)]) for _ in range(len(parts))])
    is_wanted = type(holder[0]) is np.ndarray and holder[0].dtype.kind in "fc" and scope.makes_tensors
    return constructors.adopted(holder) if is_wanted else holder.pop()


_ON_TENSORS = OnTensors(_stand_in, _kept)


def version(function: Any) -> Any:
    if (ours := stand_ins.of_scipys(function)) is not None:
        return ours
    inner = getattr(function, "func", getattr(function, "__func__", function))
    return _ON_TENSORS.adopt(package_of(inner if type(inner) is FunctionType else type(inner)), function)  # type: ignore[arg-type]


def node_of(x: Any, what: str, may_be_whole: bool = False) -> Node:
    """The node for a leaf of an argument or a result. An ndarray is copied, since the function may change it."""
    is_array = isinstance(x, Tensor | np.ndarray | np.generic | float | complex | int)
    if not is_array or not dtypes.is_supported(dtype := np.result_type(getattr(x, "dtype", x))):
        raise DTypeError(
            f"{what} must be arrays and numbers, or tuples, lists and dicts of them, not a {type(x).__name__}"
        )
    if not may_be_whole and not is_inexact(dtype):
        raise DTypeError(f"{what} must be floating or complex, not {dtype}. Write 1.0 for 1, or use astype(float).")
    return as_node(x)


def order_of(x: Any) -> orders.Order:
    """The order of axes in memory that a copy of an array would have."""
    return orders.order_of_copy(x.shape, x._logical_layout.strides if type(x) is Tensor else x.strides, "K")


def like(node: Node, model: Any) -> Tensor:
    """A tensor that is a scalar if the model is one, and has its order in memory, which decides what is a view."""
    return (
        wrap_in_order(node, order_of(model))
        if isinstance(model, np.ndarray | Tensor) and not np.isscalar(model)
        else wrap(node)
    )


def call(tape: tapes.Tape, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    """The function's result, in which a number from `float` stands for what it was made from."""
    earlier, scope.makes_tensors = scope.makes_tensors, True
    try:
        result = version(function)(*arguments, **keywords)
    except Exception as error:
        if tape.escape and tape.escape is not error:
            raise tape.escape from None
        raise
    finally:
        scope.makes_tensors = earlier
    if tape.escape:
        raise tape.escape
    numbers = {id(x): x._read() for x in tape.numbers}
    sources = {key: node.inputs[0] for key, node in numbers.items() if node.kind is LIBRARY and node.name == "float()"}
    result = mapped(lambda x: wrap(sources[id(x)]) if id(x) in sources else x, result)
    # Those that the function has stored, as in a list of losses, must not keep its graph alive.
    stored, tape.numbers = [weakref.ref(x) for x in tape.numbers if id(x) in sources], []
    for number in filter(lambda x: x is not None, [each() for each in stored] if tape.outer is None else []):
        with contextlib.suppress(TraceError):
            number._node = build.adopt(np.array(number._for_show()._array()))  # type: ignore[union-attr]
    return result


def delivered(result: Any, gives_tensors: bool) -> Any:
    """A result whose leaves are nodes or anything else, with tensors or with fresh ndarrays for the nodes."""
    if gives_tensors:
        return mapped(lambda x: wrap(x) if isinstance(x, Node) else x, result)
    result = mapped(lambda x: x._read() if type(x) is Tensor else x, result)
    evaluate([x for x in leaves(result) if isinstance(x, Node)])
    return mapped(lambda x: np.array(data_of(x))[()] if isinstance(x, Node) else x, result)


def gives_tensors(given: Any) -> bool:
    return tapes.current() is not None or Tensor in map(type, leaves(given))

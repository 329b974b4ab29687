"""Python's operators on tensors. The commonest paths are written out, since tiny operations spend their time here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tenfold._base.dtypes import BOOL
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._base.source import caller
from tenfold._functions.indexing import subscripts
from tenfold._functions.linalg import products
from tenfold._functions.maths import arithmetic
from tenfold._graph import build
from tenfold._graph.elementwise import apply, binary, bools_as_ints, unary, weak
from tenfold._graph.layout import Layout
from tenfold._graph.node import Node, WeakNode
from tenfold._graph.operations import OPERATIONS
from tenfold._runtime.liveness import track
from tenfold._tensor import refusals
from tenfold._tensor.devices import placed
from tenfold._tensor.operands import PYTHON_NUMBERS, operand
from tenfold._tensor.tensor import Tensor, fitted, view, wrap

_Operator = Callable[[Tensor, Any], Tensor]
_new, _new_tuple = object.__new__, tuple.__new__


def _unary_operator(name: str) -> Callable[[Tensor], Tensor]:
    operation = OPERATIONS[name]

    def method(self: Tensor) -> Tensor:
        if type(self._node) is WeakNode:
            return wrap(weak(apply(operation, bools_as_ints(operation, (self._node,)), caller())))
        return wrap(unary(operation, self._node or self._cell.read(self._layout), caller()))

    return method


def _operator(name: str, record: Callable[..., Node] = binary) -> _Operator:
    """The method for a binary operator, with `wrap` written out in it."""
    operation = OPERATIONS[name]

    def method(self: Tensor, other: Any) -> Any:
        source = caller()
        if type(other) is Tensor:
            other = other._node or other._cell.read(other._layout, source)
        elif type(other) not in PYTHON_NUMBERS:
            if _is_foreign(other) or (name == "multiply" and _repeats(self, other)):
                return NotImplemented
            other = operand(other)
        result = _new(Tensor)
        result._node = record(operation, self._node or self._cell.read(self._layout, source), other, source)
        del other  # tracking may evaluate, and this reference would keep the operand's buffer from reuse
        if result._node.strides:
            return wrap(result._node)
        track(result)
        return result

    return method


def _operators(name: str, record: Callable[..., Node] = binary) -> tuple[_Operator, _Operator, _Operator]:
    """An operator with its reflected and in-place forms."""
    operation = OPERATIONS[name]

    def reflected(self: Tensor, other: Any) -> Any:
        if type(other) not in PYTHON_NUMBERS:
            if _is_foreign(other) or (name == "multiply" and _repeats(self, other)):
                return NotImplemented
            other = operand(other)
        result = _new(Tensor)
        source = caller()
        result._node = record(operation, other, self._node or self._cell.read(self._layout, source), source)
        if result._node.strides:
            return wrap(result._node)
        track(result)
        return result

    def in_place(self: Tensor, other: Any) -> Any:
        if self._is_scalar or (type(other) is not Tensor and type(other) not in PYTHON_NUMBERS and _is_foreign(other)):
            return NotImplemented  # Python then rebinds the name to the plain operator's result
        self._write(fitted(record(operation, self._read(), operand(other), caller()), self, name))
        return self

    return _operator(name, record), reflected, in_place


def _equality(name: str) -> Any:
    compare = _operator(name)

    def method(self: Tensor, other: Any) -> Tensor:
        if other is None or type(other) is str:
            return wrap(placed(build.full(self.shape, name != "equal", BOOL), self._place))
        return compare(self, other)

    return method


def _power(operation: Any, base: Any, exponent: Any, source: Any) -> Node:
    # NumPy's operator, unlike its function, squares an array with `square`, which takes bool to int8.
    if type(exponent) is int and exponent == 2 and base.dtype is BOOL and base.shape:
        return unary(OPERATIONS["square"], base, source)
    if type(base) is Node or type(exponent) is Node:
        return arithmetic.record_power(operation, base, exponent, source)
    base, exponent = bools_as_ints(operation, (base, exponent))
    return weak(arithmetic.record_power(operation, base, exponent, source))


def _repeats(count: Tensor, other: Any) -> bool:
    """As with a NumPy integer, a sequence times a count is the sequence repeated."""
    return isinstance(other, (list, tuple, str, bytes)) and count._is_scalar and count.dtype.kind in "iu"


def _is_foreign(value: Any) -> bool:
    """Whether an operator should leave the work to its other operand."""
    if isinstance(value, (np.ndarray, np.generic, Tensor, list, tuple)):
        return isinstance(value, np.matrix)
    if hasattr(value, "__array_ufunc__") or getattr(value, "__array_priority__", 0) > 0:
        return True
    return not (hasattr(value, "__array__") or isinstance(value, (int, float, complex, range, memoryview, str)))


class Operators(Tensor):
    __neg__ = _unary_operator("negative")
    __pos__ = _unary_operator("positive")
    __abs__ = _unary_operator("abs")
    __invert__ = _unary_operator("bitwise_invert")
    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow", _power)
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _equality("equal")
    __ne__ = _equality("not_equal")

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return NotImplemented if _is_foreign(other) else arithmetic.divmod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return NotImplemented if _is_foreign(other) else arithmetic.divmod(other, self)

    def __matmul__(self, other: Any) -> Tensor:
        return NotImplemented if type(other) is not Tensor and _is_foreign(other) else products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return NotImplemented if _is_foreign(other) else products.matmul(other, self)

    def __imatmul__(self, other: Any) -> Tensor:
        product = products.matmul(self, other)
        if product.shape != self.shape:
            raise ShapeError(f"matmul: a result of shape {product.shape} cannot replace one of shape {self.shape}")
        self._write(fitted(product._read(), self, "matmul"))
        return self

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._number()) if ndigits is None else arithmetic.round(self, ndigits)

    def __getitem__(self, key: Any) -> Tensor:
        if self._node is None and type(key) is slice and key.step is None and (layout := self._layout).shape:
            # The commonest subscript in a loop is written out, at a third of the cost.
            shape, strides, offset = layout
            try:
                start, stop, _ = key.indices(shape[0])
            except TypeError:
                start = stop = 0
            if start < stop:
                layout = _new_tuple(Layout, ((stop - start, *shape[1:]), strides, offset + start * strides[0]))
                return view(self._cell, layout, self._writable)
        return subscripts.get(self, key)  # type: ignore[no-any-return]

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is int and type(value) is Tensor and value.shape:
            refusals.refuse_shuffle(self)
        subscripts.assign(self, key, value)

    def __delitem__(self, key: Any) -> None:
        raise ArgumentError("cannot delete a tensor's elements. numpy.delete makes a tensor without them.")

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise DTypeError("iteration over a 0-d tensor")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

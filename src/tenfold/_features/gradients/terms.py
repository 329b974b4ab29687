"""Nodes with arithmetic, in which derivatives are written."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import DType, Shape
from tenfold._graph import build, formulas, helpers
from tenfold._graph.elementwise import apply, cast, converted
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS, Operation
from tenfold._graph.reductions import reduce


def is_inexact(dtype: DType) -> bool:
    return dtypes.kind(dtype) in "fc"


def _applied(name: str, *operands: Any) -> Node:
    return apply(OPERATIONS[name], [x.node if type(x) is Term else x for x in operands])


@functools.cache
def _scaling(dtype: DType) -> Operation:
    """A product that is zero if its first factor is. Built from `where`, it would lose second derivatives there."""
    first, second = (build.adopt(np.ones(2, dtype)) for _ in range(2))
    product = _applied("where", _applied("equal", first, 0), 0, _applied("multiply", first, second))
    made = formulas.operation_of("scale", (first, second), product)
    made.derivative = lambda g, z, x, y: (Term(g.node, True) * y, Term(x.node, True) * g)
    return made


def _operator(name: str, is_reflected: bool = False) -> Callable[[Term, Any], Term]:
    return lambda x, y: Term(_applied(name, y, x) if is_reflected else _applied(name, x, y))


class Term:
    """A node. If it is a gradient that `is_masked`, a choice such as `where` may have made elements of it zero.

    Those stay zero when they are multiplied, even by the infinite slope of a branch that was not taken.
    """

    __slots__ = ("is_masked", "node")

    def __init__(self, node: Node, is_masked: bool = False) -> None:
        self.node, self.is_masked = node, is_masked

    def of(self, node: Node) -> Term:
        """Another node that has this one's zeros."""
        return Term(node, self.is_masked)

    def __getattr__(self, name: str) -> Callable[..., Term]:
        return lambda *others: Term(_applied(name, self, *others))

    def __mul__(self, other: Any) -> Term:
        if not self.is_masked or type(other) is not Term:
            return self.of(_applied("multiply", self, other))
        dtype = dtypes.supported(np.result_type(self.node.dtype, other.node.dtype))
        return self.of(helpers.record_map(_scaling(dtype), dtype, cast(self.node, dtype), cast(other.node, dtype)))

    def __truediv__(self, other: Any) -> Term:
        return self * (1 / other) if self.is_masked else Term(_applied("divide", self, other))

    def __add__(self, other: Any) -> Term:
        return Term(_applied("add", self, other), self.is_masked or getattr(other, "is_masked", False))

    def __neg__(self) -> Term:
        return self.of(_applied("negative", self))

    def __invert__(self) -> Term:
        return Term(_applied("logical_not", self))

    __radd__, __rmul__ = _operator("add", True), _operator("multiply", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __rtruediv__, __pow__, __and__ = _operator("divide", True), _operator("pow"), _operator("logical_and")
    __eq__ = _operator("equal")  # type: ignore[assignment]

    @property
    def is_complex(self) -> bool:
        return self.node.dtype.kind == "c"

    def conj(self) -> Term:
        return self.of(_applied("conj", self)) if self.is_complex else self

    def real(self) -> Term:
        return self.of(_applied("real", self)) if self.is_complex else self

    def imag(self) -> Term:
        return self.of(_applied("imag", self)) if self.is_complex else self * 0

    def only(self, condition: Term) -> Term:
        return Term(_applied("where", condition, self, 0), True)

    def choose(self, first: Any, second: Any, like: Term) -> Term:
        """`where` with this condition, in the dtype of another term."""
        choices = [converted(x.node if type(x) is Term else x, like.node.dtype) for x in (first, second)]
        return Term(_applied("where", self, *choices))

    def cast(self, dtype: DType) -> Term:
        return self.of(cast((self if dtype.kind == "c" else self.real()).node, dtype))

    def reshape(self, shape: Shape) -> Term:
        return self.of(build.reshape(self.node, shape))

    def broadcast_to(self, shape: Shape) -> Term:
        return self.of(build.broadcast_to(self.node, shape))

    def sum(self, axes: tuple[int, ...]) -> Term:
        """The sum, which keeps these axes with one element each."""
        return self.of(reduce("sum", self.node, axes, keepdims=True)) if axes else self

    def fitted(self, operand: Node) -> Term:
        """This gradient of a broadcast and converted operand, as that of the operand itself."""
        shape, own = operand.shape, self.node.shape
        if own != shape:
            padded = (1,) * (len(own) - len(shape)) + shape
            self = self.sum(tuple([axis for axis, n in enumerate(own) if n != padded[axis]])).reshape(shape)
        return self.cast(operand.dtype)


def zeros(like: Node) -> Node:
    return build.beside(build.full(like.shape, 0, like.dtype), (like,))

"""What a primitive computes. Each descriptor checks its operands, and records its graph on them.

Operands are the inputs, then the indices if it takes any, then what is in `out` beforehand.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, INT64, UINT64, DType, Shape
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._base.options import ReductionStrategy, options
from tenfold._functions.indexing.selection import check_ranking
from tenfold._functions.linalg import notation
from tenfold._functions.linalg.algebra import Algebra
from tenfold._functions.linalg.contracting import contract_all
from tenfold._functions.maths import arithmetic
from tenfold._functions.maths.powers import integer_power
from tenfold._functions.reductions import strategies
from tenfold._functions.shapes.joining import flattened
from tenfold._graph import build, indexed, ranking
from tenfold._graph.contractions import working_dtype
from tenfold._graph.elementwise import WHERE, apply, cast
from tenfold._graph.kinds.indexed import Axes
from tenfold._graph.layout import resized
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS, Operation
from tenfold._graph.places import default_place
from tenfold._graph.reductions import reduce, scan
from tenfold._kernels.monoids import Fold
from tenfold._tensor.arguments import checked_axes, checked_axis, checked_dtype, integer
from tenfold._tensor.tensor import wrap


def _check_choice(op: Any, choices: Sequence[str]) -> None:
    if op not in choices:
        raise ArgumentError(f"op must be one of {', '.join(choices)}, not {op!r}")


def _in_algebra(op: str, algebra: Algebra, record: Callable[..., Node], *nodes: Node) -> Node:
    """`record(reduction, *nodes)`, with the algebra's meaning of `sum` or `prod`."""
    dtype = nodes[0].dtype
    if op not in ("sum", "prod"):
        return record(op, *nodes)
    semiring = algebra._for(dtype)
    return cast(
        record(semiring.add if op == "sum" else semiring.product, *[cast(x, working_dtype(dtype)) for x in nodes]),
        dtype,
    )


def _scatter(out: Node, axes: Axes, indices: Node, values: Node, accumulate: bool, algebra: Algebra) -> Node:
    def record(how: Fold, out: Node, values: Node) -> Node:
        return indexed.scatter(out, axes, (indices,), values, how, may_copy=False)

    return _in_algebra("sum" if accumulate else "set", algebra, record, out, values)


class Descriptor:
    """The base class of the descriptions of primitives."""

    _takes_indices: ClassVar[bool] = False

    @property
    def _scales(self) -> bool:
        """Whether the primitive takes `alpha` and `beta`."""
        return False

    def _input_dtypes(self, dtype: DType) -> tuple[DType, ...]:
        return (dtype,)

    def _limits_values(self, dtype: DType) -> bool:
        """Whether the last operand must not be negative."""
        return self._takes_indices

    def _check_dtype(self, dtype: DType, algebra: Algebra) -> None:
        """Raise unless the primitive supports this dtype for some shape."""
        if getattr(self, "accumulate", False) or getattr(self, "op", None) in ("sum", "prod"):
            algebra._for(dtype)

    def _record(self, operands: Sequence[Node], algebra: Algebra) -> Node:
        """Record the result's node, whose dtype is the one that `out` must have."""
        raise NotImplementedError


class Indexing(Descriptor):
    """A descriptor that takes indices."""

    _takes_indices = True

    def _indexed_axis(self, shapes: Sequence[Shape]) -> tuple[int, int]:
        """The axis that the indices run along, and its length."""
        raise NotImplementedError

    def _indices(self, operands: Sequence[Node]) -> Node:
        """The indices, which the graph may trust because `execute` checks them first."""
        return indexed.trusted(operands[1], self._indexed_axis([node.shape for node in operands])[1])


@dataclass(frozen=True)
class IndexSelect(Indexing):
    """Whole slices along an axis, picked by a vector of indices."""

    axis: int

    def _indexed_axis(self, shapes: Sequence[Shape]) -> tuple[int, int]:
        axis = checked_axis(self.axis, len(shapes[0]))
        return axis, shapes[0][axis]

    def _record(self, operands: Sequence[Node], algebra: Algebra) -> Node:
        source, indices = operands[0], self._indices(operands)
        axis, rank = checked_axis(self.axis, len(source.shape)), len(source.shape)
        if len(indices.shape) != 1:
            raise ShapeError(f"IndexSelect takes a vector of indices, not shape {indices.shape}")
        indices, shape = _on_axis(indices, axis, rank), resized(source.shape, axis, indices.size)
        return indexed.gather(source, indexed.along_axis(rank, axis), (indices,), shape)


def _on_axis(vector: Node, axis: int, rank: int) -> Node:
    return build.reshape(vector, resized((1,) * rank, axis, vector.size))


def _check_fits(domain: Shape, shape: Shape, axis: int) -> None:
    if len(domain) != len(shape) or any(domain[each] > shape[each] for each in range(len(shape)) if each != axis):
        raise ShapeError(f"shape {domain} must have the rank of {shape}, and be no larger except along axis {axis}")


@dataclass(frozen=True)
class Gather(Indexing):
    """For each index, the element at that position along an axis and at the index's own on the others."""

    axis: int

    def _indexed_axis(self, shapes: Sequence[Shape]) -> tuple[int, int]:
        axis = checked_axis(self.axis, len(shapes[0]))
        return axis, shapes[0][axis]

    def _record(self, operands: Sequence[Node], algebra: Algebra) -> Node:
        source, indices = operands[0], self._indices(operands)
        axis = checked_axis(self.axis, len(source.shape))
        _check_fits(indices.shape, source.shape, axis)
        return indexed.gather(source, indexed.along_axis(len(source.shape), axis), (indices,), indices.shape)


@dataclass(frozen=True)
class Scatter(Indexing):
    """The input written or added into `out` along an axis. Indices have its shape, or are a vector for whole slices."""

    axis: int
    accumulate: bool = False

    def _indexed_axis(self, shapes: Sequence[Shape]) -> tuple[int, int]:
        axis = checked_axis(self.axis, len(shapes[2]))
        return axis, shapes[2][axis]

    def _record(self, operands: Sequence[Node], algebra: Algebra) -> Node:
        (values, _, out), indices = operands, self._indices(operands)
        axis, rank = checked_axis(self.axis, len(out.shape)), len(out.shape)
        _check_fits(values.shape, out.shape, axis)
        if indices.shape not in (values.shape, (values.shape[axis],)):
            raise ShapeError(f"indices of shape {indices.shape} do not suit an input of shape {values.shape}")
        indices = indices if indices.shape == values.shape else _on_axis(indices, axis, rank)
        return _scatter(out, indexed.along_axis(rank, axis), indices, values, self.accumulate, algebra)


@dataclass(frozen=True)
class IndexPut(Indexing):
    """The input written or added into `out` at row-major positions. Indices have the input's shape."""

    accumulate: bool = False

    def _indexed_axis(self, shapes: Sequence[Shape]) -> tuple[int, int]:
        return 0, math.prod(shapes[2])

    def _record(self, operands: Sequence[Node], algebra: Algebra) -> Node:
        (values, _, out), indices = operands, self._indices(operands)
        if indices.shape != values.shape:
            raise ShapeError(f"indices of shape {indices.shape} do not suit an input of shape {values.shape}")
        return _scatter(out, (None,), indices, values, self.accumulate, algebra)


@dataclass(frozen=True)
class Map(Descriptor):
    """An element-wise operation, by its name in tenfold. The inputs broadcast.

    The exponents of `integer_power` are int64, or uint64 for unsigned bases.
    """

    op: str

    def __post_init__(self) -> None:
        if self._name not in OPERATIONS or self._name == "cast":
            raise ArgumentError(f"{self.op!r} is not the name of an element-wise operation, such as 'add' or 'exp'")

    @property
    def _name(self) -> str:
        if self.op in ("round", "integer_power"):
            return "rint" if self.op == "round" else "pow"
        return getattr(getattr(arithmetic, str(self.op), None), "__name__", self.op)

    @property
    def _operation(self) -> Operation:
        return OPERATIONS[self._name]

    @property
    def _scales(self) -> bool:
        return True

    def _input_dtypes(self, dtype: DType) -> tuple[DType, ...]:
        if self.op == "integer_power":
            return dtype, UINT64 if dtype.kind in "bu" else INT64
        ufunc: Any = self._operation.typed_like or self._operation.reference
        return (BOOL, dtype, dtype) if self._operation is WHERE else (dtype,) * int(ufunc.nin)

    def _limits_values(self, dtype: DType) -> bool:
        return self._name == "pow" and dtype.kind == "i"

    def _check_dtype(self, dtype: DType, algebra: Algebra) -> None:
        self._record([build.full((2,), 0, each) for each in (*self._input_dtypes(dtype), dtype)], algebra)

    def _record(self, operands: Sequence[Node], algebra: Algebra) -> Node:
        *inputs, out = operands
        if self._name in ("real", "imag") and inputs[0].dtype.kind != "c":
            raise DTypeError(f"{self.op} needs complex numbers, not {inputs[0].dtype}")
        # A 0-d exponent must stay a number that is given at run time.
        inputs = [node if node.shape else build.reshape(node, (1,)) for node in inputs]
        is_power = self.op == "integer_power"
        result = integer_power(*map(wrap, inputs))._read() if is_power else apply(self._operation, inputs)
        return (
            build.reshape(result, ())
            if not out.shape and result.shape == (1,)
            else build.broadcast_to(result, out.shape)
        )


# The reductions that give values, and those that give positions.
_VALUES = ("sum", "prod", "mean", "max", "min", "max_abs", "top_k")
_POSITIONS = ("argmax", "argmin", "arg_top_k")


@dataclass(frozen=True)
class Reduce(Descriptor):
    """A reduction that keeps the rank. With no axis, it takes the flattened input."""

    op: str
    axis: int | tuple[int, ...] | None = None
    strategy: ReductionStrategy | None = None
    index_dtype: Any = None
    k: int | None = None

    def __post_init__(self) -> None:
        _check_choice(self.op, (*_VALUES, *_POSITIONS))
        if self.strategy is not None and not isinstance(self.strategy, ReductionStrategy):
            raise ArgumentError(f"strategy must be None, Chained, OneShot or Autotune, not {self.strategy!r}")
        if self.op.endswith("top_k") != (self.k is not None):
            raise ArgumentError(f"k is for top_k and arg_top_k, which need it; {self.op} was given k={self.k}")
        if self.k is not None and integer(self.k, "k") < 1:
            raise ArgumentError(f"k must be from 1 to the length of the axis, not {self.k}")
        if self.index_dtype is not None and self.op not in _POSITIONS:
            raise ArgumentError(f"index_dtype is for {', '.join(_POSITIONS)}, not for {self.op}")
        if checked_dtype(self.index_dtype, INT64).kind not in "iu":
            raise DTypeError(f"index_dtype must be an integer dtype, not {np.dtype(self.index_dtype)}")

    @property
    def _scales(self) -> bool:
        return self.op in _VALUES

    def _check_dtype(self, dtype: DType, algebra: Algebra) -> None:
        if self.op == "mean" and dtypes.kind(dtype) not in "fc":
            raise DTypeError(f"a mean keeps its input's dtype, so that must be floating or complex, not {dtype}")
        if self.k is not None and dtype.kind == "c":
            raise DTypeError(f"{self.op} needs real numbers, not {dtype}")
        super()._check_dtype(dtype, algebra)
        name = algebra._for(dtype).add if self.op == "sum" else self.op
        strategies.require_atomic_add(self.strategy, name, dtype, default_place())

    def _record(self, operands: Sequence[Node], algebra: Algebra) -> Node:
        node = flattened(operands[0]) if self.axis is None else operands[0]
        axes = tuple(sorted(checked_axes(self.axis, len(node.shape))))
        index_dtype, count = checked_dtype(self.index_dtype, INT64), math.prod([node.shape[axis] for axis in axes])
        if self.op in _POSITIONS and count - 1 > np.iinfo(index_dtype).max:
            raise DTypeError(f"index_dtype {index_dtype} cannot hold the positions of {count} elements")
        if self.k is not None:
            axis = 0 if self.axis is None else checked_axis(self.axis, len(node.shape))
            k = check_ranking(node, self.k, axis)
            return (
                ranking.top_values(node, k, axis, True)
                if self._scales
                else ranking.top_indices(node, k, axis, True, index_dtype)
            )
        name, node = ("max", apply(OPERATIONS["abs"], (node,))) if self.op == "max_abs" else (self.op, node)
        if not count and name in ("sum", "prod"):
            shape = tuple([1 if axis in axes else extent for axis, extent in enumerate(node.shape)])
            return build.full(shape, algebra.zero if name == "sum" else algebra.one, node.dtype)

        def record(fold: Fold, node: Node) -> Node:
            return reduce(fold, node, axes, True, strategies.resolve(self.strategy, fold, node, axes))

        result = _in_algebra(name, algebra, record, node)
        return result if self._scales else cast(result, index_dtype)


@dataclass(frozen=True)
class Scan(Descriptor):
    """An inclusive running `sum`, `prod`, `max` or `min` along an axis."""

    op: str
    axis: int

    def __post_init__(self) -> None:
        _check_choice(self.op, ("sum", "prod", "max", "min"))

    def _record(self, operands: Sequence[Node], algebra: Algebra) -> Node:
        axis = checked_axis(self.axis, len(operands[0].shape))
        return _in_algebra(self.op, algebra, lambda fold, node: scan(fold, node, axis), operands[0])


@dataclass(frozen=True)
class Contract(Descriptor):
    """An einsum of the inputs."""

    spec: str

    def __post_init__(self) -> None:
        if not isinstance(self.spec, str):
            raise ArgumentError(f"spec must be einsum's subscripts, such as 'ij,jk->ik', not {self.spec!r}")

    @property
    def _scales(self) -> bool:
        return True

    def _input_dtypes(self, dtype: DType) -> tuple[DType, ...]:
        return (dtype,) * (self.spec.count(",") + 1)

    def _check_dtype(self, dtype: DType, algebra: Algebra) -> None:
        algebra._for(dtype)

    def _record(self, operands: Sequence[Node], algebra: Algebra) -> Node:
        inputs, dtype = operands[:-1], operands[0].dtype
        labels = notation.parse(self.spec, tuple([node.shape for node in inputs]))
        nodes = [cast(node, working_dtype(dtype)) for node in inputs]
        with options(matmul="tenfold"):
            return cast(contract_all(nodes, *labels, algebra._for(dtype), may_copy=False), dtype)

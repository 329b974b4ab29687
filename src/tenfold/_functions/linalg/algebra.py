"""Algebras: what "add" and "multiply" mean in a contraction."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import DType
from tenfold._base.errors import ArgumentError, DTypeError
from tenfold._functions.maths import arithmetic
from tenfold._graph import build, formulas
from tenfold._graph.contractions import working_dtype
from tenfold._graph.kinds.contractions import Semiring
from tenfold._graph.operations import Operation
from tenfold._kernels.monoids import Fold, Folding
from tenfold._tensor.operands import PYTHON_NUMBERS, as_node
from tenfold._tensor.tensor import wrap

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_ON_BOOL = {"logical_or": "max", "logical_and": "min"}
_KINDS = {"f": "floating", "b": "bool", "iuf": "integer or floating"}


@dataclass(frozen=True, eq=False, repr=False)
class Algebra:
    """A semiring. `add` and `multiply` are functions of two tensors, written with element-wise operations.

    Both must be associative and commutative, with `zero` and `one` as their identities, and `multiply` must distribute
    over `add`. Each is traced once for each dtype, and must return that dtype.
    """

    add: Callable[[Any, Any], Any]
    multiply: Callable[[Any, Any], Any]
    zero: Any
    one: Any
    name: str = field(default="a custom algebra", kw_only=True)
    _kinds: str = field(default="biufc", kw_only=True)
    _semirings: dict[DType, Semiring] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if not callable(self.add) or not callable(self.multiply):
            raise ArgumentError(f"add and multiply must be functions, not {self.add!r} and {self.multiply!r}")
        if not all(type(x) in PYTHON_NUMBERS or isinstance(x, np.generic) for x in (self.zero, self.one)):
            raise ArgumentError(f"zero and one must be numbers, not {self.zero!r} and {self.one!r}")

    def __repr__(self) -> str:
        return self.name

    def _for(self, dtype: DType) -> Semiring:
        """The semiring for operands of this dtype. Half types are computed in float32."""
        if dtype not in self._semirings:
            if dtypes.kind(dtype) not in self._kinds:
                raise DTypeError(f"{self} needs {_KINDS[self._kinds]} operands, not {dtype}. Convert them with astype.")
            working = working_dtype(dtype)
            zero, one = (self._number(name, working) for name in ("zero", "one"))
            add, multiply = (self._trace(name, working) for name in ("add", "multiply"))
            self._semirings[dtype] = Semiring(
                _as_reduction(add, zero, working), multiply, zero, _as_reduction(multiply, one, working)
            )
        return self._semirings[dtype]

    def _number(self, name: str, dtype: DType) -> Any:
        number = np.asarray(getattr(self, name)).item()
        try:
            held = np.array(number, dtype).item()
        except (OverflowError, TypeError, ValueError):
            held = None
        if held is None or (held != number and dtype.kind not in "fc"):
            raise DTypeError(f"{dtype} cannot hold {number}, the {name} of {self}")
        return held

    def _trace(self, name: str, dtype: DType) -> Operation:
        # Two elements have no truth value, so a Python branch on an operand raises instead of being frozen.
        parameters = [build.adopt(np.ones(2, dtype)) for _ in range(2)]
        try:
            result = as_node(getattr(self, name)(*map(wrap, parameters)))
        except (TypeError, ValueError) as error:
            raise DTypeError(f"the {name} of {self} cannot be traced on {dtype} tensors: {error}") from error
        if result.dtype is not dtype:
            raise DTypeError(f"the {name} of {self} turns {dtype} into {result.dtype}, but must keep its dtype")
        return formulas.operation_of(f"the {name} of {self}", parameters, result)


def _as_reduction(operation: Operation, identity: Any, dtype: DType) -> Fold:
    """The name of the built-in reduction that repeats this operation, or else a custom reduction."""
    name = _REDUCTIONS.get(operation.name) or (_ON_BOOL.get(operation.name) if dtype.kind == "b" else None)
    return name or Folding(operation, identity, dtype)


def checked_algebra(algebra: Any) -> Algebra:
    if not isinstance(algebra, Algebra):
        raise DTypeError(f"algebra must be an Algebra from tenfold.algebra, not {algebra!r}")
    return algebra


STANDARD = Algebra(arithmetic.add, arithmetic.multiply, 0, 1, name="STANDARD")
MAX_PLUS = Algebra(arithmetic.maximum, arithmetic.add, -math.inf, 0, name="MAX_PLUS", _kinds="f")
MIN_PLUS = Algebra(arithmetic.minimum, arithmetic.add, math.inf, 0, name="MIN_PLUS", _kinds="f")
MAX_TIMES = Algebra(arithmetic.maximum, arithmetic.multiply, 0, 1, name="MAX_TIMES", _kinds="iuf")
LOG = Algebra(arithmetic.logaddexp, arithmetic.add, -math.inf, 0, name="LOG", _kinds="f")
BOOLEAN = Algebra(arithmetic.logical_or, arithmetic.logical_and, False, True, name="BOOLEAN", _kinds="b")

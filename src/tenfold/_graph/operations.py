"""The element-wise operations. Each fact about one is stated here, and everything else reads the row."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array, DType
from tenfold._kernels.values import Number

# Rough costs in machine instructions. They steer what is recomputed and how work is split, never a result.
CHEAP, MODERATE, HEAVY = 1, 5, 25


@dataclass(eq=False, slots=True)
class Operation:
    name: str  # as in the Array API standard
    reference: Callable[..., Any]
    cost: int = CHEAP
    # The ufunc whose arity and promotion rules apply, if not the reference. `where` and `cast` have their own rules.
    typed_like: np.ufunc | None = None
    reference_effort: int = 1  # time per element, in units of a NumPy ufunc's
    signatures: dict[Any, Any] = field(default_factory=dict)  # memo of operand types to loop dtypes

    def expand(self, operands: Sequence[Number], operand_dtypes: Sequence[DType], dtype: DType) -> Number:
        """The operation in the IR's primitives, on operands that already have the dtypes of a NumPy loop."""
        raise NotImplementedError


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), dtypes.FLOAT64, x.size).reshape(x.shape).astype(x.dtype)


OPERATIONS: dict[str, Operation] = {
    **{
        name: Operation(name, getattr(np, name))
        for name in """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_invert
        bitwise_or bitwise_right_shift bitwise_xor ceil conj copysign cos cosh divide equal exp expm1 floor
        floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp
        logical_and logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive
        pow reciprocal remainder rint sign signbit sin sinh square sqrt subtract tan tanh trunc""".split()
    },
    "erf": Operation("erf", _erf, HEAVY, typed_like=np.cbrt, reference_effort=50),
    "real": Operation("real", lambda x: x.real.copy(), typed_like=np.abs),
    "imag": Operation("imag", lambda x: x.imag.copy(), typed_like=np.abs),
    "clip": Operation("clip", np._core.umath.clip),
    "where": Operation("where", np.where),
    "cast": Operation("cast", np.ndarray.astype),
}

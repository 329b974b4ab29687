"""The element-wise operations. Each is a row here, and `_kernels/faults.py` says which errors it can have."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, Array, DType, is_half
from tenfold._kernels import values
from tenfold._kernels.maths import (
    arithmetic,
    casts,
    complex_arithmetic,
    complex_exponentials,
    complex_inverses,
    complex_powers,
    exponentials,
    floats,
    halves,
    integers,
    logarithms,
    ordering,
    powers,
    trigonometry,
)
from tenfold._kernels.values import Number, Value

# Rough costs in machine instructions. They steer what is recomputed and how work is split, never a result.
CHEAP, MODERATE, HEAVY = 1, 5, 25

CLIP_UFUNC: np.ufunc = np._core.umath.clip  # type: ignore[attr-defined]

Expansion: TypeAlias = Callable[..., Number]


@dataclass(eq=False, slots=True, weakref_slot=True)
class Operation:
    """An element-wise function: its meaning in NumPy, its cost, and its maths in the kernel IR."""

    name: str  # as in the Array API standard, or else in NumPy
    reference: Callable[..., Any]
    cost: int
    # Keyed by the kinds of operand that each serves: "b" bool, "i" signed, "u" unsigned, "f" float, "c" complex.
    # "V" takes the place of "f" for bfloat16, where ml_dtypes departs from NumPy.
    expansions: dict[str, Expansion]
    exact: bool = False  # on half types the result is a half number already, and needs no rounding
    needs_dtypes: bool = False  # the expansion also takes the last operand's dtype and the result's
    # The ufunc whose arity and promotion rules apply, if not the reference. `where` and `cast` have their own rules.
    typed_like: np.ufunc | None = None
    reference_effort: int = 1  # time per element, in units of a NumPy ufunc's
    signatures: dict[Any, Any] = field(default_factory=dict)  # memo of operand types to loop dtypes

    def expand(
        self, operands: Sequence[Number], operand_dtypes: Sequence[DType], dtype: DType, rounds: bool = True
    ) -> Number:
        """The operation in the IR's primitives, on operands that already have the dtypes of a NumPy loop."""
        source = operand_dtypes[-1]
        kind = source.kind if source.kind in self.expansions else dtypes.kind(source)
        (expansion,) = [expansion for kinds, expansion in self.expansions.items() if kind in kinds]
        result = expansion(*operands, source, dtype) if self.needs_dtypes else expansion(*operands)
        if rounds and is_half(dtype) and not self.exact:
            assert isinstance(result, Value)
            return halves.round_to_half(result, dtype)
        return result


def _numpy(name: str, cost: int, exact: bool = False, needs_dtypes: bool = False, **by_kind: Expansion) -> Operation:
    """A row whose reference is NumPy's function of the same name."""
    effort = 4 if cost >= HEAVY or name == "where" else 1
    return Operation(name, getattr(np, name), cost, by_kind, exact, needs_dtypes, None, effort)


def _same(x: Number) -> Number:
    return x


def _always(answer: bool) -> Expansion:
    return lambda _: values.constant(answer, BOOL)


def _logical(combine: Callable[..., Value]) -> Expansion:
    return lambda *operands: combine(*map(casts.truth, operands))


def _from_math(name: str, expansion: Expansion) -> Operation:
    """A row for a function that only Python's `math` has."""
    function = getattr(math, name)

    def reference(x: Array) -> Array:
        return np.fromiter(map(function, x.ravel().tolist()), dtypes.FLOAT64, x.size).reshape(x.shape).astype(x.dtype)

    return Operation(name, reference, HEAVY, {"f": expansion}, typed_like=np.cbrt, reference_effort=50)


_ROWS = (
    # Arithmetic
    _numpy("add", CHEAP, b=operator.or_, iuf=operator.add, c=complex_arithmetic.add),
    _numpy("subtract", CHEAP, iuf=operator.sub, c=complex_arithmetic.subtract),
    _numpy("multiply", CHEAP, b=operator.and_, iuf=operator.mul, c=complex_arithmetic.multiply),
    _numpy("square", CHEAP, iuf=lambda x: x * x, c=complex_arithmetic.square),
    _numpy("divide", MODERATE, f=operator.truediv, c=complex_arithmetic.divide),
    _numpy("reciprocal", MODERATE, iu=integers.reciprocal, f=lambda x: 1.0 / x, c=complex_arithmetic.reciprocal),
    _numpy("floor_divide", HEAVY, iu=integers.floor_divide, f=arithmetic.floor_divide),
    _numpy("remainder", HEAVY, iu=integers.remainder, f=arithmetic.remainder),
    _numpy("fmod", HEAVY, exact=True, iu=integers.fmod, f=arithmetic.fmod),
    _numpy("deg2rad", CHEAP, f=arithmetic.deg2rad),
    _numpy("rad2deg", CHEAP, f=arithmetic.rad2deg),
    _numpy("nextafter", MODERATE, exact=True, needs_dtypes=True, f=arithmetic.nextafter),
    # Signs and parts
    _numpy("positive", CHEAP, exact=True, iufc=_same),
    _numpy("negative", CHEAP, exact=True, iuf=operator.neg, c=complex_arithmetic.negative),
    _numpy("abs", CHEAP, exact=True, bu=_same, fi=abs, c=complex_arithmetic.absolute),
    _numpy("fabs", CHEAP, exact=True, f=abs),
    _numpy(
        "sign",
        CHEAP,
        exact=True,
        iu=integers.sign,
        f=arithmetic.sign,
        V=arithmetic.bfloat16_sign,
        c=complex_arithmetic.sign,
    ),
    _numpy("signbit", CHEAP, f=floats.sign_bit),
    _numpy("copysign", CHEAP, exact=True, f=values.copysign),
    _numpy("conj", CHEAP, exact=True, iuf=_same, c=complex_arithmetic.conjugate),
    Operation("real", lambda x: x.real.copy(), CHEAP, {"c": lambda z: z.real}, typed_like=np.abs),
    Operation("imag", lambda x: x.imag.copy(), CHEAP, {"c": lambda z: z.imaginary}, typed_like=np.abs),
    # Rounding and conversion
    _numpy("floor", CHEAP, exact=True, biu=_same, f=values.floor),
    _numpy("ceil", CHEAP, exact=True, biu=_same, f=values.ceil),
    _numpy("trunc", CHEAP, exact=True, biu=_same, f=values.trunc),
    _numpy("rint", CHEAP, exact=True, f=values.rint, c=complex_arithmetic.round_parts),
    Operation("cast", np.ndarray.astype, CHEAP, {"biufc": casts.cast}, exact=True, needs_dtypes=True),
    # Comparisons and tests
    _numpy("equal", CHEAP, biufc=ordering.equal),
    _numpy("not_equal", CHEAP, biufc=ordering.not_equal),
    _numpy("less", CHEAP, biufc=ordering.less),
    _numpy("less_equal", CHEAP, biufc=ordering.less_equal),
    _numpy("greater", CHEAP, biufc=ordering.greater),
    _numpy("greater_equal", CHEAP, biufc=ordering.greater_equal),
    _numpy("isnan", CHEAP, biu=_always(False), fc=ordering.has_nan),
    _numpy("isinf", CHEAP, biu=_always(False), f=floats.is_infinite, c=complex_arithmetic.is_infinite),
    _numpy("isfinite", CHEAP, biu=_always(True), f=floats.is_finite, c=complex_arithmetic.is_finite),
    # Choices
    _numpy("where", CHEAP, exact=True, biufc=ordering.where),
    _numpy("maximum", CHEAP, exact=True, b=operator.or_, iuf=ordering.maximum, c=ordering.complex_maximum),
    _numpy("minimum", CHEAP, exact=True, b=operator.and_, iuf=ordering.minimum, c=ordering.complex_minimum),
    _numpy("fmax", CHEAP, exact=True, b=operator.or_, iu=ordering.maximum, f=ordering.fmax, c=ordering.complex_fmax),
    _numpy("fmin", CHEAP, exact=True, b=operator.and_, iu=ordering.minimum, f=ordering.fmin, c=ordering.complex_fmin),
    Operation("clip", CLIP_UFUNC, CHEAP, {"biuf": ordering.clip, "c": ordering.complex_clip}, exact=True),
    # Logic and bits
    _numpy("logical_and", CHEAP, biufc=_logical(operator.and_)),
    _numpy("logical_or", CHEAP, biufc=_logical(operator.or_)),
    _numpy("logical_xor", CHEAP, biufc=_logical(operator.xor)),
    _numpy("logical_not", CHEAP, biufc=_logical(operator.invert)),
    _numpy("bitwise_and", CHEAP, biu=operator.and_),
    _numpy("bitwise_or", CHEAP, biu=operator.or_),
    _numpy("bitwise_xor", CHEAP, biu=operator.xor),
    _numpy("bitwise_invert", CHEAP, biu=operator.invert),
    _numpy("bitwise_left_shift", CHEAP, iu=integers.shift_left),
    _numpy("bitwise_right_shift", CHEAP, iu=integers.shift_right),
    # Powers and roots
    _numpy("sqrt", MODERATE, f=values.sqrt, c=complex_inverses.sqrt),
    _numpy("cbrt", HEAVY, f=powers.cbrt),
    _numpy("hypot", MODERATE, f=powers.hypot),
    _numpy("pow", HEAVY, iu=integers.power, f=powers.power, c=complex_powers.power),
    # Exponentials and logarithms
    _numpy("exp", HEAVY, f=exponentials.exp, c=complex_exponentials.exp),
    _numpy("exp2", HEAVY, f=exponentials.exp2, c=complex_exponentials.exp2),
    _numpy("expm1", HEAVY, f=exponentials.expm1, c=complex_exponentials.expm1),
    _numpy("log", HEAVY, f=logarithms.log, c=complex_inverses.log),
    _numpy("log2", HEAVY, f=logarithms.log2, c=complex_inverses.log2),
    _numpy("log10", HEAVY, f=logarithms.log10, c=complex_inverses.log10),
    _numpy("log1p", HEAVY, f=logarithms.log1p, c=complex_inverses.log1p),
    _numpy("logaddexp", HEAVY, f=logarithms.logaddexp),
    _from_math("erf", exponentials.erf),
    _from_math("erfc", exponentials.erfc),
    # Circular functions
    _numpy("sin", HEAVY, f=trigonometry.sin, c=complex_exponentials.sin),
    _numpy("cos", HEAVY, f=trigonometry.cos, c=complex_exponentials.cos),
    _numpy("tan", HEAVY, f=trigonometry.tan, c=complex_exponentials.tan),
    _numpy("asin", HEAVY, f=trigonometry.asin, c=complex_inverses.asin),
    _numpy("acos", HEAVY, f=trigonometry.acos, c=complex_inverses.acos),
    _numpy("atan", HEAVY, f=trigonometry.atan, c=complex_inverses.atan),
    _numpy("atan2", HEAVY, f=trigonometry.atan2),
    # Hyperbolic functions
    _numpy("sinh", HEAVY, f=exponentials.sinh, c=complex_exponentials.sinh),
    _numpy("cosh", HEAVY, f=exponentials.cosh, c=complex_exponentials.cosh),
    _numpy("tanh", HEAVY, f=exponentials.tanh, c=complex_exponentials.tanh),
    _numpy("asinh", HEAVY, f=logarithms.asinh, c=complex_inverses.asinh),
    _numpy("acosh", HEAVY, f=logarithms.acosh, c=complex_inverses.acosh),
    _numpy("atanh", HEAVY, f=logarithms.atanh, c=complex_inverses.atanh),
)

OPERATIONS: dict[str, Operation] = {row.name: row for row in _ROWS}

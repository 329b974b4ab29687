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

_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)

CLIP_UFUNC: np.ufunc = np._core.umath.clip  # type: ignore[attr-defined]

Expansion: TypeAlias = Callable[..., Number]
# From the gradient `g` of the result, the result `z` and the operands: each operand's gradient, or None for zero. The
# arguments are terms, which have Python's operators and a method for each operation. `g` stands first in a product, so
# that where it is zero by a choice, an infinite factor gives no NaN. A complex factor is not conjugated.
Derivative: TypeAlias = Callable[..., Any]


@dataclass(eq=False, slots=True, weakref_slot=True)
class Operation:
    """An element-wise function: its meaning in NumPy, its cost, its maths in the kernel IR, and its derivative."""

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
    derivative: Derivative | None = None  # None if its result is no floating number, or if it has none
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


def _numpy(
    name: str,
    cost: int,
    d: Derivative | None = None,
    exact: bool = False,
    needs_dtypes: bool = False,
    **by_kind: Expansion,
) -> Operation:
    """A row whose reference is NumPy's function of the same name."""
    effort = 4 if cost >= HEAVY or name == "where" else 1
    return Operation(name, getattr(np, name), cost, by_kind, exact, needs_dtypes, None, effort, d)


def flat(g: Any, z: Any, *operands: Any) -> Any:
    """The derivative of a function that changes only in steps."""
    return (None,) * len(operands)


def _chosen(g: Any, z: Any, x: Any, y: Any) -> Any:
    """The derivative of a choice between two operands. If they tie, each gets half."""
    return (g * (y == z).choose(0.5, 1, z)).only(x == z), (g * (x == z).choose(0.5, 1, z)).only(y == z)


def _clipped(g: Any, z: Any, x: Any, low: Any, high: Any) -> Any:
    inner, of_high = _chosen(g, z, raised := x.maximum(low), high)
    return *_chosen(inner, raised, x, low), of_high


def _powered(g: Any, z: Any, x: Any, y: Any) -> Any:
    return g * (y * x ** ((y == 0) & (x == 0)).choose(1, y - 1, z)), g * (z * (x == 0).choose(1, x, z).log())


def _log_added(g: Any, z: Any, *operands: Any) -> Any:
    return tuple([g * (x - z.isinf().choose(0, z, z)).exp() for x in operands])


def _same(x: Number) -> Number:
    return x


def _always(answer: bool) -> Expansion:
    return lambda _: values.constant(answer, BOOL)


def _logical(combine: Callable[..., Value]) -> Expansion:
    return lambda *operands: combine(*map(casts.truth, operands))


def _from_math(name: str, d: Derivative, expansion: Expansion) -> Operation:
    """A row for a function that only Python's `math` has."""
    function = getattr(math, name)

    def reference(x: Array) -> Array:
        return np.fromiter(map(function, x.ravel().tolist()), dtypes.FLOAT64, x.size).reshape(x.shape).astype(x.dtype)

    return Operation(name, reference, HEAVY, {"f": expansion}, typed_like=np.cbrt, reference_effort=50, derivative=d)


_ROWS = (
    # Arithmetic
    _numpy("add", CHEAP, lambda g, z, x, y: (g, g), b=operator.or_, iuf=operator.add, c=complex_arithmetic.add),
    _numpy("subtract", CHEAP, lambda g, z, x, y: (g, -g), iuf=operator.sub, c=complex_arithmetic.subtract),
    _numpy(
        "multiply",
        CHEAP,
        lambda g, z, x, y: (g * y, g * x),
        b=operator.and_,
        iuf=operator.mul,
        c=complex_arithmetic.multiply,
    ),
    _numpy("square", CHEAP, lambda g, z, x: g * (2 * x), iuf=lambda x: x * x, c=complex_arithmetic.square),
    _numpy(
        "divide", MODERATE, lambda g, z, x, y: (g / y, -g * (z / y)), f=operator.truediv, c=complex_arithmetic.divide
    ),
    _numpy(
        "reciprocal",
        MODERATE,
        lambda g, z, x: -g * (z * z),
        iu=integers.reciprocal,
        f=lambda x: 1.0 / x,
        c=complex_arithmetic.reciprocal,
    ),
    _numpy("floor_divide", HEAVY, flat, iu=integers.floor_divide, f=arithmetic.floor_divide),
    _numpy(
        "remainder",
        HEAVY,
        lambda g, z, x, y: (g, -g * x.floor_divide(y)),
        iu=integers.remainder,
        f=arithmetic.remainder,
    ),
    _numpy(
        "fmod",
        HEAVY,
        lambda g, z, x, y: (g, -g * ((x - z) / y).rint()),
        exact=True,
        iu=integers.fmod,
        f=arithmetic.fmod,
    ),
    _numpy("deg2rad", CHEAP, lambda g, z, x: g * (math.pi / 180), f=arithmetic.deg2rad),
    _numpy("rad2deg", CHEAP, lambda g, z, x: g * (180 / math.pi), f=arithmetic.rad2deg),
    _numpy("nextafter", MODERATE, lambda g, z, x, y: (g, None), exact=True, needs_dtypes=True, f=arithmetic.nextafter),
    # Signs and parts
    _numpy("positive", CHEAP, lambda g, z, x: g, exact=True, biufc=_same),
    _numpy("negative", CHEAP, lambda g, z, x: -g, exact=True, iuf=operator.neg, c=complex_arithmetic.negative),
    _numpy(
        "abs", CHEAP, lambda g, z, x: g * x.sign().conj(), exact=True, bu=_same, fi=abs, c=complex_arithmetic.absolute
    ),
    _numpy("fabs", CHEAP, lambda g, z, x: g * x.sign(), exact=True, f=abs),
    _numpy(
        "sign",
        CHEAP,
        lambda g, z, x: (g * z).imag() * (1j / x) if x.is_complex else None,
        exact=True,
        iu=integers.sign,
        f=arithmetic.sign,
        V=arithmetic.bfloat16_sign,
        c=complex_arithmetic.sign,
    ),
    _numpy("signbit", CHEAP, f=floats.sign_bit),
    _numpy("copysign", CHEAP, lambda g, z, x, y: (g * (x.sign() * z.sign()), None), exact=True, f=values.copysign),
    _numpy("conj", CHEAP, lambda g, z, x: g.conj(), exact=True, iuf=_same, c=complex_arithmetic.conjugate),
    Operation(
        "real", lambda x: x.real.copy(), CHEAP, {"c": lambda z: z.real}, typed_like=np.abs, derivative=lambda g, z, x: g
    ),
    Operation(
        "imag",
        lambda x: x.imag.copy(),
        CHEAP,
        {"c": lambda z: z.imaginary},
        typed_like=np.abs,
        derivative=lambda g, z, x: g * -1j,
    ),
    # Rounding and conversion
    _numpy("floor", CHEAP, flat, exact=True, biu=_same, f=values.floor),
    _numpy("ceil", CHEAP, flat, exact=True, biu=_same, f=values.ceil),
    _numpy("trunc", CHEAP, flat, exact=True, biu=_same, f=values.trunc),
    _numpy("rint", CHEAP, flat, exact=True, f=values.rint, c=complex_arithmetic.round_parts),
    Operation(
        "cast",
        np.ndarray.astype,
        CHEAP,
        {"biufc": casts.cast},
        exact=True,
        needs_dtypes=True,
        derivative=lambda g, z, x: g,
    ),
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
    _numpy("where", CHEAP, lambda g, z, c, x, y: (None, g.only(c), g.only(~c)), exact=True, biufc=ordering.where),
    _numpy("maximum", CHEAP, _chosen, exact=True, b=operator.or_, iuf=ordering.maximum, c=ordering.complex_maximum),
    _numpy("minimum", CHEAP, _chosen, exact=True, b=operator.and_, iuf=ordering.minimum, c=ordering.complex_minimum),
    _numpy(
        "fmax",
        CHEAP,
        _chosen,
        exact=True,
        b=operator.or_,
        iu=ordering.maximum,
        f=ordering.fmax,
        c=ordering.complex_fmax,
    ),
    _numpy(
        "fmin",
        CHEAP,
        _chosen,
        exact=True,
        b=operator.and_,
        iu=ordering.minimum,
        f=ordering.fmin,
        c=ordering.complex_fmin,
    ),
    Operation(
        "clip", CLIP_UFUNC, CHEAP, {"biuf": ordering.clip, "c": ordering.complex_clip}, exact=True, derivative=_clipped
    ),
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
    _numpy("sqrt", MODERATE, lambda g, z, x: g * (0.5 / z), f=values.sqrt, c=complex_inverses.sqrt),
    _numpy("cbrt", HEAVY, lambda g, z, x: g / (3 * z * z), f=powers.cbrt),
    _numpy("hypot", MODERATE, lambda g, z, x, y: (g * (x / z), g * (y / z)), f=powers.hypot),
    _numpy("pow", HEAVY, _powered, iu=integers.power, f=powers.power, c=complex_powers.power),
    # Exponentials and logarithms
    _numpy("exp", HEAVY, lambda g, z, x: g * z, f=exponentials.exp, c=complex_exponentials.exp),
    _numpy("exp2", HEAVY, lambda g, z, x: g * (z * _LN2), f=exponentials.exp2, c=complex_exponentials.exp2),
    _numpy("expm1", HEAVY, lambda g, z, x: g * x.exp(), f=exponentials.expm1, c=complex_exponentials.expm1),
    _numpy("log", HEAVY, lambda g, z, x: g / x, f=logarithms.log, c=complex_inverses.log),
    _numpy("log2", HEAVY, lambda g, z, x: g / (x * _LN2), f=logarithms.log2, c=complex_inverses.log2),
    _numpy("log10", HEAVY, lambda g, z, x: g / (x * _LN10), f=logarithms.log10, c=complex_inverses.log10),
    _numpy("log1p", HEAVY, lambda g, z, x: g / (x + 1), f=logarithms.log1p, c=complex_inverses.log1p),
    _numpy("logaddexp", HEAVY, _log_added, f=logarithms.logaddexp),
    _from_math("erf", lambda g, z, x: g * (_ERF_SLOPE * (-x * x).exp()), exponentials.erf),
    _from_math("erfc", lambda g, z, x: -g * (_ERF_SLOPE * (-x * x).exp()), exponentials.erfc),
    # Circular functions
    _numpy("sin", HEAVY, lambda g, z, x: g * x.cos(), f=trigonometry.sin, c=complex_exponentials.sin),
    _numpy("cos", HEAVY, lambda g, z, x: -g * x.sin(), f=trigonometry.cos, c=complex_exponentials.cos),
    _numpy("tan", HEAVY, lambda g, z, x: g * (1 + z * z), f=trigonometry.tan, c=complex_exponentials.tan),
    _numpy("asin", HEAVY, lambda g, z, x: g / ((1 - x) * (1 + x)).sqrt(), f=trigonometry.asin, c=complex_inverses.asin),
    _numpy(
        "acos", HEAVY, lambda g, z, x: -g / ((1 - x) * (1 + x)).sqrt(), f=trigonometry.acos, c=complex_inverses.acos
    ),
    _numpy("atan", HEAVY, lambda g, z, x: g / (1 + x * x), f=trigonometry.atan, c=complex_inverses.atan),
    _numpy("atan2", HEAVY, lambda g, z, x, y: (g * (y / (r := x * x + y * y)), -g * (x / r)), f=trigonometry.atan2),
    # Hyperbolic functions
    _numpy("sinh", HEAVY, lambda g, z, x: g * x.cosh(), f=exponentials.sinh, c=complex_exponentials.sinh),
    _numpy("cosh", HEAVY, lambda g, z, x: g * x.sinh(), f=exponentials.cosh, c=complex_exponentials.cosh),
    _numpy("tanh", HEAVY, lambda g, z, x: g * (1 - z * z), f=exponentials.tanh, c=complex_exponentials.tanh),
    _numpy("asinh", HEAVY, lambda g, z, x: g / (1 + x * x).sqrt(), f=logarithms.asinh, c=complex_inverses.asinh),
    _numpy(
        "acosh",
        HEAVY,
        lambda g, z, x: g / ((x - 1).sqrt() * (x + 1).sqrt()),
        f=logarithms.acosh,
        c=complex_inverses.acosh,
    ),
    _numpy("atanh", HEAVY, lambda g, z, x: g / ((1 - x) * (1 + x)), f=logarithms.atanh, c=complex_inverses.atanh),
)

OPERATIONS: dict[str, Operation] = {row.name: row for row in _ROWS}

"""Exponentials, the hyperbolic functions and the error functions.

All write their argument as `n log(2) + r` with `|r| <= log(2) / 2`, take a polynomial in `r`, and build `2**n` from
bits. Arguments are clamped to where the result has saturated, so there is no branch.
"""

from __future__ import annotations

import math
from typing import Any

from tenfold._base.dtypes import FLOAT32, FLOAT64, DType
from tenfold._kernels.maths import coefficients
from tenfold._kernels.maths.floats import at_least, at_most, bits, format_of, polynomial, power_of_two
from tenfold._kernels.values import Value, copysign, fma, select

LN2 = math.log(2)
LOG2_E = 1 / LN2

# The polynomial of erf, and the end of its interval, where erf rounds to 1.
_ERF: dict[DType, tuple[Any, float]] = {
    FLOAT32: (coefficients.ERF_FLOAT32, 4.0),
    FLOAT64: (coefficients.ERF_FLOAT64, 6.0),
}
# The polynomial of erfc, the centre of its variable, and where erfc underflows.
_ERFC: dict[DType, tuple[Any, float, float]] = {
    FLOAT32: (coefficients.ERFC_FLOAT32, 2.0, 10.1),
    FLOAT64: (coefficients.ERFC_FLOAT64, 4.0, 27.3),
}


def nearest_integer(x: Value, factor: float, offset: int) -> tuple[Value, Value]:
    """The whole number `n` nearest to `x * factor`, and a float whose low bits hold `n + offset`."""
    rounder = format_of(x).rounder + offset
    held = x + rounder if factor == 1 else fma(x, factor, rounder)
    return held - rounder, held


def reduce(x: Value, offset: int) -> tuple[Value, Value]:
    """`r`, and a float whose low bits hold `n + offset`."""
    n, held = nearest_integer(x, LOG2_E, offset)
    high, low = coefficients.LN2[x.dtype]
    return fma(n, -low, fma(n, -high, x)), held


def small_expm1(r: Value) -> Value:
    return fma(r * r, polynomial(r, coefficients.EXPM1[r.dtype]), r)


def scale(x: Value, held: Value) -> Value:
    """`x * 2**n` for `held` with an offset of twice the bias. Two factors reach subnormals and infinity."""
    first = bits(held) >> 1
    return x * power_of_two(first, x.dtype) * power_of_two(bits(held) - first, x.dtype)


def _saturate(x: Value, per_octave: float) -> Value:
    # The lower end is far below the subnormals, which some CPUs are slow to produce.
    limit = 1.5 * format_of(x).bias * per_octave
    return at_most(at_least(x, -limit), limit)


def exp(x: Value) -> Value:
    r, held = reduce(_saturate(x, LN2), 2 * format_of(x).bias)
    return scale(polynomial(r, (1.0, *coefficients.EXP[x.dtype])), held)


def accurate_exp(x: Value) -> Value:
    """`exp` within 1 ULP, for one more instruction. That leaves room for the errors of a larger formula."""
    r, held = reduce(_saturate(x, LN2), 2 * format_of(x).bias)
    return scale(small_expm1(r) + 1.0, held)


def exp2(x: Value) -> Value:
    x = _saturate(x, 1.0)
    n, held = nearest_integer(x, 1, 2 * format_of(x).bias)
    return scale(polynomial(x - n, (1.0, *coefficients.EXP2[x.dtype])), held)


def expm1(x: Value) -> Value:
    layout = format_of(x)
    clamped = at_most(at_least(x, -layout.width * LN2), (layout.bias + 1.25) * LN2)
    # Work at half size, since 2**n overflows a little before the result does.
    r, held = reduce(clamped, layout.bias - 1)
    half_power = power_of_two(held, x.dtype)
    result = fma(half_power, small_expm1(r), half_power - 0.5) * 2.0
    return select(abs(x) < 2.0**-layout.width, x, result)


def sinh_and_cosh(x: Value) -> tuple[Value, Value]:
    layout = format_of(x)
    # The powers are an eighth of 2**n and 2**-n, so that they cannot overflow, and the series make up for it.
    r, held = reduce(at_most(abs(x), (layout.bias + 2.25) * LN2), layout.bias - 3)
    rising = power_of_two(held, x.dtype)
    # Once the falling power is too small to matter, it stops short of underflow.
    falling = (2 * layout.bits_of_power(-3) - bits(at_most(rising, 2.0**layout.width))).bits_as(x.dtype)
    total, difference = rising + falling, rising - falling
    square = r * r
    odd = fma(r * square, polynomial(square, [4 * term for term in coefficients.SINH[x.dtype]]), r * 4.0)
    even = square * polynomial(square, [4 * term for term in coefficients.COSH[x.dtype]])
    sinh = fma(difference, 4.0, fma(total, odd, difference * even))
    cosh = fma(total, 4.0, fma(difference, odd, total * even))
    return copysign(sinh, x), cosh


def sinh(x: Value) -> Value:
    return sinh_and_cosh(x)[0]


def cosh(x: Value) -> Value:
    return sinh_and_cosh(x)[1]


def _with_sign_of(result: Value, x: Value, magnitude: Value) -> Value:
    """`copysign` for a result that is not negative, in one instruction fewer given the magnitude of `x`."""
    return (bits(result) | (bits(x) ^ bits(magnitude))).bits_as(x.dtype)


def tanh(x: Value) -> Value:
    """With `2|x| = n log(2) + 2 r` and `a = r coth(r) + r`, `exp(2 r)` is `a / (a - 2 r)`.

    That quotient merges with the one in tanh, and its series is much shorter than the exponential's.
    """
    layout, magnitude = format_of(x), abs(x)
    clamped = at_most(magnitude, layout.width * LN2 / 2)
    n, held = nearest_integer(clamped, 2 * LOG2_E, layout.bias - 1)
    r = fma(n, -LN2 / 2, clamped)  # tanh flattens faster than the error of this one-part constant grows
    square = r * r
    a = fma(square, polynomial(square, coefficients.COTH[x.dtype]), r) + 1.0
    half_power = power_of_two(held, x.dtype)
    return _with_sign_of(fma(half_power - 0.5, a, r) / fma(half_power + 0.5, a, -r), x, magnitude)


def erf(x: Value) -> Value:
    """`-expm1(log(erfc(|x|)))`, where the logarithm is smooth enough for one polynomial over the whole range."""
    series, limit = _ERF[x.dtype]
    magnitude = abs(x)
    clamped = at_most(magnitude, limit)
    decay = fma(clamped, polynomial(clamped, series[x.dtype]), clamped)
    n, held = nearest_integer(decay, -LOG2_E, format_of(x).bias)
    power = power_of_two(held, x.dtype)
    return _with_sign_of(fma(-power, small_expm1(fma(n, -LN2, -decay)), 1.0 - power), x, magnitude)


def erfc(x: Value) -> Value:
    series, centre, limit = _ERFC[x.dtype]
    a = at_most(abs(x), limit)
    # Each quotient is corrected by its remainder, since the roundings of the sums in it would add up to 2 ULP.
    inverse = 1.0 / (a + centre)
    rough = (a - centre) * inverse
    u = fma(fma(rough, -a, fma(rough + 1.0, -centre, a)), inverse, rough)
    excess, half_inverse = polynomial(u, series[x.dtype]), 0.5 / (a + 0.5)
    rough = fma(excess, half_inverse, half_inverse)
    scaled = fma(fma(fma(rough, -a, 0.5), 2.0, excess - rough), half_inverse, rough)
    square = a * a
    tail = fma(fma(-a, a, square), scaled, scaled) * accurate_exp(-square)
    return select(x < 0.0, 2.0 - tail, tail)

"""Logarithms and the inverse hyperbolic functions.

All write their argument as `2**e * (1 + f)` with `1 + f` between `sqrt(1/2)` and `sqrt(2)`, and take a series in `f`.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tenfold._base.dtypes import FLOAT32
from tenfold._kernels.maths import coefficients
from tenfold._kernels.maths.exponentials import LN2, LOG2_E, accurate_exp
from tenfold._kernels.maths.floats import (
    at_least,
    bits,
    format_of,
    is_not_positive_normal,
    polynomial,
    signed_bits,
)
from tenfold._kernels.values import Value, call, copysign, fma, rarely, select, sqrt

LOG10_E = math.log10(math.e)


def decompose(x: Value) -> tuple[Value, Value]:
    """`e` as a float, and the bits that it adds to `1 + f`. `x` must be positive and normal."""
    layout = format_of(x)
    lowest = layout.bits_of_power(-1) + int((math.sqrt(2) - 1) * 2**layout.fraction_bits)
    above = bits(x) - lowest
    exponent_bits = above & -(1 << layout.fraction_bits)
    if x.dtype is FLOAT32:
        return (signed_bits(above) >> layout.fraction_bits).to(FLOAT32), exponent_bits
    # AVX2 can neither convert an int64 nor shift one arithmetically. Place e + 2048 in the low bits of 2**52 instead.
    held = (above >> layout.fraction_bits) ^ (layout.bits_of_power(52) + 2048)
    return held.bits_as(x.dtype) - (2.0**52 + 2048), exponent_bits


def exponent_and_fraction(x: Value) -> tuple[Value, Value]:
    """`e` and `f`, both exact."""
    exponent, exponent_bits = decompose(x)
    return exponent, (bits(x) - exponent_bits).bits_as(x.dtype) - 1.0


def small_log1p(f: Value) -> Value:
    if f.dtype is FLOAT32:
        return fma(f * f, polynomial(f, coefficients.LOG1P[FLOAT32]), f)
    # A division shortens the float64 series threefold. Since 2 s = f - s f, its rounding stays out of the first term.
    s = f / (f + 2.0)
    square = s * s
    return fma(s, fma(square, polynomial(square, coefficients.LOG_RATIO[f.dtype]), -f), f)


def _logarithm(name: str, x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    exponent, f = exponent_and_fraction(x)
    fast = combine(exponent, small_log1p(f))
    # Zeros and negative numbers are common enough, under a `where`, to deserve better than a library call.
    special = select(x.equals(0.0), -math.inf, select(x < 0.0, math.nan, x))
    subnormal = (x > 0.0) & (x < format_of(x).smallest_normal)
    return rarely(is_not_positive_normal(x), rarely(subnormal, call(name, x), special), fast)


def log(x: Value) -> Value:
    return _logarithm("log", x, lambda exponent, rest: fma(exponent, LN2, rest))


def log2(x: Value) -> Value:
    return _logarithm("log2", x, lambda exponent, rest: fma(rest, LOG2_E, exponent))


def log10(x: Value) -> Value:
    # The two-part constant makes powers of ten give whole numbers.
    high, low = coefficients.LOG10_2[x.dtype]
    return _logarithm("log10", x, lambda exponent, rest: fma(exponent, high, fma(rest, LOG10_E, exponent * low)))


def plain_log1p(x: Value) -> Value:
    """`log1p` for NaN, or for `x` above -1 and a few octaves short of overflow. A zero loses its sign."""
    exponent, exponent_bits = decompose(x + 1.0)
    inverse_power = (format_of(x).bits_of_power(0) - exponent_bits).bits_as(x.dtype)
    f = fma(x, inverse_power, inverse_power - 1.0)  # from x itself, since 1 + x has lost its low bits
    return fma(exponent, LN2, small_log1p(f))


def _is_huge(x: Value) -> Value:
    """Whether the square might overflow."""
    return x > 2.0 ** (format_of(x).bias // 2 - 1)


def log1p(x: Value) -> Value:
    special = select(x.equals(-1.0), -math.inf, x.like(math.nan))
    slow = rarely(_is_huge(x), call("log1p", x), special)
    return rarely((x <= -1.0) | _is_huge(x), slow, copysign(plain_log1p(x), x))


def logaddexp(x: Value, y: Value) -> Value:
    gap = select(x.equals(y), 0.0, -abs(x - y))  # equal infinities have no difference
    return at_least(x, y) + plain_log1p(accurate_exp(gap))


def asinh(x: Value) -> Value:
    magnitude = abs(x)
    ratio = magnitude / (sqrt(fma(x, x, 1.0)) + 1.0)
    fast = copysign(plain_log1p(fma(magnitude, ratio, magnitude)), x)
    return rarely(_is_huge(magnitude), call("asinh", x), fast)


def acosh(x: Value) -> Value:
    excess = x - 1.0
    fast = plain_log1p(excess + sqrt(fma(excess, excess, excess + excess)))
    return rarely(_is_huge(x), call("acosh", x), select(x < 1.0, math.nan, fast))


def atanh(x: Value) -> Value:
    magnitude = abs(x)
    inside = plain_log1p((magnitude + magnitude) / (1.0 - magnitude)) * 0.5
    outside = select(magnitude.equals(1.0), math.inf, x.like(math.nan))
    return copysign(select(magnitude < 1.0, inside, outside), x)

"""Real powers and roots.

`power` carries its logarithm in extra precision and rounds once at the end, so it is exact whenever the true result is
a float: `10.0 ** 15` and `9.0 ** 0.5` come out whole.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TypeVar

from tenfold._base.dtypes import FLOAT32, FLOAT64, INT32
from tenfold._kernels.maths import coefficients, extended, has_exact_floats
from tenfold._kernels.maths.exponentials import LOG2_E, nearest_integer
from tenfold._kernels.maths.extended import Pair
from tenfold._kernels.maths.floats import (
    at_least,
    at_most,
    bits,
    flip_sign,
    format_of,
    is_finite,
    is_not_positive_normal,
    polynomial,
    power_of_two,
)
from tenfold._kernels.maths.logarithms import exponent_and_fraction
from tenfold._kernels.values import Value, call, copysign, fma, rarely, select, sqrt, trunc

_Factor = TypeVar("_Factor", Value, Pair)


def power(x: Value, y: Value) -> Value:
    if not has_exact_floats.get():
        return call("pow", x, y)
    magnitude = abs(x)
    fast, out_of_range = (_power_float32 if x.dtype is FLOAT32 else _power_float64)(magnitude, y)
    vanishes = x.equals(0.0) & (y > 0.0)
    whole, half = trunc(y).equals(y), y * 0.5
    odd = whole & trunc(half).differs(half)
    fast = flip_sign(select(vanishes, 0.0, fast), select(odd, x, 0.0))
    fast = select((x < 0.0) & ~whole, math.nan, fast)
    return rarely((is_not_positive_normal(magnitude) | out_of_range) & ~vanishes, call("pow", x, y), fast)


def constant_power(exponent: float, x: Value) -> Value:
    """A power by products, for an exponent that is a small multiple of a half. Long products use extra precision."""
    if not has_exact_floats.get():
        return power(x, x.like(exponent))
    count, has_root = int(abs(exponent)), exponent % 1 != 0
    is_brief = count - 1 + 2 * has_root + (exponent < 0) <= 3
    if x.dtype is FLOAT32 and not is_brief:
        wide = 1.0 / x.to(FLOAT64) if exponent < 0 else x.to(FLOAT64)
        product = _repeated(wide, count, operator.mul)
        if not has_root:
            return product.to(FLOAT32)
        # The roots of minus infinity and of minus zero are those of their magnitudes.
        is_negative = (x < 0.0) & (x > -math.inf)
        return select(is_negative, math.nan, abs(product * sqrt(abs(wide))).to(FLOAT32))
    if is_brief:
        product = _repeated(x, count, operator.mul) if count else x.like(1.0)
    else:
        rough, low = _repeated(Pair(x, x.like(0.0)), count, extended.multiply)
        product = copysign(rough + low, rough)
    product = abs(product * sqrt(x)) if has_root else product
    result = 1.0 / product if exponent < 0 else product
    # The base tells whether the product may leave the range, long before the product itself is known.
    least = (format_of(x).smallest_normal * (2.0 if is_brief else 2.0**60)) ** (1 / max(abs(exponent), 1))
    strays = ((abs(x) < least) & x.differs(0.0)) | (abs(x) > 1 / least)
    return rarely(strays, call("pow", x, x.like(exponent)), result)


def _repeated(x: _Factor, count: int, multiply: Callable[[_Factor, _Factor], _Factor]) -> _Factor:
    result = x
    for bit in bin(count)[3:]:
        result = multiply(result, result)
        result = multiply(result, x) if bit == "1" else result
    return result


def _power_float32(x: Value, y: Value) -> tuple[Value, Value]:
    """The power of a positive normal number, and whether it is not to be trusted."""
    exponent, f = (part.to(FLOAT64) for part in exponent_and_fraction(x))
    s = f / (f + 2.0)
    octaves = y.to(FLOAT64) * fma(s, polynomial(s * s, coefficients.LOG2_RATIO_SHORT[FLOAT64]), exponent)
    octaves = at_most(at_least(octaves, -256.0), 256.0)
    n, held = nearest_integer(octaves, 1, format_of(octaves).bias)
    result = polynomial(octaves - n, (1.0, *coefficients.EXP2_SHORT[FLOAT64])) * power_of_two(held, FLOAT64)
    return result.to(FLOAT32), ~is_finite(y)


def _power_float64(x: Value, y: Value) -> tuple[Value, Value]:
    """As `_power_float32`."""
    growth = extended.scale(extended_log(*exponent_and_fraction(x)), y)
    result, held = extended_exp(growth, format_of(x).bias)
    return result * power_of_two(held, FLOAT64), ~(abs(growth.high) < 708.0)


def extended_exp(growth: Pair, offset: int) -> tuple[Value, Value]:
    """`exp(growth) / 2**n`, rounded once, and a float whose low bits hold `n + offset`."""
    n, held = nearest_integer(growth.high, LOG2_E, offset)
    high, low = coefficients.LN2[n.dtype]
    r, r_low = fma(n, -high, growth.high), fma(n, -low, growth.low)
    linear, half = extended.ordered_sum(r.like(1.0), r), r * 0.5
    quadratic = fma(r, half, linear.high)
    dropped = fma(r, half, linear.high - quadratic) + linear.low
    rest = fma(r * r * r, polynomial(r, coefficients.EXP_LONG[FLOAT64]), dropped)
    return quadratic + fma(r_low, quadratic + rest, rest), held


def extended_log(exponent: Value, f: Value) -> Pair:
    """`log(2**exponent * (1 + f))`, to about 11 more bits than the dtype has."""
    inverse = 1.0 / (f + 2.0)
    s = f * inverse
    s_low = fma(-s, f, fma(s, -2.0, f)) * inverse
    square = extended.exact_product(s, s)
    z = square.high
    series = polynomial(z, coefficients.LOG_RATIO_LONG[FLOAT64])
    factor = extended.plus_series(coefficients.TWO_THIRDS[f.dtype], z, series)
    cubic = extended.multiply(extended.scale(square, s), factor)
    octaves = extended.scale(Pair(*map(f.like, coefficients.LN2[f.dtype])), exponent)
    partial = extended.ordered_sum(octaves.high, s + s)
    total = extended.ordered_sum(partial.high, cubic.high)
    # The slope of the series, 2 / (1 - z), carries what the division dropped.
    dropped = fma(s_low * 2.0, fma(z, z, z) + 1.0, cubic.low)
    return Pair(total.high, (octaves.low + partial.low) + (total.low + dropped))


def hypot(x: Value, y: Value) -> Value:
    layout = format_of(x)
    total = fma(x, x, y * y)
    underflows = (total < layout.smallest_normal * 4) & (x.differs(0.0) | y.differs(0.0))
    return rarely(underflows | ~(total < math.inf), call("hypot", x, y), sqrt(total))


def cbrt(x: Value) -> Value:
    """Refine the inverse root, which needs no division, and then the root itself."""
    layout = format_of(x)
    is_small = abs(x) < 1.0
    magnitude = abs(x) * select(is_small, x.like(2.0**54), 2.0**-54)  # far from both ends of the range
    # A float's bits are its logarithm, offset by the bias less about 0.05. Minus a third of them is within 4%.
    spare = layout.width - 32
    top = (bits(magnitude) >> spare).to(INT32).to(FLOAT32)
    seed = fma(top, -1 / 3, 4 / 3 * (layout.bias - 0.05) * 2.0 ** (layout.fraction_bits - spare))
    inverse = (bits(seed.to(INT32)).to(bits(x).dtype) << spare).bits_as(x.dtype)
    binomial = (1 / 3, 2 / 9, 14 / 81)  # of (1 - shortfall) ** (-1/3), after its leading 1
    for terms in (3,) if x.dtype is FLOAT32 else (3, 2):
        shortfall = fma(-(magnitude * inverse), inverse * inverse, 1.0)
        inverse = fma(inverse * shortfall, polynomial(shortfall, binomial[:terms]), inverse)
    square = inverse * inverse
    root = magnitude * square
    root = fma(fma(-(root * root), root, magnitude), square * (1 / 3), root)
    return select(is_not_positive_normal(magnitude), x, copysign(root * select(is_small, x.like(2.0**-18), 2.0**18), x))

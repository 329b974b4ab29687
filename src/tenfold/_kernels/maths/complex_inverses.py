"""The complex functions with branch cuts: square root, logarithms, and the inverse circular and hyperbolic functions.

The sign of a zero chooses the side of a cut, and special values follow Annex G of C99.
"""

from __future__ import annotations

import math

from tenfold._kernels import values
from tenfold._kernels.maths import complex_arithmetic, extended, logarithms
from tenfold._kernels.maths.complex_arithmetic import is_infinite, larger_part, scale
from tenfold._kernels.maths.complex_exponentials import over_i, times_i
from tenfold._kernels.maths.exponentials import LN2, LOG2_E
from tenfold._kernels.maths.floats import at_least, at_most, format_of, is_nan
from tenfold._kernels.maths.ordering import has_nan
from tenfold._kernels.maths.trigonometry import atan2
from tenfold._kernels.values import Complex, Value, call, copysign, fma, rarely, select


def _balancing_octaves(x: Value) -> int:
    return 3 * (format_of(x).bias + 1) // 4


def _by_size(z: Complex, tiny: float, ordinary: float, huge: float) -> Value:
    size, limit = larger_part(z), 2.0 ** (_balancing_octaves(z.real) // 2)
    return select(size > limit, huge, select(size < 1 / limit, tiny, size.like(ordinary)))


def balance(z: Complex) -> tuple[Complex, Value]:
    """A number whose squared modulus is well within range, and the exponent of two that restores `z`."""
    octaves = _balancing_octaves(z.real)
    return scale(z, _by_size(z, 2.0**octaves, 1.0, 2.0**-octaves)), _by_size(z, -octaves, 0.0, octaves)


def is_zero(z: Complex) -> Value:
    return z.real.equals(0.0) & z.imaginary.equals(0.0)


def sqrt(z: Complex) -> Complex:
    x, y = z
    (a, b), half = balance(z)[0], _balancing_octaves(x) // 2
    larger = values.sqrt((abs(a) + values.sqrt(fma(a, a, b * b))) * 0.5) * _by_size(z, 2.0**-half, 1.0, 2.0**half)
    larger = select(is_infinite(z), math.inf, larger)
    smaller = select(is_zero(z) | abs(y).equals(math.inf), abs(y), abs(y) / (larger + larger))
    return Complex(select(x < 0.0, smaller, larger), copysign(select(x < 0.0, larger, smaller), y))


def _log_modulus(z: Complex, real_low: Value | None = None) -> Value:
    """`log|z + real_low|`. The squares are exact, so it stays accurate near the unit circle."""
    (x, y), octaves = balance(z)
    first, second = extended.exact_product(x, x), extended.exact_product(y, y)
    low = first.low + second.low
    if real_low is not None:
        low = fma(x + x, select(octaves.equals(0.0), real_low, 0.0), low)
    exponent, exponent_bits = logarithms.decompose(first.high + second.high)
    inverse_power = (format_of(x).bits_of_power(0) - exponent_bits).bits_as(x.dtype)
    f = fma(at_least(first.high, second.high), inverse_power, -1.0)
    f = fma(low, inverse_power, fma(at_most(first.high, second.high), inverse_power, f))
    result = fma(fma(exponent, 0.5, octaves), LN2, logarithms.small_log1p(f) * 0.5)
    return select(is_infinite(z), math.inf, select(is_zero(z), -math.inf, result))


def log(z: Complex) -> Complex:
    return Complex(_log_modulus(z), atan2(z.imaginary, z.real))


def log2(z: Complex) -> Complex:
    return scale(log(z), LOG2_E)


def log10(z: Complex) -> Complex:
    return scale(log(z), logarithms.LOG10_E)


def log1p(z: Complex) -> Complex:
    real, low = extended.exact_sum(z.real, z.real.like(1.0))
    return Complex(_log_modulus(Complex(real, z.imaginary), low), atan2(z.imaginary, real))


def _roots_at_branch_points(z: Complex) -> tuple[Complex, Complex, Value]:
    """`sqrt(1 - z)`, `sqrt(1 + z)` and the imaginary part of `asin(z)`. Kahan showed that these never cancel."""
    # Far out, dividing by four leaves the angle as it is, and keeps the products below from overflowing.
    far = larger_part(z) > 2.0 ** format_of(z.real).width
    x, y = scale(z, select(far, 0.25, z.real.like(1.0)))
    below, above = sqrt(Complex(1.0 - x, -y)), sqrt(Complex(1.0 + x, y))
    height = logarithms.asinh(abs(fma(below.real, above.imaginary, -(below.imaginary * above.real))))
    height = select(is_infinite(z), math.inf, select(far, height + 2 * LN2, height))
    return below, above, copysign(height, z.imaginary)  # on a GPU, arithmetic loses the sign of a NaN


def asin(z: Complex) -> Complex:
    x, y = z
    below, above, height = _roots_at_branch_points(z)
    far = larger_part(z) > 2.0 ** format_of(x).width
    run = select(far | is_infinite(z), abs(y), fma(below.real, above.real, -(below.imaginary * above.imaginary)))
    return Complex(select(x.equals(0.0), x, atan2(x, run)), height)


def acos(z: Complex) -> Complex:
    x, y = z
    below, above, height = _roots_at_branch_points(z)
    infinite = is_infinite(z)
    angle = atan2(select(infinite, abs(y), below.real), select(infinite, x, above.real))
    return Complex(select(x.equals(0.0), math.pi / 2, select(infinite, angle, angle + angle)), -height)


def asinh(z: Complex) -> Complex:
    imaginary, real = asin(Complex(z.imaginary, z.real))
    return Complex(real, imaginary)


def acosh(z: Complex) -> Complex:
    angle, height = acos(z)
    return Complex(abs(height), copysign(angle, z.imaginary))


def atanh(z: Complex) -> Complex:
    x, y = abs(z.real), z.imaginary
    limit = 2.0 ** (format_of(x).bias // 2 - 4)
    gap = 1.0 - x
    real = logarithms.plain_log1p(x * 4.0 / fma(gap, gap, y * y)) * 0.25
    imaginary = atan2(y + y, fma(-y, y, gap * (1.0 + x))) * 0.5
    # The squares above underflow beside the poles, and overflow far out, where atanh(z) is 1 / z and a quarter turn.
    real = rarely(gap.equals(0.0) & (abs(y) < 1 / limit), (LN2 - call("log", abs(y))) * 0.5, real)
    far = (x > limit) | (abs(y) > limit)
    real = rarely(far, select(is_infinite(z), 0.0, complex_arithmetic.reciprocal(z).real), real)
    imaginary = select(far & ~is_nan(y) & (is_infinite(z) | ~has_nan(z)), copysign(math.pi / 2, y), imaginary)
    return Complex(copysign(select(x.equals(0.0), x, real), z.real), imaginary)


def atan(z: Complex) -> Complex:
    return over_i(atanh(times_i(z)))

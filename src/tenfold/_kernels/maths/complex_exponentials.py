"""Complex exponentials, and the hyperbolic and circular functions. Special values follow Annex G of C99."""

from __future__ import annotations

import math
from collections.abc import Callable

from tenfold._kernels.maths import coefficients, exponentials, extended
from tenfold._kernels.maths.complex_arithmetic import scale
from tenfold._kernels.maths.exponentials import LN2
from tenfold._kernels.maths.extended import Pair
from tenfold._kernels.maths.floats import flip_sign, format_of, is_finite, is_infinite
from tenfold._kernels.maths.ordering import select_complex
from tenfold._kernels.maths.trigonometry import sin_and_cos
from tenfold._kernels.values import Complex, Value, copysign, fma, select, sqrt


def _direction(angle: Value) -> Complex:
    sine, cosine = sin_and_cos(angle)
    return Complex(cosine, sine)


def _grow(direction: Complex, x: Value, exponential: Callable[[Value], Value], per_octave: float) -> Complex:
    """`direction * exponential(x)`, in two halves if the exponential alone might overflow."""
    large = x > format_of(x).bias * per_octave
    factor = exponential(select(large, x * 0.5, x))
    return scale(scale(direction, factor), select(large, factor, 1.0))


def _with_exponential_limits(z: Complex, result: Complex) -> Complex:
    x, y = z
    lost_angle = is_infinite(x) & ~is_finite(y)
    limit = Complex(select(x > 0.0, x, 0.0), select(x > 0.0, math.nan, copysign(0.0, y)))
    real, imaginary = select_complex(lost_angle, limit, result)
    return Complex(real, select(y.equals(0.0), y, imaginary))


def exp(z: Complex) -> Complex:
    return _with_exponential_limits(z, _grow(_direction(z.imaginary), z.real, exponentials.accurate_exp, LN2))


def _correction(x: Pair) -> Value:
    """The low part, if it is small enough for a second-order correction."""
    return select(abs(x.low) < 2.0 ** -(format_of(x.low).fraction_bits // 4), x.low, 0.0)


def _extended_direction(angle: Pair, stretch: Value) -> Complex:
    (cosine, sine), turn = _direction(angle.high), _correction(angle)
    stretch = fma(turn * -0.5, turn, stretch)  # a step along the tangent leaves the circle
    # The corrections are summed first, so that each part rounds once.
    return Complex(cosine + fma(cosine, stretch, -sine * turn), sine + fma(sine, stretch, cosine * turn))


def extended_exp(real: Pair, imaginary: Pair) -> Complex:
    result = _grow(_extended_direction(imaginary, _correction(real)), real.high, exponentials.accurate_exp, LN2)
    return _with_exponential_limits(Complex(real.high, imaginary.high), result)


def exp2(z: Complex) -> Complex:
    angle = extended.scale(Pair(*map(z.real.like, coefficients.LN2[z.real.dtype])), z.imaginary)
    direction = _extended_direction(angle, z.real.like(0.0))
    return _with_exponential_limits(z, _grow(direction, z.real, exponentials.exp2, 1.0))


def expm1(z: Complex) -> Complex:
    """C has no such function, so special values are those of NumPy's formula, which this one shares."""
    x = z.real
    direction = cosine, sine = _direction(z.imaginary)
    real, imaginary = _grow(direction, x, exponentials.accurate_exp, LN2)
    versine = select(cosine > 0.0, sine * sine / (1.0 + cosine), 1.0 - cosine)
    return Complex(select(abs(x) < 1.0, fma(exponentials.expm1(x), cosine, -versine), real - 1.0), imaginary)


def _hyperbolic_factors(x: Value) -> tuple[Value, Value, Value]:
    """sinh and cosh, short of a common factor that is held back if they might overflow, and that factor."""
    large = abs(x) > format_of(x).bias * LN2
    sinh, cosh = exponentials.sinh_and_cosh(select(large, x * 0.5, x))
    return sinh, cosh, select(large, cosh + cosh, 1.0)


def sinh(z: Complex) -> Complex:
    x, y = z
    (sinh, cosh, rest), (cosine, sine) = _hyperbolic_factors(x), _direction(y)
    real = select((x.equals(0.0) | is_infinite(x)) & ~is_finite(y), abs(x), sinh * cosine * rest)
    return Complex(real, select(y.equals(0.0), y, cosh * sine * rest))


def cosh(z: Complex) -> Complex:
    x, y = z
    (sinh, cosh, rest), (cosine, sine) = _hyperbolic_factors(x), _direction(y)
    real = select(is_infinite(x) & ~is_finite(y), math.inf, cosh * cosine * rest)
    vanishes = y.equals(0.0) | (x.equals(0.0) & ~is_finite(y))
    return Complex(real, select(vanishes, flip_sign(copysign(0.0, y), x), sinh * sine * rest))


def _product_over(x: Value, y: Value, denominator: Pair) -> Value:
    """`x * y / denominator` with one rounding, since a plain product and quotient would take `tanh` past 4 ULP."""
    numerator = extended.exact_product(x, y)
    quotient = numerator.high / denominator.high
    remainder = fma(-quotient, denominator.low, fma(-quotient, denominator.high, numerator.high) + numerator.low)
    return copysign(quotient + remainder / denominator.high, quotient)


def tanh(z: Complex) -> Complex:
    x, y = z
    (sinh, cosh), (cosine, sine) = exponentials.sinh_and_cosh(x), _direction(y)
    # A sum of squares, so nothing cancels near the poles.
    denominator = extended.add(extended.exact_product(sinh, sinh), extended.exact_product(cosine, cosine))
    saturated = (abs(x) > format_of(x).width * LN2 / 2) & is_finite(y)
    root = sqrt(fma(sinh, sinh, 1.0))  # cosh, with the error of sinh, which the quotient then cancels
    real = select(saturated | is_infinite(x), copysign(1.0, x), _product_over(sinh, root, denominator))
    imaginary = select(saturated, sine * cosine / cosh / cosh, _product_over(sine, cosine, denominator))
    vanishes = y.equals(0.0) | (is_infinite(x) & ~is_finite(y))
    return Complex(select(x.equals(0.0), x, real), select(vanishes, copysign(0.0, y), imaginary))


def times_i(z: Complex) -> Complex:
    return Complex(-z.imaginary, z.real)


def over_i(z: Complex) -> Complex:
    return Complex(z.imaginary, -z.real)


def sin(z: Complex) -> Complex:
    imaginary, real = sinh(Complex(z.imaginary, z.real))
    return Complex(real, imaginary)


def cos(z: Complex) -> Complex:
    return cosh(times_i(z))


def tan(z: Complex) -> Complex:
    return over_i(tanh(times_i(z)))

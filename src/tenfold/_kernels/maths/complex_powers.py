"""Complex powers.

`exp(w log z)` magnifies the error of the logarithm by the size of the product, so the logarithm is taken in extra
precision: float64 for complex64, and pairs of float64 for complex128.
"""

from __future__ import annotations

import math

from tenfold._base.dtypes import FLOAT32, FLOAT64, INT32
from tenfold._kernels.maths import coefficients, complex_arithmetic, complex_exponentials, complex_inverses, extended
from tenfold._kernels.maths.complex_arithmetic import multiply
from tenfold._kernels.maths.complex_inverses import balance, is_zero
from tenfold._kernels.maths.extended import Pair, select_pair
from tenfold._kernels.maths.floats import (
    at_least,
    at_most,
    flip_sign,
    is_finite,
    is_infinite,
    is_nan,
    polynomial,
    sign_bit,
)
from tenfold._kernels.maths.logarithms import exponent_and_fraction
from tenfold._kernels.maths.ordering import has_nan, select_complex
from tenfold._kernels.maths.powers import extended_log
from tenfold._kernels.values import Complex, Value, copysign, fma, rarely, rint, select, trunc

# NumPy multiplies out whole exponents below this, which keeps `1j ** 6` and `(1 + 2j) ** 5` exact.
_MULTIPLIED_OUT = 100


def power(z: Complex, w: Complex) -> Complex:
    dtype = z.real.dtype
    z, w = (Complex(number.real.to(FLOAT64), number.imaginary.to(FLOAT64)) for number in (z, w))
    if dtype is FLOAT32:
        general = complex_exponentials.exp(_annex_g_product(w, complex_inverses.log(z)))
    else:
        general = _extended_power(z, w)
    whole = w.imaginary.equals(0.0) & trunc(w.real).equals(w.real) & (abs(w.real) < _MULTIPLIED_OUT)
    product = _whole_power(z, w.real.to(INT32))
    result = Complex(rarely(whole, product.real, general.real), rarely(whole, product.imaginary, general.imaginary))
    of_zero = select(w.real > 0.0, 0.0, w.real.like(math.nan))
    result = select_complex(is_zero(z), Complex(of_zero, of_zero), result)
    result = select_complex(is_zero(w), _one(z), result)
    return Complex(result.real.to(dtype), result.imaginary.to(dtype))


def _one(model: Complex) -> Complex:
    return Complex(model.real.like(1.0), model.real.like(0.0))


def _whole_power(z: Complex, exponent: Value) -> Complex:
    count, product, squares = abs(exponent), _one(z), [z]
    for bit in range(_MULTIPLIED_OUT.bit_length()):
        product = select_complex((count & 1 << bit).equals(0), product, multiply(product, squares[bit]))
        squares.append(multiply(squares[bit], squares[bit]))
    # NumPy spares the first three powers the factor of 1, whose imaginary zero turns an infinity into NaN.
    for small, direct in enumerate((z, squares[1], multiply(z, squares[1])), start=1):
        product = select_complex(exponent.equals(small), direct, product)
    return select_complex(exponent < 0, complex_arithmetic.divide(_one(z), product), product)


def _extended_power(z: Complex, w: Complex) -> Complex:
    size, angle = _extended_log_modulus(z), _extended_angle(z)
    real = extended.add(extended.scale(size, w.real), extended.scale(angle, -w.imaginary))
    imaginary = extended.add(extended.scale(angle, w.real), extended.scale(size, w.imaginary))
    highs = _annex_g_product(w, Complex(size.high, angle.high))
    real, imaginary = Pair(highs.real, real.low), Pair(highs.imaginary, imaginary.low)
    return complex_exponentials.extended_exp(_normalise(real), _normalise(imaginary))


def _annex_g_product(x: Complex, y: Complex) -> Complex:
    """C's product, in which an infinite factor gives an infinite result even where both parts would be NaN."""
    plain = multiply(x, y)
    infinite = complex_arithmetic.is_infinite(x) | complex_arithmetic.is_infinite(y)
    recovered = complex_arithmetic.scale(multiply(_made_finite(x), _made_finite(y)), math.inf)
    return select_complex(infinite & is_nan(plain.real) & is_nan(plain.imaginary), recovered, plain)


def _made_finite(z: Complex) -> Complex:
    """A finite number in the same direction, taking NaN for zero."""
    infinite = complex_arithmetic.is_infinite(z)
    return Complex(
        *[select(infinite | is_nan(part), copysign(is_infinite(part).to(FLOAT64), part), part) for part in z]
    )


def _normalise(x: Pair) -> Pair:
    """Move what cancellation has left in the low part to the high part, unless that is infinite or zero already."""
    return select_pair(is_finite(x.low) & x.low.differs(0.0), extended.exact_sum(*x), x)


def _extended_log_modulus(z: Complex) -> Pair:
    (x, y), octaves = balance(z)
    square = extended.add(extended.exact_product(x, x), extended.exact_product(y, y))
    exponent, f = exponent_and_fraction(square.high)
    high, low = extended_log(fma(octaves, 2.0, exponent), f)
    high, low = extended.exact_sum(high, low + square.low / square.high)
    high = select(complex_arithmetic.is_infinite(z), math.inf, select(has_nan(z), math.nan, high))
    return Pair(high * 0.5, low * 0.5)


def _extended_angle(z: Complex) -> Pair:
    run, rise = map(abs, _made_finite(balance(z)[0]))
    angle = _extended_atan(at_most(rise, run), at_least(rise, run))
    high, low, _ = coefficients.HALF_PI[FLOAT64]
    for reflected, quarter_turns in ((rise > run, 1), (sign_bit(z.real), 2)):
        mirror = Pair(run.like(quarter_turns * high), run.like(quarter_turns * low))
        angle = select_pair(reflected, extended.add(mirror, extended.negative(angle)), angle)
    return Pair(select(has_nan(z), math.nan, flip_sign(angle.high, z.imaginary)), flip_sign(angle.low, z.imaginary))


def _extended_atan(rise: Value, run: Value) -> Pair:
    """`atan(rise / run)` for a ratio from 0 to 1, to about 64 bits, as an offset from the nearest quarter."""
    quarters = rint(rise / run * 4.0)
    slope, zero = quarters * 0.25, run.like(0.0)
    numerator = fma(-slope, run, rise)  # exact, since the terms nearly cancel
    denominator = extended.add(Pair(run, zero), extended.exact_product(slope, rise))
    t = numerator / denominator.high
    t_low = fma(-t, denominator.low, fma(-t, denominator.high, numerator)) / denominator.high
    square = extended.exact_product(t, t)
    high, low = coefficients.TWO_THIRDS[FLOAT64]
    series = polynomial(square.high, coefficients.ATAN_LONG[FLOAT64])
    factor = extended.plus_series((-high / 2, -low / 2), square.high, series)
    offset = extended.add(Pair(t, t_low / (1.0 + square.high)), extended.multiply(extended.scale(square, t), factor))
    start, table = Pair(zero, zero), coefficients.ATAN_QUARTERS[FLOAT64]
    for index in range(4):
        start = select_pair(quarters > index, Pair(run.like(table[2 * index]), run.like(table[2 * index + 1])), start)
    return extended.add(start, offset)

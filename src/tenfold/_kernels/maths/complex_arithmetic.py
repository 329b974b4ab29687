"""Complex arithmetic on pairs of real values."""

from __future__ import annotations

import math

import numpy as np

from tenfold._kernels.maths import floats
from tenfold._kernels.maths.floats import at_least, format_of
from tenfold._kernels.maths.ordering import select_complex
from tenfold._kernels.maths.powers import hypot
from tenfold._kernels.values import Complex, Value, copysign, rint, select


def add(x: Complex, y: Complex) -> Complex:
    return Complex(x.real + y.real, x.imaginary + y.imaginary)


def subtract(x: Complex, y: Complex) -> Complex:
    return Complex(x.real - y.real, x.imaginary - y.imaginary)


def negative(z: Complex) -> Complex:
    return Complex(-z.real, -z.imaginary)


def conjugate(z: Complex) -> Complex:
    return Complex(z.real, -z.imaginary)


def multiply(x: Complex, y: Complex) -> Complex:
    # Not fused, so that the product commutes and a number times its conjugate is exactly real.
    return Complex(x.real * y.real - x.imaginary * y.imaginary, x.real * y.imaginary + x.imaginary * y.real)


def square(z: Complex) -> Complex:
    return multiply(z, z)


def scale(z: Complex, factor: Value | float) -> Complex:
    return Complex(z.real * factor, z.imaginary * factor)


def larger_part(z: Complex) -> Value:
    return at_least(abs(z.real), abs(z.imaginary))


def _headroom(z: Complex) -> tuple[Value, Value]:
    """A power of two that moves a number away from either end of the range, and its inverse. Usually both are 1."""
    layout, size = format_of(z.real), larger_part(z)
    lift = 2.0 ** (layout.fraction_bits + 1)
    factor = select(size > 2.0 ** (layout.bias - 2), 0.125, size.like(1.0))
    factor = select(size < layout.smallest_normal * lift, lift, factor)
    return factor, (2 * layout.bits_of_power(0) - floats.bits(factor)).bits_as(size.dtype)


def divide(x: Complex, y: Complex) -> Complex:
    """Smith's method, as in NumPy, but on operands that are scaled so that no step overflows before the result."""
    (x_factor, x_inverse), (y_factor, _) = _headroom(x), _headroom(y)
    (a, b), (c, d) = scale(x, x_factor), scale(y, y_factor)
    # Multiplying both by -i puts the divisor's larger part first.
    upright = abs(c) >= abs(d)
    a, b = select(upright, a, b), select(upright, b, -a)
    c, d = select(upright, c, d), select(upright, d, -c)
    by_zero = upright & c.equals(0.0)
    ratio = d / c
    inverse = 1.0 / (c + d * ratio)
    quotient = scale(scale(Complex(a + b * ratio, b - a * ratio), inverse), y_factor * x_inverse)
    return select_complex(by_zero, scale(x, math.inf), quotient)


def reciprocal(z: Complex) -> Complex:
    factor, _ = _headroom(z)
    a, b = scale(z, factor)
    upright = abs(a) >= abs(b)
    larger, smaller = select(upright, a, b), select(upright, b, a)
    ratio = smaller / larger
    denominator = larger + smaller * ratio
    real = select(upright, 1.0, ratio) / denominator
    with np.errstate(all="ignore"):
        if np.reciprocal(0j).real == math.inf:  # older releases of NumPy give NaN
            real = select(larger.equals(0) & smaller.equals(0), math.inf, real)
    return scale(Complex(real, -select(upright, ratio, 1.0) / denominator), factor)


def absolute(z: Complex) -> Value:
    return hypot(*z)


def sign(z: Complex) -> Complex:
    x, y = scale(z, _headroom(z)[0])
    size = hypot(x, y)
    zero, nan = x.like(0.0), x.like(math.nan)
    result = select_complex(size.equals(0.0), Complex(zero, zero), Complex(x / size, y / size))
    result = select_complex(floats.is_infinite(y), Complex(zero, copysign(1.0, y)), result)
    along_real = select_complex(floats.is_infinite(y), Complex(nan, nan), Complex(copysign(1.0, x), zero))
    return select_complex(floats.is_infinite(x), along_real, result)


def round_parts(z: Complex) -> Complex:
    return Complex(rint(z.real), rint(z.imaginary))


def is_finite(z: Complex) -> Value:
    return floats.is_finite(z.real) & floats.is_finite(z.imaginary)


def is_infinite(z: Complex) -> Value:
    return floats.is_infinite(z.real) | floats.is_infinite(z.imaginary)

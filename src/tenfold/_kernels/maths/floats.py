"""The anatomy of float32 and float64, and the small steps that the other modules build on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tenfold._base.dtypes import DType, signed_like, unsigned_like
from tenfold._kernels.values import IN_A_POLYNOMIAL, Operand, Value, fma, multiply_add, select


class Format(NamedTuple):
    width: int
    fraction_bits: int
    bias: int  # also the largest exponent

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this to a smaller number rounds it to an integer, which the sum's low bits then hold."""
        return 1.5 * 2.0**self.fraction_bits

    def bits_of_power(self, exponent: int) -> int:
        """The bits of `2**exponent`."""
        return (exponent + self.bias) << self.fraction_bits


_FORMATS = {4: Format(32, 23, 127), 8: Format(64, 52, 1023)}


def format_of(x: Value) -> Format:
    return _FORMATS[x.dtype.itemsize]


def bits(x: Value) -> Value:
    return x.bits_as(unsigned_like(x.dtype))


def signed_bits(x: Value) -> Value:
    return x.bits_as(signed_like(x.dtype))


def is_nan(x: Value) -> Value:
    return x.differs(x)


def is_infinite(x: Value) -> Value:
    return abs(x).equals(math.inf)


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def sign_bit(x: Value) -> Value:
    return signed_bits(x) < 0


def is_not_positive_normal(x: Value) -> Value:
    """True for negative numbers, zeros, subnormals, infinity and NaN, with one comparison."""
    step = 1 << format_of(x).fraction_bits
    return signed_bits(x) + step < 2 * step


def flip_sign(x: Value, sign: Value) -> Value:
    """`x`, negated if the top bit of `sign` is set. `sign` may be a float or an integer of the same width."""
    return (bits(x) ^ (bits(sign) & 1 << (format_of(x).width - 1))).bits_as(x.dtype)


def at_most(x: Value, limit: Operand) -> Value:
    """The minimum as one native instruction, which keeps a NaN in `x` and ignores one in `limit`."""
    limit = x.like(limit)
    return select(limit < x, limit, x)


def at_least(x: Value, limit: Operand) -> Value:
    """The maximum, which treats NaN as `at_most` does."""
    limit = x.like(limit)
    return select(x < limit, limit, x)


def power_of_two(biased: Value, dtype: DType) -> Value:
    """The float whose exponent field is the low bits of `biased`."""
    return (bits(biased) << format_of(biased).fraction_bits).bits_as(dtype)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial with these coefficients, lowest power first."""
    if len(coefficients) <= 6:
        return _horner(x, coefficients)
    # Two chains in x**2 halve the latency for one more instruction. The last step decides the rounding error.
    square = x * x
    tail = fma(_horner(square, coefficients[2::2]), x, _horner(square, coefficients[1::2]))
    return fma(tail, x, coefficients[0])


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(total, x, coefficient, IN_A_POLYNOMIAL)
    return total

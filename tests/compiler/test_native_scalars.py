"""Arithmetic on Python's and NumPy's scalars stays in native code."""

import cmath
import math

import numpy as np
import pytest

from tests.support.loop_oracle import at_each_size, check_native, check_native_on_x86, reals

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
INEXACT = ["float16", "float32", "float64", "complex64", "complex128"]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_numpy_integers(dtype):
    def mix(x):
        for i in range(len(x)):
            value = x[i]
            x[i] = ((value * 3 + 1) // 2 % 7 << 1 ^ value) + (value > 9)
        return value

    check_native(mix, *at_each_size(lambda size: [(reals(size) * 10).astype(dtype)]))


@pytest.mark.parametrize("dtype", INEXACT)
def test_numpy_floats_and_complex_numbers(dtype):
    def mix(x):
        for i in range(1, len(x)):
            value = (x[i] * x[i] - 0.3) / (abs(x[i - 1]) + 2)
            x[i] = -value
        return value

    turn = 1 + 0.5j if "complex" in dtype else 1
    check_native_on_x86(mix, *at_each_size(lambda size: [(reals(size) * turn).astype(dtype)]))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_square_of_a_complex_number_rounds_as_numpys_does(dtype):
    def squares(x, out):
        for i in range(len(x)):
            out[i] = np.square(x[i]), np.square(complex(x[i])), np.multiply(x[i], x[i]), np.square(x[i : i + 1])[0]

    np.square(np.complex64(1)), np.square(1j)  # NumPy takes its short cut only from the second call on
    check_native(squares, lambda: [(reals(101) + 1j * reals(101)[::-1]).astype(dtype), np.zeros((101, 4), complex)])


def booleans(x):
    parity, count = np.False_, 0
    for value in x:
        parity ^= (value > 1) & ~(value > 1.5)
        count += not parity
    return parity, count


def python_numbers(x):
    whole, real, both = 1, 0.5, 1j
    for i in range(len(x)):
        whole = (whole * 31 - i**2) % 1009 // 2 + (i >> 1 & 5)
        real = real % 0.7 + whole / 7 + real**0.5
        both = both * (0.3 - 0.4j) + real / (1 + 1j)
    return whole, real, both, both.real, both.conjugate()


def from_math(x):
    for i, value in enumerate(x):
        x[i] = math.sqrt(value) + math.sin(value) * math.exp(-value) + math.log(value) + math.atan2(value, math.pi)
        x[i] += math.floor(value) + math.hypot(value, 2) + math.erf(value) + math.isnan(value) + math.gcd(i, 12)


def from_cmath(x):
    total = 0j
    for value in x:
        total += cmath.exp(1j * value) + cmath.sqrt(-value) * cmath.phase(total)
    return total


def from_builtins(x):
    total = 0
    for i, value in enumerate(x):
        whole, rest = divmod(i, 7)
        total += abs(-value) + min(value, 1.0) + max(whole, rest, 2) + round(value) + pow(rest, 2)
        total += int(value) + float(i) + bool(rest) + complex(value, 1).imag
    return total


def ufuncs(x):
    for i, value in enumerate(x):
        x[i] = np.exp(value) + np.sin(i) * np.sqrt(value) + np.maximum(value, 1) + np.arctan2(value, 2.0)
        x[i] += np.tanh(np.float32(value)) + np.sign(value - 1) + np.isfinite(value)


@pytest.mark.parametrize("function", [booleans, python_numbers, from_math, from_cmath, from_builtins, ufuncs])
def test_it_stays_native(function):
    checker = check_native_on_x86 if function in (python_numbers, from_cmath) else check_native
    checker(function, *at_each_size(lambda size: [reals(size)]))

"""Expressions whose answers a careless compiler would change."""

import numpy as np
import pytest
from numpy import inf, nan

import tenfold as ten
from tests.support.every_dtype import HALF
from tests.support.maths_checks import assert_same, compiled, evaluate, ulp_errors
from tests.support.maths_samples import LARGE

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
both_sizes = pytest.mark.parametrize("repeats", [1, LARGE], ids=["tiny", "large"])


def int32(*numbers):
    return np.array(numbers, np.int32)


# An expression, its operands, and its result.
EXACT = {
    "products round before they are added": (lambda x, y: x * x - y * y, [0.7], [0.7], [0.0]),
    "sums keep their order": (lambda x: (x + 1e16) - 1e16, [1.0], [0.0]),
    "division is not by a reciprocal": (lambda x: x / 49, [49.0], [1.0]),
    "constants are not merged": (lambda x: x * 10 * 0.1, [1e308], [inf]),
    "times zero": (lambda x: x * 0, [inf, nan], [nan, nan]),
    "minus itself": (lambda x: x - x, [inf, nan], [nan, nan]),
    "equal to itself": (lambda x: x == x, [inf, nan], [True, False]),
    "where is not a mask": (lambda c, x: ten.where(c, x, 1.0), [False], [nan], [1.0]),
    "plus zero": (lambda x: x + 0.0, [-0.0], [0.0]),
    "zero minus": (lambda x: 0.0 - x, [0.0], [0.0]),
    "negated zero": (lambda x: -x, [0.0], [-0.0]),
    "ceil keeps the sign": (lambda x: ten.ceil(x), [-0.2], [-0.0]),
    "ties round to even": (lambda x: ten.round(x), [2.5, -0.4], [2.0, -0.0]),
    "maximum with a scalar keeps nan": (lambda x: ten.maximum(x, 3.0), [2, nan, 7], [3, nan, 7]),
    "clip keeps nan": (lambda x: ten.clip(x, 3.0, 5.0), [2, nan, 7], [3, nan, 5]),
    "subnormals are not flushed": (lambda x: x * 2, [1e-310], [2e-310]),
    "quotient by zero": (lambda x: x // 0, [7, 2**62], [0, 0]),
    "remainder by zero": (lambda x: x % 0, [7, 2**62], [0, 0]),
    "int32 quotient overflows": (lambda x: x // -1, int32(-(2**31)), int32(-(2**31))),
    "int32 remainder overflows": (lambda x: x % -1, int32(-(2**31)), int32(0)),
    "int64 quotient overflows": (lambda x: x // -1, [-(2**63)], [-(2**63)]),
    "a discarded division": (lambda x, y: ten.where(y != 0, x // y, -1), [2**62, 2**62], [0, 2], [-1, 2**61]),
    "quotients round down": (lambda x: x // 2, [-7], [-4]),
    "remainders take the sign of the divisor": (lambda x: x % 2, [-7], [1]),
    "float quotients agree with remainders": (lambda x: x // 0.1, [1.0], [9.0]),
    "left shift by the width": (lambda x: x << 32, int32(1), int32(0)),
    "right shift past the width": (lambda x: x >> 40, int32(8, -8), int32(0, -1)),
    "bytes wrap before they widen": (lambda u: (u + u).astype(np.int16), np.uint8([200]), np.int16([144])),
    "signed sums wrap": (lambda x: x + 1 > 0, int32(2**31 - 1), [False]),
    "the least integer is its own magnitude": (abs, np.int8([-128]), np.int8([-128])),
    "through float32": (lambda x: x.astype(np.float32).astype(np.float64), [0.1], [0.10000000149011612]),
    "through float16": (lambda x: x.astype(np.float16).astype(np.int64), [2049], [2048]),
    "straight to float16": (lambda x: x.astype(np.float16), [1 + 2**-11 + 2**-30], np.float16([1.0009765625])),
    "casts truncate": (lambda x: x.astype(np.int64), [-1.7], [-1]),
    "negative floats wrap to bytes": (lambda x: x.astype(np.uint8), [-1.5, -300.0], np.uint8([255, 212])),
    "negative floats wrap to uint64": (lambda x: x.astype(np.uint64), [-1.5], np.uint64([2**64 - 1])),
    "nan is true": (lambda x: x.astype(bool), [nan], [True]),
    "large uint64 stays positive": (lambda x: x.astype(np.float64), np.uint64([2**63]), [2.0**63]),
    "an undefined cast is still a number": (lambda x: x.astype(np.int32) * 0, [nan, 1e300, 2], int32(0, 0, 0)),
    "a scalar half power is a root": (lambda x: x**0.5, [-inf, -0.0], [nan, -0.0]),
    "an array half power is not": (lambda x, y: x**y, [-inf, -0.0], [0.5, 0.5], [inf, 0.0]),
    "a scalar keeps all its digits": (lambda x: x + (2**53 + 1), [0], [2**53 + 1]),
    "bytes compare with any integer": (lambda u: u > 300, np.uint8([200, 255]), [False, False]),
    "uint64 and int64 compare exactly": (lambda x, y: x > y, np.uint64([2**63, 0]), [2**63 - 1, -1], [True, True]),
}


@both_sizes
@pytest.mark.parametrize("case", EXACT)
def test_exact_answer(case, repeats):
    expression, *arrays = EXACT[case]
    *inputs, expected = (np.tile(array, repeats) for array in arrays)
    (actual,) = compiled(lambda *tensors: [expression(*tensors)], *inputs)
    assert_same(actual, expected, inputs)


@both_sizes
@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("sin", np.float64(1e22)),
        ("sin", np.float32(3e9)),
        ("expm1", np.float64(1e-20)),
        ("tanh", np.float64(800)),
        ("exp", np.float32(88.7)),
        ("log", np.float32(1e-42)),
    ],
)
def test_far_from_the_easy_range_beside_ordinary_values(name, x, repeats):
    x = np.tile(np.array([x, 0.5, 2], x.dtype), repeats)
    assert ulp_errors(evaluate(name, x), getattr(np, name)(x.astype(np.longdouble))).max() <= 4


@pytest.mark.parametrize("size", [7, LARGE], ids=["tiny", "large"])
@pytest.mark.parametrize("dtype", HALF, ids=str)
def test_half_types_round_after_every_operation(dtype, size):
    a, b = np.random.default_rng(0).standard_normal((2, size)).astype(dtype)
    (actual,) = compiled(lambda a, b: [a * b + a], a, b)
    assert_same(actual, a * b + a, [a, b])

"""A cached plan serves every size, offset and number that it fits, and no other."""

import numpy as np
import pytest

import tenfold as ten

pytestmark = pytest.mark.usefixtures("compiled")


def counted(function, *arrays):
    with ten.profile() as profile:
        actual = np.asarray(function(*map(ten.asarray, arrays)))
    expected = function(*[array.copy() for array in arrays])
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual, expected)
    return profile.plans, profile.compilations


def test_new_sizes_offsets_and_numbers_neither_plan_nor_compile():
    def run(rows, columns, start, scale):
        x = np.arange(rows * columns, dtype=np.int64).reshape(rows, columns) % 11
        return counted(lambda x: (x[start : start + rows // 2] * scale - x[-1]).max(axis=1), x)

    run(100, 70, 3, 2)
    assert [run(*case) for case in [(64, 17, 1, 5), (1001, 513, 400, -7), (77, 4096, 0, 0)]] == [(0, 0)] * 3


@pytest.mark.parametrize("length", [5, 10_001])
def test_a_plan_does_not_outlive_the_facts_behind_it(length):
    x = np.arange(length + 2.0)

    def doubled(target, source):
        def run(x):
            x[target : target + length] = 2 * x[source : source + length]
            return x

        return run

    for exponent in (2, 3, 2, 1):
        counted(lambda x, exponent=exponent: x**exponent, x)
    for i, j in [(1, 1), (1, 2), (2, 2)]:
        counted(lambda x, i=i, j=j: x[i : i + length] * x[j : j + length], x)
    for target, source in [(1, 1), (2, 1), (0, 1), (2, 2)]:
        counted(doubled(target, source), x)
    counted(lambda x: x * 3 + x * 3, x)
    counted(lambda x: x * 3 + x * 4, x)
    counted(lambda x: x * x, x)
    counted(lambda x, y: x * y, x, x + 1)


def test_equal_python_numbers_of_different_types_stay_apart():
    for number in (1, 1.0, True):
        counted(lambda x, number=number: x * number, np.arange(40, dtype=np.int8))
    for zero in (0.0, -0.0):
        assert np.signbit((ten.ones(40) * zero).numpy()).tolist() == [np.signbit(zero)] * 40

"""Integers, types, indices and variables mean in compiled code what they mean in Python."""

import numpy as np
import pytest

from tests.support.loop_oracle import at_each_size, check, check_native, reals

both_entries = pytest.mark.parametrize("mode", ["function", "loops"])


@both_entries
def test_python_integers_are_unbounded(mode):
    def grow(n):
        product, power, low = 1, 1, -(2**63) + 2
        for i in range(1, n + 1):
            product *= i
            power <<= 1
            low -= 1
        return product, power, low, -low // 3, product % 1009

    check(grow, *at_each_size(lambda size: [size]), mode=mode)


def test_an_argument_that_no_longer_fits_a_word():
    def digit_sum(n):
        total = 0
        while n:
            n, digit = divmod(n, 10)
            total += digit
        return total

    check(digit_sum, lambda: [12345], lambda: [2**63 - 1], lambda: [2**63], lambda: [7**99])


def hashed(x):
    state = x[0]
    for value in x:
        state = state * 101 + value
    return state


@pytest.mark.parametrize("dtype", ["int8", "uint64"])
def test_numpy_integers_wrap(dtype):
    makers = at_each_size(lambda size: [(reals(size) * 50).astype(dtype)])
    with np.errstate(over="ignore"):
        check_native(hashed, *makers)
    check(hashed, *makers)  # with NumPy's warning


@both_entries
def test_a_variable_changes_its_type(mode):
    def widen(x, n):
        total, seen = False, []
        for i in range(n):
            seen.append(total)
            total += (1 if i < 2 else 0.5) if i < 4 else x[i]
        return total, seen

    check(widen, *[lambda n=n: [reals(7).astype(np.float32), n] for n in (1, 3, 7)], mode=mode)


def test_an_argument_changes_its_dtype_rank_or_layout():
    def accumulate(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1] // 2
        return x[-1]

    check(
        accumulate,
        lambda: [reals(9)],
        lambda: [np.arange(9)],
        lambda: [reals(9, 2)],
        lambda: [reals(19)[::-2]],
        lambda: [reals(9).astype(">f8")],
        lambda: [reals(9).tolist()],
    )


def test_negative_indices():
    def mirror(x):
        for i in range(-len(x), len(x)):
            x[i] = x[-1 - i] + x[i - 1 :: -3][:2].sum() / 8

    check_native(mirror, *at_each_size(lambda size: [reals(size)]))


def test_overlapping_slices():
    def shift(x, y):
        for _ in range(3):
            x[1:] = x[:-1]
            x[1:] += y[:-1] / 2
            x[:] = y[::-1] - x / 4

    check_native(shift, *at_each_size(lambda size: [(x := reals(size)), x[:]]))


@both_entries
@pytest.mark.parametrize("is_bound", [True, False])
def test_variables_after_a_loop_of_no_turns(mode, is_bound):
    def last(x, is_bound):
        if is_bound:
            i, value = "before", None
        total = 0
        for i in range(len(x)):
            value = x[i]
            total += value
        return total, i, value

    makers = [lambda size=size: [reals(size), is_bound] for size in (1001, 3, 0)]
    check(last, *makers, mode=mode, raises=None if is_bound else UnboundLocalError)


@both_entries
def test_constants_that_python_folds_into_nan(mode):
    def blank(x):
        for i in range(len(x)):
            x[i] = x[i] if x[i] < 1 else 1e999 * 0
        return (1, 1e999j * 0), x[0] in {2.0, 1e999 - 1e999}, (lambda: -(1e999 * 0))()

    check(blank, *at_each_size(lambda size: [reals(size)]), mode=mode)

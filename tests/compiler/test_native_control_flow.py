"""Loops, branches, tuples, comprehensions and helpers stay in native code."""

import numpy as np
import pytest

import tenfold as ten
from tests.compiler import other_helpers
from tests.support.loop_oracle import at_each_size, check, check_native, notes, reals


def over_ranges(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    for i in range(len(x) - 1, 0, -2):
        x[i] -= x[i - 1]
    return total, i


def over_elements_and_rows(x):
    total = 0
    for row in x.reshape(-1, 1):
        for value in row:
            total += value
    return total, row, value


def over_enumerate_and_zip(x):
    for i, (a, b) in enumerate(zip(x, x[1:]), 1):  # noqa: B905, RUF007
        x[i] = a - b / i
    return i, a, b


def over_reversed(x):
    total = 0.0
    for value in reversed(x):
        total = total / 2 + value
    for i in reversed(range(1, len(x))):
        x[i] = x[i - 1]
    return total


def over_ndindex(x):
    out = np.zeros((len(x), 2))
    for i, j in np.ndindex(out.shape):
        out[i, j] = x[i] * j + i
    return out


def while_break_continue(x):
    i, total = 0, 0.0
    while i < len(x):
        i += 1
        if x[i - 1] < 0.7:
            continue
        elif total > 500:
            break
        total += x[i - 1]
    return i, total


def loop_else(x):
    found = 0
    for limit in (0.0, 1.0, 3.0):
        for value in x:
            if value < limit:
                break
        else:
            found += 1
    while found < 5:
        found += 2
    else:
        found = -found
    return found


def early_return(x):
    for i in range(len(x)):
        if i > 5 and x[i] > 1.9:
            return i, x[i]
    return None


def tuples(x):
    pair = 0.0, 1.0
    for value in x:
        a, b = pair
        (a, b), c = (b, a + value), value
        pair = a, b / c
    return pair, pair[-1]


def comprehensions(x):
    squares = np.array([x[i] * i for i in range(len(x))])
    return squares, sum(value * value for value in x if value > 1), sum([i * 2 for i in range(len(x))])


def blend(a, b, weight=0.25):
    return a * weight + b * (1 - weight)


@ten.fuse
def halved(value):
    return value / 2


def helpers(x):
    for i in range(1, len(x)):
        x[i] = blend(x[i - 1], x[i]) + blend(b=1, a=x[0], weight=0.5)


def fused_helper(x):
    for i in range(len(x)):
        x[i] = halved(x[i])


def halving_sum(x, low, high):
    if high - low == 1:
        return x[low]
    middle = (low + high) // 2
    return halving_sum(x, low, middle) + halving_sum(x, middle, high)


def recursion(x):
    return halving_sum(x, 0, len(x))


def appending(x):
    kept = []
    for i, value in enumerate(x):
        if value > 0.6:
            kept.append(value)
            kept.append(i)
    return kept


@pytest.mark.parametrize(
    "function",
    [
        *(over_ranges, over_elements_and_rows, over_enumerate_and_zip, over_reversed, over_ndindex),
        *(while_break_continue, loop_else, early_return, tuples, comprehensions, appending),
        *(helpers, fused_helper, recursion),
    ],
)
def test_it_stays_native(function):
    check_native(function, *at_each_size(lambda size: [reals(size)]))


@pytest.mark.parametrize("function", [over_ranges, over_enumerate_and_zip, over_reversed, over_ndindex])
def test_a_loop_can_be_entered_in_mid_course(function):
    profile = check(function, lambda: [reals(1001)], mode="loops")
    assert (profile.exits, notes(profile)) == (0, []), profile


def test_a_list_of_numbers():
    def weighted(values, weights):
        total = 0
        for i, value in enumerate(values):
            total += value * weights[i]
        return total

    check_native(weighted, *at_each_size(lambda size: [reals(size).tolist(), list(range(size))]))


def test_a_helper_from_another_module():
    def smooth(x):
        for i in range(1, len(x)):
            x[i] = other_helpers.midpoint(x[i - 1], x[i])

    check_native(smooth, *at_each_size(lambda size: [reals(size)]))


def test_python_runs_the_rest_and_the_loop_around_it_stays_native():
    def digits(x):
        for i in range(len(x)):
            x[i] += len(format(x[i], "g"))

    profile = check(digits, *at_each_size(lambda size: [reals(size)]))
    assert profile.regions < 10 and profile.exits < 10
    assert any("Python runs `format(" in note for note in notes(profile))

"""Views, array operations and small arrays that a loop makes stay in native code."""

import numpy as np
import pytest

from tests.support.loop_oracle import at_each_size, check, check_native, reals


def elements_and_slices(a, x):
    for i in range(1, len(x)):
        a[i, -1] = a[i - 1][0] + x[-i]
        x[:i:2] = a[:i:2, 1]


def rows_and_transposes(a, x):
    for i in range(1, len(a)):
        a[i] = a[i - 1, ::-1]
        a.T[i % 3, :i] = x[-i:]
    return a.T, a[1]


def element_wise(a, x):
    for i in range(1, len(x), 2):
        x[:i] = np.sqrt(x[:i] * x[:i] + 1) / 2 - np.exp(-a[:i, 0])
        a[i:] += np.where(a[i:] > 1, -0.125, a[0] / 8)


def reductions(a, x):
    total = 0
    for i in range(1, len(x), 2):
        total += x[:i].sum() + np.max(a[:i]) - x[i:].min() + np.mean(x[:i]) + x[:i].argmax() + (x[:i] > 1.9).any()
        columns = a[:i].sum(axis=0)
    return total, columns


def products(a, x):
    for i in range(1, len(x), 2):
        x[i] = (a[:i, 0] @ x[:i] + np.dot(a[i], a[0])) / (i + 9)
        image, square = a[:i] @ a[i], a[:3] @ a[-3:].T
        outer = np.outer(x[:i], a[i])
    return image, square, outer


def gathers(a, x):
    places = np.array([2, 0, -1])
    for i in range(len(x)):
        a[i] = x[places] + a[i][places]
        x[places] = a[i] / 4
    return a[places]


def masks(a, x):
    total = 0.0
    for i in range(1, len(x), 2):
        head = x[:i]
        total += head[head > 1].sum()
        head[head > a[i, 0] + 1] = 0.75
    return total


def small_arrays(a, x):
    state = np.zeros(2)
    for i in range(len(x)):
        turn = np.array([[a[i, 0], -x[i]], [x[i], 1]])
        before = state.copy()
        state = turn @ before / 4 + 1
        joined = np.hstack((before, state, x[i]))
    return state, joined


def filled_arrays(a, x):
    for i in range(len(x)):
        a[i] = np.ones(3) * x[i] + np.full(3, i) + np.eye(3)[i % 3] + np.identity(3)[0] + np.zeros_like(a[i])


def linear_algebra(a, x):
    total = 0.0
    for i in range(len(a) - 2):
        matrix = a[i : i + 3] + np.array([[9, 0, 0], [0, 9, 0], [0, 0, 9]])
        solution = np.linalg.solve(matrix, x[i : i + 3])
        total += np.linalg.norm(solution) + np.linalg.det(matrix) + np.linalg.inv(matrix)[0, 1]
    return total, solution


@pytest.mark.parametrize(
    "function",
    [
        *(elements_and_slices, rows_and_transposes, element_wise, reductions, products, gathers, masks),
        *(small_arrays, filled_arrays, linear_algebra),
    ],
)
def test_it_stays_native(function):
    profile = check_native(function, *at_each_size(lambda size: [reals(size, 3), reals(size)]))
    assert profile.compilations == 1


def test_forward_substitution():
    def forward_substitute(lower, x, b):
        for i in range(len(x)):
            x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]

    def make(size):
        return np.tril(reals(size, size)) + size * np.eye(size), np.zeros(size), reals(size)

    check_native(forward_substitute, *at_each_size(make))


def test_one_element_of_a_reversed_vector_has_numpys_bits():
    def singly(x, z):
        found = []
        for at in range(len(x)):
            one, other = x[at : at + 1], z[at : at + 1]
            found.append((np.abs(other), np.exp(one), np.arctan2(one, 0.3), other * (0.3 + 0.7j)))
        return found

    check(singly, lambda: [reals(40)[::-1], (reals(40) + 1j * reals(41)[1:]).astype(np.complex64)[::-1]])


@pytest.mark.parametrize(
    "multiply",
    [lambda a, b: a[:, None] * b, lambda a, b: a[:, None] * b[:, None].astype(np.complex64)],
    ids=["broadcast", "cast"],
)
def test_one_element_of_a_matrix_has_numpys_bits(multiply):
    def singly(z):
        found = []
        for at in range(len(z) - 1):
            found.append(multiply(z[at : at + 1], z[at + 1 : at + 2]))
        return found

    check(singly, lambda: [reals(40) + 1j * reals(41)[1:]])

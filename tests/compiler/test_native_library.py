"""Comprehensions, lists as arrays, and the NumPy functions that whole programs spend their time in."""

import copy

import numpy as np
import pytest

from tests.support.loop_oracle import check, check_native, notes, reals
from tests.support.platforms import IS_X86


def log_sum(values):
    top = np.max(values)
    return top + np.log(np.exp(values - top).sum())


def over_lists(a):
    rows = [row * 2 for row in a if row[0] > 0]
    sums = [log_sum([x + y for x in row for y in (0, 1)]) for row in rows]
    return np.array(rows), np.abs(sums), max(sums), sum(x @ x for x in rows), any(x > 9 for x in sums)


def with_other_indices(a):
    inner, corner = [(slice(1, None), slice(None, -1))], [(0, 1)]
    return a[range(3), [2, 0, 1]], a[inner[0]], a[corner[0]], a[0][np.array([[0, 1], [2, 2]])]


def rearranged(a):
    x = a[0]
    stacked = np.stack([x, x]), np.column_stack([x, x]), np.tile(x, (2, 1)), np.append(x, 1.0), np.diag(x)
    return stacked, np.diff(a, axis=0), a.cumsum(axis=1), np.trace(a), a.argmax(axis=0), copy.deepcopy(a)


def forwarded(a):
    order = np.argsort(a[0])
    return order, np.sort(a), np.einsum("ij,j->i", a, a[0]), np.bincount(order), np.flatnonzero(a > 1)


def products_of_any_layout(a):
    sign, logarithm = np.linalg.slogdet(a)
    return (
        np.dot(a[::-1, ::2], a[:2]),
        np.dot(a[:1, :1], a[:1]),
        np.dot(a.reshape(-1, 1), a.reshape(1, -1)),
        sign * logarithm,
    )


def compared(a):
    np.testing.assert_allclose(a / a.sum() * a.sum(), a, err_msg="{}".format(a[0, 0]))  # noqa: UP032
    np.testing.assert_almost_equal(a[0, 0], a[0, 0] + 1e-9)
    return np.isclose(a, a[0]), np.allclose(a, a.T)


def quietly(a):
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.log(a - a) / (a - a)
    del a
    return ratio


def quiet_then_loud(a):
    for row in a:
        with np.errstate(all="ignore"):
            ratio = row / 0
        found = ratio[0] * 0
        del ratio
    return found


def drawn(a):
    np.random.seed(1)
    draws = np.random.rand(2, 3), np.random.normal(a, 2), np.random.uniform(-a[0], a[1], (2, 3))
    return draws, np.random.randint(0, 9, size=4), np.random.choice(3, p=a[0] / a[0].sum()), np.random.random()


def with_no_axes(x, a):
    return x * 2, np.exp(x), a + x, float(x)


@pytest.mark.parametrize(
    "function", [over_lists, with_other_indices, rearranged, forwarded, products_of_any_layout, compared]
)
def test_it_is_all_native(function):
    check_native(function, lambda: [reals(3, 3)], is_probed=True)


def test_arrays_of_draws():
    found = notes(check(drawn, lambda: [reals(3, 3)], is_probed=True))
    assert found == ["Python runs `np.random.seed(1)`"] or not IS_X86


def test_an_array_with_no_axes():
    check_native(with_no_axes, lambda: [np.array(1.5, np.float32), reals(3)])


def test_errors_are_ignored_only_inside_errstate():
    assert check(quiet_then_loud, lambda: [reals(3, 3)]).exits == 3  # each is the product's
    check(quiet_then_loud, lambda: [reals(3, 3)], mode="loops and exits")


def test_a_deleted_argument_is_left_to_python():
    assert check(quietly, lambda: [reals(3)]).exits == 1


def test_a_failing_assertion_is_numpys():
    check(lambda a: np.testing.assert_allclose(a, a + 1e-6), lambda: [reals(3)], raises=AssertionError)


def logged_ratios(values, log):
    return [log.append(x) or 1 / x for x in values]


def test_an_exit_in_a_comprehension_repeats_no_effect():
    check(logged_ratios, lambda: [[1, 2], []], lambda: [[1, 2, 0, 3], []], raises=ZeroDivisionError, is_probed=True)


def first_of_each(iterators):
    return sum(next(each) for each in iterators)


def test_a_generator_expression_does_not_let_stop_iteration_out():
    check(first_of_each, lambda: [[iter([1]), iter([])]], raises=RuntimeError)


def as_array(items):
    return np.array(items)


@pytest.mark.parametrize("items", [[1, 2], [True, 2], [1.5, 2**70], [], ["a"], [np.float32(1), 2.0], [[1.0], [2]]])
def test_a_list_of_other_things_gives_numpys_array(items):
    check(as_array, lambda: [[1.0, 2]], lambda: [items])


def factors(a):
    both = np.linalg.qr(a)
    q, r = both
    return q, r, both.R.diagonal()


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (7, 2), (2, 7), (1, 4), (4, 1), (67, 33)])
def test_qr(shape):
    profile = check(factors, lambda: [reals(*shape)], lambda: [reals(*shape) * 0], is_probed=True)
    assert not profile.exits and "linalg" not in str(notes(profile))


def test_qr_of_unusual_matrices():
    check(factors, *[lambda a=a: [a] for a in (reals(4, 3).T, reals(0, 3), reals(3, 3) * np.nan, reals(3, 3) * np.inf)])


def distinct(a):
    return np.unique(a)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
@pytest.mark.parametrize("shape", [(1,), (7,), (1001,), (5, 3)])
def test_unique(dtype, shape):
    profile = check(distinct, lambda: [(reals(*shape) * 9).astype(dtype)[::-1]])
    assert not profile.exits and not notes(profile)
    check(distinct, lambda: [np.zeros((3, 0), dtype)], lambda: [np.arange(6, dtype=dtype).reshape(2, 3).T])

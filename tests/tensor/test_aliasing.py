"""A write is seen by the views of its target, and by nothing that was recorded or handed out before it."""

import numpy as np
import pytest

import tenfold as ten

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.parametrize("length", [4, 361_201])]


def shift_up(x):
    x[1:] = x[:-1]


def shift_down(x):
    x[:-1] += x[1:]


def reverse(x):
    x[:] = x[::-1]


def subtract_the_first(x):
    x -= x[:1]


def add_the_transpose(x):
    m = x.reshape(int(len(x) ** 0.5), -1)
    m += m.T


def square_the_matrix(x):
    m = x.reshape(int(len(x) ** 0.5), -1)[:40, :40]
    m[...] = m @ m


def permute_by_itself(x):
    x[:] = x[-x % len(x)]


@pytest.mark.parametrize(
    "write",
    [shift_up, shift_down, reverse, subtract_the_first, add_the_transpose, square_the_matrix, permute_by_itself],
)
def test_the_right_side_is_read_whole_first(write, length):
    expected = np.arange(1, length + 1)
    x = ten.asarray(expected).materialize()
    for _ in range(2):
        write(x), write(expected)
        np.testing.assert_array_equal(x.materialize(), expected)


@pytest.mark.parametrize("source", [np.ones, lambda length: ten.ones(length).materialize()], ids=["ndarray", "tensor"])
def test_a_later_write_does_not_reach_a_pending_result(source, length):
    a = source(length)
    y = ten.asarray(a) * 10
    a[0] = 9
    assert a.sum().item() == length + 8
    assert y.sum().item() == 10 * length


def test_views_follow_their_base_and_equal_tensors_stay_apart(length):
    a = ten.arange(length)
    x, equal = ten.materialize(a + 1, a + 1)
    view = x[1:]
    view[0], x[2] = 9, 7
    assert (x[:4].tolist(), view[:3].tolist(), equal[:4].tolist()) == ([1, 9, 7, 4], [9, 7, 4], [1, 2, 3, 4])


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack, ten.Tensor.numpy])
def test_memory_that_the_user_holds_is_not_recycled(export, length):
    x = ten.arange(length) + 1
    held = export(x)
    for _ in range(3):
        x = (x * 2).materialize()
    np.testing.assert_array_equal(held, np.arange(length) + 1)


def test_a_skeleton_leaves_its_earlier_results_and_does_not_merge_its_arguments(length):
    step = ten.skeleton(lambda x, y, scale: (x - y + 1) * scale)
    a, b = ten.materialize(ten.ones(length), ten.zeros(length))
    results = [step(a, a, 2), step(a, b, 2), step(a, b, 3), step(b, a, 3)]
    assert [np.unique(result).tolist() for result in results] == [[2], [4], [6], [0]]

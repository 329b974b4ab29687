"""Undecorated loops: their steps share plans and kernels, and write in place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenfold as ten
from benchmarks import loops

pytestmark = pytest.mark.usefixtures("compiled")

CASES = [(loops.heat, (70, 51), 120), (loops.conjugate_gradients, (61, 43), 12), (loops.recurrence, (13_000,), 200)]


@pytest.mark.parametrize(("loop", "shape", "steps"), CASES)
def test_more_steps_need_no_more_plans(loop, shape, steps):
    array, counted = np.random.default_rng(0).standard_normal(shape), []
    for count in (steps, 10 * steps):
        with ten.profile() as counts:
            results = ten.materialize(*loop(ten.asarray(array), count))
        counted.append(counts)
        for result, expected in zip(results, loop(array, count), strict=True):
            assert_allclose(result, expected, rtol=1e-7, atol=1e-9)
    assert counted[1].plans <= 8 and counted[1].launches <= 11 * counted[0].launches and not counted[1].numpy_steps


def test_the_steps_of_a_recurrence_are_one_kernel():
    state = ten.asarray(np.ones(1000))
    for _ in range(20):
        state = 0.5 * state + ten.cos(state) * 0.25
    with ten.profile() as counts:
        state.materialize()
    assert counts.launches == 20 and counts.compilations <= 1


def test_offsets_scalars_and_sizes_hit_the_plan_cache():
    array = np.arange(5000.0)
    x = ten.asarray(array)
    for step in range(1, 30):
        with ten.profile() as counts:
            part = slice(step, 200 + step + step // 4)
            assert (x[part] * (step / 2) + x[step + 1]).max() == (array[part] * (step / 2) + array[step + 1]).max()
        assert step < 3 or (counts.plans, counts.compilations) == (0, 0)


def test_a_repeated_graph_follows_offsets_that_meet_or_cross_rows():
    array = np.arange(1200.0).reshape(30, 40)
    x = ten.asarray(array)
    for first, second in [(0, 3), (1, 4), (2, 5), (5, 5), (6, 6), (7, 7), (30, 2), (31, 3), (32, 39), (1, 2), (3, 2)]:
        for each in (array, x):
            flat = each.reshape(-1)
            flat[first : first + 20] = 2 * flat[second : second + 20] + 1
        assert_array_equal(x, array)


def test_a_repeated_graph_overwrites_only_what_nobody_holds():
    x, kept = ten.asarray(np.zeros(1000)), []
    for step in range(12):
        if step % 4 == 3:
            kept.append((step, x.numpy() if step % 8 == 3 else x.copy()))
        x = x + 1
        x.materialize()
    assert [value[0] for _, value in kept] == [step for step, _ in kept]


def test_item_and_slice_updates_allocate_nothing():
    x = ten.zeros((300, 300)).materialize()
    with ten.profile() as counts:
        for step in range(100):
            x[step, step] = step
            x[step + 1] += 1
            x.materialize()
    assert counts.bytes_allocated < x.nbytes and counts.plans <= 4 and x[50, 50] == 50 and x[100, 0] == 1

"""`explain` of a function."""

import functools

import numpy as np
import pytest

import tenfold as ten
from tests.features.fuse import explained


@pytest.fixture(autouse=True)
def _by_default():
    with ten.options(compile="auto"):
        yield


@pytest.mark.parametrize("wrap", [ten.fuse, lambda function: function, functools.partial])
def test_a_loop_with_a_helper_is_one_region(wrap, capsys):
    x = np.ones(100)
    explanation = ten.explain(wrap(explained.accumulate), x, scale=2.0)
    (region,) = explanation.regions
    assert region.is_native and region.helpers == ("square",) and len(region.loops) == 1 and not explanation.kernels
    assert [what for _, what in region.left_to_python] == ["Python runs `print(i)`"]
    assert "1 native region, 0 kernels" in str(explanation)
    assert (x == 1).all() and not capsys.readouterr().out


def test_the_kernels_are_those_that_a_call_launches():
    fused, values = ten.fuse(explained.centre_and_count), np.ones(4_000_000)
    with ten.profile() as explaining:
        explanation = ten.explain(fused, values)
    with ten.profile() as running:
        fused(values)
    assert explaining.launches == explaining.regions == 0
    assert len(explanation.kernels) == running.launches == 2
    assert [region.is_native for region in explanation.regions] == [True]


def test_a_helpers_loop_is_followed_with_arrays_that_do_not_exist_yet():
    explanation = ten.explain(explained.simulate, 100_000)
    assert explanation.kernels and explanation.traces[-1].is_in_loop and not explained.calls


def test_a_method_leaves_its_object_alone():
    model = explained.Model()
    assert ten.explain(model.step, 0.1).kernels
    assert model.steps == 0 and (model.x == 1).all()


def test_iterators_and_random_generators_are_not_advanced():
    items, generator = iter([1.0, 2.0]), np.random.default_rng(0)
    ten.explain(explained.consume, items, generator)
    assert next(items) == 1.0 and generator.random() == np.random.default_rng(0).random()


def test_it_says_what_it_cannot_know():
    explanation = ten.explain(explained.after_a_sort, np.ones(1_000_000))
    assert "not fused" in explanation.notes[0] and "`ordered`" in explanation.unknowns[0]
    assert "generator" in ten.explain(explained.generate, 1).notes[0]
    assert "tensors" in ten.explain(explained.square, ten.ones(3)).unknowns[0]


def test_bad_calls():
    with pytest.raises(TypeError, match=r"diffuse\(\) missing 1 required"):
        ten.explain(explained.diffuse, np.ones(3))
    with pytest.raises(TypeError, match="written in Python"):
        ten.explain(np.add, 1, 2)
    with pytest.raises(TypeError, match="only after a function"):
        ten.explain(ten.ones(3), steps=1)


def test_a_profile_counts_every_launch_of_calls_that_it_times_whole():
    fused, values = ten.fuse(explained.centre_and_count), np.ones(20_000)
    with ten.options(compile="always"):
        with ten.profile() as first:
            fused(values)
        with ten.profile() as many:
            for _ in range(100):
                fused(values)
    assert many.launches == 100 * first.launches > 100
    assert sum(line.bytes_moved for line in many.lines) == 100 * sum(line.bytes_moved for line in first.lines)


def test_a_containers_own_methods_are_not_called():
    class Watched(list):
        def __iter__(self):
            raise AssertionError

    assert ten.explain(explained.consume, Watched([1.0]), np.random.default_rng(0)).name == "consume"

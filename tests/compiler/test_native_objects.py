"""Objects that change from turn to turn stay in native code, and whatever is done to their classes is seen."""

import collections
import traceback

import numpy as np
import pytest

import tenfold as ten
from tests.support.forcing import forced
from tests.support.loop_oracle import check, check_native, fresh, notes, reals
from tests.support.platforms import needs_native_loops

Pair = collections.namedtuple("Pair", "low high")


class Layer:
    def __call__(self, x, **options):
        return self.forward(x, **options)


class Dense(Layer):
    def __init__(self, size):
        self.params = {"W": reals(size, size), "b": reals(size)}

    def forward(self, x, scale=1):
        self.last = x
        return x @ self.params["W"] * scale + self.params["b"]


class Shifted(Dense):
    def forward(self, x, scale=1):
        return super().forward(x, scale) - self.shift

    @property
    def shift(self):
        return self.params["b"][0]


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, 1 / y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, self.y)

    def __getitem__(self, at):
        return self.y if at else self.x


def through_layers(layers, x):
    for layer in layers:
        x = np.tanh(layer(x, scale=0.5))
    return x, [layer.last for layer in layers]


def with_operators(x):
    total = Vector(0.0, 1.0)
    for each in x:
        total += 0.5 * Vector(each, each)
    return total[0], total.y


def among_others(items):
    total = 0.0
    for one in items:
        for other in items:
            if one is not other and isinstance(other, Vector):
                total += one.x * other.y
    return total


def relay(function, *arguments, **keywords):
    return function(*arguments, **keywords)


def through_functions(steps, pairs, arguments, keywords):
    total = 0.0
    for step, pair in zip(steps, pairs):  # noqa: B905
        total += relay(step, pair.high - pair.low) + relay(scaled, *arguments, **keywords)
    return total


def scaled(x, y, by=1):
    return (x + y) * by


def adding(amount):
    return lambda x: x + amount


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (through_layers, lambda: [[Dense(3), Shifted(3), Dense(3)], reals(3)]),
        (with_operators, lambda: [reals(5)]),
        (among_others, lambda: [[Vector(1.0, 2.0), Vector(3.0, 4.0), Vector(5.0, 6.0)]]),
        (through_functions, lambda: [[adding(1), adding(2), np.exp], [Pair(1.0, 2.5)] * 3, (1, 2), {"by": 3}]),
    ],
)
def test_it_is_all_native(function, make):
    check_native(function, make, make, is_probed=True)
    check(function, make, mode="exits", is_probed=True)


def test_an_error_in_a_constructor_has_pythons_traceback():
    check(with_operators, lambda: [[1.0, 2.0]], lambda: [[1.0, 0.0]], raises=ZeroDivisionError, is_probed=True)


def test_an_error_in_a_loop_shows_its_function_once():
    with forced("loops"), pytest.raises(ZeroDivisionError) as caught:
        ten.fuse(fresh(with_operators))([1.0, 2.0, 3.0, 0.0])
    frames = [each for each in traceback.extract_tb(caught.value.__traceback__) if each.filename == __file__]
    assert [each.name for each in frames[1:]] == ["with_operators", "__init__"]


def sum_of_values(items):
    total = 0
    for each in items:
        total += each.get() + each.bonus
    return total


def test_what_is_done_to_an_object_or_its_class_is_seen():
    class Box:
        bonus = 1

        def get(self):
            return 1

    class Other(Box):
        def get(self):
            return 10

    items, fused = [Box(), Box(), Box()], ten.fuse(fresh(sum_of_values))
    changes = [
        lambda: None,
        lambda: setattr(items[0], "get", lambda: 100),
        lambda: setattr(items[1], "__class__", Other),
        lambda: setattr(Box, "bonus", property(lambda self: len(vars(self)) + 1000)),
        lambda: setattr(Box, "get", lambda self: 7),
    ]
    with forced("function", is_optimised=False):
        for change in changes:
            change()
            assert [fused(items) for _ in range(4)] == [sum_of_values(items)] * 4


def with_a_global(x):
    return x * layer.size  # noqa: F821


def test_a_watched_object_that_is_deleted_is_missed(monkeypatch):
    monkeypatch.setitem(globals(), "layer", Layer())
    globals()["layer"].size, fused = 2, ten.fuse(fresh(with_a_global))
    with forced("function", is_optimised=False):
        assert fused(3) == 6
        monkeypatch.delitem(globals(), "layer")
        with pytest.raises(NameError):
            fused(3)


def passed_through(limit, pair, out):
    out.append(limit)
    return limit, pair


@needs_native_loops
def test_a_number_or_a_tuple_from_outside_stays_the_same_object():
    limit, pair, out = float("1.5"), (1, 2), []
    with forced("function", is_optimised=False), ten.profile() as profile:
        result = ten.fuse(fresh(passed_through))(limit, pair, out)
    assert profile.regions == 1 and result[0] is limit is out[0] and result[1] is pair


def position_of(items, wanted):
    for at, each in enumerate(items):
        if each is wanted:
            return at
    return None


@needs_native_loops
def test_numbers_are_not_compared_by_identity_in_native_code():
    items = [float("1.5"), float("1.5")]
    with forced("function", is_optimised=False), ten.profile() as profile:
        assert ten.fuse(fresh(position_of))(items, items[1]) == 1
    assert not profile.regions and "with `is`" in str(notes(profile))

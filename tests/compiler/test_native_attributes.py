"""Attributes are read where CPython keeps them, and a number's object is reused only if nobody could tell."""

import collections
import copy
import pickle
import types

import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler.native import layout
from tests.support.forcing import forced
from tests.support.loop_oracle import check, check_native, fresh
from tests.support.platforms import needs_native_loops


class Body:
    level = 0.5

    def __init__(self, start):
        self.before, self.level, self.count = None, start, 5000

    def rise(self, by):
        self.level += by
        self.count += 1


class Compact:
    __slots__ = ("before", "count", "level")
    __init__, rise = Body.__init__, Body.rise


class Mixed(Compact):
    pass


class Listed(list):
    __init__, rise = Body.__init__, Body.rise


def with_dict(body):
    vars(body)
    return body


def with_new_dict(body):
    body.__dict__ = {"count": 7000, "level": body.level}
    return body


def with_many_names(body):
    vars(body).update({f"name{number}": number for number in range(50)})
    return body


def with_a_number_as_a_name(body):
    vars(body)[0] = 1
    return body


def with_anothers_dict(body):
    body.__dict__ = vars(Body(body.level + 1))
    return body


def with_a_new_class(body):
    body.__class__ = Twin
    return body


def without_its_own_level(body):
    del body.level
    return body


class Twin:
    def __init__(self):
        self.count, self.level = 0, 0.0

    rise = Body.rise


def rise_all(bodies, turns):
    for _ in range(turns):
        for body in bodies:
            body.rise(0.25)
    return [(body.level, body.count) for body in bodies]


@pytest.mark.parametrize(
    "change",
    [
        *[with_dict, with_new_dict, with_many_names, with_a_number_as_a_name, with_anothers_dict, with_a_new_class],
        *[without_its_own_level, copy.copy, lambda body: pickle.loads(pickle.dumps(body))],
        *[lambda body, cls=cls: cls(body.level) for cls in (Compact, Mixed, Listed)],
    ],
)
def test_every_way_of_keeping_attributes(change):
    Twin()
    check(rise_all, *[lambda: [[Body(0.1), change(Body(float("2.5"))), Body(0.3)], 5]] * 3, is_probed=True)


@needs_native_loops
@pytest.mark.parametrize("cls", [Body, Compact])
@pytest.mark.parametrize("number", [float, np.float64])
def test_counting_in_attributes_makes_no_objects(cls, number):
    before = layout.BOXES.value
    check_native(rise_all, lambda: [[cls(number("0.1"))], 1000], is_probed=True)
    assert layout.BOXES.value - before < 1100  # one for each `body`


def keep_history(body, step):
    history, items = [], [body.level + step]
    for turn in range(9):
        first = body.level
        if turn % 3 == 0:
            history.append(body.level)
        if turn % 3 == 1:
            body.before = body.level
        if turn % 4 == 0:
            history += items
        body.level += step
        items[0] += step
        history.append((first, body.before))
    return history, items, body.level


@pytest.mark.parametrize("cls", [Body, Compact, lambda start: types.SimpleNamespace(before=None, level=start)])
@pytest.mark.parametrize(
    ("start", "step"),
    [
        *[(0.1, 0.3), (np.float64(1), 0.5), (np.int64(1), 2), (np.float32(1), 0.5), (7, 0.5), (2000, np.int64(1))],
        *[(2000, 3), (2**30 - 4, 1), (2**30 + 4, -1), (1028, -1), (3000, -1500), (-3000, 1500)],
    ],
)
def test_a_number_that_something_else_holds_is_not_overwritten(cls, start, step):
    check(keep_history, *[lambda: [cls(start), step]] * 2, is_probed=True)


def test_a_number_that_is_stored_stays_the_same_object():
    def store(bodies, values):
        for at in range(2):
            bodies[at].level = bodies[at].level * 2
            bodies[at].level = values[at]
        return [id(bodies[at].level) == id(values[at]) for at in range(2)]

    check(store, lambda: [[Body(0.1), Body(3000)], [float("0.7"), int("4000")]], is_probed=True)


def test_a_name_that_comes_to_hide_a_method_is_seen():
    class Late(Body):
        pass

    def hide(bodies):
        for turn in range(4):
            for body in bodies:
                body.rise(1.0)
            if turn == 1 and len(bodies) > 1:
                bodies[1].rise = abs
        return [body.level for body in bodies]

    fused = ten.fuse(hide)
    with forced("function"):
        for _ in range(5):  # the name joins the class's table only after the code is compiled
            assert fused([Late(0.0)]) == [4.0]
        assert fused([Late(0.0), Late(0.0)]) == [4.0, 2.0]


def test_a_store_reaches_code_that_watches_the_dict():
    def write(bodies):
        for body in bodies:
            body.before = np.ones(2) * len(bodies)

    def read(body):
        total = 0.0
        for _ in range(3):
            total += body.before[0]
        return total

    body, write, read = Body(0.0), ten.fuse(write), ten.fuse(read)
    body.before = np.zeros(2)
    with forced("function"):
        for count in range(1, 5):
            write([body] * count)
            assert read(body) == 3 * count


def test_a_field_of_a_named_tuple_comes_before_the_dict():
    class Point(collections.namedtuple("Point", "x y")):
        pass

    def make():
        points = [Point(1.0, 2.0) for _ in range(3)]
        for point in points:
            vars(point)["x"] = 100.0
        return [points]

    check(lambda points: sum([point.x for point in points]), make, make, is_probed=True)


def test_a_class_attribute_that_becomes_a_descriptor_is_seen():
    class Field:
        pass

    class Late(Body):
        level = Field()

    fused, stored = ten.fuse(fresh(rise_all)), []
    with forced("function"):
        for _ in range(5):
            assert fused([Late(1.0)], 2) == [(1.5, 5002)]
        bodies = [Late(1.0)]
        Field.__get__, Field.__set__ = lambda *_: 100.0, lambda *given: stored.append(given[-1])
        assert (fused(bodies, 2), stored) == ([(100.0, 5002)], [100.25, 100.25])

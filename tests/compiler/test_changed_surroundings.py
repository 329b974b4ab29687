"""Compiled code sees a change to a global, a closure variable or a helper, between calls and in mid loop."""

import functools
import types

import pytest

import tenfold as ten
from tests.compiler import other_helpers
from tests.support.forcing import forced
from tests.support.loop_oracle import SIZES, at_each_size, check, fresh, reals

SCALE, SETTINGS = 2.0, types.SimpleNamespace(offset=1.0)


def helper(value, shift=1.0, *, factor=1.0):
    return value * factor + shift


def other(value, shift=1.0, *, factor=1.0):
    return value * factor - shift


def make_loop():
    rate = 0.5

    def loop(x, turn, changes):
        for i in range(len(x)):
            if i == turn:
                changes["now"]()
            x[i] = helper(x[i]) * SCALE + rate + SETTINGS.offset + other_helpers.midpoint(x[i], abs(-1.0))

    return loop


def rate_of(loop):
    return loop.__closure__[0]


CHANGES = {
    "a global": lambda patch, loop: patch.setitem(globals(), "SCALE", 3.0),
    "a global's type": lambda patch, loop: patch.setitem(globals(), "SCALE", 3),
    "another module's global": lambda patch, loop: patch.setattr(other_helpers, "HALF", 0.25),
    "an attribute": lambda patch, loop: patch.setattr(SETTINGS, "offset", -1.0),
    "a builtin, by a new global": lambda patch, loop: patch.setitem(globals(), "abs", float),
    "a closure variable": lambda patch, loop: patch.setattr(rate_of(loop), "cell_contents", 9.0),
    "a helper": lambda patch, loop: patch.setitem(globals(), "helper", other),
    "a helper's code": lambda patch, loop: patch.setattr(helper, "__code__", other.__code__),
    "a helper's defaults": lambda patch, loop: patch.setattr(helper, "__defaults__", (5.0,)),
    "a helper's keyword defaults": lambda patch, loop: patch.setitem(helper.__kwdefaults__, "factor", 4.0),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_seen(name, monkeypatch):
    loop = make_loop()

    def change():
        CHANGES[name](monkeypatch, loop)

    def before(size, turn=-1):
        monkeypatch.undo()
        # The compiler cannot see into a partial, so only its guards can tell it what has happened.
        return reals(size), turn, {"now": functools.partial(change)}

    def after(size):
        arguments = before(size)
        change()
        return arguments

    tiny, large = SIZES
    calls = [lambda: before(tiny), lambda: after(tiny), lambda: before(large, 500), lambda: before(tiny, 1)]
    assert check(loop, *calls, lambda: after(large)).regions >= 5


def test_a_global_that_is_deleted(monkeypatch):
    def scale(x):
        for i in range(len(x)):
            x[i] = 0
            x[i] += SCALE

    def make(is_deleted):
        monkeypatch.undo()
        if is_deleted:
            monkeypatch.delitem(globals(), "SCALE")
        return [reals(3)]

    check(scale, lambda: make(False), lambda: make(True), raises=NameError)


def double_the_scale():
    global SCALE
    SCALE = SCALE * 2 % 1009


@pytest.mark.parametrize("mode", ["function", "loops"])
def test_a_helper_assigns_a_global_on_every_turn(mode, monkeypatch):
    def scale(x):
        for i in range(len(x)):
            x[i] *= SCALE
            double_the_scale()
        return SCALE

    def make(size):
        monkeypatch.setitem(globals(), "SCALE", 2.0)
        return [reals(size)]

    check(scale, *at_each_size(make), mode=mode)


def test_the_fused_function_s_own_code_and_defaults():
    function = fresh(helper)
    function.__kwdefaults__, fused = {"factor": 1.0}, ten.fuse(function)
    with forced("function"):
        seen = [fused(1.0), fused(1.0)]
        function.__defaults__ = (5.0,)
        seen += [fused(1.0), fused(1.0)]
        function.__code__ = other.__code__
        seen += [fused(1.0), fused(1.0)]
    assert seen == [2, 2, 6, 6, -4, -4]

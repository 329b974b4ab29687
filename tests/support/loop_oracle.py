"""Running a function on NumPy and compiled, and comparing everything that a caller could see.

pytest rewrites `assert` statements, and the compiler would then refuse the function. So none under test may hold one.
"""

import traceback
import types
import warnings

import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler.frontend import faults
from tenfold._compiler.tiers import hooks
from tests.support import forcing
from tests.support.observations import Observer, brief, same
from tests.support.platforms import IS_FREE_THREADED, IS_X86

faults.IS_STRICT = True

SIZES = (3, 1001)


def reals(*shape):
    return np.random.default_rng(sum(shape)).uniform(0.5, 2, shape)


def fresh(function):
    """The compiler remembers what it has learnt about a code object, so each test needs one of its own."""
    parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
    return types.FunctionType(function.__code__.replace(), *parts)


def outcome(function, arguments):
    """The result or the error, the warnings, and the arguments afterwards: their bits, types and aliasing."""
    observer = Observer()
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            observer.add("result", function(*arguments))
        except Exception as error:
            filename = getattr(function, "__wrapped__", function).__code__.co_filename
            frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == filename]
            places = [(each.name, each.lineno) for each in frames if each.name[0] != "<"]
            observer.seen["error"] = type(error), str(error), places
    observer.add("arguments", tuple(arguments))
    return observer.seen | {
        "warnings": sorted({(each.category.__name__, str(each.message), each.lineno) for each in caught})
    }


def assert_same(found, expected):
    for path in expected | found:
        ours, theirs = found.get(path), expected.get(path)
        assert same(ours, theirs), f"{path}\nfused: {brief(ours)}\nplain: {brief(theirs)}"


def check(function, *makers, mode="function", raises=None, is_probed=False):
    """Each maker gives the arguments of one call. It returns the profile of the fused calls."""
    expected, own = [outcome(function, make()) for make in makers], fresh(function)
    if is_probed:  # as the default tiers do before they compile
        with ten.options(compile="never"):  # or the clock would decide whether this call is compiled too
            outcome(hooks.Hooks(own).probed_version(hooks.new_round(own)), makers[0]())
    fused = ten.fuse(own)
    assert expected[-1].get("error", [None])[0] is raises, expected[-1].get("error")
    with forcing.forced(mode, is_optimised=not is_probed), ten.profile() as profile:
        for make, each in zip(makers, expected, strict=True):
            assert_same(outcome(fused, make()), each)
    if IS_FREE_THREADED:
        pytest.skip("the answers agree, but free-threaded Python compiles no loops")
    assert profile.regions, profile
    return profile


def notes(profile):
    return [note for line in profile.lines for note in line.notes]


def check_native(function, *makers, is_probed=False):
    """Each call must also be one run of native code, from start to end."""
    profile = check(function, *makers, is_probed=is_probed)
    assert (profile.regions, profile.exits, notes(profile)) == (len(makers), 0, []), profile
    return profile


# For code whose rounding depends on whether C compilers contract it, which Python is left to run on other processors.
check_native_on_x86 = check_native if IS_X86 else check


def at_each_size(make):
    return [lambda size=size: make(size) for size in SIZES]

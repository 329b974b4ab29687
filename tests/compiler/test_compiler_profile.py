"""What `profile` says about compiled code, line by line."""

import re
import warnings

import numpy as np

import tenfold as ten
from tests.support.loop_oracle import check, reals


def lines_of(profile, function):
    """By their distance from the `def`."""
    code = function.__code__
    places = [(line.source.rpartition(":"), line) for line in profile.lines]
    return {int(number) - code.co_firstlineno: line for (file, _, number), line in places if file == code.co_filename}


def test_native_lines():
    def running(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]
        return x[-1]

    profile = check(running, lambda: [reals(9)])
    lines = lines_of(profile, running)
    assert [at for at, line in sorted(lines.items()) if line.is_native] == [1, 2, 3]
    assert re.search(r"compilations \d+, .*regions 1, exits 0\n", str(profile))
    assert f"{__file__}:{running.__code__.co_firstlineno + 2}  native\n" in f"{profile}\n"


def test_an_exit_is_explained_on_its_line():
    def invert(x):
        for i in range(len(x)):
            x[i] -= 4
            x[i] = 1 / x[i]

    profile = check(invert, lambda: [np.arange(9.0)])
    reason = "a floating-point error, which NumPy reports"
    assert {at: line.exits for at, line in lines_of(profile, invert).items() if line.exits} == {3: {reason: 1}}
    assert profile.exits == 1 and f"native; left native code 1 x: {reason}" in str(profile)


def test_an_integer_that_outgrows_a_word_is_explained():
    def power(n):
        result = 1
        for _ in range(n):
            result *= 3
        return result

    (reason,) = lines_of(check(power, lambda: [40]), power)[3].exits
    assert "integer" in reason


def test_what_python_runs_is_quoted():
    def medians(x):
        for i in range(1, len(x)):
            x[i] = 2 * np.median(x[:i])

    profile = check(medians, lambda: [reals(9)])
    line = lines_of(profile, medians)[2]
    assert line.is_native and "Python runs `np.median(x[:i])`" in line.notes
    assert "Python runs `np.median(x[:i])`" in str(profile)


def test_a_function_that_cannot_be_compiled_says_why(compiled):
    with ten.profile() as profile, warnings.catch_warnings(action="ignore"):
        ten.fuse(eval("lambda x: x + 1"))(reals(3))
    assert "since its source is missing" in str(profile)


def test_the_tensor_path_says_nothing_of_regions():
    with ten.profile() as profile:
        (ten.ones(3) + 1).materialize()
    assert "regions" not in str(profile)

"""Run a line of Python on ndarrays and on tensors, and compare the result and every variable afterwards.

In a line, `xp` is NumPy on one side and tenfold on the other, while `np` is always NumPy and so tests dispatch.
"""

import ast
import warnings

import numpy as np
import pytest

import tenfold as ten
from tenfold._base.dtypes import is_supported


def variables():
    return {
        "v": np.array([3.0, -1.5, 4.0, 1.25, -5.0, 9.0]),
        "m": (np.arange(12.0).reshape(3, 4) * 7 % 12) - 4.5,
        "c": np.arange(24).reshape(2, 3, 4) * 5 % 24,
        "q": np.array([[4.0, 1, 2], [1, 5, 3], [2, 3, 9]]),
        "f": np.array([0.5, -2.5, 3.25], np.float32),
        "h": np.array([0.5, -2.5, 3.25], np.float16),
        "z": np.array([1.26 + 2j, -3.5j, 4 - 0.25j]),
        "i": np.array([2, 0, -1]),
        "u": np.array([200, 3, 0], np.uint8),
        "b": np.array([True, False, True]),
        "n": np.array([[1.5, np.nan, -2], [np.nan] * 3, [np.inf, 0.5, np.nan], [4, 3, 8]]),
        "e": np.zeros((0, 3)),
        "s": np.array(2.5),
    }


def lines(text):
    return pytest.mark.parametrize("line", [line.strip() for line in text.strip().splitlines()])


def run(line, xp):
    """The value of the line's last expression, if it ends in one, followed by the variables that it names."""
    tree = ast.parse(line)
    used = sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} & variables().keys())
    names = {"np": np, "xp": xp, **{name: xp.asarray(variables()[name]) for name in used}}
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
    with warnings.catch_warnings(action="ignore"):
        exec(compile(tree, "<line>", "exec"), names)
        result = eval(ast.unparse(last), names)
    return [result, *[names[name] for name in used]]


def assert_same(actual, expected, rounding=0):
    """`rounding` is the error allowed, in units of the dtype's precision at the largest magnitude."""
    if isinstance(expected, (tuple, list)):
        assert isinstance(actual, list if isinstance(expected, list) else tuple)
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, rounding)
    elif isinstance(expected, (np.ndarray, np.generic)) and is_supported(expected.dtype):
        assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)  # as recorded, then as run
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)
        if rounding and expected.dtype.kind in "fcV":
            precision = float(ten.finfo(expected.dtype).eps)
            actual, expected = actual.astype(complex), expected.astype(complex)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=rounding * precision * scale)
        elif expected.dtype.kind in "fcV":
            for part in (np.real, np.imag):
                one, other = part(actual.astype(complex)), part(expected.astype(complex))
                np.testing.assert_array_equal(one, other)
                np.testing.assert_array_equal(np.signbit(one[one == 0]), np.signbit(other[other == 0]))
        else:
            np.testing.assert_array_equal(actual, expected)
    else:
        assert np.array_equal(actual, expected)


def assert_agrees(line, rounding=0):
    assert_same(run(line, ten), run(line, np), rounding)


def assert_agrees_fused(line, backend, rounding=0):
    with ten.profile() as counts:
        assert_agrees(line, rounding)
    assert backend == "never" or counts.numpy_steps == 0, counts

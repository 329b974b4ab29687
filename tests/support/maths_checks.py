"""Running an operation as compiled code, and judging what it returns."""

import ml_dtypes
import numpy as np

import tenfold as ten
from tenfold._base import dtypes


def compiled(function, *arrays):
    """The tensors that `function` returns for these arrays, as arrays, with none of the work left to NumPy."""
    with ten.options(compile="always"), ten.profile() as profile:
        results = function(*map(ten.asarray, arrays))
        ten.materialize(*results)
    assert profile.numpy_steps == 0
    assert profile.launches > 0
    return [np.asarray(result) for result in results]


def evaluate(name, *arrays):
    return compiled(lambda *tensors: [getattr(ten, name)(*tensors)], *arrays)[0]


def widened(array):
    with np.errstate(all="ignore"):
        return array.astype(np.float32) if dtypes.is_half(array.dtype) else array


def differs(actual, expected, signed_zeros=True):
    """Where two arrays are not the same bits, apart from a NaN's sign and payload."""
    if actual.dtype.kind == "c":
        return differs(actual.real, expected.real, signed_zeros) | differs(actual.imag, expected.imag, signed_zeros)
    actual, expected = widened(actual), widened(expected)
    if actual.dtype.kind != "f":
        return actual != expected
    same = (actual == expected) & ((np.signbit(actual) == np.signbit(expected)) | (not signed_zeros))
    return ~(same | (np.isnan(actual) & np.isnan(expected)))


def ulp_errors(actual, truth):
    """Errors in units of the last place of the true magnitude. A wrong NaN, infinity or sign of zero is infinite."""
    limits = ml_dtypes.finfo(actual.dtype)
    actual, truth = widened(actual), widened(truth)
    wide = np.longdouble if limits.nmant > 23 else np.float64
    largest = wide(float(limits.max))
    pairs = [(actual.real, truth.real), (actual.imag, truth.imag)] if actual.dtype.kind == "c" else [(actual, truth)]
    with np.errstate(all="ignore"):
        pairs = [(got.astype(wide), wanted.astype(wide)) for got, wanted in pairs]
        size = np.maximum.reduce([np.where(np.isfinite(wanted), abs(wanted), 0) for _, wanted in pairs])
        exponent = np.frexp(np.clip(size, wide(float(limits.smallest_normal)), largest))[1]
        unit = np.ldexp(wide(1), exponent - 1 - limits.nmant)
        errors = np.zeros(len(actual), wide)
        for got, wanted in pairs:
            # Overflow counts as landing on the largest float, so that it is an error only when it comes early.
            distance = abs(np.clip(got, -largest, largest) - np.clip(wanted, -largest, largest)) / unit
            exact = ~np.isfinite(wanted) | np.isnan(got) | ((wanted == 0) & (len(pairs) == 1))
            errors = np.maximum(errors, np.where(exact, np.where(differs(got, wanted), np.inf, 0), distance))
    return errors.astype(np.float64)


def describe(wrong, inputs, actual, expected):
    """A few of the failing elements, or nothing if there are none."""
    lines = [f"{[x[i].item() for x in inputs]} gave {actual[i]}, not {expected[i]}" for i in np.flatnonzero(wrong)[:6]]
    return f"{wrong.sum()} wrong: " + "; ".join(lines) if lines else ""


def assert_same(actual, expected, inputs=()):
    assert actual.dtype == expected.dtype
    problem = describe(differs(actual, expected), inputs, actual, expected)
    assert not problem, problem

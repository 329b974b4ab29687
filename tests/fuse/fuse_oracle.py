"""Running a function on NumPy and under `fuse`, and comparing everything that a caller could see."""

import numpy as np
import pytest

import tenfold as ten

# Large enough that an argument is lent and not copied, and odd.
ROWS, COLUMNS = 131, 67

# For a test that only compares with NumPy. A function remembers its routes, so the test must call `fuse` itself.
on_both_routes = pytest.mark.parametrize("tensor_route", [True, False], ids=["tensors", "compiler"], indirect=True)


def numbers(*shape, dtype=np.float64):
    """Small whole numbers, so that sums are exact in any order."""
    shape = shape or (ROWS, COLUMNS)
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def packed_field(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def inside_larger(array):
    larger = np.full((2 * array.shape[0] + 1, array.shape[1] + 3), 77, array.dtype)
    larger[1::2, 2:-1] = array
    return larger[1::2, 2:-1]


# The same matrix, stored in each way that a writable array can be.
STORAGE = {
    "row-major": np.array,
    "fortran": np.asfortranarray,
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": inside_larger,
    "steps": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "packed": packed_field,
}


def owner(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        assert (got.shape, got.dtype.newbyteorder("=")) == (expected.shape, expected.dtype.newbyteorder("="))
        np.testing.assert_array_equal(got, expected)
    elif isinstance(expected, dict):
        assert list(got) == list(expected)
        assert_same(list(got.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for left, right in zip(got, expected, strict=True):
            assert_same(left, right)
    else:
        assert got == expected


def arrays_in(value):
    if isinstance(value, list | tuple | dict):
        return [array for item in (value.values() if isinstance(value, dict) else value) for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def relations(arrays):
    return [(a.flags.writeable, [(a is b, np.shares_memory(a, b)) for b in arrays]) for a in arrays]


def check(function, make):
    """`make()` gives the arguments. Results, arguments, the memory around them and all aliasing must be NumPy's."""
    outcomes = []
    for run in (function, ten.fuse(function)):
        arguments = make()
        given = arrays_in(arguments)
        result = run(*arguments)
        aliasing = relations(given + arrays_in(arguments) + arrays_in(result))
        outcomes.append((result, arguments, [owner(array) for array in given], aliasing))
    expected, got = outcomes
    assert_same(got[:3], expected[:3])
    assert got[3] == expected[3]
    return got[0]

"""Arrays that stay inside compiled code cost NumPy no allocation, and those that escape are ordinary ndarrays."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import tenfold as ten
from tests.support.forcing import forced
from tests.support.loop_oracle import SIZES, check, fresh, reals
from tests.support.platforms import needs_native_loops


def peak_bytes(function, *arguments):
    """NumPy tells tracemalloc of each array's data."""
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@needs_native_loops
def test_arrays_that_do_not_escape_are_not_numpy_s():
    def temporaries(x):
        total = 0.0
        for i in range(101):
            made = np.zeros(len(x))
            made += x.copy() * i
            total += np.hstack((made, x)).sum() + np.array([[i, 1.0], [total, 2]])[0, 1]
        return total

    x, fused = reals(1001), ten.fuse(fresh(temporaries))
    with forced("function"):
        assert fused(x) == temporaries(x)
        assert peak_bytes(fused, x) < x.nbytes / 2 < peak_bytes(temporaries, x)


def returned(x, kept):
    for i in range(3):
        made = x * i
    return made


def appended(x, kept):
    for i in range(3):
        kept.append(x * i)


def given_to_python(x, kept):
    for i in range(3):
        kept.insert(i, x * i)


def written_after_it_escapes(x, kept):
    for i in range(3):
        made = np.zeros(len(x))
        kept.append(made)
        made += x * i


@needs_native_loops
@pytest.mark.parametrize("function", [returned, appended, given_to_python, written_after_it_escapes])
def test_arrays_that_escape_are_ordinary(function):
    def escaping(function, size):
        kept = []
        result = function(reals(size), kept)
        return kept or [result]

    fused = ten.fuse(fresh(function))
    with forced("function"), ten.profile() as profile:
        found = [escaping(fused, size) for size in SIZES * 2]  # later calls must not reuse the memory
    assert profile.regions >= len(found)
    del fused
    gc.collect()
    for size in reversed(SIZES * 2):
        arrays, expected = found.pop(), escaping(function, size)
        assert len(arrays) == len(expected)
        while arrays:
            array = arrays.pop()
            assert type(array) is np.ndarray and array.base is None and array.flags.owndata and array.flags.writeable
            array.resize(size + 5000)  # which also fails if anything else refers to it
            np.testing.assert_array_equal(array, np.pad(expected.pop(), (0, 5000)))


def test_only_the_resize_of_an_array_counts_references():
    def repeating(x):
        for at in range(3):
            x[at] += np.resize(x, 7).sum() + np.ma.resize(x, 2)[1]

    def growing(x):
        for size in range(5, 9):
            made = x + 1
            made.resize(size)
        return made

    check(repeating, lambda: [reals(4)])
    with forced("function"):
        assert ten.fuse(growing)(np.ones(4)).tolist() == [2] * 4 + [0] * 4


def test_a_view_that_escapes_keeps_its_base_alive():
    @ten.fuse
    def tails(x):
        made = x + 1
        return made[1:], x[1:]

    with forced("function"):
        found = [tails(reals(size)) for size in SIZES]
    for size, (made, given) in zip(SIZES, found, strict=True):
        np.testing.assert_array_equal(made.base, reals(size) + 1)
        np.testing.assert_array_equal(given.base, reals(size))


def test_no_argument_or_result_is_kept():
    fused, x = ten.fuse(fresh(returned)), reals(3)
    with forced("function"):
        references = [weakref.ref(x), weakref.ref(fused(x, None))]
    del x
    assert [reference() for reference in references] == [None, None]

"""Writes to the arguments of a fused function, also when the arguments overlap something."""

import functools
import sys
import types

import numpy as np
import pytest
from fuse_oracle import STORAGE, assert_same, check, numbers, on_both_routes

import tenfold as ten

pytestmark = pytest.mark.usefixtures("backend", "tensor_route")


def in_place(x):
    x += 1
    x *= x
    return x.sum()


def regions(x):
    x[1:] = x[:-1]
    x[0] = -1
    x.T[2] = x[:, 3] * 2


def many_regions(x):
    for index, row in enumerate(x[:7]):
        row[index:] -= index


def read_between(x):
    x[2] = 1
    seen = float(x.sum())
    x[:, 3] = seen
    return seen


def earlier_values(x):
    copy, doubled, element, view = x.copy(), x * 2, x[1, 1], x[1]
    x[...] = 7
    return copy, doubled, element, view + 0


def through_reshapes(x):
    # Each of these is a view for some strides and a copy for others.
    x.reshape(-1)[1] = 100
    x.T.reshape(-1)[2] = 200
    x.ravel()[3] = 300
    x[0].ravel()[4] = 400


def same_region_twice(x):
    x[:3] = 1
    x[1] = 2
    x[:3] = 3
    x[2, 2] = 4


def masks_and_outputs(x):
    x[x < 0] = 0
    np.multiply(x[0], 3, out=x[1])


WRITERS = [in_place, regions, many_regions, read_between, earlier_values, through_reshapes, same_region_twice]


@on_both_routes
@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("function", [*WRITERS, masks_and_outputs])
def test_writes_reach_the_caller(function, storage):
    check(function, lambda: [STORAGE[storage](numbers())])


@on_both_routes
def test_swapping_two_arguments():
    def swap(a, b):
        saved = a.copy()
        a[...] = b
        b[...] = saved

    def swap_rows(a, b):
        saved = a[0].copy()
        a[0] = b[0]
        b[0] = saved

    check(swap, lambda: [numbers(), numbers() + 1])
    check(swap_rows, lambda: [numbers(), numbers() + 1])


@on_both_routes
def test_a_callback_writes_to_its_rows():
    def median(row):
        row.sort()
        return row[len(row) // 2]

    check(
        lambda x: np.apply_along_axis(median, 1, -x) + np.apply_along_axis(median, 1, x[:, ::-1]), lambda: [numbers()]
    )


@on_both_routes
def test_a_result_that_was_also_written_is_independent():
    def store(x, y):
        value = y + 1
        x[...] = value
        return value

    check(store, lambda: [numbers(), numbers()])


@on_both_routes
def test_a_zero_dimensional_argument_is_an_array():
    def count(total, x):
        total += x.sum()
        return total

    check(count, lambda: [np.array(1.0), numbers()])


def test_a_small_write_does_not_copy_the_array():
    @ten.fuse
    def edges(x):
        x[0] = x[-1] = 0

    array = numbers()
    with ten.profile() as counts:
        edges(array)
    assert not array[[0, -1]].any()
    assert counts.bytes_allocated < array.nbytes // 4


@on_both_routes
@pytest.mark.parametrize("storage", ["row-major", "gaps"])
def test_writes_reach_the_caller_when_the_body_raises(storage):
    @ten.fuse
    def fail(x, log):
        x += 1
        log.append(x.sum())
        raise KeyError("halfway")

    array, log = STORAGE[storage](numbers()), []
    with pytest.raises(KeyError, match="halfway"):
        fail(array, log)
    assert_same(array, numbers() + 1)
    assert_same(log, [array.sum()])


def test_writes_reach_the_caller_when_a_result_does_not_fit():
    @ten.fuse
    def greedy(x):
        x[0] = 5
        return x[:, None] + x

    array = np.zeros(1_000_000)
    with pytest.raises(MemoryError):
        greedy(array)
    assert array[0] == 5


@on_both_routes
@pytest.mark.parametrize("storage", ["row-major", "fortran", "gaps", "byte-swapped"])
@pytest.mark.parametrize("function", [in_place, regions, lambda x: np.asarray(x).fill(0)])
def test_a_read_only_argument_refuses_writes(function, storage):
    array = STORAGE[storage](numbers())
    array.setflags(write=False)
    with pytest.raises(ValueError, match="read-only"):
        ten.fuse(function)(array)
    np.testing.assert_array_equal(array, numbers())


@pytest.mark.parametrize("storage", ["row-major", "gaps"])
def test_a_write_of_the_wrong_shape_changes_nothing(storage):
    array = STORAGE[storage](numbers())
    with pytest.raises(ten.ShapeError):
        ten.fuse(lambda x: x.__setitem__(0, x[:, 0]))(array)
    assert_same(array, numbers())


def interleave(a, b):
    before = b * 1
    a += 1
    middle = b + a
    b *= 2
    return before, middle, a - b


@on_both_routes
@pytest.mark.parametrize(
    "split",
    [
        lambda m: [m, m],
        lambda m: [m, m[:]],
        lambda m: [m[1:], m[:-1]],
        lambda m: [m[:, 0], m[:, 1]],
        lambda m: [m[:60, :60], m[:60, :60].T],
        lambda m: [m[:60], m[60:120]],
        lambda m: [m, np.frombuffer(memoryview(m)).reshape(m.shape)],
    ],
)
def test_overlapping_arguments(split):
    check(interleave, lambda: split(numbers()))


@on_both_routes
def test_overlapping_arguments_of_different_dtypes():
    def flip_signs(values, bits):
        before = values + 0
        bits ^= np.uint64(1 << 63)
        return before, values + 0

    check(flip_signs, lambda: [(values := numbers()), values.view(np.uint64)])


TABLE = None


def read_table():
    return TABLE.sum()


class Slotted:
    __slots__ = ("_state",)

    @property
    def state(self):
        return self._state

    def total(self):
        return self.state.sum()


def by_global(array):
    def body(x):
        x += 1
        return TABLE.sum()

    return body


def by_helper(array):
    def body(x):
        x += 1
        return read_table()

    return body


def by_closure(array):
    view = array[1:]

    def body(x):
        before = x * 1
        view[...] = 0
        return before, x * 1

    return body


def by_default(array):
    def body(x, other=array):
        x += 1
        return other.sum()

    return body


def by_container(array):
    state = {"fields": [array]}

    def body(x):
        x += 1
        return state["fields"][0].sum()

    return body


def by_attribute(array):
    def body(self, x):
        x += 1
        return self.grid.values.sum()

    return types.MethodType(body, types.SimpleNamespace(grid=types.SimpleNamespace(values=array)))


def by_method_and_property(array):
    def body(holder, x):
        x += 1
        return holder.total()

    holder = Slotted()
    holder._state = array
    return functools.partial(body, holder)


def by_fused_helper(array):
    inner = ten.fuse(lambda: array.sum())

    def body(x):
        x += 1
        return inner()

    return body


@on_both_routes
@pytest.mark.parametrize(
    "build",
    [by_global, by_helper, by_closure, by_default, by_container, by_attribute, by_method_and_property, by_fused_helper],
)
def test_an_argument_that_the_function_also_names(build, monkeypatch):
    outcomes = []
    for decorate in (lambda function: function, ten.fuse):
        array = numbers()
        monkeypatch.setattr(sys.modules[__name__], "TABLE", array if build in (by_global, by_helper) else None)
        outcomes.append((decorate(build(array))(array), array))
    assert_same(outcomes[1], outcomes[0])


def test_an_attribute_that_the_method_does_not_name_is_no_obstacle():
    class Solver:
        def __init__(self):
            self.u, self.rate = numbers(), numbers()

        @ten.fuse
        def is_lazy(self, u):
            return isinstance(u * self.rate, ten.Tensor)

    solver = Solver()
    assert solver.is_lazy(solver.u)
    assert not solver.is_lazy(solver.rate[::-1])


@on_both_routes
def test_writes_in_nested_calls():
    def add_to(target, x):
        target += x
        return target

    def outer(inner, x):
        total = np.zeros(x.shape)
        assert inner(total, x) is total
        inner(x[1:], total[1:])
        return total

    outcomes = []
    for decorate in (lambda function: function, ten.fuse):
        array = numbers()
        outcomes.append((decorate(outer)(decorate(add_to), array), array))
    assert_same(outcomes[1], outcomes[0])

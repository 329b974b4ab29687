"""Exports made during a fused call, and tensors that outlive it."""

import functools
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fuse_oracle import STORAGE, assert_same, check, numbers, on_both_routes

import tenfold as ten

pytestmark = pytest.mark.usefixtures("backend", "tensor_route")

exported = functools.partial(np.asarray)  # as another library would call it
LENT = [name for name in STORAGE if name != "packed"]


def rebinding(x):
    x = exported(x)
    x -= x.max()
    return x


def both_ways(x):
    x[0] = 1
    earlier, copy = x * 2, x[1:].copy()
    assert copy.sum() != 0.5  # evaluates the view, which then aliases the argument's memory
    raw = exported(x)
    raw[1] += raw[0]
    during = x + 0
    x[2] = x[1] * 3
    seen = raw.sum()
    raw[...] += 1
    return earlier, copy, during, seen, x + 0


def after_the_export_dies(x):
    exported(x)[0] = 3
    x += 1
    middle = x * 1
    exported(x)[1] = 4
    x[2] = 5
    return middle, x.sum()


def a_view_outlives_its_export(x):
    row = exported(x[1:])[2]
    before = x + 0
    row[...] = 9
    x[3, 0] = 8
    return before, x + 0, row, row.copy()


def intermediate(x):
    y = x + 1
    z, twin = y * 2, y.copy()
    raw = exported(y)
    raw[0] = 0
    y[1] = 1
    exported(x.sum())[...] = 0
    return y, z, twin, raw[:2]


def a_copy_of_an_argument(x):
    y = x.copy()
    exported(y)[...] = 0
    return y


@pytest.mark.parametrize("storage", LENT)
@pytest.mark.parametrize(
    "function",
    [rebinding, both_ways, after_the_export_dies, a_view_outlives_its_export, intermediate, a_copy_of_an_argument],
)
def test_an_export_aliases_its_tensor(function, storage):
    check(function, lambda: [STORAGE[storage](numbers())])


@on_both_routes
@pytest.mark.parametrize("storage", ["row-major", "gaps"])
def test_real_and_imaginary_parts_are_views(storage):
    def parts(z):
        z.real[0] = 1
        exported(z.imag)[1] = 2
        w = z * 2
        exported(w.real)[2] = 3
        return z.real, w, w.imag, (z + 1).imag

    check(parts, lambda: [STORAGE[storage](numbers() + 1j)])


@on_both_routes
def test_an_export_of_one_overlapping_argument_shows_in_the_other():
    def poke(a, b):
        raw = exported(a)
        before = b + 0
        raw[...] = 3
        return before, b + 0

    check(poke, lambda: [(matrix := numbers())[1:], matrix[:-1]])


@on_both_routes
def test_an_export_passed_with_its_tensor_to_a_nested_call():
    def inner(raw, x):
        raw += 1
        return x * 1

    fused = ten.fuse(inner)
    assert_same(ten.fuse(lambda x: fused(exported(x), x))(numbers()), numbers() + 1)


def test_an_export_from_a_nested_call_still_aliases():
    raw_of = ten.fuse(np.asarray)

    def outer(x):
        y = x + 1
        raw_of(y)[0] = 0
        return y

    check(outer, lambda: [numbers()])


def test_exporting_copies_nothing():
    @ten.fuse
    def address(x):
        return x.numpy().ctypes.data

    array = numbers()
    with ten.profile() as counts:
        assert address(array) == array.ctypes.data
    assert counts.bytes_allocated == 0


def test_an_export_of_a_broadcast_view_is_read_only():
    assert not ten.fuse(lambda x: exported(np.broadcast_to(x, (2, 5))).flags.writeable)(numbers(5))


def test_a_tensor_argument_is_written_through_its_export():
    tensor = ten.asarray(numbers())
    frozen, earlier = np.asarray(tensor), tensor + 0
    raw = ten.fuse(rebinding)(tensor)
    assert_same(frozen, numbers())
    assert_same(np.asarray(earlier), numbers())
    raw[...] = 0  # the call is over, so this is no longer the tensor's memory
    assert_same(np.asarray(tensor), numbers() - 9)
    assert not np.asarray(tensor).flags.writeable


def evaluated(tensor):
    assert tensor.sum() != 0.5
    return ten.materialize(tensor)[0] if isinstance(tensor, ten.Tensor) else tensor


@pytest.mark.parametrize("storage", ["row-major", "fortran", "gaps", "byte-swapped"])
@pytest.mark.parametrize(
    "escape",
    [
        lambda x: x,
        lambda x: x[1:].T,
        lambda x: x.copy(),
        lambda x: x * 2,
        lambda x: x.sum(),
        lambda x: x[0].copy(),
        lambda x: evaluated(x[1:].copy()),
        lambda x: evaluated(x.copy()[::-1].copy()) + 1,
    ],
)
def test_a_tensor_that_outlives_the_call_stops_borrowing(escape, storage):
    kept = []
    array = STORAGE[storage](numbers())
    ten.fuse(lambda x: kept.append(escape(x)))(array)
    array[...] = 1000
    np.testing.assert_array_equal(np.asarray(kept[0]), escape(numbers()))
    if kept[0].ndim:
        kept[0][...] = 5
        assert (np.asarray(kept[0]) == 5).all()
    assert (array == 1000).all()


@pytest.mark.parametrize("storage", ["row-major", "gaps"])
def test_outliving_tensors_keep_the_values_they_saw(storage):
    kept = []

    @ten.fuse
    def step(x):
        kept.append(x * 1)
        x[0] += 1
        kept.extend([x * 1, x, exported(x[0, :2].copy())])

    array = STORAGE[storage](numbers())
    step(array)
    written = array.copy()
    array[...] = 0
    assert_same([np.asarray(each) for each in kept], [numbers(), written, written, written[0, :2]])


def test_a_returned_tensor_stops_borrowing():
    array = numbers()
    result = ten.fuse(lambda tensor, x: tensor + x)(ten.asarray(numbers()), array)
    array[...] = 0
    assert_same(np.asarray(result), numbers() * 2)


def test_a_result_is_independent_of_tensors_that_outlive_the_call():
    kept = []

    @ten.fuse
    def remember(x):
        y = x + 1
        kept.extend([y, y * 2, y[1:]])
        return y

    remember(numbers())[...] = 0
    assert_same([np.asarray(each) for each in kept], [numbers() + 1, (numbers() + 1) * 2, numbers()[1:] + 1])


def test_a_small_side_result_is_computed_rather_than_its_input_copied():
    totals = []
    array = numbers()
    with ten.profile() as counts:
        ten.fuse(lambda x: totals.append(x.sum()))(array)
    assert float(totals[0]) == array.sum()
    assert counts.bytes_allocated < array.nbytes // 4


@on_both_routes
@pytest.mark.parametrize("step", [1, 2])
def test_nothing_is_left_for_the_collector(step):
    @ten.fuse
    def work(rows):
        rows[0] += 1
        exported(rows[0] * 2)[0] = 1
        return rows[0] * 2

    gc.disable()
    try:
        array = numbers()
        result = work([array[::step]])
        references = [weakref.ref(array), weakref.ref(result)]
        del array, result
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


@on_both_routes
def test_threads_write_their_own_rows_of_one_array():
    barrier = threading.Barrier(3, timeout=30)

    @ten.fuse
    def work(arrays, first):
        (x,) = arrays
        barrier.wait()
        for row in range(first, 18, 3):
            x[row] += 1
        total = x[first].sum() + 0
        assert total != 0.5
        barrier.wait()
        return total

    shared, expected = [numbers()], numbers()
    expected[:18] += 1
    with ThreadPoolExecutor(3) as pool:
        totals = list(pool.map(work, [shared] * 3, range(3)))
    assert_same(shared[0], expected)
    assert_same(totals, list(expected[:3].sum(axis=1)))


def test_a_call_in_one_thread_does_not_make_another_s_exports_writable():
    tensor = ten.asarray(numbers())

    @ten.fuse
    def ask_another_thread(x):
        with ThreadPoolExecutor(1) as pool:
            return list(pool.map(lambda each: exported(each).flags.writeable, [tensor, x]))

    assert ask_another_thread(numbers()) == [False, True]

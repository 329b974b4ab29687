"""Independent turns run on the pool and in vectors, and nothing shows it but the time."""

import math
import mmap
import threading

import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler.emit.parallel import elements
from tenfold._compiler.native import layout, linking
from tests.support.loop_oracle import check, reals
from tests.support.platforms import needs_native_loops

SIZES = (3, 83)


@pytest.fixture(autouse=True)
def three_threads():
    with ten.options(threads=3):
        yield


@pytest.fixture
def counts(monkeypatch):
    """Gives the turns that have run on the pool since it was last called, and the vectors of turns."""
    vectors, commit, shared = linking.words([0]), elements.Elements.commit, [layout.SHARED_TURNS.value]

    def counting(self):
        address = self.e.draft.module.address(linking.address_of(vectors))
        self.f.store(address, 0, self.f.add(self.f.load(address), 1))
        commit(self)

    def read():
        found = layout.SHARED_TURNS.value - shared[0], vectors[0]
        shared[0], vectors[0] = layout.SHARED_TURNS.value, 0
        return found

    monkeypatch.setattr(elements.Elements, "commit", counting)
    return read


def grids(n):
    return reals(n, n + 1), np.zeros((n, n + 1))


def rows(a, out):
    for i in range(len(a)):
        out[i] = np.sqrt(a[i]) / a[i].sum()


def columns_backwards(a, out):
    for j in range(a.shape[1] - 1, 0, -2):
        out[:, j - 1] += a[:, j] * (a[:, j] @ a[:, 0])
    return j


def through_a_view(a, out):
    for i in range(len(a)):
        row = out[i]
        for j in range(1, len(row)):
            row[j] = row[j - 1] / 2 + a[i, j]


class Field:
    def __init__(self, a):
        self.a, self.totals = a, np.zeros(len(a))

    def energy(self, i):
        return np.dot(self.a[i], self.a[i - 1])


def with_field(field):
    for i in range(len(field.a)):
        last = field.energy(i)
        field.totals[i] = last
    return last


def stencil(a, out):
    for i in range(1, len(a) - 1):
        for j in range(a.shape[1] - 1):
            out[i, j] = a[i - 1][j] + a[i + 1, j] - a[i, j - 1] * a[i, j + 1]


def product(a, out):
    for i in range(len(a)):
        for j in range(len(a)):
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * a[j, k]


def distances(a, out):
    for i in range(len(a)):
        for j in range(len(a)):
            total = 0
            for k in range(i % 3):
                total += (a[i, k] - a[j, k]) ** 2
            out[i, j] = math.sqrt(total) + total * -1


def escape(x, y):
    u = v = 0.0
    for n in range(30):
        u, v = u * u - v * v + x, 2 * u * v + y
        if u * u + v * v > 4:
            return n
    return -1


def with_a_helper(a, out):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            out[i, j] = escape(a[i, j] - 1.7, j / 90)


def branches(a, out):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            x, count = a[i, j], 0
            if j % 4 == 1 and x < 1.5:
                continue
            while 0.6 < x < 9:
                x, count = x * x, count + 1
                if count > 5:
                    break
            out[i, j] = min(x, 3.0) if j + 1 < a.shape[1] and a[i, j + 1] > 1 else float(count)


@pytest.mark.parametrize("function", [rows, columns_backwards, through_a_view, stencil, product, distances, branches])
@pytest.mark.parametrize("mode", ["function", "loops and exits"])
def test_independent_turns_run_on_the_pool(function, mode, counts):
    check(function, *[lambda n=n: grids(n) for n in (3, 21)], mode=mode)
    assert counts()[0] > 5 or mode != "function"


def test_attributes_and_helpers_are_read_by_tasks(counts):
    def make():
        return [Field(reals(50, 9))]

    check(with_field, make)
    assert counts()[0] >= 48


@pytest.mark.parametrize("function", [stencil, product, distances, with_a_helper, branches])
@pytest.mark.parametrize("order", "CF")
def test_inner_loops_run_in_vectors(function, order, counts):
    with ten.options(threads=1):
        check(function, *[lambda n=n: [np.asarray(x, order=order) for x in grids(n)] for n in (3, 37)])
    assert counts()[1] >= 35


def blend(a, b, out):
    for i in range(len(a)):
        total = 0
        for k in range(3):
            total += a[i, k] * b[k]
        out[i, 0] = total
        out[i, 1] = abs(a[i, 2] - a[i, 1])


@pytest.mark.parametrize("source", ["f4", "f8", "u1", "i2", "i8"])
@pytest.mark.parametrize("target", ["f4", "u1"])
def test_vectors_keep_each_dtype_and_its_warnings(source, target, counts):
    def make(top):
        a = (np.sort(reals(70, 3), axis=1) * top).astype(source)
        return a, np.array([1, 2, 1], source), np.zeros((70, 2), target)

    with ten.options(threads=1):
        check(blend, lambda: make(120), lambda: make(9))
    assert counts()[1] >= 4


def adds_either_bools(a, out):
    for i in range(len(a)):
        x = 0.0
        if a[i] > 0.7:
            x = a[i]
        out[i] = (x > 0) + (x > 1)


def weak_in_some_turns(a, out):
    singles = a.astype("f4")
    for i in range(len(a)):
        x = 0
        if a[i] > 1:
            x = a[i]
        out[i] = (x + 0.1) * singles[i]


def with_a_huge_integer(a, out):
    n = 2**53 + 1 + 4 * len(a)
    rounded = float(n)
    for i in range(len(a)):
        out[i] = n / (i + 1)
    for i in range(len(a)):
        a[i] = n == rounded + i


def reuses_a_counter(a, out):
    for i in range(len(a)):
        total = 0.0
        for k in range(3):
            for k in range(2):
                total += a[i] * k
            total += k
        out[i] = total


def inverse_and_double(x):
    return 1 / (x - 20), x * 2.0


def drops_an_error(a, out):
    for i in range(len(a)):
        pair = inverse_and_double(i)
        out[i] = pair[1]


@pytest.mark.parametrize(
    "function", [adds_either_bools, weak_in_some_turns, with_a_huge_integer, reuses_a_counter, drops_an_error]
)
def test_lanes_keep_pythons_rules(function):
    with ten.options(threads=1):
        check(
            function,
            lambda: (reals(83), np.zeros(83)),
            raises=ZeroDivisionError if function is drops_an_error else None,
        )


def carried(a, out):
    total = 0.0
    for i in range(len(a)):
        total += a[i, 0]
        out[i, 0] = total


def recurrence(a, out):
    for i in range(1, len(a)):
        out[i, 0] = out[i - 1, 0] + a[i, 0]


def sometimes_assigned(a, out):
    best = -1
    for i in range(len(a)):
        out[i, 0] = a[i, 0]
        if a[i, 0] > 1.8:
            best = i
    return best


def scratch(a, out):
    spare = np.zeros(2)
    for i in range(len(a)):
        spare[0] = a[i, 0] + spare[0]
        out[i, 0] = spare[0]


def bump(array):
    array[0, 0] += 1
    return array[0, 0]


def helper_writes(a, out):
    for i in range(len(a)):
        out[i, 0] = bump(a)


def shifted_axis(a, out, before=None):
    for i in range(len(a) - 1):
        out[before, i] += a[i + 1]


def wraps_around(a, out):
    for i in range(-len(a), len(a)):
        out[i, 0] = out[i, 0] * 2 + i


def shadowed_counter(a, out):
    for i in range(len(a)):
        out[i, 0] = sum(out[i, 0] for i in range(len(a))) / 100 + a[i, 0]


def shadowed_array(a, out):
    for i in range(len(a)):
        out[i, 0] = sum(out[i, 0] for out in (a, a))


def caught(a, out):
    try:
        for i in range(len(a) + 1):
            x = a[i, 0]
            out[i, 0] = x
    except IndexError:
        return x


@pytest.mark.parametrize(
    "function",
    [
        carried,
        recurrence,
        sometimes_assigned,
        scratch,
        helper_writes,
        shifted_axis,
        shadowed_counter,
        shadowed_array,
        caught,
    ],
)
def test_dependent_turns_stay_in_order(function, counts):
    check(function, *[lambda n=n: grids(n) for n in SIZES])
    assert counts() == (0, 0)


def test_indices_that_wrap_around_are_not_shared(counts):
    check(wraps_around, lambda: grids(83))
    assert counts()[0] <= 83


def copy_plus_one(a, out):
    for i in range(len(out)):
        out[i] = a[i] + 1


@pytest.mark.parametrize("shift", [1, 5, 16, 40])
def test_overlapping_arguments_are_seen(shift, counts):
    check(copy_plus_one, lambda: ((x := reals(200))[:-shift], x[shift:]))
    check(copy_plus_one, lambda: (reals(50), np.ndarray(50, float, np.zeros(1), strides=(0,))))
    assert counts()[0] <= shift


def divide(a, out):
    for i in range(len(a)):
        out[i, 1] += 1
        out[i, 0] += 1 / a[i, 0] + out[i, int(a[i, 1])]


@pytest.mark.parametrize("at", [0, 17, 150, 299])
@pytest.mark.parametrize("spoilt", [(0, 0.0), (1, 99), (0, np.nan)])
def test_an_error_sees_no_later_turn(at, spoilt, counts):
    def make():
        a = reals(300, 2)
        a[at, spoilt[0]] = spoilt[1]
        return a, np.ones((300, 3))

    check(divide, make, raises=IndexError if spoilt[1] == 99 else None)
    assert at < 150 or counts()[0] > 100


def test_memory_that_others_may_write_stays_on_one_thread(counts):
    check(rows, lambda: (reals(50, 8), np.frombuffer(mmap.mmap(-1, 3200)).reshape(50, 8)))
    is_done = []

    def work():
        while not is_done:
            pass

    (thread := threading.Thread(target=work)).start()
    try:
        check(rows, lambda: grids(50))
    finally:
        is_done.append(True)
        thread.join()
    assert counts()[0] == 0


def test_a_waiting_thread_does_not_stop_sharing(counts):
    (thread := threading.Thread(target=(event := threading.Event()).wait)).start()
    try:
        check(rows, lambda: grids(50))
    finally:
        event.set()
        thread.join()
    assert counts()[0] >= 48


@needs_native_loops
def test_a_hot_loop_is_improved_unasked(counts):
    fused, (a, out) = ten.fuse(product), grids(60)
    for _ in range(20_000):
        out[:] = 0
        fused(a, out)
        if all(counts()):
            break
    product(a, expected := np.zeros_like(out))
    assert _ < 19_999 and np.array_equal(out, expected)

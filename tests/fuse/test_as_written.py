"""Fused functions that convert and create arrays, loop over elements, and meet arrays that are not numbers."""

import datetime
import functools
import hashlib
import json
import numbers as abstract
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import scipy
from fuse_oracle import STORAGE, assert_same, check, numbers, on_both_routes
from numpy import asarray, ndarray, zeros

import tenfold as ten

pytestmark = pytest.mark.usefixtures("backend", "tensor_route")

WEIGHTS, CALLS = np.ones(3), 0

MADE = [
    lambda x: np.asarray(x),
    lambda x: np.asarray(x, dtype="float32"),
    lambda x: np.array(x, ndmin=3),
    lambda x: np.array(x.T, order="C"),
    lambda x: np.ascontiguousarray(x.T),
    lambda x: np.ascontiguousarray(x),
    lambda x: np.asfortranarray(x),
    lambda x: np.asanyarray(a=[[1, 2]]),
    lambda x: np.array([[0, x.sum()], [x.max(), 1]]),
    lambda x: np.array(WEIGHTS),
    lambda x: np.zeros(x.shape),
    lambda x: np.zeros(shape=(2, 3), order="F"),
    lambda x: np.ones((2, 3), int),
    lambda x: np.full(3, x.sum()),
    lambda x: np.full_like(WEIGHTS, 2, "int8"),
    lambda x: np.arange(2, 9, 3),
    lambda x: np.linspace(0, 1, 4),
    lambda x: np.eye(3, k=1),
    lambda x: np.hanning(4),
    lambda x: np.mgrid[0:2, 0:1:3j],
    lambda x: np.meshgrid([1, 2], [3, 4])[0],
    lambda x: np.fromfunction(lambda i, j: i + j, (2, 2)),
    lambda x: zeros(3) + asarray(x)[0, :3],
]


@pytest.mark.parametrize("make", MADE)
def test_constructors_give_tensors_that_behave_as_numpy_s_arrays(make):
    kinds = []

    def body(x):
        made = make(x)
        kinds.append(type(made))
        made.ravel()[:1] = 5
        made.T[-1] += 1
        return made * 1, isinstance(made, np.ndarray), made.flags.c_contiguous

    check(body, lambda: [numbers(4, 5)])
    assert kinds == [np.ndarray, ten.Tensor]


def smoothed(u, depth):
    out = np.zeros_like(np.asarray(u))
    out[1:] = np.asarray(u)[:-1] * 0.5
    return smoothed(out, depth - 1) if depth else out


def test_helpers_stay_in_the_engine(compiled):
    def nested(u):
        import numpy as inner

        return inner.asarray(u) + inner.ones(u.shape)

    with ten.profile() as counts:
        check(lambda u: [nested(smoothed(row, 2)) for row in u], lambda: [numbers(2, 50)])
    assert counts.numpy_steps == 0 and sum(sum(line.evaluations.values()) for line in counts.lines) == 1


@on_both_routes
def test_a_helper_passes_for_itself():
    def body():
        smoothed.uses = 1
        return pickle.loads(pickle.dumps(smoothed)), smoothed.__name__, pickle.loads(pickle.dumps(np.zeros))

    assert ten.fuse(body)() == (smoothed, "smoothed", np.zeros) and vars(smoothed).pop("uses") == 1


@on_both_routes
def test_type_checks():
    def body(x):
        values = (x, x.sum(), x.argmax(), x[0, 0], x.any(), np.asarray(x.sum()))
        kinds = (ndarray, (list, np.ndarray), np.generic, float, int | np.integer, abstract.Number, np.bool)
        return [[np.isscalar(value), *[isinstance(value, kind) for kind in kinds]] for value in values]

    check(body, lambda: [numbers(2, 2)])


def test_nothing_else_sees_a_change():
    seen = []

    def look():
        seen.append((type(np.zeros(1)), isinstance(ten.ones(1), np.ndarray)))

    @ten.fuse
    def body():
        (thread := threading.Thread(target=look)).start()
        thread.join()
        assert type(np.ma.zeros(1).data) is np.ndarray
        return lambda: look()

    body()()
    assert seen == [(np.ndarray, False)] * 2


@on_both_routes
def test_an_array_that_is_not_an_argument_keeps_its_writes(monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHTS", np.ones(3))

    @ten.fuse
    def body(x):
        weights = np.asarray(WEIGHTS)
        weights += x

    body(np.ones(3))
    assert WEIGHTS.tolist() == [2, 2, 2]


def count_call():
    global CALLS
    CALLS += 1
    return np.zeros(1)


def test_globals_stay_live():
    with ten.profile() as counts:
        seen = ten.fuse(lambda: [(CALLS, count_call())[0] for _ in range(3)])()
    assert seen == [CALLS - 3, CALLS - 2, CALLS - 1] and "uses global" in str(counts)
    with pytest.raises(NameError, match="absent"):
        ten.fuse(lambda: absent)()  # noqa: F821


@on_both_routes
@pytest.mark.parametrize(
    "body",
    [
        lambda x, names: (names[x.argsort()], names[x > 0], x * 2, np.where(x > 0, names, "none")),
        lambda x, names: (np.array(["a", "b"]), np.zeros(2, object), np.full(2, "z"), np.zeros(1, "f8,i4")),
        lambda x, names: (np.datetime64("2020-01-01") + x.astype(int), x.astype(int) * np.timedelta64(1, "h")),
        lambda x, names: (x.astype(str), np.array(x, object), np.zeros_like(x, "U2"), np.asarray(x, ">f8").tobytes()),
        lambda x, names: (np.column_stack([x, names]), x == names, np.arange("2020-01", "2020-03", dtype="M8[M]")),
        lambda x, names: (x + np.ma.masked_less(x, 0)).filled(99),
        lambda x, names: x.__setitem__(slice(2), np.array(["1.5", "2"])),
    ],
)
def test_arrays_that_are_not_numbers(body):
    check(body, lambda: [numbers(4), np.array(list("abcd"))])


def relax(grid, source):
    rows, columns = grid.shape
    total, scale, table = 0, source.max(), np.zeros((rows, columns))
    for sweep in range(2):
        before = grid * 1
        for i in range(1, rows):
            for j in np.arange(columns - 1, dtype="int32").tolist() if sweep else np.arange(columns - 1):
                grid[i, j] = (grid[i - 1][j] + source[i, j + 1] * scale) % 7
                table[i][j] += grid.T[j, i]
                total += table[i, j]
            grid[i, :2] += before[i, 1:3]
    return total, table, before, [type(grid[0, 0]), type((grid + 1)[0, 0])], sum(grid[0])


@on_both_routes
@pytest.mark.parametrize("storage", STORAGE)
def test_loops_over_elements(storage):
    check(relax, lambda: [STORAGE[storage](numbers(5, 12)), STORAGE[storage](numbers(5, 12) + 1)])


@on_both_routes
def test_loops_over_elements_of_overlapping_arguments_and_copies():
    def body(a, b):
        copy, seen = a.copy(), []
        for i in range(len(a)):
            seen += [copy[i], b * 1]
            a[i] = b[i] + 1
            a.real[i] *= 2
        return seen

    check(body, lambda: [(memory := numbers(41, dtype=complex))[1:], memory[:-1]])
    check(body, lambda: [numbers(40), numbers(40) + 1])
    check(relax, lambda: [(memory := numbers(6, 12))[1:], memory[:-1]])


def test_a_loop_over_elements_records_nothing_and_is_pointed_out():
    @ten.fuse
    def running(x):
        out = np.zeros(len(x))
        for i in range(1, len(x)):
            out[i] = out[i - 1] + x[i]
        return out

    with ten.profile() as counts:
        assert_same(running(np.ones(5000)), np.arange(5000.0))
    assert counts.launches + counts.numpy_steps < 20 and counts.bytes_allocated < 200_000
    assert max(line.elements for line in counts.lines) > 14_900 and "single elements" in str(counts)


@on_both_routes
@pytest.mark.parametrize(("key", "value"), [(9, 1), ((0, 0), 1), (0, 300), (0, "a"), ((), 300)])
def test_errors_in_a_loop_over_elements(key, value):
    def body(x):
        x[0] = x[1]
        try:
            x[key] = value
        except Exception as error:
            return [isinstance(error, kind) for kind in (IndexError, OverflowError, ValueError)]

    check(body, lambda: [numbers(5, dtype="int8")])


def test_a_skeleton_sees_the_same_constructors():
    @ten.skeleton
    def body(s, c):
        out = np.zeros(3)
        out[1:] = np.array([np.asarray(s)[1], -s[0]]) * np.full(2, c)
        return out if isinstance(c, float) else None

    assert [body(np.array([1.0, 2]), c).tolist() for c in (1.0, 2.0)] == [[0, 2, -1], [0, 4, -2]]


@functools.singledispatch
def kind_of(value):
    return "other"


kind_of.register(np.ndarray, lambda value: "array")


class Inspector:
    def look(self, value):
        match value:
            case np.ndarray() | float():
                return isinstance(value, np.ndarray), np.isscalar(value), kind_of(value)


@on_both_routes
def test_type_checks_in_methods():
    check(lambda x: [Inspector().look(each) for each in (x, x.sum(), x.argmax())], lambda: [numbers(4)])


def with_a_series(x):
    series = pd.Series(x)
    series[0] = 99
    return series[x > 0].to_numpy().copy(), pd.DataFrame([{"mean": x.mean()}]).dtypes.tolist()


def with_views_of_an_ndarray(x):
    draws = np.random.default_rng(0).integers(1, 9, 4)
    np.split(draws, np.array([2]))[1][:] = 0
    np.atleast_1d(draws, x)[0][0] = -1
    return draws


def with_flags(x):
    made = np.zeros(3)
    made.flags.writeable = False
    with np.errstate(), pytest.raises(ValueError, match="read-only"):
        made[0] = 1
    made.setflags(write=True)
    made[1] = x[0]
    return (
        made,
        made.flags.owndata,
        made[1:].flags["OWNDATA"],
        np.shares_memory(x, x.copy()),
        np.shares_memory(x, x[1:]),
    )


def with_a_rebound_helper(x):
    def rate(value):
        return value

    def choose():
        nonlocal rate
        rate = np.negative

    def run():
        return rate(x) * 1, choose(), rate(x)

    return (ten.fuse(run) if type(x) is ten.Tensor else run)()


@on_both_routes
@pytest.mark.parametrize(
    "body",
    [
        with_a_series,
        with_views_of_an_ndarray,
        with_flags,
        with_a_rebound_helper,
        lambda x: (
            scipy.optimize.minimize(lambda p: ((p - x) ** 2).sum(), x * 0, jac=lambda p: 2 * (p - x), method="TNC").x
        ),
        lambda x: (np.eye(4) + scipy.sparse.eye_array(4) * x.sum(), np.testing.assert_equal(x, x)),
        lambda x: (json.dumps(x.mean()), datetime.timedelta(seconds=x.sum()), np.arange(2) * datetime.timedelta(1)),
        lambda x: (np.random.default_rng(0).permutation((x > -99).sum()), np.fft.rfftfreq(np.count_nonzero(x))),
        lambda x: (hashlib.md5(x).hexdigest(), bytearray(x)),
        lambda x: (np.array(["mean", x.mean()]), bytes(x), x.astype("f4", subok=False), x.view("i8", type=np.ndarray)),
    ],
)
def test_code_that_cares_what_an_array_is(body):
    check(body, lambda: [numbers(4)])

"""Routines report the floating-point errors that NumPy does, at the same operations."""

import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenfold as ten
from tenfold._graph.operations import OPERATIONS
from tenfold._runtime import reporting
from tests.runtime.reporting import named, numpy_reports, routine_of
from tests.support.platforms import HAS_GLIBC

INF, NAN = np.inf, np.nan
SIZES = [5, 100_003]


def errors_of(function, *arrays, replaced=None):
    return named(routine_of(function, *arrays, replaced=replaced).run_reporting(arrays)[1])


def ones_with(shape, *numbers, dtype=np.float64):
    """The numbers come last, in the tail of a loop."""
    array = np.ones(shape, dtype)
    array.flat[array.size - len(numbers) :] = numbers
    return array


def edges(dtype):
    if dtype.kind in "iu":
        return [0, 1, 3, np.iinfo(dtype).max, *([-1, np.iinfo(dtype).min] * (dtype.kind == "i"))]
    if dtype.kind == "c":
        return [0, 1, -1, 2j, 1e30 + 1j]
    return [0.0, 1, -1, 0.25, -2.5, 1000, np.finfo(dtype).max, -np.finfo(dtype).max, INF, -INF, NAN]


UFUNCS = {each.reference for each in OPERATIONS.values() if isinstance(each.reference, np.ufunc)}
# For some infinite or NaN operands of power and logaddexp, NumPy reports an error that IEEE 754 does not have.
REAL = {x.__name__ for x in UFUNCS if x.nin < 3 and {f"{'d' * x.nin}->{y}" for y in "d?"} & {*x.types}}
CASES = [
    *[(name, "f8") for name in sorted(REAL - {"power", "logaddexp"})],
    *itertools.product(("multiply", "divide", "exp", "floor_divide"), ("f4", "f2")),
    *itertools.product(("floor_divide", "remainder", "fmod", "add"), ("i8", "i1", "u4")),
    *itertools.product(("add", "multiply", "divide", "log", "exp", "sqrt"), ("c8",)),
]


def check_each_combination(function, numbers, dtype, count):
    routine = routine_of(function, *[np.empty(67, dtype)] * count)
    for combination in itertools.product(numbers, repeat=count):
        arrays = [np.full(67, number, dtype) for number in combination]
        routine._runners.clear()  # so that the coarse watch has to notice
        kinds = [kind for _, kind in routine.run_reporting(arrays)[1]]
        assert kinds == numpy_reports(function, *arrays)[1], combination


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_operations_on_edges(name, dtype):
    if name in ("hypot", "remainder", "floor_divide") and dtype[0] == "f" and not HAS_GLIBC:
        pytest.skip("other C libraries make NumPy report errors that IEEE 754 does not have")
    ufunc = getattr(np, name)
    check_each_combination(ufunc, edges(np.dtype(dtype)), dtype, ufunc.nin)


def test_powers():
    check_each_combination(np.power, [0.0, 1, -1, 0.25, -2.5, 1000, NAN], "f8", 2)


@pytest.mark.parametrize("target", ["i1", "u2", "i4", "i8", "u8", "f2", "f4"])
def test_casts(target):
    numbers = [0, -1.5, 300, 7e4, 2.0**31, -(2.0**31) - 0.5, -(2.0**31) - 1, 2.0**63, -(2.0**63), 2.0**64, 1e300]
    check_each_combination(lambda x: x.astype(target), [*numbers, INF, NAN], "f8", 1)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x != 0, 1 / x, 0),
        lambda x: 1 / (1 / x),
        lambda x: np.exp(-(1 / x)),
        lambda x: 1 / x > 2,
        lambda x: (1 / x).min(),
        lambda x: (1 / x).argmin(),
        lambda x: (1 / x)[:-1],
        lambda x: (1 / x)[::3] + 1,
        lambda x: np.abs(1 / x)[1:-1].sum(),
        lambda x: np.concatenate([x, 1 / x, x])[:2],
        lambda x: np.concatenate([x, np.minimum(1 / x, 2)]),
        lambda x: np.minimum.accumulate(1 / x),
        lambda x: ten.top_k(-(1 / x), 2)[0],
        lambda x: np.isnan(1 // x.astype(int)),
    ],
)
def test_errors_that_leave_no_trace(function, size):
    assert [kind for _, kind in errors_of(function, ones_with(size, 0))] == ["divide"]


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (1001, 37), (37, 1001)])
def test_idle_lanes_and_unread_pieces_never_count(shape):
    def function(x):
        joined = np.concatenate([x[0], 1 / (ten.arange(40.0) + 1), np.log(x[-1])])
        return np.log(x) / x, (x / x).sum(axis=0), (1 / x).cumsum(axis=1), (x / x).T @ (1 / x), joined

    x = ones_with(shape, NAN)
    assert routine_of(function, x).run_reporting([x])[1] == ()


def test_covering_slices_store_nothing():
    assert routine_of(lambda x: (y := x * x)[1:] - y[:-1], np.ones(1000)).launches == 1


def test_equal_operations_each_report_in_order():
    errors = errors_of(lambda x: (np.log(x), np.sqrt(x - 1), np.log(x) + 1), ones_with(99, -1, 0))
    assert errors == [("log", "divide"), ("log", "invalid"), ("sqrt", "invalid"), ("log", "divide"), ("log", "invalid")]


def added_at(x):
    total = ten.zeros(7)
    np.add.at(total, ten.arange(x.size) // x.size, x.reshape(-1))
    return total


@pytest.mark.parametrize("shape", [(2, 3), (301, 211)])
@pytest.mark.parametrize(
    "total",
    [
        np.sum,
        lambda x: x.mean(axis=1),
        lambda x: x.T.copy().sum(axis=0),
        lambda x: np.cumsum(x.reshape(-1)),
        lambda x: 1 / x.sum(axis=1),
        lambda x: x @ ten.ones(x.shape[1]),
        lambda x: x @ np.ones((x.shape[1], 50)),
        lambda x: np.tanh(np.ones((50, x.shape[1])) @ x.T),
        added_at,
    ],
)
def test_totals(total, shape):
    routine = routine_of(total, np.ones(shape))
    for numbers, kinds in [((1e308, 1e308), ["over"]), ((INF, -INF), ["invalid"]), ((INF, 1), []), ((NAN, 1), [])]:
        routine._runners.clear()
        assert [kind for _, kind in routine.run_reporting([ones_with(shape, *numbers)])[1]] == kinds, numbers


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_overflow_beside_a_nan(dtype):
    def function(x, y):
        for _ in range(5):
            x = x * x + x
        return x + y

    x, y = ones_with(1003, np.finfo(dtype).max ** 0.04, dtype=dtype), np.full(1003, NAN, dtype)
    assert errors_of(function, x, y) == [("multiply", "over")]


def test_errors_in_the_tiles_of_a_product():
    def distances(a, b):
        return ((a[:, None, :] - b) ** 2).sum(axis=2)

    def paths(a, b):
        return (a[:, None, :] + b).min(axis=2)

    for function, left, right, expected in [
        (distances, 1e200, 1, [("square", "over")]),
        (distances, INF, INF, [("subtract", "invalid")]),
        (distances, NAN, INF, []),
        (paths, 1e308, 1e308, [("add", "over")]),
        (paths, INF, -INF, [("add", "invalid")]),
        (paths, INF, INF, []),
        (lambda a, b: paths(a * a, b), 1e200, 1, [("multiply", "over")]),
    ]:
        arrays = ones_with((131, 67), left), ones_with((75, 67), right)
        routine = routine_of(function, *arrays)
        assert routine.plan.kernels[-1].schedule == "blocked product"
        assert named(routine.run_reporting(arrays)[1]) == expected


@pytest.mark.parametrize("size", SIZES)
def test_work_in_place_is_done_once(size):
    def smooth(u):
        u = u.copy()
        u[1:] = u[1:] + 1 / u[:-1]
        return u * 3

    for function in (lambda u: u + 1 / u, smooth):
        u = ones_with(size, 0, 1)
        routine, (expected, _) = routine_of(function, u, replaced={0: 0}), numpy_reports(function, u)
        assert routine.in_place == {0}
        assert named(routine.run_reporting([u], {0: u})[1]) == [("divide", "divide")]
        assert_array_equal(u, expected)


def test_precise_kernels_are_used_only_while_needed():
    clean, holed = np.ones(1003), ones_with(1003, NAN)
    routine = routine_of(lambda x: np.cbrt(x * 3) + x, clean)

    def launches(x):
        with ten.profile() as counts:
            assert routine.run_reporting([x])[1] == ()
        return counts.launches

    assert [launches(x) for x in (clean, holed, holed, clean, holed)] == [1, 2, 1, 1, 1]
    assert {launches(clean) for _ in range(reporting.PATIENCE)} == {1}
    assert launches(holed) == 2


def test_precise_kernels_give_the_same_bits():
    def function(x):
        y = np.exp(x - x.max(axis=1, keepdims=True))
        return y / y.sum(axis=1, keepdims=True), (x * x).sum(axis=1), np.cumsum(x / 3, axis=1), np.sin(x) @ x[:40].T

    x = np.random.default_rng(0).standard_normal((201, 1003), np.float32)
    routine = routine_of(function, x)
    coarse = routine.run_reporting([x])[0]
    routine.run_reporting([x * np.float32(NAN)])
    for actual, expected in zip(routine.run_reporting([x])[0], coarse, strict=True):
        assert_array_equal(actual, expected)


# These round as NumPy does, so that both sides meet the same numbers.
STEPS = [
    *[(2, each) for each in (operator.add, operator.sub, operator.mul, operator.truediv) * 2],
    *[(2, each) for each in (np.maximum, np.fmin, np.fmod, lambda x, y: np.where(x < y, x, y))],
    *[(1, each) for each in (np.sqrt, np.square, np.negative, np.abs, np.floor, np.reciprocal, np.sign)],
    (1, lambda x: x.astype(np.float32)),
    (1, lambda x: x.astype(np.float64)),
    (1, lambda x: x[::-1]),
    (1, lambda x: x[:1]),
    (1, lambda x: x[:, -1:]),
    (1, lambda x: np.roll(x, 1, axis=1)),
    (1, lambda x: x.max(axis=0, keepdims=True)),
    (1, lambda x: x.min(axis=1, keepdims=True)),
]


def random_steps(random, arrays):
    """Each step's function, operands, and errors in NumPy, and then the values."""
    steps, values = [], list(arrays)
    for _ in range(random.integers(3, 16)):
        count, function = STEPS[random.integers(len(STEPS))]
        places = [max(random.integers(len(values), size=2)) for _ in range(count)]
        value, kinds = numpy_reports(function, *[values[place] for place in places])
        steps.append((function, places, kinds))
        values.append(value)
    return steps, values


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    random = np.random.default_rng(seed)
    shape = [(2, 3), (19, 3), (37, 41), (301, 211)][seed % 4]
    arrays = [random.uniform(0.5, 2, shape).astype(dtype) for dtype in ("f8", "f8", "f4")]
    for array in arrays:
        array.flat[random.integers(array.size, size=2)] = random.choice([0, -1, 1e38, 1e-30, INF, NAN], 2)
    steps, values = random_steps(random, arrays)
    unread = sorted({*range(3, len(values))} - {place for _, places, _ in steps for place in places})
    expected = []

    def record(*tensors):
        made = list(tensors)
        for function, places, kinds in steps:
            made.append(function(*[made[place] for place in places]))
            expected.extend([(made[-1]._read(), kind) for kind in kinds])
        return [made[place] for place in unread]

    routine = routine_of(record, *arrays, replaced={0: 0} if seed % 3 == 0 else None)
    for _ in range(2):
        results, errors = routine.run_reporting([x.copy() for x in arrays])
        assert list(errors) == expected
        for result, place in zip(results, unread, strict=True):
            assert_allclose(result, values[place], rtol=0)

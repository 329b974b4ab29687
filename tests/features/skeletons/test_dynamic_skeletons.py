import contextlib
import dataclasses
import gc
import math
import pickle
import random
import weakref
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenfold as ten

pytestmark = pytest.mark.usefixtures("backend")

SCALE, TABLE, SETTINGS = 2.0, np.arange(3.0), {"shift": 1}


def thrice(skeleton, *arguments, **keywords):
    """The first call traces, the second finds a key or a match, and the third repeats that."""
    *earlier, last = [skeleton(*arguments, **keywords) for _ in range(3)]
    for each in earlier:
        np.testing.assert_equal(each, last)
    return last


@ten.skeleton
def scaled(x, c):
    return x * c


def test_what_the_key_holds():
    skeleton, x = ten.DynamicSkeleton(lambda x, c: x * c), np.arange(12.0)
    calls = [
        (x[:4], 2.0, 1), (x[4:8], 3.0, 1), (x[:5], 2.0, 2), (x[:8:2], 2.0, 3), (x[:4].astype("f4"), 2.0, 4),
        (x[:4], 2, 5), (x[:4], 3, 5), (x[:4], True, 6), (x[:4], x[4:8], 7), (x[:4], x[1:5], 7), (x, x, 8),
        (x, x + 1, 9), (x[:4].astype(">f8"), -0.0, 10), (x[:4], np.float32(2), 11), (x[:4], np.float32(3), 11),
    ]  # fmt: skip
    for a, c, misses in calls:
        assert thrice(skeleton, a, c).tobytes() == (a * c).tobytes()
        assert skeleton.cache_info().misses == misses
    assert skeleton.cache_info() == (3 * len(calls) - 11, 11, 11)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(
    "body",
    [
        lambda x, c: x * c + c / 4,
        lambda x, c: (1 - c) * x - abs(-c) ** 2,
        lambda x, c: x * np.sqrt(c),
        lambda x, c: x + np.multiply(c, 2),
        lambda x, c: np.where(x == 1, x, c * c),
        lambda x, c: x + ten.asarray(c) if isinstance(x, ten.Tensor) else x + np.asarray(c),
        lambda x, c: np.float_power(x, c),
        lambda x, c: x * ((c > 0) + (c > 1)),
        lambda x, c: x * ((c > 1) - (c < 0)),
        lambda x, c: x * (2 * (c > 1) + 1) + (c > 1) ** (c > 0),
        lambda x, c: x * (2 + -(c > 1)) + ((c > 0) & (c > 1)) + c * (c < 1),
        lambda x, c: x * np.add(c > 0, c > 1) + np.multiply(c > 1, 3),
        lambda x, c: x[(c > 0) + (c > 1)] + np.where(c > 1, x, 1),
    ],
)
def test_floats_promote_as_python_floats(body, dtype):
    skeleton, x = ten.skeleton(body), np.arange(4).astype(dtype)
    for c in (0.25, 4.0):
        assert_allclose(thrice(skeleton, x, c), body(x, c), rtol=1e-6, strict=True)
    assert skeleton.cache_info().misses == 1


def test_an_integer_need_not_fit_the_array_that_it_is_compared_with():
    skeleton, x = ten.skeleton(lambda x, n: (x > -n) & (x != n + 1)), np.arange(4, dtype="int8")
    assert [thrice(skeleton, x, n).sum() for n in (0, 300, 256, 1)] == [2, 4, 4, 3]


def test_floats_divide_as_python_floats():
    skeleton = ten.skeleton(lambda x, dt: x * (1 / dt))
    assert thrice(skeleton, np.ones(2), 0.5).tolist() == [2, 2]
    with pytest.raises(ZeroDivisionError):
        skeleton(np.ones(2), 0.0)


def test_a_step_number_causes_a_trace_only_where_it_decides_something():
    @ten.skeleton
    def step(u, history, number):
        u += number * 0.5
        history[number % 4] = u
        return u * 2 if number % 5 else u

    given, expected = [(np.zeros(3), np.zeros((4, 3))) for _ in range(2)]
    for number in range(20):
        assert_array_equal(step(*given, number), step.__wrapped__(*expected, number))
    np.testing.assert_equal(given, expected)
    assert step.cache_info().misses == 2
    shaped = ten.skeleton(lambda x, n: np.zeros(n) + x.sum())
    assert [len(shaped(np.ones(2), n)) for n in (2, 3, 2)] == [2, 3, 2] and shaped.cache_info().misses == 2


def test_a_returned_view_is_a_view():
    skeleton, x = ten.skeleton(lambda x: (x[1:], x * 2)), np.zeros(4)
    for _ in range(3):
        skeleton(x)[0][:] += 1
    assert x.tolist() == [0, 3, 3, 3]


def test_a_run_time_exponent_keeps_the_exact_powers():
    skeleton, x = ten.skeleton(lambda x, c: (x**c, c * 2)), np.array([-np.inf, -0.0, 0.1, 3])
    for c in (2.0, 0.5, -1.0):
        with np.errstate(all="ignore"):
            np.testing.assert_equal(thrice(skeleton, x, c), (x**c, c * 2))
    assert type(skeleton(x, 1.0)[1]) is float


def test_a_float_that_decides_a_branch():
    def body(x, limit):
        return x * math.sqrt(limit) if limit > 1 else x

    for skeleton, misses in [(ten.skeleton(body), 2), (ten.skeleton(static="limit")(body), 3)]:
        assert [thrice(skeleton, np.ones(1), limit=c)[0] for c in (4.0, 9.0, 0.0)] == [2, 3, 1]
        assert skeleton.cache_info().misses == misses
    with pytest.raises(ValueError, match="static names 'other'"):
        ten.skeleton(body, static=["other"])


def test_containers_in_and_out():
    Pair = namedtuple("Pair", "low high")

    @ten.skeleton
    def body(parts, *, options):
        first, (second, factor) = parts
        return {"pair": Pair(first.min(), second * factor), "names": [options["name"], None], "same": first}

    x = np.arange(3.0)
    result = thrice(body, [x, (x + 1, 2.0)], options={"name": "a"})
    assert result["pair"].high.tolist() == [2, 4, 6] and type(result["pair"].low) is np.float64
    assert result["names"] == ["a", None] and result["same"] is x
    assert body([x, (x + 1, 3.0)], options={"name": "b"})["names"][0] == "b"


def update(u, v, dt):
    u[1:-1] += dt * (u[2:] - u[:-2])
    old = v * 1
    v[...] = u[::-1]
    return old


@pytest.mark.parametrize("length", [6, 100_003])
@pytest.mark.parametrize(
    "pick",
    [
        lambda m: (m[0], m[1]),
        lambda m: (m[0, ::2], m[1, ::-2]),
        lambda m: (m[0, :-1:2], m[0, 1::2]),
        lambda m: (m[0, 1:], m[0, :-1]),
        lambda m: [m[0]] * 2,
        lambda m: (m.T[:, :1], m.T[:, 1:]),
    ],
)
@pytest.mark.parametrize("convert", [np.array, ten.asarray, lambda x: x.astype(">f8")])
def test_writes_reach_the_caller(length, pick, convert):
    skeleton, expected = ten.skeleton(update), np.random.default_rng(0).random((2, length))
    given = convert(expected)
    for dt in (0.1, 0.2, 0.3):
        assert_array_equal(skeleton(*pick(given), dt), update(*pick(expected), dt))
    assert_array_equal(given, expected)


def _item_of_a_row(x, i):
    x[i][0] = 7


def _least_row(x, i):
    row = x[x.sum(1).argmin()]
    row += 1
    row[1:][::2].fill(3)


def _column(x, i):
    column = x[::-1, i]
    column[0] = 3
    x[:, i] += column.sum()
    x[i] *= x[i - 1]


def _rows_in_order(x, i):
    for rank, row in enumerate(np.argsort(x[:, 0])):
        x[row][i] = rank


def _row_follows_the_whole(x, i):
    row, element, lone = x[i], x[i, i], x[i, i, ...]
    x *= 2
    lone += 1
    return row + element + lone


def _row_of_a_local(x, i):
    table = np.zeros((3, 2, 2))
    table[i].T[i - 1] = x[i, :2]
    table[0] = table[i]
    table[i] = table[i][::-1]
    return table


@pytest.mark.parametrize("length", [5, 30_011])
@pytest.mark.parametrize(
    "body", [_item_of_a_row, _least_row, _column, _rows_in_order, _row_follows_the_whole, _row_of_a_local]
)
def test_a_run_time_index_makes_a_view(body, length):
    skeleton, expected = ten.skeleton(body), np.random.default_rng(0).permutation(3.0 * np.arange(3 * length))
    given = (expected := expected.reshape(3, length)).copy()
    for i in np.array([1, 2, 0]):
        assert_array_equal(skeleton(given, i), body(expected, i))
        assert_array_equal(given, expected)
    assert skeleton.cache_info().misses == 1


@pytest.mark.parametrize("step", [1, 2, -1])
@pytest.mark.parametrize(
    "convert", [lambda x: np.ascontiguousarray(x), lambda x: np.asarray(x, order="C"), lambda x: np.asfortranarray(x)]
)
def test_an_argument_with_gaps_is_copied_to_make_it_contiguous(convert, step):
    def body(x):
        convert(x)[0] += 7

    skeleton, given, expected = ten.skeleton(body), np.zeros(6), np.zeros(6)
    for _ in range(3):
        skeleton(given[::step]), body(expected[::step])
    assert_array_equal(given, expected)


def test_a_dense_argument_is_updated_in_place(compiled):
    @ten.skeleton
    def step(u, v):
        u += v
        v[0] = 1

    u, v = np.zeros(100_000), np.ones(100_000)
    step(u, v)
    with ten.profile() as counts:
        step(u, v)
    assert counts.bytes_allocated == 0 and u[-1] == 2
    u.flags.writeable = False
    with pytest.raises(ValueError, match="output array is read-only"):
        step(u, v)


def test_changes_to_containers_are_replayed():
    @ten.skeleton
    def step(state):
        state["new"], state["old"] = state["new"] + state["old"], state["new"]

    state = {"new": np.ones(2), "old": np.ones(2)}
    for _ in range(5):
        step(state)
    assert state["new"][0] == 13 and step.cache_info().misses == 1


def helper(x):
    return x + TABLE.sum() + SETTINGS["shift"]


def test_globals_are_guarded(monkeypatch):
    skeleton, x = ten.skeleton(lambda x: helper(x * SCALE * (TABLE + 1))), np.ones(3)

    def check(misses):
        assert_array_equal(thrice(skeleton, x), skeleton.__wrapped__(x))
        assert skeleton.cache_info().misses == misses

    check(1)
    monkeypatch.setitem(globals(), "TABLE", np.ones(3))
    check(1)
    TABLE[0] = 9
    check(1)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    check(1)
    monkeypatch.setitem(SETTINGS, "shift", 5)
    check(1)
    monkeypatch.setitem(globals(), "TABLE", np.ones(1))
    assert not skeleton.contains(x)
    check(2)
    monkeypatch.setitem(globals(), "helper", np.negative)
    check(3)


def test_closures():
    def make(weights, c):
        return ten.skeleton(lambda x, bias=weights[0]: x @ weights * c + bias)

    weights, x = np.ones((200, 200)), np.ones(200)
    first, second = make(weights, 1), make(weights * 2, 3)
    assert (thrice(first, x)[0], thrice(second, x)[0]) == (201, 1202)
    weights += 1
    assert first(x)[0] == 402 and first.cache_info().misses == 1


def test_an_argument_that_is_also_named():
    state = np.zeros(2)

    @ten.skeleton
    def step(x):
        x += 1
        return state * 1

    assert [step(x)[0] for x in (np.ones(2), np.ones(2), state, state, state[:], np.ones(2))] == [0, 0, 1, 2, 3, 3]


@pytest.mark.parametrize("repeats", [1, 50_001])
def test_integer_exponents_are_checked_on_every_run(repeats):
    power = ten.skeleton(lambda x, n: x**n + n)
    x, n = np.tile([2, -3], repeats), np.tile([5, 3], repeats)
    assert_array_equal(thrice(power, x, n), x**n + n)
    assert_array_equal(n, np.tile([5, 3], repeats))
    with pytest.raises(ValueError, match="Integers to negative integer powers"):
        power(n, x)


def test_a_tally_counts_and_only_print_happens_once(capsys):
    calls, count = [], 0

    @ten.skeleton
    def body(x):
        nonlocal count
        count += 1
        calls.append(x.shape)
        print(len(x))
        return -x

    for length in (2, 3, 2, 3):
        thrice(body, np.ones(length))
    assert count == 12 and calls == ([(2,)] * 3 + [(3,)] * 3) * 2
    assert capsys.readouterr().out.split() == ["2", "3"] and body.cache_info().misses == 2


def test_a_counter_that_is_used_stays_right():
    step = 0

    @ten.skeleton
    def body(x):
        nonlocal step
        step += 1
        return x * step

    assert [body(np.ones(1))[0] for _ in range(4)] == [1, 2, 3, 4] and body.cache_info().misses == 1


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Layer:
    weights: np.ndarray

    def __call__(self, x):
        return x * self.weights


class Model:
    gain = 1

    def __init__(self, value):
        self.layers, self.total = [Layer(np.full(2, value))], np.zeros(2)

    @property
    def last(self):
        return self.layers[-1]

    @ten.skeleton
    def predict(self, x):
        return self.last(x) * self.gain

    @ten.skeleton
    def accumulate(self, x):
        self.total = self.total + self.predict(x)


def test_methods():
    first, second, x = Model(2.0), Model(3.0), np.ones(2)
    assert [thrice(model.predict, x)[0] for model in (first, second)] == [2, 3]
    first.last.weights[:] = 5
    second.gain = 10
    assert [model.predict(x)[0] for model in (first, second)] == [5, 30] and first.predict.contains(x)
    first.accumulate.cache_clear()
    for value in (1.0, 2.0, 3.0, 4.0):
        first.last.weights[:] = value
        first.accumulate(x)
    assert first.total.tolist() == [10, 10] and first.accumulate.cache_info().misses == 1
    assert len(first.accumulate.explain(x).kernels) == 1


def test_nothing_of_a_call_is_kept():
    model, x = Model(2.0), np.ones(2)
    Model.predict.cache_clear()
    thrice(model.predict, x)
    references = weakref.ref(model), weakref.ref(x)
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert Model(3.0).predict(np.ones(2))[0] == 3 and Model.predict.cache_info().misses == 1


def test_tensors():
    pending = scaled(ten.ones(100) * 2, 3.0) + 1
    assert not pending.is_materialized and len(ten.explain(pending).kernels) == 1 and pending[0] == 7
    assert isinstance(scaled(ten.asarray([1.0]), np.ones(1)), ten.Tensor)
    big = np.ones((300, 300))
    late = scaled(ten.ones(300) * 2, big)
    big[:] = 0
    assert late[0, 0] == 2
    a = ten.slot(2)
    assert ten.Skeleton([a], scaled(a, 2.0))(np.ones(2)).tolist() == [2, 2]


def test_with_fuse_on_either_side(traced):
    pick = ten.fuse(lambda x, places: x[places] + 1)
    assert thrice(ten.skeleton(lambda x: pick(x, x.argsort()) * x[x.argmax()]), np.array([2.0, 1])).tolist() == [4, 6]
    u, v = np.arange(4.0), np.ones(4)
    assert ten.fuse(lambda u, v: ten.skeleton(update)(u, v, 0.5) + u)(u, v).tolist() == [1, 3, 4, 4] and v[0] == 3


def test_calls_that_only_numpy_has():
    def body(a, b):
        values, vectors = np.linalg.eigh(a)
        return np.linalg.solve(a, b) / np.linalg.norm(b) + np.median(values) + abs(vectors[0])

    a, b = np.array([[2.0, 1], [1, 3]]), np.array([1.0, 2])
    assert_allclose(thrice(ten.skeleton(body), a, b), body(a, b))


@pytest.mark.parametrize(
    "reads",
    [lambda x: np.unique(x), lambda x: np.allclose(x, 0) or x, lambda x: x * float(x[0]), lambda x: x[x > 0][0]],
)
def test_a_body_that_needs_values_is_refused(reads):
    with pytest.raises(ten.TraceError, match=r"test_dynamic_skeletons.py:\d+ .*fuse"):
        ten.skeleton(reads)(np.array([1.0, 2]))


@pytest.mark.parametrize("body", [lambda x: x[x > 0], lambda x: x * next(iter({len(x)})), np.unique])
def test_a_body_that_cannot_be_traced_is_never_stale(body):
    skeleton = ten.skeleton(body)
    with contextlib.suppress(ten.TraceError):
        for x in np.array([[1.0, 2], [3, 3], [-1, 1]]):
            assert_array_equal(skeleton(x), body(x), strict=True)


def test_random_numbers():
    ours, plain, theirs = ten.random.default_rng(1), ten.random.default_rng(1), np.random.default_rng(1)
    skeleton = ten.skeleton(lambda x: x + ours.random(3) + ten.random.default_rng(2).random(3))
    for _ in range(4):
        assert_array_equal(skeleton(np.zeros(3)), plain.random(3) + ten.random.default_rng(2).random(3))
    for body in (
        lambda x: x + theirs.random(),
        lambda x: x + np.random.rand(),
        lambda x: x + random.random(),
    ):
        with pytest.raises(ten.TraceError, match="random"):
            ten.skeleton(body)(np.ones(1))
    fresh = ten.skeleton(lambda x: x + np.random.default_rng().random())
    assert len({fresh(np.ones(1))[0] for _ in range(4)}) == 4


def test_bad_arguments_and_pickling():
    for bad, message in [(np.ma.ones(2), "is a MaskedArray"), (np.array(["a"]), "has dtype <U1")]:
        with pytest.raises(TypeError, match=f"argument 'x' {message}"):
            scaled(bad, 1.0)
    with pytest.raises(TypeError, match="'c'"):
        scaled(np.ones(1))
    with pytest.raises(ValueError, match="at least one"):
        ten.LRU(0)
    for keywords in ({"cache": ten.LRU}, {"static": 0}):
        with pytest.raises(ten.DTypeError, match=f"{next(iter(keywords))} must be"):
            ten.skeleton(abs, **keywords)
    assert pickle.loads(pickle.dumps(scaled)) is scaled

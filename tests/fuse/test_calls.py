"""What goes into a fused function, and what comes out."""

import collections
import functools
import inspect
import pickle

import ml_dtypes
import numpy as np
import pytest
from fuse_oracle import COLUMNS, ROWS, STORAGE, assert_same, check, numbers, on_both_routes

import tenfold as ten

pytestmark = pytest.mark.usefixtures("backend", "tensor_route")

Pair = collections.namedtuple("Pair", "left right")


@ten.fuse
def doubled(x):
    """Twice x."""
    return x * 2


def test_the_body_sees_lazy_tensors():
    @ten.fuse
    def probe(x):
        y = x + 1
        return type(x), y.is_materialized

    assert probe(numbers()) == (ten.Tensor, False)


def test_a_fused_function_looks_like_the_original():
    assert (doubled.__name__, doubled.__doc__, str(inspect.signature(doubled))) == ("doubled", "Twice x.", "(x)")
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_only_callables_can_be_fused():
    with pytest.raises(TypeError, match="takes a function, not ndarray"):
        ten.fuse(numbers())


@on_both_routes
@pytest.mark.parametrize("storage", STORAGE)
def test_storage_changes_no_answer(storage):
    check(lambda x: (x * 2 + x[::-1], x.sum(axis=0), x.argmax(), x[3, 4]), lambda: [STORAGE[storage](numbers())])


@pytest.mark.parametrize("storage", [name for name in STORAGE if name != "packed"])
def test_a_tensor_has_its_array_s_strides(storage):
    array = STORAGE[storage](numbers())
    assert ten.fuse(lambda x: x.layout.strides)(array) == tuple(stride // 8 for stride in array.strides)


@on_both_routes
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, ml_dtypes.bfloat16, np.complex64])
@pytest.mark.parametrize("step", [1, 2])
def test_dtypes(dtype, step):
    def add_row(x):
        x[0] = x[1]
        return x + x

    check(add_row, lambda: [np.abs(numbers()).astype(dtype)[::step]])


@on_both_routes
@pytest.mark.parametrize(
    "make",
    [
        lambda: np.broadcast_to(numbers(COLUMNS), (ROWS, COLUMNS)),
        lambda: np.lib.stride_tricks.sliding_window_view(numbers(200), 5),
        lambda: numbers(4, 5, 6).transpose(1, 2, 0),
        lambda: np.zeros((0, 3)),
        lambda: np.zeros((4, 3))[:0, ::2],
        lambda: np.array(2.5),
        lambda: np.array(2.5, ">f8"),
    ],
)
def test_unusual_shapes_and_strides(make):
    check(lambda x: (x + 1, x.sum(), x), lambda: [make()])


@pytest.mark.parametrize("storage", ["row-major", "fortran", "reversed", "gaps", "steps"])
def test_arguments_are_not_copied(storage):
    array = STORAGE[storage](numbers())
    with ten.profile() as counts:
        total = ten.fuse(lambda x: x.sum())(array)
    assert total == array.sum()
    assert counts.bytes_allocated < array.nbytes // 4


def test_results_are_not_copied():
    array = numbers()
    with ten.profile() as counts:
        result = doubled(array)
    assert counts.bytes_allocated < 1.5 * array.nbytes
    assert result.flags.writeable


def test_results_and_writes_share_one_plan():
    @ten.fuse
    def step(x, y):
        x += y * 3
        y[1:] = 5
        return x * y, {"total": x.sum(axis=1)}

    with ten.options(compile="always"), ten.profile() as counts:
        step(numbers(), numbers())
    assert counts.plans <= 1
    assert counts.launches > 0


def test_a_result_is_not_reused_by_later_calls():
    first = doubled(numbers())
    for offset in range(3):
        doubled(numbers() + offset)
    assert_same(first, numbers() * 2)


def results_of_every_kind(x):
    y = x + 1
    return {
        "twice": (y, y),
        "copies": [y.copy(), x.copy(), x[2:].copy(), x.astype(np.float64)],
        "views": Pair(y[1:], y.T),
        "apart": (y[:2], y[2:]),
        "lone view": (x * 3).T,
        "small part": (x * 4)[0, :2],
        "constants": (np.zeros_like(x), np.zeros_like(x)),
        "broadcast": np.broadcast_to(x[0] + 1, (3, COLUMNS)),
        "scalars": (x.max(), y[0, 0], x.sum() > 0),
        "other": (None, "text", 3, np.arange(3)),
    }


@on_both_routes
def test_results_alias_each_other_as_in_numpy():
    check(results_of_every_kind, lambda: [numbers()])


@on_both_routes
@pytest.mark.parametrize("storage", STORAGE)
def test_a_returned_argument_or_view_is_the_caller_s(storage):
    check(lambda x: (x, x[:], x[1:, ::-2], x.T, x[0], x[None]), lambda: [STORAGE[storage](numbers())])


@on_both_routes
def test_containers_and_keywords():
    def combine(pair, rows, *, table, scale=1.0):
        return Pair(pair.left + rows[0][1], [table["a"] * scale, table["b"]["c"] + pair.right])

    def call(function):
        table = {"a": numbers(5) + 1, "b": collections.OrderedDict(c=numbers(5) + 2)}
        return function(Pair(numbers(5), 2), [(1, numbers(5) * 3)], table=table, scale=0.5)

    assert_same(call(ten.fuse(combine)), call(combine))


@on_both_routes
@pytest.mark.parametrize(
    "change",
    [
        lambda rows, table: rows.append(rows[0] + 1),
        lambda rows, table: rows.pop(0),
        lambda rows, table: rows.reverse(),
        lambda rows, table: rows.clear(),
        lambda rows, table: rows.__setitem__(1, rows[0][1:]),
        lambda rows, table: table.update(a=table["a"] * 2, new=rows[0].sum()),
        lambda rows, table: table.update(a=table.pop("a")),
        lambda rows, table: table.pop("a"),
        lambda rows, table: table["log"].append(rows[0].max()),
        lambda rows, table: table["nested"][0].append(rows[1] * 2),
        lambda rows, table: table["missing"].append(rows[0] + 1),
    ],
)
def test_changes_to_containers_reach_the_caller(change):
    def make():
        table = collections.defaultdict(list, a=numbers(5), log=[], nested=([numbers(4)],))
        return [[numbers(5), numbers(5) + 1], table]

    check(change, make)


@on_both_routes
def test_containers_keep_their_identity():
    rows, log, pair = [numbers(5)], [], (numbers(5), 1)
    result = ten.fuse(lambda a, b, c, d: (a, b, c, a is d))(rows, log, pair, rows)
    assert [got is given for got, given in zip(result, (rows, log, pair, True), strict=True)] == [True] * 4


@on_both_routes
def test_a_list_that_holds_itself():
    rows = [numbers(5)]
    rows.append(rows)
    assert_same(ten.fuse(lambda rows: rows[0] + 1)(rows), numbers(5) + 1)


def test_given_any_tensor_it_returns_tensors():
    @ten.fuse
    def scale(rows, x):
        return rows[0] * x, x

    array = numbers()
    product, same = scale([ten.asarray(numbers())], array)
    assert isinstance(product, ten.Tensor)
    assert same is array
    assert_same(np.asarray(product), numbers() ** 2)


def test_on_tensors_alone_nothing_is_computed():
    assert not doubled(doubled(ten.asarray(numbers()))).is_materialized


def test_no_arguments():
    assert_same(ten.fuse(lambda: ten.arange(3.0) + 1)(), np.arange(3.0) + 1)


def test_methods_and_other_callables():
    class Model:
        offset = np.arange(5.0)

        def __init__(self):
            self.weights = numbers(5)

        @ten.fuse
        def predict(self, x):
            assert isinstance(x, ten.Tensor)
            return x * self.weights

        @ten.fuse
        @classmethod
        def shift(cls, x):
            return x + cls.offset

        @ten.fuse
        @staticmethod
        def negate(x):
            return -x

        def __call__(self, x, scale=1):
            return (x - self.weights) * scale

    model, x = Model(), numbers(5) + 1
    assert_same(model.predict(x), x * model.weights)
    assert_same(Model.shift(x), x + Model.offset)
    assert_same(model.negate(x), -x)
    assert_same(ten.fuse(model)(x), model(x))
    assert_same(ten.fuse(functools.partial(model, scale=3))(x), model(x, 3))
    assert_same(ten.fuse(np.square)(x), x * x)


def test_nested_calls_fuse_across_their_edge():
    @ten.fuse
    def outer(x):
        inner = doubled(x + 1)
        assert not inner.is_materialized
        return inner + doubled(np.ones(COLUMNS))

    assert_same(outer(numbers()), (numbers() + 1) * 2 + 2)


def test_a_generator_runs_on_numpy():
    def steps(x):
        for _ in range(2):
            x += 1
            yield x.sum()

    check(lambda x: list(steps(x)), lambda: [numbers()])
    array = numbers()
    assert_same(list(ten.fuse(steps)(array)), list(steps(numbers())))
    assert_same(array, numbers() + 2)


@on_both_routes
def test_branches_loops_and_random_numbers():
    def walk(x, seed):
        random = np.random.default_rng(seed)
        totals = np.zeros(4)
        for step in range(4):
            x = x + random.integers(0, 3, x.shape) if x.sum() < 0 else x - 1
            totals[step] = x.sum()
        return x, totals

    check(walk, lambda: [numbers(), 3])


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: np.ma.masked_less(numbers(5), 0), "MaskedArray"),
        (lambda: numbers(5).view(Subclass), "Subclass"),
        (lambda: numbers(5).astype(object), "dtype object"),
        (lambda: np.arange(5).astype("timedelta64[s]"), "NumPy ran multiply"),
    ],
)
def test_arrays_that_tensors_cannot_stand_beside_run_on_numpy(make, reason):
    with ten.profile() as counts:
        check(lambda special, x: special * x, lambda: [make(), numbers(5)])
    assert reason in repr(counts)


@on_both_routes
def test_a_masked_array_in_the_closure_keeps_its_mask():
    masked = np.ma.masked_less(numbers(5), 0)
    assert_same(ten.fuse(lambda x: x * masked)(numbers(5)).mask, masked.mask)


def test_a_memory_map(tmp_path):
    @ten.fuse
    def grow(x):
        x += 1
        return x, isinstance(x, ten.Tensor)

    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=(ROWS, COLUMNS))
    same, was_lazy = grow(mapped)
    assert same is mapped
    assert was_lazy
    assert (mapped == 1).all()


@on_both_routes
def test_a_bad_index_stops_the_body_where_numpy_would():
    def body(x, indices):
        x += 1
        try:
            x += x[indices + 10**6]
        except IndexError:
            x *= 2
        return x

    check(body, lambda: (numbers(ROWS), np.arange(ROWS)))


@on_both_routes
@pytest.mark.parametrize(
    "body",
    [
        lambda x: np.random.default_rng(0).shuffle(x),
        lambda x: ([0] * x.argmax(), x.argmin() * "ab"),
        lambda x: x.view(x.dtype.newbyteorder()) + 0,
        lambda x: x.tobytes(),
    ],
)
@pytest.mark.parametrize("dtype", ["<i2", ">i2"])
def test_idioms_that_depend_on_what_an_ndarray_is(body, dtype):
    check(body, lambda: (numbers(5, 2, dtype=dtype),))

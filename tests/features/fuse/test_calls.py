"""What can be fused, what goes into a fused function, and what comes out."""

import collections
import functools
import inspect
import pickle
import warnings

import joblib
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenfold as ten
from tests.support.fuse_oracle import STORAGE, TRACEABLE, check, numbers

Pair = collections.namedtuple("Pair", "left right")


@ten.fuse
def doubled(x):
    """Twice x."""
    return x * 2


def test_a_fused_function_looks_like_the_original():
    assert (doubled.__name__, doubled.__doc__, str(inspect.signature(doubled))) == ("doubled", "Twice x.", "(x)")
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_a_fused_function_goes_to_other_processes(large):
    offset = 1.0
    total, x = ten.fuse(lambda x: (x + offset).sum()), numbers(*large)
    assert total(x) == (x + 1).sum()  # so that it has traces and native code
    assert joblib.Parallel(2)([joblib.delayed(total)(np.ones(3)) for _ in range(2)]) == [6, 6]


def test_only_callables_can_be_fused():
    with pytest.raises(TypeError, match="a class or a module, not ndarray"):
        ten.fuse(numbers(3))


@pytest.mark.parametrize("decorate", [ten.fuse, ten.skeleton])
def test_a_function_without_source_runs_on_numpy_and_warns_once(decorate, large):
    function, x = decorate(eval("lambda x: x * 2 + 1")), numbers(*large)
    with warnings.catch_warnings(record=True, action="always") as caught, ten.profile() as counts:
        for each in (x, x, x[0]):
            assert_array_equal(function(each), each * 2 + 1, strict=True)
    assert [(each.filename, "source" in str(each.message)) for each in caught] == [(__file__, True)]
    assert counts.launches == 0


@pytest.mark.parametrize("storage", STORAGE)
def test_storage_changes_nothing(storage, tiny):
    def body(x):
        x[1:] += x[:-1] * 2
        return x * 2 + x[::-1], x.sum(axis=0), x.argmax(), x[3, 4], x, x[:], x[1:, ::-2], x.T, x[0], x[None]

    check(body, lambda: [STORAGE[storage](numbers(*tiny))], fuses=storage in TRACEABLE)


@pytest.mark.parametrize("storage", ["row-major", "fortran", "gaps"])
def test_a_read_only_argument_refuses_writes(storage, tiny):
    def body(x, y):
        y += x
        x[1:] = y[1:]

    def make():
        (array := STORAGE[storage](numbers(*tiny))).flags.writeable = False
        return [array, numbers(*tiny)]

    check(body, make, raises=ValueError)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, ml_dtypes.bfloat16, np.complex64])
def test_dtypes(dtype, tiny):
    def add_row(x):
        x[0] = x[1]
        return x + x, x[::2] * x[0], x.max()

    check(add_row, lambda: [np.abs(numbers(*tiny)).astype(dtype)], fuses=dtype is not ml_dtypes.bfloat16)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.broadcast_to(numbers(5), (7, 5)),
        lambda: np.lib.stride_tricks.sliding_window_view(numbers(20), 5),
        lambda: numbers(4, 5, 6).transpose(1, 2, 0),
        lambda: numbers(4, 1, 6).T,
        lambda: np.zeros((0, 3)),
        lambda: np.zeros((4, 3))[:0, ::2],
        lambda: np.array(2.5),
        lambda: np.array(2.5, ">f8"),
    ],
)
def test_unusual_shapes_and_strides(make, tiny):
    check(lambda x: (x + 1, x.sum(), x, x.reshape(-1), (x * 2).T), lambda: [make()], fuses=make().size > 1)


def test_a_zero_dimensional_argument_is_an_array(tiny):
    def count(total, x):
        total += x.sum()
        return total, x * 2 + total

    check(count, lambda: [np.array(1.0), numbers(*tiny)])


def test_every_kind_of_parameter(tiny):
    def combine(pair, /, rows, *more, table, scale=1.0, **rest):
        return Pair(pair.left + rows[0][1] * more[0], [table["a"] * scale, table["b"]["c"] + pair.right + rest["z"]])

    def calling(function):
        return lambda pair, rows, table: function(pair, rows, 3, z=1, table=table)

    def make():
        table = {"a": numbers(5) + 1, "b": collections.OrderedDict(c=numbers(5) + 2)}
        return [Pair(numbers(5), 2), [(1, numbers(5) * 3)], table]

    check(calling(combine), make, wrap=lambda _: calling(ten.fuse(combine)))
    with pytest.raises(TypeError, match=r"combine\(\) missing 1 required keyword-only argument: 'table'"):
        ten.fuse(combine)(1, 2)


def test_containers_keep_their_identity(tiny):
    rows, pair = [numbers(5)], (numbers(5), 1)
    rows.append(rows)
    result = ten.fuse(lambda a, b, c: (a, b, a is c, a[0] + b[0]))(rows, pair, rows)
    assert [got is given for got, given in zip(result, (rows, pair, True), strict=False)] == [True] * 3


def test_a_result_is_not_reused_by_later_calls(shape):
    results = [doubled(numbers(*shape) + offset) for offset in range(4)]
    assert_array_equal(results, [(numbers(*shape) + offset) * 2 for offset in range(4)])


def test_methods_and_other_callables(tiny):
    class Model:
        offset = np.arange(5.0)

        def __init__(self):
            self.weights = numbers(5)

        @ten.fuse
        def predict(self, x):
            return x * self.weights

        @ten.fuse
        @classmethod
        def shift(cls, x):
            return x + cls.offset

        @ten.fuse
        @staticmethod
        def negate(x):
            return 0 - x

        def __call__(self, x, scale=1):
            return (x - self.weights) * scale

    model, x = Model(), numbers(5) + 1
    for function, expected in [
        (model.predict, x * model.weights),
        (Model.shift, x + Model.offset),
        (model.negate, -x),
        (ten.fuse(model), model(x)),
        (ten.fuse(model.__call__), model(x)),
        (ten.fuse(functools.partial(model, scale=3)), model(x, 3)),
        (ten.fuse(np.square), x * x),
    ]:
        with ten.profile() as counts:
            assert_array_equal(function(x), expected, strict=True)
        assert counts.launches == 1


def test_a_generator_runs_on_numpy(tiny):
    def steps(x):
        for _ in range(2):
            x += 1
            yield x.sum()

    check(lambda x: [x * total for total in steps(x)], lambda: [numbers(*tiny)], fuses=False)
    assert list(ten.fuse(steps)(numbers(5))) == list(steps(numbers(5)))


def test_recursion(tiny):
    def smoothed(u, depth):
        out = np.zeros_like(u)
        out[1:] = u[:-1] * 0.5
        return smoothed(out + u, depth - 1) if depth else out

    check(smoothed, *[lambda depth=depth: [numbers(*tiny), depth] for depth in (2, 2, 30)], rounds=True)


# Tensors


def test_given_any_tensor_it_returns_tensors():
    @ten.fuse
    def scale(rows, x):
        return rows[0] * x, np.zeros(3), x

    array = numbers(7, 5)
    product, zeros, same = scale([ten.asarray(array)], array)
    assert (type(product), type(zeros), same is array) == (ten.Tensor, ten.Tensor, True)
    array[...] = 0
    assert_array_equal(product, numbers(7, 5) ** 2)


def test_on_tensors_alone_nothing_is_computed():
    assert not doubled(doubled(ten.asarray(numbers(7, 5)))).is_materialized


def test_a_tensor_argument_is_written():
    @ten.fuse
    def centre(x):
        x -= x.max()
        return x

    tensor = ten.asarray(numbers(7, 5))
    earlier = tensor + 0
    assert centre(tensor) is tensor
    assert_array_equal([earlier, tensor], [numbers(7, 5), numbers(7, 5) - 9])


def test_tensors_that_the_caller_holds_are_left_alone(tiny):
    held = {"weights": ten.ones(5)}
    ten.fuse(lambda x: (x * 2, held))(numbers(5))
    assert type(held["weights"]) is ten.Tensor

import functools

import numpy as np
import pytest

import tenfold as ten
from tenfold import prims
from tenfold.algebra import BOOLEAN, LOG, MAX_PLUS, MAX_TIMES, MIN_PLUS, STANDARD, Algebra
from tests.functions.linalg.test_products import whole

BOTTLENECK = Algebra(ten.maximum, ten.minimum, -np.inf, np.inf)
MODULAR = Algebra(lambda a, b: (a + b) % 7, lambda a, b: a * b % 7, 0, 1)
PARITY = Algebra(lambda a, b: a ^ b, lambda a, b: a & b, False, True)
WRITTEN_OUT = Algebra(lambda a, b: ten.where(a < b, a, b), lambda a, b: b + a, np.inf, 0.0)
COMPLEX = Algebra(lambda a, b: a - (-1 + 0j) * b, ten.multiply, 0, 1)

# Each with NumPy's add and multiply, and a dtype.
CASES = {
    "standard": (STANDARD, np.add, np.multiply, np.float32),
    "max-plus": (MAX_PLUS, np.maximum, np.add, np.float64),
    "min-plus": (MIN_PLUS, np.minimum, np.add, np.float32),
    "half min-plus": (MIN_PLUS, np.minimum, np.add, np.float16),
    "max-times": (MAX_TIMES, np.maximum, np.multiply, np.int32),
    "log": (LOG, np.logaddexp, np.add, np.float64),
    "boolean": (BOOLEAN, np.logical_or, np.logical_and, bool),
    "bottleneck": (BOTTLENECK, np.maximum, np.minimum, np.float32),
    "modular": (MODULAR, MODULAR.add, MODULAR.multiply, np.int32),
    "parity": (PARITY, PARITY.add, PARITY.multiply, bool),
    "written out": (WRITTEN_OUT, np.minimum, np.add, np.float64),
    "complex": (COMPLEX, np.add, np.multiply, np.complex64),
}
every_algebra = pytest.mark.parametrize(("algebra", "add", "multiply", "dtype"), CASES.values(), ids=CASES)


def sample(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    return rng.random(shape) < 0.1 if dtype is bool else rng.integers(0, 7, shape).astype(dtype)


def assert_close(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(np.asarray(actual).astype(complex), expected.astype(complex), rtol=1e-13)


@every_algebra
@pytest.mark.parametrize(("rows", "depth", "columns"), [(2, 3, 5), (31, 467, 67), (1, 131, 33), (3, 9001, 2)])
def test_against_the_broadcast_definition(algebra, add, multiply, dtype, rows, depth, columns, backend):
    a, b = sample(0, (rows, depth), dtype), sample(1, (depth, columns), dtype)
    with ten.profile() as profile:
        result = ten.matmul(ten.asarray(a), ten.asarray(b), algebra=algebra).materialize()
    assert_close(result, functools.reduce(add, multiply(a.T[:, :, None], b[:, None])))
    assert backend == "never" or profile.numpy_steps == 0


@every_algebra
def test_einsum_and_empty_axes(algebra, add, multiply, dtype, backend):
    a, b, c = (sample(seed, (5, 5), dtype) for seed in range(3))
    terms = multiply(multiply(a[:, :, None, None], b[:, :, None]), c).reshape(5, -1).T
    assert_close(ten.einsum("ij,jk,kl->i", a, b, c, algebra=algebra), functools.reduce(add, terms))
    assert ten.matmul(a[:2, :0], b[:0, :1], algebra=algebra).tolist() == [[algebra.zero]] * 2
    assert ten.einsum("ij->i", a[:2, :0], algebra=algebra).tolist() == [algebra.zero] * 2


@every_algebra
@pytest.mark.parametrize("length", [3, 1031])
def test_prims(algebra, add, multiply, dtype, length):
    x, context = sample(0, (length, 19), dtype), prims.Context()

    def run(desc, inputs, out, indices=None):
        shapes = [each.shape for each in (*inputs, *([] if indices is None else [indices]), out)]
        prims.execute(
            context, prims.plan(context, desc, shapes, dtype, algebra=algebra), inputs, indices=indices, out=out
        )
        return out

    running = x.copy()
    for row in range(1, length):
        running[row] = add(running[row - 1], x[row])
    assert_close(run(prims.Scan("sum", 0), [x], np.empty_like(x)), running)
    assert_close(run(prims.Scan("sum", 1), [x.T], np.empty_like(x.T)), running.T)
    assert_close(run(prims.Reduce("sum", 0), [x], np.empty_like(x[:1])), running[-1:])
    assert_close(run(prims.Reduce("prod", 0), [x[:3]], np.empty_like(x[:1])), functools.reduce(multiply, x[:3, None]))
    assert_close(run(prims.Scatter(0, accumulate=True), [x[1:]], x[:1].copy(), np.zeros(length - 1, int)), running[-1:])
    expected = functools.reduce(add, multiply(x[:, :, None], x[:, None]))
    assert_close(run(prims.Contract("ki,kj->ij"), [x, x], np.empty_like(expected)), expected)


def test_a_contraction_is_scaled_into_its_destination_without_a_temporary():
    a, b, out, context = whole(0, (2000, 40)), whole(1, (40, 900)), ten.asarray(whole(2, (2000, 900))), prims.Context()
    plan, expected = prims.plan(context, prims.Contract("ij,jk"), [a.shape, b.shape, out.shape], a.dtype), np.array(out)
    with ten.profile() as profile:
        prims.execute(context, plan, [a, b], out=out, alpha=2, beta=3)
    assert (profile.plans, profile.compilations, profile.launches) == (0, 0, 1)
    assert profile.bytes_allocated < out.nbytes / 2
    np.testing.assert_array_equal(out.numpy(), 2 * a @ b + 3 * expected)


@pytest.mark.parametrize("size", [2, 40])
def test_log_neither_overflows_nor_underflows(size, backend):
    a = np.full((size, size), -np.inf)
    a[0], a[1, 0] = 1e4, -1e4
    result = ten.matmul(a, a.T, algebra=LOG).numpy()
    np.testing.assert_allclose(result[:2, :2], [[2e4 + np.log(size), 0], [0, -2e4]])
    assert (result[2:] == -np.inf).all()


@pytest.mark.parametrize(
    ("algebra", "dtype", "words"),
    [
        (MIN_PLUS, np.int64, "MIN_PLUS needs floating operands, not int64"),
        (MAX_TIMES, np.complex64, "complex64"),
        (BOOLEAN, np.float32, "needs bool"),
        (BOTTLENECK, np.int8, "int8 cannot hold -inf"),
        (PARITY, np.float64, "cannot be traced on float64"),
        (Algebra(max, ten.add, 0, 0), np.float64, "cannot be traced"),
        (Algebra(ten.add, ten.divide, 0, 1), np.int32, "turns int32 into float64"),
        (Algebra(lambda a, b: a[::-1] + b, ten.add, 0, 1), np.int32, "only element-wise"),
        ("min-plus", np.float32, "must be an Algebra"),
    ],
)
def test_an_algebra_that_does_not_suit(algebra, dtype, words):
    with pytest.raises(ten.TenfoldError, match=words):
        ten.matmul(ten.ones((2, 2), dtype), ten.ones((2, 2), dtype), algebra=algebra)

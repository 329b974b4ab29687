"""Products against NumPy. Whole numbers make every sum exact, in any order."""

import numpy as np
import pytest

import tenfold as ten
from tests.support.every_dtype import ALL, HALF


def whole(seed, shape, dtype=np.float64):
    real, imaginary = np.random.default_rng(seed).integers(-2, 3, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def check(function, *arrays, kernels=None, schedule=None):
    with ten.profile() as profile:
        result = function(*map(ten.asarray, arrays))
        plan = ten.explain(result)
        np.testing.assert_array_equal(result.numpy(), function(*arrays), strict=True)
    assert not plan.numpy_steps
    assert profile.launches == 0 or profile.numpy_steps == 0
    assert kernels in (None, len(plan.kernels)), plan
    assert schedule is None or schedule in [kernel.schedule for kernel in plan.kernels], plan


def test_the_first_example(backend):
    assert (ten.arange(6.0).reshape(2, 3) @ ten.arange(6.0).reshape(3, 2)).tolist() == [[10, 13], [28, 40]]


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(2, 3, 2), (103, 467, 149), (1, 131, 67), (131, 67, 1)])
def test_every_dtype(dtype, rows, depth, columns, backend):
    a, b = whole(0, (rows, depth), dtype), whole(1, (depth, columns), dtype)
    expected = (np.float32(a) @ np.float32(b)).astype(dtype) if dtype in HALF else a @ b
    for right in (ten.asarray(b), ten.asarray(b.T).T):
        result = (ten.asarray(a) @ right).numpy()
        assert result.dtype == dtype
        assert (result == expected).all()


LAYOUTS = {
    "dense": lambda x: x[:100, :100].copy(),
    "transposed": lambda x: x[:100, :100].T,
    "reversed": lambda x: x[100:0:-1, 100:0:-1],
    "gaps": lambda x: x[1::2, ::3][:100, :100],
    "broadcast": lambda x: np.broadcast_to(x[0, :100], (100, 100)),
}


@pytest.mark.parametrize("left", LAYOUTS)
@pytest.mark.parametrize("right", LAYOUTS)
def test_strided_operands_are_not_copied(left, right, compiled):
    check(lambda x: LAYOUTS[left](x) @ LAYOUTS[right](x), whole(0, (301, 301), np.float32), kernels=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_edge_of_a_tile_with_one_compilation(dtype, compiled):
    rng = np.random.default_rng(0)
    check(lambda a, b: a @ b.T, whole(0, (17, 17), dtype), whole(1, (17, 17), dtype))
    with ten.profile() as profile:
        for seed, (rows, depth, columns) in enumerate(
            [*rng.integers(17, 150, (60, 3)), (2200, 30, 70), (20, 1000, 1900)]
        ):
            check(lambda a, b: a @ b.T, whole(seed, (rows, depth), dtype), whole(1, (columns, depth), dtype))
    assert (profile.plans, profile.compilations) == (0, 0)


FUSED = {
    "bias and activation": lambda x, w: np.maximum(0.5 * (x @ w) + w[0], 0),
    "costly operands": lambda x, w: np.rint(np.exp(x)) @ (w // 2 * 3 - 1).T,
    "joined operands": lambda x, w: np.roll(x, 3, 1) @ np.concatenate([w[5:], w[:5] * 2]),
    "another dtype": lambda x, w: x.astype(np.int16) @ w.astype(np.float32) > 0,
    "in place": lambda x, w: x[:, :1] * w[0] + x @ w,
}


@pytest.mark.parametrize("name", FUSED)
def test_work_before_and_after_is_fused(name, compiled):
    check(FUSED[name], whole(0, (131, 531)), whole(1, (531, 531)), kernels=1, schedule="blocked product")


def test_a_result_may_replace_what_follows_the_product(compiled):
    a, b, c = (whole(seed, (70, 500) if seed == 0 else (500, 90) if seed == 1 else (70, 90)) for seed in range(3))
    total = ten.asarray(c)
    total += ten.asarray(a) @ ten.asarray(b)
    np.testing.assert_array_equal(total.numpy(), c + a @ b)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5,), (5,)),
        ((40_001,), (40_001,)),
        ((33,), (7, 33, 20)),
        ((7, 20, 33), (33,)),
        ((1001, 3, 3), (1001, 3, 3)),
        ((101, 16, 16), (16, 16)),
        ((3, 1, 19, 40), (5, 40, 21)),
        ((20, 20_011), (20_011, 19)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
        ((40, 1), (1, 40)),
    ],
    ids=str,
)
def test_shapes(left, right, backend):
    check(np.matmul, whole(0, left), whole(1, right, np.float32))
    check(np.dot, whole(0, left), whole(1, right if len(right) < 3 or right[0] < 10 else right[1:]))


@pytest.mark.parametrize("scale", [1, 9])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.tensordot(a, b, ([0, 2], [2, 0])),
        lambda a, b: np.tensordot(a[0], b[0, 0], 0),
        lambda a, b: np.inner(a, b.T),
        lambda a, b: np.vecdot(a, b.T[0], axis=-1),
        lambda a, b: np.vdot(a, b),
        lambda a, b: np.outer(a[0], b[0, 0]),
        lambda a, b: np.linalg.multi_dot([a[0, 0], b[..., 0], a[0], b[:, 0]]),
        lambda a, b: np.linalg.trace(a @ b[:, 0]),
    ],
)
def test_other_products(function, scale, backend):
    check(function, whole(0, (2, 3 * scale, 4 * scale), complex), whole(1, (4 * scale, 3 * scale, 2), complex))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_the_bits_do_not_depend_on_the_threads_and_are_as_accurate_as_numpy(dtype):
    a, b = (np.random.default_rng(seed).random((301, 3001)).astype(dtype) for seed in (0, 1))
    results = []
    for threads in (1, 2, 7):
        with ten.options(threads=threads):
            results.append((ten.asarray(a) @ ten.asarray(b).T).numpy())
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()
    np.testing.assert_allclose(results[0], a.astype(complex) @ b.T, rtol=1e-6)


def test_large_ndarrays_are_used_at_once_and_small_ones_captured():
    weights, x = np.ones((1000, 1000)), np.ones((3, 1000))
    with ten.profile() as profile:
        first = ten.asarray(x) @ weights
    second = x @ ten.asarray(weights)
    weights[:], x[:] = 0, 0
    assert profile.bytes_allocated < weights.nbytes / 2
    assert first.min().item() == second.min().item() == 1000


PLAIN = {
    "min-plus": lambda a, b: np.min(a[:, :, None] + b[None], axis=1),
    "max-times": lambda a, b: np.max(a[:, None] * b.T, axis=2) * 2,
    "sum of products": lambda a, b: (a[:, :, None] * b).sum(axis=1),
    "squared distances": lambda a, b: np.sqrt(((a[:, None] - b.T) ** 2).sum(axis=-1)),
    "largest difference": lambda a, b: abs(a[:, None] - b.T).max(axis=-1),
}


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("special", [(1, 1), (np.inf, np.inf), (np.inf, -np.inf), (np.nan, 1), (0, np.inf)], ids=str)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_broadcast_and_reduce_is_blocked(name, special, compiled):
    a, b = whole(0, (103, 467), np.float32), whole(1, (467, 71), np.float32)
    a[100, 455], b[455, 70] = special
    check(PLAIN[name], a, b, kernels=1, schedule="blocked product")


def test_plain_products_round_before_they_are_added_and_sum_accurately(compiled):
    a, b = np.zeros((20, 40)), np.zeros((40, 20))
    a[:, :2], b[:2] = 0.7, [[0.7], [-0.7]]
    check(PLAIN["sum of products"], a, b, schedule="blocked product")
    tenths = ten.asarray(np.full((20, 16_000), 0.1, np.float32))
    np.testing.assert_allclose((tenths[:, None] * (tenths * 10)).sum(-1).numpy(), 1600, rtol=3e-7)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ten.ones((2, 3)) @ ten.ones((4, 5)), "axis 1 of the first against axis 0 of the second is 3 != 4"),
        (lambda: ten.ones((2, 3, 3)) @ ten.ones((4, 3, 3)), r"leading axes of shapes \(2, 3, 3\)"),
        (lambda: ten.matmul(ten.ones(3), 2), "an axis each"),
        (lambda: ten.tensordot(ten.ones((2, 3)), ten.ones((2, 3)), ([0, 1], [0])), "differ in number"),
        (lambda: ten.vecdot(ten.ones((2, 3)), ten.ones((2, 1))), "do not align"),
        (lambda: ten.linalg.multi_dot([ten.ones((2, 3))] * 3), "do not align"),
        (lambda: ten.configure(matmul="blis"), "'blis'"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(ValueError, match=words) as caught:
        call()
    assert isinstance(caught.value, ten.TenfoldError)

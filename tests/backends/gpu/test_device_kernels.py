"""Maps, views, reductions, scans, top-k, indexing and products, at sizes on each side of the schedulers' thresholds."""

import ml_dtypes
import numpy as np
import pytest

import tenfold as ten
from tenfold import algebra, prims
from tests.backends.gpu.devices_at_hand import assert_agrees, need, whole_numbers
from tests.fuzzers.tensors.random_programs import Program


def softmax(x):
    shares = np.exp(x - x.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float32", "float64", "complex64"])
def test_maps_through_views(device, dtype):
    need(device, dtype)
    for shape in ((3, 2), (67, 1031)):
        x = whole_numbers(shape, dtype)
        assert_agrees(device, lambda x: (x * x[::-1] + x[0], np.roll(x, 1, axis=1).T[1:] == x.T[:-1]), x)


def test_assignment_writes_through_views(device):
    def assign(x, y):
        x[1:, ::2] += y[:-1, ::2]
        x[:-1] = x[1:]
        x[0, 3], y.T[5] = 9, 2
        return x, y

    assert_agrees(device, assign, whole_numbers((67, 131), "int16"), whole_numbers((67, 131), "int8", 1))


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (1001, 17), (37, 1031), (3, 70_001), (70_001, 3)])
def test_reductions(device, shape):
    x = whole_numbers(shape)
    x[shape[0] // 2, -1] = np.nan if shape[0] == 37 else 5
    for axis in (None, 0, 1):
        assert_agrees(device, lambda x, axis=axis: (x.sum(axis), x.max(axis), x.argmax(axis), (x > 2).any(axis)), x)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float64", "complex64"])
def test_reductions_of_other_dtypes(device, dtype):
    need(device, dtype)
    assert_agrees(device, lambda x: (x.sum((0, 2)), x.min((0, 2))), whole_numbers((19, 21, 601), dtype))


def test_a_long_sum_keeps_its_digits(device):
    x = np.full(2_000_003, 0.1, np.float32)
    assert_agrees(device, np.sum, x, tolerance=1e-6)


@pytest.mark.parametrize("shape", [(3, 5), (33, 517), (33, 4099), (33, 70_001)])
def test_softmax_is_one_kernel(device, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    assert assert_agrees(device, softmax, x, tolerance=1e-5).launches == 1


def test_nested_reductions(device):
    def nearest(points, centres):
        return ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)

    assert assert_agrees(device, nearest, whole_numbers((1001, 19)), whole_numbers((37, 19), seed=1)).launches == 1


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_accumulate_in_float32(device, dtype):
    def totals(x):
        return x.sum(), x.cumsum(), x[:4000].reshape(20, 200) @ x[:4000].reshape(200, 20)

    x = np.ones(5001, dtype)
    expected = [np.asarray(each).astype(dtype) for each in totals(x.astype(np.float32))]
    assert_agrees(device, totals, x, reference=lambda _: expected)


STRATEGIES = [*map(prims.Chained, ("rows", "chunks", "columns")), prims.OneShot(7), prims.Autotune()]


@pytest.mark.parametrize("strategy", STRATEGIES, ids=str)
def test_strategies(device, strategy):
    with ten.options(reduction=strategy):
        assert_agrees(device, lambda x: x.sum(axis=1) + 1, whole_numbers((19, 1031)))
        assert_agrees(device, lambda x: x.sum(axis=0), whole_numbers((1031, 19), "int64") << 31)


def test_one_shot_falls_back_for_work_that_is_placed_later(gpu):
    with ten.options(reduction=prims.OneShot(7)):
        total = ten.sum(np.ones(1031, np.int16), dtype=ten.int16)
    assert (ten.ones(2, ten.int16, device=gpu) + total).tolist() == [1032, 1032]


def test_strategies_differ(gpu):
    x, schedules = ten.asarray(whole_numbers((19, 517)), device=gpu), set()
    for strategy in STRATEGIES[:4]:
        with ten.options(reduction=strategy):
            schedules.add(ten.explain(x.sum(axis=1)).kernels[0].schedule)
    assert schedules == {"rows", "chunks", "columns", "one shot"}


@pytest.mark.parametrize("shape", [(2, 3), (101, 517), (3, 70_001), (2051, 33)])
def test_scans(device, shape):
    x = whole_numbers(shape)
    for axis in (0, 1):
        assert_agrees(device, lambda x, axis=axis: np.cumsum(x * 2, axis) + x, x)
    assert_agrees(device, lambda x: np.maximum.accumulate(x, 1), x.astype(np.int8))


def test_a_scan_of_negative_zeros_stays_negative(device):
    assert np.signbit(np.asarray(ten.asarray(np.full(70_001, -0.0, np.float32)).cumsum())).all()


@pytest.mark.parametrize(
    ("shape", "k"),
    [((5, 3), 2), ((67, 301), 40), ((7, 5003), 33), ((2, 9001), 2500), ((300_007,), 5), ((3, 70_001), 9)],
)
@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
def test_top_k_with_ties(device, shape, k, dtype):
    x = np.random.default_rng(0).integers(-100, 100, shape).astype(dtype) * (2**33 + 1 if dtype == "int64" else 1)
    x.flat[1] = np.nan if dtype == "float32" else 0

    def by_sorting(x):
        places = np.argsort(-np.nan_to_num(x * 1.0, nan=np.inf), stable=True)[..., :k]
        return np.take_along_axis(x, places, -1), places

    assert_agrees(device, lambda x: ten.top_k(x, k), x, reference=by_sorting)


def test_a_long_row_is_ranked_by_many_groups(gpu, monkeypatch):
    from tenfold._backends.gpu import ranking

    monkeypatch.setattr(ranking, "_CHUNK", 600)  # so that the winners of the chunks are cut again
    x = np.random.default_rng(0).permutation(100_003).astype(np.float32)
    assert_agrees(gpu, lambda x: ten.top_k(x, 20), x, reference=lambda x: (np.sort(x)[:-21:-1], np.argsort(-x)[:20]))


def test_gathers(device):
    table, words = whole_numbers((1001, 36)), np.random.default_rng(0).integers(-1001, 1001, (67, 32))
    assert_agrees(device, lambda table, words: (table[words].sum(axis=1), table[words[0]]), table, words)
    assert_agrees(device, lambda x, i: np.take_along_axis(x[:67], i % 36, 1), table, words.astype(np.int32))


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64", "complex64"])
@pytest.mark.parametrize(("count", "length"), [(3, 2), (1031, 2), (5003, 3), (5003, 2001)])
def test_scatters(device, dtype, count, length):
    def change(x, rows, values):
        added, assigned = x.copy(), x.copy()
        np.add.at(added, rows, values)
        assigned[rows] = values
        np.maximum.at(x[:, 1], rows, values[:, 0])
        return added, assigned, x

    rows = np.random.default_rng(0).integers(-length, length, count)
    assert_agrees(device, change, whole_numbers((length, 19), dtype), rows, whole_numbers((count, 19), dtype, 1))


@pytest.mark.parametrize("shape", [(1,), (7,), (70_001,), (1, 517), (5, 1), (301, 517), (3, 1, 7)])
def test_scatters_with_many_entries_keep_their_order(device, shape):
    def change(x, values, *indices):
        added, assigned = x.copy(), x.copy()
        np.add.at(added, indices, values)
        assigned[indices] = np.cumsum(abs(values))
        return added, assigned

    random = np.random.default_rng(0)
    indices = [(random.random(70_001) ** 4 * extent).astype(int) for extent in shape]
    assert_agrees(device, change, whole_numbers(shape), whole_numbers(70_001, seed=1), *indices)


def test_scatters_along_an_inner_axis(device):
    def change(x, columns, values):
        np.add.at(x, (slice(None), columns), values)
        np.put_along_axis(x[..., 0], columns[None, :700] * np.array([[1], [-1], [0]]), values[:, :700, 1], 1)
        return x

    columns = np.random.default_rng(0).integers(0, 301, 2503)
    assert_agrees(device, change, whole_numbers((3, 301, 22)), columns, whole_numbers((3, 2503, 22), seed=1))


def test_float_scatters_repeat(device):
    random = np.random.default_rng(0)
    places, values = ten.asarray(random.integers(0, 9, 5003)), ten.asarray(random.standard_normal(5003, np.float32))
    runs = {ten.scatter(ten.zeros(9, ten.float32), places, values, op="add").tobytes() for _ in range(3)}
    assert len(runs) == 1


@pytest.mark.parametrize("bad", [1001, -1002, 2**40 + 3])
def test_a_bad_index_raises_as_on_the_cpu(device, bad):
    places = np.zeros(70_001, np.int64)
    places[[5, 60_000]] = bad
    x, indices = ten.ones(1001, ten.float32), ten.asarray(places)
    message = f"index {bad} is out of bounds for axis 0 with size 1001, at .*test_device_kernels.py"
    with pytest.raises(IndexError, match=message):
        x[indices].sum().item()
    with pytest.raises(IndexError, match=message):
        ten.scatter(x, indices * 0, x[indices]).tolist()
    with pytest.raises(IndexError, match=message):
        x[indices] = 2
    assert x.sum() == 1001


def test_integer_powers(device):
    x, n = whole_numbers(1031) + 0.5, np.arange(1031) % 13 - 6
    assert_agrees(device, ten.integer_power, x, n, tolerance=1e-6, reference=lambda x, n: (x**n).astype(x.dtype))
    assert_agrees(device, np.power, whole_numbers(1031, "int64"), np.arange(1031) % 70)


def test_random_numbers_are_the_same_everywhere(device):
    def draw(where):
        random = ten.random.default_rng(7, device=where)
        return (
            random.random(1031, ten.float32),
            random.integers(-(2**50), 2**50, 1031),
            random.standard_normal(1031, ten.float32),
        )

    (uniform, whole, normal), expected = draw(device), list(map(np.asarray, draw("cpu")))
    assert {uniform.device, whole.device, normal.device} == {device}
    assert np.array_equal(np.asarray(uniform), expected[0]) and np.array_equal(np.asarray(whole), expected[1])
    np.testing.assert_allclose(np.asarray(normal), expected[2], atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int32"])
def test_products(device, dtype):
    need(device, dtype)
    a, b = whole_numbers((2, 67, 45), dtype), whole_numbers((2, 45, 131), dtype, 1)
    assert_agrees(device, lambda a, b: (a @ b, b[0].T @ a[1].T, a[0] @ b[0, :, 0], a[0, :3] @ b[0]), a, b)
    assert_agrees(device, lambda a, b: np.maximum((a[0, ::-1] + 1) @ b[:, :, ::2] - 2, 0), a, b)


def test_a_deep_product(device):
    a, b = whole_numbers((17, 40_009), "int32"), whole_numbers((40_009, 18), "int32", 1)
    assert_agrees(device, lambda a, b: (a[:, :, None] * b).max(axis=1), a, b)


BOTTLENECK = algebra.Algebra(ten.maximum, lambda a, b: ten.where(a < b, a, b), -np.inf, np.inf)


@pytest.mark.parametrize(
    ("semiring", "add", "multiply"),
    [
        (algebra.MIN_PLUS, np.minimum, np.add),
        (algebra.LOG, np.logaddexp, np.add),
        (algebra.BOOLEAN, np.logical_or, np.logical_and),
        (BOTTLENECK, np.maximum, np.minimum),
    ],
    ids=["min plus", "log", "boolean", "custom"],
)
def test_algebras(device, semiring, add, multiply):
    a, b = whole_numbers((67, 45)), whole_numbers((45, 131), seed=1)
    a[3, 4], a[5] = np.inf, -np.inf
    operands = [x > 2 for x in (a, b)] if semiring is algebra.BOOLEAN else [a, b]
    assert_agrees(
        *(device, lambda a, b: ten.matmul(a, b, algebra=semiring), *operands),
        tolerance=1e-5,
        reference=lambda a, b: add.reduce(multiply(a[:, :, None], b), axis=1),
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(device, seed):
    need(device, "float64")
    Program(seed).run()


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_long_rows_store_their_own_values_once(device, dtype):
    def centre(x):
        largest = x.max(axis=1)
        return largest, x - largest[:, None]

    assert_agrees(device, centre, whole_numbers((3, 40_000), dtype))


def test_a_total_of_nested_reductions_is_shared_among_many_groups(gpu, monkeypatch):
    from tenfold._backends.gpu import rows

    groups, dispatch = [], rows.dispatch
    monkeypatch.setattr(rows, "dispatch", lambda *x: groups.append(dispatch(*x).groups) or dispatch(*x))
    assert_agrees(gpu, lambda x: x.max(axis=1).sum(), whole_numbers((20_011, 67)))
    assert max(groups) >= 19

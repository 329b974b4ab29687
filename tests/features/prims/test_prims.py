import numpy as np
import pytest

import tenfold as ten
from tenfold import prims
from tenfold._backends.cpu import device
from tenfold._base import disk_cache
from tenfold._graph.operations import OPERATIONS
from tenfold._runtime import autotuning
from tests.support.every_dtype import ALL
from tests.support.properties import assert_equal

CONTEXT = prims.Context(threads=2)
X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)


def run(desc, inputs, out, indices=None, **factors):
    """Execute on tensors, check that it needs no more planning or memory, and return the result."""
    shapes = [np.shape(each) for each in (*inputs, *([] if indices is None else [indices]), out)]
    plan = prims.plan(CONTEXT, desc, shapes=shapes, dtype=inputs[-1].dtype)
    tensors, result = [ten.asarray(each) for each in inputs], ten.asarray(out)
    device._spare_scratch.clear()  # or the count would depend on earlier tests
    with ten.profile() as profile:
        prims.execute(CONTEXT, plan, inputs=tensors, indices=indices, out=result, **factors)
    assert (profile.plans, profile.compilations) == (0, 0)
    assert profile.numpy_steps == 0 or not all(np.prod(shape) for shape in shapes)
    assert profile.bytes_allocated < max(out.nbytes, 600_000)
    return result.numpy()


@pytest.mark.parametrize(
    ("desc", "function", "indices", "expected"),
    [
        (prims.Reduce("sum"), lambda x, i: x.sum()[None], None, np.float32([21])),
        (prims.Reduce("mean", 1), lambda x, i: x.mean(1, keepdims=True), None, np.float32([[2], [5]])),
        (prims.Reduce("argmax", 1), lambda x, i: x.argmax(1)[:, None], None, np.int64([[2], [2]])),
        (prims.Scan("sum", 1), lambda x, i: x.cumsum(1), None, np.float32([[1, 3, 6], [4, 9, 15]])),
        (prims.IndexSelect(1), lambda x, i: x[:, i], np.array([2, 0]), np.float32([[3, 1], [6, 4]])),
        (prims.Gather(1), ten.take_along_axis, np.int32([[2, 0], [1, 1]]), np.float32([[3, 1], [5, 5]])),
        (prims.Map("square"), lambda x, i: ten.integer_power(x, 2), None, X * X),
        (prims.Reduce("top_k", 1, k=2), lambda x, i: ten.top_k(x, 2).values, None, X[:, :0:-1]),
        (prims.Reduce("max_abs", 0), lambda x, i: ten.max_abs(-x, 0, True), None, X[1:]),
    ],
)
def test_small_examples(desc, function, indices, expected, compiled):
    assert_equal(run(desc, [X], np.zeros_like(expected), indices), expected)
    assert_equal(function(ten.asarray(X), indices), expected)


def large_cases():
    rng = np.random.default_rng(0)
    x, old = (rng.integers(-9, 9, (100_003, 5)).astype(np.float64) for _ in range(2))
    rows, places, order = rng.integers(0, len(x), len(x)), rng.integers(0, 5, x.shape), np.argsort(-x, 1, stable=True)
    flat = rng.integers(0, x.size, x.shape)

    def changed(change, key, shape=x.shape):
        result = old.copy()
        change(result.reshape(shape), key, x)
        return result

    lines = (np.arange(len(x))[:, None], places)
    for desc, indices, expected in [
        (prims.IndexSelect(0), rows, x[rows]),
        (prims.Gather(-1), places, x[lines]),
        (prims.Scatter(1), places, changed(np.ndarray.__setitem__, lines)),
        (prims.Scatter(0, accumulate=True), rows, changed(np.add.at, rows)),
        (prims.IndexPut(), flat, changed(np.ndarray.__setitem__, flat, -1)),
        (prims.IndexPut(accumulate=True), flat, changed(np.add.at, flat, -1)),
        (prims.Scan("max", 0), None, np.maximum.accumulate(x)),
        (prims.Reduce("top_k", 1, k=3), None, np.take_along_axis(x, order[:, :3], 1)),
        (prims.Reduce("arg_top_k", 1, index_dtype="int32", k=3), None, order[:, :3].astype(np.int32)),
        (prims.Reduce("argmin", 1, index_dtype=ten.uint8), None, x.argmin(1, keepdims=True).astype(np.uint8)),
    ]:
        out = old if expected.shape == old.shape else np.zeros_like(expected)
        yield pytest.param(desc, x, out, indices, expected, id=str(desc))


@pytest.mark.parametrize(("desc", "x", "out", "indices", "expected"), list(large_cases()))
def test_large_operands_need_no_temporary(desc, x, out, indices, expected):
    assert_equal(run(desc, [x], out, indices), expected)


@pytest.mark.parametrize("length", [3, 100_001])
def test_a_complex_running_product_begins_with_its_first_element(length):
    z = np.ones((2, length), complex)
    z[:, 0] = np.inf, complex(np.nan, 2)
    result = run(prims.Scan("prod", 1), [z], np.empty_like(z))
    np.testing.assert_array_equal(result[:, :1].copy().view(float), [[np.inf, 0], [np.nan, 2]])


@pytest.mark.parametrize("shape", [(2, 3), (100_003, 20), (0, 3)], ids=str)
def test_alpha_and_beta(shape):
    x = np.arange(np.prod(shape), dtype=np.float64).reshape(shape) % 7
    for desc, inputs, result in [
        (prims.Map("add"), [x, x[:, :1]], x + x[:, :1]),
        (prims.Reduce("sum", 1), [x], x.sum(1)[:, None]),
    ]:
        assert_equal(run(desc, inputs, np.full_like(result, np.nan), alpha=2), 2 * result)
        assert_equal(run(desc, inputs, result + 1, alpha=2, beta=-3), 2 * result - 3 * (result + 1))


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_supports_tells_what_can_be_planned(dtype):
    descriptors = [prims.Map(name) for name in ("add", "subtract", "bitwise_and", "erf", "power", "where", "imag")]
    descriptors += [prims.Reduce("mean"), prims.Reduce("sum"), prims.Reduce("top_k", k=1), prims.Scan("prod", 0)]
    for desc in descriptors:
        arrays = [np.ones(1, each) for each in desc._input_dtypes(dtype)]
        if prims.supports(CONTEXT, desc, dtype=dtype):
            plan = prims.plan(CONTEXT, desc, [(1,)] * (len(arrays) + 1), dtype)
            prims.execute(CONTEXT, plan, arrays, out=(out := np.full(1, 7, plan.out_dtype)))
            assert out[0] != 7
        else:
            with pytest.raises(TypeError):
                prims.plan(CONTEXT, desc, [(1,)] * (len(arrays) + 1), dtype)


def test_every_operation_has_a_map():
    names = set(OPERATIONS) - {"cast"}
    assert all(prims.supports(CONTEXT, prims.Map(name)) for name in names)
    assert not prims.supports(CONTEXT, prims.Reduce("max", strategy=prims.OneShot(4)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "int16", "uint8"])
def test_integer_power_has_a_map(dtype):
    x = np.array([2, 3, 1, 0], dtype)
    n = np.array([-2 if x.dtype.kind in "fc" else 5, 3, 7, 1], "uint64" if dtype == "uint8" else "int64")
    plan = prims.plan(CONTEXT, prims.Map("integer_power"), [(4,)] * 3, dtype)
    prims.execute(CONTEXT, plan, [x, n], out=(out := np.empty_like(x)))
    np.testing.assert_allclose(out, x.astype(complex) ** n, 1e-6)
    if dtype == "int16":
        with pytest.raises(ValueError, match="negative"):
            prims.execute(CONTEXT, plan, [x, -n], out=out)


def test_other_operands_are_evaluated_or_copied_first():
    plan = prims.plan(CONTEXT, prims.Map("add"), [(3, 2)] * 3, ten.float32)
    base, fortran = ten.zeros((3, 4), ten.float32), np.ones((3, 2), ">f4", order="F")
    prims.execute(CONTEXT, plan, [ten.asarray(X).T * 1, fortran], out=base[:, ::2])
    assert_equal(base[:, ::2], X.T + 1)
    out = ten.asarray(X.T)
    copy, export, pending = out.copy(), out.numpy(), out + 0
    prims.execute(CONTEXT, plan, [out[::-1], out], out=out, beta=1)
    prims.execute(CONTEXT, plan, [fortran, fortran], out=fortran)
    assert_equal(out, X.T[::-1] + 2 * X.T)
    assert copy.tolist() == export.tolist() == pending.tolist() == X.T.tolist()
    assert fortran.tolist() == [[2, 2]] * 3


STRATEGIES = {name: prims.Chained(name) for name in ("rows", "chunks", "columns")} | {"one shot": prims.OneShot(7)}


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 5), 1), ((3001, 67), 0), ((67, 3001), 1), ((33, 40, 35), (0, 2))], ids=str
)
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.complex128])
def test_each_strategy_is_its_own_schedule(name, shape, axis, dtype):
    x = (np.arange(np.prod(shape)).reshape(shape) % 5).astype(dtype)
    expected = x.sum(axis, dtype, keepdims=True)
    with ten.options(reduction=STRATEGIES[name], compile="always"):
        result = ten.sum(x, axis, dtype, keepdims=True)
        assert [kernel.schedule for kernel in ten.explain(result).kernels] == [name]
        assert_equal(result, expected)
    if dtype is np.float32:
        assert_equal(run(prims.Reduce("sum", axis, STRATEGIES[name]), [x], expected, beta=1), 2 * expected)


@pytest.mark.parametrize(
    "strategy", [*STRATEGIES.values(), prims.Chained(), prims.OneShot(10**9), prims.Autotune()], ids=str
)
def test_a_strategy_leaves_programs_their_meaning(strategy):
    x = np.random.default_rng(0).random((301, 1001))
    with ten.options(reduction=strategy):
        results = [ten.std(x), ten.special.softmax(x, 1).sum(1), ten.argmax(x, 0)]
    for result, expected in zip(results, [x.std(), np.ones(301), x.argmax(0)], strict=True):
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-12)


def test_one_shot_only_adds_unless_it_may_fall_back():
    assert not prims.supports(CONTEXT, prims.Reduce("max", strategy=prims.OneShot(4)), ten.float32)
    with pytest.raises(prims.MissingAtomicAdd, match="max of float32"):
        prims.plan(CONTEXT, prims.Reduce("max", strategy=prims.OneShot(4)), [(2, 3), (1,)], ten.float32)
    assert run(prims.Reduce("max", strategy=prims.OneShot(4, fallback=True)), [X], np.float32([0])) == 6


def test_autotune_remembers_on_disk_and_survives_damage(tmp_path, monkeypatch):
    def launches(length):
        autotuning._fastest.cache_clear()
        with ten.profile() as profile:
            prims.plan(CONTEXT, prims.Reduce("sum", 0, prims.Autotune()), [(length, 50), (1, 50)], ten.float32)
        return profile.launches

    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path))
    assert launches(1100) > 0 == launches(1900)
    for entry in disk_cache.entries():
        entry.write_bytes(b"\xff" * 40)
    assert launches(1100) > 0 == launches(1100)
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(entry / "not a folder"))
    assert launches(1100) > 0


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"indices": np.array([0, -1])}, IndexError, "index -1 .* axis 1 with size 3, at .*test_prims.py"),
        ({"indices": np.int32([3, 0])}, IndexError, "index 3 "),
        ({"indices": np.uint8([0, 1])}, TypeError, "uint8"),
        ({"indices": None}, TypeError, "indices"),
        ({"inputs": [X]}, ValueError, r"input 0 has shape \(2, 3\), but the plan is for shape \(2, 2\)"),
        ({"inputs": [np.ones((2, 2))]}, TypeError, "float64, but the plan is for float32"),
        ({"inputs": []}, ValueError, "1 inputs, not 0"),
        ({"alpha": 2}, ValueError, "neither alpha nor beta"),
        ({"out": ten.ones((2, 3))}, TypeError, "out has dtype"),
        ({"out": np.broadcast_to(X, (2, 3))}, ValueError, "read-only"),
    ],
)
def test_a_bad_execution_leaves_out_unchanged(changes, kind, words):
    plan, out = prims.plan(CONTEXT, prims.Scatter(1), [(2, 2), (2,), (2, 3)], ten.float32), ten.asarray(X)
    arguments = {"inputs": [np.zeros((2, 2), np.float32)], "indices": np.array([0, 1]), "out": out} | changes
    with pytest.raises(kind, match=words) as caught:
        prims.execute(CONTEXT, plan, **arguments)
    assert isinstance(caught.value, ten.TenfoldError)
    assert_equal(out, X)


@pytest.mark.parametrize(
    ("make", "shapes", "words"),
    [
        (lambda: prims.Reduce("sum", 2), [(2, 3), (2, 1)], "axis 2"),
        (lambda: prims.Reduce("sum", 1), [(2, 3), (2,)], r"gives shape \(2, 1\), not \(2,\)"),
        (lambda: prims.Reduce("top_k", 1, k=4), [(2, 3), (2, 4)], "from 1 to 3"),
        (lambda: prims.Reduce("top_k", 1, k=0), [], "not 0"),
        (lambda: prims.Reduce("argmax", index_dtype="int8"), [(300,), (1,)], "int8 cannot hold"),
        (lambda: prims.Reduce("sum", strategy=prims.OneShot(0)), [], "at least 1"),
        (lambda: prims.Reduce("sum", strategy=prims.Chained("fast")), [], "'fast'"),
        (lambda: prims.Reduce("median"), [], "'median'"),
        (lambda: prims.Map("sum"), [], "'sum'"),
        (lambda: prims.Gather(0), [(2, 3), (2, 3)], "the indices"),
        (lambda: prims.Gather(0), [(2, 3), (2, 4), (2, 4)], "no larger"),
        (lambda: prims.Context(device="cuda"), [], "cuda"),
        (lambda: prims.Context(threads=0), [], "threads"),
    ],
)
def test_a_bad_plan(make, shapes, words):
    with pytest.raises(ten.TenfoldError, match=words):
        prims.plan(CONTEXT, make(), shapes, ten.float32)

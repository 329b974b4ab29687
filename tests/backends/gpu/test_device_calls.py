"""`fuse`, skeletons and `prims` on each device."""

import numpy as np
import pytest

import tenfold as ten
from benchmarks import gpu as benchmark
from tenfold import prims
from tests.backends.gpu.devices_at_hand import whole_numbers

F32 = ten.float32


def relax(grid, steps):
    grid = np.asarray(grid)
    history = np.zeros(steps, F32)
    for step in range(steps):
        grid[1:-1] = grid[:-2] + grid[2:] - grid[1:-1]
        grid[0, 0] += 1
        history[step] = float(grid.max())
    return history, np.tril(grid)[::2]


def test_fuse_follows_the_default_device(gpu):
    ours, theirs = whole_numbers((67, 1031)), whole_numbers((67, 1031))
    with ten.options(device=gpu), ten.profile() as profile:
        results = ten.fuse(relax)(ours, 3)
    assert profile.bytes_transferred > ours.nbytes
    for actual, expected in zip((*results, ours), (*relax(theirs, 3), theirs), strict=True):
        assert type(actual) is np.ndarray and actual.flags.writeable and np.array_equal(actual, expected)


def test_fuse_follows_its_tensors(gpu):
    x, array = ten.asarray(whole_numbers((67, 1031)), device=gpu), whole_numbers((67, 1031))
    results, expected = ten.fuse(relax)(x, 3), relax(array, 3)
    assert results[1].device == x.device == gpu
    assert [each.tolist() for each in (*results, x)] == [each.tolist() for each in (*expected, array)]


def test_a_fused_loop_on_a_tensor_uploads_it_once(gpu):
    @ten.fuse
    def power_steps(matrix):
        vector = np.ones(len(matrix), F32)
        for _ in range(5):
            vector = matrix @ vector
            vector = vector / float(abs(vector).max())
        return vector

    matrix = abs(whole_numbers((301, 301)))
    with ten.options(device=gpu), ten.profile() as profile:
        result = power_steps(ten.asarray(matrix)).numpy()
    assert matrix.nbytes < profile.bytes_transferred < 1.1 * matrix.nbytes
    np.testing.assert_allclose(result, power_steps.__wrapped__(matrix), rtol=1e-4)


def test_a_fused_loop_sees_what_python_writes_to_an_ndarray(gpu):
    def totals(matrix):
        found = []
        for _ in range(3):
            found.append(float((matrix * 2).sum()))
            memoryview(matrix).cast("B")[:4] = np.float32(len(found)).tobytes()
        return found

    with ten.options(device=gpu), ten.profile() as profile:
        assert ten.fuse(totals)(whole_numbers((301, 301))) == totals(whole_numbers((301, 301)))
    assert profile.launches


def test_skeletons(device):
    @ten.skeleton
    def layer(x, weights, rate):
        weights *= rate
        return np.maximum(x @ weights + np.ones(33, F32), 0)

    array, plain = whole_numbers((19, 21)), whole_numbers((21, 33), seed=1)
    x, weights = ten.asarray(array), ten.asarray(plain)
    for call, rate in enumerate((2.0, -1.0, 3.0)):
        with ten.profile() as profile:
            result, _ = ten.materialize(layer(x, weights, rate), weights)
        assert result.device == device and np.array_equal(np.asarray(result), layer.__wrapped__(array, plain, rate))
        assert call < 2 or (profile.plans, profile.compilations) == (0, 0)
    assert np.array_equal(layer(array, plain.copy(), 2.0), layer.__wrapped__(array, plain, 2.0))
    assert layer.explain(x, weights, 1.0).device == device


def test_a_skeleton_has_a_trace_for_each_device(gpu):
    double = ten.skeleton(lambda x: x + ten.ones(3, F32, device=x.device))
    assert [double(ten.ones(3, F32, device=each)).device for each in ("cpu", gpu, "cpu")] == ["cpu", gpu, "cpu"]
    assert double.cache_info().size == 2


def test_a_skeleton_sees_its_arguments_order(gpu):
    x = ten.zeros((3, 2), F32, device=gpu).materialize().T
    ten.skeleton(lambda a: a.T.reshape(-1)[:2].fill(1))(x)
    assert x.tolist() == [[1, 0, 0], [1, 0, 0]]


def test_slots_have_devices(gpu):
    a = ten.slot(3, F32, device=gpu)
    skeleton, out = ten.Skeleton([a], a * 2 + 1), ten.zeros(3, F32, device=gpu)
    assert skeleton.plan.device == skeleton(ten.ones(3, F32, device=gpu), out=out).device == gpu
    assert out.tolist() == skeleton(np.ones(3, F32)).tolist() == [3, 3, 3]
    with pytest.raises(ten.DeviceError, match=f"argument 0 is on cpu, but the skeleton is for {gpu}"):
        skeleton(ten.ones(3, F32))


X = np.array([[1, 2, 3], [4, 5, 6]], F32)
PRIMITIVES = [
    (prims.Reduce("sum"), [X], None, [21]),
    (prims.Reduce("sum", strategy=prims.OneShot(2)), [X], None, [21]),
    (prims.Reduce("max", 1, prims.OneShot(2, fallback=True)), [X], None, [[3], [6]]),
    (prims.Reduce("argmax", 1, index_dtype=ten.int32), [X], None, [[2], [2]]),
    (prims.Reduce("top_k", 1, k=2), [X], None, [[3, 2], [6, 5]]),
    (prims.Scan("sum", 1), [X], None, [[1, 3, 6], [4, 9, 15]]),
    (prims.IndexSelect(1), [X], [2, 0], [[3, 1], [6, 4]]),
    (prims.Gather(1), [X], [[2, 0], [1, 1]], [[3, 1], [5, 5]]),
    (prims.Scatter(1, accumulate=True), [X], [1, 1, 0], [[4, 4], [7, 10]]),
    (prims.IndexPut(), [X], [[0, 0, 0], [3, 3, 2]], [[3, 1], [6, 5]]),
    (prims.Map("multiply"), [X, X], None, [[1, 4, 9], [16, 25, 36]]),
    (prims.Contract("ij,kj->ik"), [X, X], None, [[14, 32], [32, 77]]),
]


@pytest.mark.parametrize(("desc", "inputs", "indices", "expected"), PRIMITIVES, ids=[str(x[0]) for x in PRIMITIVES])
def test_prims_neither_plan_nor_compile(device, desc, inputs, indices, expected):
    ctx, shapes = prims.Context(device=device), [np.shape(x) for x in (*inputs, indices, expected) if x is not None]
    plan = prims.plan(ctx, desc, shapes, F32)
    out, inputs = ten.ones(shapes[-1], plan.out_dtype).materialize(), list(map(ten.asarray, inputs))
    indices = None if indices is None else ten.asarray(indices)
    with ten.profile() as profile:
        prims.execute(ctx, plan, inputs, indices=indices, out=out)
    assert (profile.plans, profile.compilations, out.device, out.tolist()) == (0, 0, device, expected)


def test_prims_write_only_what_they_own(device):
    ctx, size = prims.Context(device=device), 70_001
    plan, x = prims.plan(ctx, prims.Map("negative"), [size, size], F32), ten.ones(size, F32).materialize()
    out = ten.ones(size, F32).materialize()
    with ten.profile() as profile:
        prims.execute(ctx, plan, [x], out=out, alpha=2, beta=5)
    assert profile.bytes_allocated < size
    earlier, wide = out.copy(), ten.zeros((size, 2), F32)
    prims.execute(ctx, plan, [out], out=out, beta=2 + 1)
    prims.execute(ctx, plan, [x[::-1]], out=wide[:, 1])
    assert [float(each.sum()) / size for each in (x, earlier, out, wide[:, 0], wide[:, 1])] == [1, 3, 6, 0, -1]


def test_prims_refuse_bad_operands(gpu):
    ctx = prims.Context(device=gpu)
    plan = prims.plan(ctx, prims.IndexSelect(0), [(2, 3), 1, (1, 3)], F32)
    x, out = ten.asarray(X, device=gpu), ten.zeros((1, 3), F32, device=gpu)
    for bad in (-1, 2):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            prims.execute(ctx, plan, [x], indices=ten.asarray([bad], device=gpu), out=out)
    with pytest.raises(ten.DeviceError, match=f"indices is on cpu, but the plan is for {gpu}"):
        prims.execute(ctx, plan, [x], indices=np.zeros(1, int), out=out)
    assert out.tolist() == [[0, 0, 0]]


def test_missing_atomic_add(gpu):
    ctx, strict = prims.Context(device=gpu), prims.Reduce("sum", strategy=prims.OneShot(4))
    assert prims.supports(ctx, strict, F32) and not prims.supports(ctx, strict, ten.int16)
    with pytest.raises(prims.MissingAtomicAdd, match=f"on {gpu} cannot find the sum of int16.*fallback=True"):
        prims.plan(ctx, strict, [1000, 1], ten.int16)
    plan = prims.plan(ctx, prims.Reduce("sum", strategy=prims.OneShot(4, fallback=True)), [1000, 1], ten.int16)
    prims.execute(ctx, plan, [ten.ones(1000, ten.int16, device=gpu)], out=(out := ten.zeros(1, ten.int16, device=gpu)))
    assert (plan.explain().device, out.tolist()) == (gpu, [1000])


def test_the_benchmark_checks_its_results(gpu, capsys):
    assert benchmark.main(["--device", gpu, "--megabytes", "1", "--batch", "1", "--no-tests"]) == 0
    assert "| row softmax |" in capsys.readouterr().out

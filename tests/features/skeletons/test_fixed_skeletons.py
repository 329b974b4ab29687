import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenfold as ten
from tests.support.every_dtype import ALL


def affine(shape=(2, 3), dtype=ten.float32):
    a = ten.slot(shape, dtype)
    return ten.Skeleton([a], a * 2 + 1)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (301, 1003)])
def test_runs_give_fresh_arrays(shape, backend):
    skeleton, x = affine(shape), np.random.default_rng(0).random(shape, np.float32)
    results = [skeleton(np.asarray(x + step, np.float32)) for step in range(3)]
    for step, result in enumerate(results):
        assert type(result) is type(x * 2) and result.dtype == np.float32
        assert_array_equal(result, (x + step) * 2 + 1)
    assert not shape or results[0].flags.writeable


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_dtype(dtype):
    a, b = ten.slot(5, dtype), ten.slot((), dtype)
    skeleton, x = ten.Skeleton([a, b], a * b), np.arange(5).astype(dtype)
    for _ in range(3):
        assert_array_equal(skeleton(x, x[3]), x * x[3], strict=True)


def test_a_run_neither_plans_nor_allocates():
    a = ten.slot((500, 300))
    centred = a - a.mean(axis=0)
    skeleton = ten.Skeleton([a], ten.sort(centred / ten.abs(centred).max(), axis=1).T @ a)
    x, out = np.random.default_rng(0).random(a.shape), np.empty((300, 300))
    skeleton.run(x)
    with ten.profile() as counts:
        assert skeleton.run(x, out=out) is out
    assert (counts.plans, counts.compilations, counts.numpy_steps) == (0, 0, 1)
    assert counts.launches == len(skeleton.plan.kernels) and counts.bytes_allocated == x.nbytes + out.nbytes
    plain = x - x.mean(axis=0)
    assert_allclose(out, np.sort(plain / abs(plain).max(), axis=1).T @ x, atol=1e-9)


def test_one_native_call_and_no_memory(monkeypatch):
    from tenfold._backends.cpu import pool

    a = ten.slot((400, 300))
    skeleton = ten.Skeleton([a], ten.cumsum(ten.exp(a - a.mean(axis=0)), axis=1).T / a.sum())
    x, out, calls, prepare = np.ones(a.shape), np.empty((300, 400)), [], pool.prepared_call
    monkeypatch.setattr(pool, "prepared_call", lambda *arguments: lambda: calls.append(prepare(*arguments)()))
    skeleton.run(x, out=out)
    assert len(calls) == 1 < len(skeleton.plan.kernels)
    with ten.profile():  # a profiled run takes another path, with scratch memory of its own
        skeleton.run(x, out=out)
    with ten.profile() as counts:
        skeleton.run(x, out=out)
    assert counts.bytes_allocated == 0


def test_outputs_that_are_equal_constant_or_inputs_stay_separate(backend):
    a, unused = ten.slot(4), ten.slot(2)
    skeleton = ten.Skeleton([a, unused], (a + 1, a + 1, a, a[::-1], ten.arange(3), ten.asarray([7]), a.sum()))
    x = np.arange(4.0)
    for _ in range(3):
        *arrays, total = skeleton(x, np.ones(2))
        assert [each.tolist() for each in arrays] == [[1, 2, 3, 4]] * 2 + [[0, 1, 2, 3], [3, 2, 1, 0], [0, 1, 2], [7]]
        for each in arrays:
            each += 100
        assert total == 6 and arrays[0][0] == 101 and x[0] == 0


def test_out_may_be_an_input_a_view_or_a_tensor(backend):
    a = ten.slot((3, 3))
    skeleton, x = ten.Skeleton([a], a + a.T), np.arange(9.0).reshape(3, 3)
    expected, wide, tensor = x + x.T, np.zeros((3, 6)), ten.zeros((3, 3))
    for out in (wide[:, ::2], tensor, x):
        assert skeleton.run(x, out=out) is out
        assert_array_equal(out, expected)


@pytest.mark.parametrize("spoil", [np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x[::-1].copy()[::-1]])
def test_any_layout(spoil):
    skeleton, x = affine(), np.arange(6, dtype=np.float32).reshape(2, 3)
    skeleton(x)
    with ten.profile() as counts:
        assert_array_equal(skeleton(spoil(x)), x * 2 + 1)
    assert counts.plans == 0


def test_composed_skeletons_fuse():
    inner, b = affine((100, 100), ten.float64), ten.slot((100, 100))
    outer = ten.Skeleton([b], inner(inner(b - 1)).sum())
    assert len(outer.plan.kernels) == 1 and outer(np.ones((100, 100))) == 30000
    pending = inner(ten.ones((100, 100)) * 3) + 1
    assert not pending.is_materialized and len(ten.explain(pending).kernels) == 1 and pending[0, 0] == 8
    assert isinstance(inner(ten.asarray(np.ones((100, 100)))), ten.Tensor)


def test_constants_are_captured():
    a, weights, offset = ten.slot((2, 200)), np.ones((200, 200)), ten.arange(200.0) + 1
    skeleton = ten.Skeleton([a], a @ weights + ten.sort(offset))
    weights[:] = 0
    offset.materialize()[0] = 50
    assert skeleton(np.ones((2, 200)))[0, 0] == 201


def test_a_bad_index_leaves_out_and_the_skeleton_usable():
    table, places = ten.slot(3), ten.slot(2, ten.int64)
    skeleton, out = ten.Skeleton([table, places], table[places]), np.zeros(2)
    with pytest.raises(IndexError, match="index 3"):
        skeleton.run(np.ones(3), np.array([0, 3]), out=out)
    assert not out.any() and skeleton(np.arange(3.0), np.array([-1, 0])).tolist() == [2, 0]


def test_many_threads():
    a = ten.slot(50_001)
    skeleton, wrong = ten.Skeleton([a], a - a.mean() + a[::-1]), []

    def work(number):
        x = np.full(a.shape, float(number))
        wrong.extend([number for _ in range(100) if not (skeleton(x) == number).all()])

    threads = [threading.Thread(target=work, args=(number,)) for number in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert wrong == []


GOOD = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("arguments", "out", "kind", "message"),
    [
        ((), None, ValueError, "takes 1 arguments, but was given 0"),
        ((GOOD.T,), None, ValueError, r"argument 0 has shape \(3, 2\), but .* \(2, 3\)"),
        ((GOOD.astype(float),), None, TypeError, "argument 0 has dtype float64, but .* float32"),
        (([1],), None, TypeError, "argument 0 .* not a list"),
        ((np.ma.array(GOOD),), None, TypeError, "masked"),
        ((GOOD,), GOOD.T, ValueError, r"out has shape \(3, 2\)"),
        ((GOOD,), np.broadcast_to(GOOD, (2, 3)), ValueError, "out is read-only"),
        ((GOOD,), (GOOD, GOOD), ValueError, "1 outputs, but out has 2"),
    ],
)
def test_bad_arguments(arguments, out, kind, message):
    skeleton = affine()
    skeleton(GOOD)
    with pytest.raises(kind, match=message) as caught:
        skeleton.run(*arguments, out=out)
    assert isinstance(caught.value, ten.TenfoldError)


@pytest.mark.parametrize("read", [np.asarray, print, ten.Tensor.materialize, lambda x: bool((x * 2).sum())])
@pytest.mark.parametrize("length", [3, 1_000_000])
def test_a_slot_cannot_be_read(read, length, backend):
    with pytest.raises(ten.TraceError, match=r"test_fixed_skeletons.py:\d+ .*fuse"):
        read(ten.slot(length))


def test_inputs_must_be_the_slots():
    a, b = ten.slot(2), ten.slot(2)
    with pytest.raises(ten.TraceError, match="not an input"):
        ten.Skeleton([a], a + b)
    with pytest.raises(ValueError, match="input 1"):
        ten.Skeleton([a, b * 2], a)
    with pytest.raises(ValueError, match="twice"):
        ten.Skeleton([a, a], a)


def test_a_long_trace_does_not_disturb_other_tensors():
    a = x = ten.slot(3)
    y = ten.zeros(3)
    for _ in range(3000):
        x, y = x + 1, y + 1
    assert len(ten.explain(y).kernels) < 20
    assert ten.Skeleton([a], x)(np.zeros(3)).tolist() == y.tolist() == [3000] * 3

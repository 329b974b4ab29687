"""Deep, shared and wide graphs, and loops: work and memory grow no faster than the job."""

import shutil
import sys
import tracemalloc
import types

import numpy as np
import pytest

import tenfold as ten
from tenfold._base import buffers
from tenfold._graph import build, elementwise
from tenfold._graph.operations import OPERATIONS
from tenfold._graph.walk import pending_nodes
from tenfold._planner.program import describe
from tenfold._planner.template import make_template
from tenfold._runtime import liveness


def test_a_long_chain(backend):
    x = ten.zeros(1, ten.int64)
    with ten.profile() as profile:
        for _ in range(20_000):
            x = x + 1
        assert x.tolist() == [20_000]
    assert profile.plans <= 4


def test_a_deep_ladder(backend):
    y = ten.ones(1, ten.int64)
    for _ in range(60):
        y = y + y
    assert y.tolist() == [2**60]


def test_hundreds_of_inputs(backend):
    arrays = [np.full(101, index) for index in range(400)]
    level = [ten.asarray(array) for array in arrays]
    while len(level) > 1:
        level = [sum(level[start : start + 4]) for start in range(0, len(level), 4)]
    np.testing.assert_array_equal(level[0].numpy(), sum(arrays))


def chain(node, step):
    return elementwise.apply(OPERATIONS["add"], (node, 1.0))


def ladder(node, step):
    return elementwise.apply(OPERATIONS["add"], (node, elementwise.apply(OPERATIONS["sin"], (node,))))


def calls_to_plan(grow, length):
    node = build.capture(np.zeros(100))
    for step in range(length):
        node = grow(node, step)
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        make_template(describe(pending_nodes([node]), [node], (), ())[0], False)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("grow", [chain, ladder])
def test_planning_is_linear_and_does_not_recurse(grow):
    assert calls_to_plan(grow, 5000) < 11 * calls_to_plan(grow, 500)


def test_a_graph_of_100_000_nodes_is_freed_unread():
    node = first = build.capture(np.zeros(1))
    for step in range(100_000):
        node = chain(node, step)
    before = sys.getrefcount(first)
    del node
    assert sys.getrefcount(first) == before - 1


def test_a_loop_that_reads_a_scalar_does_not_repeat_its_history(compiled):
    x = ten.asarray(np.ones(1001))
    for _ in range(50):
        x = x * 0.5 + 1
        total = x.sum()
        assert sum(len(kernel.operations) for kernel in ten.explain(total).kernels) <= 5
        assert 1001 < float(total) <= 2002


def test_a_cached_tensor_is_computed_once(backend):
    b = (ten.ones((3, 3)) + 2).cache()
    assert not b.is_materialized
    assert (b * 10).tolist() == [[30] * 3] * 3
    assert b.is_materialized
    assert [kernel.operations for kernel in ten.explain(b * 10).kernels] == [("multiply",)]


LENGTH, STEPS = 250_001, 150


def advance(u):
    return 0.5 * (np.roll(u, 1) + np.roll(u, -1))


def never_reads(u):
    for step in range(STEPS):
        u = u + np.full(LENGTH, float(step))
    return [u[0]]


def keeps_side_results(u):
    results = []
    for _ in range(STEPS):
        u = advance(u)
        results += [(u * u).sum(), u[0]]
    return [float(u[1]), *results]


def keeps_side_results_and_reads(u):
    results = []
    for _ in range(STEPS):
        u = advance(u)
        results += [u @ u, float(u.max())]
    return results


def updates_in_place(u):
    results = []
    for _ in range(STEPS):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        results.append(u.sum())
    return results


def keeps_elements(u):
    results = []
    for _ in range(STEPS):
        u = u * 0.9 + 0.1
        results.append(u[0])
    return np.stack(results)


def writes_elements(u):
    results = []
    for step in range(STEPS):
        results.append(u[step : step + 5].sum())
        u[step] = 0
        results.append(float(u[step + 1]))
    return results


def test_a_small_unread_result_does_not_make_a_write_copy():
    u = ten.asarray(np.ones(LENGTH))
    with ten.profile() as profile:
        assert sum(map(float, writes_elements(u))) == 6 * STEPS
    assert profile.bytes_allocated < u.nbytes


@pytest.mark.parametrize(
    "loop",
    [keeps_elements, writes_elements, never_reads, keeps_side_results, keeps_side_results_and_reads, updates_in_place],
)
def test_a_loop_keeps_no_old_arrays(loop):
    u = np.random.default_rng(0).random(LENGTH)
    expected = loop(u.copy())
    buffers._idle.clear()
    tracemalloc.start()
    try:
        actual = [float(result) for result in loop(ten.asarray(u))]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    assert peak < 16 * 1.5 * u.nbytes  # a pooled block is half as large again as its array


def adds(term):
    def loop(u):
        total = 0
        for step in range(40):
            total = total + term(u * step)
        return total

    return loop


def adds_in_place(u):
    total = (u * 0)[:]
    for step in range(40):
        total += np.sort(u * step)
    return total


def collects_bands(u):
    return np.stack([abs(np.fft.rfft(u * step))[:3] * 2 for step in range(40)])


def scaled(y):
    y[3:9] *= 2
    return y


@pytest.mark.parametrize(
    "loop",
    [
        pytest.param(adds(lambda y: abs(np.fft.rfft(y))), id="fft"),
        pytest.param(adds(np.sort), id="sort"),
        pytest.param(adds(lambda y: y.cumsum(1)), id="scan"),
        pytest.param(adds(lambda y: y @ np.eye(27)), id="product"),
        pytest.param(adds(lambda y: np.diff(np.sqrt(y))), id="stencil"),
        pytest.param(adds(scaled), id="write"),
        adds_in_place,
        collects_bands,
    ],
)
def test_a_loop_keeps_no_array_from_every_step(loop):
    u = np.random.default_rng(0).random((13_001, 27))
    expected = loop(u)
    liveness._waits.clear()  # these loops share their lines
    buffers._idle.clear()
    tracemalloc.start()
    try:
        with ten.profile() as profile:
            actual = np.asarray(loop(ten.asarray(u)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-10)
    assert peak < 14 * 1.5 * u.nbytes and profile.plans <= 6


def test_a_loop_that_fuses_whole_is_not_cut_for_memory():
    u = ten.asarray(np.ones(1_000_001))
    with ten.profile() as profile:
        adds(np.sqrt)(u)
    assert profile.launches == 0


def test_a_named_broadcast_is_not_stored_by_a_loop():
    points, centres = ten.asarray(np.ones((2001, 20))), ten.asarray(np.zeros((30, 20)))
    with ten.profile() as profile:
        for _ in range(300):
            differences = points[:, None] - centres
            centres = centres + 0.5 * differences.mean(axis=0)
        assert centres.max().item() == pytest.approx(1)
    assert profile.bytes_allocated < differences.nbytes


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("edge", [100_000, 1_000_000])
def test_running_out_of_memory(is_constant, edge, backend, monkeypatch):
    monkeypatch.setattr(buffers.machine, "available_memory", lambda: 10**10)
    huge = ten.ones((edge, edge)) if is_constant else ten.ones((edge, edge)) * 2 + ten.arange(edge)
    with pytest.raises(ten.OutOfMemory, match=f"wants {huge.nbytes:,} bytes and 10,000,000,000 are") as caught:
        huge.numpy()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**10))
    with ten.options(memory_limit="5GB"):
        if is_constant:  # it needs no storage
            assert huge.materialize()[-1, -1] == 1
        else:
            with pytest.raises(ten.OutOfMemory, match="9,000,000,000 that can be spilled"):
                huge.materialize()
    assert isinstance(caught.value, MemoryError)
    assert (ten.arange(4.0) * 2 + 1).tolist() == [1, 3, 5, 7]

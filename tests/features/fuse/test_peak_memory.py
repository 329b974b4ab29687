"""A fused function needs at most a tenth more memory than the plain one, and keeps nothing after it returns."""

import gc
import tracemalloc
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenfold as ten
from tenfold._features.fuse import choosing
from tenfold._tracing import postponed
from tests.support.fuse_oracle import check, module_of, numbers, table

SIZE = 1 << 18

PROGRAMS = table("""
    total = 0
    | for k in range(6): total = total + np.abs(np.fft.fft(x * k))
    | return total
    for _ in range(12): state.total += x * 2
    for _ in range(12): state.total = state.total + np.sort(x * 2)
    for _ in range(12): x = np.roll(x, 1) * 0.5 + x
    | return x
    for k in range(12): state.log.append((x * k).sum())
    x *= 2; x += 1
    x[1:] += 1; x[::2] *= 2
    x[1:] += 1; x[:-1] *= x[1:]
    state.columns *= 2; state.columns[1:] += 1
    state.columns[:, :100] += 1
    state.fortran += 1
    with np.errstate(divide="raise"): x *= 2; x += 1
    x[np.arange(9)] += 1; x[5] = 2
    a = x + 1; b = np.sort(a); del a; c = b * 2; del b; return np.sort(c) + 1
    a = x + 1; print(end=""); a = a * 2; print(end=""); a += 1; return a
    return np.sort(x) * 2 + 1
    state.a = state.a + 1; state.b = state.b + 1; state.c = state.c + 1; state.d = state.d + 1
""")


def peak(function):
    """In bytes, of a warm call."""
    tracemalloc.start()
    try:
        x, columns = np.ones(SIZE), np.ones((512, 1024))[:, :512]
        state = types.SimpleNamespace(total=0, log=[], columns=columns, fortran=np.ones((512, 512), order="F"))
        vars(state).update({name: np.ones(SIZE) for name in "abcd"})
        before = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        function(x, state)
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("text", PROGRAMS)
def test_the_peak_is_near_numpys(text, large, monkeypatch):
    monkeypatch.setattr(choosing, "_SPARE_BYTES", 0)  # as if the arrays were far larger
    body = module_of("def body(x, state):\n    " + text.replace("\n", "\n    ") + "\n").body
    peak(fused := ten.fuse(body)), peak(fused)  # the second call may load the compiler
    assert peak(fused) <= 1.1 * peak(body) + 2 * SIZE  # a quarter of an array, for small buffers


def test_small_writes_copy_nothing_of_a_memory_map(large, tmp_path):
    @ten.fuse
    def touch(x):
        for start in range(0, 10_000, 1000):
            x[start : start + 10] += 1
        x[-20_000:] += 1

    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", float, (5_000_000,))
    with ten.profile() as counts:
        touch(mapped)
    assert mapped[[9, 10, -1]].tolist() == [1, 0, 1] and counts.bytes_allocated < mapped.nbytes // 10


@pytest.mark.parametrize("step", [1, 2])
def test_nothing_is_left_for_the_collector(step, shape):
    @ten.fuse
    def work(rows, state):
        rows[0] += 1
        state.u = rows[0] * weights
        return np.sort(rows[0] * 2) + 1

    gc.disable()
    try:
        for _ in range(3):
            array, weights, state = numbers(2 * shape[0], shape[1]), numbers(shape[1]), types.SimpleNamespace()
            references = list(map(weakref.ref, [array, weights, work([array[::step]], state), state.u]))
            array = weights = state = None
            assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


def test_earlier_writes_stand_when_a_result_does_not_fit():
    @ten.fuse
    def greedy(a, b):
        a += 1
        b[:] = np.sort((b[:, None] * b).ravel())[: len(b)]

    a = np.zeros(200_001)
    with pytest.raises(MemoryError):
        greedy(a, np.ones(2_000_000))
    assert (a == 1).all()


AFTERWARDS = table("""
    return d.min(axis=1)
    print(end=""); return d.min(axis=1)
    with lock: t = d.min(axis=1)
    | return t
    t = d.min(axis=1); print(end=""); return t + d.max(axis=0) * 0
    x[:] = 0; print(end=""); return d.min(axis=1)
""")


@pytest.mark.parametrize("text", AFTERWARDS)
def test_a_huge_intermediate_is_never_stored(text):
    lines = ["def body(x, y, lock):", "d = abs(x[:, None] - y)", *text.splitlines()]
    body, x = module_of("\n    ".join(lines) + "\n").body, np.arange(8001.0)
    with ten.profile() as counts:
        assert_allclose(ten.fuse(body)(x, x + 0.25, memoryview(b"")), 0.25)
    assert counts.launches and counts.bytes_allocated < 100 * x.nbytes, counts


POSTPONED = table("""
    return d
    e = d; print(end=""); e += 1; return d, e
    print(end=""); e = d; d += 1; print(end=""); return e
    print(end=""); e = d[1:]; print(end=""); e += 1; return d
    print(end=""); kept.append(d); d *= 2; return d.sum()
    print(end=""); d[0] = 1; print(end=""); return d.sum(0), type(d), d.flags.owndata
    x += 1; print(end=""); y[:] = 0; return d.sum(0)
    e = 1 / d; print("between"); return e.max(0), e.min(0) > 0
    e = 1 / d; print(end=""); return x * 2
    with np.errstate(divide="ignore"): e = 1 / d
    | print(end=""); return e.max(0)
    for n in range(5): print(end=""); kept.append((d * n).sum())
    for row in d: kept.append(row[0])
    for n in range(40): kept.append(d[n, n])
    print(end=""); return [d.sum() for _ in range(2)], (lambda: type(d))()
    try: print(end=""); raise KeyError
    | except KeyError: return d + 1
    if d.max() > 0: return isinstance(d, np.ndarray), d.shape, len(d)
    while d.max() > 5: d = d // 2
    | return d
""")


@pytest.mark.parametrize("text", POSTPONED)
def test_an_intermediate_that_is_put_off_is_still_an_ordinary_array(text, tiny, monkeypatch):
    monkeypatch.setattr(postponed, "HUGE_BYTES", 10_000)
    lines = ["def body(x, y, kept):", "d = abs(x[:, None] - y)", *text.splitlines()]
    check(module_of("\n    ".join(lines) + "\n").body, lambda: [numbers(67), numbers(69), []])

"""Writes through sliding windows, which show an element more than once."""

import numpy as np
import pytest

import tenfold as ten
from tests.support.numpy_oracle import assert_agrees, assert_same, lines

windows = np.lib.stride_tricks.sliding_window_view


@lines("""
    w = W(v, 3); w[1] = f; w[:, 0] *= 2; w[0, 2] = 7; v[5] = 1; w
    w = W(v, 3); w[1:] = 0; w
    w = W(v[::-1], 2); w += 1; w[1:] *= 2; np.negative(w, out=w); w
    w = W(m, (2, 2)); w[0, 1] = 5; w[1, :, 0] = w[0, :, 0]; w.T[0] = 1; w
    w = W(m.T[1:], 2, 0); w[...] = w * w; w
    w = W(n, 2, 1); w += 1; w
    w = W(v, 3); w[w > 3.5] = 0; w[np.eye(4, 3, dtype=bool)] = f; w
    w = W(v, 3); w[[0, 1]] = q[:2]; w[[2, 1], [0, 1]] += 1; w
    w = W(v, 3); np.add.at(w, np.arange(4), 1); np.put_along_axis(w, np.array([[2], [1], [0], [0]]), m[:1].T, 1); w
    w = W(z, 2); w.real[...] = 1; w.imag[0] = 2; w.real[[0, 1], [1, 0]] = 5; w
    w = W(W(v, 4), 2, 1); w[0] = 1; w += 1; w
    w = W(v, 3); w[:0] = 1; W(v, 6)[0, 1] = 2; W(v, 1)[3] = 4; W(v, 0)[...] = 5; np.shares_memory(w, v)
""")
def test_writes_reach_the_base(line, backend):
    assert_agrees(f"W = lambda *given: np.lib.stride_tricks.sliding_window_view(*given, writeable=True); {line}")


def test_large_odd_windows(compiled):
    def edit(x):
        view = windows(x, 3, axis=1, writeable=True)
        view *= 2
        view[5:, 7] = 1
        view[view > 1.9] = 0
        return x

    array = np.random.default_rng(0).random((131, 257))
    assert_same(edit(ten.asarray(array)), edit(array))


@pytest.mark.parametrize("decorate", [ten.fuse, ten.skeleton])
def test_no_write_is_lost_in_a_trace(decorate, traced):
    @decorate
    def edit(x):
        windows(x, 3, writeable=True)[1:3] += 1

    array = np.zeros(6)
    if decorate is ten.skeleton:
        with pytest.raises(ten.TraceError, match="overlap"):
            edit(array)
    else:
        edit(array)
        assert array.tolist() == [0, 1, 1, 1, 1, 0]


def test_a_write_whose_order_would_matter_is_refused():
    x = ten.zeros(4)
    with pytest.raises(ten.ArgumentError, match="more than once"):
        windows(x, 2, writeable=True)[...] = [1, 2]
    for view in (windows(x, 2), windows(ten.broadcast_to(x, 4), 2, writeable=True)):
        with pytest.raises(ten.ArgumentError, match="read-only"):
            view[0] = 1
    assert not x.any()

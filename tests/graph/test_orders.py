import copy
import pickle

import numpy as np
import pytest

import tenfold as ten

# `x` and `y` have the same order, and `xp` is NumPy or tenfold.
EXPRESSIONS = """
    x + y; 1 / x; x**3; x > y; x + np.asarray(y); x * x.copy(); x + x[0]; x[::2] * 2; x[::-1] + 1; x.T + 1
    np.exp(x); np.spacing(x); xp.where(x > 2, x, 0); x.clip(1, 2); (x + 1j).real * 2; np.add(x, y, dtype="f")
    x.copy(); x.copy("K"); x.copy("F"); x.copy("A"); copy.copy(x); pickle.loads(pickle.dumps(x)); np.array(x)
    x.astype("f"); x.astype(float); x.astype("f", "C"); x.astype("f", "F"); x.astype(float, "C", copy=False)
    xp.array(x); xp.asarray(x, order="C"); xp.asarray(x, order="F"); xp.asarray(x, "f"); xp.copy(x)
    xp.zeros(x.shape, order="F"); xp.zeros_like(x); xp.ones_like(x, order="A"); xp.eye(3, order="F")
    x.sum(0); x.var(1); x.mean(1, keepdims=True); x.argmax(0); x.cumsum(0); np.diff(x); np.modf(x)[0]
    np.concatenate([x, y]); np.stack([x, y]); np.stack([x, y], axis=1); np.roll(x, 1, 0); np.sort(x); np.argsort(x)
    np.pad(x, 1); np.nan_to_num(x); np.partition(x, 1); np.concatenate([x] * 9)
    np.fft.fft(x); np.broadcast_to(x[0], x.shape) + x; np.broadcast_to(x[0], x.shape).astype("f"); x @ x.mT
"""
ORDERS = [(0, 1), (1, 0), (2, 1, 0), (1, 2, 0)]


def in_order(shape, order, seed=0):
    stored = np.random.default_rng(seed).uniform(1, 5, [shape[axis] for axis in order])
    return stored.transpose(np.argsort(order))


def order_of(x):
    return sorted([axis for axis, extent in enumerate(x.shape) if extent > 1], key=lambda axis: -abs(x.strides[axis]))


@pytest.mark.parametrize("order", ORDERS, ids=str)
def test_results_have_numpys_order(order, backend):
    arrays = [in_order((3, 4, 5)[: len(order)], order, seed) for seed in (0, 1)]
    for text in [each.strip() for line in EXPRESSIONS.strip().splitlines() for each in line.split(";")]:
        wanted, got = (
            eval(text, {"np": np, "xp": xp, "copy": copy, "pickle": pickle, "x": x, "y": y})
            for xp in (np, ten)
            for x, y in [map(xp.asarray, arrays)]
        )
        assert order_of(got) == order_of(np.asarray(got)) == order_of(wanted), text
        np.testing.assert_allclose(got.ravel("K"), wanted.ravel("K"), 1e-6, 1e-12, err_msg=text)


@pytest.mark.parametrize("shape", [(2, 3), (301, 499)])
def test_the_order_decides_which_reshapes_are_views(shape, backend):
    def program(xp):
        y = xp.asarray(in_order(shape, (1, 0))) * 2
        y.ravel()[:] = 0
        y.reshape(-1, order="F")[1] = -1
        y.ravel("K")[2] = -2
        y[1:, 1:] += y[:-1, :-1] * 3
        y *= 5
        return y

    np.testing.assert_array_equal(program(ten), program(np))


def test_transposed_operands_are_never_transposed_in_memory(compiled):
    array = in_order((301, 499), (1, 0))
    x = ten.asarray(array)
    result = np.sqrt(x * 2 + x) - 1
    with ten.profile() as profile:
        exported = result.numpy()
    assert (profile.launches, profile.bytes_allocated) == (1, array.nbytes) and exported.flags.f_contiguous
    assert ten.explain(x * 2 + x).kernels[0].operations == ten.explain(x.T * 2 + x.T).kernels[0].operations


@pytest.mark.parametrize("shape", [(3, 2), (3, 3), (1, 2)])
def test_resize_keeps_the_order_of_memory(shape):
    array = np.array(in_order((2, 3), (1, 0)))
    x = ten.asarray(array)
    x.resize(shape), array.resize(shape, refcheck=False)
    assert x.tolist() == array.tolist()


def test_scatters_work_in_place_in_any_order(backend):
    wanted = in_order((31, 53, 101), (1, 2, 0))
    x = ten.asarray(wanted)
    with ten.profile() as profile:
        for step in range(5):
            for target in (x, wanted):
                target[[step, 7], :, [1, 2]] = step
                np.add.at(target, ([0, 0], [step, 9]), 1)
            assert x[0, step, 0] == wanted[0, step, 0]
    np.testing.assert_array_equal(x, wanted)
    assert profile.bytes_allocated < wanted.nbytes


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2), (2, 1, 0), (1, 2, 0), (2, 0, 1)], ids=str)
def test_ravel_in_memory_order_with_a_broadcast_axis(order, backend):
    array = in_order((2, 3, 4), order)
    got, wanted = (np.broadcast_to(x[:, None], (2, 5, 3, 4)).ravel("K") for x in (ten.asarray(array), array))
    np.testing.assert_array_equal(got, wanted)

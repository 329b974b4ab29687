"""`dtype=`, `out=`, `initial=` and repeated axes, in every function that takes them."""

import itertools

import numpy as np
import pytest
from numpy_oracle import assert_agrees, assert_same, lines

import tenfold as ten


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"])
def test_transforms_with_a_repeated_axis(name):
    for axes, lengths in itertools.product([(0, 0), (2, -1), (1, 2, 1), (2, 1, 1)], [None, (5, 2, 6), (-1, 3, -1)]):
        assert_agrees(f"np.fft.{name}(c, {lengths and lengths[: len(axes)]}, {axes}) + 1", rounding=4)


@lines("""
    np.fft.fftshift(m, (0, 0)), xp.fft.ifftshift(c, (1, 2, -2))
    np.sum(-abs(v * 0), initial=None), np.prod(m, 0, initial=None), np.sum(m, where=[1, 0, 0, 1]), m.max(initial=s)
    np.max(u, initial=np.float32(201.5)), np.sum(c, initial=np.int8(-3)), np.repeat(f, 2.0)
    np.choose(i % 2, [f, f * 2], out=f), np.choose([0, 1, 2], q, q[0]), (b * 1).choose(q[0], q[1], out=np.zeros(3))
    xp.choose(i, q, out=q[1], mode="wrap"), np.choose(i[0], f, out=s)
""")
def test_rare_arguments(line, backend):
    assert_agrees(line)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("length", [1, 3, 70_001])
def test_sums_of_negative_zeros(dtype, length, backend):
    def sums(xp, x):
        start, mask = -x[1, 0] * 0, np.arange(length) > 0
        found = [xp.sum(x, 1, initial=initial) for initial in (-0.0, 0.0, start, -start)]
        return [*found, x.sum(1, keepdims=True, initial=-0.0, where=mask), np.add.reduce(x[0], initial=start)]

    array = -np.zeros((4, length), dtype)
    array[1, 0], array[2, -1], array[3, 0] = 0, 0, -2
    assert_same(sums(ten, ten.asarray(array)), sums(np, array))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: np.sum(x[:0], initial=None), ValueError),
        (lambda x: np.sum(x, initial=np.float64(1e40)), OverflowError),
        (lambda x: np.min(x, initial=np.float64("nan")), ValueError),
        (lambda x: np.std(x, 0, dtype=int), TypeError),
    ],
)
def test_what_numpy_refuses(call, error):
    for xp in (np, ten):
        with pytest.raises(error):
            call(xp.ones((2, 2), int))

"""`dtype=`, `out=`, `initial=` and repeated axes, in every function that takes them."""

import itertools

import numpy as np
import pytest

import tenfold as ten
from tests.support.numpy_oracle import assert_agrees, assert_same, lines, run


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"])
def test_transforms_with_a_repeated_axis(name):
    for axes, lengths in itertools.product([(0, 0), (2, -1), (1, 2, 1), (2, 1, 1)], [None, (5, 2, 6), (-1, 3, -1)]):
        assert_agrees(f"np.fft.{name}(c, {lengths and lengths[: len(axes)]}, {axes}) + 1", rounding=4)


@lines("""
    np.fft.fftshift(m, (0, 0)), xp.fft.ifftshift(c, (1, 2, -2))
    np.sum(-abs(v * 0), initial=None), np.prod(m, 0, initial=None), np.sum(m, where=[1, 0, 0, 1]), m.max(initial=s)
    np.max(u, initial=np.float32(201.5)), np.sum(c, initial=np.int8(-3)), np.repeat(f, 2.0)
    np.choose(i % 2, [f, f * 2], out=f), np.choose([0, 1, 2], q, q[0]), (b * 1).choose(q[0], q[1], out=np.zeros(3))
    np.piecewise(s, s > 0, [np.negative, 1]), np.piecewise(v[0], v[0] < 0, [1, 2]), np.piecewise(s, [s > 0], [3])
    np.place(f, b, v[0]), np.putmask(f, ~b, i[0]), np.repeat(f, v[0]), np.add(f, f, casting="equiv")
    np.logical_or.reduce(m > 9, initial=True), np.logical_and.reduce(b, initial=False)
    np.add.reduce(-abs(v * 0), initial=None), np.maximum.reduce(v, initial=None)
    xp.choose(i, q, out=q[1], mode="wrap"), np.choose(i[0], f, out=s)
""")
def test_rare_arguments(line, backend):
    assert_agrees(line)


@lines("""
    np.concatenate([f, i], dtype=">f8"), np.stack([f, f], dtype=">f4"), np.hstack([u, u], dtype=">i2")
    np.vstack([f, i], dtype=np.dtype(">f8")), np.zeros_like(m, ">f4"), np.full_like(m, 3, ">i4"), m.astype(">f4")
    np.astype(c, ">i2"), np.linspace(s, 4, 5, dtype=">f8"), np.arange(3, dtype=">i4", like=m), m.view(">f8")
    np.logspace(s, 4, 5, dtype=">f8"), np.eye(2, dtype=">i2", like=m)
""")
def test_the_other_byte_order_gives_ndarrays(line):
    for actual, expected in zip(run(line, ten)[0], run(line, np)[0], strict=True):
        assert (actual.dtype.str, actual.shape) == (expected.dtype.str, expected.shape)
        assert actual.tobytes() == expected.tobytes()


def test_no_tensor_claims_the_other_byte_order():
    x, swapped = ten.ones(2), np.ones(2, ">f4")
    for make, argument in ((ten.zeros, 2), (ten.asarray, x), (ten.concat, [x, x]), (ten.stack, [x, x])):
        with pytest.raises(ten.DTypeError, match="byte order"):
            make(argument, dtype=">f8")
    assert ten.finfo(swapped.dtype).bits == 32 and ten.can_cast(swapped.dtype, ">f8")
    assert ten.asarray(swapped).dtype == ten.ones_like(swapped).dtype == np.float32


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
        (lambda x: np.concatenate([x[0], x[1]], out=x.ravel(), dtype=int), TypeError),
        (lambda x: np.stack([x[0], x[1]], out=x, dtype=int), TypeError),
        (lambda x: np.sum(x, dtype=">f8"), TypeError),
        (lambda x: np.add(x, 1, dtype=">f8"), TypeError),
        (lambda x: np.add(x, 1.5, casting="equiv"), TypeError),
    ],
)
def test_what_numpy_refuses(call, error):
    for xp in (np, ten):
        with pytest.raises(error):
            call(xp.ones((2, 2), int))

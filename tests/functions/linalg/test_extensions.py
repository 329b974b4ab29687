"""`linalg` and `fft` give NumPy's results, as tensors."""

import numpy as np
import pytest

import tenfold as ten

RANDOM = np.random.default_rng(0).standard_normal((4, 4))
POSITIVE = RANDOM @ RANDOM.T + np.eye(4)
LINALG = {
    "cross": (RANDOM[:, :3], POSITIVE[0, :3]),
    "matrix_power": (RANDOM, 3),
    "multi_dot": ([RANDOM, POSITIVE, RANDOM],),
    "outer": (RANDOM[0], RANDOM[1]),
    "tensorinv": (RANDOM.reshape(2, 2, 4),),
    "tensorsolve": (RANDOM.reshape(2, 2, 4), RANDOM[:2, :2]),
    **dict.fromkeys(["lstsq", "matmul", "solve", "tensordot", "vecdot"], (RANDOM, POSITIVE)),
}


def assert_agrees(actual, expected):
    if isinstance(expected, tuple):
        assert getattr(actual, "_fields", None) == getattr(expected, "_fields", None)
        for one, other in zip(actual, expected, strict=True):
            assert_agrees(one, other)
    else:
        assert isinstance(actual, ten.Tensor)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("name", sorted(set(np.linalg.__all__) - {"LinAlgError"}))
def test_linalg(name, backend):
    arguments = LINALG.get(name, (POSITIVE,))
    tensors = [ten.asarray(x) * 1 if isinstance(x, np.ndarray) else x for x in arguments]
    expected = getattr(np.linalg, name)(*arguments)
    if name in ("eig", "eigvals"):  # the standard has them complex, and NumPy's own keep its dtypes
        assert_agrees(getattr(np.linalg, name)(*tensors), expected)
        expected = expected._make([part + 0j for part in expected]) if name == "eig" else expected + 0j
    assert_agrees(getattr(ten.linalg, name)(*tensors), expected)


def test_a_singular_matrix_raises_where_it_is_inverted():
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        ten.linalg.inv(ten.ones((3, 3)))


@pytest.mark.parametrize("name", [name for name in np.fft.__all__ if not name.endswith(("freq", "shift"))])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_transforms_are_steps_of_a_plan(name, dtype, backend):
    x, several = np.arange(120).reshape(4, 5, 6).astype(dtype), name[-1] in "n2"
    for keywords in ({}, {"s": (7, -1), "axes": (2, 0), "norm": "ortho"} if several else {"n": 9, "axis": 0}):
        for module in (ten.fft, np.fft):
            result = getattr(module, name)(ten.asarray(x) + 1, **keywords)
            assert [step.operations for step in ten.explain(result).numpy_steps] == [(f"fft.{name}",)]
            assert_agrees(result, getattr(np.fft, name)(x + 1, **keywords))


def test_helpers_of_transforms(backend):
    x = np.arange(20).reshape(4, 5)
    for name, arguments in [("fftshift", (x,)), ("ifftshift", (x, 1)), ("fftfreq", (7, 0.5)), ("rfftfreq", (8,))]:
        assert_agrees(getattr(ten.fft, name)(*arguments), getattr(np.fft, name)(*arguments))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ten.fft.fft(ten.ones(3), n=0), "at least one point"),
        (lambda: ten.fft.fft(ten.ones(3), axis=1), "axis 1"),
        (lambda: ten.fft.fft(ten.ones(3), norm="none"), "norm"),
        (lambda: ten.fft.rfft(ten.ones(3, complex)), "rfft"),
        (lambda: ten.linalg.det(ten.ones((2, 3))), "square"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(ten.TenfoldError, match=words):
        call()

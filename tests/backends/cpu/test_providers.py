"""Products by outside libraries. Those by MKL run with `make test-large`."""

import importlib.metadata
import threading

import numpy as np
import pytest

import tenfold as ten
from tenfold._base import mkl
from tests.functions.linalg.test_products import whole

providers = pytest.mark.parametrize("provider", ["numpy", pytest.param("mkl", marks=pytest.mark.mkl)])


@providers
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a[0] @ b[0] + 1,
        lambda a, b: b[0].T @ a[0].T,
        lambda a, b: a[0, ::-2, ::3] @ b[1, ::3, 1:],
        lambda a, b: a @ b,
        lambda a, b: a @ b[0, :, 0],
        lambda a, b: a[0, 0] @ b[0, :, 0],
        lambda a, b: np.broadcast_to(a[0, 0], (5, 41)) @ b[:1],
        lambda a, b: np.einsum("bij,bjk->ki", a, b),
    ],
)
def test_against_numpy(provider, dtype, function, backend):
    arrays = whole(0, (3, 37, 41), dtype), whole(1, (3, 41, 29), dtype)
    with ten.options(matmul=provider):
        result = function(*map(ten.asarray, arrays))
    assert [step.operations for step in ten.explain(result).numpy_steps] == [(f"matmul by {provider}",)]
    np.testing.assert_array_equal(result.numpy(), function(*arrays), strict=True)


@providers
def test_what_a_provider_lacks_is_compiled(provider):
    x = ten.asarray(np.ones((3, 3)))
    with ten.options(matmul=provider):
        assert not ten.explain(ten.matmul(x, x, algebra=ten.algebra.MIN_PLUS)).numpy_steps
        assert (x.astype(int) @ x.astype(int)).tolist() == (x[:, :0] @ x[:0] + 3).tolist() == [[3] * 3] * 3


def test_threaded_blas_is_called_once_and_outside_the_pool(monkeypatch, compiled):
    callers, matmul = [], np.matmul

    def watched(*operands, **keywords):
        callers.append(threading.current_thread())
        return matmul(*operands, **keywords)

    x = ten.asarray(np.ones((8, 301, 301)))
    monkeypatch.setattr(np, "matmul", watched)
    with ten.options(matmul="numpy", threads=4):
        assert ((x + 1) @ x).max().item() == 602
    assert callers == [threading.current_thread()]


def test_asking_for_mkl_without_it(monkeypatch):
    def missing(name):
        raise importlib.metadata.PackageNotFoundError(name)

    mkl.library.cache_clear()
    monkeypatch.setattr(importlib.metadata, "files", missing)
    with pytest.raises(ten.UnsupportedError, match=r'pip install "tenfold\[mkl\]"'):
        ten.configure(matmul="mkl")

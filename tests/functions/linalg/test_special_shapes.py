"""Products that have routes of their own: a matrix by its transpose, a few rows, and stacks of tiny matrices."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._graph import contractions
from tenfold.algebra import MIN_PLUS
from tests.support.fuse_fixtures import unoptimised  # noqa: F401
from tests.support.fuse_oracle import numbers

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture
def mirrored(monkeypatch):
    """The products that are mirrored, as even small ones now are. Each band must still have some rows."""
    found, contract = [], contractions._contract_upper_part
    monkeypatch.setattr(contractions, "_FEWEST_MIRRORED", 64)
    monkeypatch.setattr(contractions, "_SHALLOWEST_MIRRORED", 1)
    monkeypatch.setattr(contractions, "_contract_upper_part", lambda *given: found.append(1) or contract(*given))
    return found


@pytest.mark.parametrize(
    ("line", "dtype", "is_mirrored"),
    [
        ("x @ x.T", np.float32, True),
        ("x @ x.T", np.int32, True),
        ("x @ x.T", np.complex64, True),
        ("x.T @ x", np.float64, True),
        ("x[:4:-1, 1::2] @ x[:4:-1, 1::2].T", np.float64, True),
        ("(y := x + 1) @ y.T - x[0, :71]", np.float64, True),
        ("np.einsum('ki,kj->ij', x, x)", np.float64, True),
        ("np.einsum('ik,jk->ji', x, x)", np.float64, None),
        ("(y := x > 7) @ y.T", np.float64, None),
        ("x @ x.conj().T", np.complex64, False),
        ("x[1:] @ x[:-1].T", np.float64, False),
        ("x @ x[:, ::-1].T", np.float64, False),
        ("x[:, :71] @ x[:, :71]", np.float64, False),
    ],
)
def test_a_matrix_by_its_transpose(line, dtype, is_mirrored, compiled, mirrored):
    x = numbers(71, 101, dtype=dtype)
    x += 1j * numbers(71, 101, seed=1) if x.dtype.kind == "c" else 0
    actual = eval(line, {"np": np, "x": ten.asarray(x)}).numpy()
    np.testing.assert_array_equal(actual, eval(line, {"np": np, "x": x}), strict=True)
    assert is_mirrored in (None, bool(mirrored))


def test_another_algebra_is_mirrored(backend, mirrored):
    x = ten.asarray(data := numbers(71, 101))
    np.testing.assert_array_equal(ten.matmul(x, x.T, algebra=MIN_PLUS), (data[:, None] + data).min(axis=2))
    assert mirrored


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_real_mirrored_product_is_exactly_symmetric(dtype, compiled):
    data = np.random.default_rng(0).standard_normal((403, 809), dtype)
    x = ten.asarray(data)
    product = (x @ x.T).numpy()
    np.testing.assert_array_equal(product, product.T)
    np.testing.assert_allclose(product, data @ data.T, atol=5e-3)


def test_slices_that_were_equal_when_traced(traced, mirrored):
    def product(x, y, start):
        return x[2:72] @ y[start : start + 70].T

    fused, x = ten.fuse(product), numbers(81, 101)
    for y, start in [(x, 2), (x, 2), (x, 3), (x, 4), (x, 2), (x + 1, 2), (x, 5)]:
        np.testing.assert_array_equal(fused(x, y, start), product(x, y, start))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_rows(dtype, compiled):
    right = numbers(1031, 1021, dtype=dtype)
    for rows, threads in [(2, 1), (3, 2), (4, 3), (5, 5), (7, 2), (8, 1), (9, 2), (64, 3), (65, 2)]:
        left = numbers(rows, 1031, dtype=dtype)
        with ten.options(threads=threads):
            np.testing.assert_array_equal(ten.matmul(left, right) + 1, left @ right + 1)
            np.testing.assert_array_equal(ten.matmul(right.T, left.T), right.T @ left.T)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(2, 2, 2), (3, 3, 3), (4, 4, 1), (2, 5, 3)])
def test_stacks_of_tiny_products_that_feed_each_other(rows, depth, columns, compiled):
    def sandwich(a, b):
        return (a @ b + 1) @ b.mT @ a.mT

    a, b = numbers(1003, rows, depth), numbers(1003, depth, columns, seed=1)
    np.testing.assert_array_equal(sandwich(ten.asarray(a), ten.asarray(b)), sandwich(a, b))

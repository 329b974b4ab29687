"""`MAX_TIMES` distributes only over numbers that are not negative."""

import numpy as np
import pytest

import tenfold as ten
from tenfold.algebra import MAX_TIMES


def chained(a, b):
    return ten.einsum("ij,jk,kl->il", a, b, b, algebra=MAX_TIMES)


@pytest.mark.parametrize("function", [chained, ten.skeleton(chained)], ids=["plain", "skeleton"])
def test_an_einsum_refuses_them(function):
    a, b = np.array([[np.nan, 1], [2, 3]]), np.array([[1.0, 2], [0, 4]])
    expected = (a[:, :, None, None] * b[:, :, None] * b).max(axis=(1, 2))
    np.testing.assert_array_equal(function(ten.asarray(a), ten.asarray(b)), expected)
    with pytest.raises(ten.ArgumentError, match=r"has -3\.0"):
        np.asarray(function(ten.asarray(-a), ten.asarray(b)))

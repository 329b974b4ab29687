import numpy as np
import pytest

import tenfold as ten
from tests.support.every_dtype import ALL
from tests.support.numpy_oracle import assert_agrees_fused, assert_same, lines


@lines("""
    xp.arange(5), xp.arange(0), xp.arange(3, 1), xp.arange(1), xp.arange(True)
    xp.arange(1, 2, 0.1), xp.arange(10, -3, -0.7), xp.arange(0.1, 100.3, 0.1)
    xp.arange(1, 2, 0.1, dtype="float32"), xp.arange(0.1, 30, 0.3, dtype="float16")
    xp.arange(-3, 3, 0.5, dtype=int), xp.arange(250, 260, dtype="uint8"), xp.arange(9, 0, -2, dtype="uint8")
    xp.arange(2**62, 2**62 + 3), xp.arange(2**63, 2**63 + 3, dtype="uint64"), xp.arange(2, dtype=bool)
    xp.arange(np.float32(0.1), np.float32(2), np.float32(0.3)), xp.arange(np.int8(3)), xp.arange(s)
    xp.arange(-0.0, 3), xp.arange(0, 1, np.inf), xp.arange(3, dtype=complex)
    xp.arange(stop=4), xp.arange(start=1, stop=4), xp.arange(1, step=0.25), np.arange(4, like=v)
    xp.linspace(0, 1), xp.linspace(0.1, 7.3, 1001), xp.linspace(5, -5, 7, endpoint=False)
    xp.linspace(0, 1, 0), xp.linspace(2, 3, 1), xp.linspace(0, 5e-324, 4), xp.linspace(1, 1, 3)
    xp.linspace(-3, 3, 5, dtype=int), xp.linspace(0, 1, 7, dtype="float32"), xp.linspace(0, 1j, 3)
    xp.linspace(f, 9, 4), xp.linspace([0, 1], [[2], [5]], 3, axis=-1), xp.linspace(0, 1, 5, retstep=True)
    xp.linspace(start=0, stop=1, num=3), np.linspace(v[0], v[1], 4)
    xp.zeros(3), xp.ones((2, 0)), xp.zeros(()), xp.ones([2, 3], int), xp.zeros(shape=np.array([1, 2]))
    xp.full(3, 2), xp.full((2, 3), f), xp.full(2, -0.0), xp.full(2, 1.7, int), xp.full(2, True), xp.full(2, 2**63)
    xp.zeros_like(u), xp.ones_like(m, shape=2), xp.full_like(i, 2.9), np.zeros_like(f, dtype=bool), np.ones_like(s)
    xp.empty((2, 3)).shape, xp.empty_like(u).dtype, np.empty_like(m, order="F").shape
    xp.eye(3), xp.eye(2, 4, 1), xp.eye(3, k=-1, dtype=int), xp.eye(0), xp.identity(2), xp.eye(2, M=3)
    xp.eye(2, order="F"), xp.array([[1, 2]], order="F"), xp.asarray(m, order="C")
    xp.tril(m), xp.triu(c, 1), np.tril(v, -1), np.triu(m > 0)
    xp.meshgrid(v, i), xp.meshgrid(v, i, u, indexing="ij"), np.meshgrid(f, i, sparse=True)
    xp.asarray([[1, 2.5]]), xp.asarray(3), xp.asarray([]), xp.asarray(range(3)), xp.asarray(np.float32(2))
    xp.array([f, f]), xp.array([s, 1]), xp.array([[v[0], 2], [3, v[1]]]), xp.array([1, s]), xp.array(v, ndmin=3)
    xp.array([u[0], 300], "int16"), xp.array([i, [1, 2, 3]], "float32"), xp.asarray([1.7], int)
    xp.array([i[0], 2**53 + 1, 0.5], "int64"), xp.asarray(np.uint64(2**64 - 1))
""")
def test_creation_matches_numpy(line, backend):
    assert_agrees_fused(line, backend)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_filling_in_every_dtype(dtype, backend):
    assert_same(ten.full((2, 3), 1, dtype), np.full((2, 3), 1, dtype))
    assert_same(ten.eye(3, dtype=dtype), np.eye(3, dtype=dtype))


def test_creation_allocates_no_buffer():
    with ten.profile() as counts:
        made = [ten.zeros((10**6, 10**6)), ten.arange(10**12), ten.linspace(0, 1, 10**12), ten.eye(10**6)]
    assert counts.bytes_allocated < 100
    assert not any(tensor.is_materialized for tensor in made)


def test_a_part_of_a_huge_tensor_can_be_read(compiled):
    assert ten.arange(10**12)[-2:].tolist() == [10**12 - 2, 10**12 - 1]
    assert ten.eye(10**6)[5, 4:7].tolist() == [0, 1, 0]


def test_a_part_of_a_huge_tensor_can_be_read_by_default():
    assert ten.arange(10**12)[-2:].tolist() == [10**12 - 2, 10**12 - 1]
    assert float((ten.ones((10**6, 10**6)) + 1)[3, 4]) == 2

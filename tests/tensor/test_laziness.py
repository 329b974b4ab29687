"""When work happens, and the ways of reading a tensor."""

import copy
import pickle

import numpy as np
import pytest

import tenfold as ten
from tests.support.every_dtype import ALL
from tests.support.numpy_oracle import assert_agrees, assert_same, lines


def test_a_tensor_is_pending_until_read(backend):
    y = ten.arange(4.0) * 2 + 1
    assert (y.shape, y.dtype, y.size, y.nbytes, y.strides, str(y.device)) == ((4,), ten.float64, 4, 32, (8,), "cpu")
    assert len(ten.explain(y).kernels) == 1
    assert not y.is_materialized
    assert y.materialize() is y and y.is_materialized
    assert y.tolist() == [1, 3, 5, 7]
    assert ten.explain(y).kernels == []


def test_tensors_materialized_together_share_a_kernel(compiled):
    x = ten.exp(ten.arange(100.0))
    first, second = x + 1, x * 2
    with ten.profile() as counts:
        results = ten.materialize(first, second)
    assert results[0] is first and results[1] is second and first.is_materialized and second.is_materialized
    assert counts.launches == 1


def test_a_cached_tensor_is_kept(backend):
    cached = (ten.ones((3, 3)) + 2).cache()
    assert not cached.is_materialized
    assert (cached * 10).tolist() == [[30] * 3] * 3
    assert cached.is_materialized


@pytest.mark.parametrize("duplicate", [ten.Tensor.copy, ten.Tensor.snapshot, ten.array, copy.copy, copy.deepcopy])
@pytest.mark.parametrize("key", [..., slice(None, None, -2)], ids=["whole", "view"])
def test_copies_share_memory_until_written(duplicate, key, backend):
    original = ten.arange(1001.0).materialize()[key]
    before = original.tolist()
    with ten.profile() as counts:
        twin = duplicate(original)
    assert counts.bytes_allocated == 0 or (duplicate is ten.Tensor.snapshot and key is not ...)  # it gathers a view
    twin[0], original[1] = -1, -2
    assert twin.tolist() == [-1, *before[1:]]
    assert original.tolist() == [before[0], -2, *before[2:]]


def test_layouts_count_elements(backend):
    x = ten.arange(12).reshape(3, 4)
    for _ in range(2):
        assert x.layout == ten.Layout((3, 4), (4, 1), 0)
        assert x.T[1:, ::-1].layout == ten.Layout((3, 3), (1, -4), 9)
        x.materialize()
    assert ten.asarray(np.zeros((3, 4), order="F"), copy=False).layout == ten.Layout((3, 4), (1, 3), 0)


def test_walk_brackets_each_subarray(backend):
    rows = [[ten.Enter(1), ten.Value(first), ten.Value(first + 2), ten.Exit(1)] for first in (0, 1)]
    assert list(ten.arange(4).reshape(2, 2).T.walk()) == [ten.Enter(0), *rows[0], *rows[1], ten.Exit(0)]
    assert list(ten.asarray(5).walk()) == [ten.Value(5)]
    assert list(ten.zeros(0).walk()) == [ten.Enter(0), ten.Exit(0)]


def test_blocks_are_views(backend):
    x = ten.zeros((1, 5))
    for number, block in enumerate(ten.blocks(x, 2, axis=-1)):
        block += number
    assert x.tolist() == [[0, 0, 1, 1, 2]]
    with pytest.raises(ten.ArgumentError):
        ten.blocks(x, 0)


@lines("""
    str(m), str(s), str(e), str(v.sum()), str(f[0] / 5), str(xp.arange(5000)), f"{v[0]:.2f} {i[0]:03d} {f} {s}"
    float(s), int(v[1]), complex(z[0]), bool(v[:1]), m.item(5), m.item(1, 2), s.tolist(), m.T.tobytes(), e.tolist()
    import math; math.floor(v[1]), math.trunc(v[1]), math.sqrt(s), v[0].is_integer(), v[1].is_integer()
    hash(i.sum()), {2: "a"}[i[0]], "%d %.1f" % (i[0], s), sum(v), max(v), sorted(i), list(reversed(i))
""")
def test_reading_matches_numpy(line, backend):
    assert_agrees(line)


def test_repr_is_numpys_under_another_name():
    assert repr(ten.arange(2, dtype="float32")) == "Tensor([0., 1.], dtype=float32)"
    assert repr(ten.eye(2, dtype=int)) == "Tensor([[1, 0],\n        [0, 1]])"
    assert repr(ten.ones(2).sum()) == "Tensor(2.)"


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize("protocol", [2, 5])
def test_pickling_keeps_values(dtype, protocol):
    x = ten.asarray(np.arange(6).reshape(2, 3).astype(dtype))
    for tensor in (x, x.T, x[:0], x[1, 1], x[1, 1, ...], x + x):
        restored = pickle.loads(pickle.dumps(tensor, protocol))
        assert type(restored) is ten.Tensor
        assert_same(restored, np.asarray(tensor))

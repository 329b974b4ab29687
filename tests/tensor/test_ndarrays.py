"""Ndarrays going in and coming out."""

import numpy as np
import pytest

import tenfold as ten
from tests.support.numpy_oracle import assert_same


def unaligned(array):
    result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


def field(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


ODD = {
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(">f8"),
    "unaligned": unaligned,
    "field": field,
    "read-only": lambda array: np.broadcast_to(array, array.shape),
    "reversed": lambda array: array[::-1, ::-2],
    "broadcast": lambda array: np.broadcast_to(array[0], array.shape),
    "overlapping": lambda array: np.lib.stride_tricks.sliding_window_view(array[0], 19),
    "empty": lambda array: array[:0],
    "0-d": lambda array: array[1, 1, ...],
}


@pytest.mark.parametrize("copy", [None, False])
@pytest.mark.parametrize("kind", ODD)
def test_odd_inputs(kind, copy, backend):
    array = ODD[kind](np.arange(21.0 * 37).reshape(21, 37))
    if copy is False and kind in ("big-endian", "unaligned", "field"):
        with pytest.raises(ValueError, match="needs a copy"):
            ten.asarray(array, copy=copy)
        return
    before, x = array.copy(), ten.asarray(array, copy=copy)
    assert_same(
        [x, x * array, x.sum(), x.T.reshape(-1)[1::3] + 1],
        [array, array * array, array.sum(), array.T.reshape(-1)[1::3] + 1],
    )
    expected, key = array.copy(), (slice(1, None),) * array.ndim + (...,)
    if copy is False and not array.flags.writeable:
        with pytest.raises(ValueError, match="read-only"):
            x[key] += 1
    else:
        x[key] += 1
        expected[key] += 1
    assert_same([x, array], [expected, expected if copy is False else before])


@pytest.mark.parametrize("size", [3, 100_003])
@pytest.mark.parametrize(
    "use",
    [
        lambda xp, a: xp.array(a),
        lambda xp, a: xp.ones(len(a)) * a,
        lambda xp, a: a - xp.ones(len(a)),
        lambda xp, a: xp.concat([a, a]),
        lambda xp, a: xp.sum(a),
        lambda xp, a: xp.ones(len(a), int) @ a,
        lambda xp, a: xp.arange(5)[a],
        lambda xp, a: xp.take(a, [0]),
        lambda xp, a: xp.full(len(a), a),
        lambda xp, a: xp.einsum("i,->i", a, xp.ones(())),
    ],
)
def test_an_ndarray_is_captured_when_used(use, size, backend):
    array = np.ones(size, int)
    expected, result = use(np, array), use(ten, array)
    array[:] = 2
    assert_same(result, expected)


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_a_memory_map_is_copied_like_any_array(mode, tmp_path, backend):
    np.save(tmp_path / "data.npy", np.arange(5.0))
    mapped = np.load(tmp_path / "data.npy", mmap_mode=mode)
    x = ten.asarray(mapped)
    assert not np.shares_memory(np.asarray(x), mapped)
    x[0] = 9
    x += 1
    assert x.tolist() == [10, 2, 3, 4, 5] and mapped.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("size", [3, 100_003])
def test_exports_are_read_only_and_never_change(size, backend):
    x = ten.arange(size) * 2
    exported, part, writable = np.asarray(x), x[1:].numpy(), np.array(x)
    assert np.shares_memory(exported, part) and not np.shares_memory(exported, writable)
    assert (exported.flags.writeable, part.flags.writeable, writable.flags.writeable) == (False, False, True)
    x[1] = -1
    x += 1
    assert x[:3].tolist() == [1, 0, 5]
    del x
    (ten.arange(size) * 3).materialize()
    assert_same([exported, part], [writable, writable[1:]])


def test_asarray_of_a_tensor_is_that_tensor():
    x = ten.ones(2)
    assert ten.asarray(x) is x and ten.asarray(x, ten.float64) is x and ten.asarray(x, copy=True) is not x


def test_conversion_on_the_way_out():
    assert_same(np.asarray(ten.arange(2), float), np.arange(2.0))
    with pytest.raises(ValueError, match="copy"):
        np.asarray(ten.arange(2), float, copy=False)


def test_dlpack_shares_memory_read_only(backend):
    x = ten.arange(6.0).reshape(2, 3).T
    exported = np.from_dlpack(x)
    assert not exported.flags.writeable and np.shares_memory(exported, np.asarray(x))
    x += 1
    assert_same(ten.from_dlpack(exported) + 1, np.asarray(x))

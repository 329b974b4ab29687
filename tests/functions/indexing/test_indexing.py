"""NumPy's whole grammar of subscripts, for reading, assigning and accumulating."""

import inspect
import mmap
import os

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import tenfold as ten
from tests.support.properties import MODES, assert_equal, dtypes, on, quick, seeds, ties

SHAPES = [(5,), (3, 4), (1, 3), (2, 3, 4), (3, 1, 2, 4), (131,), (67, 33), (19, 3, 40), (4, 0)]


def random_key(rng, shape):
    """It may be one that NumPy refuses."""
    common, key, axis = [(3,), (2, 3), (41,), (), (0,)][rng.choice(5, p=[0.3, 0.2, 0.35, 0.1, 0.05])], [], 0
    while axis < len(shape) and (not key or rng.random() < 0.85):
        length, width = shape[axis], 1
        match rng.integers(10):
            case 0:
                item, width = [None, None, True, False][rng.integers(4)], 0
            case 1:
                item, width = ..., rng.integers(len(shape) - axis + 1)
            case 2:
                item = int(rng.integers(-length, length + 1))
            case 3 | 4:
                item = slice(rng.choice([None, 1, -2]), None, rng.choice([None, -1, 2]))
            case 5:
                width = rng.integers(1, 3)
                item = rng.random(shape[axis : axis + width]) < 0.4
            case _:
                own = [extent if rng.random() < 0.8 else 1 for extent in common]
                item = np.array(
                    rng.integers(-length, length + (rng.random() < 0.03) or 1, own), rng.choice(["i8", "i2"])
                )
        key.append(item)
        axis += width
    return tuple(key)


def as_tensors(key, rng):
    """Arrays stay, or become lists, tensors, or pending tensors."""
    forms = [np.array, lambda x: x.tolist() if x.size and x.ndim else x, ten.asarray, lambda x: ten.asarray(x ^ x) ^ x]
    return tuple([forms[rng.integers(4)](item) if isinstance(item, np.ndarray) else item for item in key])


def read(x, key, values):
    return x[key] * 1


def assign(x, key, values):
    x[key] = values
    return x


def increment(x, key, values):
    x[key] += values
    return x


def add_at(x, key, values):
    np.add.at(x, key, values)
    return x


@pytest.mark.parametrize("action", [read, assign, increment, add_at])
@settings(quick, max_examples=150)
@given(seeds, st.sampled_from(SHAPES), dtypes)
def test_against_numpy(action, seed, shape, dtype):
    rng = np.random.default_rng(seed)
    x, key = ties(seed, shape, dtype), random_key(rng, shape)
    try:
        values = ties(seed + 1, x[key].shape, dtype, special=False)
    except IndexError:
        for mode in MODES:
            tensor = ten.asarray(x)
            with pytest.raises(IndexError), on(mode):
                action(tensor, as_tensors(key, rng), 1).materialize()
            assert_equal(tensor, x)
        return
    masks = len([item for item in key if isinstance(item, np.ndarray) and item.dtype == bool])
    is_basic = not any(isinstance(item, np.ndarray) for item in key)
    for mode in MODES:
        with on(mode, numpy_steps=2 * masks + (is_basic and action is add_at)):
            tensor = ten.asarray(np.flip(x).T).T[(slice(None, None, -1),) * x.ndim] if seed % 3 == 0 else ten.asarray(x)
            assert_equal(action(tensor, as_tensors(key, rng), values), action(x.copy(), key, values))


def test_an_embedding_mean_stores_no_rows(compiled):
    rng = np.random.default_rng(0)
    table, words = rng.integers(0, 9, (501, 70)).astype(np.float32), rng.integers(0, 501, (3001, 32))
    for mean in (lambda t, w: t[w].mean(axis=1), lambda t, w: np.take(t, w.ravel(), 0).reshape(3001, 32, -1).mean(1)):
        result = mean(ten.asarray(table), ten.asarray(words))
        plan = ten.explain(result)
        assert (len(plan.kernels), plan.peak_bytes) == (1, result.nbytes)
        assert_equal(result, mean(table, words))


def test_a_few_elements_of_a_view_or_an_ndarray_copy_no_more(compiled):
    array = np.arange(1e6).reshape(1000, 1000)
    tensor = ten.asarray(array)
    with ten.profile() as profile:
        assert tensor.T[::2][[1, 2], [3, 4]].tolist() == array.T[::2][[1, 2], [3, 4]].tolist()
        assert ten.take(array, [5, -1]).tolist() == [5, 999_999]
        tensor[[1, 2], [3, 4]] += 1
        tensor.materialize()
    assert profile.bytes_allocated < 1000


USES = {
    "take": lambda x, i: ten.take(x, i),
    "a part of the result": lambda x, i: x[i][:1],
    "a reduction": lambda x, i: x[i].sum(),
    "rows": lambda x, i: ten.broadcast_to(x[:, None], (3, 40))[i] + 1,
    "take_along_axis": lambda x, i: ten.take_along_axis(x, i, 0),
    "scatter": lambda x, i: ten.scatter(x, i, 1, op="add"),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("length", [2, 200_003])
def test_a_bad_index_names_itself_and_its_line(use, length, backend):
    x = ten.asarray([10, 20, 30])
    for bad in (3, -4, 2**32 + 1, -(2**63)):
        indices = np.zeros(length, np.int64)
        indices[-1] = bad
        line = inspect.getsourcelines(USES[use])[1]
        result = USES[use](x, ten.asarray(indices) + 0)
        for _ in range(2):
            with pytest.raises(ten.IndexingError, match=f"index {bad} .* axis 0 with size 3, at .*indexing.py:{line}$"):
                result.numpy()
        with pytest.raises(IndexError, match=f"index {bad} "):
            x[ten.asarray(indices) + 0] = 0
    assert x.tolist() == [10, 20, 30]


@pytest.mark.parametrize("length", [1, 17, 67])
def test_spare_lanes_and_other_pieces_report_nothing(length, compiled):
    x, indices = ten.arange(5.0).materialize(), ten.asarray(np.full(length, 100)) - 98
    assert ten.concat([x[ten.arange(length) % 5], x[indices], x]).tolist()[length] == 2


@pytest.mark.skipif(os.name != "posix", reason="it needs mprotect")
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.complex128])
def test_no_kernel_reads_past_a_buffer(dtype, compiled):
    import ctypes

    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8)
    for page in (0, 2):
        assert not ctypes.CDLL(None).mprotect(
            ctypes.c_void_p(pages.ctypes.data + page * mmap.PAGESIZE), mmap.PAGESIZE, 0
        )
    inside = pages[mmap.PAGESIZE : 2 * mmap.PAGESIZE].view(dtype)
    for array in (inside[-67:], inside[:67][::-1], inside[-199::3]):
        x = ten.asarray(array, copy=False)
        assert (
            x[ten.arange(67) - 67].sum().item()
            == ten.cumsum(x)[-1].item()
            == ten.top_k(abs(x), 3).values[0].item()
            == 0
        )
        with pytest.raises(IndexError):
            x[ten.arange(-3000, 3000)].materialize()


def test_a_gather_from_a_total_waits_for_it(compiled):
    total = ten.asarray(np.ones(16, bool)).sum()
    assert np.take(total.ravel(), ten.asarray([3]), mode="wrap").tolist() == [16]


def test_a_fused_function_surveys_neighbouring_indices_once(traced):
    @ten.fuse
    def slope(table, x, step):
        i = x.astype(np.int64)
        return table[i + step] - table[i] + table[i - 1]

    table, x = np.arange(10.0) ** 2, np.linspace(1, 8.5, 1001)
    with ten.profile() as profile:
        np.testing.assert_array_equal(slope(table, x, 1), slope.__wrapped__(table, x, 1))
    assert 0 < profile.launches <= 2
    with pytest.raises(IndexError, match="index 10 is out"):
        slope(table, x, 2)

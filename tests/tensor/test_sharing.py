import operator
import warnings

import numpy as np
import pytest

import tenfold as ten

WRITES = {
    "slice": lambda x: operator.setitem(x, slice(1, None), -1),
    "operator": lambda x: operator.imul(x, x[::-1]),
    "view": lambda x: operator.iadd(x.T[0], 5),
    "mask": lambda x: operator.setitem(x, x > 7, 0),
    "indices": lambda x: np.add.at(x, [0, 0], 1),
    "out": lambda x: np.sqrt(x, out=x),
    "sort": lambda x: x[::-1].sort(axis=0),
    "flat": lambda x: operator.setitem(x.flat, slice(1, 5), 9),
    "bytes": lambda x: x.view(np.int64).fill(0),
}
LAYOUTS = {"dense": lambda a: a, "transposed": lambda a: a.T, "gaps": lambda a: a[::2, 1:]}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [4, 30_001])
def test_writes_reach_a_shared_array_and_spare_earlier_values(rows, layout, backend):
    for name, write in WRITES.items():
        whole, wanted = (np.arange(rows * 4.0).reshape(rows, 4) for _ in range(2))
        array = LAYOUTS[layout](whole)
        before, x, twin = array.copy(), ten.asarray(array, copy=False), ten.asarray(array, copy=False)
        earlier = [x + 0, twin + 0, x.copy(), x.astype(float), np.roll(x, 0, 0).materialize()]
        write(x), write(LAYOUTS[layout](wanted))
        np.testing.assert_array_equal(whole, wanted, err_msg=name)
        for tensor, expected in [(x, array), (twin, array), *[(each, before) for each in earlier]]:
            np.testing.assert_array_equal(tensor, expected, err_msg=name)


def test_a_shared_tensor_sees_the_arrays_writes_and_its_copies_do_not():
    array = np.zeros(4)
    x = ten.from_dlpack(array, copy=False)
    copies = [x.copy(), x[:2].copy(), ten.array(x), x.snapshot()]
    array[0] = 1
    assert x.tolist() == [1, 0, 0, 0] and not any(each.any() for each in copies)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [4, 3001])
def test_nothing_that_is_computed_goes_on_sharing(rows, layout, backend):
    array = LAYOUTS[layout](np.zeros((rows, 4)))
    x, assigned = ten.asarray(array, copy=False), ten.ones(array.shape)
    assigned[:] = x
    made = [assigned, np.concatenate([x]), np.tile(x, 1), np.repeat(x, 1, 0), np.pad(x, 0), np.full_like(x, x)]
    ten.materialize(*made)
    array[0] = 9
    x[1] = 5
    assert [bool(each.any()) for each in made] == [False] * len(made)


def test_a_write_by_indices_or_a_mask_stores_no_other_element(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(100_003))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="c")  # a page follows its file until it is written
    x, mask = ten.asarray(mapped, copy=False), np.arange(100_003) == 1
    x[[0]], x[mask] = 1, 2
    np.add.at(x, [2], 3), np.put(x, [3], 4), np.add(x, 1, out=x, where=mask), np.copyto(x, 5, where=np.roll(mask, 3))
    np.load(tmp_path / "a.npy", mmap_mode="r+")[-1] = 9
    assert mapped[:5].tolist() == [1, 3, 3, 4, 5] and mapped[-1] == 9


def test_gaps_in_a_shared_array_decide_which_reshapes_are_views():
    array = np.zeros((4, 6))
    x = ten.asarray(array[:, :3], copy=False)
    x.ravel()[:], x.reshape(-1)[:], x[0, ::2].ravel()[:] = 1, 2, 3
    ten.asarray(array[:, ::2], copy=False).reshape(-1)[1] = 4
    assert array.sum() == array[0, 2] == 4
    with pytest.raises(ValueError, match="needs a copy"):
        ten.asarray(array[:, :3], order="C", copy=False)
    with pytest.raises(ValueError, match="resize"):
        ten.asarray(array, copy=False).resize(6)


def test_a_read_only_map_is_taken_as_it_is_now(tmp_path):
    writer = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", float, (100_003,))
    doubled = ten.asarray(np.load(tmp_path / "a.npy", mmap_mode="r")) * 2
    writer[:] = 5
    assert not doubled.any()


@pytest.mark.parametrize("shuffle", [np.random.RandomState(0).shuffle, np.random.default_rng(0).shuffle])
def test_a_shuffle_loses_no_rows(shuffle):
    rows, elements = ten.arange(40).reshape(20, 2), ten.arange(20)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with pytest.raises(TypeError, match="permutation"):
            shuffle(rows)
        shuffle(elements)
    assert rows.ravel().tolist() == [*range(40)]
    assert sorted(elements.tolist()) == [*range(20)] != elements.tolist()


def test_one_row_can_be_assigned_to_another():
    x = ten.arange(6).reshape(3, 2)
    x[0] = x[1]
    x[1] += 1
    list(map(x.__setitem__, range(2, len(x)), [x[1]]))
    assert x.tolist() == [[2, 3], [3, 4], [3, 4]]


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "f8", "?"])
def test_bytearray_gives_the_arrays_bytes_or_refuses(dtype):
    array = np.arange(3).astype(dtype)
    if dtype == "u1":
        assert bytearray(ten.asarray(array)) == bytearray(array)
    else:
        with pytest.raises(ValueError, match="tobytes"):
            bytearray(ten.asarray(array))
    assert bytes(ten.asarray(array)) == bytes(array)

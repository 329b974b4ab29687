"""Structured tensors in Zarr, and under a limit."""

import itertools
import pickle
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import zarr

import tenfold as ten
from tests.support.structured_samples import assert_same, charged, sample

SAMPLE = Path(__file__).parent / "samples" / "tiled_version_1.zarr"


def sample_values():
    rows, columns = np.indices((10, 10))
    return (rows - columns) * (rows + columns + 1.0) * ((rows < 4) | (columns < 4))


def order_of(axis):
    if "factors" not in axis:
        return np.array(axis.get("order", range(axis["bounds"][-1])))
    parts = [np.split(order_of(each), each["bounds"][1:-1]) for each in axis["factors"]]
    positions = np.arange(axis["bounds"][-1]).reshape([each["bounds"][-1] for each in axis["factors"]])
    return np.concatenate([positions[np.ix_(*tile)].ravel() for tile in itertools.product(*parts)])


def by_the_manual(path):
    """A reader that knows only the documented layout."""
    if isinstance(group := zarr.open(path), zarr.Array):
        return group[...]
    description = group.attrs["tenfold"]
    bounds = [group[f"bounds_{axis}"][...] for axis in range(len(description["shape"]))]
    described = description.get("axes", [{}] * len(bounds))
    orders = [order_of({"bounds": own, **each}) for own, each in zip(bounds, described, strict=True)]
    dense, tiles = np.zeros(description["shape"], group["tiles"].dtype), group["tiles"][...]
    for number, key in enumerate(group["keys"][...]):
        places = [order[own[at] : own[at + 1]] for order, own, at in zip(orders, bounds, key, strict=True)]
        shape = tuple(map(len, places))
        if tiles.ndim > 1:
            tile = tiles[number][*map(slice, shape)]
        else:
            tile, tiles = tiles[: np.prod(shape)].reshape(shape), tiles[np.prod(shape) :]
        dense[np.ix_(*places)] = tile
        for each in description["symmetry"]:
            image = each["sign"] * (tile.conj() if each["conjugate"] else tile)
            dense[np.ix_(*[places[axis] for axis in each["axes"]])] = image.transpose(each["axes"])
    return dense


def test_the_stored_sample_of_version_1_opens():
    found = ten.load(SAMPLE)
    assert found.logical.symmetry == (ten.Antisymmetric(0, 1),)
    assert (found.logical.sparsity, found.physical.stored_tiles) == ("auto", 3)
    np.testing.assert_array_equal(found, sample_values(), strict=True)
    np.testing.assert_array_equal(by_the_manual(SAMPLE), sample_values())


@pytest.mark.parametrize("seed", range(12))
def test_symmetry_and_tiles_survive(tmp_path, seed):
    shape, dtype = [(7, 7), (6, 6, 6), (5, 9, 5)][seed % 3], ["float64", "complex64"][seed % 2]
    array, tensor = sample(np.random.default_rng(seed), shape, dtype)
    ten.save(path := tmp_path / "tiled.zarr", tensor * 2)
    found = ten.load(path)
    assert (found.logical, repr(found.physical)) == ((tensor * 2).logical, repr((tensor * 2).physical))
    np.testing.assert_array_equal(found.sum(axis=0), 2 * array.sum(axis=0))
    np.testing.assert_array_equal(found, 2 * array, strict=True)
    np.testing.assert_array_equal(by_the_manual(path), 2 * array, strict=True)
    ten.save(tmp_path / "dense.npy", found)
    np.testing.assert_array_equal(np.load(tmp_path / "dense.npy"), 2 * array, strict=True)


def labelled_sample():
    sectors = ten.Sectors([1, 0, 1], [0, 1], {0: (0, 1), 1: (1, 3), 2: (3, 4)}, directions=(1, 1, -1))
    return ten.ones((3, 2, 4), sparsity=sectors) * np.arange(24.0).reshape(3, 2, 4)


def test_the_stored_samples_of_version_2_open():
    expected = labelled_sample()
    pickled = pickle.loads(SAMPLE.with_name("tiled_version_2.pickle").read_bytes())
    for found in (ten.load(SAMPLE.with_name("tiled_version_2.zarr")), pickled):
        assert found.reshape(3, 2, 4).logical == expected.logical
        assert_same(found, np.asarray(expected).reshape(6, 4))


@pytest.mark.parametrize("seed", range(12))
def test_labels_survive(tmp_path, seed):
    array, tensor = charged(np.random.default_rng(seed), (6, 2, 1, 7))
    for shape in (array.shape, (12, 7), (6, 14)):
        ten.save(path := tmp_path / "charged.zarr", tensor.reshape(shape))
        for found in (ten.load(path), pickle.loads(pickle.dumps(tensor.reshape(shape)))):
            assert (found.logical, found.reshape(array.shape).logical) == (
                tensor.reshape(shape).logical,
                (tensor * 1).logical,
            )
            assert_same(found, array.reshape(shape))
        np.testing.assert_array_equal(by_the_manual(path), array.reshape(shape))


@pytest.mark.parametrize(("labels", "charge"), [([1, -1], 1), ([(1, 0), (0, 1)], (3, 1))])
def test_the_charge_of_a_tensor_with_no_block_survives(tmp_path, labels, charge):
    tensor = ten.zeros((2, 2), sparsity=ten.Sectors(labels, labels, directions=(1, -1), charge=charge))
    ten.save(tmp_path / "empty.zarr", tensor)
    assert ten.load(tmp_path / "empty.zarr").logical == pickle.loads(pickle.dumps(tensor)).logical == tensor.logical


def test_labels_that_are_no_charges(tmp_path):
    for names in (["up", "down", "up"], [("a", 1), None, 0.5], [Fraction(1, 2), Fraction(3, 2), Fraction(3, 2)]):
        tensor = ten.ones((3, 3), sparsity=ten.Sectors(names, names))
        assert pickle.loads(pickle.dumps(tensor)).logical == tensor.logical
        if isinstance(names[0], Fraction):
            with pytest.warns(UserWarning, match="left out"):
                ten.save(tmp_path / "m.zarr", tensor)
        else:
            ten.save(tmp_path / "m.zarr", tensor)
            assert ten.load(tmp_path / "m.zarr").logical == tensor.logical
        assert_same(ten.load(tmp_path / "m.zarr"), np.asarray(tensor))


def test_a_pickle_is_as_small_as_the_tiles():
    array = np.triu(np.tril(np.ones((600, 600)), 5), -5)
    tensor = ten.asarray(array, symmetry=ten.Symmetric(), sparsity="auto")
    for protocol in (2, 5):
        data = pickle.dumps(tensor, protocol)
        assert pickle.loads(data).logical == tensor.logical
        assert_same(pickle.loads(data), array)
    assert len(data) < 1.1 * tensor.physical.nbytes < array.nbytes / 8 and b"tenfold._" not in data


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "version 3 .* Upgrade"),
        ({"axes": [{"order": [0] * 10}, {}]}, "each position once"),
        ({"axes": [{"labels": [0], "direction": 1, "modulus": [0]}, {}]}, "has a label"),
        ({"axes": [{"factors": [{"bounds": [0, 3]}, {"bounds": [0, 3]}]}, {}]}, "follows from its factors"),
        ({"axes": [{}]}, "damaged"),
        ({"shape": [10, 11]}, "bounds_1 rises"),
        ({"symmetry": "none"}, "damaged"),
        (("keys", 9), "inside the grid"),
        (("keys", 0), "stored twice"),
        (("bounds_0", 3), "bounds_0 rises"),
    ],
)
def test_newer_and_damaged_files(tmp_path, change, message):
    group = zarr.open_group(shutil.copytree(SAMPLE, tmp_path / "tiled.zarr"))
    if isinstance(change, dict):
        group.attrs["tenfold"] = {**group.attrs["tenfold"], **change}
    else:
        group[change[0]][...] = change[1]
    with pytest.raises(ten.FormatError, match=message) as caught:
        ten.load(tmp_path / "tiled.zarr")
    assert "tiled.zarr" in str(caught.value)


def test_a_reduction_sweeps_the_tiles_once(tmp_path):
    array = np.add.outer(np.arange(2000.0), np.arange(2000.0))
    tensor = ten.retile(ten.asarray(array, symmetry=ten.Symmetric(0, 1)), 32).materialize()
    with ten.options(memory_limit="4MB"):  # for small chunks
        ten.save(tmp_path / "m.zarr", tensor)
    with ten.options(memory_limit="8MB", compile="always"), ten.profile() as report:
        assert float(ten.load(tmp_path / "m.zarr").sum()) == array.sum()
    assert report.bytes_read < 1.2 * tensor.physical.nbytes


@pytest.mark.parametrize(
    "function",
    [
        lambda m: m * m + m,
        lambda m: m.sum(),
        lambda m: abs(m).max(axis=0),
        lambda m: m @ np.arange(300.0),
        lambda m: m @ m,
        lambda m: m[50:250:3].T + np.arange(67),
    ],
)
def test_tiles_stream(tmp_path, function):
    rows, columns = np.indices((300, 300))
    array = (rows * columns % 7.0) * (abs(rows - columns) < 100)
    tensor = ten.retile(ten.asarray(array, symmetry=ten.Symmetric(0, 1), sparsity="auto"), 16)
    ten.save(tmp_path / "band.zarr", tensor)
    with ten.options(memory_limit=tensor.physical.nbytes // 2), ten.profile() as report:
        result = function(ten.load(tmp_path / "band.zarr"))
        assert ten.explain(result).peak_bytes <= tensor.physical.nbytes // 2
        ten.save(tmp_path / "result.zarr", result)
    assert report.shards > 2
    np.testing.assert_array_equal(ten.load(tmp_path / "result.zarr"), function(array))

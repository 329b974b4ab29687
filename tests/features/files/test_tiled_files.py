"""Structured tensors in Zarr, and under a limit."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import tenfold as ten
from tests.support.structured_samples import sample

SAMPLE = Path(__file__).parent / "samples" / "tiled_version_1.zarr"


def sample_values():
    rows, columns = np.indices((10, 10))
    return (rows - columns) * (rows + columns + 1.0) * ((rows < 4) | (columns < 4))


def by_the_manual(path):
    """A reader that knows only the documented layout."""
    if isinstance(group := zarr.open(path), zarr.Array):
        return group[...]
    description = group.attrs["tenfold"]
    bounds = [group[f"bounds_{axis}"][...] for axis in range(len(description["shape"]))]
    dense = np.zeros(description["shape"], group["tiles"].dtype)
    for key, tile in zip(group["keys"][...], group["tiles"][...], strict=True):
        slices = [slice(own[place], own[place + 1]) for own, place in zip(bounds, key, strict=True)]
        dense[*slices] = tile = tile[*[slice(each.stop - each.start) for each in slices]]
        for each in description["symmetry"]:
            image = each["sign"] * (tile.conj() if each["conjugate"] else tile)
            dense[*[slices[axis] for axis in each["axes"]]] = image.transpose(each["axes"])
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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2 .* Upgrade"),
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

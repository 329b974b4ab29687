"""Zarr stores as xarray writes and reads them: packed values, dimension names, chunks and compression."""

import json
import shutil
import subprocess
import sys

import numcodecs
import numpy as np
import pytest
import xarray
import zarr

import tenfold as ten

pytestmark = [
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("ignore::xarray.SerializationWarning"),
]

WARM = np.array([[250.0, 285.5, np.nan], [0, 300.25, -1]])
PACKED = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -1}
ENCODINGS = [
    PACKED,
    {"dtype": "int32", "scale_factor": 0.01, "missing_value": -9},
    {"dtype": "int16", "_FillValue": -1},
    {"dtype": "int64", "_FillValue": 0},
    {"dtype": "float32", "_FillValue": -1.0},
    {"dtype": "float32", "add_offset": 0.1},
    {"dtype": "int8", "_Unsigned": "true", "_FillValue": -1, "scale_factor": 2.0, "add_offset": -2.0},
    {"dtype": "complex64", "_FillValue": -1 + 0j},
    {},
]


@pytest.fixture(params=[2, 3])
def version(request):
    return request.param


@pytest.fixture
def store(tmp_path, version):
    def written(encoding, values=WARM):
        variables = {"t": (("y", "x"), values, {"units": "K"}), "u": ("x", np.arange(values.shape[1]))}
        xarray.Dataset(variables).to_zarr(tmp_path / "g.zarr", mode="w", zarr_format=version, encoding={"t": encoding})
        return tmp_path / "g.zarr"

    return written


def opened(path, **keywords):
    return xarray.open_zarr(path, chunks=None, consolidated=True, **keywords)


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def contents(path):
    return {each: each.read_bytes() for each in path.rglob("*") if each.is_file()}


@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_loading_decodes_as_xarray_does(store, encoding):
    path = store(encoding)
    assert_same(ten.load(path)["t"], opened(path).t)
    assert_same(ten.load(path, decode=False)["t"], zarr.open_array(path / "t")[...])


@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        ("i1", {"_Unsigned": "true"}),
        ("u1", {"_Unsigned": "false"}),
        ("i1", {"dtype": "bool"}),
        (">i2", {"missing_value": [1, 2]}),
        ("i2", {"missing_value": float("nan")}),
        ("f2", {"missing_value": 1.0}),
    ],
)
def test_rarer_attributes(tmp_path, dtype, attributes):
    group = zarr.create_group(path := tmp_path / "g.zarr", zarr_format=2)
    attributes = {**attributes, "_ARRAY_DIMENSIONS": ["x"]}
    group.create_array("t", data=np.arange(-2, 3).astype(dtype), attributes=attributes, fill_value=None)
    assert_same(ten.load(path / "t"), xarray.open_zarr(path, chunks=None, consolidated=False).t)


def test_a_plain_arrays_fill_value_is_an_ordinary_number(tmp_path, version):
    zarr.create_array(path := tmp_path / "a.zarr", data=np.arange(4), fill_value=2, zarr_format=version)
    ten.save(path, ten.load(path) + 1)
    assert_same(ten.load(path), np.arange(1, 5))
    assert (zarr.open_array(path).fill_value, zarr.open_array(path).metadata.zarr_format) == (2, version)


def test_attributes_that_make_no_sense(tmp_path):
    zarr.create_array(path := tmp_path / "a.zarr", data=np.arange(4), attributes={"scale_factor": "large"})
    with pytest.raises(ten.FormatError, match="decode=False"):
        ten.load(path)
    ten.save(path, ten.load(path, decode=False) + 1)
    assert_same(ten.load(path), np.arange(1, 5))


@pytest.mark.parametrize("encoding", [ENCODINGS[number] for number in (0, 2, 3, 4, 6, 8)], ids=str)
def test_everyone_reads_what_was_saved_over_a_member(store, tmp_path, encoding):
    original, integers = shutil.move(store(encoding), tmp_path / "original"), np.array([[-1, 0, 1], [250, 3, 4]])
    for values in (WARM + 0.001, WARM.astype("f4"), integers):
        shutil.rmtree(tmp_path / "g.zarr", ignore_errors=True)
        ten.save((path := shutil.copytree(original, tmp_path / "g.zarr")) / "t", values)
        found = opened(path).t
        assert (found.dims, found.attrs) == (("y", "x"), {"units": "K"})
        for each in (found, ten.load(path / "t"), zarr.open_group(path)["t"][...]):
            assert_same(each, values)


def test_packed_numbers_are_saved_only_as_such(store):
    path = store(PACKED)
    packed, expected, before = ten.load(path / "t", decode=False), opened(path).t.values[::-1], contents(path)
    with pytest.raises(ten.DTypeError, match="decode=False"):
        ten.save(path / "t", packed)
    with pytest.raises(ten.DTypeError, match="stores int16"):
        ten.save(path / "t", packed / 2, decode=False)
    assert contents(path) == before
    ten.save(path / "t", packed[::-1], decode=False)
    assert_same(opened(path).t, expected)


def test_limits_in_packed_units_go_with_the_packing(tmp_path):
    attributes = {"scale_factor": 0.5, "valid_range": [0, 9], "units": "m"}
    zarr.create_array(path := tmp_path / "a.zarr", data=np.arange(4), attributes=attributes)
    ten.save(path, ten.load(path) + 100)
    assert dict(zarr.open_array(path).attrs) == {"units": "m"}


def test_new_members_get_dimension_names(store):
    path = store({})
    shapes = {"a": (2, 3), "b": (3, 2), "c": (3, 3), "d": (7, 2), "e": (), "y": (2,), "f": (7,)}
    for key, shape in shapes.items():
        ten.save(path / key, np.zeros(shape, int))
    found = opened(path)
    assert {key: found[key].dims for key in shapes} == {
        **{"a": ("y", "x"), "b": ("x", "y"), "c": ("c_dim_0", "c_dim_1"), "d": ("d_dim_0", "y")},
        **{"e": (), "y": ("y",), "f": ("d_dim_0",)},
    }
    for key, shape in shapes.items():
        assert_same(found[key], np.zeros(shape, int))


def test_a_member_changes_its_shape_only_if_the_dataset_still_opens(store):
    before = contents(path := store({}))
    with pytest.raises(ten.ShapeError, match="dimension 'x' has length 3"):
        ten.save(path / "t", np.ones((2, 4)))
    assert contents(path) == before
    for shape, names in (((5, 3), ("y", "x")), ((3,), ("x",))):
        ten.save(path / "t", np.ones(shape))
        assert (opened(path).t.dims, opened(path).t.shape) == (names, shape)


def test_a_tiled_tensor_stays_a_variable(store):
    path = store({}, values := np.add.outer(np.arange(4.0), np.arange(4.0)))
    ten.save(path / "t", ten.retile(ten.asarray(values + 1, symmetry=ten.Symmetric(0, 1)), 2))
    assert_same(opened(path).t, values + 1)


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "compressors": numcodecs.Zlib(7), "order": "F"},
        {"zarr_format": 2, "filters": [numcodecs.Delta("i8")], "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"compressors": zarr.codecs.BloscCodec(cname="lz4", clevel=3)},
        {"shards": (60, 42), "filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
    ],
)
def test_chunks_and_compression_stay(tmp_path, layout):
    values = np.arange(100 * 80).reshape(100, 80)
    before = zarr.create_array(path := tmp_path / "a.zarr", data=values, chunks=(30, 21), **layout).metadata
    with ten.options(memory_limit="30kB"):
        ten.save(path, ten.load(path) * 2)
    assert zarr.open_array(path).metadata == before
    assert_same(zarr.open_array(path)[...], values * 2)
    ten.save(path, zeros := np.full((130, 80), -0.0, "f4"))
    found = zarr.open_array(path)
    assert (found.chunks, len(found.compressors), found[...].tobytes()) == ((30, 21), 1, zeros.tobytes())


@pytest.mark.parametrize("codec", [numcodecs.Quantize(1, "f8"), numcodecs.Delta("f8"), numcodecs.AsType("f2", "f8")])
def test_codecs_that_round_do_not_stay(tmp_path, codec):
    zarr.create_array(path := tmp_path / "a.zarr", data=np.ones(50), filters=[codec], zarr_format=2)
    ten.save(path, values := np.random.default_rng(0).standard_normal(50))
    assert_same(zarr.open_array(path)[...], values)
    assert zarr.open_array(path).compressors


@pytest.mark.parametrize(("chunks", "shape"), [((4, 4), (400, 400)), ((1000, 2), (2, 1000))])
def test_chunks_that_do_not_suit_a_new_shape_are_chosen_afresh(tmp_path, chunks, shape):
    zarr.create_array(path := tmp_path / "a.zarr", shape=(chunks[0], 4), dtype=float, chunks=chunks)
    ten.save(path, np.ones(shape))
    assert zarr.open_array(path).chunks == shape


def test_shards_follow_the_chunks_that_they_fill(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", values := np.arange(400 * 200.0).reshape(400, 200))
    zarr.create_array(path := tmp_path / "a.zarr", shape=values.shape, dtype=float, chunks=(400, 10))
    keys, write = [], zarr.storage.LocalStore.set
    monkeypatch.setattr(zarr.storage.LocalStore, "set", lambda own, key, x: keys.append(key) or write(own, key, x))
    with ten.options(memory_limit="200kB"):
        ten.save(path, ten.load(tmp_path / "a.npy") + 1)
    assert len(keys) == len(set(keys)) > 20
    assert_same(zarr.open_array(path)[...], values + 1)


def test_a_damaged_neighbour_stops_a_save_before_it_changes_anything(store, version):
    path = store(PACKED)
    (path / "u" / (".zarray" if version == 2 else "zarr.json")).write_text("{")
    before = contents(path)
    with pytest.raises(ten.FormatError):
        ten.save(path / "t", WARM)
    assert contents(path) == before


def test_nested_groups_are_consolidated_as_zarr_would(tmp_path, version):
    root = zarr.create_group(path := tmp_path / "g.zarr", zarr_format=version, attributes={"a": 1})
    for key in ("a/b/t", "a-b/t", "A/t", "a/u", "a/c/t"):
        root.create_array(key, data=np.arange(3))
    root.create_group("empty")
    zarr.consolidate_metadata(path)
    ten.save(path / "a/b/t", np.ones(5))

    def seen(**keywords):
        members = zarr.open_group(path, mode="r", **keywords).members(max_depth=None)
        return {key: json.dumps([getattr(x, "shape", None), dict(x.attrs)]) for key, x in members}

    assert seen(use_consolidated=True) == seen(use_consolidated=False)


@pytest.mark.endurance
def test_processes_save_members_of_one_group(store):
    program = """if True:
        import sys, numpy as np, tenfold as ten
        for number in range(60):
            ten.save(sys.argv[1], np.full(3, number, ("i2", "f8")[number % 2]))
    """
    path = store({})
    children = [subprocess.Popen([sys.executable, "-c", program, path / key]) for key in "abc"]
    assert [child.wait() for child in children] == [0, 0, 0]
    for key in "abc":
        assert_same(opened(path)[key], np.full(3, 59.0))

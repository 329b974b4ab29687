"""`from_array`, and Zarr stores at a URL."""

import functools
import http.server
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

import tenfold as ten
from tests.support.platforms import IS_WINDOWS, posix_only

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

TABLE = np.random.default_rng(0).random((2003, 40))


class Sliceable:
    def __init__(self, array, chunks=None):
        self.array, self.shape, self.dtype, self.chunks, self.keys = array, array.shape, array.dtype, chunks, []

    def __getitem__(self, key):
        self.keys.append(key)
        return self.array[key]


@pytest.fixture(params=[".h5", ".nc", ".zarr"])
def opened(request, tmp_path):
    if IS_WINDOWS and request.param == ".nc" and "shared_or_copied" not in request.node.name:
        pytest.skip("Windows does not tell whether netCDF has opened a file for writing")
    ten.save(path := tmp_path / f"a{request.param}", {"x": TABLE}, chunks=(100, 40))
    return functools.partial({".h5": h5py.File, ".nc": netCDF4.Dataset, ".zarr": zarr.open}[request.param], path)


def close(file):
    getattr(file, "close", bool)()


def test_a_source_streams_after_its_file_is_closed(opened, backend):
    x = ten.from_array((file := opened(mode="r"))["x"])
    close(file)
    with ten.options(memory_limit="200kB"), ten.profile() as report:
        assert ten.explain(x.sum(axis=0)).passes[0].shard_shape[1] % 100 == 0
        np.testing.assert_allclose(x.sum(axis=0), TABLE.sum(axis=0))
    assert report.bytes_read == TABLE.nbytes


def test_a_change_is_noticed(opened):
    x = ten.from_array((file := opened(mode="r"))["x"])
    close(file)
    (file := opened(mode="r+"))["x"][0] = 0
    close(file)
    with pytest.raises(ten.FormatError, match="has changed"):
        np.asarray(x)


def test_a_file_that_is_open_for_writing_must_be_shared_or_copied(opened):
    if isinstance(source := (file := opened(mode="r+"))["x"], zarr.Array):  # it holds back no writes
        source = zarr.array(TABLE)
    with pytest.raises(ten.ArgumentError, match="Pass copy=False"):
        ten.from_array(source)
    shared, copied = ten.from_array(source, copy=False), ten.from_array(source, copy=True)
    source[0] = 7
    shared[1] = 8
    assert np.array_equal(shared[:2, 0], [7, 8]) and np.array_equal(copied, TABLE) and source[1, 0] == TABLE[1, 0]
    close(file)


def test_any_sliceable_is_read_once_by_its_chunks():
    source = Sliceable(TABLE.astype(">f8"), chunks=(70, 40))
    with ten.options(memory_limit="200kB"):
        x = ten.from_array(source, copy=False)
        assert not source.keys and float(x.max()) == TABLE.max()
    assert [key[0].start % 70 for key in source.keys] == [0] * len(source.keys)
    assert sum(TABLE[key].size for key in source.keys) == TABLE.size and len(source.keys) > 3


@pytest.mark.parametrize("copy", [None, False])
def test_masked_and_scaled_variables_give_what_slicing_does(tmp_path, copy):
    copy = False if IS_WINDOWS else copy
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("n", 3)
        file.createVariable("packed", "i2", ["n"], fill_value=-1).scale_factor = 0.5
        file.createVariable("counts", "i2", ["n"], fill_value=-1)
        file.createVariable("unwritten", "f4", ["n"])
        file.createVariable("whole", "i4", ["n"])
        for each in file.variables.values():
            each[:2] = [1, 2]
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        for key in ("packed", "counts", "unwritten"):
            np.testing.assert_array_equal(ten.from_array(file[key], copy=copy), [1, 2, np.nan])
        with pytest.raises(ten.DTypeError, match="masked elements"):
            np.asarray(ten.from_array(file["whole"], copy=copy))
        file.set_auto_maskandscale(False)
        assert ten.from_array(file["packed"], copy=copy).tolist() == [2, 4, -1]


def test_bad_sources():
    with pytest.raises(ten.DTypeError, match="shape, dtype and slicing"):
        ten.from_array([1, 2])
    with pytest.raises(ten.DTypeError, match="only booleans and numbers"):
        ten.from_array(Sliceable(np.array(["a"])), copy=False)
    for wrong, error in ((TABLE[:1], ten.ShapeError), (TABLE * 1j, ten.DTypeError)):
        (source := Sliceable(TABLE)).array = wrong
        with pytest.raises(error, match="a slice of"):
            np.asarray(ten.from_array(source, copy=False))


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        return self.send_error(500) if self.server.is_broken and "/c/" in self.path else super().do_GET()

    def do_PUT(self):
        (path := Path(self.translate_path(self.path))).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(201)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as made:
        made.asked, made.is_broken, made.url = [], False, f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


def test_a_store_on_a_server(server, tmp_path):
    members = {"x": TABLE, "name": np.array(["a", "b"]), "eye": ten.asarray(np.eye(300), sparsity="auto")}
    with ten.options(memory_limit="200kB"):
        ten.save(url := f"{server.url}/g.zarr", members, chunks={"x": (100, 40)})
        assert np.array_equal(zarr.open(tmp_path / "g.zarr")["x"], TABLE)
        found = ten.load(url)
        np.testing.assert_allclose(found["x"].sum(axis=0), TABLE.sum(axis=0))
    assert found["name"].tolist() == ["a", "b"] and np.array_equal(found["eye"], np.eye(300))
    x = ten.load(f"{url}/x")
    server.asked.clear()
    assert np.array_equal(x[150], TABLE[150]) and server.asked == ["/g.zarr/x/c/1/0"]
    for taken in (url, f"{url}/x", f"{url}/new"):
        with pytest.raises(OSError, match="Save under a new name"):
            ten.save(taken, x + 1)


def test_a_failing_server_gives_no_fill_values(server, tmp_path):
    ten.save(tmp_path / "x.zarr", TABLE)
    with pytest.raises(FileNotFoundError, match="no Zarr array") as caught:
        ten.load(server.url.replace("//", "//me:secret@") + "/y.zarr")
    assert "secret" not in str(caught.value)
    x, server.is_broken = ten.load(server.url.replace("//", "//me:secret@") + "/x.zarr"), True
    with pytest.raises(ten.TenfoldError, match="500") as caught:
        np.asarray(x)
    assert "secret" not in str(caught.value)


def test_other_formats_must_be_local(server, tmp_path):
    with pytest.raises(ten.UnsupportedError, match=r"\.nc file must be local"):
        ten.save(f"{server.url}/a.nc", {"x": TABLE})
    for name in ("a.npy", "a.zarr"):
        ten.save(url := f"file://{tmp_path}/{name}", TABLE)
        assert np.array_equal(ten.load(url), TABLE)


def test_connections_are_closed_at_exit(server, tmp_path):
    ten.save(tmp_path / "x.zarr", TABLE)
    program = f"import tenfold as ten; print(ten.load('{server.url}/x.zarr').shape)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60, check=True)
    assert (done.stdout, done.stderr) == (f"{TABLE.shape}\n", "")


@posix_only
@pytest.mark.parametrize("name, opener", [("a.nc", netCDF4.Dataset), ("a.h5", h5py.File)])
def test_another_file_of_the_same_name_is_never_read(tmp_path, monkeypatch, name, opener):
    (tmp_path / "other").mkdir()
    ten.save(tmp_path / name, {"x": np.ones(3)})
    ten.save(tmp_path / "other" / name, {"x": np.zeros(3)})
    monkeypatch.chdir(tmp_path)
    with opener(name) as file:
        before = ten.from_array(file["x"])
        monkeypatch.chdir("other")
        assert before.tolist() == [1, 1, 1]
        with pytest.raises(ten.ArgumentError, match="may no longer be the file"):
            ten.from_array(file["x"])
    with opener(name) as file:
        ten.save(name, {"x": np.arange(3.0)})
        with pytest.raises(ten.ArgumentError, match="may no longer be the file"):
            ten.from_array(file["x"])
        assert ten.from_array(file["x"], copy=False).tolist() == [0, 0, 0]

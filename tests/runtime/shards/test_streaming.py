"""Plans that are cut to fit `memory_limit`."""

import os
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import pytest

import tenfold as ten
from tests.features.files.test_files import small_files
from tests.fuzzers.tensors import random_programs
from tests.runtime.shards.sharded_programs import PROGRAMS, TABLE

LIMIT = 300_000


@pytest.fixture
def table(tmp_path):
    np.save(tmp_path / "table.npy", TABLE)
    with ten.options(memory_limit=LIMIT):
        yield ten.load(tmp_path / "table.npy")


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_kind_of_plan(table, name, backend):
    result = PROGRAMS[name](table)
    plan = ten.explain(result)
    with ten.profile() as report:
        np.testing.assert_array_equal(np.asarray(result), PROGRAMS[name](TABLE), strict=True)
    assert plan.peak_bytes <= LIMIT
    assert report.shards == plan.shards > 2
    assert report.bytes_written == sum(each.bytes_written for each in plan.passes)
    assert report.bytes_read <= sum(each.bytes_read for each in plan.passes)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_tensor_in_memory_is_cut_too(name):
    with ten.options(memory_limit=LIMIT):
        result = PROGRAMS[name](ten.asarray(TABLE) + 0)
        np.testing.assert_array_equal(np.asarray(result), PROGRAMS[name](TABLE), strict=True)


class Stored(random_programs.Program):
    """Most inputs are files."""

    largest = 20_000

    def new(self, shape=None):
        array, tensor = super().new(shape)
        if self.choose.random() < 0.4:
            return array, tensor
        path = os.path.join(self.folder, f"{len(self.log)}.npy")
        np.save(path, np.asarray(array, order=self.choose.choice("CCF")))
        return array, ten.load(path)


@pytest.mark.parametrize("first", range(0, 120, 20))
def test_random_programs_under_tiny_limits(tmp_path, first):
    with ten.profile() as report:
        for seed in range(first, first + 20):
            program = Stored(seed)
            program.folder = tempfile.mkdtemp(dir=tmp_path)
            with ten.options(memory_limit=[6000, 12_000, 40_000][seed % 3], compile="auto" if seed % 5 else "always"):
                try:
                    program.run()
                except ten.OutOfMemory as error:
                    assert "sort" in str(error)
    assert report.shards > 100


@pytest.mark.parametrize("name", ["sum", "mean", "scan down", "scatter", "gram"])
def test_rounding_is_close_and_repeats_on_any_threads(table, name, compiled):
    def run(x):
        return np.asarray(PROGRAMS[name](x / 1.01))

    results = []
    for threads in (1, 2, 3):
        with ten.options(threads=threads):
            results.append(run(table))
    np.testing.assert_allclose(results[0], run(TABLE), rtol=1e-11, atol=1e-8)
    assert len({each.tobytes() for each in results}) == 1


def test_standardising_takes_three_passes_and_a_gram_matrix_one_more(table, tmp_path, compiled):
    z, expected = ((x - x.mean(axis=0)) / x.std(axis=0) for x in (table, TABLE))
    with ten.options(memory_limit="800kB"), ten.profile() as report:
        ten.save(tmp_path / "z.npy", z)
        np.testing.assert_allclose(np.asarray(z.T @ z), expected.T @ expected, atol=1e-9)
    np.testing.assert_allclose(np.load(tmp_path / "z.npy"), expected, atol=1e-12)
    assert report.bytes_read <= 4 * TABLE.nbytes
    assert report.bytes_written == TABLE.nbytes


def test_reductions_of_one_file_share_a_pass(table):
    with ten.profile() as report:
        ten.materialize(table.sum(axis=0), table.max(axis=0))
    assert report.bytes_read == TABLE.nbytes


def test_explain_shows_the_passes_and_runs_nothing(table):
    with ten.profile() as report:
        plan = ten.explain(table - table.mean(axis=0))
    assert (report.launches, report.numpy_steps, report.bytes_read) == (0, 0, 0)
    assert [(each.places, each.bytes_read, each.bytes_written) for each in plan.passes] == [
        (("memory",), TABLE.nbytes, 0),
        (("disk",), TABLE.nbytes, TABLE.nbytes),
    ]
    assert f"Pass 2: subtract to disk, in {plan.passes[1].shards} shards" in str(plan)
    assert "Pass 2" in plan._repr_html_()


def test_shards_cover_a_tensor_once(table):
    for tensor, place in ((table, "table.npy"), (table + 1, "disk"), (ten.ones(3), "memory")):
        visits = np.zeros(tensor.shape)
        for shard in tensor.physical.shards:
            visits[shard.slices] += 1
            assert shard.place.endswith(place)
        assert (visits == 1).all()
        assert len(tensor.physical.shards) > 3 or place == "memory"


def test_a_step_that_cannot_be_cut_is_refused_before_anything_runs(table):
    result = ten.sort((table - table.mean()).ravel())
    with ten.profile() as report, pytest.raises(ten.OutOfMemory, match=r"sort at .*test_streaming.py.* 300,000"):
        np.asarray(result)
    assert report.bytes_read == 0
    with ten.options(memory_limit=None):
        np.testing.assert_allclose(np.asarray(result), np.sort((TABLE - TABLE.mean()).ravel()))


def test_a_bad_index_raises_and_nothing_is_lost(table):
    result = table[ten.arange(2000) + 0].sum(axis=1)[:5]
    for _ in range(2):
        with pytest.raises(IndexError, match="out of bounds"):
            np.asarray(result)
    assert float(table.sum()) == TABLE.sum()


def test_spills_have_no_name_and_are_closed(table, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = len(os.listdir("/dev/fd"))
    result = np.cumsum(np.cumsum(table, axis=0)[::-1], axis=0)
    assert [each.places for each in ten.explain(result).passes] == [("disk",)] * 2
    result.materialize()
    assert os.listdir(tmp_path) == ["table.npy"]
    result[0] = 1
    assert float(result.sum()) == np.cumsum(np.cumsum(TABLE, axis=0)[::-1], axis=0)[1:].sum() + 97
    del result
    with small_files(), pytest.raises(ten.FileError, match="spill file in"):
        (table + 1).materialize()
    assert len(os.listdir("/dev/fd")) <= before


def test_fused_functions_and_skeletons_stream(table, traced):
    def centred(x):
        return (x - x.max(axis=0)).sum(axis=1)

    for wrapped, argument in ((ten.fuse(centred), table), (ten.fuse(centred), TABLE), (ten.skeleton(centred), table)):
        result = wrapped(argument)
        assert not isinstance(result, ten.Tensor) or ten.explain(result).peak_bytes <= LIMIT
        np.testing.assert_array_equal(np.asarray(result), centred(TABLE))
    assert not table.is_materialized


def test_printing_reads_only_the_corners(table):
    with ten.options(memory_limit=None):
        huge = ten.broadcast_to(table, (10**6, *table.shape)) + 1
        with ten.profile() as report:
            assert str(huge) == str(np.broadcast_to(TABLE + 1, huge.shape))
    assert report.bytes_read < 100_000


def test_planning_memory_does_not_grow_with_the_data():
    peaks = []
    for rows in (10**6, 10**9):
        x = ten.random.default_rng(0).random((rows, 100))
        tracemalloc.start()
        with ten.options(memory_limit="10MB"):
            assert ten.explain((x - x.mean(axis=0)).argmax()).peak_bytes <= 10**7
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 10**7


@pytest.mark.parametrize(("progress", "is_shown"), [(True, True), (False, False), ("auto", False)])
def test_progress(table, capsys, progress, is_shown):
    shards = ten.explain(table.sum()).shards
    with ten.options(progress=progress):
        float(table.sum())
    assert (f"{shards}/{shards}" in capsys.readouterr().err) is is_shown


RESIDENT = """
import sys, psutil, tenfold as ten
ten.configure(memory_limit="16MB")
def run(rows):
    ten.save(sys.argv[1], ten.arange(rows * 100.0).reshape(rows, 100))
    x = ten.load(sys.argv[1])
    ten.save(sys.argv[1], x.T - x.mean())
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
small = run(30_000)
print(run(400_000) - small)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("suffix", [".npy", ".zarr"])
def test_resident_memory_does_not_follow_the_file(tmp_path, suffix):
    assert int(subprocess.check_output([sys.executable, "-c", RESIDENT, tmp_path / f"320 MB{suffix}"])) < 60e6


@pytest.mark.parametrize("limit", [None, LIMIT])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_loop_over_rows_does_not_read_the_file_each_time(table, limit, axis):
    def standardised(x):
        return (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True)

    with ten.options(memory_limit=limit), ten.profile() as report:
        result = standardised(table)
        rows = [np.asarray(result[row]) for row in range(20)]
    np.testing.assert_allclose(rows, standardised(TABLE)[:20], atol=1e-12)
    assert report.bytes_read < (0.5 if axis == 1 else 4) * TABLE.nbytes


def test_joining_many_files_spills_nothing(tmp_path):
    pieces = np.arange(400_000.0).reshape(200, 20, 100)
    for number, piece in enumerate(pieces):
        np.save(tmp_path / f"{number}.npy", piece)
    with ten.options(memory_limit="1MB"), ten.profile() as report:
        joined = ten.concat([ten.load(tmp_path / f"{number}.npy") for number in range(200)])
        np.testing.assert_allclose(joined.var(axis=0), pieces.var(axis=(0, 1)))
    assert (report.bytes_read, report.bytes_written) == (2 * pieces.nbytes, 0)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_shard_of_a_long_join_plans_only_its_own_pieces(table, monkeypatch, axis):
    monkeypatch.delattr("tenfold._runtime.shards.views.update")
    places = range(0, TABLE.shape[axis], -(-TABLE.shape[axis] // 40))

    def program(x):
        pieces = [x[at : at + places.step] if axis == 0 else x[:, at : at + places.step] for at in places]
        return np.concatenate([piece + number for number, piece in enumerate(pieces)], axis)

    np.testing.assert_array_equal(np.asarray(program(table)), program(TABLE), strict=True)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_writing_one_part_of_complex_numbers(tmp_path, dtype, backend):
    np.save(path := tmp_path / "z.npy", expected := (np.arange(60_000) * (1 + 2j)).astype(dtype))
    with ten.options(memory_limit="200kB"):
        for z in (expected, tensor := ten.load(path)):
            z.imag[::2] = np.inf
            z.real *= -1
        ten.save(path, tensor)
    assert np.load(path).tobytes() == expected.tobytes()


def test_a_gather_from_a_reshape_that_needs_a_copy(backend):
    array, rows = np.asfortranarray(np.arange(9 * 2047.0).reshape(3, 3, 2047)), np.arange(17) * 120
    with ten.options(memory_limit="80kB"):
        found = np.asarray(np.take(ten.asarray(array, copy=False).reshape(2047, 3, 3), ten.asarray(rows), 0))
    assert np.array_equal(found, array.reshape(2047, 3, 3)[rows])

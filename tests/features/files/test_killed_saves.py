"""A save that is killed before any one of its steps leaves the old or the new contents, for every reader."""

import itertools
import os
import shutil
import signal
import sys
import traceback

import numpy as np
import pytest
import safetensors.numpy
import xarray
import zarr

import tenfold as ten
from tenfold._features.files import drafts
from tests.support.platforms import posix_only

pytestmark = [
    pytest.mark.filterwarnings(f"ignore:{message}")
    for message in (".*fork", "Consolidated metadata", "Failed to open Zarr store with consolidated", "Object at")
] + [posix_only]

OLD = np.add.outer(np.arange(4.0), np.arange(4.0))
NEW = OLD * OLD + 0.1
CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.link", "os.chmod", "os.chown", "os.truncate"}


def is_killed_at(step, function, is_step=lambda: True):
    """Run it in a child, which dies before its change to the disk, or its wait for the disk, of this number."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    steps, fsync = itertools.count(), os.fsync

    def count():
        if is_step() and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def watch(event, arguments):
        if event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            count()

    try:
        os.fsync = lambda number: (count(), fsync(number))
        sys.addaudithook(watch)
        function()
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def visible(folder):
    """All that a reader could meet, outside the hidden folders of saves."""
    files = [path for path in folder.rglob("*") if path.is_file() and ".draft" not in str(path)]
    return frozenset([(path, path.read_bytes()) for path in files]), len(list(folder.rglob("*.draft/old")))


def age(values):
    found = np.asarray(values)
    assert np.array_equal(found, OLD) or np.array_equal(found, NEW), found
    return "old" if np.array_equal(found, OLD) else "new"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.endurance)


@pytest.fixture(params=["visible steps", slow("all steps")])
def sweep(request, tmp_path):
    start, folder, seen, states = tmp_path / "start", tmp_path / "work", {}, [None]

    def is_step():
        states.append(visible(folder))
        return request.param == "all steps" or states[-1] != states[-2]

    def run(make, target, ages_in, new=NEW):
        """For every state, `ages_in` says what each reader finds, and None where it finds no array."""
        start.mkdir()
        make(start)
        ten.save(shutil.copytree(start, folder) / target, new)  # so that no child has to import or compile
        complete = {path for path, _ in visible(folder)[0]}
        for step in itertools.count():
            shutil.rmtree(folder)
            shutil.copytree(start, folder)
            is_killed = is_killed_at(step, lambda: ten.save(folder / target, new), is_step)
            if (state := visible(folder)) not in seen:
                seen[state] = ages_in(folder)
                ten.save(folder / target, new)
                assert ages_in(folder) == {"new"}
                assert {path for path, _ in visible(folder)[0]} == complete
                assert not list(folder.rglob(f".{os.path.basename(target)}.*"))
            if not is_killed:
                assert (step > 1, seen[state]) == (True, {"new"})
                return list(seen.values())

    return run


def tiled(values):
    return ten.retile(ten.asarray(values, symmetry=ten.Symmetric(0, 1)), 2).materialize()


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors"])
def test_files(sweep, suffix):
    def ages_in(folder):
        read = safetensors.numpy.load_file if suffix == ".safetensors" else np.load
        return {age(x if suffix == ".npy" else x["arr_0"]) for x in (read(folder / name), ten.load(folder / name))}

    name = f"a{suffix}"
    assert sweep(lambda folder: ten.save(folder / name, OLD), name, ages_in) == [{"old"}, {"new"}]


@pytest.mark.parametrize("version", [3, slow(2)])
def test_zarr_arrays(sweep, version):
    def make(folder):
        zarr.create_array(folder / "a.zarr", data=OLD.astype(int), chunks=(2, 4), zarr_format=version)
        (folder / "a.zarr" / "notes.txt").write_text("mine")

    def ages_in(folder):
        assert (folder / "a.zarr" / "notes.txt").read_text() == "mine"
        return {age(zarr.open_array(folder / "a.zarr", mode="r")[...]), age(ten.load(folder / "a.zarr"))}

    assert sweep(make, "a.zarr", ages_in) == [{"old"}, {"new"}]


@pytest.mark.endurance
@pytest.mark.parametrize(("old", "new"), [(tiled, tiled), (tiled, np.asarray), (np.asarray, tiled)])
def test_tiled_tensors(sweep, old, new):
    def make(folder):
        ten.save(folder / "a.zarr", old(OLD))

    found = sweep(make, "a.zarr", lambda folder: {age(ten.load(folder / "a.zarr"))}, new(NEW))
    assert found == [{"old"}, {"new"}]


def dataset(version, group, is_packed):
    def make(folder):
        packing = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 3.0, "_FillValue": -99} if is_packed else {}
        found = xarray.Dataset({"t": (("y", "x"), OLD), "u": (("y", "x"), OLD)}, attrs={"title": "mine"})
        found.to_zarr(folder / "g.zarr", group=group, zarr_format=version, encoding={"t": packing})
        zarr.consolidate_metadata(folder / "g.zarr" / group)

    return make


def readers(group, key):
    def ages_in(folder):
        root, ages = folder / "g.zarr", set()
        for place, inner in {(root, group), (root / group, "")}:
            found = xarray.open_zarr(place, group=inner, chunks=None)
            assert (age(found.u), found.attrs) == ("old", {"title": "mine"})
            ages.add(age(found[key]) if key in found else None)
            if (array := zarr.open_group(place, mode="r").get(f"{inner}/{key}".lstrip("/"))) is not None:
                ages.add(age(array[...] * array.attrs.get("scale_factor", 1) + array.attrs.get("add_offset", 0)))
        found = ten.load(root / group)  # last, since it completes a save that stopped between two renames
        assert key in found or key != "t"
        return ages | {age(found[key]) if key in found else None}

    return ages_in


@pytest.mark.parametrize(
    ("version", "group", "is_packed"),
    [(2, "", True), (3, "", True), *[slow(v, *rest) for v in (2, 3) for rest in (("", False), ("inner", True))]],
)
def test_members_of_a_dataset(sweep, tmp_path, version, group, is_packed):
    found = sweep(dataset(version, group, is_packed), f"g.zarr/{group}/t", readers(group, "t"))
    assert found == sorted(found, key=lambda ages: ages == {"new"})
    assert set(map(frozenset, found)) == {frozenset(["old"]), frozenset(["new"])}
    assert age(xarray.open_zarr(tmp_path / "work/g.zarr", group=group, consolidated=True, chunks=None).t) == "new"


@pytest.mark.endurance
@pytest.mark.parametrize("version", [2, 3])
def test_a_new_member(sweep, version):
    assert not any(["old" in ages for ages in sweep(dataset(version, "", True), "g.zarr/v", readers("", "v"))])


@pytest.mark.parametrize(("version", "is_packed"), [(3, False), slow(3, True), slow(2, False), slow(2, True)])
def test_where_folders_cannot_be_exchanged(sweep, monkeypatch, version, is_packed):
    """As on NFS. Between the two renames other readers find no array, rather than one full of its fill value."""
    monkeypatch.setattr(drafts, "_exchange", lambda *paths: False)
    found = sweep(dataset(version, "", is_packed), "g.zarr/t", readers("", "t"))
    assert [ages for ages in found if len(ages) > 1] == [{None, "new"}]


def test_a_load_completes_a_save_that_stopped_between_two_renames(tmp_path, monkeypatch):
    def save():
        sys.addaudithook(
            lambda event, paths: event == "os.rename" and paths[1] == str(path) and os.kill(os.getpid(), 9)
        )
        ten.save(path, NEW)

    monkeypatch.setattr(drafts, "_exchange", lambda *paths: False)
    ten.save(path := tmp_path / "a.zarr", OLD)
    assert is_killed_at(-1, save)
    assert not path.exists()
    assert age(ten.load(path)) == age(zarr.open_array(path)[...]) == "new"
    old = ten.load(path)
    ten.save(path, OLD)
    assert age(old) == "new"


@pytest.mark.parametrize("target", ["a.npy", "a.npz", "a.safetensors", "g.zarr/t"])
def test_all_is_on_the_disk_before_it_gets_its_name(tmp_path, monkeypatch, target):
    """A power cut keeps only what was synced. So contents are synced before they are visible, and their name after."""
    dataset(3, "", True)(tmp_path)
    if "zarr" not in target:
        ten.save(tmp_path / target, NEW)
    synced, fsync, changes = set(), os.fsync, []

    def inodes():
        return {path: path.stat().st_ino for path in tmp_path.rglob("*") if ".draft" not in str(path)}

    def watched(number):
        nonlocal known
        now, own = inodes(), os.fstat(number).st_ino
        if arrived := [path for path in now if now[path] != known.get(path) and path.name != ".unconsolidated"]:
            assert {now[path] for path in arrived} <= synced
            assert own == min(arrived).parent.stat().st_ino
            changes.append(min(arrived))
        known = now
        synced.add(own)
        fsync(number)

    known = inodes()
    monkeypatch.setattr(os, "fsync", watched)
    ten.save(tmp_path / target, OLD)
    assert tmp_path / target in changes
    assert inodes().items() <= known.items()

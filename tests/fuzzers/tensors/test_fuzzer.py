"""A short seeded run of the fuzzer, and checks that its parts can fail."""

import signal
import subprocess
import sys

import pytest

from tests import ROOT
from tests.fuzzers.tensors import fuzz
from tests.fuzzers.tensors.fuzzed_programs import KINDS, case_for
from tests.fuzzers.tensors.planted_bugs import BUGS, SOURCE
from tests.support.other_platforms import compiled, compiling_everywhere
from tests.support.platforms import posix_only


def test_a_short_run():
    tally = fuzz.fuzz(0, 150, kinds=set(KINDS) - {"wgpu"})
    assert tally["failures"] == 0
    assert tally["threaded"] > 10
    assert set(tally) >= set(KINDS) - {"wgpu"}


def test_a_failure_is_shrunk(monkeypatch):
    monkeypatch.setattr(fuzz, "failure", lambda case: {2, 5} <= set(case.steps) and case.extents[3] > 20)
    least = fuzz.shrunk(case_for(0)._replace(steps=tuple(range(9)), extents=(9, 255, 64, 4097), kind="fuse"))
    assert (least.steps, least.extents, least.kind) == ((2, 5), (3, 3, 3, 128), "plain")


@posix_only
@pytest.mark.parametrize(("at_end", "place"), [(True, 101), (False, -1)])
def test_guard_pages_catch_one_stray_byte(at_end, place):
    program = (
        "import ctypes, numpy, tenfold; from tests.fuzzers.tensors import guard_pages\n"
        f"with guard_pages.guarded({at_end}): x = numpy.asarray(tenfold.asarray(numpy.ones(101, bool)))\n"
        f"ctypes.string_at(x.ctypes.data, 101); print(flush=True); ctypes.string_at(x.ctypes.data + {place}, 1)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True)
    assert (done.stdout, -done.returncode in (signal.SIGSEGV, signal.SIGBUS)) == (b"\n", True)


@pytest.mark.parametrize("name", BUGS)
def test_each_bug_can_still_be_planted(name):
    file, old, _ = BUGS[name]
    assert (SOURCE / file).read_text().count(old) == 1


def test_kernels_compile_for_other_platforms():
    with compiling_everywhere():
        for case in map(case_for, range(15)):
            fuzz.run(case._replace(kind="plain"))
    assert len(compiled) > 40

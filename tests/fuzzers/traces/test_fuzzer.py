"""A short seeded run of the trace fuzzer."""

from tests.fuzzers.templates import lines, report
from tests.fuzzers.traces import fuzz


def test_a_short_run():
    fused, failures = fuzz.fuzz(range(1, 31))
    assert failures == [] and fused > 20


def test_a_failure_is_shrunk():
    def failure(_, program):
        return "b" in [line.strip() for line in lines(program)]

    assert report(7, ["a", ("if p:", ["b", "c"]), "d"], failure) == "seed 7\n    b\nTrue"

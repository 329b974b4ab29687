"""A short seeded run of the trace fuzzer."""

from tests.fuzzers.traces import fuzz


def test_a_short_run():
    fused, failures = fuzz.fuzz(range(1, 31))
    assert failures == [] and fused > 20


def test_a_failure_is_shrunk(monkeypatch):
    monkeypatch.setattr(fuzz, "failure", lambda _, program: "b" in [x.strip() for x in fuzz.lines(program)])
    assert fuzz.report(7, ["a", ("if p:", ["b", "c"]), "d"]) == "seed 7\n    b\nTrue"

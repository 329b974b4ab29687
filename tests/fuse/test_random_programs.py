"""A short seeded run of the trace fuzzer."""

import trace_fuzz


def test_a_short_run():
    fused, failures = trace_fuzz.fuzz(range(1, 31))
    assert failures == [] and fused > 20


def test_a_failure_is_shrunk(monkeypatch):
    monkeypatch.setattr(trace_fuzz, "failure", lambda _, program: "b" in [x.strip() for x in trace_fuzz.lines(program)])
    assert trace_fuzz.report(7, ["a", ("if p:", ["b", "c"]), "d"]) == "seed 7\n    b\nTrue"

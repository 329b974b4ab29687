import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tenfold as ten
from tests.support.child_process import output_of

PROGRAM = """\
x = ten.asarray(np.ones(100_003))
y = ten.log1p(x) * 3.25 - x
total = float(y.sum())
ordered = np.sort(x + 1).materialize()
distinct = np.unique(x)
"""


def profiled(name="program.py"):
    with ten.options(compile="always"), ten.profile() as counts:
        exec(compile(PROGRAM, name, "exec"), {"np": np, "ten": ten})
    return counts


def test_each_line_has_its_own_costs():
    counts = profiled()
    lines = {int(line.source.removeprefix("program.py:")): line for line in counts.lines}
    assert lines[2].running > 0 and lines[2].planning > 0 and not lines[2].evaluations
    assert lines[2].bytes_moved + lines[3].bytes_moved == pytest.approx(800_024 + 8, abs=2)
    assert lines[3].evaluations == {"float()": 1}
    assert lines[4].evaluations == {"materialize()": 1} and lines[4].numpy_steps == {"sort": 1}
    assert lines[4].bytes_moved == 4 * 800_024 and lines[5].numpy_steps == {"unique": 1} and lines[5].running > 0
    assert 0 < sum(line.seconds for line in counts.lines) < counts.seconds
    assert "program.py:3  evaluated for float() x 1" in str(counts) and "NumPy ran unique x 1" in str(counts)


def test_compiling_is_charged_to_the_kernel_s_line(compiled):
    (ten.arange(9) + 1).materialize()  # loading the compiler is charged to the line that first reads
    with ten.profile() as counts:
        y = ten.cbrt(ten.arange(99, dtype=ten.float32)) ** 7 // 3
        y.materialize()
    writer, reader = sorted(counts.lines, key=lambda line: int(line.source.rpartition(":")[2]))
    assert counts.compilations == 1 and writer.compiling > 0 == reader.seconds


def test_loading_the_compiler_is_charged_to_the_program():
    program = """
        with ten.options(compile="always"), ten.profile() as counts:
            ten.sin(ten.arange(9.0)).sum().item()
        print(*{line.source.partition(":")[0] for line in counts.lines})
    """
    assert output_of(program) == ["<string>"]


def test_small_graphs_and_unasked_evaluations_are_named():
    with ten.profile() as counts:
        x = ten.zeros(3)
        for _ in range(2000):
            x = x + 1
    assert "a long unread history" in str(counts) and "add (uncompiled)" in str(counts)


def test_a_skeleton_s_time_goes_to_its_body():
    skeleton = ten.skeleton(body := lambda x: x * 2)
    [skeleton(np.ones(4)) for _ in range(3)]
    with ten.profile() as counts:
        skeleton(np.ones(4))
    assert [(line.source, line.bytes_moved) for line in counts.lines] == [
        (f"{__file__}:{body.__code__.co_firstlineno}", 64)
    ]
    assert counts.launches == 1


def test_chrome_trace(tmp_path):
    name = 'odd "name"\\.py'
    counts = profiled(name)
    counts.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"planning", "running"} <= {event["cat"] for event in events}
    assert all(event["ph"] == "X" and event["ts"] >= 0 <= event["dur"] and event["pid"] for event in events)
    (kernel,) = [event for event in events if "log1p" in event["name"]]
    assert f"{name}:2" in kernel["args"]["lines"]


def test_events_are_bounded_and_totals_go_on(monkeypatch):
    monkeypatch.setattr("tenfold._base.profiles.MOST_EVENTS", 2)
    counts = profiled()
    assert len(counts._events) == 2 and "unique" in str(counts)


def test_spans():
    program = """
        import numpy as np, tenfold as ten
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        skeleton = ten.Skeleton([x := ten.slot((3,), ten.float64)], -x)
        [skeleton(np.ones(3)) for _ in range(3)]
        exporter, provider = InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(export.SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        with trace.get_tracer("user").start_as_current_span("request") as request:
            float(ten.tan(ten.ones(1_000_000)).sum())
            skeleton(np.ones(3))
        *spans, _ = exporter.get_finished_spans()
        assert {span.context.trace_id for span in spans} == {request.context.trace_id}
        assert spans[-1].attributes["tenfold.launches"] == 1 and spans[-1].attributes["code.line.number"] == 14
        print(*[span.name for span in spans if span.name != "tenfold.compile"])
    """
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert result.stdout.split() == ["tenfold.plan", "tenfold.execute", "tenfold.execute"], result.stderr

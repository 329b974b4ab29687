from xml.etree import ElementTree

import numpy as np
import pydot
import pytest

import tenfold as ten

HOSTILE = '<script>alert("x")</script> & "]; evil -> node [\\\n\x01'


def two_stages():
    x = ten.asarray(np.ones((300, 200)))
    return ten.sort(x * 2) - x.mean(axis=0)


def test_the_memory_report_comes_first_and_is_what_a_run_allocates(compiled):
    y = two_stages()
    with ten.profile() as counts:
        plan = ten.explain(y)
    assert (counts.launches, counts.compilations, counts.bytes_allocated) == (0, 0, 0) and not y.is_materialized
    assert plan.output_bytes == y.nbytes and plan.allocations == len(plan.buffer_sizes) == 3
    assert sorted(plan.buffer_sizes) == [1600, y.nbytes, y.nbytes] and plan.peak_bytes >= 2 * y.nbytes
    assert f"a peak of {plan.peak_bytes:,} bytes" in str(plan) and "2 x 480,000 bytes" in str(plan)
    with ten.profile() as counts:
        y.materialize()
    assert 0 <= counts.bytes_allocated - sum(plan.buffer_sizes) <= 1 << 14  # the threads' scratch memory


def test_a_plan_too_large_to_run_can_be_explained():
    assert ten.explain(ten.slot((10**6, 10**6)) + 1).output_bytes == 8 * 10**12


def test_dot_joins_each_step_to_what_it_reads():
    y = two_stages()
    y[0] = 1
    plan = ten.explain(y)
    (graph,) = pydot.graph_from_dot_data(plan.to_dot())
    edges = {(edge.get_source(), edge.get_destination()) for edge in graph.get_edges()}
    last = len(plan.steps)
    assert ("input0", "step1") in edges and (f"step{last - 1}", f"step{last}") in edges


@pytest.mark.parametrize("pending", [True, False])
def test_the_user_s_text_stays_text(pending):
    y = eval(compile("x * 2", HOSTILE, "eval"), {"x": ten.ones(5)})
    plan = ten.explain(y if pending else y.materialize())
    page = ElementTree.fromstring(plan._repr_html_())
    assert {element.tag.rpartition("}")[2] for element in page.iter()} <= {"div", "p", "br", "svg", "rect", "text"}
    assert ('<script>alert("x")</script> &' in "".join(page.itertext())) == pending
    (graph,) = pydot.graph_from_dot_data(plan.to_dot())
    assert not graph.get_edges() and [node.get_name() for node in graph.get_nodes()] == ["node", *["step1"] * pending]

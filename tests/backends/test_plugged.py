import subprocess
import sys

import numpy as np
import pytest

import tenfold as ten
from tests import ROOT
from tests.fuzzers.tensors import random_programs

EXAMPLE = ROOT / "examples" / "numexpr_backend"


class Delegating:
    def __init__(self):
        self.graphs = []

    def run(self, graph, inputs):
        self.graphs.append(graph)
        values = list(inputs)
        for operation in graph.operations:
            values.append(ten.backend.reference(operation, [values[place] for place in operation.operands]))
        return [values[place] for place in graph.outputs]


def test_a_package_is_found_by_its_entry_point(tmp_path, monkeypatch):
    pytest.importorskip("pip")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path, EXAMPLE]
    subprocess.run(install, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    import numexpr

    formulas, evaluate = [], numexpr.evaluate
    monkeypatch.setattr(numexpr, "evaluate", lambda text, *a, **k: formulas.append(text) or evaluate(text, *a, **k))
    assert "numexpr" in ten.backend.names()
    with ten.options(backend="numexpr"), ten.profile() as counts:
        assert (ten.arange(4.0) * 2 + 1).tolist() == [1, 3, 5, 7] and len(formulas) == 1
        assert ten.skeleton(lambda x: -x - 1)(np.ones(1)) == -2 and len(formulas) == 2
        for seed in range(60):
            random_programs.run(seed)
    assert counts.launches == 0


def test_what_a_back_end_sees():
    backend, x = Delegating(), ten.asarray(np.ones((2, 3)))
    with ten.options(backend=backend):
        assert [ten.sort((x[:, 1:] * c).sum(0)).tolist() for c in (2, 3)] == [[4, 4], [6, 6]]
    first, second = backend.graphs
    assert first == second and hash(first) == hash(second) and first.inputs == (((2, 3), x.dtype), ((), x.dtype))
    assert [(each.kind, each.name, each.parameters) for each in first.operations] == [
        ("view", "view", ((2, 2), (3, 1), 1)),
        ("map", "multiply", ()), ("reduce", "sum", ((0,),)), ("other", "sort", ())
    ]  # fmt: skip


def test_a_back_end_may_compute_with_tensors():
    with ten.options(backend=type("Nested", (), {"run": lambda _, graph, x: [ten.asarray(x[0]) + x[1]]})()):
        assert (ten.asarray([1.0, 2]) + 1).tolist() == [2, 3]


def test_a_faulty_back_end_loses_nothing():
    y, kept = ten.asarray([1.0, 2]) + 1, np.zeros(2)
    for run, kind in [
        (lambda *_: [np.ones(3)], ten.UnsupportedError),
        (lambda *_: None, ten.UnsupportedError),
        (lambda _, x: x[0].fill(0), ValueError),
    ]:
        with ten.options(backend=type("Faulty", (), {"run": staticmethod(run)})()), pytest.raises(kind):
            y.materialize()
    with ten.options(backend=type("Keeping", (), {"run": lambda *_: [kept]})()):
        z = (y * 0).materialize()
    kept += 1
    assert (y.tolist(), z.tolist()) == ([2, 3], [0, 0])


@pytest.mark.parametrize(("choice", "message"), [("absent", "no back end is named 'absent'"), (3, "run method")])
def test_a_bad_choice(choice, message):
    with pytest.raises(ValueError, match=message):
        ten.configure(backend=choice)

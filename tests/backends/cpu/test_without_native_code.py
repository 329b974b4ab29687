"""Where machine code cannot be made or loaded, there is one warning, and every feature gives its answers on NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tenfold as ten
from tenfold._base.errors import NativeCodeError
from tenfold._runtime.routines import Routine
from tenfold._tracing.postponed import Postponed, PostponedGraph
from tests.support.platforms import needs_native_loops

FAULTS = {
    "no LLVM": "sys.modules['llvmlite'] = sys.modules['llvmlite.binding'] = None",
    "no executable memory": "from llvmlite import binding; binding.JITLibraryBuilder.link = refuse",
    "no code generator": "from llvmlite import binding; binding.Target.from_triple = refuse",
}
START = """
import contextlib, sys, warnings
import numpy as np
import tenfold as ten

def refuse(*arguments):
    raise RuntimeError("not on this system")

warnings.simplefilter("always")
{fault}
a = np.arange(600_000.0).reshape(1000, 600) % 7
"""
# Each is the first to meet the fault, since a failure is forgotten after it.
FEATURES = """
def tensors():
    assert (ten.asarray(a) * 2 + 1).sum() == (a * 2 + 1).sum()

def products():
    assert ((ten.asarray(a) @ a.T).numpy() == a @ a.T).all()

def shards():
    with ten.options(memory_limit="2MB"):
        assert (ten.asarray(a).cumsum(0) * 2).sum() == (a.cumsum(0) * 2).sum()

def tiles():
    s = ten.retile(ten.asarray(a @ a.T, symmetry=ten.Symmetric()), 100)
    assert (s @ s).sum() == ((a @ a.T) @ (a @ a.T)).sum()

def step(x):
    x[1:] += x[:-1] * 2 + 1
    return (x * x + 1)[x > 3].sum()

def stepping(decorated):
    ours, theirs = a.copy(), a.copy()
    for _ in range(4):
        assert decorated(ours) == step(theirs) and (ours == theirs).all()

def traces():
    stepping(ten.fuse(step))

def skeletons():
    stepping(ten.skeleton(step))

def errors():
    inverse = ten.skeleton(lambda x: 1 / x + 1)
    for _ in range(3):
        with np.errstate(divide="raise"), contextlib.suppress(FloatingPointError):
            inverse(a)
            raise AssertionError("the division by zero went unreported")

def fixed_skeletons():
    x = ten.slot(a.shape, a.dtype)
    assert (np.asarray(ten.Skeleton([x], x * 2 + 1)(a)) == a * 2 + 1).all()

def loops():
    @ten.fuse
    def total(x):
        found = 0.0
        for each in x.ravel():
            found += each
        return found

    assert total(a) == a.sum()

def gradients():
    derivative = ten.grad(lambda x: (x * x).sum())
    for _ in range(4):
        assert (derivative(a) == 2 * a).all()

def primitives():
    context, out = ten.prims.Context(), np.zeros((2, 600))
    plan = ten.prims.plan(context, ten.prims.IndexSelect(axis=0), shapes=[a.shape, (2,), out.shape], dtype=a.dtype)
    ten.prims.execute(context, plan, inputs=[a], indices=np.array([2, 0]), out=out)
    assert (out == a[[2, 0]]).all()

from tenfold._backends.cpu import failures

features = (tensors, products, shards, tiles, traces, skeletons, errors, fixed_skeletons, loops, gradients, primitives)
for feature in features:
    ten.configure(compile=sys.argv[1])
    failures.reasons.clear()
    with warnings.catch_warnings(record=True) as caught:
        feature()
        feature()
    kinds = [each.category for each in caught]
    assert kinds == [failures.NativeCodeWarning] or (sys.argv[1] == "auto" and not kinds), (feature, caught)
"""


def run(tmp_path, text, *arguments):
    (script := tmp_path / "script.py").write_text(text)
    command = [sys.executable, *[str(script) if each == "SCRIPT" else each for each in arguments]]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "TENFOLD_CACHE_DIR": str(tmp_path)}
    )
    assert done.returncode == 0, done.stderr
    return done


@needs_native_loops
@pytest.mark.parametrize(("fault", "mode"), [*[(fault, "always") for fault in FAULTS], ("no LLVM", "auto")])
def test_every_feature(fault, mode, tmp_path):
    run(tmp_path, START.format(fault=FAULTS[fault]) + FEATURES, "SCRIPT", mode)


@needs_native_loops
def test_a_script(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFOLD_COMPILE", "always")
    loop = "total = 0.0\nfor each in np.tile(a.ravel(), 5):\n    total += each\nprint(total == 5 * a.sum())"
    done = run(tmp_path, START.format(fault=FAULTS["no executable memory"]) + loop, "-m", "tenfold", "run", "SCRIPT")
    assert done.stdout == "True\n"
    assert done.stderr.count("runs on NumPy from now on: RuntimeError: not on this system") == 1


def test_the_facts_name_the_cause(tmp_path):
    program = START.format(fault=FAULTS["no LLVM"]) + "import runpy; runpy.run_module('tenfold', run_name='__main__')"
    assert "ModuleNotFoundError" in run(tmp_path, program, "SCRIPT").stdout


def test_a_python_whose_objects_are_unknown(tmp_path):
    fault = "from tenfold._compiler.native import layout; layout.is_as_expected = lambda: False"
    program = """
def total(x):
    found = 0.0
    for each in x.ravel():
        found += each
    return found

with ten.profile() as counts:
    assert ten.fuse(total)(a) == ten.fuse(lambda x: total(x))(a) == a.sum() == ten.asarray(a).sum()
assert counts.launches and not counts.regions
"""
    assert (
        run(tmp_path, START.format(fault=fault) + program, "SCRIPT").stderr.count("leaves loops to Python, since this")
        == 1
    )


# A NaN makes a finished run compile again, with a closer watch for errors. That is the link which fails here.
LATE_FAILURE = """
from llvmlite import binding
from tenfold._backends.cpu import failures

def advance(x):
    x += 1
    x *= 2
    return x

def update(x):
    x[1:] += 1
    return x

warnings.simplefilter("ignore")
ten.configure(compile="always")
change = {"advance": advance, "update": update}[sys.argv[1]]
assert np.array_equal(np.asarray(change(ten.asarray(a))), change(a.copy()))
a[5, 5], binding.JITLibraryBuilder.link = np.nan, refuse
assert np.array_equal(np.asarray(change(ten.asarray(a))), change(a.copy()), equal_nan=True)
assert failures.reasons
"""


@pytest.mark.parametrize("change", ["advance", "update"])
def test_a_failure_after_a_run_in_place_does_not_repeat_its_writes(change, tmp_path):
    run(tmp_path, START.format(fault="") + LATE_FAILURE, "SCRIPT", change)


def test_a_postponed_array_raises_its_own_error(monkeypatch):
    def refuse(*arguments):
        raise NativeCodeError("not on this system")

    x, at = ten.slot((5,), np.float64), ten.slot((3,), np.int64)
    graph = PostponedGraph(x[at]._read(), (0,), [x._read(), at._read()])
    monkeypatch.setattr(Routine, "run_reporting", refuse)
    assert Postponed(graph, [np.arange(5.0), np.array([4, 0, 1])]).force().tolist() == [4, 0, 1]
    with pytest.raises(IndexError):
        Postponed(graph, [np.arange(5.0), np.array([4, 0, 9])]).force()

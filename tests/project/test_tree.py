"""The rules of CONTRIBUTING.md hold, and its recipes work as written."""

import ast
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import tenfold as ten
from tenfold._backends import plugged
from tenfold._functions.methods.attaching import ATTACHED
from tenfold._graph.kinds import COMPUTED, INPUT
from tenfold._planner import fusion, program, translation
from tenfold._runtime.shards import mergers, parts
from tenfold._structure import rules
from tenfold._tensor import interface
from tenfold._tracing import costs
from tests.support.child_process import output_of

ROOT = Path(__file__).parents[2]
CODE = [path for top in ("src", "tests", "benchmarks", "examples", "tools") for path in (ROOT / top).rglob("*.py")]
RECIPES = re.findall(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8"), re.DOTALL)
TABLES = {
    "_planner/program.FORMS": program.FORMS,
    "_runtime/shards/parts.RULES": parts.RULES,
    "_structure/rules.RULES": rules.RULES,
    "_backends/plugged.PARAMETERS": plugged.PARAMETERS,
    "_tracing/costs.SECONDS": costs.SECONDS,
}


def test_no_file_is_long():
    assert [path for path in CODE if len(path.read_bytes().splitlines()) > 500] == []


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in [*CODE, *(ROOT / "docs").rglob("*.*")])
    assert [folder for folder, count in counts.items() if count > 20] == []


@pytest.mark.parametrize("name", TABLES)
def test_each_stage_has_a_row_for_each_kind(name):
    assert set(TABLES[name]) == COMPUTED


def test_each_kind_of_entry_is_fused_and_translated():
    planned = {form.kind if form else kind for kind, form in program.FORMS.items()}
    assert set(fusion.FUSION) == planned | {INPUT, program.SCALAR}
    sealed = {kind for kind in planned if fusion.FUSION[kind].is_sealed}
    assert (set(translation.STEPS), set(translation.ELEMENTS)) == (sealed, planned - sealed)


def test_each_kind_with_inner_axes_has_a_merger():
    assert set(mergers.MERGERS) == {kind for kind, rule in parts.RULES.items() if rule.inner}


def test_what_is_attached_to_tensor_is_declared():
    declarations = ast.parse(Path(interface.__file__).read_text(encoding="utf-8")).body[-1].body[-1].body
    assert {each.name if type(each) is ast.FunctionDef else each.target.id for each in declarations} == set(ATTACHED)


def test_importing_loads_nothing_yet():
    assert output_of("print(*[name for name in sys.modules if name.startswith('tenfold')])") == ["tenfold"]


@pytest.mark.parametrize("name", ["algebra", "fft", "lib.stride_tricks", "linalg", "prims", "random", "special"])
def test_a_submodule_alone_gives_whole_tensors(name):
    check = f"import tenfold.{name}; print(hasattr(sys.modules['tenfold._tensor.tensor'].Tensor, '__add__'))"
    assert output_of(check) == ["True"]


def test_the_first_name_registers_every_numpy_function():
    count = "print(len(sys.modules['tenfold._functions.registry'].IMPLEMENTATIONS))"
    first, last = output_of(f"ten.ones; {count}; from tenfold import *; {count}")
    assert first == last


def test_threads_may_be_the_first_to_use_a_name():
    program = """
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        jobs = [lambda: ten.ones(2), lambda: ten.fft.fftfreq(2), lambda: ten.special.expit([1, 2])]
        print(*ThreadPoolExecutor(4).map(lambda job: len((job() + 1).tolist()), jobs))
    """
    assert output_of(program) == ["2"] * 3


def _apply(source, where, snippet):
    name, _, position = where.partition(", ")
    text = (source / name).read_text(encoding="utf-8")
    if "SORT" in snippet and "kinds" not in name:
        text = text.replace("\nfrom tenfold", "\nfrom tenfold._graph.kinds import SORT\nfrom tenfold", 1)
    if position:
        opening = r"^from .*\n" if position == "among the imports" else rf"^{position[3:]}\b.* = [({{]\n"
        end = re.search(opening, text, re.MULTILINE).end()
    else:
        end = len(text)
    (source / name).write_text(text[:end] + snippet + text[end:], encoding="utf-8")


@pytest.mark.parametrize("recipe", RECIPES, ids=["operation", "kind", "construct"])
def test_recipe(recipe, tmp_path):
    source = shutil.copytree(Path(ten.__file__).parent, tmp_path / "tenfold")
    _, *pieces, _, check = re.split(r"^# (.*)\n", recipe, flags=re.MULTILINE)
    script = tmp_path / "check.py"
    script.write_text("import math, numpy as np, tenfold as ten\n" + check, encoding="utf-8")
    assert subprocess.run([sys.executable, script], capture_output=True).returncode, "it passes without the recipe"
    for where, snippet in zip(pieces[::2], pieces[1::2], strict=True):
        _apply(source, where, snippet)
    subprocess.run([sys.executable, script], check=True)

"""`tenfold run` starts and ends a program as `python` does."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tenfold._base import disk_cache
from tenfold._features.run import program
from tests.features.run.scripts import launch, same, under_tenfold, write
from tests.support.platforms import posix_only

FACTS = """
    "The docstring."
    import sys
    print(sys.argv, sys.path, __name__, __file__, __package__, __doc__, __spec__ and __spec__.name, sorted(globals()))
    print(sys.modules["__main__"].__dict__ is globals(), type(__builtins__))
"""
SUMS = """
    import numpy as np

    def total(x):
        s = 0.0
        for i in range(len(x)):
            s += x[i]
        return s
"""
INSTALLED = "site-packages/package/inner.py"


@pytest.mark.parametrize(
    "words",
    [
        ("script.py", "--check", "-m", "x", "--", "-h"),
        ("./folder/../folder/inner.py", ""),
        ("-m", "script", "--profile"),
        ("-mfolder.inner", "a"),
        ("-m", "folder"),
        ("folder", "a"),
    ],
    ids=" ".join,
)
def test_the_program_sees_what_python_would_show_it(tmp_path, words):
    others = {"folder/__init__.py": "", "folder/inner.py": FACTS, "folder/__main__.py": FACTS}
    ended, compiled = same(tmp_path, FACTS, *words, others=others, mode="auto")
    assert ended.code == 0 and not compiled.numpy


@pytest.mark.parametrize(
    ("source", "words", "code"),
    [
        ("", ("missing.py",), 2),
        ("", ("-m", "missing"), 1),
        ("def f(:\n", (), 1),
        ("x = 1\n  y = 2\n", (), 1),
        ("for i in range(3):\n    return i\n", (), 1),
        ("import broken", (), 1),
        ("import missing", (), 1),
        ("print(1 is 1)", (), 0),
        ("raise SystemExit(7)", (), 7),
        ("import sys; sys.exit('why')", (), 1),
        ("1 / 0", ("-m", "script"), 1),
        ("import sys\nsys.excepthook = lambda *x: print(x[2].tb_lineno, x[2].tb_next)\n1 / 0", (), 1),
        pytest.param("raise KeyboardInterrupt", (), -2, marks=posix_only),
    ],
)
def test_errors_and_exit_codes_are_pythons(tmp_path, source, words, code):
    assert same(tmp_path, source, *words, others={"broken.py": "def f(:\n"})[0].code == code


def test_the_installed_command_runs_scripts_and_shows_the_cache(tmp_path):
    if not (command := shutil.which("tenfold", path=sysconfig.get_path("scripts"))):
        pytest.skip("this Python was installed from another system, without commands")
    write(tmp_path, {"script.py": "import sys; print(sys.path[0], input())"})
    printed = subprocess.check_output([command, "run", tmp_path / "script.py"], input="typed", text=True)
    assert printed == f"{tmp_path.resolve()} typed\n"
    assert "bytes of at most" in subprocess.check_output([command, "cache"], text=True)


@pytest.mark.parametrize(
    ("words", "mode", "message"),
    [
        ([], "auto", "give a script"),
        (["--include", "nowhere", "script.py"], "auto", "no package named 'nowhere'"),
        (["--include=scipy.nowhere", "script.py"], "auto", "no package named 'scipy.nowhere'"),
        (["--include", "numpy", "script.py"], "auto", "cannot take numpy"),
        (["--profile", "report.html", "script.py"], "auto", "write --profile=report.html"),
        (["analysis.ipynb"], "auto", "%load_ext tenfold"),
        (["script.py"], "sometimes", "TENFOLD_COMPILE must be"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(tmp_path, words, mode, message):
    write(tmp_path, {"script.py": "print('ran')"})
    ended, _ = under_tenfold(tmp_path, words, mode)
    assert (ended.code, ended.out) == (2, "") and message in ended.err


def test_a_script_without_run_is_shown_the_command(tmp_path):
    ended = launch(tmp_path, ["-m", "tenfold", "script.py"])
    assert ended.code == 2 and "tenfold run script.py" in ended.err


def test_a_module_of_the_users_may_have_the_name_of_one_that_tenfold_imported(tmp_path):
    others = {"own/main.py": "import argparse; print(argparse.mine)", "own/argparse.py": "mine = 1"}
    assert same(tmp_path, "", "own/main.py", others=others)[0].out == "1\n"


@pytest.mark.parametrize(("options", "is_compiled"), [((), False), (("--include", "package"), True)])
def test_an_installed_package_is_compiled_only_if_it_is_included(tmp_path, options, is_compiled):
    source = "import numpy as np, package.inner as inner; print(inner.total(np.arange(9.0)))"
    others = {"site-packages/package/__init__.py": "", INSTALLED: SUMS}
    path = os.pathsep.join([str(tmp_path / "site-packages"), *sys.path])
    assert same(tmp_path, source, options=options, others=others, PYTHONPATH=path)[1].regions == is_compiled


def test_rewritten_modules_are_cached_apart_and_follow_edits(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("TENFOLD_CACHE_DIR", str(tmp_path / "cache"))
    counts = []
    for answer in (1, 1, 2):
        write(
            tmp_path, {"script.py": "import own; print(own.f())", "own.py": f"def f(): return {answer}\n" + "#" * 3000}
        )
        assert under_tenfold(tmp_path, ["script.py"])[0].out == f"{answer}\n"
        counts.append(len(disk_cache.entries()))
    assert counts == [1, 1, 2] and not (tmp_path / "__pycache__").exists()


def test_never_turns_it_all_off(tmp_path):
    source = SUMS + "    print(total(np.arange(9.0)), total.__code__.co_names)"
    assert not same(tmp_path, source, mode="never")[1].regions


@pytest.mark.parametrize("method", ["spawn", pytest.param("fork", marks=posix_only)])
def test_worker_processes_run_compiled_code(tmp_path, method):
    source = f"""{SUMS}
    import multiprocessing, sys

    class Result:
        def __init__(self, value):
            self.value = value

    def work(size):
        return Result(total(np.arange(size))), "llvmlite" in sys.modules

    if __name__ == "__main__":
        with multiprocessing.get_context({method!r}).Pool(1) as pool:
            results = pool.map(work, [3.0, 1001.0])
        print([each.value for each, _ in results])
        print(results[-1][1], file=sys.stderr)
    """
    write(tmp_path, {"script.py": source})
    ended, _ = under_tenfold(tmp_path, ["script.py"])
    assert (ended.out, ended.err) == (launch(tmp_path, ["script.py"]).out, "True\n")


def test_a_pickler_may_copy_a_functions_code(tmp_path):
    source = f"""{SUMS}
    import cloudpickle, subprocess, sys
    scale = 2
    def scaled(x, *, by=1):
        return total(x) * scale * by
    worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer)([1, 2], by=3))"
    subprocess.run([sys.executable, "-c", worker], input=cloudpickle.dumps(scaled), check=True)
    """
    assert same(tmp_path, source)[0].out == "18.0\n"


@pytest.mark.parametrize("first_line", ["", "import tenfold; total = tenfold.fuse(total)"], ids=["run", "fuse"])
def test_globals_are_freed_at_exit_so_an_unclosed_file_is_flushed(tmp_path, first_line):
    source = f"""{SUMS}
    {first_line}
    class Last:
        def __del__(self):
            print(np.pi)
    last, file = Last(), open("unclosed", "w")
    for i in range(3):
        file.write(f"{{total(np.arange(9.0))}} ")
    """
    write(tmp_path, {"script.py": source})
    launcher = [] if first_line else ["-m", "tenfold", "run"]
    assert launch(tmp_path, [*launcher, "script.py"], TENFOLD_COMPILE="always") == (0, "3.141592653589793\n", "")
    assert (tmp_path / "unclosed").read_text() == "36.0 " * 3


@pytest.mark.parametrize("launcher", [["-m", "tenfold", "run"], []], ids=["run", "fuse"])
def test_coverage_sees_every_line_and_branch(tmp_path, launcher):
    source = f"""{SUMS}
    import sys, tenfold
    for size in (0.0, 9.0):
        print({"total" if launcher else "tenfold.fuse(total)"}(np.arange(size)))
    print("llvmlite" in sys.modules)
    """
    write(tmp_path, {"script.py": source})
    words = ["-m", "coverage", "run", "--branch", "--include=script.py", *launcher, "script.py"]
    assert launch(tmp_path, words, TENFOLD_COMPILE="always").out.split() == ["0.0", "36.0", "False"]
    assert launch(tmp_path, ["-m", "coverage", "report", "--format=total"]).out == "100\n"


def test_a_tracer_that_the_script_starts_sees_the_lines_as_written(tmp_path):
    source = f"""{SUMS}
    import sys
    lines = []
    def trace(frame, event, _):
        if frame.f_code.co_filename == __file__ and event == "line" and frame.f_lineno > 4:
            lines.append(frame.f_lineno)
        return trace
    total(np.ones(2))
    sys.settrace(trace)
    total(np.ones(2))
    sys.settrace(None)
    print(lines)
    """
    assert same(tmp_path, source)[0].out == "[5, 6, 7, 6, 7, 6, 8]\n"


@pytest.mark.parametrize(
    "damage",
    [
        "_compiler.emit.operators.scalars as m; m.OPERATORS = None",
        "_features.fuse.versions as m; m._Writer = None",
        "_tracing.traces as m; m.OutputScript = None",
        "_backends.cpu.llvm as m; m.object_code = None",
    ],
)
def test_a_fault_in_the_compiler_gives_a_warning_and_numpys_answer(tmp_path, damage):
    source = f"""\
        import numpy as np, tenfold.{damage}
        x, s = np.ones(10_001), 0
        for i in range(40): x = x * 1.5 + 1
        for i in range(40): s += i * 2
        print(x[0], s)
    """
    write(tmp_path, {"script.py": source})
    ended, _ = under_tenfold(tmp_path, ["script.py"], TENFOLD_CACHE_DIR=str(tmp_path / "cache"))
    assert (ended.code, ended.out) == (0, launch(tmp_path, ["script.py"]).out)
    assert 1 <= ended.err.count("CompilerWarning") <= 2 and "Please report it" in ended.err
    assert "script.py:3: " in ended.err or "script.py:4: " in ended.err


@pytest.mark.parametrize("name", ["signal", "array"])
def test_a_script_may_have_the_name_of_a_module_that_tenfold_needs(tmp_path, name):
    others = {f"own/{name}.py": SUMS + "    print(__name__, total(np.arange(9.0)))"}
    assert same(tmp_path, "", f"own/{name}.py", others=others)[1].regions


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the list is that of the oldest Python")
def test_the_standard_modules_that_tenfold_loads_are_listed(tmp_path):
    source = f"import sys; before = set(sys.modules); import {', '.join(program.LOADED_LATER)}\n"
    loaded = launch(tmp_path, ["-c", source + "print(*sys.modules.keys() - before - {*sys.builtin_module_names})"]).out
    assert {x for x in loaded.split() if x in sys.stdlib_module_names and x[0] != "_"} <= program.STANDARD_MODULES

"""`tenfold run --check` finds planted faults, raises no false alarms, and lets side effects happen once."""

import os
import random
import re
import subprocess
import sys
import textwrap
from typing import NamedTuple

import numpy as np
import pytest

from tenfold._features.checking import session
from tenfold._features.run import command

if not session.is_possible():
    pytest.skip("it needs fork and /proc", allow_module_level=True)

from tenfold._features.checking import differences
from tenfold._features.checking.differences import Bound

WRONG_SINE = """
from tenfold._compiler.emit.operators import scalars
libm = scalars.libm
scalars.libm = lambda e, name, *rest: libm(e, "tan" if name == "sin" else name, *rest)
"""
WRONG_TRACE = """
from tenfold._tracing.replays import Replay
Replay.run = (lambda run: lambda *given: [each * 1.000001 for each in run(*given)])(Replay.run)
"""


class Run(NamedTuple):
    code: int
    output: str
    errors: str
    rows: dict  # the columns after the kind, keyed by the kind and the comment that ends the line


@pytest.fixture
def check(tmp_path):
    def run(*parts, given=""):
        text = "import math, os, random, sys, time\nimport numpy as np\n" + "".join(map(textwrap.dedent, parts))
        (tmp_path / "script.py").write_text(text)
        done = subprocess.run(
            [sys.executable, "-m", "tenfold", "run", "--check", "script.py"],
            cwd=tmp_path,
            env={**os.environ, "TENFOLD_COMPILE": "always"},
            input=given,
            capture_output=True,
            text=True,
            timeout=120,
        )
        found = re.findall(r"^  script.py:(\d+) +(\w+) +(\S+) +(\S+) +(.*)$", done.stderr, re.MULTILINE)
        labels = [line.partition("  # ")[2] for line in text.splitlines()]
        rows = {(kind, labels[int(line) - 1]): rest for line, kind, *rest in found}
        return Run(done.returncode, done.stdout, done.stderr, rows)

    return run


def results(run):
    """The last column for each labelled line."""
    return {label: row[-1] for (_, label), row in run.rows.items() if label}


def test_right_code_passes_and_keeps_its_exit_code(check):
    run = check("""
        def wave(x, *, scale=2.0):  # call
            return scale * math.sin(x)
        def centred(x):
            return (np.exp(x) - np.exp(x).mean()).sum()  # trace
        print(list(map(wave, [0.0] * 3)), abs(centred(np.linspace(0, 1, 100_000))) < 1e-6)
        total, out = 0.0, np.zeros(9)
        for i in range(7_000_000):  # long
            total += i % 7
            out[i % 9] = total
        print(total)
        sys.exit(3)
    """)
    assert (run.code, run.output) == (3, "[0.0, 0.0, 0.0] True\n21000000.0\n")
    for key in ("function", "call"), ("loop", "long"):
        difference, gain, result = run.rows[key]
        assert (difference, result) == ("0", "same bits") and float(gain[:-1]) > 0
    assert run.rows["trace", "trace"][-1].startswith(("rounding", "same bits"))


def test_traces_that_magnify_rounding_pass(check):
    run = check("""
        def curvature(n):
            s = np.sin(np.linspace(0, 1, n) + 1)  # magnified
            return (s[2:] - 2 * s[1:-1] + s[:-2]) * n * n
        def is_unit(x):
            return np.sin(x) ** 2 + np.cos(x) ** 2 == 1  # flipped
        def drift(x):
            return (x - x.mean(axis=0)).sum(axis=0)  # drifting
        x = np.random.default_rng(0).random(1_000_000) + 100
        curvature(len(x)), is_unit(x), drift(x.astype(np.float32).reshape(-1, 4))
    """)
    assert run.code == 0 and "not checked" not in run.errors and len(run.rows) >= 3


def test_wrong_loops_and_functions_fail(check):
    program = """
        class Body:
            __slots__ = ("angle",)
        def wave(x):  # result
            return math.sin(x)
        def turn(body):  # attribute
            body.angle = math.sin(1.0 + len(table))
        def note(x):  # global
            table["last"] = [math.sin(x)]
        table, out = {}, np.zeros(50)
        list(map(wave, [1.0] * 3)), list(map(turn, [Body()] * 3)), list(map(note, [1.0] * 3))
        for i in range(50):  # element
            out[i] = math.sin(i / 50)
        for i in range(50):  # clock
            now, out[i] = time.time(), math.sin(i / 40)
        sys.exit(0)
    """
    found = results(run := check(WRONG_SINE, program))
    assert run.code == 1
    assert found["result"] == "WRONG: the result is 1.5574077246549023, but NumPy gives 0.8414709848078965"
    assert found["attribute"].startswith("WRONG: body.angle is")
    assert found["global"].startswith("WRONG: table['last'][0] is")
    assert found["element"].startswith("WRONG: out[49] is")
    assert found["clock"] == "not checked: it reads the clock"


def test_wrong_traces_fail(check):
    program = """
        def exact(x):
            return x * x + 1  # exact
        def inexact(x):
            return np.exp(x).sum()  # inexact
        x = np.linspace(0, 1, 100_000)
        exact(x), inexact(x)
    """
    run = check(WRONG_TRACE, program)
    assert run.code == 1
    assert [run.rows["trace", label][-1][:5] for label in ("exact", "inexact")] == ["WRONG"] * 2


def test_side_effects_happen_once(check, tmp_path):
    program = """
        events, items, rng = [], [], np.random.default_rng(1)
        os.register_at_fork(before=lambda: events.append("fork"))
        random.seed(1), np.random.seed(1)
        log, mapped = open("log", "w"), np.memmap("mapped", np.int64, "w+", shape=1)
        for i in range(9):  # prints
            print(i, end=" ", flush=True), log.write(f"{i}"), log.flush(), items.append(i)
        for i in range(9):  # opens
            print(i, end="", file=open("appended", "a"))
        for i in range(9):  # makes
            os.mkdir(f"folder{i}")
        for i in range(9):  # starts
            os.system("echo x >> started")
        for i in range(9):  # reads
            items.append(int(os.read(0, 2)))
        for i in range(9):  # maps
            mapped[0] += 1
        for i in range(9):  # draws
            drawn = rng.random() + random.random() + np.random.random()
        print(items == [*range(9)] * 2, events, drawn)
    """
    run = check(program, given="".join(f"{i}\n" for i in range(9)))
    python = random.Random(1)
    drawn = np.random.default_rng(1).random(9)[-1] + [python.random() for _ in range(9)][-1]
    drawn += np.random.RandomState(1).random(9)[-1]
    assert (run.code, run.output) == (0, f"0 1 2 3 4 5 6 7 8 True [] {drawn}\n")
    assert (tmp_path / "log").read_text() == (tmp_path / "appended").read_text() == "012345678"
    assert (tmp_path / "started").read_text() == "x\n" * 9
    assert np.fromfile(tmp_path / "mapped", np.int64).tolist() == [9]
    assert results(run) == {
        "prints": "same bits",
        "opens": "not checked: it uses files",
        "makes": "not checked: it uses files",
        "starts": "not checked: it starts or signals a process",
        "reads": "not checked: it reads input",
        "maps": "not checked: it uses shared memory or a mapped file",
        "draws": "same bits",
    }


def test_what_cannot_be_repeated_is_no_fault(check):
    run = check("""
        np.random.default_rng(), np.seterr(divide="raise", over="raise", invalid="raise")
        for i in range(9):  # clock
            now = time.perf_counter()
        for i in range(9):  # unseeded
            drawn = np.random.default_rng().random()
        for i in range(9):  # empty
            fresh = np.empty(40)
            fresh[i] = i
        print(now, drawn, fresh, file=open(os.devnull, "w"))
        def at(values, i):
            return values[i]
        for i in range(99):  # raises
            at(fresh, i)
    """)
    found = results(run)
    assert found["clock"] == "same bits, apart from now (not repeatable)"
    assert found["unseeded"] == "same bits, apart from drawn (not repeatable)"
    assert found["empty"].startswith("same bits") and found["raises"] == "same bits"
    traceback, _, report = run.errors.partition("tenfold --check")
    assert run.code == 1 and "none differed" in report
    assert re.findall(r", in (\S+)", traceback) == ["<module>", "at"] and "IndexError" in traceback


def test_budgets_and_child_processes(check):
    run = check("""
        from tenfold._features.checking import checker
        checker.MOST_BYTES, checker.SECONDS_A_CHECK = 1 << 20, 0.3
        large, main = np.zeros(1 << 18), os.getpid()
        for i in range(9):  # large
            large[i] = i
        for i in range(9):  # slow
            time.sleep(os.getpid() != main)
        if not os.fork():
            sys.exit()
        os.wait()
    """)
    assert run.code == 0 and run.errors.count("tenfold --check") == 1
    assert results(run) == {
        "large": "not checked: NumPy would pass the budget of memory",
        "slow": "not checked: NumPy needs more than 0.3 s",
    }


def test_it_is_refused_without_fork(monkeypatch, capsys):
    monkeypatch.delattr(os, "fork")
    monkeypatch.setattr(sys, "argv", ["tenfold", "run", "--check", "script.py"])
    monkeypatch.setattr(command.importing, "install", lambda included: None)
    with pytest.raises(SystemExit, match="2"):
        command.main()
    assert "--check needs fork" in capsys.readouterr().err


def is_fault(ours, theirs, bound=None, **more):
    return bool(differences.measure("x", ours, theirs, bound, **more).fault)


def test_native_code_must_give_the_same_bits():
    assert is_fault(1.0, np.nextafter(1.0, 2).item()) and is_fault(0.0, -0.0) and is_fault(1, 1.0)
    assert is_fault(np.array([2**62]), np.array([2**62 + 1])) and is_fault(np.zeros(2), np.zeros(2, np.float32))
    assert differences.is_same(np.array([np.nan]), -np.array([np.nan]))


def test_the_bound_on_traces():
    smooth, stepped = Bound(2.0**-52, 1.0, 100_000, False), Bound(2.0**-52, 1.0, 100_000, True)
    x = np.linspace(0, 1, 100_000)
    assert not is_fault(x * (1 + 1e-12), x, smooth) and is_fault(x * (1 + 1e-7), x, smooth)
    assert is_fault(np.where(x == 1, np.nan, x), x, smooth)
    few, many = np.where(x < 5e-5, 1, x), np.where(x < 5e-3, 1, x)
    assert not is_fault(few, x, stepped) and is_fault(few, x, smooth) and is_fault(many, x, stepped)
    assert not is_fault(1e-13, -2e-13, smooth)  # a sum that cancels
    assert is_fault(1e-7, 2e-7, smooth) and not is_fault(1e-7, 2e-7, smooth, nudged=[3e-7])

"""Running a script under `python` and under `tenfold run`, which must not be told apart."""

import os
import subprocess
import sys
import textwrap
from typing import NamedTuple

# Runs the command, and then says how much ran as compiled code.
COUNTING = """
import atexit, os, sys
from tenfold._features.run import command

def report(parent=os.getpid()):
    modules = sys.modules
    native = "tenfold._compiler.tiers.clock" in modules and modules["tenfold._compiler.tiers.clock"].Clock.gained
    if os.getpid() == parent:
        with open(os.environ["COUNTS"], "w") as file:
            print(bool(native), "tenfold._runtime.reporting" in modules, "numpy" in modules, file=file)

atexit.register(report)
command.main()
"""


class Ended(NamedTuple):
    code: int
    out: str
    err: str


class Compiled(NamedTuple):
    regions: bool
    kernels: bool
    numpy: bool


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def launch(folder, words, stdin="", **variables):
    environment = os.environ | {"COUNTS": str(folder / "counts"), **variables}
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=environment, input=stdin, capture_output=True, text=True, timeout=120
    )
    return Ended(done.returncode, done.stdout, done.stderr)


def under_tenfold(folder, words, mode="always", **variables):
    ended = launch(folder, ["-c", COUNTING, "run", *words], TENFOLD_COMPILE=mode, **variables)
    return ended, Compiled(*[each == "True" for each in (folder / "counts").read_text().split()])


def same(folder, source, *words, mode="always", options=(), others=None, **variables):
    """Check that both print and end alike. It gives how the script ended, and what was compiled."""
    write(folder, {"script.py": source, **(others or {})})
    words = words or ("script.py",)
    expected = launch(folder, words, **variables)
    ended, compiled = under_tenfold(folder, [*options, *words], mode, **variables)
    assert ended == expected, "\n".join(map(str, (*ended, "python:", *expected)))
    return ended, compiled

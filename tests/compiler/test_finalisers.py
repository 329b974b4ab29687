"""Objects are freed when Python would free them, and compiled code sees what their finalisers do."""

import csv

import pytest

import tenfold as ten
from tests.support.forcing import forced
from tests.support.fuse_oracle import module_of
from tests.support.loop_oracle import check, fresh, reals
from tests.support.platforms import needs_native_loops

CENSUS = """
import weakref
import numpy as np

class Census:
    count = 0

class Robot:
    def __init__(self):
        Census.count += 1

    def __del__(self):
        Census.count -= 1

class Holder:
    def __init__(self, held):
        self.held = held

def watched(holder=None):
    weakref.finalize(holder := Holder(None) if holder is None else holder, Robot.__del__, None)
    Census.count += 1
    return holder

def made(make):
    return [make() for _ in range(6)], [Holder(make()) for _ in range(6)], {at: make() for at in range(6)}

def body(items, holders, table):
    global kept
    counts = []
    for at in range(5):
        %s
        counts.append(Census.count - start)
    kept = None
    return counts
"""


@pytest.mark.parametrize("make", ["Robot", "lambda: Holder([Robot()])", "watched", "lambda: watched(np.ones(3))"])
@pytest.mark.parametrize(
    "statement",
    [
        *["items[at] = None", "holders[at].held = 0.5", "table[at] = None", "items.pop()", "own = items.pop()"],
        *["kept = items.pop()", "if items.pop() is None: break"],
    ],
)
def test_what_a_finaliser_changes_is_seen_at_once(statement, make):
    module = module_of(CENSUS % statement)

    def arguments():
        made = module.made(eval(make, vars(module)))
        module.start = module.Census.count
        return made

    expected, fused = module.body(*arguments()), ten.fuse(module.body)
    with forced("function"):
        assert [fused(*arguments()) for _ in range(3)] == [expected] * 3


ENTERING = """
import weakref
import numpy as np

class Thing:
    pass

def body():
    x, seen = %s, []
    for turn in range(6):
        reference = weakref.ref(x)
        x = %s
        seen.append(reference() is None)
        x = %s
    return seen
"""


@pytest.mark.parametrize("mode", ["loops", "loops and exits"])
@pytest.mark.parametrize(
    ("make", "other"), [("Thing()", "Thing()"), ("Thing()", "0.5"), ("np.ones(3)", "x + 1"), ("np.ones(3)", "None")]
)
def test_what_a_variable_held_on_entry_is_freed_when_it_is_assigned(make, other, mode):
    check(module_of(ENTERING % (make, other, make)).body, list, list, mode=mode)


def test_a_variable_that_native_code_never_assigns_keeps_its_object():
    def body(x, flags):
        kept = x
        for flag in flags:
            if flag:
                kept = kept + 1
        return kept

    check(body, *[lambda last=last: [reals(3), [False] * 5 + [last]] for last in (False, True, False)], mode="loops")


def log_plainly(path):
    for turn in range(9):
        file = open(path, "a")  # noqa: SIM115
        file.write(f"{turn}\n")


def log_rows(path):
    for turn in range(9):
        writer = csv.writer(open(path, "a", newline=""))  # noqa: SIM115
        writer.writerow([turn])


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("function", [log_plainly, log_rows])
@pytest.mark.parametrize("seed", range(6))
def test_files_that_are_never_closed_are_written_in_order(function, seed, tmp_path):
    with forced("loops", seed):
        ten.fuse(fresh(function))(tmp_path / "log")
    assert (tmp_path / "log").read_text().split() == [*"012345678"]


@needs_native_loops
def test_a_closed_file_does_not_keep_a_loop_in_python(tmp_path):
    def log(path):
        file = open(path, "w")  # noqa: SIM115
        file.close()
        for turn in range(9):
            file = open(path, "a")  # noqa: SIM115
            file.write(str(turn))
            file.close()

    with forced("loops"), ten.profile() as profile:
        ten.fuse(log)(tmp_path / "log")
    assert profile.regions and (tmp_path / "log").read_text() == "012345678"

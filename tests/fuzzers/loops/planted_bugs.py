"""Shows that the loop fuzzer catches bugs: `python -m tests.fuzzers.loops.planted_bugs` finds a seed for each.

A bug is planted in a worker process, since it may corrupt memory, and nothing that the worker compiles is cached.
"""

import argparse
import contextlib
import functools
import sys

import numpy as np
import pytest

from tenfold._compiler.emit.core import callouts, variables
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.watches import Watches
from tenfold._compiler.emit.operators import indexing, scalars
from tenfold._compiler.emit.syntax import helpers
from tenfold._compiler.native import layout
from tenfold._compiler.tiers.resuming import Activation
from tests.fuzzers.loops import fuzz
from tests.support import forcing

MOST_SEEDS = 3000
PATIENCE = 20  # seconds


def nothing(original, *arguments):
    pass


def without(dropped):
    def check(original, e, condition, reason, is_demotable=True):
        if reason != dropped:
            original(e, condition, reason, is_demotable)

    return check


def any_array_passes(original, watches):
    for row in watches.rows:
        if row.tag and type(row.sample) is np.ndarray and row.tag != layout.OBJECT:
            row.tag = layout.ANY_TAG
    return original(watches)


def result_unsaved(original, e, function, operands, key, saved_as, is_last=False):
    return original(e, function, operands, key, None, is_last)


def effect_unsaved(original, e, action):
    callouts.require_effects(e)
    variables.commit(e)
    return variables.stable(e, action())


def turn_skipped(original, activation, *given):
    original(activation, *given)
    activation.state.turns = {loop: turn + 1 for loop, turn in activation.state.turns.items()}


def floats_forgotten(original, activation, *given):
    original(activation, *given)
    activation.state.values = {name: x for name, x in activation.state.values.items() if type(x) is not float}


# The first seed that finds it, the function's owner and name, and what replaces it, which is given the original too.
GUARDS = {
    "watches are not checked after Python code": (1084, callouts, "check_watches", nothing),
    "a helper's code is not checked": (740, helpers, "guard_function", nothing),
    "an array's dtype and rank are not checked": (49, Watches, "table", any_array_passes),
    "an index is not checked": (21, Emitter, "check", without(indexing.OUT_OF_BOUNDS)),
    "a read-only array is written": (24, Emitter, "check", without("the array is read-only")),
    "an integer overflows unnoticed": (60, Emitter, "check", without(scalars.OVERFLOW)),
    "a floating-point error is not reported": (132, Emitter, "check", without(layout.FLOATING_POINT_ERROR)),
}
EXITS = {
    "waiting operands are not saved": (333, variables, "commit", lambda original, e: e.check_risks()),
    "a call's result is not saved": (518, callouts, "call", result_unsaved),
    "a native effect's result is not saved": (282, callouts, "effect", effect_unsaved),
    "the turn's number is off by one": (3, Activation, "__init__", turn_skipped),
    "floats are not written back": (10, Activation, "__init__", floats_forgotten),
    "a reference is not released": (0, Emitter, "empty_slot", lambda original, e, at, owns: original(e, at, False)),
}
BUGS = GUARDS | EXITS


def plant(name):
    """For the rest of this process."""
    _, owner, attribute, replacement = BUGS[name]
    original, patch = getattr(owner, attribute), pytest.MonkeyPatch()
    forcing.bypass_disk_cache(patch)
    patch.setattr(owner, attribute, lambda *given, **named: replacement(original, *given, **named))


def caught(name, seeds):
    """The first seed that fails with the bug and passes without it, and its difference, or None.

    It must also fail in a new process, where no earlier program has left anything behind.
    """
    with contextlib.closing(fuzz.failures(seeds, None, 1, PATIENCE, functools.partial(plant, name))) as failures:
        for seed, difference in failures:
            fuzz.check(seed)
            if difference.subject.endswith("outside the calls"):
                raise RuntimeError(f"The bug is planted wrongly.\n{difference.detail}")
            if len(seeds) == 1 or caught(name, [seed]):
                return seed, difference
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="?", default="", help="plant only the bugs whose names hold these")
    parser.add_argument("--seeds", type=int, default=MOST_SEEDS, help="the most programs to try for each")
    options, missed = parser.parse_args(), 0
    for name in [name for name in BUGS if options.words in name]:
        if found := caught(name, range(options.seeds)):
            seed, difference = found
            print(f"{name}: caught by seed {seed}, in {difference.subject}", flush=True)
        else:
            print(f"{name}: missed", flush=True)
            missed += 1
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())

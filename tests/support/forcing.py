"""Making the compiler take paths that it would otherwise reach only by chance."""

import contextlib
import random
import sys
import types

import pytest

import tenfold as ten
from tenfold._backends.cpu import jit, llvm
from tenfold._compiler.emit.core import functions
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.native import linking
from tenfold._compiler.tiers import clock, regions, turns
from tenfold._compiler.tiers.racing import Race
from tenfold._features.fuse import routes

MODES = ("function", "loops", "exits", "loops and exits")
TIMED = "timed"  # the default tiers with tiny thresholds, whose choices do not repeat

_countdown = linking.words([0, 0])  # the checks until the next forced exit, and between two of them


def _failing(check):
    """Every check also fails when a countdown that they share runs out, so any of them may be the one that exits."""

    def patched(e, condition, reason, is_demotable=True):
        check(e, condition, reason, is_demotable)
        if reason is None or (reason == "" and e.last_call == "assign") or reason == "there is no memory left":
            return  # these say what has happened, and are no checks
        f, address = e.f, e.draft.module.address(linking.address_of(_countdown))
        left = f.sub(f.load(address), 1)
        is_due = f.test("sle", left, 0)
        f.store(address, 0, f.select(is_due, f.load(address, 8), left))
        check(e, f.negate(is_due), "the test forced it", False)

    return patched


def _remembering(call):
    def patched(e, name, *arguments):
        e.last_call = name
        return call(e, name, *arguments)

    return patched


def _release_the_gil_often(patch):
    """It goes wherever a pause or a large array could let it go, so that code which forgets to take it back crashes."""
    call, begin = Emitter.call, Emitter.begin

    def let_go(e):
        if e.f.is_open and not e.is_isolated:
            e.f.call("tenfold_let_go", e.run)

    def calling(e, name, *arguments):
        result = call(e, name, *arguments)
        if name in ("evaluate", "assign", "reduce", "call_loop"):
            let_go(e)
        return result

    def beginning(e, *arguments):
        begin(e, *arguments)
        if sys._getframe(1).f_code is Emitter.block.__code__:  # elsewhere, a statement is already under way
            let_go(e)

    patch.setattr(Emitter, "call", calling)
    patch.setattr(Emitter, "begin", beginning)


def bypass_disk_cache(patch):
    """Only the run-time library, which is loaded first, is read from it or written to it."""
    linking.library()
    patch.setattr(jit, "disk_cache", types.SimpleNamespace(read=lambda key: None, write=lambda key, code: None))


def _skip_optimisation(patch):
    """LLVM is then eight times as quick. What it makes must stay out of the disk cache."""
    bypass_disk_cache(patch)
    object_code = llvm.object_code
    patch.setattr(llvm, "object_code", lambda *arguments: object_code(*arguments[:3], llvm.QUICK))


@contextlib.contextmanager
def forced(mode, seed=0, is_optimised=True):
    """With "loops", a loop is entered in mid course. With "exits", checks fail at random and every turn pauses."""
    rng = random.Random(seed)
    with pytest.MonkeyPatch.context() as patch, ten.options(compile="auto" if mode == TIMED else "always"):
        patch.setattr(routes._Router, "_new_route", lambda _: Race())
        if not is_optimised:
            _skip_optimisation(patch)
        if mode == TIMED:
            patch.setattr(regions, "SECONDS_A_REGION", rng.choice([1e-5, 1e-4, 1e-3, 1e3]))
            patch.setattr(regions, "SECONDS_A_NODE", 0)
            patch.setattr(regions, "_LEEWAY", 1e9)
            patch.setattr(clock.Clock, "has_started", True)
            patch.setattr(turns, "SHORT_SECONDS", rng.choice([0, 1]))
            patch.setattr(turns, "PETTY_SECONDS", rng.choice([0, 1]))
        if "loops" in mode:
            first = rng.choice([0, 0, 1, 2])
            patch.setattr(regions.Region, "is_forced", lambda region, turn=0: region.loop is not None and turn >= first)
            patch.setattr(turns, "CHUNK_SECONDS", 0)
        if "exits" in mode:
            _countdown[:] = rng.randint(1, 12), rng.choice([1, 2, 3, 5, 7, 11, 19, 37])
            patch.setattr(Emitter, "last_call", "", raising=False)
            patch.setattr(Emitter, "call", _remembering(Emitter.call))
            patch.setattr(Emitter, "check", _failing(Emitter.check))
            patch.setattr(functions, "FUEL", -1)
            if rng.random() < 0.5:
                _release_the_gil_often(patch)
        yield

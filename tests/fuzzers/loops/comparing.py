"""Running one program plainly and under `fuse`, and finding the first difference.

Each run has a namespace of its own and fresh arguments. It leaves a dictionary of observations for each call, which
holds copies and no object of the program's. So the references that remain after a run are the compiler's.
"""

import collections
import contextlib
import dis
import gc
import linecache
import os
import random
import sys
import traceback
import types
import warnings
import weakref
import zlib
from typing import NamedTuple

import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler.frontend import faults
from tenfold._compiler.frontend.source import Unreadable
from tenfold._compiler.native import layout
from tenfold._compiler.tiers import hooks, regions, turns
from tests.support import forcing
from tests.support.observations import Bits, Observer, brief, owner, random_states, same, whole_memory

faults.IS_STRICT = True

CODE = (types.ModuleType, types.FunctionType, type)

PROBED_EVERY = 3
OPTIMISED_EVERY = 11  # seeds. For the rest LLVM does not optimise, which would take most of the time.

# NumPy rounds its very first square of a complex scalar differently from all later ones.
np.square(np.complex64(1)), np.square(np.complex128(1))


class Difference(NamedTuple):
    subject: str
    detail: str


def frames_of(error):
    """Each frame with its line. Python 3.11 joins a load to the instruction before it, and names the line of that."""
    frames, last = list(traceback.walk_tb(error.__traceback__)), error.__traceback__
    while last.tb_next:
        last = last.tb_next
    if sys.version_info < (3, 12) and type(error) is UnboundLocalError:
        rest = [each for each in dis.get_instructions(last.tb_frame.f_code) if each.offset >= last.tb_lasti]
        if rest[0].opname in ("STORE_FAST", "LOAD_CONST", "LOAD_FAST") and rest[1].opname == "LOAD_FAST":
            is_blameless = rest[0].opname != "LOAD_FAST" or f"'{rest[0].argval}'" not in str(error)
            frames[-1] = last.tb_frame, rest[is_blameless].positions.lineno
    return frames


class Run:
    """One execution of a program's module, and calls of its entry function."""

    def __init__(self, code, decorate):
        self.filename = code.co_filename
        self.namespace = {"__name__": "fuzzed"}
        exec(code, self.namespace)
        entry = self.namespace["entry"]
        self.cells = dict(zip(entry.__code__.co_freevars, entry.__closure__ or (), strict=True))
        self.function = decorate(entry)
        self.results = []  # kept to the end, to catch a later call that reuses their memory
        self.watched = {}  # each input by id, with its name
        self.weak = {}
        self.observations = []

    def outside(self):
        state = {name: value for name, value in self.namespace.items() if name[0] != "_"}
        state |= {name: cell.cell_contents for name, cell in self.cells.items()}
        return {name: value for name, value in state.items() if not isinstance(value, CODE)}

    def prepare(self, setup):
        # A setup may rebind a variable that the entry function turned out not to use.
        names = {"cells": collections.defaultdict(types.CellType, self.cells)}
        exec(setup, self.namespace, names)
        self.namespace.update({name: value for name, value in names.items() if name in self.namespace})
        return names["arguments"]

    def call(self, setup, errors):
        number = len(self.observations)
        arguments = self.prepare(setup)
        inputs = {f"argument {place}": value for place, value in enumerate(arguments)} | self.outside()
        inputs |= {f"box.{name}": value for name, value in getattr(inputs.get("box"), "__dict__", {}).items()}
        for name, value in inputs.items():
            if isinstance(value, np.ndarray | list | dict | np.random.Generator) or name == "box":
                self.watched.setdefault(id(value), (f"{name} of call {number}", value))
            elif name.startswith("argument") and isinstance(value, float | complex | np.number):
                self.watched.setdefault(id(value), (f"scalar {name} of call {number}", value))

        result = raised = None
        settings = {"all": errors} if errors in ("raise", "ignore") else {}
        with warnings.catch_warnings(record=True) as caught, np.errstate(**settings):
            warnings.simplefilter("error" if errors == "error" else "always")
            try:
                result = self.function(*arguments)
            except Exception as error:
                raised = self.describe_error(error)
            settings_after = np.geterr()

        observer = Observer()
        observer.seen["exception"] = raised
        for name, value in inputs.items():
            observer.add(name, value)
            if isinstance(value, np.ndarray) and value.base is not None:
                observer.seen[f"memory under {name}"] = whole_memory(value)
        observer.add("globals", dict(sorted(self.outside().items())))
        observer.add("result", result)
        for path, array in self.results:
            observer.seen[f"{path}, later"] = repr(array.tolist()) if array.dtype.hasobject else Bits(array)
        self.results += [(f"{p} of call {number}", array) for p, array in observer.arrays if p.startswith("result")]
        observer.seen["warnings"] = sorted(
            {(w.category.__name__, str(w.message), os.path.basename(w.filename), w.lineno) for w in caught}
        )
        observer.seen["np.geterr()"] = settings_after
        self.observations.append(observer.seen)

    def describe_error(self, error):
        frames = frames_of(error)
        places = [(frame.f_code.co_name, line) for frame, line in frames if frame.f_code.co_filename == self.filename]
        return type(error), str(error), repr([place for place in places if place[0][0] != "<"])

    def release(self):
        """Drop the results, keeping a weak reference to each array among them and to the owner of its memory."""
        self.weak = {path: weakref.ref(array) for path, array in self.results}
        self.weak |= {f"the owner of {path}": weakref.ref(owner(array)) for path, array in self.results}
        self.results = []

    def references(self):
        """Count the references to each input, and list the returned arrays that are still alive."""
        held = layout.RECENT_NUMBERS[::2]  # that table owns exactly one reference for each of its entries
        counts = {name: sys.getrefcount(value) - held.count(id(value)) for name, value in self.watched.values()}
        return counts, {path for path, reference in self.weak.items() if reference() is not None}


def execute(program, code, setups, seed, decorate):
    run = Run(code, decorate)
    draws = "random" in program.source.partition("sample")[2]
    if draws:
        np.random.seed(seed % 2**32)
        random.seed(seed)
    for setup, call in zip(setups, program.calls, strict=True):
        run.call(setup, call.errors)
        if draws:
            run.observations[-1] |= random_states()
    run.release()
    return run


def compare_observations(plain, fused):
    for number, (expected, found) in enumerate(zip(plain.observations, fused.observations, strict=True)):
        for path in expected | found:
            ours, theirs = expected.get(path, "nothing"), found.get(path, "nothing")
            if not same(ours, theirs):
                return Difference(f"{path} in call {number}", f"plain: {brief(ours)}\nfused: {brief(theirs)}")
    return None


def compare_references(plain, fused):
    """The plain run is the standard, because a program may well keep an input in a global or a list."""
    (expected, alive), (found, fused_alive) = plain.references(), fused.references()
    # The runs may differ in whether a stored number is the argument itself or an equal one.
    may_store_numbers = plain.outside() or any(isinstance(value, list) for _, value in plain.watched.values())
    for name, count in expected.items():
        if found.get(name, count) != count and not (may_store_numbers and name.startswith("scalar")):
            return Difference(f"references to {name}", f"plain: {count}\nfused: {found[name]}")
    if leaked := fused_alive - alive:
        return Difference(f"lifetime of {min(leaked)}", "It outlives the fused function's result.")
    return None


@contextlib.contextmanager
def registered(source, seed):
    """Give `source` a file name under which `linecache` finds it. Equal names mean equal text, in any process."""
    filename = f"<loop-fuzz-{seed}-{zlib.crc32(source.encode()):08x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    try:
        yield filename
    finally:
        linecache.cache.pop(filename, None)


def check_headers():
    """Between calls, each header is free exactly once. A use after free seldom shows in results, but it shows here."""

    def listed(first, link):
        found = []
        while first and len(found) < 100_000:
            found.append(first)
            first = layout.peek(first + link)
        return found

    for run in listed(layout.SPARE_RUNS.value, layout.RUN["next_run"]):
        every = listed(layout.peek(run + layout.RUN["headers"]), layout.HEADER["chain"])
        free = listed(layout.peek(run + layout.RUN["spare"]), layout.HEADER["next"])
        if sorted(free) != sorted(every) or any(layout.peek(header + layout.HEADER["count"]) for header in every):
            layout.SPARE_RUNS.value = 0  # so that later programs start afresh
            return Difference("the count of free headers", f"{len(free)} of {len(every)}")
    return None


@contextlib.contextmanager
def hurried(seed):
    """So that the default tiers get as far as compiling, and as running turns without hooks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regions, "PROBING_SECONDS", 1e-9 if seed % 2 else 1e-3)
        if seed % 5 == 0:
            patch.setattr(turns, "_WEIGHING_SECONDS", 1e-9)
            patch.setattr(turns, "_MOST_HOOK_SHARE", -1)
        yield


def probed_version(function):
    def call(*arguments):
        with ten.options(compile="never"):
            try:
                version = hooks.Hooks(function).probed_version(hooks.new_round(function))
            except (Unreadable, SyntaxError):
                version = function
            return version(*arguments)

    return call


def find_difference(program, seed, mode):
    with registered(program.source, seed) as filename:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            code = compile(program.source, filename, "exec")
        setups = [compile(call.setup, "<setup>", "exec") for call in program.calls]
        plain = execute(program, code, setups, seed, lambda function: function)
        if seed % PROBED_EVERY == 0:  # what a probe has seen changes what is compiled
            probed = execute(program, code, setups, seed, probed_version)
            if difference := compare_observations(plain, probed):
                return difference
        with forcing.forced(mode, seed, is_optimised=seed % OPTIMISED_EVERY == 0), hurried(seed):
            fused = execute(program, code, setups, seed, ten.fuse)
    if difference := compare_observations(plain, fused):
        return difference
    if difference := check_headers():
        return difference
    if compare_references(plain, fused):
        gc.collect()
        return compare_references(plain, fused)
    return None

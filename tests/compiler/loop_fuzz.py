"""Run the programs of `loop_programs.py` with and without `fuse`, and require that nothing tells the runs apart.

    python tests/compiler/loop_fuzz.py START COUNT [--jobs N] [--mode MODE] [--shrink]

Each run has a namespace of its own and fresh arguments. It leaves a dictionary of observations for each call, which
holds copies and no object of the program's. So the references that remain after a run are the compiler's.
"""

import argparse
import ast
import collections
import contextlib
import faulthandler
import gc
import io
import itertools
import linecache
import multiprocessing
import multiprocessing.connection
import os
import random
import sys
import time
import traceback
import types
import warnings
import weakref
import zlib
from typing import NamedTuple

import forcing
import loop_programs
import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler.frontend import faults
from tenfold._compiler.frontend.source import Unreadable
from tenfold._compiler.native import layout
from tenfold._compiler.tiers import hooks, regions, turns

faults.IS_STRICT = True

PATIENCE = 60  # seconds for one program, after which its worker counts as hung
CODE = (types.ModuleType, types.FunctionType, type)

PROBED_EVERY = 3
OPTIMISED_EVERY = 11  # seeds. For the rest LLVM does not optimise, which would take most of the time.


class Difference(NamedTuple):
    subject: str
    detail: str


class Bits:
    """A copy of an array's elements, equal to another if the bits are, except that all NaNs are alike."""

    def __init__(self, array):
        self.array = np.array(array)

    def __eq__(self, other):
        ours, theirs = self.array, other.array
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return False
        if ours.tobytes() == theirs.tobytes():
            return True
        if ours.dtype.kind not in "fc":
            return False
        # By value and sign, which also skips the padding of a long double.
        with np.errstate(all="ignore"):
            return all(
                (((x == y) & (np.signbit(x) == np.signbit(y))) | (np.isnan(x) & np.isnan(y))).all()
                for x, y in [(ours.real, theirs.real), (ours.imag, theirs.imag)]
            )

    def __repr__(self):
        return repr(self.array.tolist())


def owner(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def whole_memory(array):
    memory = owner(array)
    if memory.dtype == np.uint8 and array.itemsize > 1:  # an unaligned input, which starts at the second byte
        return Bits(memory[:1]), Bits(memory[1:].view(array.dtype))
    return Bits(memory)


class Observer:
    """Describe values as a flat dictionary, keyed by the path to each."""

    def __init__(self):
        self.seen = {}
        self.paths = {}  # of mutable objects, by id
        self.arrays = []

    def add(self, path, value):
        kind = type(value)
        if isinstance(value, np.generic):
            self.seen[path] = (kind, Bits(value))
        elif value is None or isinstance(value, int | str):
            self.seen[path] = (kind, value)
        elif isinstance(value, float | complex):
            self.seen[path] = (kind, repr(value))
        elif isinstance(value, tuple):
            self.add_items(path, value, enumerate(value))
        elif id(value) in self.paths:
            self.seen[path] = ("the same object as", self.paths[id(value)])
        else:
            self.paths[id(value)] = path
            self.add_mutable(path, value)

    def add_items(self, path, container, items):
        self.seen[path] = (type(container), len(container))
        for key, item in items:
            self.add(f"{path}[{key!r}]", item)

    def add_mutable(self, path, value):
        if isinstance(value, np.ndarray):
            self.add_array(path, value)
        elif isinstance(value, list):
            self.add_items(path, value, enumerate(value))
        elif isinstance(value, dict):
            self.add_items(path, value, value.items())
            self.seen[f"order of {path}"] = repr(list(value))
        elif isinstance(value, np.random.Generator):
            self.seen[path] = ("Generator", value.bit_generator.state)
        elif isinstance(value, io.StringIO):
            self.seen[path] = ("StringIO", value.getvalue())
        elif type(value).__name__ == "Box":
            self.add_items(path, vars(value), vars(value).items())
        elif type(value).__name__ in ("Cell", "Heir", "Slotted"):
            self.seen[path] = type(value).__name__
            self.add(f"{path}.value", value.value)
        else:
            self.seen[path] = ("an object of", type(value))

    def add_array(self, path, array):
        flags = array.flags
        layout = "C" * flags.c_contiguous + "F" * flags.f_contiguous + " read-only" * (not flags.writeable)
        contents = repr(array.tolist()) if array.dtype.hasobject else Bits(array)
        self.seen[path] = (type(array), array.dtype.str, array.dtype.char, array.shape, layout, contents)
        shared = [other_path for other_path, other in self.arrays if np.shares_memory(array, other)]
        if shared:
            self.seen[f"what shares memory with {path}"] = shared
        self.arrays.append((path, array))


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
        frames = traceback.walk_tb(error.__traceback__)
        places = [(frame.f_code.co_name, line) for frame, line in frames if frame.f_code.co_filename == self.filename]
        return type(error), str(error), repr([place for place in places if place[0][0] != "<"])

    def release(self):
        """Drop the results, keeping a weak reference to each array among them and to the owner of its memory."""
        self.weak = {path: weakref.ref(array) for path, array in self.results}
        self.weak |= {f"the owner of {path}": weakref.ref(owner(array)) for path, array in self.results}
        self.results = []

    def references(self):
        """Count the references to each input, and list the returned arrays that are still alive."""
        counts = {name: sys.getrefcount(value) for name, value in self.watched.values()}
        return counts, {path for path, reference in self.weak.items() if reference() is not None}


def random_states():
    _, key, *rest = np.random.get_state()
    return {"state of np.random": (zlib.crc32(key), *rest), "state of random": hash(random.getstate()[1:])}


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


def same(ours, theirs):
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return type(ours) is type(theirs) and ours == theirs


def brief(value):
    try:
        return repr(value)[:2000]
    except ValueError:
        return "an integer too long to print"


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


def mode_for(seed, mode=None):
    return mode or forcing.MODES[seed % len(forcing.MODES)]


def listing(program):
    lines = [f"{number:3} {line}" for number, line in enumerate(program.source.splitlines(), 1)]
    for number, call in enumerate(program.calls):
        lines += [f"call {number}, with errors={call.errors!r}:", *loop_programs.indent(call.setup.splitlines())]
    return "\n".join(lines)


def report(program, seed, mode, difference):
    return f"seed {seed}, mode {mode}: {difference.subject} differs\n{difference.detail}\n{listing(program)}"


def check(seed, mode=None):
    """Raise AssertionError if `fuse` changes anything about the program for `seed`."""
    program, mode = loop_programs.program(seed), mode_for(seed, mode)
    if difference := find_difference(program, seed, mode):
        raise AssertionError(report(program, seed, mode, difference))


def smaller_sources(source):
    """Yield `source` with a statement deleted, or with a compound statement replaced by its body."""
    lines = source.splitlines(keepends=True)
    for parent in ast.walk(ast.parse(source)):
        for part in ("body", "orelse", "finalbody"):
            block = getattr(parent, part, None)
            if not isinstance(block, list):
                continue
            for statement, following in reversed(list(itertools.zip_longest(block, block[1:]))):
                start, end, margin = statement.lineno - 1, statement.end_lineno, " " * statement.col_offset
                own = "".join(lines[start : start + 1 if hasattr(statement, "body") else end])
                if loop_programs.COUNTS in own or loop_programs.FILLS in own or isinstance(statement, ast.Pass):
                    continue
                if isinstance(statement, ast.Import | ast.ImportFrom) or not lines[start].startswith(margin):
                    continue
                if following and "np.empty" in own:
                    end = following.end_lineno
                for replacement in [[], [margin + "pass\n"]][: 2 if len(block) <= 2 else 1]:
                    yield "".join(lines[:start] + replacement + lines[end:])
                if isinstance(statement, ast.If | ast.For | ast.With | ast.Try):
                    inner = lines[statement.body[0].lineno - 1 : statement.body[-1].end_lineno]
                    if not any(line.split()[0] in ("break", "continue") for line in inner):
                        yield "".join(lines[:start] + [line.removeprefix("    ") for line in inner] + lines[end:])


def smaller_programs(program):
    for place in reversed(range(len(program.calls)) if len(program.calls) > 1 else []):
        yield program._replace(calls=program.calls[:place] + program.calls[place + 1 :])
    for source in smaller_sources(program.source):
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(source, "<candidate>", "exec")
        except SyntaxError:
            continue
        yield program._replace(source=source)


def shrink(program, failure_of):
    """Delete calls and statements while `failure_of(program)` finds a failure with the same subject."""

    def subject(failure):
        return failure and failure.subject.split(" in call")[0].split(" of call")[0]

    failure = failure_of(program)
    while failure:
        for candidate in smaller_programs(program):
            if subject(found := failure_of(candidate)) == subject(failure):
                program, failure = candidate, found
                break
        else:
            break
    return program, failure


def serve(connection, prepare):
    faulthandler.enable()
    if prepare:
        prepare()
    gc.freeze()
    connection.send("ready")
    while True:
        try:
            program, seed, mode = connection.recv()
        except EOFError:
            return
        try:
            connection.send(find_difference(program or loop_programs.program(seed), seed, mode))
        except Exception as error:
            connection.send(Difference(f"{type(error).__name__} outside the calls", traceback.format_exc()))


class Worker:
    """A process that checks one program at a time, and is replaced if it crashes or hangs.

    It calls `prepare` before its first program.
    """

    def __init__(self, patience, prepare=None):
        self.patience, self.prepare = patience, prepare
        self.process = None

    def send(self, program, seed, mode):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(theirs, self.prepare), daemon=True)
            self.process.start()
            theirs.close()
            self.connection.recv()
        self.seed, self.deadline = seed, time.monotonic() + self.patience
        self.connection.send((program, seed, mode))

    def receive(self):
        if not self.connection.poll(max(self.deadline - time.monotonic(), 0)):
            self.stop()
            return Difference("hang", f"No answer in {self.patience} s.")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(5)
            code = self.process.exitcode
            self.stop()
            return Difference("crash", f"The worker ended with code {code}.")

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None


def failures(seeds, mode, jobs, patience, prepare=None):
    """Yield each seed that fails, with its difference."""
    seeds, workers = iter(seeds), [Worker(patience, prepare) for _ in range(jobs)]
    idle, busy = collections.deque(workers), []
    try:
        while True:
            while idle and (seed := next(seeds, None)) is not None:
                busy.append(idle.popleft())
                busy[-1].send(None, seed, mode_for(seed, mode))
            if not busy:
                return
            timeout = max(min(worker.deadline for worker in busy) - time.monotonic(), 0)
            ready = multiprocessing.connection.wait([worker.connection for worker in busy], timeout)
            for worker in [w for w in busy if w.connection in ready or w.deadline <= time.monotonic()]:
                busy.remove(worker)
                idle.append(worker)
                if difference := worker.receive():
                    yield worker.seed, difference
    finally:
        for worker in workers:
            worker.stop()


def shrunk_report(seed, mode, patience):
    worker = Worker(patience)

    def failure_of(program):
        worker.send(program, seed, mode)
        return worker.receive()

    try:
        program, difference = shrink(loop_programs.program(seed), failure_of)
    finally:
        worker.stop()
    if difference is None:
        return f"seed {seed} passes in a new process, so its failure depends on earlier programs\n{listing(program)}"
    return report(program, seed, mode, difference)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="the number of programs")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--mode", choices=[*forcing.MODES, forcing.TIMED], help="by default, each seed chooses")
    parser.add_argument("--shrink", action="store_true", help="print a small program for each failure")
    parser.add_argument("--patience", type=float, default=PATIENCE, help="seconds before a program counts as hung")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")

    seeds, failed, start = range(options.start, options.start + options.count), 0, time.monotonic()
    for seed, difference in failures(seeds, options.mode, options.jobs, options.patience):
        failed += 1
        mode = mode_for(seed, options.mode)
        detail = "; ".join(line[:150] for line in difference.detail.splitlines()[-2:])
        print(f"seed {seed}, mode {mode}: {difference.subject}: {detail}", flush=True)
        if options.shrink:
            print(shrunk_report(seed, mode, options.patience), end="\n\n", flush=True)
    print(f"{failed} of {len(seeds)} programs failed, in {time.monotonic() - start:.0f} s")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())

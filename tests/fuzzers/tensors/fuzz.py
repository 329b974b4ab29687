"""The differential fuzzer: `python -m tests.fuzzers.tensors.fuzz FIRST LAST` runs those seeds, and shrinks failures.

A seed draws a program and one configuration. Each CPU level has processes of its own.
"""

import argparse
import contextlib
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np

import tenfold as ten
from tenfold._backends.cpu import failures, pool, target
from tenfold._base import buffers
from tenfold._compiler.frontend import faults
from tenfold._features.fuse import choosing
from tests import ROOT
from tests.backends.gpu.devices_at_hand import open_device
from tests.fuzzers.tensors.fuzzed_programs import EDGES, GPUS, KINDS, LEVELS, Fuzzed, case_for
from tests.fuzzers.tensors.guard_pages import guarded
from tests.support.fuse_oracle import module_of
from tests.support.maths_checks import differs

_BATCH = 3000  # seeds, at most


def replay(program, outputs, *leaves):
    values = {place: leaf.copy() for place, leaf in zip(program.leaves, leaves, strict=True)}
    last_use = {place: number for number, (_, places, _) in enumerate(program.tape) for place in places}
    for number, (function, places, result) in enumerate(program.tape):
        value = function(*[values[place] for place in places])
        is_scalar = value is not None and not value.ndim
        values[result] = (ten if type(value) is ten.Tensor else np).array(value) if is_scalar else value
        del value
        # Names are dropped as a program's would be, so that buffers are reused.
        for place in {place for place in places if last_use[place] == number} - set(outputs):
            del values[place]
    return [values[place] for place in outputs]


def written_out(program, outputs):
    """As `replay`, in straight-line source that the recorder can follow."""
    names = {place: f"v{at}" for at, place in enumerate([*program.leaves, *[step[2] for step in program.tape]])}
    steps = {f"step{number}": function for number, (function, _, _) in enumerate(program.tape)}

    def listed(places):
        return ", ".join([names[place] for place in places])

    lines = [f"def body({listed(program.leaves)}):", *[f"{names[x]} = {names[x]}.copy()" for x in program.leaves]]
    for step, (_, places, result) in zip(steps, program.tape, strict=True):
        lines += [f"{names[result]} = {step}({listed(places)})"]
        lines += [f"{names[result]} = np.array({names[result]})"] * (result in program.scalars)
    return module_of("\n    ".join([*lines, f"return [{listed(outputs)}]\n"]), **steps).body


def as_leaf(array, place, case, choose, folder):
    kind, seed = case.kind, case.seed
    if kind == "shards" and choose.random() < 0.6 and array.dtype.name != "bfloat16":  # which .npy cannot name
        np.save(path := tempfile.mktemp(".npy", dir=folder), np.asarray(array, order=choose.choice("CCF")))
        return ten.load(path)
    if kind == "tiles" and array.ndim and array.size and not place.is_index:
        is_symmetric = array.ndim == 2 and array.tobytes() == array.T.tobytes() and len(set(array.shape)) == 1
        tiled = ten.asarray(array, symmetry=ten.Symmetric() if is_symmetric else None, sparsity="auto")
        return ten.retile(tiled, choose.choice([3, 4, 8]))
    is_ndarray = kind == "fuse" or (kind == "skeleton" and seed % 2)
    if kind in GPUS or not array.ndim or choose.random() < 0.7:
        return array.copy() if is_ndarray else ten.asarray(array)
    stored = buffers.copy_of(array.T, array.dtype).T if choose.random() < 0.5 else None
    stored = np.flip(buffers.copy_of(np.flip(array), array.dtype)) if stored is None else stored
    return stored if is_ndarray else ten.asarray(stored, copy=False)


def results_of(program, outputs, folder):
    kind, choose = program.case.kind, random.Random(program.case.seed)
    leaves = [as_leaf(array, place, program.case, choose, folder) for place, array in program.leaves.items()]
    if kind in ("skeleton", "fuse"):
        with mock.patch.object(choosing, "LARGE", 2), mock.patch.object(faults, "IS_STRICT", True):
            function = getattr(ten, kind)(written_out(program, outputs))
            function(*[x if p.is_index else np.zeros_like(x) for p, x in zip(program.leaves, leaves, strict=True)])
            return function(*leaves)
    results = replay(program, outputs, *leaves)
    del leaves
    return ten.materialize(*results) if choose.random() < 0.6 else results


def run(case):
    """What it exercised. It raises if tenfold and NumPy differ."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        device = open_device(case.kind) if case.kind in GPUS else "cpu"
        stack.enter_context(ten.options(compile="always", threads=case.threads, device=device))
        wanted = (program := Fuzzed(case)).build()
        if case.kind == "guarded":
            stack.enter_context(guarded(at_end=case.seed % 3 > 0))
        if case.kind == "shards":
            stack.enter_context(ten.options(memory_limit=max(x.nbytes for x in program.leaves.values()) // 2 + 8000))
        runs = stack.enter_context(mock.patch.object(pool, "run", wraps=pool.run))
        report, folder = stack.enter_context(ten.profile()), stack.enter_context(tempfile.TemporaryDirectory())
        try:
            results = list(map(np.asarray, results_of(program, [place for _, place in wanted], folder)))
        except ten.OutOfMemory as error:
            assert "sort" in str(error), error  # it cannot be cut
            return []
        except Exception as error:
            error.add_note("\n".join(program.log))
            raise
        for actual, (expected, _) in zip(results, wanted, strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), "\n".join(program.log)
            wrong = differs(actual, expected, signed_zeros=case.kind != "tiles")
            assert not wrong.any(), "\n".join([f"{actual[wrong][:4]}, not {expected[wrong][:4]}", *program.log])
    assert not failures.reasons
    if not report.launches or (case.kind == "shards" and report.shards < 2):
        return []
    is_threaded = any(call.args[-2] > 1 and call.args[-1] >= pool.WAKING_WORK for call in runs.call_args_list)
    return ["programs", case.kind, *[case.level] * (device == "cpu"), *["threaded"] * is_threaded]


def failure(case):
    try:
        run(case)
    except Exception as error:
        return error
    return None


def simpler(case):
    for place in range(len(case.steps)):
        yield case._replace(steps=case.steps[:place] + case.steps[place + 1 :])
    if (case.kind, case.threads) != ("plain", 1):
        yield case._replace(kind="plain", threads=1)
    if case.largest > 10_000:
        yield case._replace(largest=10_000)
    for place, extent in enumerate(case.extents):
        for less in [each for each in EDGES[2::8] if each < extent]:
            yield case._replace(extents=(*case.extents[:place], less, *case.extents[place + 1 :]))


def shrunk(case):
    while smaller := next(filter(failure, simpler(case)), None):
        case = smaller
    return case


def run_level(first, last, level, kinds, stops, gpu):
    tally, cases = Counter(), [case_for(seed, gpu) for seed in range(first, last)]
    for case in [case for case in cases if case.level == level and (gpu or case.kind in kinds)]:
        print(json.dumps({"seed": case.seed, **tally}), flush=True)  # for when the process dies
        try:
            tally.update(run(case))
        except Exception:
            tally["failures"] += 1
            error = failure(least := shrunk(case))
            print(
                f"{least}\n{type(error).__name__}: {error}",
                *getattr(error, "__notes__", ()),
                "",
                sep="\n",
                file=sys.stderr,
            )
            if stops:
                break
    print(json.dumps(tally))


def in_process(first, last, level, kinds, stops, gpu):
    command = [
        sys.executable,
        "-m",
        __spec__.name,
        str(first),
        str(last),
        "--level",
        level,
        "--kinds",
        *kinds,
        *["--stop"] * stops,
        *["--gpu", gpu] * bool(gpu),
    ]
    done = subprocess.run(
        command, cwd=ROOT, env={**os.environ, "TENFOLD_CPU": level}, stdout=subprocess.PIPE, check=False
    )
    tally = Counter(json.loads(done.stdout.splitlines()[-1]))
    if (seed := tally.pop("seed", None)) is not None:
        print(f"{case_for(seed, gpu)}\nended the process with status {done.returncode}\n", file=sys.stderr)
        tally += Counter(failures=1) + (Counter() if stops else in_process(seed + 1, last, level, kinds, stops, gpu))
    return tally


def fuzz(first, last, kinds, processes=1, stops=False, gpu=None):
    levels = [level for level in LEVELS if target.level(level).features <= target.host().features]
    size = min(_BATCH, math.ceil((last - first) / math.ceil(processes / len(levels))))
    batches = [
        (start, min(start + size, last), level, kinds, stops, gpu)
        for start in range(first, last, size)
        for level in levels
    ]
    tally = Counter()
    with ThreadPoolExecutor(processes) as executor:
        for batch, found in zip(batches, executor.map(lambda batch: in_process(*batch), batches), strict=True):
            tally += found
            print(*batch[:3], dict(tally), flush=True)
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs=2)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="skip the other seeds")
    parser.add_argument("--gpu", choices=GPUS, help="run every seed on this device")
    parser.add_argument("--stop", action="store_true", help="at the first failure of each batch")
    parser.add_argument("--level", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.level:
        run_level(*options.seeds, options.level, options.kinds, options.stop, options.gpu)
    else:
        sys.exit(bool(fuzz(*options.seeds, options.kinds, options.processes, options.stop, options.gpu)["failures"]))

"""Timing one engine on the workloads. All times are in seconds."""

from __future__ import annotations

import functools
import importlib
import timeit
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import engines
from benchmarks.checks import WrongResult, check
from benchmarks.engines import Engine
from benchmarks.processes import in_rounds
from benchmarks.workloads.core import WORKLOADS, Function, Workload
from benchmarks.workloads.fields import CORE
from benchmarks.workloads.inputs import SIZES, Inputs

CHAIN_LENGTH = 20
TINY_CALLS = 500


def least_time(call: Callable[[], Any], repeats: int, number: int = 1) -> float:
    """Each result is dropped inside the timing, so freeing it counts."""
    return min(timeit.repeat(call, repeat=repeats, number=number)) / number


def measure_size(engine: Engine, function: Function, workload: Workload, size: str, repeats: int) -> dict[str, Any]:
    arrays = workload.inputs(Inputs(size))
    call = functools.partial(function, *map(engine.place, arrays))
    with engine.profile() as counts:
        start = perf_counter()
        result = call()
        first = perf_counter() - start
    check(result, engines.load("numpy").compile(workload.formula)(*arrays), workload.tolerance)
    start = perf_counter()
    del result
    figures = {"first": first + perf_counter() - start, "warm": least_time(call, repeats)}
    return figures if counts is None else {**figures, "plans": counts.plans, "compilations": counts.compilations}


def start_up(xp, x):
    return x * x - x


def five_operations(xp, a, b):
    return (a * b + a - b) * a + b


def measure_start_up(engine: Engine, repeats: int) -> float:
    """What the first compiled call in a process costs: loading the compiler, starting threads and one small kernel."""
    workload = Workload("start_up", start_up, lambda make: [make.normal((1_000_000,))], 1e-6)
    with engine.forced():
        figures = measure_size(engine, engine.compile(start_up), workload, "usual", repeats)
    return figures["first"] - figures["warm"]


def measure_tiny(engine: Engine, repeats: int) -> dict[str, float]:
    def single(a, b):
        return np.asarray(a + b)

    def chain(a, b):
        for _ in range(CHAIN_LENGTH // 2):
            a = a * b + b
        return np.asarray(a)

    def time(function, convert, reference):
        call = functools.partial(function, *map(convert, arrays))
        check(call(), reference(*arrays), 1e-12)
        return least_time(call, repeats, TINY_CALLS)

    arrays = [np.linspace(1.0, 2.0, 8), np.linspace(0.1, 0.9, 8)]
    if engine.array is None:
        return {}
    return {
        "single": time(single, engine.array, single),
        "chain": time(chain, engine.array, chain) / CHAIN_LENGTH,
        "call": time(engine.compile(five_operations), engine.place, functools.partial(five_operations, np)),
    }


def measure(name: str, workloads: list[str], repeats: int) -> dict[str, Any]:
    start = perf_counter()
    version = importlib.import_module(engines.package(name)).__version__
    figures = {"version": version, "import": perf_counter() - start, "workloads": {}, "wrong": {}}
    engine = engines.load(name)
    figures["start_up"] = measure_start_up(engine, repeats)
    for workload in map(WORKLOADS.get, workloads):
        if (function := engine.compile(workload.formula)) is None:
            continue
        sizes = SIZES if workload.name in CORE else ["usual"]
        try:
            by_size = {size: measure_size(engine, function, workload, size, repeats) for size in sizes}
        except WrongResult as error:
            figures["wrong"][workload.name] = str(error)
        else:
            figures["workloads"][workload.name] = by_size
    return {**figures, "tiny": measure_tiny(engine, repeats)}


def measure_all(names: list[str], workloads: list[str], repeats: int, rounds: int, **variables: str) -> dict[str, Any]:
    """By engine, NumPy first. A workload that was wrong in any round has no time."""
    results = in_rounds(
        "measure.measure", list(dict.fromkeys(["numpy", *names])), rounds, workloads, repeats, **variables
    )
    for figures in results.values():
        for name in figures["wrong"]:
            figures["workloads"].pop(name, None)
    return results

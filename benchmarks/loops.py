"""Undecorated loops, skeleton calls and start-up beside NumPy: `python -m benchmarks.loops`. It prints Markdown.

Each loop runs in processes of its own. In the first of each pair the disk cache is empty, and the second finds it full.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import timeit
import tracemalloc

import numpy as np

from benchmarks.checks import check
from benchmarks.processes import KEEP_HEAP


def heat(initial, steps=500):
    """It assigns to a slice, and keeps side results that nobody reads until the end."""
    grid, energies = initial.copy(), []
    for step in range(steps):
        neighbours = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        grid[1:-1, 1:-1] += 0.2 * (neighbours - 4 * grid[1:-1, 1:-1])
        if step % 5 == 0:
            energies.append((grid * grid).sum())
    return grid, np.stack(energies)


def _laplacian(field):
    result = 4.1 * field
    result[1:] -= field[:-1]
    result[:-1] -= field[1:]
    result[:, 1:] -= field[:, :-1]
    result[:, :-1] -= field[:, 1:]
    return result


def conjugate_gradients(target, steps=60):
    """It reads a scalar at every step."""
    solution, residual, direction = np.zeros_like(target), target.copy(), target.copy()
    error = (residual * residual).sum()
    for _ in range(steps):
        image = _laplacian(direction)
        distance = error / (direction * image).sum()
        solution += distance * direction
        residual -= distance * image
        error, earlier = (residual * residual).sum(), error
        if error < 0:
            break
        direction = residual + error / earlier * direction
    return (solution,)


def recurrence(signal, steps=3000):
    """Its steps are cheap, and each has a new offset."""
    state = signal[:10_000].copy()
    for step in range(steps):
        start = step % 3000
        state = 0.9 * state + 0.1 * np.tanh(state + signal[start : start + 10_000])
    return (state,)


LOOPS = {
    "heat": (heat, (512, 512)),
    "conjugate_gradients": (conjugate_gradients, (1000, 1000)),
    "recurrence": (recurrence, (13_000,)),
}


def measure_loop(engine: str, name: str, repeats: int) -> dict[str, float]:
    loop, shape = LOOPS[name]
    array, ten = np.random.default_rng(0).standard_normal(shape), __import__(engine)

    def call(*steps):
        return [np.asarray(result) for result in loop(ten.asarray(array), *steps)]

    times = timeit.repeat(call, "gc.enable()", number=1, repeat=1 + repeats, globals={"gc": __import__("gc")})
    figures = {"first": times[0], "warm": min(times[1:])}
    if engine == "tenfold" and repeats > 2:
        for result, expected in zip(call(), loop(array), strict=True):
            check(result, expected, 1e-9)
        for factor in (1, 10):
            steps = factor * loop.__defaults__[0]
            figures[f"time {factor}"] = min(timeit.repeat(lambda steps=steps: call(steps), number=1, repeat=2))
            sys.modules["tenfold._base.buffers"]._idle.clear()
            tracemalloc.start()
            call(steps)
            figures[f"memory {factor}"] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    return figures


def measure_calls() -> dict[str, float]:
    import tenfold as ten

    def formula(a, b):
        return (a * b + a - b) * a + b

    arrays, slots = np.random.default_rng(0).random((2, 8)), [ten.slot(8), ten.slot(8)]
    callers = {
        "NumPy": formula,
        "`Skeleton`": ten.Skeleton(slots, formula(*slots)),
        "`@skeleton`": ten.skeleton(formula),
    }
    a, b, figures = arrays[0].copy(), arrays[1].copy(), {}
    for name, function in (callers | {"`@fuse`": ten.fuse(formula)}).items():
        check(function(a, b), formula(a, b), 0)
        figures[name] = min(timeit.repeat(lambda function=function: function(a, b), number=500, repeat=50)) / 500
    return figures


def _in_process(code: str, cache: str, keep_heap: bool = False) -> dict[str, float]:
    # Python's own bytecode is cached, as it is after an installation.
    environment = {
        **os.environ,
        "TENFOLD_CACHE_DIR": cache,
        "PYTHONDONTWRITEBYTECODE": "",
        **(KEEP_HEAP if keep_heap else {}),
    }
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment))


def _least(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {name: min([each[name] for each in rounds if name in each]) for name in rounds[0]}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.loops", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="pairs of processes for a loop (default: %(default)s)")
    rounds = range(parser.parse_args().rounds)
    call = "import json, benchmarks.loops as loops; print(json.dumps(loops.{}))".format
    importing = "import numpy, time; start = time.perf_counter(); import tenfold; print(time.perf_counter() - start)"
    with tempfile.TemporaryDirectory() as cache:
        calls = _least([_in_process(call("measure_calls()"), cache) for _ in rounds])
        seconds = min([_in_process(importing, cache) for _ in range(10)])
    print("| Loop | NumPy (ms) | tenfold | First run, empty cache | Full cache | Ten times the steps: time | Memory |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for name in LOOPS:
        plain, cold, again = [], [], []
        for number in rounds:
            with tempfile.TemporaryDirectory() as cache:
                plain.append(_in_process(call(f"measure_loop('numpy', {name!r}, 3)"), cache, keep_heap=True))
                cold.append(_in_process(call(f"measure_loop('tenfold', {name!r}, {2 if number else 4})"), cache))
                again.append(_in_process(call(f"measure_loop('tenfold', {name!r}, 2)"), cache))
        theirs, ours, warm = _least(plain)["warm"], _least(cold), _least(again + cold)["warm"]
        cells = [f"{theirs * 1e3:.0f}", f"{warm * 1e3:.0f} ({theirs / warm:.1f}x)"]
        cells += [f"{each['first'] * 1e3:.0f}" for each in (ours, _least(again))]
        cells += [f"{ours[f'{kind} 10'] / ours[f'{kind} 1']:.1f}x" for kind in ("time", "memory")]
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\n| Five operations on 8 elements | {' | '.join(calls)} |\n| --- |{' --: |' * len(calls)}")
    print(f"| Microseconds a call | {' | '.join([f'{each * 1e6:.1f}' for each in calls.values()])} |")
    print(f"\n`import tenfold` takes {seconds * 1e3:.0f} ms after `import numpy`.")


if __name__ == "__main__":
    main()
